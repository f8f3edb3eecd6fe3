"""Parses MySQL's EXPLAIN FORMAT=TREE into a Plan."""

import re
from dataclasses import replace

from dbmcp.model.plans import Plan, PlanOperation, PlanStep

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# `-> Table scan on t  (cost=1.25 rows=10) (actual time=0.02..0.04 rows=10 loops=1)`
_PLAN_LINE = re.compile(
    rf"(?P<indent> *)-> (?P<text>.*?)"
    rf"(?: +\((?:cost=(?:{_NUMBER}\.\.)?(?P<cost>{_NUMBER}) )?rows=(?P<rows>{_NUMBER})\))?"
    rf"(?: +\(actual time={_NUMBER}\.\.(?P<ms>{_NUMBER}) rows=(?P<actual>{_NUMBER}) loops=(?P<loops>{_NUMBER})\)"
    r"| +(?P<never>\(never executed\)))?\s*",
    re.DOTALL,
)
# `Index lookup on t using by_user (user_id = 5), with index condition: (t.total > 1)`
_TABLE_ACCESS = re.compile(
    r"(?P<method>[\w -]*?(?:scan|lookup|search)[\w ]*?|Constant row) (?:on|from) (?P<alias>.+?)"
    r"(?: using (?P<index>.+?))?(?: (?:over )?(?P<key>\(.*?))?(?:,? with index condition: (?P<filter>.*))?",
    re.DOTALL,
)
_TEMPORARY_TABLE = re.compile(r"temporary table|^(?:Union |Intersect |Except )?materialize", re.IGNORECASE)


def parse_plan(document: str) -> Plan:
    """Return the plan in `document`, with each filter merged into the step that produces its input."""
    lines = [line for text in re.split(r"\n(?= *-> )", document) if (line := _PLAN_LINE.fullmatch(text))]
    if not lines:  # such as `<not executable by iterator executor>`
        return Plan([PlanStep(0, PlanOperation.OTHER, document.strip())])
    steps: list[PlanStep] = []
    parents: list[tuple[int, int, bool]] = []  # indent, depth of children, and whether those are repeated
    nested_loops: dict[int, float | None] = {}  # by indent: the estimated rows of the first child, once known
    pending_filter: PlanStep | None = None  # a filter to merge into the next visible step
    for line in lines:
        indent = len(line["indent"])
        text = line["text"]
        while parents and parents[-1][0] >= indent:
            nested_loops.pop(parents.pop()[0], None)
        parent_indent, depth, is_repeated = parents[-1] if parents else (-1, 0, False)
        step = _parse_step(depth, line)
        if parent_indent in nested_loops:
            is_repeated = is_repeated or (nested_loops[parent_indent] or 0) > 1
            nested_loops[parent_indent] = nested_loops[parent_indent] or step.estimated_rows
        if text.startswith("Nested loop"):
            nested_loops[indent] = None
        if text.startswith(("Select #", "Materialize", "Hash")):
            is_repeated = text.startswith("Select #") and "dependent" in text
        is_visible = not text.startswith(("Filter: ", "Stream results", "Table scan on <"))
        child_depth = depth + 1 if is_visible else depth
        parents.append((indent, child_depth, is_repeated))
        if text.startswith("Filter: "):
            pending_filter = _merge_filter_into_step(step, pending_filter) if pending_filter else step
        elif is_visible:
            if pending_filter:
                step = _merge_filter_into_step(step, pending_filter)
            steps.append(replace(step, is_repeated=is_repeated))
            pending_filter = None
    root = lines[0]
    row_count = round(float(root["actual"])) if root["actual"] else None
    return Plan(steps, _parse_optional_float(root["cost"]), _parse_optional_float(root["ms"]), row_count)


def _merge_filter_into_step(step: PlanStep, filter_step: PlanStep) -> PlanStep:
    repeats_key = filter_step.filter.replace(f"{step.alias}.", "") == step.key
    condition = " and ".join(filter(None, (step.filter, "" if repeats_key else filter_step.filter)))
    estimated_rows = step.estimated_rows if filter_step.estimated_rows is None else filter_step.estimated_rows
    return replace(
        step,
        filter=condition,
        estimated_rows=estimated_rows,
        actual_rows=filter_step.actual_rows,
        duration_ms=filter_step.duration_ms,
    )


def _parse_step(depth: int, line: re.Match[str]) -> PlanStep:
    loops = 0 if line["never"] else _parse_optional_float(line["loops"])
    actual_rows = _parse_optional_float(line["actual"])
    step = replace(
        _parse_step_description(depth, line["text"]),
        estimated_rows=_parse_optional_float(line["rows"]),
        actual_rows=actual_rows,
        loops=loops,
    )
    if not loops or actual_rows is None:
        return step
    return replace(
        step, duration_ms=float(line["ms"]) * loops, examined_rows=actual_rows * loops if step.alias else None
    )


def _parse_step_description(depth: int, text: str) -> PlanStep:
    name, _, detail = text.partition(": ")
    if name == "Filter":
        return PlanStep(depth, PlanOperation.OTHER, "filter", filter=detail)
    if name.startswith("Sort") and detail:
        return PlanStep(
            depth, PlanOperation.SORT, "sort", key=re.sub(r", limit input to \d+ row\(s\) per chunk$", "", detail)
        )
    if access := _TABLE_ACCESS.fullmatch(text):
        key = re.sub(r" ?\(reverse\)|; iterate backwards", "", access["key"] or "")
        is_scan = access["method"].lower().endswith(("table scan", "index scan"))
        operation, label = (PlanOperation.SCAN, "scan") if is_scan else (PlanOperation.SEARCH, "search")
        index = "primary key" if access["index"] == "PRIMARY" else access["index"] or ""
        return PlanStep(
            depth, operation, label, alias=access["alias"], index=index, key=key, filter=access["filter"] or ""
        )
    if join := re.fullmatch(r"([\w ]*hash \w*join) (\(.*)", text, re.IGNORECASE | re.DOTALL):
        return PlanStep(
            depth, PlanOperation.OTHER, join[1].lower().removeprefix("inner "), key=join[2].replace("<hash>", "")
        )
    if name.startswith("Limit"):
        return PlanStep(depth, PlanOperation.OTHER, "limit")
    label = name[:1].lower() + name[1:].replace(" inner join", "")
    return PlanStep(
        depth, PlanOperation.TEMPORARY if _TEMPORARY_TABLE.search(name) else PlanOperation.OTHER, label, key=detail
    )


def _parse_optional_float(text: str | None) -> float | None:
    return float(text) if text else None
