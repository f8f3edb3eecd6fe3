"""Copies a source to private files, expands it if it is compressed, and passes it to the reader of its format."""

import csv
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import duckdb

from dbmcp.engines.duckdb.files import limits
from dbmcp.engines.duckdb.files.discovery import FileVersion, Source, SourceFile, group_parts, is_ignored_name
from dbmcp.engines.duckdb.files.formats import (
    FORMAT_NAMES,
    FileFormat,
    get_file_format,
    get_format_suffix,
    is_gzipped,
)
from dbmcp.engines.duckdb.files.limits import UnreadableFileError
from dbmcp.engines.duckdb.files.loader import LoadedTable, Loader
from dbmcp.engines.duckdb.limits import MEMORY_LIMIT
lazy from dbmcp.engines.duckdb.files.readers.delimited import read_csv_file
lazy from dbmcp.engines.duckdb.files.readers.json_records import read_json_file
lazy from dbmcp.engines.duckdb.files.readers.parquet import read_parquet_parts
lazy from dbmcp.engines.duckdb.files.readers.workbook import read_workbook

type PartCopier = Callable[[], Mapping[PurePosixPath, Path]]  # returns the private copy of each original path

_CHUNK_BYTES = 2**20
# If the file was replaced after it was listed, a symbolic link is not followed and a FIFO does not block.
_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class SourceChangedError(Exception):
    """A file was written or replaced after it was listed."""


@dataclass(frozen=True, slots=True)
class SourceTable:
    """One of the tables in a source."""

    table: LoadedTable
    member_path: PurePosixPath | None = None  # in a zip archive
    section: str = ""  # a sheet, or a key of a JSON object


def load_source(loader: Loader, source: Source) -> list[SourceTable]:
    """Return the tables of `source`. A table that cannot be read has a `read_error`."""

    def copy_files() -> dict[PurePosixPath, Path]:
        limits.check_size(source.size, limits.MAX_FILE_BYTES)
        return {file.relative_path: _copy_source_file(loader, file) for file in source.files}

    return _read_tables(loader, copy_files)


@contextmanager
def open_source_file(file: SourceFile) -> Iterator[io.BufferedReader]:
    """Open `file`. Raise SourceChangedError unless it is the version that was listed, before and after its use."""
    with open(file.real_path, "rb", opener=lambda path, flags: os.open(path, flags | _OPEN_FLAGS)) as stream:
        _check_version(file, stream)
        yield stream
        _check_version(file, stream)


def _check_version(file: SourceFile, stream: IO[bytes]) -> None:
    version = FileVersion.from_status(os.fstat(stream.fileno()))
    # On Windows, stat and fstat may give different meanings to the change time.
    if replace(version, changed_ns=file.version.changed_ns) != file.version:
        raise SourceChangedError


def _copy_source_file(loader: Loader, file: SourceFile) -> Path:
    with open_source_file(file) as stream:
        return _copy_stream(loader, stream, file.version.size)


def _copy_stream(loader: Loader, stream: io.BufferedIOBase | IO[bytes], compressed_bytes: int) -> Path:
    path = loader.create_path()
    with path.open("wb") as output:
        while chunk := stream.read(_CHUNK_BYTES):
            loader.check_interrupted()
            output.write(chunk)
            limits.check_expanded_size(output.tell(), compressed_bytes, limits.MAX_FILE_BYTES)
    return path


def _read_tables(loader: Loader, copy_parts: PartCopier) -> list[SourceTable]:
    try:
        parts = {name: _decompress_gzip(loader, name, path) for name, path in copy_parts().items()}
        return _run_reader(loader, parts)
    except UnreadableFileError as error:
        cause = str(error)
    except gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError:
        cause = "its compressed data is incomplete, damaged or of an unsupported kind. Compress it again."
    except OSError as error:
        cause = f"{error.strerror or type(error).__name__}. Check its permissions and the free temporary disk space."
    except duckdb.OutOfMemoryException, MemoryError:
        cause = f"reading it needs more than the memory limit of {MEMORY_LIMIT}. Split it."
    except (duckdb.Error, csv.Error, ValueError, RecursionError) as error:
        # The message is left out, since it may quote a value of a hidden column.
        cause = f"its content is invalid ({type(error).__name__}). Export it again."
    loader.check_interrupted()
    return [SourceTable(LoadedTable(read_error=cause))]


def _decompress_gzip(loader: Loader, name: PurePosixPath, path: Path) -> Path:
    with path.open("rb") as file:
        # A browser may have decompressed a download without renaming it.
        if not is_gzipped(name) or file.peek(2)[:2] != b"\x1f\x8b":
            return path
        with gzip.open(file) as stream:
            return _copy_stream(loader, stream, path.stat().st_size)


def _run_reader(loader: Loader, parts: Mapping[PurePosixPath, Path]) -> list[SourceTable]:
    name, path = next(iter(parts.items()))
    match get_file_format(name):
        case FileFormat.ZIP:
            return _read_archive(loader, path)
        case FileFormat.PARQUET:
            tables = {"": read_parquet_parts(loader, parts)}
        case FileFormat.WORKBOOK:
            tables = read_workbook(loader, path)
        case FileFormat.JSON:
            tables = read_json_file(loader, path, is_json_lines=get_format_suffix(name) != ".json")
        case _:
            tables = {"": read_csv_file(loader, path)}
    return [SourceTable(table, section=section) for section, table in tables.items()]


def _read_archive(loader: Loader, path: Path) -> list[SourceTable]:
    """Return the tables of a zip archive. A member's name only names its table: no file is created with it."""
    with zipfile.ZipFile(path) as archive:
        if len(archive.infolist()) > limits.MAX_DIRECTORY_ENTRY_COUNT:
            raise UnreadableFileError(f"it has over {limits.MAX_DIRECTORY_ENTRY_COUNT:,} members. Split it.")
        members = {
            name: member
            for member in archive.infolist()
            if not member.is_dir() and _is_data_member(name := PurePosixPath(member.filename.replace("\\", "/")))
        }
        groups = group_parts(members)
        if not groups:
            raise UnreadableFileError(f"it contains no {FORMAT_NAMES} file. Add one, or remove the archive.")
        if len(groups) > limits.MAX_SOURCE_COUNT:
            raise UnreadableFileError(f"it contains over {limits.MAX_SOURCE_COUNT:,} data files. Split it.")
        if any("_delta_log" in name for name in archive.namelist()):
            raise UnreadableFileError("it contains a Delta Lake table. Export the table to Parquet.")
        expanded_bytes = sum(member.file_size for member in members.values())
        limits.check_expanded_size(expanded_bytes, path.stat().st_size, limits.MAX_FILE_BYTES)

        def copy_members(names: list[PurePosixPath]) -> dict[PurePosixPath, Path]:
            return {name: _copy_member(loader, archive, members[name]) for name in names}

        return [
            replace(table, member_path=table_path)
            for table_path, names in groups.items()
            for table in _read_tables(loader, partial(copy_members, names))
        ]


def _is_data_member(name: PurePosixPath) -> bool:
    is_ignored = any(is_ignored_name(part) for part in name.parts if part != "..")
    return get_file_format(name) not in (None, FileFormat.ZIP) and not is_ignored


def _copy_member(loader: Loader, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Path:
    if member.flag_bits & 1:
        raise UnreadableFileError("it is protected by a password. Extract it first.")
    with archive.open(member) as stream:
        return _copy_stream(loader, stream, member.compress_size)
