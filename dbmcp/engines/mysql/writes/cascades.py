"""Counts the rows that InnoDB's foreign key actions change, which the server leaves out of its counts.

Before the statement, every row that an action could reach is locked and its checksum is saved. Afterwards the same rows
are read again. The count is thus measured, and only the set of rows to compare is predicted.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

from dbmcp.engines.mysql.session import Session, TextRow
from dbmcp.engines.mysql.writes.effects import TableId, TableWrite, WriteEffects
from dbmcp.engines.mysql.writes.foreign_keys import ColumnMetadata, ForeignKeyGraph, ReferentialConstraint
from dbmcp.engines.mysql.writes.syntax import quote_qualified_name, split_at_commas
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.model.changes import UnsafeChangeError

MAX_EXTRA_ROWS = 50_000  # beyond max_affected_rows
KEYS_PER_QUERY = 1_000

_BINARY_TYPES = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})
_NUMERIC_TYPES = frozenset({"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "bit", "year"})
# A multiset of rows. Each row is its checksum, followed by the SQL literal of each key column.
type RowSnapshot = Counter[TextRow]


class _SnapshotQuery(NamedTuple):
    table: TableId
    condition: str


class _TooManyRowsError(Exception):
    def __init__(self, table: TableId) -> None:
        self.table = table


def track_cascades(
    session: Session, foreign_keys: ForeignKeyGraph, effects: WriteEffects, track_all_tables: bool
) -> CascadeTracker | None:
    """Snapshot the rows that the statement's cascades could reach, before it runs.

    Return None if there are too many rows, or if the statement has a syntax error. Set `track_all_tables` if `effects`
    may be incomplete. Raise UnsafeChangeError if the cascades exceed the limit or reach an unreadable table.
    """
    tracker = CascadeTracker(session, foreign_keys)
    targets = effects.targets
    try:
        if track_all_tables:
            tracker.track_all_rows(foreign_keys.keys_with_actions)
        else:
            is_selective = _can_preselect_target_rows(foreign_keys, effects) and any(
                map(foreign_keys.find_keys_triggered_by_write, targets)
            )
            for write in effects.table_writes:
                if is_selective and not write.is_nested:
                    tracker.track_selected_rows(write)
                else:
                    tracker.track_all_rows(foreign_keys.find_keys_triggered_by_write(write))
        if len(targets) == 1:
            tracker.track_all_target_rows(targets[0].table.id)
    except _TooManyRowsError:
        return None
    except RequestError as error:
        if error.kind is not SqlErrorKind.SYNTAX:
            raise
        return None  # The statement itself then fails, with an error that quotes the user's SQL.
    return tracker


def _can_preselect_target_rows(foreign_keys: ForeignKeyGraph, effects: WriteEffects) -> bool:
    for target in effects.targets:
        has_primary_key = any(column.is_primary_key for column in foreign_keys.get_columns(target.table.id))
        if not target.alias or target.write.is_insert or not has_primary_key:
            return False
    return effects.is_deterministic


class CascadeTracker:
    """Locks and checksums rows before a statement, and counts afterwards how many of them changed."""

    def __init__(self, session: Session, foreign_keys: ForeignKeyGraph) -> None:
        self._session = session
        self._foreign_keys = foreign_keys
        self._max_rows = session.settings.max_affected_rows + MAX_EXTRA_ROWS
        self._key_columns: dict[TableId, list[ColumnMetadata]] = {}
        self._queries: list[_SnapshotQuery] = []
        self._child_rows: dict[TableId, RowSnapshot] = defaultdict(Counter)  # the rows that an action can reach
        self._target_rows: dict[TableId, RowSnapshot] = defaultdict(Counter)  # the rows that the WHERE selects
        self._visited_keys: dict[tuple[ReferentialConstraint, bool], set[TextRow]] = defaultdict(set)
        self._row_count = 0
        self._is_selective = False

    def track_selected_rows(self, target: TableWrite) -> None:
        """Snapshot the rows that an UPDATE or a DELETE selects, and the rows that its cascades reach.

        The target table must have a primary key. Raise UnsafeChangeError if the cascades exceed the row limit.
        """
        table = target.table.id
        write = target.write
        primary_key = [column.name for column in self._foreign_keys.get_columns(table) if column.is_primary_key]
        sources = write.table_tokens
        if write.verb == "DELETE":
            # In `DELETE FROM a USING a JOIN b USING (id)`, only the USING before any JOIN starts the list of sources.
            has_using = write.find_keyword_index("USING") < min(write.find_keyword_index("JOIN"), len(sources))
            sources = sources[write.find_keyword_index("USING" if has_using else "FROM") + 1 :]
        limit_index = write.find_keyword_index("LIMIT")
        returning_index = write.find_keyword_index("RETURNING")
        order_columns = set()
        for item in split_at_commas(write.tokens[write.find_keyword_index("ORDER") + 2 : limit_index]):
            if [token.keyword for token in item[1:]] in ([], ["ASC"], ["DESC"]):  # `id` or `id DESC`
                order_columns.add(item[0].name.lower())
        limit = write.get_text(write.tokens[limit_index + 1 : returning_index])
        # Without a total order, LIMIT may select other rows here than in the statement.
        has_deterministic_limit = (
            limit.isdecimal() and int(limit) <= self._max_rows and order_columns >= set(primary_key)
        )
        end = returning_index if has_deterministic_limit else write.find_keyword_index("ORDER", "LIMIT", "RETURNING")
        filter_sql = write.get_text(write.tokens[write.find_keyword_index("WHERE") : end])
        select_list = self._build_select_list(table, target.alias)
        sql = f"{write.sql[: write.start]} SELECT {select_list} FROM {write.get_text(sources)} {filter_sql}"
        rows = Counter(
            set(self._read_and_lock_rows(table, sql, has_limit=has_deterministic_limit))
        )  # A join can repeat a row.
        self._target_rows[table] |= rows
        self._is_selective = True
        self._queries += self._build_key_lookup_queries(
            table, primary_key, self._extract_key_values(table, rows, primary_key)
        )
        try:
            self._follow_foreign_keys(
                table, rows, self._foreign_keys.find_keys_triggered_by_write(target), target.deletes_rows
            )
        except _TooManyRowsError as overflow:
            if limit and not has_deterministic_limit:  # The statement changes only some of these rows.
                raise
            raise UnsafeChangeError(
                f"foreign keys cascade this to over {self._max_rows} rows, including those of {{table}}, which is more "
                "than max_affected_rows. Check the WHERE, or ask the administrator to raise the limit.",
                overflow.table.name,
            ) from None

    def track_all_rows(self, keys: Iterable[ReferentialConstraint]) -> None:
        """Snapshot every row that references a parent through one of `keys`, and the rows that cascade from it."""
        for key in keys:
            query = _SnapshotQuery(
                key.child, " AND ".join(f"{quote_qualified_name(column)} IS NOT NULL" for column in key.columns)
            )
            if query not in self._queries:
                self._check_row_limit(query)
                rows = self._track_child_rows(query)
                self._follow_foreign_keys(
                    key.child, rows, self._foreign_keys.find_triggered_keys(key.child, True, key.columns), True
                )

    def track_all_target_rows(self, table: TableId) -> None:
        """Snapshot all of `table` if it is also a child, to distinguish direct from cascaded changes.

        Call this after the other `track_` methods.
        """
        if table in self._child_rows and not self._is_selective:
            query = _SnapshotQuery(table, "TRUE")
            self._queries.append(query)
            self._target_rows[table] = self._read_and_lock_rows(table, self._build_snapshot_sql(query))

    def count_cascaded_rows(self, direct_count: int) -> int | None:
        """Return the number of rows that foreign key actions changed.

        `direct_count` is the number of existing rows that the statement itself changed. Return None if it changed rows
        outside the snapshot.
        """
        current_rows: dict[TableId, RowSnapshot] = defaultdict(Counter)
        for query in self._queries:
            current_rows[query.table] |= Counter(
                self._session.fetch_text_rows(self._build_snapshot_sql(query) + " LOCK IN SHARE MODE")
            )
        child_count = sum((rows - current_rows[table]).total() for table, rows in self._child_rows.items())
        if not self._target_rows:
            return child_count
        changed_target_rows = {table: rows - current_rows[table] for table, rows in self._target_rows.items()}
        if self._is_selective and sum(rows.total() for rows in changed_target_rows.values()) < direct_count:
            return None
        # A target can be a child too, and the statement's own count may then include it.
        target_only_count = sum((rows - self._child_rows[table]).total() for table, rows in changed_target_rows.items())
        overlap_count = sum(rows.total() for rows in changed_target_rows.values()) - target_only_count
        return child_count - min(overlap_count, max(0, direct_count - target_only_count))

    def _follow_foreign_keys(
        self, table: TableId, rows: RowSnapshot, keys: Sequence[ReferentialConstraint], deletes: bool
    ) -> None:
        pending = [(table, rows, key, deletes) for key in keys]
        while pending:
            parent, parent_rows, key, deletes = pending.pop()
            values = (
                self._extract_key_values(parent, parent_rows, key.parent_columns) - self._visited_keys[key, deletes]
            )
            self._visited_keys[key, deletes] |= values
            deletes_children = deletes and key.on_delete in ("CASCADE", "")
            for query in self._build_key_lookup_queries(key.child, key.columns, values):
                child_rows = self._track_child_rows(query)
                next_keys = self._foreign_keys.find_triggered_keys(key.child, deletes_children, key.columns)
                pending += [(key.child, child_rows, next_key, deletes_children) for next_key in next_keys]

    def _check_row_limit(self, query: _SnapshotQuery) -> None:
        """Raise _TooManyRowsError if `query` exceeds the limit. It takes no locks, which would be held needlessly."""
        remaining_count = self._max_rows - self._row_count
        sql = f"SELECT 1 FROM {quote_qualified_name(*query.table)} WHERE {query.condition} LIMIT {remaining_count}, 1"
        with suppress(RequestError):  # The locking read that follows reports the error.
            if self._session.fetch_rows(sql):
                raise _TooManyRowsError(query.table)

    def _track_child_rows(self, query: _SnapshotQuery) -> RowSnapshot:
        try:
            rows = self._read_and_lock_rows(query.table, self._build_snapshot_sql(query))
        except RequestError as error:
            if "denied" not in str(error):
                raise
            raise UnsafeChangeError(
                "this may cascade to {table}, which this account cannot read, so those rows cannot be counted. "
                "Ask the administrator to grant SELECT on it.",
                query.table.name,
            ) from None
        self._queries.append(query)
        # Equal rows match the same conditions, so the union keeps the right number of each.
        self._child_rows[query.table] |= rows
        return rows

    def _read_and_lock_rows(self, table: TableId, sql: str, has_limit: bool = False) -> RowSnapshot:
        limit = "" if has_limit else f"LIMIT {self._max_rows - self._row_count + 1}"
        rows = self._session.fetch_text_rows(f"{sql}\n{limit} LOCK IN SHARE MODE")
        self._row_count += len(rows)
        if self._row_count > self._max_rows:
            raise _TooManyRowsError(table)
        return Counter(rows)

    def _get_key_columns(self, table: TableId) -> list[ColumnMetadata]:
        """Return the columns of `table` that are in its primary key or referenced by a foreign key action."""
        if table not in self._key_columns:
            keys = self._foreign_keys.find_triggered_keys(table, deletes=True, updated_columns=None)
            referenced_names = {name for key in keys for name in key.parent_columns}
            columns = self._foreign_keys.get_columns(table)
            self._key_columns[table] = [
                column for column in columns if column.is_primary_key or column.name in referenced_names
            ]
            if not columns or not referenced_names <= {column.name for column in columns}:
                raise UnsafeChangeError(
                    "this account cannot read the key columns of {table}, so its cascades cannot be counted. "
                    "Ask the administrator to grant SELECT on it.",
                    table.name,
                )
        return self._key_columns[table]

    def _extract_key_values(self, table: TableId, rows: RowSnapshot, columns: Sequence[str]) -> set[TextRow]:
        names = [column.name for column in self._get_key_columns(table)]
        indexes = [names.index(column) + 1 for column in columns]  # Index 0 is the checksum.
        keys = {tuple(row[index] for index in indexes) for row in rows}
        return {key for key in keys if "" not in key and "NULL" not in key}

    def _build_select_list(self, table: TableId, alias: str) -> str:
        literals = [
            _build_literal_sql(column, quote_qualified_name(alias, column.name))
            for column in self._get_key_columns(table)
        ]
        values = (quote_qualified_name(alias, column.name) for column in self._foreign_keys.get_columns(table))
        checksums = ", ".join(f"IFNULL(CRC32({value}), '')" for value in values)
        return ", ".join([f"LEFT(SHA2(CONCAT_WS(',', {checksums}), 256), 16)", *literals])

    def _build_snapshot_sql(self, query: _SnapshotQuery) -> str:
        select_list = self._build_select_list(query.table, "tracked")
        return f"SELECT {select_list} FROM {quote_qualified_name(*query.table)} AS tracked WHERE {query.condition}"

    def _build_key_lookup_queries(
        self, table: TableId, columns: Sequence[str], keys: Collection[TextRow]
    ) -> list[_SnapshotQuery]:
        names = ", ".join(map(quote_qualified_name, columns))
        queries = []
        for batch in batched(keys, KEYS_PER_QUERY, strict=False):
            values = ", ".join(f"({', '.join(key)})" for key in batch)
            queries.append(_SnapshotQuery(table, f"({names}) IN ({values})"))
        return queries


def _build_literal_sql(column: ColumnMetadata, value: str) -> str:
    """Return SQL that formats the expression `value` as a SQL literal of the type of `column`."""
    if column.data_type in _BINARY_TYPES:
        return f"CONCAT('X''', HEX({value}), '''')"
    if column.data_type in ("float", "double"):
        return f"CONCAT({value} + 0e0)"
    if column.data_type in _NUMERIC_TYPES:
        return f"CONCAT({value} + 0)"
    return f"QUOTE(CONVERT({value} USING utf8mb4))"
