"""Translates the server's errors and warnings into dbmcp's exceptions and notes."""

import re
import ssl
from collections.abc import Sequence

from pymysql import MySQLError
from pymysql.constants import CR, ER

from dbmcp.engines.mysql.connection_config import ConnectionConfig
from dbmcp.engines.mysql.tls import TlsMode
from dbmcp.errors import (
    CallTimeoutError,
    ConnectionLostError,
    DatabaseUnavailableError,
    DbmcpError,
    RequestError,
    SqlErrorKind,
)
from dbmcp.escaping import escape_database_message
lazy from dbmcp.engines.common.connection_errors import LoginError, TlsError

MAX_MESSAGE_LENGTH = 600
MAX_WARNING_LENGTH = 200
MAX_WARNINGS = 3

_CONNECTION_LOST_CODES = {
    0,
    CR.CR_SERVER_GONE_ERROR,
    CR.CR_SERVER_LOST,
    ER.SERVER_SHUTDOWN,
    ER.NET_PACKETS_OUT_OF_ORDER,
}
_CONNECTION_LOST_CODES |= {1927, 3169, 4031}  # MariaDB: killed. MySQL: killed, idle timeout.
_TIMEOUT_CODES = {1969, 3024}  # MariaDB's, MySQL's
_READ_ONLY_CODE = 1792
_COLLATION_CONFLICT_CODES = (1267, 1270, 1271)
_PACKET_OVERFLOW_CODE = 1301  # A function's result exceeded max_allowed_packet and became NULL.
_TLS_REQUIRED_CODE = 3159
_ACCESS_DENIED_NO_PASSWORD_CODE = 1698
# By error code: the kind of error, and a pattern that extracts the object name from the message.
_ERROR_KINDS = {
    ER.NO_SUCH_TABLE: (SqlErrorKind.UNKNOWN_TABLE, r"'(.*)' "),
    ER.UNKNOWN_TABLE: (SqlErrorKind.UNKNOWN_TABLE, r"'(.*)'"),
    ER.BAD_TABLE_ERROR: (SqlErrorKind.UNKNOWN_TABLE, r"'(.*)'"),
    ER.BAD_FIELD_ERROR: (SqlErrorKind.UNKNOWN_COLUMN, r"'(.*)' in '"),
    ER.NON_UNIQ_ERROR: (SqlErrorKind.AMBIGUOUS_COLUMN, r"'(.*)'"),
    1305: (SqlErrorKind.UNKNOWN_FUNCTION, r"FUNCTION (?:.*\.)?(.*?) does not exist"),
    1630: (SqlErrorKind.UNKNOWN_FUNCTION, r"FUNCTION (?:.*?\.)?(.*?) does not exist"),
    ER.PARSE_ERROR: (SqlErrorKind.SYNTAX, r"near '(\w*)"),
}
# The messages of these codes quote only identifiers and the statement. Any other message may quote a row value.
_CODES_WITHOUT_ROW_VALUES = {
    *_ERROR_KINDS,
    1044,
    1046,
    1048,
    1049,
    1050,
    1055,
    1056,
    1060,
    1066,
    1091,
    1140,
    1142,
    1143,
    1176,
}
_CODES_WITHOUT_ROW_VALUES |= {1235, 1264, 1265, 1364, 1370, 1406, 1582, 3065, 3819, *_COLLATION_CONFLICT_CODES}
_SIGNAL_CODES = {1642, 1643, 1644}  # SIGNAL: a user-defined message, which may contain any value
_IGNORED_WARNING_CODES = {1003, 1276, 1287, 1681, 3005, 3719, 3778, 3962}  # query plan notes and deprecations
_SYNTAX_ERROR_PREAMBLE = re.compile(r"You have an error in your SQL syntax; check the manual .*? to use")
_UTF8MB4_COLLATION = re.compile(r"\butf8mb4_\w+")

_SUGGESTED_FIXES = {
    ER.NO_DB_ERROR: "Write the table as database.table.",
    ER.ACCESS_DENIED_ERROR: "The DEFINER of a view or function in it may no longer exist; read its tables instead.",
    _READ_ONLY_CODE: "This connection is read-only.",
    ER.LOCK_WAIT_TIMEOUT: "Another session holds a lock on it.",
    ER.QUERY_INTERRUPTED: "It was stopped on the server.",
    3636: "Give the recursive part a WHERE that ends it in fewer iterations.",
    **dict.fromkeys(_COLLATION_CONFLICT_CODES, "Add COLLATE to one operand, naming the collation of the other."),
}


