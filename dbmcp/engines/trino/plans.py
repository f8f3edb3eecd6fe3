"""Parses the text of a Trino plan into a Plan. EXPLAIN ANALYZE has no structured output format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sqlglot import exp

from dbmcp.model.plans import Plan, PlanOperation, PlanStep

_FRAGMENT_HEADING = re.compile(r"Fragment (\d+) ")
# Matches a line such as `└─ TableScan[table = tpch:tiny:orders]`.
_NODE_LINE = re.compile(r"( {4}|[ │]*[└├]─ )([A-Z]\w+)\[(.*)\]$")
# Connectors write `catalog:schema:table` or `catalog:schema.table`, and may append more text.
_TABLE_HANDLE = re.compile(r"[^:]+:(?:([\w-]+)[:.])?([\w-]+)")
_REMOTE_QUERY = re.compile(r"([^:]+):Query\[(.*?)\](?: |$)")  # joins or aggregates that another database runs
_REMOTE_FILTER = re.compile(r" constraint on \[(.*?)\]")
# A domain lists the values that a scan can read from a column, such as its partitions. It is a line like `:: [[F],
# [O]]` below the connector's name for the column.
_DOMAIN_LINE = re.compile(r"(?m)^[ │]*:: .*$")
_DOMAIN = re.compile(r"(?m)^(.+?)(?: := .*)?\n:: (.*)")
# These nodes only exchange or project rows.
_OMITTED_NODE_NAMES = re.compile(r"Output|Project|Remote\w+|Local\w+|\w+Partial|AssignUniqueId|DynamicFilterSource")
# A pattern or an array in Trino's binary encoding: `"$literal$"(from_base64('...'))`.
_ENCODED_LITERAL = re.compile(r""""\$literal\$"\(from_base64\('[^']*'\)\)""")
_TYPED_INTEGER_LITERAL = re.compile(r"\b(?:BIG|SMALL|TINY)INT '(-?\d+)'")
_DURATION = r"([\d.]+)(ns|us|ms|s|m|h|d)\b"
_MILLISECONDS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3, "m": 6e4, "h": 3.6e6, "d": 8.64e7}


@dataclass
class _PlanNode:
    name: str
    arguments: str
    indent: int
    details: str = ""
    children: list[_PlanNode] = field(default_factory=list)

    def get_argument(self, *names: str) -> str:
        """Return the value of the first `name = value` argument whose name is in `names`, or ""."""
        match = re.search(rf"(?:^|, )(?:{'|'.join(names)}) = (.*?)(?:, [a-z]\w+ = |$)", self.arguments)
        return _simplify_expression_text(match[1]) if match else ""

    def find_number_in_details(self, pattern: str) -> float | None:
        """Return the number in the last match of `pattern`, or None if there is none or it is unknown (`?`)."""
        numbers = re.findall(pattern, self.details)
        if not numbers or numbers[-1] == "?":
            return None
        return float(numbers[-1])


def parse_plan(text: str, query: exp.Expr, needs_redaction: bool) -> Plan:
    """Return the Plan for `text`, which is the output of EXPLAIN for `query`.

    With `needs_redaction`, domains are omitted, because they list a column's values even if `query` does not name it.
    """
    fragments = _parse_plan_fragments(_DOMAIN_LINE.sub("", text) if needs_redaction else text)
    root = next(iter(fragments.values()), None)
    steps = list(_iter_plan_steps(root, fragments, 0, is_limited=False)) if root else []
    if only_table := _find_single_table_name(query):  # Some connectors identify a table only by a number.
        steps = [
            replace(step, table=step.table or only_table) if step.operation is PlanOperation.SCAN else step
            for step in steps
        ]
    unestimated_tables = dict.fromkeys(
        step.table
        for step in steps
        if step.operation is PlanOperation.SCAN and step.estimated_rows is None and step.examined_rows is None
    )
    notes = [f"no estimate for {name or 'a table'}, so its scan may be costly" for name in unestimated_tables]
    if any(step.operation is PlanOperation.SCAN and not step.table for step in steps):
        notes.append("the connector does not name its tables, so a costly scan of them is not listed")
    duration_ms = _parse_duration_ms(re.search(f"Execution: {_DURATION}", text))
    row_count = root.find_number_in_details(r"Output: (\d+) row") if root else None
    return Plan(steps, duration_ms=duration_ms, row_count=None if row_count is None else int(row_count), notes=notes)


