"""Hints run few queries, and a hint that fails or times out never loses the query's result."""

import asyncio
import re
import threading
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from dbmcp import audit
from dbmcp.analysis import explain, hints
from dbmcp.analysis.hints.checks.fan_out import aggregates
from dbmcp.analysis.hints.error_help import name_suggestions
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.deadline import enforce_timeout
from dbmcp.service.service import Service
from dbmcp.worker import raise_if_cancelled
from support import async_wait_until
from support.client import serve
from support.markers import NEEDS_WITH

FAN_OUT_SQL = "SELECT SUM(p.n) FROM parents p JOIN children c ON c.parent_id = p.id"


@pytest.fixture(scope="module")
def parent_child_db(module_db):
    db = module_db
    db.run(
        "CREATE TABLE parents (id int PRIMARY KEY, n int, d date)",
        "CREATE TABLE children (id int PRIMARY KEY, parent_id int, kind varchar(9))",
        f"INSERT INTO parents SELECT n, n, '2025-01-01' FROM {db.build_series_sql(50)}",
        f"INSERT INTO children SELECT n, NULLIF(n % 50, 0), 'toddler' FROM {db.build_series_sql(500)}",
    )
    db.analyze()
    return db


@asynccontextmanager
async def open_database(db):
    async with Service(Config.for_single_database(db.url, Settings())) as service:
        yield service.get_database(None)


async def collect_notes_and_hint_queries(database, sql, timeout_seconds=20):
    statement = await database.validate_single_statement(sql)
    result = await database.run_statement(statement, 200)
    record = audit.AuditRecord()
    token = audit._current_record.set(record)
    try:
        async with enforce_timeout(timeout_seconds):
            return await hints.check_result(database, statement, result), record.sql
    finally:
        audit._current_record.reset(token)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM parents WHERE id = 7",
        "SELECT kind, COUNT(*), SUM(id) FROM children WHERE kind = 'toddler' GROUP BY kind",
        "SELECT p.n, c.kind FROM parents p JOIN children c ON c.parent_id = p.id",
        "SELECT SUM(n) / 2.0, (SELECT COUNT(*) FROM children) FROM parents",
    ],
)
async def test_plain_query_reads_only_the_catalog_and_only_once(parent_child_db, sql, monkeypatch):
    async with open_database(parent_child_db) as database:
        assert await collect_notes_and_hint_queries(database, sql) == ([], [])
        monkeypatch.setattr(database, "get_catalog", None)
        assert await collect_notes_and_hint_queries(database, sql) == ([], [])


@pytest.mark.requires("cheap_reads")
async def test_hints_are_skipped_with_note_if_call_is_near_its_timeout(parent_child_db):
    async with open_database(parent_child_db) as database:
        (note,), hint_queries = await collect_notes_and_hint_queries(database, FAN_OUT_SQL, timeout_seconds=0.03)
        assert note.startswith("not checked for ") and "totals that a join repeats" in note and hint_queries == []
        notes, hint_queries = await collect_notes_and_hint_queries(database, FAN_OUT_SQL)
        assert notes and hint_queries


@pytest.mark.requires("cheap_reads")
async def test_table_created_after_catalog_read_gets_notes(db):
    db.run("CREATE TABLE older (n int)", "INSERT INTO older VALUES (NULL)")
    async with serve(db) as agent:
        first_reply = await agent.query("SELECT 1 FROM older WHERE 1 NOT IN (SELECT n FROM older)")
        db.run("CREATE TABLE newer (kind varchar(9))", "INSERT INTO newer VALUES ('toddler')")
        second_reply = await agent.query("SELECT 1 FROM newer WHERE kind = 'todler'")
    assert "note:" in first_reply and "'toddler'" in second_reply


@pytest.mark.engines("postgres")
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (FAN_OUT_SQL, "may be inflated"),
        ("SELECT COUNT(*) FROM children WHERE kind = 'Todler'", "'toddler'"),
        ("SELECT id FROM parents WHERE id NOT IN (SELECT parent_id FROM children)", "is NULL in some rows"),
    ],
)
async def test_hints_use_statistics_if_reads_are_expensive(parent_child_db, sql, expected):
    async with open_database(parent_child_db) as database:
        database.dialect = replace(database.dialect, has_cheap_reads=False)
        (note,), hint_queries = await collect_notes_and_hint_queries(database, sql)
    assert expected in note and hint_queries == []


