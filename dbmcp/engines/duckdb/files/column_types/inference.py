"""Chooses the types of a table's columns from a set of values of each."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from dbmcp.engines.duckdb.files.column_types.conversion import CELL, Conversion, build_match_condition
from dbmcp.engines.duckdb.files.column_types.numbers import find_decimal_separators, infer_number_conversion, is_number
from dbmcp.engines.duckdb.files.column_types.times import infer_time_conversion, is_time
from dbmcp.engines.duckdb.files.sql_text import quote_literal, quote_literals

_PADDING = " \t\u00a0"
_CERTAIN_MARKERS = frozenset({"", "\\N", "#N/A"})  # missing in any column
_LIKELY_MARKERS = frozenset({"NA", "N/A", "n/a", "NULL", "null"})  # missing in text, if other columns also have them
# Missing among numbers, dates or booleans. In lower case.
_TYPED_MARKERS = frozenset(
    "na n/a n.a. #n/a <na> null (null) \\n none nil nan nat missing - -- – — . ? 0000-00-00 "
    "#div/0! #value! #ref! #name? #num! #null! #nv".split()
) | {"", "0000-00-00 00:00:00"}
_CODE = re.compile("[A-Z]{2,5}")  # among such codes, NA is Namibia or North America
_ZERO_PADDED_CODE = re.compile("0[0-9]+")
_BOOLEAN = re.compile("(?i:true|false)")
_TEXT_FORMULA = re.compile('="[^"]*"')  # exports write ="01037" so that Excel keeps the zero
_MAX_EXAMINED_VALUE_COUNT = 100


class CellOrigin(Enum):
    TEXT = auto()  # the format has no types
    NUMBER = auto()  # some cells were stored as numbers, so `.` is their decimal separator
    STRING = auto()  # all cells were stored as strings, by a format that has numbers but no dates


@dataclass(slots=True)
class TextColumn:
    """A column of text, and the values of it that have been seen."""

    name: str
    relation: str  # the SQL of a relation that has the column
    origin: CellOrigin = CellOrigin.TEXT
    values: set[str] = field(default_factory=set)
    has_invalid_value: bool = False  # a value has the right format and cannot be converted, such as February 30


@dataclass(frozen=True, slots=True)
class ColumnType:
    conversion: Conversion
    missing_markers: frozenset[str] = frozenset()  # the texts that become NULL
    is_trimmed: bool = False

    def build_expression(self, cell: str) -> str:
        """Return the SQL that converts `cell`, and raises an error for a value that this type does not cover."""
        template = (
            f"CASE WHEN {self._build_missing_condition()} THEN NULL "
            f"WHEN {self.conversion.condition} THEN {self.conversion.expression} ELSE error('unexpected value') END"
        )
        return self._fill_template(template, cell)

    def build_failure_condition(self, cell: str) -> str:
        """Return the SQL that is true where `build_expression` raises an error."""
        template = (
            f"CASE WHEN {self._build_missing_condition()} THEN false "
            f"WHEN {self.conversion.condition} THEN TRY({self.conversion.expression}) IS NULL ELSE true END"
        )
        return self._fill_template(template, cell)

    def _build_missing_condition(self) -> str:
        markers = quote_literals(sorted(self.missing_markers))
        return f"{CELL} IS NULL" + (f" OR {CELL} IN ({markers})" if markers else "")

    def _fill_template(self, template: str, cell: str) -> str:
        return template.replace(CELL, f"trim({cell}, {quote_literal(_PADDING)})" if self.is_trimmed else cell)


def is_missing_marker(text: str) -> bool:
    return text.lower() in _TYPED_MARKERS


def classify_value(text: str) -> str:
    """Return `number`, `time` or `boolean`, or `` for other text."""
    if text.isdigit() or is_number(text):
        return "number"
    return "time" if is_time(text) else "boolean" if _BOOLEAN.fullmatch(text) else ""


def infer_column_types(columns: Sequence[TextColumn], may_use_decimal_comma: bool) -> list[ColumnType]:
    """Return a type for each of `columns`. One column's separators and markers resolve ambiguity in the others."""
    trimmed_values = [{value.strip(_PADDING) for value in column.values} for column in columns]
    present_values = [{value for value in values if not is_missing_marker(value)} for values in trimmed_values]
    separators = [find_decimal_separators(values) for values in present_values]
    proven_separators = {
        column_separators
        for column, column_separators in zip(columns, separators, strict=True)
        if len(column_separators) == 1 and column.origin is CellOrigin.TEXT
    }
    file_separators = "".join(sorted(proven_separators)) or (".," if may_use_decimal_comma else "")
    conversions = [
        _infer_conversion(column, values, column_separators, file_separators)
        for column, values, column_separators in zip(columns, present_values, separators, strict=True)
    ]
    markers = [values - present for values, present in zip(trimmed_values, present_values, strict=True)]
    proven_markers = frozenset[str]().union(
        *(texts for texts, conversion in zip(markers, conversions, strict=True) if not conversion.keeps_text)
    )
    # A marker that several columns of text have is not a value of any of them.
    marker_counts = Counter(
        marker
        for column, texts, values in zip(columns, markers, present_values, strict=True)
        if column.origin is CellOrigin.TEXT and values and not _has_codes(values)
        for marker in texts
    )
    proven_markers |= {marker for marker, count in marker_counts.items() if count > 1}
    column_types = []
    for column, values, column_markers, conversion in zip(columns, trimmed_values, markers, conversions, strict=True):
        is_trimmed = values != column.values
        if not conversion.keeps_text:
            column_types.append(ColumnType(conversion, frozenset(column_markers), is_trimmed))
        elif column.origin is CellOrigin.STRING:
            column_types.append(ColumnType(_allow_values(conversion, column.values, column_markers)))
        else:
            conversion = _allow_values(conversion, values, column_markers)
            column_types.append(_build_text_type(conversion, values, proven_markers, is_trimmed))
    return column_types


