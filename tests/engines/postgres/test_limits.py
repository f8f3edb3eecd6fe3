"""Row limits, memory limits, timeouts and cancellation."""

import asyncio
import subprocess
import sys
from contextlib import closing

import anyio
import pytest
from sqlglot import exp

from dbmcp.deadline import enforce_timeout
from dbmcp.errors import CallTimeoutError, RequestError
from dbmcp.guard import Statement
from support import async_wait_until

UNBOUNDED_SQL = "SELECT generate_series(1, 1e15::bigint)"
SLOW_SQL_TEMPLATE = "SELECT count(*) FROM (SELECT generate_series(1, 1e15::bigint)) AS {}"


@pytest.mark.parametrize("limit_clause", ["", "LIMIT 1000000000000", "LIMIT (SELECT 1e12)", "LIMIT ALL"])
async def test_unbounded_result_stops_at_max_rows(shared_db, connect, limit_clause):
    result = await connect(shared_db).run_internal_query(f"{UNBOUNDED_SQL} {limit_clause}", max_rows=3)
    assert (result.rows, result.is_truncated) == ([("1",), ("2",), ("3",)], True)


class CollectingSink:
    def start_result(self, fields):
        self.rows = []

    def add_rows(self, rows):
        self.rows += rows
        return True


async def test_limited_read_and_export_use_parallel_workers(postgres_db, connect):
    settings = ("parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size")
    postgres_db.run(
        f"CREATE TABLE t AS SELECT n FROM {postgres_db.build_series_sql(5000)}",
        "CREATE FUNCTION worker(int) RETURNS int PARALLEL SAFE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN pg_backend_pid(); END'",
        f"ALTER DATABASE {postgres_db.name} SET parallel_leader_participation = off",
        *(f"ALTER DATABASE {postgres_db.name} SET {setting} = 0" for setting in settings),
    )
    database = connect(postgres_db, pool_size=1)
    leader_pid = (await database.run_internal_query("SELECT pg_backend_pid()")).rows[0][0]
    statement = await database.validate_single_statement(f"SELECT count(*) > 0 FROM t WHERE worker(n) <> {leader_pid}")
    await database.stream_rows(statement, export_sink := CollectingSink())
    assert (await database.run_statement(statement, 10)).rows == export_sink.rows == [("t",)]
    # Control case: the protocol's row limit disables parallel query, which changes the result.
    assert (await database.run_statement(Statement(statement.text, exp.Null()), 10)).rows == [("f",)]


async def test_rows_of_any_size_are_decoded_across_packet_boundaries(shared_db, connect):
    database = connect(shared_db)
    sql = "SELECT n, repeat('é', n * n % 701 + (n % 1000 = 0)::int * 300000), NULL FROM generate_series(1, 9000) n"
    await database.stream_rows(await database.validate_single_statement(sql), sink := CollectingSink())
    assert sink.rows == [(str(n), "é" * (n * n % 701 + (n % 1000 == 0) * 300000), None) for n in range(1, 9001)]


async def test_sink_error_cancels_query(shared_db, connect, fetch_value):
    class FailingSink(CollectingSink):
        def add_rows(self, rows):
            raise RequestError("disk full")

    database = connect(shared_db, pool_size=1)
    with pytest.raises(RequestError, match="disk full"):
        await database.stream_rows(
            await database.validate_single_statement(f"{UNBOUNDED_SQL} AS {shared_db.name}"), FailingSink()
        )
    assert await fetch_value(database, "SELECT 'next'") == "next"
    await async_wait_until(lambda: not shared_db.count_running_statements(shared_db.name))


