"""Health checks of other sessions: lock waits, long transactions and slow statements."""

import threading
from contextlib import contextmanager, suppress

import pytest

from dbmcp.engines.common.health import sessions, statements
from dbmcp.engines.common.health.statements import redact_literals
from dbmcp.engines.mysql.dialect.guard_rules import GUARD_RULES as MYSQL_RULES
from dbmcp.engines.mysql.health import activity as mysql_activity
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES as POSTGRES_RULES
from support import LocalMySQL, open_temporary_database
from support.client import serve
from support.health import create_large_table, find_and_fix, get_health_report, wait_for_finding

SERVER_ENGINES = pytest.mark.engines("postgres", "mysql", "mariadb")
CREATE_TABLE_SQL = "CREATE TABLE t (id int PRIMARY KEY, pin varchar(20)); INSERT INTO t VALUES (1, '')"


@contextmanager
def hold_transaction(db, sql):
    connection = db.connect()
    connection.cursor().execute(sql)
    try:
        yield
    finally:
        with suppress(Exception):  # The suggested fix may have terminated the session.
            connection.close()


@contextmanager
def run_in_background(db, sql):
    def run_sql():
        with suppress(Exception):
            db.run(sql)

    thread = threading.Thread(target=run_sql, daemon=True)
    thread.start()
    yield
    thread.join(10)


@SERVER_ENGINES
async def test_blocking_lock_is_reported_and_fixed(db):
    db.run(CREATE_TABLE_SQL)
    with (
        hold_transaction(db, "UPDATE t SET pin = 'x'"),
        run_in_background(db, "UPDATE t /* marker */ SET pin = 'marker' WHERE id = 1"),
    ):
        assert "pin" not in (await wait_for_finding(db, "lock waits", hide=["t.pin"])).text
        section = await find_and_fix(db, "lock waits")
    assert "idle in a transaction, keeps 1 waiting" in section
    assert "UPDATE t SET pin = ? WHERE id = ?" in section
    assert db.fetch_rows("SELECT pin FROM t") == [("marker",)]  # The fix terminated the lock holder, not the waiter.


@SERVER_ENGINES
async def test_waiting_schema_change_does_not_block_checks(db):
    db.run(CREATE_TABLE_SQL, "CREATE INDEX i ON t (pin)")
    with hold_transaction(db, "SELECT * FROM t"), run_in_background(db, "ALTER TABLE t ADD x int"):
        assert set((await wait_for_finding(db, "lock waits")).skip_reasons) <= {"slow statements"}
        assert "ALTER TABLE t ADD x int" in await find_and_fix(db, "lock waits")


@SERVER_ENGINES
async def test_idle_transaction_is_reported_only_for_its_database(db, monkeypatch):
    db.run(CREATE_TABLE_SQL)
    with hold_transaction(db, "UPDATE t SET pin = 'marker'"):
        assert "long transactions" in (await get_health_report(db)).passed_topics
        monkeypatch.setattr(sessions, "IDLE_TRANSACTION_SECONDS", 1)
        with open_temporary_database(db.engine) as other_db:
            section = (await wait_for_finding(db, "long transactions")).findings["long transactions"]
            assert section.splitlines()[1].split(",")[0] not in (await get_health_report(other_db)).text
    assert "idle for" in section
    assert "marker" not in section


@pytest.fixture(params=["postgres", "mysql", "mariadb"])
def recording_db(request):
    """Yield a database that records statements. MySQL gets its own server, as a shared digest table fills up."""
    if request.param == "postgres":
        with open_temporary_database("postgres") as db:
            db.enable_statement_statistics()
            yield db
    else:
        with LocalMySQL(request.param) as server, open_temporary_database(request.param, server=server.url) as db:
            yield db


