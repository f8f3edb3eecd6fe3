"""HealthContext: the server variables and instrumentation state that several health checks share."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dbmcp import number_format
from dbmcp.engines.common.health.runner import format_skip_reason
from dbmcp.engines.common.health.statements import StatementInspector
from dbmcp.engines.mysql.dialect.guard_rules import GUARD_RULES
from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Catalog

_STATUS_SQL = """SHOW GLOBAL STATUS WHERE variable_name IN (
    'Uptime', 'Threads_connected', 'Innodb_buffer_pool_reads', 'Innodb_buffer_pool_read_requests')"""
_VARIABLES_SQL = """SHOW GLOBAL VARIABLES WHERE variable_name IN (
    'max_connections', 'innodb_buffer_pool_size', 'innodb_page_size', 'performance_schema')"""
_SCHEMAS_SQL = "SELECT schema_name FROM information_schema.schemata"
_DISABLED_INSTRUMENTS_SQL = """SELECT name FROM performance_schema.setup_consumers WHERE enabled = 'NO'
    UNION ALL SELECT name FROM performance_schema.setup_instruments
    WHERE name IN ('wait/io/table/sql/handler', 'statement/sql/select') AND 'NO' IN (enabled, timed)"""


class HealthContext:
    """Server state that is read once, before the health checks run."""

    def __init__(self, session: Session, catalog: Catalog) -> None:
        self.catalog = catalog
        # The list must not be empty, because `IN ()` is a syntax error.
        self.schemas = sorted({name.schema for name in catalog.tables} or {session.config.database})
        self._variables: dict[str, str] = {}
        for sql in (_STATUS_SQL, _VARIABLES_SQL):
            with suppress(RequestError):  # Only the checks that need a missing variable are then skipped.
                self._variables |= {name.lower(): value for name, value in session.fetch_text_rows(sql)}
        is_instrumented = self._variables.get("performance_schema") == "ON"
        other_schemas = [(name, "") for (name,) in session.fetch_text_rows(_SCHEMAS_SQL) if name not in self.schemas]
        self.statements = StatementInspector(catalog, GUARD_RULES.lexical_rules, "`", other_schemas)
        # Matches a qualifier that names an exposed schema, as in `shop.orders`.
        self._schema_reference_pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, self.schemas))})`? ?\.")
        self.uptime_seconds = int(self._variables.get("uptime", 0))
        self.server_start_description = "the start"
        if self.uptime_seconds:
            start_time = datetime.now(UTC) - timedelta(seconds=self.uptime_seconds)
            self.server_start_description += (
                f", {start_time:%Y-%m-%d %H:%M} UTC ({number_format.format_duration(self.uptime_seconds)})"
            )
        self._disabled_instruments: set[str] = set()
        self._instrumentation_skip_reason = "" if is_instrumented else "performance_schema is off"
        try:
            if is_instrumented:
                self._disabled_instruments = {name for (name,) in session.fetch_text_rows(_DISABLED_INSTRUMENTS_SQL)}
        except RequestError as error:
            self._instrumentation_skip_reason = format_privilege_skip_reason(error, "SELECT ON performance_schema.*")

    def get_integer_variable(self, name: str) -> int:
        """Return a global status or system variable. Raise RequestError if it is absent, as InnoDB's are on TiDB."""
        if name not in self._variables:
            raise RequestError(f"the server does not report {name}")
        return int(self._variables[name])

    def get_instrumentation_skip_reason(self, *required_instruments: str) -> str:
        """Return why performance_schema is incomplete for `required_instruments`, or "" if it is complete."""
        if self._instrumentation_skip_reason:
            return self._instrumentation_skip_reason
        disabled_names = self._disabled_instruments.intersection({"global_instrumentation", *required_instruments})
        return f"{min(disabled_names)} is off in performance_schema" if disabled_names else ""

    def is_statement_in_scope(self, database: str, sql: str) -> bool:
        """Return whether `sql`, run with the default schema `database`, uses an exposed schema."""
        return database in self.schemas or bool(self._schema_reference_pattern.search(sql))


def format_privilege_skip_reason(error: RequestError, privilege: str) -> str:
    """Return the skip reason for `error`, which names the missing `privilege` if access was denied."""
    return f"takes GRANT {privilege}" if "denied" in str(error) else format_skip_reason(error)
