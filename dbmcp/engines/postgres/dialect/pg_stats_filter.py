"""Refuses queries that could read credentials from pg_stats or pg_statistic.

ANALYZE also samples tables such as pg_authid, so a superuser can find password hashes in the statistics.
"""

from sqlglot import exp

from dbmcp.dialect.name_matching import NameSet, normalize_identifier
from dbmcp.errors import PolicyError

_SAMPLE_VALUE_COLUMNS = NameSet("most_common_vals most_common_elems histogram_bounds stavalues*")
# Any other name after the table's alias may be a function of the whole row: `s.to_json` means `to_json(s)`.
_NON_SAMPLE_COLUMNS = NameSet(
    """schemaname tablename attname inherited null_frac avg_width n_distinct most_common_freqs correlation
    most_common_elem_freqs elem_count_histogram range_* starelid staattnum stainherit stanullfrac stawidth stadistinct
    stakind* staop* stacoll* stanumbers*"""
)


def refuse_credential_samples(tables: list[exp.Table]) -> None:
    """Raise PolicyError if a query may read sampled values of system tables, as in `SELECT * FROM pg_stats`."""
    for table in tables:
        if (
            normalize_identifier(table.name) in ("pg_stats", "pg_statistic")
            and _may_select_sample_values(table)
            and not _is_filtered_to_user_tables(table)
        ):
            raise PolicyError(
                f"the sampled values in {table.name} include stored credentials. "
                "Select other columns, or read pg_stats WHERE tablename = '…'."
            )


def _may_select_sample_values(table: exp.Table) -> bool:
    """Return whether the query may read a sample column of `table`.

    Examples: `SELECT most_common_vals`, `SELECT *`, `SELECT to_json(s) FROM pg_stats s`, `FROM pg_stats s (a, b)`.
    """
    query = table.parent_select
    if query is None or table.alias_column_names or table.find_ancestor(exp.Subquery, exp.Select) is not query:
        return True
    alias = normalize_identifier(table.alias_or_name)
    for node in query.find_all(exp.Identifier, exp.Star):
        name = normalize_identifier(node.name)
        parent = node.parent
        if name in _SAMPLE_VALUE_COLUMNS or (isinstance(node, exp.Star) and parent is query):
            return True
        qualifies_non_sample_column = (
            isinstance(parent, exp.Column)
            and node.arg_key == "table"
            and normalize_identifier(parent.name) in _NON_SAMPLE_COLUMNS
        )
        if name == alias and not qualifies_non_sample_column and not isinstance(parent, exp.Table | exp.TableAlias):
            return True
    return False


def _is_filtered_to_user_tables(table: exp.Table) -> bool:
    """Return whether WHERE excludes system tables, as in `tablename = 'users'` or `schemaname IN ('a', 'b')`."""
    query = table.parent_select
    where = query.args.get("where") if query else None
    if not (query and where) or table.alias_column_names or normalize_identifier(table.name) != "pg_stats":
        return False
    qualifiers = {table.alias_or_name}
    if not (query.args.get("joins") or table.args.get("joins")):
        qualifiers.add("")  # Without a join, an unqualified column must belong to `table`.
    conjuncts = where.this.flatten() if isinstance(where.this, exp.And) else [where.this]
    for predicate in conjuncts:
        if (
            isinstance(predicate, exp.EQ | exp.In)
            and isinstance(predicate.this, exp.Column)
            and not predicate.args.get("negate")
        ):
            values = predicate.expressions if isinstance(predicate, exp.In) else [predicate.expression]
            are_user_names = values and all(value.is_string and not value.name.startswith("pg_") for value in values)
            if (
                are_user_names
                and predicate.this.table in qualifiers
                and predicate.this.name in ("tablename", "schemaname")
            ):
                return True
    return False