def _infer_conversion(column: TextColumn, values: set[str], separators: str, file_separators: str) -> Conversion:
    if column.has_invalid_value:
        return Conversion(note="text, since some of its dates or numbers are invalid; use TRY_CAST or try_strptime")
    if not values:
        return Conversion(condition="false")
    if column.origin is CellOrigin.STRING:
        has_amounts = separators and not all(map(str.isdigit, values))
        return infer_time_conversion(values) or Conversion(note="numbers stored as strings" if has_amounts else "")
    if column.origin is CellOrigin.NUMBER:
        separators = separators.replace(",", "")
    if separators:
        return infer_number_conversion(values, separators, file_separators)
    if all(map(_TEXT_FORMULA.fullmatch, values)):
        return Conversion(f"{CELL}[3:-2]", build_match_condition(_TEXT_FORMULA.pattern))
    if all(map(_BOOLEAN.fullmatch, values)):
        return Conversion(f"CAST({CELL} AS BOOLEAN)", build_match_condition(_BOOLEAN.pattern))
    return infer_time_conversion(values) or Conversion(note=_describe_mixed_values(values))


def _describe_mixed_values(values: Collection[str]) -> str:
    """Return a note if most `values` are numbers or dates, since the column then looks as if it had that type."""
    if any(map(_ZERO_PADDED_CODE.fullmatch, values)):
        return ""  # such as postal codes, which a cast would damage
    step = len(values) // _MAX_EXAMINED_VALUE_COUNT + 1
    examined_values = sorted(values)[::step]
    if sum(map(is_number, examined_values)) * 2 >= len(examined_values):
        return "text, since some values are not numbers of the same format; use TRY_CAST"
    if sum(map(is_time, examined_values)) * 2 >= len(examined_values):
        return "text, since some values are not dates of the same format; use try_strptime"
    return ""


def _allow_values(conversion: Conversion, values: set[str], markers: set[str]) -> Conversion:
    """Return `conversion`, extended to the `values` that are `markers` once trimmed, which it keeps as text."""
    texts = sorted(value for value in values if value.strip(_PADDING) in markers)
    if conversion.condition == "true" or not texts:
        return conversion
    return replace(conversion, condition=f"({CELL} IN ({quote_literals(texts)}) OR {conversion.condition})")


def _has_codes(values: Collection[str]) -> bool:
    return sum(_CODE.fullmatch(value) is not None for value in values) * 2 > len(values)


def _build_text_type(
    conversion: Conversion, values: set[str], proven_markers: frozenset[str], is_trimmed: bool
) -> ColumnType:
    missing_markers = (values & _CERTAIN_MARKERS) | (proven_markers & _LIKELY_MARKERS)
    if _has_codes(values - _CERTAIN_MARKERS - _LIKELY_MARKERS):
        missing_markers.discard("NA")
    notes = [conversion.note]
    if kept_markers := sorted((values & _LIKELY_MARKERS) - missing_markers):
        notes.append(f"{quote_literals(kept_markers)} is kept as text, and may mean missing")
    conditions = [conversion.condition]
    conditions.append(f"{CELL} NOT IN ({quote_literals(sorted(_CERTAIN_MARKERS | (_LIKELY_MARKERS - values)))})")
    if is_trimmed:
        notes.append("surrounding spaces removed")
    else:
        conditions.append(f"NOT (prefix({CELL}, ' ') OR suffix({CELL}, ' '))")
    conversion = Conversion(condition=" AND ".join(conditions), note="; ".join(filter(None, notes)))
    return ColumnType(conversion, frozenset(missing_markers), is_trimmed)
