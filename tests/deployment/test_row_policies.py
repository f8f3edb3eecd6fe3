"""A role's own login, and PostgreSQL's row policies on `request.jwt.claims`."""

import csv
import gc
import json
import weakref
from urllib.parse import urlsplit

import pytest

from dbmcp.service.service import MAX_PERSONAL_SERVICES, Service
from support import open_temporary_database
from support.callers import OAUTH_SETTINGS, CallerClient
from support.local_postgres import LocalPostgres
from support.pgbouncer import run_pgbouncer

CLAIMS_SQL = "SELECT coalesce(nullif(current_setting('request.jwt.claims', true), ''), 'none') AS claims"
BOB_CLAIMS = """'{"sub": "bob"}'"""
SCHEMA_SQL = """
    CREATE TABLE tickets (id INT PRIMARY KEY, owner TEXT, topic TEXT, opened_on DATE);
    INSERT INTO tickets SELECT n, owner, topic || n % 3, DATE '2026-01-01' + n % 60
    FROM generate_series(1, 600) n JOIN (VALUES (0, 'ann', 'apricot'), (1, 'bob', 'bilberry')) v (i, owner, topic)
        ON n % 2 = i;
    CREATE TABLE secrets (id INT);
    CREATE FUNCTION get_subject() RETURNS TEXT STABLE LANGUAGE sql
        AS $$ SELECT nullif(current_setting('request.jwt.claims', true), '')::json ->> 'sub' $$;
    CREATE FUNCTION log_in(claims TEXT) RETURNS TEXT STABLE LANGUAGE sql
        AS $$ SELECT set_config('request.jwt.claims', claims, true) $$;
    CREATE FUNCTION "Switch user"(claims TEXT) RETURNS TEXT LANGUAGE plpgsql AS $$ BEGIN RETURN LOG_IN(claims); END $$;
    CREATE FUNCTION run_sql(sql TEXT) RETURNS INT LANGUAGE plpgsql AS $$ BEGIN EXECUTE sql; RETURN 1; END $$;
    CREATE FUNCTION become_bob() RETURNS INT LANGUAGE plpgsql
        AS $$ BEGIN SET LOCAL "request.jwt.claims" = '{"sub": "bob"}'; RETURN 1; END $$;
    ALTER TABLE tickets ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_rows ON tickets USING (owner = get_subject());
"""


@pytest.fixture(scope="module")
def shop():
    with open_temporary_database("postgres") as db:
        login = f"{db.name}_analyst"
        db.run(SCHEMA_SQL, f"CREATE ROLE {login} LOGIN PASSWORD 'pw'; GRANT ALL ON tickets TO {login}")
        db.analyze()
        url = urlsplit(db.url)
        db.analyst_url = url._replace(netloc=f"{login}:pw@{url.netloc.rpartition('@')[2]}").geturl()
        yield db
        db.run(f"DROP OWNED BY {login}; DROP ROLE {login}")


@pytest.fixture
def create_service(shop, load_config_text):
    def create(settings="", url=shop.url):
        return Service(
            load_config_text(
                f"""{OAUTH_SETTINGS}
                pool_size = 1
                allow_writes = true
                export_dir = "exports"
                memory = "memory.md"
                {settings}
                [databases.shop]
                url = "{url}"
                [roles.owner]
                token = "owner-token"
                [roles.analyst]
                claims = {{ groups = "analysts" }}
                urls.shop = "{shop.analyst_url}" """
            )
        )

    return create


