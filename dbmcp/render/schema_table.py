"""Renders one table as a line of columns, optionally followed by detail lines such as its indexes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp import number_format
from dbmcp.escaping import escape_control_characters
from dbmcp.model.catalog import Catalog, Column, ForeignKey, Index, Table, TableKind, TableName
from dbmcp.model.join_keys import JoinKey, JoinKeys
from dbmcp.model.rows import TypeCategory
from dbmcp.model.statistics import TableSummary
from dbmcp.render.column_summary import format_column_summary
from dbmcp.render.text import collapse_whitespace, format_count, format_error_summary, truncate_to_length

UNLIMITED = 1_000_000
MAX_INFERRED_TARGETS = 6  # for one polymorphic column
_EMPTY_SUMMARY = TableSummary()

_SEPARATOR = re.compile(r"[\s_.-]+")
# Matches a quoted token such as `'a  b'` (group 1), the text of a `-- comment` (group 2), or whitespace.
_QUOTED_OR_SPACE = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|--([^\n]*)|\s+""")


class TableStyle(NamedTuple):
    """The level of detail of a rendered table. Lengths are in characters."""

    has_details: bool = False
    has_types: bool = True
    is_compact: bool = False  # omits the types of keys and of text, and a target column of the same name
    max_columns: int = UNLIMITED
    max_comment_length: int = 160
    max_sql_length: int = UNLIMITED
    max_list_items: int = 30
    omission_note: str = ""  # tells the reader what this style omits


