"""Reads libpq's connection service file and password file."""

import os
import re
import sys
from pathlib import Path

from dbmcp.errors import ConfigurationError

_PASSWORD_LINE = re.compile(":".join([r"((?:\\.|[^\\:])*)"] * 5))  # host:port:database:user:password


def get_user_file_path(name: str, unix_path: str = "") -> Path:
    """Return the path at which libpq looks for the per-user file `name`. `unix_path` is relative to the home."""
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA", ""), "postgresql", name)
    return Path(os.path.expanduser("~"), unix_path or f".postgresql/{name}")  # noqa: PTH111 (raises without a home)


def read_service_parameters(service_name: str) -> dict[str, str]:
    """Return the parameters of `service_name`. Raise ConfigurationError if it is missing or a file is invalid."""
    paths = [Path(os.environ.get("PGSERVICEFILE") or get_user_file_path(".pg_service.conf", ".pg_service.conf"))]
    if directory := os.environ.get("PGSYSCONFDIR"):
        paths.append(Path(directory, "pg_service.conf"))
    for path in paths:
        try:
            lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
        except FileNotFoundError:
            continue
        except OSError, UnicodeError:
            raise ConfigurationError(f"Cannot read {path} as UTF-8 with [service] and key=value lines.") from None
        for index, line in enumerate(lines):
            if line.startswith(f"[{service_name}]"):
                return _parse_service_section(lines[index + 1 :], path)
    raise ConfigurationError(f"There is no service [{service_name}] in {' or '.join(map(str, paths))}.")


def _parse_service_section(lines: list[str], path: Path) -> dict[str, str]:
    """Return the parameters before the next section. As in libpq, the first value of a repeated key is used."""
    parameters: dict[str, str] = {}
    for line in lines:
        if line.startswith("["):
            break
        if not line or line.startswith(("#", ";")):
            continue
        key, separator, value = line.partition("=")
        if not separator:
            raise ConfigurationError(f"Cannot read {path} as UTF-8 with [service] and key=value lines.")
        parameters.setdefault(key.strip().lower(), value.strip())
    return parameters


def read_pgpass_password(passfile: str, host: str, port: int, database: str, user: str) -> tuple[str, str]:
    """Return (password, "") for the first matching entry, or ("", advice for the error message) if there is none."""
    path = Path(passfile).expanduser() if passfile else get_user_file_path("pgpass.conf", ".pgpass")
    try:
        if sys.platform != "win32" and path.stat().st_mode & 0o077:
            return "", f"{path} is ignored because others may read it: chmod 600 it"
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    except OSError:
        lines = []
    accepted_values = ({host, "localhost"} if host.startswith("/") else {host}, {str(port)}, {database}, {user})
    for entry in filter(None, map(_PASSWORD_LINE.match, lines)):
        *fields, password = (re.sub(r"\\(.)", r"\1", part) for part in entry.groups())
        if all(part == "*" or part in values for part, values in zip(fields, accepted_values, strict=True)):
            return password, ""
    return "", f"put one in the URL, PGPASSWORD or {path}"
