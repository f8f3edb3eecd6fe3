"""Selects the sections of the notes that a reply calls for, in order of priority."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from weakref import WeakKeyDictionary

from dbmcp.analysis.knowledge.general_sections import list_general_sections
from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.subjects import has_generic_heading, is_continuation
from dbmcp.config.settings import Settings
from dbmcp.model.catalog import Column, Table
from dbmcp.model.knowledge import Section

MAX_TERMS_PER_TABLE = 10  # that only the table calls for; a search finds the others
MAX_SUBSECTIONS = 10  # that are served with their term

_SNAKE_CASE_NAME = re.compile(r"\b[a-z0-9]+_\w+", re.ASCII)

type DisplayedTable = tuple[Table, Sequence[Column]]


class SectionSelector:
    """Classifies the sections of one Knowledge by when they are served."""

    def __init__(self, knowledge: Knowledge, settings: Settings) -> None:
        self._terms = knowledge.terms
        self._whole_sections_by_part = knowledge.whole_sections_by_part
        self._sections_by_table = knowledge.sections_by_table
        self.general_sections = list_general_sections(knowledge.sections, settings)
        self._subsections: dict[Section, list[Section]] = defaultdict(list)
        self._terms_by_table = defaultdict(list)
        self._terms_by_column_name = defaultdict(list)  # in lower case
        for term in sorted(knowledge.terms, key=lambda term: (not term.is_metric, not term.rules)):
            if term.parent and not has_generic_heading(term.parent) and (is_continuation(term) or not term.rules):
                self._subsections[term.parent].append(term)
            for table in knowledge.tables_by_term[term]:
                self._terms_by_table[table.name].append(term)
            if not knowledge.tables_by_term[term]:  # "created_at is in UTC" applies to every table with that column
                for name in set(_SNAKE_CASE_NAME.findall(term.full_text.lower())):
                    self._terms_by_column_name[name].append(term)

    def select_for_schema(
        self, tables: Sequence[DisplayedTable], matches: Sequence[Section], includes_all_terms: bool
    ) -> list[list[Section]]:
        """Return the sections for a reply that shows `tables`, and whose search found `matches`, in priority groups."""
        table_sections = self.select_for_tables(tables)
        table_names = {table.name for table, _ in tables}
        matches = [section for section in matches if not section.table or section.table.name in table_names]
        related_terms = [term for table, columns in tables for term in self._list_related_terms(table, columns)]
        groups = [
            self._add_subsections(matches),
            [section for section in table_sections if section.rules],
            self.general_sections,
            table_sections,
            self._add_subsections(related_terms),
        ]
        if includes_all_terms:  # Every part is selected, so a long section is shown as written, up to the limit.
            groups.append(self._terms)
            groups = [[self._whole_sections_by_part.get(section, section) for section in group] for group in groups]
        return _remove_repeated_sections(
            groups, {*self.general_sections, *(term for term in self._subsections if not term.table)}
        )

    def select_for_tables(self, tables: Sequence[DisplayedTable]) -> list[Section]:
        """Return the sections of `tables` and of their displayed columns. A column's rules apply even if it is not."""
        sections = []
        for table, columns in tables:
            if candidates := self._sections_by_table.get(table.name):
                names = {column.name for column in columns}
                sections += [item for item in candidates if not item.column or item.rules or item.column.name in names]
        return sorted(sections, key=lambda section: (not section.is_reviewed, section.column is not None))

    def _list_related_terms(self, table: Table, columns: Sequence[Column]) -> list[Section]:
        column_terms = (term for column in columns for term in self._terms_by_column_name.get(column.name.lower(), ()))
        return [*self._terms_by_table.get(table.name, ()), *column_terms][:MAX_TERMS_PER_TABLE]

    def _add_subsections(self, sections: Iterable[Section]) -> list[Section]:
        sections = (section.parent if section.parent and is_continuation(section) else section for section in sections)
        result = []
        for section in sections:
            subsections = self._subsections.get(section, [])
            # A heading with more subsections is a title or a glossary, whose entries are independent.
            result += [section, *subsections] if len(subsections) <= MAX_SUBSECTIONS else [section]
        return result


_selectors: WeakKeyDictionary[Knowledge, SectionSelector] = WeakKeyDictionary()


def get_section_selector(knowledge: Knowledge, settings: Settings) -> SectionSelector:
    """Return the cached SectionSelector of `knowledge`."""
    if knowledge not in _selectors:
        _selectors[knowledge] = SectionSelector(knowledge, settings)
    return _selectors[knowledge]


def _remove_repeated_sections(
    groups: Sequence[Sequence[Section]], headings: Collection[Section]
) -> list[list[Section]]:
    """Return `groups` with each section once. A heading with no content is kept only if it is in `headings`."""
    seen: set[Section] = set()
    unique_groups = []
    for group in groups:
        sections = [section for section in dict.fromkeys(group) if section not in seen]
        seen.update(sections)
        unique_groups.append([item for item in sections if item.has_content or item in headings])
    return unique_groups
