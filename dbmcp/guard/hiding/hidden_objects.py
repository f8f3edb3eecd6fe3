"""The tables and columns that are hidden or masked. A table with any of these is called restricted."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import normalize_identifier, truncate_identifier
from dbmcp.guard.hiding.patterns import PatternMatch
from dbmcp.model.catalog import Catalog, Column, Table, TableKind, TableName


@dataclass
class HiddenObjects:
    """The restricted tables and columns of one catalog."""

    catalog: Catalog  # unfiltered
    rules: GuardRules
    tables: set[TableName] = field(default_factory=set)
    # Column names are normalized, and no set is empty. A column in both mappings is hidden.
    hidden_columns: dict[TableName, set[str]] = field(default_factory=dict)
    masked_columns: dict[TableName, set[str]] = field(default_factory=dict)

    def add_match(self, match: PatternMatch) -> None:
        """Hide or mask what `match` found. A table with unreadable columns that might match is hidden entirely."""
        self.tables.update(table.name for table in (*match.tables, *match.unreadable_tables))
        for table, column in match.columns:
            if match.pattern.setting == "mask":
                self.mask_columns(table, [column])
            else:
                self.hide_columns(table, [column])

    def hide_columns(self, table: Table, names: Iterable[str]) -> None:
        """Hide the columns `names` of `table`, and the table itself if no visible column remains."""
        if normalized_names := set(map(normalize_identifier, names)):
            self.hidden_columns.setdefault(table.name, set()).update(normalized_names)
            if not self.get_visible_columns(table):
                self.tables.add(table.name)

    def mask_columns(self, table: Table, names: Iterable[str]) -> None:
        """Record the columns `names` of `table` as masked."""
        if normalized_names := set(map(normalize_identifier, names)):
            self.masked_columns.setdefault(table.name, set()).update(normalized_names)

    def count_objects(self) -> int:
        """Return the number of hidden tables plus the number of hidden and masked columns."""
        column_sets = (*self.hidden_columns.values(), *self.masked_columns.values())
        return len(self.tables) + sum(map(len, column_sets))

    def is_restricted(self, name: TableName) -> bool:
        """Return whether the table `name` is hidden, or has a hidden or masked column."""
        return name in self.tables or name in self.hidden_columns or name in self.masked_columns

    def is_hidden_column(self, table: Table, column: str) -> bool:
        """Return whether `column`, or all of `table`, is hidden."""
        return table.name in self.tables or normalize_identifier(column) in self.hidden_columns.get(table.name, ())

    def is_masked_column(self, table: Table, column: str) -> bool:
        """Return whether `column` is masked and not also hidden."""
        masked_names = self.masked_columns.get(table.name, ())
        return normalize_identifier(column) in masked_names and not self.is_hidden_column(table, column)

    def is_restricted_column(self, table: Table, column: str) -> bool:
        """Return whether `column` is hidden or masked."""
        return self.is_hidden_column(table, column) or self.is_masked_column(table, column)

    def get_visible_columns(self, table: Table) -> list[Column]:
        """Return the columns that are not hidden, masked ones included."""
        return [column for column in table.columns if not self.is_hidden_column(table, column.name)]

    def get_restricted_column_names(self, table: Table) -> list[str]:
        """Return the names of the hidden and masked columns of `table`, as the catalog spells them."""
        if not self.is_restricted(table.name):
            return []
        return [column.name for column in table.columns if self.is_restricted_column(table, column.name)]

    def find_restricted_tables(self, name: str) -> list[Table]:
        """Return the restricted tables called `name`, in any schema and any letter case."""
        tables = self.catalog.find_tables_by_name(name) or self.catalog.find_tables_by_name(truncate_identifier(name))
        return [table for table in tables if self.is_restricted(table.name)]

    def has_restricted_partition_key(self, table: Table) -> bool:
        """Return whether a row's partition reveals a restricted value. True if the partition key is unknown."""
        if not (table.partitions and self.is_restricted(table.name)):
            return False
        key = table.partition_columns
        return not key or any(self.is_restricted_column(table, column) for column in key)

    def is_revealing_system_column(self, table: Table, name: str) -> bool:
        """Return whether the normalized `name` is a system column of `table` that could reveal a restricted value."""
        if name in self.rules.primary_key_aliases or name in self.rules.partition_identifiers:
            return not table.get_column(name) and not self.is_safe_system_column(table, name)
        return name in self.rules.revealing_columns

    def is_safe_system_column(self, table: Table, name: str) -> bool:
        """Return whether `table` has the system column `name`, such as rowid, and it reveals no restricted value."""
        if not table.is_stored and table.kind is not TableKind.FOREIGN:
            return False
        if name in self.rules.primary_key_aliases and len(table.primary_key) == 1:
            return not self.is_restricted_column(table, table.primary_key[0])
        if name in self.rules.partition_identifiers:
            return not self.has_restricted_partition_key(table)
        return name in self.rules.system_columns
