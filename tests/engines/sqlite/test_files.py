"""Database files that are in use, replaced, read-only or unusually named."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.errors import ConfigurationError, RequestError
from dbmcp.guard import StatementEffect
from dbmcp.result_collector import ResultCollector
from dbmcp.shared_engine import SharedEngine
from support import wait_until
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient


def create_database(path, value=1, *pragmas):
    with closing(sqlite3.connect(path)) as application:
        application.executescript(";".join([*pragmas, "CREATE TABLE t (n)", f"INSERT INTO t VALUES ({value})"]))
    return path


@pytest.mark.parametrize("name", ["a b.db", "what?.db", "#1.db", "数据.db", "100%41.db"])
@pytest.mark.parametrize(
    "target_template",
    [
        "{path}",
        "~/{name}",
        "{name}",
        "sqlite:///{path}",
        "sqlite://{path}",
        "sqlite:///{name}",
        "{uri}?mode=ro",
        '"{path}"',
        "jdbc:sqlite:{path}",
    ],
)
async def test_every_target_form_opens_file(tmp_path, monkeypatch, name, target_template):
    path = create_database(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    async with serve(target_template.format(path=path, name=name, uri=path.as_uri())) as agent:
        assert await agent.query_value("SELECT n FROM t") == "1"
    assert list(tmp_path.iterdir()) == [path]


async def test_url_with_drive_letter_opens_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "D:").mkdir()
    create_database(tmp_path / "D:/x.db")
    async with serve("sqlite:///D:/x.db") as agent:
        assert await agent.query_value("SELECT n FROM t") == "1"


async def test_missing_or_invalid_file_is_reported_and_not_created(tmp_path):
    path = tmp_path / "shop.db"
    async with serve(path) as agent:
        assert f"no file at {path}" in await agent.call_for_error("query", sql="SELECT 1")
        assert not list(tmp_path.iterdir())
        path.write_text("id,name\n" * 50)
        assert "not a SQLite database" in await agent.call_for_error("query", sql="SELECT 1")
        path.unlink()
        create_database(path)
        assert await agent.query_value("SELECT n FROM t") == "1"
    async with serve(f"sqlite:///{tmp_path}") as agent:
        assert "is a directory" in await agent.call_for_error("schema")


@pytest.mark.parametrize("replace_file", [os.replace, shutil.copyfile])
@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
async def test_replaced_file_is_reopened(tmp_path, replace_file, journal_mode):
    path, other_path = (
        create_database(tmp_path / f"{value}.db", value, f"PRAGMA journal_mode = {journal_mode}") for value in (1, 2)
    )
    async with serve(path) as agent:
        assert await agent.query_value("SELECT n FROM t") == "1"
        replace_file(other_path, path)
        assert await agent.query_value("SELECT n FROM t") == "2"


async def test_write_to_replaced_file_reports_replacement(tmp_path):
    path, other_path = (create_database(tmp_path / f"{value}.db", value) for value in (1, 2))
    database = Database("db", SharedEngine(create_engine(str(path), Settings())), Settings())
    (update,) = await database.validate_sql(
        "UPDATE t SET n = 9 WHERE n = 1", allowed_effects=frozenset({StatementEffect.WRITE})
    )

    async def replace_then_write(transaction):
        other_path.replace(path)
        await transaction.execute_statement(update, ResultCollector(1, 1000))

    with pytest.raises(RequestError, match="was replaced during the write"):
        await database.run_in_transaction(replace_then_write)
    assert (await database.run_internal_query("SELECT n FROM t")).rows == [(2,)]
    await database.close()


async def test_hot_journal_is_reported_and_not_rolled_back(tmp_path):
    path, crashed_path = create_database(tmp_path / "a.db"), tmp_path / "crashed.db"
    with closing(sqlite3.connect(path)) as application:
        application.executescript("PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(1000000))")
        for suffix in ("", "-journal"):
            shutil.copy(f"{path}{suffix}", f"{crashed_path}{suffix}")
    async with serve(crashed_path) as agent:
        assert "crashed.db-journal holds an interrupted write" in await agent.call_for_error(
            "query", sql="SELECT count(*) FROM t"
        )
        with closing(sqlite3.connect(crashed_path)) as application:
            application.execute("SELECT * FROM t")
        assert await agent.query_value("SELECT count(*) FROM t") == "1"


def test_wal_database_in_use_is_read_and_left_unlocked(tmp_path):
    path = create_database(tmp_path / "a.db", 1, "PRAGMA journal_mode = wal")
    with (
        closing(sqlite3.connect(path, timeout=0)) as application,
        JsonRpcClient([get_command_path("dbmcp-sqlite"), path]) as client,
    ):
        application.executescript("INSERT INTO t VALUES (2); BEGIN; INSERT INTO t VALUES (4)")
        assert client.call_for_text("query", sql="SELECT sum(n) AS s FROM t").startswith("s\n3\n")
        application.commit()
        assert client.call_for_text("query", sql="SELECT sum(n) AS s FROM t").startswith("s\n7\n")
        assert application.execute("PRAGMA journal_mode = delete").fetchone() == ("delete",)


async def test_reading_read_only_wal_database_creates_no_wal_files(tmp_path):
    path = create_database(tmp_path / "a.db", 1, "PRAGMA journal_mode = wal")
    path.chmod(0o444)
    async with serve(path) as agent:
        assert await agent.query_value("SELECT n FROM t") == "1"
    assert list(tmp_path.iterdir()) == [path]


async def test_unreadable_wal_file_is_reported_instead_of_ignored(tmp_path):
    path = create_database(tmp_path / "a.db", 1, "PRAGMA journal_mode = wal")
    with closing(sqlite3.connect(path)) as application:
        application.executescript("INSERT INTO t VALUES (2)")
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", tmp_path / f"copy.db{suffix}")
    (tmp_path / "copy.db").chmod(0o444)
    async with serve(tmp_path / "copy.db") as agent:
        assert "copy.db-wal holds rows" in await agent.call_for_error("query", sql="SELECT sum(n) FROM t")
        (tmp_path / "copy.db").chmod(0o644)
        assert await agent.query_value("SELECT sum(n) FROM t") == "3"


def test_long_read_yields_lock_to_writer_and_restarts(sqlite_db):
    sqlite_db.run("CREATE TABLE t (n)", f"INSERT INTO t SELECT n FROM {sqlite_db.build_series_sql(3000)}")
    with JsonRpcClient([get_command_path("dbmcp-sqlite"), sqlite_db.url, "--timeout", "60"]) as client:
        client.send(
            "tools/call", {"name": "query", "arguments": {"sql": "SELECT max(a.n + b.n + c.n) AS m FROM t a, t b, t c"}}
        )
        wait_until(lambda: sqlite_db.count_running_statements(""))
        with closing(sqlite3.connect(sqlite_db.path, timeout=5)) as application:
            application.executescript("DELETE FROM t WHERE n > 2")
        assert client.receive()["result"]["content"][0]["text"].startswith("m\n6\n")


async def test_exclusive_lock_is_reported_after_busy_timeout(tmp_path):
    with closing(sqlite3.connect(create_database(tmp_path / "a.db"))) as application:
        async with serve(tmp_path / "a.db") as agent:
            application.execute("BEGIN EXCLUSIVE")
            assert "holds a lock" in await agent.call_for_error("query", sql="SELECT n FROM t")
            asyncio.get_running_loop().call_later(0.1, application.rollback)
            assert await agent.query_value("SELECT n FROM t") == "1"


@pytest.mark.parametrize(
    "target",
    [
        "Host=db;Username=app;Password=hunter2",
        "host=db;password=hunter2",
        "app:hunter2@tcp(db:3306)/shop",
        "psql 'postgresql://app:hunter2@db/shop'",
        "DATABASE_URL=mysql://app:hunter2@db/shop",
    ],
)
def test_connection_string_error_omits_password(target):
    with pytest.raises(ConfigurationError, match="://") as raised:
        create_engine(target, Settings())
    assert "hunter2" not in str(raised.value)
