"""Checks for a GROUP BY on a name that several rows of its table share, so that one group adds up several entities."""

from sqlglot import exp

from dbmcp.analysis.clauses import has_aggregate, list_group_by_terms
from dbmcp.analysis.column_semantics.identifiers import has_label_name
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.selects import ResolvedSelect
from dbmcp.analysis.hints.variants import build_variant
from dbmcp.analysis.scopes import ColumnOrigin

# If fewer of a table's names are distinct, the column is a category, by which a query groups on purpose.
MIN_DISTINCT_FRACTION = 0.8


def check_merged_groups(context: HintContext) -> Probing[list[str]]:
    """Return a note for each join that is grouped by the names of one table, if a returned group has several keys."""
    return (yield from run_together(_check_select(context, select) for select in context.selects))


def _check_select(context: HintContext, select: ResolvedSelect) -> Probing[str]:
    if not (origins := _list_grouped_names(context, select)):
        return ""
    item, table, _ = origins[0]
    key = exp.column(table.primary_key[0], item.identifier, quoted=True)
    key_count = exp.Count(this=exp.Distinct(expressions=[key]))
    if not (variant := build_variant(context.get_scopes(), select.node, {"dbmcp_keys": key_count})):
        return ""
    groups = context.build_variant_probe_source(variant, select.node)
    group_counts = yield from read_counts(groups.count_rows("dbmcp_keys > 1"), groups.count_rows())
    if not group_counts or not group_counts[0]:
        return ""
    quote_name = context.identifier_rules.quote_name
    names_sql = ", ".join(quote_name(origin.column.name) for origin in origins)
    names = context.build_item_probe_source(item).derive_source("COUNT(*) AS n", f"GROUP BY {names_sql}")
    name_counts = yield from read_counts(names.count_rows(), names.aggregate("SUM(n)"))
    if not name_counts or name_counts[0] < MIN_DISTINCT_FRACTION * name_counts[1]:
        return ""
    return (
        f"GROUP BY {names_sql} merges different {table.name.name} rows that share it, in {group_counts[0]:,} of "
        f"{group_counts[1]:,} groups. Add {item.alias}.{quote_name(table.primary_key[0])} to GROUP BY to separate them."
    )


def _list_grouped_names(context: HintContext, select: ResolvedSelect) -> list[ColumnOrigin]:
    """Return the GROUP BY terms if all are name columns of one joined table that has a key, and not unique."""
    terms = list_group_by_terms(select.node)
    if not (terms and select.joins) or select.is_correlated or not has_aggregate(select.node):
        return []
    scopes = context.get_scopes()
    origins = [origin for term in terms if (origin := scopes.resolve_column_origin(term, through_subqueries=False))]
    if len(origins) < len(terms) or len({origin.source for origin in origins}) > 1:
        return []
    table = origins[0].table
    names = [origin.column.name for origin in origins]
    if len(table.primary_key) != 1 or table.has_unique_key_within(names) or not all(map(has_label_name, names)):
        return []
    return origins
