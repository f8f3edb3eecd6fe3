"""A temporary database on MySQL or MariaDB."""

import re
from contextlib import suppress
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import pymysql
from pymysql.constants import CLIENT

from support.temporary_database import TemporaryServerDatabase

DELIMITER_BLOCK = re.compile(r"^DELIMITER (\S+)\n(.*?)^DELIMITER ;$", re.MULTILINE | re.DOTALL)
DIGITS = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))


class TemporaryMySQLDatabase(TemporaryServerDatabase):
    engine = dialect = "mysql"
    capabilities = frozenset({"alter_table", "keys", "repeatable_samples", "wide_queries"})
    placeholder_url = "mysql://unused@database.invalid/unused"

    def create(self):
        with self._connect(database=None) as connection:
            connection.cursor().execute(f"CREATE DATABASE `{self.name}` CHARACTER SET utf8mb4")

    def drop(self):
        with self._connect(database=None) as connection, connection.cursor() as cursor:
            # A session that a test left in a transaction would block the drop.
            cursor.execute("SELECT id FROM information_schema.processlist WHERE db = %s", [self.name])
            for (session,) in cursor.fetchall():
                with suppress(pymysql.OperationalError):  # The session has already ended.
                    cursor.execute(f"KILL {session}")
            cursor.execute("SET lock_wait_timeout = 60, foreign_key_checks = 0")
            cursor.execute(f"DROP DATABASE IF EXISTS `{self.name}`")

    def connect(self, autocommit=False):
        return self._connect(self.name, autocommit)

    def count_running_statements(self, marker):
        active = self.fetch_rows("SELECT info FROM information_schema.processlist WHERE id <> connection_id()")
        return sum(marker in query for (query,) in active if query)

    def analyze(self):
        tables = self.fetch_rows("SHOW FULL TABLES WHERE table_type = 'BASE TABLE'")
        self.run(*(f"ANALYZE TABLE `{table}`" for table, _ in tables))

    def _build_series_query(self, count):
        # Cross join one table of digits for each decimal position, because a recursive CTE stops at 1,000 iterations.
        exponents = range(len(str(max(count - 1, 0))))
        number = " + ".join(f"d{exponent}.d * {10**exponent}" for exponent in exponents) + " + 1"
        digits = " CROSS JOIN ".join(f"({DIGITS}) AS d{exponent}" for exponent in exponents)
        # Without LIMIT the order is dropped. Pages then fill unevenly, and InnoDB's estimates can be off by half.
        return f"SELECT {number} AS n FROM {digits} WHERE {number} <= {count} ORDER BY n LIMIT {count}"

    def _run_script(self, connection, script):
        """Run `script`, which may have the mysql client's DELIMITER blocks. The server finds the end of a routine."""
        cursor = connection.cursor()
        cursor.execute(DELIMITER_BLOCK.sub(lambda block: block[2].replace(block[1], ";"), script))
        # An error in a later statement only shows when its result is read.
        while cursor.nextset():
            pass

    def _connect(self, database, autocommit=True):
        address = urlsplit(self.server)
        return pymysql.connect(
            host=address.hostname,
            port=address.port or 3306,
            user=unquote(address.username),
            password=unquote_to_bytes(address.password or ""),
            database=database,
            autocommit=autocommit,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )


class TemporaryMariaDBDatabase(TemporaryMySQLDatabase):
    engine = "mariadb"

    def _build_series_query(self, count):
        return f"SELECT CAST(seq AS SIGNED) AS n FROM seq_0_to_{count} WHERE seq > 0"
