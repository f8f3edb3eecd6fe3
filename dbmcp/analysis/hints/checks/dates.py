"""Checks for date and timestamp expressions that run without an error and give a wrong result."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import get_string_literal
from dbmcp.analysis.hints.context import HintContext, is_cheap_to_search
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.periods import ISO_DATE
from dbmcp.model.rows import TEMPORAL_CATEGORIES, Cell, TypeCategory
lazy from dbmcp.analysis.column_semantics.time_names import has_time_word
lazy from dbmcp.analysis.hints.checks import stored_formats
lazy from dbmcp.model.time_format import TimeEncoding, TimeFormat

_TIMESTAMP_PATTERN = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)[ T](?P<time>[\d:.]+)")
_TIMESTAMP_CATEGORIES = (TypeCategory.TIMESTAMP, TypeCategory.TIMESTAMP_TZ)
_TWO_DIGIT_FORMATS = ("%m", "%d", "%H", "%M", "%W")  # as sqlglot spells them, whatever the dialect
_TEMPORAL_FUNCTION_TYPES = (exp.CurrentDate, exp.CurrentTimestamp, exp.Date, exp.TsOrDsToDate)
_TEMPORAL_FUNCTION_NAMES = ("now", "datetime")


def check_date_upper_bound(context: HintContext) -> list[Note]:
    """Return a note for `created_at <= '2024-03-31'`, BETWEEN or `=` on a timestamp: the date means midnight."""
    for predicate in context.tree.find_all(exp.Between, exp.LTE, exp.GTE, exp.EQ):
        if isinstance(predicate, exp.EQ) and not is_empty_or_zero_result(context.result):
            continue  # Rows with exactly that timestamp exist, so midnight may be intended.
        if isinstance(predicate, exp.GTE):  # '2024-03-31' >= created_at
            column, upper_bound = predicate.expression, predicate.this
        else:
            column, upper_bound = predicate.this, predicate.args.get("high") or predicate.expression
        if not isinstance(column, exp.Column):
            continue
        day = _parse_date_literal(upper_bound)
        if not day or day == date.max:
            continue
        start_day = _parse_date_literal(predicate.args.get("low"))
        if start_day and start_day < day and start_day.day == day.day == 1:
            continue  # BETWEEN '2024-03-01' AND '2024-04-01' is not meant to include the last day.
        origin = context.get_scopes().resolve_column_origin(column)
        if not origin or not _may_store_times_of_day(context, origin):
            continue
        values, has_searched_day = _read_times(context, origin, day)
        if _may_have_rows_after_midnight(context, origin, day, values, has_searched_day):
            return [Note(_build_midnight_note(context, predicate, column, day), (id(predicate),))]
    return []


def _build_midnight_note(context: HintContext, predicate: exp.Expr, column: exp.Column, day: date) -> str:
    name = context.format_sql_excerpt(column)
    day_sql = context.differences.date_literal_template.format(day)
    next_day_sql = context.differences.date_literal_template.format(day + timedelta(1))
    if isinstance(predicate, exp.EQ):
        return (
            f"{name} has times of day, so = misses the rows of {day}. "
            f"Use {name} >= {day_sql} AND {name} < {next_day_sql}."
        )
    lower_bound = ""
    if isinstance(predicate, exp.Between):
        lower_bound = f"{name} >= {context.generate_sql(predicate.args['low'])} AND "
    return (
        f"{name} has times of day, so the range stops where {day} begins and leaves out that day's rows. "
        f"Use {lower_bound}{name} < {next_day_sql}."
    )


def _parse_date_literal(node: exp.Expr | None) -> date | None:
    """Return the date of `'2024-03-31'`, `DATE '2024-03-31'` or `date('2024-03-31')`, or None for other nodes."""
    if isinstance(node, exp.Cast | exp.Date | exp.TsOrDsToDate):
        node = node.this
    text = get_string_literal(node) or ""
    try:
        return date.fromisoformat(text) if ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None


def _may_store_times_of_day(context: HintContext, origin: ColumnOrigin) -> bool:
    categories = (*_TIMESTAMP_CATEGORIES, TypeCategory.TEXT)
    return context.differences.stores_timestamps_as_text or origin.column.category in categories


def _read_times(context: HintContext, origin: ColumnOrigin, day: date) -> tuple[list[Cell] | None, bool]:
    """Return some of the column's values, and whether they include one after midnight of `day` if there is any."""
    # Otherwise a search for that day would be as slow as the query, so only the first rows are read.
    if is_cheap_to_search(origin):
        _, column = context.quote_table_and_column(origin)
        condition_sql = f"{column} > '{day}' AND {column} < '{day + timedelta(1)}'"
        if (values := stored_formats.read_stored_values(context, origin, condition_sql)) is not None:
            return values, True
    return stored_formats.read_stored_values(context, origin), False


