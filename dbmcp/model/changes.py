"""The row counts and the preview of a write, and the reasons why a write cannot be counted or rolled back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp.errors import PolicyError
from dbmcp.model.rows import Row


@dataclass(frozen=True, slots=True)
class RowChanges:
    """The number of rows that a write changed."""

    direct_count: int = 0  # rows of the statement's own target
    indirect_count: int = 0  # rows changed through cascades, triggers, rules and functions
    notes: list[str] = field(default_factory=list)
    untracked_count: int = 0  # an upper bound on further rows that cascades may have changed, outside `total_count`

    @property
    def total_count(self) -> int:
        return self.direct_count + self.indirect_count


class RowDiff(NamedTuple):
    """The rows with one identity that a write replaced, and those that replaced them. Either list may be empty."""

    before: list[Row]
    after: list[Row]


class ChangePreview(NamedTuple):
    """A sample of the rows that one statement changed in its target table."""

    table_name: str  # as SQL
    column_names: Sequence[str]
    key_names: Sequence[str]  # the columns that tell a reader which row changed; empty if the table has no key
    diffs: list[RowDiff]


class IrreversibleChange(NamedTuple):
    """A statement that a rollback would not undo. `reason` may contain `{table}`."""

    reason: str
    table: str = ""
    max_changes_per_row: int = 1  # for each row that the statement matches or inserts


class UnsafeChangeError(PolicyError):
    """A write whose effect cannot be counted or bounded. `template` may contain `{table}`.

    `table` is separate from `template`, so that the caller can omit the name of a hidden table.
    """

    def __init__(self, template: str, table: str = "") -> None:
        super().__init__(template.replace("{table}", "a table"))
        self.template = template
        self.table = table
