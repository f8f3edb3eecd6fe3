"""Finds the keys on which tables join: declared, or inferred from names and SQL and then checked against values.

`name_rules`, `sql_joins` and `value_rules` suggest candidates, `checker` measures them, and `cache` selects the keys.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import DbmcpError, RequestError
from dbmcp.model.catalog import Catalog, Table
from dbmcp.model.join_keys import JoinKeys
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.join_keys.cache import JoinKeyCache
lazy from dbmcp.analysis.join_keys.checker import KeyChecker
lazy from dbmcp.analysis.join_keys.documented_keys import load_documented_keys
lazy from dbmcp.analysis.join_keys.sql_joins import list_statement_candidates
lazy from dbmcp.analysis.table_samples import can_sample_table

CHECK_TIMEOUT_SECONDS = 0.5
STATEMENTS_MAX_AGE_SECONDS = 600.0

_caches: WeakKeyDictionary[Database, JoinKeyCache] = WeakKeyDictionary()
_caches_lock = threading.Lock()  # search and hints call from worker threads


def get_cached_join_keys(database: Database, catalog: Catalog) -> JoinKeys:
    """Return the keys that are declared, in the notes, or inferred from names and views and not refuted so far.

    It runs no query, and returns the same object until a key changes. `catalog` is from `database.get_catalog`.
    """
    return _get_cache(database, catalog).keys


async def infer_join_keys(database: Database, tables: Sequence[Table]) -> JoinKeys:
    """Check the candidate keys of `tables` against stored values, and return the keys of the whole catalog.

    What is not checked within CHECK_TIMEOUT_SECONDS is left to a later call. Never raises DbmcpError.
    """
    catalog = database.last_catalog
    if catalog is None:
        return JoinKeys()
    cache = await run_in_worker(lambda: _get_cache(database, catalog))
    tables = [table for table in tables if table.name in catalog.tables and can_sample_table(database, table)]
    with suppress(DbmcpError):
        async with enforce_timeout(min(CHECK_TIMEOUT_SECONDS, get_remaining_seconds() / 2)):
            cache.parse_pending_views()
            if tables:
                await _read_statement_candidates(database, cache)
                await KeyChecker(database, cache).check_tables([catalog.tables[table.name] for table in tables])
    cache.update_keys()
    return cache.keys


def _get_cache(database: Database, catalog: Catalog) -> JoinKeyCache:
    documented_keys = load_documented_keys(database, catalog) if database.settings.notes else ()
    with _caches_lock:
        cache = _caches.get(database)
        if cache is None or not cache.accept_catalog(catalog):
            cache = _caches[database] = JoinKeyCache(catalog, cache)
        cache.set_documented_keys(documented_keys)
        return cache


async def _read_statement_candidates(database: Database, cache: JoinKeyCache) -> None:
    if time.monotonic() - cache.statements_read_at < STATEMENTS_MAX_AGE_SECONDS:
        return
    # Set first, so that statistics which are slow to read do not use up the time of every call.
    cache.statements_read_at = time.monotonic()
    with suppress(RequestError):
        if statements := await database.get_frequent_joins():
            cache.add_sql_candidates(await run_in_worker(lambda: list_statement_candidates(cache.catalog, statements)))
