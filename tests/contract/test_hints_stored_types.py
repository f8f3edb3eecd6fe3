"""Notes on comparisons, sorts and aggregates that misread a stored type. Each suggested fix is run."""

import json

import pytest

from support.client import serve
from support.hint_notes import assert_notes

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

ALL_ENGINES = ("sqlite", "postgres", "mysql", "mariadb", "duckdb")
LENIENT_ENGINES = ("sqlite", "mysql", "mariadb")
MYSQL_ENGINES = ("mysql", "mariadb")
COUNT_WHERE = "SELECT COUNT(*) FROM sales s WHERE {}"
SELECT_VALUE = "SELECT {} FROM sales"
FIRST_ID = "SELECT id FROM sales {} LIMIT 1"

# The engines, a query, its misleading part, a substring of the note, and the value that the fix gives.
MISLEADING_CASES = [
    (ALL_ENGINES, COUNT_WHERE, "amount > '1000'", "is wrong for 3 of 4 rows", 1),
    (ALL_ENGINES, COUNT_WHERE, "'500' >= s.amount", "s.amount stores numbers as text", 2),
    (ALL_ENGINES, COUNT_WHERE, "amount BETWEEN '100' AND '2000'", "stores numbers as text", 2),
    (ALL_ENGINES, COUNT_WHERE, "amount > cost", "stores numbers as text", 2),
    (LENIENT_ENGINES, COUNT_WHERE, "cost = 1100", "is wrong for 1 of 4 rows", 1),
    (LENIENT_ENGINES, SELECT_VALUE, "SUM(cost)", "SUM(cost) is wrong for 4 of 4 rows", 1680),
    (LENIENT_ENGINES, "SELECT SUM({}) FROM sales", "cost * 2", "is wrong for 4 of 4 rows", 3360),
    (LENIENT_ENGINES, "SELECT ROUND({}) FROM sales", "AVG(amount)", "is wrong for 1 of 4 rows", 583),
    (ALL_ENGINES, SELECT_VALUE, "MAX(amount)", "compares characters", 1200),
    (ALL_ENGINES, FIRST_ID, "ORDER BY amount DESC", "3 of 4 distinct values out of order", 2),
    (ALL_ENGINES, FIRST_ID, "ORDER BY amount", "distinct values out of order", 1),
    (ALL_ENGINES, FIRST_ID, "ORDER BY sold_on", "sold_on is stored as MM/DD/YYYY", 1),
    (ALL_ENGINES, COUNT_WHERE, "sold_on >= '2018-01-01' AND sold_on < '2019-01-01'", "is wrong for 3 of 4 rows", 3),
    (ALL_ENGINES, COUNT_WHERE, "'2018-02-01' > sold_on", "is stored as MM/DD/YYYY", 2),
    (ALL_ENGINES, COUNT_WHERE, "sold_on > '2/1/2018'", "is stored as MM/DD/YYYY", 2),
    (ALL_ENGINES, COUNT_WHERE, "sold_on = '01/22/2018'", "is wrong for 1 of 4 rows", 1),
    (ALL_ENGINES, COUNT_WHERE, "sold_on IN ('2018-01-22', '2018-03-14')", "is wrong for 2 of 4 rows", 2),
    (ALL_ENGINES, "SELECT COUNT(*) FROM (SELECT sold_on AS d FROM sales) q WHERE {}", "d > '2018-02-01'", "d is", 2),
    (("sqlite",), "SELECT {} FROM sales WHERE id = 1", "strftime('%Y', sold_on)", "for 1 of 1 row", 2017),
    (MYSQL_ENGINES, "SELECT {} FROM sales WHERE id = 1", "YEAR(sold_on)", "for 1 of 1 row", 2017),
    (ALL_ENGINES, COUNT_WHERE, "iso_date <= '2018'", "iso_date holds whole dates", 4),
    (ALL_ENGINES, COUNT_WHERE, "iso_date >= '15/02/2018'", "Use iso_date >= '2018-02-15'.", 2),
    (ALL_ENGINES, COUNT_WHERE, "iso_date < '2018/2/15'", "Use iso_date < '2018-02-15'.", 2),
    (ALL_ENGINES, COUNT_WHERE, "seen_at >= 1741650000", "epoch ms, but is compared with epoch seconds", 3),
    (ALL_ENGINES, COUNT_WHERE, "1741650000000 > paid_at", "epoch seconds, but is compared with epoch ms", 1),
    (ALL_ENGINES, COUNT_WHERE, "paid_at >= seen_at", "epoch seconds, but is compared with epoch ms", 4),
    (("postgres",), COUNT_WHERE, "seen_at < extract(epoch FROM now()) - 60", "is stored as epoch ms", 4),
    (MYSQL_ENGINES, COUNT_WHERE, "seen_at < unix_timestamp()", "is stored as epoch ms", 4),
    (("sqlite",), COUNT_WHERE, "seen_at < strftime('%s', 'now')", "is stored as epoch ms", 4),
    (("sqlite",), "SELECT COUNT({}) FROM sales", "date(seen_at, 'unixepoch')", "expects seconds", 4),
    (("postgres",), "SELECT MAX(extract(year FROM {})) FROM sales", "to_timestamp(seen_at)", "expects seconds", 2025),
    (LENIENT_ENGINES, COUNT_WHERE, "approved = true", "approved stores booleans as text", 3),
    (LENIENT_ENGINES, COUNT_WHERE, "approved <> 1", "Use approved = 'N'.", 1),
    (LENIENT_ENGINES, "SELECT COUNT(*) FROM sales WHERE {}", "approved", "is wrong for 3 of 4 rows", 3),
    (LENIENT_ENGINES, SELECT_VALUE, "SUM(approved)", "is wrong for 3 of 4 rows", 3),
    (ALL_ENGINES, COUNT_WHERE, "approved <> 'false'", "Use approved = 'Y'.", 3),
    (ALL_ENGINES, COUNT_WHERE, "approved = 'true'", "Use approved = 'Y'.", 3),
    (LENIENT_ENGINES, COUNT_WHERE, "is_new = 'true'", "stores booleans as 1 and 0", 1),
    (("postgres", *MYSQL_ENGINES), COUNT_WHERE, "price = 9.99", "has single precision", 1),
    (("postgres", *MYSQL_ENGINES), COUNT_WHERE, "9.99 <= price", "is wrong for 1 of 4 rows", 2),
    (MYSQL_ENGINES, COUNT_WHERE, "stars = 1", "Use stars = '1'.", 1),
    (MYSQL_ENGINES, COUNT_WHERE, "stars >= 2", "is an enum", 1),
    (MYSQL_ENGINES, SELECT_VALUE, "SUM(stars)", "is an enum", 3),
    (("sqlite",), COUNT_WHERE, "json_extract(meta, '$.source') = 'mail'", "the key utm.source", 4),
    (MYSQL_ENGINES, COUNT_WHERE, "json_unquote(json_extract(meta, '$.source')) = 'mail'", "the key utm.source", 4),
    (("postgres",), COUNT_WHERE, "meta ->> 'source' = 'mail'", "NULL in all 4 documents", 4),
    (("postgres",), COUNT_WHERE, "meta #>> '{utm,sorce}' = 'mail'", "the key utm.source", 4),
]
CORRECT_QUERIES = [
    "SELECT id FROM sales WHERE sold_on = '1/22/2018'",
    "SELECT id FROM sales WHERE iso_date >= '2018-01-01' ORDER BY iso_date",
    "SELECT MIN(iso_date), MAX(approved) FROM sales",
    "SELECT MAX(amount) FROM sales WHERE id IN (1, 3) AND amount <> 'N/A'",
    "SELECT id FROM sales WHERE seen_at >= 1741650000000 AND paid_at >= 1741650000",
    "SELECT id FROM sales WHERE seen_at / 1000 >= 1741650000 AND seen_at > 1000000000",
    "SELECT id FROM sales WHERE approved = 'Y' AND stars = '1'",
    "SELECT id FROM sales WHERE price = 4.5 OR price > 10.1",
]


