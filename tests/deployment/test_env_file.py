"""The `env_file` setting."""

import os
import re
import subprocess
from unittest import mock

import pytest

from dbmcp.cli.main import _build_parser
from dbmcp.cli.options import build_config
from dbmcp.errors import ConfigurationError
from support.client import get_command_path, serve_over_stdio
from support.platforms import posix_only


@pytest.fixture
def env_path(tmp_path):
    with mock.patch.dict(os.environ):  # restores the variables that the file sets
        yield tmp_path / ".env"


def build_serve_config(*arguments):
    return build_config(_build_parser().parse_args(["serve", *map(str, arguments)]))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("SECRET=pa$PATH#w'o\"rd${UNSET}${", "pa$PATH#w'o\"rd${UNSET}${"),
        ("SECRET = '${PATH}'", "${PATH}"),
        ("export SECRET='a #b $c \"d\"' # comment", 'a #b $c "d"'),
        ('SECRET = "it\'s \\"密码\\" "', 'it\'s "密码" '),
        ("SECRET=C:\\temp\\new", "C:\\temp\\new"),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_value_arrives_unchanged(env_path, line, expected, encoding, newline):
    env_path.write_text(f"{line}\n\n# comment\nNAME_ONLY\n", encoding=encoding, newline=newline)
    build_serve_config("shop.db", "--env-file", env_path)
    assert os.environ["SECRET"] == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("A=MARKER".encode("utf-16"), "UTF-16"),
        ("A=MARKER".encode("utf-16-le"), "UTF-16"),
        ("A=MARKERé".encode("cp1252"), "not UTF-8"),
        (b"A=1\r\n\r\nB='MARKER\r\n", "line 3 of"),
        (b"A=1\npostgresql://app:MARKER@db/shop?sslmode=require", "line 2 of"),
        (b"DBMCP_HIDE: MARKER", "line 1 of"),
    ],
)
def test_malformed_file_is_refused_without_quoting_it(env_path, content, expected):
    env_path.write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"^env_file: .*{expected}") as error:
        build_serve_config("shop.db", "--env-file", env_path)
    assert "MARKER" not in str(error.value) and "A" not in os.environ


def test_precedence_is_flag_then_environment_then_env_file_then_config_file(env_path, write_config_file):
    env_path.write_text("DBMCP_MAX_ROWS=2\nDBMCP_TIMEOUT=2\nDBMCP_POOL_SIZE=2\nSHOP_URL=mysql://db/shop")
    os.environ.update(DBMCP_MAX_ROWS="3", DBMCP_TIMEOUT="3", SHOP_URL="")
    path = write_config_file("""
        env_file = ".env"
        max_rows = 1
        timeout = 1
        pool_size = 1
        databases.shop.url = "${SHOP_URL}"
    """)
    config = build_serve_config(path, "--max-rows", "4")
    assert (config.settings.max_rows, config.settings.timeout, config.settings.pool_size) == (4, 3, 2)
    assert config.databases[0].target == "mysql://db/shop"


@pytest.mark.parametrize("target", ["", "${SHOP}", "$SHOP", "mysql://app:${DBMCP_PASSWORD}@${SHOP_HOST:-db}/shop"])
def test_file_feeds_target(env_path, target):
    url = "mysql://app:pa$s@db/shop"
    text = f"SHOP={url}\nDATABASE_URL=mysql://app:${{PW}}@db/shop\nPW=pa$s\n"
    env_path.write_text(text + ("DBMCP_PASSWORD=pa$s" if "@" in target else ""))
    os.environ["DBMCP_ENV_FILE"] = str(env_path)
    assert build_serve_config(target).databases[0].target == url


def test_value_refers_to_earlier_line_or_environment(env_path, write_config_file):
    env_path.write_text(
        "DBMCP_PASSWORD='pa$s'\nSHOP_HOST=overridden\nSHOP_USER=app\nMYSQL_PWD=${DBMCP_PASSWORD}\n"
        'SHOP_URL="mysql://${SHOP_USER}@${SHOP_HOST}:${SHOP_PORT:-3307}/shop"\n'
    )
    os.environ.update(SHOP_HOST="db", SHOP_USER="")
    config = build_serve_config(write_config_file('env_file = ".env"\ndatabases.shop.url = "${SHOP_URL}"'))
    assert config.databases[0].target == "mysql://app@db:3307/shop"
    assert os.environ["MYSQL_PWD"] == "pa$s"


def test_host_entry_warns_about_variable_that_file_takes_from_environment(env_path):
    env_path.write_text("DATABASE_URL=mysql://app:${SHOP_PASSWORD}@db/shop")
    os.environ["SHOP_PASSWORD"] = "MARKER"
    command = [get_command_path("dbmcp"), "config", "claude", "--env-file", env_path]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search("not in the entry: .*SHOP_PASSWORD", process.stderr)
    assert "MARKER" not in process.stdout + process.stderr


def test_misspelt_setting_in_file_is_refused(env_path):
    env_path.write_text("DBMCP_HIDE_COLUMNS=email")
    with pytest.raises(ConfigurationError, match="Did you mean DBMCP_HIDE"):
        build_serve_config("shop.db", "--env-file", env_path)


async def test_file_feeds_engine_variables(postgres_db, env_path):
    login, _, address = postgres_db.url.removeprefix("postgresql://").rpartition("@")
    user, _, password = login.partition(":")
    env_path.write_text(f"DATABASE_URL=postgresql://{address}\nPGUSER={user}\nPGPASSWORD={password}\n")
    async with serve_over_stdio("dbmcp-postgres", "--env-file", env_path) as agent:
        assert await agent.query_value("SELECT current_database()") == postgres_db.name


@posix_only
@pytest.mark.engines("postgres", "mysql")
def test_password_with_special_characters_logs_in_through_piped_config(db, env_path):
    password = "p$a#s\"s'@/w${1"
    keyword = db.select_for_engine(postgres="PASSWORD", mysql="IDENTIFIED BY")
    db.run(f"CREATE USER {db.name} {keyword} '{password.replace("'", "''")}'")
    env_path.write_text(f"SHOP_PASSWORD={password}\n")
    address = db.select_for_engine(postgres=db.url, mysql=db.server).rpartition("@")[2]
    config_text = (
        f'env_file = "{env_path}"\ndatabases.shop.url = "{db.engine}://{db.name}:${{SHOP_PASSWORD}}@{address}"'
    )
    try:
        command = [get_command_path("dbmcp"), "check", "--config", "/dev/stdin"]
        process = subprocess.run(command, input=config_text, capture_output=True, text=True)
    finally:
        db.run(f"DROP USER {db.name}")
    assert f"user: {db.name}" in process.stdout, process.stdout + process.stderr
