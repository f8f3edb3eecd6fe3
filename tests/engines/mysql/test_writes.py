import asyncio

import pytest

from dbmcp.errors import ConnectionLostError, DbmcpError, RequestError
from dbmcp.guard import StatementEffect
from dbmcp.model.changes import UnsafeChangeError
from dbmcp.result_collector import ResultCollector
from support import async_wait_until
from support.client import serve

TABLE_SQL = "CREATE TABLE t (id int PRIMARY KEY, name varchar(9) UNIQUE); INSERT INTO t VALUES (1, 'a'), (2, 'b')"
MYISAM_LOG_TRIGGER_SQL = """CREATE TABLE log (id int) ENGINE = MyISAM;
    CREATE PROCEDURE note(n int) INSERT INTO log VALUES (n);
    CREATE TRIGGER noting AFTER INSERT ON t FOR EACH ROW CALL note(NEW.id)"""


async def validate_statement(database, sql):
    return (await database.validate_sql(sql, allowed_effects=frozenset(StatementEffect)))[0]


async def run_writes(database, *statements, commit=True, sink=None, before_commit=lambda: None):
    statements = [await validate_statement(database, sql) for sql in statements]

    async def execute_statements(transaction):
        outcomes = [
            await transaction.execute_statement(statement, sink or ResultCollector(9, 999)) for statement in statements
        ]
        before_commit()
        if commit:
            await transaction.commit()
        return outcomes[-1].total_count, outcomes[-1].notes

    return await database.run_in_transaction(execute_statements)


async def assert_read_only(database):
    with pytest.raises(RequestError, match="read-only"):
        await database.run_without_guard("SELECT * FROM t FOR UPDATE")


def kill_session(db):
    session_id_sql = "SELECT min(id) FROM information_schema.processlist WHERE db = DATABASE() AND user = '{}'"
    db.run(f"KILL {db.fetch_rows(session_id_sql.format(db.name))[0][0]}")