def _may_have_rows_after_midnight(
    context: HintContext, origin: ColumnOrigin, day: date, values: Sequence[Cell] | None, has_searched_day: bool
) -> bool:
    if values is None:
        return origin.column.category in _TIMESTAMP_CATEGORIES
    for value in values:
        match = _TIMESTAMP_PATTERN.match(str(value))
        if not match or (has_searched_day and match["date"] != str(day)):
            continue
        # As text, even `2024-03-31 00:00:00` is greater than `2024-03-31`.
        if not stored_formats.has_native_times(context, origin) or match["time"].strip("0:."):
            return True
    return False


def _infer_non_iso_format(context: HintContext, origin: ColumnOrigin, values: Sequence[Cell]) -> TimeFormat | None:
    """Return the format of the column's times, or None if it has none or the database reads them as they are."""
    if not values or stored_formats.has_native_times(context, origin) or stored_formats.are_iso_times(values):
        return None
    return stored_formats.get_non_iso_format(stored_formats.infer_semantics(context, origin, values))


def check_formatted_date_comparison(context: HintContext) -> list[Note]:
    """Return a note for `strftime('%m', d) = 3` or `= '3'`, where the formatted value is the string '03'."""
    for call in context.tree.find_all(exp.TimeToStr, exp.Anonymous):
        if not (date_format := _get_date_format_argument(call)):
            continue
        for value in _list_compared_literals(call):
            expected = value.name.zfill(2) if date_format in _TWO_DIGIT_FORMATS else value.name
            if value.is_int and context.differences.stores_timestamps_as_text:
                call_sql = context.format_sql_excerpt(call)
                return [Note(f"{call_sql} is text, which is greater than any number. Write '{expected}'.", (id(call),))]
            if value.is_string and value.name.isdigit() and value.name != expected:
                call_sql = context.format_sql_excerpt(call)
                return [
                    Note(f"{call_sql} has two digits, so it is never '{value.name}'. Write '{expected}'.", (id(call),))
                ]
    return []


def _get_date_format_argument(call: exp.Expr) -> str | None:
    if isinstance(call, exp.TimeToStr):
        return get_string_literal(call.args.get("format"))
    # With modifiers, as in strftime('%m', d, 'localtime'), sqlglot parses the call as exp.Anonymous.
    return get_string_literal(call.expressions[0]) if call.name.lower() == "strftime" and call.expressions else None


def _list_compared_literals(call: exp.Expr) -> list[exp.Literal]:
    """Return the literals compared with `call`, as in `call = 3`, `call IN (3, 4)` or `CASE call WHEN 3`."""
    parent = call.parent
    operands = []
    if isinstance(parent, exp.Case) and call.arg_key == "this":
        operands = [branch.this for branch in parent.args["ifs"]]
    elif isinstance(parent, exp.EQ | exp.NEQ | exp.GT | exp.GTE | exp.LT | exp.LTE | exp.In | exp.Between):
        operands = list(parent.iter_expressions())
    return [operand for operand in operands if isinstance(operand, exp.Literal)]


class _TimeOperand(NamedTuple):
    """An expression that is a date or a timestamp."""

    sql: str
    non_iso_format: TimeFormat | None = None


def check_date_arithmetic(context: HintContext) -> list[str]:
    """Return a note for `shipped_at - ordered_at` or a CAST that implicitly converts a timestamp to a number."""
    if context.differences.stores_timestamps_as_text:
        for cast in context.tree.find_all(exp.Cast):
            if cast.to.is_type(*exp.DataType.TEMPORAL_TYPES) and (operand := _resolve_time_operand(context, cast.this)):
                return [_build_cast_note(context, cast, operand)]
    for operation in context.tree.find_all(exp.Add, exp.Sub):
        if operands := _list_misread_operands(context, operation):
            advice = context.differences.date_arithmetic_advice
            note = f"{context.format_sql_excerpt(operation)} takes a time for a plain number. Use {advice}."
            # One conversion is enough if both operands have the same format.
            conversions = {
                operand.non_iso_format: _describe_conversion(context, operand.sql, operand.non_iso_format)
                for operand in reversed(operands)
                if operand.non_iso_format
            }
            return [" ".join([note, *conversions.values()])]
    return []


