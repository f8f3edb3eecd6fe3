"""Finds the tables and columns that match keywords or a question."""

from collections import Counter
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from dbmcp.analysis.join_keys import get_cached_join_keys
from dbmcp.analysis.search.column_selection import select_columns
from dbmcp.analysis.search.index import SearchIndex, TermMatch
from dbmcp.analysis.search.join_graph import JoinGraph, format_join_paths
from dbmcp.analysis.search.table_selection import select_tables
from dbmcp.analysis.search.values import search_values
from dbmcp.analysis.search_terms import extract_content_terms, extract_question_terms, extract_terms
from dbmcp.database import Database
from dbmcp.model.catalog import Catalog, Column, TableName
from dbmcp.model.join_keys import JoinKeys
from dbmcp.model.search import SearchResult, ValueMatch
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.knowledge.index import Knowledge
lazy from dbmcp.analysis.knowledge.lookup import load_knowledge
lazy from dbmcp.analysis.knowledge.shared_notes import read_peer_catalogs
lazy from dbmcp.analysis.search.notes import SectionIndex, iter_note_texts

# Validating a sample costs a count, so a search of a larger catalog accepts samples of MAX_SAMPLE_AGE_SECONDS.
MAX_VALIDATED_TABLES = 24
MAX_SAMPLE_AGE_SECONDS = 300
MAX_VALUES = 10
MAX_VALUES_PER_COLUMN = 3

_indexes: WeakKeyDictionary[Catalog, SearchIndex] = WeakKeyDictionary()
_indexes_with_notes: WeakKeyDictionary[Knowledge, tuple[SearchIndex, SectionIndex]] = WeakKeyDictionary()


async def search_schema(database: Database, catalog: Catalog, question: str) -> SearchResult:
    """Return what `question` matches among the names, comments, notes and sampled values of the tables in `catalog`."""

    def search_with_values(values: Sequence[ValueMatch]) -> SearchResult:
        return search_tables(catalog, get_cached_join_keys(database, catalog), question, values, index)

    if database.restricted_peers:
        await read_peer_catalogs(database)
    index, section_index = await run_in_worker(lambda: _get_indexes(database, catalog))
    matches = index.match_question(question)
    word_matches = [match for match in matches if _is_content_word(match)]
    unmatched_terms = {match.term.text for match in word_matches if not match.table_scores}
    # A question that says "orders" means the table, not the value `order` in an audit log.
    sought_terms = {match.term.text for match in word_matches} - index.entire_name_terms
    # If the names explain every word, the values are not worth reading a whole large catalog.
    result = None if unmatched_terms else await run_in_worker(lambda: search_with_values(()))
    tables = result.tables if result else index.tables
    max_age = 0 if len(index.tables) <= MAX_VALIDATED_TABLES else MAX_SAMPLE_AGE_SECONDS
    found = await search_values(database, tables, question, sought_terms, unmatched_terms, max_age)
    if found.matches or result is None:
        result = await run_in_worker(lambda: search_with_values(found.matches))
    description_terms = extract_content_terms(database.description)
    described_count = sum(not description_terms.isdisjoint(match.indexed_terms) for match in word_matches)
    return result._replace(
        unread_table_count=found.unread_table_count,
        sections=section_index.find_sections(matches) if section_index else (),
        matched_word_count=sum(bool(match.indexed_terms) for match in word_matches) + described_count,
    )


def search_tables(
    catalog: Catalog,
    join_keys: JoinKeys,
    question: str,
    values: Sequence[ValueMatch] = (),
    index: SearchIndex | None = None,
) -> SearchResult:
    """Return the tables that best match `question`, given the stored `values` that it names. Reads nothing."""
    index = index or _get_index(catalog)
    matches = index.match_question(question, values)
    selected = select_tables(index, JoinGraph(index, join_keys), matches)
    tables = [index.tables[table_index] for table_index in selected.ranked]
    names = {table.name for table in tables}
    keys = [key for table in tables for key in join_keys.get_outgoing(table.name) if key.target in names]
    values = _limit_values([value for value in values if value.table in names])
    columns = select_columns(index, selected, matches, keys, [(value.table, value.column) for value in values])
    if columns:  # The joins of every table would repeat much of a long reply.
        required_names = {index.tables[table_index].name for table_index in selected.required}
        keys = [key for key in keys if {key.table, key.target} <= required_names]
    similar_tables = [
        (index.tables[table_index], [index.tables[member] for member in members])
        for table_index, members in selected.similar.items()
        if members
    ]
    return SearchResult(
        tables, columns, similar_tables, format_join_paths(catalog, keys), _list_unmatched_words(matches), values
    )


def _get_index(catalog: Catalog) -> SearchIndex:
    if catalog not in _indexes:
        _indexes[catalog] = SearchIndex(list(catalog.tables.values()))
    return _indexes[catalog]


def _get_indexes(database: Database, catalog: Catalog) -> tuple[SearchIndex, SectionIndex | None]:
    if not (database.settings.has_notes or database.description):
        return _get_index(catalog), None
    knowledge = load_knowledge(database, catalog)
    if knowledge not in _indexes_with_notes:
        section_index = SectionIndex(knowledge.sections)
        other_terms = [*section_index.postings, *extract_content_terms(database.description)]
        notes = iter_note_texts(knowledge, database.description)
        _indexes_with_notes[knowledge] = SearchIndex(list(catalog.tables.values()), notes, other_terms), section_index
    return _indexes_with_notes[knowledge]


def _is_content_word(match: TermMatch) -> bool:
    return match.term.weight == 1 and len(match.term.text) > 1 and not match.term.text.isdigit()


def _limit_values(values: Sequence[ValueMatch]) -> list[ValueMatch]:
    counts: Counter[tuple[TableName, str]] = Counter()
    limited = []
    for value in values:
        counts[value.table, value.column] += 1
        if counts[value.table, value.column] <= MAX_VALUES_PER_COLUMN:
            limited.append(value)
    return limited[:MAX_VALUES]


def _list_unmatched_words(matches: Sequence[TermMatch]) -> list[str]:
    matched_words = {
        word for match in matches if match.table_scores or match.indexed_terms for word in match.term.words
    }
    words = (word for match in matches if _is_content_word(match) for word in match.term.words)
    return [word for word in dict.fromkeys(words) if word not in matched_words]


def build_column_scorer(question: str) -> Callable[[Column], int]:
    """Return a function that counts the terms of `question` in a column's name and comment."""
    question_terms = {term.text for term in extract_question_terms(question)}

    def count_matching_terms(column: Column) -> int:
        if not question_terms:
            return 0
        return len(question_terms & {*extract_terms(column.name), *extract_terms(column.comment)})

    return count_matching_terms
