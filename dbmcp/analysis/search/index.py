"""An inverted index from each search term to the tables that contain it, with a score for each."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from dbmcp.analysis.search.families import assign_families
from dbmcp.analysis.search.main_columns import MainColumns, find_main_columns
from dbmcp.analysis.search_terms import (
    MONEY_WEIGHT,
    UNSPACED_SCRIPT,
    QuestionTerm,
    extract_content_terms,
    extract_question_terms,
    extract_terms,
    join_adjacent_words,
)
from dbmcp.model.catalog import Table, TableName
from dbmcp.model.search import ValueMatch

# The weight of a matching term depends on where in the table's metadata it occurs.
TABLE_NAME_WEIGHT = 1.0
TABLE_COMMENT_WEIGHT = 0.5
COLUMN_NAME_WEIGHT = 0.5
VALUE_WEIGHT = 0.5
SCHEMA_NAME_WEIGHT = 0.3
ENUM_LABEL_WEIGHT = 0.3
COLUMN_COMMENT_WEIGHT = 0.25
SIMILAR_TERM_WEIGHT = 0.6  # multiplier for a fuzzy match
FUNCTION_WORD_WEIGHT = 0.1  # multiplier
MAX_FUNCTION_WORD_LENGTH = 3
MIN_COMPOUND_PART_LENGTH = 5
MIN_PREFIXED_TABLES = 5
MAX_QUESTION_TERMS = 60
FUZZY_PREFIX_LENGTH = 3
# A word without its later vowels: `amt`, `dept`, `matrl`.
_CONTRACTION = re.compile("[a-z][b-df-hj-np-tv-z]{2,}|[a-z]{3}[b-df-hj-np-tv-z]+")
_SHORT_WORD = re.compile(rf"\b\w{{1,{MAX_FUNCTION_WORD_LENGTH}}}\b")
_TRANSLITERATED_UMLAUT = re.compile("(?<=[aou])e")  # `Ruecksendung`

TableScores = dict[int, float]  # keyed by index in SearchIndex.tables


class TermMatch(NamedTuple):
    """A term of a question, and what it matches."""

    term: QuestionTerm
    table_scores: TableScores
    indexed_terms: dict[str, float]  # the term itself and similar ones, each with its weight for a column


class NoteText(NamedTuple):
    """What the notes say about a table, or about one of its columns."""

    table: TableName
    column: str  # empty for the table
    text: str
    weight: float


class SearchIndex:
    """The inverted index of `tables`. Each table is identified by its index in `tables`."""

    def __init__(
        self, tables: Sequence[Table], notes: Iterable[NoteText] = (), other_terms: Iterable[str] = ()
    ) -> None:
        """`other_terms` are all terms of the notes. A question is matched against those that have no table too."""
        self.tables = tables
        self.table_indexes = {table.name: table_index for table_index, table in enumerate(tables)}
        self.families = assign_families(tables)
        self._main_columns: dict[int, MainColumns] = {}
        self.split_text = split_text = _build_term_splitter(tables)
        names = _remove_common_prefix([table.name.name for table in tables])
        self.name_terms = [set(split_text(name)[1]) for name in names]
        name_words = ([term for term in terms if not term.isdigit()] for terms in self.name_terms)
        self.entire_name_terms = {words[0] for words in name_words if len(words) == 1}
        self._postings: dict[str, TableScores] = defaultdict(dict)
        has_multiple_schemas = len({table.name[:2] for table in tables}) > 1
        for table_index, table in enumerate(tables):
            for text, weight in _iter_weighted_texts(table, names[table_index], has_multiple_schemas):
                terms, parts = split_text(text)
                self._add_postings(table_index, terms, len(parts), weight)
        self.column_note_terms: dict[tuple[TableName, str], set[str]] = defaultdict(set)
        for note in notes:
            terms = extract_content_terms(note.text)
            minor_terms = _find_function_words(note.text, terms)
            table_index = self.table_indexes[note.table]
            self._add_postings(table_index, terms - minor_terms, len(terms), note.weight)
            self._add_postings(table_index, minor_terms, len(terms), note.weight * FUNCTION_WORD_WEIGHT)
            if note.column:
                self.column_note_terms[note.table, note.column] |= terms
        self._note_terms = set(other_terms)
        for term in self._note_terms:
            self._postings.setdefault(term, {})
        self._terms_by_prefix: dict[str, list[str]] = defaultdict(list)
        self._contractions_by_initial: dict[str, list[str]] = defaultdict(list)
        for term in self._postings:
            self._terms_by_prefix[term[:FUZZY_PREFIX_LENGTH]].append(term)
            if _CONTRACTION.fullmatch(term):
                self._contractions_by_initial[term[0]].append(term)

    def get_main_columns(self, table_index: int) -> MainColumns:
        """Return the cached result of `find_main_columns` for a table."""
        if table_index not in self._main_columns:
            self._main_columns[table_index] = find_main_columns(self.tables[table_index])
        return self._main_columns[table_index]

    def match_question(self, question: str, values: Sequence[ValueMatch] = ()) -> list[TermMatch]:
        """Return what each term of `question` matches among the names, the comments and `values`."""
        terms = {term.text: term for term in extract_question_terms(question)[:MAX_QUESTION_TERMS]}
        # "sales" stands for orders and invoices only if no table has that name.
        terms = {text: term for text, term in terms.items() if not self._is_redundant_synonym(term)}
        for text, words in join_adjacent_words(question).items():
            if text in self._postings:
                terms.setdefault(text, QuestionTerm(text, 1.0, words))
        matches = [self._match_term(term) for term in terms.values()]
        for term, table_scores, _ in matches:
            value_tables = {self.table_indexes[value.table] for value in values if term.text in value.terms}
            score = VALUE_WEIGHT * self._compute_inverse_document_frequency(len(value_tables | table_scores.keys()))
            for table_index in value_tables:
                table_scores[table_index] = max(table_scores.get(table_index, 0), score)
        return matches

    def _add_postings(self, table_index: int, terms: Iterable[str], word_count: int, weight: float) -> None:
        # A term scores less as one word of a long name than as the entire name.
        strength = weight * (0.6 + 0.4 / (word_count or 1))
        for term in terms:
            if strength > self._postings[term].get(table_index, 0):
                self._postings[term][table_index] = strength

    def _is_redundant_synonym(self, term: QuestionTerm) -> bool:
        word_terms = {text for word in term.words for text in extract_terms(word)}
        return term.weight == MONEY_WEIGHT and word_terms <= self.entire_name_terms

    def _match_term(self, term: QuestionTerm) -> TermMatch:
        match = TermMatch(term, {}, {})
        for indexed_term, similarity in self._iter_similar_terms(term.text, allow_fuzzy=term.weight == 1):
            # A rare fuzzy match of a common term must not score higher than the term itself.
            table_count = max(len(self._postings[indexed_term]), len(self._postings.get(term.text, ())))
            weight = term.weight * similarity
            match.indexed_terms[indexed_term] = weight
            weight *= self._compute_inverse_document_frequency(table_count)
            for table_index, strength in self._postings[indexed_term].items():
                match.table_scores[table_index] = max(match.table_scores.get(table_index, 0), weight * strength)
        return match

    def _compute_inverse_document_frequency(self, table_count: int) -> float:
        """Return BM25's inverse document frequency for a term that occurs in `table_count` tables."""
        return math.log(1 + (len(self.tables) - table_count + 0.5) / (table_count + 0.5))

    def _iter_similar_terms(self, term: str, allow_fuzzy: bool) -> Iterator[tuple[str, float]]:
        if term in self._postings:
            yield term, 1
        if not allow_fuzzy or term.isdigit():
            return
        if UNSPACED_SCRIPT.match(term):
            if len(term) == 1:  # A single character matches the character pairs that contain it.
                for indexed_term in self._postings:
                    if term in indexed_term and indexed_term != term:
                        yield indexed_term, SIMILAR_TERM_WEIGHT
        elif len(term) > FUZZY_PREFIX_LENGTH:
            for indexed_term in self._terms_by_prefix.get(term[:FUZZY_PREFIX_LENGTH], ()):
                # One abbreviates the other, or they differ only in their endings.
                longer_length = max(len(term), len(indexed_term))
                prefix_length = min(len(term), len(indexed_term), max(4, math.ceil(0.7 * longer_length)))
                if indexed_term != term and term[:prefix_length] == indexed_term[:prefix_length]:
                    yield indexed_term, SIMILAR_TERM_WEIGHT
            for indexed_term in self._contractions_by_initial.get(term[0], ()):
                if _is_contraction(indexed_term, term):
                    yield indexed_term, SIMILAR_TERM_WEIGHT
            if term not in self._postings:  # It may end a compound that the index could not split: `satscores`.
                for indexed_term in self._postings:
                    if indexed_term.endswith(term) and len(indexed_term) >= len(term) + FUZZY_PREFIX_LENGTH:
                        yield indexed_term, SIMILAR_TERM_WEIGHT
                for indexed_term in self._note_terms:
                    if _is_word_variant(indexed_term, term):
                        yield indexed_term, SIMILAR_TERM_WEIGHT


