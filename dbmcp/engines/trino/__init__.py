"""The Trino engine. It uses Trino's client library, which is an optional extra."""

from importlib.util import find_spec

from dbmcp.errors import ConfigurationError
lazy from dbmcp.config.settings import Settings
lazy from dbmcp.engines.trino.connection_config import parse_connection_config
lazy from dbmcp.engines.trino.engine import TrinoEngine


def create(target: str, settings: Settings) -> TrinoEngine:
    """Return the engine for `target`, without connecting.

    Raise ConfigurationError if `target` is invalid or the client library is not installed.
    """
    if not find_spec("trino"):
        raise ConfigurationError(
            """Trino needs the trino extra. In dbmcp's checkout, run `uv tool install --reinstall ".[chart,trino]"`, """
            "or the same with pipx or pip. It needs a C compiler."
        )
    return TrinoEngine(parse_connection_config(target, settings), settings)
