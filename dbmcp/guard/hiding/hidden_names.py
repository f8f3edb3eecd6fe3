"""Finds the names of hidden tables and columns in prose, Markdown and SQL that people wrote."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate

from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Catalog, Table, TableName

# Thai, Lao, kana, Han and Hangul: a name in these scripts, or next to them, has no word boundary.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# A word, or any other character. Underscores, spaces, quotes and markup only separate tokens, so that
# `tax_id`, `tax\_id`, `"Tax ID"` and `**tax_id**` are equal.
_TOKEN = re.compile(rf"""[^\W_{_UNSPACED}]+|[^\s_\\*"`\[\]\-\u2010]""")

type Phrase = tuple[str, ...]


class HiddenNameFinder:
    """Matches hidden names by whole words. A name that a visible object shares is matched only with its table."""

    def __init__(self, hidden: HiddenObjects) -> None:
        self._visible: set[Phrase] = set()
        self._hidden: set[Phrase] = set()
        self._case_sensitive_words: set[str] = set()
        self._tables_by_shared_name: dict[Phrase, list[TableName]] = defaultdict(list)
        visible_tables = [table for table in hidden.catalog.tables.values() if table.name not in hidden.tables]
        visible_table_names = {_tokenize(table.name.name) for table in visible_tables}
        self._visible |= visible_table_names
        for table in visible_tables:
            self._visible.add(_tokenize(f"{table.name.schema}.{table.name.name}"))
            for column in hidden.get_visible_columns(table):
                self._visible |= {_tokenize(column.name), _tokenize(f"{table.name.name}.{column.name}")}
        for table in hidden.catalog.tables.values():
            if table.name in hidden.tables:
                self._add_hidden_table(table, hidden.catalog, visible_table_names)
            elif table.name in hidden.hidden_columns:
                self._add_hidden_columns(table, hidden)
        self._lengths_by_first_token: dict[str, set[int]] = defaultdict(set)
        for phrase in filter(None, (*self._hidden, *self._tables_by_shared_name)):
            self._lengths_by_first_token[phrase[0]].add(len(phrase))
        self._max_visible_length = max(map(len, self._visible), default=0)
        self._respellings = _RespellingFinder(hidden, self._visible)

    def has_match_in(self, text: str, tables: Collection[Table] = ()) -> bool:
        """Return whether `text`, which is about the visible `tables`, names a hidden table or column."""
        tokens = _tokenize(text)
        for start, end in self._iter_candidate_spans(tokens):
            phrase = tokens[start:end]
            if phrase in self._hidden:
                # A hidden table may have the name of a column of `tables`.
                is_hidden = not any(_tokenize(column.name) == phrase for table in tables for column in table.columns)
            else:
                is_hidden = any(
                    any(table.name == name for table in tables) or set(_tokenize(name.name)) <= set(tokens)
                    for name in self._tables_by_shared_name.get(phrase, ())
                )
            if is_hidden and not self._is_within_visible_name(tokens, start, end):
                return True
        if self._case_sensitive_words and not self._case_sensitive_words.isdisjoint(re.findall(r"\w+", text)):
            return True
        return self._respellings.has_match_in(tokens, tables)

    def _add_hidden_table(self, table: Table, catalog: Catalog, visible_table_names: Collection[Phrase]) -> None:
        for name in (table.name, *table.partitions):
            phrase = _tokenize(name.name)
            # Without its schema, a shared name means the table that the search path finds.
            is_qualified = phrase in visible_table_names and _tokenize(catalog.format_table_name(name)) != phrase
            self._hidden.add(_tokenize(f"{name.schema}.{name.name}") if is_qualified else phrase)
        # A column with a one-word name, such as `amount`, cannot be distinguished from the word.
        column_names = (_tokenize(column.name) for column in table.columns if "_" in column.name.strip("_"))
        self._hidden.update(phrase for phrase in column_names if phrase not in self._visible)
        # Only its letter case distinguishes a column `DateTime` from the function `datetime`.
        self._case_sensitive_words.update(
            column.name
            for column in table.columns
            if "_" not in column.name
            and len(split_identifier(column.name)) > 1
            and _tokenize(column.name) not in self._visible
        )

    def _add_hidden_columns(self, table: Table, hidden: HiddenObjects) -> None:
        for column in table.columns:
            if not hidden.is_hidden_column(table, column.name):
                continue
            if (phrase := _tokenize(column.name)) in self._visible:
                self._tables_by_shared_name[phrase].append(table.name)
                self._hidden.add(_tokenize(f"{table.name.schema}.{table.name.name}.{column.name}"))
            else:
                self._hidden.add(phrase)

    def _iter_candidate_spans(self, tokens: Phrase) -> Iterator[tuple[int, int]]:
        for start, token in enumerate(tokens):
            for length in self._lengths_by_first_token.get(token, ()):
                yield start, min(start + length, len(tokens))

    def _is_within_visible_name(self, tokens: Phrase, start: int, end: int) -> bool:
        """Return whether the span is a part of a longer visible name, as `email` is of `email_verified`."""
        return any(
            tokens[outer_start:outer_end] in self._visible
            for outer_start in range(max(0, end - self._max_visible_length), start + 1)
            for outer_end in range(end, min(len(tokens), outer_start + self._max_visible_length) + 1)
            if (outer_start, outer_end) != (start, end)
        )


