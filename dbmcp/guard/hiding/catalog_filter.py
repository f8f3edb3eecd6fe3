"""Builds the catalog that the model may see."""

from dataclasses import replace

from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.text_matching import NameMatcher, may_reference_columns
from dbmcp.model.catalog import Catalog, Column, ForeignKey, Index, Table
from dbmcp.model.pseudonyms import MASK_KEY
from dbmcp.model.rows import TypeCategory

# In a plan, a pseudonym's expression can show the key, or a value that the planner has already read.
_PSEUDONYM_MARKERS = ("sha2", "sha256", MASK_KEY)


def find_hidden_indexes(hidden: HiddenObjects) -> set[str]:
    """Return the names of the indexes that involve a restricted column."""
    index_names: set[str] = set()
    for table in hidden.catalog.tables.values():
        if hidden.is_restricted(table.name):
            index_names.update(index.name for index in table.indexes if _is_restricted_index(index, table, hidden))
    return index_names


def build_name_matcher(hidden: HiddenObjects, index_names: set[str]) -> NameMatcher:
    """Return a matcher for the names of all restricted objects."""
    names = set(index_names)
    if hidden.masked_columns:
        names.update(_PSEUDONYM_MARKERS)
    visible_names: set[str] = set()
    for table in hidden.catalog.tables.values():
        partition_names = [name.name for name in table.partitions]
        if table.name in hidden.tables:
            names.update((table.name.name, *partition_names))
            continue
        restricted_names = hidden.get_restricted_column_names(table)
        names.update(restricted_names)
        if hidden.has_restricted_partition_key(table):
            names.update(partition_names)
            partition_names = []
        unrestricted_names = (column.name for column in table.columns if column.name not in restricted_names)
        visible_names.update(name.lower() for name in (table.name.name, *partition_names, *unrestricted_names))
    return NameMatcher(names, visible_names)


def filter_catalog(hidden: HiddenObjects, name_matcher: NameMatcher, is_confined: bool) -> Catalog:
    """Return the catalog without hidden objects, and with masked columns described as their pseudonyms.

    With `is_confined`, a visible view may read a hidden table, and then has no definition.
    """
    catalog = hidden.catalog
    tables = {
        name: _filter_table(table, hidden, name_matcher)
        for name, table in catalog.tables.items()
        if name not in hidden.tables
    }
    if is_confined:
        for table in tables.values():
            if name_matcher.has_match_in(table.definition):
                table.definition = ""
    return replace(
        catalog, tables=tables, notes=[note for note in catalog.notes if not name_matcher.has_match_in(note)]
    )


def _filter_table(table: Table, hidden: HiddenObjects, name_matcher: NameMatcher) -> Table:
    restricted_names = hidden.get_restricted_column_names(table)
    has_restricted_partitions = hidden.has_restricted_partition_key(table)
    is_key_hidden = any(hidden.is_hidden_column(table, column) for column in table.primary_key)
    return replace(
        table,
        columns=[_filter_column(column, table, hidden, name_matcher) for column in hidden.get_visible_columns(table)],
        primary_key=() if is_key_hidden else table.primary_key,
        foreign_keys=[key for key in table.foreign_keys if _is_visible_foreign_key(key, table, hidden)],
        indexes=[index for index in table.indexes if _is_visible_index(index, table, hidden)],
        checks=[
            check for check in table.checks if not (restricted_names and may_reference_columns(check, restricted_names))
        ],
        partitions=[] if has_restricted_partitions else table.partitions,
        partition_columns=() if has_restricted_partitions else table.partition_columns,
        parents=[parent for parent in table.parents if parent not in hidden.tables],
        definition="" if restricted_names else table.definition,
        read_error="its columns cannot be read" if name_matcher.has_match_in(table.read_error) else table.read_error,
    )


def _filter_column(column: Column, table: Table, hidden: HiddenObjects, name_matcher: NameMatcher) -> Column:
    if table.name in hidden.masked_columns and hidden.is_masked_column(table, column.name):
        return Column(
            column.name, "text", TypeCategory.TEXT, column.is_nullable, comment=column.comment, is_masked=True
        )
    # The default can name a hidden table's sequence: nextval('audit_log_id_seq').
    if "_seq" in column.default and name_matcher.has_match_in(column.default):
        return column._replace(default="")
    return column


def _is_visible_foreign_key(key: ForeignKey, table: Table, hidden: HiddenObjects) -> bool:
    """Return whether both sides of `key` are visible, and either both masked or neither."""
    if key.target in hidden.tables:
        return False
    target = hidden.catalog.tables.get(key.target) or Table(key.target)
    return all(
        not hidden.is_hidden_column(table, column)
        and not hidden.is_hidden_column(target, target_column)
        and hidden.is_masked_column(table, column) == hidden.is_masked_column(target, target_column)
        for column, target_column in zip(key.columns, key.target_columns, strict=False)
    )


def _is_visible_index(index: Index, table: Table, hidden: HiddenObjects) -> bool:
    """Return whether `index` may be listed. A unique index on masked columns may: their pseudonyms are unique too."""
    if not _is_restricted_index(index, table, hidden):
        return True
    has_only_visible_columns = all(
        table.get_column(name) and not hidden.is_hidden_column(table, name) for name in index.columns
    )
    has_masked_column = any(hidden.is_masked_column(table, name) for name in index.columns)
    return index.is_unique and not index.predicate and has_only_visible_columns and has_masked_column


def _is_restricted_index(index: Index, table: Table, hidden: HiddenObjects) -> bool:
    if not (restricted_names := hidden.get_restricted_column_names(table)):
        return False
    if any(
        term in restricted_names or may_reference_columns(term, restricted_names)
        for term in (*index.columns, index.predicate)
    ):
        return True
    # The index's name can reveal a non-key column, as in CREATE INDEX by_salary … INCLUDE (salary).
    names_restricted_column = NameMatcher(restricted_names).has_match_in(index.name)
    return names_restricted_column and not NameMatcher(index.columns).has_match_in(index.name)
