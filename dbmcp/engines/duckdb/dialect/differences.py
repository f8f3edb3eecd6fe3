"""The functions and syntax of other dialects that DuckDB lacks, and their DuckDB equivalents."""

from dbmcp.dialect import differences
from dbmcp.dialect.differences import DialectDifferences, SyntaxReplacement

_MISSING_FUNCTIONS = """
safe_divide percentile approx_percentile date_format format_date to_char to_date str_to_date from_unixtime
unix_timestamp unixepoch time_to_sec eomonth getdate sysdate datetime curdate timestampdiff julianday dateadd adddate
timestampadd subdate locate charindex substring_index get_json_object nvl isnull iif rand newid truncate size total
collect_list stdev explode
""".split()
_OPERATIONS = {
    **differences.COMMON_OPERATIONS,
    **{f"elapsed_{unit}s": f"date_sub('{unit}', d, d2)" for unit in ("second", "minute", "hour", "day", "year")},
    "divide": "n / NULLIF(m, 0)",
    "epoch": "epoch(d)",
    "seconds_of_day": "epoch(d::time)",
    "format_day": "strftime(d, '%Y-%m-%d')",
    "format_month": "strftime(d, '%Y-%m')",
    "format_year": "strftime(d, '%Y')",
    "parse_date": "strptime('31/01/2025', '%d/%m/%Y')::date",
    "from_epoch": "to_timestamp(n)",
    "last_day": "last_day(d)",
    "now": "now()",
    "today": "current_date",
    "fractional_days": "epoch(d2 - d) / 86400",
    "add_days": "d + INTERVAL 7 DAY",
    "subtract_days": "d - INTERVAL 7 DAY",
    "position": "strpos(s, 'a')",
    "first_field": "split_part(s, ',', 1)",
    "first_two_fields": "array_to_string(string_split(s, ',')[1:2], ',')",
    "json_text": """json_extract_string('{"a": "b"}', '$.a')""",
    "if": "if(n > 1, 'a', 'b')",
    "random_fraction": "random()",
    "random_id": "uuid()",
    "truncate": "trunc(x, 1)",
    "array_length": "len([1, 2])",
    "collect": "list(s)",
    "sample_deviation": "stddev_samp(x)",
    "continuous_percentile": "quantile_cont(x, {fraction})",
    "series": "SELECT * FROM generate_series(1, 9)",
}
_SYNTAX_REPLACEMENTS = (
    SyntaxReplacement(r"`\w*`", "SELECT `s` FROM t", 'SELECT "s" FROM t'),
    SyntaxReplacement(
        r"\blimit\s+\d+\s*,",
        "SELECT n FROM t ORDER BY n LIMIT 2, 5",
        "SELECT n FROM t ORDER BY n LIMIT 5 OFFSET 2",
        "LIMIT|syntax",
    ),
    SyntaxReplacement(r"\sseparator\s+'", "group_concat(s SEPARATOR ', ')", "string_agg(s, ', ')"),
    SyntaxReplacement(r"\s(?:regexp|rlike)\s+'", "s REGEXP '^a'", "regexp_matches(s, '^a', 'i')"),
    SyntaxReplacement(
        r"\bwith\s+rollup\b", "SELECT s FROM t GROUP BY s WITH ROLLUP", "SELECT s FROM t GROUP BY ROLLUP (s)"
    ),
    SyntaxReplacement(
        r"\bdate_?trunc\s*\(\s*(?:hour|day|week|month|quarter|year)\s*,",
        "date_trunc(month, d)",
        "date_trunc('month', d)",
    ),
    SyntaxReplacement(
        r"\bdate_?diff\s*\(\s*(?:second|minute|hour|day|week|month|quarter|year)\s*,",
        "datediff(day, d, d2)",
        "datediff('day', d, d2)",
    ),
    SyntaxReplacement(r"like\b", "d LIKE '2025%'", "d::text LIKE '2025%'", r"~~\*?\"?\((?:DATE|TIME|\w*INT)"),
    SyntaxReplacement(
        r"\b(?:substr|substring|left)\s*\(",
        "substr(d, 1, 7)",
        "substr(d::text, 1, 7)",
        r"(?:substr|substring|left)\"?\((?:DATE|TIME|\w*INT)",
    ),
    SyntaxReplacement(
        r"\bjoin\b|=",
        "s = n",
        "s = n::text",
        "Could not convert string .* to U?INT.* from source column",
    ),
    differences.TOP,
    differences.ROWNUM,
)

DIFFERENCES = DialectDifferences(
    _MISSING_FUNCTIONS, _OPERATIONS, _SYNTAX_REPLACEMENTS, has_extended_syntax=True, has_untyped_literals=True
)
