"""Counts the rows that a transaction changes, using the backend's per-table statistics."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dbmcp.engines.postgres.protocol import build_statement_messages
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.model.changes import UnsafeChangeError

# The statistics include changes by cascades, triggers, rules and functions. A large object counts as one row.
READ_TABLE_STATES = build_statement_messages(
    f"""
    WITH locks AS (
        SELECT relation, bool_or(mode = 'RowExclusiveLock') AS is_written,
            bool_or(mode = 'AccessExclusiveLock') AS is_exclusive
        FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() GROUP BY relation)
    SELECT coalesce(c.oid, locks.relation), relname, relkind,
        relfilenode || CASE WHEN is_exclusive THEN (
            SELECT repeat('-', count(*)::int) FROM pg_catalog.pg_attribute
            WHERE attrelid = c.oid AND attisdropped AND pg_catalog.age(xmin) <= 0) ELSE '' END,
        is_written, is_exclusive,
        pg_catalog.pg_stat_get_xact_tuples_inserted(c.oid), pg_catalog.pg_stat_get_xact_tuples_updated(c.oid),
        pg_catalog.pg_stat_get_xact_tuples_deleted(c.oid),
        pg_catalog.pg_partition_root(CASE WHEN is_written THEN c.oid END)::oid
    FROM (
        SELECT * FROM pg_catalog.pg_class WHERE relkind IN ('r', 'f') AND relpersistence <> 't'
            AND (oid >= {FIRST_USER_OID} OR relname = 'pg_largeobject_metadata')) AS c
    FULL JOIN locks ON relation = c.oid WHERE c.oid IS NOT NULL OR is_exclusive
    """,
    describe=True,
)


class TableState(NamedTuple):
    """A table's locks and row counters in the current transaction."""

    name: str | None  # None for a locked relation that is not a table, or that was dropped
    kind: str | None  # pg_class.relkind
    storage_fingerprint: str | None  # changes when this transaction truncates or rewrites the table, or drops a column
    is_written: bool
    has_exclusive_lock: bool
    inserted_count: int
    updated_count: int
    deleted_count: int
    partition_root: str | None


type TableStates = Mapping[str, TableState]  # by OID


def parse_table_states(rows: Sequence[Sequence[Any]]) -> TableStates:
    """Return the states by OID, given the rows of READ_TABLE_STATES."""
    states = {}
    for oid, name, kind, fingerprint, is_written, is_exclusive, inserted, updated, deleted, partition_root in rows:
        states[oid] = TableState(
            name,
            kind,
            fingerprint,
            is_written == "t",
            is_exclusive == "t",
            int(inserted or 0),
            int(updated or 0),
            int(deleted or 0),
            partition_root,
        )
    return states


def refuse_uncounted_changes(before: TableStates, after: TableStates, rewritten_oids: Collection[str] = ()) -> None:
    """Raise UnsafeChangeError if a foreign table was written, or a table was truncated, rewritten or dropped.

    `rewritten_oids` are the tables that the statement itself may truncate, rewrite or drop.
    """
    for oid, state in after.items():
        if state.kind == "f" and state.is_written:
            raise build_foreign_table_refusal(state.name or "")
        # The lock distinguishes this transaction's changes from those of other sessions.
        previous = before.get(oid)
        if (
            state.has_exclusive_lock
            and previous
            and previous.name
            and previous.storage_fingerprint != state.storage_fingerprint
            and oid not in rewritten_oids
        ):
            raise UnsafeChangeError(
                "a function or trigger truncates, rewrites or drops {table} or a column of it, and those rows cannot "
                "be counted. Send that as a statement of its own.",
                previous.name,
            )


def build_foreign_table_refusal(table: str) -> UnsafeChangeError:
    """Return the error for a write to the foreign table `table`."""
    return UnsafeChangeError(
        "this writes to {table}, a foreign table, and what that changes on the other server cannot be counted. "
        "Connect to that server instead.",
        table,
    )


def count_changed_rows(
    before: TableStates, after: TableStates, *, include_new_tables: bool = True, max_partition_moves: int = 0
) -> int:
    """Return the number of rows inserted, updated or deleted between `before` and `after`.

    `max_partition_moves` is the number of rows that the statement updated, each of which may have changed partition.
    """
    row_count = 0
    counts_by_root: dict[str, tuple[int, int, int]] = {}
    for oid, state in after.items():
        previous = before.get(oid)
        if not previous and not include_new_tables:
            continue
        initial_counts = (
            (previous.inserted_count, previous.updated_count, previous.deleted_count) if previous else (0, 0, 0)
        )
        # TRUNCATE resets a table's statistics.
        inserted, updated, deleted = (
            max(0, new - old)
            for new, old in zip(
                (state.inserted_count, state.updated_count, state.deleted_count), initial_counts, strict=True
            )
        )
        row_count += inserted + updated + deleted
        if root := state.partition_root:
            totals = counts_by_root.get(root, (0, 0, 0))
            counts_by_root[root] = (totals[0] + inserted, totals[1] + updated, totals[2] + deleted)
    # A row that moves to another partition is recorded as a delete and an insert, but counts once.
    move_counts = (
        min(inserted, deleted, max_partition_moves - updated) for inserted, updated, deleted in counts_by_root.values()
    )
    return row_count - max([0, *move_counts])
