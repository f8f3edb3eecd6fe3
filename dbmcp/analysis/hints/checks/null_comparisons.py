"""Checks for comparisons that a NULL makes unknown in every row."""

from sqlglot import exp

from dbmcp.analysis.clauses import split_conjuncts
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result


def check_null_comparison(context: HintContext) -> list[Note]:
    """Return a note for `x = NULL` or `x <> NULL`, which is never true."""
    for predicate in context.tree.find_all(exp.EQ, exp.NEQ):
        if isinstance(predicate.expression, exp.Null) and predicate.this.find(exp.Column):
            operator = "IS NULL" if isinstance(predicate, exp.EQ) else "IS NOT NULL"
            corrected_sql = f"{context.format_sql_excerpt(predicate.this)} {operator}"
            return [
                Note(f"{context.format_sql_excerpt(predicate)} is never true. Write {corrected_sql}.", (id(predicate),))
            ]
    return []


def check_not_in_nulls(context: HintContext) -> list[Note]:
    """Return a note for `x NOT IN (…)` or `x <> ALL (…)` whose list or subquery contains a NULL."""
    where_conjunct_ids = {id(conjunct) for conjunct in split_conjuncts(context.tree.args.get("where"))}
    for negation in context.tree.find_all(exp.Not, exp.NEQ):
        predicate = negation.this.unnest() if isinstance(negation, exp.Not) else negation.expression
        if (
            isinstance(predicate, exp.In)
            and isinstance(negation, exp.Not)
            and not isinstance(predicate.this, exp.Tuple)
        ):
            subquery = predicate.args.get("query")
            if any(isinstance(item, exp.Null) for item in predicate.expressions):
                return [
                    Note("NOT IN is never true here, because its list holds NULL. Take the NULL out.", (id(negation),))
                ]
        elif isinstance(predicate, exp.All):
            subquery = predicate.this
        else:
            continue
        if not subquery:
            continue
        # If a top-level WHERE condition were never true, the result would be empty.
        if id(negation) in where_conjunct_ids and not is_empty_or_zero_result(context.result):
            continue
        for select in _list_union_branches(subquery.unnest()):
            if len(select.expressions) == 1 and _selects_null_value(context, select):
                output_sql = context.format_sql_excerpt(select.expressions[0].unalias())
                text = (
                    f"NOT IN is never true here, because {output_sql} is NULL in some rows of its subquery. "
                    f"Add WHERE {output_sql} IS NOT NULL there, or use NOT EXISTS."
                )
                return [Note(text, (id(negation),))]
    return []


def _list_union_branches(subquery: exp.Expr) -> list[exp.Select]:
    if isinstance(subquery, exp.Union):
        return [*_list_union_branches(subquery.this.unnest()), *_list_union_branches(subquery.expression.unnest())]
    return [subquery] if isinstance(subquery, exp.Select) else []


def _selects_null_value(context: HintContext, select: exp.Select) -> bool:
    """Return whether the single output of `select` is NULL in some row, according to a query or to statistics."""
    scopes = context.get_scopes()
    output = select.expressions[0].unalias()
    origin = scopes.resolve_column_origin(output, through_subqueries=False)
    if output.is_star:
        return False
    # An outer join can produce NULLs in a NOT NULL column.
    if origin and not origin.column.is_nullable and not any(join.side for join in select.find_all(exp.Join)):
        return False
    variant = select.copy()
    if not variant.expressions[0].alias:
        variant.set("expressions", [exp.alias_(output, "listed")])
    alias_sql = context.generate_sql(variant.expressions[0].args["alias"])
    has_null = context.has_matching_row(context.build_derived_table_sql(variant, select), f"{alias_sql} IS NULL")
    is_filtered = any(select.args.get(clause) for clause in ("where", "joins", "limit", "having"))
    if has_null is None and origin and not is_filtered:
        return bool(context.get_column_statistics(origin.table, origin.column).null_fraction)
    return bool(has_null)
