"""Refuses the syntax that reaches restricted data, or the mask key, without a reference to a table or a column."""

from collections.abc import Collection

from sqlglot import ParseError, TokenError, exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.parsed_statement import ParsedStatement, compile_pattern
from dbmcp.guard.tokenizer import is_identifier_or_keyword


def refuse_side_channels(statement: ParsedStatement, hidden: HiddenObjects, index_names: Collection[str]) -> None:
    """Raise PolicyError if `statement` could infer restricted data or read the mask key.

    `index_names` has the normalized names of the indexes on restricted columns.
    """
    _refuse_index_hints(statement, hidden, index_names)
    _refuse_relation_arguments(statement, hidden)
    _refuse_generated_keys(statement, hidden)
    if hidden.masked_columns and compile_pattern(hidden.rules.variable_pattern).search(statement.normalized_text):
        raise PolicyError(
            "variables and positional parameters are not available while data is masked. Write the value."
        )


def _refuse_index_hints(statement: ParsedStatement, hidden: HiddenObjects, index_names: Collection[str]) -> None:
    """Raise PolicyError for `FORCE INDEX (by_salary)`, which would sort the rows by a hidden column."""
    if not compile_pattern(r" (?:INDEX|INDEXED|KEY|CONSTRAINT) ").search(statement.normalized_text):
        return
    # MySQL accepts any unambiguous prefix of an index's name.
    for hint in statement.tree.find_all(exp.IndexTableHint):
        if hint.name.upper() == "IGNORE":
            continue
        for hinted_index in hint.expressions:
            name = normalize_identifier(hinted_index.name)
            is_prefix_of_hidden_index = any(hidden_name.startswith(name) for hidden_name in index_names)
            if is_prefix_of_hidden_index and not _is_complete_index_name(name, statement, hidden):
                raise PolicyError(f"{name} is not available. The schema tool lists the indexes that are.")
    for token in statement.tokens:
        if normalize_identifier(token.text) in index_names and (
            is_identifier_or_keyword(token) or " INDEXED " in statement.normalized_text
        ):
            raise PolicyError(f"{token.text} is not available. The schema tool lists the indexes that are.")


def _is_complete_index_name(name: str, statement: ParsedStatement, hidden: HiddenObjects) -> bool:
    """Return whether the normalized `name` is the complete name of an index on a table in `statement`."""
    if name == "primary":
        return True
    for table in filter(None, map(hidden.catalog.resolve_table, statement.tables)):
        if any(normalize_identifier(index.name) == name for index in table.indexes):
            return True
    return False


def _refuse_generated_keys(statement: ParsedStatement, hidden: HiddenObjects) -> None:
    """Raise PolicyError for `last_insert_rowid()` if a primary key is restricted.

    After an insert, that function returns one more than the key's previous maximum.
    """
    for call in statement.calls:
        if call.name not in hidden.rules.generated_key_functions:
            continue
        for table in hidden.catalog.tables.values():
            has_restricted_key = len(table.primary_key) == 1 and hidden.is_restricted_column(table, *table.primary_key)
            if has_restricted_key and table.name not in hidden.tables:
                raise PolicyError(
                    f"{call.original_name}() could reveal a key that is hidden or masked. Use RETURNING or a SELECT."
                )


def _refuse_relation_arguments(statement: ParsedStatement, hidden: HiddenObjects) -> None:
    """Raise PolicyError unless each relation function or cast is applied to the name of an unrestricted table.

    `pg_relation_size('audit_log')` would measure a hidden table, and `16384::regclass` would name one.
    """
    rules = hidden.rules
    if not rules.relation_type:
        return
    tokens = statement.tokens
    words = [*statement.words, "", "", "", ""]  # padded for lookahead
    for index, token in enumerate(tokens):
        if not is_identifier_or_keyword(token):
            continue
        name = normalize_identifier(token.text)
        if name in rules.relation_functions and words[index + 1] not in (".", ""):
            # name('table'), name('table', …) or name('table'::regclass)
            has_cast = words[index + 3] == "::" and words[index + 4].lower() == rules.relation_type
            argument_end = index + 5 if has_cast else index + 3
            word_after_argument = words[min(argument_end, len(words) - 1)]
            is_safe = (
                words[index + 1] == "("
                and word_after_argument in (")", ",")
                and _is_unrestricted_table_literal(statement, index + 2, hidden)
            )
        elif name in rules.relation_functions:
            is_safe = words[index + 1] == "."  # a qualifier, not a call
        elif name == rules.relation_type:
            # 'table'::regclass or tableoid::regclass
            is_partition_name = words[index - 2].lower() in rules.partition_identifiers
            is_safe = words[index - 1] == "::" and (
                is_partition_name or _is_unrestricted_table_literal(statement, index - 2, hidden)
            )
        else:
            continue
        if not is_safe:
            raise PolicyError(
                f"while data is hidden, {token.text} takes only the quoted name of a table "
                "that has no hidden or masked column."
            )


def _is_unrestricted_table_literal(statement: ParsedStatement, index: int, hidden: HiddenObjects) -> bool:
    token = statement.tokens[index]
    if token.token_type is not TokenType.STRING:
        return False
    try:
        reference = exp.to_table(token.text, dialect=hidden.rules.sqlglot_dialect)
    except ParseError, TokenError, ValueError:
        return False
    table = hidden.catalog.resolve_table(reference)
    return table is not None and not hidden.find_restricted_tables(reference.name)
