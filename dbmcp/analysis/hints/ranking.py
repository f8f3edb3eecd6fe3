"""Reads the first rows of a SELECT with ORDER BY and LIMIT as groups of equal sort keys, for the checks on rankings."""

from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import has_aggregate
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import SORT_KEY_PREFIX, build_variant, list_sort_keys
from dbmcp.model.rows import Cell, TypeCategory

MAX_RANKED_ROWS = 5_000
LOOKAHEAD_ROWS = 1_000  # read after the LIMIT, to count the rows of a tie
# The next three decide whether a ranking of a large table is repeated.
MAX_REPEATED_QUERY_SECONDS = 0.5
MIN_DISTINCT_KEYS = 5  # So many returned keys without a tie suggest that the next differs too.
MAX_SMALL_COUNT = 100  # Groups often tie on a count up to this.
# Some engines cannot group by these types.
_UNGROUPABLE_CATEGORIES = (TypeCategory.JSON, TypeCategory.NESTED, TypeCategory.OTHER)


class RowRange(NamedTuple):
    """The rows from index `start` up to, but not including, `end`."""

    start: int
    end: int


class TieGroup(NamedTuple):
    """Consecutive rows with equal sort keys."""

    rows: RowRange
    has_null_first_key: bool
    has_different_outputs: bool
    is_complete: bool  # False if more rows may have these keys


def get_limit_range(select: exp.Select) -> RowRange | None:
    """Return the rows that LIMIT and OFFSET keep, or None if there is no plain, constant LIMIT that has an effect."""
    limit, offset = select.args.get("limit"), select.args.get("offset")
    if not limit or isinstance(select.parent, exp.Exists):
        return None
    options = limit.args.get("limit_options")
    if options and (options.args.get("with_ties") or options.args.get("percent")):
        return None
    count = (limit.args.get("count") or exp.Literal.number(1)) if isinstance(limit, exp.Fetch) else limit.expression
    start = offset.expression if offset else exp.Literal.number(0)
    if not (count and all(isinstance(node, exp.Literal) and node.is_int for node in (count, start))):
        return None
    return RowRange(int(start.name), int(start.name) + int(count.name)) if int(count.name) else None


def read_tie_groups(context: HintContext, select: ResolvedSelect, kept_rows: RowRange) -> list[TieGroup]:
    """Return the groups in sort order until after `kept_rows`, or [] if they cannot be read."""
    scopes = context.get_scopes()
    keys = list_sort_keys(scopes, select.node)
    is_ranking = keys and all(key.find(exp.Column, exp.Star) or has_aggregate(key) for key in keys)  # not random()
    if not is_ranking or select.is_correlated or kept_rows.end > MAX_RANKED_ROWS:
        return []
    origins = (scopes.resolve_column_origin(column) for key in keys for column in key.find_all(exp.Column))
    if any(origin and origin.column.is_masked for origin in origins):  # The order of pseudonyms has no meaning.
        return []
    if not (variant := build_variant(scopes, select.node)):
        return []
    max_rows = kept_rows.end + LOOKAHEAD_ROWS
    variant.set("offset", None)
    variant.set("limit", exp.Limit(expression=exp.Literal.number(max_rows)))
    keys_sql = ", ".join(f"{SORT_KEY_PREFIX}{index}" for index in range(len(keys)))
    from_sql = context.build_derived_table_sql(variant, select.node)
    if _can_compare_outputs(context, select.node):
        columns_sql = ", ".join(context.generate_sql(output.args["alias"]) for output in variant.expressions)
        from_sql = f"(SELECT {keys_sql}, COUNT(*) AS dbmcp_rows FROM {from_sql} GROUP BY {columns_sql}) AS outputs"
        row_count_sql = "SUM(dbmcp_rows)"
    else:
        row_count_sql = "COUNT(*)"
    is_large = context.reads_large_table(select.node)
    is_tie_likely = _predict_tie(context, select.node, keys) if is_large else None
    is_repeated = is_tie_likely and context.result.duration_seconds < MAX_REPEATED_QUERY_SECONDS
    rows = context.try_read_rows(
        f"SELECT {row_count_sql} AS row_count, COUNT(*) AS output_count, COUNT({SORT_KEY_PREFIX}0) AS key_count "
        f"FROM {from_sql} GROUP BY {keys_sql} {context.generate_sql(variant.args['order'])} LIMIT {kept_rows.end + 1}",
        may_be_slow=is_large and not is_repeated,
    )
    if rows is None and is_large and is_tie_likely is not False and context.database.dialect.has_cheap_reads:
        context.skip_reasons.append("large table")
    groups = []
    start = 0
    for row in rows or ():
        row_count, output_count, key_count = (int(float(cell or 0)) for cell in row)
        end = start + row_count
        groups.append(TieGroup(RowRange(start, end), not key_count, output_count > 1, end < max_rows))
        start = end
    return groups


def _predict_tie(context: HintContext, select: exp.Select, keys: list[exp.Expr]) -> bool | None:
    """Return whether a tie is likely enough to repeat the query, or None for an aggregate whose keys are not returned.

    An aggregate needs evidence in the result, because it must not take twice as long on every call.
    """
    is_aggregate = bool(context.tree.find(exp.AggFunc, exp.Group))
    returned_keys = _list_returned_keys(context, select, keys)
    if not returned_keys:
        return None if is_aggregate else True
    if len(set(returned_keys)) < len(returned_keys):
        return True
    if len(returned_keys) >= MIN_DISTINCT_KEYS:
        return False
    return not is_aggregate or all(isinstance(cell, int) and abs(cell) <= MAX_SMALL_COUNT for cell in returned_keys[-1])


def _list_returned_keys(context: HintContext, select: exp.Select, keys: list[exp.Expr]) -> list[tuple[Cell, ...]]:
    """Return the sort keys of each row of the result, or [] if it lacks one of them."""
    outputs = [output.unalias() for output in select.expressions]
    if select.is_star:
        outputs = [exp.column(column.name) for column in context.result.columns]
    if select is not context.tree or not all(key in outputs for key in keys):
        return []
    indexes = [outputs.index(key) for key in keys]
    return [tuple(row[index] for index in indexes) for row in context.result.rows]


def _can_compare_outputs(context: HintContext, select: exp.Select) -> bool:
    if select.is_star:
        return False
    if not context.database.dialect.expressions.has_static_types:
        return True
    if select is context.tree:
        return not any(column.category in _UNGROUPABLE_CATEGORIES for column in context.result.columns)
    origins = (context.get_scopes().resolve_column_origin(output.unalias()) for output in select.expressions)
    return all(origin and origin.column.category not in _UNGROUPABLE_CATEGORIES for origin in origins)