@pytest.fixture(scope="module")
def sales(module_db):
    db = module_db
    enum = "enum('0', '1', '2')"
    db.run(
        "CREATE TABLE sales (id int PRIMARY KEY, sold_on varchar(12), iso_date varchar(12), amount varchar(9),"
        " cost varchar(12), seen_at bigint, paid_at bigint, approved varchar(5), is_new int,"
        f" price {db.select_for_engine(postgres='real', default='float')},"
        f" stars {db.select_for_engine(mysql=enum, mariadb=enum, default='varchar(1)')},"
        f" meta {db.select_for_engine(postgres='jsonb', duckdb='json', sqlite='text', default='json')})"
    )
    seconds = [1_741_608_000 + 86_400 * days for days in range(4)]
    columns = [
        [1, 2, 3, 4],
        ["9/19/2017", "1/22/2018", "10/25/2018", "3/14/2018"],
        ["2017-09-19", "2018-01-22", "2018-10-25", "2018-03-14"],
        ["99.5", "1200", "N/A", "450"],
        ["$80.00", "$1,100.00", "$20.00", "$480.00"],
        [1000 * second for second in seconds],
        seconds,
        ["Y", "Y", "N", "Y"],
        [1, 0, 0, 0],
        [9.99, 4.5, 20, 1],
        ["1", "0", "0", "2"],
        ['{"channel": "android", "utm": {"source": "mail"}}'] * 4,
    ]
    db.insert("sales", list(zip(*columns, strict=True)))
    db.analyze()
    return db


