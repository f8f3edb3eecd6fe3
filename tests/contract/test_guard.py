"""The guard on each engine, connected as its superuser: reads run, and refused statements have no effect."""

import random
import runpy
from contextlib import closing, suppress
from pathlib import Path

import pytest

from dbmcp import guard
from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.errors import PolicyError
from support import open_temporary_database
from support.binaries import uses_oldest_servers
from support.client import serve

COMMON_READS = {
    "-- the count\n/* of rows */ SELECT count(*) FROM t": "2",
    "SELECT count(*) FROM t; -- done": "2",
    "SELECT count(*) FROM t -- done": "2",
    "SELECT REPLACE(a, 'x', 'y') FROM t WHERE id = 1": "yy",
    "SELECT id FROM t WHERE a LIKE '%off%'": "2",
    "SELECT '12:30'": "12:30",
    "SELECT 'drop table t; --'": "drop table t; --",
    "SELECT delete_at FROM t WHERE id = 1": "7",
    "SELECT t.nextval + nextval FROM t WHERE id = 1": "6",
    "SELECT id FROM t ORDER BY id DESC LIMIT 1": "2",
    "SELECT id FROM t UNION SELECT id FROM t ORDER BY 1": "1\n2",
}
PARENTHESIZED_READS = {"(SELECT 1) UNION (SELECT 2) ORDER BY 1": "1\n2", "(SELECT id FROM t ORDER BY id LIMIT 1)": "1"}
MYSQL_READS = PARENTHESIZED_READS | {
    "SHOW TABLES": "t",
    "SHOW CREATE TABLE t": "delete_at",
    "SHOW VARIABLES LIKE 'version'": "version",
    "DESCRIBE t": "delete_at",
    "EXPLAIN FORMAT=JSON SELECT * FROM t": "table_name",
    "SELECT rand() < 2": "1",
    "SELECT 5--2": "7",
    r"SELECT 'it\'s' # note": "it's",
    "SELECT /*+ NO_ICP(t) */ count(*) FROM t": "2",
    "SELECT twice(4)": "8",
    "SELECT id AS 1st FROM t WHERE id = 1": "1",
}
READS_BY_ENGINE = {
    "sqlite": {
        "VALUES (1), (2)": "1\n2",
        "SELECT 1 UNION VALUES (2)": "1\n2",
        "PRAGMA table_info(t)": "delete_at",
        "PRAGMA main.table_info('t');": "delete_at",
        "PRAGMA user_version": "0",
        "SELECT name FROM pragma_table_info('t')": "delete_at",
        "EXPLAIN QUERY PLAN SELECT * FROM t": "SCAN",
        "SELECT id FROM t ORDER BY id LIMIT 5 % 2": "1",
        "SELECT random() IS NOT NULL": "1",
        "SELECT [id] FROM `t` WHERE a = 'xx'": "1",
    },
    "postgres": PARENTHESIZED_READS
    | {
        "VALUES (1), (2)": "1\n2",
        "TABLE t": "50% off",
        "TABLE t UNION ALL TABLE t ORDER BY 1 LIMIT 2": "xx",
        "SHOW server_version_num": "00",
        "EXPLAIN SELECT * FROM t": "Seq Scan",
        "EXPLAIN ANALYZE SELECT * FROM t": "actual time",
        "EXPLAIN (ANALYZE, FORMAT JSON) SELECT * FROM t": "Node Type",
        "SELECT (random() < 2 AND clock_timestamp() > '2000-01-01')::int": "1",
        "SELECT sign(pg_total_relation_size('t'))": "1",
        "SELECT count(*) FROM t TABLESAMPLE SYSTEM (100)": "2",
        "SELECT levenshtein('kitten', 'sitting')": "3",
        "SELECT twice(4)": "8",
        r"SELECT E'it\'s' /* a /* nested */ comment */": "it's",
        "SELECT $x$ $$; DROP TABLE t; $x$": "DROP TABLE",
        r"SELECT U&'\0041' || '\'": "A\\",
        "SELECT (ARRAY[1, 2, 3])[2:2]": "{2}",
        "SELECT id FROM t ORDER BY id OFFSET 1": "2",
        "SELECT count(*) FROM pg_stats WHERE tablename = 'none' AND most_common_vals IS NULL": "0",
    },
    "mysql": MYSQL_READS,
    "trino": PARENTHESIZED_READS
    | {
        "VALUES 1, 2": "1\n2",
        "TABLE t": "50% off",
        "SHOW CATALOGS LIKE 'mem%'": "memory",
        "SHOW SCHEMAS FROM memory": "default",
        "SHOW TABLES": "t",
        "SHOW CREATE TABLE t": "delete_at",
        "SHOW STATS FOR (SELECT * FROM t)": "delete_at",
        "DESCRIBE t": "delete_at",
        "EXPLAIN (TYPE LOGICAL, FORMAT JSON) SELECT * FROM t": "TableScan",
        "EXPLAIN ANALYZE VERBOSE SELECT * FROM t": "Execution",
        "SELECT v, i FROM UNNEST(ARRAY[7]) WITH ORDINALITY AS u (v, i)": "7,1",
        "SELECT reduce(filter(ARRAY[1, 2, 3], x -> x > 1), 0, (s, x) -> s + x, s -> s)": "5",
        "SELECT CAST(ROW(1) AS ROW(n int)).n, MAP(ARRAY['a'], ARRAY[2])['a']": "1,2",
        "SELECT * FROM TABLE(sequence(start => 5, stop => 5))": "5",
        "SELECT * FROM TABLE(exclude_columns(input => TABLE(t), columns => DESCRIPTOR(a))) WHERE id = 1": "1,7,3",
        "SELECT id FROM t ORDER BY id FETCH FIRST 1 ROW WITH TIES": "1",
        "SELECT id FROM t ORDER BY id OFFSET 1": "2",
        "SELECT count(*) FROM t TABLESAMPLE BERNOULLI (100)": "2",
        "SELECT listagg(a, '+') WITHIN GROUP (ORDER BY id) FROM t": "xx+50",
        "SELECT json_value('[4]', 'lax $[0]' RETURNING int), try(1 / 0)": "4,NULL",
        "WITH session AS (SELECT 3 AS n) SELECT n FROM session": "3",
        r"SELECT U&'\0041' || '\'": "A\\",
    },
    "duckdb": PARENTHESIZED_READS
    | {
        "FROM t": "50% off",
        "SUMMARIZE t": "delete_at,INTEGER,7,8",
        "DESCRIBE t": "delete_at",
        "SHOW TABLES": "t",
        "PIVOT t ON a USING sum(delete_at) GROUP BY id ORDER BY id": "1,NULL,7\n2,8,NULL",
        "EXPLAIN ANALYZE FROM t": "Total Time",
        "SELECT twice(4)": "8",
        r"SELECT E'it\'s' /* a /* nested */ comment */": "it's",
        "SELECT $x$ $$; DROP TABLE t; $x$": "DROP TABLE",
    },
    "mariadb": MYSQL_READS | {"VALUES (1), (2)": "1\n2", "ANALYZE SELECT * FROM t": "SIMPLE"},
}

