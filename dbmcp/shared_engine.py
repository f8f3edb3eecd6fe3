"""One engine and its unfiltered catalog, shared by every Database that applies a policy to them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Hashable

from dbmcp.caller import set_current_caller
from dbmcp.deadline import get_call_start_time
from dbmcp.engines.protocols import Engine, SupportsExhaustiveCatalog, SupportsTableVersions
from dbmcp.model.catalog import Catalog, TableName

# The maximum age of a cached catalog that is reused because the table versions are unchanged.
MAX_VALIDATED_AGE_SECONDS = 60


class CatalogCache:
    """Caches an engine's unfiltered catalog. Concurrent callers share one read."""

    def __init__(self, engine: Engine, read_catalog: Callable[[Catalog | None], Awaitable[Catalog]]) -> None:
        self.catalog: Catalog | None = None  # the latest one, of any age
        self._read_catalog = read_catalog
        self._read_table_version = engine.read_table_version if isinstance(engine, SupportsTableVersions) else None
        self._lock = asyncio.Lock()
        self._read_at = 0.0
        self._table_versions: dict[TableName, Hashable] = {}  # each was read before `catalog`

    def get_cached_catalog(self, max_age: float) -> Catalog | None:
        """Return the catalog if it was read at most `max_age` seconds before the current call began."""
        return self.catalog if self._read_at > get_call_start_time() - max_age else None

    async def get_catalog(self, max_age: float) -> Catalog:
        """Return the catalog as it was at most `max_age` seconds before the current call began."""
        if catalog := self.get_cached_catalog(max_age):
            return catalog
        async with self._lock:
            return self.get_cached_catalog(max_age) or await self._refresh_catalog({})

    async def get_catalog_for_tables(self, names: Collection[TableName]) -> Catalog:
        """Return a catalog in which the definitions of these base tables are current. Others may be older."""
        if self._read_table_version is None or self.get_cached_catalog(0):
            return await self.get_catalog(0)
        versions = {name: await self._read_table_version(name) for name in names}
        catalog = self.get_cached_catalog(MAX_VALIDATED_AGE_SECONDS)
        if catalog and None not in versions.values() and versions.items() <= self._table_versions.items():
            return catalog
        async with self._lock:
            return await self._refresh_catalog(versions)

    async def _refresh_catalog(self, table_versions: dict[TableName, Hashable]) -> Catalog:
        start_time = time.monotonic()
        # Other callers wait for this read, so it must not queue behind the current caller's queries.
        with set_current_caller(None):
            catalog = await self._read_catalog(self.catalog)
        self._table_versions = (self._table_versions if catalog is self.catalog else {}) | table_versions
        self.catalog = catalog
        self._read_at = start_time
        return catalog


class SharedEngine:
    """An engine with its catalog caches. A Database with `hide` or `mask` patterns uses the exhaustive one."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.catalog_cache = CatalogCache(engine, engine.read_catalog)
        self.exhaustive_catalog_cache = self.catalog_cache
        if isinstance(engine, SupportsExhaustiveCatalog):
            self.exhaustive_catalog_cache = CatalogCache(engine, engine.read_exhaustive_catalog)
