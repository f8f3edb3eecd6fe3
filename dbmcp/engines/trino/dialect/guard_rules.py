"""The guard rules of Trino, and the SQL that redacts query text and computes a masked column's pseudonym."""

import re

from sqlglot import exp

from dbmcp.dialect.guard_rules import CREDENTIAL_PATTERN, QUALIFIED_NAME_PATTERN, GuardRules, SessionSqlRules
from dbmcp.dialect.name_matching import NameSet
from dbmcp.errors import PolicyError
from dbmcp.guard.statement import BOUND_VALUE_MARKER
from dbmcp.model.pseudonyms import PSEUDONYM_DIGITS, PSEUDONYM_PREFIX
from dbmcp.model.rows import TypeCategory

_PASSTHROUGH_REASON = (
    "passes text to another system, where nothing checks it. Select from the catalog's tables instead."
)
_SHOW_SERVER_PATTERN = r"CATALOGS|FUNCTIONS|SESSION"
# SHOW CREATE CATALOG is excluded, because it prints a connector's passwords.
_SHOW_OBJECTS_PATTERN = (
    r"SCHEMAS|TABLES|COLUMNS|STATS|GRANTS|(?:CURRENT )?ROLES|ROLE GRANTS"
    r"|CREATE (?:TABLE|VIEW|MATERIALIZED VIEW|SCHEMA|FUNCTION)"
)
# Pinot and Elasticsearch accept a query as a table name, as in `FROM pinot.default."SELECT a FROM t"`.
_QUERY_IN_TABLE_NAME = re.compile(r"\bselect\b.*\bfrom\b|\$query:", re.IGNORECASE | re.DOTALL)
_MAX_SEARCHED_NAME_LENGTH = 10_000  # bounds the time of that search


def _reject_passthrough_table_names(tables: list[exp.Table]) -> None:
    if any(_QUERY_IN_TABLE_NAME.search(table.name[:_MAX_SEARCHED_NAME_LENGTH]) for table in tables):
        raise PolicyError(f"a query in the place of a table's name {_PASSTHROUGH_REASON}")


def _build_redaction_sql(column: str) -> str:
    """Return SQL that truncates the query text in `column` at its first string literal if it may hold a credential."""
    redacted = f"regexp_replace({column}, '(?s)''.*', '''***''')"
    return f"IF(regexp_like({column}, '(?i){CREDENTIAL_PATTERN}'), {redacted}, {column})"


def _build_pseudonym_sql(column: str, category: TypeCategory) -> str:
    """Return SQL for the pseudonym of a masked `column`. Trino has no variables, so the key is a literal in it."""
    text_sql = f"CAST({column} AS varchar)"
    if category is TypeCategory.BYTES:
        text_sql = f"to_hex({column})"
    elif category in (TypeCategory.JSON, TypeCategory.OTHER):  # Arrays, maps and rows cannot be cast to varchar.
        text_sql = f"IF({column} IS NOT NULL, format('%s', {column}))"
    elif category in (TypeCategory.DECIMAL, TypeCategory.TIMESTAMP):  # Strip trailing zeros: 1.50 equals 1.5.
        text_sql = rf"regexp_replace({text_sql}, '\.0+$|(\.\d*[1-9])0+$', '$1')"
    digest = f"lower(to_hex(sha256(to_utf8({BOUND_VALUE_MARKER} || {text_sql}))))"
    # The comment matches CREDENTIAL_PATTERN, so system.runtime.queries truncates this query before the key.
    return f"/* secret */ '{PSEUDONYM_PREFIX}' || substr({digest}, 1, {PSEUDONYM_DIGITS})"


GUARD_RULES = GuardRules(
    sqlglot_dialect="trino",
    inspection_pattern=(
        rf"SHOW (?:{_SHOW_SERVER_PATTERN}|{_SHOW_OBJECTS_PATTERN})(?: .*)?|DESC(?:RIBE)? {QUALIFIED_NAME_PATTERN}"
    ),
    refused_patterns={
        # Matches `FROM TABLE(remote.system.query(...))`. Any connector may add a table function, so all but Trino's
        # own two are refused. `input => TABLE(orders)` is a table argument, not a function call.
        r"(?<!=>) TABLE \( (?!(?:SEQUENCE|EXCLUDE_COLUMNS) \()": (
            f"a connector's table function, such as system.query, {_PASSTHROUGH_REASON}"
        ),
        r"\bWITH (?:SESSION|FUNCTION) (?!AS \(|\()": (
            "WITH SESSION could lift a limit, and WITH FUNCTION cannot be checked. Write a plain SELECT."
        ),
    },
    check_tables=_reject_passthrough_table_names,
    session_sql=SessionSqlRules(NameSet("queries"), NameSet("query"), _build_redaction_sql, frozenset({"runtime"})),
    build_pseudonym_sql=_build_pseudonym_sql,
    revealing_functions=NameSet("exclude_columns"),
    # `$path` contains a file's partition values, and a raw message or document contains every field.
    revealing_columns=NameSet("$* _message* _key* _value* _source _headers"),
    safe_inspection_pattern=rf"SHOW (?:{_SHOW_SERVER_PATTERN})(?: LIKE \S+)?",
)
