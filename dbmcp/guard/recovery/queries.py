"""Recovers the clauses of a query, from the innermost subquery outward."""

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.guard.recovery.expressions import (
    OPAQUE_NAME,
    SELECT,
    SELECT_ONE,
    CanParse,
    is_from_part_of_operator,
    is_parsable,
    make_opaque_call,
    recover_expression,
)
from dbmcp.guard.recovery.from_clause import recover_from_clause
from dbmcp.guard.recovery.nodes import (
    BracketGroup,
    Node,
    Subquery,
    UnrecoverableSyntaxError,
    flatten_to_tokens,
    get_normalized_word,
    get_normalized_words,
    get_token_type,
    join_with_commas,
    make_token,
    nest_tokens_by_brackets,
    parenthesize,
    split_at_commas,
)

_AS = make_token(TokenType.ALIAS, "AS")
_QUERY_STARTS = frozenset({TokenType.SELECT, TokenType.WITH, TokenType.VALUES})
_SET_OPERATORS = frozenset({TokenType.UNION, TokenType.EXCEPT, TokenType.INTERSECT})
_LIST_CLAUSES = frozenset({TokenType.WHERE, TokenType.GROUP_BY, TokenType.HAVING, TokenType.ORDER_BY, TokenType.VALUES})
_ROW_LIMITS = frozenset({TokenType.LIMIT, TokenType.OFFSET, TokenType.FETCH})
_SET_QUANTIFIERS = frozenset({"ALL", "DISTINCT", "DISTINCTROW"})
_SELECT_MODIFIERS = _SET_QUANTIFIERS | frozenset(
    """HIGH_PRIORITY STRAIGHT_JOIN SQL_BIG_RESULT SQL_BUFFER_RESULT SQL_CACHE SQL_CALC_FOUND_ROWS SQL_NO_CACHE
    SQL_SMALL_RESULT""".split()
)


def recover_query(tokens: list[Token], can_parse: CanParse) -> list[Token]:
    """Return parsable tokens with the same tables and subqueries, or raise UnrecoverableSyntaxError."""
    nodes = nest_tokens_by_brackets(tokens)
    return flatten_to_tokens(_recover_clauses(_recover_subqueries(nodes, can_parse), can_parse))


def _recover_subqueries(nodes: list[Node], can_parse: CanParse) -> list[Node]:
    for node in nodes:
        if isinstance(node, BracketGroup):
            children = _recover_subqueries(node.children, can_parse)
            if _is_query(children):
                children = [Subquery(flatten_to_tokens(_recover_clauses(children, can_parse)))]
            node.children = children
    return nodes


def _is_query(nodes: list[Node]) -> bool:
    if not nodes:
        return False
    first = nodes[0]
    if isinstance(first, BracketGroup) and first.children and isinstance(first.children[0], Subquery):
        # (SELECT 1) UNION …
        return len(nodes) == 1 or get_token_type(nodes[1]) in {*_SET_OPERATORS, *_ROW_LIMITS, TokenType.ORDER_BY}
    return get_token_type(first) in _QUERY_STARTS


def _recover_clauses(nodes: list[Node], can_parse: CanParse) -> list[Node]:
    recovered: list[Node] = []
    if get_token_type(nodes[0]) is TokenType.WITH:
        recovered, nodes = _recover_with_clause(nodes)
    for keyword, *body in _split_clauses(nodes):
        recovered += _recover_clause(keyword, body, can_parse)
    return recovered


