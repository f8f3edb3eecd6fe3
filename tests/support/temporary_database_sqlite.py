"""A temporary database in a SQLite file."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from support.temporary_database import TemporaryDatabase


class TemporarySQLiteDatabase(TemporaryDatabase):
    engine = dialect = "sqlite"
    capabilities = frozenset({"alter_table", "keys", "repeatable_samples", "wide_queries"})
    placeholder_url = "unused.sqlite"
    placeholder = "?"

    def create(self):
        self.path = Path(tempfile.mkdtemp(prefix="dbmcp-")) / f"{self.name}.sqlite"
        self.url = str(self.path)
        # Writes the header, so that the file is a database before it has a table.
        self.run("VACUUM")

    def drop(self):
        # Windows cannot delete a file that a test has left open.
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def connect(self, autocommit=False):
        connection = sqlite3.connect(self.path, isolation_level=None if autocommit else "", check_same_thread=False)
        connection.execute("PRAGMA synchronous = OFF")
        return connection

    def count_running_statements(self, marker):
        """Return 1 while any statement reads a table (except in WAL mode), else 0. SQLite cannot list statements."""
        with closing(sqlite3.connect(self.path, timeout=0)) as connection:
            try:
                connection.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return 1
        return 0

    def analyze(self):
        self.run("ANALYZE")

    def _build_series_query(self, count):
        return f"WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up LIMIT {count}) SELECT n FROM up"

    def _run_script(self, connection, script):
        connection.executescript(script)
