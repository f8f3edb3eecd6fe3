"""Connection targets in the formats that providers, frameworks and psql use."""

import traceback
from urllib.parse import quote

import pytest

from dbmcp.engines.postgres.connection_config import resolve_connection_config
from dbmcp.errors import ConfigurationError, DatabaseUnavailableError
from support import find_free_port


@pytest.fixture(scope="module")
def server(plain_server, run_admin_sql):
    run_admin_sql(plain_server, 'CREATE DATABASE "my shop"', 'CREATE SCHEMA "Sales"')
    return plain_server


def format_target(template, server):
    placeholders = {
        "port": server.port,
        "directory": server.directory,
        "encoded_directory": quote(str(server.directory), safe=""),
    }
    authority = f"postgres:{server.password}@127.0.0.1:{server.port}"
    return template.format(authority=authority, password=server.password, closed_port=find_free_port(), **placeholders)


@pytest.mark.parametrize(
    "template",
    [
        "postgres://{authority}",
        "postgresql+psycopg://{authority}/postgres",
        "jdbc:postgresql://127.0.0.1:{port}/postgres?user=postgres&password={password}&ApplicationName=x&ssl=false",
        "postgresql://{authority}/postgres?pgbouncer=true&connection_limit=1&connect_timeout=10&keepalives=1&schema=public",
        "postgresql://{authority}/postgres?sslmode=allow&channel_binding=prefer&gssencmode=disable&client_encoding=LATIN1",
        "postgresql://postgres:{password}@/postgres?host={directory}&port={port}&sslmode=require",
        "postgresql://postgres:{password}@{encoded_directory}:{port}/postgres",
        "postgresql://postgres:{password}@127.0.0.1:{closed_port},localhost:{port}/postgres?target_session_attrs=primary",
        "host=127.0.0.1 port = {port} password='{password}' user=postgres",
        "host=unused.invalid hostaddr=127.0.0.1 port={port} user=postgres password={password}",
        "host={directory} port={port} user=postgres password={password} dbname=postgres",
    ],
)
async def test_target_format_connects(server, connect, fetch_value, template):
    assert (
        await fetch_value(connect(format_target(template, server)), "SELECT current_database() || 'é'") == "postgresé"
    )


@pytest.mark.parametrize(
    ("url_suffix", "sql", "expected"),
    [
        ("my%20shop", "current_database()", "my shop"),
        ("?schema=Sales", "current_schema()", "Sales"),
        ("?currentSchema=nope,public", "current_schemas(false)", "{public}"),
        ("?options=-c%20work_mem%3D7MB%20--search-path%3Da,\\%20b", "current_setting('search_path')", "a, b"),
        ("?options=-cwork_mem=7MB", "current_setting('work_mem')", "7MB"),
        ("?options=-c statement_timeout=9s", "current_setting('statement_timeout')", "9s"),
        ("?options=-c standard_conforming_strings=off", r"'a\n'", r"a\n"),
        ("?datestyle=German", "'01.02.2024'::date", "2024-02-01"),
        ("?TimeZone=Asia/Tokyo", "current_setting('timezone')", "Asia/Tokyo"),
        ("", "current_setting('application_name')", "dbmcp"),
    ],
)
async def test_url_parameter_is_applied(server, connect, fetch_value, url_suffix, sql, expected):
    assert (
        await fetch_value(connect(format_target("postgresql://{authority}/", server) + url_suffix), f"SELECT {sql}")
        == expected
    )


@pytest.mark.parametrize(
    ("target", "expected_message"),
    [
        ("postgresql://u:hunter2@localhost/db?sslmod=require", "sslmod"),
        ("postgresql://u:hunter2@localhost/db?sslmode=verify", "sslmode must be one of"),
        ("postgresql://u:hunter2@localhost/db?require_auth=scram-sha-256", "require_auth"),
        ("postgresql://u:hunter2@localhost/db?gssencmode=require", "gssencmode"),
        ("postgresql://u:hunter2@localhost:99999/db", "port"),
        ("host=a,b port=1,2,3 password=hunter2", "one for each host"),
        ("host=localhost password=my hunter2", "single quotes"),
        ("host=localhost password=my hunter2=x", "single quotes"),
        ("service=nope", r"no service \[nope\]"),
    ],
)
async def test_invalid_target_error_names_problem_without_password(connect, target, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message) as raised:
        connect(target)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("scheme", "parameters", "expected"),
    [
        ("postgresql", "application_name=a+b&timezone=Etc/GMT+5", "a+b|Etc/GMT+5"),
        ("postgres", "application_name=a%20b%2Bc&options=-c%20timezone=Etc/GMT+5", "a b+c|Etc/GMT+5"),
        ("postgresql", "options=-c+application_name%3Da+-c+timezone%3DEtc/GMT+5", "a|Etc/GMT+5"),
        ("jdbc:postgresql", "ApplicationName=a+b&timezone=Etc/GMT%2B5", "a b|Etc/GMT+5"),
    ],
)
async def test_plus_sign_in_parameter_is_decoded_according_to_scheme(
    server, connect, fetch_value, scheme, parameters, expected
):
    database = connect(f"{server.url.replace('postgresql', scheme)}?{parameters}")
    assert (
        await fetch_value(database, "SELECT current_setting('application_name') || '|' || current_setting('timezone')")
        == expected
    )


