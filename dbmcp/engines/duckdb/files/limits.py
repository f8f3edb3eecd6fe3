"""The limits on data files, and the error for a file that cannot become a table. docs/files.md states the limits."""

from dbmcp.errors import DbmcpError
from dbmcp.number_format import format_byte_size

MAX_FILE_BYTES = 4 * 2**30  # one file, one partitioned directory, or the expanded contents of one zip archive
MAX_TOTAL_BYTES = 16 * 2**30  # all files of a directory
MAX_WORKBOOK_BYTES = 512 * 2**20  # expanded; a sheet is held in memory
MAX_COMPRESSION_RATIO = 500  # applies beyond MIN_RATIO_CHECK_BYTES; ordinary data stays below 50
MIN_RATIO_CHECK_BYTES = 64 * 2**20
MAX_SOURCE_COUNT = 1_000  # a partitioned directory counts once
MAX_DIRECTORY_ENTRY_COUNT = 20_000  # of any type, in all subdirectories or in one archive
MAX_COLUMN_COUNT = 2_000
MAX_ROW_BYTES = 16 * 2**20
MAX_JSON_WRAPPER_BYTES = 64 * 2**20  # an object that wraps the records is parsed whole


class UnreadableFileError(DbmcpError):
    """One file cannot be read. The message gives the cause and the next step, and quotes no cell value."""


def check_size(byte_count: int, max_bytes: int, subject: str = "it") -> None:
    """Raise UnreadableFileError if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise UnreadableFileError(
            f"{subject} is larger than the limit of {format_byte_size(max_bytes)}. "
            "Split it, or load it into a database."
        )


def check_expanded_size(expanded_bytes: int, compressed_bytes: int, max_bytes: int) -> None:
    """Raise UnreadableFileError if compressed data expands beyond `max_bytes` or MAX_COMPRESSION_RATIO."""
    check_size(expanded_bytes, max_bytes, "its expanded content")
    if expanded_bytes > max(MIN_RATIO_CHECK_BYTES, compressed_bytes * MAX_COMPRESSION_RATIO):
        raise UnreadableFileError(
            f"it expands to more than the limit of {MAX_COMPRESSION_RATIO} times its size. Decompress it first."
        )


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise UnreadableFileError(
            f"it has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. Remove some columns."
        )
