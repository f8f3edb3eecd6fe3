"""Describes what the operand of a condition holds in the rows that the condition rejects."""

import re
from collections.abc import Sequence

from sqlglot import exp

from dbmcp.analysis.clauses import get_string_literal, list_columns_outside_subqueries
from dbmcp.analysis.column_semantics.sensitivity import classify_sensitivity, is_sensitive_column
from dbmcp.analysis.column_semantics.sensitivity.column_names import is_birth_name
from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.json_keys import describe_json_keys, parse_json_extraction
from dbmcp.analysis.hints.checks.literal_mismatch import find_similar_values
from dbmcp.analysis.hints.checks.stored_types.text_times import DATE_FUNCTION_TYPES
from dbmcp.analysis.hints.comparisons import Comparison, list_comparisons
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts
from dbmcp.analysis.hints.row_samples import format_large_count
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.string_comparisons import MAX_STRING_LENGTH
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.catalog import Column
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, TypeCategory
from dbmcp.model.semantics import Sensitivity
from dbmcp.render.text import truncate_to_length

MAX_COMPLETE_VALUES = 8
MAX_EXAMPLE_VALUES = 3
MAX_VALUE_LENGTH = 50
MAX_SEARCHED_COLUMNS = 50
MAX_OTHER_COLUMNS = 2
PRIVACY_SAMPLE_SIZE = 30
_NUMBER_OR_TIME = re.compile(r"(?i)[-+\d\s:./TZE]+|true|false")


def describe_contents(
    context: HintContext, select: ResolvedSelect, condition: exp.Expr, source: ProbeSource, operand_sql: str = ""
) -> Probing[str]:
    """Return text such as `total ranges from 1 to 9`, or an empty string if there is nothing that may be shown.

    `operand_sql` is how `source` names the operand of `condition`, if not as the query does.
    """
    predicate = condition.this.unnest() if isinstance(condition, exp.Not) else condition
    if isinstance(predicate, exp.Or) and len(set(predicate.find_all(exp.Column))) == 1:  # like an IN list
        predicate = next(predicate.flatten())
    comparison = next(iter(list_comparisons(predicate)), None)
    if comparison and not operand_sql:
        comparison = _unwrap_unreadable_date(context, comparison)
    operand = comparison.operand if comparison else predicate
    origins = _trace_origins(context, operand)
    if origins is None or any(origin.column.is_masked for origin in origins):
        return ""
    if not comparison:
        is_json = len(origins) == 1 and origins[0].column.category is TypeCategory.JSON
        return describe_json_keys(context, origins[0]) if is_json else ""

    name = context.format_sql_excerpt(operand)
    extractions = filter(None, map(parse_json_extraction, operand.walk())) if origins else ()
    for extraction in extractions:  # Each key is as private as a column of that name.
        keys = [key for key in extraction.keys if isinstance(key, str)]
        origins += [origins[0]._replace(column=Column(key, "text", TypeCategory.TEXT)) for key in keys]
    descriptions = []
    if all(stored_formats.can_show_values(context, origin) for origin in origins):
        if _is_ordered(context, comparison):
            descriptions.append((yield from _describe_range(context, comparison, origins, source, operand_sql)))
        elif _can_list_values(comparison, origins):
            descriptions.append(_describe_values(context, comparison, origins, source, operand_sql))
    descriptions = [f"{name} {description}" for description in descriptions if description]
    if not operand_sql:
        descriptions.append((yield from _describe_other_columns(context, select, comparison, source)))
    return "; ".join(filter(None, descriptions))


def _unwrap_unreadable_date(context: HintContext, comparison: Comparison) -> Comparison:
    """Return `comparison` with the operand `month` for `strftime('%Y', month)`, if that holds text such as '202403'."""
    columns = list_columns_outside_subqueries(comparison.operand)
    if not isinstance(comparison.operand, DATE_FUNCTION_TYPES) or len(columns) != 1:
        return comparison
    origin = context.get_scopes().resolve_column_origin(columns[0])
    if not origin or origin.column.category is not TypeCategory.TEXT:
        return comparison
    has_time_format = stored_formats.read_semantics(context, origin).time_format
    return comparison if has_time_format else comparison._replace(operand=columns[0])


