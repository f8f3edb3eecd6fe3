"""Limits on the size and nesting of SQL. sqlglot's compiled parser does not check its own stack depth."""

from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.errors import PolicyError

MAX_SQL_CHARACTERS = 250_000
MAX_TOKENS = 140_000  # each costs up to a kilobyte of memory
MAX_RECOVERED_TOKENS = 20_000  # in a query that sqlglot rejects, each of whose expressions is then parsed alone
MAX_STATEMENTS = 10
MAX_NESTING_DEPTH = 100
MAX_STRUCT_DEPTH = 8  # each level doubles the parser's work without building a node
MAX_EXPRESSION_TOKENS = 2_000  # tokens with no comma, AND, OR, WHEN or UNION between them

_OPENING_BRACKETS = frozenset({TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE})
_CLOSING_BRACKETS = frozenset({TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE})
_SEPARATORS = frozenset({TokenType.COMMA, TokenType.AND, TokenType.OR, TokenType.WHEN})
_SET_OPERATORS = frozenset({TokenType.UNION, TokenType.EXCEPT, TokenType.INTERSECT})
_STRUCT_KEYWORDS = frozenset({"NESTED", "OBJECT", "ROW", "STRUCT", "UNION"})
# The parser recurses at each of these, and does not always return at the next separator.
_RECURSIVE_KEYWORDS = frozenset({"SELECT", "FROM", "WITH", "JOIN", "STRAIGHT_JOIN", "IF", ":=", "=>"})
_MAX_RECURSION_DEPTH = 3 * MAX_NESTING_DEPTH


def build_nesting_limit_error() -> PolicyError:
    """Return the error for SQL that exceeds MAX_NESTING_DEPTH."""
    return PolicyError(
        f"the SQL nests too deeply (the limit is {MAX_NESTING_DEPTH} levels). Flatten it, for instance with WITH."
    )


def check_nesting_limits(tokens: list[Token], words: list[str]) -> None:
    """Raise PolicyError if the statement nests too deeply or has too long an expression to parse safely."""
    if not _STRUCT_KEYWORDS.isdisjoint(words):
        _check_struct_nesting(words)
    if len(tokens) <= MAX_NESTING_DEPTH:
        return
    # For each open bracket or CASE: its token type, and `expression_length` and `recursion_depth` at that token.
    levels: list[tuple[TokenType, int, int]] = [(TokenType.L_PAREN, 0, 0)]
    expression_length = recursion_depth = 0
    for index, token in enumerate(tokens):
        token_type = token.token_type
        if token_type in _OPENING_BRACKETS or token_type is TokenType.CASE:
            levels.append((token_type, expression_length, recursion_depth))
            if len(levels) > MAX_NESTING_DEPTH + 1:
                raise build_nesting_limit_error()
        elif len(levels) > 1 and (
            token_type is TokenType.END if levels[-1][0] is TokenType.CASE else token_type in _CLOSING_BRACKETS
        ):
            _, expression_length, recursion_depth = levels.pop()
        elif token_type in _SEPARATORS:
            expression_length = levels[-1][1]
        elif token_type in _SET_OPERATORS:
            _, expression_length, recursion_depth = levels[-1]
        else:
            expression_length += 1
            if words[index] in _RECURSIVE_KEYWORDS and words[index - 1] != "DISTINCT":  # not IS DISTINCT FROM
                is_if_call = words[index] == "IF" and words[index + 1 : index + 2] == ["("]
                if not is_if_call:
                    recursion_depth += 1
            if recursion_depth > _MAX_RECURSION_DEPTH:
                raise build_nesting_limit_error()
            if expression_length > MAX_EXPRESSION_TOKENS:
                raise PolicyError(f"one expression or clause exceeds {MAX_EXPRESSION_TOKENS:,} tokens. Split it up.")


def _check_struct_nesting(words: list[str]) -> None:
    """Raise PolicyError if `ROW(ROW(…))` or a similar type nests deeper than MAX_STRUCT_DEPTH."""
    depths = [0]  # for each open parenthesis, the number of open parentheses that belong to a struct
    for index, word in enumerate(words):
        if word == "(":
            is_set_operator = words[index - 2 : index] == [")", "UNION"] or words[index + 1 : index + 2] == ["SELECT"]
            is_struct = words[index - 1] in _STRUCT_KEYWORDS and not is_set_operator
            depths.append(depths[-1] + 1 if is_struct else depths[-1])
            if depths[-1] > MAX_STRUCT_DEPTH:
                raise PolicyError(f"ROW(…) or STRUCT(…) nests over {MAX_STRUCT_DEPTH} levels deep. Flatten it.")
        elif word == ")" and len(depths) > 1:
            depths.pop()


def get_node_budget(tokens: list[Token]) -> int:
    """Return how many nodes the parser may build, discarded ones included. Its backtracking is unbounded."""
    return 2 * len(tokens) + 20_000


def get_fragment_node_budget(tokens: list[Token]) -> int:
    """Return the node budget for one expression during error recovery. The total is linear in the query's size."""
    return 4 * len(tokens)
