"""Checks a read of a table against its `filter` rule."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.analysis.clauses import (
    is_windowed,
    list_columns_outside_subqueries,
    list_group_by_terms,
    split_conjuncts,
)
from dbmcp.analysis.hints.checks.rules.aggregates import (
    include_filter_clause,
    is_sum,
    list_aggregates,
    list_contributions,
)
from dbmcp.analysis.hints.checks.rules.equalities import Equality
from dbmcp.analysis.hints.checks.rules.implication import Implication, compare_conditions, list_column_keys
from dbmcp.analysis.hints.checks.rules.table_reads import TableRead, iter_branches
from dbmcp.analysis.hints.context import HintContext


def list_key_matched_reads(
    read: TableRead, reads: Sequence[TableRead], equalities: Sequence[Equality]
) -> list[TableRead]:
    """Return the other reads of the table that are matched with `read` by a unique key: `id IN (SELECT id ...)`."""
    sources = [
        other.origin.source
        for own, other in equalities
        if own.origin.source is read.levels[-1].source
        and (other.origin.table, other.origin.column) == (read.table, own.origin.column)
        and read.table.has_unique_key_within([own.origin.column.name])
    ]
    return [other for other in reads if other.levels[-1].source in sources]


def describe_omitted_filter(
    context: HintContext, read: TableRead, rule: exp.Expr, matched_reads: Sequence[TableRead]
) -> str | None:
    """Return the fix if `read` omits some of the condition `rule`, or None if it obeys or deliberately does not.

    A condition of `matched_reads` on a column of `rule` is trusted, because it selects or excludes the same rows.
    """
    capabilities = context.database.dialect.index_capabilities
    ignores_case = bool(capabilities and capabilities.is_case_insensitive)
    alternatives = _list_alternative_conditions(read)
    shown_columns = _list_shown_columns(read)
    if grouping := context.grouping:
        shown_columns |= read.resolve_columns([*grouping.by_columns, grouping.time_column])
    exempt_columns = shown_columns.union(
        *(list_column_keys(node) for other in matched_reads for node in other.conditions)
    )

    def list_implications(condition: exp.Expr) -> set[Implication]:
        return {compare_conditions(premises, condition, read.table, ignores_case) for premises in alternatives}

    # `WHERE kind = 'test' OR deleted_at IS NOT NULL` asks for the excluded rows, but contradicts no single conjunct.
    if Implication.CONTRADICTED in list_implications(_strip_qualifiers(rule)):
        return None
    omitted = []
    for conjunct in split_conjuncts(rule):
        condition = _strip_qualifiers(conjunct)
        implications = list_implications(condition)
        if Implication.CONTRADICTED in implications or _searches_excluded_value(read, condition):
            return None
        columns = list_column_keys(condition)
        is_deliberate = (columns and columns <= exempt_columns) or _has_value_list(read, columns)
        if Implication.OMITTED in implications and not is_deliberate and not _reads_subquery_tables(context, conjunct):
            omitted.append(conjunct)
    return _describe_fix(context, read, rule, omitted) if omitted else None


def _list_alternative_conditions(read: TableRead) -> list[list[exp.Expr]]:
    """Return the conditions of each way in which a row reaches the result: one for each input of an aggregate."""
    for depth, (select, _) in reversed(list(enumerate(read.levels))):
        alternatives = [
            [*read.conditions, *conditions, *_build_input_conditions(aggregate, value)]
            for aggregate in list_aggregates(select)
            if not is_windowed(aggregate)
            for value, conditions in list_contributions(read.inline_columns(include_filter_clause(aggregate), depth))
        ]
        if alternatives:
            return alternatives
    return [read.conditions]


def _build_input_conditions(aggregate: exp.Expr, value: exp.Expr) -> list[exp.Expr]:
    """NULLs do not count, nor zeros in a sum: `max(deleted_at)` and `sum(is_deleted)` read only deleted rows."""
    if not isinstance(value, exp.Column):
        return []
    return [value.neq(0) if is_sum(aggregate) else value.is_(exp.null()).not_()]


def _list_shown_columns(read: TableRead) -> set[str]:
    """Return the columns that the result names or is grouped by, so that its reader can tell the rows apart."""
    if read.is_in_expression:
        return set()
    shown_columns = set()
    for depth, (select, source) in enumerate(read.levels):
        for term in (*select.expressions, *list_group_by_terms(select)):
            inlined = read.inline_columns(term, depth)
            nodes = inlined.walk(prune=lambda node: isinstance(node, exp.AggFunc | exp.Filter | exp.Window | exp.Query))
            shown_columns |= {node.name for node in nodes if isinstance(node, exp.Column) and not node.table}
        # `SELECT * FROM (SELECT kind, ...) q` shows what its subquery names.
        if not source.query or all(
            source not in read.scopes.list_star_sources(item, select) for item in select.selects
        ):
            break
    return shown_columns


def _searches_excluded_value(read: TableRead, rule: exp.Expr) -> bool:
    """Match `kind LIKE '%test%'` under the rule `kind <> 'test'`."""
    excluded_values = {node.expression.name.lower() for node in rule.find_all(exp.NEQ) if node.expression.is_string}
    return any(
        isinstance(node, exp.Like | exp.ILike)
        and not node.args.get("negate")
        and list_column_keys(node) == list_column_keys(rule)
        and node.expression.name.strip("%").lower() in excluded_values
        for node in read.conditions
    )


def _has_value_list(read: TableRead, columns: set[str]) -> bool:
    """Return whether a condition names each value that it selects, as in `kind IN ('web', 'test')`."""
    for conjunct in read.conditions:
        operands = conjunct.flatten() if isinstance(conjunct, exp.Or) else [conjunct]
        if list_column_keys(conjunct) == columns and all(isinstance(node, exp.EQ | exp.In) for node in operands):
            return True
    return False


def _reads_subquery_tables(context: HintContext, conjunct: exp.Expr) -> bool:
    """`id NOT IN (SELECT id FROM fraud)` has too many equivalents to compare, so any use of `fraud` is trusted."""
    names = {table.name.lower() for table in conjunct.find_all(exp.Table)}
    references = [table.name.lower() for table in context.tree.find_all(exp.Table)]
    return bool(names) and len(references) > 1 and names <= set(references)


def _strip_qualifiers(condition: exp.Expr) -> exp.Expr:
    stripped = condition.copy()
    for column in list_columns_outside_subqueries(stripped):
        for key in ("table", "db", "catalog"):
            column.set(key, None)
    return stripped


def _describe_fix(context: HintContext, read: TableRead, rule: exp.Expr, omitted: list[exp.Expr]) -> str:
    """Return where to add the `omitted` conjuncts of `rule`, written with the alias that the query uses."""
    view_depths = (depth for depth, level in enumerate(read.levels) if level.source.table)
    depth = next(view_depths)  # the innermost SELECT that the caller wrote
    select, source = read.levels[depth]
    view_name = read.scopes.catalog.format_table_name(read.view.name) if read.view else ""
    columns = [column for conjunct in omitted for column in list_columns_outside_subqueries(conjunct)]
    names = {column.name: read.find_source_column(column.name, depth) for column in columns}
    if read.view and (source.table is not read.view or None in names.values()):
        return f"the view {view_name} does not apply it. Query the table itself, with that filter"
    has_qualifier = source.node.alias or len(read.scopes.get_from_items(select)) > 1
    qualifier = f"{context.generate_sql(source.identifier)}." if has_qualifier else ""
    replacements = {name: qualifier + context.identifier_rules.quote_name(new or name) for name, new in names.items()}
    fix = " AND ".join(_format_conjunct(context, conjunct, replacements) for conjunct in omitted)
    is_outer_joined = source.join and source.join.side == "LEFT" and source.join.args.get("on")
    subject = f"the view {view_name}" if read.view else "this query"
    extent = "it" if len(omitted) == len(split_conjuncts(rule)) else "part of it"
    clause = ("ON" if is_outer_joined else "WHERE") + _locate_select(select)
    if extent == "it" and not (qualifier or read.view):
        return f"{subject} omits it. Add it to {clause}"
    return f"{subject} omits {extent}. Add to {clause}: {fix}"


def _locate_select(select: exp.Select) -> str:
    """Return words that tell `select` from the other SELECTs of its statement, or "" for the outermost."""
    if cte := select.find_ancestor(exp.CTE):
        return f" in {cte.alias}"
    if select.parent_select:
        return " in the subquery"
    if isinstance(select.parent, exp.SetOperation):
        return f" in SELECT {list(iter_branches(select.root())).index(select) + 1}"
    return ""


def _format_conjunct(context: HintContext, conjunct: exp.Expr, replacements: dict[str, str]) -> str:
    holder = exp.Paren(this=conjunct.copy())
    for column in list_columns_outside_subqueries(holder):
        column.replace(exp.var(replacements[column.name]))
    return context.generate_sql(holder if isinstance(conjunct, exp.Or) else holder.this)
