"""Check for a boolean that is compared with a spelling other than the stored one."""

from collections.abc import Iterator
from itertools import chain

from sqlglot import exp

from dbmcp.analysis.column_semantics.booleans import FALSE_SPELLINGS, TRUE_SPELLINGS
from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import Comparison, iter_row_comparisons, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.hints.probes import Probing
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.rows import TypeCategory

_NEGATED_TYPES = (exp.NEQ, exp.NullSafeNEQ)


def check_text_booleans(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `approved = true`, `WHERE approved` or `SUM(approved)`, where `approved` holds 'true' or 'Y'."""
    comparisons = (_correct_comparison(context, comparison) for comparison in iter_row_comparisons(context.tree))
    return build_correction_notes(context, chain(filter(None, comparisons), _iter_truth_tests(context)))


def _correct_comparison(context: HintContext, comparison: Comparison) -> Correction | None:
    predicate, operand, (value, *other_values) = comparison
    if comparison.is_range or other_values or not isinstance(value, exp.Boolean | exp.Literal):
        return None
    spelling = str(value.this).lower()
    origin = context.get_scopes().resolve_column_origin(operand)
    if not origin or spelling not in TRUE_SPELLINGS | FALSE_SPELLINGS:
        return None
    is_true = spelling in TRUE_SPELLINGS
    if value.is_string and origin.column.category in (TypeCategory.INTEGER, TypeCategory.BOOLEAN):
        # MySQL reads 'true' as 0, and SQLite as text that equals no number.
        if spelling.isdigit() or not context.differences.converts_text_implicitly:
            return None
        if not stored_formats.read_semantics(context, origin).boolean_format:
            finding = f"{context.generate_sql(operand)} stores booleans as 1 and 0"
            return Correction(predicate, origin, finding, rewrite_sql(context, predicate, [(value, str(int(is_true)))]))
    elif not (stored_formats.may_store_text(context, origin) or _may_be_mistyped(context, origin)):
        return None
    if value.is_string and spelling not in ("true", "false") and not is_empty_or_zero_result(context.result):
        return None  # `sex = 'F'` with matching rows must cost no read.
    is_negated = isinstance(predicate, _NEGATED_TYPES)
    return _build_correction(context, predicate, operand, origin, is_true != is_negated)


def _may_be_mistyped(context: HintContext, origin: ColumnOrigin) -> bool:
    """Return whether an empty result may come from text in a column that is declared as boolean."""
    is_dynamic = not context.database.dialect.expressions.has_static_types
    return is_dynamic and origin.column.category is TypeCategory.BOOLEAN and is_empty_or_zero_result(context.result)


def _iter_truth_tests(context: HintContext) -> Iterator[Correction]:
    """Yield corrections for a column that is used as a condition, summed or averaged: 'true' then counts as 0."""
    if not context.differences.converts_text_implicitly:
        return
    for column in context.tree.find_all(exp.Column):
        is_condition = isinstance(column.parent, exp.Where | exp.Not | exp.And | exp.Or | exp.Sum | exp.Avg)
        if isinstance(column.parent, exp.If) and column.arg_key == "this":
            case = column.parent.parent
            is_condition = not (isinstance(case, exp.Case) and case.this)
        origin = context.get_scopes().resolve_column_origin(column) if is_condition else None
        if not (origin and stored_formats.may_store_text(context, origin)):
            continue
        correction = _build_correction(context, column, column, origin, is_true=True)
        if correction and isinstance(column.parent, exp.Not | exp.Sum | exp.Avg):
            yield correction._replace(
                node=column.parent,
                fix_sql=rewrite_sql(context, column.parent, [(column, correction.fix_sql)]),
                wrong_row_sql=f"(NOT {context.generate_sql(column)}) = ({correction.fix_sql})",
            )
        elif correction:
            yield correction


def _build_correction(
    context: HintContext, node: exp.Expr, column: exp.Expr, origin: ColumnOrigin, is_true: bool
) -> Correction | None:
    """Return the correction of `node` to a test of `column` for the stored spellings of `is_true`."""
    if not (boolean_format := stored_formats.read_semantics(context, origin).boolean_format):
        return None
    name = context.generate_sql(column)
    spellings = boolean_format.true_values if is_true else boolean_format.false_values
    operand_sql = name
    if not (spellings and stored_formats.can_show_values(context, origin, spellings)):
        operand_sql = f"LOWER({name})"
        spellings = tuple(sorted(filter(str.isascii, TRUE_SPELLINGS if is_true else FALSE_SPELLINGS)))
    list_sql = ", ".join(map(context.identifier_rules.quote_literal, spellings))
    fix_sql = f"{operand_sql} = {list_sql}" if len(spellings) == 1 else f"{operand_sql} IN ({list_sql})"
    return Correction(node, origin, f"{name} stores booleans as text", fix_sql)
