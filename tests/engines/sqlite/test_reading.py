import pytest
from sqlglot import exp

from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.errors import DbmcpError
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.catalog import ForeignKey, Index, TableName
from dbmcp.result_collector import ResultCollector
from support.client import serve


@pytest.fixture
def users_db(sqlite_db):
    sqlite_db.run("CREATE TABLE users (name, city); INSERT INTO users VALUES ('Ann', 'Oslo')")
    return sqlite_db


async def read_tables(db):
    engine = create_engine(db.url, Settings())
    try:
        return {name.name: table for name, table in (await engine.read_catalog(None)).tables.items()}
    finally:
        await engine.close()


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT "nmae" FROM users',
        'SELECT count("nmae") FROM users',
        'SELECT name || "nmae" FROM users',
        "SELECT name FROM users WHERE \"nmae\" = 'Ann'",
        'SELECT name FROM users WHERE "nmae" = "Ann"',
        'SELECT name FROM users WHERE "nmae" IS NOT NULL',
        'SELECT name FROM users ORDER BY "nmae"',
        'SELECT 1; SELECT * FROM (SELECT "nmae" FROM users) WHERE 1',
    ],
)
async def test_misspelled_double_quoted_column_is_error(users_db, sql):
    async with serve(users_db) as agent:
        assert "no such column" in await agent.call_for_error("query", sql=sql)


async def test_double_quoted_string_value_runs_with_note(users_db):
    users_db.run('CREATE VIEW old AS SELECT name, "fixed" AS tag FROM users')
    async with serve(users_db) as agent:
        reply = await agent.query('SELECT "name" || " " || coalesce(NULL, "none") AS t FROM users WHERE city = "Oslo"')
        assert reply.startswith("t\nAnn none\n") and '"Oslo"' in reply and "read as text" in reply
        assert await agent.query('SELECT "tag" FROM old') == "tag\nfixed\n\n1 row"


async def test_invalid_utf8_is_escaped_and_float_keeps_precision(users_db):
    async with serve(users_db) as agent:
        assert (
            await agent.query_value("SELECT CAST(x'61ff62' AS text), 1234567890.1234567")
            == r"a\xffb,1234567890.1234567"
        )


async def test_substring_of_oversized_value_is_readable(sqlite_db):
    sqlite_db.run("CREATE TABLE t AS SELECT zeroblob(20000000) AS b")
    async with serve(sqlite_db) as agent:
        assert "substr" in await agent.call_for_error("query", sql="SELECT b FROM t")
        assert await agent.query_value("SELECT substr(b, 1, 2) FROM t") == "0x0000"


async def test_missing_module_does_not_affect_other_virtual_tables(users_db):
    users_db.run(
        "CREATE VIRTUAL TABLE docs USING fts5(body); INSERT INTO docs VALUES ('green tea')",
        "CREATE VIRTUAL TABLE boxes USING rtree(id, x0, x1); INSERT INTO boxes VALUES (7, 0, 1)",
        "PRAGMA writable_schema = ON; INSERT INTO sqlite_master VALUES "
        "('table', 'vectors', 'vectors', 0, 'CREATE VIRTUAL TABLE vectors USING vec0(v)')",
    )
    async with serve(users_db) as agent:
        assert await agent.query_value("SELECT body FROM docs WHERE docs MATCH 'tea'") == "green tea"
        assert await agent.query_value("SELECT boxes.id FROM boxes, json_each('[1]') WHERE x0 < 1") == "7"
        assert "no such module: vec0" in await agent.call_for_error("query", sql="SELECT * FROM vectors")
    tables = await read_tables(users_db)
    assert list(tables) == ["boxes", "docs", "users", "vectors"] and "vec0" in tables["vectors"].read_error


async def test_catalog_parses_checks_generated_columns_and_index_expressions(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE Parent (id INTEGER PRIMARY KEY)",
        "CREATE TABLE t (a VARCHAR (9) DEFAULT ',check(' CHECK (a <> ')'), /* , */ b INT AS (length(a)), "
        "p REFERENCES parent, CHECK (b > 0))",
        "CREATE UNIQUE INDEX i ON t (lower(a) DESC, p) WHERE b > 1",
    )
    table = (await read_tables(sqlite_db))["t"]
    assert table.checks == ["a <> ')'", "b > 0"]
    assert (table.columns[0].max_length, table.columns[1].generation_expression) == (9, "length(a)")
    assert table.foreign_keys == [ForeignKey(("p",), TableName("", "main", "Parent"), ("id",))]
    assert table.indexes == [Index("i", ("lower(a)", "p"), True, "b > 1")]


