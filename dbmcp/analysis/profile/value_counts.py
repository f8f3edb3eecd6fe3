"""Classifies and counts the streamed values of columns: numbers, times, booleans, placeholders and others."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from zoneinfo import ZoneInfoNotFoundError

from dbmcp.analysis.column_semantics.numbers import build_number_conversion_sql
from dbmcp.analysis.column_semantics.placeholders import is_placeholder_candidate
from dbmcp.analysis.column_semantics.times import build_time_conversion_sql
from dbmcp.analysis.profile.distribution import (
    Number,
    compute_number_distribution,
    compute_time_distribution,
    convert_to_microseconds,
    parse_timestamp,
)
from dbmcp.dialect import Dialect
from dbmcp.model.profile import MAX_COMMON_VALUES, MIN_SUMMARY_VALUES, ColumnProfile
from dbmcp.model.rows import Cell, ResultColumn, Row, TypeCategory
from dbmcp.model.semantics import ColumnRole, ColumnSemantics, SemanticType

_KEY_ROLES = (ColumnRole.IDENTIFIER, ColumnRole.TENANT)
_MAX_TOP_CANDIDATES = 1_000


def needs_value_counts(profile: ColumnProfile) -> bool:
    """Return whether the column has a distribution, booleans or placeholders to count."""
    if profile.read_error or profile.column.is_masked or not profile.non_null_count:
        return False
    has_placeholders = any(profile.semantics.placeholders) and profile.column.category is not TypeCategory.FLOAT
    return needs_all_values(profile) or has_placeholders


def needs_all_values(profile: ColumnProfile) -> bool:
    """Return whether the column needs the count of every value, and not only of its placeholders."""
    semantics = profile.semantics
    if storage_format := semantics.time_format or semantics.number_format:
        return not storage_format.is_ambiguous
    if semantics.semantic_type is SemanticType.NUMBER:
        return semantics.role not in _KEY_ROLES and profile.distinct_count >= MIN_SUMMARY_VALUES
    return semantics.boolean_format is not None


def build_conversion_sql(dialect: Dialect, sql: str, semantics: ColumnSemantics) -> str | None:
    """Return the expression that converts `sql` to a number or a time, or None if there is no certain conversion."""
    if semantics.time_format and not semantics.time_format.is_ambiguous:
        return build_time_conversion_sql(dialect, sql, semantics.time_format)
    if semantics.number_format and not semantics.number_format.is_ambiguous:
        return build_number_conversion_sql(dialect, sql, semantics)
    return None


class ValueCountSink:
    """A RowSink for rows of (index in `profiles`, row count, stored value, converted value)."""

    def __init__(self, profiles: Sequence[ColumnProfile]) -> None:
        self._profiles = profiles
        self._counters: list[_ValueCounter] = []

    def start_result(self, fields: Sequence[ResultColumn]) -> None:
        self._counters = [_ValueCounter(profile) for profile in self._profiles]

    def add_rows(self, rows: Iterable[Row]) -> bool:
        for index, count, stored, converted in rows:
            self._counters[int(index or 0)].add_value(stored, converted, int(count or 0))
        return True

    def update_profiles(self) -> None:
        """Store the counts and the distribution in each profile."""
        for counter in self._counters:
            counter.update_profile()


class _ValueCounter:
    def __init__(self, profile: ColumnProfile) -> None:
        semantics = profile.semantics
        self._profile = profile
        self._needs_all_values = needs_all_values(profile)
        self._is_converted = bool(semantics.time_format or semantics.number_format)
        self._is_float = profile.column.category is TypeCategory.FLOAT
        self._placeholders = set(semantics.placeholders)
        if semantics.time_format:
            self._placeholders.update(semantics.time_format.sentinels)
        self._booleans: dict[str, bool] = {}
        if semantics.boolean_format:
            self._booleans |= {_normalize_boolean(text): True for text in semantics.boolean_format.true_values}
            self._booleans |= {_normalize_boolean(text): False for text in semantics.boolean_format.false_values}
        self._numbers: list[Number] = []  # one for each row, so bounded by the cell limit of a profile
        self._boolean_counts: Counter[bool] = Counter()
        self._placeholder_counts: Counter[str] = Counter()
        self._unconverted_count = 0
        self._top_candidates: list[tuple[Cell, int]] = []
        self._min_top_count = 1 if profile.distinct_count <= MAX_COMMON_VALUES else 2

    def add_value(self, stored: Cell, converted: Cell, count: int) -> None:
        """Count `count` rows that have the value `stored`."""
        if count >= self._min_top_count:
            self._top_candidates.append((stored, count))
            if len(self._top_candidates) > _MAX_TOP_CANDIDATES:
                self._top_candidates = self._select_top_values()
                self._min_top_count = self._top_candidates[-1][1]
        if stored == "":  # The profile has the count of empty strings.
            return
        if not self._needs_all_values or stored in self._placeholders:
            self._placeholder_counts[str(stored)] += count
        elif self._booleans and (boolean := self._booleans.get(_normalize_boolean(str(stored)))) is not None:
            self._boolean_counts[boolean] += count
        elif not self._booleans and (number := self._parse_number(stored, converted)) is not None:
            self._numbers += [number] * count
        elif self._is_placeholder(str(stored)):  # one that the sample did not have
            self._placeholder_counts[str(stored)] += count
        else:
            self._unconverted_count += count

    def update_profile(self) -> None:
        """Store the results in the profile."""
        profile = self._profile
        if self._needs_all_values:
            profile.has_value_counts = True
            profile.most_common_values = self._select_top_values()
        profile.boolean_counts = self._boolean_counts
        profile.placeholder_counts = self._placeholder_counts
        profile.unconverted_count = self._unconverted_count
        if self._numbers and profile.semantics.time_format:
            profile.time_distribution = compute_time_distribution(self._numbers)
        elif self._numbers:
            profile.number_distribution = compute_number_distribution(self._numbers)

    def _select_top_values(self) -> list[tuple[Cell, int]]:
        return heapq.nsmallest(MAX_COMMON_VALUES, self._top_candidates, key=self._get_rank)

    def _get_rank(self, value_count: tuple[Cell, int]) -> tuple[int, bool, Number, str]:
        """Return the sort key for descending counts. Ties are in numeric order, then in text order."""
        stored, count = value_count
        number = None if self._is_converted and isinstance(stored, str) else self._parse_finite_number(stored)
        return -count, number is None, number or 0, str(stored)

    def _parse_number(self, stored: Cell, converted: Cell) -> Number | None:
        """Return the value as a finite number, in microseconds if it is a time, or None."""
        if not self._profile.semantics.time_format:
            return self._parse_finite_number(converted if self._is_converted else stored)
        try:
            return convert_to_microseconds(parse_timestamp(str(converted)))
        except ValueError, ZoneInfoNotFoundError:
            return None

    def _parse_finite_number(self, cell: Cell) -> Number | None:
        if cell is None or isinstance(cell, bytes):
            return None
        try:
            number = self._parse_numeric_text(cell) if isinstance(cell, str) else cell
            return number if math.isfinite(number) else None
        except ValueError, ArithmeticError:
            return None

    def _parse_numeric_text(self, text: str) -> Number:
        if self._is_float:
            return float(text)
        return int(text) if text.isdecimal() else Decimal(text)  # An int needs a third of the memory.

    def _is_placeholder(self, text: str) -> bool:
        is_zero_time = text in ("0", "0.0") and self._profile.semantics.time_format is not None
        return is_zero_time or is_placeholder_candidate(text)


def _normalize_boolean(text: str) -> str:
    return text.strip().lower()
