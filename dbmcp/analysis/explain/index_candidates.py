"""Selects the keys of the index that would most reduce the rows read by one table access."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dbmcp.analysis.explain.estimates import RowEstimator
from dbmcp.analysis.explain.table_access import Filter, JoinPredicate, PredicateKind, TableAccess
from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.model.catalog import Column, Index
from dbmcp.model.rows import TypeCategory

MAX_KEY_PARTS = 4
# Fractions of the rows read now. Fetching a row through an index costs many times more than scanning it.
MAX_FETCHED_FRACTION = 0.05
MAX_COVERED_FRACTION = 0.15  # for a covering index
# A fraction of the table. If fewer rows are read, a covering index is not worth its additional size.
MIN_COVERING_INDEX_FRACTION = 0.002
MAX_COVERING_COLUMNS = 2
MAX_COVERING_TEXT_LENGTH = 64
# An existing index is adequate if it reads at most this multiple of a candidate's rows, or this number of rows.
EXISTING_INDEX_TOLERANCE_FACTOR = 3
NEGLIGIBLE_ROW_COUNT = 100


class IndexCandidate(NamedTuple):
    """The keys of a possible index for `access`, and the estimated number of rows that it would read."""

    access: TableAccess
    keys: tuple[IndexKeyPart, ...]
    rows_read: float
    is_covering: bool = False  # required to be covering, because fetching this many rows would gain little


class IndexSelector:
    """Selects index candidates for one table access."""

    def __init__(self, access: TableAccess, estimator: RowEstimator, capabilities: IndexCapabilities) -> None:
        self._access = access
        self._estimator = estimator
        self._capabilities = capabilities
        self._selectivity = estimator.selectivities[access]
        self._current_rows_read = estimator.estimate_current_rows_read(access)

    def select_index_candidates(self) -> list[IndexCandidate]:
        """Return the best candidate, or one for each branch of an OR, or an empty list if no index is worthwhile."""
        access = self._access
        candidates = [
            IndexCandidate(access, keys, self._estimator.estimate_rows_read_with_index(access, keys))
            for key_list in self._iter_candidate_key_lists()
            if (keys := self._filter_indexable_keys(key_list))
        ]
        if candidates:
            best = min(candidates, key=lambda candidate: round(candidate.rows_read))
            covering_keys = None
            if best.rows_read > self._selectivity.row_count * MIN_COVERING_INDEX_FRACTION:
                covering_keys = self._build_covering_keys(best.keys)
            max_fraction = MAX_COVERED_FRACTION if covering_keys else MAX_FETCHED_FRACTION
            if best.rows_read <= self._current_rows_read * max_fraction:
                return [best._replace(keys=covering_keys or best.keys, is_covering=bool(covering_keys))]
        for predicate in access.filters:
            if not predicate.branches or len(predicate.branches) > MAX_KEY_PARTS:
                continue
            if self._estimate_matching_rows([predicate]) > self._current_rows_read * MAX_FETCHED_FRACTION:
                continue
            branch_candidates = []
            for branch in predicate.branches:
                keys = self._filter_indexable_keys(_list_filter_keys([branch]))
                branch_candidates.append(IndexCandidate(access, keys, self._estimate_matching_rows([branch])))
            if all(candidate.keys for candidate in branch_candidates):
                return branch_candidates
        return []

    def find_existing_index(self, candidate: IndexCandidate) -> Index | None:
        """Return an existing index that is about as good as `candidate`, or None. Visible indexes are preferred."""
        table = self._access.table
        column_names = tuple(key.column for key in candidate.keys)
        is_plain = not any(key.expression or key.order or self._needs_operator_class(key) for key in candidate.keys)
        max_rows_read = min(
            max(EXISTING_INDEX_TOLERANCE_FACTOR * candidate.rows_read, NEGLIGIBLE_ROW_COUNT),
            self._current_rows_read * MAX_COVERED_FRACTION,
        )
        estimates = self._estimator.iter_existing_index_estimates(self._access)
        for index, rows_read in sorted(estimates, key=lambda estimate: estimate[0].is_invisible):
            has_same_prefix = is_plain and index.columns[: len(column_names)] == column_names
            if has_same_prefix or rows_read <= max_rows_read:
                return index
        if is_plain and table.has_unique_key_within(column_names[:1]):
            return Index("the primary key", table.primary_key)
        return None

    def _needs_operator_class(self, key: IndexKeyPart) -> bool:
        table = self._access.table
        suffix = self._capabilities.build_key_part_suffix_sql(table, key, [key])
        plain_suffix = self._capabilities.build_key_part_suffix_sql(table, IndexKeyPart(key.column), [key])
        return suffix != plain_suffix

    def _estimate_matching_rows(self, filters: list[Filter]) -> float:
        return self._selectivity.row_count * self._selectivity.estimate_selectivity(filters)

    def _iter_candidate_key_lists(self) -> Iterator[list[IndexKeyPart]]:
        """Yield key lists in order of preference: equalities, then a join column, then the ordering or one range."""
        access = self._access
        filters = sorted(
            (predicate for predicate in access.filters if predicate.key),
            key=lambda predicate: self._selectivity.estimate_selectivity([predicate]),
        )
        equality_keys = _list_filter_keys(predicate for predicate in filters if predicate.kind is PredicateKind.EQUAL)
        in_list_keys = _list_filter_keys(predicate for predicate in filters if predicate.kind is PredicateKind.LIST)
        range_keys = _list_filter_keys(predicate for predicate in filters if predicate.kind is PredicateKind.RANGE)
        indexable_joins = [join for join in access.join_predicates if not join.non_sargable or join.key.expression]
        joins: list[JoinPredicate | None] = [None, *indexable_joins]
        for join in joins:
            leading_keys = equality_keys[: MAX_KEY_PARTS - 1]
            if join:
                leading_keys.append(join.key)
            if access.order and (not join or join.is_correlated):
                yield [*leading_keys, *self._build_order_by_keys(leading_keys)]
            for range_key in range_keys:
                yield [*leading_keys, *in_list_keys, range_key]
            yield [*leading_keys, *in_list_keys]

    def _build_order_by_keys(self, leading_keys: list[IndexKeyPart]) -> list[IndexKeyPart]:
        order_keys = [key for key in self._access.order if IndexKeyPart(key.column) not in leading_keys]
        columns = [self._access.table.get_column(key.column) for key in order_keys]
        if not all(column and self._capabilities.can_index_full_value(column) for column in columns):
            return []
        is_all_descending = {key.order for key in order_keys} == {"DESC"}  # An index can be read backwards.
        return [IndexKeyPart(key.column) for key in order_keys] if is_all_descending else order_keys

    def _filter_indexable_keys(self, keys: list[IndexKeyPart]) -> tuple[IndexKeyPart, ...]:
        """Return the distinct indexable `keys` before the first column whose values are too long for a key.

        If that column comes first and has an equality filter, return it alone, marked with `has_long_values`.
        """
        unique_keys: dict[tuple[str, str], IndexKeyPart] = {}
        for key in keys:
            column = self._access.table.get_column(key.column)
            if column and (key.expression or self._capabilities.can_index(column)):
                unique_keys.setdefault((key.column, key.expression), key)
        key_list = list(unique_keys.values())[:MAX_KEY_PARTS]
        for index, key in enumerate(key_list):
            if key.column not in self._selectivity.long_columns:
                continue
            if index > 0:
                return tuple(key_list[:index])
            has_equality = any(
                predicate.key == key and predicate.kind is PredicateKind.EQUAL for predicate in self._access.all_filters
            )
            return (key._replace(has_long_values=True),) if has_equality else ()
        return tuple(key_list)

    def _build_covering_keys(self, keys: tuple[IndexKeyPart, ...]) -> tuple[IndexKeyPart, ...] | None:
        """Return `keys` plus the other columns that the query reads, or None if those are too many or too wide."""
        table = self._access.table
        required_names = self._access.columns
        if required_names is None or any(key.expression or key.has_long_values for key in keys):
            return None
        indexed_names = {key.column for key in keys}
        if self._capabilities.includes_primary_key:
            indexed_names.update(table.primary_key)
        required_columns = [column for column in table.columns if column.name in required_names]
        added_columns = [column for column in required_columns if column.name not in indexed_names]
        if len(added_columns) > MAX_COVERING_COLUMNS or not all(map(_is_narrow_column, added_columns)):
            return None
        if not all(map(self._capabilities.can_index_full_value, required_columns)):
            return None
        return (*keys, *(IndexKeyPart(column.name) for column in added_columns))


def _is_narrow_column(column: Column) -> bool:
    if column.category is not TypeCategory.TEXT:
        return column.category not in (TypeCategory.BYTES, TypeCategory.JSON, TypeCategory.OTHER)
    if column.enum_labels:
        return True
    return bool(column.max_length and column.max_length <= MAX_COVERING_TEXT_LENGTH)


def _list_filter_keys(filters: Iterable[Filter]) -> list[IndexKeyPart]:
    return [predicate.key for predicate in filters if predicate.key]
