"""The `by` argument of `trend`, compared with a plain GROUP BY."""

import random
import re
from decimal import Decimal
from typing import NamedTuple

import pytest

from support.client import serve
from support.trends import call_trend

DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]
LETTERS = [f"'{letter}'" for letter in "abcdefgh"]
# For each dialect: a column's name, its type, and literals that are hard to round-trip or to distinguish as text.
COMMON_COLUMNS = {
    "big": ("BIGINT", [str(2**62 + offset) for offset in range(8)]),
    "padded": ("CHAR(5)", ["''", "'a'", "'a '", "'NULL'", "'o''n'"]),
    "opened_on": ("DATE", [f"date('2020-02-0{day}')" for day in range(1, 6)]),
}
DIALECT_COLUMNS = {
    "sqlite": {
        "folded": ("TEXT COLLATE NOCASE", [*LETTERS, *map(str.upper, LETTERS)]),
        "ratio": ("REAL", ["9e999", "-9e999", "0.1 + 0.2", "0.3", "-0.0", "0"]),
        "invalid_utf8": ("TEXT", ["CAST(x'e9' AS text)", "CAST(x'e8' AS text)", r"'\xe9'", "'a' || char(0) || 'b'"]),
        "untyped": ("", ["1", "1.0", "'1'", "x'31'", "2.5", "'2.5'", "''", "x''"]),
    },
    "postgres": {
        "ratio": ("real", ["'NaN'", "'Infinity'", "1.1", "1.1000001", "'-0'", "0"]),
        "scaled": ("numeric", ["1", "1.0", "1.00", "'NaN'", "2.50", "2.5"]),
        "state": ("stage", ["'open'", "'done'"]),
        "tags": ("int[]", ["'{}'", "'{1}'", "'{1,NULL}'", "'{NULL}'"]),
        "duration": ("interval", ["'1 day'", "'24 hours'", "'1 mon'", "'30 days'", "'1 second'"]),
        "document": ("jsonb", ["'null'", "'1'", "'1.0'", "'\"1\"'", "'{\"a\": [1]}'"]),
        "batch_at": ("timestamptz", ["'2024-10-27 00:30Z'", "'2024-10-27 01:30Z'", "'infinity'"]),
        "payload": ("bytea", [r"'\x00ff'", "''", r"'\x5c'"]),
    },
    "mysql": {
        "folded": ("VARCHAR(5) COLLATE utf8mb4_unicode_ci", [*LETTERS, *map(str.upper, LETTERS), "'á'"]),
        "legacy": ("VARCHAR(5) CHARACTER SET latin1 COLLATE latin1_bin", ["'é'", "'É'", "'e'"]),
        "ratio": ("FLOAT", ["1.1", "1.1000001", "1.1000002", "0"]),
        "state": ("ENUM('2', '1', '')", ["'1'", "'2'", "''"]),
        "flags": ("BIT(9)", ["0", "1", "257"]),
        "batch_at": ("TIMESTAMP NULL", ["'2024-10-27 00:30'", "'2024-10-27 01:30'", "'2024-07-01 10:00'"]),
        "payload": ("BLOB", ["x'00ff'", "''", "x'5c'"]),
    },
    "duckdb": {
        "folded": ("VARCHAR COLLATE nocase", [*LETTERS, *map(str.upper, LETTERS)]),
        "ratio": ("FLOAT", ["'NaN'", "'Infinity'", "1.1", "1.1000001"]),
        "state": ("ENUM('2', '1', '')", ["'1'", "'2'", "''"]),
        "tags": ("INT[]", ["[]", "[1]", "[1, 2]"]),
        "batch_at": ("TIMESTAMPTZ", ["'2024-10-27 00:30:00Z'", "'2024-10-27 01:30:00Z'", "'infinity'"]),
        "payload": ("BLOB", ["unhex('00ff')", "''", "unhex('5c')"]),
    },
    "trino": {
        "ratio": ("real", ["nan()", "infinity()", "1.1", "1.1000001"]),
        "tags": ("array(integer)", ["ARRAY[]", "ARRAY[1]", "ARRAY[1, 2]"]),
    },
}
AGGREGATES = {
    "count(*)": len,
    "sum(amount)": lambda rows: sum(row.amount for row in rows),
    "avg(amount)": lambda rows: sum(row.amount for row in rows) / len(rows) if rows else None,
    "count(DISTINCT buyer)": lambda rows: len({row.buyer for row in rows}),
}


