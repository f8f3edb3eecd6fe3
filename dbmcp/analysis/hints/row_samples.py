"""The rows on which a check measures an expression: those of its SELECT, or a sample if they are too many."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import list_columns_outside_subqueries
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import ProbeSource
from dbmcp.analysis.hints.selects import is_descendant
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS, build_sample_sql


class MeasuredRows(NamedTuple):
    """A source in which the columns of the measured expressions can be referenced as the query writes them."""

    source: ProbeSource
    is_sample: bool = False

    def describe_share(self, count: int, row_count: int) -> str:
        """Return `3 of 4 rows` or `3 of 10,000 sampled rows`."""
        return f"{count:,} of {format_large_count(row_count, 'sampled row' if self.is_sample else 'row')}"


def format_large_count(count: int, singular_noun: str) -> str:
    """Return `1 row` or `1,200 rows`."""
    return f"{count:,} {singular_noun}{'' if count == 1 else 's'}"


def find_measured_rows(context: HintContext, nodes: Sequence[exp.Expr]) -> MeasuredRows | None:
    """Return the rows of the SELECT that contains `nodes`, after the WHERE conditions that contain none of them.

    If that SELECT is large or correlated, return the first rows of the one table that `nodes` read. None means that
    there is no such source.
    """
    select = next((select for select in context.selects if select.node is nodes[0].parent_select), None)
    if not select:
        return None
    filters = [
        conjunct
        for conjunct in select.conjuncts
        if not any(node is conjunct.node or is_descendant(node, conjunct.node) for node in nodes)
    ]
    all_rows = None if select.is_correlated else MeasuredRows(context.build_probe_source(select, filters))
    if all_rows and not all_rows.source.is_large:
        return all_rows

    scopes = context.get_scopes()
    columns = [column for node in nodes for column in list_columns_outside_subqueries(node)]
    item, *other_items = {scopes.find_column_source(column) for column in columns} or {None}
    if other_items or not (item and item.table and item.table.is_stored) or any(node.find(exp.Query) for node in nodes):
        return all_rows
    conditions = [
        node
        for node, _ in filters
        if not node.find(exp.Query) and {*map(scopes.find_column_source, node.find_all(exp.Column))} == {item}
    ]
    columns += [column for condition in conditions for column in condition.find_all(exp.Column)]
    names_sql = {column.name.lower(): context.generate_sql(column.this) for column in columns}
    table_sql = scopes.catalog.format_table_name(item.table.name)
    sample_sql = build_sample_sql(", ".join(names_sql.values()), table_sql, HINT_SAMPLE_ROWS)
    from_sql = f"({sample_sql}) AS {context.generate_sql(item.identifier)}"
    if conditions:
        from_sql += " WHERE " + " AND ".join(f"({context.generate_sql(condition)})" for condition in conditions)
    return MeasuredRows(ProbeSource(from_sql), is_sample=True)
