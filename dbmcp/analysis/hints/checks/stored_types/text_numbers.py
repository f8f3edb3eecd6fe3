"""Check for comparisons, sums and casts of numbers that are stored as text."""

from collections.abc import Iterator
from itertools import chain

from sqlglot import exp

from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import Comparison, iter_row_comparisons, parse_number_literal, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.hints.probes import Probing
from dbmcp.analysis.scopes import ColumnOrigin


def check_text_numbers(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `amount > 1000` or `SUM(amount)`, where `amount` holds text such as '99.5' or '1,200'."""
    comparisons = (_correct_comparison(context, comparison) for comparison in iter_row_comparisons(context.tree))
    return build_correction_notes(context, chain(filter(None, comparisons), _iter_implicit_conversions(context)))


def _find_text_number(context: HintContext, node: exp.Expr) -> ColumnOrigin | None:
    origin = context.get_scopes().resolve_column_origin(node)
    if not origin or origin.column.enum_labels or not stored_formats.may_store_text(context, origin):
        return None
    return origin if stored_formats.read_semantics(context, origin).number_format else None


def _describe_column(context: HintContext, column: exp.Expr, origin: ColumnOrigin) -> tuple[str, str]:
    """Return the finding about `column` and the SQL that converts it, which is empty if its format is ambiguous."""
    name = context.generate_sql(column)
    finding = stored_formats.describe_format(name, stored_formats.read_semantics(context, origin))
    return finding, stored_formats.build_conversion_sql(context, origin, name)


def _correct_comparison(context: HintContext, comparison: Comparison) -> Correction | None:
    """`amount > '1000'` becomes `CAST(amount AS numeric) > 1000`."""
    predicate, operand, values = comparison
    numbers = [parse_number_literal(value) for value in values]
    if any(value.is_string and number is None for value, number in zip(values, numbers, strict=True)):
        return None
    if not comparison.is_range:
        is_text_match = any(value.is_string for value in values) and not is_empty_or_zero_result(context.result)
        if None in numbers or is_text_match:
            return None
    if not (origin := _find_text_number(context, operand)):
        return None
    finding, conversion_sql = _describe_column(context, operand, origin)
    replacements = [(operand, conversion_sql)]
    for value, number in zip(values, numbers, strict=True):
        if number is not None:
            replacements.append((value, f"{number:f}"))
        elif value_origin := _find_text_number(context, value):
            replacements.append((value, _describe_column(context, value, value_origin)[1]))
        elif not context.differences.converts_text_implicitly:
            return None  # The value is text, with which the converted column cannot be compared.
    if not all(sql for _, sql in replacements):
        return Correction(predicate, origin, finding, "", is_certain=comparison.is_range)
    return Correction(predicate, origin, finding, rewrite_sql(context, predicate, replacements))


def _iter_implicit_conversions(context: HintContext) -> Iterator[Correction]:
    """Yield corrections for `SUM(amount)`, `amount * 2` and casts, which read '1,200' as 1 and 'N/A' as 0."""
    if not context.differences.converts_text_implicitly:
        return
    for column in context.tree.find_all(exp.Column):
        node = column.parent
        if not isinstance(node, exp.Sum | exp.Avg | exp.Cast | exp.Add | exp.Sub | exp.Mul):
            continue
        if isinstance(node, exp.Cast) and (
            not node.to.is_type(*exp.DataType.NUMERIC_TYPES) or node.find_ancestor(exp.Case)
        ):
            continue  # A CASE may validate the text first.
        if not (origin := _find_text_number(context, column)):
            continue
        name = context.generate_sql(column)
        finding, conversion_sql = _describe_column(context, column, origin)
        wrong_row_sql = f"ABS({name} - ({conversion_sql})) > 1e-9 * ABS({conversion_sql})"
        if isinstance(node, exp.Avg) or isinstance(node.parent, exp.Avg | exp.Min):  # A zero changes only these.
            wrong_row_sql += f" OR {name} IS NOT NULL AND ({conversion_sql}) IS NULL"
        fix_sql = conversion_sql and rewrite_sql(context, node, [(column, conversion_sql)])
        yield Correction(node, origin, finding, fix_sql, wrong_row_sql, is_certain=not fix_sql)
