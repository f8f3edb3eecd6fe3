"""Check for comparisons and date functions on times that are stored in a format other than ISO 8601."""

import re
from collections.abc import Iterator
from itertools import chain

from sqlglot import exp

from dbmcp.analysis.clauses import get_string_literal
from dbmcp.analysis.column_semantics.time_text import derive_text_format
from dbmcp.analysis.column_semantics.times import parse_stored_time
from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import Comparison, iter_row_comparisons, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.periods import ISO_DATE
from dbmcp.model.rows import TEMPORAL_CATEGORIES
from dbmcp.model.time_format import JULIAN_DAYS, TimeFormat

# The start of the SQL for an expression whose value is a date or a timestamp.
_TIME_EXPRESSION = re.compile(
    r"(?i)\(*(current_(date|timestamp)|(now|curdate|date|datetime|date_add|date_sub)\(|cast\(.* as (date|timestamp))"
)
DATE_FUNCTION_TYPES = (
    *(exp.TimeToStr, exp.Date, exp.TsOrDsToDate, exp.Extract),
    *(exp.Year, exp.Quarter, exp.Month, exp.Week, exp.Day, exp.DateDiff),
)
_DATE_FUNCTION_NAMES = ("date", "datetime", "julianday", "strftime")
_FORMAT_MODIFIERS = ("unixepoch", "auto", "julianday")


def check_text_times(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `sold_on >= '2018-01-01'` or `YEAR(sold_on)`, where `sold_on` holds '9/19/2017' or an epoch."""
    comparisons = (_correct_comparison(context, comparison) for comparison in iter_row_comparisons(context.tree))
    return build_correction_notes(context, chain(filter(None, comparisons), _iter_function_corrections(context)))


def _read_time_format(context: HintContext, origin: ColumnOrigin | None) -> TimeFormat | None:
    if not origin or stored_formats.has_native_times(context, origin):
        return None
    return stored_formats.read_semantics(context, origin).time_format


def _may_be_time(context: HintContext, comparison: Comparison, value: exp.Expr) -> bool:
    """Return whether `value` may be a time, which justifies reading the format of the compared column."""
    if (text := get_string_literal(value)) is not None:
        return bool(ISO_DATE.match(text) or derive_text_format(text))
    if origin := context.get_scopes().resolve_column_origin(value):
        may_hold_times = origin.column.category in TEMPORAL_CATEGORIES or stored_formats.may_store_text(context, origin)
        return comparison.is_range and may_hold_times
    return bool(_TIME_EXPRESSION.match(context.generate_sql(value)))


def _correct_comparison(context: HintContext, comparison: Comparison) -> Correction | None:
    """`sold_on >= '1/1/2018'` becomes `to_date(sold_on, 'MM/DD/YYYY') >= '2018-01-01'`."""
    predicate, operand, values = comparison
    if not isinstance(operand, exp.Column) or not all(_may_be_time(context, comparison, value) for value in values):
        return None
    origin = context.get_scopes().resolve_column_origin(operand)
    if not origin or not (time_format := _read_time_format(context, origin)):
        return None
    name = context.generate_sql(operand)
    semantics = stored_formats.read_semantics(context, origin)
    finding = stored_formats.describe_format(name, semantics)
    texts = [get_string_literal(value) for value in values]
    if not stored_formats.get_non_iso_format(semantics):
        return None
    if not time_format.is_text and all(text and text.isdigit() for text in texts):
        return None
    if not (conversion_sql := stored_formats.build_conversion_sql(context, origin, name)):
        is_certain = comparison.is_range or any(ISO_DATE.match(text or "") for text in texts)
        return Correction(predicate, origin, finding, "", is_certain=is_certain)
    replacements = []
    for value, text in zip(values, texts, strict=True):
        value_sql = _convert_value(context, value, text, time_format)
        if not value_sql:
            return None
        replacements.append((value, value_sql))
    if time_format.resolution == "hour" and all(ISO_DATE.fullmatch(sql.strip("'")) for _, sql in replacements):
        conversion_sql = f"date({conversion_sql})"  # so that `<=` and `=` include the whole day
    fix_sql = rewrite_sql(context, predicate, [(operand, conversion_sql), *replacements])
    return Correction(predicate, origin, finding, fix_sql, is_certain=any(ISO_DATE.match(text or "") for text in texts))


def _convert_value(context: HintContext, value: exp.Expr, text: str | None, time_format: TimeFormat) -> str:
    """Return `value` as SQL that can be compared with a converted time, or an empty string if there is none."""
    value_sql = context.generate_sql(value)
    if text is not None and not ISO_DATE.match(text):
        time = parse_stored_time(text, time_format)
        return f"'{str(time).removesuffix(' 00:00:00')}'" if time else ""
    origin = context.get_scopes().resolve_column_origin(value)
    if origin and not stored_formats.has_native_times(context, origin):
        return (
            stored_formats.build_conversion_sql(context, origin, value_sql)
            if _read_time_format(context, origin)
            else ""
        )
    return value_sql


def _iter_function_corrections(context: HintContext) -> Iterator[Correction]:
    """Yield a correction for each call such as `strftime('%Y', sold_on)`, which gives NULL for '9/19/2017'."""
    if not context.differences.converts_text_implicitly:
        return
    for call in context.tree.find_all(*DATE_FUNCTION_TYPES, exp.Anonymous):
        if isinstance(call, exp.Anonymous) and call.name.lower() not in _DATE_FUNCTION_NAMES:
            continue
        arguments = list(call.iter_expressions())
        if any(get_string_literal(argument) in _FORMAT_MODIFIERS for argument in arguments):
            continue
        for argument in arguments:
            # sqlglot wraps the argument of some date functions in a conversion that the SQL does not have.
            column = argument.this if isinstance(argument, exp.TsOrDsToTimestamp | exp.TsOrDsToDate) else argument
            origin = context.get_scopes().resolve_column_origin(column)
            time_format = _read_time_format(context, origin)
            if not origin or not time_format or time_format.epoch == JULIAN_DAYS:  # which date functions accept
                continue
            semantics = stored_formats.read_semantics(context, origin)
            name = context.generate_sql(column)
            if stored_formats.get_non_iso_format(semantics):
                conversion_sql = stored_formats.build_conversion_sql(context, origin, name)
                fix_sql = conversion_sql and rewrite_sql(context, call, [(column, conversion_sql)])
                is_equal_sql = context.database.dialect.expressions.build_null_safe_equality_sql(
                    context.generate_sql(call), fix_sql
                )
                finding = stored_formats.describe_format(name, semantics)
                yield Correction(call, origin, finding, fix_sql, f"NOT ({is_equal_sql})", is_certain=not fix_sql)