def _trace_origins(context: HintContext, node: exp.Expr) -> list[ColumnOrigin] | None:
    """Return the catalog columns that `node` reads, also through a subquery's `SUM(total) AS spent`, or None."""
    scopes = context.get_scopes()
    origins = []
    for column in list_columns_outside_subqueries(node):
        if origin := scopes.resolve_column_origin(column):
            origins.append(origin)
            continue
        source = scopes.find_column_source(column)
        is_select = source and isinstance(source.query, exp.Select)
        output = scopes.get_subquery_outputs(source).get(column.name.lower()) if source and is_select else None
        if isinstance(output, exp.Count):
            continue
        inner_origins = _trace_origins(context, output) if isinstance(output, exp.Expr) else None
        if not inner_origins or any(inner.column.category not in NUMERIC_CATEGORIES for inner in inner_origins):
            return None
        origins += inner_origins
    return None if node.find(exp.Query) else origins


def _is_ordered(context: HintContext, comparison: Comparison) -> bool:
    """Return whether the operand is a number or a time, for which a range says more than a list."""
    origin = context.get_scopes().resolve_column_origin(comparison.operand)
    if not origin:
        texts = [get_string_literal(value) or "" for value in comparison.values]
        is_cast = isinstance(comparison.operand, exp.Cast)
        is_numeric = comparison.values[0].is_number or texts[0][:4].isdigit()
        return (comparison.is_range or is_numeric) and (is_cast or not parse_json_extraction(comparison.operand))
    if origin.column.category in NUMERIC_CATEGORIES | TEMPORAL_CATEGORIES:
        return True
    semantics = stored_formats.read_semantics(context, origin)
    return bool(semantics.time_format or (semantics.number_format and comparison.is_range))


def _can_list_values(comparison: Comparison, origins: Sequence[ColumnOrigin]) -> bool:
    if not all(origin.table.is_stored for origin in origins):  # A view may rename a private column.
        return False
    if not (origins and isinstance(comparison.operand, exp.Column)):
        return isinstance(comparison.values[0], exp.Literal)
    return origins[0].column.category in (TypeCategory.TEXT, TypeCategory.BOOLEAN) or not origins[0].column.type


def _may_rename_private_column(origin: ColumnOrigin) -> bool:
    """Return whether `origin` is a view's column, unless it is a time and the view reads no birth date."""
    if origin.table.is_stored:
        return False
    names = re.findall(r"\w+", origin.table.definition or "")
    return origin.column.category not in TEMPORAL_CATEGORIES or any(map(is_birth_name, names))


def _describe_range(
    context: HintContext, comparison: Comparison, origins: Sequence[ColumnOrigin], source: ProbeSource, operand_sql: str
) -> Probing[str]:
    if any(map(_may_rename_private_column, origins)):
        return ""
    operand_sql = operand_sql or context.generate_sql(comparison.operand)
    format_text = ""
    origin = context.get_scopes().resolve_column_origin(comparison.operand)
    if origin and stored_formats.may_store_text(context, origin):
        semantics = stored_formats.read_semantics(context, origin)
        time_format = stored_formats.get_non_iso_format(semantics)
        format_text = f"is stored as {time_format.name}" if time_format else ""
        if time_format or semantics.number_format:
            operand_sql = stored_formats.build_conversion_sql(context, origin, operand_sql)
    probes = [source.aggregate(f"{function}({operand_sql})") for function in ("MIN", "MAX")]
    if source.is_large and origin and origin.table.has_index_starting_with(origin.column.name):
        # SQLite uses the index only if MIN or MAX is alone in its SELECT.
        probes = [source.derive_source(f"{probe.aggregate_sql} AS bound").aggregate("MIN(bound)") for probe in probes]
    if not operand_sql or not (bounds := (yield probes)):
        return format_text
    if bounds[0] is None:
        return "is NULL in all of them"
    value = comparison.values[0]
    has_static_types = context.database.dialect.expressions.has_static_types
    if not (origin or has_static_types) and isinstance(bounds[0], str) and value.is_number:
        return f"is text, which is greater than any number. Write '{context.generate_sql(value)}'."
    low, high = texts = [truncate_to_length(str(bound), MAX_VALUE_LENGTH) for bound in bounds]
    is_free_text = not all(map(_NUMBER_OR_TIME.fullmatch, texts))  # as for `lower(comment) > 'z'`
    if is_free_text or not all(stored_formats.can_show_values(context, origin, texts) for origin in origins):
        return format_text
    range_text = f"is always {low}" if low == high else f"ranges from {low} to {high}"
    return f"{format_text} and {range_text}" if format_text else range_text


