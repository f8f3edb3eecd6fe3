"""What a login to a server needs besides its URL: the `ssh` tunnel and the output of `password_command`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, runtime_checkable

from dbmcp.config.settings import Settings
from dbmcp.errors import DatabaseUnavailableError
lazy from dbmcp.engines.common.access.password_command import Password, PasswordSource
lazy from dbmcp.engines.common.access.ssh_tunnel import ForwardedSocket, RemoteAddress, SshTunnel, get_shared_tunnel
lazy from dbmcp.engines.common.connection_errors import LoginError
lazy from dbmcp.engines.common.connection_thread import ConnectionThread

# Each step times out before the call does, whose message would blame the query.
_STEP_TIMEOUT_FRACTION = 0.8
_MAX_SSH_SECONDS = 15
_MAX_PASSWORD_COMMAND_SECONDS = 60


class LoginAttempt:
    """The inputs of one login. Where one is None, the engine uses the address or the password of its URL."""

    # Not a dataclass, whose annotations would trigger the lazy imports.
    def __init__(self, forwarded_socket: ForwardedSocket | None = None, password: Password | None = None) -> None:
        self.forwarded_socket = forwarded_socket
        self.password = password


class ServerAccess:
    """One engine's tunnel and password source. Neither starts a process before the first login. Thread-safe."""

    def __init__(self, settings: Settings, *, has_own_password: bool = False) -> None:
        """`has_own_password` says that the URL has a password, which takes precedence over `password_command`."""
        step_seconds = settings.timeout * _STEP_TIMEOUT_FRACTION
        self._ssh_timeout_seconds = min(step_seconds, _MAX_SSH_SECONDS)
        self.tunnel: SshTunnel | None = None
        self.password_source: PasswordSource | None = None
        self.max_wait_seconds = 0.0  # the most that both steps add to one attempt
        if settings.ssh:
            self.tunnel = get_shared_tunnel(settings.ssh, settings.ssh_config)
            self.tunnel.add_owner(self)
            self.max_wait_seconds += self._ssh_timeout_seconds
        if settings.password_command and not has_own_password:
            timeout_seconds = min(step_seconds, _MAX_PASSWORD_COMMAND_SECONDS)
            self.password_source = PasswordSource(settings.password_command, timeout_seconds)
            self.max_wait_seconds += timeout_seconds

    def run_login[T](self, address: RemoteAddress, log_in: Callable[[LoginAttempt], T]) -> T:
        """Return the result of `log_in`, which raises DatabaseUnavailableError on failure. Blocks.

        It is called a second time if it raised LoginError and the command now prints another password, or if the
        tunnel has closed.
        """
        attempt = self._prepare_attempt(address)
        try:
            return log_in(attempt)
        except DatabaseUnavailableError as error:
            attempt = self._prepare_retry(address, attempt, error)
        try:
            return log_in(attempt)
        except DatabaseUnavailableError as error:
            raise _explain_failure(attempt, error) from None

    async def run_async_login[T](self, address: RemoteAddress, log_in: Callable[[LoginAttempt], Awaitable[T]]) -> T:
        """Like `run_login`, for an asyncio driver."""
        if not (self.tunnel or self.password_source):
            return await log_in(LoginAttempt())
        attempt = await _run_on_new_thread(partial(self._prepare_attempt, address))
        try:
            return await log_in(attempt)
        except DatabaseUnavailableError as error:
            attempt = await _run_on_new_thread(partial(self._prepare_retry, address, attempt, error))
        try:
            return await log_in(attempt)
        except DatabaseUnavailableError as error:
            raise await _run_on_new_thread(partial(_explain_failure, attempt, error)) from None

    def close(self) -> None:
        """Stop a running password command, and the tunnel unless another engine uses it."""
        if self.password_source:
            self.password_source.close()
        if self.tunnel:
            self.tunnel.remove_owner(self)

    def _prepare_attempt(self, address: RemoteAddress) -> LoginAttempt:
        return LoginAttempt(
            self.tunnel.forward_address(address, self._ssh_timeout_seconds) if self.tunnel else None,
            self.password_source.get_password() if self.password_source else None,
        )

    def _prepare_retry(
        self, address: RemoteAddress, failed_attempt: LoginAttempt, error: DatabaseUnavailableError
    ) -> LoginAttempt:
        """Return the inputs for a second attempt. Raise the failure's error if they would be the same."""
        if isinstance(error, LoginError) and self.password_source and failed_attempt.password:
            self.password_source.discard_password(failed_attempt.password)
            attempt = self._prepare_attempt(address)
            if attempt.password != failed_attempt.password:
                return attempt
        elif failed_attempt.forwarded_socket and failed_attempt.forwarded_socket.has_tunnel_closed():
            return self._prepare_attempt(address)
        raise _explain_failure(failed_attempt, error) from None


@runtime_checkable
class HasServerAccess(Protocol):
    """An engine that connects to a server, and so applies `ssh` and `password_command`."""

    access: ServerAccess


def _explain_failure(attempt: LoginAttempt, error: DatabaseUnavailableError) -> DatabaseUnavailableError:
    """Return `error` with what its driver cannot know: where the password came from, or what ssh reported."""
    if isinstance(error, LoginError):
        return LoginError(f"{error} The password is from password_command.") if attempt.password else error
    return attempt.forwarded_socket.explain_failure(error) if attempt.forwarded_socket else error


async def _run_on_new_thread[T](function: Callable[[], T]) -> T:
    # Not asyncio.to_thread: a slow step would occupy the few threads that other databases need for DNS and TLS.
    thread = ConnectionThread("login")
    try:
        return await thread.run_job(function)
    finally:
        thread.stop()