class _RespellingFinder:
    """Matches the names that `hide` selects by their key, which has no separators: `taxId` matches `tax id`.

    It is a separate pass, so that a respelled visible name never exempts a hidden name as written: a visible
    `EmailSent` must not exempt `email` in "email sent to us".
    """

    def __init__(self, hidden: HiddenObjects, visible: Collection[Phrase]) -> None:
        self._visible_keys = set(map("".join, visible))
        self._max_visible_length = max(map(len, self._visible_keys), default=0)
        self._hidden_keys = {_build_key(name.name) for name in hidden.tables} - self._visible_keys
        self._tables_by_shared_key: dict[str, list[TableName]] = defaultdict(list)
        table_keys = set()
        for table in hidden.catalog.tables.values():
            if table.name in hidden.tables or table.name not in hidden.hidden_columns:
                continue
            table_keys.add(_build_key(table.name.name))
            names = (column.name for column in table.columns if hidden.is_hidden_column(table, column.name))
            for key in map(_build_key, names):
                if key in self._visible_keys:
                    self._tables_by_shared_key[key].append(table.name)
                else:
                    self._hidden_keys.add(key)
        keys = (*self._hidden_keys, *self._tables_by_shared_key, *table_keys)
        self._key_prefixes = {prefix for key in keys for prefix in accumulate(key)}

    def has_match_in(self, tokens: Phrase, tables: Collection[Table]) -> bool:
        """Return whether consecutive `tokens` spell a hidden name. The text is about the visible `tables`."""
        spans = list(self._iter_prefix_spans(tokens))
        named_keys = {key for key, _, _ in spans}
        subject_names = {table.name for table in tables}
        for key, start, end in spans:
            is_hidden = key in self._hidden_keys or any(
                name in subject_names or _build_key(name.name) in named_keys
                for name in self._tables_by_shared_key.get(key, ())
            )
            if is_hidden and not self._is_within_visible_key(tokens, start, end):
                return True
        return False

    def _iter_prefix_spans(self, tokens: Phrase) -> Iterator[tuple[str, int, int]]:
        """Yield the text, start and end of each run of `tokens` that is a prefix of a key."""
        for start, key in enumerate(tokens):
            end = start + 1
            while key in self._key_prefixes:
                yield key, start, end
                if end == len(tokens):
                    break
                key, end = key + tokens[end], end + 1

    def _is_within_visible_key(self, tokens: Phrase, start: int, end: int) -> bool:
        """Return whether the span is a part of a longer visible name, as `postal code` is of `BillingPostalCode`."""
        for outer_start in range(max(0, end - self._max_visible_length), start + 1):
            keys = accumulate(tokens[outer_start : outer_start + self._max_visible_length])
            for outer_end, key in enumerate(keys, outer_start + 1):
                if outer_end >= end and (outer_start, outer_end) != (start, end) and key in self._visible_keys:
                    return True
        return False


def _build_key(name: str) -> str:
    return "".join(_tokenize(name))


def _tokenize(text: str) -> Phrase:
    return tuple(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()))
