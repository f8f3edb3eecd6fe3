"""Every use of asyncpg's private or undocumented names, each with its reason.

tests/engines/postgres/test_driver.py covers them, except for those of channel binding, which test_tls.py covers.
"""

import asyncio
import logging
import struct
from collections.abc import Callable, Coroutine
from types import SimpleNamespace
from typing import Any

import asyncpg
from asyncpg import connect_utils
from asyncpg.protocol import NO_TIMEOUT, Protocol

_BYTEA_OID = 17
_TEXT_OID = 25
_PORTAL_SUSPENDED = b"s\0\0\0\4"  # asyncpg keeps its last two inputs, so both should be short
_READY_FOR_QUERY = b"Z\0\0\0\5I"


def _should_log_record(record: logging.LogRecord) -> bool:
    """Return False for the unretrieved exception that asyncpg leaves if it is cancelled just as its socket connects."""
    error = record.exc_info[1] if record.exc_info else None
    is_from_asyncpg = isinstance(error, ConnectionError) and error.args == ("unexpected connection_lost() call",)
    return not (is_from_asyncpg and record.getMessage().startswith("Future exception was never retrieved"))


logging.getLogger("asyncio").addFilter(_should_log_record)


def get_transport(connection: asyncpg.Connection) -> asyncio.Transport:
    """Return the connection's transport.

    Bounds memory: protocol.py reads from it directly, to reject an oversized value before buffering it.
    """
    transport: asyncio.Transport = connection._transport
    return transport


async def send_cancel_request(connection: asyncpg.Connection) -> None:
    """Send a CancelRequest for `connection` over a new connection with the same TLS settings.

    Bounds memory, as a part of protocol.py: asyncpg's public API cancels only a query that asyncpg itself sent.
    """
    await connect_utils._cancel(
        loop=connection._loop,  # a TunnelEventLoop sends the request through the tunnel
        addr=connection._addr,
        params=connection._params,
        backend_pid=connection.get_server_pid(),
        backend_secret=connection._protocol.backend_secret,
    )


async def connect_with_input_filter(
    create_filter: Callable[[asyncio.Transport], Callable[[bytes], bytes]],
    *,
    loop: asyncio.AbstractEventLoop,
    timeout: None,
    **arguments: Any,
) -> asyncpg.Connection:
    """Return a TLS connection to one host. The filter receives the server's bytes before asyncpg, and may raise.

    Secures the login: asyncpg has no channel binding, and no public hook into authentication through which to add it.
    """
    unused_arguments = dict.fromkeys(("dsn", "passfile", "service", "servicefile", "command_timeout"))
    cache_arguments = dict.fromkeys(
        ("statement_cache_size", "max_cached_statement_lifetime", "max_cacheable_statement_size"), 0
    )
    [address], parameters, config = connect_utils._parse_connect_arguments(
        **arguments, **unused_arguments, **cache_arguments
    )
    connected = loop.create_future()

    class FilteringProtocol(Protocol):  # type: ignore[misc]
        def connection_made(self, transport: asyncio.Transport) -> None:
            self._filter = create_filter(transport)
            super().connection_made(transport)

        def data_received(self, data: bytes) -> None:
            try:
                if filtered_data := self._filter(data):
                    super().data_received(filtered_data)
            except asyncpg.InterfaceError as error:
                if not connected.done():
                    connected.set_exception(error)

    protocol = FilteringProtocol(address, connected, parameters, asyncpg.Record, loop)
    if arguments["direct_tls"]:
        transport, _ = await loop.create_connection(lambda: protocol, *address, ssl=parameters.ssl)
    else:
        transport, _ = await connect_utils._create_ssl_connection(
            lambda: protocol, *address, loop=loop, ssl_context=parameters.ssl
        )
    try:
        await connected
    except BaseException:
        transport.abort()
        raise
    connection = asyncpg.Connection(protocol, transport, loop, address, config, parameters)
    protocol.set_connection(connection)
    if not await connect_utils._can_use_connection(connection, parameters.target_session_attrs):
        connection.terminate()
        raise asyncpg.TargetServerAttributeNotMatched
    return connection


class _NullTransport(asyncio.Transport):
    def write(self, data: object) -> None:
        pass


class RowDecoder:
    """Runs asyncpg's compiled row decoder without a socket, decoding every column as text or as raw bytes.

    Doubles the speed of a job in benchmarks/scale.py: with a Python decoder, the CSV export of 1,000 columns takes
    about twice as long.
    """

    def __init__(self, as_bytes: bool = False) -> None:
        self._type_oid = _BYTEA_OID if as_bytes else _TEXT_OID
        loop = asyncio.get_running_loop()
        dummy_parameters = SimpleNamespace(user="", password="", database="", server_settings=None)
        self._protocol = Protocol("", loop.create_future(), dummy_parameters, asyncpg.Record, loop)
        self._protocol.connection_made(_NullTransport())
        self._protocol.data_received(_READY_FOR_QUERY)
        self._statements_by_column_count: dict[int, object] = {}

    def decode_rows(self, data_rows: bytes, column_count: int) -> list[tuple[Any, ...]]:
        """Return the rows in `data_rows`, which must consist of complete DataRow messages."""
        statement = self._statements_by_column_count.get(column_count) or self._prepare_dummy_statement(column_count)
        records = self._run_request_with_replies(
            self._protocol.execute(statement, "", 0, False, NO_TIMEOUT), data_rows, _PORTAL_SUSPENDED, _READY_FOR_QUERY
        )
        rows = list(map(tuple, records))
        # Otherwise asyncpg retains them until the next event loop iteration, while other connections decode more rows.
        records.clear()
        return rows

    def _prepare_dummy_statement(self, column_count: int) -> object:
        # RowDescription fields: an empty name, table OID, column number, type OID, size, type modifier and format.
        column = b"\0" + struct.pack("!ihihih", 0, 0, self._type_oid, -1, -1, 0)
        columns = struct.pack("!h", column_count) + column * column_count
        description = b"T" + struct.pack("!i", len(columns) + 4) + columns
        statement = self._run_request_with_replies(
            self._protocol.prepare("", "", NO_TIMEOUT, record_class=asyncpg.Record), description
        )
        statement._init_codecs()
        self._statements_by_column_count[column_count] = statement
        return statement

    def _run_request_with_replies(self, request: Coroutine[Any, Any, Any], *replies: bytes) -> Any:
        """Run the `request` coroutine synchronously by feeding it `replies`, and return its result."""
        request.send(None)
        for reply in replies:
            self._protocol.data_received(reply)
        try:
            request.send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("asyncpg did not complete the request after the last reply")
