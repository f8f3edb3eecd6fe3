"""Each hint adds its note to a misleading result, and no note to the corresponding correct query."""

import json
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from support.client import serve
from support.markers import mark_ctes

REQUIRES_KEYS = pytest.mark.requires("keys")
REQUIRES_CHEAP_READS = pytest.mark.requires("cheap_reads")


@pytest.fixture(scope="module")
def shop(module_db):
    db = module_db
    timestamp = db.select_for_engine(postgres="timestamp", default="datetime")
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, email varchar(40), country varchar(20), credit int, boss int)",
        f"CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL, status varchar(12), total int, ts {timestamp},"
        " due date, FOREIGN KEY (user_id) REFERENCES users (id))",
        "CREATE TABLE items (id int PRIMARY KEY, order_id int, kind varchar(9), quantity int)",
        "CREATE TABLE tags (order_id int, tag varchar(9), PRIMARY KEY (order_id, tag))",
        "CREATE TABLE invoices (id int PRIMARY KEY, order_id int)",
        "CREATE TABLE parents (id int PRIMARY KEY, n int)",
        "CREATE TABLE children (id int PRIMARY KEY, parent_id int, FOREIGN KEY (parent_id) REFERENCES parents (id))",
    )
    db.insert("users", [(1, "Ann@x.org", "United States", 10, None), (2, "bob@x.org", "Norway", 20, 1)])
    days = ["2025-01-01", "2025-01-02", "2025-01-05", "2025-04-30"]
    rows = zip((1, 2, 3, 4), (1, 1, 2, 2), ("paid", "paid", "cancelled", "paid"), (10, 20, 30, 41), days, strict=True)
    db.insert("orders", [(*row[:4], f"{row[4]} 10:30:00", row[4]) for row in rows])
    db.insert("items", [(1, 1, "a", 1), (2, 1, "b", 2), (3, 2, "a", 1), (4, 3, "b", 5)])
    db.insert("tags", [(1, "gift"), (1, "rush"), (2, "gift")])
    db.insert("invoices", [(1, 1), (2, 2), (3, None), (4, None)])
    db.analyze()
    return db


async def fetch_notes(db, sql, max_rows=200, **settings):
    sql = db.select_for_engine(trino=re.sub(r"(?<!DATE )'\d{4}-\d\d-\d\d'", r"DATE \g<0>", sql), default=sql)
    async with serve(db, **settings) as agent:
        return json.loads(await agent.query(sql, format="json", max_rows=max_rows))["notes"]


def build_month_sql(db, column):
    return db.select_for_engine(
        sqlite=f"strftime('%Y-%m', {column})",
        postgres=f"date_trunc('month', {column})",
        trino=f"date_trunc('month', {column})",
        default=f"DATE_FORMAT({column}, '%Y-%m')",
    )


