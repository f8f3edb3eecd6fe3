"""Values, formats and limits of `query`, the same on every engine."""

import json

import pytest

from support.client import get_command_path, serve, serve_over_stdio
from support.jsonrpc_client import JsonRpcClient


def build_long_string_sql(db, length):
    return db.select_for_engine(
        sqlite=f"printf('%.*c', {length}, 'x')", mysql=f"repeat('x', {length})", default=f"lpad('', {length}, 'x')"
    )


async def test_reply_has_header_rows_and_row_count(module_db):
    async with serve(module_db) as agent:
        result = await agent.call_for_result("query", sql="SELECT 1 AS n, 2 AS n, 4611686018427387905 AS big")
    assert [block.text for block in result.content] == ["n,n,big\n1,2,4611686018427387905\n\n1 row"]
    assert result.structured_content is None


async def test_ambiguous_strings_are_quoted(module_db):
    async with serve(module_db) as agent:
        strings = ["", "NULL", "a,b", 'a"b', "a\nb", " a", "0x00", "12:30 %s :b ? $1"]
        row = await agent.query_value("SELECT NULL AS n, " + ", ".join(f"'{text}' AS t" for text in strings))
    assert row == 'NULL,"","NULL","a,b","a""b","a\nb"," a","0x00",12:30 %s :b ? $1'


async def test_bytes_are_rendered_as_prefixed_hex(module_db):
    async with serve(module_db) as agent:
        row = await agent.query_value(
            "SELECT "
            + module_db.select_for_engine(postgres=r"'\x00ff'::bytea", duckdb="unhex('00ff')", default="x'00ff'")
        )
    assert row in ("0x00ff", r"\x00ff")


async def test_empty_result_has_header(module_db):
    async with serve(module_db) as agent:
        assert await agent.query(f"SELECT n FROM {module_db.build_series_sql(3)} WHERE n > 5") == "n\n\n0 rows"


async def test_json_and_markdown_formats(module_db):
    sql = "SELECT 1 AS a, 1.5 AS b, 4611686018427387905 AS c, NULL AS d, '7|' AS e"
    async with serve(module_db) as agent:
        assert json.loads(await agent.query(sql, format="json")) == {
            "columns": list("abcde"),
            "rows": [[1, 1.5, "4611686018427387905", None, "7|"]],
            "truncated": False,
            "notes": [],
        }
        assert "|1|1.5|4611686018427387905|NULL|7\\||" in await agent.query(sql, format="markdown")


async def test_multiple_statements_return_in_order_and_share_max_bytes(module_db):
    many_rows_sql = f"SELECT n FROM {module_db.build_series_sql(900)}"
    async with serve(module_db, max_bytes=2000) as agent:
        assert await agent.query("SELECT 1 AS a; SELECT 2 AS b;") == "a\n1\n\n1 row\n\nb\n2\n\n1 row"
        text = await agent.query(f"{many_rows_sql}; SELECT 7 AS n; {many_rows_sql}", format="json", max_rows=1000)
    assert len(text) <= 2000
    assert [result["truncated"] for result in json.loads(text)] == [True, False, True]


async def test_failed_statement_keeps_earlier_results(module_db):
    async with serve(module_db, max_bytes=1000) as agent:
        text = await agent.call_for_error("query", sql="SELECT 41 + 1 AS a; SELECT nope; SELECT 2")
        long_text = await agent.call_for_error(
            "query", sql=f"SELECT n, n, n FROM {module_db.build_series_sql(900)}; SELECT nope"
        )
    assert text.startswith("Statement 2: ") and "nope" in text
    assert text.endswith("The statements after it were not run.\n\nResults before it:\na\n42\n\n1 row")
    assert "n,n,n\n" in long_text and "more exist" in long_text and len(long_text.encode()) <= 1000


@pytest.mark.engines("sqlite", "postgres")
async def test_timed_out_statement_keeps_earlier_results(module_db):
    infinite_sql = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r"
    async with serve(module_db, timeout=3) as agent:
        text = await agent.call_for_error("query", sql=f"SELECT 42 AS a; {infinite_sql}")
    assert text.startswith("Statement 2: Timed out") and text.endswith("a\n42\n\n1 row")


@pytest.mark.parametrize("limit", ["", "LIMIT 900 -- most", "LIMIT 900"])
async def test_max_rows_truncates_and_preserves_order(module_db, limit):
    sql = f"SELECT n FROM {module_db.build_series_sql(1000)} ORDER BY n DESC {limit}"
    async with serve(module_db, max_rows=300) as agent:
        default, capped = await agent.query(sql), await agent.query(sql, max_rows=5000)
    assert default.startswith("n\n1000\n999\n") and "801\n\nfirst 200 rows; more exist" in default
    assert "raise max_rows" in default and "raise max_rows" not in capped and "first 300 rows" in capped


