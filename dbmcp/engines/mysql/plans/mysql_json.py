"""Parses EXPLAIN FORMAT=JSON into a Plan, for MySQL versions without FORMAT=TREE."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dbmcp.engines.mysql.plans.mariadb_json import Node
from dbmcp.errors import UnsupportedFeatureError
from dbmcp.model.plans import Plan, PlanOperation, PlanStep

_OPERATION_LABELS = {
    "grouping_operation": "group",
    "duplicates_removal": "remove duplicates",
    "union_result": "union",
    "materialized_from_subquery": "materialize",
}
# Matches a string literal, which is preserved, or text to remove: schema qualifiers, backticks, `<cache>` markers and
# `/* select#2 */` comments.
_CONDITION_TOKEN = re.compile(r"('(?:[^'\\]|\\.)*')|`[^`]+`\.(?=`[^`]+`\.`)|`(\w+)`|<cache>|/\* select#\d+ \*/ ")


@dataclass
class _Join:
    is_repeated: bool = False  # whether the next table is read once for each row of an earlier one


def parse_plan(document: str) -> Plan:
    """Return the plan in `document`. Raise UnsupportedFeatureError if it is not valid JSON."""
    try:
        block = json.loads(document, strict=False)["query_block"]
    except ValueError:
        raise UnsupportedFeatureError("The server's plan is not valid JSON. Send EXPLAIN to query instead.") from None
    cost = block.get("cost_info", {}).get("query_cost")
    return Plan(list(_parse_node("query_block", block, 0, _Join())), float(cost) if cost else None)


def _parse_node(name: str, node: Any, depth: int, join: _Join) -> Iterator[PlanStep]:
    if isinstance(node, list):
        for item in node:
            yield from _parse_node(name, item, depth, join)
        return
    if not isinstance(node, dict):
        return
    if "message" in node:
        yield PlanStep(depth, PlanOperation.OTHER, node["message"].lower())
    if name == "table" and "message" not in node:
        yield _parse_table_step(node, depth, join.is_repeated)
        join.is_repeated = join.is_repeated or node.get("rows_examined_per_scan", 1) > 1
        depth += 1
    for operation, label in _iter_operations(name, node):
        yield PlanStep(depth, operation, label)
        depth += 1
    if name.endswith(("subqueries", "subquery", "specifications")):
        # A materialized IN subquery is marked as dependent, although it runs once.
        join = _Join(node.get("dependent", False) and name != "materialized_from_subquery")
    for child_name, child in node.items():
        yield from _parse_node(child_name, child, depth, join)


def _iter_operations(name: str, node: Node) -> Iterator[tuple[PlanOperation, str]]:
    if name in _OPERATION_LABELS:
        yield PlanOperation.OTHER, _OPERATION_LABELS[name]
    elif name.endswith("subqueries"):
        yield PlanOperation.OTHER, "subquery"
    if node.get("using_filesort"):
        yield PlanOperation.SORT, "sort"
    if node.get("using_temporary_table") and name != "materialized_from_subquery":
        yield PlanOperation.TEMPORARY, "temporary table"


def _parse_table_step(table: Node, depth: int, is_repeated: bool) -> PlanStep:
    is_scan = table.get("access_type") in ("ALL", "index")
    index = table.get("key", "")
    if table.get("access_type") == "index_merge":  # such as `union(a,intersect(b,c))`
        index = ", ".join(re.findall(r"([^(),]+)[,)]", index))
    conditions = " and ".join(table[name] for name in ("index_condition", "attached_condition") if name in table)
    examined_rows = table.get("rows_examined_per_scan")
    return PlanStep(
        depth,
        PlanOperation.SCAN if is_scan else PlanOperation.SEARCH,
        "scan" if is_scan else "search",
        alias=table.get("table_name", ""),
        index="primary key" if index == "PRIMARY" else index,
        key="" if is_scan else ", ".join(table.get("used_key_parts", ())),
        filter=_CONDITION_TOKEN.sub(lambda token: token[1] or token[2] or "", conditions),
        estimated_rows=None if examined_rows is None else examined_rows * float(table.get("filtered", 100)) / 100,
        is_repeated=is_repeated,
    )
