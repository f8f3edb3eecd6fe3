"""Appends to the memory file, which several processes and a person's editor may share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from filelock import FileLock, Timeout

from dbmcp.analysis.knowledge.markdown import parse_markdown
from dbmcp.analysis.knowledge.memory.entry import MemoryEntry
from dbmcp.deadline import get_remaining_seconds
from dbmcp.errors import ConfigurationError, RequestError
from dbmcp.worker import raise_if_cancelled

MAX_FILE_BYTES = 1_000_000
LOCK_TIMEOUT_SECONDS = 10


def append_entry(path: Path, entry: MemoryEntry, markdown: str, dry_run: bool = False) -> bool:
    """Append `markdown`, which is the text of `entry`, and flush it to disk. Return False if it is a duplicate.

    Existing bytes are never rewritten. Raises a DbmcpError, with the file unchanged, if it is full or not writable.
    """
    with _open_locked(path) as file:
        file.seek(0)
        content = file.read(MAX_FILE_BYTES + 1)
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ConfigurationError("Not remembered: the memory file is UTF-16. A person should save it as UTF-8.")
        text = content.decode(errors="replace")
        if any(map(entry.is_repeated_in, parse_markdown(text, path, is_reviewed=False).sections)):
            return False
        addition = _build_separator(text, path) + markdown
        data = addition.replace("\n", "\r\n" if "\r\n" in text else "\n").encode()
        if len(content) + len(data) > MAX_FILE_BYTES:
            raise RequestError(
                f"Not remembered: the memory file would exceed {MAX_FILE_BYTES:,} bytes. "
                "A person should move entries to the notes, or delete some."
            )
        raise_if_cancelled()
        if not dry_run:
            _write_all_or_nothing(file, data)
        return True


@contextmanager
def _open_locked(path: Path) -> Iterator[FileIO]:
    timeout = max(0, min(LOCK_TIMEOUT_SECONDS, get_remaining_seconds() - 0.5))
    try:
        path = path.resolve()  # every link to the file must use the same lock
        if path.exists() and not path.is_file():
            raise ConfigurationError("Not remembered: the memory setting must name a regular file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock", timeout), path.open("a+b", buffering=0) as file:
            yield file
    except Timeout:
        raise RequestError("Not remembered: another process has locked the memory file. Try again.") from None
    except OSError as error:
        raise ConfigurationError(f"Not remembered: cannot write the memory file: {error.strerror}.") from None


def _build_separator(text: str, path: Path) -> str:
    """Return what must follow `text` so that a heading starts a section. A crash or an edit can leave a block open."""
    if not text:
        return ""
    line_break = "" if text.endswith("\n") else "\n"
    for terminator in ("", "```\n", "~~~\n", "````\n", "-->\n"):
        separator = f"{line_break}{terminator}\n"
        if parse_markdown(f"{text}{separator}## probe", path, is_reviewed=False).sections[-1].source == "## probe":
            return separator
    raise ConfigurationError(
        "Not remembered: the memory file ends inside a code or HTML block. A person should close it."
    )


def _write_all_or_nothing(file: FileIO, data: bytes) -> None:
    size = file.seek(0, os.SEEK_END)
    try:
        while data:
            data = data[file.write(data) :]
        os.fsync(file.fileno())
    except OSError:
        file.truncate(size)
        raise