@pytest.mark.parametrize("hosts", ["one", "one:5432,two:5433"])
def test_password_parameter_is_not_parsed_as_host_list(hosts):
    config = resolve_connection_config(f"postgresql://{hosts}/shop?password=a@b,c")
    assert (config.addresses[0].host, config.parameters["password"]) == ("one", "a@b,c")


async def test_setting_rejected_by_server_is_reported(server, connect, fetch_value):
    with pytest.raises(DatabaseUnavailableError, match=r"refused a setting.*nope"):
        await fetch_value(connect(f"{server.url}?options=-c nope=1"))


@pytest.mark.parametrize("password", ["p@ss#w/rd", "100%", "a:b?c&d=e", "a,b/c,d", "pä ss'\\ 密码"])
async def test_password_with_special_characters_connects(
    server, run_admin_sql, connect, fetch_value, home_directory, password
):
    run_admin_sql(server, "DROP ROLE IF EXISTS odd", f"CREATE ROLE odd LOGIN PASSWORD $x${password}$x$")
    escaped = "".join(f"\\{character}" if character in "\\':" else character for character in password)
    (home_directory / ".pgpass").write_text(
        f"# comment\n*:1:*:*:wrong\r\n127.0.0.1:*:postgres:odd:{escaped}\r\n", "utf-8"
    )
    (home_directory / ".pgpass").chmod(0o600)
    location = f"127.0.0.1:{server.port}/postgres"
    for target in (
        f"postgresql://odd:{password}@{location}",
        f"postgresql://odd:{quote(password, safe='')}@{location}",
        f"postgresql://odd@{location}",
        f"host=localhost port={server.port} dbname=postgres password='{escaped}' user=odd",
    ):
        assert await fetch_value(connect(target)) == "odd"


async def test_world_readable_pgpass_is_ignored(server, connect, fetch_value, home_directory):
    (home_directory / ".pgpass").write_text(f"*:*:*:*:{server.password}")
    (home_directory / ".pgpass").chmod(0o644)
    with pytest.raises(DatabaseUnavailableError, match=r"No password was given.*chmod 600"):
        await fetch_value(connect(f"postgresql://postgres@127.0.0.1:{server.port}"))


async def test_target_overrides_service_file_which_overrides_environment(
    server, connect, fetch_value, home_directory, monkeypatch
):
    variables = {"HOST": server.directory, "PORT": server.port, "USER": "postgres", "PASSWORD": server.password}
    for name, text in (variables | {"TZ": "Asia/Tokyo", "OPTIONS": "-c work_mem=7MB"}).items():
        monkeypatch.setenv(f"PG{name}", str(text))
    sql = "SELECT concat_ws(' ', current_database(), current_setting('timezone'), current_setting('work_mem'))"
    assert await fetch_value(connect(""), sql) == "postgres Asia/Tokyo 7MB"
    assert (await connect("").get_account()).encryption == "none (Unix socket)"

    (home_directory / ".pg_service.conf").write_text(
        "[other]\ndbname=nope\n[shop]\n# note\ndbname=my shop\n  host=localhost\ndbname=second\n[shop]\nport=1\n"
    )
    monkeypatch.setenv("PGDATABASE", "nope")
    for target in ("service=shop", "postgresql://?service=shop"):
        assert await fetch_value(connect(target), "SELECT current_database()") == "my shop"
    monkeypatch.setenv("PGSERVICE", "shop")
    assert await fetch_value(connect(""), "SELECT current_database()") == "my shop"
    assert await fetch_value(connect("template1"), "SELECT current_database()") == "template1"


@pytest.mark.parametrize(
    ("template", "expected_message"),
    [
        ("postgresql://postgres:{password}@127.0.0.1:{closed_port}", r"unreachable \(Connection refused\)"),
        ("host={directory} port={closed_port} password={password}", r"\.s\.PGSQL\.\d+ is unreachable"),
        ("postgresql://postgres:{password}x@127.0.0.1:{port}", "Login .* password authentication failed"),
        ("postgresql://{authority}/nope", 'no such database: "nope"'),
        ("postgresql://{authority}?sslmode=require", "TLS is required .* does not offer it"),
        ("postgresql://{authority}?channel_binding=require", "TLS is required .* does not offer it"),
        ("postgresql://{authority}?target_session_attrs=standby", "does not match target_session_attrs"),
    ],
)
async def test_connection_error_names_cause_without_password(
    server, connect, fetch_value, caplog, template, expected_message
):
    caplog.set_level("DEBUG")
    with pytest.raises(DatabaseUnavailableError, match=expected_message) as raised:
        await fetch_value(connect(format_target(template, server)))
    assert server.password not in "".join(traceback.format_exception(raised.value)) + caplog.text
