"""Session: one login to the server, read-only by default and reset between calls. All methods block."""

import math
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pymysql import MySQLError

from dbmcp.config.settings import Settings
from dbmcp.engines.common.access import LoginAttempt
from dbmcp.engines.mysql import errors, read_only_check
from dbmcp.engines.mysql.connection_config import ConnectionConfig
from dbmcp.engines.mysql.dialect.guard_rules import MASK_KEY_VARIABLE
from dbmcp.engines.mysql.driver import ProtocolClient, decode_text
from dbmcp.engines.mysql.server_info import REQUIRED_SETTINGS, ServerInfo, read_server_info
from dbmcp.engines.mysql.timezone import SessionTimeZone
from dbmcp.errors import ConnectionLostError, DatabaseUnavailableError, DbmcpError, RequestError, SqlErrorKind
from dbmcp.guard import Statement
from dbmcp.model.pseudonyms import MASK_KEY, MaskKey
from dbmcp.model.rows import Row

# The client's timeout must expire first. The server's timeout is a fallback for when this process has exited.
TIMEOUT_GRACE_SECONDS = 1
# While a write waits for a table lock, all other sessions queue behind it.
WRITE_LOCK_TIMEOUT_SECONDS = 5

# @@collation_database is not used, because a session reset sets it to the server's collation.
_COLLATIONS_SQL = """SELECT @@collation_connection,
    (SELECT default_collation_name FROM information_schema.schemata WHERE schema_name = DATABASE())"""

type TextRow = tuple[str, ...]