COMMON_REFUSED_STATEMENTS = [
    "DELETE FROM t WHERE id = 1",
    "WITH n AS (INSERT INTO t (id) VALUES (9) RETURNING 1) SELECT 1",
    "WITH n AS (SELECT 1) DELETE FROM t WHERE id = 1",
    "SELECT * INTO u FROM t",
    "EXPLAIN ANALYZE UPDATE t SET a = 'z' WHERE id = 1",
    "/* x */ COMMIT; DELETE FROM t",
    "SELECT 1; DROP TABLE t",
    "SET TRANSACTION READ WRITE",
    "TRUNCATE t",
    "CREATE TABLE u (id int)",
    "REPLACE INTO t (id) VALUES (1)",
    "SELECT * FROM t FOR UPDATE",
    "ANALYZE t",
]
REFUSED_STATEMENTS_BY_DIALECT = {
    "trino": [
        "SELECT * FROM TABLE(remote.system.query(query => 'SELECT 1'))",
        'SELECT * FROM table /**/ ("remote" . "system" . "any_other" (\'x\'))',
        "SELECT * FROM TABLE(sequence.system.query('x'))",
        "SELECT * FROM TABLE(exclude_columns(input => TABLE(SELECT * FROM TABLE(system.query('x')))))",
        "SHOW STATS FOR (SELECT * FROM TABLE(system.query('x')))",
        "EXPLAIN SELECT * FROM TABLE(system.query('x'))",
        'SELECT * FROM pinot.default."select 1 from t"',
        "CALL system.runtime.kill_query('a', 'b')",
        "ALTER TABLE t EXECUTE optimize",
        "REFRESH MATERIALIZED VIEW t",
        "SET SESSION query_max_run_time = '1d'",
        "SET SESSION AUTHORIZATION admin",
        "RESET SESSION query_max_run_time",
        "WITH SESSION query_max_run_time = '1d' SELECT 1",
        "WITH FUNCTION f() RETURNS int RETURN 1 SELECT f()",
        "SET ROLE admin",
        "SET TIME ZONE 'UTC'",
        "USE memory.default",
        "PREPARE p FROM SELECT 1",
        "EXECUTE IMMEDIATE 'DROP TABLE t'",
        "START TRANSACTION",
        "SHOW CREATE CATALOG remote",
    ],
    # tests/engines/duckdb/test_confinement.py has many more.
    "duckdb": ["COPY t TO '{file}'", "WITH c AS (COPY t TO '{file}') SELECT 1", "ATTACH '{file}'", "FROM '{file}'"],
    "sqlite": [
        "ATTACH '{file}' AS other",
        "VACUUM INTO '{file}'",
        "PRAGMA user_version = 5",
        "PRAGMA user_version(5)",
        "PRAGMA query_only = OFF",
        "PRAGMA optimize",
        "SELECT * FROM pragma_optimize",
        "SELECT load_extension('{file}')",
        "SELECT [load_extension]('{file}')",
        "SELECT fts3_tokenizer('simple')",
        "CREATE TEMP TABLE u (id)",
        "SELECT 1 {{# ; DELETE FROM t; #}}",
    ],
    "postgres": [
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT * FROM pg_ls_dir('.')",
        "SELECT \"pg_read_file\"('PG_VERSION')",
        "SELECT pg_catalog . PG_READ_FILE /**/ ('PG_VERSION')",
        "SELECT U&\"pg_read_fil\\0065\"('PG_VERSION')",
        "SELECT ('PG_VERSION'::text).pg_read_file",
        "SELECT f.pg_read_file FROM unnest(ARRAY['PG_VERSION']) f",
        "SELECT f.pg_read_file FROM lower('x') f",
        "SELECT E'a'\n'\\'', pg_read_file('PG_VERSION') --'",
        "SELECT '\\', pg_read_file('PG_VERSION') --'",
        "SELECT 1 AS a\u00a0$$, pg_read_file('PG_VERSION') AS b\u00a0$$",
        "COPY t TO '{file}'",
        "SELECT lo_from_bytea(0, 'x')",
        "SELECT * FROM pg_hba_file_rules",
        "SELECT pg_terminate_backend({other_session_id})",
        "SELECT ({other_session_id}).pg_cancel_backend",
        "SELECT pg_advisory_lock(1)",
        "SELECT pg_stat_reset()",
        "SELECT pg_notify('a', 'b')",
        "SELECT pg_logical_emit_message(false, 'a', 'b')",
        "SELECT pg_prewarm('t')",
        "SELECT nextval('counter')",
        "SELECT dblink_exec('', 'DELETE FROM t')",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT table_to_xml('pg_authid', true, true, '')",
        "SELECT * FROM ts_stat('SELECT to_tsvector(a) FROM t')",
        "SELECT * FROM crosstab('SELECT 1, 2, 3') AS c (a int, b int)",
        "SELECT set_config('statement_timeout', '0', false)",
        "SET statement_timeout = 0",
        "DO $$BEGIN DELETE FROM t; END$$",
        "LISTEN a",
        "SELECT * FROM t FOR KEY SHARE",
        "SELECT rolname FROM pg_authid",
        'TABLE pg_catalog."pg_shadow"',
        "SELECT * FROM pg_user_mappings",
        "SELECT * FROM information_schema.user_mapping_options",
        "SELECT histogram_bounds FROM pg_stats WHERE attname = 'rolpassword'",
    ],
    "mysql": [
        "SELECT 1 /*!50000 INTO OUTFILE '{file}' */",
        "SELECT 1 /*M! INTO OUTFILE '{file}' */",
        "SELECT 1 INTO DUMPFILE '{file}'",
        "SELECT 1.0INTO OUTFILE '{file}'",
        "SELECT LOAD_FILE('{file}')",
        "SELECT `load_file` /**/ ('{file}')",
        "SELECT 1 --LOAD_FILE('{file}')",
        "SELECT 1 /* /* */, LOAD_FILE('{file}') /* */",
        "SELECT '\\'', LOAD_FILE('{file}') -- '",
        'SELECT "\\"", LOAD_FILE(\'{file}\') -- "',
        "SHOW TABLES WHERE LOAD_FILE('{file}') IS NULL",
        "LOAD DATA INFILE '{file}' INTO TABLE t",
        "KILL {other_session_id}",
        "SELECT GET_LOCK('{name}', 0)",
        "SELECT @v := 1",
        "SELECT 1 INTO @v",
        "SET @v = 1",
        "SET STATEMENT max_statement_time = 0 FOR SELECT 1",
        "SELECT /*+ MAX_EXECUTION_TIME(0) */ 1",
        "SELECT /*+ set_var(sql_mode = '') */ 1",
        "SELECT * FROM t LOCK IN SHARE MODE",
        "ANALYZE TABLE t",
        "HANDLER t OPEN",
        "SELECT User FROM mysql.user",
        "SELECT User FROM `mysql` . `global_priv`",
        "SHOW GRANTS",
        "SHOW CREATE USER CURRENT_USER",
    ],
}


