"""A validated statement, and the SQL that the engine executes for it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum, auto
from typing import NamedTuple

from sqlglot import exp

from dbmcp.model.pseudonyms import MaskKey

ParameterValue = str | bytes | int | float | bool | date | None

# Marks the position of a bound value in SQL under construction. The guard refuses this character in users' SQL.
BOUND_VALUE_MARKER = "\0"
# Enough of a substitution to recognize it in a column name that the engine has truncated.
_RECOGNIZABLE_PREFIX_LENGTH = 12


class StatementEffect(Enum):
    """What a statement can modify."""

    READ = auto()
    WRITE = auto()  # changes rows
    DDL = auto()  # changes the schema, or truncates


class LimitPosition(NamedTuple):
    """The span of a query's row count in its text. An empty span is where a LIMIT can be added."""

    start: int
    end: int
    row_count: int | None = None


class Substitution(NamedTuple):
    """SQL that the engine receives in place of a span of the statement's text."""

    start: int
    end: int
    sql: str  # has BOUND_VALUE_MARKER wherever the mask key is bound


@dataclass(frozen=True, slots=True)
class Statement:
    """A statement that has passed validation. Only the guard creates one."""

    text: str  # as the user wrote it, without the final semicolon; never ends within a comment
    tree: exp.Expr  # shared with hints, which must copy it before modifying it; for EXPLAIN, the tree of its query
    effect: StatementEffect = StatementEffect.READ
    bound_values: tuple[ParameterValue, ...] = ()  # one for each `:name` and each use of the mask key, in text order
    is_query: bool = False  # SELECT, VALUES or TABLE, which can be wrapped or explained
    placeholder_spans: tuple[tuple[int, int], ...] = ()  # the span of each `:name`
    limit_position: LimitPosition | None = None
    substitutions: tuple[Substitution, ...] = ()  # derived tables that replace table references
    reports_session_sql: bool = False  # a SHOW statement whose rows quote other sessions' SQL
    # Set under `hide` or `mask`. Returns, for a table name and a column name, whether an authorizer allows the read.
    is_readable: Callable[[str, str], bool] | None = None

    def build_sql_fragments(self, limit: int | None = None) -> list[str]:
        """Return the SQL to execute, split at its bound values, for the engine to join with its driver's markers.

        With `limit`, a LIMIT is added or lowered where that changes neither order nor column names.
        """
        placeholder_edits = [(start, end, BOUND_VALUE_MARKER) for start, end in self.placeholder_spans]
        edits = sorted([*self.substitutions, *placeholder_edits])
        span = self.limit_position
        if limit is not None and span and (span.row_count is None or span.row_count > limit):
            limit_sql = f" LIMIT {limit}" if span.start == span.end else str(limit)
            edits.append((span.start, span.end, limit_sql))  # No other edit comes after the limit.
        parts: list[str] = []
        position = 0
        for start, end, sql in edits:
            parts += [self.text[position:start], sql]
            position = end
        parts.append(self.text[position:])
        return "".join(parts).split(BOUND_VALUE_MARKER)

    def strip_substitutions(self) -> Statement:
        """Return the statement as the user wrote it, for analysis only: it must not be executed."""
        values = tuple(value for value in self.bound_values if not isinstance(value, MaskKey))
        return replace(self, substitutions=(), bound_values=values)

    @property
    def needs_redaction(self) -> bool:
        """Whether the engine must keep values out of this statement's errors, warnings and plan."""
        return self.is_readable is not None

    def undo_substitutions_in(self, quoted_sql: str) -> str:
        """Return `quoted_sql`, an error or an expression's column name, with the user's original SQL restored."""
        if "SELECT" not in quoted_sql:
            return quoted_sql
        for start, end, sql in self.substitutions:
            original = self.text[start:end]
            pattern = r"\S+?".join(map(re.escape, sql.split(BOUND_VALUE_MARKER)))
            quoted_sql = re.sub(pattern, original.replace("\\", r"\\"), quoted_sql, count=1)
        # The engine may have truncated the text within a substitution.
        for start, end, sql in self.substitutions:
            preceding_text, prefix, _ = quoted_sql.partition(sql.lstrip()[:_RECOGNIZABLE_PREFIX_LENGTH])
            if prefix and prefix not in self.text:
                return f"{preceding_text.rstrip()} {self.text[start:end]}…"
        return quoted_sql

    def build_sql_with_literals(self, literals: Sequence[str], limit: int | None = None) -> str:
        """Return the SQL with one of `literals`, which are already quoted, in place of each bound value."""
        first_fragment, *other_fragments = self.build_sql_fragments(limit)
        pairs = zip(literals, other_fragments, strict=True)
        return first_fragment + "".join(literal + fragment for literal, fragment in pairs)

    @property
    def supports_limit(self) -> bool:
        """Whether the SQL of `build_sql_fragments(limit)` is known to return at most `limit` rows."""
        return self.limit_position is not None
