"""The Dialect of MySQL and MariaDB, and their identifier rules."""

from sqlglot import exp

from dbmcp.dialect import Dialect
from dbmcp.engines.mysql.dialect.differences import DIFFERENCES
from dbmcp.engines.mysql.dialect.expressions import EXPRESSIONS
from dbmcp.engines.mysql.dialect.guard_rules import build_guard_rules
from dbmcp.engines.mysql.dialect.index_capabilities import INDEX_CAPABILITIES
from dbmcp.model.identifiers import IdentifierRules
lazy from dbmcp.engines.mysql.dialect.number_conversion import MySQLNumberConverter

# Words that are reserved in MySQL or in MariaDB.
_RESERVED_WORDS = """
accessible add all alter analyze and as asc asensitive before between bigint binary blob both by call cascade case
change char character check collate column condition constraint continue convert create cross cube cume_dist
current_date current_role current_time current_timestamp current_user cursor database databases day_hour day_microsecond
day_minute day_second dec decimal declare default delayed delete delete_domain_id dense_rank desc describe deterministic
distinct distinctrow div do_domain_ids double drop dual each else elseif empty enclosed escaped except exists exit
explain external false fetch first_value float float4 float8 for force foreign from fulltext function generated get
grant group grouping groups having high_priority hour_microsecond hour_minute hour_second if ignore ignore_domain_ids in
index infile inner inout insensitive insert int int1 int2 int3 int4 int8 integer intersect interval into io_after_gtids
io_before_gtids is iterate join json_table key keys kill lag last_value lateral lead leading leave left library like
limit linear lines load localtime localtimestamp lock long longblob longtext loop low_priority manual master_bind
master_demote_to_replica master_demote_to_slave master_ssl_verify_server_cert match maxvalue mediumblob mediumint
mediumtext middleint minute_microsecond minute_second mod modifies natural no_write_to_binlog not nth_value ntile null
numeric of offset on optimize optimizer_costs option optionally or order out outer outfile over page_checksum parallel
parse_vcol_expr partition percent_rank portion precision primary procedure purge qualify range rank read read_write
reads real recursive ref_system_id references regexp release rename repeat replace require resignal restrict return
returning revoke right rlike row row_number rows schema schemas second_microsecond select sensitive separator set sets
show signal smallint spatial specific sql sql_big_result sql_buffer_result sql_cache sql_calc_found_rows sql_no_cache
sql_small_result sqlexception sqlstate sqlwarning ssl starting stats_auto_recalc stats_persistent stats_sample_pages
stored straight_join system table tablesample terminated then tinyblob tinyint tinytext to trailing trigger true undo
union unique unlock unsigned update usage use using utc_date utc_time utc_timestamp values varbinary varchar
varcharacter varying vector virtual when where while window with write xor year_month zerofill
"""

IDENTIFIER_RULES = IdentifierRules("mysql", frozenset(_RESERVED_WORDS.split()))


def build_dialect(title: str, default_schema: str) -> Dialect:
    """Return the dialect for a connection that resolves unqualified table names in `default_schema`."""
    return Dialect(
        title,
        IDENTIFIER_RULES,
        build_guard_rules(default_schema),
        EXPRESSIONS,
        DIFFERENCES,
        INDEX_CAPABILITIES,
        create_number_converter=lambda: MySQLNumberConverter(),
        binary_comparison_template="CAST({} AS binary)",
        # MariaDB and 5.7 lack REGEXP_LIKE.
        node_templates={exp.RegexpLike: "({this} REGEXP {expression})", exp.UtcDate: "UTC_DATE()"},
    )