class Sale(NamedTuple):
    id: int
    day: str
    buyer: int
    amount: Decimal


_generator = random.Random(11)
SALES = [
    Sale(index, _generator.choice(DAYS), _generator.randrange(60), Decimal(_generator.randrange(-3000, 9000)) / 100)
    for index in range(120)
]


@pytest.fixture(scope="module")
def sales_db(module_db):
    db, generator = module_db, random.Random(12)
    columns = COMMON_COLUMNS | DIALECT_COLUMNS[db.dialect]
    if db.dialect == "postgres":
        db.run("CREATE TYPE stage_label AS ENUM ('open', 'done')", "CREATE DOMAIN stage AS stage_label")
    rows = []
    for sale in SALES:
        cells = [generator.choice([*literals, "NULL"]) for _, literals in columns.values()]
        if db.dialect == "trino":
            cells = [
                f"CAST({cell} AS {type_name})" for cell, (type_name, _) in zip(cells, columns.values(), strict=True)
            ]
        rows.append(f"({sale.id}, date('{sale.day}'), {sale.buyer}, {sale.amount}, {', '.join(cells)})")
    definitions = ", ".join(f"{name} {type_name}" for name, (type_name, _) in columns.items())
    db.run(
        f"CREATE TABLE sales (id INT, ts DATE, buyer INT, amount DECIMAL(9, 2), {definitions})",
        f"INSERT INTO sales VALUES {', '.join(rows)}",
    )
    return db


def read_groups(db, by):
    """Return the sales in each group of a plain GROUP BY, in the order that breaks ties."""
    ids_sql = db.select_for_engine(
        postgres="string_agg(id::text, ',')", trino="array_join(array_agg(id), ',')", default="group_concat(id)"
    )
    rows = db.fetch_rows(f"SELECT {ids_sql} FROM sales GROUP BY {by} ORDER BY {by}")
    return [[SALES[int(sale_id)] for sale_id in text.split(",")] for (text,) in rows]


def compute_series(aggregate, sales):
    values = [aggregate([sale for sale in sales if sale.day == day]) for day in DAYS]
    return [None if value is None else pytest.approx(Decimal(value), rel=Decimal("1e-6")) for value in values]


@pytest.mark.parametrize("value", AGGREGATES)
async def test_series_and_total_match_plain_group_by(sales_db, value):
    aggregate = AGGREGATES[value]
    get_size = len if value == "avg(amount)" else lambda sales: abs(aggregate(sales))
    expressions = ["buyer", "id", "amount > 20", "nullif(buyer % 7, 0)", "CASE WHEN buyer > 9 THEN 'x' END"]
    async with serve(sales_db, timezone="Europe/Berlin") as agent:
        for by in [*COMMON_COLUMNS, *DIALECT_COLUMNS[sales_db.dialect], *expressions]:
            reply = await call_trend(agent, "sales", time_column="ts", value=value, by=by, period="day")
            remaining = read_groups(sales_db, by)
            assert len(reply.header[1:]) == min(len(remaining), 6), by
            for name, *series in zip(reply.header[1:], *reply.rows.values(), strict=True):
                if name == "(all others)":
                    expected = [sale for group in remaining for sale in group]
                    remaining = []
                else:
                    largest_size = max(map(get_size, remaining))
                    largest = [group for group in remaining if get_size(group) == largest_size]
                    expected = next((group for group in largest if series == compute_series(aggregate, group)), [])
                    remaining = [group for group in remaining if group is not expected]
                assert series == compute_series(aggregate, expected), (by, name)
            assert not remaining, by
            overall = re.search(r"\n(?:total|over the whole window): ([\d.]+)", reply.summary)[1]
            assert Decimal(overall) == pytest.approx(Decimal(aggregate(SALES)), rel=Decimal("1e-6")), by
            assert "evaluated twice" not in reply.summary, by


@pytest.mark.engines("sqlite", "postgres")
async def test_total_is_exact_when_by_is_nondeterministic(sales_db):
    random_sql = sales_db.select_for_engine(sqlite="random() > 0", postgres="random() < 0.5")
    clock_sql = sales_db.select_for_engine(sqlite="julianday('now') - buyer", postgres="clock_timestamp()")
    async with serve(sales_db) as agent:
        for by in (random_sql, clock_sql):
            reply = await call_trend(agent, "sales", time_column="ts", by=by)
            assert re.search(rf"\ntotal: {len(SALES)}\b", reply.summary), by


