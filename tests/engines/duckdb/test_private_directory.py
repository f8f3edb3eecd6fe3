"""The lifetime of the private copies of the user's data, and the redaction of their paths."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from dbmcp.engines.registry import create_scratch_database
from support import wait_until
from support.client import serve
from support.jsonrpc_client import JsonRpcClient

BLOCKED_EXIT_SCRIPT = """
import threading
from dbmcp.deadline import set_exit_deadline
from dbmcp.engines.duckdb.private_directory import create_private_directory
directory = create_private_directory("combine")
(directory.path / "rows").write_text("private")
set_exit_deadline(7, 0)
threading.Event().wait()
"""


@pytest.fixture
def data_file(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("n\n1\n")
    return path


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    path = tmp_path / "temporary"
    path.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(path))
    monkeypatch.setenv("TMPDIR", str(path))
    return path


@contextmanager
def start_server(data_file):
    with JsonRpcClient([sys.executable, "-m", "dbmcp", "serve", data_file], env=os.environ) as client:
        assert client.call_for_text("query", sql="FROM t").startswith("n\n1")
        yield client.process


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no catchable SIGTERM")
def test_sigterm_removes_the_copies(data_file, temporary_root):
    with start_server(data_file) as process:
        assert list(temporary_root.iterdir())
        process.send_signal(signal.SIGTERM)
        process.wait(30)
    assert not list(temporary_root.iterdir())


def test_only_database_is_converted_before_the_first_call(data_file, temporary_root):
    with JsonRpcClient([sys.executable, "-m", "dbmcp", "serve", data_file], env=os.environ) as client:
        wait_until(lambda: list(temporary_root.glob("*/files-*/*")))
        data_file.write_text("n\n2\n")
        assert client.call_for_text("query", sql="FROM t").startswith("n\n2")
    assert not list(temporary_root.iterdir())


def test_files_beside_another_database_are_not_read_until_a_call_needs_them(data_file, temporary_root, sqlite_db):
    argv = [sys.executable, "-m", "dbmcp", "serve", sqlite_db.url, "--files", data_file]
    with JsonRpcClient(argv, env=os.environ) as client:
        client.call_for_text("query", sql="SELECT 1")
        assert not list(temporary_root.glob("dbmcp-duckdb-*"))
        client.call_for_text("query", sql="FROM t", database="files")
        assert list(temporary_root.glob("dbmcp-duckdb-*"))


def test_exit_deadline_removes_the_copies(temporary_root):
    assert subprocess.run([sys.executable, "-c", BLOCKED_EXIT_SCRIPT], timeout=60, check=False).returncode == 7
    assert not list(temporary_root.iterdir())


async def test_later_run_removes_only_the_directories_of_killed_processes(data_file, temporary_root):
    (temporary_root / "dbmcp-duckdb-of-the-user").mkdir()
    scratch_database = create_scratch_database()
    expected_paths = set(temporary_root.iterdir())
    with start_server(data_file) as process:
        process.kill()
    assert set(temporary_root.iterdir()) > expected_paths
    assert len(expected_paths) == 2
    async with serve(data_file) as agent:
        await agent.query("FROM t")
    assert set(temporary_root.iterdir()) == expected_paths
    await scratch_database.aclose()


async def test_files_are_loaded_again_if_their_copies_are_deleted(data_file, temporary_root):
    async with serve(data_file) as agent:
        assert await agent.query_value("FROM t") == "1"
        shutil.rmtree(next(temporary_root.iterdir()))
        assert await agent.query_value("FROM t") == "1"


async def test_missing_temporary_directory_gets_clear_error(data_file, temporary_root):
    temporary_root.rmdir()
    async with serve(data_file) as agent:
        assert "Set TMPDIR" in await agent.call_for_error("query", sql="FROM t")


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN ANALYZE FROM t",
        "EXPLAIN (ANALYZE, FORMAT JSON) FROM t",
        "SELECT sql FROM duckdb_views() WHERE view_name = 't'",
        "SELECT view_definition FROM information_schema.views WHERE table_name = 't'",
        "SELECT current_setting('allowed_paths')",
    ],
)
async def test_reply_shows_no_private_path(data_file, temporary_root, sql):
    async with serve(data_file) as agent:
        reply = await agent.query(sql)
    assert "…" in reply
    assert "dbmcp-duckdb" not in reply
    assert str(temporary_root) not in reply
