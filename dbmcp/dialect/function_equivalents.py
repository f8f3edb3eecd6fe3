"""Calls from various dialects, grouped by the operation that they perform.

The calls of one operation return the same value, so one entry of an engine's
`DialectDifferences.operation_replacements` replaces them all.
"""

# The advice quotes the complete call, so that a replacement is not mistaken for that of other arguments.
# `{fraction}` and `{direction}` are filled in from the user's own call.
CALLS_BY_OPERATION: dict[str, tuple[str, ...]] = {
    # Pseudo-code that models copy from the definitions of a question.
    "divide": ("divide(n, m)", "safe_divide(n, m)"),
    "subtract": ("subtract(n, m)",),
    "multiply": ("multiply(n, m)",),
    # Parts of a timestamp
    **{
        unit: (f"{unit}(d)", f"EXTRACT({unit.upper()} FROM d)", f"date_part('{unit}', d)", f"datepart({unit}, d)")
        for unit in ("year", "quarter", "month", "day", "hour", "minute")
    },
    "day_of_month": ("dayofmonth(d)",),
    "iso_week": ("week(d, 3)", "weekofyear(d)", "EXTRACT(WEEK FROM d)", "date_part('week', d)"),
    "iso_year_week": ("yearweek(d, 3)",),
    "weekday_sunday_0": ("EXTRACT(DOW FROM d)", "date_part('dow', d)", "strftime('%w', d)"),
    "weekday_sunday_1": ("dayofweek(d)", "datepart(weekday, d)"),
    "weekday_monday_0": ("weekday(d)",),
    "day_name": ("dayname(d)",),
    "month_name": ("monthname(d)",),
    "epoch": ("unix_timestamp(d)", "unixepoch(d)", "EXTRACT(EPOCH FROM d)", "date_part('epoch', d)"),
    "seconds_of_day": ("time_to_sec(d)",),
    # Formats
    **{
        f"format_{unit}": (
            f"strftime('{c_format}', d)",
            f"date_format(d, '{c_format}')",
            f"format_date('{c_format}', d)",
            f"to_char(d, '{template}')",
        )
        for unit, c_format, template in (
            ("day", "%Y-%m-%d", "YYYY-MM-DD"),
            ("month", "%Y-%m", "YYYY-MM"),
            ("year", "%Y", "YYYY"),
        )
    },
    "parse_date": ("to_date('31/01/2025', 'DD/MM/YYYY')", "str_to_date('31/01/2025', '%d/%m/%Y')"),
    "from_epoch": ("from_unixtime(n)", "to_timestamp(n)"),
    # Date arithmetic
    **{
        f"start_of_{unit}": (f"date_trunc('{unit}', d)", f"datetrunc({unit}, d)")
        for unit in ("month", "year", "quarter", "day", "hour")
    },
    "start_of_week": ("date_trunc('week', d)", "datetrunc(iso_week, d)"),
    "last_day": ("last_day(d)", "eomonth(d)"),
    "now": ("now()", "getdate()", "sysdate()", "datetime('now')"),
    "today": ("curdate()", "today()"),
    # These count the calendar boundaries between two timestamps.
    "calendar_days": ("datediff(d2, d)", "datediff(day, d, d2)", "date_diff(d2, d, DAY)"),
    "calendar_months": ("datediff(month, d, d2)", "date_diff(d2, d, MONTH)"),
    "calendar_years": ("datediff(year, d, d2)", "date_diff(d2, d, YEAR)"),
    # These count whole units of elapsed time.
    "elapsed_seconds": ("timestampdiff(SECOND, d, d2)", "date_diff('second', d, d2)"),
    "elapsed_minutes": ("timestampdiff(MINUTE, d, d2)", "date_diff('minute', d, d2)"),
    "elapsed_hours": ("timestampdiff(HOUR, d, d2)", "date_diff('hour', d, d2)"),
    "elapsed_days": ("timestampdiff(DAY, d, d2)", "date_diff('day', d, d2)"),
    "elapsed_years": ("timestampdiff(YEAR, d, d2)", "date_part('year', age(d2, d))"),
    "fractional_days": ("julianday(d2) - julianday(d)",),
    "add_days": ("dateadd(day, 7, d)", "date_add(d, INTERVAL 7 DAY)", "adddate(d, 7)", "timestampadd(DAY, 7, d)"),
    "subtract_days": ("date_sub(d, INTERVAL 7 DAY)", "subdate(d, 7)"),
    # Text
    "length": ("len(s)", "char_length(s)", "character_length(s)"),
    "position": ("instr(s, 'a')", "strpos(s, 'a')", "locate('a', s)", "charindex('a', s)", "position('a' IN s)"),
    "first_field": ("split_part(s, ',', 1)", "substring_index(s, ',', 1)"),
    "second_field": ("split_part(s, ',', 2)",),
    "first_two_fields": ("substring_index(s, ',', 2)",),
    "left": ("left(s, 3)",),
    "right": ("right(s, 3)",),
    "pad": ("lpad(n, 5, '0')",),
    "concatenate": ("concat(s, ' ', n)", "concat_ws(' ', s, n)"),
    "json_text": (
        """json_extract('{"a": "b"}', '$.a')""",
        """get_json_object('{"a": "b"}', '$.a')""",
    ),
    # Other scalars
    "coalesce": ("ifnull(m, 0)", "nvl(m, 0)", "isnull(m, 0)"),
    "if": ("if(n > 1, 'a', 'b')", "iif(n > 1, 'a', 'b')"),
    "greatest": ("greatest(n, m)",),
    "least": ("least(n, m)",),
    "random_fraction": ("rand()", "random()"),
    "random_id": ("newid()",),
    "truncate": ("trunc(x, 1)", "truncate(x, 1)"),
    "array_length": ("size(ARRAY[1, 2])", "array_length(ARRAY[1, 2], 1)"),
    # Aggregates and tables
    "count_if": ("countif(n > 1)", "count_if(n > 1)"),
    "total": ("total(x)",),
    "any": ("bool_or(n > 1)",),
    "all": ("bool_and(n > 1)",),
    "join_texts": (
        "string_agg(s, ', ')",
        "listagg(s, ', ')",
        "group_concat(s SEPARATOR ', ')",
        "array_to_string(array_agg(s), ', ')",
    ),
    "collect": ("collect_list(s)",),
    "approximate_distinct": ("approx_count_distinct(n)",),
    "population_variance": ("var_pop(x)",),
    "sample_variance": ("var_samp(x)",),
    "population_deviation": ("stddev_pop(x)", "std(x)"),
    "sample_deviation": ("stddev_samp(x)", "stdev(x)"),
    "median": ("median(x)",),
    "continuous_percentile": (
        "percentile_cont({fraction}) WITHIN GROUP (ORDER BY x{direction})",
        "percentile(x, {fraction})",
        "quantile_cont(x, {fraction})",
        "approx_percentile(x, {fraction})",
    ),
    "discrete_percentile": ("percentile_disc({fraction}) WITHIN GROUP (ORDER BY x{direction})",),
    "series": ("SELECT * FROM generate_series(1, 9)", "SELECT explode(sequence(1, 9))"),
}

# Names whose meaning differs between dialects. The advice names the unambiguous function that it applies to.
AMBIGUOUS_FUNCTION_ALIASES = {"variance": "var_samp", "stddev": "stddev_samp"}
