"""Checks on the unmatched rows that an outer join keeps: a WHERE condition removes them, or COUNT(*) counts them."""

from sqlglot import exp

from dbmcp.analysis.clauses import list_group_by_terms
from dbmcp.analysis.hints.comparisons import format_condition
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.row_samples import format_large_count
from dbmcp.analysis.hints.selects import Conjunct, ResolvedJoin, ResolvedSelect
from dbmcp.analysis.scopes import FromItem


def check_outer_join_filters(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `users LEFT JOIN orders o ... WHERE o.status = 'paid'`, which drops users without orders."""
    return (
        yield from run_together(
            check(context, select, join)
            for select in context.selects
            for join in select.joins
            if join.side in ("LEFT", "RIGHT") and join.column_pairs and not select.is_correlated
            for check in (_check_filters, _check_row_count)
        )
    )


def _get_optional_source(join: ResolvedJoin) -> FromItem:
    """Return the FROM item whose columns are NULL in an unmatched row."""
    return join.source if join.side == "LEFT" else join.column_pairs[0].earlier_source


def _list_optional_key_names(join: ResolvedJoin) -> list[str]:
    return [pair.joined_name if join.side == "LEFT" else pair.earlier_name for pair in join.column_pairs]


def _build_optional_key_sql(context: HintContext, join: ResolvedJoin) -> str:
    """Return the join column that is NULL only in unmatched rows, such as `o.user_id`."""
    optional = _get_optional_source(join)
    name = _list_optional_key_names(join)[0]
    column = optional.table.get_column(name) if optional.table else None
    name_sql = context.identifier_rules.quote_name(column.name) if column else _get_written_name(context, join, name)
    return f"{context.generate_sql(optional.identifier)}.{name_sql}"


def _check_row_count(context: HintContext, select: ResolvedSelect, join: ResolvedJoin) -> Probing[Note | None]:
    """Return the note on `SELECT u.name, COUNT(*) FROM users u LEFT JOIN orders ... GROUP BY u.id`."""
    optional = _get_optional_source(join)
    scopes = context.get_scopes()
    outputs = (output.unalias() for output in select.node.expressions)
    counts_rows = any(
        isinstance(call, exp.Count) and (call.this.is_star or call.this.is_int) for call in outputs if call.this
    )
    group_sources = {
        scopes.find_column_source(column)
        for term in list_group_by_terms(select.node)
        for column in term.find_all(exp.Column)
    }
    is_lookup = not optional.table or optional.table.has_unique_key_within(_list_optional_key_names(join))
    is_tested = any(optional in conjunct.sources and _tests_for_null(conjunct) for conjunct in select.conjuncts)
    if not counts_rows or not group_sources or optional in group_sources or is_lookup or is_tested:
        return None
    key_sql = _build_optional_key_sql(context, join)
    source = context.build_probe_source(select, select.conjuncts)
    groups_sql = ", ".join(map(context.generate_sql, list_group_by_terms(select.node)))
    groups = source.derive_source(f"COUNT({key_sql}) AS match_count", f"GROUP BY {groups_sql}")
    counts = yield from read_counts(groups.count_rows("match_count = 0"), groups.count_rows("match_count > 1"))
    if not counts or not all(counts):
        return None
    return Note(
        f"COUNT(*) counts the unmatched rows of the {join.side} JOIN, so it is not 0 for "
        f"{format_large_count(counts[0], 'group')} with no match in {optional.node.name}. Use COUNT({key_sql}).",
        (optional,),
    )


def _check_filters(context: HintContext, select: ResolvedSelect, join: ResolvedJoin) -> Probing[Note | None]:
    optional = _get_optional_source(join)
    filters = [conjunct for conjunct in select.conjuncts if optional in conjunct.sources]
    # A test for NULL shows that the author has considered the unmatched rows, as in an anti-join.
    if not filters or any(map(_tests_for_null, filters)) or _is_lookup_filter(context, select, join, optional, filters):
        return None
    is_unmatched_sql = f"{_build_optional_key_sql(context, join)} IS NULL"
    source = context.build_probe_source(select, [conjunct for conjunct in select.conjuncts if conjunct not in filters])
    counts = yield from read_counts(
        source.count_rows(is_unmatched_sql),
        *(source.count_rows(is_unmatched_sql, context.generate_sql(node)) for node, _ in filters),
    )
    if not counts or not counts[0]:
        return None
    unmatched_count, *kept_counts = counts
    nodes = [node for (node, _), kept_count in zip(filters, kept_counts, strict=True) if not kept_count]
    if not nodes:
        return None
    conditions = " AND ".join(format_condition(context, node) for node in nodes)
    return Note(
        f"WHERE {conditions} undoes the {join.side} JOIN: it drops {format_large_count(unmatched_count, 'row')} "
        f"with no match in {optional.node.name or optional.alias}. To keep them, move it to that join's ON clause.",
        (optional, *map(id, nodes)),
    )


def _get_written_name(context: HintContext, join: ResolvedJoin, name: str) -> str:
    """Return the column `name` of a subquery with the quotes that the join gives it."""
    identifiers = join.source.join.find_all(exp.Identifier) if join.source.join else ()
    return next((context.generate_sql(node) for node in identifiers if node.name == name), name)


def _tests_for_null(conjunct: Conjunct) -> bool:
    return any(isinstance(test.expression, exp.Null) for test in conjunct.node.find_all(exp.Is))


def _is_lookup_filter(
    context: HintContext, select: ResolvedSelect, join: ResolvedJoin, optional: FromItem, filters: list[Conjunct]
) -> bool:
    """Return whether the join only selects rows by an attribute, as `LEFT JOIN country c ... WHERE c.name = 'Peru'`.

    The join then matches at most one row and supplies no output, so the condition would have no effect in ON.
    """
    if not (optional.table and optional.table.has_unique_key_within(_list_optional_key_names(join))):
        return False
    if any(node.find(exp.NEQ, exp.Not) or node.args.get("negate") for node, _ in filters):
        return False
    scopes = context.get_scopes()
    return not any(
        optional in scopes.list_star_sources(output, select.node)
        or optional in map(scopes.find_column_source, output.find_all(exp.Column))
        for output in select.node.expressions
    )
