"""Finds the unique keys that a schema does not declare. Inference selects the columns, and only their rows decide."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from sqlglot import exp

from dbmcp.analysis.hints.checks.fan_out.join_graph import JoinGraph
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.join_keys import get_cached_join_keys
from dbmcp.analysis.sampling import HINT_PROBE_ROWS, build_sample_subquery
from dbmcp.model.catalog import Column, Table, TableName

MAX_MEASURED_KEYS = 8
MAX_SEARCHED_KEYS = 100


def measure_undeclared_keys(context: HintContext, graph: JoinGraph) -> dict[TableName, list[frozenset[str]]]:
    """Return, for each table of `graph`, the sets of lowercase column names that a read proves to be unique."""
    keys: dict[TableName, list[frozenset[str]]] = {}
    for table, column_names in islice(_iter_candidate_keys(context, graph), MAX_MEASURED_KEYS):
        if _is_unique(context, table, column_names):
            keys.setdefault(table.name, []).append(column_names)
    return keys


def is_inferred_key_target(
    context: HintContext, table: Table, column_names: Collection[str], referencing_tables: Sequence[Table]
) -> bool:
    """Return whether an inferred key of one of `referencing_tables` references the lowercase `column_names`."""
    referencing_names = {referencing_table.name for referencing_table in referencing_tables}
    keys = get_cached_join_keys(context.database, context.get_scopes().catalog)
    return any(
        not key.is_declared and key.table in referencing_names and _lowercase(key.target_columns) <= set(column_names)
        for key in keys.get_incoming(table.name)
    )


def has_duplicates_of_first_keys(context: HintContext, table: Table, column: Column) -> bool | None:
    """Return whether a value in the first rows of `table` recurs anywhere in it, or None if the search is too slow.

    After a second load, the copies of the first rows are beyond any sample of them.
    """
    if not table.has_index_starting_with(column.name) and (table.row_estimate or 0) > HINT_PROBE_ROWS:
        return None
    column_sql = context.identifier_rules.quote_name(column.name)
    table_sql = context.get_scopes().catalog.format_table_name(table.name)
    first_keys_sql = f"SELECT {column_sql} FROM {build_sample_subquery(column_sql, table_sql, MAX_SEARCHED_KEYS)}"
    rows = context.try_read_rows(
        f"SELECT COUNT(*) - COUNT(DISTINCT {column_sql}) AS n FROM {table_sql} WHERE {column_sql} IN ({first_keys_sql})"
    )
    return None if rows is None else rows[0][0] not in (0, "0")


def _iter_candidate_keys(context: HintContext, graph: JoinGraph) -> Iterator[tuple[Table, frozenset[str]]]:
    """Yield the columns that the query uses and an inferred key references, and those on which the query joins.

    A join column that references another table is no candidate: it would be unique only by chance.
    """
    keys = get_cached_join_keys(context.database, context.get_scopes().catalog)
    used_names = {identifier.name.lower() for identifier in context.tree.find_all(exp.Identifier)}
    for source in graph.sources:
        if not (table := source.table):
            continue
        targets = [_lowercase(key.target_columns) for key in keys.get_incoming(table.name) if not key.is_declared]
        references = {_lowercase(key.columns) for key in keys.get_outgoing(table.name)}
        candidates = [target for target in targets if target <= used_names]
        candidates += [names for names in graph.list_join_column_sets(source) if names not in references]
        for column_names in dict.fromkeys(candidates):
            if not any(_lowercase(key) <= column_names for key in table.unique_keys):
                yield table, column_names


def _is_unique(context: HintContext, table: Table, column_names: frozenset[str]) -> bool:
    """Return whether `table` has rows, and no two of them have the same values. A sample would not prove that."""
    columns = [column for column in table.columns if column.name.lower() in column_names]
    if len(columns) != len(column_names):
        return False
    column_list = ", ".join(context.identifier_rules.quote_name(column.name) for column in columns)
    table_sql = context.get_scopes().catalog.format_table_name(table.name)
    rows = context.try_read_rows(
        f"SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM {table_sql} GROUP BY {column_list}) AS counts",
        may_be_slow=not is_small_table(table),
    )
    return rows is not None and rows[0][0] in (1, "1")


def _lowercase(names: Sequence[str]) -> frozenset[str]:
    return frozenset(map(str.lower, names))
