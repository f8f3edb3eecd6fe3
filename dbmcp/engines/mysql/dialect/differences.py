"""SQL from other dialects that MySQL lacks, with its replacements. Each replacement also works on MariaDB."""

from dataclasses import replace

from dbmcp.dialect import differences
from dbmcp.dialect.differences import DialectDifferences, SyntaxReplacement

_MISSING_FUNCTIONS = [
    *differences.COMMON_FUNCTIONS,
    *differences.PERCENTILE_FUNCTIONS,
    *"""count_if approx_percentile strftime to_char format_date date_trunc datetrunc date_part datepart eomonth getdate
    today julianday date_diff age dateadd to_date to_timestamp unixepoch string_agg listagg array_agg len strpos
    charindex split_part nvl iif random newid trunc total bool_or bool_and generate_series""".split(),
]
_OPERATIONS = {
    **differences.COMMON_OPERATIONS,
    **differences.PERCENTILES_BY_RANK,
    **{unit: f"{unit.upper()}(d)" for unit in ("year", "quarter", "month", "day", "hour", "minute")},
    **{
        f"elapsed_{unit}s": f"TIMESTAMPDIFF({unit.upper()}, d, d2)"
        for unit in ("second", "minute", "hour", "day", "year")
    },
    "divide": "1e0 * n / NULLIF(m, 0)",  # With 1.0, the quotient would be rounded to five decimals.
    "iso_week": "WEEK(d, 3)",
    "weekday_sunday_0": "DAYOFWEEK(d) - 1",
    "weekday_sunday_1": "DAYOFWEEK(d)",
    "epoch": "UNIX_TIMESTAMP(d)",
    "format_day": "DATE_FORMAT(d, '%Y-%m-%d')",
    "format_month": "DATE_FORMAT(d, '%Y-%m')",
    "format_year": "DATE_FORMAT(d, '%Y')",
    "parse_date": "STR_TO_DATE('31/01/2025', '%d/%m/%Y')",
    "from_epoch": "FROM_UNIXTIME(n)",
    "start_of_month": "DATE_FORMAT(d, '%Y-%m-01')",
    "start_of_year": "MAKEDATE(YEAR(d), 1)",
    "start_of_quarter": "MAKEDATE(YEAR(d), 1) + INTERVAL (QUARTER(d) - 1) QUARTER",
    "start_of_week": "DATE(d) - INTERVAL WEEKDAY(d) DAY",
    "start_of_day": "DATE(d)",
    "start_of_hour": "DATE_FORMAT(d, '%Y-%m-%d %H:00:00')",
    "last_day": "LAST_DAY(d)",
    "now": "NOW()",
    "today": "CURDATE()",
    "calendar_days": "DATEDIFF(d2, d)",
    "calendar_months": "PERIOD_DIFF(EXTRACT(YEAR_MONTH FROM d2), EXTRACT(YEAR_MONTH FROM d))",
    "calendar_years": "CAST(YEAR(d2) AS SIGNED) - CAST(YEAR(d) AS SIGNED)",  # YEAR() can be unsigned.
    "fractional_days": "TIMESTAMPDIFF(SECOND, d, d2) / 86400e0",
    "add_days": "d + INTERVAL 7 DAY",
    "length": "CHAR_LENGTH(s)",
    "position": "INSTR(s, 'a') /* in the collation of s */",
    "first_field": "SUBSTRING_INDEX(s, ',', 1)",
    "second_field": "SUBSTRING_INDEX(SUBSTRING_INDEX(CONCAT(s, REPEAT(',', 2)), ',', 2), ',', -1)",
    "if": "IF(n > 1, 'a', 'b')",
    "random_fraction": "RAND()",
    "random_id": "UUID()",
    "truncate": "TRUNCATE(x, 1)",
    "any": "MAX(n > 1)",
    "all": "MIN(n > 1)",
    "join_texts": "GROUP_CONCAT(s SEPARATOR ', ')",
    "series": differences.SERIES_BY_RECURSION,
}
# The three-argument form: `datediff(day, a, b)`.
_DATEDIFF_PATTERN = r"\bdatediff\s*\(\s*\w+\s*,[^,()]*,"
_SYNTAX_REPLACEMENTS = (
    SyntaxReplacement(r'(?:\bfrom\s|\bjoin\s|\.)\s*"\w*"', 'SELECT s FROM "t"', "SELECT s FROM `t`"),
    SyntaxReplacement(r"\[[^\W\d][\w ]*\]", "SELECT [s] FROM t", "SELECT `s` FROM t"),
    SyntaxReplacement(
        r"\b(?:count|sum|min|max|cast|extract|trim|substring|group_concat|now)\s+\(", "SUM (n)", "SUM(n)"
    ),
    SyntaxReplacement(r"::\s*date", "d::date", "DATE(d)"),
    SyntaxReplacement(r"::\s*timestamp", "d::timestamp", "CAST(d AS DATETIME(6))"),
    SyntaxReplacement(r"::\s*(?:big|small)?int", "x::int", "CAST(x AS SIGNED) /* rounds */"),
    SyntaxReplacement(r"::\s*(?:text|varchar)", "n::text", "CAST(n AS CHAR)"),
    SyntaxReplacement(r"::\s*(?:numeric|decimal)", "x::numeric(20, 4)", "CAST(x AS DECIMAL(20, 4))"),
    SyntaxReplacement(
        r"::(?!\s*(?:date|timestamp|(?:big|small)?int|text|varchar|numeric|decimal))", "n::float", "(n + 0e0)"
    ),
    SyntaxReplacement(r"\bas\s+(?:int|integer|bigint)\s*\)", "CAST(x AS bigint)", "CAST(x AS SIGNED) /* rounds */"),
    SyntaxReplacement(r"\bas\s+(?:text|varchar|string)\s*[()]", "CAST(n AS text)", "CAST(n AS CHAR)"),
    SyntaxReplacement(
        r"\bas\s+numeric\s*[()]", "CAST(x AS numeric(20, 4))", "CAST(x AS DECIMAL(20, 4))", "(?i)syntax|data type"
    ),
    SyntaxReplacement(
        r"\bas\s+(?:real|float|double)\s*\)",
        "CAST(n AS real)",
        "(n + 0e0)",
        r"(?i)(?:near|type:) '(?:real|float|double)",
    ),
    SyntaxReplacement(r"\bas\s+timestamp\s*\)", "CAST(d AS timestamp)", "CAST(d AS DATETIME(6))"),
    SyntaxReplacement(
        r"\binterval\s+'\w*'(?!\s*(?:second|minute|hour|day|week|month|quarter|year))",
        "d - INTERVAL '7 days'",
        "d - INTERVAL 7 DAY",
    ),
    SyntaxReplacement(r"\bextract\s*\(\s*epoch\b", "EXTRACT(EPOCH FROM d)", "UNIX_TIMESTAMP(d)"),
    SyntaxReplacement(r"\bextract\s*\(\s*dow\b", "EXTRACT(DOW FROM d)", "DAYOFWEEK(d) - 1"),
    SyntaxReplacement(r"\bextract\s*\(\s*isodow\b", "EXTRACT(ISODOW FROM d)", "WEEKDAY(d) + 1"),
    SyntaxReplacement(r"\bextract\s*\(\s*doy\b", "EXTRACT(DOY FROM d)", "DAYOFYEAR(d)"),
    *(
        SyntaxReplacement(
            _DATEDIFF_PATTERN, f"datediff({unit}, d, d2)", _OPERATIONS[f"calendar_{unit}s"], "(?i)datediff"
        )
        for unit in ("day", "month", "year")
    ),
    SyntaxReplacement(r"\bisnull\s*\([^,()]*,", "isnull(m, 0)", "COALESCE(m, 0)", "(?i)isnull"),
    SyntaxReplacement(r"\bdate\s*\([^,()]*,", "date(d, '-7 days')", "DATE(d - INTERVAL 7 DAY)"),
    SyntaxReplacement(r"\)\s*filter\s*\(", "count(*) FILTER (WHERE n > 1)", "COUNT(CASE WHEN n > 1 THEN 1 END)"),
    SyntaxReplacement(r"\)\s*filter\s*\(", "sum(x) FILTER (WHERE n > 1)", "SUM(CASE WHEN n > 1 THEN x END)"),
    SyntaxReplacement(
        r"\bnulls\s+last\b", "SELECT m FROM t ORDER BY m NULLS LAST", "SELECT m FROM t ORDER BY m IS NULL, m"
    ),
    SyntaxReplacement(
        r"\bnulls\s+first\b",
        "SELECT m FROM t ORDER BY m DESC NULLS FIRST",
        "SELECT m FROM t ORDER BY m IS NOT NULL, m DESC",
    ),
    SyntaxReplacement(r"\bis\s+distinct\s+from\b", "n IS DISTINCT FROM m", "NOT (n <=> m)"),
    SyntaxReplacement(r"\bis\s+not\s+distinct\s+from\b", "n IS NOT DISTINCT FROM m", "n <=> m"),
    SyntaxReplacement(r"\s~\s+'", "s ~ '^a'", "CONVERT(s USING utf8mb4) COLLATE utf8mb4_bin REGEXP '^a'"),
    SyntaxReplacement(r"\s~\*\s+'", "s ~* '^a'", "LOWER(s) REGEXP '^a'"),
    SyntaxReplacement(
        r"\bfetch\s+(?:first|next)\b", "SELECT n FROM t FETCH FIRST 5 ROWS ONLY", "SELECT n FROM t LIMIT 5"
    ),
    SyntaxReplacement(
        r"\bfull\s+(?:outer\s+)?join\b",
        "SELECT a.n, b.m FROM t a FULL JOIN t b ON a.n = b.m",
        "SELECT a.n, b.m FROM t a LEFT JOIN t b ON a.n = b.m "
        "UNION ALL SELECT a.n, b.m FROM t a RIGHT JOIN t b ON a.n = b.m WHERE a.n IS NULL",
    ),
    SyntaxReplacement(
        r"\blimit\b",
        "n IN (SELECT n FROM t ORDER BY n LIMIT 5)",
        "n IN (SELECT n FROM (SELECT n FROM t ORDER BY n LIMIT 5) q)",
        "LIMIT & IN",
    ),
    differences.TOP,
    differences.ROWNUM,
    differences.ILIKE,
)

