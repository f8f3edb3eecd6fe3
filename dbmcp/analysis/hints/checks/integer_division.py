"""Check for a division of two integers in a dialect that truncates the quotient."""

from collections.abc import Iterator
from enum import IntEnum

from sqlglot import exp

from dbmcp.analysis.clauses import copy_without_clauses, has_aggregate, list_group_by_terms
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.scopes import FromItem, ScopeResolver
from dbmcp.dialect.differences import DialectDifferences
from dbmcp.model.rows import TypeCategory
from dbmcp.worker import raise_if_cancelled
lazy from dbmcp.analysis.hints.checks import stored_formats

_TYPE_PRESERVING_NODES = (exp.Paren, exp.Neg, exp.Abs, exp.Nullif, exp.Filter, exp.Window, exp.Alias, exp.Lag, exp.Lead)
_TYPE_COMBINING_NODES = (
    exp.Add,
    exp.Sub,
    exp.Mul,
    exp.Div,
    exp.Mod,
    exp.Coalesce,
    exp.Min,
    exp.Max,
    exp.Sum,
    exp.Distinct,
)
_INTEGER_NODES = (exp.Count, exp.Length, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Predicate, exp.Null)


class IntegerTyping(IntEnum):
    """Whether an expression has an integer type. SOMETIMES means that this depends on the row's value."""

    NEVER = 0
    SOMETIMES = 1
    ALWAYS = 2


def check_integer_division(context: HintContext) -> list[str]:
    """Return a note for the first division, such as `SUM(total) / COUNT(*)`, that truncates unintentionally."""
    for division in context.tree.find_all(exp.Div):
        raise_if_cancelled()
        if (
            _is_explicitly_non_integer(division.this)
            or _is_explicitly_non_integer(division.expression)
            or _is_truncation_intended(division)
        ):
            continue
        integer_typing = _infer_integer_typing(division, context.get_scopes(), context.differences)
        if integer_typing is IntegerTyping.NEVER:
            continue
        has_remainder = _has_row_with_remainder(context, division)
        if has_remainder or (has_remainder is None and integer_typing is IntegerTyping.ALWAYS):
            division_sql = context.format_sql_excerpt(division)
            factor = context.differences.fractional_division_factor
            note = f"{division_sql} divides integers, which drops the fraction. Put {factor} * before it."
            return [" ".join([note, *_list_number_conversions(context, division)])]
    return []


def _list_number_conversions(context: HintContext, division: exp.Div) -> list[str]:
    """Return a fix for each text operand such as `1,200`, of which arithmetic reads only the leading digits."""
    conversions = {}
    for column in _iter_value_columns(division):
        origin = context.get_scopes().resolve_column_origin(column)
        if not origin or origin.column.category is not TypeCategory.TEXT:
            continue
        values = stored_formats.read_stored_values(context, origin) or ()
        number_format = stored_formats.infer_semantics(context, origin, values).number_format
        if number_format and (number_format.group_separator or number_format.decimal_separator != "."):
            name = context.generate_sql(column)
            conversion_sql = stored_formats.build_number_sql(context, name, number_format)
            fix = f"convert it with {conversion_sql}" if conversion_sql else "convert it first"
            conversions[name] = f"{name} is text with separators: {fix}."
    return list(conversions.values())


def _iter_value_columns(division: exp.Div) -> Iterator[exp.Column]:
    """Yield the columns whose values `division` computes with: `a` but not `b` in `SUM(a) / COUNT(b)`."""
    nodes = division.walk(prune=lambda node: isinstance(node, _INTEGER_NODES))
    return (node for node in nodes if isinstance(node, exp.Column))


def _is_explicitly_non_integer(node: exp.Expr) -> bool:
    """Return whether `node` is like `2.0`, `1.0 * x` or `CAST(x AS real)`, which needs no catalog to detect."""
    node = node.unnest()
    if isinstance(node, exp.Mul):
        return _is_explicitly_non_integer(node.this) or _is_explicitly_non_integer(node.expression)
    return (node.is_number and not node.is_int) or (isinstance(node, exp.Cast) and not _is_integer_cast(node))


def _is_integer_cast(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.INTEGER_TYPES)


def _is_truncation_intended(division: exp.Div) -> bool:
    """Return whether `division` appears to compute a bucket, a count of whole units or a row offset."""
    divisor = division.expression.unnest()
    select = division.parent_select
    parent = division.parent
    while isinstance(parent, exp.Paren):
        parent = parent.parent
    if parent is None or select is None or isinstance(parent, exp.Floor) or _is_integer_cast(parent):
        return True
    # `x / 20 * 20` rounds down to a bucket, but `x / 100 * 100` may be a percentage.
    if isinstance(parent, exp.Mul) and divisor in (parent.this, parent.expression) and divisor.name != "100":
        return True
    # `seconds / 60` next to `seconds % 60`
    if any(modulo.expression.unnest() == divisor for modulo in select.find_all(exp.Mod)):
        return True
    # `SELECT x / 20 ... GROUP BY 1`
    if any(node is division for term in list_group_by_terms(select) for node in term.find_all(exp.Div)):
        return True
    clause = division.find_ancestor(exp.Select, exp.Limit, exp.Offset, exp.Where, exp.Group, exp.Join)
    if isinstance(clause, exp.Limit | exp.Offset | exp.Group):
        return True
    if not divisor.is_int:
        return False
    # Division by an integer literal counts as intended, except in `ROUND(x / 60, 2)`, `SELECT SUM(x) / 60` or `1 / 2`.
    is_fraction_consumer = isinstance(parent, exp.Round | exp.Ceil | exp.Avg | exp.Sum | exp.Cast)
    expects_fraction = is_fraction_consumer or _is_explicitly_non_integer(parent)
    is_aggregate_output = clause is select and not division.find_ancestor(exp.Subquery) and has_aggregate(division.this)
    return not (expects_fraction or is_aggregate_output or division.this.is_int)


