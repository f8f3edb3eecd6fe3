"""The base class of the database servers that tests start from local binaries."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

from support.binaries import find_binary
from support.polling import wait_until

PASSWORD = "s3cret-for-tests"

# PostgreSQL and MySQL refuse to run as root.
SERVER_USER = "nobody" if os.name == "posix" and os.geteuid() == 0 else None

_template_data_directories = {}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def chown_to_server_user(path):
    """Make SERVER_USER the owner of `path`, recursively."""
    if SERVER_USER:
        for entry in (path, *path.rglob("*")):
            shutil.chown(entry, SERVER_USER)


def create_server_directory():
    """Return a new temporary directory that servers can write to. Its path is short enough for a Unix socket."""
    directory = Path(tempfile.mkdtemp(prefix="dbmcp-"))
    chown_to_server_user(directory)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


class LocalServer(ABC):
    """A server on a free loopback port. It keeps its port and data over restarts; leaving `with` deletes it."""

    password = PASSWORD
    stop_signal = signal.SIGTERM
    start_timeout = 90

    def __init__(self, program):
        self.program = program
        self.port = find_free_port()
        self.directory = create_server_directory()
        self.data_directory = self.directory / "data"
        self.log_path = self.directory / "server.log"
        self.process = None
        atexit.register(self.stop)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def find_program(self, name):
        """Return the path of the program `name`, such as psql, preferably from this server's installation."""
        sibling_path = shutil.which(name, path=self.program.resolve().parent)
        return Path(sibling_path) if sibling_path else find_binary(name)

    def write_file(self, name, text):
        """Write a file that only the server's user can read, as a TLS key must be, and return its path."""
        path = self.directory / name
        path.write_text(text, encoding="utf-8")
        path.chmod(0o600)
        chown_to_server_user(path)
        return path

    def start(self):
        """Start the server if it is not running, and wait until it accepts logins."""
        if self.process:
            return
        if not self.data_directory.exists():
            self._create_data_directory()
        with self.log_path.open("ab") as log:
            self.process = self._spawn(self._build_command(), log)
        try:
            wait_until(self._poll_startup, timeout=self.start_timeout, description=f"{self.program.name} to start")
        except BaseException as error:
            error.add_note(self.log_path.read_text(errors="replace")[-3000:])
            self.kill()
            raise

    def stop(self):
        """Shut down cleanly, dropping any clients."""
        self._stop_with_signal(self.stop_signal)

    def kill(self):
        """Stop the server without a clean shutdown, to simulate a crash."""
        self._stop_with_signal(self._get_crash_signal())

    def restart(self):
        self.stop()
        self.start()

    def _stop_with_signal(self, signal_number):
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait(timeout=90)
            self.process = None

    def _get_crash_signal(self):
        return signal.SIGKILL

    def _poll_startup(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.program.name} exited with status {self.process.returncode}.")
        return self._is_ready()

    def _create_data_directory(self):
        # Initializing takes seconds, so do it once for each program and copy the result.
        if self.program not in _template_data_directories:
            template = create_server_directory() / "data"
            self._initialize(template)
            _template_data_directories[self.program] = template
        shutil.copytree(_template_data_directories[self.program], self.data_directory)
        chown_to_server_user(self.data_directory)

    def _spawn(self, command, output):
        # A test may have set PG* or MYSQL_* variables for the product, and the servers read those too.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "MYSQL_"))}
        return subprocess.Popen(
            command,
            cwd=self.directory,
            env=environment | {"TZ": "UTC"},
            user=SERVER_USER,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def _run_program(self, *command):
        process = self._spawn(command, subprocess.PIPE)
        output, _ = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{output.decode(errors='replace')}")

    @abstractmethod
    def _initialize(self, data):
        """Create an empty data directory at the path `data`."""

    @abstractmethod
    def _build_command(self):
        """Return the command line that runs the server in the foreground."""

    @abstractmethod
    def _is_ready(self):
        """Return whether the server accepts logins."""
