"""The dialect-specific rules of the guard. Each engine defines its own; the defaults are standard SQL.

Patterns are regular expressions. Except in LexicalRules, they are matched against a statement's *normalized text*:
its tokens in upper case, separated by one space, as in `SHOW COLUMNS FROM "T" LIKE 'A_'`. Within quotes, every
character other than a letter or digit becomes `_`. The pattern `(?!)` matches nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.name_matching import NameSet
from dbmcp.model.rows import TypeCategory

STRING_PATTERN = r"'(?:[^']++|'')*+'"
DOUBLE_QUOTED_PATTERN = r'"(?:[^"]++|"")*+"'
BACKTICKED_PATTERN = r"`(?:[^`]++|``)*+`"
QUALIFIED_NAME_PATTERN = r"\S+(?: \. \S+)*"  # `DB . T` in normalized text
# Matches SQL that may contain a credential. It uses only the regular expression syntax that all engines share.
CREDENTIAL_PATTERN = (
    "passw|passphrase|pwd|identified|credential|crypt|secret|token|(api|access|private)[_ ]?key|://[^ ]*@"
)
# `EXPLAIN ANALYZE` or `EXPLAIN (FORMAT JSON)`, but not the parenthesized query of `EXPLAIN (SELECT 1)`.
_EXPLAIN_PATTERN = r"EXPLAIN(?: ANALYZE| VERBOSE)*(?: \( (?!SELECT |WITH |VALUES |TABLE |\()[^()]*\))?"


@dataclass(frozen=True, eq=False)
class LexicalRules:
    """How the engine delimits quoted text and comments, which can differ from sqlglot's tokenizer."""

    # Strings and quoted names, with their prefixes.
    quoted_pattern: str = rf"(?:[uU]&|[xX])?{STRING_PATTERN}|{DOUBLE_QUOTED_PATTERN}"
    line_comment_pattern: str = r"--[^\n\r]*"
    has_nested_comments: bool = False
    allows_leading_digits: bool = False  # an unquoted name may start with a digit
    # Maps a pattern for the start of a comment or of quoted text to the reason for refusing it.
    refused_patterns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class SessionSqlRules:
    """The relations and statements that expose other sessions' SQL, which can contain passwords."""

    relations: NameSet
    columns: NameSet  # the columns of `relations` that hold SQL
    # Returns SQL that truncates a column at its first quote if it matches CREDENTIAL_PATTERN, case-insensitively.
    build_redaction_sql: Callable[[str], str]
    schemas: frozenset[str] | None = None  # the schemas of `relations`; None for any schema
    inspection_pattern: str = r"(?!)"  # the SHOW statements that expose such SQL


@dataclass(frozen=True, eq=False)
class GuardRules:
    """The statements, functions and relations that the guard allows or refuses in one dialect."""

    sqlglot_dialect: str  # sqlglot's name for the dialect
    lexical_rules: LexicalRules = LexicalRules()
    supports_in_table_syntax: bool = False  # `x IN t` means `x IN (SELECT * FROM t)`
    # Keywords other than SELECT, WITH, VALUES and TABLE that start a query, each with the token to parse it as.
    query_keywords: Mapping[str, TokenType] = field(default_factory=dict)
    reserved_keywords: frozenset[str] = frozenset()  # never names, although they can be on other engines
    harmless_into_pattern: str = r"(?!)"  # an INTO that writes nothing

    # Statements. Each `refused_*` mapping is from a pattern to the reason for the refusal.
    explain_pattern: str = _EXPLAIN_PATTERN  # the EXPLAIN prefix of a query
    inspection_pattern: str = rf"SHOW .*|DESC(?:RIBE)? {QUALIFIED_NAME_PATTERN}"  # complete read-only statements
    refused_patterns: Mapping[str, str] = field(default_factory=dict)  # searched for in every statement
    refused_in_reads: Mapping[str, str] = field(default_factory=dict)
    schema_change_pattern: str = ""  # the prefixes of the statements that allow_ddl permits, if any
    refused_in_schema_changes: Mapping[str, str] = field(default_factory=dict)

    # Functions. Every other name that may be a call is looked up in the engine's catalog.
    # Keywords that may precede `(` and never call a function in the catalog.
    non_function_keywords: NameSet = field(default_factory=NameSet)
    unsafe_functions: Mapping[str, NameSet] = field(default_factory=dict)  # by reason: "reads the server's files"
    safe_volatile_functions: NameSet = field(default_factory=NameSet)  # allowed although the catalog says volatile
    write_functions: NameSet = field(default_factory=NameSet)  # allowed only in a statement that changes something
    has_field_call_syntax: bool = False  # `(x).f` and `alias.f` can mean `f(x)`
    non_row_functions: NameSet = field(default_factory=NameSet)  # functions that `table.f` cannot be a call of

    # Relations, as `name` in any schema or as `schema.name`.
    denied_relations: Mapping[str, NameSet] = field(default_factory=dict)  # by reason: "holds credentials"
    system_relations: NameSet = field(default_factory=NameSet)  # no statement may modify these
    default_schema: str = ""  # the schema of an unqualified name, if the lists above can contain it
    check_tables: Callable[[list[exp.Table]], None] | None = None  # an additional check; raises PolicyError
    session_sql: SessionSqlRules | None = None
    # Syntax that reads what earlier statements left on a pooled connection. It is refused where roles share one.
    connection_state_pattern: str = r"(?!)"

    can_name_other_databases: bool = False  # `other.t` reads a database of the same server that the catalog lacks

    # Under `hide` or `mask`.
    # Functions that read data or definitions that the SQL does not name.
    revealing_functions: NameSet = field(default_factory=NameSet)
    revealing_columns: NameSet = field(default_factory=NameSet)  # not in the catalog, and may reveal any other column
    revealing_relations: NameSet = field(default_factory=NameSet)  # system views and schemas, refused wherever named
    has_row_and_method_syntax: bool = False  # a table's alias is its whole row, and `x.f` can use any column `x`
    has_table_macros: bool = False  # a function in FROM can return the columns of any table
    safe_inspection_pattern: str = r"(?!)"  # the inspection statements that reveal nothing about tables
    dummy_tables: NameSet = field(default_factory=NameSet)  # not in the catalog, and hold no user data
    system_columns: NameSet = field(default_factory=NameSet)  # in every table, and reveal none of its values
    primary_key_aliases: NameSet = field(default_factory=NameSet)  # other names for a primary key of one column
    shadow_table_suffixes: frozenset[str] = frozenset()  # virtual table `t` stores its data in tables `t_<suffix>`
    partition_identifiers: NameSet = field(default_factory=NameSet)  # system columns that identify a row's partition
    generated_key_functions: NameSet = field(default_factory=NameSet)  # return the key of the last inserted row
    relation_type: str = ""  # the type that converts between a table's name and its object ID
    relation_functions: NameSet = field(default_factory=NameSet)  # report on the table that their first argument names
    derived_table_advice: Mapping[str, str] = field(default_factory=dict)  # for errors that a derived table causes

    # Under `mask`. Returns the SQL of a column's pseudonym, with BOUND_VALUE_MARKER in place of the key.
    build_pseudonym_sql: Callable[[str, TypeCategory], str] | None = None
    materialization_clause: str = ""  # ends a derived table that the planner should store and index
    variable_pattern: str = r"(?!)"  # the syntax through which a statement could read the key
