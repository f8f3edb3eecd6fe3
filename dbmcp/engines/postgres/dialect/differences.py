"""Functions and syntax of other dialects that PostgreSQL lacks, with their replacements."""

from dbmcp.dialect import differences
from dbmcp.dialect.differences import DialectDifferences, SyntaxReplacement

_MISSING_FUNCTIONS = [
    *differences.COMMON_FUNCTIONS,
    *"""count_if median percentile quantile_cont approx_percentile year datepart month day dayofmonth hour minute
    quarter week weekofyear yearweek dayofweek weekday dayname monthname strftime date_format format_date datetrunc
    last_day eomonth getdate sysdate datetime curdate today datediff date_diff julianday timestampdiff dateadd adddate
    timestampadd date_sub subdate str_to_date from_unixtime unix_timestamp unixepoch time_to_sec group_concat listagg
    len instr locate charindex substring_index ifnull nvl isnull if iif rand newid truncate total
    json_extract""".split(),
]
_YEAR_DIFFERENCE_SQL = "extract(year FROM d2) - extract(year FROM d)"
_OPERATIONS = {
    **differences.COMMON_OPERATIONS,
    **{unit: f"extract({unit} FROM d)" for unit in ("year", "quarter", "month", "day", "hour", "minute")},
    **{f"start_of_{unit}": f"date_trunc('{unit}', d)" for unit in ("month", "year", "quarter", "week", "day", "hour")},
    "day_of_month": "extract(day FROM d)",
    "iso_week": "extract(week FROM d) /* ISO week */",
    "iso_year_week": "to_char(d, 'IYYYIW')::int /* ISO week */",
    "weekday_sunday_0": "extract(dow FROM d)",
    "weekday_sunday_1": "extract(dow FROM d) + 1 /* 1 is Sunday */",
    "weekday_monday_0": "extract(isodow FROM d) - 1 /* 0 is Monday */",
    "day_name": "to_char(d, 'FMDay')",
    "month_name": "to_char(d, 'FMMonth')",
    "epoch": "extract(epoch FROM d)",
    "seconds_of_day": "extract(epoch FROM d::time)",
    "format_day": "to_char(d, 'YYYY-MM-DD')",
    "format_month": "to_char(d, 'YYYY-MM')",
    "format_year": "to_char(d, 'YYYY')",
    "parse_date": "to_date('31/01/2025', 'DD/MM/YYYY')",
    "from_epoch": "to_timestamp(n)",
    "last_day": "(date_trunc('month', d) + interval '1 month - 1 day')::date",
    "now": "now()",
    "today": "current_date",
    "calendar_days": "d2::date - d::date",
    "calendar_months": f"12 * ({_YEAR_DIFFERENCE_SQL}) + extract(month FROM d2) - extract(month FROM d)",
    "calendar_years": _YEAR_DIFFERENCE_SQL,
    "elapsed_seconds": "trunc(extract(epoch FROM d2 - d))",
    "elapsed_minutes": "trunc(extract(epoch FROM d2 - d) / 60)",
    "elapsed_hours": "trunc(extract(epoch FROM d2 - d) / 3600)",
    "elapsed_days": "trunc(extract(epoch FROM d2 - d) / 86400)",
    "elapsed_years": "extract(year FROM age(d2, d))",
    "fractional_days": "extract(epoch FROM d2 - d) / 86400",
    "add_days": "d + interval '7 days'",
    "subtract_days": "d - interval '7 days'",
    "length": "length(s)",
    "position": "strpos(s, 'a')",
    "first_field": "split_part(s, ',', 1)",
    "first_two_fields": "array_to_string((string_to_array(s, ','))[1:2], ',')",
    "json_text": """'{"a": "b"}'::jsonb ->> 'a'""",
    "if": "CASE WHEN n > 1 THEN 'a' ELSE 'b' END",
    "random_fraction": "random()",
    "random_id": "md5(random()::text)::uuid",
    "truncate": "trunc(x::numeric, 1)",
    "join_texts": "string_agg(s::text, ', ')",
    "median": "percentile_cont(0.5) WITHIN GROUP (ORDER BY x)",
    "continuous_percentile": "percentile_cont({fraction}) WITHIN GROUP (ORDER BY x{direction})",
}
_SYNTAX_REPLACEMENTS = (
    SyntaxReplacement(r"`\w*`", "SELECT `s` FROM t", 'SELECT "s" FROM t'),
    SyntaxReplacement(r"(?:\bselect\s|\bfrom\s|[,.])\s*\[[^\W\d][\w ]*\]", "SELECT [s] FROM t", 'SELECT "s" FROM t'),
    SyntaxReplacement(
        r"\blimit\s+\d+\s*,",
        "SELECT n FROM t ORDER BY n LIMIT 2, 5",
        "SELECT n FROM t ORDER BY n LIMIT 5 OFFSET 2",
        "LIMIT|syntax",
    ),
    SyntaxReplacement(r"\binterval\s+\d", "d - INTERVAL 7 DAY", "d - interval '7 days'"),
    SyntaxReplacement(r"\sseparator\s+'", "group_concat(s SEPARATOR ', ')", _OPERATIONS["join_texts"]),
    SyntaxReplacement(r"\s(?:regexp|rlike)\s+'", "s REGEXP '^a'", "s ~* '^a' /* ~ minds letter case */"),
    SyntaxReplacement(r"\sdiv\s+[\w(]", "x DIV 2", "div(x::numeric, 2)"),
    SyntaxReplacement(
        r"\bwith\s+rollup\b", "SELECT s FROM t GROUP BY s WITH ROLLUP", "SELECT s FROM t GROUP BY ROLLUP (s)"
    ),
    SyntaxReplacement(
        r"\bround\s*\(", "round(x, 2)", "round(x::numeric, 2)", r"round\((?:double precision|real), integer"
    ),
    SyntaxReplacement(r"\bsum\s*\(", "sum(n > 1)", "sum((n > 1)::int)", r"sum\(boolean"),
    SyntaxReplacement(r"\bavg\s*\(", "avg(n > 1)", "avg((n > 1)::int)", r"avg\(boolean"),
    SyntaxReplacement(r"\bmin\s*\(", "min(n, m)", "least(n, m) /* skips NULLs */", r"function min\([^)]*,"),
    SyntaxReplacement(r"\bmax\s*\(", "max(n, m)", "greatest(n, m) /* skips NULLs */", r"function max\([^)]*,"),
    SyntaxReplacement(r"\bdate\s*\(", "date(d, '-7 days')", "(d - interval '7 days')::date", r"function date\([^)]*,"),
    SyntaxReplacement(
        r"like\b", "d LIKE '2025%'", "d::text LIKE '2025%'", r"exist: (?:date|time|integer|bigint)[\w ]* ~~"
    ),
    SyntaxReplacement(
        r"\b(?:substr|substring|left)\s*\(",
        "substr(d, 1, 7)",
        "substr(d::text, 1, 7)",
        r"(?:substr|substring|left)\((?:date|time|integer|bigint)",
    ),
    SyntaxReplacement(
        r"\b(?:extract|date_part|date_trunc)\s*\(",
        "extract(year FROM day_text)",
        "extract(year FROM day_text::date)",
        r"(?:extract|date_part|date_trunc)\(unknown, (?:text|character)",
    ),
    SyntaxReplacement(
        r"\bas\s+(?:un)?signed\b", "CAST(x AS SIGNED)", "CAST(x AS bigint)", 'signed" does not exist|syntax'
    ),
    SyntaxReplacement(r"\bas\s+datetime\s*\)", "CAST(d AS datetime)", "CAST(d AS timestamp)", 'type "datetime"'),
    SyntaxReplacement(r"\bas\s+double\s*\)", "CAST(n AS double)", "CAST(n AS double precision)", 'type "double"'),
    differences.TOP,
    differences.ROWNUM,
    differences.QUALIFY,
)

DIFFERENCES = DialectDifferences(
    _MISSING_FUNCTIONS,
    _OPERATIONS,
    _SYNTAX_REPLACEMENTS,
    has_row_security=True,
    has_untyped_literals=True,
    single_precision_types=("real", "float4"),
    has_integer_division=True,
    decimal_sum_types=frozenset({"bigint", "int8"}),
)
