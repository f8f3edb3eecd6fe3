"""Recognizes a database file by its magic bytes."""

import os
from pathlib import Path


def has_file_header(path: Path, magic_bytes: bytes, offset: int = 0) -> bool:
    """Return whether `path` is a readable regular file that has `magic_bytes` at `offset`."""
    if not os.path.isfile(path):  # noqa: PTH113 (opening a named pipe would block)
        return False
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(len(magic_bytes)) == magic_bytes
    except OSError:
        return False
