"""Read-only enforcement by the engine and the server, mostly with the guard bypassed."""

import pytest

from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard import FunctionTrust

TABLE_SQL = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


async def test_writes_and_file_access_fail_without_guard(dedicated_db, dedicated_server, connect):
    dedicated_db.run(
        TABLE_SQL,
        "CREATE TABLE myisam_table (id int) ENGINE = MyISAM",
        "CREATE FUNCTION delete_rows() RETURNS int BEGIN DELETE FROM t; RETURN 1; END",
        "CREATE FUNCTION insert_row() RETURNS int BEGIN INSERT INTO myisam_table VALUES (1); RETURN 1; END",
    )
    database, file = connect(dedicated_db.url, pool_size=1), dedicated_server.directory / "out"
    for sql in [
        "DELETE FROM t",
        "DROP TABLE t",
        "/* SELECT */ TRUNCATE t",
        "SELECT 1; DELETE FROM t",
        "WITH one AS (SELECT 1) DELETE FROM t",
        "SELECT delete_rows()",
        "SELECT insert_row()",
        "SELECT * FROM t FOR UPDATE",
        "SET SESSION TRANSACTION READ WRITE",
        "SET STATEMENT tx_read_only = 0 FOR DELETE FROM t",
        "ANALYZE FORMAT=JSON DELETE FROM t",
        "ANALYZE TABLE t",
        "SET GLOBAL max_connections = 77",
        f"SELECT 1 INTO OUTFILE '{file}'",
        f"SELECT '\\'', 1 INTO/**/DUMPFILE'{file}'",
        f"SELECT 1 /*!50000 INTO OUTFILE '{file}' */",
        f"SELECT `load_file` ('{dedicated_server.log_path}')",
        f"LOAD DATA LOCAL INFILE '{dedicated_server.log_path}' INTO TABLE t",
    ]:
        with pytest.raises((RequestError, PolicyError)):
            await database.run_without_guard(sql)
            pytest.fail(f"{sql} ran")
    assert dedicated_db.fetch_rows("SELECT id, (SELECT count(*) FROM myisam_table) FROM t") == [(1, 0)]
    assert not file.exists()


async def test_reads_containing_forbidden_keywords_succeed(mysql_db, connect):
    database = connect(mysql_db.url)
    for sql in [
        "# a\n-- b\n/* c */ (SELECT 'into outfile /*!') -- into outfile",
        "SELECT 1 AS dumpfile",
        "SHOW ENGINES",
    ]:
        assert (await database.run_without_guard(sql)).rows


async def test_session_state_is_reset_between_calls(mysql_db, connect):
    read_only = mysql_db.select_for_engine(mysql="transaction_read_only", mariadb="tx_read_only")
    mysql_db.run(
        f"""CREATE FUNCTION change_session() RETURNS int NO SQL BEGIN
            SET @left = 1, SESSION div_precision_increment = 9, SESSION {read_only} = 0;
            RETURN GET_LOCK(DATABASE(), 0); END""",
        "CREATE VIEW calls_function AS SELECT change_session()",
    )
    database = connect(mysql_db.url, pool_size=1)
    session_state_sql = (
        f"SELECT connection_id(), @left, IS_USED_LOCK(DATABASE()), 1 / 3, @@{read_only}, 'é😀', @@collation_connection"
    )
    initial_state = (await database.run_without_guard(session_state_sql)).rows
    assert await database.fetch_value("SELECT * FROM calls_function") == "1"
    assert (await database.run_without_guard(session_state_sql)).rows == initial_state
    assert initial_state[0][1:6] == [None, None, "0.3333", "1", "é😀"]


async def test_read_releases_locks_when_global_autocommit_is_off(dedicated_db, connect, set_global_variable):
    dedicated_db.run(TABLE_SQL)
    set_global_variable("autocommit", 0)
    database = connect(dedicated_db.url)
    await database.run_query("SELECT * FROM t")
    await database.get_catalog()
    dedicated_db.run("SET lock_wait_timeout = 2; ALTER TABLE t ADD name text")
    assert (await database.run_query("SELECT * FROM t")).rows == [["1", None]]


