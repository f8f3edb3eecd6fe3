"""Renders a query plan, its findings and its index advice as text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from dbmcp import number_format
from dbmcp.escaping import escape_control_characters
from dbmcp.model.plans import Plan, PlanStep
from dbmcp.render.text import (
    count_fitting_texts,
    format_count,
    format_notes,
    get_utf8_length,
    truncate_to_bytes,
    truncate_to_length,
)

MAX_CONDITION_LENGTH = 160
MAX_STEPS = 80
MAX_SIMILAR_STEPS = 3  # of the partitions or branches under one step


def render_plan(
    plan: Plan,
    costly_findings: Sequence[str] | None,
    index_advice_lines: Sequence[str],
    notes: Sequence[str],
    max_bytes: int,
) -> str:
    """Return the plan and its advice within `max_bytes`. Plan steps are dropped first, so that the advice is kept.

    `costly_findings` is None if the plan was not analyzed.
    """
    footer_lines = [""]
    if plan.duration_ms is not None:
        footer_lines.append(_format_timing(plan))
    if costly_findings:
        footer_lines.append("costly:")
        footer_lines += [f"- {_replace_line_breaks(finding)}" for finding in costly_findings]
    elif costly_findings == []:
        footer_lines.append("no costly step")
    if index_advice_lines:
        footer_lines += ["", *map(escape_control_characters, index_advice_lines)]
    footer_lines += format_notes([*plan.notes, *notes])

    lines = list(_iter_step_lines(plan.steps))
    byte_budget = max_bytes - get_utf8_length("\n".join(footer_lines)) - len("\n… 100000 more steps")
    fitting_count = count_fitting_texts(lines[:MAX_STEPS], byte_budget)
    if fitting_count < len(lines):
        lines[fitting_count:] = [f"… {len(lines) - fitting_count} more steps"]
    return truncate_to_bytes("\n".join([*lines, *footer_lines]), max_bytes)


def describe_plan_step(step: PlanStep) -> str:
    """Return the operation, table, alias and index of `step`, without its conditions and metrics."""
    names = [step.table, step.alias] if step.alias != step.table else [step.table]
    return " ".join(filter(None, [step.label, *names, step.index and f"using {step.index}"]))


def _format_timing(plan: Plan) -> str:
    rows = "" if plan.row_count is None else f", {format_count(plan.row_count, 'row')}"
    return f"ran in {_format_milliseconds(plan.duration_ms or 0)}{rows}"


def _format_milliseconds(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds >= 10 else f"{milliseconds:.1f} ms"


def _iter_step_lines(steps: Sequence[PlanStep]) -> Iterator[str]:
    def get_similarity_key(step: PlanStep) -> object:
        # Partitions have aliases such as `orders_1` and `orders_2`. A step without an alias is never grouped.
        return step.depth, step.label, re.sub(r"_\d+$", "", step.alias) or id(step)

    for _, group in groupby(steps, get_similarity_key):
        similar_steps = list(group)
        displayed_steps = (
            similar_steps if len(similar_steps) <= MAX_SIMILAR_STEPS + 1 else similar_steps[:MAX_SIMILAR_STEPS]
        )
        yield from map(_format_step_line, displayed_steps)
        if len(displayed_steps) < len(similar_steps):
            yield f"{' ' * similar_steps[0].depth}… {len(similar_steps) - len(displayed_steps)} more like it"


def _format_step_line(step: PlanStep) -> str:
    words = [describe_plan_step(step)]
    if step.key:
        words.append(f"on {_format_condition(step.key)}")
    if step.filter:
        words.append(f"where {_format_condition(step.filter)}")
    metrics = []
    if step.estimated_rows is not None:
        noun = "row" if step.estimated_rows == 1 else "rows"
        metrics.append(f"~{number_format.format_compact_count(step.estimated_rows)} {noun}")
    if step.loops == 0:
        metrics.append("never ran")
    elif step.actual_rows is not None:
        loops = f" x{step.loops:.0f}" if (step.loops or 1) > 1 else ""
        metrics.append(f"got {number_format.format_compact_count(step.actual_rows)}{loops}")
    if step.duration_ms and step.duration_ms >= 0.05:  # A shorter duration would be shown as 0.0 ms.
        metrics.append(_format_milliseconds(step.duration_ms))
    if step.is_on_disk:
        metrics.append("on disk")
    line = " " * step.depth + _replace_line_breaks(" ".join(words))
    return f"{line} [{', '.join(metrics)}]" if metrics else line


def _format_condition(text: str) -> str:
    """Truncate `text`, and remove parentheses that enclose all of it: those of `(a = 1)`, not of `(a) OR (b)`."""
    depths = list(accumulate((character == "(") - (character == ")") for character in text))
    if text.startswith("(") and 0 not in depths[:-1]:
        text = text[1:-1]
    return truncate_to_length(text, MAX_CONDITION_LENGTH)


def _replace_line_breaks(text: str) -> str:
    return " ".join(text.splitlines())
