"""Selects the tables of a `schema` reply, and divides its byte budget between tables and notes."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from dbmcp.analysis.name_resolution import list_matching_tables, resolve_table
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.render import schema_page
from dbmcp.render.schema_page import SchemaPage, render_table_outline
from dbmcp.render.schema_table import TableRenderer, TableStyle
from dbmcp.render.text import format_notes, get_utf8_length, truncate_to_bytes
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.column_semantics.sensitivity import is_secret_default
lazy from dbmcp.analysis.join_keys import get_cached_join_keys, infer_join_keys
lazy from dbmcp.analysis.knowledge.serving import prepare_schema_notes
lazy from dbmcp.analysis.schema.table_summary import read_displayed_samples, read_table_summaries
lazy from dbmcp.analysis.search import build_column_scorer, search_schema
lazy from dbmcp.model.knowledge import Section
lazy from dbmcp.model.search import SearchResult
lazy from dbmcp.render.notes import NotesRenderer
lazy from dbmcp.render.search_result import format_unread_tables, render_search_footer

MAX_TABLE_NAMES = 200
MAX_UNKNOWN_NAME_LOOKUPS = 5  # each costs a search for the nearest names
MAX_SEARCH_CHARACTERS = 2_000
MAX_SEARCH_PROBE_AGE_SECONDS = 60
MAX_NO_MATCH_BYTES = 4_000
NAMES_ONLY_HINT = 'Names only. For columns: schema(search="words or a question") or schema(tables=["name", "prefix*"]).'

_INFERRED_KEY_LEGEND = ", ~> inferred key"
_INCOMPLETE_NOTE = "\nnote: Some values are still unread; a later call continues."
_RESERVED_BYTES = len(_INFERRED_KEY_LEGEND + _INCOMPLETE_NOTE)


@dataclass(slots=True)
class TableSelection:
    """The tables to show, with the styles to try from most to least detailed."""

    tables: Sequence[Table]
    styles: Sequence[TableStyle]
    footer_lines: list[str] = field(default_factory=list)
    max_bytes: int | None = None
    columns: Mapping[TableName, Sequence[Column]] = field(default_factory=dict)  # default: all
    matching_sections: Sequence[Section] = ()  # of the notes
    is_fallback: bool = False  # the search matched no table, so all are listed


async def describe_schema(database: Database, max_bytes: int, tables: Sequence[str] = (), search: str = "") -> str:
    """Return a description of the named `tables` in detail, else of the best matches for `search`, else of all tables.

    Raises RequestError if an argument is too long, or if no name in `tables` can be resolved.
    """
    if len(tables) > MAX_TABLE_NAMES:
        raise RequestError(f"tables: at most {MAX_TABLE_NAMES} names. Ask for fewer, or use a pattern such as sales_*.")
    if len(search) > MAX_SEARCH_CHARACTERS:
        raise RequestError(f"search: at most {MAX_SEARCH_CHARACTERS} characters. Send the question or its key words.")
    catalog = await database.get_catalog()
    if names := [name for name in tables if name.strip()]:
        selection = _select_tables_by_name(catalog, names)
    elif search.strip() and catalog.tables:
        selection = _select_tables_by_search(catalog, await search_schema(database, catalog, search))
    else:
        selection = TableSelection(_sort_views_last(list(catalog.tables.values())), schema_page.LISTING_STYLES)

    is_listing = not (names or search.strip())
    notes = (
        await _prepare_notes(database, catalog, selection, search, is_listing) if database.settings.has_notes else None
    )
    notes_bytes = await run_in_worker(notes.measure_bytes) if notes else 0
    footer = truncate_to_bytes("\n".join([*selection.footer_lines, *format_notes(list(catalog.notes))]), max_bytes // 3)
    # The notes are guaranteed a third of the reply, plus what the tables do not use. 3 bytes are line breaks.
    byte_budget = max_bytes - min(notes_bytes, max_bytes // 3) - get_utf8_length(footer) - 3
    renderer = TableRenderer(catalog, has_secret_default=_has_secret_default, selected_columns=selection.columns)
    if search:
        renderer.get_column_relevance = build_column_scorer(search)
    body = await _render_selected_tables(
        database, renderer, selection, min(byte_budget, selection.max_bytes or byte_budget)
    )
    text = f"{body}\n{footer}" if footer else body
    if notes and notes_bytes:
        notes_budget = max_bytes - get_utf8_length(text) - 2
        if notes_bytes > max_bytes and not names:  # More of them would cost tokens, and still be incomplete.
            notes_budget = min(notes_budget, max_bytes // 3)
        text = f"{text}\n\n{await run_in_worker(lambda: notes.render_text(notes_budget))}".rstrip()
    return truncate_to_bytes(text, max_bytes)


async def _prepare_notes(
    database: Database, catalog: Catalog, selection: TableSelection, search: str, is_listing: bool
) -> NotesRenderer:
    tables = [(table, selection.columns.get(table.name, table.columns)) for table in selection.tables]
    notes = await prepare_schema_notes(database, catalog, tables, search, selection.matching_sections, is_listing)
    if selection.is_fallback and await run_in_worker(notes.measure_bytes) > MAX_NO_MATCH_BYTES:
        return await prepare_schema_notes(database, catalog, (), search, selection.matching_sections, is_listing)
    return notes


async def _render_selected_tables(
    database: Database, renderer: TableRenderer, selection: TableSelection, byte_budget: int
) -> str:
    heading, tables = schema_page.format_catalog_heading(renderer.catalog), selection.tables
    if not tables:
        return heading
    heading_with_legend = f"{heading} ({schema_page.LEGEND})"
    page = schema_page.render_page_within_budget(
        renderer, tables, selection.styles, byte_budget - get_utf8_length(heading_with_legend) - 1
    )
    if not page:
        names = render_table_outline(
            renderer.catalog, tables, byte_budget - get_utf8_length(heading) - get_utf8_length(NAMES_ONLY_HINT) - 2
        )
        return f"{heading}\n{NAMES_ONLY_HINT}\n{names}"
    page = page._replace(remaining_bytes=page.remaining_bytes - _RESERVED_BYTES)
    page = await _add_inferred_facts(database, renderer, page, tables)
    if " ~> " in page.text:
        heading_with_legend = f"{heading} ({schema_page.LEGEND}{_INFERRED_KEY_LEGEND})"
    text = f"{heading_with_legend}\n{page.text}"
    if page.remaining_bytes >= 0 and any(summary.is_incomplete for summary in renderer.summaries.values()):
        text += _INCOMPLETE_NOTE
    return text


async def _add_inferred_facts(
    database: Database, renderer: TableRenderer, page: SchemaPage, tables: Sequence[Table]
) -> SchemaPage:
    """Return `page` with inferred keys and then summaries, for the tables that have bytes left for them."""
    if not page.style.has_types:
        renderer.join_keys = await run_in_worker(lambda: get_cached_join_keys(database, renderer.catalog))
        return schema_page.add_table_summaries(page, renderer, tables)
    # Probing the many tables of a long search reply would take most of the call. Their row counts are still checked.
    max_probe_age = MAX_SEARCH_PROBE_AGE_SECONDS if page.style.is_compact else 0
    await read_displayed_samples(database, tables, refresh_oldest=not max_probe_age)
    displayed_columns = [(table, renderer.select_displayed_columns(table, page.style)) for table in tables]
    summaries, renderer.join_keys = await asyncio.gather(
        read_table_summaries(database, displayed_columns, page.style.has_details, max_probe_age),
        infer_join_keys(database, tables),
    )
    byte_budget = page.remaining_bytes + get_utf8_length(page.text)
    if full_page := schema_page.render_page_within_budget(
        replace(renderer, summaries=summaries), tables, [page.style], byte_budget
    ):
        page = full_page
    else:
        page = schema_page.add_table_summaries(page, renderer, tables)
        page = schema_page.add_table_summaries(page, replace(renderer, summaries=summaries), tables)
    renderer.summaries = summaries
    return page


def _select_tables_by_name(catalog: Catalog, names: Sequence[str]) -> TableSelection:
    tables: list[Table] = []
    errors: list[RequestError] = []
    messages = []
    styles: Sequence[TableStyle] = schema_page.DETAILED_STYLES
    for name in dict.fromkeys(names):
        has_match = bool(list_matching_tables(catalog, name))
        if "*" in name and not has_match and (matches := _list_tables_matching_glob(catalog, name)):
            tables += matches
            styles = schema_page.LISTING_STYLES
        elif len(errors) < MAX_UNKNOWN_NAME_LOOKUPS or has_match:
            try:
                tables.append(resolve_table(catalog, name))
            except RequestError as error:
                errors.append(error)
                messages.append(str(error))
        else:
            messages.append(f"No table {name[:200]}.")
    if not tables:
        raise RequestError(" ".join(messages), errors[0].kind, errors[0].object_name)
    return TableSelection(list({table.name: table for table in tables}.values()), styles, format_notes(messages))


def _list_tables_matching_glob(catalog: Catalog, pattern: str) -> list[Table]:
    glob = pattern.strip().lower().replace('"', "").replace("`", "").replace("[", "[[]")
    part_count = glob.count(".") + 1
    return _sort_views_last(
        [table for name, table in catalog.tables.items() if fnmatchcase(".".join(name[-part_count:]).lower(), glob)]
    )


def _select_tables_by_search(catalog: Catalog, result: SearchResult) -> TableSelection:
    if not result.tables:
        note = (
            f"No name or comment matches the search{format_unread_tables(result)}, so these are all the tables. "
            "Search with words from them."
        )
        return TableSelection(
            _sort_views_last(list(catalog.tables.values())),
            schema_page.LISTING_STYLES,
            [note],
            MAX_NO_MATCH_BYTES,
            matching_sections=result.sections,
            is_fallback=True,
        )
    styles = schema_page.COMPACT_SEARCH_STYLES if result.columns else schema_page.SEARCH_STYLES
    return TableSelection(
        result.tables,
        styles,
        render_search_footer(catalog, result),
        columns=result.columns,
        matching_sections=result.sections,
    )


def _has_secret_default(table: Table, column: Column) -> bool:
    is_literal = column.default.startswith("'") and not column.default.startswith("''")
    return is_literal and is_secret_default(table, column, column.default.split("'")[1])


def _sort_views_last(tables: list[Table]) -> list[Table]:
    return sorted(tables, key=lambda table: "view" in table.kind)
