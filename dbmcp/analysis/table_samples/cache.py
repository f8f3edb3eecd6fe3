"""Holds the samples of one Database, and decides which must be read again."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dbmcp.analysis.table_samples.queries import is_large_table
from dbmcp.analysis.table_samples.sample import TableSample
from dbmcp.model.catalog import Table, TableName

MAX_CACHE_BYTES = 48_000_000
MAX_PER_CALLER_CACHE_BYTES = 2_000_000  # a server may have hundreds of these caches
# An UPDATE changes no row count, so a sample of this age is read again.
MAX_SAMPLE_AGE_SECONDS = 60.0


@dataclass(slots=True)
class CacheEntry:
    """A sample, and the state of the table when it was read."""

    table: Table
    sample: TableSample
    row_count: int | None  # capped at `get_count_limit`; None if the table was unreadable
    read_at: float = field(default_factory=time.monotonic)
    validated_at: float = field(default_factory=time.monotonic)

    def is_current(self, table: Table, row_count: int | None) -> bool:
        """Return whether `table`, which now has `row_count` rows, shows no change since the sample was read."""
        if time.monotonic() - self.read_at > MAX_SAMPLE_AGE_SECONDS or row_count != self.row_count:
            return False
        return not is_large_table(table) or table.row_estimate == self.table.row_estimate


class SampleCache:
    """The latest sample of each table, within a byte limit. The oldest are evicted first."""

    def __init__(self, is_per_caller: bool = False) -> None:
        self._max_bytes = MAX_PER_CALLER_CACHE_BYTES if is_per_caller else MAX_CACHE_BYTES
        self.unfinished_reads: Counter[TableName] = Counter()  # for each table, the reads since one last finished
        self._entries: dict[TableName, CacheEntry] = {}
        self._total_bytes = 0

    def get_entry(self, table: Table) -> CacheEntry | None:
        """Return the entry for `table`, or None if there is none or the table's definition has changed."""
        entry = self._entries.get(table.name)
        if entry and (entry.table is table or entry.table == replace(table, row_estimate=entry.table.row_estimate)):
            return entry
        return None

    def store_sample(self, table: Table, sample: TableSample, row_count: int | None) -> None:
        """Store `sample`. If it equals the previous sample, keep that object, so that derived data stays cached."""
        entry = self.get_entry(table)
        if entry and entry.row_count == row_count and vars(entry.sample) == vars(sample):
            sample = entry.sample
        self._remove_entry(table.name)
        self._entries[table.name] = CacheEntry(table, sample, row_count)
        self._total_bytes += len(sample.compressed_rows)
        del self.unfinished_reads[table.name]
        while self._total_bytes > self._max_bytes:
            self._remove_entry(next(iter(self._entries)))

    def expire_oldest_entries(self, tables: Sequence[Table], max_cells: int) -> None:
        """Mark the oldest samples of `tables` as outdated, up to a total of `max_cells` cells."""
        for entry in sorted(filter(None, map(self.get_entry, tables)), key=lambda entry: entry.read_at):
            max_cells -= entry.sample.row_count * len(entry.sample.column_names)
            if max_cells < 0:
                break
            entry.read_at = -math.inf

    def _remove_entry(self, name: TableName) -> None:
        if entry := self._entries.pop(name, None):
            self._total_bytes -= len(entry.sample.compressed_rows)
