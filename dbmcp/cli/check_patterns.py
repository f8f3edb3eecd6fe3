"""The lines of `dbmcp check` that list what each `hide` and `mask` pattern matches."""

import textwrap
from collections.abc import Iterator, Sequence

from dbmcp.catalog_view import CatalogSnapshot
from dbmcp.escaping import escape_control_characters
from dbmcp.guard.hiding import PatternMatch
from dbmcp.model.catalog import Catalog, Table
from dbmcp.render.text import format_count

_LINE_WIDTH = 110


def format_hide_policy(snapshot: CatalogSnapshot) -> Iterator[str]:
    """Yield every match of each pattern, and then the objects that are restricted because they derive from one."""
    catalog, policy = snapshot.unfiltered, snapshot.policy
    if policy is None:
        return
    for match in policy.matches:
        heading = f"{match.pattern.setting} {match.pattern.text}"
        if match.is_empty:
            yield f"{heading}: no match here (it matches in another database)"
        yield from _format_objects(heading, [*match.tables, *match.unreadable_tables], match.columns, catalog)
    yield from _format_derived_objects(policy.matches, catalog, policy.visible_catalog)


def _format_derived_objects(matches: Sequence[PatternMatch], catalog: Catalog, visible: Catalog) -> Iterator[str]:
    matched_tables = {table.name for match in matches for table in (*match.tables, *match.unreadable_tables)}
    matched_columns = {(table.name, column) for match in matches for table, column in match.columns}
    hidden_tables, hidden_columns, masked_columns = [], [], []
    for table in catalog.tables.values():
        if table.name not in visible.tables:
            if table.name not in matched_tables:
                hidden_tables.append(table)
            continue
        visible_columns = {column.name: column for column in visible.tables[table.name].columns}
        for column in table.columns:
            if (table.name, column.name) in matched_columns:
                continue
            if column.name not in visible_columns:
                hidden_columns.append((table, column.name))
            elif visible_columns[column.name].is_masked:
                masked_columns.append((table, column.name))
    yield from _format_objects("also hidden", hidden_tables, hidden_columns, catalog)
    yield from _format_objects("also masked", [], masked_columns, catalog)


def _format_objects(
    heading: str, tables: Sequence[Table], columns: Sequence[tuple[Table, str]], catalog: Catalog
) -> Iterator[str]:
    table_names = [catalog.format_table_name(table.name) for table in tables]
    column_names = [
        f"{catalog.format_table_name(table.name)}.{catalog.identifier_rules.quote_name(name)}"
        for table, name in columns
    ]
    for names, noun in ((table_names, "whole table"), (column_names, "column")):
        if names:
            line = escape_control_characters(f"{heading}: {format_count(len(names), noun)}: {', '.join(names)}")
            yield textwrap.fill(line, _LINE_WIDTH, subsequent_indent="  ", break_long_words=False)
