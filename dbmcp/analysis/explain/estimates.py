"""Estimates how many rows a plan reads from each table, and how many it would read with another index."""

import re
from collections.abc import Iterator, Mapping, Sequence

from dbmcp.analysis.explain.selectivity import LARGE_ROW_COUNT, TableSelectivity
from dbmcp.analysis.explain.table_access import (
    Filter,
    JoinPredicate,
    PredicateKind,
    TableAccess,
    extract_column_names,
    list_index_search_filters,
)
from dbmcp.analysis.sampling import EXPLAIN_SAMPLE_ROWS
from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Index
from dbmcp.model.plans import Plan, PlanOperation, PlanStep
from dbmcp.worker import raise_if_cancelled

MAX_JOIN_DEPTH = 4
MIN_INDEXED_TABLE_ROWS = 1_000  # a smaller table is not worth an index, regardless of how often it is read
SMALL_TABLE_READ_FACTOR = 10  # multiplies the threshold of rows read for a table below LARGE_ROW_COUNT


class RowEstimator:
    """Estimates row counts for the table accesses of one plan from their measured selectivities."""

    def __init__(
        self, selectivities: Mapping[TableAccess, TableSelectivity], plan: Plan, capabilities: IndexCapabilities | None
    ) -> None:
        self._has_fixed_join_order = bool(capabilities and capabilities.fixed_order_join)
        self.selectivities = selectivities
        self._has_sort = any(step.operation is PlanOperation.SORT for step in plan.steps)
        self._first_read_step = next(
            (step for step in plan.steps if step.operation in (PlanOperation.SCAN, PlanOperation.SEARCH)), None
        )

    def list_costly_accesses(self) -> list[TableAccess]:
        """Return the accesses that read many rows, in descending order of rows read."""
        rows_read_by_access = {}
        for access, selectivity in self.selectivities.items():
            if selectivity.row_count < MIN_INDEXED_TABLE_ROWS:
                continue
            threshold = LARGE_ROW_COUNT
            if selectivity.row_count < LARGE_ROW_COUNT:
                threshold *= SMALL_TABLE_READ_FACTOR
            rows_read = self.estimate_current_rows_read(access)
            if rows_read >= threshold:
                rows_read_by_access[access] = rows_read
        return sorted(rows_read_by_access, key=lambda access: -rows_read_by_access[access])

    def estimate_output_rows(self, access: TableAccess, visited: tuple[TableAccess, ...] = ()) -> float:
        """Return the number of rows that pass the filters of `access` and have a match in its joins.

        `visited` has the accesses on the current join path, which bounds the recursion.
        """
        raise_if_cancelled()
        selectivity = self.selectivities[access]
        joins = []
        if len(visited) < MAX_JOIN_DEPTH:
            joins = [join for join in access.join_predicates if join.other not in visited]
        join_selectivity = min((self._estimate_join_selectivity(access, join, visited) for join in joins), default=1)
        filtered_rows = selectivity.row_count * selectivity.estimate_selectivity(access.filters)
        return min(filtered_rows, selectivity.max_matching_rows) * join_selectivity

    def estimate_current_rows_read(self, access: TableAccess) -> float:
        """Return the number of rows that the plan's steps read for `access`."""
        return sum(self._estimate_step_rows_read(access, step) for step in access.steps)

    def estimate_loop_count(self, access: TableAccess, step: PlanStep) -> float:
        """Return how many times `step` scans the table, which is 1 unless it is a repeated scan."""
        if not step.is_repeated or step.operation is not PlanOperation.SCAN:
            return 1
        if step.loops:
            return step.loops
        lookup_counts = (self._estimate_lookup_count(access, join) for join in access.join_predicates)
        return max(1, min(lookup_counts, default=1))

    def estimate_rows_read_with_index(self, access: TableAccess, keys: Sequence[IndexKeyPart]) -> float:
        """Return the lowest number of rows that `access` would read with any prefix of an index on `keys`."""
        selectivity = self.selectivities[access]
        prefix_filters: list[Filter] = []  # those that keys[:prefix_length] serve
        join: JoinPredicate | None = None  # the one that keys[:prefix_length] serve
        min_rows_read = selectivity.row_count
        requires_join = self.is_correlated(access)
        for prefix_length in range(len(keys) + 1):
            is_equality_prefix = all(predicate.kind is PredicateKind.EQUAL for predicate in prefix_filters)
            provides_order = is_equality_prefix and self._does_index_provide_order(access, keys, prefix_length)
            next_key = keys[prefix_length] if prefix_length < len(keys) else None
            key_filters = [
                predicate for predicate in access.filters if next_key and _does_key_part_match(next_key, predicate.key)
            ]
            rows_read = selectivity.row_count * selectivity.estimate_selectivity(prefix_filters + key_filters)
            if join:
                lookup_count = self._estimate_lookup_count(access, join)
                rows_read *= self._estimate_join_selectivity(access, join)
                if provides_order and access.limit and join.is_correlated:  # Each lookup stops at the LIMIT.
                    rows_read = min(rows_read, lookup_count * access.limit)
                min_rows_read = min(min_rows_read, lookup_count + rows_read)
            elif not requires_join:
                if provides_order and self.can_be_driving_table(access):
                    rows_read *= self._estimate_fraction_read_before_limit(access)
                min_rows_read = min(min_rows_read, rows_read)
            # The key parts after a range cannot narrow the search.
            if next_key is None or any(predicate.kind is PredicateKind.RANGE for predicate in key_filters):
                break
            prefix_filters += key_filters
            if key_filters:
                continue
            # Without a filter, the key part is useful only if it serves the prefix's first join predicate.
            if join:
                break
            matching_joins = (other for other in access.join_predicates if _does_key_part_match(next_key, other.key))
            join = next(matching_joins, None)
            if not join:
                break
        return min_rows_read

    def can_be_driving_table(self, access: TableAccess) -> bool:
        """Return whether the planner can read this table first, and therefore stop at the LIMIT."""
        return not (self._has_fixed_join_order and access.join_predicates) or self._first_read_step in access.steps

    def is_correlated(self, access: TableAccess) -> bool:
        """Return whether the plan runs the subquery of `access` once for each outer row."""
        has_correlated_join = any(join.is_correlated for join in access.join_predicates)
        return has_correlated_join and any(step.is_repeated for step in access.steps)

    def iter_existing_index_estimates(self, access: TableAccess) -> Iterator[tuple[Index, float]]:
        """Yield each B-tree or hash index of the table that is not partial, with the rows that it would read."""
        table = access.table
        for index in [Index("the primary key", table.primary_key), *table.indexes]:
            if index.columns and not index.predicate and index.method in ("", "hash"):
                keys = [
                    IndexKeyPart(column_or_expression)
                    if table.get_column(column_or_expression)
                    else IndexKeyPart("", column_or_expression)
                    for column_or_expression in index.columns
                ]
                yield index, self.estimate_rows_read_with_index(access, keys)

    def _estimate_step_rows_read(self, access: TableAccess, step: PlanStep) -> float:
        if step.examined_rows is not None or step.loops == 0:
            return step.examined_rows or 0
        selectivity = self.selectivities[access]
        row_count = selectivity.row_count / max(1, len(access.table.partitions))
        if access.is_min_or_max and not step.is_repeated and (step.index or step.estimated_rows is None):
            estimates = self.iter_existing_index_estimates(access)
            return min((rows_read for index, rows_read in estimates if not index.is_invisible), default=row_count)
        stops_at_limit = (
            step is self._first_read_step and not (access.order and self._has_sort) and not access.is_min_or_max
        )
        if step.operation is PlanOperation.SCAN:
            is_partial_index = any(index.name == step.index and index.predicate for index in access.table.indexes)
            if is_partial_index:
                row_count *= selectivity.estimate_selectivity(access.filters)
            if stops_at_limit:
                return row_count * self._estimate_fraction_read_before_limit(access)
            return row_count * self.estimate_loop_count(access, step)
        searched_columns = extract_column_names(step.key, step)
        filters = list_index_search_filters(access, step)
        joins = [join for join in access.join_predicates if join.key.column.lower() in searched_columns]
        if not (filters or joins) or (access.limit and joins and not self._has_sort and joins[0].is_correlated):
            return 0
        join_selectivity = min((self._estimate_join_selectivity(access, join) for join in joins), default=1)
        filtered_rows = min(row_count * selectivity.estimate_selectivity(filters), selectivity.max_matching_rows)
        rows_read = filtered_rows * join_selectivity
        if stops_at_limit:
            rows_read *= self._estimate_fraction_read_before_limit(access)
        return rows_read

    def _estimate_fraction_read_before_limit(self, access: TableAccess) -> float:
        """Return the fraction of the rows that is read before the LIMIT is reached."""
        selectivity = self.selectivities[access]
        if not access.limit or (
            selectivity.counts_by_predicates and not selectivity.count_matching_sample_rows(access.filters)
        ):
            return 1
        return min(1, access.limit / max(self.estimate_output_rows(access), 1))

    def _does_index_provide_order(self, access: TableAccess, keys: Sequence[IndexKeyPart], prefix_length: int) -> bool:
        """Return whether the key parts after the first `prefix_length` are in the order that `access` requests."""
        fixed_columns = {
            predicate.key.column
            for predicate in access.filters
            if predicate.key and predicate.kind is PredicateKind.EQUAL
        }
        order_keys = [key for key in access.order if key.column not in fixed_columns]
        index_keys = list(keys[prefix_length:])
        if index_keys:  # Entries with equal keys are assumed to be in primary key order.
            index_keys += [IndexKeyPart(name) for name in access.table.primary_key]
        # An index can be read in either direction, so only mixed directions and NULLS FIRST/LAST must match exactly.
        is_uniform = len({key.order for key in order_keys}) < 2 and not any("NULLS" in key.order for key in order_keys)
        return len(index_keys) >= len(order_keys) and all(
            key.column == order_key.column and not key.expression and (is_uniform or key.order == order_key.order)
            for key, order_key in zip(index_keys, order_keys, strict=False)
        )

    def _estimate_lookup_count(
        self, access: TableAccess, join: JoinPredicate, visited: tuple[TableAccess, ...] = ()
    ) -> float:
        """Return the number of rows on the other side of `join`, each of which causes one lookup in `access`."""
        if not (other := join.other):
            return 1
        row_count = self.estimate_output_rows(other, (*visited, access))
        if other.limit and not visited and (other.order or join.is_correlated):
            return min(row_count, other.limit / self.selectivities[access].estimate_selectivity(access.filters))
        return row_count

    def _estimate_join_selectivity(
        self, access: TableAccess, join: JoinPredicate, visited: tuple[TableAccess, ...] = ()
    ) -> float:
        """Return the fraction of the rows of `access` that have a match on the other side of `join`."""
        selectivity = self.selectivities[access]
        column = join.key.column
        is_unique = access.table.has_unique_key_within([column])
        distinct_count = selectivity.row_count if is_unique else selectivity.distinct_counts.get(column, 1)
        if join.other and join.other.table.has_unique_key_within([join.other_column]):
            # The row count of a table joined on its unique key is more reliable than an estimated distinct count.
            # With an enforced foreign key, it replaces the estimate.
            enforced_keys = (key for key in access.table.foreign_keys if not key.caveat)
            if any(key.columns == (column,) and key.target == join.other.table.name for key in enforced_keys):
                distinct_count = 1
            if not is_unique:
                distinct_count = min(distinct_count, EXPLAIN_SAMPLE_ROWS)
            distinct_count = max(distinct_count, self.selectivities[join.other].row_count)
        return min(1, self._estimate_lookup_count(access, join, visited) / max(distinct_count, 1))


def _does_key_part_match(key: IndexKeyPart, required_key: IndexKeyPart | None) -> bool:
    if not required_key or (required_key.is_for_prefix_match and not key.is_for_prefix_match):
        return False
    if key.expression or required_key.expression:
        return _normalize_index_expression(key.expression) == _normalize_index_expression(required_key.expression)
    return key.column == required_key.column


def _normalize_index_expression(expression: str) -> str:
    """Remove the parentheses, quotes and casts that a catalog adds: `lower((name)::text)` equals `lower(name)`."""
    return re.sub(r"""::\w+|[\s()"`]""", "", expression.lower())
