"""DuckDB's own syntax, values, catalog and plans."""

import json
import tracemalloc
from datetime import date

import pytest

from dbmcp.errors import RequestError
from support import open_temporary_database
from support.client import serve
from support.duckdb_engine import fetch_unvalidated_rows, open_engine

READS = {
    "FROM t SELECT id WHERE amount > 2 ORDER BY ALL": "2\n3",
    "FROM t SELECT kind, sum(amount) GROUP BY ALL ORDER BY ALL": "a,4.00\nb,4.00",
    "SELECT max FROM (SUMMARIZE t) WHERE column_name = 'amount'": "4.00",
    "SELECT column_type FROM (DESCRIBE t) WHERE column_name = 'tags'": "INTEGER[]",
    "SUMMARIZE SELECT id FROM t WHERE id = 1": "id,INTEGER,1,1,1,1.0,NULL,1,1,1,1,0.00",
    "PIVOT (FROM t SELECT kind, amount) ON kind USING sum(amount)": "4.00,4.00",
    "WITH s AS (FROM t) PIVOT s ON kind USING count(*) GROUP BY id ORDER BY id DESC LIMIT 1": "3,0,1",
    "UNPIVOT (SELECT 1 AS a, 2 AS b) ON a, b INTO NAME n VALUE v ORDER BY v DESC": "b,2\na,1",
    "SELECT * EXCLUDE (tags, amount) REPLACE (upper(kind) AS kind) FROM t WHERE id = 1": "1,A",
    "SELECT max(COLUMNS('id|amount')) FROM t": "3,4.00",
    "SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY kind ORDER BY id) = 2": "2",
    "SELECT t.id FROM (SELECT 2.9 AS amount) p ASOF JOIN t ON p.amount >= t.amount": "2",
    "SELECT count(*) FROM t ANTI JOIN range(3) r (id) USING (id)": "1",
    "SELECT list_transform(tags, lambda x: x + 1)[-1], [x FOR x IN tags IF x > 1][1] FROM t WHERE id = 1": "3,2",
    "SELECT n: {'a': id}.a, 2 IN tags, kind.upper(), 7 // 2, 1_000 FROM t WHERE id = 1": "1,true,A,3,1000",
    "SELECT count(*) FROM (FROM t USING SAMPLE 2 ROWS)": "2",
    "WITH summary (n) AS (SELECT cardinality(histogram(kind)) FROM t) FROM summary": "2",
    "SELECT count(*) FROM information_schema.columns WHERE table_name = 't'": "4",
    "SHOW TABLES": "t",
}
VALUES = {
    "10.10 + 0.20": "10.30",
    "170141183460469231731687303715884105727": "170141183460469231731687303715884105727",
    "0.1::float": "0.1",
    "'nan'::double": "nan",
    "'2024-01-02 03:04:05.123456789'::timestamp_ns": "2024-01-02 03:04:05.123456789",
    "'2024-07-01 00:00:00Z'::timestamptz": "2024-07-01 09:00:00+09",
    "'infinity'::date": "infinity",
    "INTERVAL '1 month 2 days'": "1 month 2 days",
    "unhex('00ff')": b"\x00\xff",
    """'{"a":  1}'::json""": '{"a":  1}',
    "{'a': [1.25, NULL], 'b c': MAP {'k': 'it''s'}}": """{"a":[1.25,null],"b c":{"k":"it's"}}""",
    "NULL::int[]": None,
    "NULL": None,
}


@pytest.fixture(scope="module")
def database():
    with open_temporary_database("duckdb") as db:
        db.run(
            "CREATE TABLE t (id int, kind text, amount decimal(9, 2), tags int[])",
            "INSERT INTO t VALUES (1, 'a', 1.5, [1, 2]), (2, 'a', 2.5, []), (3, 'b', 4, NULL)",
        )
        yield db


async def test_duckdb_syntax_returns_expected_rows_and_no_note(database):
    async with serve(database) as agent:
        for sql, expected in READS.items():
            reply = await agent.query(sql)
            assert reply.split("\n", 1)[1].split("\n\n")[0] == expected, sql
            assert "note:" not in reply, reply


async def test_notes_cover_group_by_all_and_ignore_joins_that_repeat_no_row(duckdb_db):
    duckdb_db.run(
        """CREATE TABLE orders (id int PRIMARY KEY, kind text, total int);
        CREATE TABLE items (order_id int REFERENCES orders (id), size int);
        INSERT INTO orders VALUES (1, 'a', 10), (2, 'b', 20); INSERT INTO items VALUES (1, 1), (1, 2)"""
    )
    template = "FROM orders o {} i ON o.id = i.order_id SELECT kind, sum(total) GROUP BY ALL"
    grouped_items = "JOIN (FROM items SELECT order_id, {}, count(*) GROUP BY ALL)"
    async with serve(duckdb_db) as agent:
        for join in ("JOIN items", grouped_items.format("size")):
            assert "note: SUM(total)" in await agent.query(template.format(join)), join
        for join in ("SEMI JOIN items", "ANTI JOIN items", grouped_items.format("max(size)")):
            assert "note:" not in await agent.query(template.format(join)), join


async def test_table_argument_accepts_duckdb_query(database):
    async with serve(database) as agent:
        assert "2 rows" in await agent.call("profile", table="FROM t WHERE kind = 'a'")


