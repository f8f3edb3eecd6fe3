"""The server's version, variant and variables, read at login, and the session settings derived from them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from dbmcp.errors import RequestError
from dbmcp.model.rows import MAX_VALUE_BYTES

VARIABLES_SQL = """SHOW SESSION VARIABLES WHERE variable_name IN (
    'version', 'hostname', 'port', 'server_id', 'server_uuid', 'sql_mode', 'time_zone', 'group_concat_max_len',
    'max_execution_time', 'max_statement_time', 'transaction_read_only', 'information_schema_stats_expiry',
    'lower_case_table_names', 'partial_revokes', 'cte_max_recursion_depth', 'max_recursive_iterations')"""
# ProxySQL answers exactly this text itself, and passes any other to a backend.
VERSION_COMMENT_SQL = "select @@version_comment limit 1"
# The highest sql_select_limit that Vitess can parse. MySQL treats only 2^64-1 as unlimited.
MAX_SIGNED_ROW_LIMIT = 2**63 - 1
# The guard's parsing and the returned values are correct only with these settings. All others are optional.
REQUIRED_SETTINGS = frozenset({"sql_mode", "autocommit", "time_zone"})

_MIN_MYSQL_VERSION, _MIN_MARIADB_VERSION = (5, 7), (10, 11)
# The default of 1,000 iterations is too low for a series of three years of days. A non-default limit is preserved.
_RECURSION_LIMIT_VARIABLES = ("cte_max_recursion_depth", "max_recursive_iterations")  # MySQL's, MariaDB's
_MAX_RECURSION_DEPTH = 100_000
# Maps a substring of the version or version comment to the product that it identifies.
_VARIANTS = {"tidb": "TiDB", "vitess": "Vitess", "planetscale": "Vitess", "proxysql": "ProxySQL"}

# With these modes, the server would parse SQL differently from the guard. @@sql_mode also lists the components of a
# combination mode such as ANSI, so the harmless components are preserved.
_GRAMMAR_CHANGING_MODES = frozenset(
    {"ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "EMPTY_STRING_IS_NULL"}
    | {"ANSI", "DB2", "MAXDB", "MSSQL", "ORACLE", "POSTGRESQL", "MYSQL323", "MYSQL40"}
)


class ServerInfo:
    """The properties of a connected server."""

    def __init__(self, variables: Mapping[str, str], banner: str) -> None:
        """`banner` is the handshake version and the version comment, in which proxies identify themselves."""
        self.variables = variables
        self.is_mariadb = "mariadb" in variables["version"].lower()
        self.version = tuple(int(part) for part in re.findall(r"\d+", variables["version"])[:3])
        description = f"{variables['version']} {banner}".lower()
        self.variant = next((variant for name, variant in _VARIANTS.items() if name in description), "")
        self.product = f"{'MariaDB' if self.is_mariadb else 'MySQL'} {'.'.join(map(str, self.version))}"
        if self.variant:
            self.product += f" ({self.variant})"
        self.identity = [variables.get(name) for name in ("hostname", "port", "server_id", "server_uuid")]
        self.sql_modes = variables.get("sql_mode", "").split(",")
        mariadb_timeout_seconds = float(variables.get("max_statement_time", 0))
        mysql_timeout_seconds = int(variables.get("max_execution_time", 0)) / 1000
        self.max_statement_seconds = mariadb_timeout_seconds or mysql_timeout_seconds or math.inf
        self._read_only_variable = "transaction_read_only" if "transaction_read_only" in variables else "tx_read_only"
        self.skipped_settings: set[str] = set()  # Session adds those that the server rejects at login.
        if self.variant == "TiDB":
            self.skipped_settings = {self._read_only_variable}
        elif self.variant == "ProxySQL":
            # Setting a variable that ProxySQL does not track locks the session to one host group.
            self.skipped_settings = {*_RECURSION_LIMIT_VARIABLES, "information_schema_stats_expiry"}

    @property
    def enforces_read_only(self) -> bool:
        return self.variant != "Vitess" and self._read_only_variable not in self.skipped_settings

    @property
    def version_warning(self) -> str:
        """A warning that the server's version is unsupported, or "" if it is supported."""
        if self.version >= (_MIN_MARIADB_VERSION if self.is_mariadb else _MIN_MYSQL_VERSION):
            return ""
        return f"dbmcp supports MySQL 5.7, MariaDB 10.11 and later, and this server is {self.product}"

    def is_mysql_at_least(self, *version: int) -> bool:
        """Return whether the server is MySQL, not MariaDB, of `version` or later."""
        return not self.is_mariadb and self.version >= version

    def build_session_settings(
        self, timeout_seconds: float, lock_timeout_seconds: float, read_only: bool
    ) -> dict[str, str | int]:
        """Return the session variables to set, each with its value as SQL."""
        variables = self.variables
        settings: dict[str, str | int] = {
            "sql_mode": f"'{','.join(mode for mode in self.sql_modes if mode not in _GRAMMAR_CHANGING_MODES)}'",
            # A server-wide limit would truncate results silently.
            "sql_select_limit": MAX_SIGNED_ROW_LIMIT if self.variant == "Vitess" else 2**64 - 1,
            "group_concat_max_len": max(MAX_VALUE_BYTES + 1, int(variables.get("group_concat_max_len", 0))),
            self._read_only_variable: int(read_only),
            # With autocommit, a read releases its locks when it ends. Without it, a write persists only after COMMIT.
            "autocommit": int(read_only),
            "lock_wait_timeout": math.ceil(lock_timeout_seconds),
        }
        settings |= {name: _MAX_RECURSION_DEPTH for name in _RECURSION_LIMIT_VARIABLES if variables.get(name) == "1000"}
        if "information_schema_stats_expiry" in variables:
            settings["information_schema_stats_expiry"] = 0  # Otherwise row estimates are up to a day old.
        if "max_statement_time" in variables:
            settings["max_statement_time"] = f"{timeout_seconds:f}"
        elif "max_execution_time" in variables:
            settings["max_execution_time"] = math.ceil(timeout_seconds * 1000)
        return {name: value for name, value in settings.items() if name not in self.skipped_settings}


def read_server_info(fetch_text: Callable[[str], Sequence[Sequence[str]]], handshake_version: str) -> ServerInfo:
    """Return the ServerInfo of a new session, from its variables and version comment."""
    variables = {name.lower(): value for name, value in fetch_text(VARIABLES_SQL)}
    if "version" not in variables:  # It is the last row, so a global sql_select_limit truncated the result.
        fetch_text(f"SET sql_select_limit = {MAX_SIGNED_ROW_LIMIT}")
        variables = {name.lower(): value for name, value in fetch_text(VARIABLES_SQL)}
    banner = handshake_version
    with suppress(RequestError):
        banner += "".join(comment for (comment,) in fetch_text(VERSION_COMMENT_SQL))
    return ServerInfo({"version": handshake_version, "time_zone": "SYSTEM"} | variables, banner)
