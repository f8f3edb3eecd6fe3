"""Finds the sections that are served with every schema, because they are about no table, column or term."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from dbmcp.analysis.knowledge.subjects import get_enclosing_table, has_generic_heading, introduces_conventions
from dbmcp.config.settings import Settings
from dbmcp.model.knowledge import Section
from dbmcp.render.text import get_utf8_length

MAX_EXCERPT_BYTES = 2_000  # of general text that exceeds `max_bytes`; a search finds the rest


def list_general_sections(sections: Sequence[Section], settings: Settings) -> list[Section]:
    """Return the general sections of all files, or only the first ones if no reply can hold them all."""
    sections_by_path: dict[Path, list[Section]] = defaultdict(list)
    for section in sections:
        sections_by_path[section.location.path].append(section)
    general_sections: list[Section] = []
    for path, file_sections in sections_by_path.items():
        is_named_file = path in settings.notes  # false for a file that was found in a directory
        if is_named_file and _is_plain_document(file_sections, settings.max_bytes):
            general_sections += (section for section in file_sections if not section.table)
        else:
            general_sections += _iter_general_sections(file_sections, is_named_file)
    # The memory has a limit of its own, so that an agent's entries cannot displace the notes.
    reviewed = [section for section in general_sections if section.is_reviewed]
    unreviewed = [section for section in general_sections if not section.is_reviewed]
    return _limit_sections(reviewed, settings.max_bytes) + _limit_sections(unreviewed, MAX_EXCERPT_BYTES)


def _limit_sections(sections: list[Section], max_bytes: int) -> list[Section]:
    """Return `sections` if they fit in `max_bytes`, else the first ones."""
    end_offsets = list(accumulate(map(_measure_bytes, sections)))
    if not sections or end_offsets[-1] <= max_bytes:
        return sections
    return sections[: max(1, sum(offset <= MAX_EXCERPT_BYTES for offset in end_offsets))]


def _is_plain_document(sections: Sequence[Section], max_bytes: int) -> bool:
    """Return whether one reply can hold the file, and it does not use the format. Its headings may be mere titles."""
    # Below a heading that names no table, an item such as `- Joins: by user id` is no evidence of the format.
    has_rules = any(
        section.is_metric or (section.rules and (section.table or get_enclosing_table(section))) for section in sections
    )
    is_reviewed = all(section.is_reviewed for section in sections)
    return is_reviewed and not has_rules and sum(map(_measure_bytes, sections)) <= max_bytes


def _iter_general_sections(sections: Sequence[Section], is_named_file: bool) -> Iterator[Section]:
    """Yield the general sections of one file."""
    # A heading above the level of every table and metric structures the document, in any language.
    subject_depth = min((_get_depth(section) for section in sections if section.table or section.rules), default=0)
    roots = [section for section in sections if section.subject and not section.parent]
    if len(roots) == 1 and any(section.parent is roots[0] for section in sections):  # a title
        subject_depth = max(subject_depth, 1)
    general: set[Section | None] = {None}
    for section in sections:
        if section.table or section.rules or section.parent not in general:
            continue
        is_outer_heading = is_named_file and _get_depth(section) < subject_depth
        is_convention = section.parent and introduces_conventions(section.parent)
        if is_outer_heading or is_convention or has_generic_heading(section):
            general.add(section)
            if section.has_content or introduces_conventions(section):
                yield section


def _get_depth(section: Section) -> int:
    """Return the number of headings that enclose `section`."""
    return _get_depth(section.parent) + 1 if section.parent else 0


def _measure_bytes(section: Section) -> int:
    return get_utf8_length(section.source or section.full_text)