FROM_ORDERS_JOIN_ITEMS = "FROM orders o JOIN items i ON i.order_id = o.id"
FROM_ORDERS_JOIN_TAGS = "FROM orders o JOIN tags t ON t.order_id = o.id"
SPENT_PER_USER = "(SELECT user_id, SUM(total) AS spent FROM orders GROUP BY user_id)"
# Each dictionary maps a misleading query to a substring of its expected note.
FAN_OUT_NOTES = {
    f"SELECT SUM(o.total) {FROM_ORDERS_JOIN_ITEMS}": (
        "SUM(o.total) is inflated: each orders row counts once for every items row"
    ),
    f"SELECT SUM(total) {FROM_ORDERS_JOIN_ITEMS} JOIN tags t ON t.order_id = o.id": "for every items × tags row",
    f"SELECT AVG(total) {FROM_ORDERS_JOIN_ITEMS}": "AVG(total) is skewed",
    f"SELECT COUNT(o.id) {FROM_ORDERS_JOIN_ITEMS}": "COUNT(DISTINCT",
    f"SELECT o.status, SUM(o.total) {FROM_ORDERS_JOIN_ITEMS} GROUP BY 1": "(1.3 times on average)",
    f"SELECT o.id, SUM(o.total) {FROM_ORDERS_JOIN_ITEMS} GROUP BY o.id": "is inflated",
    "SELECT SUM(total) FROM items, orders WHERE order_id = orders.id": "is inflated",
    f"SELECT tag, SUM(total) {FROM_ORDERS_JOIN_TAGS} GROUP BY tag": "the groups add up to more than the total",
    f"SELECT COUNT(*) {FROM_ORDERS_JOIN_ITEMS} JOIN tags t ON t.order_id = o.id": "counts the pairs",
    f"WITH j AS (SELECT o.*, i.kind {FROM_ORDERS_JOIN_ITEMS}) SELECT SUM(total) FROM j": "is inflated",
    f"SELECT (SELECT SUM(o.total) {FROM_ORDERS_JOIN_ITEMS}) AS x": "is inflated",
    f"SELECT SUM(spent) FROM {SPENT_PER_USER} s JOIN orders o USING (user_id)": "is inflated",
    "SELECT SUM(n) FROM parents p JOIN children c ON c.parent_id = p.id": "may be inflated",
}
STORED_VALUE_NOTES = {
    "SELECT id FROM orders WHERE status = 'paid' AND total > 1000": "total ranges from 10 to 41",
    "SELECT id FROM orders WHERE status = 'shipped'": "status has only 'paid', 'cancelled'",
    "SELECT id FROM orders WHERE status = 'canceled'": "stored values include 'cancelled'",
    "SELECT COUNT(*) FROM orders WHERE status IN ('payd', 'piad', 'paidd')": "'paid'",
    "SELECT SUM(total) FROM orders o JOIN users u ON u.id = user_id WHERE country = 'USA'": "'United States'",
    "SELECT id FROM users WHERE id NOT IN (SELECT boss FROM users)": "boss is NULL in some rows",
    "SELECT SUM(total) FROM orders WHERE status IN ('paid', 'canceled')": "stored values include 'cancelled'",
    "WITH b AS (SELECT boss FROM users) SELECT COUNT(*) FROM users WHERE id NOT IN (SELECT boss FROM b)": "NOT EXISTS",
}
OUTER_COLUMN_NOTES = {
    "SELECT COUNT(*) FROM orders WHERE id IN (SELECT id FROM tags)": "reads the outer orders.id. tags has: order_id",
}
OTHER_NOTES = {
    "SELECT COUNT(*) FROM users WHERE boss = NULL": "Write boss IS NULL.",
    "SELECT COUNT(*) FROM users WHERE boss != NULL": "Write boss IS NOT NULL.",
    "SELECT id FROM users WHERE id NOT IN (1, NULL)": "its list holds NULL",
    "SELECT COUNT(*) FROM orders WHERE ts BETWEEN '2025-01-01' AND '2025-01-05'": "AND ts < '2025-01-06'",
    "SELECT COUNT(*) FROM orders WHERE ts = '2025-04-30'": "ts >= '2025-04-30' AND ts < '2025-05-01'",
    "SELECT COUNT(*) FROM orders WHERE ts <= '2025-04-30'": "ts < '2025-05-01'",
    "SELECT DATE(ts), COUNT(*) FROM orders WHERE id < 4 GROUP BY 1 ORDER BY 1": "2 of the 5 days",
    "WITH d AS (SELECT due, SUM(total) AS t FROM orders WHERE id < 4 GROUP BY due) SELECT * FROM d": (
        "missing: 2025-01-03..2025-01-04"
    ),
}
EXPECTED_NOTES = FAN_OUT_NOTES | STORED_VALUE_NOTES | OUTER_COLUMN_NOTES | OTHER_NOTES
CORRECT_QUERIES = [
    "SELECT country, SUM(total), COUNT(*) FROM users u JOIN orders o ON o.user_id = u.id GROUP BY country",
    f"SELECT SUM(i.quantity * o.total), COUNT(DISTINCT o.id), COUNT(*) {FROM_ORDERS_JOIN_ITEMS}",
    f"SELECT o.id, COUNT(o.id), AVG(o.total) {FROM_ORDERS_JOIN_ITEMS} GROUP BY o.id",
    f"SELECT SUM(CASE WHEN status = 'paid' THEN 1 ELSE 0 END) {FROM_ORDERS_JOIN_ITEMS}",
    f"SELECT SUM(o.total) {FROM_ORDERS_JOIN_ITEMS} WHERE i.quantity > 1",
    f"SELECT SUM(total) {FROM_ORDERS_JOIN_TAGS} WHERE tag = 'gift'",
    f"SELECT tag, COUNT(o.id), AVG(total) {FROM_ORDERS_JOIN_TAGS} GROUP BY tag",
    f"SELECT SUM(credit), SUM(spent) FROM users u JOIN {SPENT_PER_USER} s ON s.user_id = u.id",
    "SELECT SUM(total) FROM orders o JOIN invoices v ON v.order_id = o.id",
    "SELECT SUM(total) FROM orders o LEFT JOIN items i ON i.order_id = o.id WHERE i.id IS NULL",
    "SELECT SUM(total) FROM orders WHERE status IN ('paid', 'shipped', 'cancelled', 'canceled')",
    "SELECT id FROM users WHERE id NOT IN (SELECT user_id FROM orders)",
    "SELECT id FROM users WHERE id < 2 AND id NOT IN (SELECT boss FROM users WHERE boss IS NOT NULL)",
    "SELECT COUNT(*) FROM orders WHERE due BETWEEN '2025-01-01' AND '2025-01-05'",
    pytest.param(
        "SELECT COUNT(*) FROM orders WHERE ts BETWEEN '2025-01-01' AND '2025-01-04'", marks=REQUIRES_CHEAP_READS
    ),
    pytest.param(
        "SELECT COUNT(*) FROM orders WHERE ts = '2025-04-29' OR due = '2025-04-28'", marks=REQUIRES_CHEAP_READS
    ),
    "SELECT COUNT(*) FROM orders WHERE DATE(ts) <= '2025-01-05'",
    "SELECT due, COUNT(*) FROM orders WHERE id < 3 GROUP BY due",
    "SELECT due, SUM(total) AS t FROM orders WHERE id < 4 GROUP BY due ORDER BY t DESC",
    "SELECT due, COUNT(*) FROM orders GROUP BY due ORDER BY due LIMIT 3",
    "SELECT id, MAX(due) FROM orders WHERE id < 4 GROUP BY id",
    "SELECT 1.0 * SUM(total) / COUNT(*) FROM orders",
    "SELECT total / 20 * 20, COUNT(*) FROM orders GROUP BY 1",
    pytest.param("SELECT total / id FROM orders WHERE id < 4", marks=REQUIRES_CHEAP_READS),
]


