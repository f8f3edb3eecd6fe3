"""The list of engines, and the selection of one for a target. An engine's package is imported on first use."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dbmcp.config.settings import Settings, expand_home_directory, has_credentials
from dbmcp.engines.common.file_header import has_file_header
from dbmcp.engines.protocols import Engine, ScratchDatabase
from dbmcp.errors import ConfigurationError
lazy from dbmcp.engines.duckdb import create as create_duckdb_engine
lazy from dbmcp.engines.duckdb import create_scratch_database as create_duckdb_scratch_database
lazy from dbmcp.engines.duckdb.connection_config import is_supported_path, parse_target_path
lazy from dbmcp.engines.mysql import create as create_mysql_engine
lazy from dbmcp.engines.postgres import create as create_postgres_engine
lazy from dbmcp.engines.sqlite import create as create_sqlite_engine
lazy from dbmcp.engines.sqlite.connection_config import parse_database_path
lazy from dbmcp.engines.trino import create as create_trino_engine


@dataclass(frozen=True, slots=True)
class EngineEntry:
    """What is known about an engine before its package is imported."""

    name: str
    schemes: tuple[str, ...]  # URL schemes; error messages show the first
    create: Callable[[str, Settings], Engine]  # takes the target, and does not connect
    parse_path: Callable[[str], Path] | None = None  # only for an engine whose target is a local file
    file_header: bytes | None = None  # a file that starts with this is for this engine, whatever its name
    accepts_path: Callable[[str], bool] | None = None  # whether a plain path is for this engine, not the default one
    serves_data_files: bool = False  # a table can be a file, so an unreadable one is a fault of the set-up
    keyword_pattern: str | None = None  # matches the start of a connection string that is not a URL
    variable_pattern: str | None = None  # matches the names of the environment variables that the engine reads


# The lambdas defer the lazy imports until they are called.
ENGINES = [
    EngineEntry(
        "sqlite",
        ("sqlite", "sqlite3", "file"),
        lambda target, settings: create_sqlite_engine(target, settings),
        parse_path=lambda target: parse_database_path(target),
        file_header=b"SQLite format 3\0",
    ),
    EngineEntry(
        "postgres",
        ("postgresql", "postgres"),
        lambda target, settings: create_postgres_engine(target, settings),
        keyword_pattern=r"(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=",
        variable_pattern=r"PG[A-Z]+",
    ),
    EngineEntry(
        "mysql",
        ("mysql", "mariadb", "mysql2"),
        lambda target, settings: create_mysql_engine(target, settings),
        variable_pattern=r"MYSQL_\w+",
    ),
    EngineEntry("trino", ("trino",), lambda target, settings: create_trino_engine(target, settings)),
    EngineEntry(
        "duckdb",
        ("duckdb",),
        lambda target, settings: create_duckdb_engine(target, settings),
        parse_path=lambda target: parse_target_path(target),
        accepts_path=lambda target: is_supported_path(target),
        serves_data_files=True,
    ),
]
DEFAULT_ENGINE = ENGINES[0]  # for a plain path that no other engine accepts

# A suffix that only names a SQLAlchemy driver. Any other, such as +ssh, changes how to connect.
_DRIVER_SUFFIXES = frozenset(
    "pysqlite aiosqlite apsw psycopg psycopg2 psycopg3 psycopg2cffi psycopg_async asyncpg aiopg pg8000 pygresql "
    "pymysql mysqldb mysqlclient mysqlconnector mariadbconnector aiomysql asyncmy cymysql pyodbc".split()
)

_SCHEME = re.compile(r"(?:jdbc:)?([a-z][\w.+-]+)://|jdbc:([a-z]+):", re.IGNORECASE)
_URL_WITH_CREDENTIALS = re.compile(r"[^/]*//[^/:]*:(?![/\\]).*@", re.DOTALL)
# Matches a password after a wrong separator, as in `host;password=x`. An engine would parse it as part of a host, user
# or database name, which its errors quote.
_MISPLACED_PASSWORD = re.compile(r"(?:[;,]|^[^?]*&|\?.*\?)\s*(?:passw(?:or)?d|pwd)\s*=", re.IGNORECASE)
_PARAMETER_AFTER_PASSWORD = re.compile(r"(?:passw(?:or)?d|pwd|token)=[^&]*&([^&=]{1,40})", re.IGNORECASE)
_UNEXPANDED_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)[^}]*\}|^\$(\w+)$|^%(\w+)%$")


def create_engine(target: str, settings: Settings, engine_name: str | None = None) -> Engine:
    """Return the engine for `target`, without connecting. Raises ConfigurationError if `target` is invalid.

    `engine_name` is given by a command that serves one engine, and allows an empty target.
    """
    target = strip_target_quotes(target)
    if unexpanded := _UNEXPANDED_VARIABLE.search(target):
        variable = unexpanded[unexpanded.lastindex or 0]
        raise ConfigurationError(f"The variable {variable} is not set. Set it where the host starts this server.")
    url_entry = _detect_engine(target)
    entry = _get_engine_by_name(engine_name) if engine_name else get_engine_entry(target)
    is_plain_path = entry.parse_path is not None and not url_entry
    detected_entry = _detect_engine_by_path(target) if is_plain_path else url_entry
    if detected_entry and detected_entry is not entry:
        raise ConfigurationError(
            f"This is a {detected_entry.name} target, not a {entry.name} one. Use `dbmcp serve`, which takes any."
        )
    has_credentials_in_path = is_plain_path and has_credentials(target) and not os.path.exists(target)  # noqa: PTH110
    if has_credentials_in_path or _MISPLACED_PASSWORD.search(target):
        raise ConfigurationError(
            "The target looks like a login, but is not a valid URL. Write scheme://user:password@host:port/database."
        )
    try:
        return entry.create(target, settings)
    except ConfigurationError as error:
        parameter = _PARAMETER_AFTER_PASSWORD.search(target)
        if parameter and re.search(f"parameter '?{re.escape(parameter[1])}", str(error)):
            raise ConfigurationError(
                "The URL parameter after the password is not supported. Remove it, or write & in the password as %26."
            ) from None
        raise


def create_scratch_database() -> ScratchDatabase:
    """Return an empty database for the inputs of `combine`. Raises ConfigurationError if its driver is missing."""
    return create_duckdb_scratch_database()


def get_engine_entry(target: str) -> EngineEntry:
    """Return the entry of the engine that serves `target`. Raises ConfigurationError for an unsupported scheme."""
    return _detect_engine(target) or _detect_engine_by_path(target) or DEFAULT_ENGINE


def is_engine_variable(name: str) -> bool:
    """Return whether any engine reads the environment variable `name`."""
    return any(entry.variable_pattern and re.fullmatch(entry.variable_pattern, name) for entry in ENGINES)


def strip_target_quotes(target: str) -> str:
    """Return `target` without enclosing quotes, which remain when a URL is copied from a .env file into JSON."""
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", target.strip())


def _get_engine_by_name(name: str) -> EngineEntry:
    return {entry.name: entry for entry in ENGINES}[name]


def _detect_engine_by_path(target: str) -> EngineEntry | None:
    for entry in ENGINES:
        if entry.file_header and has_file_header(expand_home_directory(target), entry.file_header):
            return entry
        if entry.accepts_path and entry.accepts_path(target):
            return entry
    return None


def _detect_engine(target: str) -> EngineEntry | None:
    """Return the engine that the scheme or the keywords of `target` name, or None for a plain path."""
    for entry in ENGINES:
        if entry.keyword_pattern and re.match(entry.keyword_pattern, target):
            return entry
    if not (match := _SCHEME.match(target)):
        return None
    scheme, _, suffix = (match[1] or match[2]).lower().partition("+")
    for entry in ENGINES:
        if scheme not in entry.schemes:
            continue
        if suffix and suffix not in _DRIVER_SUFFIXES:
            advice = "Use the ssh setting (--ssh), and give" if "ssh" in suffix else "Give"
            raise ConfigurationError(f"The scheme suffix +{suffix} is not supported. {advice} a {scheme}:// URL.")
        if entry.parse_path and _URL_WITH_CREDENTIALS.match(target):  # later messages would quote it as a path
            raise ConfigurationError(f"A {scheme}:// URL takes no user or password. Give the path of the file.")
        return entry
    if scheme == "redshift":
        raise ConfigurationError("Amazon Redshift is not supported.")
    supported_schemes = ", ".join(f"{entry.schemes[0]}://" for entry in ENGINES)
    raise ConfigurationError(
        f"No engine for {scheme}://. Give the path of a file, or a URL that starts with {supported_schemes}."
    )
