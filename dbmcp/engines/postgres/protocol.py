"""The extended query protocol: builds messages, sends several statements in one round trip, and streams their rows.

asyncpg's query methods cannot bound the size of one value, and stream only through a row-limited cursor, which turns
parallel query off. So after the login, `Pipeline` takes over the transport.
"""

import asyncio
import struct
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from typing import Any

lazy import asyncpg

from dbmcp.engines.postgres.values import ResultDecoder, decode_text
from dbmcp.errors import ConnectionLostError, DbmcpError, RequestError
from dbmcp.model.rows import MAX_VALUE_BYTES, ResultColumn, Row, RowSink, build_value_too_large_error
lazy from dbmcp.engines.postgres import driver

type BindValue = str | bytes | int | float | bool | date | Sequence[str] | None
# The fields of an error or a notice, by protocol code: C is the SQLSTATE, M the message, D the detail, H the hint,
# P the position, W the context, R the server routine, and V and S the severity.
type ErrorFields = dict[str, str]

_MAX_ERROR_FIELD_BYTES = 2_000  # an error can quote a whole value
_READ_CHUNK_BYTES = 256_000
_MAX_DRAIN_BYTES = 4_000_000  # of discarded rows; beyond this, reconnecting is cheaper
_LARGE_ROW_BYTES = 1_000_000
_CANCEL_RETRY_SECONDS = 0.5
_MAX_NOTICES = 20
_ROW_OVERHEAD_BYTES = 10  # the DataRow framing around a single value

_HEADER = struct.Struct("!BI")  # 5 bytes: the message type, and a length that counts itself but not the type
_DATA_ROW, _ERROR, _NOTICE, _READY_FOR_QUERY = b"DENZ"
_DESCRIPTIONS = b"Tn"  # RowDescription, NoData
_STATEMENT_ENDS = b"CsI"  # CommandComplete, PortalSuspended, EmptyQueryResponse
_ACKNOWLEDGEMENTS = b"12"  # ParseComplete, BindComplete


class ListSink:
    """A sink for results that are known to be small."""

    def __init__(self) -> None:
        self.rows: list[Any] = []

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        self.rows = []

    def add_rows(self, rows: Iterable[Row]) -> bool:
        self.rows.extend(rows)
        return True


def _build_message(message_type: bytes, body: bytes = b"") -> bytes:
    return message_type + (len(body) + 4).to_bytes(4) + body


SYNC = _build_message(b"S")
FLUSH = _build_message(b"H")
TERMINATE = _build_message(b"X")
_DESCRIBE = _build_message(b"D", b"P\0")


def build_simple_query_message(sql: str) -> bytes:
    """Return a simple-protocol Query message. It can run several statements, so never pass it user SQL."""
    return _build_message(b"Q", _encode_text(sql) + b"\0")


def build_statement_messages(
    sql: str, values: Sequence[BindValue] = (), *, describe: bool = False, max_rows: int = 0
) -> bytes:
    """Return the Parse, Bind, optional Describe, and Execute messages for `sql`, with values and results as text.

    The server rejects `sql` if it has a second statement. Raise RequestError for a NUL or an unpaired surrogate.
    """
    encoded_values = b"".join(
        b"\xff\xff\xff\xff" if value is None else _encode_with_length_prefix(_format_bind_value(value))
        for value in values
    )
    return b"".join(
        (
            _build_message(b"P", b"\0" + _encode_text(sql) + b"\0\0\0"),
            _build_message(b"B", b"\0\0\0\0" + len(values).to_bytes(2) + encoded_values + b"\0\0"),
            _DESCRIBE if describe else b"",
            _build_message(b"E", b"\0" + min(max_rows, 2**31 - 1).to_bytes(4)),
        )
    )


def build_sasl_message(text: str, mechanism: str = "") -> bytes:
    """Return a SASLInitialResponse message if `mechanism` is given, and otherwise a SASLResponse message."""
    if mechanism:
        return _build_message(b"p", _encode_text(mechanism) + b"\0" + _encode_with_length_prefix(text))
    return _build_message(b"p", _encode_text(text))


def parse_error_fields(body: bytes) -> ErrorFields:
    """Return the fields in the `body` of an ErrorResponse or a NoticeResponse, truncating long values."""
    return {chr(part[0]): decode_text(part[1:_MAX_ERROR_FIELD_BYTES]) for part in body.split(b"\0") if part}