def _find_single_table_name(query: exp.Expr) -> str:
    names = {table.name.lower() for table in query.find_all(exp.Table)}
    names -= {cte.alias.lower() for cte in query.find_all(exp.CTE)}
    return names.pop() if len(names) == 1 else ""


def _parse_plan_fragments(text: str) -> dict[str, _PlanNode]:
    roots: dict[str, _PlanNode] = {}
    fragment_id = ""
    path: list[_PlanNode] = []  # the latest node and its ancestors
    for line in text.split("\n"):
        if heading := _FRAGMENT_HEADING.match(line):
            fragment_id = heading[1]
            path = []
        elif node_match := _NODE_LINE.match(line):
            node = _PlanNode(node_match[2], node_match[3], len(node_match[1]))
            path = [ancestor for ancestor in path if ancestor.indent < node.indent]
            if path:
                path[-1].children.append(node)
            roots.setdefault(fragment_id, node)
            path.append(node)
        elif path:
            path[-1].details += line.lstrip(" │") + "\n"
    return roots


def _iter_plan_steps(
    node: _PlanNode, fragments: dict[str, _PlanNode], depth: int, is_limited: bool
) -> Iterator[PlanStep]:
    """Yield the steps of `node` and its descendants. `is_limited` is whether a parent LIMIT stops `node` early."""
    if not (_OMITTED_NODE_NAMES.fullmatch(node.name) or node.get_argument("type") == "PARTIAL"):
        yield _build_plan_step(node, depth, is_limited)
        depth += 1
        is_limited = node.name == "Limit"
    sources = [fragments[fragment_id] for fragment_id in re.findall(r"\d+", node.get_argument("sourceFragmentIds"))]
    for child in (*node.children, *sources):
        yield from _iter_plan_steps(child, fragments, depth, is_limited)


def _build_plan_step(node: _PlanNode, depth: int, is_limited: bool) -> PlanStep:
    source = node.get_argument("table") if "Scan" in node.name else ""
    remote_query = _REMOTE_QUERY.match(source)
    table_handle = None if remote_query else _TABLE_HANDLE.match(source)
    key = node.get_argument("criteria", "keys", "orderBy", "partitionBy").replace(" ASC NULLS LAST", "")
    conditions = [node.get_argument("filterPredicate", "filter")]
    conditions += [f"{name} in {values}" for name, values in _DOMAIN.findall(node.details)]
    conditions += [f"{names} (filtered at the source)" for names in _REMOTE_FILTER.findall(source)]
    actual_rows = node.find_number_in_details(r"Output: (\d+) row")
    if remote_query:
        operation, label = PlanOperation.OTHER, "remote query"
        key = f"{remote_query[1]}: {remote_query[2]}"
        examined_rows = None
    elif table_handle:
        operation, label = PlanOperation.SCAN, "scan"
        # The first estimate is of the rows before the filter.
        estimated_input_rows = None if is_limited else node.find_number_in_details(r"Estimates: \{rows: (\d+|\?)")
        examined_rows = (
            estimated_input_rows if actual_rows is None else node.find_number_in_details(r"(?m)^Input: (\d+) row")
        )
    else:
        operation = PlanOperation.SORT if node.name.endswith("Sort") else PlanOperation.OTHER
        examined_rows = None
        # InnerJoin becomes "inner join".
        label = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", node.name.removesuffix("Project").removeprefix("Partial")).lower()
    return PlanStep(
        depth,
        operation,
        " ".join(filter(None, [label, node.get_argument("count")])),
        schema=(table_handle[1] or "") if table_handle else "",
        table=table_handle[2] if table_handle and not table_handle[2].isdigit() else "",
        key=key,
        filter=" AND ".join(filter(None, conditions)),
        estimated_rows=node.find_number_in_details(r"\{rows: (\d+|\?)"),
        actual_rows=actual_rows,
        loops=None if actual_rows is None else 1,
        examined_rows=examined_rows,
        duration_ms=_parse_duration_ms(re.search(f"(?m)^CPU: {_DURATION}", node.details)),
        is_on_disk="Spilled: " in node.details,
    )


def _simplify_expression_text(expression: str) -> str:
    expression = _TYPED_INTEGER_LITERAL.sub(r"\1", _ENCODED_LITERAL.sub("…", expression))
    expression = re.sub(r'"\$?(\w+)"', r"\1", expression)
    return expression[1:].removesuffix("]") if expression.startswith("[") else expression


def _parse_duration_ms(duration: re.Match[str] | None) -> float | None:
    return float(duration[1]) * _MILLISECONDS_PER_UNIT[duration[2]] if duration else None
