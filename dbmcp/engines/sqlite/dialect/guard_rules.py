"""The guard rules of SQLite, and the SQL that computes a masked column's pseudonym."""

from dbmcp.dialect.guard_rules import (
    BACKTICKED_PATTERN,
    DOUBLE_QUOTED_PATTERN,
    QUALIFIED_NAME_PATTERN,
    STRING_PATTERN,
    GuardRules,
    LexicalRules,
)
from dbmcp.dialect.name_matching import NameSet
from dbmcp.model.pseudonyms import compute_pseudonym
from dbmcp.model.rows import TypeCategory

_PRAGMA_PREFIX = r"""PRAGMA (?:\S+ \. )?["']?"""
# The argument of these selects the object to report on, as in `PRAGMA table_info(t)`.
_REPORT_PRAGMAS = (
    "TABLE_INFO|TABLE_XINFO|TABLE_LIST|INDEX_LIST|INDEX_INFO|INDEX_XINFO|FOREIGN_KEY_LIST|FOREIGN_KEY_CHECK"
    "|INTEGRITY_CHECK|QUICK_CHECK"
)
# These are allowed only without an argument, because `PRAGMA journal_mode = WAL` changes the setting.
_SETTING_PRAGMAS = (
    "ANALYSIS_LIMIT|APPLICATION_ID|AUTO_VACUUM|AUTOMATIC_INDEX|BUSY_TIMEOUT|CACHE_SIZE|CACHE_SPILL|CELL_SIZE_CHECK"
    "|CHECKPOINT_FULLFSYNC|COLLATION_LIST|COMPILE_OPTIONS|DATA_VERSION|DATABASE_LIST|DEFER_FOREIGN_KEYS|ENCODING"
    "|FOREIGN_KEYS|FREELIST_COUNT|FULLFSYNC|FUNCTION_LIST|HARD_HEAP_LIMIT|IGNORE_CHECK_CONSTRAINTS|JOURNAL_MODE"
    "|JOURNAL_SIZE_LIMIT|LEGACY_ALTER_TABLE|LOCKING_MODE|MAX_PAGE_COUNT|MMAP_SIZE|MODULE_LIST|PAGE_COUNT|PAGE_SIZE"
    "|PRAGMA_LIST|QUERY_ONLY|READ_UNCOMMITTED|RECURSIVE_TRIGGERS|REVERSE_UNORDERED_SELECTS|SCHEMA_VERSION"
    "|SECURE_DELETE|SOFT_HEAP_LIMIT|SYNCHRONOUS|TEMP_STORE|THREADS|TRUSTED_SCHEMA|USER_VERSION|WAL_AUTOCHECKPOINT"
    "|WRITABLE_SCHEMA"
)
_READ_SETTING_PATTERN = rf"""{_PRAGMA_PREFIX}(?:{_SETTING_PRAGMAS})["']?"""
_READ_REPORT_PATTERN = rf"""{_PRAGMA_PREFIX}(?:{_REPORT_PRAGMAS})["']?(?: \( {QUALIFIED_NAME_PATTERN} \)| = \S+)?"""
_ROWID_NAMES = NameSet("rowid oid _rowid_")

# FTS and R-tree store the data of a virtual table `t` in shadow tables named `t_<suffix>`.
_RTREE_SUFFIXES = {"node", "parent", "rowid"}
_FTS3_SUFFIXES = {"content", "segments", "segdir", "stat"}
SHADOW_SUFFIXES_BY_MODULE = {
    "fts3": _FTS3_SUFFIXES,
    "fts4": {*_FTS3_SUFFIXES, "docsize"},
    "fts5": {"content", "data", "idx", "config", "docsize"},
    "rtree": _RTREE_SUFFIXES,
    "rtree_i32": _RTREE_SUFFIXES,
    "geopoly": _RTREE_SUFFIXES,
}

# SQLite has no hash function, so each connection registers `compute_value_pseudonym` under this name.
PSEUDONYM_FUNCTION = "dbmcp_pseudonym"
# The database's text encoding, keyed by the result of `CAST('a' AS BLOB)`.
_DATABASE_ENCODINGS = {b"a\0": "utf-16-le", b"\0a": "utf-16-be"}