@pytest.mark.engines("sqlite")
@pytest.mark.expects_hint_failure
async def test_exception_in_hint_preserves_rows_and_error(parent_child_db, monkeypatch, caplog):
    monkeypatch.setattr(aggregates, "JoinGraph", None)
    monkeypatch.setattr(name_suggestions, "find_similar_names", None)
    async with serve(parent_child_db) as agent:
        reply = await agent.query(FAN_OUT_SQL)
        assert "\n12250\n" in reply and "note: not checked for totals that a join repeats" in reply
        assert await agent.call_for_error("query", sql="SELECT nn FROM parents") == "no such column: nn"
    assert caplog.text.count("hint failed with TypeError") == 2


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_long_statement_gets_fan_out_note(parent_child_db):
    async with serve(parent_child_db) as agent:
        reply = await agent.query(f"{FAN_OUT_SQL} WHERE c.id IN ({', '.join(map(str, range(5000)))})")
    assert "inflated" in reply


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("tool", "module", "function_name", "expected"),
    [("query", aggregates, "JoinGraph", "12250"), ("explain", explain, "parse_table_accesses", "scan")],
    ids=["query", "explain"],
)
async def test_analysis_timeout_preserves_result_and_cancels_worker(
    parent_child_db, monkeypatch, tool, module, function_name, expected
):
    stopped = threading.Event()

    def analyze_until_cancelled(*arguments):
        try:
            for _ in range(3000):
                raise_if_cancelled()
                stopped.wait(0.01)
        except asyncio.CancelledError:
            stopped.set()
            raise

    monkeypatch.setattr(module, function_name, analyze_until_cancelled)
    async with serve(parent_child_db, timeout=3) as agent:
        reply = await agent.call(tool, sql=FAN_OUT_SQL)
    assert expected in reply and "no costly step" not in reply
    assert re.search(r"\nnote: not checked for .* \(timed out\)$", reply), reply
    await async_wait_until(stopped.is_set)


@pytest.mark.engines("postgres")
async def test_explain_analyzes_long_or_chain(parent_child_db):
    async with serve(parent_child_db) as agent:
        sql = "SELECT * FROM parents WHERE " + " OR ".join(f"n = {n}" for n in range(3000))
        assert (await agent.call("explain", sql=sql)).endswith("no costly step")


async def test_row_security_is_noted_on_first_query(postgres_db):
    role_name = f"{postgres_db.name}_reader"
    postgres_db.run(
        f"CREATE ROLE {role_name} LOGIN PASSWORD 'x'",
        "CREATE TABLE secured AS SELECT 1 AS n; CREATE TABLE plain AS SELECT 1 AS n",
        f"ALTER TABLE secured ENABLE ROW LEVEL SECURITY; GRANT SELECT ON secured, plain TO {role_name}",
    )
    try:
        async with serve(re.sub("//.*@", f"//{role_name}:x@", postgres_db.url)) as agent:
            reply = await agent.query("SELECT count(*) FROM secured")
            assert "count\n0\n" in reply and "note: row-level security filters secured" in reply
            assert "note" not in await agent.query("SELECT count(*) FROM plain")
        async with serve(postgres_db) as agent:
            assert "note" not in await agent.query("SELECT count(*) FROM secured")
    finally:
        postgres_db.run(f"DROP OWNED BY {role_name}", f"DROP ROLE {role_name}")


UNUSUAL_QUERIES = [
    "SELECT COUNT(*) FROM (parents p JOIN children c ON c.parent_id = p.id) JOIN parents q ON q.id = c.id",
    "SELECT SUM(n) FROM parents NATURAL JOIN children",
    "WITH c AS (SELECT * FROM children) SELECT COUNT(a.id) FROM c a JOIN c b ON a.parent_id = b.id",
    "WITH RECURSIVE r(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM r WHERE k < 3) "
    "SELECT SUM(n), SUM(k) / COUNT(*) FROM r JOIN parents ON id = k",
    "SELECT d, COUNT(*) FROM parents GROUP BY d UNION ALL SELECT NULL, 7 / 2",
    "SELECT x.*, 1 FROM (SELECT '2025-13' AS m, COUNT(*) AS c FROM parents GROUP BY id) x",
    "SELECT COUNT(*) WHERE 'a' = 'b'",
    "SELECT n FROM parents p WHERE n NOT IN (SELECT parent_id FROM children WHERE id = p.id) AND n > 99",
    "SELECT n FROM parents WHERE (id, n) NOT IN (SELECT id, parent_id FROM children) AND d <= '2025-01-01'",
    "SELECT SUM(n) OVER () / n, COUNT(*) OVER () FROM parents JOIN children USING (id) ORDER BY n / id",
    "SELECT COUNT(*) FROM (SELECT kind FROM children UNION SELECT 'x') k WHERE kind = 'y'",
    "SELECT parent_id FROM children GROUP BY parent_id HAVING SUM(id) / COUNT(*) > 3",
]


@pytest.mark.parametrize(
    "is_portable",
    [
        pytest.param(True, marks=pytest.mark.fails_on("trino", reason="Trino has no NATURAL JOIN")),
        pytest.param(False, marks=NEEDS_WITH),
    ],
)
async def test_unusual_queries_raise_no_exception_in_hints(parent_child_db, caplog, is_portable):
    async with serve(parent_child_db) as agent:
        for sql in UNUSUAL_QUERIES:
            needs_newer_syntax = bool(re.search("^WITH| OVER |^SELECT COUNT\\(\\*\\) WHERE", sql))
            if is_portable != needs_newer_syntax:
                await agent.query(sql)
    assert "hint failed" not in caplog.text
