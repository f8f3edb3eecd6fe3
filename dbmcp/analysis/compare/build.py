"""Builds a Comparison from the arguments of the `compare` tool."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from dbmcp.analysis.column_semantics.measures import has_non_measure_name
from dbmcp.analysis.compare.cube import Cube
from dbmcp.analysis.compare.cube_reader import CubeReader, LabeledCube
from dbmcp.analysis.compare.decomposition import Decomposition, decompose_value
from dbmcp.analysis.compare.dimension import Dimension
from dbmcp.analysis.compare.dimension_selection import MAX_DIMENSIONS, select_dimensions
from dbmcp.analysis.compare.explanation import build_figures, explain_change
from dbmcp.analysis.compare.queries import QueryBuilder
from dbmcp.analysis.compare.references import resolve_by_item
from dbmcp.analysis.compare.scope import CompareRequest, Scope, resolve_scope
from dbmcp.analysis.timeseries.measure import Measure, resolve_measure
from dbmcp.analysis.timeseries.source import FilteredSource
from dbmcp.analysis.timeseries.sql_arguments import (
    SqlFragment,
    parse_aggregate,
    parse_by_argument,
    parse_value_argument,
)
from dbmcp.analysis.timeseries.text_numbers import list_conversion_notes
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.identifier_tokens import has_word, split_identifier
from dbmcp.model.comparison import Comparison, Explanation, Figures
from dbmcp.worker import run_in_worker

LENGTH_TOLERANCE = 0.005  # A leap day in a year is not worth scaling for.


async def build_comparison(database: Database, request: CompareRequest) -> Comparison:
    """Return the comparison for `request`. Raises RequestError or PolicyError if it is invalid or a query fails."""
    dialect = database.dialect
    if not (request.by or (dialect.has_cheap_reads and database.settings.sample_values)):
        reason = "With sample_values off" if dialect.has_cheap_reads else f"On {dialect.display_name}"
        raise RequestError(f"{reason}, compare does not choose the dimensions. Set by to the columns to search.")
    if len(request.by) > MAX_DIMENSIONS:
        raise RequestError(f"by takes at most {MAX_DIMENSIONS} dimensions. Leave some out.")
    scope = await resolve_scope(database, request)
    source = scope.source
    rules = (source.table, dialect.identifier_rules, dialect.guard_rules)
    value = await run_in_worker(lambda: parse_value_argument(request.value or "count(*)", *rules))
    by = await run_in_worker(lambda: [parse_by_argument(text, *rules) for text in dict.fromkeys(request.by)])
    measure = await resolve_measure(source, value)
    decomposition = await run_in_worker(lambda: decompose_value(measure.converted, dialect.guard_rules))
    comparison = Comparison(
        value.fragment.text,
        source.label,
        scope.baseline_label,
        scope.current_label,
        scope.description,
        Explanation(Figures(None, None, 0, 0)),
        dimensions=[],
        has_groups=bool(scope.groups),
        restriction=scope.restriction,
        is_split=decomposition is not None,
    )
    if decomposition is None:
        comparison.explanation = await _read_totals(scope, measure)
    else:
        decomposition = await _convert_terms_to_numbers(source, decomposition)
        await _add_explanation(comparison, scope, decomposition, await _list_dimensions(scope, value.fragment, by))
    source.notes += await list_conversion_notes(source, measure.conversions, scope.sides.either_sql)
    source.notes += await _collect_hint_notes(scope, measure, by, comparison.explanation.total)
    # The windows do not depend on the session's time zone, but the caller's SQL may.
    has_caller_sql = request.where or by or source.is_select
    dropped_prefix = None if has_caller_sql else dialect.expressions.timezone_note_prefix
    comparison.notes = [
        note for note in dict.fromkeys(source.notes) if not (dropped_prefix and note.startswith(dropped_prefix))
    ]
    return comparison


async def _collect_hint_notes(scope: Scope, measure: Measure, by: Sequence[SqlFragment], total: Figures) -> list[str]:
    by_columns = [column.name for fragment in by for column in fragment.tree.find_all(exp.Column)]
    window_sql = "" if scope.groups else scope.sides.either_sql
    notes = []
    sides = [(total.current, total.current_row_count), (total.baseline, total.baseline_row_count)]
    if not scope.groups:
        sides = [sides[0] if total.current_row_count else sides[1]]
    for where, (number, row_count) in zip(scope.groups or [scope.source.where], sides, strict=True):
        source = replace(scope.source, where=where)
        # Without a result, the hints look for the condition that matches no row.
        result_text = str(number) if row_count and number is not None else None
        notes += await source.collect_hint_notes(measure.converted, result_text, by_columns, window_sql)
    return notes


async def _read_totals(scope: Scope, measure: Measure) -> Explanation:
    sql = QueryBuilder(scope.source, scope.sides, Decomposition([])).build_side_aggregates_sql(
        f"{measure.sql}, count(*)"
    )
    rows = sorted((await scope.source.run_query(sql)).rows, key=lambda row: str(row[0]))
    baseline, current = (None if (number := measure.parse_number(row[1])) is None else float(number) for row in rows)
    baseline_rows, current_rows = (int(str(row[2])) for row in rows)
    return Explanation(Figures(baseline, current, baseline_rows, current_rows, (current or 0) - (baseline or 0)))


async def _convert_terms_to_numbers(source: FilteredSource, value: Decomposition) -> Decomposition:
    """Return `value` with each summed duration or amount of money converted, as `trend` converts its sum."""
    converted = {}
    for row_sql in {term.row_sql for term in value.terms if term.function == "sum"}:
        numeric = await source.convert_to_number(
            parse_aggregate(f"sum({row_sql})", source.database.dialect.guard_rules)
        )
        converted[row_sql] = numeric.sql.replace("sum(", "(", 1)
        source.notes += ["durations are converted to seconds"] if numeric.is_duration else []
    numerator, denominator = (
        [term._replace(row_sql=converted.get(term.row_sql, term.row_sql)) for term in terms]
        for terms in (value.numerator, value.denominator)
    )
    return Decomposition(numerator, denominator, value.scale)


async def _list_dimensions(scope: Scope, value: SqlFragment, by: Sequence[SqlFragment]) -> list[Dimension]:
    if by:
        return list(
            dict.fromkeys([dimension for item in by for dimension in await resolve_by_item(scope.source, item)])
        )
    # A column of the value, or a part of the date, would only restate the change.
    used_names = {column.name.lower() for column in value.tree.find_all(exp.Column)} | scope.group_column_names
    excluded_names = set(used_names)
    for column in scope.source.table.columns:
        is_derived = any(
            has_word(column.generation_expression, " ".join(split_identifier(name))) for name in used_names
        )
        is_date_part = not scope.groups and has_non_measure_name(column.name.removesuffix("_name"))
        if is_derived or is_date_part:
            excluded_names.add(column.name.lower())
    dimensions = await select_dimensions(scope.source, excluded_names, scope.group_column_names)
    if len(dimensions) > MAX_DIMENSIONS:
        scope.source.notes.append(
            f"{len(dimensions) - MAX_DIMENSIONS} more dimensions were left out; by selects others"
        )
    return dimensions[:MAX_DIMENSIONS]


async def _add_explanation(
    comparison: Comparison, scope: Scope, value: Decomposition, dimensions: Sequence[Dimension]
) -> None:
    source = scope.source
    comparison.is_ratio = bool(value.denominator)
    comparison.has_distinct_count = value.has_distinct_count
    if not (comparison.is_ratio or value.has_distinct_count) and abs(scope.length_ratio - 1) > LENGTH_TOLERANCE:
        comparison.baseline_scale = scope.length_ratio
    queries = QueryBuilder(source, scope.sides, value)
    reader = CubeReader(queries, comparison.baseline_scale)
    labeled = await _read_cube_or_plain_columns(reader, source, dimensions)
    comparison.dimensions = [dimension.label for dimension in reader.searched_dimensions]
    explanation = await run_in_worker(lambda: explain_change(labeled, source.database.dialect, value.scale))
    if value.has_distinct_count:
        await _replace_with_distinct_counts(explanation, queries, labeled.cube)
    comparison.explanation = explanation
    for join in {dimension.join for dimension in labeled.dimensions}:
        if join and join.is_inferred and any(f"{join.key_sql} IN (" in sql for sql in explanation.segments):
            source.notes.append(f"the key {join.key_sql} ~> {join.table_sql}.{join.target_key_sql} is inferred")


async def _read_cube_or_plain_columns(
    reader: CubeReader, source: FilteredSource, dimensions: Sequence[Dimension]
) -> LabeledCube:
    """Return the cube. If it fails, as on a malformed document, try again without JSON keys and joins."""
    plain = [dimension for dimension in dimensions if not dimension.origins or dimension.label == dimension.sql]
    try:
        return await reader.read_cube(dimensions)
    except RequestError:
        if len(plain) == len(dimensions):
            raise
    source.notes.append("JSON keys and joined tables were not searched, since reading them failed")
    return await reader.read_cube(plain)


async def _replace_with_distinct_counts(explanation: Explanation, queries: QueryBuilder, cube: Cube) -> None:
    """Replace the figures of the cube, which divides each distinct value among its rows, by true distinct counts."""
    segments = list(explanation.segments)
    remainder_sql = f"NOT coalesce({' OR '.join(segments)}, FALSE)" if segments else "1 = 1"
    result = await queries.source.run_query(queries.build_subset_totals_sql(["1 = 1", *segments, remainder_sql]))
    numbers = np.array([row[1:] for row in sorted(result.rows, key=lambda row: str(row[0]))], dtype=float)
    all_sums = list(numbers.transpose().reshape(-1, 3, 2))  # by condition, sum and side
    explanation.total, *figures, explanation.remainder = build_figures(cube, all_sums, queries.value.scale)
    explanation.segments = dict(zip(segments, figures, strict=True))
    explanation.mix_and_rate = None
