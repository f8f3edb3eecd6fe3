"""A child process that cannot prompt the user and does not outlive the server."""

import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from dbmcp.engines.common.access import reaper


class ChildProcess:
    """Runs `arguments` without a shell, in a new session, which has no terminal. Raises OSError if it cannot start.

    `temporary_directory` is deleted if the server exits without calling `stop`.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        *,
        stdout: int = subprocess.DEVNULL,
        stderr: int | IO[bytes] = subprocess.DEVNULL,
        working_directory: Path | None = None,
        temporary_directory: Path | None = None,
    ) -> None:
        self._stop_lock = threading.Lock()
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, *filter(None, [temporary_directory])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._reaper.stdin
        try:
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=working_directory,
                start_new_session=True,
            )
        except BaseException:
            self._stop_reaper()
            raise
        self._reaper.stdin.write(str(self.process.pid).encode())

    def stop(self) -> None:
        """Kill the process and its descendants. Safe to call from any thread, and more than once."""
        with self._stop_lock:
            if self._reaper.returncode is None:
                reaper.kill_process_group(self.process.pid)
                self.process.wait()
                self._stop_reaper()

    def _stop_reaper(self) -> None:
        with self._reaper:  # closes the pipe and waits
            self._reaper.kill()
