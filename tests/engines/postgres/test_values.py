"""Value formatting, which must match psql, and parameter binding, warnings and errors."""

import subprocess

import pytest

from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.model.rows import TypeCategory
from support import find_binary
from support.binaries import uses_oldest_servers

EXPRESSIONS = r"""
4611686018427387905::bigint
'{"n": 4611686018427387905, "x": 1.10}'::jsonb
'{"b":1,  "a":2}'::json
1000000::numeric
0.0000000001::numeric
'NaN'::numeric
0.1::float4
1e100::float8
'-Infinity'::float8
12.5::money
true
'2024-02-29'::date
'-infinity'::date
'0044-03-15 BC'::date
'2024-02-29 01:02:03.000456'::timestamp
'2024-02-29 01:02:03+05:30'::timestamptz
'2024-02-29 01:02:03+00'::timestamptz AT TIME ZONE 'Asia/Shanghai'
'24:00'::time
'01:02+03'::timetz
interval '2 mons 1 day'
'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid
int4range(1, 5)
'{[1,3), [5,7)}'::int4multirange
ARRAY['a b', NULL, 'NULL']
ARRAY[[1, 2], [3, 4]]
ROW(1, 'a,b', NULL)
point(1.5, 2)
'10.0.0.1/8'::inet
B'101'
'pg_class'::regclass
to_tsvector('simple', 'a b')
'ab'::char(4)
'x'::"char"
'みかん 🍊'
E'a,"b"\nc'
''
""".strip().splitlines()


@pytest.mark.skipif(uses_oldest_servers(), reason="PostgreSQL 12 has no multiranges.")
async def test_values_match_psql_output(shared_db, connect):
    sql = "SELECT " + ", ".join(EXPRESSIONS)
    psql_command = [find_binary("psql", "postgres"), "-XAtz0", "-d", shared_db.url, "-c", sql]
    psql_output = subprocess.run(
        psql_command, capture_output=True, check=True, env={"PGCLIENTENCODING": "UTF8"}
    ).stdout.decode()
    (row,) = (await connect(shared_db).run_internal_query(sql)).rows
    assert dict(zip(EXPRESSIONS, row, strict=True)) == dict(zip(EXPRESSIONS, psql_output.split("\0")[:-1], strict=True))


async def test_null_bytea_and_duplicate_column_names_are_preserved(shared_db, connect):
    result = await connect(shared_db).run_internal_query(
        r"SELECT NULL AS n, '' AS n, '\x00ff'::bytea, ''::bytea, NULL::bytea"
    )
    assert result.rows == [(None, "", b"\0\xff", b"", None)]
    assert [column.name for column in result.columns[:2]] == ["n", "n"]


async def test_result_may_have_no_columns_or_no_rows(shared_db, connect):
    database = connect(shared_db)
    assert (await database.run_internal_query("SELECT FROM generate_series(1, 2)")).rows == [(), ()]
    empty_result = await database.run_internal_query("SELECT 1 AS n WHERE false")
    assert (empty_result.rows, empty_result.columns[0].name) == ([], "n")


async def test_result_columns_have_type_categories(shared_db, connect):
    sql = "SELECT 'a', 1, 1.5, 1::real, true, current_date, localtimestamp, now(), ''::bytea, '1'::json, ARRAY[1]"
    assert [column.category for column in (await connect(shared_db).run_internal_query(sql)).columns] == [
        category for category in TypeCategory if category is not TypeCategory.NESTED
    ]


async def test_types_created_after_connecting_are_decoded(postgres_db, connect, fetch_value):
    database = connect(postgres_db)
    await fetch_value(database)
    postgres_db.run("CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (m mood, n int); CREATE DOMAIN age AS int")
    result = await database.run_internal_query("SELECT 'ok'::mood, ARRAY['ok'::mood], ROW('ok', 1)::pair, 3::age")
    assert result.rows == [("ok", "{ok}", "(ok,1)", "3")]
    assert (result.columns[0].category, result.columns[3].category) == (TypeCategory.TEXT, TypeCategory.INTEGER)


