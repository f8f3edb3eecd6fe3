"""The single entry point to an engine: validates SQL, runs it under the limits, and filters out hidden data."""

import copy
import math
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from sqlglot import exp

from dbmcp import audit, guard
from dbmcp.catalog_view import CatalogView
from dbmcp.config.settings import Settings
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.dialect.claims import ClaimsGuardRules
from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.engines.protocols import (
    SupportsArrowStreams,
    SupportsFunctionLookup,
    SupportsHealthChecks,
    SupportsHypotheticalIndexes,
    SupportsStatementStatistics,
    SupportsStatistics,
    SupportsWrites,
    Transaction,
)
from dbmcp.errors import CallTimeoutError, PolicyError, RequestError, UnsupportedFeatureError
from dbmcp.guard import FunctionTrust, ParameterValue, ParsedSql, Policy, Statement, StatementEffect
from dbmcp.guard.caller_isolation import build_isolating_rules, refuse_claim_setting_functions
from dbmcp.guard.session_sql import (
    SessionSqlColumns,
    find_session_sql_references,
    find_session_sql_views,
    format_relation_name,
    redact_session_sql,
)
from dbmcp.model.catalog import Catalog, Table, TableKind, TableName
from dbmcp.model.pseudonyms import MASK_KEY
from dbmcp.model.rows import QueryResult, ResultColumn, Row, RowSink
from dbmcp.model.statistics import ColumnStatistics, get_row_estimate
from dbmcp.result_collector import ResultCollector
from dbmcp.shared_engine import SharedEngine
from dbmcp.worker import run_in_worker
lazy from dbmcp.dialect.index_capabilities import ProposedIndex
lazy from dbmcp.guard.hiding.report_filter import redact_health_check, redact_plan
lazy from dbmcp.model.health import Account, HealthCheckResult
lazy from dbmcp.model.plans import Plan

READ_EFFECTS = frozenset({StatementEffect.READ})
MAX_INTERNAL_RESULT_BYTES = 4_000_000
CATALOG_MAX_AGE_SECONDS = 60.0  # for a catalog that is optional to a query
CATALOG_RETRY_SECONDS = 10 * CATALOG_MAX_AGE_SECONDS
OPTIONAL_CATALOG_TIMEOUT_SECONDS = 5.0
LONG_SQL_CHARACTERS = 4_000  # longer SQL is parsed on a worker thread, so that it does not block other calls


class RestrictedPeer(NamedTuple):
    """A database that reads the same notes as another Database, and of which the caller lacks some or all."""

    server_database: Database  # no role narrows it
    caller_database: Database | None  # None if the caller's role leaves it out


