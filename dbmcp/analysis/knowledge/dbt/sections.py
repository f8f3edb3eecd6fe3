"""Converts a project into sections of notes, for the tables of one database."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from dbmcp.analysis.knowledge.dbt.metrics import translate_metric
from dbmcp.analysis.knowledge.dbt.project import DataTest, Description, Project, Relation, report_skipped
from dbmcp.analysis.knowledge.dbt.properties import Properties, UnsupportedInputError
from dbmcp.analysis.knowledge.dbt.table_matching import match_tables
from dbmcp.analysis.knowledge.dbt.templates import has_template
from dbmcp.analysis.knowledge.subjects import format_catalog_object
from dbmcp.analysis.name_resolution import find_column_by_name
from dbmcp.database import Database
from dbmcp.model.catalog import Catalog, Column, Table
from dbmcp.model.knowledge import ParsedNotes, Rule, RuleKey, Section
from dbmcp.worker import raise_if_cancelled

MAX_ACCEPTED_VALUES = 50

_HEADING_MARKER = re.compile(r"^ *#{1,6} +", re.MULTILINE)  # in a reply, a heading would start another section


def build_project_notes(project: Project, database: Database, catalog: Catalog) -> ParsedNotes:
    """Return the sections of `project` for the visible `catalog` of `database`, and what was skipped."""
    snapshot = database.catalog_view.snapshot
    relations = [relation for group in project.relations.values() for relation in group]
    tables = match_tables(relations, snapshot.unfiltered if snapshot else catalog, database.settings.schemas)
    builder = _SectionBuilder(project, catalog, tables)
    for relation in relations:
        raise_if_cancelled()
        builder.add_relation(relation)
    for metric in project.metrics:
        builder.add_metric(metric)
    sections = [replace(section, text=_HEADING_MARKER.sub("", section.text)) for section in builder.sections]
    return ParsedNotes(sections, builder.problems)


class _SectionBuilder:
    def __init__(self, project: Project, catalog: Catalog, tables: dict[Relation, Table]) -> None:
        self.sections: list[Section] = []
        self.problems = list(project.problems)
        self._project = project
        self._catalog = catalog
        self._unfiltered_tables = tables

    def add_relation(self, relation: Relation) -> None:
        location = relation.description.location
        with report_skipped(self.problems, location, ".".join(filter(None, (relation.source_name, relation.name)))):
            if not (relation.description.text or relation.columns or relation.tests):
                return
            if not (table := self._get_visible_table(relation)):
                return
            if relation.description.text:
                self.sections.append(
                    Section(
                        format_catalog_object(self._catalog, table), location, relation.description.text, table=table
                    )
                )
            tests_by_column = defaultdict(list)
            for test in relation.tests:
                tests_by_column[test.column_name].append(test)
            for name in dict.fromkeys([*relation.columns, *tests_by_column]):
                description = relation.columns.get(name, Description("", location))
                with report_skipped(self.problems, description.location, f"{relation.name}.{name}"):
                    if column := self._get_visible_column(relation, name):
                        self._add_column(table, column, description, tests_by_column[name])

    def add_metric(self, metric: Properties) -> None:
        name = metric.get_text("name")
        if not (name and metric.is_enabled):
            return
        with report_skipped(self.problems, metric.location, f"the metric {name}"):
            sql = translate_metric(metric, self._project.semantic_models)
            if not (table := self._get_visible_table(self._resolve_reference(sql.model))):
                return
            conditions = sql.conditions if len(sql.conditions) == 1 else [f"({item})" for item in sql.conditions]
            values = {
                RuleKey.TABLE: format_catalog_object(self._catalog, table),
                RuleKey.VALUE: sql.value,
                RuleKey.FILTER: " AND ".join(conditions),
                RuleKey.TIME_COLUMN: sql.time_column,
            }
            rules = tuple(Rule(key, value, metric.location) for key, value in values.items() if value)
            label = metric.get_text("label")
            if label.lower().replace(" ", "_") == name.lower():
                label = ""
            text = ": ".join(filter(None, (label, metric.get_text("description"))))
            self.sections.append(Section(name, metric.location, text, rules))

    def _add_column(self, table: Table, column: Column, description: Description, tests: list[DataTest]) -> None:
        subject = format_catalog_object(self._catalog, table, column)
        sentences = []
        rules: list[Rule] = []
        for test in tests:
            with report_skipped(self.problems, test.arguments.location, f"the {test.name} test of {subject}"):
                if test.name == "relationships":
                    rules += self._iter_join_rules(test.arguments)
                else:
                    sentences.append(self._describe_test(test, column))
        text = "\n".join(filter(None, (description.text, " ".join(dict.fromkeys(filter(None, sentences))))))
        unique_rules = tuple({rule.value: rule for rule in rules}.values())
        if text or rules:
            self.sections.append(Section(subject, description.location, text, unique_rules, table=table, column=column))

    def _iter_join_rules(self, arguments: Properties) -> Iterator[Rule]:
        target = self._resolve_reference(arguments.get_text("to"))
        table = self._get_visible_table(target)
        if table and (column := self._get_visible_column(target, arguments.get_text("field"))):
            yield Rule(RuleKey.JOINS, format_catalog_object(self._catalog, table, column), arguments.location)

    def _describe_test(self, test: DataTest, column: Column) -> str:
        condition = " ".join(test.arguments.get_text("where").split())
        suffix = f" where {condition}." if condition else "."
        if test.name == "unique":
            sentence = "Unique" + suffix
        elif column.is_masked:  # its accepted values are those that the pseudonyms replace
            return ""
        else:
            values = test.arguments.get_list("values")
            if not values or any(isinstance(value, dict | list) for value in values):
                raise UnsupportedInputError("its values are not a list of literals")
            quote = self._catalog.identifier_rules.quote_literal if test.arguments.get("quote", True) else str
            literals = [quote(value) if isinstance(value, str) else str(value) for value in values if value is not None]
            if len(literals) > MAX_ACCEPTED_VALUES:
                literals[MAX_ACCEPTED_VALUES:] = [f"and {len(literals) - MAX_ACCEPTED_VALUES} more"]
            sentence = f"One of {', '.join(literals)}{suffix}"
        if has_template(sentence):
            raise UnsupportedInputError("it has a template")
        return sentence

    def _resolve_reference(self, reference: str) -> Relation:
        if not (relation := self._project.find_relation(reference)):
            raise UnsupportedInputError(f"{reference[:200] or 'its model'} is not a table of the project")
        return relation

    def _get_visible_table(self, relation: Relation) -> Table | None:
        """Return the table of `relation`, or None if it is not visible. Raise UnsupportedInputError if it has none."""
        if table := self._unfiltered_tables.get(relation):
            return self._catalog.tables.get(table.name)
        if self._catalog.find_tables_by_name(relation.identifier):
            raise UnsupportedInputError(f"the name {relation.identifier} is ambiguous between schemas or dbt objects")
        raise UnsupportedInputError(f"the database has no table {relation.identifier}")

    def _get_visible_column(self, relation: Relation, name: str) -> Column | None:
        """Like `_get_visible_table`, for a column of a visible table."""
        table = self._unfiltered_tables[relation]
        if not (column := find_column_by_name(table, name)):
            raise UnsupportedInputError(f"{relation.identifier} has no column {name}")
        return next((item for item in self._catalog.tables[table.name].columns if item.name == column.name), None)
