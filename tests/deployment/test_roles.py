"""What a role narrows, and what one role can learn of another."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing

import pytest

from dbmcp.caller import Caller
from dbmcp.errors import PolicyError
from dbmcp.model.pseudonyms import MASK_KEY
from dbmcp.service import prompts, resources
from dbmcp.service.completion import list_completions
from dbmcp.service.service import Service
from support import open_temporary_database
from support.callers import OAUTH_SETTINGS, CallerClient
from support.client import serve

SCRIPTS_BY_DATABASE = {
    "shop": """
        CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT, risk_tier TEXT);
        INSERT INTO users VALUES (1, 'ann@example.com', 'watchlist'), (2, 'bob@example.com', 'watchlist'),
            (3, 'cy@example.com', 'trusted'), (4, 'di@example.com', 'trusted')""",
    "people": "CREATE TABLE salaries (id INTEGER PRIMARY KEY, amount INT); INSERT INTO salaries VALUES (1, 90210)",
}
CONFIG = """
    allow_writes = true
    export_dir = "exports"
    memory = "memory.md"
    audit_log = "audit.jsonl"
    {settings}
    [databases.shop]
    url = "shop.db"
    [databases.people]
    url = "people.db"
    description = "The payroll"
    [queries.list_tiers]
    database = "shop"
    sql = "SELECT risk_tier FROM users"
    [queries.sum_salaries]
    database = "people"
    sql = "SELECT sum(amount) FROM salaries"
    [roles.owner]
    token = "owner-token"
    [roles.analyst]
    token = "analyst-token"
    {analyst}
