"""Loads data files through FileStore, and queries the result as the engine does."""

from contextlib import closing
from dataclasses import dataclass

import duckdb

from dbmcp.engines.duckdb.files.store import FileStore


@dataclass
class TableContents:
    types: dict  # by column name
    rows: list  # each value as DuckDB prints it, or None
    note: str
    column_notes: dict
    read_error: str

    def get_column(self, name):
        return [row[list(self.types).index(name)] for row in self.rows]


def read_snapshot(snapshot):
    """Return the contents of each table of `snapshot`, by name."""
    tables = {}
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        for statement in snapshot.setup_statements:
            connection.execute(statement)
        for table in snapshot.tables:
            types, rows = {}, []
            if not table.read_error:
                types = {row[0]: row[1] for row in connection.execute(f"DESCRIBE {table.name}").fetchall()}
                rows = connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM {table.name}").fetchall()
                assert table.row_count == len(rows)
            tables[table.name] = TableContents(types, rows, table.note, dict(table.column_notes), table.read_error)
    return tables


def write_files(directory, contents_by_path):
    for name, content in contents_by_path.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def load_files(tmp_path, contents_by_path):
    """Write the files to the directory `data` under `tmp_path`, and return its tables by name."""
    with closing(FileStore(write_files(tmp_path / "data", contents_by_path), tmp_path)) as store:
        return read_snapshot(store.refresh())


def load_file(tmp_path, content, name="t.csv"):
    (table,) = load_files(tmp_path, {name: content}).values()
    return table
