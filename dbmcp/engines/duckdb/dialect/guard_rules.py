"""The guard rules of DuckDB, and the SQL that computes a masked column's pseudonym."""

import re

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.guard_rules import DOUBLE_QUOTED_PATTERN, STRING_PATTERN, GuardRules, LexicalRules
from dbmcp.dialect.name_matching import NameSet
from dbmcp.errors import PolicyError
from dbmcp.guard.statement import BOUND_VALUE_MARKER
from dbmcp.model.pseudonyms import PSEUDONYM_DIGITS, PSEUDONYM_PREFIX
from dbmcp.model.rows import TypeCategory

MASK_KEY_VARIABLE = "dbmcp_mask_key"

_LEXICAL_RULES = LexicalRules(
    quoted_pattern=(
        r"[eE]'(?:[^'\\]++|\\[\s\S]|'')*+'"
        rf"|[nN]?{STRING_PATTERN}|{DOUBLE_QUOTED_PATTERN}"
        r"|(?P<tag>\$(?![0-9])[A-Za-z0-9_]*+\$)[\s\S]*?(?P=tag)"
    ),
    has_nested_comments=True,
    refused_patterns={r"""[uU]&["']""": "text in Unicode escapes cannot be checked. Write its characters plainly."},
)

# A test verifies that every built-in table function is refused here, unless its own allow-list names it. No extension
# can add one.
_UNSAFE_FUNCTIONS = {
    "reads files or URLs, and only the tables that the schema tool lists may be read": NameSet(
        """read_* parquet_* sniff_csv glob getenv st_read* delta_scan iceberg_* sqlite_* postgres_* mysql_* odbc_*
        ducklake_* quack_*"""
    ),
    "runs SQL that cannot be checked": NameSet(
        "query query_table json_execute_serialized_sql json_serialize_plan histogram_values duckdb_table_sample"
    ),
    "reads this process's memory": NameSet("arrow_scan* pandas_scan python_* seq_scan"),
    "changes the database or the session": NameSet(
        """checkpoint force_checkpoint enable_logging disable_logging enable_profiling disable_profiling write_log
        truncate_duckdb_logs add_grammar_extension remove_grammar_extension create_external_resource
        destroy_external_resource register_external_resource* deregister_external_resource nextval setval setseed"""
    ),
    "only delays the query": NameSet("sleep_ms pg_sleep"),
    "reports on the server, not on the data": NameSet(
        """which_secret duckdb_secret* duckdb_log* duckdb_ext* duckdb_settings duckdb_databases duckdb_variables
        duckdb_temporary_files duckdb_memory duckdb_prepared_statements duckdb_live_query_metrics duckdb_optimizers
        duckdb_approx_database_count duckdb_available_metrics duckdb_connection_count duckdb_coordinate_systems
        duckdb_dialects duckdb_eviction_queues duckdb_grammar_extensions duckdb_profiling_settings pragma_metadata_info
        pragma_user_agent test_all_types test_vector_types"""
    ),
}
# DuckDB reads an unknown table name as a file if it has a known extension, also without quotes: FROM sales.csv.
_FILE_NAME = re.compile(
    r"^(?:[/\\~]|\.\.?[/\\]|[a-z]:[/\\])|://"
    r"|\.(?:csv|tsv|parquet|json|jsonl|ndjson|xlsx|avro|arrows?|vortex|duckdb|ddb|db|gz|zst)(?:$|\?)",
    re.IGNORECASE,
)
_FILE_REASON = "a file or URL cannot be read by its path. Use the table name that the schema tool lists."
# These take a table or a file by name. They are refused only in FROM, because an aggregate or a CTE can share the name.
_TABLE_ARGUMENT_FUNCTIONS = ("histogram", "summary")
_TABLE_ARGUMENT_REASON = "histogram() and summary() cannot be checked in FROM. Use SUMMARIZE, or the profile tool."

_DESCRIBE_PATTERN = "(?:SHOW|DESCRIBE|DESC)"
# After SHOW or DESCRIBE, these are not the names of tables.
_LISTING_PATTERN = r"""["']?(?:ALL|TABLES|DATABASES|SCHEMAS|VARIABLES|__SHOW_\w+)\b"""
_SYSTEM_VIEWS = """
information_schema pg_catalog duckdb_* pragma_* sqlite_master sqlite_schema sqlite_temp_* pg_am pg_attrdef pg_attribute
pg_class pg_collation pg_constraint pg_database pg_depend pg_description pg_enum pg_index pg_indexes pg_namespace
pg_prepared_statements pg_proc pg_sequence pg_sequences pg_settings pg_tables pg_tablespace pg_type pg_views
"""


