"""Renders a table profile as text, with one line for each column."""

import re

from dbmcp.escaping import escape_control_characters
from dbmcp.model.cells import format_cell
from dbmcp.model.profile import (
    MAX_COMMON_VALUES,
    MAX_PROFILE_VALUE_CHARACTERS,
    MIN_SUMMARY_VALUES,
    ColumnProfile,
    TableProfile,
)
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.model.semantics import ColumnSemantics
from dbmcp.render.distribution import format_number_distribution, format_time_distribution
from dbmcp.render.text import (
    count_fitting_texts,
    format_count,
    format_error_summary,
    format_notes,
    get_utf8_length,
    truncate_to_length,
)

_RESERVED_NOTE_BYTES = 160  # for the note on omitted columns
_MIN_NOTABLE_FREQUENCY = 0.01
_MAX_PLACEHOLDERS = 5
_FIXED_LENGTH_TYPE = re.compile(r"(n|bp)?char(acter)?\(")
_UNQUOTED_VALUE = re.compile(r"[\w.:+-]+( [\d:.+-]+)?")
_ESCAPES = str.maketrans({"'": "''", "\\": "\\\\"})


def render_profile(profile: TableProfile, max_bytes: int) -> str:
    """Return the profile as text. Columns that do not fit in `max_bytes` are omitted, with a note."""
    lines = [
        escape_control_characters(_format_column_line(column, profile))
        for column in profile.columns
        if profile.row_count
    ]
    notes = list(profile.notes)
    if not profile.is_full_scan:
        notes.append("all figures are of the rows read, so rare values and true extremes may be missing")
    if not profile.has_exact_distinct_count:
        notes.append("distinct counts are approximate")
    if lines and any(column.is_withheld for column in profile.columns):
        notes.append("private-looking columns show no values unless named in columns")
    if lines and any(column.is_secret for column in profile.columns):
        notes.append("passwords and keys are never shown")
    heading = escape_control_characters(_format_heading(profile))
    omitted_columns = profile.skipped_columns if profile.row_count else []
    if omitted_columns or get_utf8_length("\n".join([heading, *lines, *format_notes(notes)])) > max_bytes:
        byte_budget = max_bytes - get_utf8_length("\n".join([heading, *format_notes(notes)])) - _RESERVED_NOTE_BYTES
        lines = lines[: count_fitting_texts(lines, byte_budget)]
        omitted_columns = [*(column.name for column in profile.columns[len(lines) :]), *omitted_columns]
        if omitted_columns:
            count_text = format_count(len(omitted_columns), "column")
            notes.append(f"left out {count_text}, from {omitted_columns[0][:30]} on; name them in columns")
    return "\n".join([heading, *lines, *format_notes(notes)])


def _format_heading(profile: TableProfile) -> str:
    rows_text = format_count(profile.row_count, "matching row" if profile.is_filtered else "row")
    if not profile.is_full_scan:
        template = "a sample of {} from all over" if profile.is_uniform_sample else "only the first {} as a sample"
        rows_text = template.format(rows_text)
        if profile.row_estimate:
            rows_text += f", of about {profile.row_estimate}"
    if profile.duplicate_row_count:
        rows_text += f"; {'' if profile.is_full_scan else 'at least '}"
        rows_text += format_count(profile.duplicate_row_count, "duplicate row")
        if profile.may_have_hidden_columns:
            rows_text += " in these columns"
    return f"{profile.table}: {rows_text}"


def _format_column_line(profile: ColumnProfile, table_profile: TableProfile) -> str:
    column = profile.column
    name = " ".join(filter(None, [profile.name, column.type, "masked" if column.is_masked else ""]))
    if profile.read_error and not (profile.non_null_count or profile.null_count):
        return f"{name}: unreadable ({format_error_summary(profile.read_error)})"
    if not profile.non_null_count:
        return f"{name}: all {profile.null_count} NULL"
    statistics = [f"{profile.null_count} NULL"]
    if profile.empty_count:
        statistics.append(f"{profile.empty_count} empty")
    for placeholder, count in profile.placeholder_counts.most_common(_MAX_PLACEHOLDERS):
        statistics.append(f"{count} {_format_value(placeholder, TypeCategory.TEXT)}")
    if profile.distinct_count:
        statistics.append(f"{'' if table_profile.has_exact_distinct_count else '~'}{profile.distinct_count} distinct")
    statistics += _describe_values(profile, table_profile.is_full_scan)
    # In a fixed-length column such as char(2), it is normal for every value to have the maximum length.
    is_fixed_length_code = (
        _FIXED_LENGTH_TYPE.match(column.type) and profile.at_max_length_count == profile.non_null_count
    )
    if profile.at_max_length_count and not is_fixed_length_code:
        statistics.append(f"{profile.at_max_length_count} at the length limit")
    types = profile.stored_types
    if len(types) > 1 and types != ["integer", "real"]:
        statistics.append(f"mixes {' and '.join(types)}")
    elif types == ["text"] and column.category in NUMERIC_CATEGORIES:
        statistics.append("stored as text")
    if profile.read_error:
        statistics.append(f"values unreadable ({format_error_summary(profile.read_error)})")
    if profile.distribution_error:
        statistics.append(f"no distribution ({format_error_summary(profile.distribution_error)})")
    sections = [f"{name}: {', '.join(statistics)}"]
    if profile.semantics.json_paths:
        sections.append(f"keys {_format_json_paths(profile.semantics)}")
    if top_values := _select_top_values(profile):
        texts = (f"{_format_value(cell, column.category)} ×{frequency}" for cell, frequency in top_values)
        sections.append(f"top {', '.join(texts)}")
    return "; ".join(sections)


