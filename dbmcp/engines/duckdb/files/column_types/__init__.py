"""Converts columns of text to exact types. CSV cells, workbook cells and JSON values all pass through here.

Types are chosen from the first rows, and every row is checked while the table is written. If a value does not fit,
such values are added to those seen, the types are chosen again, and the write is repeated. The result is as if the
types had been chosen from all rows, and an ordinary file is parsed only once.
"""

import itertools
from collections.abc import Callable, Sequence

import duckdb

from dbmcp.engines.duckdb.files.column_types.inference import ColumnType, TextColumn, infer_column_types
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader

SAMPLE_ROW_COUNT = 2048
_COUNTEREXAMPLE_COUNT = 100


def write_typed_table(
    loader: Loader,
    columns: Sequence[TextColumn],
    build_query: Callable[[Sequence[ColumnType]], str],
    may_use_decimal_comma: bool = False,
) -> tuple[LoadedTable, list[ColumnType]]:
    """Write the result of `build_query`, which must apply `ColumnType.build_expression` to each of `columns`."""
    _add_sample_values(loader, columns)
    column_types = infer_column_types(columns, may_use_decimal_comma)
    while True:
        try:
            path, row_count = loader.write_parquet(build_query(column_types))
        except duckdb.ConversionException, duckdb.InvalidInputException:
            failed_indexes = _add_counterexamples(loader, columns, column_types)
            if not failed_indexes:
                raise
            new_types = infer_column_types(columns, may_use_decimal_comma)
            for index in failed_indexes:
                if new_types[index] == column_types[index]:
                    if columns[index].has_invalid_value:
                        raise
                    columns[index].has_invalid_value = True
            column_types = infer_column_types(columns, may_use_decimal_comma)
        else:
            return LoadedTable(path, row_count, notes=_describe_markers(column_types)), column_types


def _add_sample_values(loader: Loader, columns: Sequence[TextColumn]) -> None:
    for relation, group in itertools.groupby(columns, lambda column: column.relation):
        relation_columns = list(group)
        names = ", ".join(column.name for column in relation_columns)
        rows = loader.fetch_rows(f"SELECT {names} FROM {relation} LIMIT {SAMPLE_ROW_COUNT}")
        for column, values in zip(relation_columns, zip(*rows, strict=True), strict=False):
            column.values |= set(values) - {None}


def _add_counterexamples(
    loader: Loader, columns: Sequence[TextColumn], column_types: Sequence[ColumnType]
) -> list[int]:
    """Add to each column some of the values that its type does not cover. Return the indexes of those columns."""
    failed_indexes = []
    for relation, group in itertools.groupby(range(len(columns)), lambda index: columns[index].relation):
        indexes = list(group)
        failures = ", ".join(
            f"if({column_types[index].build_failure_condition(columns[index].name)}, {columns[index].name}, NULL) "
            f"AS failure{index}"
            for index in indexes
        )
        aggregates = ", ".join(
            f"approx_top_k({name}, {_COUNTEREXAMPLE_COUNT}) || [arg_max({name}, strlen({name}))]"
            for name in (f"failure{index}" for index in indexes)
        )
        (row,) = loader.fetch_rows(f"SELECT {aggregates} FROM (SELECT {failures} FROM {relation})")
        for index, values in zip(indexes, row, strict=True):
            if counterexamples := set(values or ()) - {None}:
                columns[index].values |= counterexamples
                failed_indexes.append(index)
    return failed_indexes


def _describe_markers(column_types: Sequence[ColumnType]) -> tuple[str, ...]:
    markers = {marker for column_type in column_types for marker in column_type.missing_markers} - {""}
    return (f"read as NULL: {', '.join(sorted(markers))}",) if markers else ()
