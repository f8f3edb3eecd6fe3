"""Finds names in free text, and in the SQL expressions of a catalog."""

import re
from collections.abc import Collection, Iterable, Iterator

_WORD_CHARACTERS = re.compile(r"\w*")
_MAX_WORD_CHARACTERS = 130
_ESCAPED_CHARACTERS = re.compile(r"""\W*["'`\\\x00-\x1f\U00010000-\U0010ffff]\W*""")


class NameMatcher:
    """Finds names case-insensitively, also as a part of a generated name such as `users_secret_check`."""

    def __init__(self, names: Iterable[str], allowed_names: Collection[str] = ()) -> None:
        """`allowed_names` has the longer names, in lower case, that contain one of `names` but are not restricted."""
        self._pattern = re.compile(rf"(?<![^\W_])(?:{_build_alternation_pattern(names)})(?![^\W_])", re.IGNORECASE)
        self._allowed_names = allowed_names

    def has_match_in(self, text: str) -> bool:
        """Return whether `text` contains one of the names, other than within an allowed name."""
        return any(self._iter_match_spans(text))

    def redact_names(self, text: str) -> str:
        """Return `text` with `(hidden)` in place of each match that `has_match_in` would find."""
        parts = []
        position = 0
        for start, end in self._iter_match_spans(text):
            if start >= position:  # two names in one word have the same span
                parts += [text[position:start], "(hidden)"]
            position = end
        return "".join(parts) + text[position:]

    def _iter_match_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end index of each match, extended to word boundaries."""
        for match in self._pattern.finditer(text):
            preceding_text = text[max(0, match.start() - _MAX_WORD_CHARACTERS) : match.start()]
            start = match.start() - len(_get_word_at(preceding_text[::-1], 0))  # reversed, to scan backward
            end = match.end() + len(_get_word_at(text, match.end()))
            if (start, end) == match.span() or text[start:end].lower() not in self._allowed_names:
                yield start, end


def may_reference_columns(expression_sql: str, columns: Iterable[str]) -> bool:
    """Return whether `expression_sql` may use one of `columns`. The type in `::name` and `name(…)` do not count."""
    # Engines escape these characters in different ways, so such a name is recognized by its longest plain part.
    columns = [max(_ESCAPED_CHARACTERS.split(name), key=len) for name in columns]
    if expression_sql and "" in columns:
        return True
    pattern = rf"(?<!\w)(?<!::)(?:{_build_alternation_pattern(columns)})(?![\w(])"
    return bool(re.search(pattern, expression_sql, re.IGNORECASE))


def _build_alternation_pattern(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True))) or "(?!)"


def _get_word_at(text: str, position: int) -> str:
    match = _WORD_CHARACTERS.match(text, position)
    return match[0] if match else ""
