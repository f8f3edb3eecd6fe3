import os
import random
import struct
import subprocess
from urllib.parse import urlsplit

import pytest

from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.model.rows import TypeCategory
from support import find_binary
from support.client import serve

COLUMNS = [
    ("bigint", "4611686018427387905", TypeCategory.INTEGER),
    ("bigint unsigned", "18446744073709551615", TypeCategory.INTEGER),
    ("int(5) zerofill", "42", TypeCategory.INTEGER),
    ("bool", "true", TypeCategory.INTEGER),
    ("decimal(30,10)", "0.0000000001", TypeCategory.DECIMAL),
    ("decimal(10)", "1000000", TypeCategory.DECIMAL),
    ("float", "0.1", TypeCategory.FLOAT),
    ("double", "1e100", TypeCategory.FLOAT),
    ("double", "-0.00001", TypeCategory.FLOAT),
    ("double", "1e15", TypeCategory.FLOAT),
    ("double(8,3) zerofill", "1.5", TypeCategory.FLOAT),
    ("float(12,2)", "1234567.5", TypeCategory.FLOAT),
    ("tinyint", "-128", TypeCategory.INTEGER),
    ("mediumint", "-8388608", TypeCategory.INTEGER),
    ("smallint unsigned", "65535", TypeCategory.INTEGER),
    ("datetime", "'0000-00-00'", TypeCategory.TIMESTAMP),
    ("datetime(2)", "'2024-02-00'", TypeCategory.TIMESTAMP),
    ("time(4)", "'-00:00:00.5'", TypeCategory.OTHER),
    ("year", "0", TypeCategory.INTEGER),
    ("date", "'0000-00-00'", TypeCategory.DATE),
    ("datetime(6)", "'2024-02-29 23:59:59.000001'", TypeCategory.TIMESTAMP),
    ("timestamp(3) null", "'2024-07-01 12:00:00.120'", TypeCategory.TIMESTAMP_TZ),
    ("time", "'-100:00:00'", TypeCategory.OTHER),
    ("year", "2024", TypeCategory.INTEGER),
    ("enum('a','b')", "'b'", TypeCategory.TEXT),
    ("set('a','b')", "'a,b'", TypeCategory.TEXT),
    ("varchar(9)", "'みかん😀'", TypeCategory.TEXT),
    ("varchar(9) charset latin1", "'é€'", TypeCategory.TEXT),
    ("varchar(9) collate utf8mb4_bin", "''", TypeCategory.TEXT),
    ("text", "repeat('é', 200)", TypeCategory.TEXT),
    ("mediumtext", "repeat('x', 70000)", TypeCategory.TEXT),
]


async def test_values_match_command_line_client_output(mysql_db, connect):
    mysql_db.run(
        "SET sql_mode = ''",
        f"CREATE TABLE t (j json, {', '.join(f'c{n} {column[0]}' for n, column in enumerate(COLUMNS))})",
        f"""INSERT INTO t VALUES ('{{"n": 4611686018427387905}}', {", ".join(column[1] for column in COLUMNS)})""",
    )
    sql = "SELECT t.*, JSON_UNQUOTE(JSON_EXTRACT(j, '$.n')), 1 / 3, c20 + INTERVAL 1 DAY FROM t"
    url = urlsplit(mysql_db.url)
    client_options = [f"-h{url.hostname}", f"-P{url.port}", f"-u{url.username}", "--default-character-set=utf8mb4"]
    client = find_binary("mariadb") if mysql_db.engine == "mariadb" else find_binary("mysql", "mysql")
    client_output = subprocess.check_output(
        [client, "--no-defaults", *client_options, "-NBr", "-e", sql, mysql_db.name],
        env=os.environ | {"MYSQL_PWD": url.password},
    )
    database = connect(mysql_db.url)
    result = await database.run_query(sql)
    assert result.rows == [client_output.decode().removesuffix("\n").split("\t")]
    assert [column.category for column in result.columns[1:-3]] == [column[2] for column in COLUMNS]
    # The FLOAT column selected the binary protocol. Without it, the text protocol must return the same values.
    mysql_db.run("SET sql_mode = ''; ALTER TABLE t MODIFY c6 decimal(2,1)")
    assert (await database.run_query(sql)).rows == result.rows


