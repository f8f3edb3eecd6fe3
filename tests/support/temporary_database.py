"""The base classes of the temporary databases that tests create."""

import secrets
from abc import ABC, abstractmethod
from contextlib import closing
from urllib.parse import urlsplit

from support.servers import get_server_url


class TemporaryDatabase(ABC):
    """An empty database: `with` creates it and drops it. Every method uses a new connection, so none is left open."""

    engine: str
    dialect: str
    url: str
    placeholder = "%s"
    # The pytest marker of the opt-in suite that runs this engine's tests, or None for the main suite.
    suite_marker = None
    # The members of DATABASE_CAPABILITIES (support/capabilities.py) that this database has.
    capabilities: frozenset[str]
    # A valid target for which the product creates its engine, to read the other capabilities. Never connected to.
    placeholder_url: str

    def __init__(self, name=None):
        self.name = name or f"dbmcp_test_{secrets.token_hex(6)}"

    def __enter__(self):
        self.create()
        return self

    def __exit__(self, *_):
        self.drop()

    def __repr__(self):
        return f"<{self.engine} database {self.name}>"

    def run(self, *scripts):
        """Run scripts of one or more statements in one session, with autocommit."""
        with closing(self.connect(autocommit=True)) as connection:
            for script in scripts:
                self._run_script(connection, script)

    def fetch_rows(self, sql):
        with closing(self.connect(autocommit=True)) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            return [tuple(row) for row in cursor.fetchall()]

    def insert(self, table, rows):
        """Insert tuples. `table` is SQL, so it may be quoted or list columns: `users (id, name)`."""
        if rows := list(rows):
            placeholders = ", ".join([self.placeholder] * len(rows[0]))
            with closing(self.connect()) as connection:
                connection.cursor().executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)
                connection.commit()

    def select_for_engine(self, **choices):
        """Return the choice for this engine, else for its dialect (`mysql` includes MariaDB), else `default`."""
        for key in (self.engine, self.dialect, "default"):
            if key in choices:
                return choices[key]
        raise KeyError(f"select_for_engine() has no choice for {self.engine} and no default.")

    def adapt_type_names(self, text):
        """Return `text`, an expected reply, with each declared type as this engine's catalog reports it."""
        return text

    def build_series_sql(self, count, alias="series"):
        """Return a derived table with the integers 1 to `count` in a column `n`."""
        return f"({self._build_series_query(count)}) AS {alias}"

    @abstractmethod
    def create(self): ...

    @abstractmethod
    def drop(self): ...

    @abstractmethod
    def connect(self, autocommit=False):
        """Return a new DB-API connection, which the caller closes."""

    @abstractmethod
    def count_running_statements(self, marker):
        """Return the number of running statements that contain `marker`."""

    @abstractmethod
    def analyze(self):
        """Bring the statistics of every table up to date."""

    @abstractmethod
    def _build_series_query(self, count): ...

    def _run_script(self, connection, script):
        connection.cursor().execute(script)


class TemporaryServerDatabase(TemporaryDatabase):
    """A database on the engine's shared server, or on the one whose superuser URL is `server`."""

    def __init__(self, name=None, server=None):
        super().__init__(name)
        self.server = server or get_server_url(self.engine)
        self.url = urlsplit(self.server)._replace(path=f"/{self.name}").geturl()
