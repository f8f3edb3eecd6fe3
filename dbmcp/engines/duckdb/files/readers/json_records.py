"""Reads JSON and JSON Lines files. Nested values become structs and lists, with exact numbers."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb

from dbmcp.engines.duckdb.files import limits
from dbmcp.engines.duckdb.files.column_types import write_typed_table
from dbmcp.engines.duckdb.files.column_types.inference import CellOrigin, ColumnType, TextColumn
from dbmcp.engines.duckdb.files.encoding import convert_to_utf8
from dbmcp.engines.duckdb.files.limits import UnreadableFileError
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader
from dbmcp.engines.duckdb.files.names import assign_column_names
from dbmcp.engines.duckdb.files.sql_text import quote_literal, quote_literals, quote_name
from dbmcp.number_format import format_byte_size

# The result of json_group_structure: a type's name, the structure of a list's elements, or that of each key.
type Structure = str | list[Structure] | dict[str, Structure]
type ExpressionBuilder = Callable[[Sequence[ColumnType], str], str]

_MAX_STRUCT_FIELD_COUNT = 100  # an object with more keys is a map, and stays JSON
_MAX_STRUCT_DEPTH = 5
_MAX_WRAPPER_DEPTH = 3
# DuckDB parses a number with a fraction as a DOUBLE. One of over 15 digits is therefore put in quotes first.
_LONG_NUMBER = r"-?\d[\d.eE+-]{15,}"
_LONG_FRACTION = "|".join(rf"\d{{{length},}}\.\d{{{16 - length}}}" for length in range(1, 16))
_TEXT_BEFORE_LONG_NUMBER = r'(?:"(?:[^"\\]|\\.)*"|[^"\d-]|-I|-?\d[\d.eE+-]{0,14}[,\]}\s])*'
_EXACT_RECORD = f"""
    CASE WHEN regexp_matches(json::VARCHAR, '{_LONG_FRACTION}') THEN json_extract(regexp_replace(
        '[' || json::VARCHAR || ',1000000000000000]', '({_TEXT_BEFORE_LONG_NUMBER})({_LONG_NUMBER})', '\\1"\\2"', 'g'
    ), '$[0]') ELSE json END"""

_DATA_FRAME_ROWS = """(
    SELECT json_group_object(name, cell) AS record FROM (
        SELECT name, unnest(cells) AS cell, generate_subscripts(cells, 1) AS row_number FROM (
            SELECT unnest(json_keys(record)) AS name, json_extract(unnest(json_extract(record, '$.*')), '$.*') AS cells
            FROM {records}
        )
    ) GROUP BY row_number ORDER BY row_number
)"""


def read_json_file(loader: Loader, path: Path, is_json_lines: bool) -> dict[str, LoadedTable]:
    """Return the table by the key ``. If one object wraps arrays of records, return each by its key."""
    path, notes = convert_to_utf8(loader, path)
    may_be_wrapper = not is_json_lines and _starts_with_object(path)
    max_bytes = limits.MAX_JSON_WRAPPER_BYTES if may_be_wrapper else limits.MAX_ROW_BYTES
    object_bytes = min(path.stat().st_size + 1024, max_bytes)  # DuckDB allocates buffers of twice this size
    documents = (
        f"read_json_objects({quote_literal(path)}, format = 'auto', compression = 'uncompressed', "
        f"hive_partitioning = false, maximum_object_size = {object_bytes})"
    )
    try:
        ((structure_text, count),) = loader.fetch_rows(f"SELECT json_group_structure(json), count(*) FROM {documents}")
    except duckdb.InvalidInputException as error:
        raise _translate_error(error, max_bytes) from error
    if not count:
        raise UnreadableFileError("it has no records. Export it again, or remove it.")
    structure: Structure = json.loads(structure_text)
    records = f"(SELECT {_EXACT_RECORD} AS record FROM {documents})"
    is_one_object = may_be_wrapper and count == 1
    if is_one_object and isinstance(structure, dict) and structure and all(map(_is_series, structure.values())):
        return {"": _write_data_frame(loader, documents, list(structure), notes)}
    arrays = dict(_find_record_arrays(structure, ())) if is_one_object else {}
    if not arrays:
        return {"": _write_records(loader, records, structure, notes)}
    tables = {}
    for keys, element in arrays.items():
        elements = f"json_extract(json_extract(record, {quote_literal(_build_pointer(keys))}), '$[*]')"
        note = f"the records under {quote_literal('.'.join(keys))}; keys outside of arrays of records are not read"
        relation = f"(SELECT unnest({elements}) AS record FROM {records})"
        tables[".".join(keys)] = _write_records(loader, relation, element, (*notes, note))
    return tables


def _is_series(structure: Structure) -> bool:
    """Return whether `structure` is an object with the keys 0, 1, 2, …. Any other keys would be data."""
    return isinstance(structure, dict) and list(structure) == [str(index) for index in range(len(structure) or 1)]


def _write_data_frame(loader: Loader, documents: str, keys: Sequence[str], notes: tuple[str, ...]) -> LoadedTable:
    """Write the rows of an object of columns, as pandas saves it by default: {"a": {"0": 1, "1": 2}, "b": …}."""
    # The structure is that of the original text, in which long numbers are not yet strings.
    rows = _DATA_FRAME_ROWS.format(records=f"(SELECT json AS record FROM {documents})")
    ((structure_text,),) = loader.fetch_rows(f"SELECT json_group_structure(record) FROM {rows}")
    structure = json.loads(structure_text)
    exact_rows = _DATA_FRAME_ROWS.format(records=f"(SELECT {_EXACT_RECORD} AS record FROM {documents})")
    return _write_records(loader, exact_rows, {key: structure[key] for key in keys}, notes)


def _translate_error(error: duckdb.Error, max_bytes: int) -> UnreadableFileError:
    if "maximum_object_size" in str(error):
        return UnreadableFileError(
            f"one JSON value is larger than the limit of {format_byte_size(max_bytes)}. Save one record per line."
        )
    # DuckDB's position is one too high.
    position = re.search(r"in (line|record)\S* (\d+)", str(error))
    location = f" near {position[1]} {max(1, int(position[2]) - 1)}" if position else ""
    return UnreadableFileError(f"it is not valid JSON{location}. Correct it.")


def _starts_with_object(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4096).lstrip().startswith(b"{")


def _find_record_arrays(structure: Structure, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Structure]]:
    if isinstance(structure, list) and isinstance(structure[0], dict):
        yield keys, structure[0]
    elif isinstance(structure, dict) and len(keys) < _MAX_WRAPPER_DEPTH and len(structure) <= _MAX_STRUCT_FIELD_COUNT:
        for key, child in structure.items():
            yield from _find_record_arrays(child, (*keys, key))


def _build_pointer(keys: Sequence[str]) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _write_records(loader: Loader, records: str, structure: Structure, notes: tuple[str, ...]) -> LoadedTable:
    if isinstance(structure, dict):
        limits.check_column_count(len(structure))
        fields, pointers = structure, [_build_pointer([key]) for key in structure]
    else:
        fields, pointers = {"value": structure}, ["$"]
    names = assign_column_names(list(fields))
    structures = [_simplify_structure(child, depth=0) for child in fields.values()]
    cells = ", ".join(
        f"{_build_cell(f'texts[{index + 1}]', child)} AS c{index}" for index, child in enumerate(structures)
    )
    texts = f"SELECT json_extract_string(record, [{quote_literals(pointers)}]) AS texts FROM {records}"
    # The cells are stored, since each nested value is sampled separately.
    cells_path, _ = loader.write_parquet(f"SELECT {cells} FROM ({texts})")
    relation = f"read_parquet({quote_literal(cells_path)}, hive_partitioning = false)"

    leaves: list[TextColumn] = []
    builders, leaf_ranges = [], []
    for index, child in enumerate(structures):
        start = len(leaves)
        builders.append(_collect_leaves(child, f"c{index}", relation, leaves))
        leaf_ranges.append(range(start, len(leaves)))

    def build_query(column_types: Sequence[ColumnType]) -> str:
        selected = (
            f"{build_expression(column_types, f'cells.c{index}')} AS {quote_name(name)}"
            for index, (name, build_expression) in enumerate(zip(names, builders, strict=True))
        )
        return f"SELECT {', '.join(selected)} FROM {relation} AS cells"

    table, column_types = write_typed_table(loader, leaves, build_query)
    column_notes = {
        name: "; ".join(sorted(leaf_notes))
        for name, indexes in zip(names, leaf_ranges, strict=True)
        if (leaf_notes := {column_types[index].conversion.note for index in indexes} - {""})
    }
    return replace(table, notes=notes + table.notes, column_notes=column_notes)


def _simplify_structure(structure: Structure, depth: int) -> Structure:
    """Return `structure` with `OBJECT` in place of each value that cannot be a struct or a list."""
    if isinstance(structure, str):
        return structure
    if depth == _MAX_STRUCT_DEPTH:
        return "OBJECT"
    if isinstance(structure, list):
        return [_simplify_structure(structure[0], depth + 1)]
    if len(structure) > _MAX_STRUCT_FIELD_COUNT or assign_column_names(list(structure)) != list(structure):
        return "OBJECT"
    return {key: _simplify_structure(child, depth + 1) for key, child in structure.items()}


def _build_cell(text: str, structure: Structure) -> str:
    """Return the SQL that parses the JSON `text` into lists and structs whose leaves are text."""
    if isinstance(structure, str):
        return text
    return f"json_transform({text}, {quote_literal(json.dumps(_replace_leaves(structure)))})"


def _replace_leaves(structure: Structure) -> Structure:
    if isinstance(structure, str):
        return "VARCHAR"
    if isinstance(structure, list):
        return [_replace_leaves(structure[0])]
    return {key: _replace_leaves(child) for key, child in structure.items()}


def _collect_leaves(structure: Structure, value: str, relation: str, leaves: list[TextColumn]) -> ExpressionBuilder:
    """Append the scalars in `value`, an expression on `relation`, to `leaves`. Return a builder of its conversion."""
    if structure == "OBJECT":
        return lambda _, cell: f"CAST({cell} AS JSON)"
    index = len(leaves)
    if isinstance(structure, str):
        leaves.append(TextColumn(value, relation, CellOrigin.STRING if structure == "VARCHAR" else CellOrigin.NUMBER))
        return lambda column_types, cell: column_types[index].build_expression(cell)
    if isinstance(structure, list):
        elements = f"(SELECT unnest({value}) AS element FROM {relation})"
        build_element = _collect_leaves(structure[0], "element", elements, leaves)
        return lambda column_types, cell: f"list_transform({cell}, lambda item: {build_element(column_types, 'item')})"
    builders = {
        key: _collect_leaves(child, f"{value}[{quote_literal(key)}]", relation, leaves)
        for key, child in structure.items()
    }

    def build_struct(column_types: Sequence[ColumnType], cell: str) -> str:
        fields = ", ".join(
            f"{quote_literal(key)}: {build_field(column_types, f'{cell}[{quote_literal(key)}]')}"
            for key, build_field in builders.items()
        )
        return f"CASE WHEN {cell} IS NOT NULL THEN {{{fields}}} END"

    return build_struct
