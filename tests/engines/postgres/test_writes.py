from contextlib import closing

import pytest
from sqlglot import exp

from dbmcp.deadline import enforce_timeout
from dbmcp.errors import CallTimeoutError, ConnectionLostError, RequestError
from dbmcp.guard import Statement, StatementEffect
from dbmcp.result_collector import ResultCollector

TERMINATE_DBMCP_BACKENDS_SQL = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'dbmcp'"""


@pytest.fixture
def db(postgres_db):
    postgres_db.run(
        """
        CREATE TABLE users (id int PRIMARY KEY, secret text CHECK (id < 1e6));
        CREATE TABLE orders (user_id int REFERENCES users ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO users VALUES (1, 'marker'), (2, 'marker');
        INSERT INTO orders VALUES (1), (1), (1);
        """
    )
    return postgres_db


async def execute_writes(
    database, *sql, commit=True, sink=None, effect=StatementEffect.WRITE, before_commit=lambda: None
):
    async def execute_statements(transaction):
        results = [
            await transaction.execute_statement(Statement(text, exp.Null(), effect), sink or ResultCollector(5, 500))
            for text in sql
        ]
        before_commit()
        if commit:
            await transaction.commit()
        return [(changes.total_count, changes.notes) for changes in results]

    return await database.run_in_transaction(execute_statements)


def count_users(db):
    return db.fetch_rows("SELECT count(*) FROM users")[0][0]


async def test_changes_persist_only_after_commit(db, connect):
    database = connect(db, pool_size=1)
    insert_sql = "INSERT INTO users VALUES (3)"
    assert await execute_writes(database, insert_sql, commit=False) == [(1, [])]
    with pytest.raises(RequestError, match="duplicate key"):
        await execute_writes(database, insert_sql, insert_sql)
    assert count_users(db) == 2
    assert await execute_writes(database, insert_sql, "UPDATE users SET secret = ''") == [(1, []), (3, [])]
    assert count_users(db) == 3
    assert (
        db.fetch_rows("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND state ~ 'in trans'")
        == []
    )


async def test_cascades_and_writing_ctes_are_counted(db, connect):
    cascade, cte = await execute_writes(
        connect(db),
        "DELETE FROM users WHERE id = 1",
        "WITH added AS (INSERT INTO users VALUES (5), (6) RETURNING id) SELECT count(*) FROM added",
    )
    assert (cascade, cte) == ((4, []), (2, []))


async def test_statement_completes_when_sink_is_full(db, connect):
    sql = "INSERT INTO users SELECT generate_series(3, 1002) RETURNING id, repeat('x', 20000)"
    sink = ResultCollector(2, 900)
    assert await execute_writes(connect(db), sql, sink=sink) == [(1000, [])]
    assert ([row[0] for row in sink.result.rows], sink.result.is_truncated, count_users(db)) == (["3", "4"], True, 1002)


async def test_oversized_returned_value_rolls_back(db, connect):
    with pytest.raises(RequestError, match="substr"):
        await execute_writes(connect(db), "INSERT INTO users VALUES (3) RETURNING repeat(repeat('x', 1000), 17000)")
    assert count_users(db) == 2


async def test_deferred_constraint_violation_fails_commit(db, connect):
    with pytest.raises(RequestError, match="foreign key"):
        await execute_writes(connect(db), "INSERT INTO orders VALUES (9)")


async def test_lock_wait_ends_at_deadline(db, connect):
    database = connect(db, pool_size=1)
    with closing(db.connect()) as lock_holder:
        lock_holder.execute("SELECT FROM users WHERE id = 2 FOR UPDATE")
        with pytest.raises(CallTimeoutError):
            async with enforce_timeout(0.5):
                await execute_writes(database, "INSERT INTO users VALUES (3)", "DELETE FROM users WHERE id = 2")
    assert await execute_writes(database, "INSERT INTO users VALUES (3)") == [(1, [])]
    assert count_users(db) == 3


async def test_disconnect_at_commit_is_reported_and_not_retried(db, connect):
    database = connect(db)
    attempts = []
    await database.run_internal_query("SELECT 1")
    with pytest.raises(ConnectionLostError):
        await execute_writes(
            database,
            "INSERT INTO users VALUES (3)",
            before_commit=lambda: attempts.append(db.run(TERMINATE_DBMCP_BACKENDS_SQL)),
        )
    assert (len(attempts), count_users(db)) == (1, 2)


async def test_terminated_pooled_connection_does_not_fail_write(db, connect):
    database = connect(db)
    await database.run_internal_query("SELECT 1")
    db.run(TERMINATE_DBMCP_BACKENDS_SQL)
    assert await execute_writes(database, "INSERT INTO users VALUES (3)") == [(1, [])]


async def test_error_omits_row_values_when_column_is_hidden(db, connect):
    sql = "UPDATE users SET id = 1e7 WHERE id = 2"
    with pytest.raises(RequestError, match="marker"):
        await execute_writes(connect(db), sql)
    with pytest.raises(RequestError, match="check constraint") as raised:
        await execute_writes(connect(db, hide=["users.secret"]), sql)
    assert "marker" not in str(raised.value)


async def test_read_only_instructions_create_read_only_role(db, connect, fetch_value):
    db.run('CREATE SCHEMA "Odd name"; CREATE TABLE "Odd name".t (n int)')
    account = await connect(db).get_account()
    reader = f"reader_{db.name}"
    assert account.write_access == "superuser"
    db.run(account.read_only_instructions.replace("dbmcp_reader", reader), "CREATE TABLE later (n int)")
    try:
        database = connect(f"postgresql://{reader}:choose-a-password@{db.url.rpartition('@')[2]}")
        assert len((await database.get_catalog()).tables) == 4
        assert await fetch_value(database, "SELECT count(*) FROM users") == "2"
        assert ((await database.get_account()).user, (await database.get_account()).write_access) == (reader, "")
        with pytest.raises(RequestError, match="read-only"):
            await execute_writes(database, "DELETE FROM orders")
        db.run(f"GRANT UPDATE (secret) ON users TO {reader}")
        assert (await database.get_account()).write_access == "may change 1 table"
    finally:
        db.run(f"DROP OWNED BY {reader}", f"DROP ROLE {reader}")
