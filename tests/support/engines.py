"""The engines that the tests run on."""

from support.temporary_database_duckdb import TemporaryDuckDBDatabase
from support.temporary_database_mysql import TemporaryMariaDBDatabase, TemporaryMySQLDatabase
from support.temporary_database_postgres import TemporaryPostgresDatabase
from support.temporary_database_sqlite import TemporarySQLiteDatabase
from support.temporary_database_trino import TemporaryTrinoDatabase

ENGINES = {
    "sqlite": TemporarySQLiteDatabase,
    "postgres": TemporaryPostgresDatabase,
    "mysql": TemporaryMySQLDatabase,
    "mariadb": TemporaryMariaDBDatabase,
    "duckdb": TemporaryDuckDBDatabase,
    "trino": TemporaryTrinoDatabase,
}


def open_temporary_database(engine, **options):
    """Return a TemporaryDatabase for use in `with`. `options` are `name` and `server` (a superuser URL)."""
    return ENGINES[engine](**options)
