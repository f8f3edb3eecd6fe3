"""The `profile` tool on every engine."""

import re
from uuid import UUID

import pytest

from dbmcp.analysis import sampling
from dbmcp.database import Database
from support.client import serve
from support.profile import call_profile


async def test_profile_reports_counts_ranges_and_common_values(db):
    db.run("CREATE TABLE t (id INT, code VARCHAR(4), price DECIMAL(6, 2), sold DATE, unused INT)")
    codes = [None] * 3 + [""] * 2 + ["abcd"] * 4 + ["it's"] * 3 + ["b", "c", "d", "東京"]
    rows = [(n, code, f"{n % 7}.25", f"2024-01-{n + 1:02}", None) for n, code in enumerate(codes)]
    db.insert("t", rows)
    lines = await call_profile(db)
    assert lines["heading"] == "t: 16 rows"
    assert lines["id"] == "0 NULL, 16 distinct, 0..15"
    length_limit_text = db.select_for_engine(duckdb="", default=", 7 at the length limit")  # DuckDB has no limit.
    assert lines["code"] == (
        f"3 NULL, 2 empty, 7 distinct, 'abcd'..'東京', length 1..4{length_limit_text}; top 'abcd' ×4, 'it''s' ×3, '' ×2"
    )
    assert lines["price"].startswith(
        "0 NULL, 7 distinct, 0.25..6.25, mean 2.938, quartiles 1.25 | 2.75 | 4.5; top 0.25 ×3, 1.25 ×3, 2.25 ×2"
    )
    assert lines["sold"] == "0 NULL, 16 distinct, 2024-01-01..2024-01-16"
    assert lines["unused"] == "all 16 NULL"


async def test_profile_supports_every_column_type(db):
    literals_by_type = db.select_for_engine(
        sqlite={"json": "'[1]'", "blob": "x'00ff'", "boolean": "1", "": "1.5", "point": "'a'"},
        postgres={
            **{"json": "'[1]'", "jsonb": "'[1]'", "bytea": "'\\x00ff'", "boolean": "true", "int[]": "'{1}'"},
            **{"point": "'(1,2)'", "xml": "'<a/>'", "uuid": f"'{'0' * 32}'", "interval": "'1 day'", "money": "1"},
            **{"mood": "'ok'", "moody": "'ok'", "pair": "'(1,2)'", "int4range": "'[1,2)'", "bit(2)": "B'10'"},
            **{"inet": "'::1'", "time[]": "'{10:00}'", "timetz": "'10:00'", "oid": "1", "name": "'a'", '"char"': "'a'"},
            **{"float4": "'NaN'", "char(3)": "'a'", "tsvector": "'a'", "timestamptz": "'infinity'"},
        },
        trino={
            **{"json": "JSON '[1]'", "varbinary": "x'00ff'", "boolean": "true", "uuid": f"'{UUID(int=1)}'"},
            **{"array(int)": "ARRAY[1]", "map(date, real)": "MAP(ARRAY[DATE '2020-01-01'], ARRAY[1])", "real": "1.1"},
            **{"row(a time(3), date char(2))": "ROW(TIME '10:00', 'a')", "time(9)": "'10:00'", "char(3)": "'a'"},
            **{"timestamp(9) with time zone": "'2020-01-01 10:00 UTC'", "ipaddress": "'::1'"},
        },
        duckdb={
            **{"json": "'[1]'", "blob": "unhex('00ff')", "boolean": "true", "int[]": "[1]", "int[2]": "[1, 2]"},
            **{"struct(a int)": "{a: 1}", "map(text, int)": "MAP {'a': 1}", "union(a int, b text)": "1", "bit": "'1'"},
            **{"enum('a')": "'a'", "time": "'10:00'", "timetz": "'10:00:00+01'", "interval": "'1 day'", "variant": "1"},
            **{"hugeint": "1", "bignum": "1", "timestamp_ns": "'2020-01-01'", "geometry": "'POINT(1 2)'"},
            **{"uuid": "'00000000-0000-0000-0000-000000000001'", "text COLLATE nocase": "'a'", "float": "1.1"},
        },
        mysql={
            **{"json": "'[1]'", "blob": "x'00ff'", "boolean": "1", "bit(9)": "257", "point": "POINT(1, 2)"},
            **{"geometry": "POINT(1, 2)", "enum('a')": "'a'", "set('a')": "'a'", "time": "'100:00'", "year": "2020"},
            **{"text CHARSET latin1": "'é'", "char(3) COLLATE utf8mb4_bin": "'a'", "binary(2)": "x'ffff'"},
            **{"timestamp NULL": "'2020-01-01'", "float": "1.1"},
        },
    )
    if db.engine == "postgres":
        db.run("CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN moody AS mood; CREATE TYPE pair AS (a int, b int)")
    row = f"({', '.join(literals_by_type.values())})"
    db.run(
        f"CREATE TABLE t ({', '.join(f'c{index} {type_name}' for index, type_name in enumerate(literals_by_type))})",
        f"INSERT INTO t VALUES {row}, {row}, ({', '.join(['NULL'] * len(literals_by_type))})",
    )
    lines = await call_profile(db, columns=[f"c{index}" for index in range(len(literals_by_type))])
    for index, type_name in enumerate(literals_by_type):
        assert re.fullmatch(r"1 NULL, 1 distinct; top .+ ×2", lines[f"c{index}"]), type_name
    assert any("00ff" in line for line in lines.values())


