"""Escapes text from a database, so that it cannot be mistaken for a line that dbmcp wrote, such as a note."""

import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# Spaces and invisible characters may come first. A quote, a comma or a bar shows that the line is data.
_REPLY_LINE = re.compile(
    r"""[^\w"`,|]*(?:(?:note|refused|sql|statement\ \d+|total|change|joins)\s*:
    |(?:first\ |saved\ )?\d+\ rows?\b|committed\.|dry\ run,|cut\ at\ the\ reply)""",
    re.IGNORECASE | re.VERBOSE,
)


def escape_control_characters(text: str) -> str:
    """Return `text` on one line, with control characters and line separators as backslash escapes."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def resembles_reply_line(line: str) -> bool:
    """Return whether `line` starts like a line that dbmcp writes, such as `note:` or `3 rows`."""
    return _REPLY_LINE.match(line) is not None


def escape_database_message(message: str) -> str:
    """Return an error message on one line. It may quote a stored value, or be any text that a trigger raised."""
    line = escape_control_characters(message)
    return f"The database says: {line}" if resembles_reply_line(line) else line
