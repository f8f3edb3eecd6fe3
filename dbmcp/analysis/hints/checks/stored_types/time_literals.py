"""Check for ISO 8601 text that is compared with a year, a month or a time in another notation."""

import re

from sqlglot import exp

from dbmcp.analysis.column_semantics.times import infer_time_format, parse_stored_time
from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import Comparison, iter_row_comparisons, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.periods import ISO_DATE
from dbmcp.model.rows import TEMPORAL_CATEGORIES, TypeCategory
from dbmcp.model.time_format import TimeEncoding, TimeFormat

_YEAR_OR_MONTH = re.compile(r"(19|20)\d\d(-\d\d)?")


def check_time_literals(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `day < '2006'`, `day >= '15/03/2024'` or `at > '2024-03-01 10:00'` on `2024-03-01T09:00`."""
    corrections = (_correct_comparison(context, comparison) for comparison in iter_row_comparisons(context.tree))
    return build_correction_notes(context, filter(None, corrections))


def _correct_comparison(context: HintContext, comparison: Comparison) -> Correction | None:
    predicate, operand, values = comparison
    if not all(isinstance(value, exp.Literal) for value in values):
        return None
    origin = context.get_scopes().resolve_column_origin(operand)
    if not origin or origin.column.category not in (*TEMPORAL_CATEGORIES, TypeCategory.TEXT):
        return None
    name = context.generate_sql(operand)
    texts = [value.name for value in values]
    is_native = stored_formats.has_native_times(context, origin)
    if all(map(_YEAR_OR_MONTH.fullmatch, texts)) and len(set(map(len, texts))) == 1:
        if not (context.differences.converts_text_implicitly if is_native else _read_iso_format(context, origin)):
            return None
        replacements = [
            (operand, f"substr({name}, 1, {len(texts[0])})"),
            *((value, f"'{value.name}'") for value in values),
        ]
        return Correction(predicate, origin, f"{name} holds whole dates", rewrite_sql(context, predicate, replacements))

    if is_native or all(map(ISO_DATE.fullmatch, texts)) or not all(value.is_string for value in values):
        return None
    literal_format = infer_time_format(origin.column._replace(category=TypeCategory.TEXT), texts)
    if not literal_format or literal_format.epoch or not (stored_format := _read_iso_format(context, origin)):
        return None
    finding = f"{name} is stored as {stored_format.name}"
    if literal_format.is_ambiguous:
        return Correction(predicate, origin, f"{finding}, unlike the literal", "", is_certain=True)
    separator = _read_separator(context, origin) if stored_format.clock_pattern else " "
    if separator == "T":
        finding += " with a T before the time"
    replacements = []
    for value in values:
        if literal_format.encoding is TimeEncoding.ISO:
            text = re.sub("(?<=^.{10})[ T]", separator, value.name)
        elif time := parse_stored_time(value.name, literal_format):
            text = time.isoformat(separator).removesuffix(f"{separator}00:00:00")
        else:
            return None
        if text != value.name:
            replacements.append((value, context.identifier_rules.quote_literal(text)))
    return (
        Correction(predicate, origin, finding, rewrite_sql(context, predicate, replacements)) if replacements else None
    )


def _read_separator(context: HintContext, origin: ColumnOrigin) -> str:
    """Return the character between the date and the time, which a TimeFormat does not record."""
    values = stored_formats.read_stored_values(context, origin) or ()
    return "T" if values and all(str(value)[10:11] == "T" for value in values) else " "


def _read_iso_format(context: HintContext, origin: ColumnOrigin) -> TimeFormat | None:
    time_format = stored_formats.read_semantics(context, origin).time_format
    is_iso = time_format and time_format.encoding is TimeEncoding.ISO and not time_format.alternatives
    return time_format if is_iso else None