async def test_two_people_in_one_role_see_only_their_own_rows(create_service):
    calls = [
        ("schema", {}),
        ("schema", {"tables": ["tickets"]}),
        ("schema", {"search": "tickets"}),
        ("query", {"sql": "SELECT DISTINCT topic FROM tickets"}),
        ("query", {"sql": "SELECT id FROM tickets WHERE topic = 'other'"}),
        ("query", {"sql": "SELECT most_common_vals FROM pg_stats WHERE tablename = 'tickets'"}),
        ("query", {"sql": "SELECT query FROM pg_stat_activity"}),
        ("profile", {"table": "tickets"}),
        ("trend", {"table": "tickets", "by": "topic"}),
        ("compare", {"table": "tickets", "where": "id < 100", "against_where": "id >= 100"}),
        ("explain", {"sql": "SELECT * FROM tickets WHERE topic = 'other'", "analyze": True}),
        ("health", {}),
        ("execute", {"sql": "UPDATE tickets SET id = -id WHERE id < 5 RETURNING topic", "dry_run": True}),
        ("export", {"sql": "SELECT * FROM tickets", "file": "tickets.csv"}),
    ]
    async with create_service() as service:
        await CallerClient(service, "owner").call("schema")
        for name, own_marker, other_marker in (("ann", "apricot", "bilberry"), ("bob", "bilberry", "apricot")):
            client = CallerClient(service, "analyst", name)
            replies = {index: await client.call(tool, **arguments) for index, (tool, arguments) in enumerate(calls)}
            assert [calls[index] for index, reply in replies.items() if other_marker in reply] == []
            tools_with_marker = {calls[index][0] for index, reply in replies.items() if own_marker in reply}
            assert tools_with_marker >= {"schema", "query", "profile", "trend", "execute", "export"}


async def test_memory_entry_is_served_only_to_its_person(create_service, tmp_path):
    async with create_service() as service:
        await CallerClient(service, "analyst", "ann").call("remember", about="tickets", note="Mostly quince.")
        for name in ("ann", "bob", None):
            reply = await CallerClient(service, "analyst", name, exp=2).call("schema", tables=["tickets"])
            assert ("quince" in reply) == (name == "ann")
    assert 'by "ann" as analyst.ann.' in (tmp_path / "memory.md").read_text()


async def test_role_has_its_own_login_and_accepts_patterns_that_it_cannot_see(create_service, shop):
    async with create_service('hide = ["secrets"]') as service:
        assert (
            await CallerClient(service, "analyst", "ann").query_value("SELECT current_user") == f"{shop.name}_analyst"
        )
        assert await CallerClient(service, "owner").query_value("SELECT count(*) FROM tickets") == "600"


@pytest.mark.parametrize("table_grant", ["REFERENCES", "SELECT (id)"])
async def test_own_login_does_not_lift_hide_and_mask_from_views(shop, create_service, tmp_path, table_grant):
    login = f"{shop.name}_analyst"
    shop.run(
        """CREATE TABLE users (id INT, tax_code TEXT, email TEXT);
        INSERT INTO users VALUES (1, 'T-1234', 'ann@example.com');
        CREATE VIEW inner_report AS SELECT id, tax_code AS code, email AS address FROM users;
        CREATE VIEW "user report" AS SELECT id, code, address FROM inner_report""",
        f'GRANT SELECT ON "user report" TO {login}; GRANT {table_grant} ON users TO {login}',
    )
    (tmp_path / "notes.md").write_text(
        "## report\nOne row a user.\n\nDo not show tax_code.\n\nNor the secrets table.\n"
    )
    settings = 'hide = ["users.tax_code", "secrets"]\nmask = ["users.email"]\nnotes = "notes.md"'
    try:
        async with create_service(settings) as service:
            analyst = CallerClient(service, "analyst", "ann")
            text = await analyst.call("query", sql='SELECT * FROM "user report"')
            assert text.startswith("id,address\n1,m_")
            text += await analyst.call("schema") + await analyst.call("schema", search="report")
            text += await analyst.call_for_error("query", sql="SELECT * FROM inner_reprot")
            assert "One row a user" in text
            assert [word for word in ("T-1234", "ann@", "tax_code", "secrets", "inner_report") if word in text] == []
            if table_grant != "REFERENCES":
                assert await analyst.query_value("SELECT id FROM users") == "1"
    finally:
        shop.run("DROP TABLE users CASCADE")


