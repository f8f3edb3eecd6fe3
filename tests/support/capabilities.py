"""The capabilities that a test can require with `@pytest.mark.requires`, and which engines have them."""

from functools import cache

from dbmcp.config.settings import Settings
from dbmcp.engines.protocols import SupportsHealthChecks, SupportsWrites
from dbmcp.engines.registry import create_engine
from support.engines import ENGINES

# Read from the product's engine, so that a newly implemented feature enables its tests.
ENGINE_CAPABILITIES = {
    "cheap_reads": lambda engine: engine.dialect.has_cheap_reads,
    "health_checks": lambda engine: isinstance(engine, SupportsHealthChecks),
    "indexes": lambda engine: engine.dialect.index_capabilities is not None,
    "writes": lambda engine: isinstance(engine, SupportsWrites),
}
# Declared by each test database in its `capabilities` attribute.
DATABASE_CAPABILITIES = {
    "alter_table",  # ALTER TABLE ... ADD COLUMN
    "keys",  # primary and foreign key constraints
    "repeatable_samples",  # sampling a table twice selects the same rows
    "wide_queries",  # 1,000 columns can be profiled within the default timeout
}
CAPABILITIES = ENGINE_CAPABILITIES.keys() | DATABASE_CAPABILITIES


@cache
def get_capabilities(engine_name):
    """Return the names of the capabilities of `engine_name`, a key of ENGINES. Opens no connection."""
    database_class = ENGINES[engine_name]
    if unknown := database_class.capabilities - DATABASE_CAPABILITIES:
        raise ValueError(f"{database_class.__name__}.capabilities has unknown names: {sorted(unknown)}.")
    engine = create_engine(database_class.placeholder_url, Settings())
    derived = {name for name, is_supported in ENGINE_CAPABILITIES.items() if is_supported(engine)}
    return database_class.capabilities | derived
