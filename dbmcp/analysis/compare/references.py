"""The tables that the compared rows reference, and the `by` items that name their columns or JSON keys."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.compare.dimension import Dimension, Join
from dbmcp.analysis.join_keys import infer_join_keys
from dbmcp.analysis.timeseries.source import FilteredSource
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Catalog, Table
from dbmcp.model.join_keys import JoinKey


class Reference(NamedTuple):
    """A single-column key from the compared table to `target`."""

    key_name: str
    target: Table
    target_key_name: str
    join: Join
    qualifier: str  # in labels: the name of `target`, or that of the key if the former is ambiguous

    def attach_dimension(self, dimension: Dimension) -> Dimension:
        """Return `dimension`, which is on `target`, as a dimension of the compared rows."""
        return dimension._replace(label=f"{self.qualifier}.{dimension.label}", join=self.join)


async def list_references(source: FilteredSource) -> list[Reference]:
    """Return the declared and the confirmed references of `source`. A SELECT has none."""
    if source.is_select:
        return []
    database, table = source.database, source.table
    catalog = await database.get_catalog()
    quote = database.dialect.identifier_rules.quote_name
    keys = (await infer_join_keys(database, [table])).get_outgoing(table.name)
    keys = [key for key in keys if _is_usable_key(catalog, key)]
    table_names = [table.name, *(key.target for key in keys)]
    references = []
    for key in keys:
        (key_name,), (target_key_name,) = key.columns, key.target_columns
        is_inferred = not (key.is_declared or key.is_documented)
        join = Join(quote(key_name), catalog.format_table_name(key.target), quote(target_key_name), is_inferred)
        qualifier = join.table_sql if table_names.count(key.target) == 1 else join.key_sql
        references.append(Reference(key_name, catalog.tables[key.target], target_key_name, join, qualifier))
    return references


async def has_duplicate_target_keys(database: Database, reference: Reference) -> bool:
    """Return whether joining on `reference` would repeat rows."""
    if reference.target.has_unique_key_within([reference.target_key_name]):
        return False
    join = reference.join
    sql = f"SELECT count({join.target_key_sql}) - count(DISTINCT {join.target_key_sql}) FROM {join.table_sql}"
    return int(str((await database.run_internal_query(sql)).rows[0][0])) > 0


async def resolve_by_item(source: FilteredSource, item: SqlFragment) -> list[Dimension]:
    """Return the dimensions for an item of `by`: SQL on `source`, or a label such as `users.tier` or `details.os`.

    A column gives one for each key that references its table. Raises RequestError if such a key is not many-to-one.
    """
    database = source.database
    path = [part.name for part in item.tree.parts] if isinstance(item.tree, exp.Column) else []
    as_written = Dimension(item.text, item.sql)
    is_own_name = len(path) > 1 and path[-2].lower() == source.table.name.name.lower()
    if not path or (source.table.get_column(path[-1]) and (len(path) == 1 or is_own_name)):
        return [as_written]
    dimensions = []
    for reference in await list_references(source):
        if dimension := _resolve_path(database, reference.target, _remove_qualifier(path, reference)):
            if await has_duplicate_target_keys(database, reference):
                target_sql = f"{reference.join.table_sql}.{reference.join.target_key_sql}"
                raise RequestError(f"by cannot use {item.text}: {target_sql} is not unique. Join in table instead.")
            dimensions.append(reference.attach_dimension(dimension))
    return dimensions or [_resolve_path(database, source.table, path) or as_written]


def _remove_qualifier(path: Sequence[str], reference: Reference) -> Sequence[str]:
    """Return `path` without the name of the key or of the target of `reference`, or [] if it has another qualifier."""
    _, schema, name = reference.target.name
    for qualifier in ([reference.key_name], [name], [schema, name]):
        if [part.lower() for part in path[: len(qualifier)]] == [part.lower() for part in qualifier]:
            return path[len(qualifier) :]
    return path if len(path) == 1 else []


def _resolve_path(database: Database, table: Table, path: Sequence[str]) -> Dimension | None:
    """Return the dimension for `path`, which is a column of `table` followed by any JSON keys, or else None."""
    if not (path and (column := table.get_column(path[0]))):
        return None
    rules = database.dialect.identifier_rules
    column_sql, keys = rules.quote_name(column.name), path[1:]
    sql = database.dialect.expressions.build_json_scalar_sql(column_sql, column, keys, rules) if keys else column_sql
    return Dimension(".".join([column_sql, *keys]), sql) if sql else None


def _is_usable_key(catalog: Catalog, key: JoinKey) -> bool:
    if len(key.columns) != 1 or key.condition or not (key.is_declared or key.is_confirmed):
        return False
    ends = [(key.table, key.columns[0]), (key.target, key.target_columns[0] if key.target_columns else "")]
    columns = [catalog.tables[table].get_column(name) if table in catalog.tables else None for table, name in ends]
    return all(column and not column.is_masked for column in columns)
