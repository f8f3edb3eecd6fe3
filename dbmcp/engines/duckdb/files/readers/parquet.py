"""Reads a Parquet file, or the parts of a partitioned table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import duckdb

from dbmcp.engines.duckdb.files.column_types import write_typed_table
from dbmcp.engines.duckdb.files.column_types.inference import ColumnType, TextColumn
from dbmcp.engines.duckdb.files.limits import UnreadableFileError
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader
from dbmcp.engines.duckdb.files.sql_text import quote_literal, quote_literals, quote_name

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_PATH_COLUMN = "dbmcp_part_path"


def read_parquet_parts(loader: Loader, parts: Mapping[PurePosixPath, Path]) -> LoadedTable:
    """Return one table for `parts`, which maps each original path to its private copy."""
    partitions = {path: _parse_partition(original_path) for original_path, path in parts.items()}
    if len(parts) > 1 or any(partitions.values()):
        return _merge_parts(loader, parts, partitions)
    ((original_path, path),) = parts.items()
    return LoadedTable(path, _count_rows(loader, original_path, path))


def _parse_partition(path: PurePosixPath) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in path.parent.parts if "=" in name[1:])
    return {unquote(key): unquote(value) for key, value in pairs}


def _count_rows(loader: Loader, original_path: PurePosixPath, path: Path) -> int:
    try:
        sql = f"SELECT count(*) FROM read_parquet({quote_literal(path)}, hive_partitioning = false)"
        return int(loader.fetch_rows(sql)[0][0])
    except duckdb.Error as error:
        loader.check_interrupted()
        raise UnreadableFileError(
            f"{original_path.name} is incomplete, encrypted or not a Parquet file. Export it again."
        ) from error


def _merge_parts(
    loader: Loader, parts: Mapping[PurePosixPath, Path], partitions: Mapping[Path, Mapping[str, str]]
) -> LoadedTable:
    # DuckDB's own hive partitioning would read zip=01037 as a number, and the private copies have no directories.
    rows = (
        f"read_parquet([{quote_literals(partitions)}], union_by_name = true, hive_partitioning = false, "
        f"filename = '{_PATH_COLUMN}')"
    )
    try:
        stored_names = {name.lower() for name, *_ in loader.fetch_rows(f"DESCRIBE FROM {rows}")}
    except duckdb.Error:
        for original_path, path in parts.items():
            _count_rows(loader, original_path, path)  # raises an error that names the damaged part
        raise
    all_keys = dict.fromkeys(key for partition in partitions.values() for key in partition)
    keys = [key for key in all_keys if key.lower() not in stored_names]
    tuples = ", ".join(
        f"({', '.join([quote_literal(path), *(_format_value(partition.get(key)) for key in keys)])})"
        for path, partition in partitions.items()
    )
    names = [f"c{index}" for index in range(len(keys))]
    relation = f"(VALUES {tuples}) AS partitions({', '.join(['path', *names])})"

    def build_query(column_types: Sequence[ColumnType]) -> str:
        values = "".join(
            f", {column_type.build_expression(f'partitions.{name}')} AS {quote_name(key)}"
            for key, name, column_type in zip(keys, names, column_types, strict=True)
        )
        return (
            f"SELECT parts.* EXCLUDE ({_PATH_COLUMN}), typed.* EXCLUDE ({_PATH_COLUMN}) FROM {rows} AS parts "
            f"JOIN (SELECT path AS {_PATH_COLUMN}{values} FROM {relation}) AS typed USING ({_PATH_COLUMN})"
            if keys
            else f"SELECT * EXCLUDE ({_PATH_COLUMN}) FROM {rows}"
        )

    table, column_types = write_typed_table(loader, [TextColumn(name, relation) for name in names], build_query)
    notes = {key: column_type.conversion.note for key, column_type in zip(keys, column_types, strict=True)}
    return replace(
        table,
        notes=(f"Parquet parts: {len(parts)}", *table.notes),
        column_notes={key: note for key, note in notes.items() if note},
    )


def _format_value(value: str | None) -> str:
    return "NULL::VARCHAR" if value is None or value in _NULL_PARTITIONS else quote_literal(value)
