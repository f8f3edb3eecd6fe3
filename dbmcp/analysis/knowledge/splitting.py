"""Splits a section that no reply can hold into parts, each of which is searched and served like a term."""

import re
from dataclasses import replace

from dbmcp.model.knowledge import Section
from dbmcp.render.text import TRUNCATION_MARKER, get_utf8_length

MAX_FIRST_PART_LENGTH = 1_000

# Whole paragraphs or list items if possible, else whole lines, sentences or words.
_PART = re.compile(
    r".{200,600}?\n(?=\n|[-*+|] )|.{1,600}(?:\n|\Z)|.{1,600}(?:[.!?] |。)|.{1,600}\s|.{1,600}",
    re.DOTALL,
)


def split_long_section(section: Section, max_bytes: int) -> list[Section]:
    """Return `section` with the start of its text, and then the other parts. Return only `section` if it fits.

    A section with a table or rules is not split, because all of it applies wherever it is served.
    """
    if section.table or section.rules or get_utf8_length(section.text) <= max_bytes:
        return [section]
    split_index = max(match.end() for match in _PART.finditer(section.text) if match.end() <= MAX_FIRST_PART_LENGTH)
    first_text = section.text[:split_index].strip()
    other_texts = list(filter(None, map(str.strip, _PART.findall(section.text, split_index))))
    if not other_texts:
        return [section]
    heading = f"## {section.subject}\n" if section.subject else ""
    first_part = replace(section, text=first_text, source=heading + first_text + TRUNCATION_MARKER)
    subject = f"{section.subject} …".lstrip()
    other_parts = (
        Section(subject, section.location, text, is_reviewed=section.is_reviewed, parent=first_part)
        for text in other_texts
    )
    return [first_part, *other_parts]
