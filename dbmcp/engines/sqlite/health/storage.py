"""The health checks of the database file: free pages, WAL size and journal mode."""

from dbmcp import number_format
from dbmcp.engines.common.health.tables import is_large_table
from dbmcp.engines.sqlite.database_file import DatabaseFile
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.model.catalog import Catalog
from dbmcp.model.health import CheckSubject, Finding, HealthCheckResult, Severity

FREE_PAGES_TOPIC = "free pages"
WAL_SIZE_TOPIC = "WAL size"
JOURNAL_MODE_TOPIC = "journal mode"

MIN_REPORTED_FREE_FRACTION = 0.25  # a smaller fraction is soon reused
MIN_REPORTED_FREE_BYTES = 2**20
MIN_REPORTED_WAL_BYTES = 40 * 2**20  # ten times the size at which SQLite checkpoints by default

_PAGE_COUNTS_SQL = (
    "SELECT freelist_count, page_count, page_size FROM pragma_freelist_count, pragma_page_count, pragma_page_size"
)


def check_free_pages(driver: RestrictedConnection) -> HealthCheckResult:
    """Return a finding if VACUUM would reclaim a large part of the file."""
    free_page_count, page_count, page_size = driver.execute(_PAGE_COUNTS_SQL).fetchone()
    if (
        free_page_count * page_size < MIN_REPORTED_FREE_BYTES
        or free_page_count < MIN_REPORTED_FREE_FRACTION * page_count
    ):
        return HealthCheckResult(FREE_PAGES_TOPIC)
    free_size = number_format.format_byte_size(free_page_count * page_size)
    total_size = number_format.format_byte_size(page_count * page_size)
    evidence = f"{free_size} of {total_size} is empty"
    return HealthCheckResult(
        FREE_PAGES_TOPIC,
        [Finding(Severity.LOW, evidence, "VACUUM")],
        "the fix rewrites the file, and blocks writes meanwhile",
    )


def check_wal_size(file: DatabaseFile) -> HealthCheckResult:
    """Return a finding if the -wal file has at least MIN_REPORTED_WAL_BYTES."""
    wal_signature = file.read_signature("-wal")
    if not wal_signature or wal_signature.size < MIN_REPORTED_WAL_BYTES:
        return HealthCheckResult(WAL_SIZE_TOPIC)
    finding = Finding(
        Severity.MEDIUM,
        f"the -wal file is {number_format.format_byte_size(wal_signature.size)}",
        "PRAGMA wal_checkpoint(TRUNCATE)",
    )
    return HealthCheckResult(
        WAL_SIZE_TOPIC, [finding], "reads slow down as it grows. A reader that never ends keeps it from shrinking"
    )


def check_journal_mode(driver: RestrictedConnection, file: DatabaseFile, catalog: Catalog) -> HealthCheckResult:
    """Return a finding if the database uses a rollback journal and has a large table.

    Reads of small tables are too short to block a writer.
    """
    (journal_mode,) = driver.execute("PRAGMA journal_mode").fetchone()
    # A WAL database that is opened as immutable does not report the journal mode "wal".
    if journal_mode == "wal" or file.must_open_immutable():
        return HealthCheckResult(JOURNAL_MODE_TOPIC)
    if not any(map(is_large_table, catalog.tables.values())):
        return HealthCheckResult(JOURNAL_MODE_TOPIC, subject=CheckSubject.LARGE_TABLE)
    finding = Finding(Severity.LOW, "rollback journal", "PRAGMA journal_mode = WAL")
    return HealthCheckResult(
        JOURNAL_MODE_TOPIC, [finding], "readers and the writer block each other. WAL needs a local disk"
    )
