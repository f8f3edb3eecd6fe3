"""The steps of connecting to a server that can fail, as exception classes. `dbmcp check` reports the step."""

from dbmcp.errors import DatabaseUnavailableError


class ConnectionStepError(DatabaseUnavailableError):
    """A step other than the network connection itself failed."""

    step: str


class SshError(ConnectionStepError):
    """The SSH tunnel could not be opened."""

    step = "ssh"


class PasswordCommandError(ConnectionStepError):
    """`password_command` did not print a password."""

    step = "password command"


class TlsError(ConnectionStepError):
    """TLS is unavailable, or its handshake or certificate verification failed."""

    step = "TLS"


class LoginError(ConnectionStepError):
    """The server rejected the credentials."""

    step = "login"
