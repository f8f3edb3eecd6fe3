import json

import pytest

from dbmcp.errors import ConfigurationError
from support.client import serve, serve_over_stdio

RESERVED_NAMES = "json schema database _id model_config copy limit order from Name sql format title self end".split()


@pytest.fixture(scope="module")
def people_db(module_db):
    module_db.run("CREATE TABLE people (id INT, name VARCHAR(40), born DATE, height DECIMAL(4, 2), active BOOLEAN)")
    rows = [(1, "Ann", "1990-01-02", 1.6, True), (2, "50% O'Neil\\", "2001-05-06", 1.8, False)]
    module_db.insert("people", [*rows, (3, "Ann", "2010-01-01", 1.2, True)])
    return module_db


@pytest.fixture
def serve_saved_query(people_db, load_config_text):
    def start_server(sql, params="", settings=""):
        query = f'[queries.saved]\ndescription = "Mine"\nsql = {json.dumps(sql)}\n{params}'
        return serve(load_config_text(f'[databases.main]\nurl = "{people_db.url}"\n{settings}\n{query}'))

    return start_server


async def test_saved_query_is_read_only_tool_with_flat_schema(serve_saved_query):
    params = 'params.name = { description = "Whose" }\nparams.n = { type = "integer", default = 1 }'
    async with serve_saved_query("SELECT id FROM people WHERE name = :name ORDER BY id LIMIT :n", params) as agent:
        (tool,) = [tool for tool in (await agent.client.list_tools()).tools if tool.name == "saved"]
        assert (tool.description, tool.annotations.read_only_hint) == ("Mine", True)
        assert tool.input_schema == {
            "type": "object",
            "properties": {"name": {"type": "string", "description": "Whose"}, "n": {"type": "integer", "default": 1}},
            "required": ["name"],
        }
        assert await agent.call("saved", name="Ann") == "id\n1\n\n1 row"
        assert await agent.call("saved", name="Ann", n=5) == "id\n1\n3\n\n2 rows"
        assert await agent.call_for_error("saved") == "name: is required. saved takes name, n."
        assert "n: Input should be a valid integer" in await agent.call_for_error("saved", name="Ann", n="1; SELECT 2")
        assert "n: Input should be less than" in await agent.call_for_error("saved", name="Ann", n=2**70)
        assert "name: cannot hold" in await agent.call_for_error("saved", name="a\0")
        assert "other: no such argument" in await agent.call_for_error("saved", name="Ann", other=1)


async def test_string_values_are_bound_as_parameters(serve_saved_query):
    async with serve_saved_query("SELECT count(*) AS n, :v AS v FROM people WHERE name = :v", "params.v = {}") as agent:
        assert await agent.call("saved", v="50% O'Neil\\") == "n,v\n1,50% O'Neil\\\n\n1 row"
        for text in ("x' OR 'a'='a", "\\' OR 1=1 #", ":v", "%s", "%(v)s", "$1", "?", "みかん😀"):
            assert (await agent.call("saved", v=text)).splitlines()[:2] == ["n,v", f"0,{text}"]


async def test_placeholder_syntax_in_literals_and_comments_is_ignored(serve_saved_query):
    sql = "SELECT ':x 12:30 %s ? $1' AS t, id % 2 AS r /* :y */ FROM people WHERE name LIKE '%Neil%' AND id = :id -- :z"
    async with serve_saved_query(sql, 'params.id = { type = "integer" }') as agent:
        assert await agent.call("saved", id=2) == "t,r\n:x 12:30 %s ? $1,0\n\n1 row"


async def test_each_parameter_type_compares_with_its_column(serve_saved_query, people_db):
    day = people_db.select_for_engine(trino="CAST(:day AS date)", default=":day")
    sql = f"SELECT id FROM people WHERE born > {day} AND height > :h AND active = :on AND id > :n ORDER BY id"
    params = """
        params.day = { type = "string" }
        params.h = { type = "number", default = 0 }
        params.on = { type = "boolean", default = false }
        params.n = { type = "integer", default = 0 }
    """
    async with serve_saved_query(sql, params) as agent:
        (tool,) = [tool for tool in (await agent.client.list_tools()).tools if tool.name == "saved"]
        assert tool.input_schema["properties"]["n"] == {"type": "integer", "default": 0}
        assert await agent.call("saved", day="2000-01-01") == "id\n2\n\n1 row"
        assert await agent.call("saved", day="1980-01-01", h=1.5, on=True) == "id\n1\n\n1 row"


