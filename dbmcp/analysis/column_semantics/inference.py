"""Combines the detectors into the semantics of one column. No I/O."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dbmcp.analysis.column_semantics import booleans, categories, identifiers, json_paths, measures, numbers
from dbmcp.analysis.column_semantics.currencies import is_currency_column
from dbmcp.analysis.column_semantics.placeholders import is_placeholder_candidate, is_text_placeholder
from dbmcp.analysis.column_semantics.sensitivity import can_list_json_keys, classify_sensitivity
from dbmcp.analysis.column_semantics.sensitivity.column_names import is_password_name
from dbmcp.analysis.column_semantics.sensitivity.value_shapes import is_number
from dbmcp.analysis.column_semantics.soft_deletes import infer_not_deleted_values
from dbmcp.analysis.column_semantics.times import infer_time_format
from dbmcp.model.catalog import Column, Table
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.model.semantics import ColumnRole, ColumnSemantics, SemanticType
from dbmcp.model.statistics import ColumnStatistics

MAX_SENSITIVITY_VALUES = 30
MAX_SENSITIVITY_VALUE_LENGTH = 200
_MIN_STATISTICS_COVERAGE = 0.95
_STATISTICS_ROW_COUNT = 1_000  # the size of the sample that the planner's frequencies are scaled to

_DECLARED_TYPES = {
    **dict.fromkeys(NUMERIC_CATEGORIES, SemanticType.NUMBER),
    TypeCategory.BOOLEAN: SemanticType.BOOLEAN,
    TypeCategory.JSON: SemanticType.JSON,
    TypeCategory.TEXT: SemanticType.TEXT,
}


def infer_column_semantics(
    table: Table,
    column: Column,
    values: Sequence[Cell] = (),
    statistics: ColumnStatistics | None = None,
    has_static_types: bool = True,
) -> ColumnSemantics:
    """Return the semantics of `column`.

    `values` has one cell for each sampled row, with duplicates and NULLs. Without it, `statistics` is the evidence.
    Without `has_static_types`, a date or timestamp column may store its times in any format.
    """
    if column.is_masked:  # Pseudonyms say nothing about the stored values.
        values, statistics = (), None
    all_counts = _count_values(values, statistics)
    candidates = [value for value in all_counts if is_placeholder_candidate(value)]
    value_counts = all_counts.copy()
    for candidate in candidates:
        del value_counts[candidate]

    is_native_time = has_static_types and column.category in TEMPORAL_CATEGORIES
    # A PIN may look like a date, and that format would narrow it down.
    may_store_times = bool(value_counts) and not (is_native_time or is_password_name(column.name))
    if time_format := infer_time_format(column, values if may_store_times else ()):
        semantics = ColumnSemantics(SemanticType.TIME, time_format=time_format)
        candidates += [value for value in ("0", *time_format.sentinels) if value_counts.pop(value, None)]
    else:
        semantics = _infer_type(table, column, value_counts, _has_text_cells(column, values, all_counts))
    if semantics.semantic_type in (SemanticType.TEXT, SemanticType.UNKNOWN):
        candidates = [candidate for candidate in candidates if is_text_placeholder(column, candidate, value_counts)]
    semantics = replace(
        semantics,
        placeholders=tuple(sorted(candidates, key=lambda candidate: -all_counts[candidate])),
        sensitivity=classify_sensitivity(
            table,
            column,
            [value[:MAX_SENSITIVITY_VALUE_LENGTH] for value, _ in value_counts.most_common(MAX_SENSITIVITY_VALUES)],
            is_mostly_unique=2 * len(value_counts) > value_counts.total(),
        ),
    )
    has_nulls = _may_have_nulls(column, values, statistics)
    if not_deleted_values := infer_not_deleted_values(column, semantics, all_counts, has_nulls, bool(values)):
        return replace(semantics, role=ColumnRole.SOFT_DELETE, not_deleted_values=not_deleted_values)
    return replace(semantics, role=_infer_role(table, column, semantics, value_counts, statistics))


def _count_values(values: Sequence[Cell], statistics: ColumnStatistics | None) -> Counter[str]:
    if values or statistics is None:
        return Counter(str(value) for value in values if not (value is None or isinstance(value, bytes)))
    coverage = sum(frequency for _, frequency in statistics.most_common_values) + (statistics.null_fraction or 0)
    if coverage < _MIN_STATISTICS_COVERAGE:
        return Counter()  # The other values may have any format.
    return Counter(
        {value: max(1, round(frequency * _STATISTICS_ROW_COUNT)) for value, frequency in statistics.most_common_values}
    )


def _may_have_nulls(column: Column, values: Sequence[Cell], statistics: ColumnStatistics | None) -> bool:
    if values:
        return None in values
    return column.is_nullable and (statistics is None or statistics.null_fraction != 0)


def _infer_type(table: Table, column: Column, value_counts: Counter[str], has_text_cells: bool) -> ColumnSemantics:
    """Return the semantic type with its format. The role is set only for identifiers that consist of digits."""
    declared = ColumnSemantics(_DECLARED_TYPES.get(column.category, SemanticType.UNKNOWN))
    if column.category is TypeCategory.JSON:
        return _infer_json(table, column, value_counts) or declared
    if not has_text_cells:
        may_be_flag = column.category is TypeCategory.INTEGER and value_counts.keys() <= {"0", "1"}
        if may_be_flag and booleans.is_declared_flag(column):
            return ColumnSemantics(SemanticType.BOOLEAN)
        return ColumnSemantics(SemanticType.NUMBER) if value_counts and not column.type else declared
    if boolean_format := booleans.infer_boolean_format(column, value_counts):
        return ColumnSemantics(SemanticType.BOOLEAN, boolean_format=boolean_format)
    if semantics := _infer_json(table, column, value_counts) or _infer_number(table, column, value_counts):
        return semantics
    return declared if column.type else ColumnSemantics(SemanticType.TEXT)


def _has_text_cells(column: Column, values: Sequence[Cell], value_counts: Counter[str]) -> bool:
    """Return whether `column` stores text. With dynamic types, a numeric column or one without a type may."""
    if column.category in NUMERIC_CATEGORIES:
        return not all(map(is_number, value_counts))
    return column.category is TypeCategory.TEXT or (not column.type and str in map(type, values))


def _infer_json(table: Table, column: Column, value_counts: Counter[str]) -> ColumnSemantics | None:
    documents = json_paths.parse_documents(value_counts, column.category is TypeCategory.JSON)
    if not documents:
        return None
    paths, has_more = json_paths.list_json_paths(documents) if can_list_json_keys(table, column) else ((), True)
    return ColumnSemantics(SemanticType.JSON, json_paths=paths, has_more_json_paths=has_more)


def _infer_number(table: Table, column: Column, value_counts: Counter[str]) -> ColumnSemantics | None:
    if not value_counts:
        return None
    has_measure_name = measures.has_measure_name(column.name)
    number_format = numbers.infer_number_format(value_counts, has_measure_name)
    if number_format is None:
        return None
    is_formatted = bool(number_format.prefix or number_format.suffix) or number_format.group_separator == ","
    is_named_identifier = identifiers.is_key_column(table, column) or identifiers.has_identifier_name(column.name)
    if (is_named_identifier and not is_formatted) or numbers.are_digit_identifiers(
        value_counts, number_format, has_measure_name
    ):
        return ColumnSemantics(SemanticType.TEXT, ColumnRole.IDENTIFIER)
    return ColumnSemantics(SemanticType.NUMBER, number_format=number_format)


def _infer_role(
    table: Table,
    column: Column,
    semantics: ColumnSemantics,
    value_counts: Counter[str],
    statistics: ColumnStatistics | None,
) -> ColumnRole:
    if semantics.semantic_type in (SemanticType.TIME, SemanticType.JSON):
        return ColumnRole.UNKNOWN
    if semantics.semantic_type is SemanticType.BOOLEAN:
        return ColumnRole.CATEGORY
    if identifiers.is_tenant_column(table, column):
        return ColumnRole.TENANT
    is_unique = table.has_unique_key_within([column.name])
    if not is_unique and is_currency_column(column, value_counts):
        return ColumnRole.CURRENCY
    if identifiers.is_key_column(table, column) or identifiers.are_generated_identifiers(value_counts):
        return ColumnRole.IDENTIFIER
    is_text = semantics.semantic_type is SemanticType.TEXT
    may_be_code = is_text or (column.category is not TypeCategory.FLOAT and categories.has_category_name(column))
    if column.enum_labels or (may_be_code and categories.has_category_values(value_counts, statistics)):
        return ColumnRole.CATEGORY
    if semantics.role is ColumnRole.IDENTIFIER or (is_unique and is_text):
        return ColumnRole.IDENTIFIER
    if identifiers.has_identifier_name(column.name) and not semantics.number_format:
        return ColumnRole.IDENTIFIER
    if semantics.semantic_type is SemanticType.NUMBER and not measures.has_non_measure_name(column.name):
        return ColumnRole.MEASURE
    return ColumnRole.UNKNOWN
