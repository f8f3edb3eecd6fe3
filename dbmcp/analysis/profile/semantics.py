"""Gets the semantics of the profiled columns, from the rows that the profile describes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dbmcp.analysis.column_semantics import get_column_semantics, read_expression_semantics
from dbmcp.analysis.column_semantics.inference import infer_column_semantics
from dbmcp.analysis.column_semantics.json_paths import MIN_OBJECTS_FOR_FREQUENCY
from dbmcp.analysis.failure_isolation import BisectingReader
from dbmcp.analysis.profile.column_reader import ColumnBatch, ColumnReader
from dbmcp.analysis.profile.source import ProfileSource
from dbmcp.analysis.sampling import TABLE_SAMPLE_CELLS, TABLE_SAMPLE_COLUMNS, TABLE_SAMPLE_ROWS, build_sample_subquery
from dbmcp.analysis.table_samples import get_cached_sample, read_table_samples
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.catalog import Column, Table
from dbmcp.model.profile import ColumnProfile
from dbmcp.model.rows import TEMPORAL_CATEGORIES, TypeCategory
from dbmcp.model.semantics import ColumnRole, ColumnSemantics, SemanticType
from dbmcp.model.time_format import TimeEncoding

SAMPLE_TIMEOUT_SECONDS = 2.0
MIN_DENSE_FRACTION = 0.5  # In a column with fewer values, they may all lie outside the sampled rows.


async def read_semantics(source: ProfileSource, reader: ColumnReader, batch: ColumnBatch) -> None:
    """Set `semantics` of each profile in `batch` that has values. Call `read_column_statistics` first."""
    database, table = source.database, source.table
    profiles = [profile for profile in batch if profile.non_null_count and not profile.read_error]
    profiles = [profile for profile in profiles if not profile.column.is_masked]
    origins = {profile.name: origin for profile in profiles if (origin := _get_copied_column(source, profile.column))}
    origin_tables = {origin_table.name: origin_table for origin_table, _ in origins.values()}
    tables = list(origin_tables.values())
    # An UPDATE may have changed a format without changing the row count, so the cached samples are read again.
    await read_table_samples(database, tables, SAMPLE_TIMEOUT_SECONDS, refreshed_cells=len(tables) * TABLE_SAMPLE_CELLS)
    semantics_by_table = await get_column_semantics(database, tables)

    async def read_own_semantics(unread: Sequence[ColumnProfile]) -> None:
        columns_by_sql = {profile.name: profile.column for profile in unread}
        semantics = await read_expression_semantics(database, table, reader.from_sql, columns_by_sql)
        for profile in unread:
            profile.semantics = semantics[profile.column.name]

    def use_declared_semantics(profile: ColumnProfile, _error: RequestError | PolicyError) -> None:
        profile.semantics = infer_column_semantics(table, profile.column)

    # Some rows of a table may have a meaning of their own, as in `WHERE key = 'price'`.
    is_whole_table = not (source.rows.is_select or source.where_sql)
    has_complete_sample = len(table.columns) <= TABLE_SAMPLE_COLUMNS and get_cached_sample(database, table) is not None
    uses_table_sample = is_whole_table and has_complete_sample
    if not uses_table_sample:
        await BisectingReader(read_own_semantics, use_declared_semantics).read_batch(profiles)
    for profile in profiles:
        if uses_table_sample:
            profile.semantics = semantics_by_table[table.name][profile.column.name]
        elif profile.name in origins:
            origin_table, origin_column = origins[profile.name]
            inherited = semantics_by_table[origin_table.name][origin_column.name]
            profile.semantics = _merge_semantics(profile.semantics, inherited)
            if inherited.has_more_json_paths and profile.distinct_count < MIN_OBJECTS_FOR_FREQUENCY:
                # So few documents cannot show which keys are data, but the whole column can.
                paths = tuple(path for path in profile.semantics.json_paths if path in inherited.json_paths)
                profile.semantics = replace(profile.semantics, json_paths=paths, has_more_json_paths=True)
        if _needs_larger_sample(profile, reader.row_count):
            with suppress(RequestError, PolicyError):
                profile.semantics = await _read_distinct_value_semantics(source, reader, profile)
        if not database.settings.sample_values:  # Keys are stored values, and are listed even for private columns.
            profile.semantics = replace(profile.semantics, json_paths=())
        profile.semantics = _adjust_to_stored_types(profile)


def _needs_larger_sample(profile: ColumnProfile, row_count: int) -> bool:
    """Return whether the sample left the format ambiguous, or may have missed the values of a mostly empty column."""
    if row_count <= TABLE_SAMPLE_ROWS:
        return False
    if storage_format := profile.semantics.time_format or profile.semantics.number_format:
        return storage_format.is_ambiguous
    value_count = profile.non_null_count - profile.empty_count
    is_text = profile.column.category in (TypeCategory.TEXT, TypeCategory.JSON)
    is_undetected = profile.semantics.role is ColumnRole.UNKNOWN and not profile.semantics.json_paths
    return is_text and is_undetected and 0 < value_count < MIN_DENSE_FRACTION * row_count


async def _read_distinct_value_semantics(
    source: ProfileSource, reader: ColumnReader, profile: ColumnProfile
) -> ColumnSemantics:
    rows_sql = build_sample_subquery(profile.name, reader.from_sql, reader.max_rows, "sample_rows")
    value_sql = source.database.dialect.expressions.build_groupable_value_sql(profile.name, profile.column)
    from_sql = f"(SELECT DISTINCT {value_sql} AS v FROM {rows_sql}) distinct_values"
    column = profile.column
    if column.category is TypeCategory.JSON:  # `value_sql` is text, which cannot be converted like JSON again.
        column = column._replace(category=TypeCategory.TEXT)
    return (await read_expression_semantics(source.database, source.table, from_sql, {"v": column}))[column.name]


def _get_copied_column(source: ProfileSource, column: Column) -> tuple[Table, Column] | None:
    """Return the catalog column whose values `column` has, or None if it is computed."""
    if not source.rows.is_select:
        return source.table, column
    lineage = source.lineages[column.name]
    if not lineage.is_copy:
        return None
    ((table_name, origin),) = lineage.origins
    return source.catalog.tables[table_name], origin


def _merge_semantics(own: ColumnSemantics, inherited: ColumnSemantics) -> ColumnSemantics:
    """Return `own`, the semantics of the selected rows, corrected by the evidence of the whole column."""
    is_number_key = inherited.semantic_type is SemanticType.NUMBER and inherited.role is ColumnRole.IDENTIFIER
    is_same_type = own.semantic_type is inherited.semantic_type
    own_format = own.time_format or own.number_format
    if is_same_type and own_format and own_format.is_ambiguous:
        return replace(
            own,
            time_format=inherited.time_format or own.time_format,
            number_format=inherited.number_format or own.number_format,
        )
    # The selected postal codes may happen to have no leading zero.
    if is_number_key or (own.number_format and inherited.role is ColumnRole.IDENTIFIER):
        return replace(own, semantic_type=inherited.semantic_type, role=inherited.role, number_format=None)
    return own


def _adjust_to_stored_types(profile: ColumnProfile) -> ColumnSemantics:
    """Remove a format that needs no conversion, because the stored values already sort in their true order."""
    semantics = profile.semantics
    if semantics.time_format:
        is_declared_iso = (
            semantics.time_format.encoding is TimeEncoding.ISO and profile.column.category in TEMPORAL_CATEGORIES
        )
        is_uniform = not (semantics.time_format.alternatives or any(semantics.placeholders))
        is_sorted = is_uniform and (is_declared_iso or semantics.time_format.resolution == "year")
        if is_sorted or semantics.time_format.encoding is TimeEncoding.NATIVE:
            return replace(semantics, time_format=None)
    elif semantics.number_format and set(profile.stored_types) <= {"integer", "real"}:
        return replace(semantics, number_format=None)
    return semantics
