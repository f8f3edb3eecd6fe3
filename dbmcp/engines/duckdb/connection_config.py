"""Recognizes the targets of the DuckDB engine, and converts one to a path. It does not import the driver."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from dbmcp.config.settings import expand_home_directory
from dbmcp.engines.common.file_header import has_file_header
from dbmcp.engines.duckdb.files.formats import is_data_file
from dbmcp.errors import ConfigurationError

_DATABASE_SUFFIXES = (".duckdb", ".ddb")
_MAGIC_BYTES = b"DUCK"
_MAGIC_BYTES_OFFSET = 8  # after the header's checksum
_URL_PREFIX = re.compile(r"(?:jdbc:)?duckdb:(///?)?", re.IGNORECASE)
# The file is always opened read-only.
_IGNORED_URL_PARAMETERS = ("access_mode", "read_only")


def is_supported_path(target: str) -> bool:
    """Return whether the plain path `target` names a DuckDB database, a data file or a directory."""
    path = expand_home_directory(target)
    return bool(target) and (os.path.isdir(path) or is_data_file(path) or is_database_file(path))  # noqa: PTH112 (Path.is_dir can raise)


def is_database_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a DuckDB database, or is a file that starts like one."""
    if path.suffix.lower() in _DATABASE_SUFFIXES:
        return not os.path.isdir(path)  # noqa: PTH112
    return has_file_header(path, _MAGIC_BYTES, _MAGIC_BYTES_OFFSET)


def parse_target_path(target: str) -> Path:
    """Return the absolute path that `target`, a path or a duckdb:// URL, names. The file need not exist yet.

    Raise ConfigurationError if `target` is invalid.
    """
    prefix = _URL_PREFIX.match(target)
    text, _, query_string = target[prefix.end() :].partition("?") if prefix else (target, "", "")
    if not text or text.startswith((":memory:", "md:", "motherduck:")):
        raise ConfigurationError("Give the path of a local DuckDB file, a data file or a directory.")
    for parameter, _ in parse_qsl(query_string):
        if parameter not in _IGNORED_URL_PARAMETERS:
            raise ConfigurationError(f"The URL parameter {parameter} is not supported for DuckDB. Remove it.")
    candidates = [text, unquote(text)] if prefix else [text]
    # `duckdb:///a.duckdb` is relative in SQLAlchemy, but users also write it for an absolute path.
    if prefix and prefix[1] == "///":
        candidates += [f"/{candidate}" for candidate in candidates]
    paths = [expand_home_directory(candidate).absolute() for candidate in candidates]
    return next(filter(os.path.exists, paths), paths[0])
