"""Resolves the subject of each section to a table or column of the catalog."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from dbmcp.analysis.name_resolution import find_column_by_name, list_matching_tables, resolve_table
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Catalog, Column, Table
from dbmcp.model.knowledge import RuleKey, Section

# Headings that structure a document, and name no term.
_GENERIC_HEADING = re.compile(
    r"(?:(?:general|global|common|important|business|data|database|schema|sql|query|naming|team|other) )?"
    r"(?:general|conventions?|overview|introduction|about|background|notes?|rules?|tips|caveats|gotchas|guidelines"
    r"|definitions|glossary|terms|metrics|tables|columns|description|examples?|readme)|约定|通用|说明|概述|规则|注意事项",
    re.IGNORECASE,
)
_CONVENTIONS_HEADING = re.compile(
    r"(?:general|conventions?|tips|caveats|gotchas|guidelines|约定|通用|注意事项)$", re.IGNORECASE
)
# What a heading may have around a name: `1. Table: orders (one row for each checkout)`, `The orders table`.
_DECORATED_NAME = re.compile(
    r"(?:\d+[.)] )?(?:the )?(?:(?:table|view|column):? )?(?P<name>.+?)(?: table| view| column)?(?: \(.*\)| [-–—] .*)?",
    re.IGNORECASE,
)

type CatalogObject = tuple[Table, Column | None]


def has_generic_heading(section: Section) -> bool:
    """Return whether `section` has no heading, or one such as "Conventions" that names no subject."""
    return not section.subject or bool(_GENERIC_HEADING.fullmatch(section.subject))


def is_continuation(section: Section) -> bool:
    """Return whether `section` continues the term above it, as `### Example` does below `## churn`."""
    parent = section.parent
    return bool(parent and not (parent.table or has_generic_heading(parent)) and has_generic_heading(section))


def introduces_conventions(section: Section) -> bool:
    """Return whether the subsections of `section` are general advice, unlike those of a glossary."""
    return bool(_CONVENTIONS_HEADING.search(section.subject))


def find_table(catalog: Catalog, text: str) -> Table | None:
    """Return the table that `text` names, or None if it is unknown or ambiguous."""
    if not list_matching_tables(catalog, text):
        return None
    try:
        return resolve_table(catalog, text)
    except RequestError:
        return None


def find_catalog_object(catalog: Catalog, text: str) -> CatalogObject | None:
    """Return the table, or the table and the column, that `text` names as `[schema.]table[.column]`, or None."""
    if table := find_table(catalog, text):
        return table, None
    for dot in re.finditer(r"\.", text[:500]):
        if (table := find_table(catalog, text[: dot.start()])) and (
            column := find_column_by_name(table, text[dot.end() :])
        ):
            return table, column
    return None


def format_catalog_object(catalog: Catalog, table: Table, column: Column | None = None) -> str:
    """Return `table` or `table.column` as SQL, which `find_catalog_object` resolves again."""
    table_sql = catalog.format_table_name(table.name)
    return f"{table_sql}.{catalog.identifier_rules.quote_name(column.name)}" if column else table_sql


def get_enclosing_table(section: Section) -> Table | None:
    """Return the table of the nearest enclosing section that has one, or None."""
    ancestor = section.parent
    while ancestor and not ancestor.table:
        ancestor = ancestor.parent
    return ancestor.table if ancestor else None


class SubjectResolver:
    """Sets `table` and `column` of sections."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.tables_by_column_name: dict[str, list[Table]] = defaultdict(list)  # in lower case
        for table in catalog.tables.values():
            for column in table.columns:
                self.tables_by_column_name[column.name.lower()].append(table)

    def resolve_section(self, section: Section) -> Section:
        """Return `section` with its `table` and `column`, or unchanged if it is a term. Its parent must be resolved."""
        if not section.subject or section.is_metric or section.table:
            return section
        if nested := self._resolve_nested_section(section):
            return nested
        for name in _iter_candidate_names(section):
            if found := find_catalog_object(self.catalog, name) or self._find_unqualified_column(section, name):
                return replace(section, table=found[0], column=found[1])
        return section

    def _resolve_nested_section(self, section: Section) -> Section | None:
        """Resolve `### status` or `### Rules` below `## orders`. The subject becomes the full name."""
        if not (section.parent and (table := get_enclosing_table(section))):
            return None
        column = next(filter(None, (find_column_by_name(table, name) for name in _iter_candidate_names(section))), None)
        if not column:
            if not (section.parent.table and has_generic_heading(section)):
                return None
            column = section.parent.column
        subject = format_catalog_object(self.catalog, table, column)
        return replace(section, subject=subject, table=table, column=column, source="")

    def _find_unqualified_column(self, section: Section, name: str) -> CatalogObject | None:
        """Return the only column called `name`, if `section` has a rule that only a column can have."""
        tables = self.tables_by_column_name.get(name.lower(), ())
        if len(tables) == 1 and (section.get_rules(RuleKey.PER) or section.get_rules(RuleKey.JOINS)):
            return tables[0], tables[0].get_column(name)
        return None


def _iter_candidate_names(section: Section) -> Iterator[str]:
    yield section.subject
    if match := _DECORATED_NAME.fullmatch(section.subject[:500]):
        yield from {match["name"]: None, match["name"].replace(" ", "_"): None}.keys() - {section.subject}
