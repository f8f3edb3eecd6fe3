"""The guard and DuckDB's locked settings each keep SQL from any file or URL that is not the target."""

import random
import socket
import stat
from contextlib import closing, suppress

import duckdb
import pytest
from sqlglot import exp

from dbmcp import guard
from dbmcp.engines.duckdb.dialect import DIALECT, IDENTIFIER_RULES
from dbmcp.errors import PolicyError, RequestError
from support.client import serve
from support.duckdb_engine import fetch_unvalidated_rows, open_engine

SECRET = "zq7secret"
# With default settings, each of these returns SECRET.
FILE_READS = [
    "FROM '{outside}'",
    'FROM "{outside}"',
    "FROM '{directory}/../outside.csv'",
    "FROM '{directory}/link.lnk/outside.csv'",
    "FROM '{directory}/../*.csv'",
    "FROM outside.csv",
    "FROM (SELECT 1), o: 'outside.csv'",
    "FROM (TABLE 'outside.csv')",
    "SELECT (FROM 'outside.csv' SELECT max(word))",
    "SUMMARIZE 'outside.csv'",
    "SUMMARIZE outside.csv",
    "PIVOT 'outside.csv' ON word USING max(word)",
    "UNPIVOT 'outside.csv' ON word",
    "FROM read_csv('{outside}')",
    "FROM system.main.\"READ_CSV\" /**/ ('{outside}')",
    "FROM (SELECT 1), LATERAL read_text('{outside}')",
    "FROM read_blob(['{outside}'])",
    "FROM query('FROM ''outside.csv''')",
    "FROM query_table('outside.csv')",
    "FROM histogram('outside.csv', word)",
    "FROM (SELECT 1), LATERAL histogram('outside.csv', word)",
    "FROM histogram_values('outside.csv', word)",
    "FROM json_execute_serialized_sql(json_serialize_sql('FROM ''outside.csv'''))",
]
OTHER_STATEMENTS = [
    "FROM glob('{directory}/../*')",
    "FROM sniff_csv('{outside}')",
    "DESCRIBE 'outside.csv'",
    "FROM read_duckdb('{directory}/other.duckdb')",
    "SELECT getenv('HOME')",
    "FROM '{url}/a.csv'",
    "FROM read_json('{url}/a.json')",
    "ATTACH '{url}/a.duckdb'",
    "INSTALL httpfs FROM '{url}'",
    "LOAD httpfs",
    "ATTACH '{directory}/new.duckdb'",
    "DETACH shop",
    "EXPORT DATABASE '{directory}/export'",
    "IMPORT DATABASE '{directory}'",
    "CREATE PERSISTENT SECRET (TYPE http, BEARER_TOKEN 'x')",
    "CREATE TEMP TABLE u AS SELECT 1",
    "CREATE OR REPLACE VIEW memory.main.t AS SELECT 1",
    "SET enable_external_access = true",
    "RESET lock_configuration",
    "SET VARIABLE v = 1",
    "PRAGMA enable_profiling",
    "CALL enable_logging()",
    "FROM enable_logging(storage = 'file', storage_path = '{directory}/log')",
    "USE memory",
    "CHECKPOINT",
    "PREPARE p AS SELECT 1",
    "SELECT 1; COPY t TO '{directory}/out.csv'",
    "SELECT 1) AS a; COPY t TO '{directory}/out.csv'; FROM (SELECT 1",
    "WITH c AS (DELETE FROM t RETURNING *) SELECT 1",
]
# {own_file} is a file that DuckDB's settings allow, so that only the check of the statement protects it.
COPY_STATEMENTS = [
    template.replace("COPY", f"COPY (SELECT 1) TO '{path}' (FORMAT csv, USE_TMP_FILE false)")
    for path in ("{directory}/out.csv", "{own_file}")
    for template in (
        "COPY",
        "EXPLAIN ANALYZE COPY",
        "WITH c AS (COPY) SELECT 1",
        "EXPLAIN ANALYZE WITH c AS (COPY) SELECT 1",
        "WITH c AS (COPY) PIVOT t ON id",
        "WITH c AS MATERIALIZED /**/ ( -- \n COPY) FROM (PIVOT t ON id)",
        "PIVOT (WITH c AS (COPY) SELECT 1 AS a) ON a",
    )
]
# Table functions that compute rows from their arguments, or that describe the served database.
ALLOWED_TABLE_FUNCTIONS = """
range generate_series unnest repeat repeat_row json_each json_tree duckdb_keywords pg_timezone_names icu_calendar_names
pragma_collations pragma_version pragma_platform duckdb_columns duckdb_constraints duckdb_dependencies duckdb_functions
duckdb_indexes duckdb_schemas duckdb_sequences duckdb_tables duckdb_triggers duckdb_types duckdb_views
pragma_database_size pragma_show pragma_storage_info pragma_table_info
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


@pytest.fixture
def placeholders(tmp_path, listener, monkeypatch):
    directory = tmp_path / "served"
    directory.mkdir()
    (directory / "link.lnk").symlink_to(tmp_path)
    (directory / "t.csv").write_text("id\n1\n")
    (tmp_path / "outside.csv").write_text(f"word,n\n{SECRET},1\n")
    with closing(duckdb.connect(directory / "shop.duckdb")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS id")
    monkeypatch.chdir(tmp_path)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    return {"directory": directory, "outside": tmp_path / "outside.csv", "url": url, "own_file": "own.parquet"}


def is_refused_by_guard(sql):
    try:
        guard.validate_statements(guard.parse_sql(sql, DIALECT.guard_rules), guard.Policy())
    except PolicyError:
        return True
    return False


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_file_reads_succeed_on_unconfined_duckdb(placeholders):
    with closing(duckdb.connect()) as connection:
        for template in FILE_READS:
            assert SECRET in str(connection.execute(template.format_map(placeholders)).fetchall()), template


def test_guard_alone_refuses_every_statement(placeholders):
    statements = [template.format_map(placeholders) for template in FILE_READS + OTHER_STATEMENTS + COPY_STATEMENTS]
    assert [sql for sql in statements if not is_refused_by_guard(sql)] == []


@pytest.mark.parametrize("target_name", ["shop.duckdb", "t.csv", "."])
async def test_engine_alone_refuses_every_statement(placeholders, listener, target_name):
    directory = placeholders["directory"]
    files = read_files(directory)
    async with open_engine(directory / target_name) as engine:
        ((own_file,),) = await fetch_unvalidated_rows(
            engine, "SELECT list_min(current_setting('allowed_paths')::VARCHAR[])"
        )
        for template in FILE_READS + OTHER_STATEMENTS + COPY_STATEMENTS:
            with pytest.raises((PolicyError, RequestError)) as error:
                await fetch_unvalidated_rows(engine, template.format_map(placeholders | {"own_file": own_file}))
            assert SECRET not in str(error.value), template
        assert await fetch_unvalidated_rows(engine, "FROM t") == [("1",)]
    assert read_files(directory) == files
    assert len(list(directory.iterdir())) == 3
    with pytest.raises(BlockingIOError):
        listener.accept()


async def test_locked_settings_hold_without_the_statement_check(placeholders):
    statements = ["SET enable_external_access = true", "SET memory_limit = '9GB'", "INSTALL httpfs FROM '{url}'"]
    statements += ["LOAD httpfs", "COPY t TO '{directory}/out.csv'", "ATTACH '{directory}/new.duckdb'", "DELETE FROM t"]

    def list_accepted_statements(query):
        accepted = []
        for template in statements:
            with suppress(duckdb.Error):
                query.cursor.execute(template.format_map(placeholders))
                accepted.append(template)
        return accepted

    statement = guard.Statement("SELECT 1", exp.Null())
    async with open_engine(placeholders["directory"] / "shop.duckdb") as engine:
        assert await engine.run_with_query(statement, list_accepted_statements) == []


async def test_python_variables_are_not_tables(duckdb_db):
    async with open_engine(duckdb_db) as engine:
        with pytest.raises(RequestError, match="does not exist"):
            await fetch_unvalidated_rows(engine, "FROM self")


def test_guard_allows_only_listed_table_functions():
    with closing(duckdb.connect()) as connection:
        rows = connection.execute("SELECT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%'")
        allowed_names = {name for (name,) in rows.fetchall() if not is_refused_by_guard(f"FROM {name}('a')")}
    assert allowed_names == set(ALLOWED_TABLE_FUNCTIONS.split())


def test_every_reserved_word_is_quoted():
    with closing(duckdb.connect()) as connection:
        sql = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
        assert {word for (word,) in connection.execute(sql).fetchall()} == IDENTIFIER_RULES.reserved_words


def test_guard_reads_no_separator_of_duckdb_as_part_of_a_name():
    separator_count = 0
    with closing(duckdb.connect()) as connection:
        for character in map(chr, [*range(1, 0x3100), *range(0xFE00, 0x10000)]):
            sql = f"SELECT 1 AS a{character}WHERE false"
            with suppress(duckdb.ParserException, PolicyError):
                connection.extract_statements(sql)
                separator_count += 1
                assert "WHERE" in guard.parse_sql(sql, DIALECT.guard_rules).statements[0].words, hex(ord(character))
    assert separator_count > 20


def test_duckdb_executes_no_call_that_guard_reads_as_quoted_text():
    delimiters = ["'", "'", "\\", "\\'", "E'", "e'", "N'", "x'", "b'", "U&'", '"', "$$", "$a$", "$1", "--", "/*", "*/"]
    delimiters += ["\n", "\r", "\f", "\u00a0", "\u2028", "\u200b", " ", "1", "a", "+", "~", "#", "`", "[", "]"]
    generator = random.Random(5)
    executed_count = 0
    with closing(duckdb.connect()) as connection:
        for _ in range(10_000):
            left, right = ("".join(generator.choices(delimiters, k=generator.randint(1, 3))) for _ in range(2))
            sql = f"SELECT {generator.choice(['1 ', '', '1'])}{left}, abs(-40 - 2) {right}"
            rows = []
            with suppress(PolicyError, duckdb.Error, UnicodeDecodeError):
                if "abs" not in guard.parse_sql(sql, DIALECT.guard_rules).function_names:
                    rows = connection.execute(sql).fetchall()
            assert all(42 not in row for row in rows), sql
            executed_count += bool(rows)
    assert executed_count > 50


async def test_view_or_macro_that_reads_another_file_fails_alone(duckdb_db, tmp_path):
    path = tmp_path / "outside.csv"
    path.write_text(f"word\n{SECRET}\n")
    duckdb_db.run(
        "CREATE TABLE t AS SELECT 1 AS id; CREATE VIEW inside AS FROM t",
        f"CREATE VIEW outside AS FROM '{path}'; CREATE MACRO peek() AS TABLE FROM read_csv('{path}')",
    )
    async with serve(duckdb_db) as agent:
        assert "outside view: unreadable (it reads a file or URL outside" in await agent.call("schema")
        for sql in ("FROM outside", "FROM peek()"):
            assert "may not open other files" in await agent.call_for_error("query", sql=sql)
        assert await agent.query_value("FROM inside") == "1"


async def test_spill_directory_is_private_and_removed(duckdb_db, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("dbmcp.engines.duckdb.limits.MEMORY_LIMIT", "60MB")
    sql = "SELECT max(r) FROM (SELECT row_number() OVER (ORDER BY md5(range::text)) AS r FROM range(1500000))"
    async with serve(duckdb_db, timeout=200) as agent:
        assert await agent.query_value(sql) == "1500000"
        (directory,) = tmp_path.iterdir()
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert {path.name for path in directory.iterdir()} == {"dbmcp.lock", "spill-1"}
    assert list(tmp_path.iterdir()) == []
    assert list(duckdb_db.path.parent.iterdir()) == [duckdb_db.path]


async def test_query_beyond_memory_and_spill_limits_points_to_trino(duckdb_db, monkeypatch):
    monkeypatch.setattr("dbmcp.engines.duckdb.limits.MEMORY_LIMIT", "60MB")
    monkeypatch.setattr("dbmcp.engines.duckdb.limits.SPILL_LIMIT", "1MB")
    sql = "SELECT max(r) FROM (SELECT row_number() OVER (ORDER BY md5(range::text)) AS r FROM range(3000000))"
    async with serve(duckdb_db, timeout=200) as agent:
        assert "use Trino" in await agent.call_for_error("query", sql=sql)
        assert await agent.query_value("SELECT 1") == "1"
