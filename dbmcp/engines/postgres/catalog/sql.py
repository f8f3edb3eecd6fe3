"""The queries that read the catalog. builder.py joins their rows by OID."""

from dbmcp.engines.postgres.values import FIRST_USER_OID

_IS_RELATION = f"c.oid >= {FIRST_USER_OID} AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'"

# The live tuple count is used only until the first ANALYZE, because a crash or a statistics reset zeroes it.
# Before version 14, reltuples is 0 instead of -1 until then.
ROW_ESTIMATES = f"""
SELECT c.oid, CASE WHEN c.reltuples > 0 THEN c.reltuples::bigint
    WHEN pg_stat_get_live_tuples(c.oid) > 0 THEN pg_stat_get_live_tuples(c.oid)
    WHEN c.reltuples = 0 AND (current_setting('server_version_num')::int >= 140000
        OR coalesce(pg_stat_get_last_analyze_time(c.oid), pg_stat_get_last_autoanalyze_time(c.oid)) IS NOT NULL)
    THEN 0 END
FROM pg_class c WHERE {_IS_RELATION} AND c.relkind NOT IN ('p', 'v')
"""

SEARCH_PATH = "SELECT unnest(current_schemas(false))"

# Relations that belong to an extension or to TimescaleDB's internal schemas are treated as system objects.
RELATIONS = f"""
SELECT c.oid, n.nspname, c.relname, c.relkind, has_table_privilege(c.oid, 'SELECT'),
    has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    AND n.nspname !~ '^(_timescaledb_|information_schema$|pg_)'
    AND NOT EXISTS (
        SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE {_IS_RELATION} ORDER BY n.nspname, c.relname
"""

SET_RETURNING_FUNCTIONS = "SELECT DISTINCT lower(proname) FROM pg_proc WHERE proretset"

INHERITANCE_PARENTS = "SELECT inhrelid, inhparent FROM pg_inherits"

COLUMNS = f"""
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, format_type(a.atttypid, a.atttypmod), a.attnotnull, a.attidentity,
    a.attgenerated
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
WHERE a.attrelid >= {FIRST_USER_OID} AND a.attnum > 0 AND NOT a.attisdropped AND {_IS_RELATION}
ORDER BY a.attrelid, a.attnum
"""

GRANTED_COLUMNS = f"""
SELECT attrelid, attnum FROM pg_attribute
WHERE attrelid >= {FIRST_USER_OID} AND attacl IS NOT NULL AND has_column_privilege(attrelid, attnum, 'SELECT')
"""

COMMENTS = f"""
SELECT objoid, objsubid, description FROM pg_description
WHERE objoid >= {FIRST_USER_OID} AND classoid = 'pg_class'::regclass
"""

DOMAINS = """
SELECT oid, typbasetype, format_type(typbasetype, typtypmod), typnotnull, typdefault FROM pg_type WHERE typtype = 'd'
"""

# to_jsonb reads columns that were added in version 18 without failing on older versions.
_IS_UNENFORCED = "NOT k.convalidated AND to_jsonb(k) ->> 'conenforced' = 'false'"
_CHECK_SUFFIX = f"CASE WHEN {_IS_UNENFORCED} THEN ' NOT ENFORCED' WHEN NOT k.convalidated THEN ' NOT VALID' ELSE '' END"

DOMAIN_CHECKS = f"""
SELECT k.contypid, pg_get_expr(k.conbin, 0, true) || {_CHECK_SUFFIX}
FROM pg_constraint k WHERE k.contypid <> 0 AND k.contype = 'c'
"""

UNVALIDATED_NOT_NULLS = "SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated"

TEXT_TYPES = f"SELECT oid FROM pg_type WHERE oid >= {FIRST_USER_OID} AND typcategory IN ('S', 'E')"

ENUM_LABELS = "SELECT enumtypid, enumlabel FROM pg_enum ORDER BY enumtypid, enumsortorder"

