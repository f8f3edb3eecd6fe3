"""Check for a COUNT that seems to count entities, but counts rows in which each entity repeats.

The entity is the one that the counted column or the alias names, as in `COUNT(customer_id) FROM orders` and
`COUNT(*) AS customers FROM orders`. For a bare `COUNT(*)`, it is the only table, or the first if another is filtered.
"""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.hints.checks.totals.aggregated_rows import Total, iter_totals, probe_column
from dbmcp.analysis.hints.column_usage import is_constant_per_group
from dbmcp.analysis.hints.context import HintContext, is_small_table
from dbmcp.analysis.hints.notes import Note, RepeatingSource
from dbmcp.analysis.hints.probes import Probe, ProbeSource, Probing, run_together
from dbmcp.analysis.hints.row_ids import find_row_id_column
from dbmcp.analysis.join_keys.naming import Words, parse_column_name, parse_word_set, parse_words
from dbmcp.analysis.scopes import ColumnOrigin, FromItem

_COUNT_WORDS = parse_word_set("n nb no num number of count cnt total unique distinct")


def check_repeated_entities(context: HintContext) -> Probing[list[Note]]:
    """Return a note for each COUNT in a SELECT list that counts some of its entities more than once."""
    tasks = []
    for total in iter_totals(context):
        outputs = [output.unalias() for output in total.select.node.expressions]
        is_output = isinstance(total.call, exp.Count) and any(output is total.call for output in outputs)
        has_distinct = any(output.find(exp.Distinct) for output in outputs)
        if is_output and not has_distinct and (key := _find_entity_key(context, total)):
            tasks.append(_check_count(context, total, key))
    return (yield from run_together(tasks))


def _check_count(context: HintContext, total: Total, key: ColumnOrigin) -> Probing[Note | None]:
    sources = total.graph.sources
    is_unique = key.table.has_unique_key_within([key.column.name])
    if is_unique and total.graph.compute_dependency_closure([key.source])[0].issuperset(sources):
        return None
    if is_constant_per_group(context.get_scopes(), total.call, key):
        return None
    group_by_sql = total.build_group_by_sql(context)

    def build_probes(rows: ProbeSource, key_sql: str) -> list[Probe]:
        if not group_by_sql:  # These can share a query with the probes of other checks.
            entity_count = rows.aggregate(f"COUNT(DISTINCT {key_sql})")
            return [rows.aggregate(f"COUNT({key_sql})"), entity_count, entity_count]
        groups = rows.derive_source(f"COUNT({key_sql}) AS n, COUNT(DISTINCT {key_sql}) AS entities", group_by_sql)
        return [groups.aggregate("SUM(n)"), groups.aggregate("SUM(entities)"), groups.aggregate("MAX(entities)")]

    probed = yield from probe_column(context, total, key, build_probes)
    if not probed:
        return None
    row_count, entity_count, max_entity_count = probed.counts
    # With one entity in each group, the query counts the rows of that entity.
    if row_count == entity_count or max_entity_count <= 1:
        return None
    key_sql = context.format_column_reference(key.source, key.column.name)
    return Note(
        f"{context.format_sql_excerpt(total.call)} counts {row_count:,} {probed.rows_text}, which have only "
        f"{entity_count:,} distinct {key_sql} values{' within their groups' if group_by_sql else ''}. "
        f"To count each once, use COUNT(DISTINCT {key_sql}).",
        tuple(map(RepeatingSource, sources)),
    )


def _find_entity_key(context: HintContext, total: Total) -> ColumnOrigin | None:
    """Return the column that identifies the entities which the COUNT seems to count, or None."""
    call, graph, select = total.call, total.graph, total.select.node
    alias_words = parse_words(call.parent.alias) if isinstance(call.parent, exp.Alias) else ()
    alias_words = tuple(word for word in alias_words if word not in _COUNT_WORDS)
    keys = [(entity, key) for source in graph.sources for entity, key in _iter_entity_keys(source)]
    if isinstance(call.this, exp.Column):
        counted = context.get_scopes().resolve_column_origin(call.this)
        keys = [(entity, key) for entity, key in keys if key == counted]
    elif not isinstance(call.this, exp.Star | exp.Literal):
        return None
    if alias_words:
        return next((key for entity, key in keys if entity[-1:] == alias_words[-1:]), None)
    if select.args.get("group") or len(select.expressions) > 1:
        return None
    if isinstance(call.this, exp.Column):  # The fan-out check decides on a table's own key in a join.
        return next((key for _, key in keys if len(graph.sources) == 1 or not _is_own_key(key)), None)
    if len(graph.sources) == 1:
        return next((key for _, key in keys if _is_own_key(key) and is_small_table(key.table)), None)
    if graph.filtered_sources <= graph.compute_dependency_closure(graph.sources[:1])[0]:
        return None
    return next((key for _, key in _iter_entity_keys(graph.sources[0]) if _is_own_key(key)), None)


def _iter_entity_keys(source: FromItem) -> Iterator[tuple[Words, ColumnOrigin]]:
    """Yield each id column of a table with the name of its entity: `order` for `orders.id`, `user` for `user_id`."""
    if not (table := source.table):
        return
    row_id_column = find_row_id_column(table)
    for column in table.columns:
        origin = ColumnOrigin(source, table, column)
        stem, suffix, *_ = parse_column_name(column.name)
        if stem and suffix == "id":
            yield stem, origin
        elif column == row_id_column:
            yield parse_words(table.name.name), origin


def _is_own_key(origin: ColumnOrigin) -> bool:
    return origin.column == find_row_id_column(origin.table)
