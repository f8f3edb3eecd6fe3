"""A temporary database on PostgreSQL."""

import re
from urllib.parse import urlsplit

import psycopg

from support.polling import wait_until
from support.temporary_database import TemporaryServerDatabase

COPY_BLOCK = re.compile(r"^(COPY [^\n]* FROM stdin;)\n(.*?)^\\\.$", re.MULTILINE | re.DOTALL)


class TemporaryPostgresDatabase(TemporaryServerDatabase):
    engine = dialect = "postgres"
    capabilities = frozenset({"alter_table", "keys", "repeatable_samples", "wide_queries"})
    placeholder_url = "postgresql://unused@database.invalid/unused"

    def create(self):
        self._run_on_server(f'CREATE DATABASE "{self.name}"')

    def drop(self):
        # DROP DATABASE has no FORCE option before PostgreSQL 13.
        self._run_on_server(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{self.name}'")
        self._run_on_server(f'DROP DATABASE IF EXISTS "{self.name}"')

    def connect(self, autocommit=False):
        return psycopg.connect(self.url, autocommit=autocommit)

    def enable_statement_statistics(self, version=None):
        """Create pg_stat_statements and empty it: when earlier tests have filled it, it evicts new entries first."""
        version_clause = f" VERSION '{version}'" if version else ""
        self.run(f"CREATE EXTENSION pg_stat_statements{version_clause}", "SELECT pg_stat_statements_reset()")

    def count_running_statements(self, marker):
        active = self.fetch_rows(
            "SELECT query FROM pg_stat_activity"
            " WHERE state = 'active' AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        return sum(marker in query for (query,) in active)

    def analyze(self):
        [(started,)] = self.fetch_rows("SELECT now()::text")
        self.run("VACUUM ANALYZE")
        # Before PostgreSQL 15, the statistics views lag by up to half a second.
        stale_tables_sql = f"""SELECT FROM pg_stat_user_tables JOIN pg_class c ON c.oid = relid
            WHERE relkind = 'r' AND relpersistence <> 't' AND coalesce(last_analyze < '{started}', true)"""
        wait_until(lambda: not self.fetch_rows(stale_tables_sql))

    def _build_series_query(self, count):
        return f"SELECT generate_series(1, {count}) AS n"

    def _run_script(self, connection, script):
        """Run `script`, which may have the `COPY ... FROM stdin` blocks that pg_dump writes."""
        position = 0
        for block in COPY_BLOCK.finditer(script):
            connection.execute(script[position : block.start()])
            with connection.cursor().copy(block[1]) as copy:
                copy.write(block[2])
            position = block.end()
        connection.execute(script[position:])

    def _run_on_server(self, sql):
        database = urlsplit(self.server).path.lstrip("/") or "postgres"
        with psycopg.connect(self.server, dbname=database, autocommit=True) as connection:
            connection.execute(sql)
