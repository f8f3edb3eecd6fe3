"""Validates the arguments of `remember`, and stores them as an entry of the memory file."""

import re
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from dbmcp.analysis import hints
from dbmcp.analysis.knowledge.lookup import get_knowledge
from dbmcp.analysis.knowledge.memory.entry import MemoryEntry, sanitize_line
from dbmcp.analysis.knowledge.memory.file import append_entry
from dbmcp.analysis.knowledge.subjects import find_catalog_object, find_table, format_catalog_object
from dbmcp.analysis.name_resolution import list_matching_tables, resolve_column, resolve_table
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard.tokenizer import QUOTED_TOKEN_TYPES, tokenize_sql
from dbmcp.model.catalog import Catalog, Table
from dbmcp.worker import run_in_worker

_MARKUP = re.compile(r"[#*`<>\[\]{}\\:：]")


async def remember_note(database: Database, about: str, note: str, sql: str, caller: str) -> str:
    """Append an entry to the `memory` file, and return the reply. Raise a DbmcpError if an argument is invalid."""
    path = database.settings.memory
    assert path, "the tool is offered only if memory is set"
    if not (note := sanitize_line(note)):
        raise RequestError("note is empty. Say what you learnt in a sentence or two.")
    catalog = await database.get_catalog()
    subject, tables = _resolve_subject(catalog, sanitize_line(about))
    is_named = database.other_databases or database.name != "default"
    example_sql = sql and await _run_example(database, sql)
    entry = MemoryEntry(subject, note, example_sql, database.name if is_named else "", database.scope)
    timezone = database.settings.timezone
    markdown = entry.format_markdown(datetime.now(ZoneInfo(timezone) if timezone else None).date(), caller)

    policy = (await database.catalog_view.get_snapshot()).policy
    has_hidden_name = bool(policy and policy.hidden_names.has_match_in(f"{subject}\n{note}\n{entry.sql}", tables))
    knowledge = await get_knowledge(database, catalog)
    is_new = not any(entry.is_repeated_in(section) for section in knowledge.sections if section.is_reviewed)
    if is_new:
        is_new = await run_in_worker(lambda: append_entry(path, entry, markdown, dry_run=has_hidden_name))
    if database.settings.hide:
        # One reply for every outcome, as a different one would confirm that a guessed name is hidden.
        return "Remembered as unreviewed, unless it is a duplicate or names hidden data."
    if not is_new:
        return "Already remembered."
    return f"Remembered under {subject if tables else f'the term {subject}'}, as unreviewed."


def _resolve_subject(catalog: Catalog, about: str) -> tuple[str, list[Table]]:
    """Return the heading for `about`, and its table unless it is a term."""
    if found := find_catalog_object(catalog, about):
        table, column = found
        return sanitize_line(format_catalog_object(catalog, table, column)), [table]
    # These raise an error that lists the candidates: for an ambiguous table, and for an unknown column of a table.
    if list_matching_tables(catalog, about):
        resolve_table(catalog, about)
    table_name, _, column_name = about.rpartition(".")
    if owner := find_table(catalog, table_name):
        resolve_column(catalog, owner, column_name)
    if _MARKUP.search(about) or not any(map(str.isalnum, about)):
        raise RequestError("about must be a table, table.column, or a term in plain words, without markup or a colon.")
    return about, []


async def _run_example(database: Database, sql: str) -> str:
    """Execute `sql`, and return it as it is stored: on one line, without comments."""
    statement = None
    try:
        statement = await database.validate_single_statement(sql)
        line = _format_on_one_line(sql, database)
        if line != sql:
            statement = await database.validate_single_statement(line)
        await database.run_statement(statement, database.settings.max_rows)
    except (RequestError, PolicyError) as error:
        raise await hints.add_error_help(database, sql, statement, error) from None
    return line


def _format_on_one_line(sql: str, database: Database) -> str:
    tokens = tokenize_sql(sql, database.dialect.guard_rules)
    line = ""
    for previous, token in pairwise([tokens[0], *tokens]):
        text = sql[token.start : token.end + 1]
        line += " " if token.start > previous.end + 1 else ""
        line += text if token.token_type in QUOTED_TOKEN_TYPES else " ".join(text.split())  # `GROUP BY` is one token
    if sanitize_line(line) != " ".join(line.split()) or line.splitlines() != [line]:
        raise RequestError(
            "sql has a line break, a control character or markup inside quotes. Rewrite it without that."
        )
    return line
