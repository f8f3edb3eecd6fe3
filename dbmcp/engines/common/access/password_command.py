"""Runs `password_command` and caches its output.

The command line, its stdout and its stderr may each hold a secret, so no message quotes any of them.
"""

import re
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import IO

from dbmcp.config.settings import CommandLine
from dbmcp.engines.common.access.child_process import ChildProcess
from dbmcp.engines.common.access.single_flight import SingleFlightLock
from dbmcp.engines.common.connection_errors import PasswordCommandError

MAX_PASSWORD_AGE_SECONDS = 300  # the shortest lifetime of a cloud provider's token
MAX_OUTPUT_BYTES = 65_536
_OUTPUT_TIMEOUT_SECONDS = 2  # from the command's exit to the end of its stdout
# An argument that is an operator or a redirection, or has `$NAME` or `$(…)`.
_SHELL_SYNTAX = re.compile(r"^(\|\|?|&&|;)$|^\d?[<>]|\$[\w({]")
_VARIABLE_ASSIGNMENT = re.compile(r"\w+=")


@dataclass(frozen=True)
class Password:
    """The output of one run. Two are equal if their text is."""

    text: str = field(repr=False)
    expires_at: float = field(compare=False)  # a time.time() value, since the monotonic clock stops during suspend


class PasswordSource:
    """Provides the password to concurrent logins, which share one run of the command. Thread-safe."""

    def __init__(self, command: CommandLine, timeout_seconds: float) -> None:
        self._command = command
        self._timeout_seconds = timeout_seconds
        self._lock = SingleFlightLock()
        self._password: Password | None = None
        self._child: ChildProcess | None = None

    def get_password(self) -> Password:
        """Return the cached password, or run the command. Blocks. Raise PasswordCommandError if it fails."""
        with self._lock.hold_lock():
            if self._password is None or time.time() >= self._password.expires_at:
                self._password = Password(
                    self._parse_output(self._run_command()), time.time() + MAX_PASSWORD_AGE_SECONDS
                )
            return self._password

    def discard_password(self, rejected_password: Password) -> None:
        """Remove `rejected_password` from the cache, unless another login has already replaced it."""
        with self._lock.hold_lock():
            if self._password is rejected_password:
                self._password = None

    def close(self) -> None:
        """Kill the command if it is running."""
        if child := self._child:
            child.stop()

    def _run_command(self) -> bytes:
        program, *arguments = self._command.arguments
        try:
            # On Windows, only `which` finds a script such as az.cmd.
            self._child = child = ChildProcess(
                [program if "/" in program else shutil.which(program) or program, *arguments],
                stdout=subprocess.PIPE,
                working_directory=self._command.working_directory,
            )
        except OSError as error:
            raise self._build_error(
                f"could not be started ({error.strerror}). Give the absolute path of an executable program: "
                "hosts seldom have the shell's PATH."
            ) from None
        outputs = SimpleQueue[bytes]()
        threading.Thread(target=_read_output, args=(child.process.stdout, outputs), daemon=True).start()
        try:
            try:
                exit_status = child.process.wait(self._timeout_seconds)
            finally:
                child.stop()
            output = outputs.get(timeout=_OUTPUT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self._build_error(
                f"did not finish in {self._timeout_seconds:.3g} s, and was killed. It cannot prompt: "
                "log in or unlock in a terminal first."
            ) from None
        except Empty:
            raise self._build_error("left a daemon that holds its stdout open. Start that daemon first.") from None
        if len(output) > MAX_OUTPUT_BYTES:
            raise self._build_error(f"printed more than {MAX_OUTPUT_BYTES} bytes. It should print only the password.")
        if exit_status:
            raise self._build_error(
                f"exited with status {exit_status}. Its output is withheld: run it in a terminal to see the cause."
            )
        return output

    def _parse_output(self, output: bytes) -> str:
        """Return the first line of `output`. A password manager may print other fields after it."""
        try:
            password = output.decode("utf-8-sig").partition("\n")[0].removesuffix("\r")
        except UnicodeDecodeError:
            password = ""
        if not password or "\0" in password:
            raise self._build_error("printed no password. The first line of its stdout should be one, in UTF-8.")
        return password

    def _build_error(self, problem: str) -> PasswordCommandError:
        arguments = self._command.arguments
        if _VARIABLE_ASSIGNMENT.match(arguments[0]):
            problem += " It runs without a shell, so write `env` before NAME=value."
        elif any(map(_SHELL_SYNTAX.search, arguments)):
            problem += " It runs without a shell, so put a pipeline, redirection or $VARIABLE in a script."
        return PasswordCommandError(f"password_command {problem}")


def _read_output(stdout: IO[bytes], outputs: SimpleQueue[bytes]) -> None:
    with stdout:  # closing it ends a command that prints without limit
        outputs.put(stdout.read(MAX_OUTPUT_BYTES + 1))
