"""The part of `dbmcp check` that validates the notes and the memory against the database."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.lookup import get_knowledge, load_notes
from dbmcp.analysis.knowledge.validation import RuleValidator, list_rules_and_examples
from dbmcp.database import Database
from dbmcp.errors import CallTimeoutError, DbmcpError
from dbmcp.escaping import escape_control_characters
from dbmcp.model.knowledge import Location, Problem, Rule, Section, SqlExample
from dbmcp.render.text import format_count
from dbmcp.service.caller_service import CallerService


class NotesReport(NamedTuple):
    """The lines that describe the notes, and how many of them are failures."""

    lines: list[str]
    failure_count: int


async def check_notes(service: CallerService, database: Database) -> NotesReport:
    """Return a summary line, then each stale rule or example and each problem of a file, with its location."""
    notes = load_notes(database.settings)
    try:
        async with service.open_request_context("check", database):
            knowledge = await get_knowledge(database)
    except DbmcpError:  # The connection step has reported the cause.
        summary = "not checked against the database"
        problems = [*notes.problems, *(problem for section in notes.sections for problem in section.problems)]
    else:
        summary = _format_counts(knowledge)
        problems = [*knowledge.problems, *_iter_withheld_rules(database, knowledge)]
        problems += await _validate_sections(service, database, knowledge)
    problems = sorted(set(problems))
    lines = [f"notes: {summary}"]
    for location, message, is_error in problems:
        status = "FAILED: " if is_error else ""
        lines.append(escape_control_characters(f"notes: {status}{_format_location(location)} {message}"))
    return NotesReport(lines, sum(problem.is_error for problem in problems))


async def _validate_sections(service: CallerService, database: Database, knowledge: Knowledge) -> list[Problem]:
    validator = RuleValidator(database, knowledge, always_asks_database=True)
    problems: list[Problem] = []
    for section in knowledge.sections:
        for item in list_rules_and_examples(section):
            try:
                async with service.open_request_context("check", database):  # Each has the entire timeout.
                    reason = (await validator.validate_item(section, item)).stale_reason
            except DbmcpError as error:
                reason = "timed out" if isinstance(error, CallTimeoutError) else service.format_error(error)
                return [*problems, Problem(item.location, f"this and the rest were not checked: {reason}")]
            if reason:
                problems.append(Problem(item.location, f"{_describe_item(section, item)} is stale: {reason}"))
    return problems


def _format_counts(knowledge: Knowledge) -> str:
    sections = knowledge.sections
    counts = {
        "section": len(sections),
        "rule": sum(len(section.rules) for section in sections),
        "metric": len(knowledge.metrics),
        "SQL example": sum(len(section.examples) for section in sections),
    }
    return ", ".join(format_count(count, noun) for noun, count in counts.items())


def _iter_withheld_rules(database: Database, knowledge: Knowledge) -> Iterator[Problem]:
    """Yield a notice for each rule that `hide` keeps from being served, and so from being validated."""
    if not database.settings.hide:
        return
    served = {(rule.key, rule.value) for section in knowledge.sections for rule in section.rules}
    rules = (rule for section in load_notes(database.settings).sections for rule in section.rules)
    for path, count in Counter(rule.location.path for rule in rules if (rule.key, rule.value) not in served).items():
        yield Problem(Location(path), f"{format_count(count, 'rule')} not served or checked, because of hide", False)


def _describe_item(section: Section, item: Rule | SqlExample) -> str:
    description = f"the {item.key} rule" if isinstance(item, Rule) else "the SQL example"
    return f"{description} of {section.subject}" if section.subject else description


def _format_location(location: Location) -> str:
    """Return the whole path, which an editor can open; a reply has only the file's name."""
    return f"{location.path}:{location.line}:" if location.line else str(location.path)
