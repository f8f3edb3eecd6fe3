"""Splits identifiers into words, and matches terms against whole words."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import Literal

_WORD_BOUNDARY = re.compile(
    r"(?<=[a-zß-ÿа-яα-ω])(?=[A-ZÀ-ÞА-ЯΑ-Ω])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
)
# \w does not match the vowel signs of Indic and South-East Asian scripts, and combining accents.
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0970-\u109f\u1780-\u17d3])+")
_MAX_TERM_WORDS = 4
_MAX_CACHED_NAMES = 256  # many tests run on one name in succession
_ACCENT = re.compile(r"[\u0300-\u036f]")


def split_identifier(name: str) -> list[str]:
    """Return the lower-case words of `name`: `billingZIPCode2` and `billing_zip_code_2` give billing, zip, code, 2."""
    return _WORD.findall(_WORD_BOUNDARY.sub(" ", name).casefold())


def has_word(name: str, *terms: str) -> bool:
    """Return whether `name` has one of the lower-case `terms`, or its plural in -s, as whole words.

    `fee` is in `lateFees` but not in `coffee`. The term `unit price` is in `UnitPrice` and in `unitprice`.
    A term has at most _MAX_TERM_WORDS words.
    """
    return not _list_spellings(terms).isdisjoint(_list_phrases(name))


def ends_with_word(name: str, *terms: str) -> bool:
    """Return whether `name` ends in one of `terms`, matched as in `has_word`.

    `rate` matches `hourly_rate`, but not `rate_code` or `corporate`.
    """
    return not _list_spellings(terms).isdisjoint(_list_final_phrases(name))


def remove_accents(text: str, form: Literal["NFD", "NFKD"] = "NFD") -> str:
    """Return `text` in the decomposed normalization `form`, without combining accents: `señor` becomes `senor`."""
    return _ACCENT.sub("", unicodedata.normalize(form, text))


@cache
def _list_spellings(terms: tuple[str, ...]) -> frozenset[str]:
    singulars = {spelling for term in terms for spelling in (term, term.replace(" ", ""))}
    return frozenset(singular + suffix for singular in singulars for suffix in ("", "s"))


@lru_cache(_MAX_CACHED_NAMES)
def _list_phrases(name: str) -> tuple[str, ...]:
    words = split_identifier(name)
    lengths = range(1, _MAX_TERM_WORDS + 1)
    return tuple(" ".join(words[start : start + length]) for start in range(len(words)) for length in lengths)


@lru_cache(_MAX_CACHED_NAMES)
def _list_final_phrases(name: str) -> tuple[str, ...]:
    words = split_identifier(name)
    return tuple(" ".join(words[-length:]) for length in range(1, _MAX_TERM_WORDS + 1))
