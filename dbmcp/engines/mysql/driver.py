"""PyMySQL's connection and the row reader, with every use of PyMySQL's private names.

To bound memory (a PyMySQL cursor reads a value of any size):

- `_rfile`: the row reader checks a row packet's size before it reads the packet.
- `_execute_command`, `_read_packet` and the packet classes of `pymysql.protocol`: they send a command and read its
  reply up to the first row, without a cursor. `server_status` is then updated here, since `escape` depends on it.
- `_sock`: another thread shuts the socket down to stop a read, and a result is abandoned without reading the rest.

To secure a login:

- `_process_auth` and `_secure`: refuse a clear-text plugin, except over a Unix socket or mandatory TLS. `_secure` is
  also set for a Unix socket on the ssh bastion, which PyMySQL does not recognize as one.
- `_ssl_required`: optional TLS with our own SSLContext. PyMySQL's optional mode ignores tls-version and ssl-cipher, and
  loads the system's CAs for each connection, which makes a login take three to four times the CPU time.

tests/engines/mysql/test_driver.py, test_tls.py and test_connections.py cover these names.
"""

import mmap
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
lazy import ctypes

import pymysql
from pymysql.constants import CLIENT, COMMAND, CR
from pymysql.protocol import FieldDescriptorPacket, OKPacketWrapper

from dbmcp.engines.common.access import LoginAttempt
from dbmcp.engines.common.keep_alive import enable_tcp_keepalive
from dbmcp.engines.mysql import errors
from dbmcp.engines.mysql.connection_config import ConnectionConfig
from dbmcp.engines.mysql.tls import TlsMode
from dbmcp.model.rows import MAX_VALUE_BYTES, Cell, Row, build_value_too_large_error

type Decoder = Callable[[bytes], Cell]

_COM_RESET_CONNECTION = 0x1F
_NO_CURSOR_ONE_ITERATION = struct.pack("<BI", 0, 1)
# Marker bytes: a NULL cell, and the first byte of an EOF packet and of an error packet.
_NULL, _EOF, _ERROR = 0xFB, 0xFE, 0xFF
_MIN_LONG_ROW_BYTES = 9  # A shorter packet that starts with _EOF is an EOF packet, and not a row.
_BINARY_CHARSET_ID = 63
# The size of a cell's length field, by the marker byte before it.
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_CLEAR_TEXT_AUTH_PLUGINS = (b"mysql_clear_password", b"dialog")
# A decoded row can take five times its packet size in memory, so only one large row is processed at a time.
_LARGE_ROW_BYTES = 1_000_000
_large_row_lock = threading.Lock()


class ColumnDefinition(NamedTuple):
    """The metadata that the server sends for one column of a result."""

    name: str
    type_code: int
    is_binary: bool
    is_stored: bool  # whether it is a column of a table, even a temporary one, and not a computed value
    length: int
    decimals: int
    flags: int


def decode_text(data: bytes | memoryview) -> str:
    """Decode `data` as UTF-8, with backslash escapes for invalid bytes."""
    return str(data, "utf-8", "backslashreplace")


class _PyMySQLConnection(pymysql.Connection):
    _secure: bool  # the connection uses TLS or a Unix socket
    _ssl_required: bool

    def set_character_set(self, charset: str, collation: str | None = None) -> None:
        """Do nothing, which saves a round trip: Session sets the character set with its other settings."""

    def _process_auth(self, plugin_name: bytes, *arguments: Any) -> Any:
        # PREFERRED does not count as TLS: it accepts any certificate, without the user having chosen that.
        is_channel_trusted = self._secure and (self._ssl_required or self.unix_socket)
        if plugin_name in _CLEAR_TEXT_AUTH_PLUGINS and not is_channel_trusted:
            raise errors.ClearTextLoginError
        return super()._process_auth(plugin_name, *arguments)  # type: ignore[misc]