async def run_query(agent, sql):
    reply = json.loads(await agent.query(sql, format="json"))
    return reply["rows"], [note for note in reply["notes"] if not note.startswith("the database warned")]


async def test_misread_column_gets_one_note_whose_fix_gives_the_right_value(sales, subtests):
    async with serve(sales) as agent:
        for engines, template, mistake, expected_text, expected_value in MISLEADING_CASES:
            if sales.engine not in engines:
                continue
            with subtests.test(mistake):
                _, notes = await run_query(agent, template.format(mistake))
                assert len(notes) == 1 and expected_text in notes[0], notes
                fix_sql = notes[0].partition(" Use ")[2].removesuffix(".")
                if "meta" in mistake:
                    fix_sql += " = 'mail'"
                rows, notes = await run_query(agent, template.format(fix_sql))
                assert (float(rows[0][0]), notes) == (expected_value, []), fix_sql


async def test_durations_stored_as_text_are_noted_if_sorted_or_averaged(db):
    db.run("CREATE TABLE laps (id int PRIMARY KEY, lap varchar(9), padded varchar(9))")
    db.insert("laps", [(1, "1:27.4", "01:27.4"), (2, "10:02.1", "10:02.1"), (3, "9:59.0", "09:59.0")])
    expected_by_sql = {
        "SELECT MAX(lap) FROM laps": "distinct values out of order. Sort by LENGTH(lap), then lap.",
        "SELECT id FROM laps ORDER BY LENGTH(lap), lap": None,
        "SELECT MAX(padded) FROM laps": None,
    }
    if db.engine == "sqlite":
        expected_by_sql["SELECT AVG(lap) FROM laps"] = "AVG(lap) reads only the leading number of 3 of 3"
    await assert_notes(db, expected_by_sql)


async def test_correct_use_of_stored_types_gets_no_note(sales):
    async with serve(sales) as agent:
        for sql in CORRECT_QUERIES:
            assert (await run_query(agent, sql))[1] == [], sql


async def test_notes_quote_no_stored_value_if_sample_values_is_off(sales):
    async with serve(sales, sample_values=False) as agent:
        _, (note,) = await run_query(agent, COUNT_WHERE.format("amount > '1000'"))
        assert "N/A" not in note
        assert (await run_query(agent, COUNT_WHERE.format(note.partition(" Use ")[2][:-1])))[0] == [[1]]
        _, (note,) = await run_query(agent, COUNT_WHERE.format("approved = 'true'"))
        assert "'Y'" not in note and "LOWER(approved) IN (" in note


@pytest.mark.engines("sqlite")
async def test_year_and_other_separator_are_noted_on_iso_timestamps(db):
    db.run("CREATE TABLE rental (at timestamp)", "INSERT INTO rental VALUES ('2005-05-24T09:00:00')")
    async with serve(db) as agent:
        for condition, fix_sql in [
            ("at < '2006'", "substr(at, 1, 4) < '2006'"),
            ("at < '2005-05-24 10:00:00'", "at < '2005-05-24T10:00:00'"),
        ]:
            rows, (note,) = await run_query(agent, f"SELECT COUNT(*) FROM rental WHERE {condition}")
            assert rows == [[0]] and note.endswith(f"Use {fix_sql}.")
            assert await run_query(agent, f"SELECT COUNT(*) FROM rental WHERE {fix_sql}") == ([[1]], [])


@pytest.mark.engines("sqlite")
async def test_missing_days_are_noted_for_non_iso_dates(db):
    db.run("CREATE TABLE visits (day text, day_key int)")
    db.insert("visits", [(f"{day}.03.2024", 20240300 + day) for day in (13, 14, 17, 18)])
    async with serve(db) as agent:
        for column in ("day", "day_key"):
            _, (note,) = await run_query(agent, f"SELECT {column}, COUNT(*) FROM visits GROUP BY 1")
            assert note.endswith("missing: 2024-03-15..2024-03-16")


@pytest.mark.engines("sqlite")
async def test_text_in_numeric_column_is_noted_once_its_table_is_sampled(db):
    db.run("CREATE TABLE flights (delay int)")
    db.insert("flights", [(5,), (70,), ("NA",), (12,)])
    async with serve(db) as agent:
        await agent.call("schema")
        _, (note,) = await run_query(agent, "SELECT COUNT(*) FROM flights WHERE delay > 60")
    assert "is wrong for 1 of 4 rows" in note and "nullif(delay, 'NA')" in note