class ClearTextLoginError(MySQLError):
    """The server requested a clear-text authentication plugin on a connection that may be intercepted."""


class CollationConflictError(RequestError):
    """Two operands have different collations of equal precedence."""


class LockWaitTimeoutError(RequestError):
    """Another session held a lock, or waited for one, for all of `lock_wait_timeout`."""


class ServerUnreachableError(DatabaseUnavailableError):
    """The server did not respond, as opposed to rejecting the login."""


_ERROR_TYPES = {
    ER.LOCK_WAIT_TIMEOUT: LockWaitTimeoutError,
    **dict.fromkeys(_COLLATION_CONFLICT_CODES, CollationConflictError),
}


def translate_statement_error(error: MySQLError, timeout_seconds: float, redact_values: bool) -> DbmcpError:
    """Return the dbmcp exception for a statement's `error`. With `redact_values`, it quotes no row value."""
    code, message = _get_code_and_message(error)
    if code in _CONNECTION_LOST_CODES:
        return ConnectionLostError(f"The connection to the database was lost ({message or 'closed'}). Try again.")
    if code in _TIMEOUT_CODES:
        return build_timeout_error(timeout_seconds)
    kind, name_pattern = _ERROR_KINDS.get(code, (SqlErrorKind.OTHER, "^()"))
    name_match = re.search(name_pattern, message)
    object_name = name_match[1] if name_match else ""
    message = _sanitize_message(code, message, redact_values)
    message = _SYNTAX_ERROR_PREAMBLE.sub("Syntax error", message)
    message = message.partition(" Try increasing @@")[0]  # The caller cannot set variables.
    if code in _SUGGESTED_FIXES:
        message = f"{message.rstrip('.')}. {_SUGGESTED_FIXES[code]}"
    return _ERROR_TYPES.get(code, RequestError)(message, kind, object_name)


def is_disconnect_or_timeout(error: MySQLError) -> bool:
    """Return whether `error` is a lost connection or a statement timeout, as opposed to a rejected statement."""
    code, _ = _get_code_and_message(error)
    return code in _CONNECTION_LOST_CODES or code in _TIMEOUT_CODES


def build_timeout_error(seconds: float) -> CallTimeoutError:
    """Return the error for a statement that the server stopped after `seconds`."""
    return CallTimeoutError(
        f"Timed out after {seconds:g} s and stopped by the server. Filter on an indexed column or read less."
    )


def choose_collation(message: str, session_collation: str, database_collation: str) -> str | None:
    """Return the session collation that may resolve the CollationConflictError with this `message`, or None.

    A literal or a CAST takes the session's collation. A column has its table's, and a literal in a view has that of the
    session which created the view. No single session collation suits them all.
    """
    # For some operations, such as UNION, the message names no collation.
    collations: set[str] = set(_UTF8MB4_COLLATION.findall(message)) or {session_collation, database_collation}
    alternatives = collations - {session_collation}
    if session_collation not in collations or len(alternatives) != 1:
        return None
    alternative = alternatives.pop()
    return alternative if _UTF8MB4_COLLATION.fullmatch(alternative) else None


def format_warnings(rows: Sequence[Sequence[str]], is_writing: bool, redact_values: bool) -> list[str]:
    """Return one note for each warning code in the `rows` of SHOW WARNINGS, up to MAX_WARNINGS.

    Raise RequestError if the server replaced a value above max_allowed_packet with NULL.
    """
    messages_by_code: dict[int, dict[str, None]] = {}  # Each inner dict is an ordered set.
    for level, code, message in rows:
        if (is_writing or level != "Note") and int(code) not in _IGNORED_WARNING_CODES:
            text = _sanitize_message(int(code), message, redact_values)[:MAX_WARNING_LENGTH]
            messages_by_code.setdefault(int(code), {})[text] = None
    if _PACKET_OVERFLOW_CODE in messages_by_code:
        raise RequestError(
            "A value is larger than the server's max_allowed_packet, too large to fetch. "
            "Select a part of it, such as substr(column, 1, 1000)."
        )
    lines = [
        first_message + (" (and others like it)" if other_messages else "")
        for first_message, *other_messages in messages_by_code.values()
    ]
    return [f"the database warned: {line}" for line in lines[:MAX_WARNINGS]]


