"""SQLite: sqlite3 on a connection thread for the file, and aiosqlite for in-memory copies of its schema."""

from dbmcp.config.settings import Settings
from dbmcp.engines.sqlite.connection_config import parse_database_path
from dbmcp.engines.sqlite.engine import SQLiteEngine


def create(target: str, settings: Settings) -> SQLiteEngine:
    """Return the engine for `target`, without connecting. Raise ConfigurationError if `target` is invalid."""
    return SQLiteEngine(parse_database_path(target), settings)
