"""The PostgreSQL engine."""

from dbmcp.config.settings import Settings
from dbmcp.engines.postgres.connection_config import resolve_connection_config
from dbmcp.engines.postgres.engine import PostgresEngine


def create(target: str, settings: Settings) -> PostgresEngine:
    """Return an engine for `target` without connecting. Raise ConfigurationError if `target` is invalid."""
    return PostgresEngine(resolve_connection_config(target, settings), settings)
