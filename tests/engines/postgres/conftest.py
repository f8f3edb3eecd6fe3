import secrets
from contextlib import closing

import psycopg
import pytest

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.shared_engine import SharedEngine
from support import LocalPostgres, open_temporary_database
from support.certificates import CertificateAuthority


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    """Isolate the tests from the developer's .pgpass, service file and certificates."""
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
async def connect():
    databases = []

    def create_database(target, **settings):
        settings = Settings(**settings)
        engine = create_engine(getattr(target, "url", target), settings, "postgres")
        databases.append(Database("test", SharedEngine(engine), settings))
        return databases[-1]

    yield create_database
    for database in databases:
        await database.close()


@pytest.fixture
def fetch_value():
    async def fetch_value(database, sql="SELECT current_user"):
        return (await database.run_internal_query(sql)).rows[0][0]

    return fetch_value


@pytest.fixture(scope="module")
def shared_db():
    with open_temporary_database("postgres") as db:
        yield db


@pytest.fixture
def unprivileged_role(postgres_db):
    """Yield the name and URL of a role that has no privileges."""
    name = f"role_{secrets.token_hex(4)}"
    postgres_db.run(f"CREATE ROLE {name} LOGIN PASSWORD 'pw'")
    yield name, f"postgresql://{name}:pw@{postgres_db.url.rpartition('@')[2]}"
    postgres_db.run(f"DROP OWNED BY {name} CASCADE", f"DROP ROLE {name}")


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def run_admin_sql():
    def run_admin_sql(server, *statements):
        """Return the first value of the last statement, if it has one."""
        with closing(psycopg.connect(server.url, autocommit=True)) as connection:
            *_, last_cursor = map(connection.execute, statements)
            return last_cursor.fetchone()[0] if last_cursor.description else None

    return run_admin_sql


@pytest.fixture(scope="session")
def plain_server():
    with LocalPostgres() as server:
        yield server
