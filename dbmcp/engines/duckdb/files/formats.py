"""Recognizes data files by their names. This module is imported at start-up, so it imports no reader."""

from enum import Enum, auto
from pathlib import PurePath


class FileFormat(Enum):
    CSV = auto()
    JSON = auto()
    PARQUET = auto()
    WORKBOOK = auto()
    ZIP = auto()


_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), FileFormat.CSV),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), FileFormat.JSON),
    **dict.fromkeys((".parquet", ".pq"), FileFormat.PARQUET),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), FileFormat.WORKBOOK),
    ".zip": FileFormat.ZIP,
}
FORMAT_NAMES = "CSV, TSV, Parquet, JSON, JSON Lines or xlsx"


def is_data_file(path: PurePath) -> bool:
    """Return whether the name of `path` has the suffix of a supported format."""
    return get_file_format(path) is not None


def is_gzipped(path: PurePath) -> bool:
    return path.suffix.lower() == ".gz"


def get_format_suffix(path: PurePath) -> str:
    """Return the lower-case suffix of `path` without `.gz`, such as `.csv`."""
    return PurePath(path.stem if is_gzipped(path) else path.name).suffix.lower()


def get_file_format(path: PurePath) -> FileFormat | None:
    return _FORMATS_BY_SUFFIX.get(get_format_suffix(path))


def strip_format_suffixes(name: str) -> str:
    """Return `name` without its format and compression suffixes: `a.csv.zip` gives `a`."""
    path = PurePath(name)
    while is_gzipped(path) or is_data_file(path) or path.suffix.lower() in (".snappy", ".zstd", ".gzip"):
        path = PurePath(path.stem)
    return path.name