async def test_row_estimates_tolerate_rowid_gaps(sqlite_db):
    for name, key in (("dense", "n"), ("sparse", "n * 1000"), ("outlier", "iif(n = 1, 9e15, n)")):
        sqlite_db.run(
            f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, t)",
            f"INSERT INTO {name} SELECT {key}, 'text' FROM {sqlite_db.build_series_sql(50_000)}",
        )
    tables = await read_tables(sqlite_db)
    assert tables["dense"].row_estimate == 50_000
    assert tables["sparse"].row_estimate == pytest.approx(50_000, rel=0.01)
    assert tables["outlier"].row_estimate in (None, 50_000)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM users",
        "DROP TABLE users",
        "CREATE TEMP TABLE users (n)",
        "ATTACH '{output_directory}/new.db' AS new",
        "VACUUM INTO '{output_directory}/new.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA case_sensitive_like = ON",
        "PRAGMA journal_mode = WAL",
        "BEGIN",
        "SELECT 1; DELETE FROM users",
        "SELECT load_extension('{output_directory}/x')",
    ],
)
async def test_engine_rejects_side_effects_when_guard_is_bypassed(users_db, tmp_path, sql):
    original_bytes = users_db.path.read_bytes()
    engine = create_engine(users_db.url, Settings())
    with pytest.raises(DbmcpError):
        await engine.stream_query(
            Statement(sql.format(output_directory=tmp_path), exp.Select()), ResultCollector(9, 999), 10
        )
    await engine.close()
    assert users_db.path.read_bytes() == original_bytes and not (tmp_path / "new.db").exists()


async def test_view_error_omits_hidden_value(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE t (id int, pin text); INSERT INTO t VALUES (1, 'zq7marker'); CREATE TABLE copy (id int)",
        "CREATE VIEW v AS SELECT id, json_extract('{}', pin) AS found FROM t",
    )
    engine = create_engine(sqlite_db.url, Settings())
    select = Statement("SELECT found FROM v", exp.Select(), is_readable=lambda *_: True)
    insert = Statement("INSERT INTO copy SELECT found FROM v", exp.Insert(), StatementEffect.WRITE)
    with pytest.raises(DbmcpError, match="JSON path") as read_error:
        await engine.stream_query(select, ResultCollector(9, 999), 10)
    with pytest.raises(DbmcpError, match="JSON path") as write_error:
        await engine.run_in_transaction(
            lambda transaction: transaction.execute_statement(insert, ResultCollector(9, 999)), needs_redaction=True
        )
    await engine.close()
    assert "zq7marker" not in f"{read_error.value} {write_error.value}"


async def test_user_tables_with_shadow_suffix_are_listed(sqlite_db):
    sqlite_db.run(
        "CREATE VIRTUAL TABLE places USING rtree(id, x0, x1); CREATE TABLE places_data (title)",
        "CREATE TABLE docs_content (body); CREATE TABLE docs_docsize (n); CREATE TABLE docs_stat (n)",
        "CREATE VIRTUAL TABLE docs USING fts5(body, content = 'docs_content', columnsize=0)",
        "CREATE VIRTUAL TABLE terms USING fts5vocab(docs, row); CREATE TABLE terms_config (n)",
    )
    expected = "docs docs_content docs_docsize docs_stat places places_data terms terms_config"
    assert list(await read_tables(sqlite_db)) == expected.split()


async def test_foreign_key_to_missing_column_is_omitted(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE product (id INTEGER PRIMARY KEY, code text UNIQUE)",
        "CREATE TABLE line (item REFERENCES product (sku), code REFERENCES product (CODE))",
    )
    keys = (await read_tables(sqlite_db))["line"].foreign_keys
    assert [(key.columns, key.target_columns) for key in keys] == [(("code",), ("code",))]
