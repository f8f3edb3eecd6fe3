"""Finds function calls in the tokens, because the tree renames some functions and does not show others as calls."""

from functools import cache

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.guard.parsed_statement import FunctionCall, get_start_position
from dbmcp.guard.tokenizer import is_identifier_or_keyword

# After these, `name (…)` is an alias, a type or a table with its list: `AS t (a)`, `INTO t (a)`, `::numeric(5)`.
_BEFORE_DEFINITION = frozenset({"AS", "INTO", "REFERENCES", "::"})


def find_function_calls(
    tokens: list[Token], words: list[str], tables: list[exp.Table], tree: exp.Expr, rules: GuardRules
) -> list[FunctionCall]:
    """Return every name in the statement that may call a function: `f(…)`, `schema.f(…)` and `alias.f`."""
    calls = []
    parenthesis_indexes = [index for index, word in enumerate(words) if word == "(" and index > 0]
    for parenthesis_index in parenthesis_indexes:
        index = parenthesis_index - 1
        if not _may_be_function_name(tokens[index]):
            continue
        previous_word = words[index - 1] if index else ""
        if previous_word == ")" and words[index] in ("OVER", "FILTER"):  # count(*) OVER (…)
            continue
        name = tokens[index].text
        if previous_word == "." and index > 1:
            schema = normalize_identifier(tokens[index - 2].text)
            calls.append(FunctionCall(normalize_identifier(name), name, schema))
        elif previous_word not in _BEFORE_DEFINITION and words[index].lower() not in rules.non_function_keywords:
            calls.append(FunctionCall(normalize_identifier(name), name, ""))
    if rules.has_field_call_syntax and "." in words:
        calls += _find_field_access_calls(tokens, words, tables, tree, rules)
    return calls


def _may_be_function_name(token: Token) -> bool:
    if token.token_type in (TokenType.STRING, TokenType.IDENTIFIER):
        return True  # Some engines accept a string as the name of a table function.
    return is_identifier_or_keyword(token) and " " not in token.text  # `ORDER BY` is one token.


def _find_field_access_calls(
    tokens: list[Token], words: list[str], tables: list[exp.Table], tree: exp.Expr, rules: GuardRules
) -> list[FunctionCall]:
    """Return each `f` of `alias.f` or `(x).f`, which PostgreSQL can evaluate as a call of `f`."""
    table_positions = {get_start_position(table.this) for table in tables}
    calls = []
    get_row_aliases = cache(lambda: _find_row_source_aliases(tree))
    field_indexes = [index + 1 for index, word in enumerate(words[:-1]) if word == "." and index > 0]
    for index in field_indexes:
        token = tokens[index]
        is_ordinary_call = words[index + 1 : index + 2] == ["("]
        if not is_identifier_or_keyword(token) or token.start in table_positions or is_ordinary_call:
            continue
        name = normalize_identifier(token.text)
        follows_alias = is_identifier_or_keyword(tokens[index - 2]) and (index < 3 or words[index - 3] != ".")
        alias = normalize_identifier(tokens[index - 2].text) if follows_alias else ""
        if name in rules.non_row_functions and alias in get_row_aliases():
            continue
        calls.append(FunctionCall(name, token.text, alias, is_field_access=True))
    return calls


def _find_row_source_aliases(tree: exp.Expr) -> set[str]:
    """Return the aliases of the tables and subqueries in `tree`, or an empty set if any FROM item is a function.

    In `FROM unnest(a) AS x`, the alias `x` can be a scalar, which any function might accept.
    """
    aliases = set()
    for source in tree.find_all(exp.Table, exp.Subquery, exp.Unnest, exp.Lateral):
        is_named_table = isinstance(source, exp.Table) and get_start_position(source.this) is not None
        if not (is_named_table or isinstance(source, exp.Subquery)):
            return set()
        aliases.add(normalize_identifier(source.alias_or_name))
    return aliases - {""}
