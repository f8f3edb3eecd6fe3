"""The guard rules of MySQL and MariaDB, for a session without ANSI_QUOTES or NO_BACKSLASH_ESCAPES."""

from dataclasses import replace

from dbmcp.dialect.guard_rules import (
    BACKTICKED_PATTERN,
    CREDENTIAL_PATTERN,
    QUALIFIED_NAME_PATTERN,
    GuardRules,
    LexicalRules,
    SessionSqlRules,
)
from dbmcp.dialect.name_matching import NameSet, normalize_identifier
from dbmcp.guard.statement import BOUND_VALUE_MARKER
from dbmcp.model.pseudonyms import PSEUDONYM_DIGITS, PSEUDONYM_PREFIX
from dbmcp.model.rows import TypeCategory

SYSTEM_SCHEMAS = ("mysql", "sys", "information_schema", "performance_schema")

# The pseudonym key is in a session variable, because errors, plans and column names quote a statement's literals.
# The name matches CREDENTIAL_PATTERN, so statement history shows the assignment without the key.
MASK_KEY_VARIABLE = "@dbmcp_secret"

_LEXICAL_RULES = LexicalRules(
    quoted_pattern=rf"""[nNxXbB]?'(?:[^'\\]++|\\[\s\S]|'')*+'|"(?:[^"\\]++|\\[\s\S]|"")*+"|{BACKTICKED_PATTERN}""",
    line_comment_pattern=r"(?:\#|--(?![^\x00-\x20\x7f]))[^\n]*",
    allows_leading_digits=True,
    refused_patterns={
        r"/\*[mM]?!": "the server would run what is in this comment. Write it as plain SQL, or leave it out.",
        # An optimizer hint such as `/*+ SET_VAR(...) */`. Quotes are refused too, since hints have a separate lexer.
        r"/\*\+(?!(?:(?!(?i:MAX_\w+_TIME|SET_VAR|RESOURCE_GROUP))[A-Za-z0-9_\s(),.@]|`\w+`)*+\*/)": (
            "this optimizer hint could override a limit or change a setting. Remove it."
        ),
    },
)

_SHOW_SERVER_PATTERN = (
    r"(?:GLOBAL |SESSION |LOCAL )?(?:VARIABLES|STATUS)|(?:STORAGE )?ENGINES|CHARACTER SET|CHARSET|COLLATION"
    r"|PLUGINS|PRIVILEGES|DATABASES|SCHEMAS"
)
# Excludes SHOW GRANTS and SHOW CREATE USER, which print password hashes, and SHOW BINLOG EVENTS, which reads a file.
_SHOW_CONTENTS_PATTERN = (
    r"(?:EXTENDED )?(?:FULL )?(?:TABLES|COLUMNS|FIELDS|INDEX|INDEXES|KEYS|PROCESSLIST|TRIGGERS)|TABLE STATUS"
    r"|CREATE (?:TABLE|VIEW|DATABASE|SCHEMA|FUNCTION|PROCEDURE|TRIGGER|EVENT|SEQUENCE)|(?:FUNCTION|PROCEDURE) STATUS"
    r"|OPEN TABLES|EVENTS|WARNINGS|ERRORS|COUNT \( \* \)|PROFILES?|ENGINE \S+ (?:STATUS|MUTEX)"
    r"|(?:BINARY|MASTER) LOGS|REPLICAS"
    r"|(?:MASTER|BINLOG|BINARY LOG|SLAVE|REPLICA|ALL SLAVES|ALL REPLICAS) STATUS|(?:TABLE|INDEX|USER|CLIENT)_STATISTICS"
)
_LOCAL_ENGINE = r"""["']?(?:INNODB|MYISAM|ARIA|MEMORY)\b"""
_OTHER_ENGINE = r"""["']?(?:FEDERATEDX?|CONNECT|SPIDER|MERGE|MRG_MYISAM|S3|CSV|SPHINX|OQGRAPH|BLACKHOLE)\b"""