@pytest.mark.parametrize(
    "sql",
    [
        *mark_ctes(FAN_OUT_NOTES, REQUIRES_KEYS),
        *mark_ctes(STORED_VALUE_NOTES, REQUIRES_CHEAP_READS),
        *mark_ctes(
            OUTER_COLUMN_NOTES,
            pytest.mark.fails_on("trino", reason="Trino rejects a subquery that selects an outer column"),
        ),
        *mark_ctes(OTHER_NOTES),
    ],
)
async def test_misleading_result_gets_expected_note(shop, sql):
    notes = await fetch_notes(shop, sql)
    assert notes and all(EXPECTED_NOTES[sql] in note.replace("DATE '", "'") for note in notes), notes


@pytest.mark.parametrize("sql", CORRECT_QUERIES)
async def test_correct_query_gets_no_note(shop, sql):
    assert await fetch_notes(shop, sql) == []


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(total) / COUNT(*) FROM orders",
        "SELECT status, 100 * COUNT(*) / (SELECT SUM(total) FROM orders) AS share FROM orders GROUP BY status",
        "SELECT AVG(total / id) FROM orders",
        "SELECT ROUND(a / b, 2) FROM (SELECT SUM(total) AS a, COUNT(*) AS b FROM orders) x",
        "SELECT 1 / 2",
    ],
)
async def test_integer_division_is_noted_where_it_truncates(shop, sql):
    expected = shop.select_for_engine(sqlite=1, postgres=1, trino=1, duckdb=0, default=0)
    assert ["drops the fraction" in note for note in await fetch_notes(shop, sql)] == [True] * expected


