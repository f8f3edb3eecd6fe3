"""Which targets DuckDB serves, and how it shares a database file with other programs."""

import asyncio
import shutil
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import duckdb
import pytest
from sqlglot import exp

from dbmcp.config.settings import Settings
from dbmcp.engines.duckdb.files.store import FileStore
from dbmcp.engines.registry import create_engine, get_engine_entry
from dbmcp.engines.relative_paths import resolve_relative_paths
from dbmcp.errors import ConfigurationError, DatabaseUnavailableError
from dbmcp.guard import Statement
from support.client import serve
from support.duckdb_engine import fetch_unvalidated_rows, open_engine

WRITER_SCRIPT = """
import duckdb, os, sys
connection = duckdb.connect(sys.argv[1])
connection.execute(sys.argv[2])
print("written", flush=True)
sys.stdin.read()
os._exit(0)
"""


def create_database(path, number=1):
    with closing(duckdb.connect(path)) as connection:
        connection.execute(f"CREATE TABLE t AS SELECT {number} AS n")
    return path


@contextmanager
def hold_write_lock(path, sql):
    """Run `sql` in another process, which keeps the file open, and then exits without a checkpoint."""
    command = [sys.executable, "-c", WRITER_SCRIPT, path, sql]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "written\n"
        yield


def test_engine_is_selected_by_suffix_contents_or_scheme(tmp_path, sqlite_db):
    duckdb_targets = [create_database(tmp_path / "a.db"), tmp_path, "new.duckdb", "A.CSV", "a.tsv.gz", "duckdb:///a"]
    assert {get_engine_entry(str(target)).name for target in duckdb_targets} == {"duckdb"}
    assert {get_engine_entry(target).name for target in (sqlite_db.url, "new.db", "", "sqlite:///a.csv")} == {"sqlite"}
    with pytest.raises(ConfigurationError, match="Use `dbmcp serve`"):
        create_engine("data.csv", Settings(), "sqlite")


def test_relative_target_is_recognized_in_the_config_directory(tmp_path):
    path = create_database(tmp_path / "a.db")
    for target in ("a.db", "duckdb:///a.db", "duckdb://a.db?access_mode=read_only", f"duckdb://{path}"):
        assert resolve_relative_paths(target, tmp_path) == str(path)


@pytest.mark.parametrize("target", ["duckdb://", "duckdb:///:memory:", "duckdb:///md:shop", "duckdb:///a?threads=9"])
def test_unsupported_url_is_refused(target):
    with pytest.raises(ConfigurationError):
        create_engine(target, Settings())


def test_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setattr("dbmcp.engines.duckdb.find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"\.\[chart,duckdb\]"):
        create_engine("a.duckdb", Settings())


def test_driver_is_not_imported_before_the_first_call():
    script = """if True:
        import sys
        from dbmcp.config.settings import Settings
        from dbmcp.engines.registry import create_engine
        create_engine("a.csv", Settings())
        assert "duckdb" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sqlite_file_imports_no_duckdb_module_whatever_its_suffix(sqlite_db, tmp_path):
    sqlite_db.run("CREATE TABLE t (n int)")
    script = """if True:
        import sys
        from dbmcp.config.settings import Settings
        from dbmcp.engines.registry import create_engine
        assert create_engine(sys.argv[1], Settings()).dialect.display_name == "SQLite"
        assert [name for name in sys.modules if "duckdb" in name] == []"""
    subprocess.run([sys.executable, "-c", script, shutil.copy(sqlite_db.path, tmp_path / "shop.json")], check=True)


@pytest.mark.parametrize("name", ["it's 2024.v2.duckdb", "memory.duckdb", "main.db", "t.duckdb", ".duckdb"])
async def test_any_file_name_works(tmp_path, name):
    path = shutil.move(create_database(tmp_path / "new.duckdb"), tmp_path / name)
    async with serve(path, mask=["t.n"]) as agent:
        assert (await agent.query_value("SELECT t.n FROM t")).startswith("m_")


async def test_missing_or_invalid_file_gets_clear_error(tmp_path):
    path = tmp_path / "a.duckdb"
    async with serve(path) as agent:
        assert "There is no file" in await agent.call_for_error("schema")
        assert not path.exists()
        path.write_text("text" * 5000)
        assert "not a DuckDB database" in await agent.call_for_error("schema")
        create_database(tmp_path / "new.duckdb").replace(path)
        assert await agent.query_value("FROM t") == "1"
        create_database(tmp_path / "new.duckdb", 2).replace(path)
        assert await agent.query_value("FROM t") == "2"


async def test_other_process_can_write_between_calls(tmp_path):
    path = create_database(tmp_path / "a.duckdb")
    async with serve(path) as agent:
        assert await agent.query_value("FROM t") == "1"
        with hold_write_lock(path, "UPDATE t SET n = 2; CREATE TABLE added (a int)"):
            assert "Another program has a.duckdb open for writing" in await agent.call_for_error("query", sql="FROM t")
        files = {file: file.read_bytes() for file in tmp_path.iterdir()}
        assert len(files) == 2  # with the write-ahead log
        assert await agent.query_value("FROM t") == "2"
        assert "added" in await agent.call("schema")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == files


async def test_file_overwritten_during_a_query_gives_no_result(tmp_path):
    path = create_database(tmp_path / "a.duckdb")
    other_path = create_database(tmp_path / "other.duckdb", 2)
    async with open_engine(path) as engine:
        with pytest.raises(DatabaseUnavailableError, match="overwritten"):
            await engine.run_with_query(Statement("FROM t", exp.Null()), lambda _: shutil.copyfile(other_path, path))
        assert await fetch_unvalidated_rows(engine, "FROM t") == [("2",)]


async def test_concurrent_queries_of_two_engines_share_one_file(tmp_path):
    path = create_database(tmp_path / "a.duckdb")
    async with open_engine(path) as first, open_engine(path) as second:
        queries = [fetch_unvalidated_rows(engine, "FROM t") for engine in (first, second) * 20]
        assert await asyncio.gather(*queries) == [[("1",)]] * 40


async def test_load_that_outlasts_the_call_continues(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("n\n1\n")
    may_load, is_loaded = threading.Event(), threading.Event()
    refresh = FileStore.refresh

    def refresh_when_allowed(store):
        may_load.wait()
        snapshot = refresh(store)
        is_loaded.set()
        return snapshot

    monkeypatch.setattr(FileStore, "refresh", refresh_when_allowed)
    async with serve(tmp_path, timeout=2) as agent:
        assert "still loading" in await agent.call_for_error("query", sql="FROM t")
        may_load.set()
        assert await asyncio.to_thread(is_loaded.wait, 60)


async def test_changed_file_shows_and_unreadable_file_gives_its_cause(tmp_path):
    (tmp_path / "t.csv").write_text("n\n1\n")
    (tmp_path / "bad.parquet").write_text("not Parquet")
    async with serve(tmp_path) as agent:
        assert await agent.query_value("FROM t") == "1"
        (tmp_path / "t.csv").write_text("n,m\n2,3\n")
        assert await agent.query_value("FROM t") == "2,3"
        error = await agent.call_for_error("query", sql="FROM bad")
        schema = await agent.call("schema")
    assert error.startswith("bad cannot be read: ")
    assert "bad: unreadable (" in schema and "view" not in schema
    assert "dbmcp-duckdb" not in error + schema
