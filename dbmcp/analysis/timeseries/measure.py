"""The `value` argument as numeric SQL, and the parsing of its results."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import MAX_PREC, Decimal, InvalidOperation, localcontext

from dbmcp.analysis.timeseries.source import FilteredSource
from dbmcp.analysis.timeseries.sql_arguments import AggregateValue, SqlFragment
from dbmcp.analysis.timeseries.text_numbers import convert_text_numbers
from dbmcp.dialect.expressions import NumericValue
from dbmcp.errors import RequestError
from dbmcp.model.cells import clip_cell, format_cell
from dbmcp.model.rows import Cell
from dbmcp.model.trend import SeriesValue

MAX_NAME_LENGTH = 60
FLOAT_DIGITS = 12  # significant digits; further digits of a float sum are rounding error
QUOTIENT_DIGITS = 7


@dataclass(frozen=True, slots=True)
class Measure:
    """An aggregate that gives a number."""

    value: AggregateValue  # as the caller wrote it
    converted: SqlFragment  # with a conversion around each column that stores numbers as text
    conversions: dict[str, str]  # by the SQL of the column
    numeric_value: NumericValue  # `converted`, with money and durations cast to numbers

    @property
    def sql(self) -> str:
        return self.numeric_value.sql

    def apply_empty_default(self, number: SeriesValue) -> SeriesValue:
        """Return `number`, with None replaced by 0 if the value is a count or a sum."""
        return Decimal(0) if number is None and self.value.is_zero_when_empty else number

    def parse_number(self, cell: Cell) -> SeriesValue:
        """Return `cell` without insignificant digits. Raises RequestError if it is not a number."""
        if cell is None:
            return None
        with suppress(InvalidOperation), localcontext(prec=MAX_PREC):
            if (number := Decimal(str(cell))).is_finite():
                if self.value.is_quotient or self.numeric_value.is_float or isinstance(cell, float):
                    digits = QUOTIENT_DIGITS if self.value.is_quotient else FLOAT_DIGITS
                    return round(number, max(digits - 1 - number.adjusted(), 3)).normalize()
                has_arbitrary_scale = self.numeric_value.is_duration or self.conversions
                return number.normalize() if has_arbitrary_scale else number
        text = self.value.fragment.text[:200]
        raise RequestError(f"value must return a number, but {text} returned {format_series_name(cell)}. Convert it.")


async def resolve_measure(source: FilteredSource, value: AggregateValue) -> Measure:
    """Return the measure for `value`. Raises RequestError if it uses text whose number format is ambiguous."""
    converted, conversions = await convert_text_numbers(source, value)
    return Measure(value, converted.fragment, conversions, await source.convert_to_number(converted))


def format_series_name(cell: Cell) -> str:
    """Return `cell` as a short label."""
    clipped = clip_cell(cell, MAX_NAME_LENGTH)
    if clipped is None:
        return "(NULL)"
    return format_cell(clipped) or "(empty)"
