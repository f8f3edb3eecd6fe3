"""Runs a write transaction, the only state in which a session may write."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from dbmcp.engines.mysql.connection import Connection
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.change_counter import ChangeCounter
from dbmcp.engines.mysql.writes.reads import read_in_transaction
from dbmcp.engines.protocols import Transaction
from dbmcp.errors import ConnectionLostError, DbmcpError
from dbmcp.guard import Statement
from dbmcp.model.changes import IrreversibleChange, RowChanges
from dbmcp.model.rows import RowSink

_INCOMPLETE_ROLLBACK_MESSAGE = (
    "Part of the change was kept: it modified a table whose storage engine cannot roll back, "
    "perhaps through a trigger. Check the data before you try again."
)


async def run_transaction[T](
    connection: Connection, work: Callable[[Transaction], Awaitable[T]], needs_redaction: bool
) -> T:
    """Run `work` in a transaction and return its result. Anything that `work` does not commit is rolled back.

    Raise DbmcpError if the rollback is incomplete. On cancellation, the pool ends the session and the server rolls
    back.
    """

    def begin_transaction(session: Session) -> ChangeCounter:
        session.is_redacting = needs_redaction
        return ChangeCounter(session)

    try:
        change_counter = await connection.run_on_thread(begin_transaction)
    except ConnectionLostError:
        # The connection was lost while idle. Nothing has been written yet, so reconnecting is safe.
        connection.close()
        await connection.open()
        change_counter = await connection.run_on_thread(begin_transaction)
    try:
        result = await work(_Transaction(connection, change_counter))
    except DbmcpError as error:
        if not await connection.run_on_thread(_roll_back_transaction):
            # This is not a RequestError, to which the caller would append that nothing was changed.
            raise DbmcpError(f"{_INCOMPLETE_ROLLBACK_MESSAGE} Cause of the rollback: {error}") from None
        raise
    if not await connection.run_on_thread(_roll_back_transaction):
        raise DbmcpError(_INCOMPLETE_ROLLBACK_MESSAGE)
    return result


class _Transaction:
    def __init__(self, connection: Connection, change_counter: ChangeCounter) -> None:
        self._connection = connection
        self._change_counter = change_counter

    async def inspect_statement(self, statement: Statement, dry_run: bool) -> IrreversibleChange | None:
        return await self._connection.run_on_thread(lambda _: self._change_counter.check_statement(statement, dry_run))

    async def execute_statement(self, statement: Statement, sink: RowSink) -> RowChanges:
        return await self._connection.run_on_thread(lambda _: self._change_counter.execute_statement(statement, sink))

    async def read_rows(self, statement: Statement, sink: RowSink, timeout_seconds: float) -> None:
        await self._connection.run_on_thread(
            lambda session: read_in_transaction(session, statement, sink, timeout_seconds)
        )

    async def run_deferred_constraints(self, dry_run: bool) -> int:
        return 0

    async def commit(self) -> None:
        await self._connection.run_on_thread(_commit_transaction)


def _commit_transaction(session: Session) -> None:
    session.fetch_rows("COMMIT AND NO CHAIN NO RELEASE")
    session.is_writing = False


def _roll_back_transaction(session: Session) -> bool:
    """Roll back any open transaction. Return False if the server warns that some changes were not undone."""
    if not session.is_writing:
        return True
    session.is_writing = False
    # If ROLLBACK fails, the session is reset or closed next, which also rolls back.
    with suppress(DbmcpError):
        session.fetch_rows("ROLLBACK AND NO CHAIN NO RELEASE")
        return not session.client.warning_count
    return True
