"""The guard's rules for PostgreSQL. They assume that standard_conforming_strings is on."""

from dbmcp.dialect.claims import ClaimsGuardRules
from dbmcp.dialect.guard_rules import (
    CREDENTIAL_PATTERN,
    DOUBLE_QUOTED_PATTERN,
    QUALIFIED_NAME_PATTERN,
    STRING_PATTERN,
    LexicalRules,
    SessionSqlRules,
)
from dbmcp.dialect.name_matching import NameSet
from dbmcp.engines.postgres.dialect.claims import CLAIM_SETTING_FUNCTIONS_SQL, SQL_TEXT_FUNCTION_NAMES
from dbmcp.engines.postgres.dialect.pg_stats_filter import refuse_credential_samples
from dbmcp.guard.statement import BOUND_VALUE_MARKER
from dbmcp.model.pseudonyms import PSEUDONYM_DIGITS, PSEUDONYM_PREFIX
from dbmcp.model.rows import TypeCategory

_ESCAPED_STRING = r"'(?:[^'\\]++|\\[\s\S]|'')*+'"
_LEXICAL_RULES = LexicalRules(
    quoted_pattern=(
        # In E'a' <newline> 'b\n', the second string continues the first and also takes escapes.
        rf"[eE]{_ESCAPED_STRING}(?:(?:\s|--[^\n\r]*+)*+{_ESCAPED_STRING})*+"
        rf"|(?:[uU]&|[nNxXbB])?{STRING_PATTERN}|{DOUBLE_QUOTED_PATTERN}"
        r"|(?P<tag>\$(?![0-9])[A-Za-z0-9_\x80-\U0010ffff]*+\$)[\s\S]*?(?P=tag)"
    ),
    has_nested_comments=True,
    refused_patterns={
        # U&"d\0061ta"
        r'[uU]&"': "a name in Unicode escapes cannot be checked. Write its characters plainly.",
        # /*+ Set(work_mem "1GB") */, a pg_hint_plan hint
        r"/\*\+[^*]*?\b(?i:set)\s*\(": "this hint would change a setting. Leave it out.",
    },
)

# pg_proc marks these as volatile, but they only compute, sleep or report. All other volatile functions are refused.
_SAFE_VOLATILE_FUNCTIONS = NameSet(
    """random random_normal array_sample array_shuffle clock_timestamp timeofday gen_random_uuid uuidv4 uuidv7
    pg_sleep pg_sleep_for pg_sleep_until system bernoulli system_rows system_time current_query

    pg_database_size pg_indexes_size pg_relation_size pg_table_size pg_tablespace_size pg_total_relation_size
    pg_partition_ancestors pg_partition_tree pg_sequence_last_value pg_get_sequence_data amvalidate
    pg_collation_actual_version pg_database_collation_actual_version pg_jit_available pg_notification_queue_usage

    pg_blocking_pids pg_safe_snapshot_blocking_pids pg_lock_status pg_prepared_xact pg_get_multixact_members
    pg_xact_status txid_status pg_xact_commit_timestamp pg_xact_commit_timestamp_origin pg_last_committed_xact
    pg_stat_get_* pg_stat_have_stats pg_get_wait_events pg_get_aios pg_get_backend_memory_contexts
    pg_get_shmem_allocations pg_get_loaded_modules pg_control_checkpoint pg_control_init pg_control_recovery
    pg_control_system

    pg_is_in_recovery pg_is_in_backup pg_is_wal_replay_paused pg_get_wal_replay_pause_state pg_current_wal_lsn
    pg_current_wal_flush_lsn pg_current_wal_insert_lsn pg_last_wal_receive_lsn pg_last_wal_replay_lsn
    pg_last_xact_replay_timestamp pg_get_wal_resource_managers pg_get_wal_summarizer_state
    pg_show_replication_origin_status pg_replication_origin_progress

    gen_random_bytes gen_salt fips_mode pgp_pub_encrypt pgp_pub_encrypt_bytea pgp_sym_encrypt pgp_sym_encrypt_bytea
    uuid_generate_v1 uuid_generate_v1mc uuid_generate_v4 uuid_generate_v7 normal_rand
    pg_stat_statements_info pgstattuple pgstattuple_approx pgstatindex pgstatginindex pgstathashindex
    pg_relpages pg_freespace pg_visibility pg_visibility_map pg_visibility_map_summary pg_buffercache_pages
    pg_buffercache_summary pg_buffercache_usage_counts ssl_cipher ssl_is_used ssl_version

    postgis_version postgis_full_version st_generatepoints st_clusterkmeans st_rotation st_symmetricdifference
    hypertable_size hypertable_detailed_size hypertable_index_size chunks_detailed_size approximate_row_count"""
)

