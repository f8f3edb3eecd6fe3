"""Converts a SQLite target, which is a path or a URL, to the path of the database file."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from dbmcp.errors import ConfigurationError

_URL_PREFIX = re.compile(r"(?:jdbc:)?(sqlite3?(?:\+\w+)?|file):(///?)?", re.IGNORECASE)
_CONNECTION_STRING = re.compile(r"\w://|(?:password|pwd)\s*=|^[^/\\:]+:(?![/\\]).*@|^mysql .* -p", re.IGNORECASE)
# These only control how the file is opened, locked and cached. The engine decides that, and results do not change.
_IGNORED_URL_PARAMETERS = {
    "mode",
    "cache",
    "uri",
    "immutable",
    "nolock",
    "timeout",
    "check_same_thread",
    "connection_limit",
}


def parse_database_path(target: str) -> Path:
    """Return the absolute path that `target` names. Raise ConfigurationError if `target` is invalid.

    The file need not exist yet: each call reports that it is missing until it does.
    """
    prefix = _URL_PREFIX.match(target)
    text = target[prefix.end() :] if prefix else target
    if text.partition("?")[0] in ("", ":memory:"):
        raise ConfigurationError("Give the path of a SQLite file, or try `dbmcp-sqlite --demo`.")
    if not prefix:
        # Reject a connection string here, because later messages quote the path and would expose its password.
        if _CONNECTION_STRING.search(text) and not os.path.isfile(_resolve_absolute_path(text)):  # noqa: PTH113
            raise ConfigurationError(
                "The target is neither a file nor a URL. Write scheme://user:password@host:port/database, "
                "with nothing before it."
            )
        return _resolve_absolute_path(text)
    encoded_path, _, query_string = text.partition("?")
    # `sqlite:///a.db` is relative in SQLAlchemy and `file:///a.db` is absolute. Users confuse them, so try both.
    is_ambiguous = prefix[2] == "///" and not re.match(r"[A-Za-z]:|/|~", text)
    roots = ["", "/"] if is_ambiguous else [""]
    if prefix[1].lower() == "file":
        roots.reverse()
    for root in roots:
        for path_text in (text, unquote(text)):
            path = _resolve_absolute_path(root + path_text)
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises without access to the directory)
                return path
    for parameter, _ in parse_qsl(query_string):
        if parameter not in _IGNORED_URL_PARAMETERS:
            raise ConfigurationError(f"The URL parameter {parameter} is not supported for SQLite. Remove it.")
    candidate_paths = [_resolve_absolute_path(root + unquote(encoded_path)) for root in roots]
    return next(filter(os.path.isfile, candidate_paths), candidate_paths[0])


def _resolve_absolute_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path.expanduser raises on `~name.db`)
