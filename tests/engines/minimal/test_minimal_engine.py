"""The example engine of docs/adding-an-engine.md, registered like a real engine and called through an MCP client."""

import runpy
from pathlib import Path

import pytest
from sqlglot import exp

from dbmcp.database import Database
from dbmcp.engines import registry
from dbmcp.guard import Statement
from support.client import serve

EXAMPLE_PATH = Path(__file__).parents[3] / "examples/minimal_engine/__init__.py"


@pytest.fixture
def url(sqlite_db, monkeypatch):
    """Add the example to the registry, and return its URL for a database with a users table."""
    entry = registry.EngineEntry("minimal", ("minimal",), runpy.run_path(str(EXAMPLE_PATH))["create"])
    monkeypatch.setattr(registry, "ENGINES", [*registry.ENGINES, entry])
    sqlite_db.run("CREATE TABLE users (id integer NOT NULL, name text)")
    sqlite_db.insert("users", [(1, "Ann"), (2, "Bob"), (3, None)])
    return f"minimal://{sqlite_db.url}"


async def test_query_returns_limited_rows_and_reports_errors(url):
    async with serve(url) as agent:
        assert await agent.query("SELECT name FROM users WHERE id = 2") == "name\nBob\n\n1 row"
        assert (await agent.query("SELECT id FROM users ORDER BY id", max_rows=2)).startswith("id\n1\n2\n\n")
        assert "no such column: age" in await agent.call_for_error("query", sql="SELECT age FROM users")


async def test_schema_lists_current_tables_and_columns(url, sqlite_db):
    async with serve(url) as agent:
        assert "users 3 rows: id integer, name text?" in await agent.call("schema")
        sqlite_db.run("CREATE TABLE orders (total real)")
        assert "total real?" in await agent.call("schema")


async def test_explain_returns_plan_steps(url):
    async with serve(url) as agent:
        assert "scan users" in await agent.call("explain", sql="SELECT * FROM users WHERE name = 'Ann'")


async def test_guard_refuses_write(url, sqlite_db):
    async with serve(url) as agent:
        assert (await agent.call_for_error("query", sql="DELETE FROM users WHERE id = 1")).startswith("Refused:")
    assert sqlite_db.fetch_rows("SELECT count(*) FROM users") == [(3,)]


@pytest.mark.parametrize(
    "sql", ["DELETE FROM users", "DROP TABLE users", "ATTACH '{output_path}' AS other", "VACUUM INTO '{output_path}'"]
)
async def test_database_refuses_write_when_guard_is_bypassed(url, sqlite_db, sql, tmp_path, monkeypatch):
    async def skip_validation(self, sql, *arguments, **options):
        return [Statement(sql, exp.Null())]

    monkeypatch.setattr(Database, "validate_sql", skip_validation)
    output_path = tmp_path / "output.db"
    async with serve(url) as agent:
        error = await agent.call_for_error("query", sql=sql.format(output_path=output_path))
    assert error.startswith("Refused: the database is read-only")
    assert sqlite_db.fetch_rows("SELECT count(*) FROM users") == [(3,)]
    assert not output_path.exists()


async def test_hidden_column_is_not_returned(url):
    async with serve(url, hide=["users.name"]) as agent:
        assert await agent.query("SELECT * FROM users WHERE id = 1") == "id\n1\n\n1 row"
        assert (await agent.call_for_error("query", sql="SELECT name FROM users")).startswith("Refused:")
        assert "SQLite error 1." in await agent.call_for_error("query", sql="SELECT json_extract('{}', id) FROM users")


async def test_timeout_interrupts_query(url, sqlite_db):
    sql = """WITH RECURSIVE t (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < 100000000)
        SELECT max(n) FROM users CROSS JOIN t"""
    async with serve(url, timeout=0.5) as agent:
        assert "Timed out" in await agent.call_for_error("query", sql=sql)
        sqlite_db.run("DELETE FROM users")  # This fails while a query still holds its read lock.


async def test_missing_file_is_reported(url):
    async with serve(f"{url}.missing") as agent:
        assert "Cannot open" in await agent.call_for_error("query", sql="SELECT 1")
