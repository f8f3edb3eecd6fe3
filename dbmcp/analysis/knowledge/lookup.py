"""Returns the Knowledge of a Database, which is cached until a file or the catalog changes."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.memory.entry import is_section_visible
from dbmcp.analysis.knowledge.sources import LoadedNotes, get_cached_notes, load_notes
from dbmcp.database import CATALOG_MAX_AGE_SECONDS, Database
from dbmcp.model.catalog import Catalog
from dbmcp.model.knowledge import ParsedNotes
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.knowledge.dbt.sections import build_project_notes
lazy from dbmcp.analysis.knowledge.shared_notes import get_peer_name_finder, read_peer_catalogs

__all__ = ["get_cached_knowledge", "get_knowledge", "load_knowledge", "load_notes"]


class _CacheEntry(NamedTuple):
    notes: LoadedNotes
    knowledge: Knowledge


_entries: WeakKeyDictionary[Database, _CacheEntry] = WeakKeyDictionary()


async def get_knowledge(database: Database, catalog: Catalog | None = None) -> Knowledge:
    """Return the notes as they are on disk now, resolved against `catalog`, which by default may be a minute old."""
    catalog = catalog or await database.get_catalog(CATALOG_MAX_AGE_SECONDS)
    if database.restricted_peers:
        await read_peer_catalogs(database)
    return await run_in_worker(lambda: load_knowledge(database, catalog))


def load_knowledge(database: Database, catalog: Catalog) -> Knowledge:
    """Like `get_knowledge`, but blocking. `catalog` must come from `database`."""
    notes = load_notes(database.settings)
    entry = _entries.get(database)
    peer_names = get_peer_name_finder(database, catalog) if database.restricted_peers else None
    if not (
        entry
        and entry.notes is notes
        and entry.knowledge.catalog is catalog
        and entry.knowledge.peer_names is peer_names
    ):
        snapshot = database.catalog_view.snapshot
        policy = snapshot.policy if snapshot else None
        database_notes = _build_database_notes(notes, database, catalog)
        hidden_names = policy.hidden_names if policy else None
        knowledge = Knowledge(database_notes, catalog, hidden_names, peer_names, database.settings.max_bytes)
        entry = _entries[database] = _CacheEntry(notes, knowledge)
    return entry.knowledge


def get_cached_knowledge(database: Database) -> Knowledge | None:
    """Return the result of `get_knowledge` if neither a file nor the catalog can have changed since, else None."""
    entry = _entries.get(database)
    if not entry or entry.knowledge.catalog is not database.get_cached_catalog(CATALOG_MAX_AGE_SECONDS):
        return None
    return entry.knowledge if entry.notes is get_cached_notes(database.settings) else None


def _build_database_notes(notes: LoadedNotes, database: Database, catalog: Catalog) -> ParsedNotes:
    """Return the Markdown sections that apply to `database`, followed by those of the dbt projects."""
    sections = [section for section in notes.sections if is_section_visible(section, database.name, database.scope)]
    problems = list(notes.problems)
    for project in notes.dbt_projects:
        project_notes = build_project_notes(project, database, catalog)
        sections += project_notes.sections
        problems += project_notes.problems
    return ParsedNotes(sections, problems)
