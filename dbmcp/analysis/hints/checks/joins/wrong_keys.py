"""Check for a join on columns that are not the key between its tables, or on only a part of that key."""

from dbmcp.analysis.column_semantics.measures import has_measure_name
from dbmcp.analysis.hints.checks.joins.key_paths import (
    KeyPath,
    find_key_domain,
    format_equalities,
    iter_direct_keys,
    list_key_paths,
)
from dbmcp.analysis.hints.column_usage import is_column_mentioned
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.equijoins import Equijoin, JoinSide, list_equijoins
from dbmcp.analysis.hints.notes import EMPTY_RESULT_CAUSE, Note, RepeatingSource
from dbmcp.analysis.hints.probe_samples import needs_sample
from dbmcp.analysis.hints.probes import ProbeSource, Probing, read_counts, run_together
from dbmcp.analysis.join_keys import get_cached_join_keys, infer_join_keys
from dbmcp.analysis.sampling import HINT_FRACTION_SAMPLE_ROWS, HINT_FULL_SCAN_ROWS, build_sample_subquery
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.join_keys import JoinKey, JoinKeys
from dbmcp.worker import call_on_event_loop

MAX_CHECKED_JOINS = 8
MAX_SUGGESTED_KEYS = 3
# A column that is in no known key may be in an undeclared one, unless less than this fraction of its rows match.
MIN_UNKNOWN_KEY_MATCH_FRACTION = 0.5


