"""Chooses the separator and the quoting of a CSV file."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
lazy from _csv import Reader

from dbmcp.engines.duckdb.files import limits
from dbmcp.engines.duckdb.files.column_types.inference import classify_value
from dbmcp.engines.duckdb.files.column_types.numbers import is_number

NO_SEPARATOR = "\x1f"  # for a file with one column
_SEPARATORS = "\t;|,"  # in order of preference, since a comma is the most likely to be part of a value
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\n])"?[,;]*\n', re.IGNORECASE)

csv.field_size_limit(limits.MAX_ROW_BYTES)


@dataclass(frozen=True, slots=True)
class CsvDialect:
    separator: str = ","
    quote: str = '"'  # empty if quotes are ordinary characters
    escape: str = ""  # empty if a quote is escaped by doubling it
    has_unquoted_na: bool = False  # as R writes a missing value; the text NA is then in quotes

    def create_reader(self, lines: Iterable[str], strict: bool = False) -> Reader:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.separator != " ",
            strict=strict,
        )


def choose_dialect(sample: str) -> tuple[CsvDialect, int]:
    """Return the dialect of the text that starts with `sample`, and the length of Excel's `sep=;` line, if any.

    DuckDB's sniffer is not used: with a title, a footer or one short row, it picks another separator or skips data.
    """
    if match := _SEPARATOR_LINE.match(sample):
        return CsvDialect(match[1]), len(match[0].encode())
    quote = "'" if re.match(r"'[^'\n]*'([,;\t|] ?'[^'\n]*')+\n", sample) else '"'
    dialects = [CsvDialect(separator, quote) for separator in _SEPARATORS]
    dialect = max(dialects, key=lambda dialect: _score_dialect(sample, dialect))
    if _has_one_column(sample, dialect):
        return CsvDialect(NO_SEPARATOR), 0
    return replace(dialect, has_unquoted_na=_has_unquoted_na(sample, dialect)), 0


def _has_unquoted_na(sample: str, dialect: CsvDialect) -> bool:
    """Return whether the rows below the header have NA without quotes, and all other text in quotes."""
    parts = sample.partition("\n")[2].split('"')
    if len(parts) == 1 or not sample.startswith('"'):
        return False
    unquoted_fields = set(re.split(f"[{dialect.separator}\n]", "".join(parts[::2])))
    return "NA" in unquoted_fields and all(map(classify_value, unquoted_fields - {"", "NA", "NaN", "Inf", "-Inf"}))


def _list_row_widths(sample: str, dialect: CsvDialect) -> list[int]:
    return [len(row) for row in dialect.create_reader(io.StringIO(sample)) if row]


def _count_regular_rows(widths: Iterable[int]) -> int:
    """Return the largest number of rows that have the same width, of two fields or more."""
    return max(Counter(width for width in widths if width > 1).values(), default=0)


def _score_dialect(sample: str, dialect: CsvDialect) -> float:
    widths = _list_row_widths(sample, dialect)
    # Commas in a title and decimal commas in the data also split rows evenly, but not the header between them.
    run_count = sum(is_split for is_split, _ in itertools.groupby(width > 1 for width in widths))
    return _count_regular_rows(widths) * (0.5 if run_count > 1 else 1)


def _has_one_column(sample: str, dialect: CsvDialect) -> bool:
    """Return whether the separator is absent from the first row, and is a part of the values that contain it."""
    widths = _list_row_widths(sample, dialect)
    max_width = max(widths, default=1)
    if max_width == 1:
        return True
    if widths[0] > 1:
        return False
    if dialect.separator == "," and all(is_number(line) for line in sample.splitlines()[1:] if "," in line):
        return True
    # The widest rows are a table between a long title and a long footer if they are consecutive.
    widest_runs = [len(list(run)) for width, run in itertools.groupby(widths) if width == max_width]
    if max_width > 2 and len(widest_runs) == 1 and widest_runs[0] > 2:
        return False
    table_widths = widths[next(index for index, width in enumerate(widths) if width > 1) :]
    regular_row_count = _count_regular_rows(widths)
    return regular_row_count < 2 or regular_row_count * 2 <= len(table_widths)
