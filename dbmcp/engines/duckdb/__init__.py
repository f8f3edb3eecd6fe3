"""The DuckDB engine, which serves a DuckDB database file, or data files as tables. Its driver is an optional extra."""

from importlib.util import find_spec

from dbmcp.errors import ConfigurationError
lazy from dbmcp.config.settings import Settings
lazy from dbmcp.engines.duckdb.connection_config import parse_target_path
lazy from dbmcp.engines.duckdb.engine import DuckDBEngine
lazy from dbmcp.engines.duckdb.scratch.database import ScratchDatabase


def create(target: str, settings: Settings) -> DuckDBEngine:
    """Return the engine for `target`, without opening it.

    Raise ConfigurationError if `target` is invalid or the driver is not installed.
    """
    _require_driver()
    return DuckDBEngine(parse_target_path(target), settings)


def create_scratch_database() -> ScratchDatabase:
    """Return an empty database for the inputs of `combine`. Raise ConfigurationError if the driver is not installed."""
    _require_driver()
    return ScratchDatabase()


def _require_driver() -> None:
    if not find_spec("duckdb"):
        raise ConfigurationError(
            "DuckDB databases, data files and combine need the duckdb extra. In dbmcp's checkout, run "
            '`uv tool install --reinstall ".[chart,duckdb]"`, or the same with pipx or pip.'
        )
