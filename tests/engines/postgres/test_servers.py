"""Poolers, standbys, other server versions, and unavailable servers."""

import asyncio
import socket
from contextlib import closing

import pytest

from dbmcp.deadline import enforce_timeout
from dbmcp.errors import DatabaseUnavailableError, RequestError
from dbmcp.guard import StatementEffect
from dbmcp.result_collector import ResultCollector
from support import LocalPostgres, async_wait_until, open_temporary_database
from support.pgbouncer import run_pgbouncer

SLOW_SQL = "SELECT count(*) FROM (SELECT generate_series(1, 1e15::bigint)) AS slow_marker"


async def insert_row(database):
    (statement,) = await database.validate_sql(
        "INSERT INTO t VALUES (1)", allowed_effects=frozenset({StatementEffect.WRITE})
    )

    async def execute_and_commit(transaction):
        row_count = (await transaction.execute_statement(statement, ResultCollector(1, 500))).total_count
        await transaction.commit()
        return row_count

    return await database.run_in_transaction(execute_and_commit)


@pytest.fixture
def pooled_database(plain_server):
    """Yield a database and its URL through PgBouncer in transaction mode with two server connections."""
    with (
        open_temporary_database("postgres", server=plain_server.url) as db,
        run_pgbouncer(plain_server, db.name, 2) as url,
    ):
        yield db, url


async def test_pgbouncer_isolates_settings_and_supports_writes_and_cancellation(pooled_database, connect, fetch_value):
    db, url = pooled_database
    db.run("CREATE SCHEMA app; CREATE TABLE app.t (n int)")
    app_database, default_database = (
        connect(f"{url}?schema=app", timezone="Asia/Tokyo", pool_size=6),
        connect(url, pool_size=6),
    )

    async def check_settings(n):
        if n % 7 == 0:
            with pytest.raises(RequestError, match="division by zero"):
                await app_database.run_internal_query("SELECT 1 / 0")
        sql = f"SELECT concat({n}, current_schema(), current_setting('timezone'))"
        assert (await fetch_value(app_database, sql), await fetch_value(default_database, sql)) == (
            f"{n}appAsia/Tokyo",
            f"{n}publicUTC",
        )

    await asyncio.gather(*map(check_settings, range(100)))
    assert await insert_row(app_database) == 1
    assert (await app_database.get_catalog()).search_path == [("", "app")]
    assert await fetch_value(app_database, "SELECT count(*) FROM t") == "1"

    task = asyncio.create_task(app_database.run_internal_query(SLOW_SQL))
    await async_wait_until(lambda: db.count_running_statements("slow_marker"))
    task.cancel()
    await async_wait_until(lambda: not db.count_running_statements("slow_marker"))
    with pytest.raises(DatabaseUnavailableError, match="no such database"):
        await fetch_value(connect(url + "x"))
    with pytest.raises(DatabaseUnavailableError, match="Login"):
        await fetch_value(connect(url.replace("@", "x@")))


@pytest.mark.parametrize("version", [15, 18])
async def test_standby_serves_reads_and_target_session_attrs_selects_server(
    version, connect, run_admin_sql, fetch_value
):
    with LocalPostgres(version) as primary, LocalPostgres(version, standby_of=primary) as standby:

        async def run_and_wait_for_replay(*statements):
            run_admin_sql(primary, *statements)
            wal_position = run_admin_sql(primary, "SELECT pg_switch_wal()")
            await async_wait_until(
                lambda: run_admin_sql(standby, f"SELECT pg_last_wal_replay_lsn() >= '{wal_position}'")
            )

        reader = connect(standby)
        initial_catalog = await reader.get_catalog()
        assert (initial_catalog.tables, initial_catalog.server_version.split(".")[0]) == ({}, f"PostgreSQL {version}")
        await run_and_wait_for_replay("CREATE TABLE t AS SELECT 1 AS n", "ANALYZE t")
        (table,) = (await reader.get_catalog()).tables.values()
        assert (await reader.get_statistics([table]))[table.name]["n"].null_fraction == 0
        await run_and_wait_for_replay("COMMENT ON TABLE t IS 'new'")
        assert (await reader.get_catalog()).tables[table.name].comment == "new"
        assert (await reader.get_account()).user == "postgres"
        with pytest.raises(RequestError, match="read-only"):
            await insert_row(reader)

        multi_host_target = (
            f"host=127.0.0.1,127.0.0.1 port={standby.port},{primary.port} user=postgres password={primary.password}"
        )
        assert await insert_row(connect(f"{multi_host_target} target_session_attrs=read-write")) == 1
        assert (
            await fetch_value(
                connect(f"{multi_host_target} target_session_attrs=prefer-standby"), "SELECT pg_is_in_recovery()"
            )
            == "t"
        )


async def test_pool_reconnects_after_restart_and_crash(connect, fetch_value):
    with LocalPostgres() as server:
        database = connect(server)
        await asyncio.gather(*(fetch_value(database) for _ in range(4)))
        server.restart()
        assert await asyncio.gather(*(fetch_value(database) for _ in range(4))) == ["postgres"] * 4
        query_task = asyncio.create_task(database.run_internal_query(SLOW_SQL))
        await asyncio.sleep(0.1)
        server.kill()
        for call in (query_task, fetch_value(database)):
            with pytest.raises(DatabaseUnavailableError, match="unreachable"):
                await call
        server.start()
        assert await fetch_value(database) == "postgres"


async def test_unresponsive_server_is_reported_before_call_timeout(connect, fetch_value):
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        url = f"postgresql://u:p@127.0.0.1:{listener.getsockname()[1]}/db"
        with pytest.raises(DatabaseUnavailableError, match="no response in 1 s"):
            await fetch_value(connect(f"{url}?connect_timeout=1"))
        with pytest.raises(DatabaseUnavailableError, match="no response"):
            async with enforce_timeout(2):
                await fetch_value(connect(url))


@pytest.mark.parametrize("greeting", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"J\0\0\0\n9.6.0\0"])
async def test_non_postgres_server_is_reported(connect, fetch_value, greeting):
    def send_greeting(reader, writer):
        writer.write(greeting)
        writer.close()

    async with await asyncio.start_server(send_greeting, "127.0.0.1") as fake_server:
        with pytest.raises(DatabaseUnavailableError, match=r"Check (that it is PostgreSQL|the host and port)"):
            await fetch_value(connect(f"postgresql://u:p@127.0.0.1:{fake_server.sockets[0].getsockname()[1]}/db"))
