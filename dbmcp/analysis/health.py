"""Builds the health report for a database or for one table."""

from collections.abc import Collection
from dataclasses import replace

from dbmcp.database import Database
from dbmcp.model.catalog import Table
from dbmcp.model.health import MIN_LARGE_TABLE_ROWS, CheckSubject, Finding, HealthCheckResult, Severity
from dbmcp.render.health import render_health


async def build_health_report(database: Database, max_bytes: int, table: Table | None = None) -> str:
    """Run the health checks and return the report text, restricted to `table` if it is given."""
    checks = await database.check_health()
    catalog = await database.get_catalog()
    if not table:
        checks = _mark_inapplicable_checks(checks, catalog.tables.values())
        return render_health(catalog.server_version, checks, max_bytes)
    table_checks = [_filter_findings_by_table(check, table) for check in checks]
    title = f"{catalog.server_version}, table {catalog.format_table_name(table.name)}"
    return render_health(title, _mark_inapplicable_checks(table_checks, [table]), max_bytes)


def _mark_inapplicable_checks(checks: list[HealthCheckResult], tables: Collection[Table]) -> list[HealthCheckResult]:
    """Set `skip_reason` on each check that passed only because `tables` have nothing for it to inspect."""
    skip_reasons: dict[CheckSubject | None, str] = {}
    if not any(table.indexes or table.primary_key for table in tables):
        skip_reasons[CheckSubject.INDEX] = "there is no index"
    if not any(table.foreign_keys for table in tables):
        skip_reasons[CheckSubject.FOREIGN_KEY] = "no foreign key is declared"
    if not any(column.default == "auto" for table in tables for column in table.columns):
        skip_reasons[CheckSubject.AUTO_INCREMENT] = "no column numbers itself"
    if not any((table.row_estimate or 0) >= MIN_LARGE_TABLE_ROWS for table in tables):
        skip_reasons[CheckSubject.LARGE_TABLE] = f"no table is known to have {MIN_LARGE_TABLE_ROWS:,} rows"
    return [
        check
        if check.findings or check.skip_reason
        else replace(check, skip_reason=skip_reasons.get(check.subject, ""))
        for check in checks
    ]


def _filter_findings_by_table(check: HealthCheckResult, table: Table) -> HealthCheckResult:
    def is_relevant_to_table(finding: Finding) -> bool:
        if finding.tables:
            return table.name in finding.tables
        # A problem of the entire database applies to every table.
        return finding.severity > Severity.NONE and not check.is_ranking

    return replace(check, findings=list(filter(is_relevant_to_table, check.findings)))
