"""Measures how many more rows a join would match if its keys had the same format."""

from collections.abc import Callable
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.hints.checks.joins.lookups import SideRows, build_in_subquery_sql
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts
from dbmcp.model.rows import TypeCategory


class _Normalization(NamedTuple):
    difference: str  # completes "the keys differ in ..."
    apply: Callable[[exp.Expr], exp.Expr]


# Each is applied to text. The first of those that match the most rows is reported.
_NORMALIZATIONS = (
    _Normalization("type", lambda key: key),
    _Normalization("padding", lambda key: exp.Trim(this=key)),
    _Normalization("letter case", lambda key: exp.Lower(this=key)),
    _Normalization("letter case and padding", lambda key: exp.Lower(this=exp.Trim(this=key))),
    _Normalization(
        "leading zeros", lambda key: exp.Trim(this=key, expression=exp.Literal.string("0"), position="LEADING")
    ),
)


def describe_mismatch(
    context: HintContext,
    referencing: SideRows,
    target: SideRows,
    rows: ProbeSource,
    rows_name: str,
    min_fraction: float,
) -> Probing[str | None]:
    """Return a note if many more of `rows` match the filtered target once the keys are normalized."""
    targets = target.build_probe_source(context)
    if targets.is_large or not is_small_table(target.side.table):
        return None
    variants = [
        (_normalize_key(context, referencing, normalization), _normalize_key(context, target, normalization))
        for normalization in _NORMALIZATIONS
    ]
    # Each distinct key is normalized once. The derived table has the alias that `variants` use.
    key_sql = ", ".join(referencing.key_sql)
    keys = rows._replace(
        from_sql=f"(SELECT {key_sql}, COUNT(*) AS dbmcp_rows FROM {rows.from_sql} GROUP BY {key_sql}) "
        f"AS {context.generate_sql(referencing.side.source.identifier)}"
    )
    matches_sql = [build_match_sql(context, referencing, target, targets)]
    matches_sql += [_build_in_sql(*variant, targets) for variant in variants]
    counts = yield from read_counts(
        *(keys.aggregate(f"SUM(CASE WHEN {sql} THEN dbmcp_rows END)") for sql in matches_sql)
    )
    if not counts or max(counts) - counts[0] < max(1, min_fraction * max(counts)):
        return None
    best_index = counts.index(max(counts)) - 1
    return (
        f"the join to {target.table_name} misses {max(counts) - counts[0]:,} of {max(counts):,} {rows_name}, "
        f"whose keys differ only in {_NORMALIZATIONS[best_index].difference}. "
        f"Join ON {format_equalities(*variants[best_index])}."
    )


def build_match_sql(context: HintContext, referencing: SideRows, target: SideRows, targets: ProbeSource) -> str:
    """Return the condition that a referencing row's key, as the query compares it, equals that of one of `targets`."""
    if referencing.is_compared_as_text:
        return _build_in_sql(_cast_key_to_text(context, referencing), _cast_key_to_text(context, target), targets)
    if context.database.dialect.differences.converts_text_implicitly or not have_different_types(referencing, target):
        return _build_in_sql(referencing.key_sql, target.key_sql, targets)
    # An engine may convert the operands of `=` and refuse those of IN.
    names = [f"dbmcp_key{index}" for index in range(len(target.key_sql))]
    columns_sql = ", ".join(f"{sql} AS {name}" for sql, name in zip(target.key_sql, names, strict=True))
    return (
        f"EXISTS (SELECT 1 FROM (SELECT {columns_sql} FROM {targets.from_sql}) dbmcp_keys "
        f"WHERE {format_equalities(referencing.key_sql, names)})"
    )


def have_different_types(referencing: SideRows, target: SideRows) -> bool:
    """Return whether a key column has another type category than the column that it is compared with."""
    pairs = zip(referencing.side.origins, target.side.origins, strict=True)
    return any(origin.column.category is not other.column.category for origin, other in pairs)


def _normalize_key(context: HintContext, rows: SideRows, normalization: _Normalization) -> list[str]:
    return [context.generate_sql(normalization.apply(exp.Var(this=sql))) for sql in _cast_key_to_text(context, rows)]


def _cast_key_to_text(context: HintContext, rows: SideRows) -> list[str]:
    cast_to_text = context.database.dialect.expressions.build_text_cast_sql
    return [
        sql if origin.column.category is TypeCategory.TEXT and not origin.column.enum_labels else cast_to_text(sql)
        for sql, origin in zip(rows.key_sql, rows.side.origins, strict=True)
    ]


def _build_in_sql(key_sql: list[str], target_key_sql: list[str], targets: ProbeSource) -> str:
    return build_in_subquery_sql(key_sql, f"SELECT {', '.join(target_key_sql)} FROM {targets.from_sql}")


def format_equalities(left_sql: list[str], right_sql: list[str]) -> str:
    """Return `a = x AND b = y`."""
    return " AND ".join(f"{left} = {right}" for left, right in zip(left_sql, right_sql, strict=True))
