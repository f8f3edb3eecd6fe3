"""Parses MariaDB's EXPLAIN FORMAT=JSON into a Plan."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dbmcp.errors import UnsupportedFeatureError
from dbmcp.model.plans import Plan, PlanOperation, PlanStep

type Node = dict[str, Any]

# The JSON keys that produce a plan step. The content of any other key belongs to the enclosing step.
_STEP_OPERATIONS = {
    "filesort": (PlanOperation.SORT, "sort"),
    "temporary_table": (PlanOperation.TEMPORARY, "temporary table"),
    "duplicate_removal": (PlanOperation.OTHER, "remove duplicates"),
    "duplicates_removal": (PlanOperation.OTHER, "remove duplicates"),
    "window_functions_computation": (PlanOperation.OTHER, "window"),
    "union_result": (PlanOperation.OTHER, "union"),
    "recursive_union": (PlanOperation.OTHER, "recursive union"),
    "materialized": (PlanOperation.OTHER, "materialize"),
    "subqueries": (PlanOperation.OTHER, "subquery"),
}


def parse_plan(document: str) -> Plan:
    """Return the plan in `document`. Raise UnsupportedFeatureError if it is not valid JSON."""
    try:
        block = json.loads(document, strict=False, object_pairs_hook=_build_node_with_duplicate_keys)["query_block"]
    except ValueError:
        raise UnsupportedFeatureError("The server's plan is not valid JSON. Send EXPLAIN to query instead.") from None
    steps = list(_iter_steps(block, 0, _NestedLoop(False)))
    union_branches = block.get("union_result", {}).get("query_specifications", [])
    blocks = [branch["query_block"] for branch in union_branches] or [block]
    durations_ms = [timed_block["r_total_time_ms"] for timed_block in blocks if "r_total_time_ms" in timed_block]
    return Plan(steps, block.get("cost"), sum(durations_ms) if durations_ms else None)


def _build_node_with_duplicate_keys(pairs: list[tuple[str, Any]]) -> Node:
    """Return a dict in which trailing spaces make duplicate keys unique.

    Older servers list every table of a join under the same key.
    """
    node: Node = {}
    for name, value in pairs:
        while name in node:
            name += " "
        node[name] = value
    return node


class _NestedLoop:
    """The state of one join. `is_repeated` is whether its next table is read once for each preceding row."""

    def __init__(self, is_repeated: bool) -> None:
        self.is_repeated = is_repeated


def _iter_steps(node: Any, depth: int, loop: _NestedLoop) -> Iterator[PlanStep]:
    if isinstance(node, list):
        for item in node:
            yield from _iter_steps(item, depth, loop)
    elif isinstance(node, dict):
        for name, child in node.items():
            yield from _iter_steps_for_key(name.rstrip(), child, depth, loop)


def _iter_steps_for_key(name: str, node: Any, depth: int, loop: _NestedLoop) -> Iterator[PlanStep]:
    if name == "block-nl-join":
        conditions = (part.get("attached_condition") for part in (node["table"], node))
        name = "table"
        node = node["table"] | {"attached_condition": " and ".join(filter(None, conditions))}
    if name == "table":
        step = _parse_table_step(node, depth, loop.is_repeated)
        loop.is_repeated = loop.is_repeated or node.get("rows", 1) > 1
        yield step
        yield from _iter_steps(node, depth + 1, _NestedLoop(False))
    elif name in _STEP_OPERATIONS:
        properties = node if isinstance(node, dict) else {}
        sort_key = _simplify_condition(properties.get("sort_key", ""))
        is_on_disk = bool(properties.get("r_sort_passes"))
        yield PlanStep(depth, *_STEP_OPERATIONS[name], key=sort_key, is_on_disk=is_on_disk)
        yield from _iter_steps(node, depth + 1, _NestedLoop(False))
    elif name == "expression_cache":  # only a correlated subquery has one
        yield from _iter_steps(node["query_block"], depth, _NestedLoop(True))
    else:
        yield from _iter_steps(node, depth, _NestedLoop(loop.is_repeated) if name == "query_block" else loop)


def _parse_table_step(table: Node, depth: int, is_repeated: bool) -> PlanStep:
    if "table_name" not in table:
        return PlanStep(depth, PlanOperation.OTHER, table.get("message", "no table").lower())
    is_scan = table.get("access_type") in ("ALL", "index", "hash_ALL", "hash_index")
    merged_indexes = list(_iter_merged_indexes(table.get("index_merge")))
    index = ", ".join(part["key"] for part in merged_indexes) or table.get("key", "")
    key_columns = []
    for part in merged_indexes or [table]:
        key_columns += part.get("used_key_parts", ())
    conditions = (table.get(name) for name in ("index_condition", "attached_condition"))
    loops = table.get("r_loops")
    rows_per_loop = table.get("r_rows")
    operation, label = (PlanOperation.SCAN, "scan") if is_scan else (PlanOperation.SEARCH, "search")
    return PlanStep(
        depth,
        operation,
        label,
        alias=table["table_name"],
        index="primary key" if index == "PRIMARY" else index,
        key="" if is_scan else ", ".join(key_columns),
        filter=_simplify_condition(" and ".join(filter(None, conditions))),
        estimated_rows=table["rows"] * table.get("filtered", 100) / 100 if "rows" in table else None,
        actual_rows=None if rows_per_loop is None else rows_per_loop * (table.get("r_filtered") or 0) / 100,
        loops=loops,
        examined_rows=rows_per_loop * loops if rows_per_loop is not None and loops else None,
        duration_ms=table["r_table_time_ms"] + table.get("r_other_time_ms", 0) if "r_table_time_ms" in table else None,
        is_repeated=is_repeated and not table.get("access_type", "").startswith("hash"),
    )


def _iter_merged_indexes(node: Any) -> Iterator[Node]:
    if isinstance(node, dict) and "key" in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iter_merged_indexes(child)


def _simplify_condition(condition: str) -> str:
    """Remove backticks and `<cache>` markers outside string literals: `<cache>(1 + 2)` becomes `(1 + 2)`."""
    return re.sub(r"('(?:[^'\\]|\\.)*')|`(\w+)`|<cache>", lambda match: match[1] or match[2] or "", condition)