async def test_float_keeps_full_precision(mysql_db, connect):
    generator = random.Random(11)
    numbers = [generator.uniform(-1, 1) * 10 ** generator.randint(-30, 30) for _ in range(200)]
    stored = [struct.pack("<f", number) for number in numbers]
    mysql_db.run("CREATE TABLE t (id int PRIMARY KEY, x float, flag bit(1), data blob)")
    mysql_db.insert("t (id, x)", [(index, *struct.unpack("<f", data)) for index, data in enumerate(stored)])
    mysql_db.run("INSERT INTO t VALUES (-1, 1234567.5, 1, x'00ff'), (-2, 0.1, NULL, NULL), (-3, NULL, 0, '')")
    database = connect(mysql_db.url)
    result = await database.run_query("SELECT x, flag, data FROM t WHERE id < 0 ORDER BY id DESC")
    assert (result.rows, result.notes) == ([["1234567.5", "1", b"\0\xff"], ["0.1", None, None], [None, "0", b""]], [])
    result = await database.run_query("SELECT x FROM t WHERE id >= 0 ORDER BY id")
    assert [struct.pack("<f", float(value)) for (value,) in result.rows] == stored
    assert await database.fetch_value("SELECT max(x) FROM t WHERE id < 0") == "1234567.5"


async def test_float_is_exact_in_large_result_and_export(mysql_db, connect, tmp_path):
    mysql_db.run(f"CREATE TABLE t (x float); INSERT INTO t SELECT 1234567 FROM {mysql_db.build_series_sql(50)}")
    result = await connect(mysql_db.url).run_query("SELECT x, repeat('a', 100000) FROM t", max_rows=40)
    assert {row[0] for row in result.rows} == {"1234567"}
    async with serve(mysql_db, export_dir=tmp_path) as agent:
        await agent.call("export", sql="SELECT x FROM t LIMIT 1", file="t.csv")
    assert (tmp_path / "t.csv").read_text(encoding="utf-8-sig").split() == ["x", "1234567"]


async def test_session_collation_conflict_is_resolved_by_retry(mysql_db, connect):
    mysql_db.run(
        f"ALTER DATABASE {mysql_db.name} COLLATE utf8mb4_unicode_ci; SET NAMES utf8mb4 COLLATE utf8mb4_unicode_ci",
        """CREATE TABLE sale (id int, reference varchar(9), code varchar(9) COLLATE utf8mb4_swedish_ci, sold_on date);
        INSERT INTO sale VALUES (7, '7', '7', '2025-01-01'), (50, 'x', 'x', '2025-01-02');
        CREATE VIEW band AS SELECT sold_on, IF(id > 9, 'large', 'small') AS size FROM sale""",
    )
    database = connect(mysql_db.url, pool_size=1)
    collation = await database.fetch_value("SELECT @@collation_connection")
    for sql in [
        "SELECT count(*) FROM sale WHERE reference = CAST(id AS CHAR)",
        "SELECT count(*) FROM sale WHERE code IN (CAST(id AS CHAR), 'y')",
        "SELECT count(*) FROM band WHERE size = 'large'",
        "SELECT count(*) FROM (SELECT reference FROM sale WHERE id = 7 UNION SELECT CAST(7 AS CHAR)) AS u",
    ]:
        assert await database.fetch_value(sql) == "1", sql
    assert await database.fetch_value("SELECT @@collation_connection") == collation
    with pytest.raises(RequestError, match="Add COLLATE"):
        await database.run_query("SELECT * FROM sale WHERE reference = code")
    async with serve(mysql_db) as agent:
        assert "large: 1" in await agent.call("trend", table="band", by="size")


