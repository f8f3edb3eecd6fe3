"""Detects from a second session whether a slow read blocks others, with only the privileges of that read.

An account without PROCESS cannot see which sessions wait for a lock. But the server queues new readers behind a waiting
ALTER TABLE, so a probe that opens the same tables waits exactly when the application's reads do.
"""

import re
from enum import Enum, auto

from dbmcp.engines.mysql import read_only_check
from dbmcp.engines.mysql.errors import LockWaitTimeoutError
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import CallTimeoutError, RequestError

PROBE_NAME = "dbmcp_lock_probe"

_THREAD_STATE_SQL = """SELECT CONNECTION_ID(), (SELECT CONCAT(command, ':', IFNULL(state, ''))
    FROM information_schema.processlist WHERE id = %s)"""
_LOCK_WAIT_STATE = re.compile(r":Waiting for .*(lock|flush)")
_QUERY_START = re.compile(r"\(|\b(SELECT|WITH|TABLE|VALUES)\b", re.IGNORECASE)
_SHOW_STATEMENT = re.compile(r"\s*SHOW\b", re.IGNORECASE)
# Each probe opens all tables of the query, including those referenced by views and stored functions, and fails before
# it executes the query.
_OPEN_TABLES_PROBE_SQL = f"SELECT /*+ MAX_EXECUTION_TIME(120) */ {PROBE_NAME}, EXISTS ({{}}\n)"
# MySQL takes the table locks of MyISAM only after it has resolved names.
_LOCK_TABLES_PROBE_SQL = (
    f"SELECT /*+ MAX_EXECUTION_TIME(1500) */ EXISTS ({{}}\n) AS {PROBE_NAME} FROM DUAL WHERE (SELECT 1 UNION SELECT 2)"
)


class ThreadState(Enum):
    """The state of a session's thread in the server's process list."""

    WORKING = auto()  # also used when the state is unknown
    WAITING = auto()  # for another session's lock
    IDLE = auto()  # or disconnected


def get_thread_state(monitor: Session, monitored_session: Session) -> ThreadState:
    """Return the state of `monitored_session` in the process list that `monitor` reads."""
    try:
        ((monitor_id, state),) = monitor.fetch_text_rows(_THREAD_STATE_SQL, monitored_session.client.connection_id)
    except RequestError:
        return ThreadState.WORKING
    # Behind a proxy or a load balancer, the id from the login is not an id in this process list.
    if monitor_id != str(monitor.client.connection_id) or monitor.server.identity != monitored_session.server.identity:
        return ThreadState.WORKING
    if not state or state.startswith("Sleep:"):
        return ThreadState.IDLE
    return ThreadState.WAITING if _LOCK_WAIT_STATE.search(state) else ThreadState.WORKING


def is_blocking_new_readers(monitor: Session, sql: str) -> bool:
    """Return whether a new reader of the tables in `sql`, which another session is running, would have to wait."""
    unquoted_sql = read_only_check.blank_quoted_text_and_comments(sql)
    query_start = _QUERY_START.search(unquoted_sql)  # after any EXPLAIN ANALYZE
    if not query_start or _SHOW_STATEMENT.match(unquoted_sql):
        return False
    query = sql[query_start.start() :]
    if monitor.server.is_mariadb:
        monitor.fetch_rows("SET lock_wait_timeout = 0")
        return _does_query_raise(LockWaitTimeoutError, monitor, _OPEN_TABLES_PROBE_SQL.format(query))
    # MySQL's minimum lock_wait_timeout is 1 s. A statement timeout is faster, but must occur twice, since a busy server
    # can cause one.
    monitor.fetch_rows("SET lock_wait_timeout = 1")
    if all(_does_query_raise(CallTimeoutError, monitor, _OPEN_TABLES_PROBE_SQL.format(query)) for _ in range(2)):
        return True
    return _does_query_raise(LockWaitTimeoutError, monitor, _LOCK_TABLES_PROBE_SQL.format(query))


def _does_query_raise(error_type: type[Exception], monitor: Session, sql: str) -> bool:
    try:
        monitor.fetch_rows(sql)
    except (RequestError, CallTimeoutError) as error:
        return isinstance(error, error_type)
    return False
