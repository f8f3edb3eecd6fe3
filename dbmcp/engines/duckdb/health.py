"""DuckDB's health checks. It keeps its statistics current and needs no indexes for joins, so none concerns those."""

from dbmcp.engines.duckdb.connection import Cursor
from dbmcp.engines.duckdb.instance import Contents
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import Finding, HealthCheckResult, Severity
from dbmcp.number_format import format_byte_size

FREE_BLOCKS_TOPIC = "free blocks"

MIN_REPORTED_FREE_FRACTION = 0.25  # a smaller fraction is soon reused
MIN_REPORTED_FREE_BYTES = 10 * 2**20
MIN_REPORTED_WAL_BYTES = 2**20  # DuckDB itself checkpoints at 16 MB, but dbmcp replays the log for each query

_BLOCK_COUNTS_SQL = """
SELECT free_blocks, total_blocks, block_size FROM pragma_database_size() WHERE database_name = current_database()"""
# How the note on a data file's column starts if its numbers or dates were not converted.
_UNCONVERTED_NOTE_PREFIXES = ("text", "numbers stored as strings")


def check_unreadable_tables(topic: str, catalog: Catalog, full_catalog: Catalog) -> HealthCheckResult:
    """Return a finding for each data file or view that cannot be read. `full_catalog` also has the hidden ones."""
    findings = [
        Finding(Severity.HIGH, catalog.format_table_name(name), tables=[name], quoted_text=table.read_error)
        for name, table in catalog.tables.items()
        if table.read_error
    ]
    # A column pattern in `hide` or `mask` hides every unreadable table that might have that column.
    is_complete = len(findings) == sum(bool(table.read_error) for table in full_catalog.tables.values())
    skip_reason = "" if is_complete else "the hide, mask or schemas setting withholds a part"
    return HealthCheckResult(topic, findings, "every query on them fails", skip_reason)


def check_unconverted_columns(catalog: Catalog) -> HealthCheckResult:
    """Return a finding for each column of a data file that holds numbers or dates, but was read as text."""
    findings = [
        Finding(
            Severity.MEDIUM,
            f"{catalog.format_table_name(name)}.{catalog.identifier_rules.quote_name(column.name)}",
            tables=[name],
            weight=table.row_estimate or 0,
            quoted_text=column.comment,
        )
        for name, table in catalog.tables.items()
        for column in table.columns
        if column.comment.startswith(_UNCONVERTED_NOTE_PREFIXES) and not column.is_masked
    ]
    return HealthCheckResult("column types", findings, "these sort and compare as text. Cast them, or correct the file")


def check_wal_size(contents: Contents) -> HealthCheckResult:
    """Return a finding if the .wal file has at least MIN_REPORTED_WAL_BYTES."""
    size = contents.wal_signature.size if contents.wal_signature else 0
    finding = Finding(Severity.MEDIUM, f"the .wal file is {format_byte_size(size)}", "CHECKPOINT")
    findings = [finding] if size >= MIN_REPORTED_WAL_BYTES else []
    return HealthCheckResult("WAL size", findings, "a writer did not close the database, so each query replays it")


def check_free_blocks(cursor: Cursor) -> list[HealthCheckResult]:
    """Return a finding if a copy of the database would be much smaller than its file."""
    ((free_block_count, block_count, block_size),) = cursor.execute(_BLOCK_COUNTS_SQL).fetchall()
    free_bytes, total_bytes = free_block_count * block_size, block_count * block_size
    if free_bytes < max(MIN_REPORTED_FREE_BYTES, MIN_REPORTED_FREE_FRACTION * total_bytes):
        return [HealthCheckResult(FREE_BLOCKS_TOPIC)]
    finding = Finding(Severity.LOW, f"{format_byte_size(free_bytes)} of {format_byte_size(total_bytes)} is empty")
    advice = "later writes reuse them. VACUUM does not shrink the file; COPY FROM DATABASE into a new one does"
    return [HealthCheckResult(FREE_BLOCKS_TOPIC, [finding], advice)]
