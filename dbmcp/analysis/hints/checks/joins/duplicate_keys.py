"""Check for a join to a lookup table that has several rows for one key, with or without an aggregate."""

from sqlglot import exp

from dbmcp.analysis.clauses import iter_nodes_outside_subqueries
from dbmcp.analysis.hints.checks.joins.lookups import Lookup, SideRows, build_in_subquery_sql, list_lookups
from dbmcp.analysis.hints.column_usage import is_column_mentioned
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.notes import Note, RepeatingSource
from dbmcp.analysis.hints.probe_samples import build_item_sample_source
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts, run_together
from dbmcp.analysis.join_keys import get_cached_join_keys
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.render.text import format_count

# Without a join key, a table is taken for a lookup table only if at most this fraction of its keys are duplicated,
# or if the duplicates are exact copies.
MAX_DUPLICATED_KEY_FRACTION = 0.2


def check_duplicate_keys(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each join that repeats rows because the key that they reference is not unique."""
    lookups = [lookup for lookup in list_lookups(context) if _may_repeat_rows(context, lookup)]
    return (yield from run_together(_check_lookup(context, lookup) for lookup in lookups))


def _may_repeat_rows(context: HintContext, lookup: Lookup) -> bool:
    source, origins = lookup.target.side.source, lookup.target.side.origins
    table = origins[0].table
    if lookup.target.side.is_unique or not is_small_table(table) or not _is_duplicate_sensitive(lookup.select.node):
        return False
    if source.query and source.query.find(exp.Join, exp.Group, exp.Window, exp.SetOperation):
        return False
    if lookup.key:
        return True
    # Columns that reference a third table, and the two sides of a self-join, are many-to-many by design.
    keys = get_cached_join_keys(context.database, context.get_scopes().catalog).get_outgoing(table.name)
    is_reference = any(origin.column.name in key.columns for key in keys for origin in origins)
    return not is_reference and table is not lookup.referencing.side.table


def _is_duplicate_sensitive(select: exp.Select) -> bool:
    """Return False for `SELECT DISTINCT a`, `SELECT MAX(a)`, `SELECT COUNT(DISTINCT a)` and the subquery of IN."""
    if select.find_ancestor(exp.In, exp.Exists):
        return False
    calls = [node for node in iter_nodes_outside_subqueries(select) if isinstance(node, exp.AggFunc)]
    if calls:
        return any(not isinstance(call, exp.Min | exp.Max) and not call.find(exp.Distinct) for call in calls)
    return not (select.args.get("distinct") or select.args.get("group"))


def _check_lookup(context: HintContext, lookup: Lookup) -> Probing[Note | None]:
    referencing, target = lookup.referencing, lookup.target
    all_targets = context.build_item_probe_source(target.side.source)
    keys = target.group_by_key(all_targets)
    counts = yield from read_counts(keys.count_rows(), keys.count_rows("n > 1"))
    if not counts or not counts[1]:
        return None
    key_count, duplicated_count = counts

    sample = build_item_sample_source(context, referencing.side.source)
    rows = referencing.build_probe_source(context, sample)
    targets = target.build_probe_source(context)
    key_sql = ", ".join(target.key_sql)
    duplicates_sql = f"GROUP BY {key_sql} HAVING COUNT(*) > 1"
    # The second condition is needed because the joins in `targets` may repeat a row that is stored once.
    conditions_sql = [
        build_in_subquery_sql(referencing.key_sql, f"SELECT {key_sql} FROM {source.from_sql} {duplicates_sql}")
        for source in dict.fromkeys((targets, all_targets))
    ]
    counts = yield from read_counts(rows.count_rows(), rows.count_rows(*conditions_sql))
    if not counts or not counts[1]:
        return None
    row_count, repeated_count = counts

    is_nearly_unique = duplicated_count <= max(1, MAX_DUPLICATED_KEY_FRACTION * key_count) < key_count
    if not (lookup.key or (yield from _is_target_a_lookup_table(context, lookup, rows, is_nearly_unique))):
        return None
    columns_sql = ", ".join(_list_used_columns_sql(context, lookup))
    if (yield from _is_key_of_distinct_rows(context, target, columns_sql)):
        fix = f"Join (SELECT DISTINCT {columns_sql} FROM {all_targets.from_sql}) instead"
    else:
        fix = f"Keep one row for each of: SELECT {key_sql} FROM {all_targets.from_sql} {duplicates_sql}"
    return Note(
        f"the join repeats {repeated_count:,} of {row_count:,} {'sampled ' if sample else ''}{referencing.table_name} "
        f"rows, because {target.table_name} has several rows for {format_count(duplicated_count, 'value')} of "
        f"{', '.join(target.side.names)}. {fix}.",
        (RepeatingSource(target.side.source), frozenset((referencing.side.source, target.side.source))),
    )


def _is_target_a_lookup_table(
    context: HintContext, lookup: Lookup, rows: ProbeSource, is_nearly_unique: bool
) -> Probing[bool]:
    """Return whether the data shows that the target, which no key references, is meant to have one row for each key."""
    counts = yield from read_counts(lookup.referencing.group_by_key(rows).aggregate("MAX(n)"))
    if not counts or counts[0] <= 1:  # The join is one-to-many in the opposite direction.
        return False
    if (yield from _has_only_exact_copies(context, lookup.target)):
        return True
    return is_nearly_unique and not (yield from _has_only_exact_copies(context, lookup.referencing))


def _has_only_exact_copies(context: HintContext, rows: SideRows) -> Probing[bool]:
    """Return whether the rows for each key are equal in all other columns, as after a second load."""
    side = rows.side
    columns = list(filter(context.database.dialect.expressions.can_group_by, side.table.columns))
    if not side.source.table or not is_small_table(side.table) or len(columns) <= len(side.names):
        return False
    columns_sql = ", ".join(context.identifier_rules.quote_name(column.name) for column in columns)
    return (yield from _is_key_of_distinct_rows(context, rows, columns_sql))


def _is_key_of_distinct_rows(context: HintContext, rows: SideRows, columns_sql: str) -> Probing[bool]:
    """Return whether the join columns are unique in `SELECT DISTINCT columns_sql` from the side's source."""
    source = rows.side.source
    distinct_sql = context.build_item_probe_source(source).build_select_sql(f"DISTINCT {columns_sql}")
    distinct_rows = ProbeSource(f"({distinct_sql}) AS {context.generate_sql(source.identifier)}")
    return (yield from read_counts(rows.group_by_key(distinct_rows).aggregate("MAX(n)"))) == [1]


def _list_used_columns_sql(context: HintContext, lookup: Lookup) -> list[str]:
    """Return the columns of the target that the statement reads, which a replacement for it must have."""
    scopes = context.get_scopes()
    source = lookup.target.side.source
    names = scopes.list_column_names(source)
    has_star = any(source in scopes.list_star_sources(item, lookup.select.node) for item in lookup.select.node.selects)
    if (table := source.table) and not has_star:
        key_columns = [origin.column for origin in lookup.target.side.origins]
        names = [
            column.name
            for column in table.columns
            if column in key_columns or is_column_mentioned(scopes, ColumnOrigin(source, table, column))
        ]
    return list(map(context.identifier_rules.quote_name, names))
