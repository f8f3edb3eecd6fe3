"""The stored format of an entry (memory file 1). It is documented in docs/tools/remember.md.

Every line starts with text that dbmcp chose, or with validated SQL, so no argument can start a heading, a list item or
a code fence, whether the entry is read as memory or has been moved into the notes.
"""

import re
import unicodedata
from datetime import date
from typing import NamedTuple

from dbmcp.model.knowledge import Section

MAX_CALLER_CHARACTERS = 60

_ATTRIBUTION = re.compile(
    r'^Remembered on \d{4}-\d\d-\d\d by "[^"\n]*"(?: as (?P<scope>[\w.-]+))?(?: for (?P<database>[^:\n]+))?: ',
    re.MULTILINE,
)
_ATTRIBUTION_START = re.compile(r"remembered\W+on(?=\W+\d{4})", re.IGNORECASE)
# A Markdown viewer would show these tags as structure, or would hide the text after them.
_STRUCTURAL_HTML = re.compile(r"<(?=!--|/?(?:h[1-6r]|br|p|div|pre|[uo]l|li|details|script|style)\b)", re.IGNORECASE)
_JOINERS = "\u200c\u200d"  # invisible, but a part of Persian and Indic spelling


class MemoryEntry(NamedTuple):
    """What one call of `remember` stores. Each field is a single line."""

    subject: str
    note: str
    sql: str
    database_name: str  # empty if it applies to every database that reads the file
    scope: str = ""  # the `Database.scope` of its author, to which alone it is served

    def format_markdown(self, day: date, caller: str) -> str:
        """Return the entry as Markdown that ends with a line break."""
        caller = sanitize_line(re.sub(r"[^\w .@/-]", " ", caller[:MAX_CALLER_CHARACTERS])) or "unknown"
        scope = f" as {self.scope}" if self.scope else ""
        database = f" for {self.database_name}" if self.database_name else ""
        example = f"```sql\n{self.sql}\n```\n" if self.sql else ""
        return f'## {self.subject}\nRemembered on {day} by "{caller}"{scope}{database}: {self.note}\n{example}'

    def is_repeated_in(self, section: Section) -> bool:
        """Return whether `section` has this subject, note and SQL, whatever its date and caller."""
        if _normalize_text(section.subject) != _normalize_text(self.subject):
            return False
        lines = remove_attributions(section.text).split("\n")
        has_sql = not self.sql or _normalize_text(self.sql) in (_normalize_text(item.sql) for item in section.examples)
        has_note = _normalize_text(self.note) in map(_normalize_text, lines)
        return has_note and has_sql and is_section_visible(section, self.database_name, self.scope)


def is_section_visible(section: Section, database_name: str, scope: str) -> bool:
    """Return False for an unreviewed entry of another database, or of another scope, whose values it may quote."""
    matches = [] if section.is_reviewed else list(_ATTRIBUTION.finditer(section.text))
    if not matches:
        return True
    is_for_database = (matches[0]["database"] or database_name).lower() == database_name.lower()
    return is_for_database and all((match["scope"] or "") == scope for match in matches)


def is_remembered_entry(section: Section) -> bool:
    """Return whether `remember` wrote `section` for one database or scope, and it is still in the memory file."""
    match = None if section.is_reviewed else _ATTRIBUTION.match(section.text)
    return bool(match and (match["database"] or match["scope"]))


def remove_attributions(text: str) -> str:
    """Return `text` without the date, the caller, the scope and the database of each entry."""
    return _ATTRIBUTION.sub("", text)


def sanitize_line(text: str) -> str:
    """Return `text` on one line, without control characters, structural HTML or an attribution of its own."""
    characters = (
        character
        for character in " ".join(text.split())
        if character in _JOINERS or unicodedata.category(character) not in ("Cc", "Cf", "Cs")
    )
    line = " ".join("".join(characters).split())
    return _STRUCTURAL_HTML.sub("&lt;", _ATTRIBUTION_START.sub("(quoted)", line))


def _normalize_text(text: str) -> str:
    return " ".join(text.replace("`", "").casefold().split()).strip("_").rstrip(".。;")
