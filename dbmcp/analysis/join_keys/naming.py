"""Parses table and column names by the conventions for naming keys."""

import re
from functools import lru_cache
from typing import NamedTuple

from dbmcp.analysis.column_semantics.identifiers import NATURAL_KEY_SUFFIXES, SURROGATE_KEY_SUFFIXES
from dbmcp.identifier_tokens import split_identifier

type Words = tuple[str, ...]

_KEY_SUFFIXES = SURROGATE_KEY_SUFFIXES | NATURAL_KEY_SUFFIXES
_KEY_PREFIXES = frozenset({"id", "fk", "cod"})
_ATTACHED_SUFFIX = re.compile(r"(.{3,}?)(id|key|code|number)")
_PLURAL_ENDING = re.compile(r"(?<=..)(?:ies|ie|(?<![aeou])y)$|(?:(?<=ss|[cs]h|us)|(?<=[xz]))es?$|(?<=.[^su])s$")
_IRREGULAR_PLURALS = {"people": "person", "children": "child", "men": "man", "menus": "menu", "quizzes": "quiz"}


class ColumnName(NamedTuple):
    """A column's name as a reference: `BillingAddressID` has the stem (billing, address) and the suffix `id`."""

    stem: Words
    suffix: str  # empty if the name has none
    compact: str  # all its words, concatenated: `userid` for `user_id`, `UserID` and `userid`
    is_plural: bool = False  # as `posts` is, which counts rows and references none


@lru_cache(maxsize=50_000)
def parse_words(name: str) -> Words:
    """Return the words of `name`, each in a form that its singular and its plural share."""
    is_snake_case = name.isascii() and name.islower() and name.replace("_", "").isalpha()
    words = name.split("_") if is_snake_case else split_identifier(name)
    return tuple(_normalize_word(word) for word in words if word)


@lru_cache(maxsize=50_000)
def parse_column_name(name: str) -> ColumnName:
    """Return the stem and the key suffix of `name`: `user_id`, `userid`, `id_user` and `user_id2` all have `user`."""
    words = parse_words(name)
    compact = "".join(words)
    if len(words) > 1 and words[-1].isdigit():
        words = words[:-1]
    last_word = words[-1] if words else ""
    # `user_ids` is a list of keys.
    is_plural = name[-1:] in "sS" and not last_word.endswith("s") and last_word not in _INVARIANT_NOUNS
    if is_plural:
        return ColumnName(words, "", compact, is_plural=True)
    if last_word in _KEY_SUFFIXES:
        stem, suffix = words[:-1], last_word
    elif len(words) > 1 and words[0] in _KEY_PREFIXES:
        stem, suffix = words[1:], "id"
    elif match := _ATTACHED_SUFFIX.fullmatch(last_word):
        stem, suffix = (*words[:-1], _normalize_word(match[1])), match[2]
    else:
        stem, suffix = words, ""
    if len(stem) > 1 and stem[-1].isdigit():
        stem = stem[:-1]
    return ColumnName(stem, suffix, compact)


def parse_word_set(text: str) -> frozenset[str]:
    """Return the space-separated words of `text`, in the form that `parse_words` gives."""
    return frozenset(map(_normalize_word, text.split()))


@lru_cache(maxsize=20_000)
def _normalize_word(word: str) -> str:
    """`category` and `categories` become `categori`; `status` and `statuses` become `status`."""
    word = _IRREGULAR_PLURALS.get(word, word)
    return _PLURAL_ENDING.sub(lambda ending: "i" if ending[0][0] in "iy" else "", word)


_INVARIANT_NOUNS = parse_word_set("series species news alias")