def build_pseudonym_sql(column: str, category: TypeCategory) -> str:
    """Return SQL for the pseudonym of `column`: a keyed SHA-256 prefix that is the same for equal values."""
    value = column
    if category in (TypeCategory.TEXT, TypeCategory.JSON):
        value = f"CONVERT({column} USING utf8mb4)"
    elif category is TypeCategory.INTEGER:  # DIV removes the padding of ZEROFILL.
        value = f"{column} DIV 1"
    elif category in (TypeCategory.DECIMAL, TypeCategory.TIMESTAMP, TypeCategory.TIMESTAMP_TZ):
        # Remove trailing zeros, because 1.50 equals 1.5.
        trimmed = f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {column}))"
        value = f"IF(INSTR({column}, '.'), {trimmed}, CONCAT({column}))"
    digest = f"SHA2(CONCAT(CAST({BOUND_VALUE_MARKER} AS BINARY), CAST({value} AS BINARY)), 256)"
    return f"CONCAT('{PSEUDONYM_PREFIX}', LEFT({digest}, {PSEUDONYM_DIGITS}))"


def _build_redaction_sql(column: str) -> str:
    """Return SQL that cuts the statement text in `column` at its first quote if it may contain a credential."""
    # MySQL 5.7 has no REGEXP_REPLACE.
    text = f"CONVERT({column} USING utf8mb4)"
    before_quote = f"""SUBSTRING_INDEX(SUBSTRING_INDEX({text}, "'", 1), '"', 1)"""
    is_sensitive = f"""LOWER({text}) REGEXP '{CREDENTIAL_PATTERN}' AND {text} REGEXP '[''"]'"""
    return f"""IF({is_sensitive}, CONCAT({before_quote}, "'***'"), {text})"""


_SESSION_SQL_RULES = SessionSqlRules(
    relations=NameSet(
        """processlist x$processlist session x$session threads innodb_trx events_statements_* error_log
        prepared_statements_instances innodb_lock_waits x$innodb_lock_waits schema_table_lock_waits
        x$schema_table_lock_waits query_cache_info"""
    ),
    columns=NameSet(
        """info info_binary processlist_info trx_query sql_text query_sample_text message_text current_statement
        last_statement waiting_query blocking_query statement_text data"""
    ),
    build_redaction_sql=_build_redaction_sql,
    schemas=frozenset({"information_schema", "performance_schema", "sys"}),
    inspection_pattern=r"SHOW (?:(?:EXTENDED )?(?:FULL )?PROCESSLIST|ENGINE \S+ STATUS)",
)

