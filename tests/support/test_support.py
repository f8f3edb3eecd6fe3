"""Tests of the support helpers, on which other tests rely to observe the database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from support import LocalMySQL, LocalPostgres, async_wait_until, load_large_tables, open_temporary_database, wait_until
from support.capabilities import CAPABILITIES, get_capabilities

on_main_engines = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")


@on_main_engines
def test_run_and_insert_preserve_special_characters(db):
    db.run("CREATE TABLE t (id INT, s TEXT); INSERT INTO t VALUES (1, '100%; 好');")
    db.insert("t", [(2, "it's"), (3, None)])
    assert db.fetch_rows("SELECT * FROM t ORDER BY id") == [(1, "100%; 好"), (2, "it's"), (3, None)]


@on_main_engines
def test_run_raises_error_of_later_statement(db):
    with pytest.raises(Exception, match="absent"):
        db.run("CREATE TABLE t (id INT); INSERT INTO absent VALUES (1)")


@on_main_engines
def test_series_sql_yields_one_to_count(db):
    for count in (0, 1, 10, 11, 1234):
        assert db.fetch_rows(f"SELECT n FROM {db.build_series_sql(count)}") == [(n,) for n in range(1, count + 1)]


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_running_count_includes_statement_until_it_ends(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    with ThreadPoolExecutor() as threads, closing(db.connect()) as lock_holder:
        lock_holder.cursor().execute("DELETE FROM t")
        blocked = threads.submit(db.run, f"DELETE FROM t WHERE '{db.name}' <> ''")
        assert await async_wait_until(lambda: db.count_running_statements(db.name)) == 1
    blocked.result()
    assert db.count_running_statements(db.name) == 0


def test_running_count_includes_open_sqlite_cursor(sqlite_db):
    sqlite_db.run(f"CREATE TABLE t AS SELECT n FROM {sqlite_db.build_series_sql(5)}")
    with closing(sqlite_db.connect()) as reader:
        cursor = reader.execute("SELECT n FROM t")
        assert sqlite_db.count_running_statements("") == 1
        cursor.fetchall()
        assert sqlite_db.count_running_statements("") == 0


def test_sakila_is_loaded(sakila):
    assert sakila.fetch_rows("SELECT count(*) FROM film") == [(1000,)]


def test_chinook_is_loaded(chinook):
    assert chinook.fetch_rows("SELECT count(*) FROM Track") == [(3503,)]


@on_main_engines
def test_large_tables_are_identical_on_every_engine(db):
    load_large_tables(db, users=20, orders=100)
    [(user, status, amount, note, created)] = db.fetch_rows(
        "SELECT user_id, status, amount, note, created_at FROM orders WHERE id = 100"
    )
    assert (user, status, float(amount), note) == (9, "cancelled", 391.91, "Leave at door 100")
    assert str(created) == "2025-12-24 16:33:36"


@pytest.mark.parametrize("engine", ["postgres", "mysql", "mariadb"])
def test_local_server_keeps_data_after_restart_and_crash(engine):
    local = LocalPostgres() if engine == "postgres" else LocalMySQL(engine)
    with local, open_temporary_database(engine, server=local.url) as db:
        db.run("CREATE TABLE t AS SELECT 7 AS n")
        local.restart()
        local.kill()
        local.start()
        assert local.socket.is_socket()
        assert db.fetch_rows("SELECT n FROM t") == [(7,)]
    assert not local.directory.exists()


def test_standby_replicates_primary():
    with LocalPostgres(15) as primary, LocalPostgres(15, standby_of=primary) as standby:
        with psycopg.connect(primary.url) as connection:
            connection.execute("CREATE TABLE t ()")
        with psycopg.connect(standby.url, autocommit=True) as connection:
            assert connection.info.server_version // 10_000 == 15
            wait_until(lambda: connection.execute("SELECT to_regclass('t')").fetchone()[0])


def test_each_engine_has_its_expected_capabilities(db):
    """An engine that lost a protocol by mistake would otherwise only skip the tests that require it."""
    expected = db.select_for_engine(trino=set(), duckdb=CAPABILITIES - {"indexes", "writes"}, default=CAPABILITIES)
    assert get_capabilities(db.engine) == expected
