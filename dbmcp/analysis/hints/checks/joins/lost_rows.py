"""Check for a join that finds no match for many rows, with the reason where the data shows it."""

from sqlglot import exp

from dbmcp.analysis.hints.checks.joins.key_formats import (
    build_match_sql,
    describe_mismatch,
    format_equalities,
    have_different_types,
)
from dbmcp.analysis.hints.checks.joins.lookups import Lookup, list_lookups
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.notes import EMPTY_RESULT_CAUSE, Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.hints.probe_samples import build_item_sample_source
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts, run_together
from dbmcp.analysis.sampling import HINT_FULL_SCAN_ROWS, HINT_SAMPLE_ROWS
from dbmcp.analysis.scopes import FromItem
from dbmcp.model.rows import TypeCategory

MIN_LOST_FRACTION = 0.25
# These replace it if the rows are missing from a SUM or COUNT, where the result does not show the loss.
MIN_LOST_TOTAL_FRACTION = 0.1
MIN_MISMATCHED_TOTAL_FRACTION = 0.05  # if only the format of their keys is the cause
MIN_LOST_SAMPLED_ROWS = 10
MAX_ORPHAN_FRACTION = 0.9  # above it, the join columns are probably wrong


def check_lost_rows(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each join that drops many of the rows that pass the query's filters."""
    return (yield from run_together(_check_lookup(context, lookup) for lookup in list_lookups(context)))


def _check_lookup(context: HintContext, lookup: Lookup) -> Probing[Note | None]:
    referencing = lookup.referencing
    may_mismatch = _may_have_mismatched_keys(context, lookup)
    may_drop_rows = _may_drop_rows_unintentionally(context, lookup)
    if not (may_mismatch or may_drop_rows) or not (match_sql := _build_any_match_sql(context, lookup)):
        return None
    # A query that filters the target, has a LIMIT or is truncated may have read few of the referencing rows.
    has_read_all_rows = (may_drop_rows and not context.result.is_truncated) or is_empty_or_zero_result(context.result)
    max_rows = HINT_FULL_SCAN_ROWS if has_read_all_rows else HINT_SAMPLE_ROWS
    sample = build_item_sample_source(context, referencing.side.source, max_rows)
    rows = referencing.build_probe_source(context, sample)
    is_null_sql = " OR ".join(f"{sql} IS NULL" for sql in referencing.key_sql)
    counts = yield from read_counts(rows.count_rows(), rows.count_rows(match_sql), rows.count_rows(is_null_sql))
    if not counts:
        return None
    row_count, matched_count, null_count = counts
    orphan_count = row_count - matched_count - null_count
    rows_name = f"{'sampled ' if sample else ''}{referencing.table_name} rows"
    causes = (lookup.equijoin.join.source, *([] if matched_count or sample else [EMPTY_RESULT_CAUSE]))
    is_total = may_drop_rows and bool(context.tree.find(exp.Sum, exp.Count))

    min_count = MIN_LOST_SAMPLED_ROWS if sample else 1
    min_fraction = MIN_MISMATCHED_TOTAL_FRACTION if is_total else MIN_LOST_FRACTION
    may_mismatch &= orphan_count >= max(min_count, min_fraction * (matched_count + orphan_count))
    if may_mismatch and (
        text := (yield from describe_mismatch(context, referencing, lookup.target, rows, rows_name, min_fraction))
    ):
        return Note(text, causes)
    min_fraction = MIN_LOST_TOTAL_FRACTION if is_total else MIN_LOST_FRACTION
    lost_count = orphan_count + null_count
    if not may_drop_rows or lost_count < max(min_count, min_fraction * row_count):
        return None
    if not (lookup.key or lookup.target.side.is_unique):
        # A list on columns that are no key and seldom match, as `ON a.last_name = c.last_name`, searches for matches.
        is_search = not is_total and matched_count < lost_count
        if is_search or not (yield from _is_to_one(context, lookup, rows)):
            return None
    return Note(_describe_dropped_rows(lookup, rows_name, row_count, null_count, orphan_count), causes)


def _build_any_match_sql(context: HintContext, lookup: Lookup) -> str | None:
    """Return the condition that a referencing row has a match in the unfiltered target, or None if that is slow."""
    referencing, target = lookup.referencing, lookup.target
    targets = context.build_item_probe_source(target.side.source)
    has_index = target.side.is_unique and target.side.source.table
    if has_index and not have_different_types(referencing, target):
        equalities_sql = format_equalities(referencing.key_sql, target.key_sql)
        return f"EXISTS (SELECT 1 FROM {targets.from_sql} WHERE {equalities_sql})"
    if is_small_table(target.side.table) and not targets.is_large:
        return build_match_sql(context, referencing, target, targets)
    return None


def _describe_dropped_rows(lookup: Lookup, rows_name: str, row_count: int, null_count: int, orphan_count: int) -> str:
    referencing, target_name = lookup.referencing, lookup.target.table_name
    key_text = referencing.key_sql[0] if len(referencing.key_sql) == 1 else f"({', '.join(referencing.key_sql)})"
    reasons = [f"is NULL in {null_count:,}"] if null_count else []
    reasons += [f"is not in {target_name} for {orphan_count:,}"] if orphan_count else []
    if orphan_count > MAX_ORPHAN_FRACTION * row_count:
        fix = f"Join on other columns, or use LEFT JOIN {target_name} to keep them"
    elif referencing.side is lookup.equijoin.earlier:
        fix = f"To keep them, use LEFT JOIN {target_name}"
    else:
        fix = f"To keep them, use FROM {referencing.table_name} LEFT JOIN {target_name}"
    return (
        f"the join drops {null_count + orphan_count:,} of {row_count:,} {rows_name}: "
        f"{key_text} {' and '.join(reasons)}. {fix}."
    )


def _may_have_mismatched_keys(context: HintContext, lookup: Lookup) -> bool:
    """Return whether the keys may be text in different formats, which no enforced foreign key rules out."""
    if _has_enforced_key(lookup) and context.database.dialect.expressions.has_static_types:
        return False
    if _reads_one_row(lookup) and context.result.rows:
        return False
    origins = (*lookup.referencing.side.origins, *lookup.target.side.origins)
    return any(origin.column.category is TypeCategory.TEXT or not origin.column.type for origin in origins)


def _may_drop_rows_unintentionally(context: HintContext, lookup: Lookup) -> bool:
    """Return whether an inner join may drop rows from a total or a list without a LIMIT, and is not itself a filter."""
    select, target = lookup.select.node, lookup.target
    subquery = target.side.source.query
    if lookup.equijoin.join.side or target.conditions_sql or _reads_one_row(lookup):
        return False
    if subquery and subquery.find(exp.Where, exp.Having, exp.Join, exp.Limit, exp.Group):
        return False
    if _has_enforced_key(lookup) and not any(origin.column.is_nullable for origin in lookup.referencing.side.origins):
        return False
    if select.find_ancestor(exp.In, exp.Exists):
        return False
    if target.side.table is lookup.referencing.side.table:  # The roots of a hierarchy have no parent.
        return False
    if total_sources := _list_total_sources(context, lookup):
        return any(not sources or lookup.referencing.side.source in sources for sources in total_sources)
    if lookup.referencing.side is lookup.equijoin.joined:  # `FROM teams JOIN players` lists the players of teams.
        return False
    if select is not context.tree:
        return bool(context.tree.find(exp.Sum, exp.Avg, exp.Count))
    return not (select.args.get("limit") or select.find(exp.AggFunc) or context.selects_write_targets)


def _list_total_sources(context: HintContext, lookup: Lookup) -> list[set[FromItem | None]]:
    """Return, for each SUM, AVG and COUNT of the SELECT, the sources whose columns it reads."""
    select = lookup.select.node
    calls = [call for call in select.find_all(exp.Sum, exp.Avg, exp.Count) if call.parent_select is select]
    return [set(map(context.get_scopes().find_column_source, call.find_all(exp.Column))) for call in calls]


def _has_enforced_key(lookup: Lookup) -> bool:
    return bool(lookup.key and lookup.key.is_declared and not lookup.key.caveat)


def _reads_one_row(lookup: Lookup) -> bool:
    """Return whether WHERE selects one referencing row by a unique key, as `WHERE o.id = 7` does."""
    source = lookup.referencing.side.source
    equalities = [node for node, sources in lookup.select.conjuncts if sources == {source} and isinstance(node, exp.EQ)]
    columns = [source.table.get_column(node.this.name) for node in equalities if source.table]
    return bool(source.table and source.table.has_unique_key_within([column.name for column in columns if column]))


def _is_to_one(context: HintContext, lookup: Lookup, rows: ProbeSource) -> Probing[bool]:
    """Return whether the key is unique in the target, and either repeats in `rows` or a total reads only those."""
    sides = ((rows, lookup.referencing), (lookup.target.build_probe_source(context), lookup.target))
    counts = yield from read_counts(*(side.group_by_key(source).aggregate("MAX(n)") for source, side in sides))
    is_aggregated = {lookup.referencing.side.source} in _list_total_sources(context, lookup)
    return bool(counts and counts[1] == 1 and (counts[0] > 1 or is_aggregated))