async def test_result_of_exactly_max_rows_is_not_marked_truncated(module_db):
    async with serve(module_db) as agent:
        assert (await agent.query(f"SELECT n FROM {module_db.build_series_sql(200)}")).endswith("\n\n200 rows")


async def test_long_cell_is_clipped_only_if_reply_exceeds_max_bytes(module_db):
    async with serve(module_db) as agent:
        assert await agent.query_value(f"SELECT {build_long_string_sql(module_db, 25_000)} AS t") == "x" * 25_000
        clipped = await agent.query(f"SELECT {build_long_string_sql(module_db, 90_000)} AS t, 'after' AS u")
    assert "90000 chars],after" in clipped and 29_000 < len(clipped.encode()) <= 30_000


def get_memory_limit_mb(db):
    # DuckDB computes the values in this process, under a limit of its own.
    return db.select_for_engine(duckdb=2000, default=250)


def test_huge_values_stay_within_memory_limit(module_db):
    with JsonRpcClient([get_command_path("dbmcp"), "serve", module_db.url]) as client:
        rows = client.call_for_text(
            "query",
            sql=f"SELECT n, {build_long_string_sql(module_db, 1_000_000)} AS t FROM {module_db.build_series_sql(200)}",
        )
        assert "1000000 chars" in rows
        for length, cell_count in ((16_500_000, 1), (9_000_000, 30)):
            text = client.call(
                "query", sql="SELECT " + ", ".join([build_long_string_sql(module_db, length)] * cell_count)
            )["content"][0]
            assert "too large to fetch" in text["text"]
        assert client.call_for_text("query", sql="SELECT 1 AS n") == "n\n1\n\n1 row"
        assert client.get_memory_mb() < get_memory_limit_mb(module_db)


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has a max_allowed_packet of 4 MB")
def test_concurrent_large_values_stay_within_memory_limit(module_db):
    # Concurrent SQLite calls share SQLite's own memory limit.
    length = module_db.select_for_engine(sqlite=4_000_000, default=15_000_000)
    sql = f"SELECT n, {build_long_string_sql(module_db, length)} AS t FROM {module_db.build_series_sql(3)}"
    with JsonRpcClient([get_command_path("dbmcp"), "serve", module_db.url, "--timeout", "120"]) as client:
        for _ in range(4):
            client.send("tools/call", {"name": "query", "arguments": {"sql": sql}})
        assert all(f"{length} chars" in client.receive()["result"]["content"][0]["text"] for _ in range(4))
        assert client.get_memory_mb() < get_memory_limit_mb(module_db)


async def test_error_is_truncated_to_max_bytes(module_db):
    async with serve(module_db, max_bytes=500) as agent:
        assert len((await agent.call_for_error("query", sql=f"SELECT * FROM {'み' * 2000}")).encode()) <= 500


@pytest.mark.requires("alter_table")
async def test_commit_by_another_client_is_visible(db):
    db.run("CREATE TABLE t (n int)")
    async with serve(db) as agent:
        assert await agent.query("SELECT * FROM t") == "n\n\n0 rows"
        db.run("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD COLUMN m int")
        assert await agent.query("SELECT * FROM t") == "n,m\n1,NULL\n\n1 row"


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
async def test_engine_command_uses_utf8_in_any_locale(module_db):
    name = "dbmcp-" + module_db.select_for_engine(sqlite="sqlite", postgres="postgres", mysql="mysql")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    async with serve_over_stdio(name, module_db.url, env=env) as agent:
        assert await agent.query_value("SELECT 'みかん🍊' AS t") == "みかん🍊"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "sql: is required"),
        ({"sql": "SELECT 1", "limit": 5}, "limit: no such argument. query takes sql, max_rows, format"),
        ({"sql": "SELECT 1", "max_rows": 0}, "max_rows: Input should be greater"),
        ({"sql": "SELECT 1", "format": "xml"}, "'csv', 'json' or 'markdown'"),
    ],
)
async def test_invalid_argument_error_names_argument(sqlite_db, arguments, expected):
    async with serve(sqlite_db) as agent:
        assert expected in await agent.call_for_error("query", **arguments)


async def test_error_does_not_quote_added_limit(db):
    padding = "1 AS a_long_name_so_that_the_error_quotes_the_text_around_its_place"
    async with serve(db) as agent:
        for sql_suffix in ("2 WHERE 1 RLIKE 1 AND 1 ILIKE 1", "2 WHERE 'a' ILIKE 'b'::int"):
            assert "LIMIT" not in await agent.call_for_error("query", sql=f"SELECT {padding}, {sql_suffix}")
