"""Builds a profile: chooses the columns and the rows, and runs each step on them."""

import math
from collections.abc import Sequence
from contextlib import suppress

from dbmcp.analysis import sampling
from dbmcp.analysis.name_resolution import resolve_column
from dbmcp.analysis.profile.column_reader import ColumnReader
from dbmcp.analysis.profile.duplicate_rows import count_duplicate_rows
from dbmcp.analysis.profile.semantics import read_semantics
from dbmcp.analysis.profile.source import ProfileSource, resolve_profile_source
from dbmcp.analysis.profile.withholding import withhold_sensitive_values
from dbmcp.database import Database
from dbmcp.deadline import get_remaining_seconds
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.catalog import Column
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.profile import ColumnProfile, TableProfile

MAX_BATCH_COLUMNS = 40
MIN_LINE_BYTES = 25  # minimum reply size of one column's line
MAX_RETRIES = 2  # after a concurrent change to the table's columns


async def build_profile(
    database: Database, table_or_select: str, column_names: Sequence[str], where: str | None = None
) -> TableProfile:
    """Return the profile of `column_names`, or of all columns if it is empty, in the rows that match `where`.

    Retries if a read fails because the table's columns changed during the call. Raises RequestError or PolicyError if
    an argument is invalid or the table is unreadable.
    """
    source = await resolve_profile_source(database, await database.get_catalog(), table_or_select, where)
    for _ in range(MAX_RETRIES):
        outcome: TableProfile | RequestError
        try:
            outcome = await _read_profile(source, column_names)
            if not any(column.read_error for column in outcome.columns):
                return outcome
        except RequestError as error:
            outcome = error
        catalog = await database.get_catalog(max_age=-math.inf)  # newer than any read of this call
        previous_columns = source.table.columns
        source = await resolve_profile_source(database, catalog, table_or_select, where)
        if source.table.columns == previous_columns:
            if isinstance(outcome, RequestError):
                raise outcome
            return outcome
    return await _read_profile(source, column_names)


async def _read_profile(source: ProfileSource, column_names: Sequence[str]) -> TableProfile:
    database, catalog, table = source.database, source.catalog, source.table
    columns = list(dict.fromkeys(resolve_column(catalog, table, text) for text in column_names)) or table.columns
    profiles = [ColumnProfile(_format_column_name(catalog.identifier_rules, column), column) for column in columns]
    fitting_profiles = profiles[: database.settings.max_bytes // MIN_LINE_BYTES]
    batches = [
        fitting_profiles[start : start + MAX_BATCH_COLUMNS]
        for start in range(0, len(fitting_profiles), MAX_BATCH_COLUMNS)
    ]
    max_full_scan_rows = max(
        sampling.PROFILE_FULL_SCAN_CELLS // len(fitting_profiles), sampling.PROFILE_MIN_FULL_SCAN_ROWS
    )
    max_full_scan_rows = min(max_full_scan_rows, sampling.PROFILE_MAX_FULL_SCAN_ROWS)
    seconds_at_batch_start = get_remaining_seconds()

    reader, row_estimate = await _read_first_batch(source, batches[0], max_full_scan_rows)
    row_count = reader.row_count

    completed: list[ColumnProfile] = []
    for batch in batches:
        if completed:
            # Stop unless the remaining time is at least three times the duration of the previous batch.
            if get_remaining_seconds() < 3 * (seconds_at_batch_start - get_remaining_seconds()):
                break
            seconds_at_batch_start = get_remaining_seconds()
            await reader.read_column_statistics(batch)
        await read_semantics(source, reader, batch)
        await reader.read_distributions(batch)
        await reader.read_common_values(batch)
        completed += batch
    await withhold_sensitive_values(source, completed, is_explicitly_requested=bool(column_names))

    notes = list(reader.notes)
    if table.has_row_security:
        notes.append("row security applies, so other rows may exist")
    duplicate_row_count = await count_duplicate_rows(source, reader, completed) if columns == table.columns else 0
    if duplicate_row_count is None:
        notes.append("whole rows could not be compared, so duplicates were not counted")
    is_uniform_sample = reader.from_sql != source.from_sql
    return TableProfile(
        table=catalog.identifier_rules.quote_line_label(source.rows.label),
        is_filtered=bool(source.where_sql),
        row_count=row_count,
        row_estimate=row_estimate if (row_estimate or 0) > row_count else None,
        is_full_scan=not is_uniform_sample and row_count <= max_full_scan_rows,
        is_uniform_sample=is_uniform_sample,
        has_exact_distinct_count=database.dialect.expressions.has_exact_distinct_count,
        duplicate_row_count=duplicate_row_count or 0,
        may_have_hidden_columns=database.has_hide_policy and not source.rows.is_select,
        columns=completed,
        skipped_columns=[profile.name for profile in profiles[len(completed) :]],
        notes=notes,
    )


async def _read_first_batch(
    source: ProfileSource, batch: Sequence[ColumnProfile], max_full_scan_rows: int
) -> tuple[ColumnReader, int | None]:
    """Choose the rows to read by reading `batch` from them. Return their reader and the estimated total row count."""
    database, supports_ctes = source.database, source.catalog.supports_ctes
    sample_rows = min(max_full_scan_rows // 2, sampling.PROFILE_SAMPLE_ROWS)
    async for sample in source.iter_samples(sample_rows, max_full_scan_rows):
        reader = ColumnReader(database, sample.from_sql, 2 * sample_rows, supports_ctes)
        with suppress(RequestError, PolicyError):  # The sample may depend on an unreadable column.
            await reader.read_column_statistics(batch)
        # A row count far from `sample_rows` means that the keys are clustered, or that the estimate is stale.
        if sample_rows / 10 < reader.row_count < reader.max_rows:
            return reader, sample.row_estimate
    reader = ColumnReader(database, source.from_sql, max_full_scan_rows + 1, supports_ctes)
    await reader.read_column_statistics(batch)
    return reader, None if source.where_sql else source.table.row_estimate


def _format_column_name(identifier_rules: IdentifierRules, column: Column) -> str:
    name = identifier_rules.quote_name(column.name)
    return name if column.type else identifier_rules.quote_line_label(name)
