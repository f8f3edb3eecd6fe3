"""Check for an enum of numeric labels that is used as a number, which gives the index of the label."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.column_semantics.sensitivity.value_shapes import is_number
from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import iter_row_comparisons, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing
from dbmcp.analysis.scopes import ColumnOrigin

_FINDING = "{} is an enum, whose numeric value is the index of its label, from 1"


def check_enum_numbers(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `published = 1` or `SUM(published)` on `enum('0', '1')`, in which 1 stands for '0'."""
    return build_correction_notes(context, _iter_corrections(context))


def _iter_corrections(context: HintContext) -> Iterator[Correction]:
    for comparison in iter_row_comparisons(context.tree):
        predicate, operand, values = comparison
        if not all(value.is_number or isinstance(value, exp.Boolean) for value in values):
            continue
        if not (origin := _find_numeric_enum(context, operand)):
            continue
        name = context.generate_sql(operand)
        labels = [str(int(value.this)) if isinstance(value, exp.Boolean) else value.sql() for value in values]
        if isinstance(predicate, exp.EQ | exp.NEQ | exp.In) and set(labels) <= set(origin.column.enum_labels):
            replacements = [(value, f"'{label}'") for value, label in zip(values, labels, strict=True)]
        else:
            replacements = [(operand, _build_label_sql(name))]
        yield Correction(predicate, origin, _FINDING.format(name), rewrite_sql(context, predicate, replacements))
    for call in context.tree.find_all(exp.Sum, exp.Avg):
        if origin := _find_numeric_enum(context, call.this):
            name = context.generate_sql(call.this)
            fix_sql = rewrite_sql(context, call, [(call.this, _build_label_sql(name))])
            yield Correction(call, origin, _FINDING.format(name), fix_sql, f"{name} + 0 <> {_build_label_sql(name)}")


def _find_numeric_enum(context: HintContext, node: exp.Expr) -> ColumnOrigin | None:
    origin = context.get_scopes().resolve_column_origin(node)
    return origin if origin and any(map(is_number, origin.column.enum_labels)) else None


def _build_label_sql(column_sql: str) -> str:
    return f"CAST({column_sql} AS char) + 0"