async def test_fan_out_across_groups_is_noted_only_if_films_have_several_categories(sakila):
    notes = await fetch_notes(
        sakila,
        "SELECT c.name, SUM(p.amount) FROM payment p JOIN rental r USING (rental_id) JOIN inventory i "
        "USING (inventory_id) JOIN film_category fc USING (film_id) JOIN category c USING (category_id) GROUP BY 1",
    )
    assert ["film_category repeats each payment row" in note for note in notes] == sakila.select_for_engine(
        postgres=[True], default=[]
    )


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_missing_days_are_noted_unless_result_is_truncated(sakila):
    sql = "SELECT DATE(rental_date), COUNT(*) FROM rental WHERE rental_date < '2005-09-01' GROUP BY 1"
    (note,) = await fetch_notes(sakila, sql)
    assert note.startswith("52 of the 92 days")
    assert not any("missing" in note for note in await fetch_notes(sakila, sql, max_rows=30))


@pytest.mark.parametrize("timezone", ["Etc/GMT-13", "Etc/GMT+12"])
async def test_partial_period_note_uses_configured_timezone(db, timezone):
    today = datetime.now(ZoneInfo(timezone)).date()
    db.run("CREATE TABLE visits (d date)")
    db.insert("visits", [(str(today - timedelta(days)),) for days in range(70)])
    build_series_query = "SELECT {0}, COUNT(*) FROM visits {1} GROUP BY 1 ORDER BY 1".format
    assert await fetch_notes(db, build_series_query("d", ""), timezone=timezone) == [
        f"the last day, {today}, is not over yet, so its figures are partial"
    ]
    assert await fetch_notes(db, build_series_query("d", f"WHERE d < '{today}'"), timezone=timezone) == []
    (note,) = await fetch_notes(db, build_series_query(build_month_sql(db, "d"), ""), timezone=timezone)
    assert f"the last month, {today:%Y-%m}," in note


async def test_missing_months_are_noted_for_one_or_two_grouping_columns(db):
    db.run("CREATE TABLE visits (d date)")
    db.insert("visits", [("2024-11-05",), ("2024-12-05",), ("2025-02-05",)])
    year_and_month = db.select_for_engine(
        sqlite="strftime('%Y', d), strftime('%m', d)", default="EXTRACT(YEAR FROM d), EXTRACT(MONTH FROM d)"
    )
    for terms, ordinals in ((build_month_sql(db, "d"), "1"), (year_and_month, "1, 2")):
        (note,) = await fetch_notes(db, f"SELECT {terms}, COUNT(*) FROM visits GROUP BY {ordinals}")
        assert note.endswith("missing: 2025-01")


@REQUIRES_CHEAP_READS
async def test_literal_mismatch_note_omits_sensitive_values(shop):
    assert await fetch_notes(shop, "SELECT id FROM users WHERE email = 'anne@x.org'") == []
    (note,) = await fetch_notes(shop, "SELECT id FROM users WHERE email = ' ANN@x.org'")
    assert "Ann@" not in note
    assert shop.fetch_rows(f"SELECT id FROM users WHERE {note.split(', but ')[1].removesuffix(' matches')}") == [(1,)]


