"""Finds the words of a question among category values and the labels of small lookup tables, in cached samples."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.analysis.column_semantics.categories import MIN_OCCURRENCES
from dbmcp.analysis.column_semantics.labels import has_sensitive_topic, list_lookup_columns
from dbmcp.analysis.column_semantics.sensitivity import classify_sensitivity, is_sensitive_column
from dbmcp.analysis.search_terms import extract_terms
from dbmcp.analysis.table_samples import TableSample, can_sample_table, read_table_samples
from dbmcp.database import Database
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import TypeCategory
from dbmcp.model.search import ValueMatch
from dbmcp.model.semantics import Sensitivity
from dbmcp.worker import run_in_worker

READ_TIMEOUT_SECONDS = 0.3
INDEX_TIMEOUT_SECONDS = 0.2
MAX_VALUE_LENGTH = 60
MAX_VALUES_PER_TABLE = 600


class ValueSearchResult(NamedTuple):
    """The matching values, best first, and the number of tables that the timeouts left to a later call."""

    matches: list[ValueMatch]
    unread_table_count: int


@dataclass(frozen=True, slots=True)
class _ColumnValues:
    column: Column
    values: Sequence[str]
    terms: frozenset[str]


_values_by_sample: WeakKeyDictionary[TableSample, list[_ColumnValues]] = WeakKeyDictionary()


async def search_values(
    database: Database,
    tables: Sequence[Table],
    question: str,
    sought_terms: Collection[str],
    unmatched_terms: Collection[str],
    max_age: float,
) -> ValueSearchResult:
    """Return the public values of `tables` that `question` names. Never raises DbmcpError.

    A value matches if the question has all its terms, including one of `sought_terms`. Failing that, one of
    `unmatched_terms` is enough, so that "Delta" finds `Delta Air Lines`. `max_age` is as for `read_table_samples`.
    """
    tables = [table for table in tables if can_sample_table(database, table) and any(map(_is_text, table.columns))]
    if not (tables and sought_terms):
        return ValueSearchResult([], 0)
    samples = await read_table_samples(database, tables, READ_TIMEOUT_SECONDS, max_age)
    values_by_table = await run_in_worker(lambda: _index_samples(tables, samples))
    matches = _match_values(values_by_table, set(extract_terms(question)), set(sought_terms), set(unmatched_terms))
    return ValueSearchResult(matches, len(tables) - len(values_by_table))


def _is_text(column: Column) -> bool:
    return column.category is TypeCategory.TEXT or not column.type


def _index_samples(
    tables: Sequence[Table], samples: Mapping[TableName, TableSample]
) -> dict[TableName, list[_ColumnValues]]:
    deadline = time.monotonic() + INDEX_TIMEOUT_SECONDS
    values_by_table = {}
    for table in tables:
        if (sample := samples.get(table.name)) is None:
            continue
        if sample not in _values_by_sample and time.monotonic() < deadline:
            _values_by_sample[sample] = list(_iter_public_values(table, sample))
        if sample in _values_by_sample:
            values_by_table[table.name] = _values_by_sample[sample]
    return values_by_table


def _iter_public_values(table: Table, sample: TableSample) -> Iterator[_ColumnValues]:
    """Yield the values that may be shown: the labels of a lookup table, and the recurring values of any table."""
    if not sample.row_count or has_sensitive_topic(table):
        return
    cells_by_column = sample.decode_columns()
    lookup_columns = list_lookup_columns(table) if sample.has_all_rows else []
    remaining_count = MAX_VALUES_PER_TABLE
    for column in filter(_is_text, table.columns):
        counts = Counter(cell for cell in cells_by_column.get(column.name, ()) if isinstance(cell, str))
        is_label = column in lookup_columns
        values = [
            value
            for value, count in counts.most_common()
            if (is_label or count >= MIN_OCCURRENCES) and len(value) <= MAX_VALUE_LENGTH
        ][:remaining_count]
        if not values or is_sensitive_column(table, column, values):
            continue
        # The rare values, which are not indexed, may be the evidence that the column is private.
        is_mostly_unique = not is_label and len(counts) > counts.total() / 2
        if classify_sensitivity(table, column, counts.keys(), is_mostly_unique) is Sensitivity.PUBLIC:
            remaining_count -= len(values)
            yield _ColumnValues(column, values, frozenset(term for value in values for term in extract_terms(value)))


def _match_values(
    values_by_table: Mapping[TableName, Sequence[_ColumnValues]],
    question_terms: set[str],
    sought_terms: set[str],
    unmatched_terms: set[str],
) -> list[ValueMatch]:
    candidates = []
    for table_name, columns in values_by_table.items():
        for entry in columns:
            if entry.terms.isdisjoint(sought_terms):
                continue
            for value in entry.values:
                value_terms = set(extract_terms(value))
                if terms := frozenset(value_terms & sought_terms):
                    matched_fraction = len(value_terms & question_terms) / len(value_terms)
                    candidates.append((matched_fraction, ValueMatch(table_name, entry.column.name, value, terms)))
    candidates.sort(key=lambda candidate: -candidate[0])
    complete_matches = [match for fraction, match in candidates if fraction == 1]
    remaining_terms = unmatched_terms.difference(*(match.terms for match in complete_matches))
    return complete_matches + [match for _, match in candidates if match.terms & remaining_terms]
