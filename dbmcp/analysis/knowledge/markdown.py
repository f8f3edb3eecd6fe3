"""Parses a Markdown file into sections, with their rules and SQL examples."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from dbmcp.analysis.knowledge.rule_items import KeyedItem, find_intended_key, is_sentence, parse_rule, split_keyed_item
from dbmcp.model.knowledge import Location, ParsedNotes, Problem, Rule, RuleKey, Section, SqlExample

MAX_HEADING_LENGTH = 500

# Inline markup is not parsed: it would read `a * b * c` as emphasis, and it takes most of the time.
_PARSER = MarkdownIt("commonmark").disable("inline")
_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n)(?:[\w -].*\n){0,50}?---$", re.MULTILINE)
# Bullets and headings that word processors and people write, and that CommonMark reads as prose.
_NONSTANDARD_BULLET = re.compile(r"^( *)(?:[•◦▪●‣·–—][ \t\xa0]*|[-*+]\xa0|-(?=[A-Za-z_]+:))", re.MULTILINE)
_UNSPACED_HEADING = re.compile(r"^(#{2,6}(?=[^\s#])|#{1,6}(?=[\xa0\u3000]))", re.MULTILINE)
_INDENTED_RULE = re.compile(
    rf"^(?: {{4,}}| *\t[ \t]*)(?=[-*+] [*`]*(?:{'|'.join(RuleKey)})[*`]*: *\S)", re.MULTILINE | re.IGNORECASE
)
_SENTENCE_START = re.compile(r"(?!(?:And|Or|Not)\b)(?:[A-Z][a-z]*,? [a-z]{2}|[A-Z][a-z]+:|[\u3040-\u9fff]{4})[^=<>]*$")
_SINGLE_LINE_COMMENT = re.compile(r"<!--.{0,200}?-->")
_QUERY_START = re.compile(r"\s*(?:select|with)\s", re.IGNORECASE)
# Any other SQL block is a fragment, such as `WHERE deleted_at IS NULL`, which cannot be validated.
_STATEMENT_START = re.compile(
    r"(?:[\s(]|--[^\n]*+|/\*.*?\*/)*+(?:sel|with|explain|show|insert|update|delete|create|alter|drop)[a-z]*\s",
    re.IGNORECASE | re.DOTALL,
)
_METRIC_KEYS = {RuleKey.TABLE, RuleKey.VALUE}


@dataclass
class _SectionBuilder:
    """The parts of one section. Line indexes are 0-based."""

    subject: str
    level: int
    start_index: int
    body_index: int
    rules: list[Rule] = field(default_factory=list)
    examples: list[SqlExample] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    non_prose_indexes: set[int] = field(default_factory=set)
    tokens: list[Token] = field(default_factory=list)


def parse_markdown(text: str, path: Path, is_reviewed: bool = True) -> ParsedNotes:
    """Return the sections of `text`, which was read from `path`. Unless `is_reviewed`, they have no rules."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    lines = text.split("\n")
    builders = _split_at_headings(_PARSER.parse(_normalize_markup(text)))
    sections = []
    ancestors: list[tuple[int, Section]] = []
    end_indexes = [*(builder.start_index for builder in builders[1:]), len(lines)]
    for builder, end_index in zip(builders, end_indexes, strict=True):
        if is_reviewed:
            _collect_rules(builder, path)
        _collect_examples(builder, path)
        while ancestors and ancestors[-1][0] >= builder.level:
            ancestors.pop()
        body_indexes = range(builder.body_index, end_index)
        section = Section(
            builder.subject,
            Location(path, builder.start_index + 1),
            "\n".join(lines[index] for index in body_indexes if index not in builder.non_prose_indexes).strip(),
            tuple(builder.rules),
            tuple(builder.examples),
            is_reviewed,
            parent=ancestors[-1][1] if ancestors else None,
            problems=tuple(builder.problems),
            source="\n".join(lines[builder.start_index : end_index]),
        )
        if builder.level:
            ancestors.append((builder.level, section))
        if section.source.strip():
            sections.append(section)
    return ParsedNotes(sections)


def _normalize_markup(text: str) -> str:
    """Return `text` as CommonMark, with the same line numbers."""
    text = _FRONT_MATTER.sub(lambda match: "\n" * match[0].count("\n"), text)
    text = _SINGLE_LINE_COMMENT.sub("", text)
    text = _NONSTANDARD_BULLET.sub(r"\1- ", text)
    text = _INDENTED_RULE.sub("", text)
    return _UNSPACED_HEADING.sub(r"\1 ", text)


def _split_at_headings(tokens: Sequence[Token]) -> list[_SectionBuilder]:
    builders = [_SectionBuilder("", level=0, start_index=0, body_index=0)]
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            subject = _parse_subject(tokens[index + 1].content[:MAX_HEADING_LENGTH])
            builders.append(_SectionBuilder(subject, int(token.tag[1]), token.map[0], token.map[1]))
        builders[-1].tokens.append(token)
    return builders


