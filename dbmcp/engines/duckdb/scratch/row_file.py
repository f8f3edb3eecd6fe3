"""A temporary file that buffers another engine's rows for DuckDB, as one JSON array on each line."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from dbmcp.errors import RequestError
from dbmcp.model.rows import ResultColumn, Row, has_column_types


class RowFile:
    """A row sink that writes to `path`. It raises RequestError if it cannot write, or once it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("wb")
        self.start_result(())

    def start_result(self, columns: Sequence[ResultColumn]) -> None:
        """Discard any rows, and start a result with `columns`."""
        self.columns = columns
        self.max_line_bytes = 0
        self._has_column_types = has_column_types(columns)
        self._value_types: set[tuple[int, type]] = set()  # each with its column's index
        self._file.seek(0)
        self._file.truncate()

    def add_rows(self, rows: Iterable[Row]) -> bool:
        """Append `rows`, and return True, which requests more."""
        write = self._file.write
        for row in rows:
            # JSON tells NULL from every string, and this encoder is twice as fast as the csv module.
            line = to_json(row, bytes_mode="hex", inf_nan_mode="strings") + b"\n"
            if len(line) > self.max_line_bytes:
                self.max_line_bytes = len(line)
            if not self._has_column_types:
                self._value_types.update(enumerate(map(type, row)))
            try:
                write(line)
            except (OSError, ValueError) as error:  # An engine would treat an OSError as a lost connection.
                raise _build_write_error(error) from None
        return True

    def get_value_types(self, column_index: int) -> set[type]:
        """Return the Python types of a column's values other than NULL. Only for a result without column types."""
        return {value_type for index, value_type in self._value_types if index == column_index} - {type(None)}

    def flush(self) -> None:
        try:
            self._file.flush()
        except OSError as error:
            raise _build_write_error(error) from None

    def close(self) -> None:
        with suppress(OSError):  # The rows that it fails to write are no longer needed.
            self._file.close()


def _build_write_error(error: Exception) -> RequestError:
    return RequestError(f"Cannot write a temporary file: {error}. Free some space, or read less.")
