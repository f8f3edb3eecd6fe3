"""Splits SQL text into statements and parses them. A statement of an unknown kind is refused under every policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from sqlglot import TokenError, exp
from sqlglot.tokenizer_core import Token, TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.errors import PolicyError
from dbmcp.guard import parser_limits
from dbmcp.guard.ast_builder import build_syntax_tree
from dbmcp.guard.function_calls import find_function_calls
from dbmcp.guard.parsed_statement import ParsedStatement, StatementKind, compile_pattern, refuse_matching_patterns
from dbmcp.guard.tokenizer import get_normalized_words, load_sqlglot_dialect, tokenize_sql

_MAX_QUOTED_KEYWORD_CHARACTERS = 40  # in an error message
_QUERY_KEYWORDS = frozenset({"SELECT", "WITH", "VALUES", "TABLE", "("})
_QUERY_NODE_TYPES = (exp.Select, exp.SetOperation, exp.Subquery, exp.Values, exp.Summarize, exp.Pivot)
_ROW_CHANGE_KEYWORDS = frozenset({"INSERT", "REPLACE", "UPDATE", "DELETE", "MERGE"})
_SCHEMA_CHANGE_KEYWORDS = frozenset({"CREATE", "ALTER", "DROP"})
_ROW_CHANGE_NODE_TYPES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_INSPECTED_NODE_TYPES = (exp.Table, exp.DML, exp.DDL, exp.Drop, exp.Alter, exp.Command, exp.Set, exp.CTE)
# The node types seen so far that are not among the above, cached because isinstance is slow on traits.
_ignored_node_types: set[type] = set()

# Why a statement that starts with one of these keywords is refused, and what to do instead.
_UNSUPPORTED_STATEMENT_ADVICE = {
    "BEGIN START COMMIT END ROLLBACK ABORT SAVEPOINT RELEASE XA": (
        "controls the transaction, and each call is already one transaction. Remove it."
    ),
    "SET RESET DISCARD": "changes a setting, and no state may persist after a call. Remove it.",
    "USE": "changes the connection, and no state may persist after a call. Write schema.table instead.",
    "COPY LOAD INSTALL ATTACH DETACH IMPORT EXPORT": (
        "accesses the server's files, which no setting allows. Use SELECT to read rows."
    ),
    "GRANT REVOKE": "changes accounts, which no setting allows. Ask the administrator.",
    "CALL DO EXECUTE EXEC PREPARE DECLARE HANDLER": "runs code that cannot be checked. Send the SELECT itself.",
    "VACUUM ANALYZE ANALYSE REINDEX CLUSTER OPTIMIZE REPAIR CHECKPOINT FLUSH KILL LOCK": (
        "is maintenance, which no setting allows. Ask the administrator to run it."
    ),
    "CREATE ALTER DROP RENAME COMMENT TRUNCATE REFRESH": (
        "of this kind is never allowed: even the allow_ddl setting covers only permanent tables, views and indexes, "
        "and their schemas. Ask the administrator; for a temporary table, use WITH."
    ),
    "PRAGMA SHOW DESCRIBE DESC": "in this form is not known to be a harmless read. Use SELECT, or the schema tool.",
    "EXPLAIN": "must be followed by a query here. Write EXPLAIN SELECT …, or use the explain tool.",
}


@dataclass(frozen=True, slots=True)
class ParsedSql:
    """The statements of one call, not yet checked."""

    statements: list[ParsedStatement]
    function_names: frozenset[str]  # every name that may be a call, in lower case, to look up in the catalog
    rules: GuardRules


def parse_sql(sql: str, rules: GuardRules) -> ParsedSql:
    """Return the statements of `sql`. Raise PolicyError if it is invalid, unsupported or exceeds a limit."""
    if len(sql) > parser_limits.MAX_SQL_CHARACTERS:
        raise PolicyError(
            f"the SQL has {len(sql):,} characters; the limit is {parser_limits.MAX_SQL_CHARACTERS:,}. Send less."
        )
    sql = sql.removeprefix("\ufeff")
    if len(tokens := tokenize_sql(sql, rules)) > parser_limits.MAX_TOKENS:
        raise PolicyError(f"the SQL has {len(tokens):,} tokens; the limit is {parser_limits.MAX_TOKENS:,}. Send less.")
    statement_spans = list(_split_statements(sql, tokens))
    if not statement_spans:
        raise PolicyError("the SQL is empty. Send a statement such as SELECT.")
    if len(statement_spans) > parser_limits.MAX_STATEMENTS:
        raise PolicyError(
            f"{len(statement_spans)} statements; a call takes at most {parser_limits.MAX_STATEMENTS}. "
            "Use several calls."
        )
    statements = [_parse_statement(sql, start, end, tokens, rules) for start, end, tokens in statement_spans]
    function_names: set[str] = set()
    for statement in statements:
        for call in statement.calls:
            function_names.update((call.name, call.original_name.lower()))
    return ParsedSql(statements, frozenset(function_names), rules)


@lru_cache(maxsize=2048)
def parse_view_definition(sql: str, dialect_name: str) -> ParsedStatement | None:
    """Return the parsed query of a view, or None if it cannot be parsed. `sql` is trusted catalog text."""
    dialect, _ = load_sqlglot_dialect(dialect_name)
    try:
        ((start, end, tokens),) = _split_statements(sql, dialect.tokenize(sql))
        definition = _parse_statement(sql, start, end, tokens, GuardRules(dialect_name))
    except PolicyError, TokenError, ValueError:
        return None
    return definition if definition.kind is StatementKind.QUERY else None


def _split_statements(sql: str, tokens: list[Token]) -> Iterator[tuple[int, int, list[Token]]]:
    """Yield the start position, end position and tokens of each non-empty statement."""
    semicolon_indexes = []
    if ";" in sql:
        semicolon_indexes = [index for index, token in enumerate(tokens) if token.token_type is TokenType.SEMICOLON]
    first_index = 0
    start = 0
    for stop_index in (*semicolon_indexes, len(tokens)):
        end = tokens[stop_index].start if stop_index < len(tokens) else len(sql)
        if stop_index > first_index:
            code_end = tokens[stop_index - 1].end + 1
            comments = sql[code_end:end].rstrip()
            # A trailing line comment would comment out any SQL that an engine appends.
            has_line_comment = "--" in comments or "#" in comments
            text_start = end - len(sql[start:end].lstrip())
            text_end = code_end if has_line_comment else code_end + len(comments)
            yield text_start, text_end, tokens[first_index:stop_index]
        first_index = stop_index + 1
        start = end + 1


def _parse_statement(sql: str, start: int, end: int, tokens: list[Token], rules: GuardRules) -> ParsedStatement:
    words = get_normalized_words(tokens)
    parser_limits.check_nesting_limits(tokens, words)
    normalized_text = " ".join(words)
    kind, prefix_length = _classify_statement(words, normalized_text, rules)
    tree: exp.Expr = exp.Command(this=words[0])
    if kind is not StatementKind.INSPECTION:
        is_schema_change = kind is StatementKind.SCHEMA_CHANGE
        try:
            tree = build_syntax_tree(
                sql, tokens[prefix_length:], words[prefix_length:], rules, is_schema_change=is_schema_change
            )
        except PolicyError:
            # A schema change is validated by its tokens, because sqlglot parses only a part of that grammar.
            if not is_schema_change:
                # Report forbidden syntax as forbidden: a syntax error would prompt a retry with other syntax.
                refuse_matching_patterns(rules.refused_patterns, normalized_text)
                if kind is not StatementKind.ROW_CHANGE:
                    refuse_matching_patterns(rules.refused_in_reads, normalized_text)
                raise
    if isinstance(tree, _ROW_CHANGE_NODE_TYPES):
        if kind is StatementKind.EXPLAIN:
            raise PolicyError("EXPLAIN is only for reads here. Explain a SELECT with the same FROM and WHERE.")
        kind = StatementKind.ROW_CHANGE  # also for WITH c AS (…) DELETE …
    elif kind is StatementKind.ROW_CHANGE or (
        kind in (StatementKind.QUERY, StatementKind.EXPLAIN) and not _is_query(tree)
    ):
        raise PolicyError(f"this {words[0]} statement is not known to be a read. Use SELECT.")
    tables = _collect_tables_and_refuse_nested_statements(tree, kind)
    calls = find_function_calls(tokens, words, tables, tree, rules)
    return ParsedStatement(sql[start:end], start, tokens, words, normalized_text, kind, tree, tables, calls)


def _classify_statement(words: list[str], normalized_text: str, rules: GuardRules) -> tuple[StatementKind, int]:
    """Return the statement's kind, and the number of tokens in its EXPLAIN prefix, which the tree omits."""
    if words[0] in _QUERY_KEYWORDS:
        return StatementKind.QUERY, 0
    if words[0] in _ROW_CHANGE_KEYWORDS:
        return StatementKind.ROW_CHANGE, 0
    if explain := compile_pattern(f"(?:{rules.explain_pattern}) ").match(normalized_text):
        prefix_length = explain[0].count(" ")
        keyword = words[prefix_length] if prefix_length < len(words) else ""
        if keyword in _QUERY_KEYWORDS or keyword in _ROW_CHANGE_KEYWORDS or keyword in rules.query_keywords:
            return StatementKind.EXPLAIN, prefix_length
    if compile_pattern(rules.inspection_pattern).fullmatch(normalized_text):
        return StatementKind.INSPECTION, 0
    if words[0] in rules.query_keywords:
        return StatementKind.QUERY, 0
    schema_change_pattern = rules.schema_change_pattern
    if schema_change_pattern and compile_pattern(f"(?:{schema_change_pattern})(?: |$)").match(normalized_text):
        return StatementKind.SCHEMA_CHANGE, 0
    if words[0] in _SCHEMA_CHANGE_KEYWORDS and not schema_change_pattern:
        raise PolicyError(
            f"{words[0]} changes the schema, which no setting allows on this engine. For a temporary table, use WITH."
        )
    raise _build_unsupported_statement_error(words)


