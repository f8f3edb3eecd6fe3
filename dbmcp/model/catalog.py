"""The catalog of a database: its tables, columns, keys and indexes."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import TypeCategory


class TableName(NamedTuple):
    """A fully qualified table name, unquoted."""

    catalog: str  # empty if a connection has only one catalog
    schema: str
    name: str


class TableKind(StrEnum):
    """The kind of a relation. Each value is the label that replies show."""

    TABLE = "table"
    VIEW = "view"
    MATERIALIZED_VIEW = "materialized view"
    VIRTUAL = "virtual table"
    FOREIGN = "foreign table"


class Column(NamedTuple):
    """A column of a table or view, as the catalog declares it."""

    name: str
    type: str  # the shortest name that the engine accepts, with its length: `varchar(12)`
    category: TypeCategory
    is_nullable: bool = True
    default: str = ""  # as SQL; `auto` for an auto-increment column
    comment: str = ""
    enum_labels: tuple[str, ...] = ()  # the allowed values of an ENUM or SET
    max_length: int | None = None  # in characters
    generation_expression: str = ""  # the expression of a computed column
    is_masked: bool = False  # reads return a pseudonym instead of the value
    # Further names by which `hide` and `mask` match it: those of its nested fields, or its header in a file.
    other_names: tuple[str, ...] = ()


class ForeignKey(NamedTuple):
    """A reference from `columns` to `target_columns` of the table `target`."""

    columns: tuple[str, ...]
    target: TableName
    target_columns: tuple[str, ...]
    caveat: str = ""  # why rows need not match by equality: `not enforced`, `not valid` or `period`


class Index(NamedTuple):
    """An index of a table. The primary key's index is represented by `Table.primary_key` instead."""

    name: str
    columns: tuple[str, ...]  # key columns only; the SQL text for an expression
    is_unique: bool = False
    predicate: str = ""  # the WHERE condition of a partial index
    method: str = ""  # empty for a B-tree
    is_exclusion: bool = False  # it enforces an exclusion constraint
    is_invisible: bool = False  # maintained and enforced, but ignored by the planner


@dataclass(slots=True)
class Table:
    """A table or view, with its columns, constraints and indexes."""

    name: TableName
    kind: TableKind = TableKind.TABLE
    columns: list[Column] = field(default_factory=list)
    primary_key: tuple[str, ...] = ()
    foreign_keys: list[ForeignKey] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)  # all but the primary key's
    checks: list[str] = field(default_factory=list)  # the conditions, as SQL
    comment: str = ""
    row_estimate: int | None = None
    definition: str = ""  # a view's SELECT; a virtual table's module and arguments
    partitions: list[TableName] = field(default_factory=list)  # not listed as tables of their own
    partition_columns: tuple[str, ...] = ()  # the columns that the partition keys use, at any level
    parents: list[TableName] = field(default_factory=list)  # the tables that include its rows through inheritance
    read_error: str = ""  # why its columns could not be read
    lacks_expressions: bool = False  # its checks, indexes or column expressions could not be read
    has_row_security: bool = False  # row-level security policies filter this account's reads

    def get_column(self, name: str) -> Column | None:
        """Return the column `name`, preferring an exact match to a case-insensitive one, or None."""
        exact_matches = (column for column in self.columns if column.name == name)
        case_insensitive_matches = (column for column in self.columns if column.name.lower() == name.lower())
        return next(exact_matches, None) or next(case_insensitive_matches, None)

    @property
    def is_stored(self) -> bool:
        """Whether the rows are stored locally. Reading any other kind may run a query or contact another server."""
        return self.kind in (TableKind.TABLE, TableKind.MATERIALIZED_VIEW)

    def has_index_starting_with(self, column: str) -> bool:
        """Return whether the primary key, or a visible non-partial B-tree index, has `column` as its first key."""
        keys = [index.columns for index in self.indexes if not (index.predicate or index.method or index.is_invisible)]
        return any(key[:1] == (column,) for key in (self.primary_key, *keys))

    @property
    def unique_keys(self) -> list[tuple[str, ...]]:
        """The columns of the primary key and of each non-partial unique index."""
        keys = [index.columns for index in self.indexes if index.is_unique and not index.predicate]
        return [self.primary_key, *keys] if self.primary_key else keys

    def has_unique_key_within(self, columns: Sequence[str]) -> bool:
        """Return whether `columns` include a unique key, so that at most one row matches given values."""
        return any(set(key) <= set(columns) for key in self.unique_keys)


