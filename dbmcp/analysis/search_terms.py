"""Converts identifiers, comments and questions to normalized search terms."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from dbmcp.identifier_tokens import remove_accents, split_identifier

# Scripts that put no space between words (or, in Korean, before a particle) are matched by pairs of characters.
UNSPACED_SCRIPT = re.compile(r"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)")
_INFLECTION_SUFFIX = re.compile(r"(?<=\w\w)(?:ies|ied|y)$|(?<=\w{3})(?:ings?|ed|es|e|(?<![su])s)$")
_DOUBLED_CONSONANT = re.compile(r"(?<=\w\w)([bdglmnprt])\1$")
_IRREGULAR_PLURALS = {
    "people": "person",
    "children": "child",
    "men": "man",
    "women": "woman",
    "ids": "id",
    "indices": "index",
}

_STOP_WORDS = frozenset(
    """a about across after all also an and any are as at be been before being between both but by can could did do does
    each either every for from had has have he her his how i if in into is it its many me more most much my no nor not
    of on one only or other our over per please s same she should so some t than that the their them then there these
    they this those to two under us was we were what when where whether which who whom whose why will with without would
    you your along among associated based belong belongs corresponding currently else etc ever here include included
    includes including just like otherwise provide related respective respectively retrieve such them there using via
    while within yet""".split()
)
# These words usually name an operation on the data, but may also name a table, so they get a low weight.
_REQUEST_WORDS = frozenset(
    """show list find give get return tell display count number total sum average mean maximum minimum max min top
    highest lowest largest smallest greatest least different distinct unique sorted sort ascending descending
    alphabetical table tables column columns latest oldest newest fewest longest shortest percentage
    bring brings brought make makes made take takes took got need want see know compare last first next past best worst
    often never still already every overall recent recently greater less fewer higher lower larger smaller biggest above
    below equal difference common rank indicate out through during since until three four five ten today
    yesterday""".split()
)
_SORT_PHRASE = re.compile(r"\b(order(ed)? by|(?:(?:a|de)scending|alphabetical|reversed?) order)\b", re.IGNORECASE)
# A UUID or a hash would be split into many letters and numbers, which match by accident.
_HEXADECIMAL_LITERAL = re.compile(r"\b[0-9a-f]{8}[0-9a-f-]{16,}\b", re.IGNORECASE)
REQUEST_WEIGHT = 0.3
# A question about money seldom contains the table's name, so these words add the terms of _MONEY_TABLES.
_MONEY_WORDS = frozenset("revenue revenues turnover sales sold earned earnings spend spends spent spending".split())
_MONEY_TABLES = "payment invoice order sale purchase transaction"
MONEY_WEIGHT = 0.8


class QuestionTerm(NamedTuple):
    """A search term of a question."""

    text: str
    weight: float  # from 0 to 1
    words: tuple[str, ...]  # the words of the question that it was derived from


@lru_cache(maxsize=20_000)
def extract_terms(text: str) -> tuple[str, ...]:
    """Return the search terms of `text`: word stems, or character pairs for scripts without spaces."""
    return tuple(term for word in _split_words(text) for term in _convert_word_to_terms(word))


def extract_content_terms(text: str) -> set[str]:
    """Return the distinct search terms of the prose `text`, without stop words."""
    return {term for word in set(_split_words(text)) - _STOP_WORDS for term in _convert_word_to_terms(word)}


def extract_question_terms(question: str) -> list[QuestionTerm]:
    """Return the distinct search terms of `question`, in order."""
    words = _split_words(_HEXADECIMAL_LITERAL.sub(" ", _SORT_PHRASE.sub(" ", question)))
    content_words = [word for word in words if word not in _STOP_WORDS] or words
    terms: dict[str, QuestionTerm] = {}
    for word in content_words:
        weight = REQUEST_WEIGHT if word in _REQUEST_WORDS else 1.0
        terms |= {text: QuestionTerm(text, weight, (word,)) for text in _convert_word_to_terms(word)}
        if UNSPACED_SCRIPT.match(word):
            for character in word:
                terms.setdefault(character, QuestionTerm(character, REQUEST_WEIGHT, (word,)))
    if money_words := tuple(word for word in words if word in _MONEY_WORDS):
        for text in extract_terms(_MONEY_TABLES):
            terms.setdefault(text, QuestionTerm(text, MONEY_WEIGHT, money_words))
    return list(terms.values())


def join_adjacent_words(question: str) -> dict[str, tuple[str, ...]]:
    """Return each pair of adjacent words by the stem of its concatenation, so that `line items` matches `lineitem`."""
    return {_stem_word(first + second): (first, second) for first, second in pairwise(_split_words(question))}


def _split_words(text: str) -> list[str]:
    if text.isascii():
        return split_identifier(text)
    unaccented = unicodedata.normalize("NFC", remove_accents(text, "NFKD"))
    return split_identifier(UNSPACED_SCRIPT.sub(r" \1 ", unaccented))


def _convert_word_to_terms(word: str) -> list[str]:
    if not UNSPACED_SCRIPT.match(word):
        return [_stem_word(word)]
    bigrams = ["".join(pair) for pair in pairwise(word)]
    return bigrams or [word]


def _stem_word(word: str) -> str:
    """Strip English suffixes. Inflected words of other languages are matched by common prefix in SearchIndex."""
    if word in _IRREGULAR_PLURALS:
        return _stem_word(_IRREGULAR_PLURALS[word])
    # `city` and `cities` both become `citi`. Other suffixes are removed.
    stem = _INFLECTION_SUFFIX.sub(lambda suffix: "i" if suffix[0] in ("ies", "ied", "y") else "", word)
    return _DOUBLED_CONSONANT.sub(r"\1", stem)