def _describe_values(profile: ColumnProfile, is_full_scan: bool) -> list[str]:
    """Return the range and the other figures that suit the semantic type of the column."""
    semantics, category = profile.semantics, profile.column.category
    lists_all_values = len(profile.most_common_values) >= profile.distinct_count
    excluded_count = len(profile.placeholder_counts) + bool(profile.empty_count) + bool(profile.unconverted_count)
    has_summary = profile.distinct_count - excluded_count >= MIN_SUMMARY_VALUES
    label = _format_storage_label(semantics)
    if profile.boolean_counts:
        parts = [f"{label} {profile.boolean_counts[True]} true, {profile.boolean_counts[False]} false"]
    elif profile.time_distribution and semantics.time_format:
        range_text, *summary = format_time_distribution(profile.time_distribution, semantics.time_format, is_full_scan)
        parts = [f"{label} {range_text}", *(summary if has_summary else [])]
    elif profile.number_distribution:
        range_text, *summary = format_number_distribution(profile.number_distribution, is_full_scan)
        if not (label or profile.unconverted_count or profile.placeholder_counts) and profile.min_value is not None:
            range_text = _format_stored_range(profile)  # It has the scale of the type, as in 1.50.
        parts = (
            [] if profile.distinct_count == 1 or (lists_all_values and not label) else [f"{label} {range_text}".strip()]
        )
        parts += summary if has_summary else []
    elif label:
        parts = [label]
    else:
        parts = [] if lists_all_values or profile.min_value is None else [_format_stored_range(profile)]
        is_text = category is TypeCategory.TEXT or profile.stored_types == ["text"]
        if profile.length_range and is_text and not (lists_all_values and _are_top_values_complete(profile)):
            parts.append(f"length {'..'.join(map(str, dict.fromkeys(profile.length_range)))}")
    if profile.unconverted_count and not lists_all_values:
        parts.append(f"{profile.unconverted_count} not a {semantics.semantic_type.name.lower()}")
    return parts


def _are_top_values_complete(profile: ColumnProfile) -> bool:
    """Return whether no top value is truncated, so that their lengths are visible."""
    return profile.length_range is None or profile.length_range[1] <= MAX_PROFILE_VALUE_CHARACTERS


def _format_stored_range(profile: ColumnProfile) -> str:
    return "..".join(_format_value(cell, profile.column.category) for cell in (profile.min_value, profile.max_value))


def _format_storage_label(semantics: ColumnSemantics) -> str:
    """Return the label of values whose stored order is not their true order, or ""."""
    if semantics.number_format:
        is_ambiguous = semantics.number_format.is_ambiguous
        return "numbers with an ambiguous decimal separator" if is_ambiguous else "as numbers"
    if semantics.time_format and semantics.time_format.name:
        is_ambiguous = semantics.time_format.is_ambiguous
        return f"{'ambiguous' if is_ambiguous else 'as'} {semantics.time_format.name}"
    return "as booleans" if semantics.boolean_format else ""


def _format_json_paths(semantics: ColumnSemantics) -> str:
    """Return text such as `$.user.id number, $.items[*].sku string`."""
    texts = [f"${''.join(map(_format_json_key, path.keys))} {path.value_type}" for path in semantics.json_paths]
    return ", ".join([*texts, "…"] if semantics.has_more_json_paths else texts)


def _format_json_key(key: str | None) -> str:
    if key is None:
        return "[*]"
    return f".{key}" if key.isidentifier() else f'."{key}"'


def _select_top_values(profile: ColumnProfile) -> list[tuple[Cell, int]]:
    """Return the most common values that inform.

    Truncated JSON documents do not, nor do rare times and amounts, some of which always repeat by chance.
    """
    top_values = [(cell, count) for cell, count in profile.most_common_values if cell not in profile.placeholder_counts]
    semantics = profile.semantics
    if semantics.json_paths and profile.distinct_count > MAX_COMMON_VALUES and not _are_top_values_complete(profile):
        return []
    is_measure = (
        profile.column.category in TEMPORAL_CATEGORIES | {TypeCategory.DECIMAL, TypeCategory.FLOAT}
        or semantics.number_format
        or semantics.time_format
    )
    if top_values and is_measure and top_values[0][1] < _MIN_NOTABLE_FREQUENCY * profile.non_null_count:
        return []
    return top_values


def _format_value(cell: Cell, category: TypeCategory) -> str:
    text = "NULL" if cell is None else format_cell(cell)
    is_unquoted = not isinstance(cell, str) or (category is not TypeCategory.TEXT and _UNQUOTED_VALUE.fullmatch(text))
    truncated = truncate_to_length(text, MAX_PROFILE_VALUE_CHARACTERS)
    return truncated if is_unquoted else f"'{truncated.translate(_ESCAPES)}'"
