"""Finds the functions through which a statement could replace `request.jwt.claims`."""

# Each runs SQL that is given as text, which could call set_config.
SQL_TEXT_FUNCTION_NAMES = """query_to_xml* cursor_to_xml* ts_stat ts_rewrite crosstab crosstab2 crosstab3 crosstab4
    connectby xpath_table st_findextent st_find_extent"""

# Matches source code that calls set_config, runs dynamic SQL, or has a SET of a `request.` setting.
_SOURCE_PATTERN = r"\m(set_config|execute\M|dblink|{}|set\s+((local|session)\s+)?.?request\W)".format(
    "|".join(name.removesuffix("*") for name in SQL_TEXT_FUNCTION_NAMES.split())
)

# The functions whose source matches, and those whose source names one of them. An extension's have their own checks.
CLAIM_SETTING_FUNCTIONS_SQL = f"""
WITH RECURSIVE sources AS (
    SELECT lower(p.proname::text) AS name,
        lower(substring(pg_catalog.pg_get_functiondef(p.oid) FROM '\\(.*')) AS source
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
    WHERE p.prokind IN ('f', 'p') AND n.nspname NOT IN ('pg_catalog', 'information_schema') AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_depend d
        WHERE d.classid = 'pg_catalog.pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e')
), setters AS (
    SELECT name FROM sources WHERE source ~ '{_SOURCE_PATTERN}'
    UNION
    SELECT sources.name FROM setters JOIN sources ON CASE WHEN strpos(source, setters.name) > 0
        THEN source ~ ('\\m' || regexp_replace(setters.name, '\\W', '.', 'g') || '\\M') END
)
SELECT name FROM setters
"""
