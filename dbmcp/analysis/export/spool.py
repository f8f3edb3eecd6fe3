"""A temporary file that buffers rows between the database and the format writer."""

import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from operator import length_hint
from typing import BinaryIO, NamedTuple

from dbmcp.errors import RequestError
from dbmcp.model.rows import ResultColumn, Row
from dbmcp.result_collector import ResultCollector

MAX_BYTES = 1_000_000_000
BATCH_BYTES = 200_000
PREVIEW_ROWS = 3
PREVIEW_BYTES = 1_500


class ExportTable(NamedTuple):
    """One statement's result, as a format writer reads it."""

    name: str
    columns: Sequence[ResultColumn]
    batches: Iterable[list[Row]]
    decimal_scales: Sequence[int] = ()  # declared in the catalog, by column; only for a result without types


class Spool:
    """A row sink that appends pickled batches to `file`. It raises RequestError past a limit or when cancelled."""

    def __init__(self, file: BinaryIO, max_rows: int | None) -> None:
        self._file = file
        self._start_offset = file.seek(0, os.SEEK_END)  # The spools of earlier statements precede it.
        self._max_rows = max_rows
        self.is_cancelled = False
        self.preview = ResultCollector(PREVIEW_ROWS, PREVIEW_BYTES)
        self.rows_written = 0
        self.decimal_scales: Sequence[int] = ()
        self.start_result(())

    def start_result(self, columns: Sequence[ResultColumn]) -> None:
        """Discard any spooled rows, and start a result with `columns`."""
        self.columns = columns
        self.rows_read = 0
        self.preview.start_result(columns)
        self._file.seek(self._start_offset)
        self._file.truncate()

    def add_rows(self, rows: Iterable[Row]) -> bool:
        """Append `rows` in batches of about BATCH_BYTES. Return True, which requests more rows."""
        batch: list[Row] = []
        batch_bytes = 0
        for row in rows:
            batch.append(tuple(row))
            batch_bytes += sum(map(length_hint, row), len(row))  # approximate: the length of each cell, plus 1
            if batch_bytes > BATCH_BYTES:
                self._write_batch(batch)
                batch = []
                batch_bytes = 0
        self._write_batch(batch)
        return True

    def iter_batches(self) -> Iterator[list[Row]]:
        """Yield the spooled batches in order, and count their rows in `rows_written`."""
        self._file.seek(self._start_offset)
        while self.rows_written < self.rows_read:
            self._raise_if_cancelled()
            batch = pickle.load(self._file)
            yield batch
            self.rows_written += len(batch)

    def cancel(self) -> None:
        """Make the next read or write of a batch raise RequestError, which stops the thread that uses the spool."""
        self.is_cancelled = True

    def _write_batch(self, batch: list[Row]) -> None:
        self._raise_if_cancelled()
        self.preview.add_rows(batch)
        self.rows_read += len(batch)
        if self._max_rows and self.rows_read > self._max_rows:
            raise RequestError(
                f"A sheet holds at most {self._max_rows} rows. Filter them, or export to .csv or .jsonl."
            )
        try:
            pickle.dump(batch, self._file)
        except OSError as error:
            # An engine would treat an OSError as a lost connection.
            raise RequestError(f"Cannot write in the export directory: {error.strerror}. Nothing was saved.") from None
        if self._file.tell() > MAX_BYTES:
            raise RequestError(
                f"An export holds at most {MAX_BYTES // 10**9} GB of data. Export it in parts, with WHERE."
            )

    def _raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise RequestError("The export was stopped.")