def _find_function_words(text: str, terms: set[str]) -> set[str]:
    """Return the `terms` that are short words of `text`, except acronyms. No list has every language's stop words."""
    if len(terms) <= MAX_FUNCTION_WORD_LENGTH:  # a name or a label
        return set()
    short_words = (word for word in _SHORT_WORD.findall(text) if word[-1].islower())
    return terms & {term for word in short_words for term in extract_terms(word)}


def _is_word_variant(first: str, second: str) -> bool:
    """Return whether two terms are forms of one word, or one ends a compound: `счета`, `счетов`; `Jahresumsatz`."""
    shorter, longer = sorted((first, second), key=len)
    if len(shorter) < MIN_COMPOUND_PART_LENGTH:
        return False
    if not shorter.isascii() and len(longer) - len(shorter) <= 1 and shorter[:-1] == longer[: len(shorter) - 1]:
        return True
    if "e" in longer and _TRANSLITERATED_UMLAUT.sub("", longer) == shorter:
        return True
    return shorter in longer[FUZZY_PREFIX_LENGTH:][-len(shorter) - 2 :]  # it may have an ending of two letters


def _is_contraction(short_term: str, term: str) -> bool:
    """Return whether `short_term` is `term` with letters removed, and ends in the same letter."""
    is_shorter = len(short_term) < len(term) <= 3 * len(short_term)
    has_vowels = not set(short_term[1:]).isdisjoint("aeiou")
    if not is_shorter or short_term[-1] != term.rstrip("i")[-1:] or (has_vowels and short_term[:3] != term[:3]):
        return False
    remaining_letters = iter(term)
    return all(letter in remaining_letters for letter in short_term)