def check_wrong_keys(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each join that pairs other rows than the declared or inferred key does."""
    scopes = context.get_scopes()
    equijoins = [equijoin for select in context.selects for equijoin in list_equijoins(scopes, select)]
    return (yield from run_together(_check_equijoin(context, equijoin) for equijoin in equijoins[:MAX_CHECKED_JOINS]))


def _check_equijoin(context: HintContext, equijoin: Equijoin) -> Probing[Note | None]:
    sides = earlier, joined = equijoin.earlier, equijoin.joined
    keys = get_cached_join_keys(context.database, context.get_scopes().catalog)
    paths = _list_unused_paths(context, keys, equijoin)
    if not (paths or _may_omit_undeclared_key_column(context, equijoin)) or not context.can_read_rows():
        return None
    if not paths or not all(map(_is_verified, paths)):
        tables = [context.get_scopes().catalog.tables[key.table] for path in paths for key in path.keys]
        keys = call_on_event_loop(lambda: infer_join_keys(context.database, [earlier.table, joined.table, *tables]))
        if not (paths := list(filter(_is_verified, _list_unused_paths(context, keys, equijoin)))):
            return None

    # The tables replace the FROM items, because a subquery may not select the columns of the key.
    items = [_build_table_source(context, side) for side in sides]
    join_sql = format_equalities(context, earlier, earlier.column_names, joined, joined.column_names)
    links_sql = [f"CASE WHEN {path.condition_sql} THEN 1 END AS link{index}" for index, path in enumerate(paths)]
    pairs = ProbeSource(
        f"{items[0].from_sql} JOIN {items[1].from_sql} ON {join_sql}", any(item.is_large for item in items)
    ).derive_source(", ".join(links_sql), f"LIMIT {HINT_FULL_SCAN_ROWS}")
    link_probes = [pairs.aggregate(f"COUNT(link{index})") for index in range(len(paths))]
    counts = yield from read_counts(pairs.count_rows(), *link_probes)
    if not counts or 0 < counts[0] == max(counts[1:]):
        return None
    pair_count, linked_count, *_ = counts
    is_sampled = pair_count == HINT_FULL_SCAN_ROWS or any(needs_sample(side.table) for side in sides)
    if not pair_count or any(_may_be_unknown_key(keys, side) for side in sides):
        counts = yield from read_counts(
            *(
                item.aggregate(f"COUNT({context.qualify_column(side.source, side.column_names[0])})")
                for item, side in zip(items, sides, strict=True)
            )
        )
        if is_sampled or not counts or pair_count >= MIN_UNKNOWN_KEY_MATCH_FRACTION * min(counts):
            return None

    effect = "it matches no rows"
    if pair_count:
        pairs_text = f"{pair_count:,} {'sampled ' if is_sampled else ''}pairs of rows"
        effect = f"{pair_count - linked_count:,} of its {pairs_text} are not linked by that key"
    marker = "" if all(key.is_declared for key in paths[0].keys) else "inferred "
    return Note(
        f"{format_equalities(context, earlier, earlier.names, joined, joined.names)} is not the {marker}key between "
        f"{earlier.table.name.name} and {joined.table.name.name}: {effect}. "
        f"Join {', or '.join(path.join_text for path in paths[:MAX_SUGGESTED_KEYS])}.",
        (
            equijoin.join.source,
            *(RepeatingSource(side.source) for side in sides),
            *([] if pair_count else [EMPTY_RESULT_CAUSE]),
        ),
    )


def _list_unused_paths(context: HintContext, keys: JoinKeys, equijoin: Equijoin) -> list[KeyPath]:
    """Return the key paths between the tables if the join is on a part of a key, or on keys of different entities."""
    sides = (equijoin.earlier, equijoin.joined)
    if not all(side.source.alias for side in sides):
        return []
    direct_keys = list(iter_direct_keys(keys, equijoin))
    if partial_keys := [key for key, side in direct_keys if _is_partial_key(context, equijoin, key, side)]:
        if any(equijoin.find_referencing_side(key) for key, _ in direct_keys if key not in partial_keys):
            return []
        return [path for path in list_key_paths(context, keys, equijoin) if path.keys[0] in partial_keys]
    domain_pairs = [
        (find_key_domain(keys, origin), find_key_domain(keys, other))
        for origin, other in zip(equijoin.earlier.origins, equijoin.joined.origins, strict=True)
    ]
    if any(domain & other for domain, other in domain_pairs):
        return []
    is_suspect = any((domain and other) or (direct_keys and (domain or other)) for domain, other in domain_pairs)
    return list_key_paths(context, keys, equijoin) if is_suspect else []


def _is_partial_key(context: HintContext, equijoin: Equijoin, key: JoinKey, side: JoinSide) -> bool:
    """Return whether the join has some columns of `key`, and the statement never mentions another one."""
    target_side = equijoin.get_other_side(side)
    name_pairs = set(zip(side.column_names, target_side.column_names, strict=True))
    if name_pairs.isdisjoint(zip(key.columns, key.target_columns, strict=True)):
        return False
    required = [(side, name) for name in (*key.columns, *([key.condition.column] if key.condition else []))]
    return not all(
        name in owner.column_names
        or is_column_mentioned(context.get_scopes(), ColumnOrigin(owner.origins[0].source, owner.table, column))
        for owner, name in required
        if (column := owner.table.get_column(name))
    )


def _may_omit_undeclared_key_column(context: HintContext, equijoin: Equijoin) -> bool:
    """Return whether the join has a part of one table's primary key, although the other table has all its columns."""
    for side in (equijoin.earlier, equijoin.joined):
        target = equijoin.get_other_side(side).table
        key = JoinKey(side.table.name, target.primary_key, target.name, target.primary_key)
        has_columns = target is not side.table and all(map(side.table.get_column, key.columns))
        if has_columns and _is_partial_key(context, equijoin, key, side):
            return True
    return False


def _build_table_source(context: HintContext, side: JoinSide) -> ProbeSource:
    """Return the table of `side` under its alias. Of a large one it has the first rows, which match each other most."""
    table_sql = context.get_scopes().catalog.format_table_name(side.table.name)
    alias_sql = context.generate_sql(side.source.identifier)
    if needs_sample(side.table):
        return ProbeSource(build_sample_subquery("*", table_sql, HINT_FRACTION_SAMPLE_ROWS, alias_sql))
    return ProbeSource(f"{table_sql} AS {alias_sql}", is_large=not side.table.is_stored)


def _is_verified(path: KeyPath) -> bool:
    return all(key.is_declared or key.is_confirmed for key in path.keys)


def _may_be_unknown_key(keys: JoinKeys, side: JoinSide) -> bool:
    return not any(find_key_domain(keys, origin) or has_measure_name(origin.column.name) for origin in side.origins)