async def test_date_parameter_is_normalized_and_bound_as_date(serve_saved_query, people_db):
    timestamp = people_db.select_for_engine(
        sqlite="datetime(born)", mysql="CAST(born AS datetime)", default="CAST(born AS timestamp)"
    )
    sql = f"SELECT id FROM people WHERE born = :day AND {timestamp} >= :since"
    params = """
        params.day = { type = "date", description = "Birthday" }
        params.since = { type = "date", default = 1990-01-02 }
    """
    async with serve_saved_query(sql, params) as agent:
        (tool,) = [tool for tool in (await agent.client.list_tools()).tools if tool.name == "saved"]
        assert tool.input_schema["properties"] == {
            "day": {"type": "string", "description": "Birthday (YYYY-MM-DD)"},
            "since": {"type": "string", "description": "YYYY-MM-DD", "default": "1990-01-02"},
        }
        for day in ("1990-01-02", "1990-1-2", " 1990/1/2", 19900102, "Jan 2, 1990", "1990-01-02T00:00:00.000Z"):
            assert await agent.call("saved", day=day, since="") == "id\n1\n\n1 row", day
        assert "0 rows" in await agent.call("saved", day="1990-1-2", since="9999-12-31")
        for day in ("01/02/1990", "1990-02-30", "1990-01", 1990, "1990-01-02 09:30", True):
            assert "Write YYYY-MM-DD. saved takes" in await agent.call_for_error("saved", day=day), day


@pytest.mark.engines("sqlite")
async def test_invalid_date_default_is_a_configuration_error(serve_saved_query):
    for default in ('"01/02/2018"', "2018-01-01T09:30:00", "1"):
        with pytest.raises(ConfigurationError, match=r"params\.day\.default.*Write YYYY-MM-DD"):
            serve_saved_query("SELECT :day", f'params.day = {{ type = "date", default = {default} }}')


@pytest.mark.engines("postgres")
async def test_casts_and_array_slices_are_not_placeholders(serve_saved_query):
    sql = "SELECT :d::date + 1 AS d, '7'::int + :n::int AS n, (ARRAY[1,2,3])[2:3] AS a"
    async with serve_saved_query(sql, 'params.d = {}\nparams.n = { type = "integer" }') as agent:
        assert await agent.call("saved", d="2026-02-28", n=1) == 'd,n,a\n2026-03-01,8,"{2,3}"\n\n1 row'


async def test_reserved_parameter_names_are_accepted(serve_saved_query):
    sql = "SELECT " + ", ".join(f":{name} AS c{number}" for number, name in enumerate(RESERVED_NAMES))
    other_database_toml = '[databases.other]\nurl = "other.db"'
    params = 'database = "main"\n' + "\n".join(f"params.{name} = {{}}" for name in RESERVED_NAMES)
    async with serve_saved_query(sql, params, other_database_toml) as agent:
        reply = await agent.call("saved", **{name: f"<{name}>" for name in RESERVED_NAMES})
        assert reply.splitlines()[1] == ",".join(f"<{name}>" for name in RESERVED_NAMES)


async def test_multiple_statements_share_parameters_and_obey_max_rows(serve_saved_query):
    sql = "SELECT name FROM people WHERE id = :id; SELECT id FROM people WHERE id >= :id ORDER BY id"
    async with serve_saved_query(sql, 'params.id = { type = "integer" }', "max_rows = 2") as agent:
        reply = await agent.call("saved", id=1)
        assert "name\nAnn\n" in reply
        assert "id\n1\n2\n\nfirst 2 rows; more exist" in reply


@pytest.mark.parametrize(
    ("sql", "settings"),
    [("DELETE FROM people WHERE id = 1", "allow_writes = true"), ("SELECT born FROM people", 'hide = ["people.born"]')],
)
async def test_saved_query_is_validated_by_guard(serve_saved_query, people_db, sql, settings):
    async with serve_saved_query(sql, settings=settings) as agent:
        assert (await agent.call_for_error("saved")).startswith("Refused:")
    assert people_db.fetch_rows("SELECT count(*) FROM people") == [(3,)]


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
async def test_mismatched_parameter_value_gets_note(serve_saved_query):
    sql = "SELECT id FROM people WHERE name = :name AND id > 0-:n"
    async with serve_saved_query(sql, 'params.name = {}\nparams.n = { type = "integer", default = -1 }') as agent:
        assert "note" not in await agent.call("saved", name="Ann")
        assert "note: no people row has name = ' Ann'" in await agent.call("saved", name=" Ann")


async def test_saved_query_replaces_the_built_in_tool_of_its_name(sqlite_db, tmp_path):
    sqlite_db.run("CREATE TABLE sale (id int)")
    queries = "".join(f'[queries.{name}]\nsql = "SELECT 7 AS saved"\n' for name in ("compare", "schema"))
    path = tmp_path / "dbmcp.toml"
    path.write_text(f"[databases.shop]\nurl = '{sqlite_db.url}'\n{queries}")
    async with serve_over_stdio("dbmcp", "serve", "--config", path) as agent:
        assert [tool.name for tool in (await agent.client.list_tools()).tools].count("compare") == 1
        assert (await agent.call("compare")).startswith("saved\n7")
        assert "sale" in await agent.read_resource("schema")
