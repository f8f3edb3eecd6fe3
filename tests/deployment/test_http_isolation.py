"""200 concurrent clients in three roles, through two replicas: no reply holds another role's marker."""

import asyncio
import itertools
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import httpx2

from dbmcp.service.prompts import PROMPTS
from dbmcp.tools import TOOLS
from support.authorization_server import AuthorizationServer
from support.http_server import (
    LEGACY_PROTOCOL_VERSION,
    MODERN_PROTOCOL_VERSION,
    HttpServer,
    build_auth_headers,
    build_request,
    create_http_client,
    parse_message,
    parse_reply_text,
)

CLIENT_COUNT = 200
REQUESTS_PER_CLIENT = 3
MAX_RETRY_COUNT = 10
AUDIENCE = "https://mcp.example.com/mcp"
# Each is a role's name, and is in its rows, table, database, saved query, notes and exports.
MARKERS = ("quokka", "narwhal", "pangolin")
# This role has a static token and a login of its own. The others share a login, and differ by their OAuth claims.
STATIC_ROLE = MARKERS[2]


class Probe(NamedTuple):
    """A request, and what its reply must be."""

    method: str
    params: dict
    shows_marker: bool = True
    is_error: bool = False


def build_tool_probe(tool, shows_marker=True, is_error=False, **arguments):
    return Probe("tools/call", {"name": tool, "arguments": arguments}, shows_marker, is_error)


def build_completion_probe(argument_name):
    params = {"ref": {"type": "ref/prompt", "name": "quality"}, "argument": {"name": argument_name, "value": ""}}
    return Probe("completion/complete", params | {"context": {"arguments": {"database": "shop"}}})


def list_probes(marker, client_index=0):
    """Return the requests of the role `marker`. None holds another role's marker, so a reply cannot echo one."""
    # One letter short, so that a suggestion would reveal the name.
    other_prefix = MARKERS[MARKERS.index(marker) - 1][:-1]
    shop = {"database": "shop"}
    labels_sql = "SELECT DISTINCT label FROM sales"
    inputs = [
        {"name": "a", "sql": labels_sql, **shop},
        {"name": "b", "sql": "SELECT label FROM notes", "database": f"db_{marker}"},
    ]
    period = {"start": "2024-02-01", "end": "2024-02-28"}
    return [
        Probe("tools/list", {}),
        Probe("resources/list", {}),
        Probe("resources/templates/list", {}, shows_marker=False),
        Probe("prompts/list", {}, shows_marker=False),
        Probe("resources/read", {"uri": "schema"}),
        Probe("resources/read", {"uri": "schema/shop/sales"}),
        Probe("resources/read", {"uri": f"schema/db_{other_prefix}"}, is_error=True),
        *(Probe("prompts/get", {"name": name, "arguments": shop}) for name in PROMPTS),
        Probe("prompts/get", {"name": "quality", "arguments": shop | {"table": "sales"}}),
        build_completion_probe("database"),
        build_completion_probe("table"),
        build_tool_probe("query", sql=labels_sql, **shop),
        build_tool_probe("query", sql="SELECT id FROM sales WHERE label = 'unknown'", **shop),
        build_tool_probe("query", sql="SELECT label FROM notes", database=f"db_{marker}"),
        build_tool_probe("schema"),
        build_tool_probe("schema", **shop),
        build_tool_probe("schema", database=f"db_{marker}"),
        build_tool_probe("schema", search="table", **shop),
        build_tool_probe("profile", table="sales", **shop),
        build_tool_probe("trend", table="sales", by="label", **period, **shop),
        build_tool_probe("compare", table="sales", value="sum(amount)", by=["label"], **period, **shop),
        build_tool_probe("explain", sql=f"SELECT * FROM table_{marker} JOIN sales USING (label)", **shop),
        build_tool_probe("health", **shop),
        build_tool_probe("combine", sql="SELECT * FROM a UNION ALL SELECT * FROM b", inputs=inputs),
        build_tool_probe("export", sql=labels_sql, file=f"labels_{client_index}.csv", **shop),
        build_tool_probe("remember", about="sales", note=f"Checked by {marker}.", shows_marker=False, **shop),
        build_tool_probe(
            "execute", sql="UPDATE sales SET amount = 0 WHERE id < 9 RETURNING label", dry_run=True, **shop
        ),
        build_tool_probe(f"saved_{marker}"),
        build_tool_probe(f"saved_{other_prefix}", is_error=True),
        build_tool_probe("query", sql="SELECT 1", database=f"db_{other_prefix}", is_error=True),
        build_tool_probe("query", sql="SELECT label::int FROM sales", shows_marker=False, is_error=True, **shop),
        build_tool_probe("query", sql=f"SELECT * FROM table_{other_prefix}", shows_marker=False, is_error=True, **shop),
        build_tool_probe("profile", table=f"table_{other_prefix}", shows_marker=False, is_error=True, **shop),
        build_tool_probe("query", sql="SELECT query FROM pg_stat_activity", shows_marker=False, is_error=True, **shop),
    ]


