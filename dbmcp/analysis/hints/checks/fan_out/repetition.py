"""Measures how often a query's join, with its filters, repeats each row that an aggregate should count once."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import copy_without_clauses, list_group_by_terms
from dbmcp.analysis.hints.checks.fan_out.join_graph import JoinGraph
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.scopes import FromItem

_ROW_COUNT_ALIAS = "dbmcp_row_count"


class _RowIdentity(NamedTuple):
    """Expressions that identify the rows of one source in a join."""

    key: list[exp.Expr]
    row_count: exp.Expr  # the number of source rows with that key; NULL in the rows that an outer join adds


def measure_fan_out_factor(
    context: HintContext, graph: JoinGraph, aggregate: exp.Expr, grain: Sequence[FromItem], within_groups: bool
) -> float | None:
    """Return the mean number of times that `aggregate` counts each row of `grain`, or None if it cannot be measured.

    The factor is 1 if the repetition does not change the aggregate's value.
    For `SELECT SUM(o.total) FROM orders o JOIN items …`, this aggregates the result of
    `SELECT COUNT(o.total) FROM orders o JOIN items … GROUP BY o.id`.
    """
    if not context.can_read_rows():
        return None
    root = context.tree.root()
    copies_by_id = dict(zip(map(id, root.walk()), root.copy().walk(), strict=True))
    aggregate = copies_by_id[id(aggregate)]
    select = aggregate.parent_select
    assert select
    group_terms = [term.copy() for term in list_group_by_terms(select)] if within_groups else []
    identities = [_expose_row_identity(context, graph, source, copies_by_id) for source in grain]
    for column in select.root().find_all(exp.Column):  # A derived table has no schema.
        column.set("db", None)

    variant = copy_without_clauses(select, "distinct", "having", "order", "limit", "offset", "windows")
    weights = [exp.func("COALESCE", exp.Max(this=identity.row_count.copy()), "1") for identity in identities]
    weight: exp.Expr = weights[0]
    for factor in weights[1:]:
        weight = exp.Mul(this=weight, expression=factor)
    outputs = {"n": _build_contributing_row_count(context, aggregate, identities), "weight": weight}
    outputs |= {f"group{index}": term.copy() for index, term in enumerate(group_terms)}
    is_changed_sql = "MAX(n) > 1"
    # An average is unchanged if all rows repeat equally often or have the same value.
    if isinstance(aggregate, exp.Avg):
        outputs["averaged"] = exp.Max(this=aggregate.this.copy())
        is_changed_sql = "MIN(n) < MAX(n) AND MIN(averaged) < MAX(averaged)"
    variant.set("expressions", [exp.alias_(output, name, quoted=True) for name, output in outputs.items()])
    key_columns = [column for identity in identities for column in identity.key]
    variant.set("group", exp.Group(expressions=[*key_columns, *group_terms]))

    group_by_sql = " GROUP BY " + ", ".join(name for name in outputs if name.startswith("group")) if group_terms else ""
    per_group_sql = (
        "SELECT SUM(n * weight) AS joined, SUM(weight) AS stored_rows, "
        f"CASE WHEN {is_changed_sql} THEN 1 ELSE 0 END AS is_changed "
        f"FROM {context.build_derived_table_sql(variant, select)} WHERE n > 0{group_by_sql}"
    )
    rows = context.try_read_rows(
        f"SELECT SUM(joined) AS joined, SUM(stored_rows) AS stored_rows, MAX(is_changed) AS is_changed "
        f"FROM ({per_group_sql}) AS per_group",
        may_be_slow=context.reads_large_table(context.tree),
    )
    if not rows:
        return None
    joined_rows, stored_rows, is_changed = (float(cell or 0) for cell in rows[0])
    if is_changed:
        return joined_rows / stored_rows
    # Empty tables prove nothing about the query.
    return 1 if stored_rows or any(not source.table or source.table.row_estimate for source in grain) else None


def _build_contributing_row_count(context: HintContext, call: exp.Expr, identities: Sequence[_RowIdentity]) -> exp.Expr:
    """Return a COUNT of the rows that pass the FILTER of `call` and whose value is not NULL (nor 0, for SUM)."""
    conditions = [exp.or_(*(identity.row_count.is_(exp.null()).not_() for identity in identities))]
    if isinstance(call.parent, exp.Filter):
        conditions.append(call.parent.expression.this)
    if isinstance(call.this, exp.Expr) and not call.this.is_star:
        conditions.append(exp.paren(call.this).is_(exp.null()).not_())
    if isinstance(call, exp.Sum):  # An untyped '0' can also be compared with an interval or a money value.
        zero = exp.Literal.string("0") if context.differences.has_untyped_literals else exp.Literal.number(0)
        conditions.append(exp.paren(call.this).neq(zero))
    return exp.Count(this=exp.case().when(exp.and_(*conditions), "1"))


def _expose_row_identity(
    context: HintContext, graph: JoinGraph, source: FromItem, copies_by_id: dict[int, exp.Expr]
) -> _RowIdentity:
    """Return the row identity of `source`, and modify the copied tree so that the aggregate's SELECT can read it."""
    alias = source.identifier if source.alias else exp.to_identifier("dbmcp_source")
    if key_names := _find_non_null_unique_key(source):
        key: list[exp.Expr] = [exp.column(name, alias, quoted=True) for name in key_names]
        row_count: exp.Expr = exp.case().when(key[0].is_(exp.null()).not_(), "1")
    else:
        key_names = _list_used_columns(context, source)
        count_name = f"{_ROW_COUNT_ALIAS}{graph.sources.index(source)}"
        _replace_with_grouped_subquery(copies_by_id[id(source.node)], alias, key_names, count_name)
        key = [exp.column(name, alias, quoted=True) for name in key_names]
        row_count = exp.column(count_name, alias, quoted=True)
    identity_columns = [row_count, *key]
    while subquery := graph.enclosing_subqueries.get(source):
        select = copies_by_id[id(subquery.query)]
        subquery_index = graph.inlined_subqueries.index(subquery)
        for index, identity_column in enumerate(identity_columns):
            name = f"dbmcp_key{subquery_index}_{len(select.expressions)}"
            select.append("expressions", exp.alias_(identity_column, name, quoted=True))
            identity_columns[index] = exp.column(name, quoted=True)
        source = subquery
    return _RowIdentity(identity_columns[1:], identity_columns[0])