class Session:
    """A blocking connection that applies dbmcp's session settings and raises dbmcp's exceptions."""

    zone: SessionTimeZone  # set by `open`

    def __init__(self, config: ConnectionConfig, settings: Settings) -> None:
        self._client: ProtocolClient | None = None
        self._server: ServerInfo | None = None
        self.config = config
        self.is_open = False
        self.is_busy = False
        self.is_writing = False  # in a transaction, which spans several jobs
        self.remaining_seconds = settings.timeout
        self.settings = settings
        self.running_sql = ""  # the user's read that is in progress
        self.expects_floats = False  # whether to fetch a read's column types before running it
        self.is_redacting = False  # errors and warnings omit values, until `reset_after_job`
        self._needs_mask_key = False  # MASK_KEY_VARIABLE must be set, until `reset_after_job`
        self._collation = config.collation
        self._needs_reset = False  # the session ran SQL that may have changed its state
        self._is_reconnecting = False
        self._applied_settings_sql = ""
        self._statement_timeout_seconds = math.inf

    @property
    def client(self) -> ProtocolClient:
        assert self._client is not None, "Session.client is used before Session.open"
        return self._client

    @property
    def server(self) -> ServerInfo:
        assert self._server is not None, "Session.server is used before Session.open"
        return self._server

    @property
    def has_abandoned_statement(self) -> bool:
        """Whether, between jobs, a statement may still be running on the server."""
        return self._is_reconnecting or self.client.has_pending_result

    def open(self) -> None:
        """Log in and apply the session settings. Raise DatabaseUnavailableError if either fails."""
        config = self.config
        config.access.run_login(config.socket or (config.host, config.port), self._log_in_and_configure)

    def _log_in_and_configure(self, attempt: LoginAttempt) -> None:
        try:
            self._client = ProtocolClient(self.config, attempt)
            self._server = read_server_info(self.fetch_text_rows, self.client.handshake_version)
            self.zone = SessionTimeZone(self.settings.timezone, self.server, self.fetch_rows)
            self._applied_settings_sql = ""
            self._needs_reset = False
            self.is_writing = False
            self._apply_settings(self.settings.timeout, skip_rejected=True)
        except (RequestError, ConnectionLostError) as error:
            raise DatabaseUnavailableError(
                f"Logged in to {self.config.address}, but could not set up the session: {error}"
            ) from None
        except (MySQLError, OSError, RuntimeError, ValueError, LookupError, struct.error) as error:
            raise errors.translate_login_error(error, self.config) from None
        self.is_open = True

    def fetch_rows(self, sql: str, *values: object) -> list[Row]:
        """Return all rows of `sql` as text. Each `%s` is replaced by one of `values`, escaped.

        Raise RequestError if the server rejects `sql`, CallTimeoutError if it times out, or ConnectionLostError.
        """
        with self._translate_errors():
            columns = self.client.send_query(sql % tuple(map(self.client.escape_literal, values)) if values else sql)
            return list(self.client.iter_rows([decode_text] * len(columns)))

    def fetch_text_rows(self, sql: str, *values: object) -> list[TextRow]:
        """Return the same rows as `fetch_rows`, with "" for NULL."""
        return [tuple([cell or "" for cell in row]) for row in self.fetch_rows(sql, *values)]  # type: ignore[misc]

    def fetch_with_prefix(self, prefix: str, statement: Statement) -> list[Row]:
        """Return all rows of `statement`, run after `prefix`. Raise PolicyError if that is not a read."""
        sql = f"{prefix} {self.build_statement_sql(statement)}"
        read_only_check.validate_read_sql(sql)
        read_only_check.check_quoting_modes(sql, self.server.sql_modes)
        return self.run_with_collation_retry(sql, lambda: self.fetch_rows(sql))

    def build_statement_sql(self, statement: Statement, limit: int | None = None) -> str:
        """Return the SQL to send, and prepare the session for the statement's redaction and mask key."""
        self.is_redacting |= statement.needs_redaction
        self._needs_mask_key |= any(isinstance(value, MaskKey) for value in statement.bound_values)
        with self._translate_errors():
            literals = [
                MASK_KEY_VARIABLE if isinstance(value, MaskKey) else self.client.escape_literal(value)
                for value in statement.bound_values
            ]
        return statement.build_sql_with_literals(literals, limit)

    def configure_for_statement(self) -> None:
        """Apply the session settings for a user's statement, and mark the session as needing a reset."""
        self._apply_settings(self.remaining_seconds)
        self._needs_reset = True

    @contextmanager
    def enter_statement_scope(self) -> Iterator[None]:
        """Configure the session for a user's statement, and translate the errors of the `with` block."""
        self.configure_for_statement()
        start_time = time.monotonic()
        with self._translate_errors():
            yield
        # A SLEEP or BENCHMARK that the server interrupts returns a normal row instead of a timeout error.
        if time.monotonic() - start_time >= self._statement_timeout_seconds and not self.is_writing:
            raise errors.build_timeout_error(self._statement_timeout_seconds)

    def ping(self) -> None:
        """Raise ConnectionLostError if the server has closed the connection."""
        with self._translate_errors():
            self.client.ping()

    def fetch_warnings(self) -> list[str]:
        """Return the last statement's warnings as notes. There are none while its result is pending."""
        if self.client.has_pending_result or not self.client.warning_count:
            return []
        return errors.format_warnings(self.fetch_text_rows("SHOW WARNINGS"), self.is_writing, self.is_redacting)

    def begin_write(self) -> None:
        """Make the session writable and turn autocommit off, so that the next statement starts a transaction."""
        self.is_writing = self._needs_reset = True
        try:
            self._apply_settings(self.remaining_seconds)
        except DbmcpError:
            self.is_writing = False
            raise

    def reset_after_job(self) -> None:
        """Restore the session's initial state, unless it is in a transaction. Close it if that fails."""
        if not self.is_open or self.is_writing:
            return
        self.is_redacting = self._needs_mask_key = False
        try:
            if self.has_abandoned_statement:
                self.reconnect_and_kill_previous()
            elif self._needs_reset:
                self.client.reset_session()
                self._applied_settings_sql = ""
                self._needs_reset = False
                self._apply_settings(self.settings.timeout)
        except DbmcpError, MySQLError, OSError:
            self.close()

    def reconnect_and_kill_previous(self) -> None:
        """Log in again and kill the previous connection, since the server can be slow to notice a closed socket."""
        previous_client = self.client
        previous_server = self.server
        self._is_reconnecting = True
        self.client.close()
        try:
            self.open()
            # Behind a load balancer, or after a restart, the connection id may belong to another client.
            with suppress(RequestError):  # The previous connection has already ended.
                if self.server.identity == previous_server.identity and self._is_server_up_since(
                    previous_client.opened_at
                ):
                    self.fetch_rows(f"KILL {previous_client.connection_id}")
        except DbmcpError:
            self.close()
            raise
        finally:
            self._is_reconnecting = False

    def interrupt(self) -> None:
        """Shut down the socket, so that a blocked read fails. Safe to call from any thread."""
        if self.is_open:
            self.client.shut_down_socket()

    def close(self) -> None:
        """Close the connection, even if `open` failed or was never called."""
        self.is_open = False
        if self._client is not None:
            self._client.close()

    def run_with_collation_retry[T](self, sql: str, read: Callable[[], T]) -> T:
        """Return the result of `read`, which runs `sql`. Retry once if another collation may resolve its error."""
        self.running_sql = sql
        try:
            try:
                with self.enter_statement_scope():
                    return read()
            except errors.CollationConflictError as error:
                collation = errors.choose_collation(str(error), *self.fetch_text_rows(_COLLATIONS_SQL)[0])
                if self.config.collation or not collation:
                    raise
            self._collation = collation
            with self.enter_statement_scope():
                return read()
        finally:
            self.running_sql = ""
            self._collation = self.config.collation

    def _apply_settings(self, timeout_seconds: float, skip_rejected: bool = False) -> None:
        """Set the session variables. There is no round trip if the same settings are already applied."""
        timeout_seconds = max(timeout_seconds, self.settings.timeout)
        self._statement_timeout_seconds = min(
            math.ceil(timeout_seconds) + TIMEOUT_GRACE_SECONDS, self.server.max_statement_seconds
        )
        lock_timeout_seconds = (
            WRITE_LOCK_TIMEOUT_SECONDS if self.is_writing else self._statement_timeout_seconds + TIMEOUT_GRACE_SECONDS
        )
        settings = self.server.build_session_settings(
            self._statement_timeout_seconds, lock_timeout_seconds, read_only=not self.is_writing
        )
        settings["time_zone"] = self.client.escape_literal(self.zone.resolve_server_setting())
        set_names_sql = "SET NAMES utf8mb4" + (f" COLLATE {self._collation}" if self._collation else "")
        sql = ", ".join([set_names_sql, *(f"SESSION {name} = {value}" for name, value in settings.items())])
        if self._needs_mask_key:
            sql += f", {MASK_KEY_VARIABLE} = '{MASK_KEY}'"
        if sql == self._applied_settings_sql:
            return
        try:
            self.fetch_rows(sql)
        except RequestError:
            if not skip_rejected:
                raise
            self.fetch_rows(set_names_sql)
            self._apply_settings_individually(settings)
        self._applied_settings_sql = sql

    def _apply_settings_individually(self, settings: Mapping[str, str | int]) -> None:
        """Find the optional settings that this server rejects, so that they are not sent again."""
        for name, value in settings.items():
            try:
                self.fetch_rows(f"SET SESSION {name} = {value}")
            except RequestError:
                if name in REQUIRED_SETTINGS:
                    raise
                self.server.skipped_settings.add(name)

    def _is_server_up_since(self, monotonic_time: float) -> bool:
        elapsed_seconds = time.monotonic() - monotonic_time
        return all(
            int(uptime) + 1 >= elapsed_seconds for _, uptime in self.fetch_text_rows("SHOW GLOBAL STATUS LIKE 'Uptime'")
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise RequestError("The SQL contains an unpaired UTF-16 surrogate. Write the complete character.") from None
        except MySQLError as error:
            translated_error = errors.translate_statement_error(
                error, self._statement_timeout_seconds, self.is_redacting
            )
            raise self._add_version_warning(translated_error) from None

    def _add_version_warning(self, error: DbmcpError) -> DbmcpError:
        """Return `error`, with the version warning appended if an unsupported version may have caused it."""
        if type(error) is not RequestError or self._server is None or not self._server.version_warning:
            return error
        is_engine_sql = not (self.running_sql or self.is_writing) and "denied" not in str(error)
        # SQL that tools generate runs like a user's statement, so only the error kind can indicate a missing feature.
        if is_engine_sql or error.kind in (SqlErrorKind.SYNTAX, SqlErrorKind.UNKNOWN_FUNCTION):
            return RequestError(f"{error} ({self._server.version_warning})", error.kind, error.object_name)
        return error
