"""The functions and syntax of other dialects that Trino lacks, and their Trino equivalents."""

from dbmcp.dialect import differences
from dbmcp.dialect.differences import DialectDifferences, SyntaxReplacement

_MISSING_FUNCTIONS = [
    *differences.COMMON_FUNCTIONS,
    *differences.PERCENTILE_FUNCTIONS,
    *"""strftime format_date date_part datepart dayofweek weekday datetrunc last_day eomonth getdate sysdate curdate
    today datediff timestampdiff julianday age dateadd date_sub adddate str_to_date unix_timestamp unixepoch
    group_concat string_agg collect_list len char_length instr locate charindex substring_index ifnull nvl isnull
    iif trunc size array_length approx_count_distinct get_json_object generate_series explode""".split(),
]
_OPERATIONS = {
    **differences.COMMON_OPERATIONS,
    **differences.PERCENTILES_BY_RANK,
    **{unit: f"{unit}(d)" for unit in ("year", "quarter", "month", "day", "hour", "minute")},
    **{f"start_of_{unit}": f"date_trunc('{unit}', d)" for unit in ("month", "year", "quarter", "week", "day", "hour")},
    **{f"elapsed_{unit}s": f"date_diff('{unit}', d, d2)" for unit in ("second", "minute", "hour", "day", "year")},
    "divide": "1e0 * n / NULLIF(m, 0)",  # With 1.0, the quotient would be rounded to one decimal.
    "count_if": "count_if(n > 1)",
    "iso_week": "week(d)",
    "weekday_sunday_0": "day_of_week(d) % 7",
    "weekday_sunday_1": "day_of_week(d) % 7 + 1 /* 1 is Sunday */",
    "weekday_monday_0": "day_of_week(d) - 1 /* 0 is Monday */",
    "epoch": "to_unixtime(d)",
    "format_day": "date_format(d, '%Y-%m-%d')",
    "format_month": "date_format(d, '%Y-%m')",
    "format_year": "date_format(d, '%Y')",
    "parse_date": "date(date_parse('31/01/2025', '%d/%m/%Y'))",
    "last_day": "last_day_of_month(d)",
    "now": "now()",
    "today": "current_date",
    "calendar_days": "date_diff('day', date(d), date(d2))",
    "calendar_months": "12 * (year(d2) - year(d)) + month(d2) - month(d)",
    "calendar_years": "year(d2) - year(d)",
    "fractional_days": "date_diff('second', d, d2) / 86400e0",
    "add_days": "date_add('day', 7, d)",
    "subtract_days": "date_add('day', -7, d)",
    "length": "length(s)",
    "position": "strpos(s, 'a')",
    "first_field": "split_part(s, ',', 1)",
    "first_two_fields": "array_join(slice(split(s, ','), 1, 2), ',')",
    "json_text": """json_extract_scalar('{"a": "b"}', '$.a')""",
    "if": "if(n > 1, 'a', 'b')",
    "truncate": "truncate(x * 10) / 10",
    "array_length": "cardinality(ARRAY[1, 2])",
    "join_texts": "listagg(s, ', ') WITHIN GROUP (ORDER BY s)",
    "collect": "array_agg(s)",
    "approximate_distinct": "approx_distinct(n)",
    "series": "SELECT v FROM UNNEST(sequence(1, 9)) AS u (v)",
}
_SYNTAX_REPLACEMENTS = (
    SyntaxReplacement(r"`\w*`", "SELECT `s` FROM t", 'SELECT "s" FROM t'),
    SyntaxReplacement(r"::", "n::float", "CAST(n AS double)"),
    SyntaxReplacement(
        r"''",
        "d >= '2025-01-31'",
        "d >= DATE '2025-01-31'",
        r"(?:date|timestamp)\b.*varchar|varchar.*(?<!actual:) (?:date|time)",
    ),
    SyntaxReplacement(
        r"''",
        "n = '1'",
        "n = 1",
        r"(?:int|integer|double|decimal\S*) [<=>]+ varchar|varchar\S* [<=>]+ (?:\w*int|double)",
    ),
    SyntaxReplacement(
        r"\blike\b", "d LIKE '2025-01%'", "date_trunc('month', d) = DATE '2025-01-01'", r"LIKE .*actual: (?:date|time)"
    ),
    SyntaxReplacement(
        r"[-+]", "d - 7", "date_add('day', -7, d)", r"(?:date|timestamp\S*|time zone) [-+] (?:integer|bigint)"
    ),
    SyntaxReplacement(
        r"\bdate_(?:trunc|add|diff)\s*\(\s*(?:second|minute|hour|day|week|month|quarter|year)\s*,",
        "date_trunc(month, d)",
        "date_trunc('month', d)",
    ),
    SyntaxReplacement(
        r"\[",
        "split(s, '-')[9]",
        "element_at(split(s, '-'), 9) /* NULL if absent; for a map too */",
        "Key not present in map|Array subscript must be less",
    ),
    SyntaxReplacement(
        r"\blimit\s+\d+\s*(?:,|offset\b)",
        "SELECT n FROM t ORDER BY n LIMIT 5 OFFSET 2",
        "SELECT n FROM t ORDER BY n OFFSET 2 LIMIT 5",
    ),
    SyntaxReplacement(
        r"\binterval\s+(?:\d|''(?!\s*(?:second|minute|hour|day|month|year)\b))",
        "d - INTERVAL '7 days'",
        "d - INTERVAL '7' DAY",
        "(?i)interval|mismatched input|syntax",
    ),
    SyntaxReplacement(r"\bas\s+(?:text|string)\s*\)", "CAST(n AS text)", "CAST(n AS varchar)", "Unknown type"),
    SyntaxReplacement(r"\bas\s+(?:float|numeric)\b", "CAST(n AS float)", "CAST(n AS double)", "Unknown type"),
    SyntaxReplacement(r"\bextract\s*\(\s*epoch\b", "EXTRACT(EPOCH FROM d)", "to_unixtime(d)", "(?i)epoch"),
    SyntaxReplacement(r"\s(?:regexp|rlike|~\*?)\s+'", "s ~ '^a'", "regexp_like(s, '^a')"),
    SyntaxReplacement(r"\|\|", "s || n", "s || CAST(n AS varchar)", "function concat"),
    SyntaxReplacement(r"\bsum\s*\(", "sum(n > 1)", "count_if(n > 1)", r"\(boolean\) for function sum"),
    SyntaxReplacement(r"\bavg\s*\(", "avg(n > 1)", "avg(CAST(n > 1 AS int))", r"\(boolean\) for function avg"),
    SyntaxReplacement(
        r"\blateral\s+view\b",
        "SELECT v FROM t LATERAL VIEW explode(split(s, ',')) u AS v",
        "SELECT v FROM t CROSS JOIN UNNEST(split(s, ',')) AS u (v)",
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
    has_integer_division=True,
    fractional_division_factor="1e0",
    date_literal_template="DATE '{}'",
)
