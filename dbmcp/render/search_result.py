"""Renders the lines that follow the tables of a search reply: similar tables, values, joins and unmatched words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dbmcp.escaping import escape_control_characters
from dbmcp.model.catalog import Catalog, Table
from dbmcp.model.search import SearchResult, ValueMatch
from dbmcp.render.text import format_count

MAX_SIMILAR_TABLE_LINES = 3  # for one family
MAX_LISTED_ITEMS = 8


def render_search_footer(catalog: Catalog, result: SearchResult) -> list[str]:
    """Return the lines that follow those of `result.tables`."""
    lines: list[str] = []
    for table, members in result.similar_tables:
        lines += _iter_family_lines(catalog, table, members)
    if result.values:
        lines.append(f"values: {_format_values(catalog, result.values)}")
    if result.join_paths:
        lines.append("joins: " + "; ".join(result.join_paths))
    if result.unmatched_words:
        words = _format_list(result.unmatched_words)
        lines.append(f"note: No name or known value matches: {words}{format_unread_tables(result)}")
    return list(map(escape_control_characters, lines))


def format_unread_tables(result: SearchResult) -> str:
    """Return ` (values of 3 tables not searched yet)`, or an empty string if there are none."""
    if not result.unread_table_count:
        return ""
    return f" (values of {format_count(result.unread_table_count, 'table')} not searched yet)"


def _iter_family_lines(catalog: Catalog, table: Table, members: Sequence[Table]) -> Iterator[str]:
    """Yield a line such as `orders_old: like orders, plus note` for each member; for many, one for each difference."""
    groups = defaultdict(list)
    for member in sorted(members, key=lambda member: member.name):
        groups[_format_difference(catalog, table, member)].append(member)
    quote_label = catalog.identifier_rules.quote_line_label
    differences = list(groups.items())
    if len(differences) > MAX_LISTED_ITEMS:
        others = [member for _, group in differences[MAX_LISTED_ITEMS - 1 :] for member in group]
        differences[MAX_LISTED_ITEMS - 1 :] = [(", with other differences", others)]
    for difference, group in differences:
        description = f"like {catalog.format_table_name(table.name)}{difference}"
        listed = group if len(group) <= MAX_LISTED_ITEMS else [*group[:2], group[-1]]
        names = [catalog.format_table_name(member.name) for member in listed]
        if len(listed) < len(group):
            names.insert(-1, f"… {len(group) - len(listed)} more")
        if len(group) <= MAX_SIMILAR_TABLE_LINES:
            yield from (f"{quote_label(name)}: {description}" for name in names)
        else:
            yield f"{quote_label(names[0])}: {description}; so are {', '.join(names[1:])}"


def _format_difference(catalog: Catalog, table: Table, member: Table) -> str:
    quote = catalog.identifier_rules.quote_name
    table_types = {quote(column.name): column.type for column in table.columns}
    member_types = {quote(column.name): column.type for column in member.columns}
    text = f" ({member.kind})" if member.kind is not table.kind else ""
    if added := [name for name in member_types if name not in table_types]:
        text += f", plus {_format_list(added)}"
    if removed := [name for name in table_types if name not in member_types]:
        text += f", without {_format_list(removed)}"
    if retyped := [name for name in member_types if table_types.get(name, member_types[name]) != member_types[name]]:
        text += f", with {_format_list([f'{name} {member_types[name] or "any"}' for name in retyped])}"
    return text


def _format_values(catalog: Catalog, values: Sequence[ValueMatch]) -> str:
    rules = catalog.identifier_rules
    literals = defaultdict(list)
    for table_name, column_name, value, _ in values:
        column = f"{catalog.format_table_name(table_name)}.{rules.quote_name(column_name)}"
        literals[column].append(rules.quote_literal(value))
    return "; ".join(f"{column} has {', '.join(texts)}" for column, texts in literals.items())


def _format_list(items: Sequence[str]) -> str:
    overflow = [f"… {len(items) - MAX_LISTED_ITEMS} more"] if len(items) > MAX_LISTED_ITEMS else []
    return ", ".join([*items[:MAX_LISTED_ITEMS], *overflow])
