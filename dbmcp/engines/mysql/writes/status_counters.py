"""Counts changed rows from a statement's reply and the session's status counters, which include triggers' changes."""

import re
from collections import Counter
from typing import NamedTuple

from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.effects import WriteEffects
from dbmcp.engines.mysql.writes.syntax import WriteStatement

# MariaDB counts only page writes. A changed row writes its undo record, itself and its indexes.
MIN_PAGES_PER_ROW = 2

_STATUS_SQL = """SHOW SESSION STATUS WHERE variable_name IN (
    'Handler_write', 'Handler_update', 'Handler_delete', 'Created_tmp_tables', 'Com_insert', 'Com_insert_select',
    'Com_replace', 'Com_replace_select', 'Com_update', 'Com_update_multi', 'Com_delete', 'Com_delete_multi',
    'Innodb_rows_deleted', 'Innodb_rows_updated', 'Innodb_buffer_pool_write_requests', 'Table_open_cache_hits',
    'Table_open_cache_misses')"""


class DirectCounts(NamedTuple):
    """The row counts of a statement in its own target table."""

    changed: int = 0
    attempted: int = 0  # rows that it tried to insert, or that an UPDATE matched
    duplicates: int = 0  # rows that REPLACE deleted or an upsert updated


class CounterDelta:
    """The difference between two readings of the counters."""

    def __init__(self, before: Counter[str], after: Counter[str], write: WriteStatement | None) -> None:
        difference = after - before
        self.writes = difference["handler_write"]  # attempts, including those that failed on a duplicate key
        self.updates = difference["handler_update"]
        self.deletes = difference["handler_delete"]
        self.temporary_tables = difference["created_tmp_tables"]
        # These include the cascades of InnoDB, and the rows of all other sessions. MariaDB does not have them.
        self.has_server_counts = "innodb_rows_deleted" in after
        self.server_changes = difference["innodb_rows_deleted"] + difference["innodb_rows_updated"]
        self.server_page_writes = difference["innodb_buffer_pool_write_requests"]
        self.opened_tables = difference["table_open_cache_hits"] + difference["table_open_cache_misses"]
        # The statements of triggers and routines, by verb.
        self.nested_statement_counts: Counter[str] = Counter()
        for name, count in difference.items():
            if name.startswith("com_"):
                self.nested_statement_counts[name.split("_")[1].upper()] += count
        self.nested_statement_counts -= Counter([write.verb] if write else [])


def read_status_counters(session: Session) -> Counter[str]:
    """Return the current values of the session's status counters, by lower-case name."""
    return Counter({name.lower(): int(value) for name, value in session.fetch_text_rows(_STATUS_SQL)})


def parse_direct_counts(write: WriteStatement, affected_rows: int, info_message: str) -> DirectCounts:
    """Return the counts of `write` from the `affected_rows` and `info_message` of the server's reply.

    `affected_rows` counts a row twice if REPLACE replaces it or ON DUPLICATE KEY UPDATE updates it.
    """
    if write.verb == "DELETE":
        return DirectCounts(affected_rows, affected_rows)
    # `info_message` is like `Records: 3  Duplicates: 1  Warnings: 0`. It is empty for a single row of values.
    reported_counts = [int(number) for number in re.findall(r"\d+", info_message)]
    single_row_counts = [1, max(affected_rows - 1, 0)]
    attempted, duplicates, *_ = reported_counts + single_row_counts
    if write.verb == "REPLACE":
        return DirectCounts(affected_rows, attempted, affected_rows - attempted)
    if write.verb == "UPDATE" or not write.assignments:
        return DirectCounts(affected_rows, attempted)
    if "IGNORE" in write.sql[write.start : write.tokens[0].start].upper():
        return DirectCounts(min(affected_rows, attempted), attempted, max(0, affected_rows - attempted))
    return DirectCounts(affected_rows - duplicates, attempted, duplicates)


def count_nested_changes(
    delta: CounterDelta, effects: WriteEffects, direct: DirectCounts, is_mariadb: bool
) -> tuple[int, bool]:
    """Return the number of rows that triggers and routines changed, and whether it is exact or an upper bound."""
    verb = effects.write.verb if effects.write else ""
    nested_counts = delta.nested_statement_counts
    # MySQL's handler counters include the rows of internal temporary tables.
    has_temporary_rows = delta.temporary_tables > 0 and not is_mariadb
    has_nested_deletes = nested_counts["DELETE"] or nested_counts["REPLACE"]
    direct_deletes = direct.changed if verb == "DELETE" else 0
    direct_updates = direct.changed if verb == "UPDATE" else direct.duplicates
    direct_writes = direct.attempted if verb in ("INSERT", "REPLACE") else 0
    if verb == "REPLACE":
        # REPLACE either updates a duplicate in place, or deletes it and writes the row again.
        direct_deletes = min(direct.duplicates, delta.deletes)
        if has_nested_deletes:
            direct_deletes = max(0, direct.duplicates - delta.updates)
        direct_updates -= direct_deletes
        direct_writes += direct_deletes

    row_count = max(0, delta.deletes - direct_deletes) if has_nested_deletes else 0
    is_exact = True
    # Without a nested UPDATE, each further update is that of an upsert, and follows a write that is counted below.
    if nested_counts["UPDATE"]:
        row_count += max(0, delta.updates - direct_updates)
        # A matched row that stays the same may or may not reach the handler.
        is_exact = not has_temporary_rows and not (verb == "UPDATE" and direct.attempted > direct.changed)
    if insert_count := nested_counts["INSERT"] + nested_counts["REPLACE"]:
        inserts = [write for program in effects.programs for write in program.writes if write.is_insert]
        inserts_single_rows = inserts and all(len(write.value_rows or ()) == 1 for write in inserts)
        if has_temporary_rows and inserts_single_rows and not effects.unreadable_routine:
            row_count += insert_count
        else:
            row_count += max(0, delta.writes - direct_writes)
            is_exact &= not has_temporary_rows
    return row_count, is_exact


def estimate_max_untracked_rows(delta: CounterDelta, row_count: int) -> int:
    """Return an upper bound on the rows that cascades changed, beyond the `row_count` that were counted."""
    if delta.has_server_counts:
        return max(0, delta.server_changes - min(row_count, delta.deletes + delta.updates))
    return max(0, delta.server_page_writes // MIN_PAGES_PER_ROW - row_count)
