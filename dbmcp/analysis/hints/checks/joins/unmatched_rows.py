"""Check for rows that seem to have no match, as in a reconciliation, although only their key's format differs.

It covers the comparisons that `list_lookups` does not: FULL, RIGHT, SEMI and ANTI joins, a LEFT JOIN whose table WHERE
tests, NOT IN, NOT EXISTS, and a key that is cast to text. It ignores the query's filters.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.hints.checks.joins.key_formats import describe_mismatch
from dbmcp.analysis.hints.checks.joins.lookups import MAX_LOOKUPS, SideRows, format_source_name
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.equijoins import JoinSide, list_equijoins
from dbmcp.analysis.hints.notes import EMPTY_RESULT_CAUSE, Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.hints.probe_samples import build_item_sample_source
from dbmcp.analysis.hints.probes import Probing, run_together
from dbmcp.analysis.hints.selects import ResolvedJoin, ResolvedSelect
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS
from dbmcp.model.rows import TypeCategory


class _KeyComparison(NamedTuple):
    outer: SideRows
    inner: SideRows


def check_unmatched_rows(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each comparison of keys that more rows would pass if the keys had the same format."""
    comparisons = filter(_may_differ_in_format, _iter_key_comparisons(context))
    return (yield from run_together(_check_comparison(context, item) for item in islice(comparisons, MAX_LOOKUPS)))


def _check_comparison(context: HintContext, comparison: _KeyComparison) -> Probing[Note | None]:
    referencing, target = comparison if is_small_table(comparison.inner.side.table) else reversed(comparison)
    sample = build_item_sample_source(context, referencing.side.source, HINT_SAMPLE_ROWS)
    rows = referencing.build_probe_source(context, sample)
    if rows.is_large:
        return None
    rows_name = f"{'sampled ' if sample else ''}{referencing.table_name} rows"
    # Each such row is reported as missing, so even one matters.
    text = yield from describe_mismatch(context, referencing, target, rows, rows_name, min_fraction=0)
    explains_empty_result = referencing.is_compared_as_text and is_empty_or_zero_result(context.result)
    causes = (comparison.inner.side.source, *([EMPTY_RESULT_CAUSE] if explains_empty_result else []))
    return Note(text, causes) if text else None


def _may_differ_in_format(comparison: _KeyComparison) -> bool:
    outer, inner = (rows.side for rows in comparison)
    columns = [origin.column for origin in (*outer.origins, *inner.origins)]
    if outer.table is inner.table or any(column.is_masked for column in columns):
        return False
    return any(column.category is TypeCategory.TEXT or not column.type for column in columns)


def _iter_key_comparisons(context: HintContext) -> Iterator[_KeyComparison]:
    for select in context.selects:
        for equijoin in list_equijoins(context.get_scopes(), select):
            if _selects_by_match(select, equijoin.join):
                yield from _build_comparison(context, equijoin.earlier, equijoin.joined)
        for operands in _iter_compared_operands(select):
            outer, inner = (_resolve_side(context, operand) for operand in operands)
            if outer and inner:
                yield from _build_comparison(context, outer, inner, operands)


def _selects_by_match(select: ResolvedSelect, join: ResolvedJoin) -> bool:
    if join.side == "LEFT":
        return any(join.source in conjunct.sources for conjunct in select.conjuncts)
    return bool(join.side or (join.source.join and join.source.join.kind in ("SEMI", "ANTI")))


def _iter_compared_operands(select: ResolvedSelect) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Yield `a, b` for `a NOT IN (SELECT b …)`, `NOT EXISTS (… WHERE b = a)` and `ON CAST(a AS text) = b`."""
    parent = select.node.find_ancestor(exp.In, exp.Exists, exp.Select)
    is_negated = bool(parent and (isinstance(parent.parent, exp.Not) or parent.args.get("negate")))
    if is_negated and isinstance(parent, exp.In) and len(select.node.expressions) == 1:
        yield parent.this, select.node.expressions[0].unalias()
    equalities = [conjunct for join in select.joins for conjunct in join.conjuncts if conjunct.node.find(exp.Cast)]
    if is_negated and isinstance(parent, exp.Exists):
        equalities += select.conjuncts
    for node, _ in equalities:
        if isinstance(node, exp.EQ):
            yield node.this, node.expression


def _resolve_side(context: HintContext, operand: exp.Expr) -> JoinSide | None:
    column = operand.this if _is_text_cast(operand) else operand
    if not isinstance(column, exp.Column) or not (source := context.get_scopes().find_column_source(column)):
        return None
    origin = context.get_scopes().resolve_origin_in_source(source, column.name)
    return JoinSide(source, (column.name if source.query else origin.column.name,), (origin,)) if origin else None


def _is_text_cast(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEXT_TYPES)


def _build_comparison(
    context: HintContext, outer: JoinSide, inner: JoinSide, operands: tuple[exp.Expr, ...] = ()
) -> Iterator[_KeyComparison]:
    """Yield the comparison, unless a side has no name or the two share one."""
    if outer.source.alias and inner.source.alias and outer.source.alias.lower() != inner.source.alias.lower():
        is_cast = any(map(_is_text_cast, operands))
        yield _KeyComparison(_build_side_rows(context, outer, is_cast), _build_side_rows(context, inner, is_cast))


def _build_side_rows(context: HintContext, side: JoinSide, is_cast: bool) -> SideRows:
    key_sql = [context.qualify_column(side.source, name) for name in side.names]
    return SideRows(side, key_sql, [side.source], [], format_source_name(context, side.source), is_cast)
