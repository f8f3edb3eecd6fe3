"""Rewrites a predicate so that its column is bare (sargable), if the function or cast around it can be inverted."""

import re
from contextlib import suppress
from datetime import datetime

from sqlglot import exp

from dbmcp.dialect.index_capabilities import IndexCapabilities
from dbmcp.model import periods
from dbmcp.model.catalog import Column
from dbmcp.model.periods import Period, TimeInterval
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, TypeCategory

Comparisons = list[tuple[str, str]]  # (operator, value SQL) pairs, which are combined with AND

MAX_EXACT_FLOAT_DIGITS = 7  # the digits of an integer that the smallest float type always represents exactly
_PERIODS_BY_FORMAT: dict[str, Period] = {"%Y": "year", "%Y-%m": "month", "%Y-%m-%d": "day"}
_INVERSE_OPERATORS: dict[type[exp.Expr], str] = {exp.Add: "-", exp.Sub: "+"}


def rewrite_as_sargable(
    operand: exp.Expr, comparisons: list[tuple[str, exp.Expr]], column: Column, capabilities: IndexCapabilities
) -> Comparisons | None:
    """Return comparisons on the bare `column` that are equivalent to `comparisons` on `operand`, or None.

    For example, `date(c) = '2024-12-31'` becomes `c >= '2024-12-31' AND c < '2025-01-01'`.
    """
    rewritten: Comparisons = []
    for operator, value in comparisons:
        literal = value.this if _is_typed_string_literal(value) else value
        if not isinstance(literal, exp.Literal):
            return None
        equivalents = _rewrite_comparison_as_sargable(operand, operator, literal, column, capabilities)
        if not equivalents:
            return None
        rewritten += equivalents
    return rewritten or None


def build_rewrite_counterexample_sql(
    operand: exp.Expr, column: Column, column_sql: str, capabilities: IndexCapabilities
) -> str:
    """Return a condition for the stored values that would make the rewrite of `operand` wrong, or "" if none can."""
    if isinstance(operand, exp.Column):
        return capabilities.noncanonical_number_sql.format(column_sql) if column.category is TypeCategory.TEXT else ""
    if isinstance(operand, exp.Lower | exp.Upper):
        return f"lower({column_sql}) <> upper({column_sql})"  # true only if the collation is case-sensitive
    return capabilities.non_iso_date_sql.format(column_sql) if _parse_date_truncation(operand)[0] else ""


def _is_typed_string_literal(value: exp.Expr) -> bool:
    """Return whether `value` is like `'2024-03-14'::date`. Other casts may round or truncate the value."""
    if not isinstance(value, exp.Cast) or not value.this.is_string or value.to.expressions:
        return False
    return value.to.is_type("text", *exp.DataType.TEMPORAL_TYPES)


