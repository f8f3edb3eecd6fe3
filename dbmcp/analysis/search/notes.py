"""Makes the notes and the database's description searchable: as texts of their tables, and as sections."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.memory.entry import remove_attributions
from dbmcp.analysis.search.index import (
    COLUMN_COMMENT_WEIGHT,
    TABLE_COMMENT_WEIGHT,
    TABLE_NAME_WEIGHT,
    NoteText,
    TermMatch,
)
from dbmcp.analysis.search_terms import MONEY_WEIGHT, REQUEST_WEIGHT, extract_content_terms
from dbmcp.model.knowledge import Section
from dbmcp.worker import raise_if_cancelled

UNREVIEWED_WEIGHT = 0.8  # multiplier for an entry of the memory file
TEXT_WEIGHT = 0.3  # of a word in a section's text, where one in its heading has 1
MENTION_WEIGHT = 0.15  # of a term's definition, for a table that the term only mentions
MAX_DEFINITION_LENGTH = 500
MIN_RELATIVE_SCORE = 0.6  # of the best score among the sections whose heading is not in the question
MAX_SECTIONS_PER_WORD = 30  # a word in more sections selects none of them by itself
MAX_NAMED_SECTIONS = 20
MAX_PARTIAL_MATCHES = 8

_CLAUSE_BOUNDARY = re.compile(r"[.!?;]\s|[\n。；！？]")


class SectionIndex:
    """An inverted index from each search term to the sections that contain it."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self.postings: dict[str, list[Section]] = defaultdict(list)
        self._heading_terms: dict[Section, set[str]] = {}
        for section in sections:
            raise_if_cancelled()
            # The name of a table or column is not indexed, because its section is served with it.
            self._heading_terms[section] = set() if section.table else extract_content_terms(section.subject)
            for term in self._heading_terms[section] | extract_content_terms(_get_prose(section)):
                self.postings[term].append(section)

    def find_sections(self, matches: Sequence[TermMatch]) -> list[Section]:
        """Return the terms whose entire heading is in the question, then the sections that best match its words."""
        weights = {
            term: weight
            for match in matches
            if match.term.weight != MONEY_WEIGHT
            for term, weight in match.indexed_terms.items()
            if weight >= REQUEST_WEIGHT
        }
        scores: dict[Section, float] = defaultdict(float)
        has_rare_word: set[Section] = set()
        for term, weight in weights.items():
            sections = self.postings.get(term, ())
            rarity = math.log(1 + len(self._heading_terms) / (len(sections) or 1))
            for section in sections:
                scores[section] += weight * rarity * (1 if term in self._heading_terms[section] else TEXT_WEIGHT)
            if weight > REQUEST_WEIGHT and len(sections) <= MAX_SECTIONS_PER_WORD:
                has_rare_word.update(sections)
        named, partial = [], []
        for section in sorted(scores, key=lambda section: -scores[section]):
            if self._heading_terms[section] and self._heading_terms[section] <= weights.keys():
                named.append(section)
            elif section in has_rare_word:
                partial.append(section)
        partial = [section for section in partial if scores[section] >= MIN_RELATIVE_SCORE * scores[partial[0]]]
        return named[:MAX_NAMED_SECTIONS] + partial[:MAX_PARTIAL_MATCHES]


def iter_note_texts(knowledge: Knowledge, description: str) -> Iterator[NoteText]:
    """Yield what the notes and the database's `description` say about each table and column."""
    yield from _iter_clause_texts(knowledge, description)
    for section in knowledge.sections:
        raise_if_cancelled()
        factor = 1 if section.is_reviewed else UNREVIEWED_WEIGHT
        prose = _get_prose(section)
        if section.table:
            weight = COLUMN_COMMENT_WEIGHT if section.column else TABLE_COMMENT_WEIGHT
            yield NoteText(section.table.name, section.column.name if section.column else "", prose, factor * weight)
        elif tables := knowledge.list_subject_tables(section):
            table = tables[0]
            yield NoteText(table.name, "", section.subject, factor * TABLE_NAME_WEIGHT)
            yield NoteText(table.name, "", prose, factor * COLUMN_COMMENT_WEIGHT)
        else:
            for table in knowledge.tables_by_term.get(section, ()):
                yield NoteText(table.name, "", section.subject, factor * TABLE_COMMENT_WEIGHT)
                yield NoteText(table.name, "", prose[:MAX_DEFINITION_LENGTH], factor * MENTION_WEIGHT)
            yield from _iter_clause_texts(knowledge, prose)
        if not section.table:
            yield from _iter_column_texts(knowledge, section)


def _iter_clause_texts(knowledge: Knowledge, text: str) -> Iterator[NoteText]:
    """Yield each clause of `text` for the tables that it names: "Invoices are in t_ar" describes `t_ar`."""
    for clause in _CLAUSE_BOUNDARY.split(text):
        for table in knowledge.list_mentioned_tables(clause):
            yield NoteText(table.name, "", clause, COLUMN_COMMENT_WEIGHT)


def _iter_column_texts(knowledge: Knowledge, term: Section) -> Iterator[NoteText]:
    """Yield the heading of `term` for each column that its definition uses, so that a search for it shows them."""
    words = set(re.findall(r"\w+", term.full_text.lower()))
    for table in knowledge.tables_by_term.get(term, ()):
        for column in table.columns:
            if column.name.lower() in words:
                yield NoteText(table.name, column.name, term.subject, COLUMN_COMMENT_WEIGHT)


def _get_prose(section: Section) -> str:
    return "\n".join([remove_attributions(section.text), *(rule.comment for rule in section.rules)])