@dataclass(slots=True)
class TableRenderer:
    """Renders the tables of `catalog`, with the row counts and values in `summaries`."""

    catalog: Catalog
    # If a table has more columns than the style allows, those with the highest relevance are displayed.
    get_column_relevance: Callable[[Column], int] = lambda column: 0
    has_secret_default: Callable[[Table, Column], bool] = lambda table, column: False
    summaries: Mapping[TableName, TableSummary] = field(default_factory=dict)
    selected_columns: Mapping[TableName, Sequence[Column]] = field(default_factory=dict)  # default: all
    join_keys: JoinKeys = field(default_factory=JoinKeys)  # only its inferred keys are used

    def render_table(self, table: Table, style: TableStyle) -> str:
        """Return the line for `table`, followed by indented detail lines if `style` has details."""
        lines = [
            self._format_table_line(table, style),
            *(f"  {line}" for line in self._iter_detail_lines(table, style)),
        ]
        return "\n".join(map(escape_control_characters, lines))

    def select_displayed_columns(self, table: Table, style: TableStyle) -> Sequence[Column]:
        """Return up to `style.max_columns` columns in table order, preferring relevant columns and then keys."""
        columns = self.selected_columns.get(table.name, table.columns)
        if len(columns) <= style.max_columns:
            return columns
        key_names = set(table.primary_key)
        key_names.update(name for key in table.foreign_keys for name in key.columns)
        key_names.update(name for key in self._list_inferred_keys(table) for name in key.columns)
        ranked = sorted(columns, key=lambda column: (-self.get_column_relevance(column), column.name not in key_names))
        displayed_names = {column.name for column in ranked[: style.max_columns]}
        return [column for column in table.columns if column.name in displayed_names]

    def _format_table_line(self, table: Table, style: TableStyle) -> str:
        heading_parts = [self.catalog.format_table_name(table.name)]
        summary = self._get_table_summary(table)
        estimate = table.row_estimate if summary.row_estimate is None else summary.row_estimate
        if table.kind is not TableKind.TABLE:
            heading_parts.append(table.kind)
        if summary.row_count is not None:
            heading_parts.append(format_count(summary.row_count, "row"))
        elif summary.row_count_lower_bound:
            heading_parts.append(f"over {number_format.format_compact_count(summary.row_count_lower_bound)} rows")
        elif estimate is not None:
            heading_parts.append(
                f"~{number_format.format_compact_count(estimate)} {'row' if estimate == 1 else 'rows'}"
            )
        if table.partitions and style.has_types:
            heading_parts.append(f"in {format_count(len(table.partitions), 'partition')}")
        if table.has_row_security:
            heading_parts.append("(row security)")
        heading_parts += _format_object_comment(table.comment, table.name.name, table, style)

        columns = self.select_displayed_columns(table, style)
        parts = [self._format_column(table, column, style) for column in columns]
        if len(columns) < len(table.columns):
            parts.append(f"… {len(table.columns) - len(columns)} more{'' if style.is_compact else ' columns'}")
        if len(table.primary_key) > 1 and style.has_types:
            parts.append(f"pk{self._format_column_list(table.primary_key)}")
        parts += (
            f"{self._format_column_list(key.columns)} {self._format_foreign_key(table, key, style)}"
            for key in table.foreign_keys
            if len(key.columns) > 1
        )
        parts += (
            f"{self._format_column_list(key.columns)} {self._format_inferred_key(key, style)}"
            for key in self._list_inferred_keys(table)
            if len(key.columns) > 1
        )
        if error_message := table.read_error or summary.read_error:
            parts.append(f"unreadable ({format_error_summary(error_message)})")
        label = (
            " ".join(heading_parts)
            if len(heading_parts) > 1
            else self.catalog.identifier_rules.quote_line_label(heading_parts[0])
        )
        return f"{label}: {', '.join(parts) or 'no columns'}"

    def _format_column(self, table: Table, column: Column, style: TableStyle) -> str:
        words = [self.catalog.identifier_rules.quote_name(column.name)]
        references = [
            self._format_foreign_key(table, key, style) for key in table.foreign_keys if key.columns == (column.name,)
        ]
        inferred_keys = [key for key in self._list_inferred_keys(table) if key.columns == (column.name,)]
        references += (self._format_inferred_key(key, style) for key in inferred_keys[:MAX_INFERRED_TARGETS])
        if len(inferred_keys) > MAX_INFERRED_TARGETS:
            references.append("~> …")
        flags = ["masked"] if column.is_masked else []
        if not style.has_types:
            return " ".join(words + flags + references)
        # A database does not know which of a view's columns can be null.
        nullable = column.is_nullable and table.kind is TableKind.TABLE and column.name not in table.primary_key
        is_key = bool(references) or table.primary_key == (column.name,)
        if not (style.is_compact and (is_key or column.category is TypeCategory.TEXT)):
            words.append(column.type or "any")
        words[-1] += "?" if nullable else ""
        words += flags
        if table.primary_key == (column.name,):
            words.append("pk")
        elif len(references) == len(inferred_keys) and (column.name,) in table.unique_keys:
            words.append("unique")
        words += dict.fromkeys(references)
        words += format_column_summary(
            column,
            self._get_table_summary(table),
            self.catalog.identifier_rules,
            style.max_list_items,
            style.has_details,
        )
        if style.has_details and column.generation_expression:
            words.append(f"as ({_format_single_line_sql(column.generation_expression, style)})")
        elif style.has_details and column.default:
            default = (
                "(withheld)"
                if self.has_secret_default(table, column)
                else _format_single_line_sql(column.default, style)
            )
            words.append(f"default {default}")
        return " ".join(words + _format_object_comment(column.comment, column.name, table, style))

    def _format_foreign_key(self, table: Table, key: ForeignKey, style: TableStyle) -> str:
        cardinality = self._format_cardinality(table, key) if style.has_types else ""
        return f"-> {self._format_key_target(key, style)}{cardinality}{_format_qualifier(key)}"

    def _format_inferred_key(self, key: JoinKey, style: TableStyle) -> str:
        text = f"~> {self._format_key_target(key.foreign_key, style)}"
        if key.condition:
            rules = self.catalog.identifier_rules
            text += f" if {rules.quote_name(key.condition.column)}={rules.quote_literal(key.condition.value)}"
        return text

    def _format_key_target(self, key: ForeignKey, style: TableStyle) -> str:
        target = self.catalog.format_table_name(key.target)
        has_same_name = key.target_columns == key.columns
        is_implied = style.is_compact and has_same_name
        if not style.has_types:
            is_implied = has_same_name or key.target_columns == ("id",)
        if is_implied and len(key.columns) == 1:
            return target
        return target + self._format_column_suffix(key.target_columns)

    def _format_column_suffix(self, names: Sequence[str]) -> str:
        """Return `.a` or `(a, b)`, to follow a table name."""
        if len(names) > 1:
            return self._format_column_list(names)
        return "." + self.catalog.identifier_rules.quote_name(names[0])

    def _list_inferred_keys(self, table: Table) -> list[JoinKey]:
        return [key for key in self.join_keys.get_outgoing(table.name) if not key.is_declared]

    def _format_cardinality(self, table: Table, key: ForeignKey) -> str:
        if table.has_unique_key_within(key.columns) and key.caveat != "period":
            return " 1:1"
        # A reader may assume that film_category has one row for each film, so state the ratio if it has more.
        ratio = self._get_table_summary(table).rows_per_parent.get(key.columns, 0)
        if 1.1 < ratio < 10:
            return f" (~{ratio:.1f} rows per {self.catalog.identifier_rules.quote_name(key.target.name)})"
        return ""

    def _iter_detail_lines(self, table: Table, style: TableStyle) -> Iterator[str]:
        if not style.has_details:
            return
        format_table_name = self.catalog.format_table_name
        incoming = [
            format_table_name(child.name) + self._format_column_suffix(key.columns) + _format_qualifier(key)
            for child, key in self.catalog.incoming_foreign_keys.get(table.name, ())
        ]
        incoming += (
            f"~{format_table_name(key.table)}{self._format_column_suffix(key.columns)}"
            for key in self.join_keys.get_incoming(table.name)
            if not key.is_declared
        )
        # Only the first and the last partition are named.
        partitions = [format_table_name(name) for name in table.partitions[:1] + table.partitions[1:][-1:]]
        partition_separator = " … " if len(table.partitions) > 2 else ", "
        items_by_label = {
            "indexes": [self._format_index(table, index, style) for index in table.indexes],
            "checks": [_format_single_line_sql(check, style) for check in table.checks],
            "referenced by": incoming,
            "partitions": [partition_separator.join(partitions)] if partitions else [],
            "definition": [_format_single_line_sql(table.definition, style)] if table.definition else [],
        }
        for label, items in items_by_label.items():
            if items:
                overflow = [f"… {len(items) - style.max_list_items} more"] if len(items) > style.max_list_items else []
                yield f"{label}: {'; '.join(items[: style.max_list_items] + overflow)}"

    def _format_index(self, table: Table, index: Index, style: TableStyle) -> str:
        quote = self.catalog.identifier_rules.quote_name
        terms = (
            quote(term) if table.get_column(term) else _format_single_line_sql(term, style) for term in index.columns
        )
        where = index.predicate and f"where {_format_single_line_sql(index.predicate, style)}"
        words = (quote(index.name), "unique" if index.is_unique else "", index.method, f"({', '.join(terms)})", where)
        return " ".join(filter(None, (*words, "invisible" if index.is_invisible else "")))

    def _format_column_list(self, names: Sequence[str]) -> str:
        return f"({', '.join(map(self.catalog.identifier_rules.quote_name, names))})"

    def _get_table_summary(self, table: Table) -> TableSummary:
        return self.summaries.get(table.name, _EMPTY_SUMMARY)


