"""Converts a single cell to text or JSON, and clips long cells."""

import math
import re
from decimal import Decimal

from dbmcp.model.rows import NUMERIC_CATEGORIES, Cell, TypeCategory

MIN_CLIPPED_CELL_CHARACTERS = 200  # rows are dropped before a cell is clipped below this

_MAX_SAFE_INTEGER = 2**53
_MAX_SAFE_INTEGER_CHARACTERS = 17  # a sign and 16 digits
_NON_STRING_JSON_CATEGORIES = (*NUMERIC_CATEGORIES, TypeCategory.BOOLEAN)  # not a set, since an enum hashes slowly
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")


class ClippedText(str):
    """The prefix of a long value."""

    full_size: str  # such as `5000 chars`


def is_binary(cell: Cell) -> bool:
    """Return whether `cell` is bytes, or was bytes before it was clipped."""
    return isinstance(cell, bytes) or (isinstance(cell, ClippedText) and cell.full_size.endswith("bytes"))


def clip_cell(cell: Cell, max_length: int) -> Cell:
    """Return `cell`, or a ClippedText of `max_length` characters if it is a longer string or bytes value."""
    if not isinstance(cell, str | bytes):
        return cell
    text_length = 2 * len(cell) if isinstance(cell, bytes) else len(cell)  # two hex digits per byte
    if text_length <= max_length:
        return cell
    clipped = ClippedText(format_cell(cell[:max_length])[:max_length])
    unit = "bytes" if isinstance(cell, bytes) else "chars"
    clipped.full_size = cell.full_size if isinstance(cell, ClippedText) else f"{len(cell)} {unit}"
    return clipped


def format_cell(cell: str | int | float | bytes) -> str:
    """Return `cell` as text: bytes in hexadecimal, and a clipped value followed by its full size."""
    if isinstance(cell, ClippedText):
        return f"{cell}…[clipped; {cell.full_size}]"
    if isinstance(cell, bytes):
        return "0x" + cell.hex()
    return str(cell)


def to_json_value(cell: Cell, category: TypeCategory) -> str | int | float | bool | None:
    """Return `cell` as a JSON scalar. A number that a double cannot hold exactly is returned as a string."""
    if cell is None:
        return None
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else str(cell)
    if isinstance(cell, int):
        return cell if abs(cell) <= _MAX_SAFE_INTEGER else str(cell)
    text = cell if type(cell) is str else format_cell(cell)
    if category not in _NON_STRING_JSON_CATEGORIES:
        return text
    if category is TypeCategory.BOOLEAN:
        return text in ("t", "true", "1")
    if number := _PLAIN_NUMBER.fullmatch(text):
        if not (number[2] or number[3]):  # no fraction and no exponent
            if len(text) > _MAX_SAFE_INTEGER_CHARACTERS:
                return text
            integer = int(text)
            return integer if abs(integer) <= _MAX_SAFE_INTEGER else text
        nearest_float = float(text)
        float_text = repr(nearest_float)
        if float_text == text or Decimal(float_text) == Decimal(text):
            return nearest_float
    return text