def _remove_common_prefix(names: Sequence[str]) -> list[str]:
    """Return `names` without a prefix that most of them have, such as `wp_`, so that `wp_users` counts as `users`."""
    prefix, count = Counter(name.partition("_")[0] for name in names).most_common(1)[0] if names else ("", 0)
    if count < max(MIN_PREFIXED_TABLES, len(names) / 2) or prefix in names:
        return list(names)
    return [name.removeprefix(f"{prefix}_") for name in names]


def _build_term_splitter(tables: Sequence[Table]) -> Callable[[str], tuple[set[str], list[str]]]:
    """Return a function that maps a text to (all its terms, its terms with compounds split).

    `orderline` is split if `order` and `line` both occur as words in table or column names.
    """
    names = {table.name.name for table in tables}
    names |= {column.name for table in tables for column in table.columns}
    vocabulary = {"id"}
    for name in names:
        vocabulary.update(term for term in extract_terms(name) if len(term) > 2)

    @cache
    def split_compound_term(term: str) -> tuple[str, ...]:
        for split_index in range(4, min(len(term) - 1, 20)):
            if term[split_index:] in vocabulary:
                prefix_terms = extract_terms(term[:split_index])
                if prefix_terms and prefix_terms[0] in vocabulary:
                    return prefix_terms[0], term[split_index:]
        return (term,)

    @cache
    def split_into_terms(text: str) -> tuple[set[str], list[str]]:
        parts = [part for term in extract_terms(text) for part in split_compound_term(term)]
        return {*extract_terms(text), *parts}, parts

    return split_into_terms


def _iter_weighted_texts(table: Table, name: str, include_schema: bool) -> Iterator[tuple[str, float]]:
    yield name, TABLE_NAME_WEIGHT
    yield table.name.name, COLUMN_NAME_WEIGHT  # with its prefix
    yield table.comment, TABLE_COMMENT_WEIGHT
    if include_schema:
        yield table.name.schema, SCHEMA_NAME_WEIGHT
    for column in table.columns:
        yield column.name, COLUMN_NAME_WEIGHT
        if column.comment:
            yield column.comment, COLUMN_COMMENT_WEIGHT
        for label in column.enum_labels:
            yield label, ENUM_LABEL_WEIGHT
