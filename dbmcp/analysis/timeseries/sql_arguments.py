"""Parses the `value`, `by` and `where` arguments. Each keeps its text, and must be a single SQL expression."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp import guard
from dbmcp.analysis.name_resolution import find_column_by_name
from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard.tokenizer import tokenize_sql
from dbmcp.model.catalog import Table
from dbmcp.model.identifiers import IdentifierRules

EXPRESSION_PREFIX = "SELECT ("  # the positions in a fragment's tree count these characters
_EXAMPLES = {"value": "sum(amount)", "where": "status = 'paid'", "by": "country", "time_column": "date(created_at)"}
# Splits `count(DISTINCT Order Id)` into `count(DISTINCT `, `Order Id` and `)`.
_SINGLE_ARGUMENT_CALL = re.compile(r"(?is)(\s*\w+\s*\(\s*(?:distinct\s+)?)(.+)(\)\s*)")
_PARENTHESIS_DEPTH_CHANGE = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
# Nodes that aggregate the columns inside them: `sum(x)`, `... FILTER (WHERE y)`, `... WITHIN GROUP (ORDER BY x)`.
# A function that sqlglot does not know may be an aggregate too.
_AGGREGATE_NODE_TYPES = (exp.AggFunc, exp.Filter, exp.WithinGroup, exp.Anonymous)


class SqlFragment(NamedTuple):
    """One SQL expression: the caller's text and its syntax tree."""

    text: str
    tree: exp.Expr

    @property
    def sql(self) -> str:
        """The text in parentheses, unless it is a column or a simple call such as `sum(x)`."""
        is_call = isinstance(self.tree, exp.Func) and re.fullmatch(r"\w+\([^()]*\)", self.text)
        return self.text if is_call or isinstance(self.tree, exp.Column) else f"({self.text})"


class AggregateValue(NamedTuple):
    """The parsed `value` argument."""

    fragment: SqlFragment
    is_additive: bool  # its value over two sets of rows is the sum of its values over each
    is_zero_when_empty: bool

    @property
    def is_quotient(self) -> bool:
        """Whether this is an unrounded average or ratio, such as `avg(x)`, whose last digits are insignificant."""
        tree = self.fragment.tree
        return (
            not self.is_zero_when_empty and bool(tree.find(exp.Avg, exp.Div, exp.Stddev)) and not tree.find(exp.Round)
        )


def extract_balanced_sql(text: str, rules: GuardRules) -> str:
    """Return `text` without surrounding comments and trailing semicolons.

    Returns "" if its parentheses are unbalanced, as in `a) OR (b`, or if it has an inner semicolon.
    """
    tokens = tokenize_sql(text, rules)
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    depth = 0
    for token in tokens:
        depth += _PARENTHESIS_DEPTH_CHANGE.get(token.token_type, 0)
        if depth < 0 or token.token_type is TokenType.SEMICOLON:
            return ""
    return text[tokens[0].start : tokens[-1].end + 1] if tokens and not depth else ""


def parse_value_argument(
    text: str, table: Table, identifier_rules: IdentifierRules, rules: GuardRules
) -> AggregateValue:
    """Parse `value`, quoting a bare column name of `table` in it. Raises as `parse_aggregate` does."""
    with _suggest_quotes_on_policy_error(text, table, identifier_rules):
        return parse_aggregate(_quote_aggregated_column(table, identifier_rules, text), rules)


def parse_by_argument(text: str, table: Table, identifier_rules: IdentifierRules, rules: GuardRules) -> SqlFragment:
    """Parse `by`, quoting it if it is a column name of `table`. Raises PolicyError unless it is one expression."""
    with _suggest_quotes_on_policy_error(text, table, identifier_rules):
        return parse_single_expression("by", _quote_if_column(table, identifier_rules, text), rules)


def parse_where_argument(text: str, table: Table, identifier_rules: IdentifierRules, rules: GuardRules) -> SqlFragment:
    """Parse `where`, quoting it if it is a column name of `table`. Raises PolicyError unless it is one expression."""
    with _suggest_quotes_on_policy_error(text, table, identifier_rules):
        return parse_single_expression("where", _quote_if_column(table, identifier_rules, text), rules)


@contextmanager
def _suggest_quotes_on_policy_error(text: str, table: Table, identifier_rules: IdentifierRules) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(error.args[0] + _describe_missing_quotes(table, identifier_rules, text)) from None


def parse_single_expression(argument_name: str, text: str, rules: GuardRules) -> SqlFragment:
    """Return `text` as a fragment. Raises PolicyError unless it is one expression: not `a, b` or `a AS b`."""
    requirement = f"{argument_name} must be one SQL expression with no alias, such as {_EXAMPLES[argument_name]}"
    if argument_name == "where":
        text = re.sub(r"(?i)^\s*where\s", "", text)  # Accept `WHERE a = 1` for `a = 1`.
    try:
        sql = extract_balanced_sql(text, rules)
        tree = guard.parse_sql(f"{EXPRESSION_PREFIX}{sql})", rules).statements[0].tree.expressions[0] if sql else None
    except PolicyError as error:
        raise PolicyError(f"{requirement}: {error.args[0]}") from None
    if isinstance(tree, exp.Paren):
        tree = tree.this
    if tree is None or isinstance(tree, exp.Tuple | exp.Alias):
        raise PolicyError(f"{requirement}.")
    return SqlFragment(sql, tree)


