"""The result of a schema search."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.knowledge import Section


class ValueMatch(NamedTuple):
    """A stored value that the question names."""

    table: TableName
    column: str
    value: str
    terms: frozenset[str]  # the search terms that it shares with the question


class SearchResult(NamedTuple):
    """The tables that match a question, and what a reply says about them."""

    tables: Sequence[Table]  # best match first
    columns: Mapping[TableName, Sequence[Column]]  # those to show; empty if the reply shows all
    similar_tables: Sequence[tuple[Table, Sequence[Table]]]  # one of `tables`, and the others of its family
    join_paths: Sequence[str]
    unmatched_words: Sequence[str]
    values: Sequence[ValueMatch] = ()
    unread_table_count: int = 0  # the tables whose values a later call will search
    sections: Sequence[Section] = ()  # of the notes, best match first
    matched_word_count: int = 0  # ranks databases; a word in the database's description counts twice
