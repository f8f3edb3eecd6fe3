"""What dbmcp uses of a dbt project, in one form for a manifest and for YAML files."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dbmcp.analysis.knowledge.dbt.properties import Properties, UnsupportedInputError
from dbmcp.analysis.knowledge.dbt.templates import parse_call
from dbmcp.model.knowledge import Location, Problem

TEST_NAMES = ("relationships", "unique", "accepted_values")


class Description(NamedTuple):
    """The rendered description of a relation or a column."""

    text: str
    location: Location


class DataTest(NamedTuple):
    """One of TEST_NAMES on a column."""

    name: str
    column_name: str
    arguments: Properties  # with the test's config, such as `where`


@dataclass(slots=True, eq=False)
class Relation:
    """A model, seed, snapshot or source table."""

    name: str  # as in `ref` or `source`
    identifier: str  # the table's name
    description: Description
    package: str = ""
    source_name: str = ""  # empty unless it is a source table
    version: str = ""
    is_latest_version: bool = True
    database: str = ""
    schema: str = ""  # empty if it depends on the profile, which is never read
    custom_schema: str = ""  # by default, dbt appends it to the profile's schema
    columns: dict[str, Description] = field(default_factory=dict)
    tests: list[DataTest] = field(default_factory=list)


@dataclass(slots=True)
class Project:
    """The enabled objects of a project. Semantic models and metrics keep dbt's own properties."""

    relations: defaultdict[str, list[Relation]] = field(default_factory=lambda: defaultdict(list))  # by name
    semantic_models: list[Properties] = field(default_factory=list)
    metrics: list[Properties] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    has_simple_metrics: bool = False  # whether any of `metrics` can be translated

    def find_relation(self, reference: str) -> Relation | None:
        """Return the relation that a `ref(...)` or `source(...)` call names, or None unless there is exactly one."""
        call = parse_call(reference)
        if not (call and call.arguments and call.function in ("ref", "source")):
            return None
        *qualifiers, name = map(str, call.arguments)
        matches = self.relations.get(name, [])
        if call.function == "source":
            matches = [match for match in matches if [match.source_name] == qualifiers]
        else:
            version = str(call.keywords.get("v", call.keywords.get("version", "")))
            matches = [
                match
                for match in matches
                if not match.source_name
                and qualifiers in ([], [match.package])
                and (match.version == version if version else match.is_latest_version)
            ]
        return matches[0] if len(matches) == 1 else None


@contextmanager
def report_skipped(problems: list[Problem], location: Location, subject: str) -> Iterator[None]:
    """Append an UnsupportedInputError that the block raises to `problems`, and continue after the block."""
    try:
        yield
    except UnsupportedInputError as error:
        problems.append(Problem(location, f"skipped {subject}: {error}", is_error=False))


@contextmanager
def report_unreadable_file(problems: list[Problem], path: Path) -> Iterator[None]:
    """Like `report_skipped` for a whole file, but the problem is an error."""
    try:
        yield
    except UnsupportedInputError as error:
        prefix = "the file " if error.line else ""  # without a line, the file's name is the subject
        problems.append(Problem(Location(path, error.line), f"{prefix}is not read: {error}."))
