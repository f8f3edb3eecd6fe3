"""Parsing of `[roles.NAME]`, and the settings that result."""

import pytest

from dbmcp.errors import ConfigurationError
from dbmcp.service.service import Service
from support.callers import OAUTH_SETTINGS

CONFIG = """
    token = "hunter2-server"
    {settings}
    [databases.shop]
    url = "postgresql://admin:hunter2@db.invalid/shop"
    max_rows = 100
    schemas = ["sales", "hive.stock"]
    allow_functions = ["first_function", "second_function"]
    hide = ["secrets"]
    password_command = "print-admin-password"
    [databases.events]
    url = "events.db"
    [queries.count_events]
    database = "events"
    sql = "SELECT 1"
    [roles.owner]
    token = "hunter2-owner"
    [roles.analyst]
    {role}
"""
TOKEN = 'token = "hunter2-analyst"\n'


@pytest.fixture
def load_role(load_config_text):
    return lambda role, settings=OAUTH_SETTINGS: load_config_text(CONFIG.format(role=role, settings=settings)).roles[1]


@pytest.mark.parametrize(
    ("role", "expected_message"),
    [
        ("", "roles.analyst: no caller can have this role"),
        ('token = " "', "roles.analyst.token: is empty"),
        ('token = "${UNSET_ROLE_TOKEN:-}"', "roles.analyst.token: is empty"),
        ('token = "${UNSET_ROLE_TOKEN}"', "UNSET_ROLE_TOKEN is not set"),
        ('token = "$ROLE_TOKEN"', "write a variable as ${NAME}"),
        ('token = "hunter2-owner"', "equals that of roles.owner"),
        ('token = "hunter2-server"', "equals the server's own token"),
        ("claims = {}", "roles.analyst.claims: is empty"),
        ("claims = { realm = {} }", "roles.analyst.claims.realm: is empty"),
        ('claims = { groups = "" }', "roles.analyst.claims.groups: is empty"),
        ('claims = { groups = ["a", "b"] }', "should be one string, integer or boolean"),
        ('claims = "analysts"', "roles.analyst.claims: should be a table"),
        (TOKEN + 'masks = ["a.b"]', "Did you mean mask?"),
        (TOKEN + "pool_size = 9", "A role cannot set it"),
        (TOKEN + "max_rows = 0", "roles.analyst.max_rows: should be greater"),
        (TOKEN + 'databases = ["shp"]', "Did you mean shop?"),
        (TOKEN + 'databases = ["postgresql://u:hunter2@h/d"]', "a name is not available"),
        (TOKEN + "databases = []", "roles.analyst.databases: is empty"),
        (TOKEN + "databases = [1]", "should be a list of names"),
        (TOKEN + 'queries = ["count"]', "roles.analyst.queries: count is not available"),
        (TOKEN + 'databases = ["shop"]\nqueries = ["count_events"]', "reads the database events"),
        (TOKEN + 'schemas = ["other"]', "has none of the schemas of databases.shop"),
        (TOKEN + 'export_dir = "/tmp"', "a role can only turn it off"),
        (TOKEN + 'password_command = "print"', "is for the role's own logins"),
        (TOKEN + 'urls = "postgresql://u:hunter2@h/d"', "roles.analyst.urls: should be a table"),
        (TOKEN + 'databases = ["events"]\nurls.shop = "postgresql://u:hunter2@h/d"', "shop is not available"),
        (TOKEN + 'urls.shop = "${UNSET_ROLE_URL:-}"', "roles.analyst.urls.shop: is empty"),
        (TOKEN + 'urls.shop = "mysql://u:hunter2@h/d"', "is for another engine"),
        (TOKEN + 'urls.shop = "oracle://u:hunter2@h/d"', "roles.analyst.urls.shop: No engine"),
        (TOKEN + 'urls.shop = "postgresql://h/d"', "names no user"),
        (TOKEN + 'urls.shop = "postgresql://h:5432/d?password=hunter2@x"', "names no user"),
        (TOKEN + 'urls.shop = "postgresql://:hunter2@h/d"', "names no user"),
        (TOKEN + "urls.shop = \"host=h user='' password=hunter2\"", "names no user"),
        (TOKEN + '[roles.Analyst]\ntoken = "other"', "another letter case"),
        (TOKEN + '[roles."../x"]\ntoken = "other"', "letters, digits"),
    ],
)
def test_invalid_role_is_refused_without_quoting_secrets(load_role, role, expected_message):
    with pytest.raises(ConfigurationError) as error:
        load_role(role)
    assert expected_message in str(error.value)
    assert "hunter2" not in str(error.value)


def test_claims_need_oauth_issuer(load_role):
    with pytest.raises(ConfigurationError, match="needs oauth_issuer"):
        load_role('claims = { groups = "analysts" }', settings="")


def test_claims_keep_their_types_and_nesting(load_role, monkeypatch):
    monkeypatch.setenv("ANALYST_GROUP", "analysts")
    role = load_role('claims = { realm.roles = "${ANALYST_GROUP}", email_verified = true, level = 3 }')
    assert role.claims == {"realm": {"roles": "analysts"}, "email_verified": True, "level": 3}


def test_role_cannot_widen_settings(load_role):
    role = load_role(
        TOKEN + "max_rows = 500\ntimeout = 99\nallow_writes = true\nallow_ddl = true\nexport_dir = true\nhide = []\n"
        'allow_functions = ["FIRST_FUNCTION", "pg_read_file"]\nschemas = ["hive.sales", "stock", "other"]'
    )
    settings = role.database_settings["shop"]
    assert (settings.max_rows, settings.timeout, settings.export_dir) == (100, 25, None)
    assert not (settings.allow_writes or settings.allow_ddl)
    assert settings.hide == ("secrets",)
    assert settings.allow_functions == ("first_function",)
    assert settings.schemas == ("hive.sales", "hive.stock")
    assert role.database_settings["events"].max_rows == 500


def test_role_without_limit_keeps_limit_above_default(load_role):
    assert load_role(TOKEN, settings="timeout = 90").database_settings["shop"].timeout == 90


@pytest.mark.parametrize("url", ["postgresql://ann@h/d", "postgresql://h/d?user=ann", "host=h user = ann"])
@pytest.mark.parametrize("password_command", [None, "print-role-password"])
def test_role_login_never_gets_password_command_of_database(load_role, url, password_command):
    role = load_role(f'{TOKEN}urls.shop = "{url}"\npassword_command = "{password_command or ""}"')
    command = role.logins["shop"].settings.password_command
    assert (command and " ".join(command.arguments)) == password_command


def test_invalid_role_url_fails_at_startup(load_config_text):
    config = load_config_text(CONFIG.format(settings="", role=TOKEN + 'urls.shop = "postgresql://u@h/d?sslmode=x"'))
    with pytest.raises(ConfigurationError, match=r"roles\.analyst\.urls\.shop: sslmode"):
        Service(config)


@pytest.mark.parametrize(
    "tables",
    [
        'export_dir = "data/exports"\n[databases.data]\nurl = "data"',
        'notes = "data"\n[databases.a]\nurl = "a.db"\nmemory = "data/memory.md"\n[databases.b]\nurl = "b.db"',
    ],
)
def test_written_path_that_every_role_could_read_is_refused(load_config_text, tmp_path, tables):
    (tmp_path / "data").mkdir()
    assert load_config_text(tables).databases
    with pytest.raises(ConfigurationError, match="could read each other's data"):
        load_config_text(f"{tables}\n[roles.analyst]\n{TOKEN}")
