"""Prepares the notes that go with a `schema` or `profile` reply."""

from collections.abc import Sequence
from dataclasses import replace

from dbmcp.analysis.knowledge.index import Knowledge
from dbmcp.analysis.knowledge.lookup import get_knowledge
from dbmcp.analysis.knowledge.selection import DisplayedTable, get_section_selector
from dbmcp.analysis.knowledge.subjects import find_table
from dbmcp.analysis.search_terms import extract_content_terms
from dbmcp.database import Database
from dbmcp.model.catalog import Catalog
from dbmcp.model.knowledge import Section
from dbmcp.render.notes import NotesRenderer
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.knowledge.validation import find_stale_rules, format_stale_note

MAX_KEYWORDS = 20


async def prepare_schema_notes(
    database: Database,
    catalog: Catalog,
    tables: Sequence[DisplayedTable],
    search: str,
    matches: Sequence[Section],
    is_listing: bool,
) -> NotesRenderer:
    """Return the renderer of the notes on `tables` and on `search`, which found the sections `matches`.

    `is_listing` is true for the reply without arguments, which has every term that fits.
    """
    knowledge = await get_knowledge(database, catalog)
    selector = await run_in_worker(lambda: get_section_selector(knowledge, database.settings))
    matches = [section for section in matches if section in knowledge.source_indexes]  # a file may have changed since
    keywords = [] if is_listing else [*extract_content_terms(search), *(table.name.name.lower() for table, _ in tables)]
    renderer = NotesRenderer(
        selector.select_for_schema(tables, matches, includes_all_terms=is_listing),
        knowledge.source_indexes,
        knowledge.source_problems,
        keywords[:MAX_KEYWORDS],
        general_sections=set(selector.general_sections),
    )
    return await _add_stale_notes(database, knowledge, renderer)


async def render_table_notes(database: Database, table_name: str, column_names: Sequence[str], max_bytes: int) -> str:
    """Return the sections on the table `table_name` and on `column_names`, or "" if it has none or is not a table."""
    knowledge = await get_knowledge(database)
    if not (table := find_table(knowledge.catalog, table_name)):
        return ""
    selector = await run_in_worker(lambda: get_section_selector(knowledge, database.settings))
    sections = selector.select_for_tables([(table, [item for item in table.columns if item.name in column_names])])
    renderer = NotesRenderer([[section for section in sections if section.has_content]], knowledge.source_indexes)
    return (await _add_stale_notes(database, knowledge, renderer)).render_text(max_bytes)


async def _add_stale_notes(database: Database, knowledge: Knowledge, renderer: NotesRenderer) -> NotesRenderer:
    """Validate the rules and examples of the sections that the longest reply could show."""
    sections = await run_in_worker(lambda: renderer.fit_sections(database.settings.max_bytes))
    if not any(section.rules or section.examples for section in sections):
        return renderer
    reasons = await find_stale_rules(database, knowledge, sections)
    return replace(renderer, stale_notes={item: format_stale_note(item, reason) for item, reason in reasons.items()})
