"""Each replacement that error help suggests gives the value of the SQL that it replaces, as computed in Python."""

import calendar
import json
import math
import re
import statistics
from collections import namedtuple
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from dbmcp.dialect.function_equivalents import AMBIGUOUS_FUNCTION_ALIASES, CALLS_BY_OPERATION
from dbmcp.engines.duckdb.dialect.differences import DIFFERENCES as DUCKDB
from dbmcp.engines.mysql.dialect.differences import DIFFERENCES as MYSQL
from dbmcp.engines.postgres.dialect.differences import DIFFERENCES as POSTGRES
from dbmcp.engines.sqlite.dialect.differences import DIFFERENCES as SQLITE
from dbmcp.engines.trino.dialect.differences import DIFFERENCES as TRINO
from support.client import serve

Row = namedtuple("Row", "d d2 s n m x")
# Timestamps near day and year boundaries, NULLs, ties, and large values with small differences.
ROWS = [
    Row(datetime.fromisoformat(d), datetime.fromisoformat(d2), *others)
    for d, d2, *others in [
        ("2024-12-30 23:50:07", "2025-01-01 00:10:00", "a,b,c", 1, 3, 100_000_000.75),
        ("2025-01-31 00:00:00", "2026-01-30 10:00:00", "Ab", 2, 2, 100_000_002.25),
        ("2023-01-01 10:05:00", "2025-05-07 10:04:59", "b,a", 3, None, 100_000_002.25),
        ("2024-02-29 12:00:00", "2023-02-27 11:00:00", "b,a", 4, 0, None),
        ("2025-08-13 07:00:00", "2025-08-13 07:00:00", "zebra", 7, 7, 100_000_009.0),
        ("2021-01-03 07:00:00", "2021-09-13 07:00:00", "d,,e", 123456, 4, 100_000_004.75),
    ]
]
SORTED_X_VALUES = sorted(row.x for row in ROWS if row.x is not None)
N_VALUES = [row.n for row in ROWS]


def map_rows(function):
    return [function(row) for row in ROWS]


def count_elapsed_units(unit_seconds):
    return map_rows(lambda row: int((row.d2 - row.d).total_seconds() / unit_seconds))


def count_whole_years(row):
    first, last = sorted((row.d, row.d2))
    years = last.year - first.year - (last.timetuple()[1:6] < first.timetuple()[1:6])
    return years if row.d <= row.d2 else -years


def compute_percentile(kind, fraction, values):
    if kind == "disc":
        return values[max(0, math.ceil(Decimal(fraction) * len(values)) - 1)]
    position = float(fraction) * (len(values) - 1)
    lower, upper = values[math.floor(position)], values[math.ceil(position)]
    return lower + (upper - lower) * (position % 1)


def build_recency_predicate(tolerance_seconds):
    return lambda values: all(abs(value - datetime.now(UTC).timestamp()) < tolerance_seconds for value in values)