def _rewrite_comparison_as_sargable(
    operand: exp.Expr, operator: str, literal: exp.Literal, column: Column, capabilities: IndexCapabilities
) -> Comparisons:
    if isinstance(
        operand, exp.Column
    ):  # The engine casts the column implicitly: text_column = 5, integer_column = 5.0.
        if column.category is TypeCategory.TEXT:
            # Non-numeric text equals 0, '5' equals 5.0, and numbers over 15 digits are compared as floats.
            is_canonical_integer = re.fullmatch(r"[1-9][0-9]{0,14}", literal.name)
            return [(operator, f"'{literal.name}'")] if operator == "=" and is_canonical_integer else []
        integer_match = re.fullmatch(r"([0-9]+)(?:\.0*)?", literal.name)
        return [(operator, integer_match[1])] if integer_match else []
    holds_dates = column.category in TEMPORAL_CATEGORIES or (
        column.category is TypeCategory.TEXT and bool(capabilities.non_iso_date_sql)
    )
    if capabilities.non_iso_date_sql and (isinstance(operand, exp.Cast) or literal.is_number):
        holds_dates = False  # If dates are stored as text, a cast returns a number, and no date equals a number.
    if holds_dates and (interval := _compute_matching_interval(operand, literal.name)):
        start, end = (f"'{periods.format_timestamp(day)}'" for day in interval)
        bounds = {">=": (">=", start), ">": (">=", end), "<": ("<", start), "<=": ("<", end)}
        return [bounds[">="], bounds["<="]] if operator == "=" else [bounds[operator]]
    if not isinstance(operand.this, exp.Expr) or not isinstance(operand.this.unnest(), exp.Column):
        return []
    # `c + 2 >= 5` becomes `c >= 5 - 2`.
    if type(operand) in _INVERSE_OPERATORS and column.category in NUMERIC_CATEGORIES - {TypeCategory.FLOAT}:
        if not (
            _is_exact_arithmetic(literal, column, capabilities)
            and _is_exact_arithmetic(operand.expression, column, capabilities)
        ):
            return []
        return [(operator, f"{literal.name} {_INVERSE_OPERATORS[type(operand)]} {operand.expression.sql()}")]
    if operator != "=":
        return []
    # `CAST(c AS text) = '12'` becomes `c = 12`.
    if isinstance(operand, exp.Cast) and column.category is TypeCategory.INTEGER and not operand.to.expressions:
        keeps_value = operand.to.is_type(*exp.DataType.TEXT_TYPES, *exp.DataType.REAL_TYPES)
        if operand.to.is_type("char", "nchar") and capabilities.casts_to_one_char:
            keeps_value = False
        if operand.to.is_type("float", "double") and len(literal.name) > MAX_EXACT_FLOAT_DIGITS:
            keeps_value = False
        return [("=", literal.name)] if keeps_value and re.fullmatch(r"0|-?[1-9][0-9]*", literal.name) else []
    # `lower(c) = 'a'` becomes `c = 'a'` under a case-insensitive collation.
    if isinstance(operand, exp.Lower | exp.Upper) and capabilities.is_case_insensitive and "\\" not in literal.name:
        return [("=", literal.sql())]
    return []


def _is_exact_arithmetic(number: exp.Expr, column: Column, capabilities: IndexCapabilities) -> bool:
    """Return whether adding `number` to `column` involves no float, whose rounding cannot be inverted."""
    if not capabilities.has_exact_decimals:
        return number.is_int and column.category is TypeCategory.INTEGER
    return number.is_number and "e" not in number.sql().lower()


def _compute_matching_interval(operand: exp.Expr, value: str) -> TimeInterval | None:
    """Return the interval in which `operand`, such as `year(c)`, equals `value`, or None if there is none."""
    unit, returns_date = _parse_date_truncation(operand)
    if not (period := next((period for period in _PERIODS_BY_FORMAT.values() if period == unit), None)):
        return None
    value = value.removesuffix(" 00:00:00") if returns_date else value
    with suppress(ValueError, OverflowError):
        padded_value = value + "0000-01-01"[len(value) :]  # 2024 becomes 2024-01-01
        start = periods.truncate_to_period(datetime.fromisoformat(padded_value), period)
        if value == periods.format_period_label(start, "day" if returns_date else period):
            return TimeInterval(start, periods.add_periods(start, period))
    return None


def _parse_date_truncation(operand: exp.Expr) -> tuple[str, bool]:
    """Return the period that `operand` takes from a bare column ("" if none), and whether its result is a date.

    `date_trunc('month', c)` gives ("month", True), and `strftime('%Y-%m', c)` gives ("month", False).
    """
    argument = operand.expression if isinstance(operand, exp.Extract) else operand.this
    if isinstance(argument, exp.TsOrDsToDate | exp.TsOrDsToTimestamp):  # conversions that sqlglot inserts
        argument = argument.this
    if not isinstance(argument, exp.Expr) or not isinstance(argument.unnest(), exp.Column) or operand.args.get("zone"):
        return "", False
    if isinstance(operand, exp.Date | exp.TsOrDsToDate) or (
        isinstance(operand, exp.Cast) and operand.to.is_type("date")
    ):
        return ("", False) if operand.expressions else ("day", True)
    if isinstance(operand, exp.TimestampTrunc | exp.DateTrunc):
        return operand.text("unit").lower(), True
    if isinstance(operand, exp.Year) or (isinstance(operand, exp.Extract) and operand.name.lower() == "year"):
        return "year", False
    if isinstance(operand, exp.TimeToStr):
        return _PERIODS_BY_FORMAT.get(operand.text("format"), ""), False
    return "", False
