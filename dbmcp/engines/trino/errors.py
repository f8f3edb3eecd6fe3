"""Translates Trino's query errors, HTTP statuses and connection failures to errors that suggest a fix."""

import re
from collections.abc import Mapping
from typing import Any

import requests

from dbmcp.engines.trino.connection_config import ConnectionConfig
from dbmcp.errors import CallTimeoutError, DatabaseUnavailableError, DbmcpError, PolicyError, RequestError, SqlErrorKind
from dbmcp.escaping import escape_database_message
from dbmcp.model.rows import build_value_too_large_error
lazy from dbmcp.engines.common.connection_errors import LoginError, TlsError

_ERROR_KINDS = {
    **dict.fromkeys(("TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND", "CATALOG_NOT_FOUND"), SqlErrorKind.UNKNOWN_TABLE),
    **dict.fromkeys(("MISSING_SCHEMA_NAME", "MISSING_CATALOG_NAME"), SqlErrorKind.UNKNOWN_TABLE),
    "COLUMN_NOT_FOUND": SqlErrorKind.UNKNOWN_COLUMN,
    "AMBIGUOUS_NAME": SqlErrorKind.AMBIGUOUS_COLUMN,
    "FUNCTION_NOT_FOUND": SqlErrorKind.UNKNOWN_FUNCTION,
    "SYNTAX_ERROR": SqlErrorKind.SYNTAX,
}
_UNAVAILABLE_ERROR_NAMES = ("SERVER_STARTING_UP", "SERVER_SHUTTING_DOWN", "NO_NODES_AVAILABLE", "QUERY_QUEUE_FULL")
_ERROR_SUBJECT = re.compile(r"(?:Table|Column|Function) '([^']*)'|resolve reference (\S+)|for function (\w+)")
_QUALIFIED_NAME = re.compile(r'(?:\w+|"[^"]*")(?:\.(?:\w+|"[^"]*"))*')
# The name of a Java class, or a long list of keywords or signatures.
_VERBOSE_DETAILS = re.compile(r"\b(?:[a-z]\w*\.){2,9}\w+Exception: | Expecting: .{60,}| Expected: .{300,}", re.DOTALL)
_URL_CREDENTIAL = re.compile(r"(?i)(?<=://)[^/@\s]+(?=@)|(?<=password=)[^&;\s]+")


def translate_query_error(error: Mapping[str, Any], sql: str) -> DbmcpError:
    """Return the DbmcpError for the `error` object in Trino's response to `sql`."""
    error_name = error.get("errorName", "")
    # A connector's error may quote the URL that it connects to.
    message = escape_database_message(
        _URL_CREDENTIAL.sub("…", _VERBOSE_DETAILS.sub("", error.get("message") or error_name))
    )
    if error_name == "READ_ONLY_VIOLATION":
        return PolicyError("Trino stopped a write, since every call is a read-only transaction. Use SELECT.")
    if error_name == "PAGE_TOO_LARGE":
        return build_value_too_large_error()
    if error_name in _UNAVAILABLE_ERROR_NAMES:
        return DatabaseUnavailableError(f"Trino cannot run queries now: {message.rstrip('.')}. Try again shortly.")
    if error.get("errorType") == "INSUFFICIENT_RESOURCES":
        limit_message = f"Trino stopped the query: {message.rstrip('.')}. Filter on a partition column or read less."
        return CallTimeoutError(limit_message) if error_name == "EXCEEDED_TIME_LIMIT" else RequestError(limit_message)
    if error.get("errorType") == "EXTERNAL":
        message += (
            "\nThis comes from the system behind a catalog. If it is down, tell the administrator; "
            "other catalogs may work."
        )
    error_kind = _ERROR_KINDS.get(error_name, SqlErrorKind.OTHER)
    if subject_match := _ERROR_SUBJECT.search(message):
        return RequestError(message, error_kind, subject_match[subject_match.lastindex or 0])
    return RequestError(message, error_kind, _get_identifier_at_location(error.get("errorLocation"), sql))


def translate_http_status(response: requests.Response, config: ConnectionConfig) -> DatabaseUnavailableError:
    """Return the error for the status of `response`. It omits the body, in which a proxy may echo the request."""
    status = response.status_code
    if status == 401 and config.access.password_source:
        credential_label = f"the password of {config.user}" if config.user else "the access token"
        return LoginError(f"Trino at {config.base_url} rejected {credential_label}.")
    if status == 401 and (config.password or config.token):
        credential_label = (
            "the accessToken, which may have expired" if config.token else f"the password of {config.user}"
        )
        return LoginError(f"Trino at {config.base_url} rejected {credential_label}. Correct it in the URL.")
    advice = {
        400: "Check the URL's user, timezone and sessionProperties.",
        401: "It requires authentication: give user:password@ or accessToken= in the URL, with its HTTPS port.",
        403: "It may accept only HTTPS: add SSL=true and a password or accessToken, with its HTTPS port.",
        410: "The query was abandoned. Try again.",
    }.get(status, "Check that this is a Trino coordinator that is running, and whether it needs SSL=true.")
    error_class = LoginError if status == 401 else DatabaseUnavailableError
    return error_class(f"{config.base_url} answered HTTP {status}. {advice}")


def translate_connection_error(error: Exception, config: ConnectionConfig) -> DatabaseUnavailableError:
    """Return the error for a TLS failure, a network failure or a response that is not from Trino."""
    if isinstance(error, requests.exceptions.SSLError):
        if reason := re.search(r"certificate verify failed: ([^(]*)|(hostname '.*?' doesn't match)", str(error)):
            return TlsError(
                f"The certificate of {config.base_url} was not accepted: {(reason[1] or reason[2]).strip(' .')}. "
                "Use the host name in the certificate, and give its authority's PEM file as SSLTrustStorePath."
            )
        return TlsError(f"{config.base_url} does not support TLS, which a password or token needs. Use its HTTPS port.")
    if not isinstance(error, requests.RequestException):
        return DatabaseUnavailableError(
            f"{config.base_url} did not return a Trino response. Check the port, and whether it needs SSL=true."
        )
    cause_match = re.search(r"\[(?:Errno|WinError) -?\d+\] ([\w ]+)|(timed out)", str(error))
    cause = "the connection broke"
    if cause_match:
        cause = cause_match[1] or cause_match[2]
    return DatabaseUnavailableError(
        f"Cannot reach Trino at {config.base_url}: {cause}. "
        "Check the host and port, that it is running, and whether it needs SSL=true."
    )


def _get_identifier_at_location(location: Mapping[str, str] | None, sql: str) -> str:
    if not location:
        return ""
    lines = sql.split("\n")
    line_index = int(location["lineNumber"]) - 1
    line = lines[line_index] if line_index < len(lines) else ""
    name = _QUALIFIED_NAME.match(line, int(location["columnNumber"]) - 1)
    return name[0].replace('"', "") if name else ""