S_VALUES = map_rows(lambda row: row.s)
DAYS = map_rows(lambda row: row.d.date())
WEEK_AGO = map_rows(lambda row: row.d - timedelta(7))
ROUNDED = map_rows(lambda row: row.x and round(row.x))
STARTS_WITH_A_IN_ANY_CASE = map_rows(lambda row: row.s[0] in "aA")
# Maps each operation and each unsupported SQL example to its expected values, or to a predicate on them.
EXPECTED = {
    "divide": map_rows(lambda row: row.n / row.m if row.m else None),
    "subtract": map_rows(lambda row: None if row.m is None else row.n - row.m),
    "multiply": map_rows(lambda row: None if row.m is None else row.n * row.m),
    **{unit: [getattr(row.d, unit) for row in ROWS] for unit in ("year", "month", "day", "hour", "minute")},
    "quarter": map_rows(lambda row: (row.d.month + 2) // 3),
    "day_of_month": map_rows(lambda row: row.d.day),
    "iso_week": map_rows(lambda row: row.d.isocalendar().week),
    "iso_year_week": map_rows(lambda row: f"{row.d:%G%V}"),
    "weekday_sunday_0": map_rows(lambda row: row.d.isoweekday() % 7),
    "weekday_sunday_1": map_rows(lambda row: row.d.isoweekday() % 7 + 1),
    "weekday_monday_0": map_rows(lambda row: row.d.weekday()),
    "day_name": map_rows(lambda row: f"{row.d:%A}"),
    "month_name": map_rows(lambda row: f"{row.d:%B}"),
    "epoch": map_rows(lambda row: row.d),
    "seconds_of_day": map_rows(lambda row: row.d.hour * 3600 + row.d.minute * 60 + row.d.second),
    "format_day": DAYS,
    "format_month": map_rows(lambda row: f"{row.d:%Y-%m}"),
    "format_year": map_rows(lambda row: row.d.year),
    "parse_date": lambda values: set(values) == {normalize_value("2025-01-31")},
    "from_epoch": N_VALUES,
    "start_of_month": [day.replace(day=1) for day in DAYS],
    "start_of_year": [day.replace(month=1, day=1) for day in DAYS],
    "start_of_quarter": [day.replace(month=day.month - (day.month - 1) % 3, day=1) for day in DAYS],
    "start_of_week": [day - timedelta(day.weekday()) for day in DAYS],
    "start_of_day": DAYS,
    "start_of_hour": map_rows(lambda row: row.d.replace(minute=0, second=0)),
    "last_day": [day.replace(day=calendar.monthrange(day.year, day.month)[1]) for day in DAYS],
    "now": build_recency_predicate(600),
    "today": build_recency_predicate(2 * 86_400),
    "calendar_days": map_rows(lambda row: (row.d2.date() - row.d.date()).days),
    "calendar_months": map_rows(lambda row: 12 * (row.d2.year - row.d.year) + row.d2.month - row.d.month),
    "calendar_years": map_rows(lambda row: row.d2.year - row.d.year),
    "elapsed_seconds": count_elapsed_units(1),
    "elapsed_minutes": count_elapsed_units(60),
    "elapsed_hours": count_elapsed_units(3600),
    "elapsed_days": count_elapsed_units(86_400),
    "elapsed_years": map_rows(count_whole_years),
    "fractional_days": map_rows(lambda row: (row.d2 - row.d) / timedelta(1)),
    "add_days": map_rows(lambda row: row.d + timedelta(7)),
    "subtract_days": WEEK_AGO,
    "length": map_rows(lambda row: len(row.s)),
    # Whether 'A' is found depends on the collation.
    "position": lambda values: sorted(values) in ([0, 0, 1, 3, 3, 5], [0, 1, 1, 3, 3, 5]),
    "first_field": [text.split(",")[0] for text in S_VALUES],
    "second_field": [f"{text},".split(",")[1] for text in S_VALUES],
    "first_two_fields": [",".join(text.split(",")[:2]) for text in S_VALUES],
    "left": [text[:3] for text in S_VALUES],
    "right": [text[-3:] for text in S_VALUES],
    "pad": lambda values: sorted(values) == [1, 2, 3, 4, 7, 12345],
    "concatenate": map_rows(lambda row: f"{row.s} {row.n}"),
    "json_text": ["b"] * len(ROWS),
    "coalesce": map_rows(lambda row: row.m or 0),
    "if": map_rows(lambda row: "a" if row.n > 1 else "b"),
    "greatest": map_rows(lambda row: None if row.m is None else max(row.n, row.m)),
    "least": map_rows(lambda row: None if row.m is None else min(row.n, row.m)),
    "random_fraction": lambda values: len(set(values)) > 1 and all(0 <= value <= 1 for value in values),
    "random_id": lambda values: len(set(values)) == len(ROWS),
    "truncate": map_rows(lambda row: row.x and math.floor(row.x * 10) / 10),
    "array_length": [2] * len(ROWS),
    "count_if": [5],
    "total": [sum(SORTED_X_VALUES)],
    "any": [True],
    "all": [False],
    "join_texts": lambda values: sorted(values[0].split(", ")) == sorted(S_VALUES),
    "collect": lambda values: len(values) == 1 and all(text in values[0] for text in S_VALUES),
    "approximate_distinct": [len(N_VALUES)],
    "population_variance": [statistics.pvariance(SORTED_X_VALUES)],
    "sample_variance": [statistics.variance(SORTED_X_VALUES)],
    "population_deviation": [statistics.pstdev(SORTED_X_VALUES)],
    "sample_deviation": [statistics.stdev(SORTED_X_VALUES)],
    "median": [statistics.median(SORTED_X_VALUES)],
    "continuous_percentile": [compute_percentile("cont", "0.9", SORTED_X_VALUES)],
    "discrete_percentile": [compute_percentile("disc", "0.9", SORTED_X_VALUES)],
    "series": list(range(1, 10)),
    **dict.fromkeys(['SELECT s FROM "t"', "SELECT [s] FROM t", "SELECT `s` FROM t"], S_VALUES),
    **dict.fromkeys(["n::float", "n::text", "CAST(n AS text)", "CAST(n AS real)", "CAST(n AS double)"], N_VALUES),
    **dict.fromkeys(["CAST(n AS float)", "WITH q AS (SELECT n FROM t) SELECT n FROM q"], N_VALUES),
    **dict.fromkeys(["x::int", "CAST(x AS bigint)", "CAST(x AS SIGNED)"], ROUNDED),
    **dict.fromkeys(["x::numeric(20, 4)", "CAST(x AS numeric(20, 4))"], map_rows(lambda row: row.x)),
    **dict.fromkeys(["d::timestamp", "CAST(d AS timestamp)", "CAST(d AS datetime)"], map_rows(lambda row: row.d)),
    **dict.fromkeys(["d - INTERVAL '7 days'", "d - INTERVAL 7 DAY", "d - 7"], WEEK_AGO),
    **dict.fromkeys(["s ILIKE 'a%'", "s REGEXP '^a'", "s ~* '^a'"], STARTS_WITH_A_IN_ANY_CASE),
    **dict.fromkeys(["d >= DATE '2025-01-31'", "d >= '2025-01-31'"], map_rows(lambda row: str(row.d) >= "2025-01-31")),
    **dict.fromkeys(["sum(n > 1)", "count(*) FILTER (WHERE n > 1)"], (5,)),
    **dict.fromkeys(
        ["SELECT n FROM t WHERE ROWNUM <= 5", "SELECT n FROM t FETCH FIRST 5 ROWS ONLY"],
        lambda values: len(set(values) & set(N_VALUES)) == len(values) == 5,
    ),
    **dict.fromkeys(
        ["SELECT n FROM t ORDER BY n LIMIT 2, 5", "SELECT n FROM t ORDER BY n LIMIT 5 OFFSET 2"], tuple(N_VALUES[2:])
    ),
    "d::date": DAYS,
    "date(d, '-7 days')": [timestamp.date() for timestamp in WEEK_AGO],
    "date_trunc(month, d)": [day.replace(day=1) for day in DAYS],
    "EXTRACT(ISODOW FROM d)": map_rows(lambda row: row.d.isoweekday()),
    "EXTRACT(DOY FROM d)": map_rows(lambda row: row.d.timetuple().tm_yday),
    "EXTRACT(SECOND FROM d)": map_rows(lambda row: row.d.second),
    "extract(year FROM day_text)": map_rows(lambda row: row.d.year),
    "s = n": map_rows(lambda row: row.s == str(row.n)),
    "d LIKE '2025%'": map_rows(lambda row: row.d.year == 2025),
    "d LIKE '2025-01%'": [str(day).startswith("2025-01") for day in DAYS],
    "substr(d, 1, 7)": [str(day)[:7] for day in DAYS],
    "substring(s FROM 1 FOR 3)": [text[:3] for text in S_VALUES],
    "s ~ '^a'": [text[0] == "a" for text in S_VALUES],
    "s REGEXP '^[a-c]'": [text[0].lower() in "abc" for text in S_VALUES],
    "s || n": map_rows(lambda row: f"{row.s}{row.n}"),
    "split(s, '-')[9]": [None] * len(ROWS),
    "n = '1'": [n == 1 for n in N_VALUES],
    "x DIV 2": map_rows(lambda row: row.x and row.x // 2),
    "round(x, 2)": map_rows(lambda row: row.x),
    "max(n, m)": map_rows(lambda row: row.n if row.m is None else max(row.n, row.m)),
    "min(n, m)": map_rows(lambda row: row.n if row.m is None else min(row.n, row.m)),
    "n IS DISTINCT FROM m": map_rows(lambda row: row.n != row.m),
    "n IS NOT DISTINCT FROM m": map_rows(lambda row: row.n == row.m),
    "n IN (SELECT n FROM t ORDER BY n LIMIT 5)": [n in N_VALUES[:5] for n in N_VALUES],
    "SUM (n)": [sum(N_VALUES)],
    "avg(n > 1)": [5 / 6],
    "sum(x) FILTER (WHERE n > 1)": [sum(SORTED_X_VALUES[1:])],
    "rank() OVER (PARTITION BY s ORDER BY n)": [1, 1, 1, 2, 1, 1],
    "sum(x) OVER (ORDER BY n)": [sum(other.x or 0 for other in ROWS if other.n <= n) for n in N_VALUES],
    "SELECT TOP 5 n FROM t ORDER BY n": N_VALUES[:5],
    "SELECT n FROM t QUALIFY rank() OVER (ORDER BY n) = 1": [1],
    "SELECT DISTINCT ON (s) n FROM t ORDER BY s, d": [1, 2, 3, 7, 123456],
    "SELECT m FROM t ORDER BY m NULLS LAST": lambda values: values == [0, 2, 3, 4, 7, None],
    "SELECT m FROM t ORDER BY m DESC NULLS FIRST": lambda values: values == [None, 7, 4, 3, 2, 0],
    "SELECT n FROM t WHERE n > ALL (SELECT u.m FROM t u WHERE u.n < t.n)": [1],
    "SELECT n FROM t WHERE n > ANY (SELECT m FROM t)": N_VALUES,
    "(SELECT n FROM t ORDER BY n LIMIT 1) UNION (SELECT m FROM t)": [1, 3, 2, None, 0, 7, 4],
    "SELECT a.n, b.m FROM t a FULL JOIN t b ON a.n = b.m": [*N_VALUES, None, None, 2, 3, 4, 7, None, None, None, 0],
    "SELECT s FROM t GROUP BY s WITH ROLLUP": [*set(S_VALUES), None],
    "SELECT s, sum(n) FROM t GROUP BY ROLLUP (s)": [*set(S_VALUES), None, 1, 2, 7, 7, 123456, sum(N_VALUES)],
    "SELECT table_name FROM information_schema.tables": ["t"],
    "SELECT v FROM t LATERAL VIEW explode(split(s, ',')) u AS v": ",".join(S_VALUES).split(","),
}
EXPECTED |= {call: EXPECTED[operation] for operation, calls in CALLS_BY_OPERATION.items() for call in calls}


def normalize_value(value):
    """Convert a timestamp to epoch seconds, and a number or boolean to a float, whatever its type on the engine."""
    if value is None:
        return None
    text = str(int(value) if isinstance(value, bool) else value)
    if timestamp := re.match(r"\d{4}-\d\d-\d\d(?: [\d:.]+(?:[-+][\d:]+)?)?", text):
        parsed = datetime.fromisoformat(timestamp[0])
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return round(float(text), 5) if re.fullmatch(r"-?[\d.]+(?:[eE][-+]?\d{1,2})?", text) else text


def matches_expected(values, expected):
    if callable(expected):
        return expected(values)
    return sorted(values, key=repr) == sorted(map(normalize_value, expected), key=repr)


def build_query(example):
    return example if example.startswith(("SELECT", "WITH", "(SELECT n")) else f"SELECT {example} FROM t"


def fill_defaults(example):
    return example.replace("{fraction}", "0.9").replace("{direction}", "")


async def read_values(agent, example):
    rows = json.loads(await agent.query(build_query(example), format="json"))["rows"]
    return [normalize_value(value) for row in rows for value in row]


@pytest.fixture(scope="module")
def examples_db(module_db):
    timestamp = module_db.select_for_engine(postgres="timestamp", default="datetime")
    module_db.run(
        f"CREATE TABLE t (d {timestamp}, d2 {timestamp}, s varchar(20), n int, m int, x double precision,"
        " day_text varchar(10))"
    )
    module_db.insert("t", [(str(row.d), str(row.d2), *row[2:], str(row.d.date())) for row in ROWS])
    return module_db


@pytest.fixture
async def agent(examples_db):
    async with serve(
        examples_db, timezone=examples_db.select_for_engine(sqlite=None, postgres=None, default="UTC")
    ) as agent:
        yield agent


@pytest.fixture
def differences(examples_db):
    all_versions = examples_db.select_for_engine(
        sqlite=SQLITE, postgres=POSTGRES, trino=TRINO, duckdb=DUCKDB, default=MYSQL
    )
    return all_versions.get_for_server_version(
        f"MySQL {examples_db.fetch_rows('SELECT version()')[0][0]}" if examples_db.engine == "mysql" else ""
    )


async def test_every_replacement_returns_expected_values(agent, differences):
    incorrect = {}
    pairs = list(differences.operation_replacements.items())
    pairs += [(syntax.unsupported_sql, syntax.replacement_sql) for syntax in differences.syntax_replacements]
    for key, replacement_sql in pairs:
        values = await read_values(agent, fill_defaults(replacement_sql))
        if not matches_expected(values, EXPECTED[key]):
            incorrect[replacement_sql] = values
    assert incorrect == {}


async def test_every_unsupported_example_gets_its_own_replacement(agent, differences):
    pairs = [(syntax.unsupported_sql, syntax.replacement_sql) for syntax in differences.syntax_replacements]
    covered_names = set(AMBIGUOUS_FUNCTION_ALIASES)
    for operation, replacement_sql in differences.operation_replacements.items():
        for call in CALLS_BY_OPERATION[operation]:
            if names := set(re.findall(r"(\w+)\(", call.lower())).intersection(differences.missing_functions):
                pairs.append((fill_defaults(call), fill_defaults(replacement_sql)))
                covered_names |= names
    assert covered_names.issuperset(differences.missing_functions)
    accepted, incorrect = [], {}
    for unsupported_sql, replacement_sql in pairs:
        result = await agent.call_for_result("query", sql=build_query(unsupported_sql))
        if not result.is_error:
            accepted.append(unsupported_sql)
        elif f"instead of {unsupported_sql} write {replacement_sql}" not in result.content[0].text:
            incorrect[unsupported_sql] = result.content[0].text
    assert not incorrect, "\n".join(map(str, incorrect.items()))
    # Newer server versions and MariaDB accept a few of the examples.
    assert len(accepted) < len(pairs) / 6, accepted


@pytest.mark.engines("sqlite", "mysql", "mariadb", "trino")
@pytest.mark.parametrize("kind", ["cont", "disc"])
async def test_percentile_replacement_keeps_fraction_and_direction(agent, kind):
    for fraction, direction in [("0.95", ""), (".3", ""), ("0.6", ""), ("0", ""), ("1", ""), ("0.2", " DESC")]:
        call = f"PERCENTILE_{kind.upper()}({fraction}) WITHIN GROUP (ORDER BY abs(x){direction})"
        error = await agent.call_for_error("query", sql=build_query(call))
        expected = compute_percentile(kind, fraction, SORTED_X_VALUES[::-1] if direction else SORTED_X_VALUES)
        assert matches_expected(await read_values(agent, error.rpartition(" write ")[2]), [expected]), error


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_format_replacement_translates_format_string(agent, examples_db):
    calls = {
        "sqlite": "strftime('%d/%m/%Y %H:%M:%S, %j', d)",
        "mysql": "date_format(d, '%d/%m/%Y %H:%i:%s, %j')",
        "postgres": "to_char(d, 'dd/mm/yyyy HH24:MI:SS, DDD')",
    }
    del calls[examples_db.engine]
    for call in calls.values():
        error = await agent.call_for_error("query", sql=build_query(call))
        values = await read_values(agent, error.rpartition(" write ")[2])
        assert matches_expected(values, map_rows(lambda row: f"{row.d:%d/%m/%Y %H:%M:%S, %j}")), error


@pytest.mark.engines("postgres", "mysql")
async def test_week_number_format_does_not_get_weekday_replacement(agent):
    assert "'%w'" not in await agent.call_for_error("query", sql="SELECT strftime('%W', d) FROM t")


@pytest.mark.engines("sqlite")
async def test_extract_replacement_matches_requested_field(agent):
    error = await agent.call_for_error("query", sql="SELECT extract(isodow FROM d) FROM t")
    assert matches_expected(
        await read_values(agent, error.rpartition(" write ")[2]), EXPECTED["EXTRACT(ISODOW FROM d)"]
    )
