"""The sections of the notes for one visible catalog, with lookups by table, column and term."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from dbmcp.analysis.knowledge.redaction import redact_problem, redact_section
from dbmcp.analysis.knowledge.splitting import split_long_section
from dbmcp.analysis.knowledge.subjects import SubjectResolver, find_table, get_enclosing_table, is_continuation
from dbmcp.analysis.search_terms import extract_terms
from dbmcp.guard.hiding.hidden_names import HiddenNameFinder
from dbmcp.model.catalog import Catalog, Table, TableName
from dbmcp.model.knowledge import Location, ParsedNotes, Problem, Rule, RuleKey, Section
from dbmcp.worker import raise_if_cancelled
lazy from dbmcp.analysis.knowledge.shared_notes import PeerNameFinder

MAX_TABLES_PER_COLUMN_MENTION = 3  # a column that more tables have, such as `created_at`, identifies none of them
_INCOMPLETE_PEERS_PROBLEM = Problem(
    Location(Path("notes")),
    "only the rules are served, because another database or login that shares the notes cannot be read. "
    "The administrator should run dbmcp check.",
)

# An ASCII identifier is also a word where it adjoins text without spaces.
_WORD_PATTERNS = (re.compile(r"\w+"), re.compile(r"\w+", re.ASCII))


class Knowledge:
    """The notes and the memory, resolved against `catalog`, without anything that names a hidden object. Immutable."""

    def __init__(
        self,
        notes: ParsedNotes,
        catalog: Catalog,
        hidden_names: HiddenNameFinder | None,
        peer_names: PeerNameFinder | None,
        max_bytes: int,
    ) -> None:
        """`max_bytes` is the limit of a reply. A longer section is split."""
        self.catalog = catalog
        self.sections: list[Section] = []
        self._resolver = SubjectResolver(catalog)
        self._hidden_names = hidden_names
        self.peer_names = peer_names
        self._tables_with_withheld_rules: set[TableName] = set()
        self.sections_by_table: dict[TableName, list[Section]] = defaultdict(list)
        self._sections_by_term: dict[str, list[Section]] = defaultdict(list)
        self.whole_sections_by_part: dict[Section, Section] = {}
        self._add_sections(notes.sections, max_bytes)
        self.source_indexes = {section: index for index, section in enumerate(self.sections)}
        for part, whole_section in self.whole_sections_by_part.items():
            self.source_indexes.setdefault(whole_section, self.source_indexes[part])
        self.terms = [section for section in self.sections if section.subject and not section.table]
        self.metrics = [section for section in self.terms if section.is_metric]
        self.source_problems: list[Problem] = list(notes.problems)  # those that belong to no section
        for finder in (hidden_names, peer_names):
            if finder:
                redacted = (redact_problem(problem, finder.has_match_in) for problem in self.source_problems)
                self.source_problems = list(filter(None, redacted))
        if peer_names and peer_names.is_incomplete and any(section.is_reviewed for section in notes.sections):
            self.source_problems.append(_INCOMPLETE_PEERS_PROBLEM)
        self.problems = [*self.source_problems, *(problem for section in self.sections for problem in section.problems)]

    def get_table_sections(self, table: TableName) -> Sequence[Section]:
        """Return the sections about `table` and about its columns, in source order."""
        return self.sections_by_table.get(table, ())

    def get_term_sections(self, term: str) -> Sequence[Section]:
        """Return the sections about `term`, in any letter case and with spaces, hyphens or underscores."""
        return self._sections_by_term.get(_normalize_term(term), ())

    def get_rules(self, table: TableName, key: RuleKey) -> list[tuple[Section, Rule]]:
        """Return the rules with `key` of `table` and of its columns, each with its section."""
        return [(section, rule) for section in self.get_table_sections(table) for rule in section.get_rules(key)]

    def has_withheld_rules(self, table: TableName) -> bool:
        """Return whether a `filter` rule of `table` was removed because it names something hidden."""
        return table in self._tables_with_withheld_rules

    @cached_property
    def tables_by_term(self) -> Mapping[Section, Sequence[Table]]:
        """For each term, the table that it is defined on, or else the tables that it mentions."""
        texts = {term: "" if is_continuation(term) else term.full_text for term in self.terms}
        for term in filter(is_continuation, self.terms):
            if term.parent in texts:
                texts[term.parent] += f"\n{term.full_text}"
        # The heading "Invoices" is about the table `invoice`, although a rule below it would be stale.
        tables_by_stems = {extract_terms(name.name): [table] for name, table in self.catalog.tables.items()}
        return {
            term: self.list_subject_tables(term)
            or tables_by_stems.get(extract_terms(term.subject))
            or self.list_mentioned_tables(texts[term])
            or self._resolver.tables_by_column_name.get(term.subject.lower(), [])
            for term in self.terms
        }

    def _add_sections(self, sections: Sequence[Section], max_bytes: int) -> None:
        resolved_sections: dict[Section, Section | None] = {}  # None if it is withheld, as its subsections then are
        for original in sections:
            raise_if_cancelled()
            parent = resolved_sections.get(original.parent) if original.parent else None
            if original.parent in resolved_sections and not parent:
                section = self._resolve_orphan(original)
            else:
                section = self._resolve_and_redact(replace(original, parent=parent))
            if not section:
                resolved_sections[original] = None
                continue
            parts = split_long_section(section, max_bytes)
            if len(parts) > 1:
                self.whole_sections_by_part |= dict.fromkeys(parts, section)
            section = resolved_sections[original] = parts[0]
            self.sections += parts
            if section.table:
                self.sections_by_table[section.table.name].append(section)
            elif section.subject:
                self._sections_by_term[_normalize_term(section.subject)].append(section)

    def _resolve_orphan(self, section: Section) -> Section | None:
        """Return a subsection of a withheld section only if it is about a visible table by itself."""
        resolved = self._resolve_and_redact(replace(section, parent=None))
        if not resolved or (resolved.column and "." not in section.subject):  # a column of the withheld table
            return None
        return resolved if self.list_subject_tables(resolved) else None

    def _resolve_and_redact(self, section: Section) -> Section | None:
        section = self._resolver.resolve_section(section)
        hidden_names, peer_names = self._hidden_names, self.peer_names
        if not (hidden_names or peer_names):
            return section
        tables = self.list_subject_tables(section)

        def has_hidden_name(text: str) -> bool:
            if hidden_names and hidden_names.has_match_in(text, tables):
                return True
            return bool(peer_names and peer_names.has_match_in_section_text(section, tables, text))

        redacted = redact_section(section, has_hidden_name)
        filter_count = len(redacted.get_rules(RuleKey.FILTER)) if redacted else 0
        if section.table and filter_count < len(section.get_rules(RuleKey.FILTER)):
            self._tables_with_withheld_rules.add(section.table.name)
        return redacted

    def list_subject_tables(self, section: Section) -> list[Table]:
        """Return the table of the section's heading, else of its `table` rule, else of an enclosing heading."""
        rule_tables = (find_table(self.catalog, rule.value) for rule in section.get_rules(RuleKey.TABLE))
        table = section.table or next(filter(None, rule_tables), None) or get_enclosing_table(section)
        return [table] if table else []

    def list_mentioned_tables(self, text: str) -> list[Table]:
        """Return the tables whose name, or the name of a distinctive column, is a word of `text`."""
        text = text.lower()
        tables_by_column = self._resolver.tables_by_column_name
        tables: list[Table] = []
        for word in dict.fromkeys(word for pattern in _WORD_PATTERNS for word in pattern.findall(text)):
            tables += self.catalog.find_tables_by_name(word)
            if "_" in word and len(tables_by_column.get(word, ())) <= MAX_TABLES_PER_COLUMN_MENTION:
                tables += tables_by_column.get(word, ())
        return list({table.name: table for table in tables}.values())


def _normalize_term(term: str) -> str:
    return " ".join(re.split(r"[\s_-]+", term.casefold().strip()))
