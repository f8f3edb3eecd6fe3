"""Extends the hidden objects to everything that derives from them."""

import re
from collections.abc import Mapping

from sqlglot import exp

from dbmcp.dialect.guard_rules import STRING_PATTERN
from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding.column_uses import HiddenReference, iter_hidden_references
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.table_resolution import resolve_tables
from dbmcp.guard.hiding.text_matching import NameMatcher, may_reference_columns
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.guard.tokenizer import tokenize_sql
from dbmcp.model.catalog import Table, TableKind, TableName

# With one of these clauses, an output column also determines which rows are returned, or their order.
_ROW_SHAPING_CLAUSES = ("distinct", "group", "having", "order", "qualify")


def propagate_hidden_objects(hidden: HiddenObjects, views: Mapping[TableName, ParsedStatement | None]) -> None:
    """Add to `hidden`, in place, every table and column that derives from one in it, until a fixed point.

    `views` maps each view to its parsed definition, or to None if that is unreadable.
    """
    previous_count = -1
    while previous_count != hidden.count_objects():
        previous_count = hidden.count_objects()
        for table in hidden.catalog.tables.values():
            if table.kind is TableKind.VIRTUAL:
                _propagate_to_virtual_table(table, hidden)
            for parent in table.parents:
                _propagate_through_inheritance(table, hidden.catalog.tables[parent], hidden)
            if table.name not in hidden.tables:
                _propagate_through_foreign_keys(table, hidden)
                _propagate_to_generated_columns(table, hidden)
                if table.name in views:
                    _propagate_to_view(table, views[table.name], hidden)


def _propagate_through_foreign_keys(table: Table, hidden: HiddenObjects) -> None:
    # A foreign key to an entirely hidden table stays visible, or hiding one table would remove columns from many.
    for key in table.foreign_keys:
        for column, target_column in zip(key.columns, key.target_columns, strict=False):
            if normalize_identifier(target_column) in hidden.hidden_columns.get(key.target, ()):
                hidden.hide_columns(table, [column])
            elif normalize_identifier(target_column) in hidden.masked_columns.get(key.target, ()):
                hidden.mask_columns(table, [column])


def _propagate_to_generated_columns(table: Table, hidden: HiddenObjects) -> None:
    """Hide each column of `table` whose generation expression or default uses a restricted column.

    It is hidden even if its source is only masked, because the pseudonym of `salary > 100` would reveal its value.
    """
    sources = hidden.get_restricted_column_names(table)
    if not sources:
        return
    for column in table.columns:
        expression = column.generation_expression or re.sub(STRING_PATTERN, "", column.default)
        is_unreadable = bool(column.generation_expression) and table.lacks_expressions
        if is_unreadable or may_reference_columns(expression, [name for name in sources if name != column.name]):
            hidden.hide_columns(table, [column.name])


def _propagate_through_inheritance(child: Table, parent: Table, hidden: HiddenObjects) -> None:
    """Apply the restrictions of each table to the other, because reading `parent` returns the rows of `child`."""
    if not hidden.tables.isdisjoint((child.name, parent.name)):
        hidden.tables.update((child.name, parent.name))
    for table, other in ((child, parent), (parent, child)):
        names = {normalize_identifier(column.name) for column in table.columns}
        hidden.hide_columns(table, names.intersection(hidden.hidden_columns.get(other.name, ())))
        hidden.mask_columns(table, names.intersection(hidden.masked_columns.get(other.name, ())))


def _propagate_to_virtual_table(table: Table, hidden: HiddenObjects) -> None:
    """Hide `table` and its shadow tables if any has restricted data, as a full-text search reads all columns."""
    related_tables = [table]
    for suffix in hidden.rules.shadow_table_suffixes:
        related_tables += hidden.catalog.find_tables_by_name(f"{table.name.name}_{suffix}")
    if (
        any(hidden.is_restricted(related.name) for related in related_tables)
        or NameMatcher(name.name for name in hidden.tables).has_match_in(table.definition)
        or _has_restricted_content_table(table, hidden)
    ):
        hidden.tables.update(related.name for related in related_tables)