async def test_sqlite_mixed_storage_types_are_reported(sqlite_db):
    sqlite_db.run("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1), (1), ('n/a'), (''), (x'00')")
    assert (await call_profile(sqlite_db))["n"] == (
        "0 NULL, 1 empty, 1 'n/a', 4 distinct, as numbers 1..1, mixes blob and integer and text; "
        "top 1 ×2, '' ×1, 0x00 ×1"
    )


async def test_long_values_are_counted_separately_and_truncated(db):
    db.run("CREATE TABLE t (body TEXT)")
    db.insert("t", [("line\n" * 4000 + suffix,) for suffix in "aab"])
    line = (await call_profile(db, columns=["body"]))["body"]
    assert re.fullmatch(r"0 NULL, 2 distinct, length 20001; top '(line\\n){8}…' ×2, '(line\\n){8}…' ×1", line)


async def test_private_column_values_are_shown_only_when_requested(db):
    db.run("CREATE TABLE t (email VARCHAR(20))", "INSERT INTO t VALUES ('ann@example.com'), ('ann@example.com')")
    lines = await call_profile(db)
    assert lines["email"] == "0 NULL, 1 distinct"
    assert "named in columns" in lines["notes"]
    assert "'ann@example.com' ×2" in (await call_profile(db, columns=["EMAIL"]))["email"]


async def test_profile_handles_quoted_names_empty_table_and_hidden_column(db):
    table_sql, column_sql = db.select_for_engine(mysql=("`order`", "`a'b`"), default=('"order"', '"a\'b"'))
    db.run(f"CREATE TABLE {table_sql} ({column_sql} INT, pay INT)")
    assert (await call_profile(db, "order"))["heading"].endswith(": 0 rows")
    db.run(f"INSERT INTO {table_sql} VALUES (1, 2), (1, 2)")
    lines = await call_profile(db, "order", {"hide": ["order.pay"]})
    assert lines["a'b"] == "0 NULL, 1 distinct; top 1 ×2"
    assert "pay" not in lines


@pytest.mark.requires("wide_queries")
async def test_wide_table_is_profiled_up_to_byte_limit(db):
    db.run(f"CREATE TABLE t ({', '.join(f'c{index} SMALLINT' for index in range(1000))})")
    db.insert("t", [tuple(range(1000))] * 2)
    assert (
        await call_profile(db, settings={"max_bytes": 100_000, "timeout": db.select_for_engine(duckdb=120, default=25)})
    )["c999"] == "0 NULL, 1 distinct; top 999 ×2"
    lines = await call_profile(db, settings={"max_bytes": 2000})
    first_omitted_index = int(re.search(r"from c(\d+) on", lines["notes"])[1])
    assert f"left out {1000 - first_omitted_index} columns" in lines["notes"]
    assert f"c{first_omitted_index - 1}" in lines


@pytest.fixture
def low_full_scan_limit(monkeypatch):
    monkeypatch.setattr(sampling, "PROFILE_MAX_FULL_SCAN_ROWS", 4000)