@dataclass(eq=False)
class Catalog:
    """The tables of a database. It is never modified, so derived data may be cached for its lifetime."""

    identifier_rules: IdentifierRules
    tables: Mapping[TableName, Table]
    search_path: Sequence[tuple[str, str]]  # the (catalog, schema) pairs that resolve an unqualified name
    server_version: str  # such as `PostgreSQL 18.1`
    version: Hashable = None  # an engine-specific value that changes whenever the schema does
    notes: Sequence[str] = ()  # what could not be read
    lacks_foreign_keys: bool = False  # the foreign keys could not be read
    # In a select list, these change the number of rows. None if they could not be read.
    set_returning_functions: frozenset[str] | None = frozenset()
    supports_ctes: bool = True  # whether the server accepts WITH

    def find_tables_by_name(self, name: str) -> Sequence[Table]:
        """Return the tables called `name`, in any schema and letter case. A partition's name returns its parent."""
        return self._tables_by_name.get(name.lower(), ())

    def resolve_table(self, reference: exp.Table) -> Table | None:
        """Return the table that the database would read for `reference`, or None. `reference` must not name a CTE."""
        match = self._find_best_match(reference)
        return self.tables[match[0]] if match else None

    def resolve_table_name(self, reference: exp.Table) -> TableName | None:
        """Return the name of the table, or of the partition, that `reference` resolves to, or None."""
        match = self._find_best_match(reference)
        return match[1] if match else None

    def _find_best_match(self, reference: exp.Table) -> tuple[TableName, TableName] | None:
        """Return the names of the table and of the matched table or partition, or None if nothing matches."""
        *qualifiers, identifier = reference.parts or [reference]
        if not isinstance(identifier, exp.Identifier):
            return None
        matches = []
        for table in self.find_tables_by_name(identifier.name):
            for name in (table.name, *table.partitions):
                if not self.identifier_rules.matches_name(identifier, name.name):
                    continue
                rank = self._get_resolution_rank(name, qualifiers)
                if rank >= 0:
                    differs_in_case = name.name != identifier.name
                    matches.append((differs_in_case, rank, table.name, name))
        if not matches:
            return None
        _, _, table_name, matched_name = min(matches)
        return table_name, matched_name

    def format_table_name(self, name: TableName) -> str:
        """Return the shortest SQL name that resolves to the table `name`."""
        quote = self.identifier_rules.quote_name
        rank = self._get_resolution_rank(name, ())
        same_name_ranks = (
            self._get_resolution_rank(other.name, ())
            for other in self.find_tables_by_name(name.name)
            if other.name.name == name.name
        )
        if rank >= 0 and not any(0 <= other_rank < rank for other_rank in same_name_ranks):
            return quote(name.name)
        parts = (name.schema, name.name) if name.catalog == self._default_catalog else name
        return ".".join(map(quote, parts))

    @cached_property
    def incoming_foreign_keys(self) -> Mapping[TableName, list[tuple[Table, ForeignKey]]]:
        """For each table, the foreign keys that reference it, each with the table that declares it."""
        keys = defaultdict(list)
        for table in self.tables.values():
            for key in table.foreign_keys:
                keys[key.target].append((table, key))
        return dict(keys)

    @cached_property
    def _tables_by_name(self) -> Mapping[str, list[Table]]:
        tables = defaultdict(list)
        for table in self.tables.values():
            for name in {name.name.lower() for name in (table.name, *table.partitions)}:
                tables[name].append(table)
        return dict(tables)

    @property
    def _default_catalog(self) -> str:
        return self.search_path[0][0] if self.search_path else ""

    def _get_resolution_rank(self, name: TableName, qualifiers: Sequence[exp.Expr]) -> int:
        """Return the precedence of `name` under `qualifiers`: 0 is the highest, and -1 means no match."""
        if not qualifiers:
            return self.search_path.index(name[:2]) if name[:2] in self.search_path else -1
        *catalog, schema = (part if isinstance(part, exp.Identifier) else exp.to_identifier("") for part in qualifiers)
        if catalog and name.catalog:
            in_catalog = self.identifier_rules.matches_name(catalog[-1], name.catalog)
        else:
            in_catalog = name.catalog == self._default_catalog
        if not (in_catalog and self.identifier_rules.matches_name(schema, name.schema)):
            return -1
        return int(schema.name != name.schema)
