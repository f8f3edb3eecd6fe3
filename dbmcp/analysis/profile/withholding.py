"""Removes sensitive values from a profile, and the figures that would reveal them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dbmcp.analysis.column_semantics.inference import (
    MAX_SENSITIVITY_VALUE_LENGTH,
    MAX_SENSITIVITY_VALUES,
    infer_column_semantics,
)
from dbmcp.analysis.column_semantics.sensitivity import can_list_json_keys, classify_sensitivity
from dbmcp.analysis.profile.source import ProfileSource
from dbmcp.analysis.table_samples import read_table_samples
from dbmcp.model.catalog import Column, Table, TableKind, TableName
from dbmcp.model.cells import format_cell
from dbmcp.model.profile import ColumnProfile
from dbmcp.model.rows import Cell
from dbmcp.model.semantics import Sensitivity
lazy from dbmcp.analysis.column_lineage import ColumnLineage, trace_through_views

type _StoredValues = Mapping[TableName, Mapping[str, Sequence[Cell]]]  # by table and column name


class _Origins(NamedTuple):
    """The catalog columns that a profiled column derives from."""

    columns: list[tuple[Table, Column]]
    is_copy: bool


async def withhold_sensitive_values(
    source: ProfileSource, profiles: Sequence[ColumnProfile], is_explicitly_requested: bool
) -> None:
    """Clear the sensitive values in `profiles`.

    Personal data is shown if the column is explicitly requested. Secrets never are, because callers also request
    columns just to make the call faster.
    """
    all_origins = await _trace_origins(source, profiles)
    stored_values = await _read_stored_values(source, all_origins)
    for profile, origins in zip(profiles, all_origins, strict=True):
        if profile.column.is_masked:  # The range and length of pseudonyms mean nothing, but their frequencies do.
            profile.min_value, profile.max_value, profile.length_range = None, None, None
            continue
        ratings = _classify_column(source, profile, origins, stored_values)
        profile.is_secret = Sensitivity.SECRET in ratings
        profile.is_withheld = Sensitivity.PRIVATE in ratings and not (profile.is_secret or is_explicitly_requested)
        if profile.is_secret or profile.is_withheld:
            profile.min_value, profile.max_value, profile.most_common_values = None, None, []
            profile.number_distribution, profile.time_distribution = None, None
            profile.boolean_counts.clear()
            profile.distribution_error = ""  # It may quote a value.
        # The length range of one or two values is the length of each.
        if profile.is_secret or (profile.is_withheld and profile.distinct_count <= 2):
            profile.length_range = None
        if profile.is_secret:
            profile.placeholder_counts.clear()
        has_confidential_keys = not all(can_list_json_keys(table, column) for table, column in origins.columns)
        # An expression can extract an object whose keys are private, as `details -> 'allergies'` does.
        if profile.is_secret or has_confidential_keys or (profile.is_withheld and not origins.is_copy):
            profile.semantics = replace(profile.semantics, json_paths=())


async def _trace_origins(source: ProfileSource, profiles: Sequence[ColumnProfile]) -> list[_Origins]:
    """Return the origins of each of `profiles`, through the SELECT and through views."""
    if source.table.kind is TableKind.TABLE and not source.rows.is_select:
        return [_Origins([(source.table, profile.column)], is_copy=True) for profile in profiles]
    lineages = [
        source.lineages.get(profile.column.name)
        or ColumnLineage(frozenset({(source.table.name, profile.column)}), is_copy=True)
        for profile in profiles
    ]
    return [
        _Origins([(table, column) for table, column in origins if not column.is_masked], is_copy)
        for origins, is_copy in await trace_through_views(source.database, source.catalog, lineages)
    ]


async def _read_stored_values(source: ProfileSource, all_origins: Sequence[_Origins]) -> _StoredValues:
    """Return the sampled values of the visible origin tables, or {} if the profile is of a whole table."""
    if source.table.kind is TableKind.TABLE and not (source.rows.is_select or source.where_sql):
        return {}
    tables = {table.name: table for origins in all_origins for table, _ in origins.columns}
    visible_tables = [table for name, table in tables.items() if name in source.catalog.tables]
    samples = await read_table_samples(source.database, visible_tables)
    return {name: sample.decode_columns() for name, sample in samples.items()}


def _classify_column(
    source: ProfileSource, profile: ColumnProfile, origins: _Origins, stored_values: _StoredValues
) -> set[Sensitivity]:
    """Return the ratings of the values, under the column's own name and the name of each column that they come from."""
    values = _list_shown_values(profile)
    if not (values or profile.semantics.json_paths):
        return set()
    is_converted = bool(profile.number_distribution or profile.time_distribution)
    is_mostly_unique = 2 * profile.distinct_count > profile.non_null_count and not is_converted
    ratings = {classify_sensitivity(source.table, profile.column, values, is_mostly_unique)}
    for table, column in origins.columns:
        cells = stored_values.get(table.name, {}).get(column.name, ())
        if not origins.is_copy:
            # An expression can disguise a value, as `substr(token, 4)` does, so only the stored values are rated.
            ratings.add(infer_column_semantics(table, column, cells).sensitivity)
            continue
        ratings.add(classify_sensitivity(table, column, values))
        # A filter can select the few values of a sensitive column that look harmless.
        if common_values := _list_common_values(cells):
            ratings.add(classify_sensitivity(table, column, common_values))
    if times := profile.time_distribution:  # Only the converted times can show that they are birth dates.
        dates = [times.minimum.date().isoformat(), times.maximum.date().isoformat()]
        for table, column in [(source.table, profile.column), *(origins.columns if origins.is_copy else [])]:
            ratings.add(classify_sensitivity(table, column, dates))
    return ratings


def _list_common_values(cells: Sequence[Cell]) -> list[str]:
    counts = Counter(format_cell(cell)[:MAX_SENSITIVITY_VALUE_LENGTH] for cell in cells if cell is not None)
    return [value for value, _ in counts.most_common(MAX_SENSITIVITY_VALUES)]


def _list_shown_values(profile: ColumnProfile) -> set[str]:
    cells = [profile.min_value, profile.max_value, *(cell for cell, _ in profile.most_common_values)]
    return {format_cell(cell) for cell in cells if cell is not None}
