"""A tunnel through OpenSSH: one `ssh` process, which forwards Unix sockets in a private directory.

Each database connection is a channel of that process, so it costs one round trip and no SSH handshake. No TCP port is
opened, so other local users cannot use the tunnel.
"""

import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from dbmcp.config.settings import SshDestination
from dbmcp.engines.common.access import ssh_errors
from dbmcp.engines.common.access.child_process import ChildProcess
from dbmcp.engines.common.access.single_flight import SingleFlightLock
from dbmcp.engines.common.connection_errors import ConnectionStepError, SshError
from dbmcp.errors import ConfigurationError, DatabaseUnavailableError

type RemoteAddress = tuple[str, int] | str  # as seen from the bastion: a host and port, or a Unix socket's path

# A config file, because ssh passes -F, but not -o, to each ProxyJump hop. The first value of an option applies.
_CONFIG_TEMPLATE = """\
BatchMode yes
StrictHostKeyChecking yes
NoHostAuthenticationForLocalhost no
ClearAllForwardings yes
ControlMaster no
ControlPersist no
ForkAfterAuthentication no
LogLevel INFO
ServerAliveInterval 3
ServerAliveCountMax 3
Include {included_files}
"""
_DEFAULT_CONFIG_FILES = "~/.ssh/config /etc/ssh/ssh_config"
_POLL_INTERVAL_SECONDS = 0.01
_PROBE_TIMEOUT_SECONDS = 1
_EXIT_WAIT_SECONDS = 0.1  # ssh closes its sockets just before it exits

_shared_tunnels = WeakValueDictionary[tuple[SshDestination, Path | None], "SshTunnel"]()


def get_shared_tunnel(destination: SshDestination, config_path: Path | None) -> SshTunnel:
    """Return the tunnel that all engines with these settings share. Raise ConfigurationError on Windows."""
    if sys.platform == "win32":
        raise ConfigurationError(
            "ssh: Windows' OpenSSH cannot share a connection. Use WSL, or run `ssh -L` and give its port in the URL."
        )
    return _shared_tunnels.setdefault((destination, config_path), SshTunnel(destination, config_path))


class SshTunnel:
    """Starts ssh on first use, and again after it has exited. Thread-safe."""

    def __init__(self, destination: SshDestination, config_path: Path | None) -> None:
        self._destination = destination
        self._config_path = config_path
        self._lock = SingleFlightLock()
        self._owners = WeakSet[object]()
        self._master: SshMaster | None = None

    def add_owner(self, owner: object) -> None:
        """Keep the tunnel available until `remove_owner` is called with `owner`."""
        self._owners.add(owner)

    def remove_owner(self, owner: object) -> None:
        """Stop ssh if `owner` was the last owner."""
        self._owners.discard(owner)
        if not self._owners and self._master:
            self._master.stop()

    def forward_address(self, address: RemoteAddress, timeout_seconds: float) -> ForwardedSocket:
        """Return the local socket that leads to `address`. Blocks. Raise SshError if ssh fails or times out."""
        with self._lock.hold_lock():
            if not self._owners:
                raise SshError("The SSH tunnel is closed, because the server is stopping.")
            master = self._master
            if master is None or not master.is_running:
                if master:
                    master.stop()
                self._master = master = SshMaster(self._destination, self._config_path)
                master.wait_until_authenticated(timeout_seconds)
            return ForwardedSocket(master.add_forwarding(address, timeout_seconds), address, master, master.log_size)


@dataclass(frozen=True)
class ForwardedSocket:
    """A local Unix socket that leads to `address`, for one login attempt."""

    path: str
    address: RemoteAddress
    master: SshMaster
    log_offset: int  # the size of ssh's log before the attempt

    def open_socket(self, timeout_seconds: float | None) -> socket.socket:
        """Return a new blocking connection. Raise OSError if ssh has exited."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(timeout_seconds)
            connection.connect(self.path)
        except OSError:
            connection.close()
            raise
        return connection

    def has_tunnel_closed(self) -> bool:
        """Return whether ssh has exited or is just exiting."""
        time.sleep(_EXIT_WAIT_SECONDS)
        return not self.master.is_running

    def explain_failure(self, error: DatabaseUnavailableError) -> DatabaseUnavailableError:
        """Return the error to report for a failed attempt. A driver sees the bastion's refusal as an EOF. Blocks."""
        destination = self.master.destination
        # ssh logs a refusal without its address, so with several addresses it may be that of a concurrent attempt.
        if self._parse_refusal() and (self.master.address_count == 1 or self._is_closed_on_connect()):
            return self._parse_refusal() or error
        if isinstance(error, ConnectionStepError):
            return error
        return type(error)(f"{error} The connection goes through the ssh bastion {destination}.")

    def _parse_refusal(self) -> DatabaseUnavailableError | None:
        log_text = self.master.read_log(self.log_offset)
        address = _format_remote_address(self.address)
        return ssh_errors.parse_forwarding_error(log_text, self.master.destination, address)

    def _is_closed_on_connect(self) -> bool:
        with suppress(OSError), self.open_socket(_PROBE_TIMEOUT_SECONDS) as probe:
            return not probe.recv(1)
        return False


