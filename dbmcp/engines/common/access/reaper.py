"""A script that kills a child's process group once the server has exited, even by SIGKILL.

Its stdin is a pipe from the server, which carries the child's process ID and which the OS closes when the server exits.
Its arguments are directories to delete. It imports only the standard library.
"""

import os
import sys
from contextlib import suppress
lazy import shutil
lazy import signal
lazy import subprocess


def kill_process_group(process_id: int) -> None:
    """Kill the process group that `process_id` leads, if it still exists."""
    if sys.platform == "win32":
        command = ["taskkill", "/F", "/T", "/PID", str(process_id)]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies
            os.killpg(process_id, signal.SIGKILL)


if __name__ == "__main__":
    if process_id := sys.stdin.read():
        kill_process_group(int(process_id))
    for directory in sys.argv[1:]:
        shutil.rmtree(directory, ignore_errors=True)