def build_pseudonym_sql(column: str, _category: TypeCategory) -> str:
    """Return the SQL expression that computes the pseudonym of `column`."""
    # Text is passed as bytes, because sqlite3 fails on an argument that is not valid UTF-8.
    text_call = f"{PSEUDONYM_FUNCTION}(CAST({column} AS BLOB), CAST('a' AS BLOB))"
    return f"CASE typeof({column}) WHEN 'text' THEN {text_call} ELSE {PSEUDONYM_FUNCTION}({column}, NULL) END"


def compute_value_pseudonym(value: bytes | int | float | None, encoded_letter: bytes | None) -> str | None:
    """Return the pseudonym of `value`, or None for NULL. This implements the SQL function PSEUDONYM_FUNCTION.

    If `value` is text, `encoded_letter` is the letter a in the database's encoding.
    """
    if value is None:
        return None
    if not isinstance(value, bytes):
        return compute_pseudonym(str(int(value) if value.is_integer() else value).encode())
    if encoded_letter in _DATABASE_ENCODINGS:
        value = value.decode(_DATABASE_ENCODINGS[encoded_letter], errors="replace").encode()
    return compute_pseudonym(value)


GUARD_RULES = GuardRules(
    sqlglot_dialect="sqlite",
    lexical_rules=LexicalRules(
        quoted_pattern=rf"[xX]?{STRING_PATTERN}|{DOUBLE_QUOTED_PATTERN}|{BACKTICKED_PATTERN}|\[[^\]]*+\]?",
        line_comment_pattern=r"--[^\n]*",
    ),
    supports_in_table_syntax=True,
    explain_pattern="EXPLAIN(?: QUERY PLAN| ANALYZE)?",
    inspection_pattern=(
        rf"{_READ_SETTING_PATTERN}|{_READ_REPORT_PATTERN}|SHOW .*|DESC(?:RIBE)? {QUALIFIED_NAME_PATTERN}"
    ),
    refused_patterns={r"^(?:SHOW|DESC|DESCRIBE) ": "SQLite has no SHOW or DESCRIBE. Use the schema tool."},
    # OR REPLACE and TRUNCATE are allowed here so that SQLite reports its own syntax error for them.
    schema_change_pattern=(
        r"CREATE (?:TABLE|(?:OR REPLACE )?VIEW|(?:UNIQUE )?INDEX)|ALTER TABLE|DROP (?:TABLE|VIEW|INDEX)|TRUNCATE"
        # Other modules read files or the engine's own pages.
        rf"|CREATE VIRTUAL TABLE (?:IF NOT EXISTS )?{QUALIFIED_NAME_PATTERN} USING (?:FTS[345]|RTREE|RTREE_I32)"
    ),
    unsafe_functions={
        "reaches the server's files": NameSet("load_extension readfile writefile edit fsdir zipfile sqlar_*"),
        "would give the pseudonym of a guess": NameSet(PSEUDONYM_FUNCTION),
        "runs SQL given as text": NameSet("eval sha3_query"),
        "changes the connection or an index": NameSet("fts3_tokenizer optimize sqlite_log"),
    },
    denied_relations={
        "reads raw pages or files": NameSet("sqlite_dbpage sqlite_dbdata sqlite_dbptr"),
        "changes the database": NameSet("pragma_optimize pragma_wal_checkpoint pragma_incremental_vacuum"),
    },
    connection_state_pattern=r"\bSQLITE_STMT\b",  # lists the connection's cached statements
    system_relations=NameSet("sqlite_* temp.*"),
    revealing_functions=NameSet("pragma_* dbstat sqlite_stmt bytecode tables_used rtreecheck"),
    safe_inspection_pattern=_READ_SETTING_PATTERN,
    system_columns=_ROWID_NAMES,
    generated_key_functions=NameSet("last_insert_rowid"),
    primary_key_aliases=_ROWID_NAMES,
    shadow_table_suffixes=frozenset().union(*SHADOW_SUFFIXES_BY_MODULE.values()),
    build_pseudonym_sql=build_pseudonym_sql,
    materialization_clause=" LIMIT -1",
)
