"""`combine` and `files` in a server with several databases: arguments, failures, limits, audit log and export."""

import json
import sys
import tempfile
from pathlib import Path

import pytest

from dbmcp.engines.duckdb.scratch import database as scratch_database
from support import async_wait_until, open_temporary_database
from support.client import serve, serve_over_stdio
from support.jsonrpc_client import JsonRpcClient
from support.samples import read_json_lines

ORDERS = {"name": "o", "database": "shop", "sql": "SELECT * FROM orders"}
TOTALS_SQL = "SELECT region, sum(total) AS total FROM o JOIN regions r ON r.id = o.region_id GROUP BY 1 ORDER BY 1"
TOTALS = "region,total\nNorth,10.30\nSouth,5.00"
ENDLESS_SQL = "SELECT repeat('x', 1000) AS x, generate_series(1, 100000000) AS n"


@pytest.fixture(scope="module")
def shop():
    with open_temporary_database("postgres") as db:
        db.run(
            "CREATE TABLE orders (id INT PRIMARY KEY, region_id INT, total NUMERIC(9, 2))",
            "INSERT INTO orders VALUES (1, 1, 10.10), (2, 1, 0.20), (3, 2, 5)",
        )
        yield db


@pytest.fixture
def data_directory(tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    (directory / "regions.csv").write_text("id,region,manager\n1,North,m-one\n2,South,m-two\n")
    return directory


@pytest.fixture
def serve_shop(load_config_text, shop, data_directory):
    """A function that serves `shop` and `files`, with more top-level settings and more for `shop`."""
    return lambda settings="", shop_settings="": serve(
        load_config_text(f'files = "data"\n{settings}\n[databases.shop]\nurl = "{shop.url}"\n{shop_settings}')
    )


@pytest.fixture
def list_scratch_directories(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: list(tmp_path.glob("dbmcp-combine-*"))


async def combine_one_input(agent, sql, input_sql, database="shop"):
    return await agent.call("combine", sql=sql, inputs=[{"name": "a", "database": database, "sql": input_sql}])


async def test_target_is_the_default_database_beside_files(shop, data_directory):
    async with serve_over_stdio("dbmcp", "serve", shop.url, "--files", data_directory, "--schemas", "public") as agent:
        tools = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
        assert tools["query"].input_schema["required"] == ["sql"]
        assert tools["combine"].input_schema["required"] == ["sql", "inputs"]
        assert "$ref" not in json.dumps(tools["combine"].input_schema)
        assert await agent.query_value("SELECT count(*) FROM orders") == "3"
        overview = await agent.call("schema")
        assert "orders" in overview and "regions" in overview
        assert "region_id" in await agent.call("schema", tables=["orders"])
        assert "region_id" in await agent.read_resource("schema/orders")
        assert "manager" in await agent.read_resource("schema/files/regions")
        assert "region_id" in await agent.get_prompt("analyze", table="orders")
        inputs = [{"name": "o", "sql": "SELECT * FROM orders"}]
        assert await agent.call("combine", sql=TOTALS_SQL, inputs=inputs) == f"{TOTALS}\n\n2 rows"


async def test_one_database_offers_neither_combine_nor_inputs(shop, tmp_path):
    async with serve(shop, export_dir=tmp_path) as agent:
        tools = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
    assert "combine" not in tools
    assert "inputs" not in tools["export"].input_schema["properties"]


@pytest.mark.parametrize("inputs", [[ORDERS], ORDERS, json.dumps([ORDERS])])
async def test_inputs_are_accepted_as_hosts_send_them(serve_shop, inputs):
    async with serve_shop() as agent:
        assert (await agent.call("combine", sql=TOTALS_SQL, inputs=inputs)).startswith(TOTALS)


@pytest.mark.parametrize(
    ("sql", "inputs", "expected_error"),
    [
        ("FROM o", [ORDERS, ORDERS | {"name": "O"}], "two inputs have the same name"),
        ("FROM o", [ORDERS | {"name": 'o"; x'}], "inputs.0.name: write it with"),
        ("FROM o", [{"name": "o", "database": "shop"}], "inputs.0.sql: is required"),
        ("FROM o", [ORDERS | {"name": f"o{index}"} for index in range(11)], "at most 10 items"),
        ("FROM o", [ORDERS | {"database": "crm"}], "Input o: database: crm is not offered here. Choose from: shop"),
        ("FROM orders", [ORDERS], "orders is not an input. sql can read, with no prefix: o, the tables of files."),
        ("FROM shop.orders", [], "shop.orders is not an input."),
        ("FROM o", [ORDERS | {"sql": "SELECT totl FROM orders"}], "Input o: "),
        ("FROM o", [ORDERS | {"sql": "SELECT FROM orders"}], "Input o: The result has no columns"),
        ("SELECT totl FROM o", [ORDERS], "total"),
        ("DELETE FROM o", [ORDERS], "Refused: "),
        ("FROM read_csv('data/regions.csv')", [], "Refused: "),
    ],
)
async def test_invalid_call_names_the_cause(serve_shop, sql, inputs, expected_error):
    async with serve_shop() as agent:
        assert expected_error in await agent.call_for_error("combine", sql=sql, inputs=inputs)


async def test_tables_of_files_keep_their_policy_and_yield_to_inputs_and_ctes(serve_shop):
    async with serve_shop('hide = ["regions.manager"]') as agent:
        assert (await agent.call("combine", sql="FROM Regions", inputs=[])).startswith("id,region\n1,North\n")
        assert "m-one" not in await agent.call_for_error("combine", sql="SELECT manager FROM regions", inputs=[])
        replaced = await agent.call("combine", sql="FROM regions", inputs=[ORDERS | {"name": "regions"}])
        assert replaced.startswith("id,region_id,total\n")
        assert (await agent.call("combine", sql="WITH c AS (SELECT 7 AS n) FROM c", inputs=[])).startswith("n\n7\n")


@pytest.mark.parametrize(
    ("value_sql", "expected_value", "expected_type"),
    [
        ("12345678901234567890.123456789012345678", "12345678901234567890.123456789012345678", "DECIMAL(38,18)"),
        ("1e40::numeric + 0.5", "1" + "0" * 40 + ".5", "VARCHAR"),
        ("'NaN'::numeric", "NaN", "VARCHAR"),
        ("0.1::float8 + 0.2::float8", "0.30000000000000004", "DOUBLE"),
        ("'-Infinity'::float8", "-inf", "DOUBLE"),
        ("false", "false", "BOOLEAN"),
        ("'23:59:59.5'::time", "23:59:59.5", "TIME"),
        ("'-1 days +02:00:00'::interval", "-1 day 02:00:00", "INTERVAL"),
        ("'1 year 2 mons'::interval", "1 year 2 months", "INTERVAL"),
        ("(-1234.5)::money", "-1234.50", "DECIMAL(38,2)"),
        ("'infinity'::timestamptz", "infinity", "TIMESTAMP WITH TIME ZONE"),
        ("'0044-03-15 BC'::date", "0044-03-15 BC", "VARCHAR"),
        ("'0044-03-15 10:00 BC'::timestamp", "0044-03-15 10:00:00 BC", "VARCHAR"),
        ("'0044-03-15 10:00+00 BC'::timestamptz", "0044-03-15 10:00:00+00 BC", "VARCHAR"),
        ("'[12345678901234567890.10]'::jsonb", "[12345678901234567890.10]", "JSON"),
    ],
)
async def test_value_is_exact_or_stays_text_with_a_note(serve_shop, value_sql, expected_value, expected_type):
    async with serve_shop() as agent:
        reply = await combine_one_input(
            agent, f"SELECT v, typeof(v) = '{expected_type}' FROM a", f"SELECT {value_sql} AS v"
        )
    assert reply.splitlines()[1] == f"{expected_value},true"
    assert ("note: input a: v stays text, since " in reply) == (expected_type == "VARCHAR")


async def test_intervals_and_money_compare_by_value_and_other_types_stay_text(serve_shop):
    input_sql = (
        "SELECT n * interval '1 day' AS i, n::money AS m, n * interval '1 hour' AS late, '10.0.0.1'::inet AS other, "
        "CASE WHEN n = 3000 THEN ARRAY[n] END AS rare FROM (SELECT 9 AS n FROM generate_series(1, 2500) "
        "UNION ALL SELECT 3000) AS numbers"
    )
    async with serve_shop() as agent:
        reply = await combine_one_input(agent, "SELECT max(COLUMNS(*)) FROM a", input_sql)
    assert reply.splitlines()[1:] == ["3000 days,3000.00,3000:00:00,10.0.0.1,{3000}", "", "1 row"]


@pytest.mark.parametrize(
    ("database", "input_sql"),
    [
        ("shop", "SELECT repeat('x', 15000000) AS x FROM generate_series(1, 8)"),
        ("files", "SELECT i || repeat('x', 14999999) AS x FROM range(8) t(i)"),
    ],
)
async def test_large_values_arrive_whole(serve_shop, database, input_sql):
    async with serve_shop() as agent:
        reply = await combine_one_input(agent, "SELECT sum(strlen(x)) FROM a", input_sql, database)
    assert reply.splitlines()[1] == "120000000"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("database", "input_sql"),
    [
        ("default", "SELECT 1 / (random() * 0)::int FROM pg_sleep(0.5)"),
        ("files", "SELECT CASE WHEN i < 3000000 THEN i ELSE error('late') END AS n FROM range(3000001) t(i)"),
    ],
)
async def test_failed_call_leaves_no_open_scratch_file(shop, data_directory, database, input_sql):
    inputs = [
        ORDERS | {"database": "default"},
        {"name": "a", "database": database, "sql": input_sql},
    ]
    with JsonRpcClient([sys.executable, "-m", "dbmcp", "serve", shop.url, "--files", data_directory]) as client:
        assert client.call("combine", sql="FROM o, a", inputs=inputs)["isError"]
        open_paths = [str(link.resolve()) for link in Path(f"/proc/{client.process.pid}/fd").iterdir()]
    assert [path for path in open_paths if "dbmcp-combine-" in path] == []


async def test_values_of_an_untyped_engine_decide_the_type(sqlite_db, data_directory):
    sqlite_db.run(
        "CREATE TABLE t (mixed, wide, price DECIMAL(9, 2), day DATE)",
        "INSERT INTO t VALUES (1, 9007199254740993, 1e-7, '2024-01-31'), ('n/a', 0.5, 2, '31/01/2024')",
    )
    async with serve(sqlite_db, files=data_directory) as agent:
        reply = await combine_one_input(agent, "FROM a", "SELECT * FROM t", "default")
        error = await agent.call_for_error(
            "combine", sql="SELECT sum(mixed) FROM a", inputs=[{"name": "a", "sql": "SELECT * FROM t"}]
        )
    assert reply.splitlines()[1:3] == ["1,9007199254740993,1e-07,2024-01-31", "n/a,0.5,2.0,31/01/2024"]
    assert "wide stays text" in reply
    assert "mixed stays text, since its values have several types" in error


async def test_mysql_values_that_duckdb_cannot_identify_stay_text(mysql_db, data_directory):
    mysql_db.run(
        "SET sql_mode = '', time_zone = '+00:00'",
        "CREATE TABLE t (big BIGINT UNSIGNED, day DATE, repeated TIMESTAMP NULL)",
        "INSERT INTO t VALUES (18446744073709551615, '0000-00-00', '2024-11-03 05:30:00')",
    )
    async with serve(mysql_db, files=data_directory, timezone="America/New_York") as agent:
        reply = await combine_one_input(agent, "SELECT big - 1, day, repeated FROM a", "SELECT * FROM t", "default")
    assert reply.splitlines()[1] == "18446744073709551614,0000-00-00,2024-11-03 01:30:00"
    assert "day stays text" in reply and "repeated stays text" in reply


async def test_duckdb_types_survive_the_copy(serve_shop):
    input_sql = f"SELECT {2**127 - 1}::HUGEINT AS h, uuid() AS u, [{{'x': 1.10}}] AS s, INTERVAL 14 MONTH AS i"
    async with serve_shop() as agent:
        reply = await combine_one_input(agent, "SELECT h, typeof(u), s[1].x, i FROM a", input_sql, "files")
    assert reply.splitlines()[1] == f"{2**127 - 1},UUID,1.10,1 year 2 months"


async def test_notes_report_a_limit_and_a_renamed_column(serve_shop):
    async with serve_shop() as agent:
        reply = await combine_one_input(agent, "FROM a", "SELECT id, total AS id FROM orders ORDER BY 1 LIMIT 2")
    assert "note: input a: its LIMIT 2 may have left out rows" in reply
    assert f"note: input a: a further column named id is {reply.splitlines()[0].split(',')[1]}" in reply


@pytest.mark.parametrize(
    ("database", "input_sql"),
    [
        ("shop", "SELECT 1 / (200000 - generate_series(1, 200001)) AS n"),
        ("files", "SELECT CASE WHEN i < 3000000 THEN i ELSE error('late') END AS n FROM range(3000001) t(i)"),
    ],
)
async def test_input_that_fails_after_many_rows_fails_the_call(serve_shop, database, input_sql):
    async with serve_shop() as agent:
        inputs = [ORDERS, {"name": "a", "database": database, "sql": input_sql}]
        error = await agent.call_for_error("combine", sql="SELECT count(*) FROM a", inputs=inputs)
    assert error.startswith("Input a: ")


@pytest.mark.parametrize("scope", ["settings", "shop_settings"])
async def test_timeout_of_the_database_stops_its_input(serve_shop, shop, list_scratch_directories, scope):
    async with serve_shop(**{scope: "timeout = 2"}) as agent:
        error = await agent.call_for_error("combine", sql="FROM o", inputs=[ORDERS | {"sql": ENDLESS_SQL}])
        await async_wait_until(lambda: shop.count_running_statements("100000000") == 0)
    assert error.startswith("Input o: Timed out after 2 s") and "Trino" in error
    assert list_scratch_directories() == []


@pytest.mark.parametrize(
    ("database", "input_sql"), [("shop", ENDLESS_SQL), ("files", "SELECT md5(i::VARCHAR) FROM range(100000000) t(i)")]
)
async def test_inputs_past_the_size_limit_point_to_trino(
    serve_shop, monkeypatch, list_scratch_directories, database, input_sql
):
    monkeypatch.setattr(scratch_database, "MAX_SCRATCH_BYTES", 2_000_000)
    async with serve_shop() as agent:
        inputs = [{"name": "a", "database": database, "sql": input_sql}]
        error = await agent.call_for_error("combine", sql="FROM a", inputs=inputs)
        assert (await agent.call("combine", sql=TOTALS_SQL, inputs=[ORDERS])).startswith(TOTALS)
    assert "more than 0.002 GB" in error and "Trino" in error
    assert list_scratch_directories() == []


async def test_audit_log_has_a_record_for_each_input(serve_shop, tmp_path):
    async with serve_shop('audit_log = "audit.jsonl"') as agent:
        await agent.call("combine", sql=TOTALS_SQL, inputs=[ORDERS])
    records = {record["database"]: record for record in read_json_lines(tmp_path / "audit.jsonl")}
    assert {(record["tool"], record["outcome"]) for record in records.values()} == {("combine", "ok")}
    assert (records["shop"]["sql"], records["shop"]["rows"]) == (ORDERS["sql"], 3)
    assert "regions" in records["files"]["sql"]
    assert (records[None]["sql"], records[None]["rows"]) == (TOTALS_SQL, 2)


async def test_export_and_charts_accept_the_result(serve_shop, tmp_path):
    async with serve_shop('export_dir = "out"') as agent:
        await agent.call("export", sql=TOTALS_SQL, inputs=[ORDERS], file="totals.csv")
        await agent.call("export", sql="SELECT id FROM orders", database="shop", inputs=[], file="ids.csv")
        result = await agent.call_for_result("combine", sql=TOTALS_SQL, inputs=[ORDERS], chart="bar")
    assert (tmp_path / "out" / "totals.csv").read_text().strip() == TOTALS
    assert (tmp_path / "out" / "ids.csv").read_text().split() == ["id", "1", "2", "3"]
    assert result.content[1].mime_type == "image/png"


async def test_export_refuses_data_of_a_database_that_has_no_export_dir(serve_shop, tmp_path):
    async with serve_shop(shop_settings='export_dir = "out"') as agent:
        error = await agent.call_for_error("export", sql=TOTALS_SQL, inputs=[ORDERS], file="totals.csv")
        await agent.call("combine", sql=TOTALS_SQL, inputs=[ORDERS], chart="bar")
    assert "files is not offered here" in error
    assert not list(tmp_path.glob("out/*"))
