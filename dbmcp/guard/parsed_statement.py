"""A statement that is parsed but not yet validated, and pattern matching on its normalized text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import Token

from dbmcp.errors import PolicyError
from dbmcp.guard.statement import StatementEffect

compile_pattern = cache(re.compile)


class StatementKind(Enum):
    """The syntactic class of a statement, which selects the checks that apply to it."""

    QUERY = auto()
    EXPLAIN = auto()  # EXPLAIN of a query
    INSPECTION = auto()  # SHOW, DESCRIBE or PRAGMA
    ROW_CHANGE = auto()
    SCHEMA_CHANGE = auto()


_EFFECTS_BY_KIND = {StatementKind.ROW_CHANGE: StatementEffect.WRITE, StatementKind.SCHEMA_CHANGE: StatementEffect.DDL}


class FunctionCall(NamedTuple):
    """A name that may call a function."""

    name: str  # normalized
    original_name: str
    qualifier: str  # normalized: the schema, or for a field access the name before the dot
    is_field_access: bool = False


@dataclass(frozen=True, slots=True)
class ParsedStatement:
    """One statement with its tokens, tree, table references and calls. It has not been validated."""

    text: str
    offset: int  # the start of `text` in the call's SQL; the positions in `tokens` and `tree` refer to that SQL
    tokens: list[Token]
    words: list[str]  # the normalized text of each token
    normalized_text: str  # `words`, joined by spaces
    kind: StatementKind
    tree: exp.Expr  # an opaque Command for an inspection, and for a schema change that sqlglot does not know
    tables: list[exp.Table]
    calls: list[FunctionCall]

    @property
    def effect(self) -> StatementEffect:
        return _EFFECTS_BY_KIND.get(self.kind, StatementEffect.READ)


def get_start_position(node: exp.Expr | None) -> int | None:
    """Return the start position of the token of an identifier or `*` node, or None for any other node."""
    start: int | None = node.meta.get("start") if isinstance(node, exp.Identifier | exp.Star) else None
    return start


def refuse_matching_patterns(reasons_by_pattern: Mapping[str, str], normalized_text: str) -> None:
    """Raise PolicyError with the reason of the first pattern that occurs in `normalized_text`."""
    for pattern, reason in reasons_by_pattern.items():
        if compile_pattern(pattern).search(normalized_text):
            raise PolicyError(reason)
