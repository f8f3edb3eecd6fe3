"""Removes the names of restricted objects from query plans and health check results."""

from collections.abc import Callable
from dataclasses import replace

from dbmcp.model.health import HealthCheckResult
from dbmcp.model.plans import Plan, PlanOperation, PlanStep

type NamePredicate = Callable[[str], bool]  # whether a string names a restricted object


def redact_plan(plan: Plan, has_restricted_name: NamePredicate) -> Plan:
    """Return `plan` without the names of restricted objects, and without the row counts that depend on them.

    A view, a policy or an index can add names that the statement itself does not contain.
    """
    steps = [_redact_plan_step(step, has_restricted_name) for step in plan.steps]
    notes = [note for note in plan.notes if not has_restricted_name(note)]
    return replace(plan, steps=steps, notes=notes)


def _redact_plan_step(step: PlanStep, has_restricted_name: NamePredicate) -> PlanStep:
    if has_restricted_name(f"{step.label} {step.schema}.{step.table} {step.alias}"):
        return PlanStep(step.depth, PlanOperation.OTHER, "hidden")
    details = (step.index, step.key, step.filter)
    index, key, condition = ("(hidden)" if text and has_restricted_name(text) else text for text in details)
    if (index, key, condition) == details:
        return step
    return replace(
        step, index=index, key=key, filter=condition, estimated_rows=None, actual_rows=None, examined_rows=None
    )


def redact_health_check(check: HealthCheckResult, has_restricted_name: NamePredicate) -> HealthCheckResult:
    """Return `check` without the findings that name a restricted object. It is then reported as incomplete."""
    findings = [
        replace(finding, quoted_text="(hidden)") if has_restricted_name(finding.quoted_text) else finding
        for finding in check.findings
        if not has_restricted_name(f"{finding.evidence} {finding.fix_sql}")
    ]
    skip_reason = "the reason is hidden" if has_restricted_name(check.skip_reason) else check.skip_reason
    if len(findings) < len(check.findings):
        skip_reason = skip_reason or "the hide setting withholds a part"
    return replace(check, findings=findings, skip_reason=skip_reason)