class Database:
    """One policy over a shared engine. Several, with different `hide` and `mask` lists, may share its connections."""

    def __init__(
        self,
        name: str,
        shared_engine: SharedEngine,
        settings: Settings,
        description: str = "",
        is_confined: bool = False,
    ) -> None:
        engine = shared_engine.engine
        self.name = name
        self.description = description
        self.settings = settings
        self.dialect = engine.dialect
        self.shared_engine = shared_engine
        self.scope = ""  # the role or person that owns the exports and memory entries; empty for a local user
        self.is_per_caller = False  # whether `scope` is one person, of whom there may be hundreds
        self.receives_claims = isinstance(self.dialect.guard_rules, ClaimsGuardRules)
        self._engine = engine
        self._guard_rules = self.dialect.guard_rules
        self._export_root = settings.export_dir
        # Checked once, because isinstance() on a protocol takes longer than a small query.
        self._look_up_functions = engine.classify_functions if isinstance(engine, SupportsFunctionLookup) else None
        self.supports_health_checks = isinstance(engine, SupportsHealthChecks)
        self.supports_writes = isinstance(engine, SupportsWrites)
        self.other_databases: Sequence[Database] = ()  # those that the same caller may use, for error help
        self.restricted_peers: Sequence[RestrictedPeer] = ()  # with a role's own login, this database is one
        self.catalog_view = CatalogView(shared_engine, settings, is_confined)
        self.has_hide_policy = self.catalog_view.has_policy
        self._catalog_timed_out_at = -math.inf

    def copy_for_scope(self, scope: str, is_per_caller: bool = False) -> Database:
        """Return a Database for the role or person `scope`, which shares only the engine and catalog with this one.

        Every cache of samples, join keys or notes is keyed by the Database object, so the copy starts with none.
        """
        database = copy.copy(self)
        database.scope = scope
        database.is_per_caller = is_per_caller
        database._guard_rules = build_isolating_rules(self.dialect.guard_rules)
        if self._export_root:
            database.settings = self.settings.model_copy(update={"export_dir": self._export_root / scope})
        return database

    async def parse_sql(self, sql: str) -> ParsedSql:
        """Parse `sql` for inspection only. Statements to execute must come from `validate_sql`."""
        return await _run_in_worker_if(len(sql) > LONG_SQL_CHARACTERS, lambda: guard.parse_sql(sql, self._guard_rules))

    async def validate_sql(
        self,
        sql: str,
        parameters: Mapping[str, ParameterValue] | None = None,
        allowed_effects: frozenset[StatementEffect] = READ_EFFECTS,
    ) -> list[Statement]:
        """Return the validated statements of `sql`. Raise PolicyError if the guard rejects any of them."""
        audit.record_sql(sql)
        parsed = await self.parse_sql(sql)
        hide_policy = await self.catalog_view.get_hide_policy(parsed)
        function_names = parsed.function_names
        if hide_policy:
            function_names = function_names | hide_policy.get_view_function_names(parsed)
        functions = (
            await self._look_up_functions(function_names, self.has_hide_policy)
            if self._look_up_functions and function_names
            else {}
        )
        if self.scope and isinstance(parsed.rules, ClaimsGuardRules):
            refuse_claim_setting_functions(function_names, parsed.rules)
            functions = await self._distrust_claim_setting_functions(functions, parsed.rules)
        session_sql_columns = {} if hide_policy else await self._read_session_sql_columns(parsed)
        policy = Policy(
            allowed_effects,
            functions,
            self.settings.allow_functions,
            hide_policy,
            self.supports_writes,
            session_sql_columns,
        )
        return await _run_in_worker_if(
            len(sql) > LONG_SQL_CHARACTERS, lambda: guard.validate_statements(parsed, policy, parameters)
        )

    async def validate_single_statement(self, sql: str) -> Statement:
        """Return the validated statement. Raise PolicyError if it is rejected or `sql` has several."""
        statement, *others = await self.validate_sql(sql)
        if others:
            raise PolicyError("this tool takes one statement. Send them one at a time.")
        return statement

    async def run_statement(
        self, statement: Statement, max_rows: int, max_bytes: int = MAX_INTERNAL_RESULT_BYTES
    ) -> QueryResult:
        """Execute `statement` and return its result, truncated to `max_rows` and about `max_bytes`."""
        collector = ResultCollector(max_rows, max_bytes)
        start_time = time.monotonic()
        # One extra row shows whether the result is truncated.
        warnings = await self._read_rows(statement, collector, max_rows + 1)
        collector.result.notes += warnings
        collector.result.duration_seconds = time.monotonic() - start_time
        return collector.result

    async def run_internal_query(self, sql: str, max_rows: int = 10_000) -> QueryResult:
        """Validate and execute SQL that dbmcp has built, and return its result. The guard applies as usual."""
        return await self.run_statement(await self.validate_single_statement(sql), max_rows)

    async def stream_rows(self, statement: Statement, sink: RowSink) -> list[str]:
        """Write every row of `statement` to `sink`, and return the engine's warnings."""
        return await self._read_rows(statement, sink, None)

    @property
    def supports_arrow_streams(self) -> bool:
        return isinstance(self._engine, SupportsArrowStreams)

    async def consume_arrow_stream[T](self, statement: Statement, consume: Callable[[object], T]) -> T:
        """Return the result of `consume` on the whole result of `statement`. Needs `supports_arrow_streams`."""
        assert isinstance(self._engine, SupportsArrowStreams)
        with _restore_user_sql_in_errors(statement, self.dialect.guard_rules):
            return await self._engine.consume_arrow_stream(statement, consume)

    @property
    def last_catalog(self) -> Catalog | None:
        """The latest result of `get_catalog`, of any age."""
        return self.catalog_view.snapshot.visible if self.catalog_view.snapshot else None

    def get_cached_catalog(self, max_age: float) -> Catalog | None:
        """Return the result of `get_catalog(max_age)` if it is cached, else None."""
        snapshot = self.catalog_view.get_cached_snapshot(max_age)
        return snapshot.visible if snapshot else None

    async def get_catalog(self, max_age: float = 0) -> Catalog:
        """Return the catalog that the model may see, as it was at most `max_age` seconds before this call began."""
        return (await self.catalog_view.get_snapshot(max_age)).visible

    async def get_catalog_with_short_timeout(self, max_age: float) -> Catalog:
        """Like `get_catalog`, but on a slow read return an older catalog, or raise CallTimeoutError if there is none.

        After a timeout, no read is tried for CATALOG_RETRY_SECONDS, so that a huge schema does not delay every query.
        """
        if time.monotonic() - self._catalog_timed_out_at > CATALOG_RETRY_SECONDS:
            seconds = min(OPTIONAL_CATALOG_TIMEOUT_SECONDS, get_remaining_seconds() / 2)
            try:
                async with enforce_timeout(seconds):
                    return await self.get_catalog(max_age)
            except CallTimeoutError:
                if seconds >= 1:  # a shorter timeout does not show that the catalog is slow
                    self._catalog_timed_out_at = time.monotonic()
        if self.last_catalog:
            return self.last_catalog
        raise CallTimeoutError("The catalog could not be read in time.")

    async def get_statistics(self, tables: Sequence[Table]) -> Mapping[TableName, Mapping[str, ColumnStatistics]]:
        """Return column statistics by table and column name, for `tables` from `get_catalog`.

        Statistics hold sampled values, so they cover only what a query could read.
        """
        if not isinstance(self._engine, SupportsStatistics):
            return {}
        tables = [table for table in tables if await self._is_queryable(table)]
        unfiltered = await self._engine.read_column_statistics(tables)
        visible: dict[TableName, dict[str, ColumnStatistics]] = {}
        for table in tables:
            if not (statistics_by_column := unfiltered.get(table.name)):
                continue
            visible[table.name] = {}
            for column in table.columns:
                if column.name not in statistics_by_column:
                    continue
                statistics = statistics_by_column[column.name]
                if column.is_masked:
                    statistics = _remove_sampled_values(statistics)
                visible[table.name][column.name] = statistics
        return visible

    async def get_frequent_joins(self) -> list[str]:
        """Return frequent queries that may join tables, except any that names a restricted object. Never show them."""
        if not isinstance(self._engine, SupportsStatementStatistics):
            return []
        statements = await self._engine.read_frequent_joins()
        policy = (await self.catalog_view.get_snapshot(CATALOG_MAX_AGE_SECONDS)).policy
        return [sql for sql in statements if not (policy and policy.has_restricted_name(sql))]

    async def estimate_row_count(self, table: Table) -> int | None:
        """Return the row estimate from the catalog or, where reads are expensive, from statistics; None if unknown."""
        if table.row_estimate is not None or self.dialect.has_cheap_reads:
            return table.row_estimate
        return get_row_estimate((await self.get_statistics([table])).get(table.name, {}))

    async def explain_statement(self, statement: Statement, analyze: bool = False) -> Plan:
        """Return the plan of `statement`, with restricted names redacted. With `analyze`, also execute it."""
        return self._redact_plan(await self._engine.explain_query(statement, analyze))

    async def explain_with_indexes(self, statement: Statement, indexes: Sequence[ProposedIndex]) -> Plan | None:
        """Return the plan that `statement` would have if `indexes` existed, or None if the engine cannot tell."""
        if not isinstance(self._engine, SupportsHypotheticalIndexes):
            return None
        plan = await self._engine.explain_with_indexes(statement, indexes)
        return self._redact_plan(plan) if plan else None

    async def check_health(self) -> list[HealthCheckResult]:
        """Return the redacted health check results. Raise UnsupportedFeatureError if the engine has no checks."""
        if not isinstance(self._engine, SupportsHealthChecks):
            raise UnsupportedFeatureError(
                f"{self.dialect.display_name} has no health checks. Use explain on a slow query."
            )
        _, catalog, policy = await self.catalog_view.get_snapshot()
        checks = await self._engine.check_health(catalog)
        return [redact_health_check(check, policy.has_restricted_name) for check in checks] if policy else checks

    async def run_in_transaction[T](self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Return the result of `work`, run in a write transaction. Restricted names are redacted from errors.

        Raises UnsupportedFeatureError if the engine cannot write.
        """
        if not isinstance(self._engine, SupportsWrites):
            raise UnsupportedFeatureError(f"Writes are not offered on {self.dialect.display_name}.")
        try:
            return await self._engine.run_in_transaction(work, self.has_hide_policy)
        except RequestError as error:
            if not (snapshot := self.catalog_view.snapshot) or not snapshot.policy:
                raise
            raise RequestError(snapshot.policy.redact_names(str(error)), error.kind, error.object_name) from None

    async def get_account(self) -> Account:
        """Return the connected account's user name, encryption and write access."""
        return await self._engine.get_account()

    async def close(self) -> None:
        """Close the engine's connections, which other Databases may share."""
        await self._engine.close()

    async def _distrust_claim_setting_functions(
        self, functions: Mapping[str, FunctionTrust], rules: ClaimsGuardRules
    ) -> Mapping[str, FunctionTrust]:
        """Return `functions`, with each user-defined one that could replace the caller's claims marked VOLATILE."""
        if FunctionTrust.USER_DEFINED not in functions.values():
            return functions
        result = await self.run_statement(Statement(rules.claim_setting_functions_sql, exp.Null()), sys.maxsize)
        names = {normalize_identifier(str(name)) for (name,) in result.rows}
        return {
            name: FunctionTrust.VOLATILE if normalize_identifier(name) in names else trust
            for name, trust in functions.items()
        }

    async def _read_session_sql_columns(self, parsed: ParsedSql) -> dict[str, SessionSqlColumns]:
        """Return the columns of the relations that show other sessions' SQL, and of the views over those."""
        rules = parsed.rules
        if rules.session_sql is None or not any(statement.tables for statement in parsed.statements):
            return {}
        columns: dict[str, SessionSqlColumns] = {}
        catalog = self.get_cached_catalog(CATALOG_MAX_AGE_SECONDS)
        if catalog is None and self.dialect.has_cheap_reads:
            # A query must work even if the catalog cannot be read.
            with suppress(RequestError, CallTimeoutError, UnsupportedFeatureError):
                catalog = await self.get_catalog_with_short_timeout(CATALOG_MAX_AGE_SECONDS)
        for statement in parsed.statements:
            if catalog and any(
                table.definition
                for reference in statement.tables
                for table in catalog.find_tables_by_name(reference.name)
            ):
                columns |= await run_in_worker(partial(find_session_sql_views, statement, catalog, rules))
            for reference in find_session_sql_references(statement, rules):
                # These relations are not in the catalog, and their columns vary by version and extension.
                if (relation := format_relation_name(reference, rules)) not in columns:
                    result = await self.run_statement(
                        Statement(f"SELECT * FROM {relation} LIMIT 0", exp.Null()), max_rows=0
                    )
                    columns[relation] = {name: name.lower() in rules.session_sql.columns for name, _ in result.columns}
        return columns

    async def _read_rows(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        with _restore_user_sql_in_errors(statement, self.dialect.guard_rules):
            return await self._engine.stream_query(statement, _wrap_sink_with_filter(statement, sink), limit)

    async def _is_queryable(self, table: Table) -> bool:
        """Return False for a view that the guard rejects under the hide policy, because of a function that it calls."""
        if not self.has_hide_policy or table.kind not in (TableKind.VIEW, TableKind.MATERIALIZED_VIEW):
            return True
        name = ".".join(self.dialect.identifier_rules.quote_name(part) for part in table.name if part)
        try:
            await self.validate_sql(f"SELECT 1 FROM {name}")
        except PolicyError:
            return False
        return True

    def _redact_plan(self, plan: Plan) -> Plan:
        snapshot = self.catalog_view.snapshot
        return redact_plan(plan, snapshot.policy.has_restricted_name) if snapshot and snapshot.policy else plan


def _remove_sampled_values(statistics: ColumnStatistics) -> ColumnStatistics:
    return ColumnStatistics(
        statistics.distinct_count, statistics.null_fraction, table_row_count=statistics.table_row_count
    )


async def _run_in_worker_if[T](is_slow: bool, function: Callable[[], T]) -> T:
    return await run_in_worker(function) if is_slow else function()


def _wrap_sink_with_filter(statement: Statement, sink: RowSink) -> RowSink:
    """Return the sink that the engine should write to: `sink` itself unless `statement` needs an adjustment."""
    return _ResultFilter(statement, sink) if statement.substitutions or statement.reports_session_sql else sink


@contextmanager
def _restore_user_sql_in_errors(statement: Statement, rules: GuardRules) -> Iterator[None]:
    """Restate the errors of a rewritten statement in the user's SQL, with the fix if a derived table caused one."""
    try:
        yield
    except RequestError as error:
        if not statement.substitutions:
            raise
        message = "\n".join(map(statement.undo_substitutions_in, str(error).replace(MASK_KEY, "…").split("\n")))
        advice = [text for pattern, text in rules.derived_table_advice.items() if re.search(pattern, message)]
        raise RequestError("\n".join([message, *advice]), error.kind, error.object_name) from None


class _ResultFilter:
    """A RowSink wrapper that restores the user's column names and redacts other sessions' SQL."""

    def __init__(self, statement: Statement, sink: RowSink) -> None:
        self._statement = statement
        self._sink = sink

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        self._sink.start_result(
            [field._replace(name=self._statement.undo_substitutions_in(field.name)) for field in fields]
        )

    def add_rows(self, rows: Iterable[Row]) -> bool:
        return self._sink.add_rows(
            map(_redact_session_sql_in_row, rows) if self._statement.reports_session_sql else rows
        )


def _redact_session_sql_in_row(row: Row) -> Row:
    return [redact_session_sql(cell) if isinstance(cell, str) else cell for cell in row]