def _find_non_null_unique_key(source: FromItem) -> Sequence[str]:
    """Return the column names of a unique key that has only NOT NULL columns, or () if there is none."""
    if not (table := source.table):
        return ()
    non_null_columns = {
        column.name for column in table.columns if not column.is_nullable or column.name in table.primary_key
    }
    return next((key for key in table.unique_keys if non_null_columns.issuperset(key)), ())


def _list_used_columns(context: HintContext, source: FromItem) -> list[str]:
    names = context.get_scopes().list_column_names(source)
    if any(join.method == "NATURAL" for join in context.tree.find_all(exp.Join)):
        return names
    identifier_names = {identifier.name.lower() for identifier in context.tree.find_all(exp.Identifier)}
    return [name for name in names if name.lower() in identifier_names]


def _replace_with_grouped_subquery(
    node: exp.Expr, alias: exp.Identifier, column_names: Sequence[str], count_name: str
) -> None:
    """Give a FROM item a key: `t` becomes `(SELECT a, b, COUNT(*) AS count_name FROM t GROUP BY a, b) AS t`."""
    placeholder = node.replace(exp.Subquery(alias=exp.TableAlias(this=alias.copy())))
    placeholder.set("joins", node.args.get("joins"))
    node.set("joins", None)
    columns = [exp.column(name, quoted=True) for name in column_names]
    row_count = exp.alias_(exp.Count(this=exp.Star()), count_name, quoted=True)
    grouped = exp.Select(expressions=[*columns, row_count]).from_(node, copy=False)
    placeholder.set("this", grouped.group_by(*(column.copy() for column in columns), copy=False))
