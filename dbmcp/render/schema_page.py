"""Renders several tables within a byte budget: in the most detailed style that fits, or as an outline of names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dbmcp import number_format
from dbmcp.escaping import escape_control_characters
from dbmcp.model.catalog import Catalog, Table, TableKind
from dbmcp.render.schema_table import UNLIMITED, TableRenderer, TableStyle
from dbmcp.render.text import count_fitting_texts, format_count, get_utf8_length

LEGEND = "? nullable, -> many-to-one, ~ approximate"

_DETAILS_ADVICE = "schema(tables=[…]) has them"
_FEWER_TABLES_ADVICE = "Ask for fewer tables; search=… with tables picks the columns"
_NAMES_ONLY_STYLE = TableStyle(
    has_types=False, max_comment_length=0, omission_note=f"Types and comments are left out; {_DETAILS_ADVICE}."
)

# Each sequence of styles is ordered from most to least detailed.
LISTING_STYLES = (
    TableStyle(max_columns=150),
    TableStyle(
        max_columns=60,
        max_comment_length=40,
        max_list_items=10,
        omission_note=f"Long comments and lists are cut; {_DETAILS_ADVICE}.",
    ),
    TableStyle(
        max_columns=60,
        max_comment_length=0,
        max_list_items=10,
        omission_note=f"Comments are left out; {_DETAILS_ADVICE}.",
    ),
    _NAMES_ONLY_STYLE._replace(max_columns=60),
)
SEARCH_STYLES = (
    TableStyle(max_columns=60),
    *LISTING_STYLES[1:],
    _NAMES_ONLY_STYLE._replace(max_columns=20),
    _NAMES_ONLY_STYLE._replace(max_columns=6),
)
_COMPACT_NOTE = "Keys and matching columns; no type is shown for keys and text. schema(tables=[…]) has all."
COMPACT_SEARCH_STYLES = (
    TableStyle(is_compact=True, max_comment_length=80, max_list_items=10, omission_note=_COMPACT_NOTE),
    TableStyle(is_compact=True, max_comment_length=0, max_list_items=10, omission_note=_COMPACT_NOTE),
    *SEARCH_STYLES[-3:],
)
DETAILED_STYLES = (
    TableStyle(has_details=True, max_comment_length=UNLIMITED, max_list_items=300),
    *(
        TableStyle(
            has_details=True,
            max_comment_length=length // 10,
            max_sql_length=length,
            max_list_items=length // 80,
            omission_note="Long texts are cut.",
        )
        for length in (16_000, 4_000, 400)
    ),
    TableStyle(max_comment_length=0, max_list_items=10, omission_note="Comments, defaults and indexes do not fit."),
    *(
        TableStyle(
            has_types=has_types,
            max_columns=max_columns,
            max_comment_length=0,
            max_list_items=10,
            omission_note=f"Not all fits. {_FEWER_TABLES_ADVICE}.",
        )
        for has_types, max_columns in (
            (False, UNLIMITED),
            *((True, 2**power) for power in range(10, 3, -1)),
            (False, 8),
            (False, 3),
        )
    ),
)

MAX_PARTIAL_OUTLINE_BYTES = 6_000  # An incomplete list is only a sample, so it need not fill the reply.
_OMISSION_MARKER_BYTES = len(", … 1000000 more schemas\n".encode())


class SchemaPage(NamedTuple):
    """Tables rendered in one style, and the unused part of the byte budget."""

    style: TableStyle
    table_texts: list[str]  # one for each table
    remaining_bytes: int

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [*self.table_texts, self.style.omission_note]))


def format_catalog_heading(catalog: Catalog) -> str:
    """Return a line such as `PostgreSQL 18, 12 tables, 3 views`."""
    kind_counts = Counter("view" if TableKind.VIEW in table.kind else "table" for table in catalog.tables.values())
    counts = ", ".join(format_count(kind_counts[kind], kind) for kind in sorted(kind_counts))
    return f"{catalog.server_version}, {counts or 'no tables'}"


def render_page_within_budget(
    renderer: TableRenderer, tables: Sequence[Table], styles: Sequence[TableStyle], byte_budget: int
) -> SchemaPage | None:
    """Return `tables` in the first of `styles` that fits in `byte_budget`, or None if none fits."""
    for style in styles:
        remaining_bytes = byte_budget - get_utf8_length(style.omission_note)
        # Skip rendering if even the shortest possible columns would exceed the budget.
        min_bytes_per_item = 7 if style.has_types else 3
        item_count = sum(min(len(table.columns), style.max_columns) + 1 for table in tables)
        if item_count * min_bytes_per_item > remaining_bytes:
            continue
        texts = []
        for table in tables:
            texts.append(renderer.render_table(table, style))
            remaining_bytes -= get_utf8_length(texts[-1]) + 1
            if remaining_bytes < 0:
                break
        else:
            return SchemaPage(style, texts, remaining_bytes)
    return None


def add_table_summaries(page: SchemaPage, renderer: TableRenderer, tables: Sequence[Table]) -> SchemaPage:
    """Return `page` with `renderer.summaries` added to each table for which the remaining bytes suffice."""
    texts = []
    remaining_bytes = page.remaining_bytes
    for table, plain_text in zip(tables, page.table_texts, strict=True):
        text_with_summary = renderer.render_table(table, page.style)
        texts.append(
            text_with_summary
            if get_utf8_length(text_with_summary) - get_utf8_length(plain_text) <= remaining_bytes
            else plain_text
        )
        remaining_bytes -= get_utf8_length(texts[-1]) - get_utf8_length(plain_text)
    return SchemaPage(page.style, texts, remaining_bytes)


def render_table_outline(catalog: Catalog, tables: Sequence[Table], byte_budget: int) -> str:
    """Return one line of table names for each schema: with row counts if they fit, else without, else the top names."""
    schemas = defaultdict(list)
    for table in tables:
        schemas[table.name[:2]].append(table)
    tables_by_prefix = {
        _format_schema_prefix(catalog, schema_tables, len(schemas) == 1): schema_tables
        for schema_tables in schemas.values()
    }

    def format_name(table: Table) -> str:
        return escape_control_characters(catalog.identifier_rules.quote_name(table.name.name))

    def format_name_with_row_count(table: Table) -> str:
        if table.kind is not TableKind.TABLE:
            return f"{format_name(table)} {table.kind}"
        if table.row_estimate:
            return f"{format_name(table)} ~{number_format.format_compact_count(table.row_estimate)}"
        return format_name(table)

    if sum(len(table.name.name) + 2 for table in tables) <= byte_budget:
        for format_entry in (format_name_with_row_count, format_name):
            text = "\n".join(
                prefix + ", ".join(map(format_entry, schema_tables))
                for prefix, schema_tables in tables_by_prefix.items()
            )
            if get_utf8_length(text) <= byte_budget:
                return text
    return _render_top_table_names(catalog, tables_by_prefix, format_name, min(byte_budget, MAX_PARTIAL_OUTLINE_BYTES))


def _format_schema_prefix(catalog: Catalog, schema_tables: Sequence[Table], is_only_schema: bool) -> str:
    first_name = schema_tables[0].name
    if is_only_schema and catalog.format_table_name(first_name) == catalog.identifier_rules.quote_name(first_name.name):
        return ""
    return (
        escape_control_characters(
            ".".join(catalog.identifier_rules.quote_name(part) for part in first_name[:2] if part)
        )
        + ".*: "
    )


def _render_top_table_names(
    catalog: Catalog, tables_by_prefix: dict[str, list[Table]], format_name: Callable[[Table], str], byte_budget: int
) -> str:
    def get_importance_key(table: Table) -> tuple[int, int]:
        return len(catalog.incoming_foreign_keys.get(table.name, ())), table.row_estimate or 0

    bytes_per_schema = (
        byte_budget - sum(get_utf8_length(prefix) + _OMISSION_MARKER_BYTES for prefix in tables_by_prefix)
    ) // len(tables_by_prefix)
    lines = []
    for prefix, schema_tables in tables_by_prefix.items():
        ranked = sorted(schema_tables, key=get_importance_key, reverse=True)
        names = [
            format_name(table)
            for table in ranked[: count_fitting_texts(map(format_name, ranked), bytes_per_schema, ", ")]
        ]
        omitted_count = len(schema_tables) - len(names)
        if omitted_count:
            names.append(f"… {omitted_count} more" if names else format_count(omitted_count, "table"))
        lines.append(prefix + ", ".join(names))
    full_text = "\n".join(lines)
    if get_utf8_length(full_text) <= byte_budget:
        return full_text
    fitting_lines = lines[: count_fitting_texts(lines, byte_budget - _OMISSION_MARKER_BYTES)]
    return "\n".join([*fitting_lines, f"… {len(lines) - len(fitting_lines)} more schemas"])