class ProtocolClient:
    """A blocking client for the MySQL protocol. Its methods raise PyMySQL's errors.

    Rows are read without PyMySQL, which is slower and does not limit the size of a value.
    """

    def __init__(self, config: ConnectionConfig, attempt: LoginAttempt) -> None:
        self.has_pending_result = False  # the server has more to send for the last command
        self.awaiting_reply_since: float | None = None  # when a command was sent, until its reply starts
        self.warning_count = 0
        self.affected_rows = 0
        self.info_message = ""  # such as `Records: 2  Duplicates: 1  Warnings: 0`
        is_tls_optional = config.tls.mode is TlsMode.PREFERRED
        is_tls_disabled = config.tls.mode is TlsMode.DISABLED or (is_tls_optional and bool(config.socket))
        password = attempt.password.text if attempt.password else config.password
        driver: Any = _PyMySQLConnection(
            host=config.host,
            port=config.port,
            unix_socket=config.socket or None,
            user=config.user or None,
            password=password.encode(errors="surrogateescape"),
            database=config.database or None,
            ssl=None if is_tls_disabled else config.tls.ssl_context,
            ssl_disabled=is_tls_disabled,
            connect_timeout=config.connect_timeout,
            read_timeout=config.connect_timeout,
            write_timeout=config.connect_timeout,
            autocommit=None,
            program_name="dbmcp",
            defer_connect=True,
        )
        if is_tls_optional:
            driver._ssl_required = False
            driver.client_flag &= ~CLIENT.SSL
        # On a Unix socket, caching_sha2_password expects the password itself, and rejects the RSA exchange.
        driver._secure = bool(config.socket)
        forwarded_socket = attempt.forwarded_socket
        driver.connect(forwarded_socket.open_socket(config.connect_timeout) if forwarded_socket else None)
        self._driver = driver
        self._socket: socket.socket = driver._sock
        self.opened_at = time.monotonic()
        self.connection_id: int = driver.thread_id()
        self.handshake_version: str = driver.get_server_info()
        self.tls_version: str = getattr(self._socket, "version", str)()
        # The timeouts are for the login only. PyMySQL sets them again only if read_timeout and write_timeout differ.
        self._socket.settimeout(None)
        if not (config.socket or forwarded_socket):
            enable_tcp_keepalive(self._socket)

    def escape_literal(self, value: object) -> str:
        """Return `value` as a SQL literal, escaped for the session's sql_mode."""
        return str(self._driver.escape(value))

    def send_query(self, sql: str) -> list[ColumnDefinition]:
        """Start `sql` and return its columns. If it has any, its rows must be read before the next command."""
        return self._run_command(COMMAND.COM_QUERY, sql.encode())

    def prepare_statement(self, sql: str) -> tuple[bytes, list[ColumnDefinition]]:
        """Return the statement id and columns of `sql`, without running it. `reset_session` deallocates it."""
        header = self._send_command(COMMAND.COM_STMT_PREPARE, sql.encode()).get_all_data()
        statement_id, column_count, parameter_count = struct.unpack_from("<x4sHH", header)
        self._read_column_definitions(parameter_count)
        columns = self._read_column_definitions(column_count)
        self.has_pending_result = False
        # Parameters are never bound, so a statement with a `?` is left to fail in the text protocol.
        return statement_id, [] if parameter_count else columns

    def execute_prepared(self, statement_id: bytes) -> list[ColumnDefinition]:
        """Start a prepared statement and return its columns. `iter_row_packets` then yields binary rows."""
        return self._run_command(COMMAND.COM_STMT_EXECUTE, statement_id + _NO_CURSOR_ONE_ITERATION)

    def ping(self) -> None:
        """Send COM_PING. Raise MySQLError if the connection is lost."""
        self._run_command(COMMAND.COM_PING, b"")

    def reset_session(self) -> None:
        """Drop the session's variables, locks, temporary tables and transaction."""
        self._run_command(_COM_RESET_CONNECTION, b"")

    def iter_rows(self, decoders: Sequence[Decoder]) -> Generator[Row]:
        """Yield the decoded rows of the pending result. Close the generator, since it may hold `_large_row_lock`."""
        is_all_text = all(decoder is decode_text for decoder in decoders)
        for data in self.iter_row_packets():
            if not is_all_text or isinstance(data, memoryview):
                yield _decode_text_row(data, decoders)
                continue
            # Fast path for a row of text cells: it avoids a function call for each cell.
            row: list[Cell] = []
            end = 0
            try:
                for _ in decoders:
                    length = data[end]
                    start = end + 1
                    if length < _NULL:
                        end = start + length
                        row.append(data[start:end].decode())
                    elif length == _NULL:
                        end = start
                        row.append(None)
                    else:
                        start, end = _find_long_cell_bounds(data, start)
                        row.append(data[start:end].decode())
            except UnicodeDecodeError:
                row = _decode_text_row(data, decoders)
            yield row

    def iter_row_packets(self) -> Generator[bytes | memoryview]:
        """Yield the remaining row packets, undecoded. Raise RequestError for one above MAX_VALUE_BYTES."""
        read = self._driver._rfile.read
        while self.has_pending_result:
            try:
                # The header is a 3-byte payload size and a 1-byte sequence number.
                size = int.from_bytes(read(4), "little") & 0xFFFFFF
                if size > MAX_VALUE_BYTES:
                    raise build_value_too_large_error()
                if size > _LARGE_ROW_BYTES:
                    yield from self._read_large_packet(size)
                    continue
                data = read(size)
            except OSError as error:
                raise pymysql.OperationalError(CR.CR_SERVER_LOST, str(error)) from None
            if not data or len(data) < size:
                raise pymysql.OperationalError(CR.CR_SERVER_LOST, "closed by the server")
            if data[0] < _EOF or (data[0] == _EOF and size >= _MIN_LONG_ROW_BYTES):
                yield data
                continue
            self.has_pending_result = False
            if data[0] == _ERROR:
                pymysql.err.raise_mysql_exception(data)
            (self.warning_count,) = struct.unpack_from("<H", data, 1)

    def _read_large_packet(self, size: int) -> Iterator[memoryview]:
        # Mapped memory is returned to the OS immediately, whereas heap memory stays in the thread's allocator arena.
        with _large_row_lock, memoryview(mmap.mmap(-1, size)) as data:
            if self._driver._rfile.readinto(data) < size:
                raise pymysql.OperationalError(CR.CR_SERVER_LOST, "closed by the server")
            if data[0] == _ERROR:
                raise build_value_too_large_error()
            yield data

    def shut_down_socket(self) -> None:
        """Make the current read and all later reads fail. Safe to call from any thread."""
        with suppress(OSError):
            # SSLSocket.shutdown would remove the TLS layer and continue without encryption.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        if sys.platform == "win32":  # On Windows, shutdown() does not wake a read that is already blocked.
            ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(self._socket.fileno()), None)

    def close(self) -> None:
        """Close the connection without reading the rest of a pending result."""
        if not self._driver.open:
            return
        if self.has_pending_result:
            self.shut_down_socket()  # so that close() cannot block while it sends COM_QUIT
        self._driver.close()

    def _send_command(self, command: int, argument: bytes) -> Any:
        """Send a command and return the first packet of its reply."""
        driver = self._driver
        if self.has_pending_result:
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, "its last result was abandoned")
        self.has_pending_result = True
        self.awaiting_reply_since = time.monotonic()
        driver._execute_command(command, argument)
        try:
            return driver._read_packet()
        except pymysql.MySQLError:
            self.has_pending_result = not driver.open
            raise
        finally:
            self.awaiting_reply_since = None

    def _run_command(self, command: int, argument: bytes) -> list[ColumnDefinition]:
        first_packet = self._send_command(command, argument)
        if first_packet.is_ok_packet():
            ok_packet: Any = OKPacketWrapper(first_packet)
            self.has_pending_result = bool(ok_packet.has_next)
            self.warning_count = ok_packet.warning_count
            self.affected_rows = ok_packet.affected_rows
            self.info_message = decode_text(ok_packet.message[1:])  # Skip the length byte, which can look like a digit.
            self._driver.server_status = ok_packet.server_status  # PyMySQL's `escape` depends on it.
            return []
        if first_packet.is_load_local_packet():
            raise pymysql.OperationalError(CR.CR_SERVER_LOST, "the server requested a local file")
        return self._read_column_definitions(first_packet.read_length_encoded_integer())

    def _read_column_definitions(self, column_count: int) -> list[ColumnDefinition]:
        fields = [self._driver._read_packet(FieldDescriptorPacket) for _ in range(column_count)]
        if fields:
            self._driver._read_packet()  # the EOF packet
        return [
            ColumnDefinition(
                field.name,
                field.type_code,
                field.charsetnr == _BINARY_CHARSET_ID,
                bool(field.org_name),
                field.length,
                field.scale,
                field.flags,
            )
            for field in fields
        ]


def find_cell_bounds(data: bytes | memoryview, offset: int) -> tuple[int, int]:
    """Return the start and end offsets of the length-encoded string at `offset`."""
    length, start = data[offset], offset + 1
    return (start, start + length) if length < _NULL else _find_long_cell_bounds(data, start)


def _decode_text_row(data: bytes | memoryview, decoders: Sequence[Decoder]) -> list[Cell]:
    row: list[Cell] = []
    end = 0
    for decode in decoders:
        if data[end] == _NULL:
            end += 1
            row.append(None)
        else:
            start, end = find_cell_bounds(data, end)
            row.append(decode_text(data[start:end]) if decode is decode_text else decode(bytes(data[start:end])))
    return row


def _find_long_cell_bounds(data: bytes | memoryview, length_offset: int) -> tuple[int, int]:
    start = length_offset + _LENGTH_BYTES[data[length_offset - 1]]
    return start, start + int.from_bytes(data[length_offset:start], "little")