# Refused regardless of pg_proc: some are marked stable, and the others need a specific reason in the error.
_UNSAFE_FUNCTIONS_BY_REASON = {
    "reaches the server's files": NameSet(
        """pg_read_file pg_read_file_old pg_read_binary_file pg_stat_file pg_ls_* pg_file_* pg_logdir_ls lo_import
        lo_export pg_hba_file_rules pg_ident_file_mappings pg_show_all_file_settings xslt_process"""
    ),
    "runs SQL given as text": NameSet(SQL_TEXT_FUNCTION_NAMES),
    "reads tables given by name, bypassing validation": NameSet(
        "table_to_xml* schema_to_xml* database_to_xml* get_raw_page bt_page_items"
    ),
    "reaches other servers": NameSet(
        "dblink dblink_* http http_get http_post http_put http_patch http_delete http_head"
    ),
    "can show a password in another session's SQL (read pg_stat_activity or pg_stat_statements as a table)": NameSet(
        "pg_stat_get_activity pg_stat_get_backend_activity pg_stat_statements pg_stat_monitor_internal"
    ),
    "changes a setting": NameSet("set_config setseed set_limit"),
    "takes or frees a lock that others wait for": NameSet("pg_advisory_* pg_try_advisory_*"),
    "stops the work of other connections": NameSet("pg_terminate_backend pg_cancel_backend"),
    "changes a sequence for good": NameSet("setval"),
    "uses up a transaction ID": NameSet("txid_current pg_current_xact_id"),
}

_CREDENTIAL_RELATIONS = NameSet(
    """pg_authid pg_shadow pg_user_mapping pg_user_mappings _pg_user_mappings user_mapping_options pg_subscription
    pg_toast.*"""
)

# A SQL_ASCII database can hold bytes that are not valid UTF-8, and the conversion error would quote them.
_PSEUDONYM_ENCODING_SQL = "CASE pg_catalog.getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END"


def _build_pseudonym_sql(column: str, category: TypeCategory) -> str:
    """Return SQL for a masked column's pseudonym. The key is a bound parameter, so no activity view shows it."""
    text = f"{column}::pg_catalog.text"
    if category is TypeCategory.DECIMAL:  # 1.50 equals 1.5.
        text = rf"pg_catalog.regexp_replace({text}, '\.0+$|(\.\d*[1-9])0+$', '\1')"
    value = column if category is TypeCategory.BYTES else f"pg_catalog.convert_to({text}, {_PSEUDONYM_ENCODING_SQL})"
    digest = f"pg_catalog.sha256(pg_catalog.convert_to({BOUND_VALUE_MARKER}, 'UTF8') || {value})"
    return f"'{PSEUDONYM_PREFIX}' || pg_catalog.left(pg_catalog.encode({digest}, 'hex'), {PSEUDONYM_DIGITS})"


def _build_redaction_sql(column: str) -> str:
    """Return SQL that truncates `column` at its first string literal if it may hold a credential.

    `ALTER ROLE r PASSWORD 'secret'` becomes `ALTER ROLE r PASSWORD '***'`.
    """
    from_first_quote = r"(''|\$\w*\$).*"
    redacted = f"pg_catalog.regexp_replace({column}, '{from_first_quote}', '''***''')"
    return f"CASE WHEN {column} ~* '{CREDENTIAL_PATTERN}' THEN {redacted} ELSE {column} END"


