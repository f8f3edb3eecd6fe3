"""Runs a query within a write transaction, under a timeout of its own. All functions block."""

from collections.abc import Iterator
from contextlib import contextmanager

from dbmcp.engines.mysql.results import execute_read
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.effects import find_write_effects
from dbmcp.errors import CallTimeoutError, ConnectionLostError, RequestError
from dbmcp.guard import Statement
from dbmcp.model.rows import RowSink


def read_in_transaction(session: Session, statement: Statement, sink: RowSink, timeout_seconds: float) -> None:
    """Stream the rows of the query `statement` to `sink`.

    Raise RequestError if it fails, times out or may have a side effect, and ConnectionLostError if that leaves the
    session unusable.
    """
    # A transaction cannot become read-only for one statement.
    effects = find_write_effects(session, statement)
    if effects.table_writes or effects.unreadable_routine or not effects.is_deterministic:
        raise RequestError("The query calls a function that may have a side effect.")
    session.configure_for_statement()
    try:
        with _override_timeouts(session, timeout_seconds):
            execute_read(session, statement, sink, None)
    except CallTimeoutError as error:
        raise RequestError(str(error)) from None


@contextmanager
def _override_timeouts(session: Session, timeout_seconds: float) -> Iterator[None]:
    """Set the session's statement and lock timeouts to `timeout_seconds` within the `with` block."""
    settings = session.server.build_session_settings(timeout_seconds, timeout_seconds, read_only=False)
    timeouts = {name: value for name, value in settings.items() if name.endswith(("_time", "_timeout"))}
    (previous_values,) = session.fetch_text_rows("SELECT " + ", ".join(f"@@SESSION.{name}" for name in timeouts))
    _set_session_variables(session, timeouts)
    try:
        yield
    finally:
        if session.client.has_pending_result:
            raise ConnectionLostError("The result of a query was too large to read.")
        _set_session_variables(session, dict(zip(timeouts, previous_values, strict=True)))


def _set_session_variables(session: Session, values: dict[str, str | int]) -> None:
    session.fetch_rows("SET " + ", ".join(f"SESSION {name} = {value}" for name, value in values.items()))
