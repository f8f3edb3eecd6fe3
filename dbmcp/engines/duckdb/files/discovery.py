"""Lists the data files under a root, and groups the parts of a partitioned Parquet table."""

import itertools
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dbmcp.engines.duckdb.files import limits
from dbmcp.engines.duckdb.files.formats import FORMAT_NAMES, FileFormat, get_file_format, is_data_file
from dbmcp.errors import DatabaseUnavailableError

_IGNORED_PREFIXES = (".", "~$")  # hidden files, and the lock files of Microsoft Office
_IGNORED_DIRECTORIES = frozenset({"__MACOSX", "__pycache__", "_temporary", "node_modules"})
# The file names that Spark, Dask, Arrow, DuckDB and Hive give to the parts of one table.
_PART_NAME = re.compile(r"part[-._]?\d+\b.*|data_\d{1,3}\..*|[0-9a-f]{32}(-\d+)?\..*|\d{6}_\d+\..*", re.IGNORECASE)
_PARTITION_DIRECTORY = re.compile(r"[^=]+=.*")


@dataclass(frozen=True, slots=True)
class FileVersion:
    """The fields of `stat` that change when a file is written or replaced."""

    size: int
    inode: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def from_status(cls, status: os.stat_result) -> FileVersion:
        return cls(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True, slots=True)
class SourceFile:
    relative_path: PurePosixPath
    real_path: Path  # contains no symbolic link
    version: FileVersion


@dataclass(frozen=True, slots=True)
class Source:
    """A file, or a directory of Parquet parts."""

    relative_path: PurePosixPath
    files: tuple[SourceFile, ...]

    @property
    def size(self) -> int:
        return sum(file.version.size for file in self.files)


@dataclass(frozen=True, slots=True)
class Listing:
    sources: tuple[Source, ...]
    skipped_paths: tuple[tuple[str, PurePosixPath], ...] = ()  # each with the reason


def list_sources(root: Path) -> Listing:
    """Return the sources under `root`. Raise DatabaseUnavailableError if there are none, or too many."""
    try:
        real_root = root.resolve(strict=True)
        status = real_root.stat()
        if stat.S_ISDIR(status.st_mode):
            return _DirectoryScanner(real_root).scan_root()
    except OSError as error:
        raise DatabaseUnavailableError(f"Cannot read {root}: {error.strerror}. Check the path.") from error
    if not stat.S_ISREG(status.st_mode) or not is_data_file(root):
        raise DatabaseUnavailableError(f"{root} is not a regular {FORMAT_NAMES} file. Name such a file or a directory.")
    file = SourceFile(PurePosixPath(root.name), real_root, FileVersion.from_status(status))
    return Listing((Source(file.relative_path, (file,)),))


def is_ignored_name(name: str) -> bool:
    return name.startswith(_IGNORED_PREFIXES) or name in _IGNORED_DIRECTORIES


def group_parts(paths: Iterable[PurePosixPath]) -> dict[PurePosixPath, list[PurePosixPath]]:
    """Return `paths` by the path of their table: the file itself, or the directory of a partitioned table."""
    groups = defaultdict(list)
    for path in sorted(paths):
        groups[_get_table_path(path)].append(path)
    return groups


def _get_table_path(path: PurePosixPath) -> PurePosixPath:
    if get_file_format(path) is not FileFormat.PARQUET:
        return path
    directory_names = itertools.takewhile(lambda name: not _PARTITION_DIRECTORY.fullmatch(name), path.parent.parts)
    directory = PurePosixPath(*directory_names)
    is_part = directory != path.parent or _PART_NAME.fullmatch(path.name) or directory.suffix == ".parquet"
    return directory if is_part else path


class _DirectoryScanner:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._entry_count = 0
        self._skipped_paths: list[tuple[str, PurePosixPath]] = []

    def scan_root(self) -> Listing:
        files = {file.relative_path: file for file in self._scan_directory(PurePosixPath())}
        sources = tuple(
            Source(table_path, tuple(files[path] for path in paths)) for table_path, paths in group_parts(files).items()
        )
        if not sources:
            reasons = "".join(f" Skipped {path}: {reason}." for reason, path in self._skipped_paths[:1])
            raise DatabaseUnavailableError(
                f"{self._root} contains no {FORMAT_NAMES} file.{reasons} Add one, or name another directory."
            )
        if len(sources) > limits.MAX_SOURCE_COUNT:
            raise self._create_limit_error(f"{limits.MAX_SOURCE_COUNT:,} data files")
        if sum(source.size for source in sources if source.size <= limits.MAX_FILE_BYTES) > limits.MAX_TOTAL_BYTES:
            raise self._create_limit_error(f"{limits.MAX_TOTAL_BYTES // 2**30} GB of data files")
        return Listing(sources, tuple(sorted(self._skipped_paths)))

    def _scan_directory(self, directory: PurePosixPath) -> Iterator[SourceFile]:
        with os.scandir(self._root / directory) as iterator:
            entries = list(itertools.islice(iterator, limits.MAX_DIRECTORY_ENTRY_COUNT + 1))
        self._entry_count += len(entries)
        if self._entry_count > limits.MAX_DIRECTORY_ENTRY_COUNT:
            raise self._create_limit_error(f"{limits.MAX_DIRECTORY_ENTRY_COUNT:,} files and directories")
        if any(entry.name == "_delta_log" for entry in entries):
            # Its Parquet files include rows that were deleted or updated since.
            self._skipped_paths.append(("a Delta Lake table, which must be exported to Parquet", directory))
            return
        for entry in entries:
            if is_ignored_name(entry.name):
                continue
            path = directory / entry.name
            try:
                yield from self._scan_entry(entry, path)
            except OSError as error:
                self._skipped_paths.append((str(error.strerror).lower(), path))

    def _scan_entry(self, entry: os.DirEntry[str], path: PurePosixPath) -> Iterator[SourceFile]:
        is_link = entry.is_symlink() or entry.is_junction()
        if entry.is_dir() and is_link:
            self._skipped_paths.append(("a symbolic link to a directory", path))
        elif entry.is_dir():
            yield from self._scan_directory(path)
        elif is_data_file(path):
            real_path = Path(entry.path).resolve() if is_link else Path(entry.path)
            if not real_path.is_relative_to(self._root):
                self._skipped_paths.append(("a symbolic link that leaves the directory", path))
            elif is_link and any(map(is_ignored_name, real_path.relative_to(self._root).parts)):
                self._skipped_paths.append(("a symbolic link to a hidden file", path))
            elif stat.S_ISREG((status := real_path.lstat()).st_mode):
                yield SourceFile(path, real_path, FileVersion.from_status(status))
            else:
                self._skipped_paths.append(("not a regular file", path))

    def _create_limit_error(self, limit: str) -> DatabaseUnavailableError:
        return DatabaseUnavailableError(
            f"{self._root} contains more than the limit of {limit}. Name a subdirectory or one file."
        )
