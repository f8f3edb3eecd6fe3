"""The server settings applied in each transaction. They are local, because a pooler does not keep session settings."""

import math
from dataclasses import dataclass

from dbmcp.engines.postgres.protocol import ListSink, Pipeline, PipelineResult, build_statement_messages
from dbmcp.errors import DatabaseUnavailableError
lazy from dbmcp.engines.postgres.timezone import list_zone_aliases

TEMP_FILE_LIMIT = "1GB"

# The server, the database and the role can each change these. A URL's `options` may too.
_DEFAULT_SETTINGS = {"intervalstyle": "postgres", "quote_all_identifiers": "off", "client_min_messages": "notice"}
# The guard and the date and bytea parsers depend on the first three. The others could round values or omit rows.
_FORCED_SETTINGS = {
    "standard_conforming_strings": "on",
    "DateStyle": "ISO",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "gin_fuzzy_search_limit": "0",
}
_FIRST_VERSION_WITH_PARAMETER_GRANTS = 15
_SESSION_INFO_SQL = """
SELECT pg_catalog.current_setting('search_path'),
    extract(epoch FROM pg_catalog.current_setting('statement_timeout')::interval) * 1000,
    pg_catalog.current_setting('temp_file_limit') = '-1' AND {may_set_temp_file_limit},
    pg_catalog.has_function_privilege('pg_catalog.pg_backend_pid()', 'EXECUTE')
"""
_GEOMETRY_TYPES_SQL = "SELECT oid FROM pg_catalog.pg_type WHERE typname IN ('geometry', 'geography') AND typtype = 'b'"


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """The session properties that a connection reads after login."""

    settings_command: bytes = b""  # protocol messages that apply the settings to the current transaction
    statement_timeout_ms: float = math.inf  # set by the administrator or in the URL
    should_limit_temp_files: bool = False  # there is no limit, and the account may set one
    may_get_backend_pid: bool = False
    geometry_oids: frozenset[int] = frozenset()


class TransactionSettings:
    """The setting values that all connections of an engine share."""

    def __init__(self, url_settings: dict[str, str], timezone: str | None) -> None:
        self._values = _DEFAULT_SETTINGS | url_settings | _FORCED_SETTINGS
        if timezone:
            self._values["timezone"] = timezone

    async def inspect_session(self, pipeline: Pipeline, major_version: int) -> SessionInfo:
        """Test the settings on a new connection and return its SessionInfo.

        Raise DatabaseUnavailableError if the server rejects a setting.
        """
        if pipeline.is_sql_ascii:
            # Otherwise the server fails a statement at the first byte that is not valid UTF-8.
            self._values["client_encoding"] = "SQL_ASCII"
        may_set_sql = "pg_catalog.current_setting('is_superuser') = 'on'"
        if major_version >= _FIRST_VERSION_WITH_PARAMETER_GRANTS:
            may_set_sql = "pg_catalog.has_parameter_privilege('temp_file_limit', 'SET')"
        queries = build_statement_messages(_SESSION_INFO_SQL.format(may_set_temp_file_limit=may_set_sql), describe=True)
        queries += build_statement_messages(_GEOMETRY_TYPES_SQL, describe=True)
        session_sink, geometry_sink = ListSink(), ListSink()
        result = await pipeline.execute_commands(
            _build_set_local_command(self._values) + queries, [session_sink, geometry_sink]
        )
        if _is_unknown_timezone_error(result) and await self._try_timezone_aliases(pipeline):
            result = await pipeline.execute_commands(
                _build_set_local_command(self._values) + queries, [session_sink, geometry_sink]
            )
        if result.error and not session_sink.rows:  # The query for geometry types is optional.
            raise DatabaseUnavailableError(f"PostgreSQL refused a setting of this connection: {result.error['M']}")

        [(search_path, timeout_ms, should_limit_temp_files, may_get_backend_pid)] = session_sink.rows
        # Every connection must resolve names as the cached catalog does, even after an ALTER ROLE or ALTER DATABASE.
        self._values.setdefault("search_path", search_path)
        return SessionInfo(
            _build_set_local_command(
                {name: value for name, value in self._values.items() if name != "statement_timeout"}
            ),
            round(float(timeout_ms)) or math.inf,
            should_limit_temp_files == "t",
            may_get_backend_pid == "t",
            frozenset(int(oid) for (oid,) in geometry_sink.rows),
        )

    async def _try_timezone_aliases(self, pipeline: Pipeline) -> bool:
        """Switch the timezone setting to a name that the server accepts, and return whether there is one."""
        zone = self._values["timezone"]
        # A concurrent login may have substituted `zone` already.
        for alias in (zone, *list_zone_aliases(zone)):
            if not (await pipeline.execute_commands(_build_set_local_command({"timezone": alias}), [])).error:
                self._values["timezone"] = alias
                return True
        return False


def _is_unknown_timezone_error(result: PipelineResult) -> bool:
    return result.error is not None and "TimeZone" in result.error["M"]


def _build_set_local_command(settings: dict[str, str]) -> bytes:
    calls = (f"pg_catalog.set_config(${number}, ${number + 1}, true)" for number in range(1, 2 * len(settings), 2))
    values: list[str] = []
    for name, value in settings.items():
        values += (name, value)
    return build_statement_messages(f"SELECT {', '.join(calls)}", values)
