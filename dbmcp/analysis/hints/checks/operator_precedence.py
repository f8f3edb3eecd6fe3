"""Checks for `a AND b OR c` without parentheses, in which `a` does not apply to the rows that `c` selects."""

from sqlglot import exp

from dbmcp.analysis.clauses import split_conjuncts
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.selects import ResolvedSelect


def check_operator_precedence(context: HintContext) -> Probing[list[str]]:
    """Return a note for each WHERE that keeps rows which fail a condition beside an unparenthesized OR."""
    return (yield from run_together(_check_where(context, select) for select in context.selects))


def _check_where(context: HintContext, select: ResolvedSelect) -> Probing[str]:
    bypassed = [node for conjunct in select.conjuncts for node in _list_bypassed_conditions(conjunct.node)]
    if select.is_correlated or not bypassed:
        return ""
    source = context.build_probe_source(select, select.conjuncts)
    probes = [source.count_rows(context.generate_sql(condition)) for condition in bypassed]
    if not (counts := (yield from read_counts(source.count_rows(), *probes))):
        return ""
    row_count, *matching_counts = counts
    for condition, matching_count in zip(bypassed, matching_counts, strict=True):
        if matching_count < row_count:
            return (
                f"AND binds before OR, so {row_count - matching_count:,} of the {row_count:,} rows that WHERE keeps "
                f"do not have {context.format_sql_excerpt(condition)}. Put the OR in parentheses if it should apply "
                "to all."
            )
    return ""


def _list_bypassed_conditions(condition: exp.Expr) -> list[exp.Expr]:
    """Return `a` of `a AND x = 1 OR x = 2`, or of `x = 1 OR x = 2 AND a`: the operands next to OR test one column."""
    if not isinstance(condition, exp.Or):
        return []
    branches = [
        split_conjuncts(branch) if isinstance(branch, exp.And) else [branch]
        for branch in condition.flatten(unnest=False)
    ]
    first_branch, *middle_branches, last_branch = branches
    alternatives = [first_branch[-1], *(node for branch in middle_branches for node in branch), last_branch[0]]
    if len({frozenset(node.find_all(exp.Column)) for node in alternatives}) > 1:
        return []
    conditions = [*first_branch[:-1], *last_branch[1:]]
    # `a = 1 AND x = 1 OR x = 2 AND a = 2` lists alternatives on purpose.
    column_sets = [frozenset(node.find_all(exp.Column)) for node in [alternatives[0], *conditions]]
    return conditions if len(set(column_sets)) == len(column_sets) else []
