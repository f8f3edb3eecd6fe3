"""Removes comments and quoted text from SQL, so that a regular expression matches only its syntax."""

import re

_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL)


def strip_quoted_text_and_comments(sql: str) -> str:
    """Return `sql` with comments removed and quoted text emptied: `a = 'x' -- b` becomes `a = ''`."""

    def replace_match(match: re.Match[str]) -> str:
        first_character = match[0][0]
        is_quote = first_character in "'\"`"
        return first_character * 2 if is_quote else " "

    return _QUOTED_OR_COMMENT.sub(replace_match, sql.replace("```", " "))


def blank_quotes_and_comments(sql: str) -> str:
    """Return `sql` with each character of a comment or quoted text replaced by `?`, which preserves offsets."""
    return _QUOTED_OR_COMMENT.sub(lambda match: "?" * len(match[0]), sql.replace("```", "   "))
