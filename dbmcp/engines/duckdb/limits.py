"""The resource limits and extension settings of every DuckDB instance that dbmcp opens."""

from pathlib import Path

lazy import duckdb

MEMORY_LIMIT = "2GB"
SPILL_LIMIT = "10GB"


def connect_with_limits(spill_directory: Path, database: str = ":memory:") -> duckdb.DuckDBPyConnection:
    """Return a new instance that has the limits and loads no extension. It can access files until it is locked.

    DuckDB creates `spill_directory` when it first spills. No two open instances may share one.
    """
    connection = duckdb.connect(
        database,
        config={
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(spill_directory),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "allow_persistent_secrets": False,
            "arrow_lossless_conversion": True,  # keeps HUGEINT, UUID and JSON in an input of `combine`
            "python_enable_replacements": False,
        },
    )
    connection.execute(f"SET max_temp_directory_size = '{SPILL_LIMIT}'")
    return connection
