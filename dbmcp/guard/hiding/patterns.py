"""Matches the glob patterns of the `hide` and `mask` settings against a catalog."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from dbmcp.model.catalog import Catalog, Table, TableName


class HidePattern(NamedTuple):
    """One entry of the `hide` or `mask` setting, such as `users.ssn` or `audit_*`."""

    setting: Literal["hide", "mask"]  # `mask` matches columns only
    text: str

    def split_globs(self) -> list[str]:
        """Return the dot-separated parts of `text`, unquoted and in lower case."""
        return [part.strip().strip('"`').lower() for part in self.text.split(".")]


@dataclass(slots=True)
class PatternMatch:
    """The tables and columns of a catalog that `pattern` matches."""

    pattern: HidePattern
    tables: list[Table] = field(default_factory=list)
    columns: list[tuple[Table, str]] = field(default_factory=list)
    unreadable_tables: list[Table] = field(default_factory=list)  # their columns are unknown, and might match

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.columns)


def match_pattern(pattern: HidePattern, catalog: Catalog) -> PatternMatch:
    """Return what `pattern` matches, read both as `[schema.]table` and as `[schema.]table.column`."""
    globs = pattern.split_globs()
    match = PatternMatch(pattern)
    for table in catalog.tables.values():
        # A partition's rows can be read through its parent, so a match on a partition applies to the parent.
        names = (table.name, *table.partitions)
        if pattern.setting == "hide" and any(_matches_table(globs, name) for name in names):
            match.tables.append(table)
            continue
        column_globs: set[str] = set()
        for name in names:
            column_globs.update(_iter_column_globs(globs, name))
        if not column_globs:
            continue
        for column in table.columns:
            column_names = (column.name, *column.other_names)
            if any(matches_glob(column_name, glob) for column_name in column_names for glob in column_globs):
                match.columns.append((table, column.name))
        if table.read_error:
            match.unreadable_tables.append(table)
    return match


def matches_glob(name: str, glob: str) -> bool:
    """Return whether `name` matches the lower-case `glob`, or equals it: a name may contain `[` or `*`."""
    return name.lower() == glob or fnmatchcase(name.lower(), glob)


def _iter_column_globs(globs: list[str], name: TableName) -> Iterator[str]:
    for split_index in range(1, len(globs)):
        if _matches_table(globs[:split_index], name):
            yield ".".join(globs[split_index:])


def _matches_table(globs: list[str], name: TableName) -> bool:
    """Return whether `globs` match the table `name`.

    Up to two globs match its catalog and schema. The rest are joined, because a table's name may contain dots.
    """
    for qualifier_count in range(min(len(name), len(globs))):
        if not matches_glob(name.name, ".".join(globs[qualifier_count:])):
            continue
        qualifiers = (name.catalog, name.schema)[2 - qualifier_count :]
        if all(part and matches_glob(part, glob) for part, glob in zip(qualifiers, globs, strict=False)):
            return True
    return False
