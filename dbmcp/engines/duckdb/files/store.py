"""Keeps a private Parquet copy of each data file up to date."""

import itertools
import shutil
import tempfile
import threading
import time
import weakref
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dbmcp.engines.duckdb.files import limits
from dbmcp.engines.duckdb.files.discovery import Source, list_sources
from dbmcp.engines.duckdb.files.formats import get_format_suffix, strip_format_suffixes
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader
from dbmcp.engines.duckdb.files.names import TableKey, assign_table_names
from dbmcp.engines.duckdb.files.snapshot import FileSnapshot, FileTable
from dbmcp.engines.duckdb.files.source_loading import SourceChangedError, SourceTable, load_source, open_source_file
from dbmcp.engines.duckdb.files.sql_text import quote_literal, quote_name
from dbmcp.escaping import escape_control_characters

_TIMESTAMP_RESOLUTION_SECONDS = 2  # that of FAT, the coarsest file system
_MAX_ATTEMPT_COUNT = 3
_MAX_LISTED_PATH_COUNT = 3


@dataclass(eq=False)
class _LoadedSource:
    """The tables of one version of a source. Their private files are deleted when this object is collected."""

    source: Source | None  # None if the source changed while it was read
    tables: list[SourceTable]
    # Kept while the source is so new that a further write could leave its timestamps unchanged.
    checksum: int | None = None

    def __post_init__(self) -> None:
        weakref.finalize(self, _delete_files, self.private_paths)

    @property
    def private_paths(self) -> frozenset[Path]:
        return frozenset(entry.table.path for entry in self.tables if entry.table.path)


