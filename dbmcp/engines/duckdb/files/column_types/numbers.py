"""Chooses an exact numeric type for a column of text, and resolves the decimal separator."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

from dbmcp.engines.duckdb.files.column_types.conversion import CELL, Conversion, build_match_condition
from dbmcp.engines.duckdb.files.sql_text import quote_literal

_MAX_PRECISION = 38
_INT64_PRECISION = 18
_DOUBLE_LENGTH = 18  # 17 significant digits and the decimal separator
_LEADING_CHARACTERS = "+-0.,"
_MIN_EVIDENCE_VALUE_COUNT = 10
_MAX_NARROW_SCALE = 4  # with a larger scale, the product of two DECIMAL(18) values overflows too easily
_MAX_FIXED_POINT_SCALE = 9  # more digits after the point usually mean that a program printed a float

_SPACES = " \u00a0\u202f"
_MINUS_SIGNS = "-\u2212"
_CURRENCY = "(?:R\\$|US\\$|[$€£¥￥₹₩₽₺₪₫฿元円]|zł|Kč|kr|CHF|EUR|USD|GBP)"
_ACCOUNTING_ZERO = re.compile(f"{_CURRENCY} *-|- *{_CURRENCY}")  # Excel's accounting format displays 0 as `$ -`
_INFINITY = "[-+]?(?i:inf|infinity)"
_NONZERO_DIGITS = str.maketrans("23456789", "11111111")
_IPV4_ADDRESS = re.compile(r"\d{1,3}(\.\d{3}){3}")
_PHONE_NUMBER = re.compile(r"\+[\d ]{7,}")


def _build_grouped_pattern(separators: str) -> str:
    """Return the pattern of an integer with groups of three digits, or of two as in India."""
    pattern = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"
    return pattern + r"|[1-9]\d?(?:,\d\d)+,\d{3}" if "," in separators else pattern


def _compile_number_pattern(decimal_separator: str, group_separator: str) -> re.Pattern[str]:
    grouped = _build_grouped_pattern(f"{group_separator}{_SPACES}'’")
    return re.compile(
        rf"(?P<prefix>[{_MINUS_SIGNS}+(]?(?:{_CURRENCY}[{_SPACES}]?[-(]?)?)"
        rf"(?P<integer>0|[1-9]\d*|{grouped})?(?:[{decimal_separator}](?P<fraction>\d+))?"
        rf"(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?"
        rf"(?P<suffix>(?:[{_SPACES}]?(?:{_CURRENCY}|%))?[-)]?)",
        re.ASCII,
    )


_PATTERNS_BY_SEPARATOR = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


@dataclass(frozen=True, slots=True)
class _Number:
    """The parts of a number as it is written."""

    prefix: str  # a sign and a currency
    integer: str  # with its group separators
    fraction: str
    exponent: str
    suffix: str

    @property
    def magnitude(self) -> Decimal:
        return Decimal(f"{re.sub(r'\D', '', self.integer)}.{self.fraction}e{self.exponent or 0}")

    @property
    def scale(self) -> int:
        return max(0, len(self.fraction) - int(self.exponent or 0))

    @property
    def unit(self) -> str:
        return (self.prefix + self.suffix).strip(f"{_MINUS_SIGNS}+(){_SPACES}")


def is_number(text: str) -> bool:
    return any(_parse_number(text, separator) for separator in _PATTERNS_BY_SEPARATOR)


def list_magnitudes(text: str) -> list[Decimal]:
    """Return the absolute value of `text` for each decimal separator with which it is a number."""
    return [number.magnitude for separator in _PATTERNS_BY_SEPARATOR if (number := _parse_number(text, separator))]


def find_decimal_separators(values: Collection[str]) -> str:
    """Return the decimal separators with which all `values` are numbers: ``, `.`, `,` or `.,`."""
    values = _select_representatives(values)
    return "".join(
        separator
        for separator in _PATTERNS_BY_SEPARATOR
        if all(_parse_number(value, separator) or re.fullmatch(_INFINITY, value) for value in values)
    )


def infer_number_conversion(values: Collection[str], separators: str, file_separators: str) -> Conversion:
    """Return the conversion for `values`, which are numbers with each of the decimal `separators`.

    `file_separators` has the decimal separators that the rest of the file suggests.
    """
    looks_grouped = _has_thousands_evidence(values)
    values = _select_representatives(values)
    for pattern in (_IPV4_ADDRESS, _PHONE_NUMBER):
        if all(map(pattern.fullmatch, values)):
            return Conversion()
    used_separators = {separator for separator in separators if any(separator in value for value in values)}
    if len(separators) == 1 or not used_separators:
        return _build_conversion(values, separators[0])
    # Every separator is followed by three digits, as in 1.234 or 1,234.
    if len(file_separators) == 1:
        return _build_conversion(values, file_separators)
    if not file_separators and used_separators == {"."}:
        return _build_conversion(values, ".", notes=["'.' is read as a decimal point"])
    if not file_separators and all(value.lstrip("-(").startswith(("$", "£")) for value in values):
        return _build_conversion(values, ".")
    if looks_grouped and len(used_separators) == 1:
        return _build_conversion(values, "," if used_separators == {"."} else ".")
    separator = min(used_separators)
    return Conversion(
        condition=" AND ".join(build_match_condition(pattern.pattern) for pattern in _PATTERNS_BY_SEPARATOR.values()),
        note=f"text, since '{separator}' may be a decimal or a thousands separator: ask, then use "
        f"replace(x, ',', '.')::DECIMAL(18,3) or replace(x, '{separator}', '')::BIGINT",
    )


def _has_thousands_evidence(values: Collection[str]) -> bool:
    """Return whether `values` are like 8, 776 and 1,200: no format of decimals both omits and keeps trailing zeros."""
    has_bare_integer = any(value.isdigit() and value != "0" for value in values)
    has_trailing_zero = any(value.endswith("0") and not value.lstrip("-").isdigit() for value in values)
    return has_bare_integer and has_trailing_zero and len(values) >= _MIN_EVIDENCE_VALUE_COUNT


def _select_representatives(values: Collection[str]) -> list[str]:
    """Return one value of each shape, to save time. The digits of a long number or an exponent affect the type."""
    shapes = {
        value if len(value) > 15 or "e" in value or "E" in value else value.translate(_NONZERO_DIGITS): value
        for value in values
    }
    return list(shapes.values())


def _parse_number(text: str, decimal_separator: str) -> _Number | None:
    if _ACCOUNTING_ZERO.fullmatch(text):
        return _Number(prefix=text.strip("- "), integer="0", fraction="", exponent="", suffix="")
    match = _PATTERNS_BY_SEPARATOR[decimal_separator].fullmatch(text)
    if not match or not (match["integer"] or match["fraction"]):
        return None
    number = _Number(*match.groups(""))
    signs = re.sub(f"[^{_MINUS_SIGNS}+()]", "", number.prefix + number.suffix)
    is_valid = signs in ("", "()", "+", *_MINUS_SIGNS)
    # A product code such as 12E3 is not a number.
    is_code = number.exponent.isdigit() and not number.fraction and len(number.integer) > 1
    return number if is_valid and not is_code else None


def _build_conversion(values: Collection[str], separator: str, notes: Sequence[str] = ()) -> Conversion:
    numbers = [number for value in values if (number := _parse_number(value, separator))]
    has_infinity = len(numbers) < len(values)
    units = {number.unit for number in numbers}
    if len(units - {""}) > 1 or units == {"", "%"}:
        return Conversion(note="text, since its numbers have different units")
    affixes = {(number.prefix, number.suffix) for number in numbers}
    group_separators = "".join(sorted({mark for number in numbers for mark in number.integer if not mark.isdigit()}))
    is_plain = not group_separators and affixes <= {("", ""), ("-", ""), ("+", "")}
    has_exponent = any(number.exponent for number in numbers)
    if not numbers or (not is_plain and (has_exponent or has_infinity)):
        return Conversion(note="text, since its numbers have different formats" if numbers else "")

    sql_type, digits_pattern = _choose_type(numbers, separator, group_separators, has_infinity)
    if not sql_type:
        return Conversion(note="text, since no numeric type holds all its digits")
    if "%" not in units:
        affixes |= {("", ""), ("-", "")}
    pattern = "|".join(
        f"{_escape_pattern(prefix)}(?:{digits_pattern}){_escape_pattern(suffix)}" for prefix, suffix in sorted(affixes)
    )
    if zeros := [value for value in values if _ACCOUNTING_ZERO.fullmatch(value)]:
        pattern = "|".join([pattern, *map(_escape_pattern, sorted(zeros))])
    text = CELL
    if not is_plain:
        sign = f"if(regexp_matches({CELL}, '[{_MINUS_SIGNS}(]'), '-', '')"
        text = f"{sign} || '0' || regexp_replace({CELL}, '[^0-9{separator}]', '', 'g')"
    if separator == ",":
        text = f"replace({text}, ',', '.')"
    notes = [*notes, *_describe_format(numbers, separator, group_separators)]
    condition = build_match_condition(pattern)
    if sql_type == "DOUBLE":
        # A longer number may have digits that a DOUBLE would drop.
        max_length = max(_DOUBLE_LENGTH, *(len(value.lstrip(_LEADING_CHARACTERS)) for value in values))
        condition += f" AND length(ltrim({CELL}, '{_LEADING_CHARACTERS}')) <= {max_length}"
    return Conversion(f"CAST({text} AS {sql_type})", condition, "; ".join(notes))


def _choose_type(
    numbers: Sequence[_Number], separator: str, group_separators: str, has_infinity: bool
) -> tuple[str, str]:
    """Return the SQL type, or `` if none is exact, and the pattern of the unsigned numbers that it holds."""
    scale = max(number.scale for number in numbers)
    magnitudes = [number.magnitude for number in numbers]
    integer_length = max(1, max(magnitudes).adjusted() + 1)
    has_exponent = any(number.exponent for number in numbers)
    has_rounded_integer = any(number.exponent and number.magnitude >= 10**15 for number in numbers)
    has_float_digits = scale > _MAX_FIXED_POINT_SCALE and integer_length <= 15
    is_too_wide = scale + integer_length > _MAX_PRECISION
    # DOUBLE is exact for numbers that were printed from floats.
    if has_infinity or has_rounded_integer or (has_float_digits and not group_separators):
        if all(_is_printed_float(magnitude) for magnitude in magnitudes):
            return "DOUBLE", _build_float_pattern(separator)
        if has_infinity or has_rounded_integer:
            return "", ""
    if is_too_wide:
        return "", ""

    if scale == 0 and max(magnitudes) < 2**63:
        sql_type, integer = "BIGINT", r"0|[1-9]\d*"  # the cast rejects a value that is out of range
    else:
        is_narrow = scale <= _MAX_NARROW_SCALE and scale + integer_length <= _INT64_PRECISION
        precision = _INT64_PRECISION if is_narrow else _MAX_PRECISION
        sql_type, integer = f"DECIMAL({precision},{scale})", rf"0|[1-9]\d{{0,{precision - scale - 1}}}"
    if group_separators:
        integer += "|" + _build_grouped_pattern(group_separators)
    patterns = [f"(?:{integer}){_build_fraction_pattern(separator, scale)}"]
    if any(not number.integer for number in numbers):
        patterns.append(rf"[{separator}]\d{{1,{scale}}}")
    if has_exponent:
        for exponent in range(-scale, 15):
            sign = "-" if exponent < 0 else "[-+]?" if exponent == 0 else r"\+?"
            patterns.append(rf"\d+{_build_fraction_pattern(separator, scale + exponent)}[eE]{sign}0*{abs(exponent)}")
    return sql_type, "|".join(patterns)


def _is_printed_float(magnitude: Decimal) -> bool:
    """Return whether a DOUBLE keeps all the digits of `magnitude`."""
    digit_count = len("".join(map(str, magnitude.as_tuple().digits)).strip("0"))
    as_float = float(magnitude)
    return magnitude in (Decimal(repr(as_float)), Decimal(f"{as_float:.{max(digit_count, 1)}g}"))


def _build_float_pattern(separator: str) -> str:
    """Return a pattern that excludes long integers, which a DOUBLE would round."""
    fraction = rf"(?:[{separator}]\d+)?"
    return rf"(?:0|[1-9]\d{{0,14}})?{fraction}|\d+{fraction}[eE][-+]?\d+|{_INFINITY}"


def _build_fraction_pattern(separator: str, scale: int) -> str:
    return rf"(?:[{separator}]\d{{1,{scale}}})?" if scale else ""


def _escape_pattern(text: str) -> str:
    # re.escape also escapes spaces, which DuckDB's patterns do not allow.
    return re.sub(r"[$()+]", r"\\\g<0>", text)


def _describe_format(numbers: Sequence[_Number], separator: str, group_separators: str) -> list[str]:
    notes = []
    if separator == "," and any(number.fraction for number in numbers):
        notes.append("decimal comma")
    if group_separators:
        notes.append(f"thousands separator {quote_literal(group_separators.strip(_SPACES) or ' ')} removed")
    if unit := max(number.unit for number in numbers):
        notes.append("in percent" if unit == "%" else f"in {unit}")
    if any("(" in number.prefix for number in numbers):
        notes.append("parentheses are read as a minus sign")
    return notes
