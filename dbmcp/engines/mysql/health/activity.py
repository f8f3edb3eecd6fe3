"""Server activity: lock waits, long transactions, the number of connections, and the slowest statements."""

import re
from collections import defaultdict
from contextlib import suppress

from dbmcp import number_format
from dbmcp.engines.common.health import sessions
from dbmcp.engines.common.health.sessions import LOCK_WAITS_TOPIC, LONG_TRANSACTIONS_TOPIC, SessionActivity
from dbmcp.engines.common.health.statements import (
    MAX_STATEMENTS_READ,
    MIN_TOTAL_SECONDS,
    SLOW_STATEMENTS_TOPIC,
    WORKLOAD_KEYWORD_PATTERN,
    StatementTiming,
)
from dbmcp.engines.mysql.dialect import IDENTIFIER_RULES
from dbmcp.engines.mysql.dialect.guard_rules import SYSTEM_SCHEMAS
from dbmcp.engines.mysql.health.context import HealthContext, format_privilege_skip_reason
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError
from dbmcp.model.health import HealthCheckResult

_KILL_SQL = "KILL {}"

_NOW_SQL = "CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')"  # InnoDB's times are in the system's zone
# Without PROCESS this query fails, whereas processlist only omits rows. The two are not joined, because the server
# could then skip innodb_trx and raise no error.
_TRANSACTIONS_SQL = f"""SELECT trx_mysql_thread_id, TIMESTAMPDIFF(SECOND, trx_started, {_NOW_SQL}),
    TIMESTAMPDIFF(SECOND, trx_wait_started, {_NOW_SQL}) FROM information_schema.innodb_trx"""
_SESSIONS_SQL = """SELECT id, db, LEFT(info, 10000), command = 'Sleep', time, state LIKE 'Waiting for % lock'
    FROM information_schema.processlist WHERE id <> CONNECTION_ID()"""
_ROW_LOCKS_SQL = """SELECT waiting.trx_mysql_thread_id, holding.trx_mysql_thread_id FROM {0} w
    JOIN information_schema.innodb_trx waiting ON waiting.trx_id = w.requesting_{1}_id
    JOIN information_schema.innodb_trx holding ON holding.trx_id = w.blocking_{1}_id"""
_DATA_LOCK_WAITS_SQL = _ROW_LOCKS_SQL.format("performance_schema.data_lock_waits", "engine_transaction")
_INNODB_LOCK_WAITS_SQL = _ROW_LOCKS_SQL.format("information_schema.innodb_lock_waits", "trx")
_TABLE_LOCKS_SQL = """SELECT waiting.processlist_id, holding.processlist_id FROM performance_schema.metadata_locks w
    JOIN performance_schema.metadata_locks h USING (object_type, object_schema, object_name)
    JOIN performance_schema.threads waiting ON waiting.thread_id = w.owner_thread_id
    JOIN performance_schema.threads holding ON holding.thread_id = h.owner_thread_id
    WHERE w.lock_status = 'PENDING' AND h.lock_status = 'GRANTED' AND w.owner_thread_id <> h.owner_thread_id
    AND object_type = 'TABLE' AND holding.processlist_id IS NOT NULL
    AND NOT (w.lock_type IN ('SHARED_READ', 'SHARED_WRITE') AND h.lock_type IN ('SHARED_READ', 'SHARED_WRITE'))"""

PICOSECONDS_PER_SECOND = 10**12
MIN_REPORTED_ROWS_EXAMINED = 1000  # per call; fewer rows do not explain a slow statement
DIGEST_OVERFLOW_THRESHOLD = 0.1  # fraction of total time in statements that did not fit in the digest table

# Matches all of dbmcp's internal queries, such as `SELECT @@version_comment` and those on system schemas.
_SYSTEM_QUERY_PATTERN = f"`({'|'.join(SYSTEM_SCHEMAS)})` [.]|^SELECT (@@|`?CONVERT_TZ|CURRENT_USER)|dbmcp_[a-z]+_probe"
# A backticked name or a keyword, and any parenthesis after it: `COUNT (`.
_DIGEST_TOKEN = re.compile(r"(?:`(?P<name>(?:[^`]|``)+)`|(?P<keyword>\w+))(?P<parenthesis> \()?")
_DIGEST_TABLE = "performance_schema.events_statements_summary_by_digest"
_SLOWEST_SQL = f"""(SELECT schema_name, digest_text, count_star, sum_timer_wait, sum_rows_examined FROM {_DIGEST_TABLE}
    WHERE sum_timer_wait >= %s AND (schema_name IN %s OR digest_text LIKE '%%` . `%%')
    AND LOWER(digest_text) REGEXP %s AND LOWER(digest_text) NOT REGEXP %s
    ORDER BY sum_timer_wait DESC LIMIT {MAX_STATEMENTS_READ})
    UNION ALL SELECT NULL, NULL, 0, SUM(IF(digest IS NULL, sum_timer_wait, 0)) / SUM(sum_timer_wait), 0
    FROM {_DIGEST_TABLE}"""


