"""Identifies the stored and loadable functions among those that a statement calls."""

import math
import re
import time
from contextlib import suppress

from dbmcp.engines.common.pool import Pool
from dbmcp.engines.mysql.connection import Connection
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.guard import FunctionTrust

# Installing a loadable function requires an administrator and a library on the server, so the list rarely changes.
LOADABLE_CACHE_TTL_SECONDS = 60

_STORED_FUNCTIONS_SQL = """SELECT routine_schema, LOWER(routine_name) FROM information_schema.routines
    WHERE routine_type = 'FUNCTION' AND LOWER(routine_name) IN %s"""
_SYS_FORMATTERS = re.compile(r"(format|extract|list|version)_\w+|quote_identifier")
# This table also lists the functions of plug-ins and components, but exists only in MySQL 8 and later.
_MYSQL_LOADABLE_SQL = "SELECT udf_name FROM performance_schema.user_defined_functions"
_INSTALLED_FUNCTIONS_SQL = "SELECT name FROM mysql.func"
# MariaDB's only built-in functions that accept an alias after an argument.
_GEOMETRY_CONSTRUCTORS = re.compile(r"(multi)?(point|linestring|polygon)|geometrycollection")


class FunctionLookup:
    """Classifies function names, and caches which of them are loadable functions."""

    def __init__(self, pool: Pool[Connection]) -> None:
        self._pool = pool
        self._loadable_names: frozenset[str] | None = None  # None where the account may not list loadable functions
        self._probe_results: dict[str, bool] = {}
        self._cached_at = -math.inf

    async def get_trust_levels(self, names: frozenset[str], include_stored: bool) -> dict[str, FunctionTrust]:
        """Return VOLATILE for each loadable function in `names`, and USER_DEFINED for each stored function.

        Stored functions are looked up only if `include_stored` is true. Built-in functions are omitted.
        """
        loadable_names = await self._find_loadable_functions(names)
        trust_levels = {}
        if include_stored:
            stored_names = await self._pool.run_with_connection(
                lambda connection: connection.run_on_thread(lambda session: _find_stored_functions(session, names))
            )
            trust_levels = dict.fromkeys(stored_names, FunctionTrust.USER_DEFINED)
        return trust_levels | dict.fromkeys(loadable_names, FunctionTrust.VOLATILE)

    async def _find_loadable_functions(self, names: frozenset[str]) -> set[str]:
        if time.monotonic() - self._cached_at > LOADABLE_CACHE_TTL_SECONDS:
            self._loadable_names = await self._pool.run_with_connection(
                lambda connection: connection.run_on_thread(_list_loadable_functions)
            )
            self._probe_results = {}
            self._cached_at = time.monotonic()
        listed_names = self._loadable_names
        probe_results = self._probe_results
        loadable_names = {name for name in names if listed_names and name in listed_names}
        # The server ignores accents in a function name, so a non-ASCII name must be probed.
        names_to_probe = {name for name in names if listed_names is None or not name.isascii()}
        if new_names := names_to_probe - probe_results.keys():

            def probe_names(session: Session) -> dict[str, bool]:
                return {name: is_loadable_function(session, name) for name in new_names}

            probe_results |= await self._pool.run_with_connection(
                lambda connection: connection.run_on_thread(probe_names)
            )
        return loadable_names | {name for name in names_to_probe if probe_results[name]}


def is_loadable_function(session: Session, name: str) -> bool:
    """Return whether `name` is a loadable function. The check needs no privilege and does not call the function.

    The parser accepts `f(argument AS alias)` only for a loadable function. The server then goes on to look up the
    argument, a column that does not exist.
    """
    if _GEOMETRY_CONSTRUCTORS.fullmatch(name):
        return False
    try:
        session.fetch_rows(f"SELECT `{name.replace('`', '``')}`(dbmcp_function_probe AS a)")
    except RequestError as error:
        return error.kind is SqlErrorKind.UNKNOWN_COLUMN
    return False


def _list_loadable_functions(session: Session) -> frozenset[str] | None:
    sql = _MYSQL_LOADABLE_SQL if session.server.is_mysql_at_least(8) else _INSTALLED_FUNCTIONS_SQL
    with suppress(RequestError):  # The account may not read it.
        return frozenset(name.lower() for (name,) in session.fetch_text_rows(sql))
    return None


def _find_stored_functions(session: Session, names: frozenset[str]) -> frozenset[str]:
    rows = session.fetch_text_rows(_STORED_FUNCTIONS_SQL, names)
    stored_names = {name for schema, name in rows if not (schema == "sys" and _SYS_FORMATTERS.fullmatch(name))}
    if not stored_names:
        return frozenset()
    # The server ignores accents in a function name, so the statement may spell a stored function differently.
    possible_matches = {name for name in names if not (name.isascii() and stored_names <= names)}
    return frozenset(stored_names | possible_matches)