def _describe_values(
    context: HintContext, comparison: Comparison, origins: Sequence[ColumnOrigin], source: ProbeSource, operand_sql: str
) -> str:
    """Return all values if they are few, or else those that resemble the literal, or else the most common."""
    expressions = context.database.dialect.expressions
    value_sql = expressions.build_truncated_text_sql(
        operand_sql or context.generate_sql(comparison.operand),
        Column("", "text", TypeCategory.TEXT),
        MAX_STRING_LENGTH,
    )
    head = source.derive_source(f"{value_sql} AS head", f"LIMIT {HINT_SAMPLE_ROWS}")
    rows = context.try_read_rows(head.build_select_sql("head, COUNT(*) AS n", "GROUP BY head"), head.is_large)
    if not rows:
        return ""
    is_sample = sum(int(count or 0) for _, count in rows) >= HINT_SAMPLE_ROWS
    counts = {str(value): int(count or 0) for value, count in rows if value is not None}
    if not counts:
        return "" if is_sample else "is NULL in all of them"
    values = sorted(counts, key=lambda value: (-counts[value], value))
    is_mostly_unique = 2 * len(values) > sum(counts.values())
    if len(values) <= MAX_COMPLETE_VALUES:
        verb, shown = "includes" if is_sample else "has only", values
    elif similar_values := _find_near_values(comparison, values):
        verb, shown = "has the similar", similar_values
    elif not is_mostly_unique:
        verb, shown = "is most often", values[:MAX_EXAMPLE_VALUES]
    else:
        return ""
    # Unique text may be free text, unless the table is so small that any value is unique.
    may_be_free_text = is_mostly_unique and (len(values) > MAX_COMPLETE_VALUES or max(map(len, values)) > 20)
    examined = [*shown, *values[:PRIVACY_SAMPLE_SIZE]]
    for _, table, column in origins:
        if classify_sensitivity(table, column, examined, may_be_free_text) is not Sensitivity.PUBLIC:
            return ""
    quote_literal = context.identifier_rules.quote_literal
    return f"{verb} {', '.join(quote_literal(truncate_to_length(value, MAX_VALUE_LENGTH)) for value in shown)}"


def _find_near_values(comparison: Comparison, values: Sequence[str]) -> list[str]:
    """Return the `values` that resemble the first literal of `comparison`, or else those that contain it."""
    text = (get_string_literal(comparison.values[0]) or "").strip("%")
    if not text:
        return []
    containing = [value for value in values if text.casefold() in value.casefold() and len(text) > 2]
    return find_similar_values(text, values) or containing[:MAX_EXAMPLE_VALUES]


def _describe_other_columns(
    context: HintContext, select: ResolvedSelect, comparison: Comparison, source: ProbeSource
) -> Probing[str]:
    """Return text such as `'Fresno' is in s.county (12 rows)` for `s.city = 'Fresno'`."""
    text = get_string_literal(comparison.values[0]) or ""
    if not isinstance(comparison.predicate, exp.EQ) or len(text) < 2 or source.is_large:
        return ""
    columns_sql = [
        f"{context.generate_sql(item.identifier)}." * bool(select.joins)
        + context.identifier_rules.quote_name(column.name)
        for item in select.sources
        if item.table and is_small_table(item.table)
        for column in item.table.columns
        if column.category is TypeCategory.TEXT and not is_sensitive_column(item.table, column)
        if not column.enum_labels or text in column.enum_labels
    ][:MAX_SEARCHED_COLUMNS]
    literal_sql = context.identifier_rules.quote_literal(text)
    counts = yield from read_counts(*(source.count_rows(f"{column_sql} = {literal_sql}") for column_sql in columns_sql))
    matches = sorted(zip(counts or (), columns_sql, strict=False), reverse=True)[:MAX_OTHER_COLUMNS]
    locations = [f"{column_sql} ({format_large_count(count, 'row')})" for count, column_sql in matches if count]
    return f"{literal_sql} is in {' and '.join(locations)}" if locations else ""