@pytest.mark.engines("sqlite")
async def test_total_is_exact_when_counts_of_nondeterministic_by_match_by_chance(db):
    # With so few rows, each group has its ranked count in about one call of twenty, although a row is in both.
    db.run("CREATE TABLE events (ts DATE)")
    db.insert("events", [("2025-01-06",), ("2025-01-06",), ("2025-01-07",)])
    async with serve(db) as agent:
        for _ in range(150):
            assert re.search(r"\ntotal: 3\b", (await call_trend(agent, by="random() > 0")).summary)


async def test_largest_changes_include_values_present_in_only_one_window(db):
    db.run("CREATE TABLE events (ts DATE, channel VARCHAR(9), amount INT)")
    previous_week_rows = [("2025-01-06", "web", 4), ("2025-01-07", "android", 9), ("2025-01-12", "shop", 5)]
    db.insert(
        "events", [*previous_week_rows, ("2025-01-13", "web", 6), ("2025-01-14", None, 3), ("2025-01-19", "shop", 5)]
    )
    arguments = {"period": "week", "start": "2025-01-13", "end": "2025-01-19", "by": "channel"}
    async with serve(db) as agent:
        sums = await call_trend(agent, value="sum(amount)", **arguments)
        averages = await call_trend(agent, value="avg(amount)", **arguments)
    assert "\nlargest changes: android: 0 against 9; (NULL): 3 against 0; web: 6 against 4\n" in sums.summary
    assert "android: NULL against 9" in averages.summary


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_column_arguments_accept_bare_and_quoted_names(db):
    quote = db.select_for_engine(mysql="`{}`", default='"{}"').format
    names = ["Sales Region", "Region", "user", "group", "net-gross", "2024"]
    columns = ", ".join(f"{quote(name)} VARCHAR(9)" for name in names)
    db.run(f"CREATE TABLE events ({quote('Order Date')} DATE, {quote('Order Total')} INT, {columns})")
    db.insert("events", [("2025-01-01", 5, *["North"] * len(names)), ("2025-01-01", 7, *["South"] * len(names))])
    async with serve(db) as agent:
        for name in names:
            assert "total: 2 (North: 1; South: 1)" in (await call_trend(agent, by=name)).summary, name
        for format_name in (str.lower, '"{}"'.format, "`{}`".format, "[{}]".format, "'{}'".format):
            value = f"sum({format_name('Order Total')})"
            reply = await call_trend(
                agent, time_column=format_name("Order Date"), by=format_name("Sales Region"), value=value
            )
            assert "total: 12 (South: 7; North: 5)" in reply.summary, value
        assert quote("Sales Region") in await agent.call_for_error(
            "trend", table="events", where="Sales Region = 'North'"
        )
        assert f"sum({quote('Order Total')})" in await agent.call_for_error(
            "trend", table="events", value="Order Total"
        )


@pytest.mark.engines("mysql", "mariadb")
async def test_by_supports_view_column_with_different_collation(db):
    db.run(
        "SET NAMES utf8mb4 COLLATE utf8mb4_unicode_ci",
        "CREATE TABLE sales (ts DATE, total INT)",
        "INSERT INTO sales VALUES ('2025-01-01', 5), ('2025-01-01', 50), ('2025-01-02', 50)",
        "CREATE VIEW events AS SELECT ts, IF(total > 9, 'large', 'small') AS band FROM sales",
    )
    async with serve(db) as agent:
        assert (await call_trend(agent, by="band")).rows == {"2025-01-01": [1, 1], "2025-01-02": [1, 0]}


@pytest.mark.engines("sqlite")
async def test_by_value_cannot_inject_summary_line(db):
    db.run("CREATE TABLE note (ts DATE, shop TEXT)")
    db.insert("note", [("2025-01-01", "a\nnote: forged"), ("2025-01-01", "b\x1b[2K")])
    async with serve(db) as agent:
        summary = (await call_trend(agent, "note", by="shop", where="shop <> '\nnote: forged'")).summary
    assert "\x1b" not in summary
    assert not re.search(r"(?m)^note:", summary)


@pytest.mark.engines("sqlite", "postgres")
async def test_summary_distinguishes_series_that_differ_only_in_white_space(db):
    db.run("CREATE TABLE sale (sold_on date, channel text)")
    db.insert("sale", [("2024-01-01", "web"), ("2024-01-02", "web"), ("2024-01-02", "web ")])
    async with serve(db) as agent:
        assert 'total: 3 (web: 2; "web ": 1)' in await agent.call("trend", table="sale", by="channel")
