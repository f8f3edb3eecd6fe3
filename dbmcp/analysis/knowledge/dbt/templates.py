"""Reads the literal parts of dbt's Jinja templates. Nothing is executed."""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from dbmcp.analysis.knowledge.dbt.properties import UnsupportedInputError

MAX_CALL_CHARACTERS = 20_000
MAX_DESCRIPTION_CHARACTERS = 100_000
COMPUTED_VALUE = "{{ … }}"  # replaces an argument that is not a literal

# An unclosed tag matches to the end of the text, so that matching takes linear time.
_COMMENT = re.compile(r"\{#.*?(?:#\}|\Z)", re.DOTALL)
_TAG = re.compile(
    r"\{%-?\s*raw\s*-?%\}(?P<raw>.*?)(?:\{%-?\s*endraw\s*-?%\}|\Z)|\{#.*?(?:#\}|\Z)|(?P<statement>\{%)"
    r"|\{\{-?(?P<expression>.*?)(?:-?\}\}|\Z)",
    re.DOTALL,
)
_CONFIG_CALL = re.compile(r"\{\{-?\s*(config\s*\(.*?(?:\)(?=\s*-?\}\})|\Z))", re.DOTALL)


class Call(NamedTuple):
    """A function call in a template, such as `ref('orders', v=2)`."""

    function: str
    arguments: list[Any]
    keywords: dict[str, Any]


def has_template(text: str) -> bool:
    """Return whether `text` has a Jinja tag."""
    return any(delimiter in text for delimiter in ("{{", "{%", "{#"))


def parse_call(text: str) -> Call | None:
    """Return the call that all of `text` consists of, with or without `{{ }}`, or None."""
    text = text.strip().removeprefix("{{").removesuffix("}}").strip()
    if len(text) > MAX_CALL_CHARACTERS:
        return None
    # Jinja's calls are Python's, except for `~`, line breaks in strings, and escapes that Python warns about.
    source = re.sub(r"\\.|\n", " ", text).replace("~", "+")
    try:
        node = ast.parse(source, mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return None
    keywords = {keyword.arg or "": _get_literal(keyword.value) for keyword in node.keywords}
    return Call(node.func.id, list(map(_get_literal, node.args)), keywords)


def parse_config_calls(sql: str) -> dict[str, Any]:
    """Return the settings in the `{{ config(...) }}` calls of a model's `sql`."""
    settings: dict[str, Any] = {}
    for text in _CONFIG_CALL.findall(_COMMENT.sub("", sql)):
        if call := parse_call(text):
            for values in (*call.arguments, call.keywords):
                settings |= values if isinstance(values, dict) else {}
        elif re.search(r"\balias\b", text):
            settings["alias"] = COMPUTED_VALUE
    return settings


def find_blocks(text: str, tag: str) -> dict[str, str]:
    """Return the content of each `{% tag name %}...{% endtag %}` in `text`, by name."""
    pattern = rf"\{{%-?\s*{tag}\s+([\w-]+)\s*-?%\}}(.*?)(?:\{{%-?\s*end{tag}\s*-?%\}}|\Z)"
    return {name: content.strip() for name, content in re.findall(pattern, _COMMENT.sub("", text), re.DOTALL)}


def render_description(text: str, doc_blocks: Mapping[str, str]) -> str:
    """Return `text` with each `doc()` call replaced by its block, and any other expression by `…`.

    Raises UnsupportedInputError for an unknown block, or for a statement such as `{% if %}`.
    """
    length = len(text)

    def render_tag(match: re.Match[str]) -> str:
        nonlocal length
        if match["statement"]:
            raise UnsupportedInputError("it has a Jinja statement")
        if match["expression"] is None:
            return match["raw"] or ""
        call = parse_call(match["expression"])
        if not (call and call.function == "doc" and call.arguments):
            return "…"
        # The name of one of this project's blocks, or `package.block`.
        name = ".".join(map(str, call.arguments))
        if name not in doc_blocks:
            raise UnsupportedInputError(f"the project has no docs block {name}")
        length += len(doc_blocks[name])
        if length > MAX_DESCRIPTION_CHARACTERS:
            raise UnsupportedInputError(f"it is longer than {MAX_DESCRIPTION_CHARACTERS:,} characters")
        return render_description(doc_blocks[name], {})

    return _TAG.sub(render_tag, text).strip()


def _get_literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant():
            return node.value
        case ast.Name(id="true" | "false" | "none"):
            return {"true": True, "false": False, "none": None}[node.id]
        case ast.Dict():
            items = zip(node.keys, node.values, strict=True)
            return {key.value: _get_literal(value) for key, value in items if isinstance(key, ast.Constant)}
    return COMPUTED_VALUE