def _check_tables(tables: list[exp.Table]) -> None:
    for table in tables:
        if isinstance(table.this, exp.Func):
            if table.this.name.lower() in _TABLE_ARGUMENT_FUNCTIONS:
                raise PolicyError(_TABLE_ARGUMENT_REASON)
        elif _FILE_NAME.search(".".join(part.name for part in table.parts)):
            raise PolicyError(_FILE_REASON)


def _build_pseudonym_sql(column: str, category: TypeCategory) -> str:
    """Return SQL for a masked column's pseudonym."""
    text_sql = f"CAST({column} AS VARCHAR)"
    if category is TypeCategory.DECIMAL:  # 1.50 equals 1.5.
        text_sql = rf"regexp_replace({text_sql}, '\.0+$|(\.\d*[1-9])0+$', '\1')"
    value_sql = column if category is TypeCategory.BYTES else f"encode({text_sql})"
    return f"'{PSEUDONYM_PREFIX}' || left(sha256(encode({BOUND_VALUE_MARKER}) || {value_sql}), {PSEUDONYM_DIGITS})"


GUARD_RULES = GuardRules(
    sqlglot_dialect="duckdb",
    lexical_rules=_LEXICAL_RULES,
    # sqlglot parses SUMMARIZE wherever a query can be, and DESCRIBE has the same grammar.
    query_keywords={
        "FROM": TokenType.FROM,
        **dict.fromkeys(("SUMMARIZE", "DESCRIBE", "DESC", "SHOW"), TokenType.SUMMARIZE),
        **dict.fromkeys(("PIVOT", "PIVOT_WIDER"), TokenType.PIVOT),
        **dict.fromkeys(("UNPIVOT", "PIVOT_LONGER"), TokenType.UNPIVOT),
    },
    reserved_keywords=frozenset({"ANTI", "ASOF", "SEMI"}),
    harmless_into_pattern=r" INTO NAME \S+ VALUES? ",  # of UNPIVOT
    explain_pattern=r"EXPLAIN(?: ANALY[SZ]E)?(?: \( (?:(?:ANALY[SZ]E|FORMAT|JSON|TEXT|TRUE|FALSE|,) )+\))?",
    inspection_pattern=rf"{_DESCRIBE_PATTERN}(?: ALL| ALL TABLES| TABLES(?: FROM \S+)?| DATABASES| SCHEMAS)?",
    refused_patterns={
        r"\b(?:AS|MATERIALIZED) \( COPY ": "COPY writes a file, which no setting allows. Use SELECT to read rows.",
        rf"(?:^| )(?:TABLE|SUMMARIZE|{_DESCRIBE_PATTERN}) '": _FILE_REASON,
        rf" {_DESCRIBE_PATTERN} {_LISTING_PATTERN}|^{_DESCRIBE_PATTERN} (?=[\"']|VARIABLES|__){_LISTING_PATTERN}": (
            "this listing cannot be checked here. Use SHOW TABLES alone, or the schema tool."
        ),
        r"""\bLATERAL (?:\S+ \. )*"?(?:HISTOGRAM|SUMMARY)"? \(""": _TABLE_ARGUMENT_REASON,
        # DuckDB joins strings on consecutive lines, also where they name a table.
        r"' '": "adjacent strings cannot be checked. Join them with ||.",
    },
    unsafe_functions=_UNSAFE_FUNCTIONS,
    check_tables=_check_tables,
    revealing_functions=NameSet(
        """histogram summary stats vector_type currval getvariable current_query pg_get_* col_description
        obj_description shobj_description format_type get_block_size"""
    ),
    revealing_relations=NameSet(_SYSTEM_VIEWS),
    has_row_and_method_syntax=True,
    has_table_macros=True,
    system_columns=NameSet("rowid"),
    build_pseudonym_sql=_build_pseudonym_sql,
    variable_pattern=r"GETVARIABLE",
)
