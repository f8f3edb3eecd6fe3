"""Reads the tables of every Trino catalog from metadata: one query lists the catalogs, and one more reads each."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from dbmcp.config.settings import Settings
from dbmcp.deadline import enforce_timeout
from dbmcp.engines.trino.connection_config import ConnectionConfig
from dbmcp.engines.trino.dialect import IDENTIFIER_RULES
from dbmcp.engines.trino.values import get_type_category
from dbmcp.errors import CallTimeoutError, RequestError
from dbmcp.guard.parser import parse_view_definition
from dbmcp.model.catalog import Catalog, Column, Table, TableKind, TableName

RowFetcher = Callable[[str], Awaitable[list[list[str]]]]

LISTING_TIMEOUT_FRACTION = 0.4  # of the `timeout` setting; the catalogs are listed concurrently
# Trino cannot report whether a catalog changed, so a listing that takes longer than this is cached.
SLOW_LISTING_SECONDS = 3
LISTING_CACHE_SECONDS = 60
_MAX_CAUSE_LENGTH = 200

_CATALOGS_SQL = "SELECT version(), catalog_name, connector_name FROM system.metadata.catalogs ORDER BY 2"
_SYSTEM_CONNECTORS = ("system", "jmx")  # these describe the cluster, in thousands of columns
_LISTING_ERROR_PREFIX = re.compile(r"^Error listing [\w ]+ for catalog \S+: ")
_TABLES_SQL = """
SELECT 'column', table_schema, table_name, ordinal_position, column_name, data_type, is_nullable, comment
FROM {catalog}.information_schema.columns WHERE table_schema {schema_condition}
UNION ALL SELECT 'view', table_schema, table_name, 0, view_definition, '', '', ''
FROM {catalog}.information_schema.views WHERE table_schema {schema_condition}
UNION ALL SELECT 'materialized view', schema_name, name, 0, definition, storage_schema, storage_table, ''
FROM system.metadata.materialized_views WHERE catalog_name = {name} AND schema_name {schema_condition}
UNION ALL SELECT 'table', schema_name, table_name, 0, '', '', '', comment
FROM system.metadata.table_comments WHERE catalog_name = {name} AND schema_name {schema_condition}"""


class _TableListing(NamedTuple):
    tables: dict[TableName, Table]
    note: str = ""
    expires_at: float = 0


class CatalogReader:
    """Builds the Catalog. With `is_exhaustive`, it ignores the `schemas` setting and caches no tables."""

    def __init__(
        self, fetch_rows: RowFetcher, config: ConnectionConfig, settings: Settings, is_exhaustive: bool
    ) -> None:
        self._fetch_rows = fetch_rows
        self._default_catalog_and_schema = (config.catalog, config.schema)
        self._is_exhaustive = is_exhaustive
        # Tracing hidden columns through views requires every table.
        self._schemas = [] if is_exhaustive else [schema.lower().rpartition(".") for schema in settings.schemas]
        self._listing_timeout_seconds = settings.timeout * LISTING_TIMEOUT_FRACTION
        self._cached_listings: dict[str, _TableListing] = {}

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        """Return the tables of all catalogs, or `previous_catalog` if nothing changed.

        A catalog that fails or times out is omitted, with a note.
        """
        catalog_rows = await self._fetch_rows(_CATALOGS_SQL)
        default_catalog, default_schema = self._default_catalog_and_schema
        catalog_names = [
            name
            for _, name, connector in catalog_rows
            if connector not in _SYSTEM_CONNECTORS or name == default_catalog
        ]
        listings = dict(zip(catalog_names, await asyncio.gather(*map(self._list_tables, catalog_names)), strict=True))
        tables = [table for listing in listings.values() for table in listing.tables.values()]
        tables.sort(
            key=lambda table: (
                table.name.catalog != default_catalog,
                table.name[:2] != self._default_catalog_and_schema,
                table.name,
            )
        )
        notes = [listing.note for listing in listings.values() if listing.note]
        if default_catalog and default_catalog not in catalog_names:
            notes.append(f"the URL names the catalog {default_catalog}, which this user does not have")
        version = catalog_rows[0][0] if catalog_rows else ""
        product = " ".join(["Trino", *re.findall(r"^\d+", version)])
        catalog = Catalog(
            IDENTIFIER_RULES,
            {table.name: table for table in tables},
            [(default_catalog, default_schema)],
            product,
            notes=notes,
        )
        if self._is_exhaustive:
            _clear_ambiguous_view_definitions(catalog)
        if previous_catalog and (previous_catalog.tables, previous_catalog.notes) == (catalog.tables, notes):
            return previous_catalog
        return catalog

    async def _list_tables(self, catalog: str) -> _TableListing:
        if (cached_listing := self._cached_listings.get(catalog)) and time.monotonic() < cached_listing.expires_at:
            return cached_listing
        schema_literals = [
            IDENTIFIER_RULES.quote_literal(schema)
            for schema_catalog, _, schema in self._schemas
            if schema_catalog in ("", catalog)
        ]
        if self._schemas and not schema_literals:
            return _TableListing({})
        schema_condition = f"IN ({', '.join(schema_literals)})" if schema_literals else "<> 'information_schema'"
        sql = _TABLES_SQL.format(
            catalog=IDENTIFIER_RULES.quote_name(catalog),
            name=IDENTIFIER_RULES.quote_literal(catalog),
            schema_condition=schema_condition,
        )
        started_at = time.monotonic()
        try:
            async with enforce_timeout(self._listing_timeout_seconds):
                tables = _build_tables(catalog, await self._fetch_rows(sql))
        except CallTimeoutError:
            note = (
                f"catalog {catalog} is left out: not listed in {self._listing_timeout_seconds:g} s; "
                f"try SHOW SCHEMAS FROM {catalog}"
            )
            self._cached_listings[catalog] = _TableListing({}, note, time.monotonic() + LISTING_CACHE_SECONDS)
            return self._cached_listings[catalog]
        except RequestError as error:
            cause = _LISTING_ERROR_PREFIX.sub("", str(error).splitlines()[0])
            return _TableListing({}, f"catalog {catalog} is left out: {cause[:_MAX_CAUSE_LENGTH]}")
        # An exhaustive listing is never cached, because `hide` and `mask` must not miss a new column.
        if time.monotonic() - started_at > SLOW_LISTING_SECONDS and not self._is_exhaustive:
            note = f"catalog {catalog} is slow to list, so changes to it show up to {LISTING_CACHE_SECONDS} s late"
            self._cached_listings[catalog] = _TableListing(tables, note, time.monotonic() + LISTING_CACHE_SECONDS)
        return _TableListing(tables)


def _build_tables(catalog: str, rows: list[list[str]]) -> dict[TableName, Table]:
    tables: dict[TableName, Table] = {}
    storage_tables = set()
    for row_kind, schema, table_name, _, *attributes, comment in sorted(rows, key=lambda row: int(row[3] or 0)):
        name = TableName(catalog, schema, table_name)
        table = tables.get(name) or tables.setdefault(name, Table(name))
        if row_kind == "column":
            table.columns.append(_build_column(*attributes, comment=comment))
        elif row_kind == "table":
            table.comment = comment
        else:
            definition, storage_schema, storage_table = attributes
            table.kind = TableKind(row_kind)
            table.definition = definition.strip()
            storage_tables.add(TableName(catalog, storage_schema, storage_table))
            storage_tables.add(TableName(catalog, attributes[1], attributes[2]))
    for table in tables.values():
        table.read_error = "" if table.columns else "the connector lists no columns"
    # Omit the storage tables of materialized views, because reading one would bypass `hide`.
    return {name: table for name, table in tables.items() if name not in storage_tables}


def _build_column(name: str, type_name: str, nullable: str, *, comment: str) -> Column:
    length_match = re.fullmatch(r"(?:var)?char\((\d+)\)", type_name)
    display_type = "int" if type_name == "integer" else type_name
    max_length = int(length_match[1]) if length_match else None
    return Column(
        name, display_type, get_type_category(type_name), nullable != "NO", comment=comment, max_length=max_length
    )


def _clear_ambiguous_view_definitions(catalog: Catalog) -> None:
    """Clear the definition of each view with an ambiguous table name, so that the view is hidden.

    Trino does not report the schema in which a view resolves a name such as `users` in `SELECT pin FROM users`.
    """
    for view in catalog.tables.values():
        if not view.definition:
            continue
        parsed_view = parse_view_definition(view.definition, IDENTIFIER_RULES.sqlglot_dialect)
        if not parsed_view:
            continue
        for reference in parsed_view.tables:
            if reference.catalog:
                continue
            candidates = catalog.find_tables_by_name(reference.name)
            match_count = sum(reference.db.lower() in ("", table.name.schema) for table in candidates)
            if match_count > 1:
                view.definition = ""
