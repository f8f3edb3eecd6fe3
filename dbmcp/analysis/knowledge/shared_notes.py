"""Finds, in notes that several databases or logins share, the names that the caller lacks in any of them.

A Database's hide policy knows only its own catalog. See `Database.restricted_peers` for the others.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from dbmcp.analysis.knowledge.memory.entry import is_remembered_entry
from dbmcp.analysis.knowledge.subjects import find_catalog_object
from dbmcp.catalog_view import CatalogView
from dbmcp.config.model import DEFAULT_DATABASE_NAME, FILES_DATABASE_NAME
from dbmcp.database import CATALOG_MAX_AGE_SECONDS, Database, RestrictedPeer
from dbmcp.errors import DbmcpError
from dbmcp.guard.hiding.hidden_names import HiddenNameFinder
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.model.catalog import Catalog, Table, TableName
from dbmcp.model.knowledge import Rule, RuleKey, Section

_SUBQUERY_KEYWORD = re.compile(r"\b(?:select|table)\b", re.IGNORECASE)
_REFERENCE_KEYS = (RuleKey.TABLE, RuleKey.JOINS, RuleKey.INSTEAD)


class PeerNameFinder:
    """Matches the names of the databases, tables and columns that the caller lacks in the peers of `database`."""

    def __init__(self, database: Database, catalog: Catalog) -> None:
        self._catalog = catalog
        self.is_incomplete = False  # a peer's catalog is unknown, so any text could name one of its tables
        tables = dict(catalog.tables)
        self._combined_catalog = replace(catalog, tables=tables)
        hidden = HiddenObjects(self._combined_catalog, database.dialect.guard_rules)
        for peer in database.restricted_peers:
            complete_catalog, visible_catalog = _get_peer_catalogs(peer)
            if not complete_catalog or (peer.caller_database and not visible_catalog):
                self.is_incomplete |= not _has_only_same_patterns(peer, database)
                continue
            peer_name = peer.server_database.name
            peer_tables = list(complete_catalog.tables.values())
            is_generic_name = peer_name in (DEFAULT_DATABASE_NAME, FILES_DATABASE_NAME)
            if not (peer.caller_database or is_generic_name or catalog.find_tables_by_name(peer_name)):
                peer_tables.append(Table(TableName("", "", peer_name)))  # so that the database's name is matched too
            for table in peer_tables:
                visible_table = visible_catalog.tables.get(table.name) if visible_catalog else None
                if peer_name != database.name:
                    table = replace(table, name=table.name._replace(catalog=f"{peer_name}/{table.name.catalog}"))
                tables[table.name] = table
                if visible_table:
                    hidden.hide_columns(table, _list_missing_column_names(table, visible_table))
                else:
                    hidden.tables.add(table.name)
        self._name_finder = HiddenNameFinder(hidden)

    def has_match_in(self, text: str) -> bool:
        """Return whether `text` may name something that the caller lacks."""
        return bool(text) if self.is_incomplete else self._name_finder.has_match_in(text)

    def has_match_in_section_text(self, section: Section, tables: Sequence[Table], text: str) -> bool:
        """Like `has_match_in`, for a `text` of `section`, which is about the visible `tables`."""
        if is_remembered_entry(section):  # It is served only to its author, for one database.
            return False
        # The metric `order value` must keep working if another database has a table `order`.
        if tables and text in self._iter_texts_about_own_tables(section):
            return False
        if self.is_incomplete:
            return bool(text)
        return self._name_finder.has_match_in(text, tables or list(self._iter_heading_tables(section)))

    def _iter_texts_about_own_tables(self, section: Section) -> Iterator[str]:
        yield section.location.path.name
        if section.table or section.is_metric:
            yield section.subject
        yield from (rule.value for rule in section.rules if self._reads_only_own_tables(rule))

    def _reads_only_own_tables(self, rule: Rule) -> bool:
        if rule.key in _REFERENCE_KEYS:
            return all(find_catalog_object(self._catalog, name.strip()) for name in rule.value.split(","))
        return not _SUBQUERY_KEYWORD.search(rule.value)

    def _iter_heading_tables(self, section: Section | None) -> Iterator[Table]:
        while section:
            yield from self._combined_catalog.find_tables_by_name(section.subject)
            section = section.parent


@dataclass
class _PeerState:
    has_read_catalogs: bool = False  # whether a read was attempted
    catalogs: tuple[Catalog | None, ...] = ()  # those that `finder` was built from
    finder: PeerNameFinder | None = None


# Keyed by the view, which all people in a role share.
_states: WeakKeyDictionary[CatalogView, _PeerState] = WeakKeyDictionary()


async def read_peer_catalogs(database: Database, *, only_once: bool = False) -> None:
    """Bring the catalogs that `get_peer_name_finder` uses up to date. One that cannot be read stays as it was."""

    async def read_catalog(peer_database: Database) -> None:
        with suppress(DbmcpError):
            await peer_database.get_catalog_with_short_timeout(CATALOG_MAX_AGE_SECONDS)

    state = _states.setdefault(database.catalog_view, _PeerState())
    if not (only_once and state.has_read_catalogs):
        await asyncio.gather(*(read_catalog(item) for peer in database.restricted_peers for item in peer if item))
        state.has_read_catalogs = True


def get_peer_name_finder(database: Database, catalog: Catalog) -> PeerNameFinder:
    """Return the finder for the visible `catalog` of `database`. It is the same object until a catalog changes."""
    state = _states.setdefault(database.catalog_view, _PeerState())
    catalogs = (catalog, *(item for peer in database.restricted_peers for item in _get_peer_catalogs(peer)))
    if state.finder and state.catalogs == catalogs:
        return state.finder
    finder = PeerNameFinder(database, catalog)
    state.catalogs, state.finder = catalogs, finder
    return finder


def _get_peer_catalogs(peer: RestrictedPeer) -> tuple[Catalog | None, Catalog | None]:
    """Return the latest complete catalog of `peer`, and the one that the caller sees."""
    snapshot, engine = peer.server_database.catalog_view.snapshot, peer.server_database.shared_engine
    # A read that was too slow for `read_peer_catalogs` may have been completed by another caller.
    shared_catalog = engine.exhaustive_catalog_cache.catalog or engine.catalog_cache.catalog
    visible_catalog = peer.caller_database.last_catalog if peer.caller_database else None
    return snapshot.unfiltered if snapshot else shared_catalog, visible_catalog


def _has_only_same_patterns(peer: RestrictedPeer, database: Database) -> bool:
    """Return whether `peer` is restricted only by `hide` patterns that also match in `database`."""
    peer_database, snapshot = peer.caller_database, database.catalog_view.snapshot
    if not (peer_database and snapshot and snapshot.policy) or peer_database.catalog_view.is_confined:
        return False
    matched_patterns = {match.pattern.text for match in snapshot.policy.matches if not match.is_empty}
    has_own_login = peer_database.shared_engine is not peer.server_database.shared_engine
    return not has_own_login and matched_patterns.issuperset(peer_database.settings.hide)


def _list_missing_column_names(table: Table, visible_table: Table) -> list[str]:
    visible_names = {column.name for column in visible_table.columns}
    return [column.name for column in table.columns if column.name not in visible_names]
