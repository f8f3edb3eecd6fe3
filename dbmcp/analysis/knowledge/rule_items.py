"""Parses the text of one list item as a rule, and recognizes a misspelt key."""

import re
from difflib import SequenceMatcher
from typing import NamedTuple

from dbmcp.model.knowledge import Location, Rule, RuleKey

MIN_KEY_SIMILARITY = 0.8

# `key:`, `**key:**` or `**key**:`, with any emphasis or in a code span.
_KEY = re.compile(
    r"(?P<mark>\*{0,3}|_{1,2}|`)(?P<key>[A-Za-z][A-Za-z_\\ -]{0,20}?)(?:(?P=mark) ?[:：]|[:：](?P=mark))\s*"
)
_CODE_SPAN = re.compile(r"(?<!`)(`{1,3})(?!`)(?P<code>.+?)(?<!`)\1(?!`)")
_SPAN_SEPARATOR = re.compile(r"\s*(?:,\s*(?:and\s*)?|and\s*|\s)(?=`)", re.IGNORECASE)
# After a code span, this continues an expression in which only a name is in backticks: `kind` <> 'test'.
_SQL_CONTINUATION = re.compile(
    r"\s*(?:[<>=!+*/%|]|[.-]\s?[`\d]|\.\w|(?:IS|IN|NOT|I?LIKE|BETWEEN|AND|OR)\b"
    r"|(?i:is (?:not )?(?:null|true|false)|(?:not )?(?:in ?\(|i?like ')|between [\d']"
    r"|or `|(?:and|or) .*(?:[<>=]|null)))"
)
# Three words in a row that are not SQL keywords: "always exclude test orders".
_SENTENCE = re.compile(r"(?:\b(?!(?:and|or|not|is|in|null|true|false|like|between)\b)[^\W\d]+\b ?){3}", re.IGNORECASE)
_TYPOGRAPHIC_QUOTES = str.maketrans("‘’“”", "''\"\"")
_KEYS_BY_LETTERS = {key.replace("_", ""): key for key in RuleKey}
# These are reported only before a code span, because they also start ordinary prose.
_KEYS_BY_SYNONYM = {
    "where": RuleKey.FILTER,
    "condition": RuleKey.FILTER,
    "references": RuleKey.JOINS,
    "time": RuleKey.TIME_COLUMN,
    "datecolumn": RuleKey.TIME_COLUMN,
}


class KeyedItem(NamedTuple):
    """A list item of the form `key: value`."""

    key_text: str
    value_text: str

    @property
    def key(self) -> RuleKey | None:
        """The rule key that `key_text` spells, in any letter case and with any separator."""
        return _KEYS_BY_LETTERS.get(_keep_letters(self.key_text))


def is_sentence(text: str) -> bool:
    """Return whether `text` is prose, and neither SQL nor a name."""
    return not re.search(r"""[`=<>("'‘]""", text) and bool(_SENTENCE.search(text))


def split_keyed_item(text: str) -> KeyedItem | None:
    """Return the key and the value of the Markdown `text`, or None if it does not start with `key:`."""
    text = " ".join(line.strip() for line in text.strip().split("\n"))
    match = _KEY.match(text)
    if not match and (span := _CODE_SPAN.fullmatch(text)):  # the entire item is in backticks
        text = span["code"]
        match = _KEY.match(text)
    return KeyedItem(match["key"], text[match.end() :]) if match else None


def find_intended_key(item: KeyedItem) -> RuleKey | None:
    """Return the rule key that `item.key_text` is a misspelling of, or None if the item is ordinary prose."""
    letters = _keep_letters(item.key_text)
    is_code = bool(_CODE_SPAN.fullmatch(item.value_text))
    if is_code and letters in _KEYS_BY_SYNONYM:
        return _KEYS_BY_SYNONYM[letters]
    for key_letters, key in _KEYS_BY_LETTERS.items():
        similarity = SequenceMatcher(None, letters, key_letters).ratio()
        is_anagram = sorted(letters) == sorted(key_letters)
        if (is_anagram or similarity >= MIN_KEY_SIMILARITY) and (is_code or letters[0] == key_letters[0]):
            return key
    return None


def parse_rule(key: RuleKey, value_text: str, location: Location) -> Rule:
    """Return the rule whose value is the Markdown `value_text`: code spans and an optional comment, or plain text."""
    is_expression = key in (RuleKey.FILTER, RuleKey.VALUE)
    # Prose may precede a name ("use `orders`"), but may negate an expression ("exclude `kind = 'test'`").
    prefix = None if is_expression else re.match(r"[\w ]+ (?=`)", value_text)
    position = prefix.end() if prefix else 0
    codes = []
    while span := _CODE_SPAN.match(value_text, position):
        codes.append(span["code"].strip())
        separator = _SPAN_SEPARATOR.match(value_text, span.end())
        position = separator.end() if separator else span.end()
    remainder = value_text[position:]
    if not codes or _SQL_CONTINUATION.match(remainder):
        value = _remove_markup(value_text)
        return Rule(key, re.sub(r",? and ", ", ", value) if key in (RuleKey.PER, RuleKey.JOINS) else value, location)
    if key is RuleKey.FILTER and len(codes) > 1:
        value = " AND ".join(f"({code})" for code in codes)
    else:
        value = ", ".join(codes)
    return Rule(key, value.removesuffix(";"), location, remainder.lstrip(" .,;:—–-。"))


def _remove_markup(text: str) -> str:
    text = _CODE_SPAN.sub(r"\g<code>", re.sub(r"\\([_*<>|])", r"\1", text))
    if "'" not in text:
        text = text.translate(_TYPOGRAPHIC_QUOTES)
    return text.rstrip(" .;。")


def _keep_letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())
