"""Reads the default options of the mysql client: ~/.my.cnf and the MYSQL_* variables."""

import os
import re
from pathlib import Path

from dbmcp.errors import ConfigurationError

_CLIENT_GROUPS = {"client", "mysql", "client-server", "client-mariadb", "mariadb-client"}
# The variables that the mysql client defines come last, so they take precedence.
_ENVIRONMENT_VARIABLES = {
    "host": ("MYSQL_HOST",),
    "port": ("MYSQL_PORT", "MYSQL_TCP_PORT"),
    "socket": ("MYSQL_SOCKET", "MYSQL_UNIX_PORT"),
    "user": ("MYSQL_USERNAME", "MYSQL_USER"),
    "password": ("MYSQL_PASS", "MYSQL_PASSWORD", "MYSQL_PWD"),
    "database": ("MYSQL_DB", "MYSQL_DATABASE"),
}
# `[loose-]name [= value] [# comment]`. The groups are the name, the quote, a quoted value and an unquoted value.
_OPTION_LINE = re.compile(r"""(?:loose[-_])?([\w-]+)\s*(?:=\s*(?:(["'])((?:\\.|.)*?)\2|([^#]*?)))?\s*(?:#.*)?""")
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
_MAX_INCLUDE_DEPTH = 10


def read_environment_options() -> dict[str, str]:
    """Return the connection options that the non-empty MYSQL_* variables set."""
    variables = {name: value for name, value in os.environ.items() if value}
    options = {name.removeprefix("MYSQL_"): value for name, value in variables.items() if name.startswith("MYSQL_SSL")}
    for option, names in _ENVIRONMENT_VARIABLES.items():
        for name in names:
            if name in variables:
                options[option] = variables[name]
    return options


def read_user_option_file() -> dict[str, str]:
    """Return the client options in ~/.my.cnf, if it exists. Raise ConfigurationError if it is unreadable."""
    return _parse_option_file(Path("~/.my.cnf").expanduser(), depth=0)


def _parse_option_file(path: Path, depth: int) -> dict[str, str]:
    """Return the client options in `path`. configparser lacks its quoting, trailing comments and !include."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        return {}
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise ConfigurationError(f"Cannot read {path}: {reason}.") from None
    options: dict[str, str] = {}
    group = ""
    for line in map(str.strip, lines):
        if (include := re.fullmatch(r"!include(dir)?\s+(.+)", line)) and depth < _MAX_INCLUDE_DEPTH:
            include_path = path.parent / include[2]
            is_directory = bool(include[1])
            included_files = sorted(include_path.glob("*.cnf")) if is_directory else [include_path]
            for included_file in included_files:
                options |= _parse_option_file(included_file, depth + 1)
        elif line.startswith("["):
            group = line[1:].partition("]")[0].strip().lower()
        elif group in _CLIENT_GROUPS and (option := _OPTION_LINE.fullmatch(line)):
            value = option[3] or option[4] or ""
            options[option[1]] = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), value)
    return options