@pytest.mark.parametrize("key", ["n", "n + (n % 2) * 2000000000", None], ids=["dense", "clustered", "none"])
@pytest.mark.requires("repeatable_samples")
async def test_large_table_is_sampled_uniformly(db, low_full_scan_limit, key):
    db.run(
        f"CREATE TABLE t (id INTEGER {'PRIMARY KEY' if key else ''}, n INT, late INT)",
        f"INSERT INTO t SELECT {key or 'n'}, n, CASE WHEN n > 15000 THEN 1 END FROM {db.build_series_sql(20_000)}",
    )
    db.analyze()
    lines = await call_profile(db)
    row_count = int(re.match(r"t: a sample of (\d+) rows from all over, of about", lines["heading"])[1])
    null_count, non_null_count = map(int, re.fullmatch(r"(\d+) NULL, 1 distinct; top 1 ×(\d+)", lines["late"]).groups())
    assert null_count + non_null_count == row_count < 4000
    assert null_count / row_count == pytest.approx(0.75, abs=0.05)


async def test_large_view_reports_that_only_first_rows_were_read(db, low_full_scan_limit):
    db.run(
        "CREATE TABLE numbers (n INT)",
        f"INSERT INTO numbers SELECT n FROM {db.build_series_sql(5000)}",
        "CREATE VIEW t AS SELECT n FROM numbers",
    )
    assert "only the first 4001 rows" in (await call_profile(db))["heading"]


async def test_rarely_repeated_dates_are_not_listed_as_top_values(db):
    db.run("CREATE TABLE t (rare date, often date)")
    db.insert("t", [(f"{1700 + max(n, 1)}-01-01", f"{1700 + max(n, 99)}-01-01") for n in range(300)])
    lines = await call_profile(db)
    assert "top" not in lines["rare"]
    assert "top 1799-01-01 ×100" in lines["often"]


async def test_unique_text_is_withheld_and_secret_is_withheld_even_when_requested(db):
    db.run("CREATE TABLE t (geheimwoord varchar(40), v varchar(40))")
    db.insert("t", [("zonnetje", "sk_live_51Hxx0000"), ("maantje", "plain")])
    lines = await call_profile(db)
    assert lines["geheimwoord"] == lines["v"] == "0 NULL, 2 distinct"
    assert (await call_profile(db, columns=["v"]))["v"] == "0 NULL, 2 distinct"


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_unreadable_column_does_not_affect_other_columns(db):
    failing_sql = db.select_for_engine(sqlite="json(raw)", default="(SELECT n FROM source)")
    db.run(
        "CREATE TABLE source (n int, raw varchar(9))",
        "INSERT INTO source VALUES (1, 'not json'), (2, 'not json')",
        f"CREATE VIEW t AS SELECT n, {failing_sql} AS broken, n + 1 AS successor FROM source",
    )
    lines = await call_profile(db)
    assert lines["heading"] == "t: 2 rows"
    assert lines["n"] == "0 NULL, 2 distinct; top 1 ×1, 2 ×1"
    assert lines["successor"] == "0 NULL, 2 distinct; top 2 ×1, 3 ×1"
    assert re.match(r"unreadable \((malformed JSON|.*[Mm]ore than (one|1) row)", lines["broken"])


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_column_dropped_during_call_is_omitted(db, monkeypatch):
    db.run("CREATE TABLE t (kept int, dropped int)", "INSERT INTO t VALUES (1, 2)")
    pending_statements = ["ALTER TABLE t DROP COLUMN dropped"]
    original_run_query = Database.run_internal_query

    async def run_query_after_drop(database, sql):
        if pending_statements:
            db.run(pending_statements.pop())
        return await original_run_query(database, sql)

    monkeypatch.setattr(Database, "run_internal_query", run_query_after_drop)
    lines = await call_profile(db)
    assert lines["kept"] == "0 NULL, 1 distinct; top 1 ×1"
    assert "dropped" not in lines


@pytest.mark.engines("sqlite", "postgres", "mysql")
@pytest.mark.parametrize(
    ("table", "column", "value", "is_shown"),
    [
        ("sessions", "id", "00998ba2c06549a6bc533dea515978b388c3012e", False),
        ("commits", "id", "00998ba2c06549a6bc533dea515978b388c3012e", True),
        ("password_resets", "code", "329651", False),
        ("products", "code", "329651", True),
        ("users", "two_factor_code", "329651", False),
        ("users", "meta", '{"theme": "dark", "pin": "4821"}', False),
        ("users", "meta", '{"theme": "dark"}', True),
    ],
)
async def test_credentials_are_recognized_by_table_name_and_json_key(db, table, column, value, is_shown):
    db.run(f"CREATE TABLE {table} ({column} varchar(50))")
    db.insert(table, [(value,)] * 3)
    async with serve(db) as agent:
        assert (value in await agent.call("profile", table=table)) is is_shown