"""


@pytest.fixture
def load_roles_config(tmp_path, load_config_text):
    for name, script in SCRIPTS_BY_DATABASE.items():
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.executescript(script)
    return lambda analyst="", settings="": load_config_text(CONFIG.format(analyst=analyst, settings=settings))


async def test_role_learns_nothing_of_another_database(load_roles_config):
    async with Service(load_roles_config('databases = ["shop"]', 'hide = ["salaries.amount"]')) as service:
        analyst = CallerClient(service, "analyst")
        texts = [
            str([(listing.description, listing.input_schema) for listing in analyst.service.list_tools()]),
            str(analyst.list_tool_names()),
            str(resources.list_resources(analyst.service)),
            await resources.read_resource(analyst.service, "schema"),
            await prompts.build_prompt_text(analyst.service, "explore", {}),
            str(await list_completions(analyst.service, "database", "", {})),
            str(await list_completions(analyst.service, "table", "", {"database": "people"})),
            await analyst.call_for_error("unknown_tool"),
        ]
        assert [text for text in texts if any(word in text for word in ("people", "payroll", "salaries"))] == []


async def test_error_help_suggests_only_databases_of_role(load_roles_config):
    async with Service(load_roles_config('databases = ["shop"]')) as service:
        arguments = {"database": "shop", "sql": "SELECT * FROM salaries"}
        assert "people" in await CallerClient(service, "owner").call_for_error("query", **arguments)
        assert "people" not in await CallerClient(service, "analyst").call_for_error("query", **arguments)


async def test_only_database_of_role_may_be_named_or_omitted(load_roles_config):
    async with Service(load_roles_config('databases = ["SHOP"]')) as service:
        analyst = CallerClient(service, "analyst")
        assert await analyst.query_value("SELECT count(*) FROM users") == "4"
        assert await analyst.query_value("SELECT count(*) FROM users", database="shop") == "4"
        for name in ("people", "nonexistent"):
            error = await analyst.call_for_error("query", sql="SELECT 1", database=name)
            assert error == f"database: {name} is not offered here. Choose from: shop."


async def test_hide_and_mask_apply_after_another_role_filled_the_caches(load_roles_config):
    async with Service(load_roles_config('hide = ["users.risk_tier"]\nmask = ["users.email"]')) as service:
        calls = [
            ("schema", {}),
            ("schema", {"tables": ["users"]}),
            ("schema", {"search": "watchlist users"}),
            ("profile", {"table": "users"}),
            ("query", {"sql": "SELECT * FROM users"}),
            ("query", {"sql": "SELECT risk FROM users"}),
        ]
        owner_text, analyst_text = [
            str([await client.call_for_reply_or_error(tool, database="shop", **values) for tool, values in calls])
            for client in (CallerClient(service, "owner"), CallerClient(service, "analyst"))
        ]
        for marker in ("risk_tier", "trusted", "ann@"):
            assert marker in owner_text
            assert marker not in analyst_text


@pytest.mark.parametrize(
    ("sql", "is_listed"),
    [
        ("SELECT risk_tier FROM users", False),
        ("SELECT u.id FROM users u JOIN orders o USING (id) WHERE u.risk_tier = 'x'", False),
        ("SELECT count(*) FROM main.Secrets", False),
        ("SELECT * FROM users", True),
        ("SELECT id AS risk_tier FROM users ORDER BY risk_tier", True),
        ("SELECT o.risk_tier FROM users u JOIN orders o USING (id)", True),
    ],
)
async def test_saved_query_that_names_hidden_object_is_not_listed(load_roles_config, sql, is_listed):
    config = load_roles_config(
        f'hide = ["users.risk_tier", "secret*"]\n[queries.report]\ndatabase = "shop"\nsql = "{sql}"'
    )
    async with Service(config) as service:
        assert "report" in CallerClient(service, "owner").list_tool_names()
        assert ("report" in CallerClient(service, "analyst").list_tool_names()) is is_listed


async def test_saved_query_error_does_not_name_hidden_column(load_roles_config):
    sql = "SELECT risk_tier FROM users JOIN sqlite_schema ON 1"  # only the catalog shows which table has the column
    config = load_roles_config(f'hide = ["users.risk_tier"]\n[queries.report]\ndatabase = "shop"\nsql = "{sql}"')
    async with Service(config) as service:
        assert "trusted" in await CallerClient(service, "owner").call("report")
        error = await CallerClient(service, "analyst").call_for_error("report")
        assert error.startswith("Refused: report uses something that this caller may not.")


async def test_misspelt_pattern_disables_only_its_role(load_roles_config, caplog):
    async with Service(load_roles_config('hide = ["users.risk_teir"]')) as service:
        error = await CallerClient(service, "analyst").call_for_error("query", database="shop", sql="SELECT 1")
        assert "disabled" in error and "risk_teir" not in error
        assert "roles.analyst" in caplog.text and "risk_teir" in caplog.text
        assert await CallerClient(service, "owner").query_value("SELECT 1", database="shop") == "1"


async def test_role_removes_tools(load_roles_config):
    role = 'allow_writes = false\nexport_dir = false\nmemory = ""\nqueries = ["list_tiers"]'
    async with Service(load_roles_config(role)) as service:
        analyst = CallerClient(service, "analyst")
        removed_names = set(CallerClient(service, "owner").list_tool_names()) - set(analyst.list_tool_names())
        assert removed_names == {"execute", "export", "remember", "sum_salaries"}
        for name in removed_names:
            assert (await analyst.call_for_error(name)).startswith(f"No tool {name}.")


async def test_omitted_saved_query_does_not_restore_builtin_tool(load_roles_config):
    config = load_roles_config('queries = []\n[queries.query]\ndatabase = "shop"\nsql = "SELECT 1"')
    async with Service(config) as service:
        assert "query" not in CallerClient(service, "analyst").list_tool_names()


async def test_role_lowers_limits(load_roles_config):
    async with Service(load_roles_config("max_rows = 2\nmax_affected_rows = 1")) as service:
        analyst = CallerClient(service, "analyst")
        assert await analyst.query_value("SELECT id FROM users ORDER BY id", database="shop") == "1\n2"
        error = await analyst.call_for_error("execute", database="shop", sql="DELETE FROM users WHERE id < 3")
        assert "max_affected_rows is 1" in error


async def test_roles_have_separate_export_directories(load_roles_config, tmp_path):
    async with Service(load_roles_config()) as service:
        owner, analyst = CallerClient(service, "owner"), CallerClient(service, "analyst")
        await owner.call("export", database="shop", sql="SELECT 1 AS n", file="a.csv")
        await analyst.call("export", database="shop", sql="SELECT 2 AS n", file="a.csv")
        errors = {
            await analyst.call_for_error("export", database="shop", sql="SELECT 3", file=f"../owner/{name}.csv")
            for name in ("a", "missing")
        }
        assert len(errors) == 1
    for role, value in (("owner", "1"), ("analyst", "2")):
        assert (tmp_path / "exports" / role / "a.csv").read_text().split()[-1] == value


async def test_memory_entry_is_served_only_to_its_role(load_roles_config, tmp_path):
    (tmp_path / "memory.md").write_text("## users\nWritten by the administrator.\n")
    async with Service(load_roles_config(settings='notes = "."')) as service:
        clients = {role: CallerClient(service, role) for role in ("owner", "analyst", None)}
        for role, client in clients.items():
            for note in (f"Secret of {role}. " + "Long text. " * 170 + f"End of {role}.", "Known to all."):
                reply = await client.call("remember", database="shop", about="users", note=note)
                assert reply.startswith("Remembered")
            await client.call("remember", database="shop", about=f"term of {role}", note="A term.", sql="SELECT 1")
        for role, client in clients.items():
            text = await client.call("schema", database="shop", tables=["users"])
            text += await client.call("schema", database="shop", search="term")
            assert set(re.findall(r"(?:Secret|End|term) of (\w+)", text)) == {str(role)}
            assert "Written by the administrator" in text
    assert 'by "analyst" as analyst for shop: Known to all.' in (tmp_path / "memory.md").read_text()


async def test_audit_log_names_caller_and_role(load_roles_config, tmp_path):
    async with Service(load_roles_config(settings=OAUTH_SETTINGS)) as service:
        await CallerClient(service, "analyst", "ann", email="ann@example.com").call("list_tiers")
        await CallerClient(service, "owner").call("execute", database="shop", sql="DELETE FROM users WHERE id = 1")
        await CallerClient(service, None).call("list_tiers")
    text = (tmp_path / "audit.jsonl").read_text()
    records = [json.loads(line) for line in text.splitlines()]
    assert [{key: record[key] for key in ("caller", "role") if key in record} for record in records] == [
        {"caller": "ann", "role": "analyst"},
        {"role": "owner"},
        {"role": "owner"},
        {},
    ]
    assert "example.com" not in text


async def test_local_user_has_no_role(load_roles_config):
    async with serve(load_roles_config('databases = ["shop"]')) as agent:
        assert "90210" in await agent.call("sum_salaries")


@pytest.mark.parametrize("caller", [Caller("ann", None, {"sub": "ann"}), Caller(role="unknown")])
async def test_caller_without_defined_role_is_refused(load_roles_config, caller):
    async with Service(load_roles_config()) as service:
        with pytest.raises(PolicyError, match="no role"):
            service.get_service_for_caller(caller)


async def test_role_cannot_read_sql_of_another_role(db, load_config_text):
    config = load_config_text(
        f"""pool_size = 1
        [databases.shop]
        url = "{db.url}"
        [roles.owner]
        token = "owner-token"
        mask = ["users.email"]
        [roles.analyst]
        token = "analyst-token" """
    )
    db.run("CREATE TABLE users (id INT, email VARCHAR(20))", "INSERT INTO users VALUES (1, 'a')")
    statements = [
        "SELECT sql FROM sqlite_stmt",
        "SELECT sql FROM main.'sqlite_stmt'",
        "SELECT sql FROM [SQLite_Stmt]",
        "SHOW WARNINGS",
        "SHOW ERRORS",
        "SELECT @dbmcp_secret",
        "SELECT sql_text FROM performance_schema.events_statements_history",
        "SELECT query FROM system.runtime.queries",
    ]
    async with Service(config) as service:
        owner, analyst = CallerClient(service, "owner"), CallerClient(service, "analyst")
        await analyst.call("query", sql="SELECT * FROM users")
        for sql in statements:
            await owner.call_for_reply_or_error("query", sql="SELECT email, CAST('marker' AS DECIMAL) FROM users")
            reply = await analyst.call_for_reply_or_error("query", sql=sql)
            assert "marker" not in reply and MASK_KEY not in reply, sql


async def test_slow_queries_of_one_role_do_not_block_another(db, load_config_text):
    db.run("CREATE TABLE numbers (n INT)")
    db.insert("numbers", [(number,) for number in range(500)])
    slow_sql = "SELECT sum(a.n * 1.0 * b.n % (c.n + d.n + 1)) FROM numbers a, numbers b, numbers c, numbers d"
    config = load_config_text(
        f"""pool_size = 2
        timeout = 120
        [databases.shop]
        url = "{db.url}"
        [roles.batch]
        token = "batch-token"
        [roles.analyst]
        token = "analyst-token"
        timeout = 30
        mask = ["numbers.n"]"""
    )
    async with Service(config) as service, asyncio.TaskGroup() as group:
        batch = CallerClient(service, "batch")
        await batch.call("query", sql="SELECT sum(n) FROM numbers")
        slow_tasks = [group.create_task(batch.call("query", sql=slow_sql)) for _ in range(6)]
        for _ in range(5):
            assert await CallerClient(service, "analyst").query_value("SELECT count(*) FROM numbers") == "500"
        assert not any(task.done() for task in slow_tasks)
        group.cancel()


@pytest.mark.parametrize("restriction", ['databases = ["shop"]', 'urls.people = "{url}"'])
async def test_role_cannot_name_restricted_database_through_shared_login(mysql_db, load_config_text, restriction):
    mysql_db.run("CREATE TABLE orders (id INT)")
    with open_temporary_database(mysql_db.engine) as people:
        people.run("CREATE TABLE salaries (amount INT)", "INSERT INTO salaries VALUES (90210)")
        config = load_config_text(
            f"""databases.shop.url = "{mysql_db.url}"
            databases.people.url = "{people.url}"
            roles.owner.token = "owner-token"
            roles.analyst = {{ token = "analyst-token", {restriction.format(url=people.url)} }}"""
        )
        async with Service(config) as service:
            owner, analyst = CallerClient(service, "owner"), CallerClient(service, "analyst")
            assert await analyst.query_value("SELECT count(*) FROM orders", database="shop") == "0"
            for sql, marker in (
                (f"SELECT * FROM {people.name}.salaries", "90210"),
                ("SHOW DATABASES", people.name),
                (f"SHOW TABLES FROM {people.name}", "salaries"),
                ("SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'sal%'", "salaries"),
            ):
                assert marker in await owner.call("query", database="shop", sql=sql)
                assert marker not in await analyst.call_for_error("query", database="shop", sql=sql)


@pytest.mark.parametrize(
    "config_template",
    [
        """databases.shop.url = "{url}"
        roles.analyst = {{ token = "analyst-token", schemas = ["sales"] }}""",
        """databases.shop = {{ url = "{url}", schemas = ["sales"] }}
        roles.analyst = {{ token = "analyst-token", schemas = ["sales"] }}""",
        """databases.shop = {{ url = "{url}", schemas = ["sales"] }}
        databases.people = {{ url = "{url}", schemas = ["people"] }}
        roles.analyst = {{ token = "analyst-token", databases = ["shop"] }}""",
    ],
    ids=["schemas_of_role", "same_schemas_as_database", "two_databases_with_one_url"],
)
async def test_role_reads_only_its_schemas(postgres_db, load_config_text, config_template):
    postgres_db.run(
        "CREATE SCHEMA sales; CREATE SCHEMA people",
        "CREATE TABLE people.salaries (id INT PRIMARY KEY, amount INT); INSERT INTO people.salaries VALUES (1, 90210)",
        "CREATE TABLE sales.orders (id INT, seller_id INT REFERENCES people.salaries)",
        "CREATE VIEW sales.headcount AS SELECT count(*) AS n FROM people.salaries",
    )
    settings = "allow_writes = true\nallow_ddl = true\nroles.owner.token = 'owner-token'\n"
    async with Service(load_config_text(settings + config_template.format(url=postgres_db.url))) as service:
        owner, analyst = CallerClient(service, "owner"), CallerClient(service, "analyst")
        database_argument = {"database": "shop"} if service.has_multiple_databases else {}
        assert await owner.query_value("SELECT amount FROM people.salaries", **database_argument) == "90210"
        assert await analyst.query_value("SELECT n FROM sales.headcount") == "1"
        assert "salaries" not in await analyst.call("schema", tables=["orders", "headcount"])
        for tool, sql in (
            ("query", "SELECT amount FROM people.salaries"),
            ("query", "SELECT tablename FROM pg_tables"),
            ("execute", "UPDATE people.salaries SET amount = 0 WHERE id = 1"),
            ("execute", "ALTER TABLE people.salaries SET SCHEMA sales"),
        ):
            assert (await analyst.call_for_error(tool, sql=sql)).startswith("Refused"), sql
