"""Resolves a metric of the notes to a table, a value, a time column and filters."""

from typing import NamedTuple

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.lookup import get_knowledge
from dbmcp.analysis.knowledge.validation import RuleValidator, Validation, format_stale_note
from dbmcp.analysis.name_resolution import sort_similar_names_first
from dbmcp.analysis.row_source import RowSource
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.escaping import escape_control_characters
from dbmcp.model.catalog import Catalog
from dbmcp.model.knowledge import RuleKey, Section

MAX_SUGGESTED_METRICS = 5
_DEFINING_KEYS = (RuleKey.TABLE, RuleKey.VALUE, RuleKey.FILTER, RuleKey.TIME_COLUMN)


class Metric(NamedTuple):
    """A metric whose own rules are all valid."""

    name: str
    table_argument: str  # a table's name or a SELECT
    source: RowSource
    catalog: Catalog
    value: SqlFragment
    time_column: SqlFragment | None
    filters: list[SqlFragment]  # its own, then its table's
    notes: list[str]  # on the skipped rules that do not change its value
    skipped_filters: list[str]  # the reason for each filter of its table that may be missing from `filters`


async def resolve_metric(database: Database, name: str) -> Metric:
    """Return the metric `name`. Raise RequestError if it is unknown, or one of its own rules is stale or misspelt."""
    knowledge = await get_knowledge(database, await database.get_catalog())
    section = _find_metric_section(knowledge, name)
    validator = RuleValidator(database, knowledge)
    validations: dict[RuleKey, list[Validation]] = {key: [] for key in RuleKey}
    if problem := next((problem for problem in section.problems if problem.is_error), None):
        raise _build_unusable_error(section, f"{problem.location}: {problem.message}")
    notes = []
    for rule in sorted(section.rules, key=lambda rule: rule.key is not RuleKey.TABLE):
        validation = await validator.validate_item(section, rule)
        if validation.stale_reason and rule.key not in _DEFINING_KEYS:
            notes.append(format_stale_note(rule, validation.stale_reason))
        elif validation.stale_reason:
            raise _build_unusable_error(
                section, f"its {rule.key} rule at {rule.location} is stale: {validation.stale_reason}"
            )
        validations[rule.key].append(validation)
    source, value = validations[RuleKey.TABLE][0].source, validations[RuleKey.VALUE][0].expression
    assert source and value, "valid `table` and `value` rules have them"

    table_name = source.table.name
    skipped_filters: list[str] = []
    for key in (RuleKey.FILTER, RuleKey.TIME_COLUMN):
        for table_section, rule in knowledge.get_rules(table_name, key):
            validation = await validator.validate_item(table_section, rule)
            validations[key].append(validation)
            if validation.stale_reason:
                messages = skipped_filters if key is RuleKey.FILTER else notes
                messages.append(format_stale_note(rule, validation.stale_reason))
    for table_section in knowledge.get_table_sections(table_name):
        errors = (problem for problem in table_section.problems if problem.is_error)
        skipped_filters += [f"{problem.location}: {problem.message}" for problem in errors]
    if knowledge.has_withheld_rules(table_name):
        skipped_filters.append("skipped a filter rule that is not available here")

    def list_expressions(key: RuleKey) -> list[SqlFragment]:
        return list({item.expression.text: item.expression for item in validations[key] if item.expression}.values())

    return Metric(
        section.subject,
        section.get_rules(RuleKey.TABLE)[0].value if source.is_select else source.from_sql,
        source,
        knowledge.catalog,
        value,
        next(iter(list_expressions(RuleKey.TIME_COLUMN)), None),
        list_expressions(RuleKey.FILTER),
        notes,
        skipped_filters,
    )


def _find_metric_section(knowledge: Knowledge, name: str) -> Section:
    for section in knowledge.get_term_sections(name):
        if section.is_metric:
            return section
    names = sort_similar_names_first(name, [section.subject for section in knowledge.metrics])
    advice = f"Nearest: {', '.join(names[:MAX_SUGGESTED_METRICS])}" if names else "The notes define none; use table"
    raise RequestError(escape_control_characters(f"No metric {name[:200]}. {advice}."))


def _build_unusable_error(section: Section, cause: str) -> RequestError:
    message = f"The metric {section.subject} was not run: {cause.removesuffix('.')}. Use table, value and where."
    return RequestError(escape_control_characters(message))