async def test_server_quoting_modes_do_not_change_parsing(dedicated_db, connect, set_global_variable):
    dedicated_db.run(TABLE_SQL)
    set_global_variable("sql_mode", "'ANSI,NO_BACKSLASH_ESCAPES'")
    database = connect(dedicated_db.url)
    result = await database.run_query(r"SELECT 'a\', 2 -- ' AS x")
    assert result.rows == [["a', 2 -- "]]
    assert "backslash" in result.notes[0]
    with pytest.raises(RequestError, match="ANSI_QUOTES"):
        await database.run_query('SELECT "id" FROM t')
    assert await database.fetch_value("""SELECT 'a"' || `id` FROM t""") == 'a"1'
    (statement,) = await database.validate_sql("SELECT :text", {"text": "\\'\""})
    assert (await database.run_statement(statement, 1)).rows == [["\\'\""]]


async def test_global_sql_select_limit_does_not_truncate_results(dedicated_db, connect, set_global_variable):
    set_global_variable("sql_select_limit", 2)
    assert (
        len(
            (
                await connect(dedicated_db.url).run_without_guard(f"SELECT n FROM {dedicated_db.build_series_sql(5)}")
            ).rows
        )
        == 5
    )


async def test_new_stored_function_is_classified_immediately_when_hide_is_set(mysql_db, connect):
    engine = connect(mysql_db.url, hide="t")._engine
    names = frozenset({mysql_db.name, "concat", "format_bytes"})
    assert await engine.classify_functions(names, include_user_defined=True) == {}
    mysql_db.run(f"CREATE FUNCTION {mysql_db.name.upper()}() RETURNS int NO SQL RETURN 1")
    assert await engine.classify_functions(names, include_user_defined=True) == {
        mysql_db.name: FunctionTrust.USER_DEFINED
    }
    accented = mysql_db.name.replace("e", "é", 1)
    assert accented in await engine.classify_functions(names | {accented}, include_user_defined=True)


async def test_loadable_functions_are_refused_for_every_account(dedicated_db, dedicated_server, connect):
    if dedicated_server.flavor == "mysql":
        name = "innodb_redo_log_archive_start"
    else:  # These flavors have no loadable function by default.
        name, library = dedicated_db.select_for_engine(
            mysql=("load_rewrite_rules", "rewriter"), mariadb=("sphinx_snippets", "ha_sphinx")
        )
        dedicated_db.run(f"CREATE FUNCTION {name} RETURNS STRING SONAME '{library}.so'")
    dedicated_db.run(f"CREATE USER {dedicated_db.name}; GRANT SELECT ON {dedicated_db.name}.* TO {dedicated_db.name}")
    for url in (dedicated_db.url, f"mysql://{dedicated_db.name}@127.0.0.1:{dedicated_server.port}/{dedicated_db.name}"):
        database = connect(url)
        with pytest.raises(PolicyError, match="may have an effect"):
            await database.run_query(f"SELECT {name.upper()}('x')")
        assert (
            await database.fetch_value("SELECT concat(lower('A'), ifnull(NULL, 'b'), date_format(now(), 'c'))") == "abc"
        )
        assert await database.fetch_value("SELECT linestring(point(0, 0), point(1, 1))") == "LINESTRING(0 0,1 1)"


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ("show warnings", "come as notes"),
        ("SHOW COUNT(*) ERRORS", "come as notes"),
        ("SELECT @@session.warning_count", "come as notes"),
        ("SHOW PROFILES", "explain tool"),
        ("SELECT found_rows() AS total", r"count\(\*\)"),
        ("SELECT ROW_COUNT()", r"count\(\*\)"),
    ],
)
async def test_reference_to_previous_statement_fails(mysql_db, connect, sql, advice):
    with pytest.raises(RequestError, match=f"cannot see an earlier statement.*{advice}"):
        await connect(mysql_db.url).run_query(sql)


async def test_aliases_and_strings_that_resemble_session_state_are_allowed(mysql_db, connect):
    sql = "SELECT 'found_rows()' AS row_count, 1 AS warning_count"
    assert (await connect(mysql_db.url).run_query(sql)).rows == [["found_rows()", "1"]]