def create_shop(db, login_prefix):
    """Create the shared table `sales` with its row policies, a table for each role, and two logins."""
    shared_login, own_login = f"{login_prefix}shared", f"{login_prefix}own"
    db.run(
        f"CREATE ROLE {shared_login} LOGIN PASSWORD 'pw'; CREATE ROLE {own_login} LOGIN PASSWORD 'pw'",
        "CREATE TABLE sales (id INT PRIMARY KEY, team INT, label TEXT, amount INT, sold_on DATE)",
        # Each role has the labels `MARKER_a` and `MARKER_b`. The amounts of the first rise in February.
        f"""INSERT INTO sales
        SELECT n, n % 3, (ARRAY{list(MARKERS)})[n % 3 + 1] || CASE n % 2 WHEN 0 THEN '_a' ELSE '_b' END,
            CASE WHEN n % 2 = 0 AND n / 30 > 30 THEN 90 ELSE 10 END, DATE '2024-01-01' + n / 30
        FROM generate_series(0, 1799) AS n""",
        *(f"CREATE TABLE table_{marker} AS SELECT '{marker}_a' AS label" for marker in MARKERS),
        *(f"CREATE INDEX ON table_{marker} (label)" for marker in MARKERS * 2),  # `health` reports the duplicates
        f"GRANT SELECT, UPDATE ON ALL TABLES IN SCHEMA public TO {shared_login}, {own_login}",
        "ALTER TABLE sales ENABLE ROW LEVEL SECURITY",
        f"CREATE POLICY by_login ON sales TO {own_login} USING (team = {MARKERS.index(STATIC_ROLE)})",
        f"""CREATE POLICY by_claim ON sales TO {shared_login}
        USING (team = (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'team')::int)""",
    )
    db.analyze()
    return [f"postgresql://{login}:pw@{db.url.rpartition('@')[2]}" for login in (shared_login, own_login)]


def build_config(directory, issuer, shared_url, own_url):
    (directory / "notes.md").write_text(
        "".join(f"## db_{marker}\nKept by {marker}.\n## table_{marker}\nOf {marker}.\n" for marker in MARKERS)
    )
    sections = [
        f"""
        oauth_issuer = "{issuer.issuer}"
        oauth_audience = "{AUDIENCE}"
        timeout = 200
        export_dir = "exports"
        notes = "notes.md"
        [databases.shop]
        url = "{shared_url}"
        memory = "memory.md"
        allow_writes = true
        """
    ]
    for index, marker in enumerate(MARKERS):
        with closing(sqlite3.connect(directory / f"{marker}.db")) as connection:
            connection.execute(f"CREATE TABLE notes AS SELECT '{marker}' AS label")
        static_login = f'token = "token-{index}"\nurls.shop = "{own_url}"'
        sections.append(
            f"""
            [databases.db_{marker}]
            url = "{marker}.db"
            description = "Only for {marker}"
            [queries.saved_{marker}]
            database = "shop"
            description = "The labels of {marker}"
            sql = "SELECT DISTINCT label FROM sales"
            [roles.{marker}]
            databases = ["shop", "db_{marker}"]
            queries = ["saved_{marker}"]
            hide = {[f"table_{other}" for other in MARKERS if other != marker]}
            {static_login if marker == STATIC_ROLE else f"claims = {{ team = {index} }}"}
            """
        )
    return "".join(sections)


