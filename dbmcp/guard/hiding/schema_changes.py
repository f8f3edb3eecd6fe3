"""Checks schema changes while anything is hidden or masked. sqlglot parses few of them, so this reads their tokens."""

import re
from collections.abc import Sequence

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.name_matching import normalize_identifier, truncate_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.patterns import HidePattern, matches_glob
from dbmcp.guard.hiding.text_matching import NameMatcher
from dbmcp.guard.hiding.writes import find_columns_sharing_restricted_constraint
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.guard.table_references import ViewDefinitions
from dbmcp.guard.tokenizer import QUOTED_TOKEN_TYPES, is_identifier_or_keyword
from dbmcp.model.catalog import Table, TableName

# The words that may precede the name of a table with restricted columns, such as `ALTER TABLE` or `CREATE INDEX i ON`.
# These statements neither unhide nor copy a column.
_ALLOWED_DDL_TARGET_PREFIX = re.compile(
    r"(?:ALTER TABLE(?: IF EXISTS)?(?: ONLY)?|CREATE(?: UNIQUE)? INDEX(?: IF NOT EXISTS)?(?: \S+)? ON"
    r"|COMMENT ON (?:TABLE|COLUMN)|.* REFERENCES)(?: \S+ \.)*"
)
# ALTER TABLE actions that move data out of a pattern's scope. DROP can remove the foreign key that hides a column.
_MOVES_DATA = re.compile(
    r" (?:RENAME|INHERIT|ATTACH|DETACH|EXCHANGE|PARTITION|CONVERT|SCHEMA|DROP(?! DEFAULT| NOT ))\b"
)
# `DROP TABLE t CASCADE`, but not `ON DELETE CASCADE`.
_CASCADE = re.compile(r"(?<! DELETE)(?<! UPDATE) CASCADE\b")
_MAX_DDL_TARGET_PREFIX_WORDS = 12


def is_create_as_select(statement: ParsedStatement) -> bool:
    """Return whether `statement` is CREATE … AS SELECT with no other table, so that its query can be checked."""
    tree = statement.tree
    if not (isinstance(tree, exp.Create) and isinstance(tree.expression, exp.Query)):
        return False
    sources = list(tree.expression.find_all(exp.Table))
    return isinstance(tree.this, exp.Table) and len(statement.tables) == 1 + len(sources)


def refuse_new_masked_columns(statement: ParsedStatement, patterns: Sequence[HidePattern]) -> None:
    """Raise PolicyError if `statement` could create a column that one of the mask `patterns` matches.

    With `*.email` masked, `CREATE VIEW guess AS SELECT 'a@b.c' AS email` would return the pseudonym of a guess.
    """
    if statement.words[0] in ("DROP", "TRUNCATE", "COMMENT"):
        return
    names: set[str] = set()
    for name in _get_names_and_strings(statement):
        names |= _get_stored_name_variants(name)
    is_new_table = statement.words[0] == "CREATE" and "INDEX" not in statement.words[1:3]
    target = statement.tree.find(exp.Table) if is_new_table and isinstance(statement.tree, exp.Create) else None
    table_names = _get_stored_name_variants(target.name) if target else names
    for pattern in patterns:
        *_, table_glob, column_glob = ["", *pattern.split_globs()]
        if not any(matches_glob(name, table_glob) for name in table_names):
            continue
        # A new or renamed table can get its column names from another table.
        may_copy_column_names = table_glob != "*" and (is_new_table or "RENAME" in statement.words)
        if may_copy_column_names or any(matches_glob(name, column_glob) for name in names):
            raise PolicyError(f"this change could create a column that mask {pattern.text} matches. Use other names.")
        if not _has_only_named_outputs(statement):
            raise PolicyError(
                f"with mask {pattern.text}, each new column needs a name. List them, as expression AS name."
            )


def _get_stored_name_variants(name: str) -> set[str]:
    """Return the names that an engine may store for `name`, as engines trim and truncate names."""
    return {name, name.strip(), truncate_identifier(name)}


def _has_only_named_outputs(statement: ParsedStatement) -> bool:
    """Return whether every column that `statement` creates from a query has an explicit name.

    An engine names the column of `SELECT trim('a' /* email */)` after the expression's text.
    """
    has_query = "SELECT" in statement.words or "VALUES" in statement.words
    creates_columns = statement.words[0] == "CREATE" or "VIEW" in statement.words
    if not (has_query and creates_columns):
        return True
    query = statement.tree.expression if isinstance(statement.tree, exp.Create) else None
    if not isinstance(query, exp.Query):
        return "AS" not in statement.words and "SELECT" not in statement.words
    return bool(query.selects) and all(
        isinstance(item, exp.Alias | exp.Column) and not item.is_star for item in query.selects
    )


