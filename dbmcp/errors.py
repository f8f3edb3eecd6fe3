"""The exceptions that a user or a model sees. Each message says what happened and what to do next."""

from enum import Enum, auto

REFUSAL_PREFIX = "Refused: "


class DbmcpError(Exception):
    """The base class of errors whose message is safe to show."""

    outcome = "error"  # the `outcome` field of the audit record


class ConfigurationError(DbmcpError):
    """A flag, environment variable, config file or URL is invalid."""

    outcome = "misconfigured"


class PolicyError(DbmcpError):
    """The request violates the policy, and no part of it took effect."""

    outcome = "refused"

    def __str__(self) -> str:
        return REFUSAL_PREFIX + super().__str__()


class SqlErrorKind(Enum):
    """The engine-independent category of a database error, by which hints are selected."""

    UNKNOWN_TABLE = auto()
    UNKNOWN_COLUMN = auto()
    AMBIGUOUS_COLUMN = auto()
    UNKNOWN_FUNCTION = auto()
    SYNTAX = auto()
    OTHER = auto()


class RequestError(DbmcpError):
    """The database rejected a statement, or a tool rejected its arguments."""

    outcome = "failed"

    def __init__(self, message: str, kind: SqlErrorKind = SqlErrorKind.OTHER, object_name: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.object_name = object_name  # the name that caused the error, unquoted, such as `u.nmae`


class CallTimeoutError(DbmcpError):
    """A call exceeded its timeout and was cancelled."""

    outcome = "timed_out"


class DatabaseUnavailableError(DbmcpError):
    """The database is unreachable, or rejected the login."""

    outcome = "unavailable"


class ConnectionLostError(DatabaseUnavailableError):
    """An open connection was lost. A read may be retried on a new connection."""


class UnsupportedFeatureError(DbmcpError):
    """This engine, or this installation, lacks the feature."""

    outcome = "unsupported"
