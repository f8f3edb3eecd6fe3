"""The health checks of indexes: redundant and unused indexes, unindexed foreign keys and missing primary keys."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from dbmcp import number_format
from dbmcp.dialect.index_capabilities import IndexCapabilities, IndexKeyPart
from dbmcp.engines.common.health.tables import is_large_table, map_relations_to_tables
from dbmcp.model.catalog import Catalog, Table, TableKind, TableName
from dbmcp.model.health import CheckSubject, Finding, HealthCheckResult, Severity

REDUNDANT_INDEXES_TOPIC = "redundant indexes"
UNUSED_INDEXES_TOPIC = "unused indexes"
UNINDEXED_FOREIGN_KEYS_TOPIC = "unindexed foreign keys"
MISSING_PRIMARY_KEYS_TOPIC = "missing primary keys"

MIN_WINDOW_SECONDS = 7 * 86_400  # scans must be counted for this long, so that weekly jobs are included


@dataclass(frozen=True, slots=True)
class IndexMetadata:
    """The attributes of one index that the checks compare."""

    relation: TableName  # a table, or a partition of one
    name: str
    columns: tuple[str, ...]  # "" for an expression
    key_signatures: tuple[object, ...]  # for each column, its name, collation, sort order, prefix length and so on
    drop_sql: str  # empty where it cannot be dropped by itself
    is_primary: bool = False
    is_unique: bool = False
    enforces_constraint: bool = False  # any constraint, uniqueness included
    method: str = ""  # empty for a B-tree
    predicate: str = ""  # any representation that is equal for equal conditions
    supports_equality_lookup: bool = True  # true for a partial index if it excludes only NULLs
    included_columns: frozenset[str] = frozenset()
    size_bytes: int = 0
    scan_count: int | None = None

    def supports_lookup_by(self, columns: Sequence[str]) -> bool:
        """Return whether this index can find rows by equality on all of `columns`."""
        has_leading_columns = set(self.columns[: len(columns)]) == set(columns)
        return self.supports_equality_lookup and (
            has_leading_columns or (self.is_unique and set(self.columns) <= set(columns))
        )

    def covers_index(self, other: IndexMetadata) -> bool:
        """Return whether this index can serve every query that `other` can."""
        has_same_prefix = self.key_signatures == other.key_signatures or (
            not self.method and self.key_signatures[: len(other.key_signatures)] == other.key_signatures
        )
        is_same_kind = (self.method, self.predicate) == (other.method, other.predicate)
        return has_same_prefix and is_same_kind and other.included_columns <= self.included_columns.union(self.columns)


ForeignKeyColumns = tuple[TableName, tuple[str, ...]]


class IndexChecker:
    """Runs the index checks. They consider hidden indexes too, but findings name only visible ones."""

    def __init__(self, catalog: Catalog, indexes: Iterable[IndexMetadata]) -> None:
        self._catalog = catalog
        self._tables_by_relation = map_relations_to_tables(catalog)
        self._indexes_by_relation: defaultdict[TableName, list[IndexMetadata]] = defaultdict(list)
        for index in indexes:
            self._indexes_by_relation[index.relation].append(index)
        self._redundant_pairs = [
            pair
            for name in self._tables_by_relation
            for pair in _iter_redundant_index_pairs(self._indexes_by_relation[name])
        ]

    def check_redundant_indexes(self) -> HealthCheckResult:
        """Return a finding for each index that duplicates another index or is a prefix of one."""
        findings = []
        for index, covering_index in self._redundant_pairs:
            if self._is_index_visible(index) and self._is_index_visible(covering_index):
                cover_name = (
                    "the primary key"
                    if covering_index.is_primary
                    else self._catalog.identifier_rules.quote_name(covering_index.name)
                )
                relationship = (
                    "duplicates" if index.key_signatures == covering_index.key_signatures else "is the start of"
                )
                remark = "; both enforce a constraint, so no fix is offered" if index.enforces_constraint else ""
                findings.append(self._build_drop_index_finding(index, f" {relationship} {cover_name}{remark}"))
        return HealthCheckResult(
            REDUNDANT_INDEXES_TOPIC,
            findings,
            "they slow writes, and another index does their work",
            subject=CheckSubject.INDEX,
        )

    def check_unused_indexes(
        self, since: str, foreign_keys: Iterable[ForeignKeyColumns], window_seconds: float
    ) -> HealthCheckResult:
        """Return a finding for each index of a large table that was not scanned in the last `window_seconds`.

        `since` describes the start of that window. `foreign_keys` includes hidden ones, which may also need an index.
        """
        # Exempt both indexes of a redundant pair: queries may be using the one that is about to be dropped.
        exempt_indexes = {index for pair in self._redundant_pairs for index in pair}
        for name, key_columns in foreign_keys:
            exempt_indexes.update(index for index in self._indexes_by_relation[name] if index.columns[0] in key_columns)
        findings = []
        for name, table in self._tables_by_relation.items():
            if not is_large_table(table):
                continue
            for index in self._indexes_by_relation[name]:
                is_droppable = index.drop_sql and not index.enforces_constraint and index not in exempt_indexes
                if index.scan_count == 0 and is_droppable and self._is_index_visible(index):
                    findings.append(self._build_drop_index_finding(index, ""))
        if findings and window_seconds < MIN_WINDOW_SECONDS:
            window = number_format.format_duration(window_seconds)
            min_window = number_format.format_duration(MIN_WINDOW_SECONDS)
            return HealthCheckResult(
                UNUSED_INDEXES_TOPIC, skip_reason=f"reads were counted for {window}; this takes {min_window}"
            )
        advice = f"not read on this server since {since}. A replica, a rare job or new code may need them"
        return HealthCheckResult(UNUSED_INDEXES_TOPIC, findings, advice, subject=CheckSubject.LARGE_TABLE)

    def check_unindexed_foreign_keys(
        self, foreign_keys: Iterable[ForeignKeyColumns], index_capabilities: IndexCapabilities
    ) -> HealthCheckResult:
        """Return a finding, with a CREATE INDEX statement, for each visible foreign key that has no index."""
        findings = []
        used_names = {index.name.lower() for indexes in self._indexes_by_relation.values() for index in indexes}
        used_names.update(name.name.lower() for name in self._tables_by_relation)
        # Handle the keys with the most columns first, because their index may also serve a shorter key.
        proposed_keys: defaultdict[TableName, list[tuple[str, ...]]] = defaultdict(list)
        for name, columns in sorted(set(foreign_keys), key=lambda key: (-len(key[1]), key)):
            table = self._tables_by_relation.get(name)
            if (
                not table
                or all(key.columns != columns for key in table.foreign_keys)
                or self._has_index_on_columns(name, columns)
            ):
                continue
            if all(proposed_key[: len(columns)] != columns for proposed_key in proposed_keys[name]):
                proposed_keys[name].append(columns)
                relation = table
                if name != table.name:  # a partition
                    relation = replace(table, name=name, partitions=[], row_estimate=None)
                fix = self._build_create_index_sql(index_capabilities, relation, columns, used_names)
                row_count = relation.row_estimate or 0
                evidence = f"{self._catalog.format_table_name(name)} {self._format_column_list(columns)}"
                if row_count > 1:
                    evidence += f", ~{number_format.format_compact_count(row_count)} rows"
                if build_impact := index_capabilities.describe_index_build_impact(relation):
                    evidence += f"; the fix {build_impact}"
                severity = Severity.MEDIUM if is_large_table(table) else Severity.LOW
                findings.append(Finding(severity, evidence, fix, [table.name], row_count))
        return HealthCheckResult(
            UNINDEXED_FOREIGN_KEYS_TOPIC,
            findings,
            "a join or a parent's delete scans the table",
            subject=CheckSubject.FOREIGN_KEY,
        )

    def check_missing_primary_keys(
        self, build_add_key_sql: Callable[[Table, str], str], advice: str, requires_not_null: bool = True
    ) -> HealthCheckResult:
        """Return a finding for each large table that has no primary key or unique index.

        `build_add_key_sql` receives the table and the quoted name of its likely key column, or "" if it has none. With
        `requires_not_null`, a unique index on a nullable column does not count.
        """
        findings = []
        for table in self._catalog.tables.values():
            if (
                table.kind is TableKind.TABLE
                and is_large_table(table)
                and not self._has_unique_key(table, requires_not_null)
            ):
                likely_key = next(
                    (column for column in table.columns if column.default == "auto"), table.get_column("id")
                )
                row_count = table.row_estimate or 0
                row_count_text = number_format.format_compact_count(row_count)
                evidence = f"{self._catalog.format_table_name(table.name)}, ~{row_count_text} rows"
                fix = build_add_key_sql(
                    table, self._catalog.identifier_rules.quote_name(likely_key.name) if likely_key else ""
                )
                findings.append(Finding(Severity.MEDIUM, evidence, fix, [table.name], row_count))
        return HealthCheckResult(MISSING_PRIMARY_KEYS_TOPIC, findings, advice, subject=CheckSubject.LARGE_TABLE)

    def _has_unique_key(self, table: Table, requires_not_null: bool) -> bool:
        nullable_columns = {column.name for column in table.columns if column.is_nullable and requires_not_null}
        return any(
            index.is_primary or (index.is_unique and not index.predicate and nullable_columns.isdisjoint(index.columns))
            for name in (table.name, *table.partitions)
            for index in self._indexes_by_relation[name]
        )

    def _has_index_on_columns(self, name: TableName, columns: Sequence[str]) -> bool:
        def has_index(relation: TableName) -> bool:
            return any(index.supports_lookup_by(columns) for index in self._indexes_by_relation[relation])

        partitions = self._catalog.tables[name].partitions if name in self._catalog.tables else []
        return has_index(name) or (bool(partitions) and all(map(has_index, partitions)))

    def _build_create_index_sql(
        self, index_capabilities: IndexCapabilities, table: Table, columns: Sequence[str], used_names: set[str]
    ) -> str:
        # Pass only the tables with this name: searching the whole catalog for each key would take quadratic time.
        reduced_catalog = replace(
            self._catalog, tables={other.name: other for other in self._catalog.find_tables_by_name(table.name.name)}
        )
        rejected_names: list[str] = []
        key_parts = list(map(IndexKeyPart, columns))
        index = index_capabilities.propose_index(reduced_catalog, table, key_parts, rejected_names)
        while index.name in used_names:
            rejected_names.append(index.name)
            index = index_capabilities.propose_index(reduced_catalog, table, key_parts, rejected_names)
        used_names.add(index.name)
        return index.ddl

    def _is_index_visible(self, index: IndexMetadata) -> bool:
        table = self._tables_by_relation[index.relation]
        if index.is_primary or index.relation != table.name:  # The catalog does not list these by name.
            return all(map(table.get_column, (*index.columns, *index.included_columns)))
        return any(visible_index.name == index.name for visible_index in table.indexes)

    def _build_drop_index_finding(self, index: IndexMetadata, reason: str) -> Finding:
        table = self._tables_by_relation[index.relation]
        size_text = f", {number_format.format_byte_size(index.size_bytes)}," if index.size_bytes else ""
        location = f"{self._catalog.format_table_name(index.relation)} {self._format_column_list(index.columns)}"
        evidence = f"{self._catalog.identifier_rules.quote_name(index.name)} on {location}{size_text}{reason}".rstrip(
            ","
        )
        fix = "" if index.enforces_constraint else index.drop_sql
        return Finding(Severity.LOW, evidence, fix, [table.name], index.size_bytes or table.row_estimate or 0)

    def _format_column_list(self, columns: Iterable[str]) -> str:
        names = [self._catalog.identifier_rules.quote_name(column) if column else "…" for column in columns]
        return f"({', '.join(names)})"


def _iter_redundant_index_pairs(indexes: Sequence[IndexMetadata]) -> Iterator[tuple[IndexMetadata, IndexMetadata]]:
    """Yield each redundant index of one table, paired with a retained index that covers it."""

    def get_retention_priority(index: IndexMetadata) -> tuple[object, ...]:
        return (
            len(index.key_signatures),
            index.is_primary,
            index.enforces_constraint,
            len(index.included_columns),
            not index.drop_sql,
            index.scan_count or 0,
        )

    retained_indexes: list[IndexMetadata] = []
    for index in sorted(sorted(indexes, key=lambda index: index.name), key=get_retention_priority, reverse=True):
        covering_indexes = (other for other in retained_indexes if other.covers_index(index))
        if index.enforces_constraint:
            covering_indexes = (
                other
                for other in covering_indexes
                if index.is_unique and other.is_unique and other.key_signatures == index.key_signatures
            )
        if (
            (index.drop_sql or index.is_unique)
            and not index.is_primary
            and (covering_index := next(covering_indexes, None))
        ):
            yield index, covering_index
        else:
            retained_indexes.append(index)
