"""Maps each result column to a type category, and decodes its bytes as the mysql client would display them."""

import struct
from collections.abc import Sequence
from functools import partial

from pymysql.constants import FIELD_TYPE as TYPE

from dbmcp.engines.common.geometry import format_wkb
from dbmcp.engines.mysql.binary_rows import format_float32
from dbmcp.engines.mysql.driver import ColumnDefinition, Decoder, decode_text
from dbmcp.engines.mysql.server_info import ServerInfo
from dbmcp.engines.mysql.timezone import SessionTimeZone
from dbmcp.model.rows import Cell, ResultColumn, TypeCategory

_VECTOR_TYPE_CODE = 242
_STRING_TYPE_CODES = {
    TYPE.VARCHAR,
    TYPE.VAR_STRING,
    TYPE.STRING,
    TYPE.TINY_BLOB,
    TYPE.BLOB,
    TYPE.MEDIUM_BLOB,
    TYPE.LONG_BLOB,
}
_TYPE_CATEGORIES = {
    **dict.fromkeys((*_STRING_TYPE_CODES, TYPE.ENUM, TYPE.SET), TypeCategory.TEXT),
    **dict.fromkeys(
        (TYPE.TINY, TYPE.SHORT, TYPE.INT24, TYPE.LONG, TYPE.LONGLONG, TYPE.YEAR, TYPE.BIT), TypeCategory.INTEGER
    ),
    **dict.fromkeys((TYPE.DECIMAL, TYPE.NEWDECIMAL), TypeCategory.DECIMAL),
    **dict.fromkeys((TYPE.FLOAT, TYPE.DOUBLE), TypeCategory.FLOAT),
    **dict.fromkeys((TYPE.DATE, TYPE.NEWDATE), TypeCategory.DATE),
    TYPE.DATETIME: TypeCategory.TIMESTAMP,
    TYPE.TIMESTAMP: TypeCategory.TIMESTAMP_TZ,
    TYPE.JSON: TypeCategory.JSON,
}
# The WKT of a larger geometry would take many times its size in memory.
_MAX_GEOMETRY_BYTES = 4_000_000
_BITS_NOTE = "a computed BIT in hex is as the server sent it, perhaps as digits; add + 0 to get its number"
_AXIS_NOTE = "geometry with an SRID is shown longitude first; ST_AsText and ST_GeomFromText may put latitude first"


class ResultDecoder:
    """The ResultColumn and decoder of each column of one result, and the notes that decoding produces."""

    def __init__(self, columns: Sequence[ColumnDefinition], zone: SessionTimeZone, server: ServerInfo) -> None:
        self._zone = zone
        self._server = server
        self.notes: set[str] = set()
        self.decoders = [self._select_decoder(column) for column in columns]
        self.columns = [
            ResultColumn(
                column.name,
                TypeCategory.BYTES if decoder is bytes else _TYPE_CATEGORIES.get(column.type_code, TypeCategory.OTHER),
            )
            for column, decoder in zip(columns, self.decoders, strict=True)
        ]

    def _select_decoder(self, column: ColumnDefinition) -> Decoder:
        if column.type_code in _STRING_TYPE_CODES:
            return bytes if column.is_binary else decode_text
        if column.type_code == TYPE.BIT:
            return _decode_bits if column.is_stored else partial(self._decode_computed_bits, column.length)
        if column.type_code == TYPE.TIMESTAMP and self._zone.is_approximate:
            return self._zone.decode_timestamp
        if column.type_code == TYPE.GEOMETRY:
            return self._decode_geometry
        return _decode_vector if column.type_code == _VECTOR_TYPE_CODE else decode_text

    def _decode_computed_bits(self, bit_count: int, data: bytes) -> Cell:
        """Return a computed BIT value as a number, or as bytes with a note if it is ambiguous.

        Some functions send a BIT as binary and others as decimal digits, and the column definition does not say which.
        """
        candidates = {int(data)} if data.isdigit() else set()
        if len(data) == (bit_count + 7) // 8:
            candidates.add(int.from_bytes(data))
        match [number for number in candidates if number.bit_length() <= bit_count]:
            case [number]:
                return str(number)
        self.notes.add(_BITS_NOTE)
        return data

    def _decode_geometry(self, data: bytes) -> Cell:
        # `data` is a 4-byte SRID followed by WKB.
        if len(data) > _MAX_GEOMETRY_BYTES:
            return data
        try:
            wkt = format_wkb(data[4:])
        except struct.error, LookupError, RecursionError:
            return data
        if not (srid := int.from_bytes(data[:4], "little")):
            return wkt
        if not self._server.is_mariadb:
            self.notes.add(_AXIS_NOTE)
        return f"SRID={srid};{wkt}"


def _decode_bits(data: bytes) -> str:
    return str(int.from_bytes(data))


def _decode_vector(data: bytes) -> str:
    elements = (format_float32(data[offset : offset + 4]) for offset in range(0, len(data), 4))
    return f"[{','.join(elements)}]"
