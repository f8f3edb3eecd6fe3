"""Renders sections of the notes within a byte limit."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dbmcp.model.knowledge import Problem, Rule, Section, SqlExample
from dbmcp.render.text import count_fitting_texts, format_count, format_notes, get_utf8_length, truncate_to_bytes

REVIEWED_HEADER = "The administrator's notes:"
UNREVIEWED_HEADER = "Saved by agents, and unreviewed. The administrator's notes take precedence:"
MAX_PROBLEMS = 5
MIN_TRUNCATED_BYTES = 200  # a shorter part of a section is not worth showing
MAX_OMITTED_NAME_BYTES = 200

_OMISSION_NOTE = "note: Left out {count} of the notes{names}. To see one, name its table or search for its words."
_RESERVED_BYTES = len(REVIEWED_HEADER + UNREVIEWED_HEADER + _OMISSION_NOTE) + 20
_SUBHEADING_MARKER = re.compile(r"\A#{3,}")
_BLOCK_BOUNDARY = re.compile(r"\n\n|\n(?=[-*+|] )")


@dataclass
class NotesRenderer:
    """Renders `groups` of sections, which are in order of priority."""

    groups: Sequence[Sequence[Section]]
    source_indexes: Mapping[Section, int]  # the order in which the sections are shown
    problems: Sequence[Problem] = ()  # those of whole files
    keywords: Collection[str] = ()  # of a truncated section, the paragraphs that have these are kept
    general_sections: Collection[Section] = ()  # what resembles a rule in these may be prose, so it is never removed
    stale_notes: Mapping[Rule | SqlExample, str] = field(default_factory=dict)

    def measure_bytes(self) -> int:
        """Return the size of the text that has every section."""
        texts = {section: self._format_section(section) for group in self.groups for section in group}
        return get_utf8_length(self._join_texts(texts, self._format_problems(texts)))

    def render_text(self, max_bytes: int) -> str:
        """Return the sections that fit in `max_bytes`, under a header, or "" if there are none."""
        texts = self.fit_sections(max_bytes)
        note_lines = self._format_problems(texts)
        if omitted := [section for group in self.groups for section in group if section not in texts]:
            subjects = list(dict.fromkeys(section.subject for section in omitted[:50] if section.subject))
            listed = subjects[: count_fitting_texts(subjects, _get_name_budget(max_bytes), ", ")]
            names = f" ({', '.join(listed)}{', …' if len(listed) < len(subjects) else ''})" if listed else ""
            note_lines.append(_OMISSION_NOTE.format(count=format_count(len(omitted), "section"), names=names))
        return truncate_to_bytes(self._join_texts(texts, note_lines), max_bytes) if max_bytes > 50 else ""

    def fit_sections(self, max_bytes: int) -> dict[Section, str]:
        """Return the text of each section that `render_text(max_bytes)` shows."""
        groups = [{section: self._format_section(section) for section in group} for group in self.groups]
        all_texts = {section: text for group in groups for section, text in group.items()}
        problem_lines = self._format_problems(all_texts)
        if get_utf8_length(self._join_texts(all_texts, problem_lines)) <= max_bytes:
            return all_texts
        remaining_bytes = max_bytes - _RESERVED_BYTES - _get_name_budget(max_bytes) - _sum_bytes(problem_lines)
        fitted: dict[Section, str] = {}
        for index, group in enumerate(groups):
            later_bytes = sum(_sum_bytes(later_group.values()) for later_group in groups[index + 1 :])
            texts = self._fit_group(group, _subtract_reserve(remaining_bytes, later_bytes))
            remaining_bytes -= _sum_bytes(texts.values())
            fitted |= texts
        return fitted

    def _fit_group(self, texts: Mapping[Section, str], remaining_bytes: int) -> dict[Section, str]:
        fitted = {}
        later_bytes = _sum_bytes(texts.values())
        for section, text in texts.items():
            later_bytes -= _sum_bytes([text])
            limit = _subtract_reserve(remaining_bytes, later_bytes) - 2
            # A short section is shown whole or not at all, because a part of a definition would mislead.
            if get_utf8_length(text) > max(limit, 5 * MIN_TRUNCATED_BYTES) and limit >= MIN_TRUNCATED_BYTES:
                fitted[section] = truncate_to_bytes(self._format_rules_first(section), limit)
            elif _sum_bytes([text]) <= remaining_bytes:
                fitted[section] = text
            else:
                continue
            remaining_bytes -= _sum_bytes([fitted[section]])
        return fitted

    def _format_section(self, section: Section) -> str:
        items: list[Rule | SqlExample] = [*section.rules, *section.examples]
        stale_lines = [self._format_stale_note(item) for item in items if item in self.stale_notes]
        if section.source and section.is_reviewed and (not stale_lines or section in self.general_sections):
            return "\n".join([section.source, *stale_lines])
        parts = [_format_heading(section), section.text, *self._format_rules(section), *self._format_examples(section)]
        return "\n".join(filter(None, parts))

    def _format_rules_first(self, section: Section) -> str:
        """Return the section with its rules first, and then the paragraphs that have the most keywords."""
        text = section.text
        if self.keywords:
            blocks = _BLOCK_BOUNDARY.split(text)
            text = "\n".join(sorted(blocks, key=lambda block: -sum(word in block.lower() for word in self.keywords)))
        parts = [_format_heading(section), *self._format_rules(section), text, *self._format_examples(section)]
        return "\n".join(filter(None, parts))

    def _format_rules(self, section: Section) -> list[str]:
        return [
            self._format_stale_note(rule) or f"- {rule.key}: {_format_code_span(rule.value)} {rule.comment}".rstrip()
            for rule in section.rules
        ]

    def _format_examples(self, section: Section) -> list[str]:
        return [self._format_stale_note(example) or f"```sql\n{example.sql}\n```" for example in section.examples]

    def _format_stale_note(self, item: Rule | SqlExample) -> str:
        return format_notes([self.stale_notes[item]])[0] if item in self.stale_notes else ""

    def _format_problems(self, sections: Collection[Section]) -> list[str]:
        problems = [*self.problems, *(problem for section in sections for problem in section.problems)]
        problems = [problem for problem in problems if problem.is_error]
        messages = [
            f"{location}: {message}" if location.line else f"the notes file {location} {message}"
            for location, message, _ in problems[:MAX_PROBLEMS]
        ]
        if len(problems) > MAX_PROBLEMS:
            messages.append(f"dbmcp check lists the other {len(problems) - MAX_PROBLEMS} problems of the notes.")
        return format_notes(messages)

    def _join_texts(self, texts: Mapping[Section, str], note_lines: Sequence[str]) -> str:
        sections = sorted(texts, key=self.source_indexes.__getitem__)
        # Without its parent, a subheading would seem to belong to the section before it.
        texts = {
            section: _SUBHEADING_MARKER.sub("##", text) if section.parent and section.parent not in texts else text
            for section, text in texts.items()
        }
        parts = []
        for header, is_reviewed in ((REVIEWED_HEADER, True), (UNREVIEWED_HEADER, False)):
            if body := "\n".join(texts[section] for section in sections if section.is_reviewed == is_reviewed).strip():
                parts.append(f"{header}\n{body}")
        return "\n\n".join(filter(None, ["\n".join(note_lines), *parts]))


def _subtract_reserve(remaining_bytes: int, later_bytes: int) -> int:
    """Return the bytes that one item may use. Up to a third is reserved for the items after it."""
    return remaining_bytes - min(later_bytes, remaining_bytes // 3)


def _get_name_budget(max_bytes: int) -> int:
    return min(MAX_OMITTED_NAME_BYTES, max_bytes // 20)


def _sum_bytes(texts: Collection[str]) -> int:
    return sum(map(get_utf8_length, texts)) + len(texts)


def _format_heading(section: Section) -> str:
    return section.subject and f"## {section.subject}{'' if section.is_reviewed else ' (unreviewed)'}"


def _format_code_span(text: str) -> str:
    return f"`` {text} ``" if "`" in text else f"`{text}`"