def check_schema_change(statement: ParsedStatement, hidden: HiddenObjects, views: ViewDefinitions) -> None:
    """Raise PolicyError if `statement` could unhide, copy, test or destroy restricted data."""
    words = statement.words
    if (
        "SELECT" in words or "TABLE" in words[4:]
    ):  # TABLE after the first words is a query: CREATE TABLE copy AS TABLE users
        raise PolicyError(
            "while data is hidden, a query can stand only in a plain CREATE TABLE or VIEW name AS SELECT …."
        )
    restricted = [name for name in hidden.catalog.tables if hidden.is_restricted(name)]
    names = _get_names_and_strings(statement)
    normalized_names = set(map(normalize_identifier, names))
    if words[1:2] == ["SCHEMA"] and any(normalize_identifier(name.schema) in normalized_names for name in restricted):
        raise PolicyError("this schema holds hidden data, so only the administrator can change it.")
    if _CASCADE.search(statement.normalized_text) and _cascades_to_restricted_table(statement, names, hidden, views):
        raise PolicyError("CASCADE would reach data that is hidden or masked. Remove it, and name each table.")
    restricted_names = NameMatcher(name.name for name in restricted)
    for index, token in enumerate(statement.tokens):
        is_string = token.token_type is TokenType.STRING
        # fts5(sql, content='sqlite_master')
        is_module_argument = words[1] == "VIRTUAL" and token.token_type in QUOTED_TOKEN_TYPES
        is_system_table = normalize_identifier(token.text) in hidden.rules.system_relations
        if is_module_argument and (is_system_table or restricted_names.has_match_in(token.text)):
            raise _build_schema_change_error(token.text)
        if is_identifier_or_keyword(token) or (is_string and words[0] != "COMMENT"):
            for table in hidden.find_restricted_tables(token.text):
                if not _is_allowed_ddl_target(index, table, statement, hidden, normalized_names):
                    raise _build_schema_change_error(token.text)


def _get_names_and_strings(statement: ParsedStatement) -> set[str]:
    return {
        token.text
        for token in statement.tokens
        if is_identifier_or_keyword(token) or token.token_type is TokenType.STRING
    }


def _cascades_to_restricted_table(
    statement: ParsedStatement, names: set[str], hidden: HiddenObjects, views: ViewDefinitions
) -> bool:
    """Return whether the CASCADE of `statement`, applied to the tables in `names`, affects a restricted table.

    TRUNCATE follows foreign keys transitively. DROP removes the dependent views, and the foreign keys of other tables.
    """
    catalog = hidden.catalog
    is_truncate = statement.words[0] == "TRUNCATE"
    named_tables: set[TableName] = set()
    for name in names:
        named_tables.update(table.name for table in catalog.find_tables_by_name(name))
    affected_tables = set(named_tables)
    pending = list(named_tables)
    while pending:
        children = {child.name for child, _ in catalog.incoming_foreign_keys.get(pending.pop(), ())} - affected_tables
        affected_tables |= children
        if is_truncate:
            pending += children
    if any(map(hidden.is_restricted, affected_tables)):
        return True
    if is_truncate:
        return False
    for view_name, definition in views.definitions.items():
        if not hidden.is_restricted(view_name):
            continue
        sources = views.iter_referenced_tables([catalog.tables[view_name]])
        if definition is None or any(source.name in named_tables for source in sources):
            return True
    return False


def _is_allowed_ddl_target(
    index: int, table: Table, statement: ParsedStatement, hidden: HiddenObjects, normalized_names: set[str]
) -> bool:
    """Return whether the restricted table's name is allowed at token `index`."""
    words = statement.words
    if table.name in hidden.tables:
        return False
    restricted_names = map(normalize_identifier, hidden.get_restricted_column_names(table))
    if normalized_names.intersection(restricted_names):
        return False
    if any(hidden.is_revealing_system_column(table, name) for name in normalized_names):
        return False
    names_partition = normalize_identifier(statement.tokens[index].text) != normalize_identifier(table.name.name)
    if names_partition and hidden.has_restricted_partition_key(table):
        return False
    preceding_text = " ".join(words[max(0, index - _MAX_DDL_TARGET_PREFIX_WORDS) : index])
    next_word = words[index + 1] if index + 1 < len(words) else ""
    if "INDEX" in words[1:3] and "(" in preceding_text and next_word != "." and table.get_column(table.name.name):
        return True  # a column with its table's name: CREATE INDEX i ON salary (salary)
    if words[0] == "ALTER" and _MOVES_DATA.search(statement.normalized_text):
        return False
    # ALTER COLUMN bonus TYPE int USING 5000 tests a constraint as an UPDATE does.
    if (
        words[0] == "ALTER"
        and "REFERENCES" not in preceding_text
        and normalized_names & find_columns_sharing_restricted_constraint(table, hidden)
    ):
        return False
    if not _ALLOWED_DDL_TARGET_PREFIX.fullmatch(preceding_text):
        return False
    # Without a column list, REFERENCES means the primary key.
    return "REFERENCES" not in preceding_text or next_word == "("


def _build_schema_change_error(name: str) -> PolicyError:
    return PolicyError(f"this change to or from {name} could expose hidden data. Ask the administrator to make it.")