class FileStore:
    """The tables of one data file, or of a directory of them. All methods are thread-safe."""

    def __init__(self, root: Path, temporary_directory: Path) -> None:
        self._root = root
        self._directory = Path(tempfile.mkdtemp(prefix="files-", dir=temporary_directory)).resolve()
        self._loader = Loader(self._directory)
        self._lock = threading.Lock()
        self._loaded_sources: dict[PurePosixPath, _LoadedSource] = {}
        self._table_names: dict[TableKey, str] = {}
        self._snapshot: FileSnapshot | None = None

    def refresh(self) -> FileSnapshot:
        """Return the current tables: the same object as before if no file changed. Blocks while files load.

        The private files of a snapshot exist for as long as the caller keeps a reference to it.
        """
        with self._lock:
            self._loader.check_interrupted()
            try:
                for _ in range(_MAX_ATTEMPT_COUNT):
                    listing = list_sources(self._root)
                    self._loaded_sources = {
                        source.relative_path: self._refresh_source(source) for source in listing.sources
                    }
                    if all(loaded.source for loaded in self._loaded_sources.values()):
                        break
            finally:
                self._loader.release_memory()
            skipped_paths = [*listing.skipped_paths, *self._list_prose_files()]
            state = tuple(self._loaded_sources.values()), _describe_skipped_paths(skipped_paths)
            if self._snapshot is None or (self._snapshot.resources, self._snapshot.notes) != state:
                self._snapshot = self._build_snapshot(*state)
            return self._snapshot

    def close(self) -> None:
        """Interrupt a load in progress, and delete all private files."""
        # An interrupt is lost if it arrives just before a statement starts, so it is repeated.
        self._loader.interrupt()
        while not self._lock.acquire(timeout=0.05):
            self._loader.interrupt()
        try:
            shutil.rmtree(self._directory, ignore_errors=True)
        finally:
            self._lock.release()

    def _refresh_source(self, source: Source) -> _LoadedSource:
        previous = self._loaded_sources.get(source.relative_path)
        if previous and previous.source != source:
            previous = None
        is_recent = _is_recently_written(source)
        loaded = None
        try:
            if previous and previous.checksum is None:
                return previous
            checksum = _compute_checksum(source) if is_recent or previous else None
            if previous and previous.checksum == checksum:
                loaded = previous
            else:
                loaded = _LoadedSource(source, load_source(self._loader, source))
            loaded.checksum = checksum if is_recent else None
        except SourceChangedError:
            table = LoadedTable(read_error="it is being written. Try again when that has finished.")
            loaded = _LoadedSource(None, [SourceTable(table)])
        finally:
            self._loader.delete_scratch_files(loaded.private_paths if loaded else frozenset())
        return loaded

    def _is_prose(self, path: PurePosixPath, entry: SourceTable) -> bool:
        """Return whether `entry` is a .txt file that is not a table, such as a README, and was not named itself."""
        is_text_file = get_format_suffix(entry.member_path or path) == ".txt"
        is_table = not entry.table.read_error and not entry.table.has_one_column
        return is_text_file and not is_table and (entry.member_path is not None or self._root.is_dir())

    def _list_prose_files(self) -> Iterator[tuple[str, PurePosixPath]]:
        for path, loaded in self._loaded_sources.items():
            for entry in loaded.tables:
                if self._is_prose(path, entry):
                    yield "not a table", path / (entry.member_path or "")

    def _build_snapshot(self, loaded_sources: tuple[_LoadedSource, ...], notes: tuple[str, ...]) -> FileSnapshot:
        entries = {}
        labels = {}
        for path, loaded in self._loaded_sources.items():
            source_tables = [entry for entry in loaded.tables if not self._is_prose(path, entry)]
            for entry, label in zip(source_tables, self._build_labels(path, source_tables), strict=True):
                key = TableKey(path, (str(entry.member_path or ""), entry.section))
                entries[key], labels[key] = entry, label
        self._table_names = assign_table_names(labels, self._table_names)
        tables, statements = [], []
        for key, name in sorted(self._table_names.items(), key=lambda item: item[1]):
            table = entries[key].table
            location = key.source_path / (entries[key].member_path or "")
            read_error = table.read_error and _escape_names(f"{location}: {table.read_error}")
            tables.append(FileTable(name, "; ".join(table.notes), read_error, table.row_count, table.column_notes))
            if table.path:
                rows = f"read_parquet({quote_literal(table.path)}, hive_partitioning = false)"
                statements.append(f"CREATE VIEW {quote_name(name)} AS FROM {rows}")
        paths = tuple(entry.table.path for entry in entries.values() if entry.table.path)
        return FileSnapshot(tuple(tables), tuple(statements), paths, notes, loaded_sources)

    def _build_labels(self, path: PurePosixPath, tables: list[SourceTable]) -> Iterator[str]:
        """Yield the words from which each table's name is made: its path, then its member and sheet if needed."""
        source_words = [*path.parent.parts, strip_format_suffixes(path.name or self._root.resolve().name)]
        section_counts = Counter(table.member_path for table in tables)
        member_directories = [member_path.parent.parts for member_path in section_counts if member_path]
        levels = zip(*member_directories, strict=False)
        common_length = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        for table in tables:
            words = source_words
            if table.member_path and table.member_path.name:
                directories = table.member_path.parent.parts[common_length:]
                member_words = [*directories, strip_format_suffixes(table.member_path.name)]
                if not self._root.is_dir():
                    words = member_words
                elif len(section_counts) > 1:
                    words = source_words + member_words
            yield " ".join([*words, table.section] if section_counts[table.member_path] > 1 else words)


def _is_recently_written(source: Source) -> bool:
    return any(
        abs(time.time() - file.version.modified_ns / 1e9) <= _TIMESTAMP_RESOLUTION_SECONDS for file in source.files
    )


def _compute_checksum(source: Source) -> int | None:
    """Return None if `source` cannot be read, which `load_source` reports."""
    if source.size > limits.MAX_FILE_BYTES:
        return None
    checksum = 0
    try:
        for file in source.files:
            with open_source_file(file) as stream:
                while chunk := stream.read(2**20):
                    checksum = zlib.crc32(chunk, checksum)
    except OSError:
        return None
    return checksum


def _delete_files(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _escape_names(text: str) -> str:
    """Return `text` on one line, as valid Unicode even if a file name in it is not."""
    return escape_control_characters(text.encode(errors="replace").decode())


def _describe_skipped_paths(skipped_paths: Iterable[tuple[str, PurePosixPath]]) -> tuple[str, ...]:
    paths_by_reason = defaultdict(list)
    for reason, path in skipped_paths:
        paths_by_reason[reason].append(_escape_names(str(path)))
    return tuple(
        f"Skipped ({reason}): {', '.join(paths[:_MAX_LISTED_PATH_COUNT])}"
        + (f" and {len(paths) - _MAX_LISTED_PATH_COUNT} more" if len(paths) > _MAX_LISTED_PATH_COUNT else "")
        for reason, paths in paths_by_reason.items()
    )
