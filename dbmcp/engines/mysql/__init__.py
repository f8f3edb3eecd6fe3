"""The MySQL engine, which also serves MariaDB."""

# Lazy, so that the dialect can be imported without the driver.
lazy from dbmcp.config.settings import Settings
lazy from dbmcp.engines.mysql.connection_config import parse_connection_config
lazy from dbmcp.engines.mysql.engine import MySQLEngine


def create(target: str, settings: Settings) -> MySQLEngine:
    """Return an engine for the URL `target`, without connecting. Raise ConfigurationError if it is invalid."""
    return MySQLEngine(parse_connection_config(target, settings), settings)
