"""PostgreSQL's data types, and the conversion of result rows from the server's text format to cells."""

import json
import re
import struct
from collections.abc import Callable, Iterable
from typing import Any

from dbmcp.model.rows import Cell, ResultColumn, Row, TypeCategory
lazy from dbmcp.engines.common.geometry import format_wkb
lazy from dbmcp.engines.postgres import driver

FIRST_USER_OID = 16384  # built-in objects have lower OIDs

_TYPE_CATEGORIES_BY_OID = {
    16: TypeCategory.BOOLEAN,
    17: TypeCategory.BYTES,
    **dict.fromkeys((18, 19, 25, 1042, 1043), TypeCategory.TEXT),  # "char", name, text, bpchar, varchar
    **dict.fromkeys((20, 21, 23, 26), TypeCategory.INTEGER),  # int8, int2, int4, oid
    **dict.fromkeys((114, 3802), TypeCategory.JSON),  # json, jsonb
    **dict.fromkeys((700, 701), TypeCategory.FLOAT),  # float4, float8
    1082: TypeCategory.DATE,
    1114: TypeCategory.TIMESTAMP,
    1184: TypeCategory.TIMESTAMP_TZ,
    1700: TypeCategory.DECIMAL,
}
_SHORT_TYPE_NAMES = {
    "integer": "int",
    "boolean": "bool",
    "double precision": "float8",
    "character varying": "varchar",
    "character": "char",
    "bit varying": "varbit",
    "timestamp without time zone": "timestamp",
    "timestamp with time zone": "timestamptz",
    "time without time zone": "time",
    "time with time zone": "timetz",
}
_LONG_TYPE_NAME = re.compile(r"([a-z ]+)(\(\d+\))?([a-z ]*)(\[\])?")
_JSON_ESCAPE = re.compile(r"\\.")
_AFTER_COLUMN_NAME = struct.Struct("!6xI8x")  # the rest of a RowDescription field, skipping all but the type OID


def get_type_category(type_oid: int) -> TypeCategory:
    """Return the category of `type_oid`.

    A user-defined type is TEXT: results report a domain as its base type, so it is usually an enum or citext.
    """
    return _TYPE_CATEGORIES_BY_OID.get(type_oid, TypeCategory.OTHER if type_oid < FIRST_USER_OID else TypeCategory.TEXT)


def abbreviate_type_name(type_name: str) -> str:
    """Return the short form of a format_type() name: `timestamp(3) with time zone[]` becomes `timestamptz(3)[]`."""
    match = _LONG_TYPE_NAME.fullmatch(type_name)
    if not match:
        return type_name
    prefix, modifier, suffix, array_brackets = match.groups("")
    short_name = _SHORT_TYPE_NAMES.get(prefix + suffix)
    return short_name + modifier + array_brackets if short_name else type_name


class ResultDecoder:
    """Decodes RowDescription and DataRow messages into columns and rows."""

    def __init__(self, is_sql_ascii: bool) -> None:
        """A SQL_ASCII database stores any bytes, so its text need not be valid UTF-8."""
        self.geometry_oids: frozenset[int] = frozenset()
        self._is_sql_ascii = is_sql_ascii
        self._row_decoder = driver.RowDecoder(as_bytes=is_sql_ascii)
        self._converters: list[Callable[[str], Cell] | None] = []

    def decode_row_description(self, body: bytes) -> list[ResultColumn]:
        """Start a new result, and return the columns in its RowDescription `body`."""
        columns = _parse_row_description(body)
        self._converters = [self._get_converter(type_oid) for _, type_oid in columns]
        return [ResultColumn(name, get_type_category(type_oid)) for name, type_oid in columns]

    def decode_data_rows(self, data_rows: bytes) -> Iterable[Row]:
        """Return the rows in consecutive DataRow messages, with bytea as bytes and geometry as WKT."""
        rows: Iterable[Row] = self._row_decoder.decode_rows(data_rows, len(self._converters))
        if self._is_sql_ascii:
            rows = (tuple(map(_decode_nullable_text, row)) for row in rows)
        if any(self._converters):
            rows = (tuple(map(_convert_cell, row, self._converters, strict=True)) for row in rows)
        return rows

    def _get_converter(self, type_oid: int) -> Callable[[str], Cell] | None:
        if type_oid in self.geometry_oids:
            return _convert_geometry
        return _convert_bytea if get_type_category(type_oid) is TypeCategory.BYTES else None


def parse_server_json(text: str) -> Any:
    r"""Parse JSON from the server, in which an invalid byte has become `\xe9`, an escape that JSON lacks."""
    return json.loads(_JSON_ESCAPE.sub(lambda escape: r"\\x" if escape[0] == r"\x" else escape[0], text))


def decode_text(data: bytes) -> str:
    """Return `data` decoded as UTF-8, with each invalid byte as a backslash escape."""
    return data.decode(errors="backslashreplace")


def _parse_row_description(body: bytes) -> list[tuple[str, int]]:
    """Return each column's name and type OID."""
    columns = []
    start = 2  # after the column count
    while start < len(body):
        end = body.index(0, start)
        (type_oid,) = _AFTER_COLUMN_NAME.unpack_from(body, end + 1)
        columns.append((decode_text(body[start:end]), type_oid))
        start = end + 1 + _AFTER_COLUMN_NAME.size
    return columns


def _decode_nullable_text(data: Any) -> str | None:
    return None if data is None else decode_text(data)


def _convert_cell(text: Any, convert: Callable[[str], Cell] | None) -> Cell:
    return convert(text) if convert and text else text


def _convert_bytea(text: str) -> bytes:
    return bytes.fromhex(text[2:])


def _convert_geometry(text: str) -> str:
    return format_wkb(bytes.fromhex(text))