class SshMaster:
    """One ssh process in ControlMaster mode, with the directory that holds its config, log and sockets."""

    def __init__(self, destination: SshDestination, config_path: Path | None) -> None:
        """Start ssh, without waiting for it. Raise SshError if it cannot start."""
        self.destination = destination
        self._config_path = config_path
        self._socket_paths: dict[RemoteAddress, str] = {}
        try:
            self._directory = _create_private_directory()
        except OSError as error:
            raise SshError(f"ssh needs a writable temporary directory ({error.strerror}). Set TMPDIR.") from None
        self._control_path = self._directory / "control"
        self._log_path = self._directory / "log"
        self._config_copy_path = self._directory / "user_config"
        try:
            self._child = self._start_process(self._write_config())
        except BaseException:
            shutil.rmtree(self._directory)
            raise

    @property
    def is_running(self) -> bool:
        # A cleaner of old temporary files may have deleted the sockets of a running process.
        return self._child.process.poll() is None and self._control_path.exists()

    @property
    def address_count(self) -> int:
        return len(self._socket_paths)

    @property
    def log_size(self) -> int:
        with suppress(OSError):
            return self._log_path.stat().st_size
        return 0

    def read_log(self, offset: int = 0) -> str:
        """Return ssh's stderr from the byte `offset` on, or "" after `stop`."""
        with suppress(OSError), self._log_path.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace").replace(str(self._config_copy_path), str(self._config_path))
        return ""

    def wait_until_authenticated(self, timeout_seconds: float) -> None:
        """Wait for the control socket, which ssh creates after its login. On failure, stop it and raise SshError."""
        deadline = time.monotonic() + timeout_seconds
        while not self._control_path.exists():
            if self._child.process.poll() is not None:
                error = ssh_errors.parse_startup_error(self.read_log(), self.destination, self._config_path)
            elif time.monotonic() > deadline:
                error = ssh_errors.build_timeout_error(self.destination, self._config_path, timeout_seconds)
            else:
                time.sleep(_POLL_INTERVAL_SECONDS)
                continue
            self.stop()
            raise error

    def add_forwarding(self, address: RemoteAddress, timeout_seconds: float) -> str:
        """Return the path of a local socket that leads to `address`, creating it on first use."""
        if address not in self._socket_paths:
            path = str(self._directory / f"{len(self._socket_paths)}.sock")
            # A separate request, because ClearAllForwardings would also clear an -L of the master's own.
            command = ["ssh", "-F", "none", "-S", str(self._control_path), "-O", "forward"]
            command += ["-L", f"{path}:{_format_remote_address(address)}", "master"]
            try:
                subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout_seconds, check=True
                )
            except subprocess.SubprocessError, OSError, ValueError:
                raise SshError("ssh could not forward to the URL's address. Check its host and port.") from None
            self._socket_paths[address] = path
        return self._socket_paths[address]

    def stop(self) -> None:
        """Kill ssh and any ProxyJump or ProxyCommand process, and delete the directory."""
        self._child.stop()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _write_config(self) -> Path:
        included_files = _DEFAULT_CONFIG_FILES
        if self._config_path:
            # A copy, because Include rejects an owner or mode that -F accepts, and expands globs in the path.
            try:
                self._config_copy_path.write_bytes(self._config_path.read_bytes())
            except OSError as error:
                raise SshError(f"ssh_config: cannot read {self._config_path}: {error.strerror}.") from None
            self._config_copy_path.chmod(0o600)
            included_files = str(self._config_copy_path)
        path = self._directory / "config"
        path.write_text(_CONFIG_TEMPLATE.format(included_files=included_files), encoding="utf-8")
        return path

    def _start_process(self, config_path: Path) -> ChildProcess:
        command = ["ssh", "-F", str(config_path), "-N", "-M", "-S", str(self._control_path)]
        try:
            with self._log_path.open("ab") as log:
                return ChildProcess(
                    [*command, *self.destination.ssh_arguments], stderr=log, temporary_directory=self._directory
                )
        except OSError as error:
            raise SshError(
                f"Cannot run ssh ({error.strerror}). Install the OpenSSH client, and put it on the server's PATH."
            ) from None


def _format_remote_address(address: RemoteAddress) -> str:
    if isinstance(address, str):
        return address
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _create_private_directory() -> Path:
    # A socket's path has at most 104 bytes, and ssh passes the config's path to a shell unquoted for ProxyJump.
    is_default_usable = re.fullmatch(r"[\w./-]{1,55}", tempfile.gettempdir(), re.ASCII)
    return Path(tempfile.mkdtemp(prefix="dbmcp-ssh-", dir=None if is_default_usable else "/tmp"))
