"""Runs EXPLAIN, optionally with HypoPG's hypothetical indexes, and converts its JSON to a Plan."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dbmcp.dialect.index_capabilities import ProposedIndex
from dbmcp.engines.common.pool import Pool
from dbmcp.engines.postgres.connection import Connection, Query, build_bound_query
from dbmcp.engines.postgres.dialect import DIALECT
from dbmcp.engines.postgres.values import parse_server_json
from dbmcp.errors import RequestError
from dbmcp.guard import Statement
from dbmcp.model.plans import Plan, PlanOperation, PlanStep

type PlanNode = dict[str, Any]

_EXPLAIN_PREFIX = "EXPLAIN (FORMAT JSON) "
_HYPOPG_SCHEMA_SQL = (
    "SELECT extnamespace::pg_catalog.regnamespace FROM pg_catalog.pg_extension WHERE extname = 'hypopg'"
)
_KEY_FIELDS = ("Index Cond", "Recheck Cond", "TID Cond", "Hash Cond", "Merge Cond", "Sort Key", "Group Key")
_TABLE_SCAN_NODE_TYPES = {"Seq Scan", "Index Scan", "Index Only Scan", "Bitmap Heap Scan", "Tid Scan", "Tid Range Scan"}
# The casts and operators that the planner prints: `(name)::text ~~ 'a%'::text` is simplified to `name LIKE 'a%'`.
_LITERAL_CAST_OR_LIKE_OPERATOR = re.compile(
    r"""('(?:[^']|'')*'|"[^"]*")(?:::(?:text|bpchar|numeric|date|timestamp with(?:out)? time zone)(?:\[\])?)?"""
    r"|(?<!\w)\(([\w.]+)\)::text\b|(?<= )(!?~~\*?)(?= )"
)
_LIKE_OPERATORS = {"~~": "LIKE", "~~*": "ILIKE", "!~~": "NOT LIKE", "!~~*": "NOT ILIKE"}


async def explain_statement(pool: Pool[Connection], statement: Statement, analyze: bool) -> Plan:
    """Return the plan of `statement`, which is also executed if `analyze` is true."""
    query = build_bound_query(statement, prefix="EXPLAIN (ANALYZE, FORMAT JSON) " if analyze else _EXPLAIN_PREFIX)

    async def fetch_plan(connection: Connection) -> str:
        with connection.redact_values(statement.needs_redaction):
            return str((await connection.fetch_rows(query.sql, *query.values))[0][0])

    return _parse_plan_json(await pool.run_with_connection(fetch_plan))


async def explain_with_hypothetical_indexes(
    pool: Pool[Connection], statement: Statement, indexes: Sequence[ProposedIndex]
) -> Plan | None:
    """Return the plan of `statement` as if `indexes` existed, or None if HypoPG is unavailable or fails."""

    async def fetch_hypothetical_plan(connection: Connection) -> Plan | None:
        if not (schema_rows := await connection.fetch_without_transaction(_HYPOPG_SCHEMA_SQL)):
            return None
        schema = schema_rows[0][0]
        create_queries = [
            Query(f"SELECT indexname FROM {schema}.hypopg_create_index($1)", [_build_create_index_sql(index)])
            for index in indexes
        ]
        try:
            # Hypothetical indexes survive a rollback. One round trip keeps this in one session, even behind a pooler.
            *create_results, plan_rows = await connection.fetch_batch(
                [*create_queries, build_bound_query(statement, prefix=_EXPLAIN_PREFIX)],
                cleanup_sql=f"SELECT {schema}.hypopg_reset()",
            )
        except RequestError:  # The role may not use the extension, or its version lacks this kind of index.
            return None
        proposed_names = {}  # by the name that HypoPG generated
        for name_rows, index in zip(create_results, indexes, strict=True):
            if name_rows:
                proposed_names[name_rows[0][0]] = index.name
        plan = _parse_plan_json(plan_rows[0][0])
        steps = [replace(step, index=proposed_names.get(step.index, step.index)) for step in plan.steps]
        return replace(plan, steps=steps)

    return await pool.run_with_connection(fetch_hypothetical_plan)


def _build_create_index_sql(index: ProposedIndex) -> str:
    quote = DIALECT.identifier_rules.quote_name
    return f"CREATE INDEX ON {quote(index.table.schema)}.{quote(index.table.name)} {index.definition}"


