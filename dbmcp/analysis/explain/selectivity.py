"""Measures the selectivity of each predicate on a sample of a few thousand rows spread over the table."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dbmcp import deadline
from dbmcp.analysis.explain.table_access import Filter, PredicateKind, TableAccess, list_index_search_filters
from dbmcp.analysis.sampling import EXPLAIN_SAMPLE_ROWS, count_rows_up_to, iter_spread_samples
from dbmcp.database import Database
from dbmcp.dialect.index_capabilities import IndexCapabilities
from dbmcp.errors import CallTimeoutError, PolicyError, RequestError
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import SAMPLE_ALIAS
from dbmcp.model.plans import PlanOperation
from dbmcp.model.rows import TypeCategory

LARGE_ROW_COUNT = 10_000  # fewer rows are read in a few milliseconds
MIN_SAMPLED_ROWS = EXPLAIN_SAMPLE_ROWS / 10
MAX_SAMPLED_ROWS = 2 * EXPLAIN_SAMPLE_ROWS
MAX_COUNTED_ROWS = 1_000_000
SAMPLING_TIMEOUT_SECONDS = 3
VERIFICATION_TIMEOUT_SECONDS = 2
# For predicates that could not be measured. Planners use similar defaults.
_DEFAULT_SELECTIVITIES = {PredicateKind.EQUAL: 0.005, PredicateKind.LIST: 0.02, PredicateKind.RANGE: 1 / 3}


@dataclass(slots=True)
class TableSelectivity:
    """The row count of one accessed table, and the measurements from its sample."""

    row_count: float
    # Maps each combination of predicates (as SQL) to the number of sample rows that satisfy exactly those.
    counts_by_predicates: Mapping[frozenset[str], int] = field(default_factory=dict)
    distinct_counts: dict[str, float] = field(default_factory=dict)
    long_columns: Collection[str] = ()
    max_matching_rows: float = math.inf  # an upper bound on the rows that satisfy all predicates

    def count_matching_sample_rows(self, filters: Collection[Filter]) -> int:
        """Return the number of sample rows that satisfy all `filters`."""
        required = {predicate.sql for predicate in filters}
        return sum(count for satisfied, count in self.counts_by_predicates.items() if required <= satisfied)

    def estimate_selectivity(self, filters: Collection[Filter]) -> float:
        """Return the fraction of the rows that satisfy all `filters`, from the sample or else from defaults."""
        if not self.counts_by_predicates:
            fraction = 1.0
            for predicate in filters:
                kind = predicate.kind if predicate.key else PredicateKind.RANGE
                distinct_count = None
                if predicate.key and kind is PredicateKind.EQUAL:
                    distinct_count = self.distinct_counts.get(predicate.key.column)
                fraction *= 1 / distinct_count if distinct_count else _DEFAULT_SELECTIVITIES[kind]
            return fraction
        if match_count := self.count_matching_sample_rows(filters):
            return match_count / self.count_matching_sample_rows(())
        if any(predicate.key and predicate.kind is PredicateKind.EQUAL for predicate in filters):
            return 1 / max(self.row_count, 1)  # A value that is not in the sample usually occurs in only one row.
        return 0.5 / self.count_matching_sample_rows(())  # No sample row matches, so assume half of one.


async def measure_selectivities(
    database: Database, catalog: Catalog, accesses: Sequence[TableAccess]
) -> dict[TableAccess, TableSelectivity]:
    """Return the selectivity of each access, and discard the rewrites that stored values refute.

    If a read fails or times out, the affected estimates use defaults.
    """
    selectivities = {access: TableSelectivity(_estimate_table_rows(access)) for access in accesses}
    stored_accesses = [access for access in accesses if access.table.is_stored]
    capabilities = database.dialect.index_capabilities
    if not capabilities or not database.dialect.has_cheap_reads:
        return selectivities
    with suppress(CallTimeoutError):
        async with deadline.enforce_timeout(min(SAMPLING_TIMEOUT_SECONDS, deadline.get_remaining_seconds() / 2)):
            for access in stored_accesses:
                # A low row estimate may be missing or stale, and counting a small table is fast.
                is_scanned = any(step.operation is PlanOperation.SCAN for step in access.steps)
                if is_scanned and selectivities[access].row_count < LARGE_ROW_COUNT:
                    table_name = catalog.format_table_name(access.table.name)
                    with suppress(RequestError, PolicyError):
                        selectivities[access].row_count = await count_rows_up_to(database, table_name, MAX_COUNTED_ROWS)
            if all(selectivity.row_count < LARGE_ROW_COUNT for selectivity in selectivities.values()):
                return selectivities
            statistics = await database.get_statistics([access.table for access in accesses])
            for access, selectivity in selectivities.items():
                column_statistics = statistics.get(access.table.name, {})
                selectivity.distinct_counts = {
                    name: column.distinct_count for name, column in column_statistics.items() if column.distinct_count
                }
            for access in stored_accesses:
                with suppress(RequestError, PolicyError):
                    await _SelectivitySampler(
                        database, catalog, capabilities, access, selectivities[access]
                    ).measure_selectivity()
    with suppress(CallTimeoutError):
        async with deadline.enforce_timeout(min(VERIFICATION_TIMEOUT_SECONDS, deadline.get_remaining_seconds() / 2)):
            for access in stored_accesses:
                with suppress(RequestError, PolicyError):
                    await _verify_rewrites(database, catalog.format_table_name(access.table.name), access)
    return selectivities


async def _verify_rewrites(database: Database, table_name: str, access: TableAccess) -> None:
    """Search the entire table for a counterexample to each rewrite that depends on the format of stored values."""
    for predicate in access.filters:
        if predicate.non_sargable and predicate.non_sargable.rewrite and predicate.non_sargable.depends_on_data:
            if await count_rows_up_to(database, f"{table_name} WHERE {predicate.non_sargable.counterexample_sql}", 1):
                _discard_rewrite(predicate)
            else:
                predicate.non_sargable = predicate.non_sargable._replace(depends_on_data=False)


def _discard_rewrite(predicate: Filter) -> None:
    predicate.key = None
    if predicate.non_sargable:
        predicate.non_sargable = predicate.non_sargable._replace(rewrite="")


def _estimate_table_rows(access: TableAccess) -> float:
    """Return the catalog's row estimate, or the rows that an executed scan examined if that is higher."""
    scanned_rows: float = 0
    for step in access.steps:
        if step.operation is PlanOperation.SCAN:
            loop_count = step.loops if step.is_repeated and step.loops else 1
            scanned_rows += (step.examined_rows or 0) / loop_count
    return max(access.table.row_estimate or 0, scanned_rows)