def _build_cast_note(context: HintContext, cast: exp.Cast, operand: _TimeOperand) -> str:
    operand_sql = context.format_sql_excerpt(cast.this)
    function = "date" if cast.to.is_type("date") else "datetime"
    cast_sql = f"CAST({operand_sql} AS {function})"
    if operand.non_iso_format:
        return f"{cast_sql} gives a number here. {_describe_conversion(context, operand.sql, operand.non_iso_format)}"
    return f"{cast_sql} gives only the year here. Use {function}({operand_sql})."


def _describe_conversion(context: HintContext, column_sql: str, time_format: TimeFormat) -> str:
    conversion_sql = stored_formats.build_time_sql(context, column_sql, time_format)
    fix = f"convert it with {conversion_sql}" if conversion_sql else "convert it first"
    return f"{column_sql} is stored as {time_format.name}: {fix}."


def _list_misread_operands(context: HintContext, operation: exp.Binary) -> list[_TimeOperand]:
    """Return the times that `operation` adds or subtracts as if they were numbers."""
    right_node = operation.expression.unnest()
    # `created_at + 0` is the idiom for a deliberate conversion to a number.
    if right_node.find(exp.Interval) or right_node.name == "0":
        return []
    nodes = [operation.this, right_node] if isinstance(operation, exp.Sub) else [operation.this]
    operands: list[_TimeOperand] = []
    for node in nodes:
        if operand := _resolve_time_operand(context, node):
            if not operand.non_iso_format:
                return [*operands, operand]
            operands.append(operand)
    # `day - 10000` and `(today - born) / 10000` are idioms for YYYYMMDD numbers.
    is_difference = len(operands) == 2 and not operation.find_ancestor(exp.Div, exp.IntDiv, exp.Predicate)
    return [operand for operand in operands if _is_misread_as_number(operand.non_iso_format, is_difference)]


def _is_misread_as_number(time_format: TimeFormat | None, is_difference: bool) -> bool:
    if time_format and time_format.encoding is TimeEncoding.DIGITS:
        return is_difference and time_format.resolution != "year"
    return not (time_format and time_format.epoch)


def _resolve_time_operand(context: HintContext, node: exp.Expr) -> _TimeOperand | None:
    """Return the time in `node`, such as `created_at`, `MAX(created_at)` or `now()`, or None if it is no time."""
    node = node.unnest()
    if isinstance(node, exp.Select):
        node = node.expressions[0].unalias()
    while isinstance(node, exp.Min | exp.Max | exp.Coalesce | exp.Window | exp.Lag | exp.Lead):
        node = node.this
    is_function = isinstance(node, _TEMPORAL_FUNCTION_TYPES) or (
        isinstance(node, exp.Anonymous) and node.name.lower() in _TEMPORAL_FUNCTION_NAMES
    )
    if is_function or ISO_DATE.match(get_string_literal(node) or ""):
        return _TimeOperand(context.generate_sql(node))
    if not isinstance(node, exp.Column) or not (origin := context.get_scopes().resolve_column_origin(node)):
        return None
    sql = context.generate_sql(node)
    if stored_formats.has_native_times(context, origin):
        return _TimeOperand(sql)
    if not _should_read_format(context, origin):
        return None
    values = stored_formats.read_stored_values(context, origin) or ()
    if time_format := _infer_non_iso_format(context, origin, values):
        return _TimeOperand(sql, time_format)
    return _TimeOperand(sql) if any(ISO_DATE.match(str(value)) for value in values) else None


def _should_read_format(context: HintContext, origin: ColumnOrigin) -> bool:
    """Return whether the column's type or name justifies a read. `price - discount` must not cost one."""
    category = origin.column.category
    if category in TEMPORAL_CATEGORIES:
        return True
    may_hold_text = category is TypeCategory.TEXT or context.differences.stores_timestamps_as_text
    return may_hold_text and has_time_word(origin.column.name)