def _parse_subject(heading: str) -> str:
    """Return the text of a heading without its markup."""
    heading = re.sub(r"\[([^\]]*)\]\([^)]*\)|\{#[\w-]+\}", r"\1", heading)  # a link or an anchor
    heading = re.sub(r"\\(?=[^\w\s]|_)|[*`]", "", heading)
    return re.sub(r"^(_{1,2})(.+)\1$", r"\2", " ".join(heading.split())).rstrip(":：")


def _collect_rules(builder: _SectionBuilder, path: Path) -> None:
    items = list(_iter_keyed_items(builder.tokens))
    keys = {item.key for item, _ in items}
    for item, line_indexes in items:
        location = Location(path, line_indexes[0] + 1)
        key = item.key or find_intended_key(item)
        is_code = item.value_text.startswith("`")
        # "- Values: new, paid" and "- Value: in cents" are prose, unless the section defines a metric.
        if key in _METRIC_KEYS and not keys & (_METRIC_KEYS - {key}):
            is_prose_key = item.key_text.lower() in ("value", "values", "tables")
            if is_prose_key and not (is_code and "(" in item.value_text):
                continue
        if not key or is_sentence(item.value_text) or not (builder.subject or is_code):
            continue
        if not item.key:
            message = f"unknown rule key {item.key_text!r}, so the item is not a rule. Did you mean {key}?"
        elif not builder.subject:
            message = f"the {key} rule is under no heading. Put it under one that names a table, column or term."
        elif not item.value_text:
            message = f"the {key} rule has no value."
        else:
            builder.rules.append(parse_rule(key, item.value_text, location))
            builder.non_prose_indexes.update(line_indexes)
            continue
        builder.problems.append(Problem(location, message))
    builder.problems += _iter_unlisted_rule_problems(builder.tokens, path)


def _iter_keyed_items(tokens: Sequence[Token]) -> Iterator[tuple[KeyedItem, range]]:
    """Yield each list item of the form `key: value` outside a block quote, with the indexes of its lines."""
    quote_depth = 0
    for index, token in enumerate(tokens):
        if token.tag == "blockquote":
            quote_depth += token.nesting
        if quote_depth or not (token.map and _is_first_text_of_item(tokens, index)):
            continue
        # A line of prose directly below a rule is a lazy continuation in CommonMark, but is not a part of the value.
        first_line, *other_lines = token.content.split("\n")
        continuation_count = next((count for count, line in enumerate(other_lines) if _starts_sentence(line)), None)
        value_lines = [first_line, *other_lines[:continuation_count]]
        if not (item := split_keyed_item("\n".join(value_lines))):
            continue
        line_indexes = range(token.map[0], token.map[0] + len(value_lines))
        if not item.value_text and (nested_value := _read_nested_value(tokens, index + 2)):
            item = item._replace(value_text=nested_value[0])
            line_indexes = range(token.map[0], nested_value[1])
        yield item, line_indexes


def _read_nested_value(tokens: Sequence[Token], index: int) -> tuple[str, int] | None:
    """Return the code block or the list that starts at `index` as code spans, with its end line index, or None."""
    block = tokens[index]
    if not block.map or block.type not in ("fence", "bullet_list_open", "ordered_list_open"):
        return None
    children = takewhile(lambda token: token.level > block.level, islice(tokens, index + 1, None))
    texts = [block.content] if block.type == "fence" else [token.content for token in children if token.content]
    if not any(map(str.strip, texts)) or any(map(is_sentence, texts)):
        return None
    spans = (text if re.fullmatch("`[^`]+`", text) else f"``` {' '.join(text.split())} ```" for text in texts)
    return ", ".join(spans), block.map[1]


def _starts_sentence(line: str) -> bool:
    return is_sentence(line) or bool(_SENTENCE_START.match(line))


def _is_first_text_of_item(tokens: Sequence[Token], index: int) -> bool:
    return tokens[index].type == "inline" and index >= 2 and tokens[index - 2].type == "list_item_open"


def _iter_unlisted_rule_problems(tokens: Sequence[Token], path: Path) -> Iterator[Problem]:
    """Yield a problem for each line that has the form of a rule, but is a paragraph or an indented code block."""
    for index, token in enumerate(tokens):
        if token.type not in ("inline", "code_block") or not token.map or _is_first_text_of_item(tokens, index):
            continue
        for offset, line in enumerate(token.content.split("\n")):
            item = split_keyed_item(line.lstrip().removeprefix("- ")) if "`" in line else None
            if item and item.key and re.fullmatch("`[^`]+`", item.value_text):
                message = f"the {item.key} rule is not a list item. Start its line with '- ', without indentation."
                yield Problem(Location(path, token.map[0] + offset + 1), message)


def _collect_examples(builder: _SectionBuilder, path: Path) -> None:
    for token in builder.tokens:
        if token.type != "fence" or not token.map or token.map[0] in builder.non_prose_indexes:
            continue
        start_pattern = _STATEMENT_START if "sql" in token.info.lower() else _QUERY_START
        if start_pattern.match(token.content):
            builder.examples.append(SqlExample(token.content.strip(), Location(path, token.map[0] + 1)))
            builder.non_prose_indexes.update(range(*token.map))
