"""Appends whole lines to a file that several processes may share."""

import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_BLOCK_BYTES = 65_536


def append_lines(path: Path, lines: bytes) -> None:
    """Write all of `lines`, or raise OSError and leave no part of them in the file."""
    with _open_locked(path) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # a pipe or a terminal
            _write_all(file, lines)
            return
        _repair_last_line(path, file)
        size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file, lines)
        except OSError:
            file.truncate(size)
            raise


def sync_file(path: Path) -> None:
    """Flush `path` to disk if it is a regular file. Raise OSError if that fails."""
    if path.is_file():
        with path.open("ab", buffering=0) as file:
            os.fsync(file.fileno())


@contextmanager
def _open_locked(path: Path) -> Iterator[FileIO]:
    # Opened for each line, so that the file can be rotated.
    with open(path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        if sys.platform != "win32":
            with suppress(OSError):  # Some file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _write_all(file: FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _repair_last_line(path: Path, file: FileIO) -> None:
    """Replace the partial line of a process that was killed with a valid record that quotes it."""
    size = file.seek(0, os.SEEK_END)
    if not (fragment := _read_unterminated_line(path, size)):
        return
    try:
        json.loads(fragment)
    except ValueError:
        record = {"outcome": "truncated", "fragment": fragment.decode(errors="replace")}
        try:
            file.truncate(size - len(fragment))
        except PermissionError:  # The file is append-only.
            _write_all(file, b"\n")
            return
        try:
            _write_all(file, json.dumps(record).encode() + b"\n")
        except OSError:
            file.truncate(size - len(fragment))
            _write_all(file, fragment)
            raise
    else:
        _write_all(file, b"\n")


def _read_unterminated_line(path: Path, size: int) -> bytes:
    tail = b""
    # A file that this process may only write, or that was just rotated, is left as it is.
    with suppress(PermissionError, FileNotFoundError), path.open("rb", buffering=0) as file:
        start, length = size, 1
        while start > 0 and b"\n" not in tail:
            length = min(length, start)
            start = file.seek(start - length)
            tail = file.read(length) + tail
            length = _BLOCK_BYTES
    return tail.rpartition(b"\n")[2]