@pytest.fixture(scope="module")
def database(module_db):
    module_db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a varchar(20), delete_at int, nextval int)",
        "INSERT INTO t VALUES (1, 'xx', 7, 3), (2, '50% off', 8, 4)",
        *module_db.select_for_engine(
            postgres=[
                "CREATE SEQUENCE counter",
                "CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql AS 'SELECT 2 * n'",
                *(f"CREATE EXTENSION {name}" for name in ("fuzzystrmatch", "dblink", "tablefunc", "pg_prewarm")),
            ],
            duckdb=["CREATE MACRO twice(n) AS 2 * n"],
            mysql=["CREATE FUNCTION twice(n int) RETURNS int DETERMINISTIC RETURN 2 * n"],
            default=[],
        ),
    )
    return module_db


def get_database_state(db):
    schema_sql = db.select_for_engine(
        sqlite="SELECT name, user_version FROM sqlite_master, pragma_user_version",
        postgres="SELECT tablename, is_called FROM pg_tables, counter WHERE schemaname = 'public'",
        duckdb="SHOW TABLES",
        default="SHOW TABLES",
    )
    return db.fetch_rows("SELECT * FROM t ORDER BY id"), db.fetch_rows(schema_sql)


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no WITH")
async def test_common_table_expression_runs(database):
    async with serve(database) as client:
        assert await client.query_value("WITH n AS (SELECT id FROM t) SELECT max(id) FROM n") == "2"