GUARD_RULES = GuardRules(
    sqlglot_dialect="mysql",
    lexical_rules=_LEXICAL_RULES,
    # ANALYZE TABLE rewrites the table's statistics.
    explain_pattern=r"(?:EXPLAIN|DESC|DESCRIBE|ANALYZE(?! TABLE ))(?: ANALYZE| EXTENDED| PARTITIONS| FORMAT = \S+)*",
    inspection_pattern=(
        rf"SHOW (?:{_SHOW_SERVER_PATTERN}|{_SHOW_CONTENTS_PATTERN})(?: .*)?"
        rf"|(?:DESC|DESCRIBE|EXPLAIN) {QUALIFIED_NAME_PATTERN}(?: \S+)?"
    ),
    refused_patterns={
        r" := ": "a variable would persist after the call. Use WITH, or a window function such as row_number().",
        r" PROCEDURE (?!STATUS\b)\S+ \(": "PROCEDURE runs code that cannot be checked. Use the profile tool.",
        r" INTO (?:OUT|DUMP)FILE ['\"]": "this writes the server's files, which no setting allows. Leave out INTO.",
        r"^MERGE ": "this dialect has no MERGE. Write INSERT … ON DUPLICATE KEY UPDATE.",
    },
    refused_in_reads={r" NEXT VALUE FOR ": "NEXT VALUE FOR advances a sequence. Select from the sequence instead."},
    # CREATE SCHEMA is excluded, because in MySQL it creates a database.
    schema_change_pattern=(
        r"(?:CREATE(?: OR REPLACE)?|ALTER)(?: ALGORITHM = \w+)?(?: SQL SECURITY \w+)? VIEW"
        r"|CREATE(?: OR REPLACE)? (?:TABLE|(?:UNIQUE |FULLTEXT |SPATIAL )?INDEX)"
        r"|ALTER(?: ONLINE)?(?: IGNORE)? TABLE|DROP (?:TABLE|VIEW|INDEX)|RENAME TABLE|TRUNCATE"
    ),
    refused_in_schema_changes={
        # For example `DATA DIRECTORY = '/path'`, `UNION = (a, b)` or `ENGINE = FEDERATED`.
        r" (?:DATA|INDEX) DIRECTORY | TABLESPACE\b| (?:CONNECTION|FILE_NAME|SECONDARY_ENGINE) (?:=|')"
        rf"| UNION (?:= )?\( (?!SELECT)| ENGINE (?:= (?!{_LOCAL_ENGINE})|{_OTHER_ENGINE})": (
            "this storage option reaches files or other servers, which no setting allows. Use a plain InnoDB table."
        )
    },
    # Reserved words, and functions that are part of the grammar.
    non_function_keywords=NameSet(
        """all and any as between binary by case cast char check coalesce convert count date decimal default distinct
        div else except exists extract from group_concat having if in index int intersect interval join key lateral left
        like limit match max min mod not on or over partition regexp replace right rlike row select set substring sum
        then trim union unique using values varchar when where with xor avg year month day date_add date_sub now"""
    ),
    unsafe_functions={
        "reads the server's files": NameSet("load_file des_encrypt des_decrypt"),
        "acquires or releases a lock that persists after the call": NameSet(
            "get_lock release_lock release_all_locks service_*"
        ),
        "can show a password in another session's SQL": NameSet("ps_thread_trx_info ps_thread_stack"),
        "changes a sequence permanently": NameSet("setval"),
        "waits on replication": NameSet(
            "master_pos_wait source_pos_wait master_gtid_wait wait_for_executed_gtid_set wait_until_sql_thread_*"
        ),
        "acts on the server or beyond it": NameSet(
            """sys_exec sys_eval sys_get sys_set spider_* group_replication_* asynchronous_connection_failover_*
            keyring_* audit_log_* audit_api_* version_tokens_* mysql_firewall_*"""
        ),
    },
    write_functions=NameSet("nextval lastval last_insert_id"),
    denied_relations={
        "holds credentials": NameSet(
            """mysql.user mysql.global_priv mysql.password_history mysql.servers mysql.slave_master_info
            mysql.spider_* mysql.general_log mysql.slow_log mysql.column_stats
            performance_schema.user_variables_by_thread"""
        )
    },
    session_sql=_SESSION_SQL_RULES,
    can_name_other_databases=True,
    connection_state_pattern=r"^SHOW (?:WARNINGS|ERRORS|PROFILES?)\b",
    system_relations=NameSet(" ".join(f"{schema}.*" for schema in SYSTEM_SCHEMAS)),
    revealing_functions=NameSet("statement_digest_text"),
    safe_inspection_pattern=rf"SHOW (?:{_SHOW_SERVER_PATTERN})(?: LIKE \S+)?",
    dummy_tables=NameSet("dual"),
    generated_key_functions=NameSet("last_insert_id"),
    primary_key_aliases=NameSet("_rowid"),
    derived_table_advice={r"Not unique table/alias": "Give each table an alias, as in FROM a.users u1, b.users u2."},
    build_pseudonym_sql=build_pseudonym_sql,
    materialization_clause=" LIMIT 9223372036854775807",
    variable_pattern=r"(?<!\S)@(?!@)",
)


def build_guard_rules(database: str | None) -> GuardRules:
    """Return the rules with `database` as the default schema, so that `user` can resolve to `mysql.user`."""
    return replace(GUARD_RULES, default_schema=normalize_identifier(database or ""))