GUARD_RULES = ClaimsGuardRules(
    sqlglot_dialect="postgres",
    lexical_rules=_LEXICAL_RULES,
    # EXPLAIN ANALYZE ..., or EXPLAIN (FORMAT JSON) ...; in EXPLAIN (SELECT ...) the parentheses are not options.
    explain_pattern=r"EXPLAIN(?: ANALY[SZ]E| VERBOSE)*(?: \( (?!SELECT |WITH |VALUES |TABLE |\()[^()]*\))?",
    inspection_pattern=rf"SHOW .*|DESC(?:RIBE)? {QUALIFIED_NAME_PATTERN}",
    refused_patterns={
        "PRIMARY_CONNINFO": "primary_conninfo can hold a password. Read pg_stat_wal_receiver instead.",
        r"^(?:DESC|DESCRIBE|SHOW (?:TABLES|COLUMNS|CREATE|INDEX|INDEXES))(?: (?!\.)|$)": (
            "PostgreSQL has no DESCRIBE, and its SHOW is only for settings. Use the schema tool."
        ),
    },
    schema_change_pattern=(
        r"CREATE (?:(?:UNLOGGED )?TABLE|(?:OR REPLACE )?(?:RECURSIVE |MATERIALIZED )?VIEW|(?:UNIQUE )?INDEX)"
        # `CREATE SCHEMA s GRANT ...` can embed a GRANT or a trigger, so nothing may follow the name.
        r"|CREATE SCHEMA (?:IF NOT EXISTS )?\S+$"
        r"|(?:ALTER|DROP|COMMENT ON) (?:TABLE|(?:MATERIALIZED )?VIEW|INDEX|SCHEMA)|COMMENT ON (?:COLUMN|CONSTRAINT)"
        r"|REFRESH MATERIALIZED VIEW|TRUNCATE|REINDEX (?:INDEX|TABLE)"
    ),
    refused_in_schema_changes={
        r"(?<! RENAME)(?<! COLUMN) OWNER TO | ROW LEVEL SECURITY\b": (
            "this changes privileges, which no setting allows. Ask the administrator."
        ),
        r" (?:ENABLE|DISABLE)(?: REPLICA| ALWAYS)? (?:TRIGGER|RULE) ": (
            "no setting allows a change to triggers or rules. Ask the administrator."
        ),
        r" TABLESPACE | OPTIONS \(": "no setting allows a choice of files or servers. Leave that option out.",
    },
    # The reserved words, and those that may name a column but no function.
    non_function_keywords=NameSet(
        """all and any array as between bit case cast char character check coalesce current_time current_timestamp dec
        decimal default distinct else except exists extract float from greatest group grouping having in intersect
        interval lateral least limit localtime localtimestamp not nullif numeric offset on only or position returning
        row select some table then time timestamp trim union unique using values varchar when where with"""
    ),
    unsafe_functions=_UNSAFE_FUNCTIONS_BY_REASON,
    safe_volatile_functions=_SAFE_VOLATILE_FUNCTIONS,
    write_functions=NameSet("nextval currval lastval"),
    has_field_call_syntax=True,
    non_row_functions=NameSet(
        """nextval currval lastval setval setseed set_config set_limit lo_* loread lowrite ts_stat ts_rewrite dblink*
        crosstab* connectby http_get http_post http_put http_patch http_delete http_head page_header page_checksum
        autoinc moddatetime insert_username txid_current ssl_* query_to_xml* table_to_xml* pg_read_* pg_ls_*"""
    ),
    denied_relations={
        "holds credentials": _CREDENTIAL_RELATIONS,
        "reads the server's files": NameSet("pg_hba_file_rules pg_ident_file_mappings pg_file_settings"),
    },
    system_relations=NameSet("pg_* information_schema.*"),
    check_tables=refuse_credential_samples,
    session_sql=SessionSqlRules(
        relations=NameSet("pg_stat_activity pg_stat_statements pg_stat_monitor"),
        columns=NameSet("query top_query query_plan message"),
        build_redaction_sql=_build_redaction_sql,
    ),
    revealing_functions=NameSet(
        """pg_get_* pg_stat_* pg_describe_object pg_identify_object* pg_mcv_list_items pg_partition_* pg_lock_status
        pg_cursor pg_prepared_statement pg_sequence_* pg_filenode_relation pg_input_* obj_description col_description
        has_column_privilege format_type to_reg* regclass* regtype* pgstat* st_estimatedextent"""
    ),
    safe_inspection_pattern=r"SHOW .*",
    dummy_tables=NameSet("pg_timezone_names pg_timezone_abbrevs"),
    system_columns=NameSet("ctid xmin xmax cmin cmax"),
    partition_identifiers=NameSet("tableoid"),
    relation_type="regclass",
    relation_functions=NameSet(
        """pg_relation_size pg_table_size pg_indexes_size pg_total_relation_size pg_relation_filenode
        pg_relation_filepath pg_relpages pg_freespace pg_visibility* hypertable_size hypertable_detailed_size
        hypertable_index_size chunks_detailed_size approximate_row_count"""
    ),
    derived_table_advice={
        r"must appear in the GROUP BY clause": (
            "Where a table has hidden or masked columns, its primary key does not cover its other columns: "
            "list each selected column, as in GROUP BY id, name."
        ),
        r"table name .* specified more than once": "Give each table an alias, as in FROM a.users u1, b.users u2.",
    },
    build_pseudonym_sql=_build_pseudonym_sql,
    variable_pattern=r"(?<!\S)\$ ?\d",  # $1
    claim_setting_functions=NameSet(f"set_config dblink dblink_* {SQL_TEXT_FUNCTION_NAMES}"),
    claim_setting_functions_sql=CLAIM_SETTING_FUNCTIONS_SQL,
)