def _parse_plan_json(document: str) -> Plan:
    (explain_output,) = parse_server_json(document)
    root = explain_output["Plan"]
    row_count = round(root["Actual Rows"]) if "Actual Rows" in root else None
    steps = list(_iter_plan_steps(root, depth=0, is_repeated=False, process_count=1))
    return Plan(steps, root["Total Cost"], explain_output.get("Execution Time"), row_count)


def _iter_plan_steps(node: PlanNode, depth: int, is_repeated: bool, process_count: int) -> Iterator[PlanStep]:
    children: list[PlanNode] = node.get("Plans", [])
    if node["Node Type"] == "Bitmap Heap Scan":  # one step with its index, unless it combines several
        for child in [child for child in children if child["Node Type"] == "Bitmap Index Scan"]:
            node = node | {name: child[name] for name in ("Index Name", "Index Cond") if name in child}
            children = [other for other in children if other is not child]
    yield _build_plan_step(node, depth, is_repeated, process_count)
    process_count = node.get("Workers Launched", process_count - 1) + 1
    for child in children:
        yield from _iter_plan_steps(child, depth + 1, _is_executed_repeatedly(child, node, is_repeated), process_count)


def _is_executed_repeatedly(child: PlanNode, parent: PlanNode, is_parent_repeated: bool) -> bool:
    relationship = child.get("Parent Relationship")
    if relationship == "SubPlan":
        # A hashed SubPlan runs once. The plan shows that only in the condition that uses it: `hashed SubPlan 1`.
        conditions = " ".join(value for value in parent.values() if isinstance(value, str))
        return f"hashed {child.get('Subplan Name')}" not in conditions
    if relationship == "InitPlan" or parent["Node Type"] in ("Hash", "Materialize"):
        return False
    if relationship == "Inner" and parent["Node Type"] == "Nested Loop":
        outer = next(plan for plan in parent["Plans"] if plan["Parent Relationship"] == "Outer")
        return is_parent_repeated or outer["Plan Rows"] > 1
    return is_parent_repeated


def _build_plan_step(node: PlanNode, depth: int, is_repeated: bool, process_count: int) -> PlanStep:
    key = next((node[name] for name in _KEY_FIELDS if name in node), "")
    operation, label = _classify_plan_node(node, bool(key))
    loops: int | None = node.get("Actual Loops")
    batch_count = max(node.get("Hash Batches", 1), node.get("HashAgg Batches", 1))
    examined_rows = None
    if loops is not None and "Relation Name" in node:
        examined_rows = (node["Actual Rows"] + node.get("Rows Removed by Filter", 0)) * loops
    return PlanStep(
        depth,
        operation,
        f"{node['Subplan Name']}: {label}" if "Subplan Name" in node else label,
        table=node.get("Relation Name", ""),
        alias=node.get("Alias", ""),
        index=node.get("Index Name", ""),
        key=_simplify_condition_text(", ".join(key) if isinstance(key, list) else key),
        filter=" AND ".join(
            _simplify_condition_text(node[name])
            for name in ("One-Time Filter", "Join Filter", "Filter")
            if name in node
        ),
        estimated_rows=node["Plan Rows"],
        actual_rows=node.get("Actual Rows"),
        loops=loops,
        examined_rows=examined_rows,
        duration_ms=node["Actual Total Time"] * loops / min(process_count, loops) if loops else None,
        is_repeated=is_repeated,
        is_on_disk=node.get("Sort Space Type") == "Disk" or batch_count > 1,
    )


def _classify_plan_node(node: PlanNode, has_key: bool) -> tuple[PlanOperation, str]:
    node_type: str = node["Node Type"]
    if node_type in _TABLE_SCAN_NODE_TYPES:
        if has_key or node_type == "Bitmap Heap Scan":
            return PlanOperation.SEARCH, "search"
        return PlanOperation.SCAN, "scan"
    if node_type == "Sort":
        return PlanOperation.SORT, "sort"
    if node_type == "Aggregate" and node["Strategy"] == "Hashed":
        return PlanOperation.OTHER, "hash aggregate"
    if node_type.startswith("Gather"):
        return PlanOperation.OTHER, "gather parallel workers"
    join_type = node.get("Join Type", "Inner")
    return PlanOperation.OTHER, (node_type if join_type == "Inner" else f"{join_type} {node_type}").lower()


def _simplify_condition_text(condition: str) -> str:
    return _LITERAL_CAST_OR_LIKE_OPERATOR.sub(
        lambda match: match[1] or match[2] or _LIKE_OPERATORS[match[3]], condition
    )
