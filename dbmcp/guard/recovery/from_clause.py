"""Rewrites a FROM clause into a form that sqlglot can parse. Every table keeps its original tokens."""

from collections.abc import Iterator

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.recovery.expressions import (
    SELECT_ONE,
    CanParse,
    is_parsable,
    make_opaque_call,
    recover_expression,
)
from dbmcp.guard.recovery.nodes import (
    BracketGroup,
    Node,
    Subquery,
    UnrecoverableSyntaxError,
    get_normalized_word,
    get_normalized_words,
    get_token_type,
    make_token,
    parenthesize,
)

_JOIN = make_token(TokenType.JOIN, "JOIN")
_CROSS_JOIN = [make_token(TokenType.CROSS, "CROSS"), _JOIN]
_FROM_PREFIX = [*SELECT_ONE, make_token(TokenType.FROM, "FROM")]
_WHERE_PREFIX = [*SELECT_ONE, make_token(TokenType.WHERE, "WHERE")]
# In the order that sqlglot requires; SQLite accepts any order.
_JOIN_MODIFIERS = ("NATURAL", "LEFT", "RIGHT", "FULL", "INNER", "OUTER", "CROSS")
_TABLE_OPTIONS = ("TABLESAMPLE ", "FOR SYSTEM_TIME", "FOR TIMESTAMP", "FOR VERSION")


def recover_from_clause(nodes: list[Node], can_parse: CanParse) -> list[Node]:
    """Return `nodes`, the body of a FROM clause, in a parsable form, or raise UnrecoverableSyntaxError."""
    recovered: list[Node] = []
    for operator, operand in _split_joins(nodes):
        source, *constraints = _split_join_conditions(operand)
        if constraints and get_normalized_words(operator) == [","]:
            operator = [_JOIN]  # FROM a, b ON …
        recovered += operator + _recover_from_item(source, can_parse)
        for keyword, *condition in constraints:
            if get_token_type(keyword) is TokenType.ON:
                recovered += [keyword, *recover_expression(_WHERE_PREFIX, condition, can_parse)]
            elif len(condition) == 3 and get_normalized_words(condition[:2]) == ["(", "AS"]:
                recovered += [keyword, condition[0]]  # USING (a) AS j, where j is only another name for the join
            else:
                recovered += [keyword, *condition]
    return recovered


def _split_joins(nodes: list[Node]) -> Iterator[tuple[list[Node], list[Node]]]:
    """Yield each join operator with the nodes that follow it. The first operator is empty."""
    operator: list[Node] = []
    operand: list[Node] = []
    for node in nodes:
        is_index_hint = get_normalized_words(operand[-2:]) in (["INDEX", "FOR"], ["KEY", "FOR"])  # USE INDEX FOR JOIN
        if get_token_type(node) not in (TokenType.COMMA, TokenType.JOIN, TokenType.STRAIGHT_JOIN) or is_index_hint:
            operand.append(node)
            continue
        modifiers: list[Node] = []
        while (
            get_token_type(node) is TokenType.JOIN and operand and get_normalized_word(operand[-1]) in _JOIN_MODIFIERS
        ):
            modifiers.append(operand.pop())
        yield operator, operand
        modifiers.sort(key=lambda modifier: _JOIN_MODIFIERS.index(get_normalized_word(modifier)))
        operator = [*modifiers, node]
        operand = []
    yield operator, operand


def _split_join_conditions(nodes: list[Node]) -> list[list[Node]]:
    parts: list[list[Node]] = [[]]
    for node in nodes:
        if get_token_type(node) in (TokenType.ON, TokenType.USING):
            parts.append([])
        parts[-1].append(node)
    return parts


def _recover_from_item(nodes: list[Node], can_parse: CanParse) -> list[Node]:
    if not nodes:
        raise UnrecoverableSyntaxError
    first, *rest = nodes
    if isinstance(first, BracketGroup) and not isinstance(next(iter(first.children), None), Subquery):
        # (a JOIN b), or the ODBC form {OJ a LEFT JOIN b ON …}
        children = first.children
        if first.opening.token_type is TokenType.L_BRACE and get_normalized_words(children[:1]) == ["OJ"]:
            children = children[1:]
        return [parenthesize(recover_from_clause(children, can_parse)), *rest]
    if is_parsable(_FROM_PREFIX, nodes, can_parse):
        return nodes
    words = get_normalized_words(nodes)
    if words[:2] == ["ONLY", "("] and isinstance(table := nodes[1], BracketGroup):  # ONLY (t) -> ONLY t
        return _recover_from_item([first, *table.children, *nodes[2:]], can_parse)
    if words[:3] == ["LATERAL", "ROWS", "FROM"]:
        return _recover_from_item(rest, can_parse)
    for index in range(1, len(words)):
        if " ".join(words[index : index + 2]).startswith(_TABLE_OPTIONS):
            # t TABLESAMPLE … -> t CROSS JOIN "unparsed syntax"(…)
            return [*nodes[:index], *_CROSS_JOIN, *make_opaque_call(nodes[index:])]
    return _recover_table_function(nodes, can_parse)


def _recover_table_function(nodes: list[Node], can_parse: CanParse) -> list[Node]:
    """Return `f(…) alias` with opaque arguments. Raise UnrecoverableSyntaxError if `nodes` is not a call."""
    start = 1 if get_normalized_word(nodes[0]) == "LATERAL" else 0
    name = nodes[start]
    arguments = nodes[start + 1] if start + 1 < len(nodes) else None
    if not (isinstance(name, Token) and isinstance(arguments, BracketGroup)) or name.token_type is TokenType.TABLE:
        raise UnrecoverableSyntaxError
    prefix, suffix = nodes[:start], nodes[start + 2 :]
    # Keep the name if possible, because SQLite reads a virtual table as `FROM search('term')`.
    named_call = [*prefix, *make_opaque_call([arguments], name), *suffix]
    if is_parsable(_FROM_PREFIX, named_call, can_parse):
        return named_call
    return [*prefix, *make_opaque_call([name, arguments]), *suffix]