@pytest.mark.engines("mysql")
async def test_explain_returns_unusable_index_warning(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (code varchar(9), weight int, KEY (code)); INSERT INTO t VALUES ('5', 2), ('6', 3)")
    result = await connect(mysql_db.url).run_query("EXPLAIN FORMAT=TRADITIONAL SELECT weight FROM t WHERE code = 5")
    assert "Cannot use ref access" in result.notes[0]


async def test_result_preserves_bytes_nulls_and_duplicate_column_names(mysql_db, connect):
    result = await connect(mysql_db.url).run_query(
        "SELECT x'00ff' AS n, NULL AS n, '' AS n, CAST(REPEAT('a', 300) AS BINARY)"
    )
    assert result.rows == [[b"\0\xff", None, "", b"a" * 300]]
    assert [column.name for column in result.columns[:3]] == ["n", "n", "n"]
    assert result.columns[0].category is TypeCategory.BYTES


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no window functions")
async def test_bit_values_are_numbers_or_bytes_with_note(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (flag bit(1), mask bit(8)); INSERT INTO t VALUES (1, 49), (0, 200)")
    database = connect(mysql_db.url)
    result = await database.run_query("SELECT flag, mask, COALESCE(flag), COALESCE(mask) FROM t")
    assert result.rows == [["1", "49", "1", "49"], ["0", "200", "0", "200"]]
    assert (await database.run_query("SELECT MAX(flag), MAX(mask) FROM t")).rows == [["1", "200"]]
    # The byte 49 is also the ASCII digit 1, so the value is ambiguous.
    ambiguous_result = await database.run_query("SELECT MIN(mask) OVER () FROM t")
    assert ambiguous_result.rows[0] == ["49"] or (
        ambiguous_result.rows[0] == [b"1"] and "+ 0" in ambiguous_result.notes[0]
    )


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no geographic SRIDs")
async def test_geometry_is_formatted_as_wkt(mysql_db, connect):
    shapes = [
        "POINT(1.5 -2)",
        "LINESTRING(0 0,0.1 1)",
        "POLYGON((0 0,4 0,4 4,0 0),(1 1,2 1,2 2,1 1))",
        "MULTILINESTRING((0 0,1 1),(2 2,3 3))",
        "MULTIPOLYGON(((0 0,4 0,4 4,0 0)))",
        "GEOMETRYCOLLECTION(POINT(1 1),LINESTRING(0 0,1 1))",
        "GEOMETRYCOLLECTION EMPTY",
    ]
    database = connect(mysql_db.url)
    result = await database.run_query("SELECT " + ", ".join(f"ST_GeomFromText('{shape}')" for shape in shapes))
    assert result.rows == [shapes]
    oslo = mysql_db.select_for_engine(mysql="POINT(59.9 10.7)", mariadb="POINT(10.7 59.9)")
    assert await database.fetch_value(f"SELECT ST_GeomFromText('{oslo}', 4326)") == "SRID=4326;POINT(10.7 59.9)"


@pytest.mark.engines("mysql")
@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no VECTOR")
async def test_vector_is_formatted_as_number_list(mysql_db, connect):
    assert (
        await connect(mysql_db.url).fetch_value("SELECT STRING_TO_VECTOR('[0.1, -2, 16777216]')") == "[0.1,-2,16777216]"
    )


async def test_group_concat_is_not_truncated(mysql_db, connect):
    sql = f"SELECT GROUP_CONCAT(REPEAT('x', 2000) SEPARATOR '') FROM {mysql_db.build_series_sql(1000)}"
    assert len(await connect(mysql_db.url).fetch_value(sql)) == 2_000_000


async def test_warnings_are_deduplicated_and_returned_with_truncated_result(mysql_db, connect):
    mysql_db.run(f"CREATE TABLE t (n int PRIMARY KEY) SELECT n FROM {mysql_db.build_series_sql(50)}")
    database = connect(mysql_db.url)
    result = await database.run_query("SELECT n / 0, CAST(CONCAT(n, 'x') AS SIGNED) FROM t", max_rows=5)
    assert result.is_truncated
    assert result.notes == [
        "the database warned: Division by 0",
        "the database warned: Truncated incorrect INTEGER value: '1x' (and others like it)",
    ]
    for sql_without_notes in ("SELECT 1", "EXPLAIN SELECT n FROM t", "SELECT BINARY 'a'"):
        assert (await database.run_query(sql_without_notes)).notes == []


@pytest.mark.engines("mariadb")
async def test_recursion_limit_produces_note(mysql_db, connect):
    sql = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 1e6) SELECT max(n) FROM r"
    assert "max_recursive_iterations" in (await connect(mysql_db.url).run_query(sql)).notes[0]


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no WITH")
async def test_recursion_exceeds_default_limit_of_1000_iterations(mysql_db, connect):
    sql = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 5000) SELECT max(n) FROM r"
    assert await connect(mysql_db.url).fetch_value(sql) == "5000"


