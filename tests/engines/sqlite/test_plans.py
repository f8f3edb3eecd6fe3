"""Plans and proposals that are particular to SQLite."""

import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from dbmcp import guard
from dbmcp.engines.sqlite import plans
from dbmcp.engines.sqlite.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.sqlite.driver import RestrictedConnection
from support.client import serve


@pytest.fixture
def events_db(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE events (id INTEGER PRIMARY KEY, kind INTEGER, code TEXT, day TEXT, body TEXT)",
        f"""INSERT INTO events SELECT n, n % 2, n || 'x', date('2024-01-01', (n % 300) || ' days'), json_object('a', n)
        FROM {sqlite_db.build_series_sql(20_000)}""",
        "CREATE VIRTUAL TABLE words USING fts5(text)",
    )
    return sqlite_db


async def call_explain(db, sql, **arguments):
    async with serve(db) as agent:
        return await agent.call("explain", sql=sql, **arguments)


@pytest.mark.parametrize(
    ("condition", "expected_key"),
    [
        ("substr(e.code, 1, 4) = '1234'", "(substr(code, 1, 4))"),
        pytest.param(
            "e.body ->> 'a' = 5",
            "(body ->> 'a')",
            marks=pytest.mark.xfail(sqlite3.sqlite_version_info < (3, 38), reason="->> came with SQLite 3.38"),
        ),
        ("json_extract(body, '$.a') = 5", "(json_extract(body, '$.a'))"),
        ("code LIKE '1234%'", "code COLLATE NOCASE"),
    ],
)
async def test_proposed_index_key_is_matched_by_planner(events_db, condition, expected_key):
    sql = f"SELECT * FROM events e WHERE {condition}"
    original_bytes = events_db.path.read_bytes()
    reply = await call_explain(events_db, sql)
    assert f" ON events ({expected_key});\nchecked with" in reply
    assert events_db.path.read_bytes() == original_bytes
    events_db.run(next(line for line in reply.splitlines() if line.startswith("CREATE")))
    assert (await call_explain(events_db, sql)).endswith("no costly step")


async def test_index_that_planner_would_not_use_is_not_proposed(events_db):
    reply = await call_explain(events_db, "SELECT * FROM events NOT INDEXED WHERE code = '5x'")
    assert "CREATE INDEX" not in reply
    assert "the planner would gain little or nothing" in reply


@pytest.mark.parametrize(("unselective_index", "expected_index"), [("by_kind", "by_day"), ("by_day", "by_kind")])
async def test_schema_copy_uses_original_statistics(events_db, unselective_index, expected_index):
    events_db.run(
        "CREATE INDEX by_kind ON events (kind)",
        "CREATE INDEX by_day ON events (day)",
        "ANALYZE",
        f"UPDATE sqlite_stat1 SET stat = iif(idx = '{unselective_index}', '20000 10000', '20000 2') "
        "WHERE tbl = 'events'",
    )
    (statement,) = guard.validate_statements(
        guard.parse_sql("SELECT * FROM events WHERE kind = 1 AND day = 'x'", GUARD_RULES),
        guard.Policy(frozenset({guard.StatementEffect.READ})),
    )
    with closing(RestrictedConnection(events_db.path)) as driver:
        schema = plans.read_schema_snapshot(driver)
    plan = await plans.explain_with_indexes(schema, statement, [])
    assert [step.index for step in plan.steps] == [expected_index]


async def test_date_rewrite_is_not_suggested_for_non_iso_dates(events_db):
    sql = "SELECT * FROM events WHERE date(day) = '2024-01-05'"
    assert "write day >= '2024-01-05'" in await call_explain(events_db, sql)
    events_db.run("UPDATE events SET day = julianday(day)")
    assert "write " not in await call_explain(events_db, sql)


async def test_explain_rejects_misspelled_double_quoted_column(events_db):
    async with serve(events_db) as agent:
        assert "no such column: cdoe" in await agent.call_for_error("explain", sql='SELECT "cdoe" FROM events')
        assert "read as text" in await agent.call("explain", sql='SELECT id FROM events WHERE code = "5x"')


async def test_virtual_table_read_is_not_reported_as_scan(events_db):
    assert await call_explain(events_db, "SELECT * FROM words('x')") == "read virtual table words\n\nno costly step"


async def test_explain_analyze_does_not_retain_rows(events_db):
    async with serve(events_db) as agent:
        await agent.call("explain", sql="SELECT * FROM events")
        tracemalloc.start()
        try:
            reply = await agent.call("explain", sql="SELECT zeroblob(5000) FROM events", analyze=True)
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert "20000 rows" in reply
    assert peak_bytes < 5_000_000  # the rows total 100 MB
