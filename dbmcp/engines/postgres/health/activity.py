"""Lock waits and long transactions from pg_stat_activity, and the slowest statements from pg_stat_statements."""

from dbmcp.engines.common.health import sessions
from dbmcp.engines.common.health.sessions import SessionActivity
from dbmcp.engines.common.health.statements import (
    MAX_STATEMENTS_READ,
    SLOW_STATEMENTS_TOPIC,
    WORKLOAD_KEYWORD_PATTERN,
    StatementTiming,
)
from dbmcp.engines.postgres.connection import Connection, Query
from dbmcp.engines.postgres.health.context import PG_MONITOR_SKIP_REASON, HealthContext, fetch_with_lock_timeout
from dbmcp.model.health import HealthCheckResult

_TERMINATE_BACKEND_TEMPLATE = "SELECT pg_terminate_backend({})"
_PREPARED_TRANSACTION_PID = "0"  # stands for a prepared transaction among a session's blockers

# Without the privilege, another role's session has no backend_type or state. Anyone may read pg_locks.
# A failed statement's SQL is omitted: it may have a secret in double quotes, which would be read as an identifier.
_SESSIONS_SQL = """
SELECT a.pid, a.backend_type IS NULL AND a.usesysid IS NOT NULL, a.state,
    CASE WHEN a.state <> 'idle in transaction (aborted)' THEN a.query ELSE '' END,
    CASE WHEN a.backend_type = 'client backend' THEN extract(epoch FROM now() - a.xact_start) END,
    extract(epoch FROM now() - a.state_change),
    CASE WHEN w.pid IS NOT NULL THEN extract(epoch FROM now() - coalesce(w.since, a.query_start)) END,
    CASE WHEN w.pid IS NOT NULL THEN array_to_string(pg_blocking_pids(a.pid), ' ') ELSE '' END
FROM pg_stat_activity a LEFT JOIN (
    SELECT pid, min((to_json(l) ->> 'waitstart')::timestamptz) AS since FROM pg_locks l WHERE NOT granted GROUP BY pid
) w USING (pid)
WHERE a.datname = current_database() AND a.pid <> pg_backend_pid()
"""

_PRELOAD_INSTRUCTION = "pg_stat_statements in shared_preload_libraries and a restart"
_CREATE_EXTENSION_SQL = "CREATE EXTENSION pg_stat_statements"
# A workload keyword after any whitespace, parentheses and comments: `/* app */ (SELECT ...`.
_WORKLOAD_STATEMENT_PATTERN = rf"^(\s|\(|/\*([^*]|\*+[^*/])*\*+/|--[^\n]*\n)*{WORKLOAD_KEYWORD_PATTERN}\M"
# Matches system catalog queries, including all that dbmcp sends, such as `SELECT ... FROM pg_class`.
_SYSTEM_QUERY_PATTERN = (
    r"\m(from|join)\s+(pg_|information_schema\.)|\mpg_catalog\.(pg_|set_config)"
    r"|\m(hypopg|current_schemas\(|current_setting\(\$1\)$|pg_is_in_recovery\(|pg_stat_statements)"
)

_IN_CURRENT_DATABASE = "dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
_SLOWEST_STATEMENTS_SQL = f"""
SELECT left(query, 10000), calls, seconds FROM (
    SELECT query, sum(calls) AS calls, sum({{total_time}}) / 1000 AS seconds FROM {{schema}}.pg_stat_statements
    WHERE {_IN_CURRENT_DATABASE} AND queryid IS NOT NULL GROUP BY query ORDER BY 3 DESC OFFSET 0
) ranked WHERE query ~* $1 AND query !~* $2 LIMIT {MAX_STATEMENTS_READ}
"""
_TRACKING_STATE_SQL = f"""
SELECT EXISTS (SELECT FROM {{schema}}.pg_stat_statements(false) WHERE {_IN_CURRENT_DATABASE} AND queryid IS NULL),
    current_setting('pg_stat_statements.track') = 'none' OR current_setting('compute_query_id', true) = 'off'
"""
_RESET_TIME_SQL = "SELECT to_char(stats_reset, 'YYYY-MM-DD HH24:MI TZ') FROM {schema}.pg_stat_statements_info"


async def check_sessions(connection: Connection, context: HealthContext) -> list[HealthCheckResult]:
    """Return the results of the lock wait and long transaction checks."""
    (rows,) = await fetch_with_lock_timeout(connection, _SESSIONS_SQL)
    activities = [
        SessionActivity(
            pid,
            sql or "",
            (state or "").startswith("idle in"),
            float(transaction_seconds or 0),
            float(state_seconds or 0),
            float(wait_seconds or 0),
            [blocker for blocker in blockers.split() if blocker != _PREPARED_TRANSACTION_PID],
        )
        for pid, _, state, sql, transaction_seconds, state_seconds, wait_seconds, blockers in rows
    ]
    skip_reason = PG_MONITOR_SKIP_REASON if any(lacks_privilege == "t" for _, lacks_privilege, *_ in rows) else ""
    if any(state == "disabled" for _, _, state, *_ in rows):
        skip_reason = "track_activities is off"
    return [
        sessions.check_lock_waits(activities, context.statements, _TERMINATE_BACKEND_TEMPLATE),
        sessions.check_long_transactions(activities, context.statements, _TERMINATE_BACKEND_TEMPLATE, skip_reason),
    ]


async def check_slow_statements(connection: Connection, context: HealthContext) -> list[HealthCheckResult]:
    """Return the slowest statements in pg_stat_statements, or a skip reason if it is unavailable."""
    schema = context.pg_stat_statements_schema
    setup_steps = []
    if not context.is_pg_stat_statements_preloaded:
        setup_steps.append(_PRELOAD_INSTRUCTION)
    if not schema:
        setup_steps.append(_CREATE_EXTENSION_SQL)
    if setup_steps:
        return [HealthCheckResult(SLOW_STATEMENTS_TOPIC, skip_reason=f"takes {', then '.join(setup_steps)}")]
    total_time_column = "total_exec_time" if context.pg_stat_statements_version >= (1, 8) else "total_time"
    reset_time_queries = [_RESET_TIME_SQL.format(schema=schema)] if context.pg_stat_statements_version >= (1, 9) else []
    slowest_query = Query(
        _SLOWEST_STATEMENTS_SQL.format(schema=schema, total_time=total_time_column),
        [_WORKLOAD_STATEMENT_PATTERN, _SYSTEM_QUERY_PATTERN],
    )
    rows, [(lacks_privilege, is_tracking_off)], *reset_time_results = await fetch_with_lock_timeout(
        connection, slowest_query, _TRACKING_STATE_SQL.format(schema=schema), *reset_time_queries
    )
    start_label = reset_time_results[0][0][0] if reset_time_results else "the last reset"
    if is_tracking_off == "t":
        skip_reason = "pg_stat_statements is set to track nothing"
    elif lacks_privilege == "t":
        skip_reason = PG_MONITOR_SKIP_REASON
    elif not rows:
        skip_reason = "none is recorded"
    else:
        skip_reason = ""
    timings = (StatementTiming(sql, int(calls), float(seconds)) for sql, calls, seconds in rows)
    return [context.statements.check_slow_statements(timings, start_label, skip_reason)]