def _has_restricted_content_table(table: Table, hidden: HiddenObjects) -> bool:
    """Return whether the full-text `table` could read restricted data from its content table.

    `fts5(body, content='notes')` reads the column `body`, and the row ID, from `notes`.
    """
    try:
        token_texts = [token.text for token in tokenize_sql(table.definition, hidden.rules)]
    except PolicyError:
        return True
    for option, operator, content_name in zip(token_texts, token_texts[1:], token_texts[2:], strict=False):
        # FTS5 accepts any prefix of an option's name. An empty value means that there is no content table.
        if operator != "=" or not "content".startswith(option.lower()) or content_name in ("", ",", ")"):
            continue
        sources = hidden.catalog.find_tables_by_name(content_name)
        if not sources:  # A system table, such as sqlite_master.
            return True
        for source in sources:
            restricted_names = hidden.get_restricted_column_names(source)
            if restricted_names and (
                any(hidden.is_restricted_column(source, column.name) for column in table.columns)
                or NameMatcher(restricted_names).has_match_in(table.definition)
                or (source.is_stored and not hidden.is_safe_system_column(source, "rowid"))
            ):
                return True
    return False


def _propagate_to_view(view: Table, definition: ParsedStatement | None, hidden: HiddenObjects) -> None:
    """Hide or mask the columns of `view` that derive from restricted data, or else hide the entire view."""
    try:
        tables = resolve_tables(definition, hidden) if definition else None
    except PolicyError:
        tables = None
    if definition is None or tables is None or _may_expand_restricted_table(view, definition, hidden):
        hidden.tables.add(view.name)
        return
    for reference in iter_hidden_references(definition, tables, hidden):
        output = _find_isolated_output(reference, definition, view, hidden)
        if output is None:
            hidden.tables.add(view.name)
            return
        column_name = view.columns[output.index or 0].name
        if reference.is_masked and output.unalias() is reference.node:  # SELECT email AS address, with no expression
            hidden.mask_columns(view, [column_name])
        else:
            hidden.hide_columns(view, [column_name])


def _may_expand_restricted_table(view: Table, definition: ParsedStatement, hidden: HiddenObjects) -> bool:
    """Return whether `view` reads a table function, and it or its columns name something restricted.

    The guard refuses to read `SELECT * FROM f(users)`, but the view's columns and definition would still be listed.
    """
    if not hidden.rules.has_table_macros or not any(isinstance(table.this, exp.Func) for table in definition.tables):
        return False
    resolved_tables = set(map(hidden.catalog.resolve_table_name, definition.tables))
    names = {token.text for token in definition.tokens} | {column.name for column in view.columns}
    return any(
        table.name not in resolved_tables
        and not names.isdisjoint([table.name.name, *hidden.get_restricted_column_names(table)])
        for table in hidden.catalog.tables.values()
        if hidden.is_restricted(table.name) and table is not view
    )


def _find_isolated_output(
    reference: HiddenReference, definition: ParsedStatement, view: Table, hidden: HiddenObjects
) -> exp.Expr | None:
    """Return the select-list item that contains `reference`, or None if it affects the view's rows or other columns."""
    query = definition.tree
    if not isinstance(query, exp.Select) or query.is_star or len(query.expressions) != len(view.columns):
        return None
    output = reference.node
    while output and output.parent is not query:
        output = output.parent
    if output is None or output.arg_key != "expressions" or any(map(query.args.get, _ROW_SHAPING_CLAUSES)):
        return None
    # Some engines let WHERE, or a later column, refer to an output's alias: SELECT salary AS s … WHERE s > 5.
    if output.alias:
        alias = normalize_identifier(output.alias)
        for column in query.find_all(exp.Column):
            if not column.table and normalize_identifier(column.name) == alias and column is not output.this:
                return None
    # On SQLite, max(salary) selects the row of the other columns. A window function sorts the rows.
    if any(call.parent_select is query for call in output.find_all(exp.AggFunc, exp.Window)):
        return None
    # generate_series(1, salary) adds rows. The tree renames functions, so the names come from the tokens.
    set_functions = hidden.catalog.set_returning_functions
    calls_set_function = any(set_functions is None or call.name in set_functions for call in definition.calls)
    if calls_set_function and output.find(exp.Func):
        return None
    return output