def translate_login_error(error: Exception, config: ConnectionConfig) -> DatabaseUnavailableError:
    """Return the exception for a failed connection or login, with its cause and a suggested fix."""
    code, message = _get_code_and_message(error)
    # PyMySQL raises CR_CONN_HOST_ERROR while it handles the socket's or the TLS layer's exception.
    cause = (error.__context__ or error) if code == CR.CR_CONN_HOST_ERROR else error
    if isinstance(error, ClearTextLoginError):
        return TlsError(
            f"{config.address} asks for the password in clear text, which was not sent. "
            "Add ssl-mode=VERIFY_IDENTITY, and ssl-ca=FILE if the server's CA is private."
        )
    tls_prefix = f"TLS with {config.address} failed"
    if isinstance(cause, ssl.SSLCertVerificationError):
        # The verifiers of macOS and Windows do not set verify_message on every error.
        reason = str(getattr(cause, "verify_message", cause)).rstrip(".")
        advice = "Use a host name that it lists" if "mismatch" in reason else "Set ssl-ca to its CA's file"
        return TlsError(f"{tls_prefix}: its certificate was not accepted ({reason}). {advice}.")
    if isinstance(cause, ssl.SSLError) or "[SSL" in message:
        return TlsError(f"{tls_prefix}: {cause}. {_get_tls_advice(config)}")
    if code == CR.CR_SSL_CONNECTION_ERROR:
        return TlsError(f"{tls_prefix}: {message}. Turn TLS on at the server, or check ssl-mode.")
    if code == _TLS_REQUIRED_CODE:
        return TlsError(f"{config.address} accepts only TLS connections. Add ssl-mode=REQUIRED.")
    if isinstance(cause, OSError):
        return ServerUnreachableError(config.format_unreachable_message(cause.strerror or "connection timed out"))
    if code in _CONNECTION_LOST_CODES and "sslcert" in config.tls.options:
        # TLS 1.3 rejects a client's certificate only after the handshake, and the alert may not arrive.
        return TlsError(f"{tls_prefix}: it closed the connection. Check that its CA signed ssl-cert.")
    if code in _CONNECTION_LOST_CODES and not isinstance(error, RuntimeError):
        return ServerUnreachableError(config.format_unreachable_message("it did not answer as a MySQL server does"))
    if code == ER.BAD_DB_ERROR:
        return DatabaseUnavailableError(
            f"No such database on {config.address}: {config.database}. Check the name in the URL."
        )
    if code == ER.DBACCESS_DENIED_ERROR:
        return DatabaseUnavailableError(
            f"No such database, or no privilege on it: {message}. Check the name and the grants."
        )
    if code in (ER.ACCESS_DENIED_ERROR, _ACCESS_DENIED_NO_PASSWORD_CODE):
        return LoginError(
            f"Login failed at {config.address}: {message}. Check the user and password, and whether the account "
            "requires TLS or a client certificate."
        )
    return LoginError(f"Login failed at {config.address}: {message[:MAX_MESSAGE_LENGTH]}")


def _get_tls_advice(config: ConnectionConfig) -> str:
    if "sslcert" in config.tls.options:
        return "Check ssl-cert, ssl-key, tls-version and ssl-cipher."
    if config.tls.mode is TlsMode.PREFERRED:
        return "Check tls-version and ssl-cipher, or add ssl-mode=DISABLED to connect without encryption."
    return "Check ssl-cipher. A server without TLS 1.2, such as an early MySQL 5.7, needs tls-version=TLSv1.1."


def _get_code_and_message(error: Exception) -> tuple[int, str]:
    match error.args:
        case (int(code), str(message)):
            return code, message
    return 0, str(error)


def _sanitize_message(code: int, message: str, redact_values: bool) -> str:
    if redact_values and code in _SIGNAL_CODES:
        return "A trigger or function raised a condition, whose text is withheld since some data is hidden."
    if redact_values and code not in _CODES_WITHOUT_ROW_VALUES:
        # Remove everything from the first quote or after a colon, since a value may contain quotes or be truncated.
        key_match = re.search(r" for key '[^']*'$", message) if code == ER.DUP_ENTRY else None
        message = re.sub(r"""(?s)(?<!\w)['"].*|(?<=: )[^(].*""", "…", message)
        if key_match:
            message += key_match[0]
    return escape_database_message(message[:MAX_MESSAGE_LENGTH])
