"""Converts cells to Excel values and number formats, or to text if Excel would change their value."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from dbmcp.model.cells import to_json_value
from dbmcp.model.rows import NUMERIC_CATEGORIES, TEMPORAL_CATEGORIES, Cell, TypeCategory
from dbmcp.render.text import get_display_width

MAX_SIGNIFICANT_DIGITS = 15
MAX_CELL_NUMBER = 9.99999999999999e307
MAX_FORMATTED_SCALE = 10  # A longer fraction is padding from a division, as in 2.5000000000000000.
MAX_COLUMN_WIDTH = 60  # characters
INTEGER_FORMAT = "0"  # Otherwise a long integer is displayed as 1.2E+11.

_EXCEL_EPOCH = datetime(1899, 12, 30)
_FIRST_EXACT_DATE = datetime(1900, 3, 1)  # Excel takes 1900 for a leap year.
_ONE_DAY = timedelta(days=1)
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9]\d*)(\.\d+)?")  # not 007, from MySQL's ZEROFILL
# A date, a time of day, or both, with at most milliseconds and no zone but UTC: all that Excel holds exactly.
_EXACT_TIME = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)?"
    r"(?:(?(date)[ T])(?P<time>(?!24)\d\d:\d\d(?::\d\d(?:\.\d{1,3}0*)?)?)"
    r"(?(date)(?P<utc>Z| UTC|\+00(?::00)?)?))?",
    re.ASCII,
)
# The same at any precision and in any zone.
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d\S*( \S+)?)?|\d\d:\d\d:\d\d(\.\d+)?", re.ASCII)

# A value and its number format, which is empty for Excel's default. A time is a number of days.
type ExcelCell = tuple[str | float | bool | None, str]


class _ExactFloat(float):
    """A float that formats with full precision: xlsxwriter writes 16 digits, and a double may need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self)


class ColumnConverter:
    """Converts one column in batches, and records its width and how many numbers and times stayed text."""

    def __init__(self, category: TypeCategory, declared_scale: int, first_cells: Sequence[Cell]) -> None:
        self._declared_scale = declared_scale
        self._category = category
        self._holds_times = _holds_times(category, first_cells)
        self._is_numeric = category in NUMERIC_CATEGORIES
        self.width = 0
        self.inexact_counts: Counter[str] = Counter()

    def convert_cells(self, cells: Sequence[Cell]) -> list[ExcelCell]:
        """Return the Excel cell for each of `cells`. Each distinct value is converted once."""
        converted: dict[Cell, ExcelCell] = {None: (None, "")}
        for cell, count in Counter(cells).items():
            if cell is not None:
                converted[cell] = self._convert_cell(cell, count)
        return [converted[cell] for cell in cells]

    def _convert_cell(self, cell: str | float | bytes, count: int) -> ExcelCell:
        """Return the Excel cell for `cell`, which occurs `count` times."""
        if isinstance(cell, str) and self._holds_times:
            excel_cell = convert_time(cell)
            width = len(excel_cell[1] or cell)
            if cell and not excel_cell[1]:
                self.inexact_counts["time"] += count
        elif (isinstance(cell, str) and self._is_numeric) or isinstance(cell, (int, float)):
            text = str(cell)
            excel_cell = _convert_number(cell, text, self._category, self._declared_scale)
            width = len(text) * 4 // 3 + self._declared_scale  # with separators; Excel displays #### if it is less
            if isinstance(excel_cell[0], str):
                self.inexact_counts["number"] += count
        else:
            value = to_json_value(cell, self._category)
            excel_cell = (value, "")
            width = get_display_width(str(value)[:MAX_COLUMN_WIDTH])
        if width > self.width:
            self.width = width
        return excel_cell


def convert_time(text: str) -> ExcelCell:
    """Return an ISO date or time as an Excel date, or as `text` itself if Excel cannot hold it exactly."""
    match = _EXACT_TIME.fullmatch(text)
    if not match or not text:
        return text, ""
    date_text, time_text, utc_suffix = match.groups()
    try:
        moment = datetime.fromisoformat(f"{date_text or '1899-12-30'} {time_text or '00:00'}")
    except ValueError:  # such as MySQL's 0000-00-00
        return text, ""
    if date_text and moment < _FIRST_EXACT_DATE:
        return text, ""
    days = _ExactFloat((moment - _EXCEL_EPOCH) / _ONE_DAY)
    if not time_text:
        return days, "yyyy-mm-dd"
    number_format = "hh:mm:ss.000" if moment.microsecond else "hh:mm:ss"
    if date_text:
        number_format = f"yyyy-mm-dd {number_format}"
    return days, f'{number_format} "UTC"' if utc_suffix else number_format


def _convert_number(cell: str | float, text: str, category: TypeCategory, declared_scale: int) -> ExcelCell:
    """Return `cell`, which reads `text`, as a number, or as `text` if Excel would change its value."""
    if len(text) <= MAX_SIGNIFICANT_DIGITS and (match := _PLAIN_DECIMAL.fullmatch(text)):
        number = _ExactFloat(text) if match[1] else int(text)
    else:
        value = to_json_value(cell, category)
        is_float = isinstance(cell, float) or category is TypeCategory.FLOAT
        if not isinstance(value, (int, float)) or not _is_exact_in_excel(value, is_float):
            return text, ""
        number = value if isinstance(value, int) else _ExactFloat(value)
    if declared_scale or category is TypeCategory.DECIMAL:
        # SQLite does not enforce the declared scale, and the format must not hide a digit.
        scale = max(declared_scale, len(text.partition(".")[2]))
        if 0 < scale <= MAX_FORMATTED_SCALE and "e" not in text.lower():
            return number, f"#,##0.{'0' * scale}"
    return number, INTEGER_FORMAT if isinstance(number, int) else ""


def _is_exact_in_excel(number: float, is_float: bool) -> bool:
    if number and not sys.float_info.min <= abs(number) <= MAX_CELL_NUMBER:
        return False
    return is_float or (abs(number) < 1e15 and float(f"{number:.{MAX_SIGNIFICANT_DIGITS}g}") == number)


def _holds_times(category: TypeCategory, first_cells: Sequence[Cell]) -> bool:
    """Return whether a column has a time type, or has no known type, as on SQLite, and starts with only ISO times."""
    if category is not TypeCategory.OTHER:
        return category in TEMPORAL_CATEGORIES
    cells = [cell for cell in first_cells if cell not in (None, "")]
    return bool(cells) and all(isinstance(cell, str) and _ISO_TIME.fullmatch(cell) for cell in cells)
