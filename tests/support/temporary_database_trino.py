"""A temporary schema in Trino's memory catalog."""

import ast
import json
import re
from contextlib import closing

from support.local_trino import get_shared_trino
from support.temporary_database import TemporaryDatabase

# The contract tests declare constraints (`id int PRIMARY KEY`), which are removed for the memory catalog.
_CONSTRAINT = re.compile(
    r",\s*(?:FOREIGN KEY \(\w+\) REFERENCES \w+ \(\w+\)|PRIMARY KEY \([^)]*\)|CHECK \([^)]*\))"
    r"| (?:PRIMARY KEY|NOT NULL|UNIQUE|DEFAULT [\w']+|REFERENCES \w+ \(\w+\))"
)
_TYPES = {
    "text": "varchar",
    "datetime": "timestamp(6)",
    "timestamp": "timestamp(6)",
    "blob": "varbinary",
    "float": "real",
}
_TYPE = re.compile(rf" ({'|'.join(_TYPES)})(?=[,)])", re.IGNORECASE)
_INSERT = re.compile(r"INSERT INTO (\S+)(?: \(([^)]*)\))?\s+((?:VALUES|SELECT) .*)", re.DOTALL)


class TemporaryTrinoDatabase(TemporaryDatabase):
    engine = dialect = suite_marker = "trino"
    capabilities = frozenset()
    placeholder_url = "trino://unused@database.invalid"

    def __init__(self, name=None):
        super().__init__(name)
        self.server = get_shared_trino()
        self.url = self.server.build_url("test_writer", f"/memory/{self.name}")

    def create(self):
        self.run(f"CREATE SCHEMA {self.name}")

    def drop(self):
        tables = f"SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = '{self.name}'"
        drops = [f'DROP {table_type.removeprefix("BASE ")} "{name}"' for name, table_type in self.fetch_rows(tables)]
        self.run(*drops, f"DROP SCHEMA {self.name}")

    @property
    def error(self):
        from trino.exceptions import Error

        return Error

    def connect(self, autocommit=False):
        return self.server.connect(catalog="memory", schema=self.name)

    def insert(self, table, rows):
        """Insert `rows` as one JSON literal, which Trino parses far faster than a long VALUES list."""
        string_rows = []
        for row in rows:
            string_rows.append([None if cell is None else str(cell) for cell in row])
        if not string_rows:
            return
        cells = ", ".join(f"r[{index + 1}]" for index in range(len(string_rows[0])))
        text = json.dumps(string_rows).replace("'", "''")
        self.run(f"INSERT INTO {table} SELECT {cells} FROM UNNEST(CAST(JSON '{text}' AS array(array(varchar)))) t (r)")

    def count_running_statements(self, marker):
        return self.server.count_running_statements(marker)

    def analyze(self):
        """Do nothing: the memory catalog's only statistic is the row count, which is always current."""

    def _build_series_query(self, count):
        return f"SELECT sequential_number AS n FROM TABLE(sequence(1, {count}))"

    def _run_script(self, connection, script):
        if re.match("CREATE (UNIQUE )?INDEX", script):
            return
        if script.startswith("CREATE TABLE"):
            script = _TYPE.sub(lambda name: f" {_TYPES[name[1].lower()]}", _CONSTRAINT.sub("", script))
        elif insert := _INSERT.fullmatch(script):
            if insert[3].startswith("VALUES") and script.count("), (") > 1000:
                self.insert(insert[1], ast.literal_eval(insert[3].removeprefix("VALUES ")))
                return
            script = self._build_insert_with_casts(*insert.groups())
        connection.cursor().execute(script).fetchall()

    def _build_insert_with_casts(self, table, columns, source):
        """Return an INSERT that casts each value to its column's type. Trino does not coerce strings."""
        with closing(self.connect()) as connection:
            description = connection.cursor().execute(f"SELECT {columns or '*'} FROM {table} LIMIT 0").description
        casts = ", ".join(f"CAST(c{index} AS {column.type_code})" for index, column in enumerate(description))
        names = ", ".join(f"c{index}" for index in range(len(description)))
        return f"INSERT INTO {table} {f'({columns})' if columns else ''} SELECT {casts} FROM ({source}) s ({names})"