def create_client_token(issuer, client_index):
    role_index = client_index % len(MARKERS)
    if MARKERS[role_index] == STATIC_ROLE:
        return f"token-{role_index}"
    return issuer.create_token(AUDIENCE, sub=f"user-{client_index}", team=role_index)


def find_reply_problems(marker, probe, reply):
    """Return `reply` keyed by each of its problems."""
    problems = [f"has the marker {other}" for other in MARKERS if other != marker and other in reply.lower()]
    message = parse_message(reply)
    if ("error" in message or message["result"].get("isError", False)) != probe.is_error:
        problems.append("is no error" if probe.is_error else "is an error")
    if message.get("result", {}).get("cacheScope", "private") != "private":
        problems.append("may be cached for other callers")
    return {f"{marker}: the reply to {probe.params or probe.method} {problem}": reply for problem in problems}


async def test_no_reply_holds_another_roles_marker(postgres_db, login_prefix, write_config_file, tmp_path):
    problems, exports = {}, []
    completed_probes, probes_with_marker = set(), set()

    async def send_probe(client_index, probe_index, replica, version=MODERN_PROTOCOL_VERSION):
        role_index = client_index % len(MARKERS)
        marker = MARKERS[role_index]
        probe = list_probes(marker, client_index)[probe_index]
        headers, body = build_request(probe.method, probe.params, version)
        headers |= build_auth_headers(tokens[client_index])
        reply = (await http_client.post(replica.url, content=body, headers=headers, timeout=240)).text
        problems.update(find_reply_problems(marker, probe, reply))
        completed_probes.add((role_index, probe_index, replica.port))
        if marker in reply:
            probes_with_marker.add((role_index, probe_index))
        if probe.params.get("name") == "export":
            exports.append((marker, parse_reply_text(reply).splitlines()[0].partition(" to ")[2]))

    async def run_client(client_index):
        # Together, the clients of one role go through the probes repeatedly, and change the replica after each pass.
        first_index = client_index // len(MARKERS) * REQUESTS_PER_CLIENT
        for request_index in range(first_index, first_index + REQUESTS_PER_CLIENT):
            pass_index, probe_index = divmod(request_index, len(probes))
            version = LEGACY_PROTOCOL_VERSION if pass_index % 4 > 1 else MODERN_PROTOCOL_VERSION
            await send_probe(client_index, probe_index, replicas[pass_index % 2], version)

    def list_probes_lacking_marker():
        indexes = itertools.product(range(len(MARKERS)), range(len(probes)))
        return [pair for pair in indexes if probes[pair[1]].shows_marker and pair not in probes_with_marker]

    probes = list_probes(MARKERS[0])
    with AuthorizationServer() as issuer:
        tokens = [create_client_token(issuer, client_index) for client_index in range(CLIENT_COUNT)]
        config_path = write_config_file(build_config(tmp_path, issuer, *create_shop(postgres_db, login_prefix)))
        with HttpServer("--config", config_path) as first, HttpServer("--config", config_path) as second:
            replicas = (first, second)
            async with create_http_client(limits=httpx2.Limits(max_connections=None)) as http_client:
                await asyncio.gather(*map(run_client, range(CLIENT_COUNT)))
                # Under load, samples and completions run out of time, and their replies then have no marker at all.
                for _ in range(MAX_RETRY_COUNT):
                    for role_index, probe_index in list_probes_lacking_marker():
                        await send_probe(role_index, probe_index, first)
            assert "Traceback" not in first.stderr + second.stderr

    assert not problems, "\n\n".join(f"{problem}: {reply}" for problem, reply in problems.items())
    assert [probes[probe_index] for _, probe_index in list_probes_lacking_marker()] == []
    assert {tool.name for tool in TOOLS} <= {probe.params["name"] for probe in probes if probe.method == "tools/call"}
    assert len(completed_probes) == len(MARKERS) * len(probes) * len(replicas)
    for marker, path in exports:
        assert sorted(Path(path).read_text("utf-8-sig").split()) == sorted(["label", f"{marker}_a", f"{marker}_b"])
