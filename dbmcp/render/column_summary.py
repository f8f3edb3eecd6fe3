"""Renders what is known about a column's values: its common values, time range, storage format and role."""

import json
import re
from collections.abc import Iterator, Sequence

from dbmcp.model.catalog import Column
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import NUMERIC_CATEGORIES, TypeCategory
from dbmcp.model.semantics import ColumnRole, ColumnSemantics, JsonPath, NumberFormat, SemanticType, Sensitivity
from dbmcp.model.statistics import CommonValues, TableSummary, TimeRange
from dbmcp.render.text import format_error_summary

MAX_BRIEF_JSON_PATHS = 10
MAX_BRIEF_CONVERSION_LENGTH = 300
MAX_PLACEHOLDERS = 3

_BARE_VALUE = re.compile(r"(?!(?i:null)$)-?\w+(?:[ +./&-]\w+)*")


def format_column_summary(
    column: Column, summary: TableSummary, rules: IdentifierRules, max_list_items: int, has_details: bool
) -> list[str]:
    """Return the phrases that follow the type and the keys of `column`."""
    values = summary.columns.get(column.name)
    if column.enum_labels:
        has_more = len(column.enum_labels) > max_list_items
        values = CommonValues(column.enum_labels[:max_list_items], has_more, is_exact=True)
    phrases = []
    if isinstance(values, CommonValues):
        phrases.append(_format_common_values(values, rules))
    elif values:
        phrases += _iter_time_phrases(values, rules, has_details)
    elif error_message := summary.column_errors.get(column.name):
        phrases.append(f"(values unreadable: {format_error_summary(error_message)})")

    semantics = summary.semantics.get(column.name)
    if semantics and not values and semantics.sensitivity is not Sensitivity.SECRET:
        max_paths = max_list_items if has_details else MAX_BRIEF_JSON_PATHS
        phrases += _iter_semantics_phrases(column, semantics, rules, max_paths)
    if condition_sql := summary.not_deleted_conditions.get(column.name):
        phrases.append(f"(soft delete: keep {condition_sql})")
    return phrases


def _format_common_values(values: CommonValues, rules: IdentifierRules) -> str:
    texts = [text if _BARE_VALUE.fullmatch(text) else rules.quote_literal(text) for text in values.values]
    prefix = "" if values.is_exact else "~"
    suffix = ", …" if values.has_more else ""
    return prefix + "{" + ", ".join(texts) + suffix + "}"


def _iter_time_phrases(time_range: TimeRange, rules: IdentifierRules, has_details: bool) -> Iterator[str]:
    if time_range.storage_format:
        yield time_range.storage_format
    if time_range.earliest:
        range_text = "..".join(dict.fromkeys((time_range.earliest, time_range.latest)))
        yield range_text if time_range.is_exact else f"~{range_text} or wider"
    if time_range.placeholders:
        yield _format_placeholders(time_range.placeholders, rules)
    if len(time_range.conversion_sql) > MAX_BRIEF_CONVERSION_LENGTH and not has_details:
        yield "(tables=[…] gives the conversion)"
    elif time_range.conversion_sql:
        yield f"via {time_range.conversion_sql}"


def _iter_semantics_phrases(
    column: Column, semantics: ColumnSemantics, rules: IdentifierRules, max_paths: int
) -> Iterator[str]:
    if semantics.number_format:
        # In a numeric column of SQLite, only the placeholders of plain numbers are text.
        if column.category not in NUMERIC_CATEGORIES or semantics.number_format != NumberFormat():
            yield _format_number_notation(semantics.number_format, rules)
    elif semantics.boolean_format:
        spellings = (*semantics.boolean_format.true_values, *semantics.boolean_format.false_values)
        yield f"boolean as {'/'.join(map(rules.quote_literal, spellings))}"
    elif semantics.semantic_type is SemanticType.JSON:
        if column.category is not TypeCategory.JSON:
            yield "JSON"
        if paths := list(map(format_json_path, semantics.json_paths[:max_paths])):
            has_more = semantics.has_more_json_paths or len(semantics.json_paths) > max_paths
            yield f"keys({', '.join(paths)}{', …' if has_more else ''})"
    elif semantics.role is ColumnRole.CURRENCY and "curr" not in column.name.lower():
        yield "(currency)"

    # Empty text is too common to report, except where it breaks a conversion.
    needs_conversion = bool(semantics.number_format or semantics.boolean_format)
    if placeholders := [value for value in semantics.placeholders if needs_conversion or value.strip()]:
        yield _format_placeholders(placeholders, rules)


def _format_placeholders(placeholders: Sequence[str], rules: IdentifierRules) -> str:
    return f"(placeholder {', '.join(map(rules.quote_literal, placeholders[:MAX_PLACEHOLDERS]))})"


def _format_number_notation(number_format: NumberFormat, rules: IdentifierRules) -> str:
    """Return the notation with an invented example, which reveals no stored value."""
    if number_format.is_ambiguous:
        return "numbers as text (unclear whether the separator marks thousands or decimals)"
    if number_format._replace(has_exponent=False) == NumberFormat():
        return "numbers as text"
    digits = f"1{number_format.group_separator}234{number_format.decimal_separator}5"
    example = f"{number_format.prefix}{digits}{number_format.suffix}"
    negative_note = " (negatives in parentheses)" if number_format.has_parentheses else ""
    return f"numbers like {rules.quote_literal(example)}{negative_note}"


def format_json_path(path: JsonPath) -> str:
    """Return a path such as `items[].sku`. A key that is not one word is quoted."""
    text = ""
    for key in path.keys:
        if key is None:
            text += "[]"
        else:
            text += "." + (key if key.isidentifier() else json.dumps(key, ensure_ascii=False))
    return text.removeprefix(".") + ("[]" if path.value_type == "array" else "")
