"""Validates parsed statements against a policy and a dialect's rules, and builds the statements to execute."""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import NameSet, normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.parsed_statement import ParsedStatement, StatementKind, compile_pattern, refuse_matching_patterns
from dbmcp.guard.parser import ParsedSql
from dbmcp.guard.placeholders import iter_placeholder_indexes
from dbmcp.guard.policy import Policy, check_function_calls
from dbmcp.guard.row_limit import find_limit_position
from dbmcp.guard.session_sql import build_session_sql_substitutions, is_session_sql_inspection
from dbmcp.guard.statement import BOUND_VALUE_MARKER, ParameterValue, Statement, StatementEffect, Substitution
from dbmcp.guard.tokenizer import is_identifier_or_keyword
from dbmcp.model.pseudonyms import MASK_KEY

_EFFECT_REFUSALS = {
    StatementEffect.READ: "only reads. Use the query tool.",
    StatementEffect.WRITE: "changes rows. Use the execute tool, if the administrator has set allow_writes.",
    StatementEffect.DDL: (
        "changes the schema or empties a table. Use the execute tool, if the administrator has set allow_ddl."
    ),
}
_READ_ONLY_ENGINE_REFUSAL = "is a write, and none is offered on this engine. Give the SQL to the user instead."
_LOCK_REFUSALS = {
    r" FOR (?:NO KEY |KEY )?(?:UPDATE|SHARE)\b| LOCK IN SHARE MODE": "this would lock rows. Leave that clause out."
}
_INTO_REFUSALS = {
    r"(?<! AS)(?<! \.) INTO (?!\()": (
        "INTO would write a table, a file or a variable. Leave it out to get the rows; "
        "a new table takes CREATE TABLE … AS in the execute tool."
    )
}
# The INTO of `INSERT OR IGNORE INTO t`, which names the target of a write and is allowed.
_WRITE_TARGET_INTO_PATTERN = r"\b(?:INSERT|REPLACE|MERGE)(?: OR \w+| IGNORE| \w+_PRIORITY)* INTO "
_SCHEMA_CHANGE_REFUSALS = {
    # CREATE TABLE t AS WITH d AS (DELETE FROM u RETURNING *) SELECT …
    r"[()] (?:INSERT INTO|UPDATE|DELETE FROM|MERGE INTO) | AS EXECUTE ": (
        "a schema change may hold a SELECT, but no other statement. Send each on its own."
    )
}
# After these words, some engines accept a string as a name: `DROP TABLE 't'`.
_BEFORE_NAME = frozenset({".", "IN", "TABLE", "VIEW", "INDEX", "EXISTS", "TO"})


def validate_statements(
    parsed: ParsedSql, policy: Policy, parameters: Mapping[str, ParameterValue] | None = None
) -> list[Statement]:
    """Return the executable form of every statement in `parsed`. Raise PolicyError if any violates `policy`."""
    has_schema_change = any(statement.kind is StatementKind.SCHEMA_CHANGE for statement in parsed.statements)
    if policy.hide_policy and len(parsed.statements) > 1 and has_schema_change:
        # The statements after it would be checked against a stale catalog.
        raise PolicyError("while data is hidden, a schema change must be alone in its call. Send them one at a time.")
    rules = parsed.rules
    validated_statements = []
    for number, statement in enumerate(parsed.statements, 1):
        try:
            parameter_indexes = []
            if parameters is not None:
                parameter_indexes = list(iter_placeholder_indexes(statement.tokens, parameters))
            _check_statement(statement, policy, rules)
            if policy.hide_policy:
                substitutions = policy.hide_policy.check_and_build_substitutions(statement, set(parameter_indexes))
            else:
                substitutions = build_session_sql_substitutions(statement, rules, policy.session_sql_columns)
            validated_statements.append(
                _build_statement(statement, policy, rules, parameter_indexes, parameters or {}, substitutions)
            )
        except PolicyError as error:
            if len(parsed.statements) == 1:
                raise
            raise PolicyError(f"statement {number} (so none ran): {error.args[0]}") from None
    return validated_statements


def _check_statement(statement: ParsedStatement, policy: Policy, rules: GuardRules) -> None:
    effect = statement.effect
    normalized_text = statement.normalized_text
    tree = statement.tree
    if effect not in policy.allowed_effects:
        verb = tree.key.upper() if statement.words[0] in ("WITH", "(") else statement.words[0]
        reason = _EFFECT_REFUSALS[effect] if policy.engine_supports_writes else _READ_ONLY_ENGINE_REFUSAL
        raise PolicyError(f"{verb} {reason}")
    refuse_matching_patterns(rules.refused_patterns, normalized_text)
    if " INTO " in normalized_text:
        remaining_text = compile_pattern(rules.harmless_into_pattern).sub(" ", normalized_text)
        if effect is StatementEffect.WRITE:
            remaining_text = compile_pattern(_WRITE_TARGET_INTO_PATTERN).sub("", remaining_text, count=1)
        refuse_matching_patterns(_INTO_REFUSALS, remaining_text)
    if StatementEffect.WRITE not in policy.allowed_effects or effect is StatementEffect.DDL:
        refuse_matching_patterns(_LOCK_REFUSALS, normalized_text)
    if effect is StatementEffect.READ:
        refuse_matching_patterns(rules.refused_in_reads, normalized_text)
    elif effect is StatementEffect.DDL:
        refuse_matching_patterns({**_SCHEMA_CHANGE_REFUSALS, **rules.refused_in_schema_changes}, normalized_text)
    elif isinstance(tree, exp.Update | exp.Delete) and not tree.args.get("where"):
        raise PolicyError(f"{tree.key.upper()} without WHERE would change every row. Say which rows in a WHERE.")
    _check_protected_relations(statement, rules)
    check_function_calls(statement, policy, rules)
    if rules.check_tables:
        rules.check_tables(statement.tables)


