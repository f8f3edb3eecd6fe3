"""The catalog of one Database: the shared, unfiltered catalog with its `hide`, `mask` and `schemas` applied."""

import asyncio
import logging
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dbmcp.caller import get_current_caller
from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError, DbmcpError
from dbmcp.guard import ParsedSql, StatementEffect
from dbmcp.guard.hiding import HidePattern, HidePolicy, match_pattern
from dbmcp.model.catalog import Catalog, TableKind
from dbmcp.shared_engine import CatalogCache, SharedEngine
from dbmcp.worker import run_in_worker
lazy from dbmcp.guard.hiding.role_login import build_role_login_policy

log = logging.getLogger(__name__)


class CatalogSnapshot(NamedTuple):
    """One read of the catalog, before and after filtering, with the policy that filtered it."""

    unfiltered: Catalog
    visible: Catalog
    policy: HidePolicy | None  # None if nothing is hidden or masked


def get_hide_and_mask_patterns(settings: Settings) -> list[HidePattern]:
    """Return the patterns in `settings.hide`, followed by those in `settings.mask`."""
    return [
        *(HidePattern("hide", text) for text in settings.hide),
        *(HidePattern("mask", text) for text in settings.mask),
    ]


class CatalogView:
    """Filters the shared catalog by one Database's settings, and caches the result until the catalog changes."""

    def __init__(self, shared_engine: SharedEngine, settings: Settings, is_confined: bool = False) -> None:
        """With `is_confined`, SQL can name only the tables that are in the catalog and in `settings.schemas`."""
        self.patterns = get_hide_and_mask_patterns(settings)
        self.is_confined = is_confined
        self.has_policy = is_confined or bool(self.patterns)
        self.snapshot: CatalogSnapshot | None = None  # the latest one, of any age
        self._cache = shared_engine.exhaustive_catalog_cache if self.has_policy else shared_engine.catalog_cache
        self._rules = shared_engine.engine.dialect.guard_rules
        self._schemas = {schema.lower() for schema in settings.schemas}
        self._lock = asyncio.Lock()
        self._server_cache: CatalogCache | None = None  # only for a role that has its own login
        self._other_views_by_pattern: dict[HidePattern, Sequence[CatalogView]] = {}

    def allow_pattern_matches_in_other_views(
        self, patterns: Collection[HidePattern], other_views: Sequence[CatalogView]
    ) -> None:
        """Accept each of `patterns` if it matches in any of `other_views`, even if it matches nothing here."""
        other_views = [view for view in other_views if view is not self]
        self._other_views_by_pattern |= dict.fromkeys(patterns, other_views)

    def inherit_pattern_scopes(self, server_view: CatalogView) -> None:
        """Accept each pattern of `server_view`, which this view narrows, wherever that view accepts it."""
        for pattern in server_view.patterns:
            self._other_views_by_pattern[pattern] = [server_view, *server_view._other_views_by_pattern.get(pattern, ())]

    def inherit_restrictions(self, server_engine: SharedEngine) -> None:
        """Also restrict what the patterns restrict in the catalog of `server_engine`, whose login may see more."""
        self._server_cache = server_engine.exhaustive_catalog_cache

    def get_cached_snapshot(self, max_age: float) -> CatalogSnapshot | None:
        """Return the result of `get_snapshot(max_age)` if it is cached, else None."""
        if self.snapshot and self.snapshot.unfiltered is self._cache.get_cached_catalog(max_age):
            return self.snapshot
        return None

    async def get_snapshot(self, max_age: float = 0) -> CatalogSnapshot:
        """Return the catalog as it was at most `max_age` seconds before the current call began.

        Raises ConfigurationError if a pattern matches nothing.
        """
        return await self._get_filtered_snapshot(await self._cache.get_catalog(max_age))

    async def get_hide_policy(self, parsed: ParsedSql) -> HidePolicy | None:
        """Return a policy that is current for the tables that `parsed` reads, or None without `has_policy`."""
        if not self.has_policy:
            return None
        catalog = self._cache.catalog
        references = [table for statement in parsed.statements for table in statement.tables]
        tables = list(map(catalog.resolve_table, references)) if catalog else []
        base_tables = [table.name for table in tables if table and table.kind is TableKind.TABLE]
        is_read = all(statement.effect is StatementEffect.READ for statement in parsed.statements)
        # The policy for a view, or for a write, also depends on tables that the statement does not name.
        if is_read and base_tables and len(base_tables) == len(references):
            catalog = await self._cache.get_catalog_for_tables(set(base_tables))
            return (await self._get_filtered_snapshot(catalog)).policy
        return (await self.get_snapshot()).policy

    async def _get_filtered_snapshot(self, catalog: Catalog) -> CatalogSnapshot:
        if self.snapshot and self.snapshot.unfiltered is catalog:
            return self.snapshot
        async with self._lock:
            if not self.snapshot or self.snapshot.unfiltered is not catalog:
                policy = await self._build_hide_policy(catalog) if self.has_policy else None
                visible = self._filter_by_schemas_setting(policy.visible_catalog if policy else catalog)
                self.snapshot = CatalogSnapshot(catalog, visible, policy)
            return self.snapshot

    async def _build_hide_policy(self, catalog: Catalog) -> HidePolicy:
        allowed_tables = self._filter_by_schemas_setting(catalog).tables.keys() if self.is_confined else None
        if self._server_cache:
            server_catalog = await self._server_cache.get_catalog(0)
            policy = await run_in_worker(
                lambda: build_role_login_policy(self.patterns, catalog, server_catalog, self._rules, allowed_tables)
            )
        else:
            policy = await run_in_worker(lambda: HidePolicy(self.patterns, catalog, self._rules, allowed_tables))
        unmatched_patterns = [match.pattern for match in policy.matches if match.is_empty]
        for pattern in unmatched_patterns:
            other_views = self._other_views_by_pattern.get(pattern, ())
            if not await self._matches_in_any_view(pattern, other_views):
                raise _build_unmatched_pattern_error(pattern, is_shared=bool(other_views))
        return policy

    @staticmethod
    async def _matches_in_any_view(pattern: HidePattern, views: Sequence[CatalogView]) -> bool:
        async def has_match(view: CatalogView, max_age: float) -> bool:
            with suppress(DbmcpError):
                return not match_pattern(pattern, await view._cache.get_catalog(max_age)).is_empty
            return False

        # The first match ends the wait, so a database that does not answer delays no other.
        for max_age in (math.inf, 0):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(has_match(view, max_age)) for view in views]
                async for task in asyncio.as_completed(tasks):
                    if task.result():
                        group.cancel()
                        return True
        return False

    def _filter_by_schemas_setting(self, catalog: Catalog) -> Catalog:
        if not self._schemas:
            return catalog
        schema_names = {name: {name.schema.lower(), f"{name.catalog}.{name.schema}".lower()} for name in catalog.tables}
        tables = {name: table for name, table in catalog.tables.items() if schema_names[name] & self._schemas}
        empty_schemas = sorted(self._schemas.difference(*schema_names.values()))
        notes = [f"the schemas setting names {schema}, which has no readable tables" for schema in empty_schemas]
        return replace(catalog, tables=tables, notes=[*catalog.notes, *notes])


def _build_unmatched_pattern_error(pattern: HidePattern, is_shared: bool) -> ConfigurationError:
    subject = "no table or column" if pattern.setting == "hide" else "no column"
    scope = " in any database that can be read" if is_shared else ""
    forms = "table, table.column," if pattern.setting == "hide" else "table.column,"
    message = (
        f"The {pattern.setting} pattern {pattern.text!r} matches {subject}{scope}, so this database is "
        f"disabled. Correct or remove it. Write {forms} or *.column for that column in every table."
    )
    if (caller := get_current_caller()) and caller.is_identified:
        # A misspelt pattern reveals the name that it was meant to hide.
        log.error("%s%s", f"roles.{caller.role}: " if caller.role else "", message)
        message = (
            f"A {pattern.setting} pattern matches {subject}, so this database is disabled. "
            "Ask the administrator to correct it; the server's log names it."
        )
    return ConfigurationError(message)
