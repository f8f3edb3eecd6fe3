"""The health checks of tables: sizes, stale statistics and key overflow."""

from collections.abc import Iterable, Mapping

from dbmcp import number_format
from dbmcp.model.catalog import Catalog, Table, TableName
from dbmcp.model.health import MIN_LARGE_TABLE_ROWS, CheckSubject, Finding, HealthCheckResult, Severity

TABLE_SIZES_TOPIC = "table sizes"
STATISTICS_TOPIC = "statistics"
KEY_OVERFLOW_TOPIC = "key overflow"

LARGE_TABLE_BYTES = 10 * 2**20
STALE_ROW_COUNT_FACTOR = 2  # a smaller error in a row count seldom changes a plan
OVERFLOW_WARNING_RATIO = 0.75  # warn early, because widening a large table's key needs planning
OVERFLOW_CRITICAL_RATIO = 0.9
MAX_LISTED_COLUMNS = 3


def map_relations_to_tables(catalog: Catalog) -> dict[TableName, Table]:
    """Return the visible table for the name of each table and of each of its partitions."""
    return {name: table for table in catalog.tables.values() for name in (table.name, *table.partitions)}


def is_large_table(table: Table) -> bool:
    """Return whether `table` is estimated to have at least MIN_LARGE_TABLE_ROWS rows."""
    return (table.row_estimate or 0) >= MIN_LARGE_TABLE_ROWS


def rank_largest_tables(catalog: Catalog, sizes: Mapping[TableName, int]) -> HealthCheckResult:
    """Return the large tables, ranked by size or else by row count.

    `sizes` are in bytes and include indexes. They are empty if the engine cannot read them cheaply.
    """
    findings = []
    for name, table in catalog.tables.items():
        row_count = table.row_estimate or 0
        size_bytes = sizes.get(name, 0)
        if is_large_table(table) or size_bytes >= LARGE_TABLE_BYTES:
            measurements = []
            if size_bytes:
                measurements.append(number_format.format_byte_size(size_bytes))
            if row_count:
                measurements.append(f"~{number_format.format_compact_count(row_count)} rows")
            evidence = f"{catalog.format_table_name(name)} {', '.join(measurements)}"
            findings.append(Finding(Severity.NONE, evidence, "", [name], size_bytes or row_count))
    return HealthCheckResult(
        "largest tables" if findings else TABLE_SIZES_TOPIC, findings, is_ranking=True, subject=CheckSubject.LARGE_TABLE
    )


def build_stale_statistics_result(findings: Iterable[Finding], skip_reason: str = "") -> HealthCheckResult:
    """Return the result of the statistics check for `findings` from `find_stale_statistics`."""
    return HealthCheckResult(
        STATISTICS_TOPIC,
        list(findings),
        "missing or stale, so the planner guesses",
        skip_reason,
        subject=CheckSubject.LARGE_TABLE,
    )


def find_stale_statistics(
    catalog: Catalog, table: Table, analyzed_row_count: int | None, analyze_sql_template: str
) -> list[Finding]:
    """Return one finding if `table` is large and its statistics are missing or stale, or else none.

    `analyzed_row_count` is the row count in the statistics, or None if there are none. `analyze_sql_template` has `{}`
    for the table's name.
    """
    row_count = table.row_estimate or 0
    name = catalog.format_table_name(table.name)
    smaller_count, larger_count = sorted((row_count, analyzed_row_count or 0))
    if larger_count < MIN_LARGE_TABLE_ROWS or larger_count <= smaller_count * STALE_ROW_COUNT_FACTOR:
        return []
    if analyzed_row_count is None:
        problem = "never analyzed"
    else:
        problem = f"analyzed at {number_format.format_compact_count(analyzed_row_count)}"
    evidence = f"{name}: ~{number_format.format_compact_count(row_count)} rows, {problem}"
    return [Finding(Severity.MEDIUM, evidence, analyze_sql_template.format(name), [table.name], larger_count)]


def build_key_overflow_result(findings: Iterable[Finding], advice: str, skip_reason: str = "") -> HealthCheckResult:
    """Return the result of the key overflow check for `findings` from `build_key_overflow_finding`."""
    return HealthCheckResult(
        KEY_OVERFLOW_TOPIC,
        list(findings),
        f"inserts fail at the limit. {advice}",
        skip_reason,
        subject=CheckSubject.AUTO_INCREMENT,
    )


def build_key_overflow_finding(
    table: Table | None, key: str, current_value: int, max_value: int, fix: str, remark: str = ""
) -> Finding:
    """Return the finding for the counter named `key`, whose `current_value` is close to `max_value`."""
    used_fraction = current_value / max_value
    current_text = number_format.format_compact_count(current_value)
    max_text = number_format.format_compact_count(max_value)
    evidence = f"{key} is at {current_text} of {max_text} ({used_fraction:.0%}){remark}"
    return Finding(
        Severity.HIGH if used_fraction >= OVERFLOW_CRITICAL_RATIO else Severity.MEDIUM,
        evidence,
        fix,
        [table.name] if table else [],
        used_fraction,
    )


def format_referencing_columns(catalog: Catalog, table: Table, column: str) -> str:
    """Return the names of the foreign key columns that reference `column`, which must be widened with it."""
    names = []
    for child, key in catalog.incoming_foreign_keys.get(table.name, ()):
        if column in key.target_columns:
            child_column = key.columns[key.target_columns.index(column)]
            names.append(f"{catalog.format_table_name(child.name)}.{catalog.identifier_rules.quote_name(child_column)}")
    text = ", ".join(names[:MAX_LISTED_COLUMNS])
    if len(names) > MAX_LISTED_COLUMNS:
        text += f" and {len(names) - MAX_LISTED_COLUMNS} more"
    return text
