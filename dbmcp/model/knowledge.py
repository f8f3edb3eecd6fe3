"""The team's knowledge of a database: sections of notes, with their rules and SQL examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from dbmcp.model.catalog import Column, Table


class Location(NamedTuple):
    """A line of a source file."""

    path: Path
    line: int = 0  # 1-based; 0 for the file as a whole

    def __str__(self) -> str:
        return f"{self.path.name}:{self.line}" if self.line else self.path.name


class RuleKey(StrEnum):
    """The key of a list item that is a rule."""

    FILTER = "filter"
    PER = "per"
    JOINS = "joins"
    INSTEAD = "instead"
    TABLE = "table"
    VALUE = "value"
    TIME_COLUMN = "time_column"


class Rule(NamedTuple):
    """A rule as it was written. It has not been validated against the database."""

    key: RuleKey
    value: str  # without Markdown markup; several code spans are joined with `, ` (` AND ` for a filter)
    location: Location
    comment: str = ""  # the prose that follows the value in the same list item


class SqlExample(NamedTuple):
    """The content of an SQL code block."""

    sql: str
    location: Location


class Problem(NamedTuple):
    """An error in a source, such as an unreadable file or a misspelt rule key."""

    location: Location
    message: str  # without the location
    is_error: bool = True  # False for valid dbt input that is not used. Only `dbmcp check` lists it, without failing.


@dataclass(frozen=True, slots=True, eq=False)
class Section:
    """A heading and its content up to the next heading. It is compared and hashed by identity."""

    subject: str  # `orders`, `sales.orders.total`, or a term; empty for text under no heading
    location: Location
    text: str = ""  # Markdown, without the rules and the examples
    rules: tuple[Rule, ...] = ()
    examples: tuple[SqlExample, ...] = ()
    is_reviewed: bool = True  # False for an entry of the `memory` file, which has no rules
    parent: Section | None = None  # the section of the enclosing heading
    problems: tuple[Problem, ...] = ()
    source: str = ""  # the Markdown as it was written, heading included; empty if the other fields differ from it
    # What `subject` names in the visible catalog. `get_knowledge` sets them; both are None for a term.
    table: Table | None = None
    column: Column | None = None

    def get_rules(self, key: RuleKey) -> list[Rule]:
        """Return the rules with `key`, in source order."""
        return [rule for rule in self.rules if rule.key is key]

    @property
    def full_text(self) -> str:
        """The subject, the text, the values of the rules and the examples, for matching names."""
        return "\n".join(
            [self.subject, self.text, *(rule.value for rule in self.rules), *(item.sql for item in self.examples)]
        )

    @property
    def has_content(self) -> bool:
        """Whether it has more than a heading."""
        return bool(self.text or self.rules or self.examples)

    @property
    def is_metric(self) -> bool:
        """Whether it has both a `table` and a `value` rule."""
        return {RuleKey.TABLE, RuleKey.VALUE} <= {rule.key for rule in self.rules}


class ParsedNotes(NamedTuple):
    """The content of one Markdown file or dbt project, not yet resolved against a catalog."""

    sections: Sequence[Section] = ()
    problems: Sequence[Problem] = ()  # those that belong to no section
