"""Describes the schemas of several databases in one reply."""

import asyncio
from collections.abc import Collection

from dbmcp.config.model import DEFAULT_DATABASE_NAME
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout
from dbmcp.errors import CallTimeoutError, DbmcpError
from dbmcp.render.text import get_utf8_length, truncate_to_bytes
lazy from dbmcp.analysis.schema.description import MAX_SEARCH_CHARACTERS, describe_schema
lazy from dbmcp.analysis.search import search_schema

DATABASE_TIMEOUT_SECONDS = 6  # so that one slow database does not delay the reply for the whole call timeout
MAX_BYTES_PER_DATABASE = 3_000  # a larger schema is outlined, except that of the default database
MIN_BYTES_PER_DATABASE = 400


async def build_schema_overview(databases: Collection[Database], max_total_bytes: int, search: str) -> str:
    """Return one schema section per database, best match for `search` first, within `max_total_bytes`."""
    bytes_per_database = max_total_bytes // len(databases)
    if bytes_per_database < MIN_BYTES_PER_DATABASE:
        names = ", ".join(database.name for database in databases)
        return truncate_to_bytes(f"Too many databases to show at once. Name one: {names}", max_total_bytes)

    async def build_database_section(database: Database) -> tuple[int, str]:
        matched_word_count = 0
        max_bytes = min(bytes_per_database, database.settings.max_bytes)
        if not search and database.name != DEFAULT_DATABASE_NAME:
            max_bytes = min(max_bytes, MAX_BYTES_PER_DATABASE)
        heading = truncate_to_bytes(
            f"## database {database.name}: {database.description}".removesuffix(": "), max_bytes // 2
        )
        max_bytes -= get_utf8_length(heading) + 3  # one newline after the heading, two after the section
        try:
            async with enforce_timeout(min(DATABASE_TIMEOUT_SECONDS, database.settings.timeout)):
                matched_word_count, body = await _describe_database_schema(database, max_bytes, search)
        except CallTimeoutError:
            body = "Slow to answer; ask for this database alone."
        except DbmcpError as error:
            body = str(error)
        return matched_word_count, f"{heading}\n{truncate_to_bytes(body, max_bytes)}"

    sections = sorted(await asyncio.gather(*map(build_database_section, databases)), key=lambda section: -section[0])
    return truncate_to_bytes("\n\n".join(text for _, text in sections), max_total_bytes)


async def _describe_database_schema(database: Database, max_bytes: int, search: str) -> tuple[int, str]:
    """Return `SearchResult.matched_word_count`, and the schema."""
    matched_word_count = 0
    # Without a match, `describe_schema` lists all tables, which would obscure the matches in other databases.
    if search.strip() and len(search) <= MAX_SEARCH_CHARACTERS:
        search_result = await search_schema(database, await database.get_catalog(), search)
        matched_word_count = search_result.matched_word_count
        if not (search_result.tables or matched_word_count):
            return 0, "No name or comment matches the search."
    return matched_word_count, await describe_schema(database, max_bytes, search=search)