def _recover_with_clause(nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    """Return the WITH clause and the nodes after it. SEARCH and CYCLE clauses become a CTE of their own.

    `WITH c AS (…) CYCLE a SET b` -> `WITH c AS (…), "unparsed syntax" AS (SELECT "unparsed syntax"(cycle, a, set, b))`
    """
    words = get_normalized_words(nodes)
    recovered: list[Node] = []
    start = 0
    for index in range(1, len(nodes)):
        if index < start or words[index] != "(" or words[index - 1] not in ("AS", "MATERIALIZED"):
            continue
        end = index + 1
        while end < len(nodes) and words[index + 1] in ("SEARCH", "CYCLE") and not _is_cte_end(nodes, words, end):
            end += 1
        recovered += nodes[start : index + 1]
        if options := nodes[index + 1 : end]:
            query = parenthesize([SELECT, *make_opaque_call(options)])
            recovered += [make_token(TokenType.COMMA, ","), OPAQUE_NAME, _AS, query]
        start = end
        if words[end : end + 1] != [","]:
            break
    if not recovered or start == len(nodes):
        raise UnrecoverableSyntaxError
    return recovered, nodes[start:]


def _is_cte_end(nodes: list[Node], words: list[str], index: int) -> bool:
    """Return whether the next CTE (`, name AS` or `, name (`) or the main query starts at `index`."""
    if words[index] == ",":
        return words[index + 2 : index + 3] in (["AS"], ["("])
    return words[index] == "(" or get_token_type(nodes[index]) in _QUERY_STARTS


def _split_clauses(nodes: list[Node]) -> list[list[Node]]:
    clauses: list[list[Node]] = [[nodes[0]]]
    for index in range(1, len(nodes)):
        if _is_clause_start(nodes, index, get_token_type(clauses[-1][0])):
            clauses.append([])
        clauses[-1].append(nodes[index])
    return clauses


def _is_clause_start(nodes: list[Node], index: int, current_clause: TokenType | None) -> bool:
    token_type = get_token_type(nodes[index])
    if token_type is TokenType.SELECT or token_type in _SET_OPERATORS:
        return True
    if token_type is TokenType.VALUES:
        return current_clause in _SET_OPERATORS
    if token_type is TokenType.FROM:
        return current_clause is TokenType.SELECT and not is_from_part_of_operator(nodes, index)
    if current_clause in _ROW_LIMITS or get_normalized_word(nodes[index - 1]) == "FOR":  # USE INDEX FOR ORDER BY
        return False
    if token_type is TokenType.RETURNING:  # json_array(SELECT … RETURNING jsonb)
        return True
    if token_type is TokenType.FOR:
        return get_normalized_words(nodes[index + 1 : index + 3]) == ["READ", "ONLY"]
    return token_type in _LIST_CLAUSES or token_type in _ROW_LIMITS or token_type is TokenType.WINDOW


def _recover_clause(keyword: Node, body: list[Node], can_parse: CanParse) -> list[Node]:
    if not isinstance(keyword, Token) or keyword.token_type in _SET_OPERATORS:
        return [keyword, *body]
    prefix = [*SELECT_ONE, keyword]
    if keyword.token_type is TokenType.SELECT:
        return [keyword, *_recover_select_list(body, can_parse)]
    if keyword.token_type is TokenType.FROM:
        return [keyword, *recover_from_clause(body, can_parse)]
    if keyword.token_type is TokenType.VALUES:
        if is_parsable([SELECT], body, can_parse):
            return [keyword, *body]
        rows = ([parenthesize(recover_expression([SELECT], row, can_parse))] for row in split_at_commas(body))
        return [keyword, *join_with_commas(rows)]
    if keyword.token_type is TokenType.WINDOW:
        windows = (_recover_window(prefix, window, can_parse) for window in split_at_commas(body))
        return [keyword, *join_with_commas(windows)]
    if keyword.token_type in _LIST_CLAUSES:
        items = (recover_expression(prefix, item, can_parse) for item in split_at_commas(body))
        return [keyword, *join_with_commas(items)]
    if keyword.token_type not in (*_ROW_LIMITS, TokenType.FOR, TokenType.RETURNING):
        raise UnrecoverableSyntaxError
    if is_parsable(prefix, body, can_parse):
        return [keyword, *body]
    if len(split_at_commas(body)) > 1:
        raise UnrecoverableSyntaxError  # The keyword may be an alias, as in `FROM t fetch NOT INDEXED, u`.
    # The clause becomes a LIMIT with an opaque row count, so that no other LIMIT is appended to the text.
    limit = make_token(TokenType.LIMIT, "LIMIT")
    return [limit, *recover_expression([*SELECT_ONE, limit], body, lambda _: False)]


def _recover_select_list(nodes: list[Node], can_parse: CanParse) -> list[Node]:
    words = get_normalized_words(nodes)
    modifier_count = next((index for index, word in enumerate(words) if word not in _SELECT_MODIFIERS), 0)
    if modifier_count > 1 and not _SET_QUANTIFIERS.isdisjoint(words[:modifier_count]):
        # SELECT SQL_CACHE DISTINCT a -> SELECT DISTINCT a
        distinct = [] if "ALL" in words[:modifier_count] else [make_token(TokenType.DISTINCT, "DISTINCT")]
        nodes = [*distinct, *nodes[modifier_count:]]
    if not nodes:
        return []
    items = []
    for item in split_at_commas(nodes):
        alias = item[-2:] if len(item) > 2 and get_normalized_word(item[-2]) == "AS" else []
        items.append([*recover_expression([SELECT], item[: len(item) - len(alias)], can_parse), *alias])
    return join_with_commas(items)


def _recover_window(prefix: list[Token], nodes: list[Node], can_parse: CanParse) -> list[Node]:
    """Return `w AS (…)` unchanged if it is parsable, else as `w AS (PARTITION BY "unparsed syntax"(…))`."""
    if is_parsable(prefix, nodes, can_parse) or get_normalized_words(nodes[1:]) != ["AS", "("]:
        return nodes
    partition_by = make_token(TokenType.PARTITION_BY, "PARTITION BY")
    return [*nodes[:2], parenthesize([partition_by, *make_opaque_call(nodes[2:])])]