async def test_literal_mismatch_note_is_omitted_if_sample_values_is_off(shop):
    assert await fetch_notes(shop, "SELECT id FROM orders WHERE status = 'canceled'", sample_values=False) == []


@pytest.mark.engines("postgres")
async def test_like_pattern_with_wrong_case_is_noted(shop):
    (note,) = await fetch_notes(shop, "SELECT id FROM users WHERE country LIKE 'nor%'")
    assert "'Norway'" in note


async def test_double_quoted_column_is_noted_if_dialect_reads_it_as_string(shop):
    notes = await fetch_notes(shop, 'SELECT "status", SUM("total") FROM orders GROUP BY "status"')
    assert any("was read as text" in note for note in notes) == shop.select_for_engine(mysql=True, default=False)


@pytest.mark.engines("mysql", "mariadb")
async def test_intended_double_quoted_string_gets_no_note(shop):
    assert await fetch_notes(shop, 'SELECT "total" AS label, SUM(total) FROM orders WHERE status <> "status"') == []


@REQUIRES_CHEAP_READS
async def test_lower_of_column_compared_with_mixed_case_literal_is_noted(shop):
    notes = await fetch_notes(shop, "SELECT id FROM users WHERE LOWER(country) = 'Norway'")
    assert ["= 'norway' matches" in note for note in notes] == shop.select_for_engine(
        sqlite=[True], postgres=[True], default=[]
    )
    (note,) = await fetch_notes(shop, "SELECT id FROM users WHERE LOWER(country) = 'norway' AND id > 5")
    assert note.startswith("id > 5 matches 0 of 2 rows")


async def test_fan_out_in_view_is_noted_if_query_reads_its_aggregate(sakila):
    async with serve(sakila) as agent:
        totals = await agent.query("SELECT category, total_sales FROM sales_by_film_category")
        assert "note" not in await agent.query("SELECT category FROM sales_by_film_category")
        assert "note" not in await agent.query("SELECT * FROM sales_by_store")
    note = "note: in the view sales_by_film_category, SUM(p.amount) is inflated"
    assert (note in totals) == sakila.select_for_engine(postgres=True, default=False)


@REQUIRES_KEYS
async def test_view_fan_out_is_noted_on_first_query_and_through_new_view(db):
    db.run(
        "CREATE TABLE orders (id int PRIMARY KEY, total int)",
        "CREATE TABLE items (id int, order_id int)",
        f"CREATE VIEW takings AS SELECT SUM(o.total) AS amount {FROM_ORDERS_JOIN_ITEMS}",
        "INSERT INTO orders VALUES (1, 5)",
        "INSERT INTO items VALUES (1, 1), (2, 1)",
    )
    async with serve(db) as agent:
        assert "in the view takings, SUM" in await agent.query("SELECT * FROM takings")
        db.run("CREATE VIEW report AS SELECT amount AS revenue FROM takings")
        assert "in the view takings, SUM" in await agent.query("SELECT revenue FROM report")


@pytest.mark.parametrize(
    ("sql", "is_correct"),
    [
        ("SELECT SUM(cost) FROM goods g JOIN sales s ON s.good_id = g.id", True),
        ("SELECT SUM(minutes), AVG(minutes) FROM sales s JOIN goods g ON s.good_id = g.id", True),
        pytest.param(
            "SELECT SUM(total_price) FROM sales s JOIN carts c ON s.cart_id = c.id", False, marks=REQUIRES_KEYS
        ),
        pytest.param("SELECT SUM(c.cost) FROM carts c JOIN sales s ON s.cart_id = c.id", False, marks=REQUIRES_KEYS),
        pytest.param("SELECT SUM(c.minutes) FROM sales s JOIN carts c ON s.cart_id = c.id", False, marks=REQUIRES_KEYS),
    ],
)
async def test_repeated_measure_is_noted_for_event_table_but_not_dimension_table(db, sql, is_correct):
    db.run(
        "CREATE TABLE goods (id int PRIMARY KEY, cost int, minutes int)",
        "CREATE TABLE carts (id int PRIMARY KEY, total_price int, cost int, minutes int, opened date)",
        "CREATE TABLE sales (id int PRIMARY KEY, good_id int, cart_id int)",
        "INSERT INTO goods VALUES (1, 5, 90)",
        "INSERT INTO carts VALUES (1, 10, 2, 3, '2025-01-01')",
        "INSERT INTO sales VALUES (1, 1, 1), (2, 1, 1)",
    )
    assert (await fetch_notes(db, sql) == []) == is_correct