@dataclass(frozen=True, slots=True)
class _SelectivitySampler:
    database: Database
    catalog: Catalog
    capabilities: IndexCapabilities
    access: TableAccess
    selectivity: TableSelectivity

    async def measure_selectivity(self) -> None:
        """Sample the table, and store the predicate counts, long columns and distinct counts in `selectivity`."""
        access = self.access
        table = access.table
        unmeasured_join_columns = {
            join.key.column for join in access.join_predicates if not table.has_unique_key_within([join.key.column])
        }
        unmeasured_join_columns -= self.selectivity.distinct_counts.keys()
        overlong_conditions = self._build_overlong_value_predicates()
        counterexamples = [
            predicate.non_sargable.counterexample_sql
            for predicate in access.filters
            if predicate.non_sargable and predicate.non_sargable.counterexample_sql
        ]
        conditions = list(
            dict.fromkeys(
                [*(predicate.sql for predicate in access.all_filters), *counterexamples, *overlong_conditions.values()]
            )
        )
        if not conditions and not unmeasured_join_columns:
            return
        await self._count_index_matches()
        source_sql = await self._build_sample_source_sql()
        if conditions:
            await self._count_predicate_combinations(conditions, source_sql)
            self.selectivity.long_columns = [
                name
                for name, condition in overlong_conditions.items()
                if self.selectivity.count_matching_sample_rows([Filter(condition)])
            ]
            self._discard_refuted_rewrites()
        for name in unmeasured_join_columns:
            column = self.catalog.identifier_rules.quote_name(name)
            sql = f"SELECT count(*), count(DISTINCT {column}) FROM (SELECT {column} FROM {source_sql}) {SAMPLE_ALIAS}"
            sample_size, distinct_count = (
                int(cell or 0) for cell in (await self.database.run_internal_query(sql)).rows[0]
            )
            # If values rarely repeat in the sample, the distinct count is assumed to grow with the row count.
            self.selectivity.distinct_counts[name] = (
                distinct_count * self.selectivity.row_count / sample_size
                if distinct_count > sample_size / 2
                else distinct_count
            )

    async def _count_index_matches(self) -> None:
        """Count the rows of an index search exactly, and store the count in `max_matching_rows`.

        A sample cannot distinguish one matching row from a hundred, and a join multiplies that error.
        """
        if len(self.access.steps) != 1:
            return
        (step,) = self.access.steps
        filters = list_index_search_filters(self.access, step)
        if not filters or step.is_repeated or any(predicate.non_sargable for predicate in filters):
            return
        table_name = self.catalog.format_table_name(self.access.table.name)
        condition = " AND ".join(predicate.sql for predicate in filters)
        row_count = await count_rows_up_to(self.database, f"{table_name} WHERE {condition}", EXPLAIN_SAMPLE_ROWS)
        if row_count < EXPLAIN_SAMPLE_ROWS:
            self.selectivity.max_matching_rows = max(row_count, 1)

    async def _count_predicate_combinations(self, conditions: list[str], source_sql: str) -> None:
        aliases = ", ".join(f"t{index}" for index in range(len(conditions)))
        flags_sql = ", ".join(
            f"CASE WHEN {condition} THEN 1 ELSE 0 END AS t{index}" for index, condition in enumerate(conditions)
        )
        result = await self.database.run_internal_query(
            f"SELECT count(*), {aliases} FROM (SELECT {flags_sql} FROM {source_sql}) {SAMPLE_ALIAS} GROUP BY {aliases}"
        )
        self.selectivity.counts_by_predicates = {
            frozenset(
                condition for condition, flag in zip(conditions, flag_values, strict=True) if int(flag or 0)
            ): int(count or 0)
            for count, *flag_values in result.rows
        }

    def _build_overlong_value_predicates(self) -> dict[str, str]:
        """Map each key column that may exceed the maximum key length to a condition such as `length(c) > 600`."""
        if not (max_key_length := self.capabilities.max_key_characters):
            return {}
        keys = [
            *(predicate.key for predicate in self.access.all_filters),
            *(join.key for join in self.access.join_predicates),
            *self.access.order,
        ]
        conditions = {}
        for key in keys:
            column = self.access.table.get_column(key.column) if key else None
            if not column or column.category not in (TypeCategory.TEXT, TypeCategory.BYTES) or column.enum_labels:
                continue
            if column.max_length is None or column.max_length > max_key_length:
                column_sql = self.catalog.identifier_rules.quote_name(column.name)
                conditions[column.name] = f"length({column_sql}) > {max_key_length}"
        return conditions

    def _discard_refuted_rewrites(self) -> None:
        for predicate in self.access.filters:
            if predicate.non_sargable and self.selectivity.count_matching_sample_rows(
                [Filter(predicate.non_sargable.counterexample_sql)]
            ):
                _discard_rewrite(predicate)

    async def _build_sample_source_sql(self) -> str:
        """Return the SQL after FROM that selects a sample. The first rows are the oldest, so they are a last resort."""
        table_name = self.catalog.format_table_name(self.access.table.name)
        row_count = self.selectivity.row_count
        if row_count > MAX_SAMPLED_ROWS:
            fraction = EXPLAIN_SAMPLE_ROWS / row_count
            async for sample_sql in iter_spread_samples(self.database, self.access.table, table_name, fraction):
                if await count_rows_up_to(self.database, sample_sql, EXPLAIN_SAMPLE_ROWS) >= MIN_SAMPLED_ROWS:
                    return f"{sample_sql} LIMIT {MAX_SAMPLED_ROWS}"
        return f"{table_name} LIMIT {MAX_SAMPLED_ROWS}"