async def test_only_committed_changes_persist(mysql_db, connect):
    mysql_db.run(TABLE_SQL)
    database = connect(mysql_db.url, pool_size=1)
    assert await run_writes(database, "DELETE FROM t WHERE id = 1", commit=False) == (1, [])
    await assert_read_only(database)
    with pytest.raises(RequestError, match="Duplicate entry 'b'"):
        await run_writes(database, "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 'b')")
    await assert_read_only(database)
    await run_writes(database, "INSERT INTO t VALUES (3, 'c')")
    await assert_read_only(database)
    assert mysql_db.fetch_rows("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


async def test_row_count_equals_changed_rows(mysql_db, connect):
    mysql_db.run(TABLE_SQL)
    database = connect(mysql_db.url)
    upsert = "ON DUPLICATE KEY UPDATE name = VALUES(name)"
    expected_counts = {
        "UPDATE t SET name = IF(id = 1, 'z', name) WHERE id > 0": 1,
        "INSERT IGNORE INTO t VALUES (1, 'x'), (3, 'c')": 1,
        "REPLACE INTO t VALUES (1, 'x')": 1,
        "REPLACE INTO t VALUES (1, 'b')": 2,
        "REPLACE INTO t VALUES (1, 'x'), (2, 'y'), (3, 'z')": 3,
        "REPLACE INTO t SELECT 9, 'x' FROM t WHERE id > 5": 0,
        f"INSERT INTO t VALUES (1, 'x') {upsert}": 1,
        f"INSERT INTO t VALUES (1, 'a') {upsert}": 0,
        f"INSERT INTO t VALUES (1, 'a'), (2, 'y'), (3, 'z') {upsert}": 2,
        "ALTER TABLE t MODIFY id bigint": 0,
    }
    assert {sql: (await run_writes(database, sql, commit=False))[0] for sql in expected_counts} == expected_counts


@pytest.mark.engines("mariadb")
async def test_returning_statement_completes_when_result_is_truncated(mysql_db, connect):
    mysql_db.run(TABLE_SQL)
    sink = ResultCollector(2, 999)
    sql = "INSERT INTO t SELECT seq, seq FROM seq_3_to_5002 RETURNING id"
    assert await run_writes(connect(mysql_db.url), sql, sink=sink) == (5000, [])
    assert (sink.result.rows, sink.result.is_truncated) == ([["3"], ["4"]], True)
    assert mysql_db.fetch_rows("SELECT count(*) FROM t") == [(5002,)]


async def test_irreversible_changes_are_detected(mysql_db, connect):
    mysql_db.run(
        TABLE_SQL,
        MYISAM_LOG_TRIGGER_SQL,
        "CREATE TABLE safe (id int); CREATE VIEW inner_v AS SELECT * FROM log; CREATE VIEW v AS SELECT * FROM inner_v",
        f"CREATE TABLE other (id int) ENGINE = {mysql_db.select_for_engine(mysql='MEMORY', mariadb='Aria')}",
        "CREATE FUNCTION noted() RETURNS int DETERMINISTIC BEGIN CALL note(1); RETURN 1; END",
    )
    database = connect(mysql_db.url)

    async def get_irreversibility_reason(sql):
        statement = await validate_statement(database, sql)
        try:
            irreversible = await database.run_in_transaction(
                lambda transaction: transaction.inspect_statement(statement, dry_run=False)
            )
        except UnsafeChangeError as error:
            return error.template.replace("{table}", error.table)
        return irreversible and irreversible.reason.replace("{table}", irreversible.table)

    assert await get_irreversibility_reason("INSERT INTO safe SELECT id FROM log") is None
    assert await get_irreversibility_reason("DELETE FROM safe WHERE id IN (SELECT id FROM log)") is None
    assert "schema change" in await get_irreversibility_reason("TRUNCATE safe")
    assert "other" in await get_irreversibility_reason(f"DELETE FROM {mysql_db.name}.other WHERE id = 1")
    for sql in [
        "INSERT INTO log (id) VALUES (1)",
        "UPDATE safe JOIN log USING (id) SET log.id = 2 WHERE safe.id = 1",
        "DELETE l FROM safe JOIN log l USING (id) WHERE safe.id = 1",
        "UPDATE v SET id = 2 WHERE id = 1",
        "INSERT INTO t VALUES (3, 'c')",
        "INSERT INTO safe VALUES (noted())",
    ]:
        assert "log, whose storage engine, MyISAM" in await get_irreversibility_reason(sql), sql


async def test_incomplete_rollback_is_reported(mysql_db, connect):
    mysql_db.run(TABLE_SQL, MYISAM_LOG_TRIGGER_SQL)
    database = connect(mysql_db.url)
    with pytest.raises(DbmcpError, match="Part of the change was kept"):
        await run_writes(database, "INSERT INTO t VALUES (3, 'c')", commit=False)
    with pytest.raises(DbmcpError, match=r"Part of the change was kept.*Duplicate"):
        await run_writes(database, "INSERT INTO t VALUES (3, 'c'), (4, 'a')")
    mysql_db.run("CREATE TABLE myisam_table (id int PRIMARY KEY) ENGINE = MyISAM")
    with pytest.raises(DbmcpError, match=r"Part of the change was kept.*Duplicate"):
        await run_writes(database, "INSERT INTO myisam_table VALUES (1), (1)")


async def test_duplicate_key_error_redacts_value_when_hide_is_set(mysql_db, connect):
    mysql_db.run(TABLE_SQL, "CREATE TABLE secret (id int)")
    with pytest.raises(RequestError, match=r"^Duplicate entry … for key '(t\.)?name'$"):
        await run_writes(connect(mysql_db.url, hide="secret"), "INSERT INTO t VALUES (3, 'a')")


async def test_connection_lost_while_idle_is_replaced(mysql_db, connect, create_account):
    mysql_db.run(TABLE_SQL)
    database = connect(create_account("ALL"))
    await database.get_catalog()
    kill_session(mysql_db)
    assert await run_writes(database, "DELETE FROM t WHERE id = 1") == (1, [])


async def test_connection_lost_at_commit_is_not_retried(mysql_db, connect, create_account):
    mysql_db.run(TABLE_SQL)
    database = connect(create_account("ALL"))
    with pytest.raises(ConnectionLostError):
        await run_writes(database, "DELETE FROM t WHERE id = 1", before_commit=lambda: kill_session(mysql_db))
    assert await database.fetch_value("SELECT count(*) FROM t") == "2"


async def test_cancelled_write_is_rolled_back(mysql_db, connect):
    mysql_db.run(TABLE_SQL, "CREATE TRIGGER slow BEFORE UPDATE ON t FOR EACH ROW SET @x = SLEEP(60)")
    database = connect(mysql_db.url, pool_size=1)
    task = asyncio.create_task(
        run_writes(database, "DELETE FROM t WHERE id = 1", "UPDATE t SET name = 'z' WHERE id = 2")
    )
    sleeping_sessions_sql = (
        "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User sleep'"
    )
    await async_wait_until(lambda: mysql_db.fetch_rows(sleeping_sessions_sql))
    task.cancel()
    await assert_read_only(database)
    assert mysql_db.fetch_rows("SELECT * FROM t ORDER BY id FOR UPDATE") == [(1, "a"), (2, "b")]


async def test_matched_but_unchanged_row_is_reported(mysql_db):
    mysql_db.run(TABLE_SQL)
    async with serve(mysql_db, allow_writes=True) as agent:
        reply = await agent.call("execute", sql="UPDATE t SET name = 'a' WHERE id = 1")
    assert "0 rows affected" in reply and "1 more matched, and stayed the same" in reply
