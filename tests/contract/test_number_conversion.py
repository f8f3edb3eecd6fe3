import random
import re
from decimal import Decimal

import pytest

from dbmcp.analysis.column_semantics.numbers import build_number_conversion_sql
from dbmcp.dialect.number_conversion import build_number_pattern
from dbmcp.engines.duckdb import dialect as duckdb_dialect
from dbmcp.engines.mysql import dialect as mysql_dialect
from dbmcp.engines.postgres import dialect as postgres_dialect
from dbmcp.engines.sqlite import dialect as sqlite_dialect
from dbmcp.engines.trino import dialect as trino_dialect
from dbmcp.model.semantics import ColumnSemantics, NumberFormat
from support.client import serve

INVALID_TEXTS = [
    "",
    " ",
    "N/A",
    "-",
    ".",
    ",",
    "12abc",
    "abc12",
    "--1",
    "1-",
    "1-2",
    "12\n",
    "0x1F",
    "NaN",
    "1..2",
    "１２",
]
CASES = {
    "plain": (
        NumberFormat(),
        {"99.5": "99.5", " -7 ": "-7", "+3": "3", ".5": "0.5", "5.": "5", "123456789012345678": "123456789012345678"},
        ["1,200", "1 2", "12E3", "1e50", "1e 3", "$5", "9" * 40, "(5)"],
    ),
    "occasional exponent": (NumberFormat(), {"1e3": "1000", "2.5E-01": "0.25", "-1e+05": "-100000"}, ["1e", "e3"]),
    "grouped": (
        NumberFormat(".", ","),
        {"1,200": "1200", "-1,234,567.25": "-1234567.25", "1200": "1200", "0.125": "0.125"},
        ["1,2", "12,34", "1,2345", "1234,567", "0,123", ",123", "1,200,", "1,200.1,23", "1.200,5"],
    ),
    "decimal comma": (
        NumberFormat(",", ".", suffix="€"),
        {"1.200,50 €": "1200.5", "-3,5€": "-3.5", "1.200": "1200", "7": "7"},
        ["1.5", "€5", "5€€", "5 $", "1€2", "€"],
    ),
    "spaces": (NumberFormat(",", " "), {"1 200,5": "1200.5", "12": "12"}, ["1 2", "1.5"]),
    "no-break spaces": (NumberFormat(",", "\u00a0"), {"1\u00a0200,5": "1200.5"}, ["1\u00a02", "1 200"]),
    "apostrophes": (NumberFormat(".", "'", "CHF"), {"CHF 1'200.05": "1200.05"}, ["chf 5", "CH 5", "5 CHF"]),
    "accounting": (
        NumberFormat(".", ",", "$", has_parentheses=True),
        {"$1,200.50": "1200.5", "-$5": "-5", "$-5": "-5", "($1,000)": "-1000", "$(2.5)": "-2.5"},
        ["($5", "5)", "(-5)", "-$-5", "$$5", "5$", "$"],
    ),
    "percent": (NumberFormat(suffix="%"), {"12.5%": "12.5", "3 %": "3"}, ["%", "%5"]),
    "exponent": (
        NumberFormat(has_exponent=True),
        {"1e+05": "100000", "2.5E-1": "0.25", "7": "7"},
        ["1e", "e5", "1e999"],
    ),
}


def get_dialect(db):
    mysql = mysql_dialect.build_dialect("MySQL", "")
    return db.select_for_engine(
        sqlite=sqlite_dialect.DIALECT,
        postgres=postgres_dialect.DIALECT,
        duckdb=duckdb_dialect.DIALECT,
        trino=trino_dialect.build_dialect(""),
        default=mysql,
    )


@pytest.mark.parametrize("case", CASES)
async def test_valid_text_is_converted_exactly_and_any_other_is_null(db, case):
    number_format, numbers, invalid_texts = CASES[case]
    expected = {text: Decimal(number) for text, number in numbers.items()}
    expected |= dict.fromkeys([*invalid_texts, *INVALID_TEXTS, None])
    charset = db.select_for_engine(mysql="CHARSET utf8mb4", default="")
    db.run(f"CREATE TABLE t (id int, amount varchar(50) {charset})")
    db.insert("t", list(enumerate(expected)))
    sql = build_number_conversion_sql(get_dialect(db), "amount", ColumnSemantics(number_format=number_format))

    rows = db.fetch_rows(f"SELECT {sql} FROM t ORDER BY id")
    assert {
        text: value if value is None else Decimal(str(value)) for text, (value,) in zip(expected, rows, strict=True)
    } == expected
    async with serve(db) as agent:
        reply = await agent.call("query", sql=f"SELECT count({sql}) AS number_count FROM t")
    assert reply.splitlines()[:2] == ["number_count", str(len(numbers))]


@pytest.mark.engines("sqlite")  # The other engines validate with the pattern itself.
@pytest.mark.parametrize("case", [case for case in CASES if case != "exponent"])
def test_random_text_is_converted_only_if_it_matches_the_pattern(db, case):
    number_format = CASES[case][0]
    generator = random.Random(1)
    parts = ["1", "20", "345", "345", "0", *".,-+ ()e", *filter(None, number_format[:4])]
    texts = ["".join(generator.choices(parts, k=generator.randint(1, 5))) for _ in range(1500)]
    db.run("CREATE TABLE t (amount varchar(50))")
    db.insert("t", [(text,) for text in texts])
    sql = build_number_conversion_sql(get_dialect(db), "amount", ColumnSemantics(number_format=number_format))

    converted_texts = {text for (text,) in db.fetch_rows(f"SELECT amount FROM t WHERE {sql} IS NOT NULL")}
    assert converted_texts == set(filter(re.compile(build_number_pattern(number_format)).fullmatch, texts))