async def test_bound_parameters_are_escaped(mysql_db, connect):
    database = connect(mysql_db.url)
    special_characters = "\\'; -- %s \0"
    (statement,) = await database.validate_sql(
        "SELECT :a, '%s 5%', 7 % 4, :b, :c", {"a": special_characters, "b": -1.5, "c": None}
    )
    assert (await database.run_statement(statement, 1)).rows == [[special_characters, "%s 5%", "3", "-1.5", None]]


@pytest.mark.parametrize(
    ("sql", "expected_kind", "expected_object_name"),
    [
        ("SELECT u.nmae FROM t u", SqlErrorKind.UNKNOWN_COLUMN, "u.nmae"),
        ("SELECT * FROM nowhere", SqlErrorKind.UNKNOWN_TABLE, "{db}.nowhere"),
        ("SELECT id FROM t a, t b", SqlErrorKind.AMBIGUOUS_COLUMN, "id"),
        ("SELECT date_trunc('day', id) FROM t", SqlErrorKind.UNKNOWN_FUNCTION, "date_trunc"),
        ("SELECT id FROM t WHERE id ILIKE 'a'", SqlErrorKind.SYNTAX, "ILIKE"),
    ],
)
async def test_error_has_kind_and_object_name(mysql_db, connect, sql, expected_kind, expected_object_name):
    mysql_db.run("CREATE TABLE t (id int)")
    with pytest.raises(RequestError) as exc_info:
        await connect(mysql_db.url).run_without_guard(sql)
    assert (exc_info.value.kind, exc_info.value.object_name) == (
        expected_kind,
        expected_object_name.format(db=mysql_db.name),
    )
    assert "manual" not in str(exc_info.value)


async def test_messages_redact_values_when_hide_is_set(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (secret text); INSERT INTO t VALUES ('it''s MARKER')")
    database = connect(mysql_db.url, hide="t.secret")
    (note,) = (await database.run_without_guard("SELECT CAST(secret AS SIGNED) FROM t")).notes
    assert note == "the database warned: Truncated incorrect INTEGER value: …"
    with pytest.raises(RequestError, match="XPATH") as exc_info:
        await database.run_without_guard("SELECT ExtractValue('<a/>', CONCAT('~', (SELECT 'MARKER')))")
    assert "MARKER" not in str(exc_info.value)


async def test_view_with_missing_definer_error_names_definer(mysql_db, connect, create_account):
    mysql_db.run("CREATE TABLE t (id int); CREATE DEFINER = nobody@nowhere VIEW v AS SELECT id FROM t")
    with pytest.raises(RequestError, match="DEFINER"):
        await connect(create_account("SELECT")).run_query("SELECT * FROM v")