async def test_missing_weeks_and_quarters_are_named(db):
    db.run("CREATE TABLE weekly (d date)", "CREATE TABLE quarterly (d date)")
    db.insert("weekly", [(f"2024-03-{day:02}",) for day in (3, 10, 17, 31)])  # Sundays
    db.insert("quarterly", [(day,) for day in ("2023-07-01", "2023-10-01", "2024-07-01")])
    for table, missing in (("weekly", "2024-03-24"), ("quarterly", "2024-Q1..2024-Q2")):
        (note,) = await fetch_notes(db, f"SELECT d, COUNT(*) FROM {table} GROUP BY d")
        assert "of the 5 " in note
        assert note.endswith(f"missing: {missing}")


@pytest.mark.engines("sqlite", "mysql", "mariadb")
@pytest.mark.parametrize(
    ("expression", "expected_note_count"),
    [
        ("ts - due", 1),
        ("MAX(ts) - MIN(ts)", 1),
        ("DATE(ts) + 30", 1),
        ("CURRENT_DATE - 30", 1),
        ("total - id", 0),
        ("ts + 0", 0),
        ("COUNT(ts) - 1", 0),
    ],
)
async def test_date_arithmetic_is_noted_if_it_converts_timestamp_to_number(shop, expression, expected_note_count):
    notes = await fetch_notes(shop, f"SELECT {expression} FROM orders WHERE id = 1")
    assert ["for the days between" in note for note in notes] == [True] * expected_note_count


async def test_zero_padded_date_part_compared_with_single_digit_is_noted(shop):
    month_sql = shop.select_for_engine(
        sqlite="strftime('%m', ts)",
        postgres="to_char(ts, 'MM')",
        duckdb="strftime(ts, '%m')",
        default="DATE_FORMAT(ts, '%m')",
    )
    (note,) = await fetch_notes(shop, f"SELECT COUNT(*) FROM orders WHERE {month_sql} IN ('12', '4')")
    assert "Write '04'." in note
    assert await fetch_notes(shop, f"SELECT COUNT(*) FROM orders WHERE {month_sql} = '04'") == []


@pytest.mark.parametrize(
    ("expression", "expected_fix"),
    [
        ("strftime('%Y', ts) = 2025", "Write '2025'."),
        ("strftime('%m', ts, 'localtime') BETWEEN 1 AND 3", "Write '01'."),
        ("CASE strftime('%w', ts) WHEN 0 THEN 'Sunday' END", "Write '0'."),
        ("CAST(ts AS date)", "Use date(ts)."),
        ("CAST(strftime('%Y', ts) AS int) = 2025", None),
        ("strftime('%Y', ts) - strftime('%Y', '2000-01-01') > 18", None),
        ("ended_at - started_at", None),
    ],
)
async def test_text_timestamp_used_as_number_is_noted(sqlite_db, expression, expected_fix):
    sqlite_db.run("CREATE TABLE visits (ts text, started_at datetime, ended_at datetime)")
    sqlite_db.insert("visits", [("2025-01-05 10:30:00", 1736073000, 1736076600)])
    notes = await fetch_notes(sqlite_db, f"SELECT {expression} FROM visits")
    assert [note.rpartition(". ")[2] for note in notes] == ([expected_fix] if expected_fix else [])
