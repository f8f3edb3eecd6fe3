import pytest
from sqlglot import exp

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout
from dbmcp.engines.registry import create_engine
from dbmcp.guard import Statement
from dbmcp.shared_engine import SharedEngine
from support import LocalMySQL, open_temporary_database


class DatabaseUnderTest(Database):
    async def run_query(self, sql, max_rows=1000):
        async with enforce_timeout(self.settings.timeout):
            return await self.run_internal_query(sql, max_rows)

    async def fetch_value(self, sql):
        return (await self.run_query(sql)).rows[0][0]

    async def run_without_guard(self, sql, max_rows=1000):
        # The guard sets `is_readable` under `hide`, and the engine then redacts its messages.
        is_readable = (lambda table, column: True) if self.settings.hide else None
        return await self.run_statement(Statement(sql, exp.Null(), is_readable=is_readable), max_rows)


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    """Point HOME at a temporary directory, so that no test reads the developer's ~/.my.cnf."""
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    return tmp_path


@pytest.fixture
async def connect():
    databases = []

    def connect(target, **setting_overrides):
        settings = Settings(**setting_overrides)
        databases.append(DatabaseUnderTest("test", SharedEngine(create_engine(target, settings, "mysql")), settings))
        return databases[-1]

    yield connect
    for database in databases:
        await database.close()


@pytest.fixture
def create_account(mysql_db):
    """Yield a function that creates a user with `privileges` on the temporary database and returns its URL."""

    def create_account(privileges):
        name = mysql_db.name
        mysql_db.run(f"CREATE USER {name} IDENTIFIED BY 'pw'; GRANT {privileges} ON {name}.* TO {name}")
        return f"mysql://{name}:pw@{mysql_db.url.rpartition('@')[2]}"

    yield create_account
    mysql_db.run(f"DROP USER IF EXISTS {mysql_db.name}")


@pytest.fixture(scope="session", params=["mysql", "mariadb"])
def dedicated_server(request):
    """A server without TLS, which a test may restart or reconfigure."""
    with LocalMySQL(request.param, ["--tls-version="] if request.param == "mysql" else ["--skip-ssl"]) as server:
        yield server


@pytest.fixture
def dedicated_db(dedicated_server):
    with open_temporary_database(dedicated_server.engine, server=dedicated_server.url) as db:
        yield db


@pytest.fixture
def set_global_variable(dedicated_db):
    original_values = {}

    def set_global_variable(name, value):
        original_values.setdefault(name, dedicated_db.fetch_rows(f"SELECT QUOTE(@@global.{name}), @@global.{name}")[0])
        dedicated_db.run(f"SET GLOBAL {name} = {value}")

    yield set_global_variable
    for name, (quoted, value) in original_values.items():
        dedicated_db.run(f"SET GLOBAL {name} = {quoted if isinstance(value, str) else value}")
