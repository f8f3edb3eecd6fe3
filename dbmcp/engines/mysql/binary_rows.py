"""Decodes rows of the binary protocol into the text that the text protocol would send.

The text protocol rounds a FLOAT to six digits, so that 1234567 arrives as 1234570. Only the binary protocol sends the
exact value.
"""

import struct
from collections.abc import Iterator, Sequence
from decimal import Decimal

from pymysql.constants import FIELD_TYPE as TYPE
from pymysql.constants import FLAG

from dbmcp.engines.mysql.driver import ColumnDefinition, Decoder, decode_text, find_cell_bounds
from dbmcp.model.rows import Cell

_UNFIXED_DECIMALS = 31  # `ColumnDefinition.decimals` of a column that has no fixed number of decimals
_NUMBER_SIZES = {
    TYPE.TINY: 1,
    TYPE.SHORT: 2,
    TYPE.YEAR: 2,
    TYPE.INT24: 4,
    TYPE.LONG: 4,
    TYPE.LONGLONG: 8,
    TYPE.FLOAT: 4,
    TYPE.DOUBLE: 8,
}
_DATE_TYPES = {TYPE.DATE, TYPE.NEWDATE, TYPE.DATETIME, TYPE.TIMESTAMP}


def is_rounded_in_text_protocol(column: ColumnDefinition) -> bool:
    """Return whether `column` is a plain FLOAT. FLOAT(M, D) is not rounded: it is sent with all D decimals."""
    return column.type_code == TYPE.FLOAT and column.decimals >= _UNFIXED_DECIMALS


def decode_binary_row(
    packet: bytes | memoryview, columns: Sequence[ColumnDefinition], decoders: Sequence[Decoder]
) -> list[Cell]:
    """Return the cells of the binary row `packet`, each converted by its column's decoder."""
    row: list[Cell] = []
    for cell, decode in zip(_iter_cells_as_text(packet, columns), decoders, strict=True):
        if cell is None:
            row.append(None)
        elif decode is decode_text:
            row.append(decode_text(cell))  # It accepts a memoryview, which avoids a copy.
        else:
            row.append(decode(bytes(cell)))
    return row


def format_float32(data: bytes) -> str:
    """Return the shortest decimal string that converts back to the 32-bit float in `data`."""
    (number,) = struct.unpack("<f", data)
    for digit_count in (6, 7, 8):
        rounded = float(f"{number:.{digit_count}g}")
        if struct.pack("<f", rounded) == data:
            return _format_double(rounded)
    return _format_double(float(f"{number:.9g}"))


def _iter_cells_as_text(
    packet: bytes | memoryview, columns: Sequence[ColumnDefinition]
) -> Iterator[bytes | memoryview | None]:
    # The row starts with a header byte and a bitmap of the NULL cells, whose first two bits are unused.
    end = 1 + (len(columns) + 9) // 8
    null_bits = int.from_bytes(packet[1:end], "little") >> 2
    for index, column in enumerate(columns):
        if null_bits >> index & 1:
            yield None
        elif size := _NUMBER_SIZES.get(column.type_code):
            end += size
            yield _format_number(bytes(packet[end - size : end]), column).encode()
        else:
            start, end = find_cell_bounds(packet, end)
            if column.type_code in _DATE_TYPES:
                yield _format_date(bytes(packet[start:end]), column).encode()
            elif column.type_code == TYPE.TIME:
                yield _format_time(bytes(packet[start:end]), column).encode()
            else:
                yield packet[start:end]


def _format_number(data: bytes, column: ColumnDefinition) -> str:
    if column.type_code not in (TYPE.FLOAT, TYPE.DOUBLE):
        number = str(int.from_bytes(data, "little", signed=not column.flags & FLAG.UNSIGNED))
    elif is_rounded_in_text_protocol(column):
        number = format_float32(data)
    else:
        (value,) = struct.unpack("<f" if column.type_code == TYPE.FLOAT else "<d", data)
        number = _format_double(value) if column.decimals >= _UNFIXED_DECIMALS else f"{value:.{column.decimals}f}"
    return number.zfill(column.length) if column.flags & FLAG.ZEROFILL else number


def _format_double(value: float) -> str:
    """Format `value` like the server: an exponent only for very large or small numbers, and no plus sign."""
    digits = Decimal(repr(value)).normalize()
    if -15 <= digits.adjusted() < 15 or (not value.is_integer() and abs(value) > 1):
        return f"{digits:f}"
    return f"{digits:e}".replace("+", "")


def _format_date(data: bytes, column: ColumnDefinition) -> str:
    # Trailing fields that are zero are not sent.
    year, month, day, hour, minute, second, microsecond = struct.unpack("<H5BI", data.ljust(11, b"\0"))
    date = f"{year:04}-{month:02}-{day:02}"
    if column.type_code in (TYPE.DATE, TYPE.NEWDATE):
        return date
    return f"{date} {hour:02}:{minute:02}:{second:02}{_format_fractional_seconds(microsecond, column)}"


def _format_time(data: bytes, column: ColumnDefinition) -> str:
    is_negative, days, hour, minute, second, microsecond = struct.unpack("<BI3BI", data.ljust(12, b"\0"))
    sign = "-" if is_negative else ""
    return f"{sign}{days * 24 + hour:02}:{minute:02}:{second:02}{_format_fractional_seconds(microsecond, column)}"


def _format_fractional_seconds(microsecond: int, column: ColumnDefinition) -> str:
    has_fraction = microsecond if column.decimals >= _UNFIXED_DECIMALS else column.decimals
    return f".{microsecond:06}"[: column.decimals + 1] if has_fraction else ""
