"""The databases of soak.py: how each is disrupted, and how to list the connections and queries that dbmcp holds."""

import os
import shutil
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pymysql

from support import LocalMySQL, LocalPostgres, open_temporary_database, wait_until

ROW_COUNT = 2800
DAY_COUNT = 28


@contextmanager
def open_target(engine):
    """Yield a loaded SoakTarget for `engine`, on a server of its own."""
    if engine == "sqlite":
        with open_temporary_database(engine) as db:
            yield SQLiteTarget(db)
    else:
        with LocalPostgres() if engine == "postgres" else LocalMySQL(engine) as server:
            db = open_temporary_database(engine, server=server.url)
            db.create()
            target_class = PostgresTarget if engine == "postgres" else MySQLTarget
            yield target_class(db, server)


class SoakTarget:
    """A database that the soak run disrupts."""

    # The lowest and highest values that the table `edition` can currently hold.
    oldest_edition = newest_edition = 0

    def __init__(self, db):
        self.db = db
        db.run(
            "CREATE TABLE items (id int PRIMARY KEY, twice int, label varchar(20), day date)",
            "CREATE TABLE edition (n int)",
            "INSERT INTO edition VALUES (0)",
        )
        db.insert("items", [(n, 2 * n, f"品{n}", f"2024-01-{n % DAY_COUNT + 1:02}") for n in range(1, ROW_COUNT + 1)])
        db.analyze()


class SQLiteTarget(SoakTarget):
    # The errors that are allowed during a disruption.
    outage_pattern = r"was replaced.*\nNothing was changed|holds an interrupted write"

    def list_disruptions(self):
        return [self.replace_file]

    def replace_file(self):
        self.newest_edition += 1
        with (
            open_temporary_database("sqlite") as copy,
            closing(self.db.connect()) as old,
            closing(copy.connect()) as new,
        ):
            old.backup(new)
            copy.run(f"UPDATE edition SET n = {self.newest_edition}")
            Path(shutil.copy(copy.path, self.db.path.with_suffix(".new"))).replace(self.db.path)
        self.oldest_edition = self.newest_edition

    def count_connections(self, pid):
        count = -1  # Excludes the descriptor that the server uses to detect writers.
        for link in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(OSError):
                count += os.fspath(link.readlink()).startswith(self.db.url)
        return max(count, 0)

    def find_open_work(self):
        return self.db.count_running_statements("")


class ServerTarget(SoakTarget):
    outage_pattern = r"Cannot reach|connection|not (accepting|ready)|shut(ting )?down|starting up|restarting"

    def __init__(self, db, server):
        super().__init__(db)
        self.server = server
        server.restart()  # so that no crash can lose the rows

    def list_disruptions(self):
        return [self.kill_connections, self.restart, self.kill_connections, self.kill_connections, self.crash]

    def restart(self):
        self.server.stop()
        self._start_and_wait()

    def crash(self):
        self.server.kill()
        self._start_and_wait()

    def _start_and_wait(self):
        self.server.start()
        wait_until(lambda: self.db.fetch_rows("SELECT 1"))


class PostgresTarget(ServerTarget):
    _FROM_SESSIONS_SQL = "FROM pg_stat_activity WHERE application_name = 'dbmcp' AND backend_type = 'client backend'"

    def kill_connections(self):
        self.db.fetch_rows(f"SELECT pg_terminate_backend(pid, 5000) {self._FROM_SESSIONS_SQL}")

    def count_connections(self, pid):
        return len(self.db.fetch_rows(f"SELECT pid {self._FROM_SESSIONS_SQL}"))

    def find_open_work(self):
        return self.db.fetch_rows(f"SELECT state, query {self._FROM_SESSIONS_SQL} AND state <> 'idle'")


class MySQLTarget(ServerTarget):
    _FROM_SESSIONS_SQL = "FROM information_schema.processlist WHERE user = 'root' AND id <> connection_id()"

    def kill_connections(self):
        with closing(self.db.connect(autocommit=True)) as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT id {self._FROM_SESSIONS_SQL}")
            for (session,) in cursor.fetchall():
                with suppress(pymysql.MySQLError):  # The session has already ended.
                    cursor.execute(f"KILL {session}")

    def count_connections(self, pid):
        return len(self.db.fetch_rows(f"SELECT id {self._FROM_SESSIONS_SQL}"))

    def find_open_work(self):
        running = self.db.fetch_rows(f"SELECT command, info {self._FROM_SESSIONS_SQL} AND command <> 'Sleep'")
        # Not innodb_trx, which is a cache that frequent reads keep from being refreshed.
        status = self.db.fetch_rows("SHOW ENGINE INNODB STATUS")[0][2]
        return running + [
            line for line in status.splitlines() if line.startswith("---TRANSACTION") and "ACTIVE" in line
        ]