def _infer_integer_typing(
    node: exp.Expr, scopes: ScopeResolver, differences: DialectDifferences, is_inside_sum: bool = False
) -> IntegerTyping:
    """Return whether `node` has an integer type. `is_inside_sum` matters because SUM may return a decimal."""

    def infer_weakest_typing(*operands: exp.Expr | None) -> IntegerTyping:
        are_operands_inside_sum = is_inside_sum or isinstance(node, exp.Sum)
        return min(
            (
                _infer_integer_typing(operand, scopes, differences, are_operands_inside_sum)
                for operand in operands
                if operand
            ),
            default=IntegerTyping.NEVER,
        )

    if node.is_int or isinstance(node, _INTEGER_NODES):
        if is_inside_sum and differences.decimal_sum_types and isinstance(node, exp.Count):
            return IntegerTyping.NEVER
        return IntegerTyping.ALWAYS
    if isinstance(node, exp.Cast):
        sums_to_decimal = is_inside_sum and node.to.sql().lower() in differences.decimal_sum_types
        return IntegerTyping.ALWAYS if _is_integer_cast(node) and not sums_to_decimal else IntegerTyping.NEVER
    if isinstance(node, (*_TYPE_PRESERVING_NODES, exp.Subquery)):
        return infer_weakest_typing(node.this)
    if isinstance(node, _TYPE_COMBINING_NODES):
        return infer_weakest_typing(*node.iter_expressions())
    if isinstance(node, exp.Select):
        return infer_weakest_typing(node.expressions[0])
    if isinstance(node, exp.Case):
        return infer_weakest_typing(*node.args["ifs"], node.args.get("default"))
    if isinstance(node, exp.If):
        return infer_weakest_typing(node.args.get("true"), node.args.get("false"))
    if not isinstance(node, exp.Column):
        return IntegerTyping.NEVER
    if origin := scopes.resolve_column_origin(node):
        if origin.column.category is TypeCategory.INTEGER:
            sums_to_decimal = is_inside_sum and origin.column.type in differences.decimal_sum_types
            return IntegerTyping.NEVER if sums_to_decimal else IntegerTyping.ALWAYS
        if origin.column.category is TypeCategory.DECIMAL and differences.divides_whole_decimals_as_integers:
            return IntegerTyping.SOMETIMES
        if origin.column.category is TypeCategory.TEXT and differences.divides_whole_decimals_as_integers:
            return IntegerTyping.SOMETIMES  # '7' / '2' is 3
        return IntegerTyping.NEVER
    # A computed column of a subquery: `a` in `SELECT a / b FROM (SELECT SUM(total) AS a, ...) q`.
    output: exp.Expr | FromItem | None = scopes.find_column_source(node)
    while isinstance(output, FromItem):
        if not isinstance(output.query, exp.Select):
            return IntegerTyping.NEVER
        output = scopes.get_subquery_outputs(output).get(node.name.lower())
    return infer_weakest_typing(output)


def _has_row_with_remainder(context: HintContext, division: exp.Div) -> bool | None:
    """Return whether `1.0 * a / b <> a / b` in any row of the query, or None if that is too slow to test."""
    select = division.parent_select
    if select is None or not context.can_read_rows() or not context.are_all_tables_small():
        return None
    exact_division = division.copy()
    exact_division.set("this", exp.Mul(this=exp.Literal.number("1.0"), expression=exp.paren(division.this)))
    differs = exp.alias_(
        exp.paren(exp.NEQ(this=exact_division, expression=division.copy()), copy=False), "differs", copy=False
    )
    enclosing_node = division.find_ancestor(exp.Select, exp.Where, exp.AggFunc)
    if enclosing_node is select:
        variant = copy_without_clauses(select, "distinct", "order", "limit", "offset", "having")
        outputs = [
            exp.alias_(item.unalias(), f"output{index}")
            for index, item in enumerate(select.expressions)
            if not item.is_star
        ]
        variant.set("expressions", [*outputs, differs])
        if select.args.get("group"):
            variant.set("group", exp.Group(expressions=[term.copy() for term in list_group_by_terms(select)]))
    else:  # The division is in WHERE or in an aggregate's argument, so it applies to ungrouped rows.
        variant = copy_without_clauses(select, "distinct", "order", "limit", "offset", "having", "group")
        variant.set("expressions", [differs])
        if isinstance(enclosing_node, exp.Where):
            variant.set("where", None)
    return context.has_matching_row(context.build_derived_table_sql(variant, select), "differs")