async def test_values_are_exact_text(database):
    async with open_engine(database, timezone="Asia/Tokyo") as engine:
        assert await fetch_unvalidated_rows(engine, f"SELECT {', '.join(VALUES)}") == [tuple(VALUES.values())]


async def test_error_message_that_is_not_utf8_is_reported(database):
    async with open_engine(database) as engine:
        with pytest.raises(RequestError, match="hex digit"):
            await fetch_unvalidated_rows(engine, "SELECT unhex('éé')")


async def test_non_breaking_space_in_a_string_is_never_changed(database):
    sql = "SELECT {} unicode('\u00a0')"
    async with serve(database) as agent:
        assert await agent.query_value(sql.format("-- it's\n")) == "160"
        assert "non-ASCII space" in await agent.call_for_error("query", sql=sql.format("/* it's */"))


async def test_bound_values_keep_their_types(database):
    async with open_engine(database) as engine:
        sql = "SELECT typeof(\0), \0, DATE '2024-01-02' > \0"
        assert await fetch_unvalidated_rows(engine, sql, date(2024, 1, 2), "';", "2024-01-01") == [
            ("DATE", "';", "true")
        ]


async def test_row_limit_does_not_change_the_input_of_summarize(database):
    async with serve(database) as agent:
        reply = await agent.query("SUMMARIZE SELECT * FROM range(5000)", max_rows=1, format="json")
    assert json.loads(reply)["rows"][0][3] == "4999"


async def test_row_limit_stops_an_endless_query(database):
    async with serve(database) as agent:
        assert "first 2 rows" in await agent.query("FROM range(1_000_000_000_000)", max_rows=2)


async def test_huge_value_is_not_fetched_into_python(database):
    async with serve(database) as agent:
        await agent.query("SELECT 1")
        tracemalloc.start()
        try:
            for value_sql in (
                "repeat('x', 20_000_000)",
                "[repeat('x', 20_000_000)]",
                "encode(repeat('x', 20_000_000))",
            ):
                assert "too large to fetch" in await agent.call_for_error("query", sql=f"SELECT 1, {value_sql}")
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak_bytes < 15_000_000


async def test_schema_shows_types_constraints_and_current_view_columns(duckdb_db):
    duckdb_db.run(
        """CREATE SCHEMA sales; CREATE SEQUENCE ids;
        CREATE TABLE sales."Order Lines" (
            id bigint PRIMARY KEY DEFAULT nextval('ids'), "At" timestamptz NOT NULL, state enum('new', 'it''s'),
            address struct("Zip Code" text, City text), size int CHECK (size > 0), twice int AS (2 * size)
        );
        CREATE UNIQUE INDEX by_time ON sales."Order Lines" ("At", size);
        COMMENT ON COLUMN sales."Order Lines".size IS 'in boxes';
        CREATE TABLE t (a int); CREATE TABLE dropped (a int);
        CREATE VIEW "x AS y" (first) AS FROM t; CREATE VIEW broken AS FROM dropped;
        ALTER TABLE t ADD COLUMN b date; DROP TABLE dropped"""
    )
    async with serve(duckdb_db) as agent:
        text = await agent.call("schema", tables=["sales.Order Lines", "x AS y", "broken"])
    for expected in (
        '"At" timestamptz',
        "state enum? {new, 'it''s'}",
        'struct("Zip Code" varchar, City varchar)',
        "/* in boxes */",
        'by_time unique ("At", size)',
        "size > 0",
        '"x AS y" view: first int, b date',
        "broken view: unreadable (",
    ):
        assert expected in text


async def test_plan_of_data_file_names_its_table_and_no_private_path(tmp_path):
    (tmp_path / "orders.csv").write_text("id,n\n" + "".join(f"{n},{n % 7}\n" for n in range(20_000)))
    (tmp_path / "users.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(500)))
    sql = "SELECT count(*) FROM orders o JOIN users u USING (id) WHERE o.n = 3"
    async with serve(tmp_path) as agent:
        replies = [await agent.call("explain", sql=sql, analyze=analyze) for analyze in (False, True)]
    for reply in replies:
        assert "scan orders" in reply and "scan users" in reply and "hash join" in reply
    assert "dbmcp-duckdb" not in "".join(replies)


async def test_estimated_plan_uses_an_index_exactly_when_execution_does(duckdb_db):
    duckdb_db.run(
        """CREATE TABLE t (id int PRIMARY KEY, "Order Code" text UNIQUE, n int);
        INSERT INTO t SELECT range, 'c' || range, range FROM range(20000)"""
    )
    uses_index_by_condition = {"id = 5": True, "\"Order Code\" = 'c5'": True, "n = 5": False, "id > 5": False}
    async with serve(duckdb_db) as agent:
        for condition, uses_index in uses_index_by_condition.items():
            for analyze in (False, True):
                reply = await agent.call("explain", sql=f"FROM t WHERE {condition}", analyze=analyze)
                assert ("index scan t" in reply, "full scan" in reply) == (uses_index, not uses_index), reply


async def test_refusal_of_schema_change_suggests_no_setting(database):
    async with serve(database) as agent:
        reply = await agent.call_for_error("query", sql="CREATE TABLE copied AS SELECT 1")
    assert "no setting allows on this engine" in reply
    assert "allow_ddl" not in reply