def _format_bind_value(value: BindValue) -> str:
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items = (item.replace("\\", "\\\\").replace('"', '\\"') for item in value)
        return "{" + ",".join(f'"{item}"' for item in items) + "}"
    return str(value)


def _encode_with_length_prefix(text: str) -> bytes:
    data = _encode_text(text)
    return len(data).to_bytes(4) + data


def _encode_text(text: str) -> bytes:
    # A NUL would terminate the string, so the server would run only a prefix of the validated SQL.
    if "\0" in text:
        raise RequestError("PostgreSQL does not allow a NUL character in SQL or in a value. Remove it.")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise RequestError("The SQL or a value contains an unpaired Unicode surrogate. Remove it.") from None


@dataclass(slots=True)
class PipelineResult:
    """The result of one request. `command_tags` has an entry for each completed statement that had a Describe."""

    command_tags: list[str] = field(default_factory=list)  # such as `UPDATE 3`
    notices: list[ErrorFields] = field(default_factory=list)
    error: ErrorFields | None = None  # the server skips the statements after it


class Pipeline:
    """Sends requests and reads their replies on the transport of an authenticated asyncpg connection."""

    def __init__(self, connection: asyncpg.Connection) -> None:
        self._driver_connection = connection
        self._transport = driver.get_transport(connection)
        self._reader = asyncio.StreamReader(_READ_CHUNK_BYTES)
        protocol = asyncio.StreamReaderProtocol(self._reader)
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        self.is_sql_ascii = getattr(connection.get_settings(), "server_encoding", "") == "SQL_ASCII"
        self.decoder = ResultDecoder(self.is_sql_ascii)
        self._buffer = b""
        self._buffer_offset = 0
        self._pending_chunks: list[bytes] = []
        self._pending_reply_count = 0
        self.is_in_transaction = False
        self.unanswered_since: float | None = None  # when a request was sent, until the first byte of its reply
        self.last_received_at = 0.0

    @property
    def is_open(self) -> bool:
        return not (self._transport.is_closing() or self._reader.at_eof())

    @property
    def is_busy(self) -> bool:
        return self._pending_reply_count > 0

    async def execute_commands(
        self, commands: bytes, sinks: Sequence[RowSink], *, cleanup_sql: str = "", must_complete: bool = True
    ) -> PipelineResult:
        """Run `commands`, then `cleanup_sql` even if a command fails, and return the result with any server error.

        `sinks` has one sink for each described command. Unless `must_complete`, a statement may be cancelled once its
        sink is full. Raise ConnectionLostError if the connection closes, and RequestError if a row is too large.
        """
        # Supabase's pooler answers a packet that starts with Sync by itself, and drops the rest of it.
        requests = [commands + SYNC] if commands else []
        if cleanup_sql:
            requests.append(build_simple_query_message(cleanup_sql))
        self._transport.write(b"".join(requests))
        self._pending_reply_count = len(requests)
        self.unanswered_since = time.monotonic()
        try:
            result = await self._receive_results(sinks, must_complete) if commands else PipelineResult()
            await self._discard_pending_replies()
            return result
        except DbmcpError:
            # A sink raised, or a row is too large. Close, so that the next caller cannot read the rest of this reply.
            await self._cancel_and_close()
            raise

    async def cancel_and_drain(self) -> None:
        """Cancel the running request, and discard its remaining replies."""
        while self._pending_reply_count and self.is_open:
            # The server ignores a request that arrives between two statements.
            await self._try_cancel_query()
            with suppress(TimeoutError, ConnectionLostError):
                async with asyncio.timeout(_CANCEL_RETRY_SECONDS):
                    await self._discard_pending_replies()

    def close(self) -> None:
        """Close the connection immediately, and discard all buffered data."""
        if not self._transport.is_closing() and not self._pending_reply_count:
            self._transport.write(TERMINATE)
        self._transport.abort()
        self._driver_connection.terminate()
        self._buffer = b""
        self._buffer_offset = 0
        self._pending_chunks = []
        self._pending_reply_count = 0

    async def _receive_results(self, sinks: Sequence[RowSink], must_complete: bool) -> PipelineResult:
        result = PipelineResult()
        remaining_sinks = iter(sinks)
        discarded_bytes = 0
        sink: RowSink | None = None
        sink_accepts_rows = False
        message_type = 0
        while message_type != _READY_FOR_QUERY:
            message_type, body = self._pop_buffered_message() or await self._read_next_message(result)
            if message_type == _DATA_ROW:
                if sink and sink_accepts_rows:
                    sink_accepts_rows = sink.add_rows(self.decoder.decode_data_rows(body))
                elif not must_complete:
                    discarded_bytes += len(body)
                    if discarded_bytes > _MAX_DRAIN_BYTES:
                        await self._cancel_and_close()
                        return result
                del body  # Free up to 16 MB before the next row arrives.
            elif message_type in _DESCRIPTIONS:
                sink = next(remaining_sinks)
                sink_accepts_rows = True
                sink.start_result(self.decoder.decode_row_description(body))
            elif message_type in _STATEMENT_ENDS and sink:
                result.command_tags.append(body[:-1].decode())
                sink = None
            elif message_type == _ERROR:
                result.error = parse_error_fields(body)
            elif message_type == _NOTICE and len(result.notices) < _MAX_NOTICES:
                result.notices.append(parse_error_fields(body))
        return result

    async def _discard_pending_replies(self) -> None:
        while self._pending_reply_count:
            if not self._pop_buffered_message():
                await self._read_next_message(PipelineResult())

    def _pop_buffered_message(self) -> tuple[int, bytes] | None:
        """Return the next message's type and body, or None if it is not completely buffered.

        Consecutive DataRow messages are returned together, with their headers.
        """
        data = self._buffer
        start = self._buffer_offset
        end = len(data)
        unpack_header = _HEADER.unpack_from
        while start + 5 <= end:
            message_type, length = unpack_header(data, start)
            message_end = start + 1 + length
            if message_end > end:
                break
            if message_type == _DATA_ROW:
                while message_end + 5 <= end:
                    next_type, length = unpack_header(data, message_end)
                    if next_type != _DATA_ROW or message_end + length >= end:
                        break
                    message_end += length + 1
                self._buffer_offset = message_end
                return message_type, data[start:message_end]
            if message_type not in _ACKNOWLEDGEMENTS:
                self._buffer_offset = message_end
                if message_type == _READY_FOR_QUERY:
                    self._pending_reply_count -= 1
                    self.is_in_transaction = data[message_end - 1 : message_end] != b"I"
                return message_type, data[start + 5 : message_end]
            start = message_end
        self._buffer_offset = start
        return None

    async def _read_next_message(self, result: PipelineResult) -> tuple[int, bytes]:
        while True:
            self._buffer = self._buffer[self._buffer_offset :]
            self._buffer_offset = 0
            length = int.from_bytes(self._buffer[1:5])
            if length > MAX_VALUE_BYTES + _ROW_OVERHEAD_BYTES:  # also for an error that quotes such a value
                raise build_value_too_large_error()
            # The chunks are joined once, so that at most two copies of a large row are in memory.
            missing_bytes = max(1, length + 1 - len(self._buffer)) - sum(map(len, self._pending_chunks))
            async with _get_large_row_lock(asyncio.get_running_loop()) if length > _LARGE_ROW_BYTES else nullcontext():
                while missing_bytes > 0:
                    missing_bytes -= await self._read_chunk(result)
            self._buffer = b"".join((self._buffer, *self._pending_chunks))
            self._pending_chunks.clear()
            if message := self._pop_buffered_message():
                return message

    async def _read_chunk(self, result: PipelineResult) -> int:
        with suppress(OSError):
            if chunk := await self._reader.read(_READ_CHUNK_BYTES):
                self._pending_chunks.append(chunk)
                self.unanswered_since = None
                self.last_received_at = time.monotonic()
                return len(chunk)
        self.close()
        reason = f" ({result.error['M']})" if result.error else ""
        raise ConnectionLostError(f"The connection to PostgreSQL was lost{reason}. Try again.")

    async def _cancel_and_close(self) -> None:
        if self.is_open:
            await self._try_cancel_query()
        self.close()

    async def _try_cancel_query(self) -> None:
        # Some servers reset the cancelling connection. If the request is lost, statement_timeout ends the query.
        with suppress(OSError):
            await driver.send_cancel_request(self._driver_connection)


@cache
def _get_large_row_lock(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    """Return the lock that lets one connection at a time buffer a large row, which bounds the pool's memory."""
    return asyncio.Lock()