async def test_claims_arrive_unchanged_and_do_not_stay_on_the_connection(create_service):
    async with create_service() as service:
        client = CallerClient(service, "owner", "o'neil", note='\'); SET x = $1 \\ "周" \U0001f600', exp=1)
        [[claims_json]] = csv.reader([await client.query_value(CLAIMS_SQL)])
        assert json.loads(claims_json) == client.caller.claims
        assert await CallerClient(service, "owner").query_value(CLAIMS_SQL) == "none"
        await client.call("execute", sql="UPDATE secrets SET id = 1 WHERE id = 0")
        await client.call_for_error("query", sql="SELECT 1 / 0")
        assert await CallerClient(service, "owner").query_value(CLAIMS_SQL) == "none"


async def test_claims_work_through_pgbouncer(create_service):
    with LocalPostgres() as server, run_pgbouncer(server, "postgres", pool_size=1) as url:
        async with create_service(url=url) as service:
            for name in ("ann", None, "bob", None):
                assert (name or "none") in await CallerClient(service, "owner", name).query_value(CLAIMS_SQL)


@pytest.mark.parametrize("name", ["ann", None])
async def test_caller_cannot_set_claims(create_service, name):
    set_claims = f"('request.jwt.claims', {BOB_CLAIMS}, true)"
    calls = [
        ("query", f"SELECT set_config{set_claims}"),
        ("query", f'SELECT * FROM pg_catalog."set_config" /**/ {set_claims}'),
        ("query", f"EXPLAIN ANALYZE SELECT SET_CONFIG{set_claims}"),
        ("query", f"SELECT query_to_xml($$SELECT set_config{set_claims}$$, true, true, '')"),
        ("query", f"SELECT log_in({BOB_CLAIMS})"),
        ("query", f"SELECT ({BOB_CLAIMS}::text).log_in"),
        ("query", f'SELECT public."Switch user"({BOB_CLAIMS})'),
        ("query", "SELECT run_sql('SELECT 1')"),
        ("query", "SELECT become_bob()"),
        ("execute", f"SET LOCAL request.jwt.claims = {BOB_CLAIMS}"),
        ("execute", f"UPDATE tickets SET topic = set_config{set_claims} WHERE id = 2"),
        ("execute", f"UPDATE pg_settings SET setting = {BOB_CLAIMS} WHERE name = 'request.jwt.claims'"),
        ("execute", f"CREATE VIEW v AS SELECT set_config{set_claims}"),
    ]
    async with create_service('allow_ddl = true\nallow_functions = ["set_config", "query_to_xml"]') as service:
        client = CallerClient(service, "analyst", name)
        for tool, sql in calls:
            assert (await client.call_for_error(tool, sql=sql)).startswith("Refused: "), sql
        assert await client.query_value("SELECT coalesce(get_subject(), 'none')") == (name or "none")
        assert "bob" in await CallerClient(service, None).query_value(f"SELECT set_config{set_claims}")


async def test_role_sees_sessions_but_not_their_sql(create_service, shop):
    sql = "SELECT count(*) > 1, count(*) FILTER (WHERE query LIKE '%mar' || 'ker%') FROM pg_stat_activity"
    with shop.connect() as connection:
        connection.execute("SELECT 'marker'")
        async with create_service() as service:
            assert await CallerClient(service, None).query_value(sql) == "t,1"
            assert await CallerClient(service, "owner").query_value(sql) == "t,0"


async def test_refreshed_token_keeps_its_caches_and_changed_claims_do_not(create_service):
    async with create_service() as service:
        ann_service = CallerClient(service, "analyst", "ann", tenant=1, exp=1).service
        assert CallerClient(service, "analyst", "ann", tenant=1, exp=2).service is ann_service
        assert CallerClient(service, "analyst", "ann", tenant=2, exp=1).service is not ann_service


async def test_least_recently_used_caller_is_freed_with_its_caches(create_service):
    async with create_service() as service:
        ann = CallerClient(service, "analyst", "ann")
        await ann.call("schema", search="tickets")
        await ann.call("profile", table="tickets")
        await ann.call("query", sql="SELECT * FROM tickets a JOIN tickets b USING (id) WHERE a.topic = 'x'")
        database_reference = weakref.ref(ann.service.databases["shop"])
        for number in range(MAX_PERSONAL_SERVICES):
            assert CallerClient(service, "analyst", f"user{number}").service.databases
        gc.collect()
        assert database_reference() is None