FOREIGN_KEYS = f"""
SELECT k.conrelid, array_to_string(k.conkey, ' '), k.confrelid, array_to_string(k.confkey, ' '), CASE
    WHEN {_IS_UNENFORCED} OR k.oid IN (SELECT tgconstraint FROM pg_trigger WHERE tgenabled = 'D') THEN 'not enforced'
    WHEN to_jsonb(k) ->> 'conperiod' = 'true' THEN 'period'
    WHEN NOT k.convalidated THEN 'not valid' ELSE '' END
FROM pg_constraint k WHERE k.contype = 'f' ORDER BY k.conname
"""

# Expressions are read as node trees, because deparsing one waits for its table's lock.
PARTITION_KEYS = "SELECT partrelid, partattrs, partexprs FROM pg_partitioned_table"

# A view reads its tables as its owner, unless it is security_invoker.
ROW_SECURITY_RELATIONS = """
WITH RECURSIVE view_sources AS NOT MATERIALIZED (
    SELECT v.oid AS view, v.relowner, v.reloptions, d.refobjid AS source
    FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND v.relkind = 'v'
), filtered_views AS (
    SELECT s.view FROM pg_class t JOIN view_sources s ON s.source = t.oid JOIN pg_roles o ON o.oid = s.relowner
    WHERE t.relrowsecurity AND CASE
        WHEN (SELECT option_value::bool FROM pg_options_to_table(s.reloptions) WHERE option_name = 'security_invoker')
        THEN row_security_active(t.oid)
        ELSE NOT (o.rolsuper OR o.rolbypassrls)
            AND (t.relforcerowsecurity OR NOT pg_has_role(o.oid, t.relowner, 'USAGE')) END
    UNION
    SELECT s.view FROM filtered_views f JOIN view_sources s ON s.source = f.view
)
SELECT view FROM filtered_views UNION SELECT oid FROM pg_class WHERE relrowsecurity AND row_security_active(oid)
"""

INDEXES = f"""
SELECT i.indexrelid, i.indrelid, c.relname, i.indisprimary, i.indisunique, i.indisexclusion, nullif(m.amname, 'btree'),
    i.indkey, i.indnkeyatts, i.indpred IS NOT NULL
FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
WHERE i.indrelid >= {FIRST_USER_OID} AND i.indisvalid AND c.relnamespace <> 'pg_toast'::regnamespace
    AND c.relpersistence <> 't'
ORDER BY c.relname
"""

DEFAULTS = """
SELECT d.adrelid, d.adnum, pg_get_expr(d.adbin, 0, true)
FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum WHERE a.attgenerated = ''
"""

# Relations with an exclusive lock, held or awaited, and the views that read them.
LOCKED_RELATIONS = """
WITH locked AS (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL)
SELECT relation FROM locked
UNION
SELECT r.ev_class FROM locked JOIN pg_depend d ON d.refobjid = relation JOIN pg_rewrite r ON r.oid = d.objid
WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass
"""

# Deparsing an expression waits for its table's lock. The queries below skip the relations whose OIDs are in $1.

GENERATED_EXPRESSIONS = """
SELECT d.adrelid, d.adnum, pg_get_expr(d.adbin, d.adrelid, true)
FROM pg_attrdef d JOIN pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
WHERE a.attgenerated <> '' AND d.adrelid <> ALL ($1::oid[])
"""

# Position 0 is the predicate.
INDEX_EXPRESSIONS = f"""
SELECT i.indexrelid, n,
    CASE WHEN n = 0 THEN pg_get_expr(i.indpred, i.indrelid, true) ELSE pg_get_indexdef(i.indexrelid, n, true) END
FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid, generate_series(0, i.indnkeyatts) n
WHERE (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND {_IS_RELATION} AND c.oid <> ALL ($1::oid[])
"""

CHECKS = f"""
SELECT k.conrelid, array_to_string(k.conkey, ' '), pg_get_expr(k.conbin, k.conrelid, true) || {_CHECK_SUFFIX}
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
WHERE k.contype = 'c' AND {_IS_RELATION} AND c.oid <> ALL ($1::oid[]) ORDER BY k.conname
"""

VIEW_DEFINITIONS = f"""
SELECT c.oid, pg_get_viewdef(c.oid, true) FROM pg_class c
WHERE {_IS_RELATION} AND c.relkind IN ('v', 'm') AND has_any_column_privilege(c.oid, 'SELECT')
    AND c.oid <> ALL ($1::oid[])
"""
