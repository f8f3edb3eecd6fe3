"""Builds the queries that find a sample of the rows which a write changes. It runs none of them.

The candidate query predicts the identities of some changed rows, and the window query reads the rows with those
identities. For `UPDATE t SET a = 1 WHERE b > 2` they are:

    SELECT t.id FROM t WHERE b > 2 LIMIT 20
    SELECT id, a, b FROM t WHERE id = :value_0 OR id = :value_1 …

A preview shows only differences between two results of the window query, so a wrong prediction costs only the preview.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlglot import exp

from dbmcp.analysis.execute.source_query import build_source_query
from dbmcp.dialect import Dialect
from dbmcp.model.catalog import Catalog, Column, Table, TableKind
from dbmcp.model.rows import TEMPORAL_CATEGORIES, TypeCategory

MAX_WINDOW_ROWS = 500
MAX_UNIQUE_IDENTITIES = 20  # more than a preview shows, because an UPDATE may leave a row as it was
MAX_NON_UNIQUE_IDENTITIES = 3
MAX_IDENTITY_COLUMNS = 16


class IdentityKind(Enum):
    """How the window query finds the same rows before and after the write."""

    UNIQUE_KEY = auto()  # by a unique key that the write does not assign
    UNCHANGED_VALUES = auto()  # by columns that the write does not assign, which several rows may share
    GENERATED_KEY = auto()  # by an integer key above its maximum before the INSERT


@dataclass(frozen=True, slots=True)
class PreviewPlan:
    """The target table of one write, and how to identify its changed rows."""

    table: Table
    table_sql: str
    identity_kind: IdentityKind
    identity_names: tuple[str, ...]  # if empty, the window is the whole table
    candidate_sql: str
    candidate_indexes: tuple[int, ...]  # the index of each of `identity_names` in a row of `candidate_sql`

    @property
    def identity_count(self) -> int:
        """The number of identities that the window query takes."""
        if self.identity_kind is IdentityKind.GENERATED_KEY or not self.identity_names:
            return 1
        return MAX_UNIQUE_IDENTITIES if self.identity_kind is IdentityKind.UNIQUE_KEY else MAX_NON_UNIQUE_IDENTITIES

    def build_window_sql(self, dialect: Dialect) -> str:
        """Return the window query, with `:value_N` and `:is_null_N` for value number N of all identities."""
        quote = dialect.identifier_rules.quote_name
        names = list(map(quote, self.identity_names))
        select_sql = f"SELECT {', '.join(quote(column.name) for column in self.table.columns)} FROM {self.table_sql}"
        if self.identity_kind is IdentityKind.GENERATED_KEY:
            return f"{select_sql} WHERE {names[0]} > :value_0 ORDER BY {names[0]} LIMIT {MAX_UNIQUE_IDENTITIES}"
        conditions = []
        for identity_index in range(self.identity_count):
            comparisons = []
            for number, name in enumerate(names, identity_index * len(names)):
                comparison = f"{name} = :value_{number}"
                if self.identity_kind is IdentityKind.UNCHANGED_VALUES:
                    comparison = f"({comparison} OR {name} IS NULL AND :is_null_{number})"
                comparisons.append(comparison)
            conditions.append(" AND ".join(comparisons))
        where_sql = f" WHERE {' OR '.join(conditions)}" if names else ""
        return f"{select_sql}{where_sql} LIMIT {MAX_WINDOW_ROWS + 1}"


def plan_preview(tree: exp.Expr, catalog: Catalog, dialect: Dialect) -> PreviewPlan | None:
    """Return the plan for the write `tree`, or None unless it is an INSERT, UPDATE or DELETE on a base table."""
    if not isinstance(tree, exp.Insert | exp.Update | exp.Delete):
        return None
    source_query = build_source_query(tree)
    reference = _find_target_reference(tree, source_query, catalog)
    table = catalog.resolve_table(reference) if reference else None
    if not reference or not table or table.kind is not TableKind.TABLE:
        return None
    table_sql = catalog.format_table_name(table.name)
    assigned_names = {column.name.lower() for column in _list_assigned_columns(tree)}
    if not tree.this.args.get("joins") and not all(map(table.get_column, assigned_names)):
        return None  # It may assign a key under another name, such as SQLite's rowid.
    stable_columns = [
        column
        for column in table.columns
        if column.name.lower() not in assigned_names and not (column.is_masked or column.generation_expression)
    ]
    if isinstance(tree, exp.Insert):
        return _plan_insert(tree, source_query, table, table_sql, stable_columns, dialect)
    if not isinstance(source_query, exp.Select):
        return None

    kind, names = _choose_identity(list_non_null_keys(table), stable_columns)
    if kind is IdentityKind.UNCHANGED_VALUES:  # A nullable key still narrows the window, whatever its type.
        _, nullable_key = _choose_identity(table.unique_keys, stable_columns)
        names = tuple(dict.fromkeys([*nullable_key, *names]))
    qualifier = reference.args["alias"].this if reference.alias else reference.this
    source_query.set("expressions", [exp.column(name, qualifier, quoted=True) for name in names] or [exp.Null()])
    row_limit = MAX_UNIQUE_IDENTITIES if kind is IdentityKind.UNIQUE_KEY else MAX_WINDOW_ROWS
    candidate_sql = dialect.generate_sql(_limit_query(source_query, row_limit))
    return PreviewPlan(table, table_sql, kind, names, candidate_sql, tuple(range(len(names))))


def list_non_null_keys(table: Table) -> list[tuple[str, ...]]:
    """Return the unique keys that identify every row. Any number of rows may have NULL in another."""
    non_null_names = {column.name for column in table.columns if not column.is_nullable} | set(table.primary_key)
    return [key for key in table.unique_keys if non_null_names.issuperset(key)]


def _plan_insert(
    tree: exp.Insert,
    source_query: exp.Query | None,
    table: Table,
    table_sql: str,
    stable_columns: Sequence[Column],
    dialect: Dialect,
) -> PreviewPlan | None:
    values = tree.expression.expressions[:MAX_UNIQUE_IDENTITIES] if isinstance(tree.expression, exp.Values) else []
    value_rows = [row.expressions for row in values]
    indexes = _find_inserted_column_indexes(tree, table, value_rows)
    conflict = tree.args.get("conflict")
    conflict_keys = conflict.args.get("conflict_keys") if conflict else None
    conflict_names = {key.this.name.lower() for key in conflict_keys or () if isinstance(key.this, exp.Column)}
    # The conflict target comes first, because only that key finds the row that an upsert updates.
    keys = sorted(table.unique_keys, key=lambda key: {name.lower() for name in key} != conflict_names)
    kind, names = _choose_identity(keys, [column for column in stable_columns if column.name in indexes])

    generated_keys = [
        column.name
        for column in stable_columns
        if (column.name,) == table.primary_key and column.category is TypeCategory.INTEGER
    ]
    if kind is not IdentityKind.UNIQUE_KEY and generated_keys:
        sql = f"SELECT coalesce(max({dialect.identifier_rules.quote_name(generated_keys[0])}), 0) FROM {table_sql}"
        return PreviewPlan(table, table_sql, IdentityKind.GENERATED_KEY, table.primary_key, sql, (0,))
    if not names:
        return PreviewPlan(table, table_sql, kind, (), "SELECT NULL", ())
    if source_query:
        sql = dialect.generate_sql(_limit_query(source_query, MAX_UNIQUE_IDENTITIES))
        return PreviewPlan(table, table_sql, kind, names, sql, tuple(indexes[name] for name in names))
    selects = (exp.Select(expressions=[row[indexes[name]].copy() for name in names]) for row in value_rows)
    sql = " UNION ALL ".join(map(dialect.generate_sql, selects))
    return PreviewPlan(table, table_sql, kind, names, sql, tuple(range(len(names)))) if sql else None


def _find_inserted_column_indexes(
    tree: exp.Insert, table: Table, value_rows: Sequence[Sequence[exp.Expr]]
) -> dict[str, int]:
    """Return the index in the inserted rows of each column that has a value, other than NULL or DEFAULT, in all."""
    if not tree.expression:  # DEFAULT VALUES
        return {}
    columns: Sequence[Column | None] = table.columns
    if isinstance(tree.this, exp.Schema):
        columns = [table.get_column(name.name) for name in tree.this.expressions]
    return {
        column.name: index
        for index, column in enumerate(columns)
        if column and all(index < len(row) and not _is_null_or_default(row[index]) for row in value_rows)
    }


def _is_null_or_default(value: exp.Expr) -> bool:
    return isinstance(value, exp.Null) or (isinstance(value, exp.Var | exp.Column) and value.name.upper() == "DEFAULT")


def _choose_identity(
    keys: Collection[tuple[str, ...]], columns: Sequence[Column]
) -> tuple[IdentityKind, tuple[str, ...]]:
    """Return the first of `keys` that consists of `columns`, or else those of `columns` that compare reliably."""
    names = {column.name for column in columns}
    if key := next((key for key in keys if key and names.issuperset(key)), None):
        return IdentityKind.UNIQUE_KEY, key
    comparable_names = [
        column.name
        for column in columns
        if column.category in (TypeCategory.TEXT, TypeCategory.INTEGER)
        # A time with a default, such as `updated_at`, is often set by a trigger.
        or (column.category in TEMPORAL_CATEGORIES and not column.default)
    ]
    return IdentityKind.UNCHANGED_VALUES, tuple(comparable_names[:MAX_IDENTITY_COLUMNS])


def _find_target_reference(tree: exp.Expr, source_query: exp.Query | None, catalog: Catalog) -> exp.Table | None:
    """Return the reference to the table that `tree` changes. Of MySQL's several targets, return the first."""
    if isinstance(tree, exp.Insert):
        return tree.this.find(exp.Table) if tree.this else None
    if not source_query:
        return None
    references = [table for table in source_query.find_all(exp.Table) if table.parent_select is source_query]
    if isinstance(tree, exp.Delete):
        alias = (tree.args.get("tables") or [tree.this])[0].alias_or_name
    elif not (tree.this.args.get("joins") and (assigned_columns := _list_assigned_columns(tree))):
        alias = tree.this.alias_or_name
    elif not (alias := assigned_columns[0].table):
        for reference in references:
            if (table := catalog.resolve_table(reference)) and table.get_column(assigned_columns[0].name):
                return reference
    return next((reference for reference in references if reference.alias_or_name == alias), None)


def _list_assigned_columns(tree: exp.Expr) -> list[exp.Column]:
    """Return the columns on the left of each assignment of an UPDATE or an upsert."""
    clause = tree if isinstance(tree, exp.Update) else tree.args.get("conflict")
    assignments = clause.expressions if clause else []
    return [column for item in assignments if isinstance(item, exp.EQ) for column in item.this.find_all(exp.Column)]


def _limit_query(query: exp.Query, row_limit: int) -> exp.Query:
    """Return `query` with `LIMIT row_limit`, unless it has a lower one."""
    limit = query.args.get("limit")
    if isinstance(limit, exp.Limit) and limit.expression.is_int and limit.expression.to_py() <= row_limit:
        return query
    return query.limit(row_limit)
