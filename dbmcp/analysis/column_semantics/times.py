"""Infers from its values how a column stores times, and builds the SQL that converts them."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime

from dbmcp.analysis.column_semantics.time_names import has_time_word, is_identifier_name
from dbmcp.analysis.column_semantics.time_numbers import list_number_formats
from dbmcp.analysis.column_semantics.time_text import (
    MAX_TIME_TEXT_LENGTH,
    derive_text_format,
    has_leading_short_year,
    is_zero_padded,
)
from dbmcp.dialect import Dialect
from dbmcp.dialect.time_regex import build_time_regex
from dbmcp.model.catalog import Column
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.model.time_format import TimeEncoding, TimeFormat

MAX_EXAMINED_VALUES = 300  # distinct values, spread over the sample
MAX_VARIANTS = 6
MAX_LISTED_PLACEHOLDERS = 2
# The fraction of the distinct values, placeholders aside, that must be readable.
MIN_READABLE_FRACTION = 0.9
MIN_READABLE_FRACTION_IF_NAMED = 0.6
MIN_READABLE_TEXT_FRACTION_IF_NAMED = 0.3  # text is far less likely than a number to resemble a time by chance
# An order of day and month is settled if this fraction of the values that fit only one order agree on it.
MIN_ORDER_AGREEMENT = 0.9

_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?(e\+?\d\d?)?", re.ASCII)
# Text without digits, zeros in any layout, and the usual extremes.
_PLACEHOLDER = re.compile(r"[^1-9]*|-1(\.0+)?|9{4,}|(9999|0001)\D?\d\d\D?\d\d(\D.*)?|\d\d?\D\d\d?\D(9999|0001)(\D.*)?")
# Valid times that systems store for "never": the first day of 1900, 1970 or 1753, Excel's day 0, and the largest int.
_SENTINEL = re.compile(
    r"((1900|1970|1753)\D?0?1\D?0?1|0?1\D0?1\D(1900|1970|1753)|1899-12-3[01])([ T][0:.]+Z?)?|2147483647|4294967295"
)
_SENTINEL_DATES = (date(1900, 1, 1), date(1970, 1, 1), date(1753, 1, 1), date(1899, 12, 30), date(1899, 12, 31))
_SENTINEL_NUMBERS = ("2147483647", "4294967295")
# Placeholders that may appear in SQL as they are: they need no escaping and reveal nothing.
_LISTABLE_PLACEHOLDER = re.compile(r"(?i)[-0-9/.:? ]*|n/?a|null|none|nan|nat|unknown|never|tbd")
_EARLY_YEAR = re.compile(r"(?<!\d)(1[0-8]\d\d|19[0-7]\d)")
_MAX_WORD_FRACTION = 0.5  # of the distinct values; with more text without digits, it is not placeholders


def infer_time_format(column: Column, values: Iterable[Cell], is_expected: bool = False) -> TimeFormat | None:
    """Return how `column` stores times, judging by the sampled `values`, or None if they are not times.

    Pass `is_expected` if the user named `column` as a time: one readable value is then enough. A column of a date or
    timestamp type gives NATIVE if there are no `values`, and else the format of their text.
    """
    is_temporal = column.category in TEMPORAL_CATEGORIES
    cells = list(dict.fromkeys(value for value in values if value is not None))
    if column.is_masked or column.category in (TypeCategory.BOOLEAN, TypeCategory.JSON, TypeCategory.NESTED):
        return None
    if not cells:
        if column.type == "year":
            return TimeFormat(TimeEncoding.DIGITS, date_pattern="%Y", is_text=False)
        return TimeFormat(TimeEncoding.NATIVE) if is_temporal else None
    is_expected = is_expected or is_temporal or column.type == "year"
    is_named = is_expected or has_time_word(column.name)

    if column.category is TypeCategory.FLOAT:  # An engine may print 20240225 as `2.0240225E7`.
        cells = [float(cell) if isinstance(cell, str) and _NUMBER.fullmatch(cell.lower()) else cell for cell in cells]
    all_texts = [_convert_to_text(cell) for cell in cells]
    texts = [text for text in all_texts if not _PLACEHOLDER.fullmatch(text)]
    word_count = sum(text[:1].isalpha() for text in set(all_texts).difference(texts))
    if not is_expected and word_count > max(3, _MAX_WORD_FRACTION * len(cells)):
        return None
    sentinels = _find_sentinels(texts)
    unreadable = sorted({*all_texts}.difference(texts).union(sentinels))
    texts = [text for text in texts if text not in sentinels]
    step = len(texts) // MAX_EXAMINED_VALUES + 1
    texts = texts[(len(texts) - 1) % step :: step]  # The last value may be the only one that settles the format.

    numbers = [float(text) for text in texts if _NUMBER.fullmatch(text)]
    text_formats, is_ambiguous = _list_text_formats(column, texts, is_named)
    matches = _select_variants([*text_formats, *list_number_formats(column, numbers, is_expected)], texts)
    readable_count = sum(map(len, matches.values()))
    min_fraction = MIN_READABLE_FRACTION
    if is_named:
        has_text_dates = any(variant in text_formats for variant in matches)
        min_fraction = MIN_READABLE_TEXT_FRACTION_IF_NAMED if has_text_dates else MIN_READABLE_FRACTION_IF_NAMED
    if not matches or (not is_expected and readable_count < min_fraction * len(texts)):
        return None

    stores_numbers = column.category in NUMERIC_CATEGORIES or column.type == "year"
    has_numeric_text = not stores_numbers and any(isinstance(cell, str) and _NUMBER.fullmatch(cell) for cell in cells)
    needs_trim = not stores_numbers and any(isinstance(cell, str) and cell != cell.strip(" ") for cell in cells)
    listable = _NUMBER if stores_numbers else _LISTABLE_PLACEHOLDER
    can_list_unreadable = (
        readable_count == len(texts)
        and len(unreadable) <= MAX_LISTED_PLACEHOLDERS
        and not (needs_trim and unreadable)
        and all(map(listable.fullmatch, unreadable))
    )
    first, *alternatives = (
        replace(
            variant,
            is_padded=variant.encoding is not TimeEncoding.TEXT or is_zero_padded(matched_texts),
            is_text=has_numeric_text or needs_trim or variant in text_formats,
            needs_trim=needs_trim,
            sentinels=tuple(_list_matching_texts(variant, [*sentinels, "0", "-1"])),
        )
        for variant, matched_texts in matches.items()
    )
    return replace(
        first,
        alternatives=tuple(alternatives),
        is_ambiguous=is_ambiguous and any(variant != variant.swap_day_and_month() for variant in matches),
        unreadable_values=tuple(unreadable) if can_list_unreadable else None,
    )


def build_time_conversion_sql(dialect: Dialect, sql: str, time_format: TimeFormat) -> str:
    """Return an expression that converts `sql` to a date or a timestamp, and gives NULL for an unreadable value.

    An absolute time converts to a timestamp with a time zone, or to UTC where the engine has no such expression. `sql`
    is a column or is in parentheses. The caller must check `time_format.is_ambiguous`.
    """
    if time_format.encoding is TimeEncoding.NATIVE:
        return sql
    converter = dialect.expressions.time_converter
    conversions = [converter.build_guarded_conversion_sql(sql, variant) for variant in time_format.variants]
    return f"coalesce({', '.join(conversions)})" if time_format.alternatives else conversions[0]


def build_short_time_conversion_sql(dialect: Dialect, sql: str, time_format: TimeFormat) -> str:
    """Return the conversion to show in a reply. It handles the sampled values, and may raise on an invalid date."""
    if time_format.encoding is TimeEncoding.NATIVE or time_format.alternatives:
        return build_time_conversion_sql(dialect, sql, time_format)
    return dialect.expressions.time_converter.build_short_conversion_sql(sql, time_format)


def parse_stored_time(text: str, time_format: TimeFormat) -> datetime | None:
    """Return the time that `text` stands for, in UTC for an epoch, or None if it does not have `time_format`."""
    for variant in time_format.variants:
        for pattern in (variant.date_pattern + variant.clock_pattern, variant.date_pattern):
            with suppress(ValueError, OverflowError, OSError):
                if variant.epoch:
                    return datetime.fromtimestamp(variant.epoch.convert_to_seconds(float(text)), UTC).replace(
                        tzinfo=None
                    )
                return datetime.strptime(text.strip(), pattern)
    return None


def add_possible_sentinels(time_format: TimeFormat) -> TimeFormat:
    """Return `time_format` with the usual sentinels in each variant, for a search of the rows that were not sampled."""
    first, *alternatives = (
        replace(variant, sentinels=tuple(dict.fromkeys([*variant.sentinels, *_list_possible_sentinels(variant)])))
        for variant in time_format.variants
    )
    return replace(first, alternatives=tuple(alternatives))


def add_placeholders(time_format: TimeFormat, placeholders: Iterable[str]) -> TimeFormat:
    """Return `time_format`, changed so that its short conversion also gives NULL for `placeholders`."""
    if time_format.unreadable_values is None:
        return time_format
    values = tuple(dict.fromkeys([*time_format.unreadable_values, *placeholders]))
    listable = _LISTABLE_PLACEHOLDER if time_format.is_text else _NUMBER
    can_list = len(values) <= MAX_LISTED_PLACEHOLDERS and all(map(listable.fullmatch, values))
    return replace(time_format, unreadable_values=values if can_list else None)


def _list_possible_sentinels(time_format: TimeFormat) -> list[str]:
    if time_format.epoch:
        return _list_matching_texts(time_format, list(_SENTINEL_NUMBERS))
    texts = [day.strftime(time_format.date_pattern + time_format.clock_pattern) for day in _SENTINEL_DATES]
    if not time_format.is_padded:
        texts += [re.sub(r"\b01\b", "1", text) for text in texts]
    return _list_matching_texts(time_format, list(filter(_SENTINEL.fullmatch, texts)))


def _convert_to_text(cell: Cell) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)[: MAX_TIME_TEXT_LENGTH + 1].strip(" ")


def _find_sentinels(texts: list[str]) -> list[str]:
    """Return the `texts` that stand for "never". Among other times before 1980, 1 January 1970 is a real date."""
    sentinels = [text for text in texts if _SENTINEL.fullmatch(text)]
    if sentinels and any(_EARLY_YEAR.search(text[:10]) for text in texts if text not in sentinels):
        return [text for text in sentinels if len(text) == len("2147483647") and text.isdigit()]
    return sentinels if len(sentinels) < len(texts) else []


def _list_text_formats(column: Column, texts: list[str], is_named: bool) -> tuple[list[TimeFormat], bool]:
    """Return the formats that have the shapes of `texts`, and whether their order of day and month is unsettled."""
    shape_counts = Counter(filter(None, map(derive_text_format, texts)))
    candidates = [shape for shape, _ in shape_counts.most_common(3 * MAX_VARIANTS)]
    # One format reads the values with a fraction and those without.
    candidates = [
        shape for shape in candidates if shape.has_fraction or replace(shape, has_fraction=True) not in candidates
    ]
    if not is_named:  # `1.2.10` may be a version, and `2024-05` an invoice number
        candidates = [shape for shape in candidates if shape.date_pattern != "%m.%d.%y" or is_zero_padded(texts)]
        if is_identifier_name(column.name):
            candidates = [shape for shape in candidates if "%d" in shape.date_pattern and "%Y" in shape.date_pattern]
    if has_leading_short_year(texts):
        candidates = [
            replace(shape, date_pattern=re.sub("^%m(.)%d.%y$", r"%y\1%m\1%d", shape.date_pattern))
            for shape in candidates
        ]
    swapped = [shape.swap_day_and_month() for shape in candidates]
    if swapped == candidates:
        return candidates, False
    month_first, day_first = (
        {text for shape in shapes for text in _list_matching_texts(shape, texts)} for shapes in (candidates, swapped)
    )
    month_first_count, day_first_count = len(month_first - day_first), len(day_first - month_first)
    if max(month_first_count, day_first_count) < max(1, MIN_ORDER_AGREEMENT * (month_first_count + day_first_count)):
        # Values that need both orders are still times, although they cannot be converted.
        return candidates + (swapped if month_first != day_first else []), True
    return candidates if month_first_count > day_first_count else swapped, False


def _select_variants(candidates: list[TimeFormat], texts: list[str]) -> dict[TimeFormat, list[str]]:
    """Return the fewest `candidates` that read the most `texts`, each with the texts that it adds."""
    matches = {candidate: _list_matching_texts(candidate, texts) for candidate in candidates}
    variants: dict[TimeFormat, list[str]] = {}
    while len(variants) < MAX_VARIANTS and any(matches.values()):
        best = max(matches, key=lambda candidate: len(matches[candidate]))
        variants[best] = matches[best]
        read_texts = set(matches[best])
        matches = {key: [text for text in matched if text not in read_texts] for key, matched in matches.items()}
    if not variants:
        return variants
    # A single value with another date pattern is probably an error, unless there are few values.
    main_format = next(iter(variants))
    return {
        variant: matched
        for variant, matched in variants.items()
        if variant.date_pattern == main_format.date_pattern or len(matched) > min(1, len(texts) // 6)
    }


def _list_matching_texts(time_format: TimeFormat, texts: list[str]) -> list[str]:
    if time_format.epoch:
        low, high = time_format.epoch.valid_range
        return [text for text in texts if _NUMBER.fullmatch(text) and low <= float(text) <= high]
    regex = re.compile(build_time_regex(time_format), re.IGNORECASE)
    return list(filter(regex.fullmatch, texts))
