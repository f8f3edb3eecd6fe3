"""Check for a view whose definition has a SUM, AVG or COUNT that a join inflates."""

import re

from sqlglot import exp

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.prefilter import AGGREGATE_CALL, may_aggregate_join
from dbmcp.model.catalog import Catalog, Table, TableKind, TableName
lazy from dbmcp.analysis.clauses import has_aggregate
lazy from dbmcp.analysis.hints.checks.fan_out.aggregates import check_fan_out

_IDENTIFIER = re.compile(r'"([^"]*)"|`([^`]*)`|(\w+)')


def check_view_fan_out(context: HintContext) -> list[str]:
    """Return the fan-out notes of each view whose aggregate the query reads."""
    return _check_views(context, set())


def _check_views(context: HintContext, visited: set[TableName]) -> list[str]:
    """Return the notes for the views that the statement reads, directly or through other views."""
    catalog = context.get_scopes().catalog
    used_column_names = {column.name.lower() for column in context.tree.find_all(exp.Column)}
    selects_star = any(select.is_star for select in context.tree.find_all(exp.Select))
    notes = []
    for view in context.resolve_query_tables(catalog):
        if not view or not view.definition or view.kind is TableKind.VIRTUAL or view.name in visited:
            continue
        visited.add(view.name)
        if not _may_contain_aggregate(catalog, view) or not (view_context := context.parse_view(view)):
            continue
        notes += _check_views(view_context, visited)
        view_outputs = view_context.tree.selects if isinstance(view_context.tree, exp.Query) else []
        used_outputs = [
            output
            for column, output in zip(view.columns, view_outputs, strict=False)
            if column.name.lower() in used_column_names
        ]
        # If no output of the view is an aggregate, any output may come from an aggregate in a subquery.
        reads_aggregate = (
            selects_star
            or any(map(has_aggregate, used_outputs))
            or (used_outputs and not any(map(has_aggregate, view_outputs)))
        )
        if reads_aggregate and may_aggregate_join(view_context.text.lower(), view_context.tree):
            notes += [
                f"in the view {catalog.format_table_name(view.name)}, {note.text}"
                for note in check_fan_out(view_context)
            ]
    return notes


def _may_contain_aggregate(catalog: Catalog, view: Table) -> bool:
    """Return whether the text of `view` has an aggregate or names another view. This avoids parsing simple views."""
    definition = view.definition.lower()
    names = {"".join(groups) for groups in _IDENTIFIER.findall(definition)}
    reads_view = any(
        table.definition and table is not view for name in names for table in catalog.find_tables_by_name(name)
    )
    return reads_view or bool(AGGREGATE_CALL.search(definition))