async def test_slow_statements_and_long_transactions_are_reported_excluding_internal_sql(recording_db, monkeypatch):
    db = recording_db
    db.run(CREATE_TABLE_SQL)
    sleep_function = db.select_for_engine(postgres="pg_sleep", mysql="sleep")
    db.run(*[f"SELECT {sleep_function}(0.101) /* marker */ FROM t WHERE pin <> 'marker'"] * 10)
    report = await get_health_report(db)
    assert "= 10 × 1" in report.findings["slow statements"]
    assert "WHERE pin " in report.findings["slow statements"]
    assert "marker" not in report.text
    assert "pin" not in (await get_health_report(db, hide=["t.pin"])).text
    redacted_report = await get_health_report(db, hide=["t"])
    assert "slow statements" not in redacted_report.passed_topics and "pin" not in redacted_report.text

    monkeypatch.setattr(sessions, "LONG_TRANSACTION_SECONDS", 1)
    with run_in_background(db, f"UPDATE t SET pin = 'marker' WHERE concat({sleep_function}(30)) = 'x'"):
        assert "running: UPDATE t SET pin = ?" in await find_and_fix(db, "long transactions")

    create_large_table(db, "big")
    db.run(
        "CREATE TABLE s (id int PRIMARY KEY, status varchar(9), day date); INSERT INTO s VALUES (1, 'a', '2024-01-01')"
    )
    db.run(db.select_for_engine(
        postgres="SELECT pg_stat_statements_reset(0, oid, 0) FROM pg_database WHERE datname = current_database()",
        mysql="TRUNCATE performance_schema.events_statements_summary_by_digest",
    ))  # fmt: skip
    for module in (statements, mysql_activity):
        monkeypatch.setattr(module, "MIN_TOTAL_SECONDS", 0)
    async with serve(db, timezone="Asia/Tokyo") as agent:
        await agent.call("schema")
        await agent.call("health")
        await agent.call("explain", sql="SELECT * FROM big WHERE a = 5")
        assert "include 'a'" in await agent.query("SELECT count(*), max(lower(status)) FROM s WHERE status = 'a.'")
        text = await agent.call("health")
    statement_lines = [line for line in text.splitlines() if " × " in line]
    assert len(statement_lines) == 1, text
    assert "select count(*), max(lower(status)) from s" in statement_lines[0].lower()


POSTGRES_STATEMENTS = [
    "SELECT 'marker', E'a\\'marker', $$marker$$, $x$ $$ marker$x$, U&'marker', 424242, 4.24242e-4242, 0x4242",
    "SELECT 1 -- marker\n, 2 /* marker /* marker */ marker */",
    "SELECT 'a''marker' || 'b\\' marker' /* it's marker */",
    "ALTER ROLE r PASSWORD 'marker'",
    "SET app.token = marker",
    'CREATE ROLE r PASSWORD "marker"',
    'CREATE USER MAPPING FOR r SERVER s OPTIONS (secret "marker")',
    'BEGIN; SET app.token TO "marker"',
    "DO $$ BEGIN PERFORM marker; END $$",
]
MYSQL_STATEMENTS = [
    "SELECT \"marker\", 'a\\'marker', \"a\\\" marker\", x'4242', _utf8'marker', 424242 # marker",
    "SELECT /*!50000 '*/ marker' */ 1 -- marker",
    "SELECT 'ends in \\', 'marker'",
    'CREATE USER u IDENTIFIED BY "marker"',
    "ALTER USER u IDENTIFIED BY `marker`",
    "CHANGE REPLICATION SOURCE TO SOURCE_PASSWORD = marker",
]


@pytest.mark.parametrize(
    ("rules", "quote", "sql"),
    [
        *((POSTGRES_RULES, '"', sql) for sql in POSTGRES_STATEMENTS),
        *((MYSQL_RULES, "`", sql) for sql in MYSQL_STATEMENTS),
    ],
)
def test_literals_are_redacted_at_every_truncation_point(rules, quote, sql):
    for end in range(len(sql) + 1):
        redacted = redact_literals(sql[:end], rules.lexical_rules, quote)
        assert "mar" not in redacted and "42" not in redacted, sql[:end]


def test_redaction_preserves_identifiers():
    sql = """SELECT "Col 1", t2.x FROM t2 WHERE a IN (1, 2, 'three') AND b = $1"""
    assert (
        redact_literals(sql, POSTGRES_RULES.lexical_rules, '"')
        == 'SELECT "Col 1", t2.x FROM t2 WHERE a IN (?, …) AND b = ?'
    )