LARGE_READS_SCRIPT = """
import asyncio, re, sys
from dbmcp.database import Database
from dbmcp.shared_engine import SharedEngine
from dbmcp.engines.registry import create_engine
from dbmcp.errors import RequestError
from dbmcp.config.settings import Settings

class CountingSink:
    row_count = 0
    def start_result(self, fields): pass
    def add_rows(self, rows):
        self.row_count += sum(1 for _ in rows)
        return True

async def main():
    database = Database("", SharedEngine(create_engine(sys.argv[1], Settings())), Settings())
    for sql in ("SELECT repeat(repeat('x', 1000), 150000)", "SELECT repeat(repeat('x', 1000), 40000)::int"):
        try:
            await database.run_internal_query(sql)
        except RequestError as error:
            print("substr" in str(error))
    wide_sql = "SELECT repeat(repeat('x', 1000), 1000) FROM generate_series(1, 200)"
    wide = await database.validate_single_statement(wide_sql)
    print(len((await database.run_statement(wide, 200, 30_000)).rows) > 100)
    await database.stream_rows(wide, sink := CountingSink())
    narrow = await database.validate_single_statement("SELECT n, n, n FROM generate_series(1, 1000000) n")
    await database.stream_rows(narrow, sink)
    print(sink.row_count, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) < 150_000)
    await database.close()

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_peak_memory_is_bounded(shared_db):
    process = subprocess.run([sys.executable, "-c", LARGE_READS_SCRIPT, shared_db.url], capture_output=True, text=True)
    assert (process.stdout.split(), process.stderr) == (["True", "True", "True", "1000200", "True"], "")


async def test_error_quoting_long_value_is_truncated(shared_db, connect):
    with pytest.raises(RequestError, match="invalid input syntax") as raised:
        await connect(shared_db).run_internal_query("SELECT repeat('é', 1000000)::int")
    assert len(str(raised.value)) < 500


@pytest.mark.parametrize("cancel_method", ["timeout", "task", "scope"])
async def test_query_is_cancelled_on_server_when_call_ends(shared_db, connect, fetch_value, cancel_method):
    database, marker = connect(shared_db, pool_size=1), f"{cancel_method}_{shared_db.name}"
    backend_pid = await fetch_value(database, "SELECT pg_backend_pid()")
    if cancel_method == "timeout":
        with pytest.raises(CallTimeoutError):
            async with enforce_timeout(0.2):
                await database.run_internal_query(SLOW_SQL_TEMPLATE.format(marker))
    elif cancel_method == "task":
        task = asyncio.create_task(database.run_internal_query(SLOW_SQL_TEMPLATE.format(marker)))
        await async_wait_until(lambda: shared_db.count_running_statements(marker))
        task.cancel()
    else:
        async with anyio.create_task_group() as group:
            group.start_soon(database.run_internal_query, SLOW_SQL_TEMPLATE.format(marker))
            await async_wait_until(lambda: shared_db.count_running_statements(marker))
            group.cancel_scope.cancel()
    assert await fetch_value(database, "SELECT pg_backend_pid()") == backend_pid
    assert not shared_db.count_running_statements(marker)


async def test_cancellation_at_any_time_never_mixes_replies(shared_db, connect, fetch_value):
    database = connect(shared_db, pool_size=1)
    for n in range(60):
        task = asyncio.create_task(database.run_internal_query("SELECT generate_series(1, 3000)"))
        await asyncio.sleep(n / 20_000)
        task.cancel()
        assert await fetch_value(database, f"SELECT {n}") == str(n)


async def test_statement_timeout_follows_call_deadline(shared_db, connect, fetch_value):
    async with enforce_timeout(20):
        is_within_deadline = await fetch_value(
            connect(shared_db), "SELECT current_setting('statement_timeout')::interval < '21 s'"
        )
    assert is_within_deadline == "t"


async def test_shorter_database_statement_timeout_takes_precedence(postgres_db, connect):
    postgres_db.run("CREATE TABLE t ()", f"ALTER DATABASE {postgres_db.name} SET statement_timeout = 500")
    with closing(postgres_db.connect()) as lock_holder:
        lock_holder.execute("LOCK TABLE t")
        with pytest.raises(CallTimeoutError, match="on the database"):
            await connect(postgres_db).run_internal_query("SELECT * FROM t")
