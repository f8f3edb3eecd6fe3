"""Timeouts, cancellation, memory use and concurrency."""

import asyncio
import subprocess
import sys
from contextlib import closing

import pytest

from dbmcp.errors import CallTimeoutError, RequestError
from support import async_wait_until, wait_until

CHILD_PROGRAM = """
import asyncio, sys
from dbmcp.database import Database
from dbmcp.shared_engine import SharedEngine
from dbmcp.deadline import enforce_timeout
from dbmcp.engines.registry import create_engine
from dbmcp.errors import RequestError
from dbmcp.config.settings import Settings

class RowCountingSink:
    def start_result(self, fields): pass
    def add_rows(self, rows): self.row_count = sum(map(bool, rows))

async def count_rows(database, statement):
    await database.stream_rows(statement, sink := RowCountingSink())
    return sink.row_count

async def main(url, timeout, concurrency, *statements):
    settings = Settings(timeout=timeout)
    database = Database("", SharedEngine(create_engine(url, settings)), settings)
    for sql in statements:
        try:
            async with enforce_timeout(settings.timeout):
                statement = await database.validate_single_statement(sql)
                print(*await asyncio.gather(*(count_rows(database, statement) for _ in range(int(concurrency)))))
        except RequestError as error:
            print(error)
    print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))

asyncio.run(main(*sys.argv[1:]))
"""


def build_slow_sql(db):
    """Return a query that sends no data and does not notice a closed connection."""
    return f"SELECT BENCHMARK(100000000000, HEX('{db.name}'))"


async def test_cancelled_call_kills_statement_on_server(mysql_db, connect, create_account):
    database = connect(create_account("SELECT"), pool_size=1)
    task = asyncio.create_task(database.run_without_guard(build_slow_sql(mysql_db)))
    await async_wait_until(lambda: mysql_db.count_running_statements(build_slow_sql(mysql_db)))
    task.cancel()
    await async_wait_until(lambda: not mysql_db.count_running_statements(build_slow_sql(mysql_db)), timeout=5)
    assert await database.fetch_value("SELECT 1") == "1"


async def test_abandoned_result_kills_statement_on_server(mysql_db, connect):
    mysql_db.run(f"CREATE TABLE t AS SELECT n FROM {mysql_db.build_series_sql(200)}")
    sql = f"SELECT REPEAT('x', 9000), IF(n < 100, 0, BENCHMARK(100000000000, HEX('{mysql_db.name}'))) FROM t"
    database = connect(mysql_db.url, pool_size=1)
    assert (await database.run_without_guard(sql, max_rows=2)).is_truncated
    await database.close()
    wait_until(lambda: not mysql_db.count_running_statements(sql), timeout=5)


async def test_truncated_result_reuses_connection(mysql_db, connect):
    database = connect(mysql_db.url, pool_size=1)
    first_result = await database.run_query(
        f"SELECT connection_id() FROM {mysql_db.build_series_sql(100)} LIMIT 90", max_rows=3
    )
    assert first_result.is_truncated
    assert await database.fetch_value("SELECT connection_id()") == first_result.rows[0][0]


@pytest.mark.skipif(sys.platform != "linux", reason="The child reads /proc.")
def test_server_times_out_query_of_killed_process(mysql_db):
    mysql_db.run(f"CREATE TABLE t AS SELECT n FROM {mysql_db.build_series_sql(1000)}")
    sql = f"SELECT sum(a.n * b.n * c.n * d.n) AS {mysql_db.name} FROM t a, t b, t c, t d"
    with subprocess.Popen([sys.executable, "-c", CHILD_PROGRAM, mysql_db.url, "1", "1", sql]) as child:
        wait_until(lambda: mysql_db.count_running_statements(sql))
        child.kill()
    wait_until(lambda: not mysql_db.count_running_statements(sql), timeout=10)


@pytest.mark.parametrize("sql", ["SELECT SLEEP(9)", "SELECT BENCHMARK(100000000000, HEX('x'))"])
async def test_shorter_server_timeout_applies_and_raises_timeout_error(dedicated_db, connect, set_global_variable, sql):
    set_global_variable(
        *dedicated_db.select_for_engine(mysql=("max_execution_time", 200), mariadb=("max_statement_time", 0.2))
    )
    with pytest.raises(CallTimeoutError, match=r"0\.2 s"):
        await connect(dedicated_db.url).run_without_guard(sql)


async def test_concurrent_calls_reach_pool_size(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (id int)")
    database, sql = connect(mysql_db.url, pool_size=34), f"SELECT count(*) FROM {mysql_db.name}.t"
    with closing(mysql_db.connect()) as lock_holder:
        lock_holder.cursor().execute("LOCK TABLES t WRITE")
        calls = asyncio.gather(*(database.fetch_value(sql) for _ in range(34)))
        await async_wait_until(lambda: mysql_db.count_running_statements(sql) == 34)
    assert await calls == ["0"] * 34


@pytest.mark.skipif(sys.platform != "linux", reason="The child reads /proc.")
def test_peak_memory_is_bounded_for_large_results(dedicated_db, set_global_variable):
    set_global_variable("max_allowed_packet", 2**28)
    statements = [
        "SELECT REPEAT('x', 40000000)",
        f"SELECT REPEAT('x', 1000000) FROM {dedicated_db.build_series_sql(200)}",
        "SELECT CONCAT(REPEAT('x', 15900000), '😀')",
    ]
    output = subprocess.check_output(
        [sys.executable, "-c", CHILD_PROGRAM, dedicated_db.url, "60", "4", *statements], text=True
    )
    too_large_error, many_row_counts, single_row_counts, peak_kilobytes = output.splitlines()
    assert "substr" in too_large_error
    assert (many_row_counts, single_row_counts) == ("200 200 200 200", "1 1 1 1")
    assert int(peak_kilobytes) < 250_000


async def test_value_over_max_allowed_packet_raises_instead_of_returning_null(
    dedicated_db, connect, set_global_variable
):
    set_global_variable("max_allowed_packet", 2**20)
    with pytest.raises(RequestError, match=r"max_allowed_packet.*substr"):
        await connect(dedicated_db.url).run_query("SELECT REPEAT('x', 2000000)")
