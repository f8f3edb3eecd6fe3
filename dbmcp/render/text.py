"""Helpers that measure, truncate and format reply text."""

import unicodedata
from collections.abc import Iterable

TRUNCATION_MARKER = "\n[cut at the reply limit]"


def get_utf8_length(text: str) -> int:
    """Return the size of `text` in UTF-8 bytes. A lone surrogate counts as one byte."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def get_display_width(text: str) -> int:
    """Return the width of `text` in Latin characters. A Chinese character counts as two."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def truncate_to_bytes(text: str, max_bytes: int) -> str:
    """Return `text` if it fits in `max_bytes`, else a prefix followed by TRUNCATION_MARKER."""
    if get_utf8_length(text) <= max_bytes:
        return text
    prefix = text.encode(errors="replace")[: max(0, max_bytes - len(TRUNCATION_MARKER))]
    return prefix.decode(errors="ignore") + TRUNCATION_MARKER


def count_fitting_texts(texts: Iterable[str], max_bytes: int, separator: str = "\n") -> int:
    """Return how many of the leading `texts` fit in `max_bytes`, counting one `separator` for each."""
    fitting_count = 0
    remaining_bytes = max_bytes
    for text in texts:
        remaining_bytes -= get_utf8_length(text) + len(separator)
        if remaining_bytes < 0:
            break
        fitting_count += 1
    return fitting_count


def truncate_to_length(text: str, max_length: int) -> str:
    """Return `text`, or its first `max_length` characters followed by `…`."""
    return text if len(text) <= max_length else text[:max_length] + "…"


def collapse_whitespace(text: str) -> str:
    """Return `text` stripped, with each run of whitespace replaced by one space."""
    return " ".join(text.split())


def format_error_summary(message: str) -> str:
    """Return the start of an error message, for a note on one table or column."""
    return truncate_to_length(collapse_whitespace(message.partition("\n")[0]), 200)


def format_count(number: int, singular_noun: str) -> str:
    """Return `1 row` or `2 rows`."""
    return f"{number} {singular_noun}" if number == 1 else f"{number} {singular_noun}s"


def format_notes(notes: list[str]) -> list[str]:
    """Return one `note: ...` line for each of `notes`."""
    return [f"note: {collapse_whitespace(note)}" for note in notes]


def append_notes(text: str, notes: list[str], max_bytes: int) -> str:
    """Return `text` and a line for each of `notes`, within `max_bytes`, of which the notes take at most half."""
    suffix = truncate_to_bytes("".join(f"\n{line}" for line in format_notes(notes)), max_bytes // 2)
    return truncate_to_bytes(text, max_bytes - get_utf8_length(suffix)) + suffix
