"""Reads DuckDB's JSON plan, and converts it to a Plan."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dbmcp.engines.duckdb.queries import BoundQuery
from dbmcp.model.catalog import Table
from dbmcp.model.plans import Plan, PlanOperation, PlanStep

type PlanNode = Mapping[str, Any]

_OMITTED_OPERATORS = frozenset({"PROJECTION", "RESULT_COLLECTOR", "EXPLAIN_ANALYZE"})
_KEY_FIELDS = ("Conditions", "Condition", "Groups", "Order By", "CTE Name")
_EQUALITY_FILTER = re.compile(r"\((?P<column>.+?) = (?:-?[\d.]+|'(?:[^']|'')*'(?:::\w+)?)\)")  # (id = 5)
_POSITIONAL_REFERENCE = re.compile(r"#\d")


def read_plan(query: BoundQuery, analyze: bool, tables: Sequence[Table]) -> Plan:
    """Return the plan of `query`, which names `tables`. With `analyze`, also execute it."""
    options = "ANALYZE, FORMAT JSON" if analyze else "FORMAT JSON"
    rows = query.cursor.execute(f"EXPLAIN ({options}) FROM {query.subquery_sql}", query.parameters).fetchall()
    document = json.loads(rows[0][1])
    roots = document.get("operator", []) if analyze else document
    steps = [step for root in roots for step in _iter_plan_steps(root, 0, tables)]
    if not analyze:
        return Plan(steps)
    row_count = int(steps[0].actual_rows or 0) if steps else None
    return Plan(steps, duration_ms=1000 * document.get("query", {}).get("total_time", 0), row_count=row_count)


def _iter_plan_steps(node: PlanNode, depth: int, tables: Sequence[Table]) -> Iterator[PlanStep]:
    if node["name"] not in _OMITTED_OPERATORS:
        yield _build_plan_step(node, depth, tables)
        depth += 1
    for child in node.get("children", ()):
        yield from _iter_plan_steps(child, depth, tables)


def _build_plan_step(node: PlanNode, depth: int, tables: Sequence[Table]) -> PlanStep:
    details = node.get("extra_info", {})
    label = node["name"].strip().lower().replace("_", " ")
    operation = PlanOperation.OTHER
    schema = table = ""
    if label == "order by":
        operation, label = PlanOperation.SORT, "sort"
    elif "Table" in details:
        *_, schema, table = ["", *(part.strip('"') for part in re.findall(r'"[^"]*"|[^.]+', details["Table"]))]
        is_index_scan = details.get("Type") == "Index Scan" or (
            "timing" not in node and _is_unique_key_lookup(details, schema, table, tables)
        )
        operation, label = (PlanOperation.SEARCH, "index scan") if is_index_scan else (PlanOperation.SCAN, "scan")
    elif label == "read parquet":
        operation, label = PlanOperation.SCAN, "scan"
        table = _find_scanned_file_table(details, tables)
    elif details.get("Join Type", "INNER") != "INNER":
        label = f"{details['Join Type'].lower().replace('_', ' ')} {label}"
    key = _join_details(details, _KEY_FIELDS, ", ")
    estimated_rows = str(details.get("Estimated Cardinality", ""))
    actual_rows = node.get("intermediate_rows")
    return PlanStep(
        depth,
        operation,
        label,
        schema=schema,
        table=table,
        key="" if _POSITIONAL_REFERENCE.search(key) else key,
        filter=_join_details(details, ("Filters", "Expression"), " AND "),
        estimated_rows=float(estimated_rows) if estimated_rows.isdigit() else None,
        actual_rows=actual_rows,
        loops=None if actual_rows is None else 1,
        examined_rows=node.get("rows_scanned") if "Table" in details else None,  # Parquet counts after the filter.
        duration_ms=1000 * node["timing"] if "timing" in node else None,
    )


def _is_unique_key_lookup(details: Mapping[str, Any], schema: str, table_name: str, tables: Sequence[Table]) -> bool:
    """Return whether a scan's only filter is `unique_column = constant`.

    DuckDB chooses an index during execution, so an estimated plan reports such a lookup as a sequential scan.
    """
    equality = _EQUALITY_FILTER.fullmatch(_join_details(details, ("Filters",), " AND "))
    table = next((table for table in tables if (table.name.schema, table.name.name) == (schema, table_name)), None)
    if equality is None or table is None:
        return False
    unique_keys = [table.primary_key, *(index.columns for index in table.indexes if index.is_unique)]
    return (equality["column"],) in unique_keys


def _find_scanned_file_table(details: Mapping[str, Any], tables: Sequence[Table]) -> str:
    """Return the name of the only one of `tables` that fits a scan's columns and row count, or "".

    A data file is a view, which the plan does not name.
    """
    words = set(re.findall(r"\w+", _join_details(details, ("Projections", "Filters"), " ")))
    column_names = {table.name.name: words.intersection(column.name for column in table.columns) for table in tables}
    used_names = set().union(*column_names.values())
    candidates = {table.name.name: table for table in tables if column_names[table.name.name] == used_names}
    names = list(candidates)
    if len(names) > 1 and not details.get("Filters"):
        names = [name for name in names if str(candidates[name].row_estimate) == details.get("Estimated Cardinality")]
    return names[0] if len(names) == 1 else ""


def _join_details(details: Mapping[str, Any], field_names: tuple[str, ...], separator: str) -> str:
    """Return the values of the fields `field_names`, each of which is a string or a list of strings."""
    items: list[str] = []
    for name in field_names:
        value = details.get(name, [])
        items += [value] if isinstance(value, str) else value
    return separator.join(filter(None, items))
