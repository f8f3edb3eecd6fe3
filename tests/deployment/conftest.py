import textwrap
from contextlib import closing

import pytest

from dbmcp.config.loader import load_config_file
from dbmcp.config.settings import parse_environment_and_flags
from support.http_server import create_http_client
lazy from support.authorization_server import AuthorizationServer


@pytest.fixture
def write_config_file(tmp_path):
    def write_file(text):
        path = tmp_path / "dbmcp.toml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write_file


@pytest.fixture
def load_config_text(write_config_file):
    """A function that writes TOML text to a file, and loads it with the given flags."""
    return lambda text, **flags: load_config_file(write_config_file(text), *parse_environment_and_flags(flags))


@pytest.fixture
def lock_connection(postgres_db):
    """A connection whose lock blocks every read of the table `locked` until it rolls back."""
    postgres_db.run("CREATE TABLE locked AS SELECT 7 AS n")
    with closing(postgres_db.connect()) as connection:
        connection.execute("LOCK locked")
        yield connection


@pytest.fixture
def login_prefix(postgres_db):
    """A prefix for PostgreSQL logins, which belong to the whole server. Those that have it are dropped afterwards."""
    prefix = f"{postgres_db.name}_"
    yield prefix
    for (name,) in postgres_db.fetch_rows(f"SELECT rolname FROM pg_roles WHERE starts_with(rolname, '{prefix}')"):
        postgres_db.run(f"DROP OWNED BY {name}", f"DROP ROLE {name}")


@pytest.fixture
def issuer():
    with AuthorizationServer() as server:
        yield server


@pytest.fixture
async def http_client():
    async with create_http_client() as client:
        yield client
