"""Passwords in other sessions' SQL are redacted from activity views and statement statistics."""

import threading
from contextlib import closing, contextmanager, suppress

import pytest

from support import wait_until
from support.client import serve

PASSWORD = "Zq7Hunter2"


@contextmanager
def run_statement_with_password(db):
    """Keep a statement with a password running in another session."""
    sleep = db.select_for_engine(postgres="pg_sleep(60)", mysql="SLEEP(60)")
    sql = f"SELECT 1 AS {db.name}, '{PASSWORD}' AS password, {sleep}"
    with closing(db.connect(autocommit=True)) as connection:
        session_id = connection.info.backend_pid if db.dialect == "postgres" else connection.thread_id()

        def execute_sql():
            with suppress(Exception):  # The statement is cancelled below.
                connection.cursor().execute(sql)

        thread = threading.Thread(target=execute_sql)
        thread.start()
        try:
            wait_until(lambda: db.count_running_statements(f"AS {db.name},"), description="the statement to start")
            yield session_id
        finally:
            db.run(
                db.select_for_engine(
                    postgres=f"SELECT pg_cancel_backend({session_id})", mysql=f"KILL QUERY {session_id}"
                )
            )
            thread.join()


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_activity_view_is_redacted_before_expressions_and_filters(db):
    view, id_column, sql_column = db.select_for_engine(
        postgres=("pg_catalog.pg_stat_activity", "pid", "query"), mysql=("information_schema.PROCESSLIST", "id", "info")
    )
    with run_statement_with_password(db) as session_id:
        async with serve(db) as agent:
            from_clause = f"FROM {view} a WHERE a.{id_column} = {session_id}"
            expected = f"SELECT 1 AS {db.name}, '***'"
            assert await agent.query_value(f"SELECT {sql_column} {from_clause}") == f'"{expected}"'
            assert await agent.query_value(f"SELECT reverse({sql_column}) {from_clause}") == f'"{expected[::-1]}"'
            assert (
                await agent.query_value(f"SELECT count(*) {from_clause} AND {sql_column} LIKE '%{PASSWORD[:3]}%'")
                == "0"
            )
            all_columns_reply = await agent.query(f"SELECT * FROM {view} WHERE {view}.{id_column} = {session_id}")
            assert expected in all_columns_reply and PASSWORD not in all_columns_reply
            # The header is the user's own text.
            scalar_reply = await agent.query(f"SELECT (SELECT count(*) {from_clause})")
            assert scalar_reply.startswith(
                db.select_for_engine(postgres="count\n", mysql=f"(SELECT count(*) FROM {view} a")
            )


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_user_defined_view_over_an_activity_view_is_redacted(db):
    select_clause = db.select_for_engine(
        postgres="pid AS id, query AS txt FROM pg_stat_activity",
        mysql="id, info AS txt FROM information_schema.processlist",
    )
    db.run(f"CREATE VIEW activity AS SELECT {select_clause}", "CREATE VIEW monitor AS SELECT * FROM activity")
    with run_statement_with_password(db) as session_id:
        async with serve(db, allow_ddl=True) as agent:
            assert (
                await agent.query_value(f"SELECT txt FROM monitor WHERE id = {session_id}")
                == f"\"SELECT 1 AS {db.name}, '***'\""
            )
            await agent.call("execute", sql="DROP VIEW monitor")


@pytest.mark.engines("mysql", "mariadb")
async def test_mysql_reports_and_statement_history_are_redacted(db):
    with run_statement_with_password(db) as session_id:
        async with serve(db) as agent:
            for sql in (
                "SHOW FULL PROCESSLIST",
                f"SELECT processlist_info FROM performance_schema.threads WHERE processlist_id = {session_id}",
                f"SELECT current_statement FROM sys.`x$processlist` WHERE conn_id = {session_id}",
            ):
                reply = await agent.query(sql)
                assert f"AS {db.name}, '***'" in reply and PASSWORD not in reply, sql
            assert PASSWORD not in await agent.query("SELECT * FROM performance_schema.events_statements_current")


@pytest.mark.engines("mysql", "mariadb")
async def test_application_table_named_like_an_activity_view_is_unchanged(db):
    db.run("CREATE TABLE threads (info text)", "INSERT INTO threads VALUES ('reset your password at ''/help''')")
    async with serve(db) as agent:
        assert await agent.query_value("SELECT info FROM threads") == "reset your password at '/help'"


async def test_postgres_statement_statistics_are_redacted(postgres_db):
    role = f"{postgres_db.name}_login"
    postgres_db.enable_statement_statistics()
    postgres_db.run(
        "CREATE TABLE accounts (password_hash text)",
        "SELECT password_hash FROM accounts WHERE password_hash = 'x'",
        *("BEGIN", f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'", f"ALTER ROLE {role} PASSWORD $p${PASSWORD}$p$"),
        "ROLLBACK",
    )
    database_filter = "dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
    async with serve(postgres_db, allow_ddl=True) as agent:
        reply = await agent.query(f"SELECT query FROM pg_stat_statements WHERE {database_filter}")
        assert f"CREATE ROLE {role} LOGIN PASSWORD '***'\n" in reply
        assert f"ALTER ROLE {role} PASSWORD '***'\n" in reply
        assert "SELECT password_hash FROM accounts WHERE password_hash = $1\n" in reply
        for sql in (
            "TABLE pg_stat_statements",
            "SELECT to_jsonb(s) FROM ONLY public.pg_stat_statements s",
            "SELECT * FROM pg_stat_statements(true)",
            "SELECT * FROM ONLY (pg_stat_statements)",
        ):
            result = await agent.call_for_result(
                "query", sql=f"SELECT * FROM ({sql}) q WHERE q::text LIKE '%{PASSWORD}%'"
            )
            assert result.is_error or "0 rows" in result.content[0].text, sql
        error = await agent.call_for_error("execute", sql="CREATE VIEW copy AS SELECT * FROM pg_stat_statements")
        assert error.startswith("Refused: pg_stat_statements")
