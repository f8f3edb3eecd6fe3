"""Checks for a LIMIT or OFFSET that keeps some of the rows with equal sort keys and drops the others."""

from sqlglot import exp

from dbmcp.analysis.clauses import list_group_by_terms
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.ranking import RowRange, TieGroup, get_limit_range, read_tie_groups
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import list_sort_keys


def check_limit_ties(context: HintContext) -> list[Note]:
    """Return a note for each ranking whose LIMIT or OFFSET cuts a tie between rows with different outputs."""
    notes = []
    for select in context.selects:
        kept_rows = get_limit_range(select.node)
        if not kept_rows or not _may_cut_tie(context, select, kept_rows):
            continue
        for group in reversed(read_tie_groups(context, select, kept_rows)):
            if group.has_different_outputs and any(group.rows.start < cut < group.rows.end for cut in kept_rows):
                notes.append(Note(_describe_tie(context, select.node, group, kept_rows), (id(select.node),)))
                break
    return notes


def _may_cut_tie(context: HintContext, select: ResolvedSelect, kept_rows: RowRange) -> bool:
    """Return False if the result, or keys that make the order total, show without a read that no tie is cut."""
    result = context.result
    is_below_limit = not result.rows or (not kept_rows.start and len(result.rows) < kept_rows.end)
    if select.node is context.tree and is_below_limit and not result.is_truncated:
        return False
    scopes = context.get_scopes()
    keys = list_sort_keys(scopes, select.node)
    outputs = [output.unalias() for output in select.node.expressions]
    if all(output in keys for output in outputs):
        return False
    if group_terms := list_group_by_terms(select.node):
        return not all(term in keys for term in group_terms)
    origins = [origin for key in keys if (origin := scopes.resolve_column_origin(key, through_subqueries=False))]
    return not all(
        source.table
        and source.table.has_unique_key_within([origin.column.name for origin in origins if origin.source is source])
        for source in select.sources
    )


def _describe_tie(context: HintContext, select: exp.Select, group: TieGroup, kept_rows: RowRange) -> str:
    kept_count = min(group.rows.end, kept_rows.end) - max(group.rows.start, kept_rows.start)
    tied_count = f"{'' if group.is_complete else 'at least '}{group.rows.end - group.rows.start:,}"
    terms = [ordered.this for ordered in select.args["order"].expressions]
    keys = list_sort_keys(context.get_scopes(), select)
    keys_sql = ", ".join(
        context.format_sql_excerpt(key if term.is_int else term) for term, key in zip(terms, keys, strict=True)
    )
    subject = "LIMIT" if select is context.tree else "a subquery's LIMIT"
    return (
        f"{subject} cuts a tie: {tied_count} rows have the same {keys_sql}, and it keeps an arbitrary {kept_count:,}. "
        "Return all tied rows, or add a tie-breaker to ORDER BY."
    )
