"""Checks the sums over a read of a table against a column's `per` rule."""

import re
from datetime import datetime, timedelta

from sqlglot import exp

from dbmcp.analysis.clauses import is_windowed, list_group_by_terms, split_conjuncts
from dbmcp.analysis.hints.checks.rules.aggregates import (
    include_filter_clause,
    is_sum,
    list_aggregates,
    list_contributions,
)
from dbmcp.analysis.hints.checks.rules.evaluation import strip_conversions
from dbmcp.analysis.hints.checks.rules.implication import list_column_keys
from dbmcp.analysis.hints.checks.rules.table_reads import OTHER_SOURCE, TableRead
from dbmcp.analysis.hints.column_usage import is_constant_per_group
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Column

_BOUNDS = (exp.Between, exp.GT, exp.GTE, exp.LT, exp.LTE)
_ONE_VALUE_PATTERN = re.compile(r"[^%]+|\d{4}-\d\d-\d\d%")
_RATE_WORDS = frozenset({"fx", "exchange", "rate"})
# Functions that keep different currencies, or different days, apart.
_DISTINGUISHING_FUNCTIONS = (
    exp.Lower,
    exp.Upper,
    exp.Trim,
    exp.Coalesce,
    exp.Cast,
    exp.Date,
    exp.Day,
    exp.TsOrDsToDate,
    exp.TsOrDsToTimestamp,
)


def describe_sum_across(context: HintContext, read: TableRead, column: Column, per: Column) -> str | None:
    """Return the fix if a sum of `column` adds rows of `read` that differ in `per`, else None."""
    grouping = context.grouping
    if grouping and per.name.lower() in read.resolve_columns(grouping.by_columns):
        return None
    for depth, (select, source) in reversed(list(enumerate(read.levels))):
        for aggregate in filter(is_sum, list_aggregates(select)):
            if not _may_mix_values(read, depth, aggregate, column.name.lower(), per):
                continue
            excerpt = context.format_sql_excerpt(aggregate)
            if grouping and per.name.lower() in read.resolve_columns([grouping.time_column]):
                return f"{excerpt} adds across it in any total or period with several {per.name} values"
            if grouping and depth == 0:
                return f"{excerpt} adds across it. Split by {per.name}, or select one with where"
            source_name = read.find_source_column(per.name, depth)
            name = context.identifier_rules.quote_name(source_name or per.name)
            if not source_name:
                name += f" (which {source.alias or 'the subquery'} must select)"
            elif source.node.alias:
                name = context.qualify_column(source, source_name)
            view_name = read.scopes.catalog.format_table_name(read.view.name) if read.view else ""
            location = "" if aggregate.root() is context.tree.root() else f" in the view {view_name}"
            clause = "PARTITION BY" if is_windowed(aggregate) else "GROUP BY"
            return f"{excerpt}{location} adds across it. {clause} {name}, or filter to one {per.name}"
    return None


def _may_mix_values(read: TableRead, depth: int, aggregate: exp.Expr, column_key: str, per: Column) -> bool:
    per_key = per.name.lower()
    contributions = [
        contribution
        for contribution in list_contributions(read.inline_columns(include_filter_clause(aggregate), depth))
        if column_key in _list_summed_columns(contribution.value)
    ]
    window = aggregate.find_ancestor(exp.Window) if is_windowed(aggregate) else None
    terms = (window.args.get("partition_by") or []) if window else list_group_by_terms(read.levels[depth].select)
    terms = [read.inline_columns(term, depth) for term in terms]
    if not contributions or any(_is_column(term, per_key) for term in terms):
        return False
    operands = [operand for node in read.conditions if isinstance(node, exp.EQ) for operand in node.iter_expressions()]
    # `GROUP BY month(day)` and `WHERE month(day) = 1` leave several days.
    has_coarser_term = any(
        per_key in list_column_keys(node) and not _is_column(node, per_key) for node in (*terms, *operands)
    )
    origin = ColumnOrigin(read.levels[-1].source, read.table, per)
    if not has_coarser_term and is_constant_per_group(read.scopes, aggregate, origin):
        return False
    if _counts_or_ranks(read, per_key):
        return False
    for value, conditions in contributions:
        # `CASE currency WHEN 'EUR' THEN total * 2 ELSE total END` converts, and so does a factor from a table of rates.
        inputs = [value, *conditions] if len(contributions) > 1 else [value]
        if any(per_key in list_column_keys(node) for node in inputs) or _has_conversion_factor(read, value, per_key):
            continue
        conjuncts = [*read.conditions, *(part for node in conditions for part in split_conjuncts(node))]
        if not (
            any(_selects_one_value(node, per_key) for node in conjuncts)
            or _is_joined_to_extremum(read, conjuncts, per_key)
            or _is_one_day_range(conjuncts, per_key)
        ):
            return True
    return False


def _list_summed_columns(value: exp.Expr) -> set[str]:
    """Return the columns whose rows `value` adds. A sum of `avg(balance)` or `max(balance)` adds one for each group."""
    nodes = value.walk(
        prune=lambda node: isinstance(node, exp.AggFunc | exp.Predicate | exp.Query) and not is_sum(node)
    )
    return {node.name for node in nodes if isinstance(node, exp.Column) and not node.table}


