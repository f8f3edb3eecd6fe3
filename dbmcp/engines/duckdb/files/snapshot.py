"""The tables that a set of data files held at one time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class FileTable:
    """One file, sheet or partitioned directory."""

    name: str  # needs no quotes in SQL
    note: str = ""  # how the file was read, if that is not obvious
    read_error: str = ""  # the cause and the next step; if set, the table has no view
    row_count: int | None = None
    column_notes: Mapping[str, str] = field(default_factory=dict)  # how a column was read, by its name


@dataclass(frozen=True, slots=True, eq=False)
class FileSnapshot:
    """What a new in-memory DuckDB instance needs to serve the files."""

    tables: tuple[FileTable, ...]
    setup_statements: tuple[str, ...]  # run before the instance is locked; they create one view for each table
    readable_paths: tuple[Path, ...] = ()  # the files that those views read after it is locked
    notes: tuple[str, ...] = ()  # about the whole set, such as files that were skipped
    resources: tuple[object, ...] = ()  # `readable_paths` are deleted once nothing refers to these
