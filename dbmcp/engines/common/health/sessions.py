"""The health checks of sessions: lock waits, long transactions and connection usage."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from dbmcp import number_format
from dbmcp.engines.common.health.statements import StatementInspector
from dbmcp.model.health import Finding, HealthCheckResult, Severity

LOCK_WAITS_TOPIC = "lock waits"
LONG_TRANSACTIONS_TOPIC = "long transactions"
CONNECTIONS_TOPIC = "connections"

MIN_LOCK_WAIT_SECONDS = 1  # shorter waits are normal
IDLE_TRANSACTION_SECONDS = 60  # a transaction that is idle for this long was probably left open by mistake
LONG_TRANSACTION_SECONDS = 300  # old row versions accumulate while a transaction is open
CONNECTION_WARNING_RATIO = 0.8  # of the connection limit; a deployment or a traffic spike can use the rest
CONNECTION_CRITICAL_RATIO = 0.95


class SessionActivity(NamedTuple):
    """A session in the configured database, or one that blocks such a session."""

    id: str
    sql: str
    is_idle: bool
    transaction_seconds: float  # the age of its open transaction
    idle_seconds: float = 0
    lock_wait_seconds: float = 0
    blocker_ids: Sequence[str] = ()


def check_lock_waits(
    sessions: Sequence[SessionActivity],
    inspector: StatementInspector,
    terminate_sql_template: str,
    skip_reason: str = "",
) -> HealthCheckResult:
    """Return a finding for each root blocker, which is a session at the head of a chain of lock waits.

    `terminate_sql_template` is the SQL that ends a session, with `{}` for its id.
    """
    sessions_by_id = {session.id: session for session in sessions}
    waiters_by_blocker = defaultdict(list)
    for session in sessions:
        if session.lock_wait_seconds >= MIN_LOCK_WAIT_SECONDS:
            for blocker_id in set(_iter_root_blocker_ids(session, sessions_by_id)) or {""}:  # "" is an unknown blocker
                waiters_by_blocker[blocker_id].append(session)
    findings = []
    for blocker_id, waiters in waiters_by_blocker.items():
        longest_waiter = max(waiters, key=lambda session: session.lock_wait_seconds)
        redacted_sql, tables = inspector.redact_and_find_tables(longest_waiter.sql)
        wait_duration = number_format.format_duration(longest_waiter.lock_wait_seconds)
        wait_summary = f"{len(waiters)} waiting, up to {wait_duration} (session {longest_waiter.id})"
        if blocker_id:
            state = (
                ", idle in a transaction,"
                if blocker_id in sessions_by_id and sessions_by_id[blocker_id].is_idle
                else ""
            )
            evidence = f"session {blocker_id}{state} keeps {wait_summary}"
        else:
            evidence = f"{wait_summary}; the server does not tell who holds the lock, so the fix ends the wait"
        findings.append(
            Finding(
                Severity.HIGH,
                evidence,
                terminate_sql_template.format(blocker_id or longest_waiter.id),
                tables,
                longest_waiter.lock_wait_seconds,
                redacted_sql,
            )
        )
    return HealthCheckResult(LOCK_WAITS_TOPIC, findings, "ending a session rolls back its work", skip_reason)


def check_long_transactions(
    sessions: Iterable[SessionActivity],
    inspector: StatementInspector,
    terminate_sql_template: str,
    skip_reason: str = "",
) -> HealthCheckResult:
    """Return a finding for each transaction that has been open, or idle, for too long."""
    findings = []
    for session in sessions:
        if session.transaction_seconds >= LONG_TRANSACTION_SECONDS or (
            session.is_idle and session.idle_seconds >= IDLE_TRANSACTION_SECONDS
        ):
            redacted_sql, tables = inspector.redact_and_find_tables(session.sql)
            state = f"idle for {number_format.format_duration(session.idle_seconds)}" if session.is_idle else "running"
            evidence = (
                f"session {session.id}, open for {number_format.format_duration(session.transaction_seconds)}, {state}"
            )
            findings.append(
                Finding(
                    Severity.MEDIUM,
                    evidence,
                    terminate_sql_template.format(session.id),
                    tables,
                    session.transaction_seconds,
                    redacted_sql,
                )
            )
    return HealthCheckResult(
        LONG_TRANSACTIONS_TOPIC,
        findings,
        "they hold locks and old row versions. Ending one rolls back its work",
        skip_reason,
    )


def check_connection_usage(connection_count: int, max_connections: int, fix: str, caveat: str) -> HealthCheckResult:
    """Return a finding if `connection_count` is close to `max_connections`. `caveat` concerns raising the limit."""
    severity = Severity.HIGH if connection_count >= CONNECTION_CRITICAL_RATIO * max_connections else Severity.MEDIUM
    findings = []
    if connection_count >= CONNECTION_WARNING_RATIO * max_connections:
        findings.append(Finding(severity, f"{connection_count} of {max_connections} in use", fix))
    return HealthCheckResult(
        CONNECTIONS_TOPIC, findings, f"logins fail at the limit. Shrink the clients' pools, or raise it ({caveat})"
    )


def _iter_root_blocker_ids(session: SessionActivity, sessions_by_id: Mapping[str, SessionActivity]) -> Iterator[str]:
    visited_ids = {session.id}
    pending_ids = list(session.blocker_ids)
    while pending_ids:
        blocker_id = pending_ids.pop()
        if blocker_id in visited_ids:
            continue
        visited_ids.add(blocker_id)
        if blocker_id in sessions_by_id and sessions_by_id[blocker_id].blocker_ids:
            pending_ids += sessions_by_id[blocker_id].blocker_ids
        else:
            yield blocker_id