# MySQL 5.7 has neither window functions nor WITH.
_SORTED_LIST_SQL = (
    "FROM (SELECT GROUP_CONCAT(x ORDER BY x{direction}) AS v, {position} AS p FROM t) q /* for up to 500,000 rows */"
)
_LOWER_VALUE_SQL, _UPPER_VALUE_SQL = (
    f"SUBSTRING_INDEX(SUBSTRING_INDEX(v, ',', {rounding}(p)), ',', -1)" for rounding in ("FLOOR", "CEIL")
)
_OPERATIONS_5_7 = {
    **_OPERATIONS,
    "median": f"SELECT ({_LOWER_VALUE_SQL} + {_UPPER_VALUE_SQL}) / 2 "
    + _SORTED_LIST_SQL.format(direction="", position="(COUNT(x) + 1) / 2"),
    "continuous_percentile": f"SELECT (1 - p % 1) * {_LOWER_VALUE_SQL} + p % 1 * {_UPPER_VALUE_SQL} "
    + _SORTED_LIST_SQL.format(direction="{direction}", position="1 + {fraction} * (COUNT(x) - 1)"),
    "discrete_percentile": f"SELECT {_UPPER_VALUE_SQL} + 0 "
    + _SORTED_LIST_SQL.format(direction="{direction}", position="GREATEST(1, {fraction} * COUNT(x))"),
    "series": "SELECT a.n + 3 * b.n + 1 FROM (SELECT 0 AS n UNION SELECT 1 UNION SELECT 2) a, "
    "(SELECT 0 AS n UNION SELECT 1 UNION SELECT 2) b",
}
_SYNTAX_REPLACEMENTS_5_7 = (
    differences.QUALIFY._replace(replacement_sql="SELECT n FROM t WHERE n = (SELECT MIN(n) FROM t)"),
    differences.DISTINCT_ON._replace(
        replacement_sql="SELECT (SELECT n FROM t u WHERE u.s <=> g.s ORDER BY d LIMIT 1) "
        "FROM (SELECT DISTINCT s FROM t) g"
    ),
    SyntaxReplacement(
        r"\bwith\s+[\w`]+\s+as\s*\(",
        "WITH q AS (SELECT n FROM t) SELECT n FROM q",
        "SELECT n FROM (SELECT n FROM t) q /* 5.7 has no WITH */",
    ),
    SyntaxReplacement(
        r"\)\s*over\s*\(",
        "rank() OVER (PARTITION BY s ORDER BY n)",
        "(SELECT COUNT(*) + 1 FROM t u WHERE u.s <=> t.s AND u.n < t.n) /* 5.7 has no window functions */",
    ),
    SyntaxReplacement(
        r"\)\s*over\s*\(",
        "sum(x) OVER (ORDER BY n)",
        "(SELECT SUM(u.x) FROM t u WHERE u.n <= t.n) /* 5.7 has no window functions */",
    ),
)

_DIFFERENCES_5_7 = DialectDifferences(
    _MISSING_FUNCTIONS,
    _OPERATIONS_5_7,
    (*_SYNTAX_REPLACEMENTS, *_SYNTAX_REPLACEMENTS_5_7),
    has_double_quoted_strings=True,
    allows_ungrouped_columns=True,  # without ONLY_FULL_GROUP_BY, which MariaDB does not set by default
    date_arithmetic_advice="DATEDIFF(b, a) for the days between, or a - INTERVAL 30 DAY",
    converts_text_implicitly=True,
    single_precision_types=("float",),
)
DIFFERENCES = replace(
    _DIFFERENCES_5_7,
    operation_replacements=_OPERATIONS,
    syntax_replacements=(*_SYNTAX_REPLACEMENTS, differences.QUALIFY, differences.DISTINCT_ON),
    older_versions={r"MySQL 5\.": _DIFFERENCES_5_7},
)