def parse_aggregate(text: str, rules: GuardRules) -> AggregateValue:
    """Return `text` as an aggregate. Raises PolicyError unless it is one expression.

    Raises RequestError if it has no aggregate call, or has a column or a window function outside one, as in `sum(a) +
    b` or `sum(a) OVER ()`.
    """
    fragment = parse_single_expression("value", text, rules)
    outer_nodes = list(fragment.tree.walk(prune=lambda node: _is_aggregate_call(node) or isinstance(node, exp.Query)))
    unaggregated = [node for node in outer_nodes if isinstance(node, exp.Column | exp.Window)]
    if unaggregated or not any(map(_is_aggregate_call, outer_nodes)):
        name = "amount"
        if unaggregated and isinstance(unaggregated[0], exp.Column):
            name = unaggregated[0].sql(rules.sqlglot_dialect)
        raise RequestError(
            f"value must be an aggregate of each period's rows, such as sum({name}), avg({name}) or count(*)."
        )
    return AggregateValue(
        fragment,
        _is_sum_or_count(fragment.tree, require_additive=True),
        _is_sum_or_count(fragment.tree, require_additive=False),
    )


def _is_aggregate_call(node: exp.Expr) -> bool:
    # SQLite's `max(a, b)` is a scalar function.
    is_scalar_call = isinstance(node, exp.Max | exp.Min) and node.expressions
    return isinstance(node, _AGGREGATE_NODE_TYPES) and not is_scalar_call


def _is_sum_or_count(node: exp.Expr, require_additive: bool) -> bool:
    """Return whether `node` is a linear combination of counts and sums, such as `sum(a) - 2 * count(*)`.

    Unless `require_additive`, `count(DISTINCT a)`, `round(sum(a))` and `CAST(sum(a) AS int)` also qualify.
    """
    match node:
        case exp.Count() | exp.Sum() | exp.CountIf():
            return not (require_additive and isinstance(node.this, exp.Distinct))
        case exp.Anonymous():  # SQLite's total(a)
            return node.name.lower() == "total" and not (require_additive and node.find(exp.Distinct))
        case exp.ApproxDistinct():
            return not require_additive
        case exp.Paren() | exp.Neg() | exp.Filter():
            return _is_sum_or_count(node.this, require_additive)
        case exp.Round() | exp.Cast():
            return not require_additive and _is_sum_or_count(node.this, require_additive)
        case exp.Coalesce():  # coalesce(sum(a), 0)
            return _is_sum_or_count(node.this, require_additive) and all(
                fallback.is_number and not fallback.to_py() for fallback in node.expressions
            )
        case exp.Add() | exp.Sub():
            return _is_sum_or_count(node.this, require_additive) and _is_sum_or_count(node.expression, require_additive)
        case exp.Mul():  # 2 * sum(a), or sum(a) * 2
            left, right = node.this, node.expression
            if left.is_number and _is_sum_or_count(right, require_additive):
                return True
            return bool(right.is_number and _is_sum_or_count(left, require_additive))
        case exp.Div():  # sum(a) / 100.0; integer division is not additive
            may_truncate = node.expression.is_int and node.args.get("typed")
            return (
                node.expression.is_number
                and _is_sum_or_count(node.this, require_additive)
                and not (require_additive and may_truncate)
            )
    return False


def _quote_if_column(table: Table, identifier_rules: IdentifierRules, text: str) -> str:
    """`Sales Region` becomes `"Sales Region"`. Any other `text` is returned unchanged."""
    column = find_column_by_name(table, text)
    return identifier_rules.quote_name(column.name) if column else text


def _quote_aggregated_column(table: Table, identifier_rules: IdentifierRules, text: str) -> str:
    """As `_quote_if_column`, and `sum(Order Total)` becomes `sum("Order Total")`."""
    call = _SINGLE_ARGUMENT_CALL.fullmatch(text)
    if call is None:
        return _quote_if_column(table, identifier_rules, text)
    if call[2].strip() in ("*", "1"):  # count(*) and count(1) count rows, even if a column has that name
        return text
    return call[1] + _quote_if_column(table, identifier_rules, call[2]) + call[3]


def _describe_missing_quotes(table: Table, identifier_rules: IdentifierRules, text: str) -> str:
    """Return a sentence that lists the columns that `text` mentions without their required quotes, or ""."""
    quoted_names = []
    for column in table.columns:
        quoted = identifier_rules.quote_name(column.name)
        if (
            quoted != column.name
            and quoted not in text
            and re.search(rf"(?i)(?<!\w){re.escape(column.name)}(?!\w)", text)
        ):
            quoted_names.append(quoted)
    return f" Write column names with their quotes: {', '.join(quoted_names)}." if quoted_names else ""
