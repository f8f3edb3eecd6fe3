"""Detects numbers that are stored as text, and tells them from identifiers that consist of digits."""

import re
from collections import Counter
from collections.abc import Collection

from dbmcp.analysis.column_semantics.currencies import CURRENCY_CODES
from dbmcp.dialect import Dialect
from dbmcp.dialect.number_conversion import build_number_pattern
from dbmcp.model.semantics import ColumnSemantics, NumberFormat

# The fractions of the values that may be words such as `pending`, and malformed numbers such as `1O0`.
MAX_WORD_FRACTION = 0.05
MAX_WORD_FRACTION_IF_NAMED = 0.25
MAX_MALFORMED_FRACTION = 0.01

_CURRENCY_SYMBOL = re.compile("[A-Z]{0,2}[$]|[€£¥￥₹₽₩₺₪₫₴₦₱฿元円]|kr|zł|Kč")
# Where an amount starts with one of these, a comma before three digits separates thousands.
_DECIMAL_POINT_PREFIXES = frozenset("$£¥￥₹")
_AFFIXES = re.compile(r" *+[-+(]? *+([^-+(\d., ]*) *+[-+(]? *+[\d.,](?:.*\d)?[.,]? *([^\d) ]*)\)? *")
_GROUP_SEPARATOR = re.compile(r"\d([,.' ’\u00a0\u202f])\d{3}(?!\d)")
_EXPONENT = re.compile(r"\d[eE][-+]\d|\.\d+[eE]\d")  # `12E3` is more often a code
_LEADING_ZERO = re.compile(r"0\d")
_INTERNATIONAL_PHONE = re.compile(r"\+[\d ]{8,}")
_MIN_FIXED_WIDTH_DIGITS = 5  # a postal code; a year has 4
_MIN_PHONE_DIGITS = 9
_MAX_QUANTITY_DIGITS = 15


def infer_number_format(value_counts: Counter[str], has_measure_name: bool) -> NumberFormat | None:
    """Return the notation of the values, or None if they are not numbers. Placeholders must have been removed."""
    counts = Counter({value: count for value, count in value_counts.items() if re.search("[0-9]", value)})
    max_word_fraction = MAX_WORD_FRACTION_IF_NAMED if has_measure_name else MAX_WORD_FRACTION
    if not counts or counts.total() < (1 - max_word_fraction) * value_counts.total():
        return None
    affixes = [match.groups() for value in counts if (match := _AFFIXES.fullmatch(value))]
    base_format = NumberFormat(
        prefix=_get_most_common([prefix for prefix, _ in affixes if _is_unit(prefix)]),
        suffix=_get_most_common([suffix for _, suffix in affixes if _is_unit(suffix)]),
        has_parentheses=any(value.rstrip().endswith(")") for value in counts),
        has_exponent=any(map(_EXPONENT.search, counts)),
    )
    separators = [separator for value in counts for separator in _GROUP_SEPARATOR.findall(value)]
    match_counts = {}
    for point in ".,":
        separator = _get_most_common([separator for separator in separators if separator != point])
        candidate = base_format._replace(decimal_separator=point, group_separator=separator)
        pattern = re.compile(build_number_pattern(candidate))
        match_counts[candidate] = sum(count for value, count in counts.items() if pattern.fullmatch(value))
    candidates = [
        candidate for candidate, count in match_counts.items() if count >= (1 - MAX_MALFORMED_FRACTION) * counts.total()
    ]
    if not candidates:
        return None
    if len(set(match_counts.values())) > 1:
        return _add_implied_group_separator(max(candidates, key=match_counts.__getitem__))
    return _add_implied_group_separator(_resolve_separator(candidates[0], candidates[1], counts))


def are_digit_identifiers(values: Collection[str], number_format: NumberFormat, has_measure_name: bool) -> bool:
    """Return whether the distinct `values`, which have `number_format`, are codes such as `01037` or phone numbers."""
    if number_format.prefix or number_format.suffix:
        return False
    values = [value.strip() for value in values if re.search("[0-9]", value)]
    integers = [value for value in values if re.fullmatch(r"\+?[\d ]+", value)]
    if len(integers) < len(values):
        return not has_measure_name and any(map(_LEADING_ZERO.match, values))
    if any(map(_LEADING_ZERO.match, integers)):
        return True
    if has_measure_name:
        return False
    lengths = {sum(map(str.isdigit, value)) for value in integers}
    are_rounded = 2 * sum(value.endswith("00") for value in integers) > len(integers)
    is_fixed_width = len(lengths) == 1 and min(lengths) >= _MIN_FIXED_WIDTH_DIGITS and not are_rounded
    is_long = min(lengths) >= _MIN_PHONE_DIGITS or max(lengths) > _MAX_QUANTITY_DIGITS
    return is_fixed_width or is_long or any(map(_INTERNATIONAL_PHONE.fullmatch, integers))


def build_number_conversion_sql(dialect: Dialect, sql: str, semantics: ColumnSemantics) -> str:
    """Return an expression for the number in `sql`, which is NULL for any other text.

    Returns `sql` if `semantics` has no number format. Raises ValueError if the format is ambiguous.
    """
    if semantics.number_format is None:
        return sql
    if semantics.number_format.is_ambiguous:
        raise ValueError(f"The number format of {sql} is ambiguous, so it cannot be converted.")
    converter = dialect.create_number_converter()
    return converter.build_conversion_sql(sql, semantics.number_format, dialect.identifier_rules)


def _is_unit(affix: str) -> bool:
    unit = affix.strip("\u00a0\u202f")
    return unit == "%" or unit in CURRENCY_CODES or _CURRENCY_SYMBOL.fullmatch(unit) is not None


def _get_most_common(texts: list[str]) -> str:
    return Counter(texts).most_common(1)[0][0] if texts else ""


def _resolve_separator(point_format: NumberFormat, comma_format: NumberFormat, values: Collection[str]) -> NumberFormat:
    """Return the format for `values` that are equally valid with a decimal point and with a decimal comma."""
    separated = [value for value in values if re.search("[.,]", value)]
    if not separated:
        return point_format
    if point_format.group_separator == "," and comma_format.group_separator == ".":
        return point_format._replace(is_ambiguous=True)
    if point_format.group_separator == "," and point_format.prefix in _DECIMAL_POINT_PREFIXES:
        return point_format
    # A program that writes 1.2 as `1,200` would write 950 as `950,000`, so many values like `950` rule that out.
    unseparated_count = sum(re.fullmatch(r"\D*\d{3}\D*", value) is not None for value in values)
    if unseparated_count >= 5 and len(separated) >= 5 and any(re.search(r"0\D*$", value) for value in separated):
        return point_format if point_format.group_separator == "," else comma_format
    return point_format._replace(is_ambiguous=True)


def _add_implied_group_separator(number_format: NumberFormat) -> NumberFormat:
    """A formatted amount outside the sample may have thousands, although no sampled one has."""
    if number_format.prefix in _DECIMAL_POINT_PREFIXES and number_format.decimal_separator == ".":
        return number_format._replace(group_separator=number_format.group_separator or ",")
    return number_format