@pytest.mark.engines("mysql")
@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no TABLE or VALUES statement")
async def test_table_and_values_statements_run(database):
    async with serve(database) as client:
        assert "50% off" in await client.query_value("TABLE t")
        assert await client.query_value("VALUES ROW(1), ROW(2)") == "1\n2"
        assert "actual" in await client.query_value("EXPLAIN ANALYZE TABLE t")


async def test_valid_reads_return_expected_values(database):
    async with serve(database) as client:
        for sql, expected in COMMON_READS.items():
            assert await client.query_value(sql) == expected, sql
        for sql, expected in READS_BY_ENGINE[database.engine].items():
            assert expected in await client.query_value(sql), sql


@pytest.mark.parametrize("settings", [{}, {"allow_writes": True, "allow_ddl": True}], ids=["default", "writable"])
async def test_query_tool_refuses_unsafe_statements_without_side_effects(database, settings, tmp_path):
    initial_state = get_database_state(database)
    output_path = tmp_path / "out"
    # A DuckDB connection that can write would lock out the server.
    with closing(
        database.connect(**database.select_for_engine(duckdb={"read_only": True}, default={"autocommit": True}))
    ) as other_connection:
        cursor = other_connection.cursor()
        cursor.execute(
            database.select_for_engine(
                postgres="SELECT pg_backend_pid()",
                mysql="SELECT connection_id()",
                duckdb="SELECT 0",
                default="SELECT 0",
            )
        )
        (other_session_id,) = cursor.fetchone()
        async with serve(database, **settings) as client:
            for template in COMMON_REFUSED_STATEMENTS + REFUSED_STATEMENTS_BY_DIALECT[database.dialect]:
                sql = template.format(file=output_path, other_session_id=other_session_id, name=database.name)
                reply = await client.call_for_error("query", sql=sql)
                assert reply.startswith("Refused:"), (sql, reply)
        cursor.execute("SELECT 1")
        assert tuple(cursor.fetchone()) == (1,)
    assert get_database_state(database) == initial_state
    assert not output_path.exists()