def _format_qualifier(key: ForeignKey) -> str:
    return f" ({key.caveat})" if key.caveat else ""


def _format_object_comment(text: str, name: str, table: Table, style: TableStyle) -> list[str]:
    """Return the comment of the table or column `name`, unless it only repeats the name, as `Entity Id` does."""
    if not (style.max_comment_length and text):
        return []
    repetitions = (name, f"the {name}", f"{name} table", f"{table.name.name} {name}")
    if _remove_separators(text) in map(_remove_separators, repetitions):
        return []
    return _format_comment(text, style)


def _remove_separators(text: str) -> str:
    return _SEPARATOR.sub("", text).casefold()


def _format_comment(text: str, style: TableStyle) -> list[str]:
    if not (style.max_comment_length and text.strip()):
        return []
    return [f"/* {truncate_to_length(collapse_whitespace(text), style.max_comment_length).replace('*/', '* /')} */"]


def _format_single_line_sql(sql: str, style: TableStyle) -> str:
    """Return `sql` on one line. `-- x` becomes `/* x */`, since it would otherwise comment out the rest."""

    def replace_match(match: re.Match[str]) -> str:
        quoted, comment = match.groups("")
        if quoted:
            return quoted
        return "".join(_format_comment(comment, style)) or " "

    single_line = _QUOTED_OR_SPACE.sub(replace_match, sql)
    return truncate_to_length(single_line.strip(), style.max_sql_length)
