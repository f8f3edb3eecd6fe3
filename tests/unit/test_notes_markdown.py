"""Markdown as people write it is parsed into the same sections and rules."""

from pathlib import Path

import pytest

from dbmcp.analysis.knowledge.markdown import parse_markdown

CONDITION = "kind <> 'test'"


def parse_sections(text, is_reviewed=True):
    return parse_markdown(text, Path("notes.md"), is_reviewed).sections


def list_rules(text):
    return [(section.subject, rule.key, rule.value) for section in parse_sections(text) for rule in section.rules]


@pytest.mark.parametrize(
    "item",
    [
        "- filter: `kind <> 'test'`",
        "* Filter: kind <> 'test'",
        "+ FILTER : kind <> 'test'.",
        "1. **filter**: `kind <> 'test'`",
        "1) **Filter:** ``kind <> 'test'`` (staff place these)",
        "• _filter_: kind <> ‘test’",
        "-filter:`kind <> 'test';`",
        "- `filter`：`kind` <> 'test'",
        "- `filter: kind <> 'test'`",
        "- filter: kind\n  <> 'test'",
        "- filter: kind <> 'test'\nStaff place these.",
        "- filter: kind <> 'test'\nstaff place these every day.",
        "- filter:\n  ```sql\n  kind <> 'test'\n  ```",
        "- filter:\n  - `kind <> 'test'`",
        "- Rules:\n  - filter: `kind <> 'test'` <!-- checked -->",
        "\t- filter: `kind <> 'test'`",
        "Some prose.\n    - filter: `kind <> 'test'`",
    ],
)
def test_rule_spellings(item):
    assert list_rules(f"## orders\n{item}\n") == [("orders", "filter", CONDITION)]


@pytest.mark.parametrize(
    "heading",
    [
        "\ufeff# orders",
        "orders\r\n------",
        "### `orders` ###",
        "##orders",
        "## **orders**:",
        "---\ntitle: x\n---\n# orders",
    ],
)
def test_heading_spellings(heading):
    assert list_rules(f"{heading}\r\n- filter: {CONDITION}\r\n") == [("orders", "filter", CONDITION)]


@pytest.mark.parametrize(
    ("item", "expected_value"),
    [
        ("filter: a * b * c > _d_", "a * b * c > _d_"),
        ("filter: `a = 1 OR b = 2` and `c`", "(a = 1 OR b = 2) AND (c)"),
        ("filter: `a = 1` or `b = 2`", "a = 1 or b = 2"),
        ("filter: deleted\\_at is not null", "deleted_at is not null"),
        ("filter: `deleted_at` is null", "deleted_at is null"),
        ("filter: ``` `order` > 1 ```", "`order` > 1"),
        ("per: `currency`, `day`", "currency, day"),
        ("per: currency and day", "currency, day"),
        ("instead: use `orders`, which is current", "orders"),
        ("Time column: paid_at", "paid_at"),
    ],
)
def test_rule_values(item, expected_value):
    assert [value for _, _, value in list_rules(f"## t\n- {item}")] == [expected_value]


@pytest.mark.parametrize(
    ("item", "expected_message"),
    [
        ("- fliter: `a = 1`", "Did you mean filter?"),
        ("- filters: a = 1", "Did you mean filter?"),
        ("- where: `a = 1`", "Did you mean filter?"),
        ("- join: users.id", "Did you mean joins?"),
        ("- pre: currency", "Did you mean per?"),
        ("- time_colum: paid_at", "Did you mean time_column?"),
        ("- tabel: orders", "Did you mean table?"),
        ("- vaule: sum(a)", "Did you mean value?"),
        ("- valeu: `sum(a)`", "Did you mean value?"),
        ("- filter:", "has no value"),
        ("filter: `a = 1`", "is not a list item"),
    ],
)
def test_malformed_rule_is_reported_with_its_line(item, expected_message):
    (section,) = parse_sections(f"## t\n\n{item}")
    (problem,) = section.problems
    assert (str(problem.location), section.rules) == ("notes.md:3", ())
    assert expected_message in problem.message


@pytest.mark.parametrize(
    "text",
    [
        "- Owner: finance",
        "- Values: `new`, `paid`",
        "- Value: in cents",
        "- Period: monthly",
        "- Joined: 2020",
        "- Stable: yes",
        "- Rep: Maria",
        "- Filter: always exclude test orders",
        "- See https://example.com/filter",
        "> - filter: a = 1",
        "```\n## users\n- filter: `a = 1`\n```",
    ],
)
def test_prose_is_neither_rule_nor_problem(text):
    (section,) = parse_sections(f"## t\n{text}")
    assert (section.text, section.rules, section.problems) == (text, (), ())


def test_examples_and_nesting():
    preamble, table, column = parse_sections("UTC.\n# a\nText.\n~~~SQL\nSELECT 1\n~~~\n## b\n")
    assert (preamble.subject, table.text, column.parent) == ("", "Text.", table)
    assert [(example.sql, example.location.line) for example in table.examples] == [("SELECT 1", 4)]


def test_unreviewed_text_has_no_rules():
    (section,) = parse_sections("## t\n- filter: `a = 1`", is_reviewed=False)
    assert (section.rules, section.is_reviewed) == ((), False)
