"""Removes from a section whatever names a hidden table or column."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dbmcp.model.knowledge import Location, Problem, Section

type HiddenNameTest = Callable[[str], bool]

# A fenced code block, or a paragraph, list item or table row with the blank lines after it.
_BLOCK = re.compile(
    r"^ *(```|~~~).*?(?:^ *\1.*?$\n*|\Z)|.+?(?:\n\s*\n|\n(?=(?:[-*+•]|\d+[.)]) |\|| *```| *~~~)|\Z)",
    re.MULTILINE | re.DOTALL,
)
_SENTENCE_BOUNDARY = re.compile(r"(?<=[^\d][.!?])(?=\s)|(?<=[。！？])")


def redact_section(section: Section, has_hidden_name: HiddenNameTest) -> Section | None:
    """Return `section` without the sentences, rules and examples that name something hidden, or None to omit it."""
    has_hidden_file_name = has_hidden_name(section.location.path.name)
    if has_hidden_name(section.subject) or (has_hidden_file_name and not section.subject):
        return None
    rule_texts = (f"{rule.value} {rule.comment}" for rule in section.rules)
    parts = [section.source, section.text, *rule_texts, *(example.sql for example in section.examples)]
    if not has_hidden_file_name and not has_hidden_name("\n".join(parts)):
        return section
    rules = [rule for rule in section.rules if not has_hidden_name(rule.value)]
    examples = [example for example in section.examples if not has_hidden_name(example.sql)]
    # Without one of its rules, a term would have a different definition.
    if not section.table and len(rules) < len(section.rules):
        return None
    text = "".join(_redact_block(block[0], has_hidden_name) for block in _BLOCK.finditer(section.text)).strip()
    return replace(
        section,
        location=_redact_location(section.location, has_hidden_name),
        text=text,
        rules=tuple(
            rule._replace(
                location=_redact_location(rule.location, has_hidden_name),
                comment="" if has_hidden_name(rule.comment) else rule.comment,
            )
            for rule in rules
        ),
        examples=tuple(item._replace(location=_redact_location(item.location, has_hidden_name)) for item in examples),
        problems=tuple(filter(None, (redact_problem(problem, has_hidden_name) for problem in section.problems))),
        source="",
    )


def redact_problem(problem: Problem, has_hidden_name: HiddenNameTest) -> Problem | None:
    """Return `problem` without a hidden name in its location, or None if its message has one."""
    if has_hidden_name(problem.message):
        return None
    return problem._replace(location=_redact_location(problem.location, has_hidden_name))


def _redact_location(location: Location, has_hidden_name: HiddenNameTest) -> Location:
    return location._replace(path=Path("(hidden)")) if has_hidden_name(location.path.name) else location


def _redact_block(block: str, has_hidden_name: HiddenNameTest) -> str:
    """Return the sentences of `block` before the first that has a hidden name. Later ones may refer to it as "it"."""
    if not has_hidden_name(block):
        return block
    kept_text = ""
    if not block.lstrip().startswith(("```", "~~~")):
        for sentence in _SENTENCE_BOUNDARY.split(block):
            if has_hidden_name(kept_text[-500:] + sentence):
                break
            kept_text += sentence
    return kept_text and kept_text + block[len(block.rstrip()) :]
