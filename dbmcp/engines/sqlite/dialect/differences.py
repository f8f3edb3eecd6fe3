"""The functions and syntax of other dialects that SQLite lacks, and their SQLite equivalents."""

from dbmcp.dialect import differences
from dbmcp.dialect.differences import DialectDifferences, SyntaxReplacement

_MISSING_FUNCTIONS = [
    *differences.COMMON_FUNCTIONS,
    *differences.PERCENTILE_FUNCTIONS,
    *"""count_if approx_percentile extract year quarter month day dayofmonth hour minute week weekofyear yearweek
    dayofweek weekday dayname monthname date_part datepart date_format to_char format_date date_trunc datetrunc
    last_day eomonth now getdate sysdate curdate today datediff date_diff timestampdiff age date_add dateadd adddate
    timestampadd date_sub subdate to_date str_to_date from_unixtime to_timestamp unix_timestamp concat concat_ws
    string_agg listagg array_agg left right len char_length character_length locate charindex strpos position
    split_part substring_index lpad greatest least nvl isnull if rand newid bool_or bool_and variance var_pop var_samp
    stddev stddev_pop std stddev_samp stdev generate_series""".split(),
]
_ISO_WEEK_THURSDAY_SQL = "date(d, '-3 days', 'weekday 4')"  # an ISO week belongs to the year of its Thursday
_ISO_WEEK_SQL = f"(strftime('%j', {_ISO_WEEK_THURSDAY_SQL}) + 6) / 7"
_SECONDS_BETWEEN_SQL = "strftime('%s', d2) - strftime('%s', d)"
_YEARS_BETWEEN_SQL = "strftime('%Y', d2) - strftime('%Y', d)"
_UNIT_WARNING = "/* weeks and quarters give NULL */"
# Use two passes, because avg(x * x) - avg(x) * avg(x) loses all precision if the values are large and close together.
_DEVIATIONS_FROM_CLAUSE = "FROM (SELECT x - avg(x) OVER () AS e FROM t)"
_OPERATIONS = {
    **differences.COMMON_OPERATIONS,
    **differences.PERCENTILES_BY_RANK,
    "year": "CAST(strftime('%Y', d) AS int)",
    "quarter": "(strftime('%m', d) + 2) / 3",
    "month": "CAST(strftime('%m', d) AS int)",
    "day": "CAST(strftime('%d', d) AS int)",
    "day_of_month": "CAST(strftime('%d', d) AS int)",
    "hour": "CAST(strftime('%H', d) AS int)",
    "minute": "CAST(strftime('%M', d) AS int)",
    "iso_week": f"{_ISO_WEEK_SQL} /* ISO week */",
    "iso_year_week": f"strftime('%Y', {_ISO_WEEK_THURSDAY_SQL}) * 100 + {_ISO_WEEK_SQL} /* ISO week */",
    "weekday_sunday_0": "CAST(strftime('%w', d) AS int)",
    "weekday_sunday_1": "strftime('%w', d) + 1 /* 1 is Sunday */",
    "weekday_monday_0": "(strftime('%w', d) + 6) % 7 /* 0 is Monday */",
    "day_name": "trim(substr('Sun   Mon   Tues  WednesThurs Fri   Satur', 6 * strftime('%w', d) + 1, 6)) || 'day'",
    "month_name": "trim(substr('January  February March    April    May      June     July     August   September"
    "October  November December', 9 * strftime('%m', d) - 8, 9))",
    "epoch": "CAST(strftime('%s', d) AS int)",
    "format_day": "strftime('%Y-%m-%d', d)",
    "format_month": "strftime('%Y-%m', d)",
    "format_year": "strftime('%Y', d)",
    "parse_date": "SELECT substr(v, 7, 4) || '-' || substr(v, 4, 2) || '-' || substr(v, 1, 2) "
    "FROM (SELECT '31/01/2025' AS v)",
    "from_epoch": "datetime(n, 'unixepoch')",
    "start_of_month": "date(d, 'start of month')",
    "start_of_year": "date(d, 'start of year')",
    "start_of_quarter": "date(d, 'start of month', -((strftime('%m', d) - 1) % 3) || ' months')",
    "start_of_week": "date(d, '-6 days', 'weekday 1')",
    "start_of_day": "date(d)",
    "start_of_hour": "strftime('%Y-%m-%d %H:00:00', d)",
    "last_day": "date(d, 'start of month', '+1 month', '-1 day')",
    "now": "datetime('now')",
    "today": "date('now')",
    "calendar_days": "julianday(date(d2)) - julianday(date(d))",
    "calendar_months": f"12 * ({_YEARS_BETWEEN_SQL}) + strftime('%m', d2) - strftime('%m', d)",
    "calendar_years": _YEARS_BETWEEN_SQL,
    "elapsed_seconds": _SECONDS_BETWEEN_SQL,
    "elapsed_minutes": f"({_SECONDS_BETWEEN_SQL}) / 60",
    "elapsed_hours": f"({_SECONDS_BETWEEN_SQL}) / 3600",
    "elapsed_days": f"({_SECONDS_BETWEEN_SQL}) / 86400",
    "elapsed_years": "(strftime('%Y%m%d%H%M%S', d2) - strftime('%Y%m%d%H%M%S', d)) / 10000000000",
    "add_days": f"datetime(d, '+7 days') {_UNIT_WARNING}",
    "subtract_days": f"datetime(d, '-7 days') {_UNIT_WARNING}",
    "length": "length(s)",
    "position": "instr(s, 'a')",
    "first_field": "substr(s, 1, instr(s || ',', ',') - 1)",
    "second_field": "SELECT substr(r, 1, instr(r || ',', ',') - 1) "
    "FROM (SELECT substr(s, instr(s || ',', ',') + 1) AS r FROM t)",
    "left": "substr(s, 1, 3)",
    "right": "substr(s, -3)",
    "pad": "substr(substr('00000', length(n) + 1) || n, 1, 5)",
    "concatenate": "s || ' ' || n /* NULL if either is */",
    "if": "iif(n > 1, 'a', 'b')",
    "greatest": "max(n, m) /* NULL if either is */",
    "least": "min(n, m) /* NULL if either is */",
    "random_fraction": "(random() / 18446744073709551616.0 + 0.5)",
    "random_id": "hex(randomblob(16))",
    "any": "max(n > 1)",
    "all": "min(n > 1)",
    "join_texts": "group_concat(s, ', ')",
    "population_variance": f"SELECT avg(e * e) {_DEVIATIONS_FROM_CLAUSE}",
    "sample_variance": f"SELECT sum(e * e) / (count(e) - 1) {_DEVIATIONS_FROM_CLAUSE}",
    "population_deviation": f"SELECT sqrt(avg(e * e)) {_DEVIATIONS_FROM_CLAUSE}",
    "sample_deviation": f"SELECT sqrt(sum(e * e) / (count(e) - 1)) {_DEVIATIONS_FROM_CLAUSE}",
    "series": differences.SERIES_BY_RECURSION,
}
_SYNTAX_REPLACEMENTS = (
    SyntaxReplacement(r"::\s*date", "d::date", "date(d)"),
    SyntaxReplacement(r"::\s*timestamp", "d::timestamp", "datetime(d)"),
    SyntaxReplacement(r"::\s*(?:big|small)?int", "x::int", "CAST(round(x) AS int)"),
    SyntaxReplacement(r"::\s*(?:text|varchar)", "n::text", "CAST(n AS text)"),
    SyntaxReplacement(r"::(?!\s*(?:date|timestamp|(?:big|small)?int|text|varchar))", "n::float", "CAST(n AS real)"),
    SyntaxReplacement(r"\binterval\s+['\d]", "d - INTERVAL '7 days'", _OPERATIONS["subtract_days"]),
    SyntaxReplacement(r"\bextract\s*\(\s*isodow\b", "EXTRACT(ISODOW FROM d)", "(strftime('%w', d) + 6) % 7 + 1"),
    SyntaxReplacement(r"\bextract\s*\(\s*doy\b", "EXTRACT(DOY FROM d)", "CAST(strftime('%j', d) AS int)"),
    SyntaxReplacement(r"\bextract\s*\(\s*second\b", "EXTRACT(SECOND FROM d)", "CAST(strftime('%f', d) AS real)"),
    SyntaxReplacement(r"\b(?:date|timestamp)\s+'", "d >= DATE '2025-01-31'", "d >= '2025-01-31'"),
    SyntaxReplacement(r"\bsubstring\s*\([^(),]{1,80}\sfrom\s", "substring(s FROM 1 FOR 3)", "substr(s, 1, 3)"),
    SyntaxReplacement(r"\sseparator\s+'", "group_concat(s SEPARATOR ', ')", _OPERATIONS["join_texts"]),
    SyntaxReplacement(
        r"\bfetch\s+(?:first|next)\b", "SELECT n FROM t FETCH FIRST 5 ROWS ONLY", "SELECT n FROM t LIMIT 5"
    ),
    SyntaxReplacement(
        r"[<>=]\s*all\s*\(",
        "SELECT n FROM t WHERE n > ALL (SELECT u.m FROM t u WHERE u.n < t.n)",
        "SELECT n FROM t WHERE NOT EXISTS (SELECT 1 FROM t u WHERE u.n < t.n AND (t.n > u.m) IS NOT TRUE)",
    ),
    SyntaxReplacement(
        r"[<>=]\s*(?:any|some)\s*\(",
        "SELECT n FROM t WHERE n > ANY (SELECT m FROM t)",
        "SELECT n FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE t.n > u.m)",
    ),
    SyntaxReplacement(
        r"\s(?:regexp|rlike|~\*?)\s+'", "s REGEXP '^[a-c]'", "lower(s) GLOB '[a-c]*' /* in any letter case */"
    ),
    SyntaxReplacement(r"\sdiv\s+[\w(]", "x DIV 2", "CAST(x / 2 AS int)"),
    SyntaxReplacement(
        r"\bwith\s+rollup\b|\bby\s+rollup\s*\(",
        "SELECT s, sum(n) FROM t GROUP BY ROLLUP (s)",
        "SELECT s, sum(n) FROM t GROUP BY s UNION ALL SELECT NULL, sum(n) FROM t",
    ),
    SyntaxReplacement(
        r"\)\s*(?:union|intersect|except)(?:\s+all)?\s*\(",
        "(SELECT n FROM t ORDER BY n LIMIT 1) UNION (SELECT m FROM t)",
        "SELECT * FROM (SELECT n FROM t ORDER BY n LIMIT 1) UNION SELECT m FROM t",
    ),
    SyntaxReplacement(
        r"\binformation_schema\b",
        "SELECT table_name FROM information_schema.tables",
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')",
    ),
    differences.TOP,
    differences.ROWNUM,
    differences.QUALIFY,
    differences.DISTINCT_ON,
    differences.ILIKE,
)

DIFFERENCES = DialectDifferences(
    _MISSING_FUNCTIONS,
    _OPERATIONS,
    _SYNTAX_REPLACEMENTS,
    allows_ungrouped_columns=True,
    reads_ungrouped_columns_from_extreme_row=True,
    scalar_subquery_takes_first_row=True,
    has_integer_division=True,
    divides_whole_decimals_as_integers=True,
    stores_timestamps_as_text=True,
    date_arithmetic_advice="julianday(b) - julianday(a) for the days between, or date(a, '-30 days')",
    converts_text_implicitly=True,
)
