"""Renders health checks as text: findings by severity, then skipped checks, then one line for the passed checks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dbmcp.escaping import escape_control_characters
from dbmcp.model.health import Finding, HealthCheckResult, Severity
from dbmcp.render.text import collapse_whitespace, format_count, get_utf8_length, truncate_to_bytes

# Each entry is (findings per check, characters of quoted text). The first level that fits is used.
_DETAIL_LEVELS = ((5, 300), (3, 200), (1, 120), (0, 0))


def render_health(title: str, checks: Sequence[HealthCheckResult], max_bytes: int) -> str:
    """Return the report for `checks`, at the highest level of detail that fits in `max_bytes`."""
    checks_with_findings = sorted((check for check in checks if check.findings), key=lambda check: -check.severity)
    problem_count = sum(
        finding.severity > Severity.NONE for check in checks_with_findings for finding in check.findings
    )
    summary = (
        f"{format_count(problem_count, 'problem')}, worst first. No fix has been run."
        if problem_count
        else "no problems found."
    )
    for max_findings, max_quote_length in _DETAIL_LEVELS:
        sections = (
            line for check in checks_with_findings for line in _iter_check_lines(check, max_findings, max_quote_length)
        )
        text = "\n".join(
            map(escape_control_characters, [f"{title}: {summary}", *sections, *_iter_skipped_and_passed_lines(checks)])
        )
        if get_utf8_length(text) <= max_bytes:
            break
    return truncate_to_bytes(text, max_bytes)


def _iter_check_lines(check: HealthCheckResult, max_findings: int, max_quote_length: int) -> Iterator[str]:
    heading = f"{check.severity.name} {check.topic}" if check.severity else check.topic
    if not max_findings:
        if check.severity:
            yield f"{heading}: {sum(finding.severity > Severity.NONE for finding in check.findings)}"
        return
    displayed_findings = sorted(check.findings, key=lambda finding: (-finding.severity, -finding.weight))[:max_findings]
    if not check.severity and not any(finding.quoted_text for finding in displayed_findings):
        yield f"{heading}: {'; '.join(finding.evidence for finding in displayed_findings)}"
        return
    if len(displayed_findings) < len(check.findings) and not check.is_ranking:
        heading += f" (worst {len(displayed_findings)} of {len(check.findings)})"
    yield f"{heading}: {check.advice}".rstrip()
    for finding in displayed_findings:
        yield from _iter_finding_lines(finding, max_quote_length)


def _iter_finding_lines(finding: Finding, max_quote_length: int) -> Iterator[str]:
    quote = (
        finding.quoted_text
        if len(finding.quoted_text) <= max_quote_length
        else _truncate_middle(finding.quoted_text, max_quote_length)
    )
    yield "- " + collapse_whitespace(f"{finding.evidence}: {quote}" if quote else finding.evidence)
    if finding.fix_sql:
        yield f"  {finding.fix_sql};"


def _truncate_middle(statement: str, length: int) -> str:
    """Shorten `statement`, keeping more of its end: the select list matters less than the clauses that follow it."""
    return f"{statement[: length // 3]} … {statement[-2 * length // 3 :]}"


def _iter_skipped_and_passed_lines(checks: Sequence[HealthCheckResult]) -> Iterator[str]:
    topics_by_reason = defaultdict(list)
    for check in checks:
        if check.skip_reason:
            topics_by_reason["partly checked" if check.findings else "not checked", check.skip_reason].append(
                check.topic
            )
    for (status, skip_reason), names in topics_by_reason.items():
        yield f"{status}: {', '.join(names)} ({skip_reason})"
    if passed_topics := [check.topic for check in checks if not (check.findings or check.skip_reason)]:
        yield f"fine: {', '.join(passed_topics)}"
