"""A temporary database in a DuckDB file."""

import json
import re
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb

from support.temporary_database import TemporaryDatabase


class TemporaryDuckDBDatabase(TemporaryDatabase):
    engine = dialect = "duckdb"
    capabilities = frozenset({"alter_table", "keys", "repeatable_samples", "wide_queries"})
    placeholder_url = "unused.duckdb"
    placeholder = "?"
    error = duckdb.Error

    def create(self):
        self.path = Path(tempfile.mkdtemp(prefix="dbmcp-")) / f"{self.name}.duckdb"
        self.url = str(self.path)
        self.connect().close()

    def drop(self):
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def connect(self, autocommit=False, read_only=False):
        return duckdb.connect(self.path, read_only=read_only)

    def insert(self, table, rows):
        """Insert `rows` as one JSON value, because executemany() runs one statement for each row."""
        string_rows = [[_format_cell(cell) for cell in row] for row in rows]
        if not string_rows:
            return
        cells = ", ".join(f"r[{index + 1}]" for index in range(len(string_rows[0])))
        source = """SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS r"""
        with closing(self.connect()) as connection:
            connection.execute(f"INSERT INTO {table} SELECT {cells} FROM ({source})", [json.dumps(string_rows)])

    def select_for_engine(self, **choices):
        """Like the base method, but prefer PostgreSQL's choice to `default`, because DuckDB follows its syntax."""
        if "postgres" in choices:
            choices.setdefault("duckdb", choices["postgres"])
        return super().select_for_engine(**choices)

    def adapt_type_names(self, text):
        """DuckDB discards the length of a string type."""
        return re.sub(r"varchar\(\d+\)", "varchar", text)

    def count_running_statements(self, marker):
        """Return 1 while any statement has the file open, else 0. DuckDB cannot list statements."""
        try:
            self.connect().close()
        except duckdb.Error:
            return 1
        return 0

    def analyze(self):
        """Do nothing: DuckDB's statistics are always current."""

    def _build_series_query(self, count):
        return f"SELECT range AS n FROM range(1, {count} + 1)"


def _format_cell(cell):
    if isinstance(cell, bytes):
        return "".join(f"\\x{byte:02X}" for byte in cell)
    return None if cell is None else str(cell)