def _is_query(tree: exp.Expr) -> bool:
    return isinstance(tree, _QUERY_NODE_TYPES)


def _collect_tables_and_refuse_nested_statements(tree: exp.Expr, kind: StatementKind) -> list[exp.Table]:
    """Return the table nodes of `tree`. Raise PolicyError for a nested write, as in `WITH d AS (DELETE …) SELECT …`.

    One function does both, so that the tree is traversed once.
    """
    tables = []
    for node in tree.walk():
        if type(node) in _ignored_node_types or node is tree:
            continue
        if not isinstance(node, _INSPECTED_NODE_TYPES):
            _ignored_node_types.add(type(node))
        elif isinstance(node, exp.Table):
            tables.append(node)
        elif kind is not StatementKind.SCHEMA_CHANGE and _is_nested_statement(node, tree):
            raise PolicyError(
                "a statement nested in another, as in WITH, must be a SELECT. "
                "A change must be a statement of its own, in the execute tool (the allow_writes setting)."
            )
    return tables


def _is_nested_statement(node: exp.Expr, root: exp.Expr) -> bool:
    if isinstance(node, exp.CTE):
        return not _is_query(node.this)
    # MERGE … WHEN MATCHED THEN UPDATE is part of the MERGE.
    return not (isinstance(node.parent, exp.When) and isinstance(root, exp.Merge))


def _build_unsupported_statement_error(words: list[str]) -> PolicyError:
    verb = "quoted text" if words[0][0] in "'\"" else words[0][:_MAX_QUOTED_KEYWORD_CHARACTERS]
    for verbs, advice in _UNSUPPORTED_STATEMENT_ADVICE.items():
        if verb in verbs.split():
            return PolicyError(f"{verb} {advice}")
    return PolicyError(f"{verb} does not start a known read. Start with SELECT, WITH or EXPLAIN.")