def _is_column(node: exp.Expr, key: str) -> bool:
    """Return whether `node` is the column `key`, or a function of it such as `upper(currency)` or `date(taken_at)`."""
    node = strip_conversions(node)
    is_day = isinstance(node, exp.TimestampTrunc | exp.DateTrunc) and node.text("unit").lower() == "day"
    is_day = is_day or (isinstance(node, exp.TimeToStr) and "%d" in node.text("format"))
    if isinstance(node, exp.Extract) and node.name.lower() == "day":
        return _is_column(node.expression, key)
    if is_day or isinstance(node, _DISTINGUISHING_FUNCTIONS):
        return _is_column(node.this, key)
    return isinstance(node, exp.Column) and not node.table and node.name == key


def _selects_one_value(condition: exp.Expr, key: str) -> bool:
    """Match `day = '2024-01-31'`, `day IN (SELECT max(day) ...)`, `(id, day) IN (SELECT ...)` and `rank = 1`."""
    if isinstance(condition, exp.Or):  # `(currency = 'EUR' AND a) OR (currency = 'EUR' AND b)`
        common_conjuncts = set.intersection(*(set(split_conjuncts(operand)) for operand in condition.flatten()))
        return any(_selects_one_value(node, key) for node in common_conjuncts)
    if isinstance(condition, exp.Like | exp.ILike) and not condition.args.get("negate"):
        # `currency LIKE 'EUR'` and `day LIKE '2024-01-31%'`
        return _is_column(condition.this, key) and bool(_ONE_VALUE_PATTERN.fullmatch(condition.expression.name))
    if isinstance(condition, exp.In) and len(condition.expressions) <= 1:
        return key in list_column_keys(condition.this) and bool(
            condition.expressions or condition.find(exp.Max, exp.Min)
        )
    if not isinstance(condition, exp.EQ):
        return False
    for left, right in ((condition.this, condition.expression), (condition.expression, condition.this)):
        # The other side is a constant, or it is computed from the column: `day = last_day(day)`.
        if _is_column(left, key) and list_column_keys(right) <= {key} and not isinstance(right, exp.Any):
            return True
        if isinstance(window := left.unnest(), exp.Window) and key in list_column_keys(window):
            return True
    return False


def _is_joined_to_extremum(read: TableRead, conditions: list[exp.Expr], key: str) -> bool:
    """Match `JOIN (SELECT account, max(day) AS last_day ...) m ON m.last_day = b.day`."""
    extremum_keys = [
        f"{OTHER_SOURCE}.{name}"
        for select, _ in read.levels
        for source in read.scopes.get_from_items(select)
        for name, output in read.scopes.get_subquery_outputs(source).items()
        if isinstance(output, exp.Max | exp.Min)
    ]
    equated_keys = [list_column_keys(node) for node in conditions if isinstance(node, exp.EQ)]
    return any({key, extremum_key} in equated_keys for extremum_key in extremum_keys)


def _is_one_day_range(conditions: list[exp.Expr], key: str) -> bool:
    """Match `day >= '2024-01-31' AND day < '2024-02-01'` and `day BETWEEN '2024-01-31' AND '2024-01-31'`."""
    bounds = [node for node in conditions if isinstance(node, _BOUNDS) and _is_column(node.this, key)]
    try:
        times = [datetime.fromisoformat(literal.name) for node in bounds for literal in node.find_all(exp.Literal)]
        length = max(times) - min(times)
    except ValueError, TypeError:
        return False
    has_open_end = any(isinstance(node, exp.LT | exp.GT) for node in bounds)
    return len(times) == 2 and (length < timedelta(1) or (has_open_end and length == timedelta(1)))


def _counts_or_ranks(read: TableRead, key: str) -> bool:
    """Match `sum(balance) / count(DISTINCT day)`, and a sum over `DISTINCT ON (account) ... ORDER BY account, day`."""
    for depth, (select, _) in enumerate(read.levels):
        nodes = [
            node.this for node in list_aggregates(select) if isinstance(node, exp.Count) and node.find(exp.Distinct)
        ]
        if (distinct := select.args.get("distinct")) and distinct.args.get("on") and select.args.get("order"):
            nodes.append(select.args["order"])
        if any(key in list_column_keys(read.inline_columns(node, depth)) for node in nodes):
            return True
    return False


def _has_conversion_factor(read: TableRead, value: exp.Expr, per_key: str) -> bool:
    """Match `total * rates.rate` where a join uses `per_key`, `total * fx_rate`, and a factor from a subquery."""
    is_joined = any({per_key} < list_column_keys(condition) for condition in read.conditions) or any(
        name.name.lower() == per_key
        for select, _ in read.levels
        for join in select.args.get("joins") or ()
        for name in join.args.get("using") or ()
    )
    return any(
        (is_joined and factor.table == OTHER_SOURCE)
        or factor.name.lower() == per_key
        or not _RATE_WORDS.isdisjoint(split_identifier(factor.name))
        for product in value.find_all(exp.Mul, exp.Div)
        for factor in product.find_all(exp.Column)
    )