def check_locks_and_transactions(session: Session, context: HealthContext) -> list[HealthCheckResult]:
    """Return the results for lock waits and long transactions. Both are skipped without the PROCESS privilege."""
    try:
        transaction_times = {session_id: times for session_id, *times in session.fetch_text_rows(_TRANSACTIONS_SQL)}
    except RequestError as error:
        return [
            HealthCheckResult(topic, skip_reason=format_privilege_skip_reason(error, "PROCESS ON *.*"))
            for topic in (LOCK_WAITS_TOPIC, LONG_TRANSACTIONS_TOPIC)
        ]
    rows = []
    for session_id, database, sql, idle_flag, state_seconds, table_wait_flag in session.fetch_text_rows(_SESSIONS_SQL):
        transaction_seconds, row_wait_seconds = transaction_times.get(session_id, ("", ""))
        wait_seconds = state_seconds if table_wait_flag == "1" else row_wait_seconds
        rows.append((session_id, database, sql, idle_flag, state_seconds, transaction_seconds, wait_seconds))
    blockers = _fetch_blocking_sessions(session) if any(wait_seconds for *_, wait_seconds in rows) else {}
    sessions_in_scope = []
    other_sessions = []
    for session_id, database, sql, idle_flag, state_seconds, transaction_seconds, wait_seconds in rows:
        is_idle_in_transaction = idle_flag == "1" and bool(transaction_seconds)
        blocker_ids = blockers.get(session_id, ())
        # An idle session without a default database may have used any schema, so it counts as in scope.
        if context.is_statement_in_scope(database, sql) or not (database or sql):
            sessions_in_scope.append(
                SessionActivity(
                    session_id,
                    sql,
                    is_idle_in_transaction,
                    int(transaction_seconds or 0),
                    int(state_seconds),
                    int(wait_seconds or 0),
                    blocker_ids,
                )
            )
        else:
            other_sessions.append(SessionActivity(session_id, "", is_idle_in_transaction, 0, blocker_ids=blocker_ids))
    return [
        sessions.check_lock_waits(sessions_in_scope + other_sessions, context.statements, _KILL_SQL),
        sessions.check_long_transactions(sessions_in_scope, context.statements, _KILL_SQL),
    ]


def check_connections(session: Session, context: HealthContext) -> list[HealthCheckResult]:
    """Return the result of comparing the number of open connections with max_connections."""
    max_connections = context.get_integer_variable("max_connections")
    fix_sql = f"SET GLOBAL max_connections = {2 * max_connections}"
    return [
        sessions.check_connection_usage(
            context.get_integer_variable("threads_connected"), max_connections, fix_sql, "in my.cnf too"
        )
    ]


def _fetch_blocking_sessions(session: Session) -> dict[str, list[str]]:
    blockers = defaultdict(list)
    row_lock_waits_sql = _DATA_LOCK_WAITS_SQL if session.server.is_mysql_at_least(8) else _INNODB_LOCK_WAITS_SQL
    for sql in (row_lock_waits_sql, _TABLE_LOCKS_SQL):
        with suppress(RequestError):  # The wait is then reported without its cause.
            for waiting_id, holding_id in session.fetch_text_rows(sql):
                blockers[waiting_id].append(holding_id)
    return blockers


def check_slowest_statements(session: Session, context: HealthContext) -> list[HealthCheckResult]:
    """Return the result for the statements with the highest total time in performance_schema."""
    if skip_reason := context.get_instrumentation_skip_reason(
        "statements_digest", "thread_instrumentation", "statement/sql/select"
    ):
        return [HealthCheckResult(SLOW_STATEMENTS_TOPIC, skip_reason=skip_reason)]
    min_picoseconds = int(MIN_TOTAL_SECONDS * PICOSECONDS_PER_SECOND)
    rows = session.fetch_text_rows(
        _SLOWEST_SQL,
        min_picoseconds,
        context.schemas,
        f"^[( ]*{WORKLOAD_KEYWORD_PATTERN} ",
        _SYSTEM_QUERY_PATTERN.lower(),
    )
    timings = []
    for database, sql, call_count, total_time, examined_rows in rows:
        # The row without a statement holds the fraction of time that overflowed the digest table.
        if not sql and float(total_time or 0) >= DIGEST_OVERFLOW_THRESHOLD:
            skip_reason = f"the digest table is full: TRUNCATE {_DIGEST_TABLE} starts it anew"
        elif sql and context.is_statement_in_scope(database, sql):
            rows_per_call = int(examined_rows) / max(1, int(call_count))
            remark = ""
            if rows_per_call >= MIN_REPORTED_ROWS_EXAMINED:
                remark = f", {number_format.format_compact_count(rows_per_call)} rows read each"
            timings.append(
                StatementTiming(
                    _format_digest_as_sql(sql), int(call_count), float(total_time) / PICOSECONDS_PER_SECOND, remark
                )
            )
    return [context.statements.check_slow_statements(timings, context.server_start_description, skip_reason)]


def _format_digest_as_sql(digest: str) -> str:
    """Return `digest` as ordinary SQL. A digest has spaces around every token and backticks around every name."""
    for digest_text, sql_text in (
        ("` . `", "`.`"),
        (" , ", ", "),
        ("( ", "("),
        (" )", ")"),
        ("(...)", "(?, ?)"),
        ("?, ...", "?, ?"),
    ):
        digest = digest.replace(digest_text, sql_text)
    return _DIGEST_TOKEN.sub(_format_digest_token, digest)


def _format_digest_token(token: re.Match[str]) -> str:
    """Remove needless backticks, and the space after a function name, since `COUNT (*)` is a syntax error."""
    text = token["keyword"] or IDENTIFIER_RULES.quote_name(token["name"].replace("``", "`"))
    parenthesis = token["parenthesis"] or ""
    if text.lower() in IDENTIFIER_RULES.reserved_words:
        return text + parenthesis
    return text + parenthesis.strip()