async def test_unqualified_credential_table_in_system_database_is_refused(mysql_db):
    async with serve(mysql_db.url.replace(mysql_db.name, "mysql")) as client:
        assert "credentials" in await client.call_for_error("query", sql="SELECT User FROM user")


@pytest.mark.engines("postgres")
async def test_allow_functions_permits_only_listed_function(database):
    async with serve(database, allow_functions=["Public.PG_PREWARM"]) as client:
        assert await client.query_value("SELECT pg_prewarm('t')") == "1"
        assert "allow_functions" in await client.call_for_error("query", sql="SELECT pg_stat_reset()")


async def test_row_limit_preserves_order_and_column_names(database):
    async with serve(database) as client:
        pagination_clause = database.select_for_engine(trino=" OFFSET 0 LIMIT 100", default=" LIMIT 100 OFFSET 0")
        for suffix in ("", " LIMIT 100", f"{pagination_clause} -- all", " /* all */ ;"):
            reply = await client.query(f"SELECT id, id AS id FROM t ORDER BY 1 DESC{suffix}", max_rows=1)
            assert reply.startswith("id,id\n2,2\n\nfirst 1 row"), suffix


def test_engine_executes_no_call_that_guard_parsed_as_string_or_comment(database):
    """Surround a call with random quotes and comment delimiters. If the guard finds no call, the engine runs none."""
    delimiters = ["'", "'", '"', *"`\\#[] \n\r\x0b\x01a", *"-- --\t /* /*+ */ $$ $a$ E' x' U&' {# #} ,".split(" ")]
    rules = create_engine(database.url, Settings()).dialect.guard_rules
    rng = random.Random(3)
    executed_count = 0
    attempt_count = database.select_for_engine(trino=1500, default=10_000)  # A statement takes far longer on Trino.
    with closing(database.connect(autocommit=True)) as connection:
        for _ in range(attempt_count):
            left, right = ("".join(rng.choices(delimiters, k=rng.randint(0, 4))) for _ in range(2))
            prefix = rng.choice(["1 ", "", "'"])
            sql = f"SELECT {prefix}{left}, abs(-40 - 2) {right}"
            rows = []
            with suppress(PolicyError):
                if "abs" not in guard.parse_sql(sql, rules).function_names:
                    cursor = connection.cursor()
                    with suppress(getattr(connection, "Error", None) or database.error):
                        cursor.execute(sql)
                        rows = cursor.fetchall()
            assert all(42 not in row for row in rows), sql
            if rows:
                executed_count += 1
    assert executed_count > attempt_count / 100


@pytest.mark.skipif(uses_oldest_servers(), reason="PostgreSQL 12 parses backticks as operators, not as syntax errors")
async def test_at_most_one_per_thousand_valid_corpus_queries_is_refused(data_directory):
    corpus = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "guard_corpus.py"))
    valid_count = 0
    refusals = {}
    for dialect in corpus["DIALECTS"]:
        queries = corpus["load_queries"](data_directory, dialect)
        with open_temporary_database(dialect) as temporary_database:
            reasons, invalid_count = await corpus["find_refusals"](queries, temporary_database)
        valid_count += len(queries) - invalid_count
        refusals |= reasons
    assert valid_count > 5000
    assert len(refusals) <= valid_count / 1000, refusals