def _build_statement(
    statement: ParsedStatement,
    policy: Policy,
    rules: GuardRules,
    parameter_indexes: list[int],
    parameters: Mapping[str, ParameterValue],
    substitutions: tuple[Substitution, ...],
) -> Statement:
    tokens, offset = statement.tokens, statement.offset
    placeholder_spans = []
    values_by_position: list[tuple[int, ParameterValue]] = []
    for start, _, sql in substitutions:
        values_by_position += [(start, MASK_KEY)] * sql.count(BOUND_VALUE_MARKER)
    for index in parameter_indexes:
        start = tokens[index].start - offset
        end = tokens[index].end + 1 - offset
        name = statement.text[start:end]
        if name not in parameters:
            raise PolicyError(f"the SQL uses :{name}, which has no value. Declare it among the query's params.")
        values_by_position.append((start, parameters[name]))
        placeholder_spans.append((start - 1, end))  # with the colon
    is_query = statement.kind is StatementKind.QUERY
    limit_position = find_limit_position(statement.tree, tokens, statement.words, offset) if is_query else None
    return Statement(
        text=statement.text,
        tree=statement.tree,
        effect=statement.effect,
        bound_values=tuple(value for _, value in sorted(values_by_position, key=itemgetter(0))),
        is_query=is_query,
        placeholder_spans=tuple(placeholder_spans),
        limit_position=limit_position,
        substitutions=substitutions,
        reports_session_sql=is_session_sql_inspection(statement, rules),
        is_readable=policy.hide_policy.is_column_readable if policy.hide_policy else None,
    )


def _check_protected_relations(statement: ParsedStatement, rules: GuardRules) -> None:
    """Raise PolicyError if `statement` names a denied relation or modifies a system relation."""
    lowercase_text = statement.normalized_text.lower() if statement.normalized_text.isascii() else None
    for reason, names in rules.denied_relations.items():
        # This text pre-filter avoids the token scan for most statements.
        if lowercase_text is not None and not names.may_occur_in(lowercase_text):
            continue
        if relation := _find_first_listed_relation(names, _iter_all_qualified_names(statement), rules):
            raise PolicyError(f"{relation} {reason}, so no setting allows access. Ask the administrator.")
    if statement.kind is StatementKind.SCHEMA_CHANGE:
        # Every name counts, because a system table can be written through a view of it.
        modified_names = _iter_all_qualified_names(statement)
    elif statement.kind is StatementKind.ROW_CHANGE:
        modified_names = _iter_qualified_table_names(
            table for table in statement.tables if not table.find_ancestor(exp.Select)
        )
    else:
        return
    if relation := _find_first_listed_relation(rules.system_relations, modified_names, rules):
        raise PolicyError(
            f"{relation} is a system or temporary relation, and no setting allows changing it. Use ordinary tables."
        )


def _find_first_listed_relation(
    names: NameSet, qualified_names: Iterable[tuple[str, str]], rules: GuardRules
) -> str | None:
    for schema, name in qualified_names:
        # In `FROM .user`, the word before the dot is not a schema, so the default schema is tried for every name.
        for candidate in (name, f"{schema}.{name}", f"{rules.default_schema}.{name}"):
            if candidate in names:
                return candidate
    return None


def _iter_qualified_table_names(tables: Iterable[exp.Table]) -> Iterator[tuple[str, str]]:
    return ((normalize_identifier(table.db), normalize_identifier(table.name)) for table in tables)


def _iter_all_qualified_names(statement: ParsedStatement) -> Iterator[tuple[str, str]]:
    """Yield (qualifier, name) for every name, so that the check does not depend on what is parsed as a table."""
    tokens, words = statement.tokens, statement.words
    for index in range(1, len(tokens)):
        token = tokens[index]
        previous_word = words[index - 1]
        if is_identifier_or_keyword(token) or (token.token_type is TokenType.STRING and previous_word in _BEFORE_NAME):
            qualifier = normalize_identifier(tokens[index - 2].text) if previous_word == "." else ""
            yield qualifier, normalize_identifier(token.text)
    yield from _iter_qualified_table_names(statement.tables)