async def test_database_output_settings_do_not_change_formats(postgres_db, connect):
    settings = ("DateStyle = 'SQL, DMY'", "bytea_output = escape", "standard_conforming_strings = off")
    postgres_db.run(*(f"ALTER DATABASE {postgres_db.name} SET {setting}" for setting in settings))
    result = await connect(postgres_db).run_internal_query(r"SELECT '01/02/2024'::date, 'a'::bytea, 'a\'")
    assert result.rows == [("2024-02-01", b"a", "a\\")]


async def test_timezone_defaults_to_database_setting(postgres_db, connect, fetch_value):
    postgres_db.run(f"ALTER DATABASE {postgres_db.name} SET timezone = 'America/Lima'")
    sql = "SELECT '2024-01-01 00:00Z'::timestamptz"
    assert await fetch_value(connect(postgres_db), sql) == "2023-12-31 19:00:00-05"
    assert await fetch_value(connect(postgres_db, timezone="Asia/Shanghai"), sql) == "2024-01-01 08:00:00+08"


async def test_parameters_are_bound_and_typed_like_literals(shared_db, connect):
    database = connect(shared_db)
    sql = """SELECT :text, concat('<', :text), :text IS NULL, :nothing IS NULL, :flag, 2 > :half, :big,
        '2024-01-01'::date + :days, '2024-01-02'::date > :day, current_query() LIKE '%' || :text || '%' LIMIT :days"""
    values = {"text": "'; --", "nothing": None, "flag": True, "half": 1.5, "big": 2**70, "days": 1, "day": "2024-01-01"}
    (statement,) = await database.validate_sql(sql, values)
    assert (await database.run_statement(statement, 5)).rows == [
        ("'; --", "<'; --", "f", "t", "t", "t", str(2**70), "2024-01-02", "t", "f")
    ]


async def test_warnings_are_deduplicated(postgres_db, connect):
    postgres_db.run(
        "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS"
        " $$ BEGIN RAISE NOTICE 'chatter'; RAISE WARNING 'rounded'; RETURN 1; END $$"
    )
    database = connect(postgres_db)
    assert (await database.run_internal_query("SELECT f() FROM generate_series(1, 3)")).notes == ["rounded"]
    assert "stop words" in (await database.run_internal_query("SELECT to_tsquery('english', 'the')")).notes[0]


@pytest.mark.parametrize(
    ("sql", "expected_kind", "expected_object_name"),
    [
        ("SELECT * FROM public.nope", SqlErrorKind.UNKNOWN_TABLE, "public.nope"),
        ("SELECT nmae FROM pg_class", SqlErrorKind.UNKNOWN_COLUMN, "nmae"),
        ('SELECT "my name" FROM pg_class', SqlErrorKind.UNKNOWN_COLUMN, "my name"),
        ("SELECT c.nmae FROM pg_class c", SqlErrorKind.UNKNOWN_COLUMN, "c.nmae"),
        ("SELECT oid FROM pg_class, pg_type", SqlErrorKind.AMBIGUOUS_COLUMN, "oid"),
        ("SELECT datediff(1, 2)", SqlErrorKind.UNKNOWN_FUNCTION, "datediff"),
        ("SELECT 1 LIMIT 1, 2", SqlErrorKind.SYNTAX, ""),
        ("SELECT true + 1", SqlErrorKind.OTHER, ""),
    ],
)
async def test_error_has_kind_and_object_name(shared_db, connect, sql, expected_kind, expected_object_name):
    with pytest.raises(RequestError) as raised:
        await connect(shared_db).run_internal_query(sql)
    assert (raised.value.kind, raised.value.object_name) == (expected_kind, expected_object_name)


async def test_error_hint_does_not_name_hidden_column(postgres_db, connect):
    postgres_db.run("CREATE TABLE t (id int, secret text)")
    statement = await connect(postgres_db).validate_single_statement("SELECT secre FROM t")
    with pytest.raises(RequestError, match=r"hint: .*t\.secret"):
        await connect(postgres_db).run_statement(statement, 1)
    with pytest.raises(RequestError) as raised:
        await connect(postgres_db, hide=["t.secret"]).run_internal_query("SELECT secre FROM t")
    assert "secret" not in str(raised.value)
