"""The engine's database-level read-only enforcement, with the guard bypassed."""

import pytest
from sqlglot import exp

from dbmcp.engines.postgres.protocol import build_statement_messages
from dbmcp.errors import RequestError
from dbmcp.guard import FunctionTrust, Statement

VOLATILE = FunctionTrust.VOLATILE
USER_DEFINED = FunctionTrust.USER_DEFINED


async def run_without_guard(database, sql):
    return (await database.run_statement(Statement(sql, exp.Null()), 10)).rows


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.run(
        "CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES",
        "CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t'",
        "CREATE PROCEDURE escape() LANGUAGE plpgsql AS 'BEGIN COMMIT; DELETE FROM t; END'",
    )
    return shared_db


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t",
        "DROP TABLE t",
        "TRUNCATE t",
        "WITH gone AS (DELETE FROM t RETURNING 1) SELECT 1",
        "SELECT * INTO u FROM t",
        "EXPLAIN ANALYZE DELETE FROM t",
        "SELECT nextval('t_id_seq')",
        "SELECT wipe()",
        "CALL escape()",
        "COMMIT; DELETE FROM t",
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "DO $$ BEGIN COMMIT; DELETE FROM t; END $$",
        "SELECT * FROM t FOR UPDATE",
    ],
)
async def test_write_fails_and_connection_stays_usable(db, connect, sql):
    database = connect(db, pool_size=1)
    backend_pid = await run_without_guard(database, "SELECT pg_backend_pid()")
    with pytest.raises(RequestError):
        await run_without_guard(database, sql)
    assert db.fetch_rows("SELECT id, (SELECT last_value FROM t_id_seq), to_regclass('u') FROM t") == [(1, 1, None)]
    assert await run_without_guard(database, "SELECT pg_backend_pid()") == backend_pid


async def test_session_state_does_not_persist_between_reads(db, connect):
    database = connect(db, pool_size=1)
    for sql in ("SET search_path = nowhere", "SELECT set_config('work_mem', '77MB', false)", "COMMIT"):
        await run_without_guard(database, sql)
    assert await run_without_guard(database, "SELECT current_setting('work_mem') = '77MB', count(*) FROM t") == [
        ("f", "1")
    ]
    with pytest.raises(RequestError, match="read-only"):
        await run_without_guard(database, "DELETE FROM t")
    assert db.fetch_rows(
        "SELECT state FROM pg_stat_activity WHERE datname = current_database() AND state <> 'active'"
    ) == [("idle",)]


async def test_advisory_lock_is_released_even_after_error(db, connect):
    database = connect(db)
    await run_without_guard(database, "SELECT pg_advisory_lock(1)")
    with pytest.raises(RequestError, match="division by zero"):
        await run_without_guard(database, "SELECT pg_advisory_lock(2), 1 / (id - 1) FROM t")
    assert db.fetch_rows("SELECT pg_try_advisory_lock(1), pg_try_advisory_lock(2)") == [(True, True)]


async def test_functions_are_classified_from_pg_proc(postgres_db, connect):
    engine = connect(postgres_db)._engine
    long_name = "f" * 70
    names = {"lower", "pg_read_file", "random", "mine", "disguise", "größe", long_name, "digest", "gen_salt", "nope"}
    assert await engine.classify_functions(frozenset(names), include_user_defined=True) == {
        "pg_read_file": VOLATILE,
        "random": VOLATILE,
    }
    postgres_db.run(
        "CREATE EXTENSION pgcrypto",
        *(
            f"CREATE FUNCTION {name}(int) RETURNS int LANGUAGE sql AS 'SELECT 1'"
            for name in ('"Mine"', '"GRÖßE"', long_name, "random", "pg_read_file")
        ),
        *(
            f"CREATE FUNCTION {name}(bigint) RETURNS void LANGUAGE internal AS 'pg_advisory_lock_int8'"
            for name in ("disguise", "lower")
        ),
    )
    assert await engine.classify_functions(frozenset(names), include_user_defined=True) == {
        **dict.fromkeys(("pg_read_file", "disguise", "lower", "gen_salt"), VOLATILE),
        **dict.fromkeys(("mine", "größe", long_name, "random"), USER_DEFINED),
    }


def test_nul_character_in_sql_is_rejected():
    with pytest.raises(RequestError, match="NUL"):
        build_statement_messages("SELECT 1\0; DELETE FROM t")
