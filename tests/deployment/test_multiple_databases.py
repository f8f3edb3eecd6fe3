import sqlite3
from contextlib import ExitStack, closing

import mcp_types as types
import pytest

from dbmcp.config.model import Config, DatabaseConfig
from dbmcp.config.settings import Settings, merge_settings
from support import find_free_port, open_temporary_database
from support.client import serve, serve_over_stdio

ENGINES = ("sqlite", "postgres", "mysql")


@pytest.fixture(scope="module")
def databases():
    with ExitStack() as stack:
        databases_by_engine = {engine: stack.enter_context(open_temporary_database(engine)) for engine in ENGINES}
        for engine, db in databases_by_engine.items():
            db.run(f"CREATE TABLE in_{engine} (id INT, pin INT)", f"INSERT INTO in_{engine} VALUES (1, 7), (2, 7)")
        yield databases_by_engine


@pytest.fixture
def config_text(databases):
    return f"""
        [databases.sqlite]
        url = "{databases["sqlite"].url}"
        max_rows = 1
        [databases.postgres]
        url = "{databases["postgres"].url}"
        description = "The orders"
        hide = ["in_postgres.pin"]
        [databases.mysql]
        url = "{databases["mysql"].url}"
        allow_writes = true
        [databases.down]
        url = "postgresql://u:hunter2@127.0.0.1:{find_free_port()}/a"
    """


async def test_other_databases_work_over_stdio_while_one_is_down(write_config_file, config_text):
    async with serve_over_stdio("dbmcp", "serve", "--config", write_config_file(config_text)) as agent:
        error = await agent.call_for_error("query", database="down", sql="SELECT 1")
        assert "127.0.0.1" in error and "hunter2" not in error
        for engine in ENGINES:
            assert await agent.query(f"SELECT sum(id) AS n FROM in_{engine}", database=engine) == "n\n3\n\n1 row"
        for invalid_arguments in ({}, {"database": "other"}):
            assert "Choose from: sqlite, postgres, mysql, down" in await agent.call_for_error(
                "query", sql="SELECT 1", **invalid_arguments
            )


async def test_database_connects_on_first_use(load_config_text, config_text, postgres_db, databases):
    session_count_sql = (
        f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{postgres_db.name}' AND pid <> pg_backend_pid()"
    )
    async with serve(
        load_config_text(config_text.replace(databases["postgres"].url, postgres_db.url).replace("hide", "#"))
    ) as agent:
        await agent.client.list_tools()
        await agent.client.list_resources()
        await agent.query("SELECT 1", database="mysql")
        assert postgres_db.fetch_rows(session_count_sql + " AND backend_type = 'client backend'") == [(0,)]
        await agent.query("SELECT 1", database="postgres")
        assert postgres_db.fetch_rows(session_count_sql) != [(0,)]


async def test_tools_are_shared_and_settings_are_per_database(load_config_text, config_text):
    async with serve(load_config_text(config_text)) as agent:
        choices = {
            tool.name: tool.input_schema["properties"].get("database")
            for tool in (await agent.client.list_tools()).tools
        }
        assert choices["query"]["enum"] == [*ENGINES, "down"]
        assert "postgres (PostgreSQL) The orders" in choices["query"]["description"]
        assert choices["execute"]["enum"] == ["mysql"]
        assert "not offered" in await agent.call_for_error(
            "execute", database="sqlite", sql="DELETE FROM in_sqlite WHERE id = 1"
        )
        assert "first 1 row; more exist" in await agent.query("SELECT pin FROM in_sqlite", database="sqlite")
        assert await agent.query("SELECT pin FROM in_mysql", database="mysql") == "pin\n7\n7\n\n2 rows"
        refusal = await agent.call_for_error("query", database="postgres", sql="SELECT pin FROM in_postgres")
        assert refusal.startswith("Refused:")


async def test_resources_cover_overview_database_and_table(load_config_text, config_text):
    async with serve(load_config_text(config_text)) as agent:
        uris = [resource.uri for resource in (await agent.client.list_resources()).resources]
        assert uris == ["schema", *(f"schema/{name}" for name in (*ENGINES, "down"))]
        overview = await agent.read_resource("schema")
        assert overview == await agent.call("schema")
        sections = dict(zip((*ENGINES, "down"), overview.split("## database ")[1:], strict=True))
        assert all(f"in_{engine}" in sections[engine] for engine in ENGINES)
        assert "127.0.0.1" in sections["down"] and "hunter2" not in overview
        assert "pin" in sections["mysql"] and "pin" not in sections["postgres"]
        for uri in ("schema/mysql", "schema/mysql/in_mysql"):
            assert "in_mysql" in (resource_text := await agent.read_resource(uri)) and "in_sqlite" not in resource_text
        assert "database: is required" in await agent.call_for_error("schema", tables=["in_mysql"])


async def test_search_across_databases_lists_only_matches(load_config_text, config_text):
    async with serve(load_config_text(config_text)) as agent:
        reply = await agent.call("schema", search="sqlite")
    assert "in_sqlite" in reply and "in_postgres" not in reply


async def test_overview_of_many_databases_lists_every_name_within_max_bytes(load_config_text, databases):
    config_text = "".join(f'[databases.copy{n}]\nurl = "{databases["sqlite"].url}"\n' for n in range(40))
    async with serve(load_config_text("max_bytes = 1000\n" + config_text)) as agent:
        overview = await agent.call("schema")
    assert len(overview.encode()) <= 1000
    assert all(f"copy{n}" in overview for n in range(40))


async def test_prompts_and_completion_take_database_argument_first(load_config_text, config_text):
    async with serve(load_config_text(config_text)) as agent:
        assert {prompt.arguments[0].name for prompt in (await agent.client.list_prompts()).prompts} == {"database"}
        assert "in_mysql" in await agent.get_prompt("analyze", database="mysql", table="in_mysql")
        assert "Findings: not read yet, so call health." in await agent.get_prompt("analyze")
        assert "query takes database, sql," in await agent.call_for_error("query", query="SELECT 1", database="mysql")

        async def get_completions(name, partial_value, **other_arguments):
            prompt = types.PromptReference(name="analyze")
            return (
                await agent.client.complete(prompt, {"name": name, "value": partial_value}, other_arguments)
            ).completion.values

        assert await get_completions("database", "po") == ["postgres"]
        assert await get_completions("table", "in", database="mysql") == ["in_mysql"]
        assert await get_completions("table", "", database="down") == []


async def test_shared_pattern_must_match_in_one_database_only(tmp_path):
    database_paths = []
    for name, columns in (("crm", "id, email, ssn"), ("stock", "id, email"), ("logs", "id")):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.execute(f"CREATE TABLE t ({columns})")
        database_paths.append((name, str(tmp_path / f"{name}.db")))

    def build_config(shared_settings, **database_settings):
        return Config(
            shared_settings,
            tuple(
                DatabaseConfig(name, path, merge_settings(shared_settings, Settings(**database_settings)))
                for name, path in database_paths
            ),
        )

    async with serve(build_config(Settings(hide=["*.*ssn*"], mask=["*.email"]))) as agent:
        assert (await agent.query("SELECT * FROM t", database="logs")).startswith("id\n")
        assert (await agent.query("SELECT * FROM t", database="crm")).startswith("id,email\n")
    async with serve(build_config(Settings(hide=["*.snn"]))) as agent:
        assert "in any database" in await agent.call_for_error("query", sql="SELECT 1", database="crm")
    async with serve(build_config(Settings(), hide=["*.ssn"])) as agent:
        assert "is disabled" in await agent.call_for_error("query", sql="SELECT 1", database="logs")
