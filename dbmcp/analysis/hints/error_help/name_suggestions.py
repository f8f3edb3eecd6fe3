"""Suggestions for an unknown or ambiguous name: the probably intended name, and the names that exist."""

from sqlglot import exp

from dbmcp.analysis.hints.string_comparisons import iter_string_comparisons
from dbmcp.analysis.name_resolution import (
    MAX_LISTED_NAMES,
    find_similar_names,
    format_name_list,
    sort_similar_names_first,
)
from dbmcp.analysis.scopes import FromItem, ScopeResolver
from dbmcp.database import Database
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.model.catalog import Catalog, Table
from dbmcp.render.text import truncate_to_length
lazy from dbmcp.analysis.hints.error_help.join_suggestions import suggest_joins

MAX_LISTED_TABLES = 4
MAX_SUGGESTED_JOINS = 2
MAX_CHECKED_REFERENCES = 100
MAX_TYPE_LENGTH = 500  # characters; a ROW type lists its fields


def suggest_names(database: Database, scopes: ScopeResolver, tree: exp.Expr, error: RequestError) -> list[str]:
    """Return suggestion lines for an error about an unknown or ambiguous name, or an invalid enum label."""
    object_name = error.object_name.lower()
    if error.kind is SqlErrorKind.OTHER:
        return _suggest_enum_labels(scopes, tree, str(error))
    if error.kind is SqlErrorKind.UNKNOWN_TABLE:
        columns = [column for column in tree.find_all(exp.Column) if column.table.lower() == object_name]
        unresolved_column = next((column for column in columns if not scopes.find_column_source(column)), None)
        table = find_unknown_table(tree, error, scopes.catalog)
        if unresolved_column and (not table or scopes.catalog.resolve_table(table)):
            return _suggest_for_unknown_qualifier(database, scopes, unresolved_column)
        return _suggest_for_unknown_table(scopes.catalog, tree, table) if table else []
    references = [
        column for column in tree.find_all(exp.Column) if _get_lowercase_qualified_name(column) == object_name
    ]
    if error.kind is SqlErrorKind.AMBIGUOUS_COLUMN:
        return next(filter(None, (_suggest_for_ambiguous_column(scopes, column) for column in references)), [])
    if error.kind is SqlErrorKind.UNKNOWN_COLUMN and references:
        unknown_columns = (
            column for column in references[:MAX_CHECKED_REFERENCES] if not _does_column_exist(scopes, column)
        )
        return _suggest_for_unknown_column(database, scopes, next(unknown_columns, references[0]))
    return []


def find_unknown_table(tree: exp.Expr, error: RequestError, catalog: Catalog) -> exp.Table | None:
    """Return the table reference that `error` names, or None. Prefer one that `catalog` cannot resolve."""
    dotted_name = f".{error.object_name.lower()}"
    references = [table for table in tree.find_all(exp.Table) if dotted_name.endswith(f".{table.name.lower()}")]
    return min(references, key=lambda table: catalog.resolve_table(table) is not None, default=None)


def _suggest_for_unknown_table(catalog: Catalog, tree: exp.Expr, reference: exp.Table) -> list[str]:
    if same_name_tables := catalog.find_tables_by_name(reference.name):
        in_schema = [table for table in same_name_tables if reference.db.lower() in ("", table.name.schema.lower())]
        if in_schema and reference.catalog.lower() in ("", in_schema[0].name.catalog.lower()):
            names = [catalog.format_table_name(table.name) for table in in_schema[:MAX_LISTED_TABLES]]
            return [f"Write {' or '.join(names)}."]
        qualifier = ".".join(part.name for part in reference.parts[:-1])
        table_list = ", ".join(
            f"{catalog.format_table_name(table.name)} (in {table.name.schema})"
            for table in same_name_tables[:MAX_LISTED_TABLES]
        )
        return [
            f"{qualifier} has no {reference.name} here. The same name, but maybe not the table you mean: {table_list}."
        ]
    cte_names = [cte.alias for cte in tree.find_all(exp.CTE)]
    similar_names = find_similar_names(reference.name, [*(name.name for name in catalog.tables), *cte_names])
    tables = [table for name in similar_names for table in catalog.find_tables_by_name(name)][:MAX_LISTED_TABLES]
    names = [name for name in similar_names if name in cte_names]
    names += [catalog.format_table_name(table.name) for table in tables]
    if names:
        lines = [f"Nearest: {', '.join(names)}."]
        if tables and similar_names[0] not in cte_names:
            lines.append(_format_table_columns(catalog, tables[0], ""))
        return lines
    if 0 < len(catalog.tables) <= MAX_LISTED_NAMES:
        return [f"Tables: {', '.join(map(catalog.format_table_name, catalog.tables))}"]
    return ["Find it with schema(search=…)."]


def _suggest_for_unknown_qualifier(database: Database, scopes: ScopeResolver, column: exp.Column) -> list[str]:
    """Return suggestions for `x.id` where no FROM item is called `x`."""
    sources = next(scopes.iter_visible_from_items(column), [])
    aliased_sources = [source for source in sources if source.node.name.lower() == column.table.lower()]
    if candidates := aliased_sources or [source for source in sources if scopes.has_column(source, column.name)]:
        alternatives = _format_column_alternatives(scopes, candidates, column.name)
        return [f"Nothing in FROM is called {column.table}. Write {alternatives}."]
    if tables := [table for table in scopes.catalog.find_tables_by_name(column.table) if table.get_column(column.name)]:
        if joins := suggest_joins(database, scopes.catalog, sources, tables):
            return [f"{column.table} is not in FROM. Add it{joins[0].marker}: {joins[0].sql}"]
        return [f"{column.table} is not in FROM. Add it."]
    for table in filter(None, (source.table for source in sources)):
        if qualifier_column := table.get_column(column.table):
            column_type = truncate_to_length(qualifier_column.type, MAX_TYPE_LENGTH)
            return [f"{qualifier_column.name} is no table, but a column of type {column_type}."]
    if not sources:
        return ["The query has no FROM. Add one."]
    lines = [f"Nothing in FROM is called {column.table}. It has: {', '.join(source.alias for source in sources)}."]
    return lines + _suggest_other_tables_with_column(database, scopes.catalog, sources, column.name)


def _suggest_for_ambiguous_column(scopes: ScopeResolver, column: exp.Column) -> list[str]:
    sources = next(scopes.iter_visible_from_items(column), [])
    candidates = [source for source in sources if scopes.has_column(source, column.name)]
    if len(candidates) > 1 and not column.table:
        return [f"Write {_format_column_alternatives(scopes, candidates, column.name)}."]
    return []


def _suggest_for_unknown_column(database: Database, scopes: ScopeResolver, column: exp.Column) -> list[str]:
    catalog = scopes.catalog
    name = column.name
    sources = [source for level in scopes.iter_visible_from_items(column) for source in level]
    qualifier_source = scopes.find_column_source(column) if column.table else None
    if column.table and not qualifier_source:
        return _suggest_for_unknown_qualifier(database, scopes, column)
    searched_sources = [qualifier_source] if qualifier_source else sources
    if candidates := [source for source in searched_sources if scopes.has_column(source, name)]:
        if _does_column_exist(scopes, column) and (not qualifier_source or qualifier_source.alias == column.table):
            return [f"{candidates[0].alias} cannot be seen from that part of the query. Join it earlier."]
        alternatives = _format_column_alternatives(scopes, candidates, name, qualified=bool(qualifier_source))
        return [f"Letter case matters: write {alternatives}."]
    if candidates := [source for source in sources if scopes.has_column(source, name)]:
        return [f"Write {_format_column_alternatives(scopes, candidates, name)}."]
    outputs = column.parent_select.expressions if column.parent_select and not qualifier_source else []
    if alias := next((item.alias for item in outputs if item.alias.lower() == name.lower()), None):
        if not catalog.identifier_rules.matches_name(column.this, alias) and column.find_ancestor(exp.Order, exp.Group):
            return [f"Letter case matters: write {catalog.identifier_rules.quote_name(alias)}."]
        return [f"{name} is an alias of this SELECT, which cannot be used there. Repeat its expression."]
    column_names = (
        column_name for source in searched_sources for column_name in _list_exact_case_column_names(scopes, source)
    )
    similar_names = find_similar_names(name, column_names)
    lines = []
    if similar_names:
        lines.append(f"Nearest: {', '.join(map(catalog.identifier_rules.quote_name, similar_names))}.")
    elif not qualifier_source and _is_double_quoted_value(column):
        return [f"If it is text, write {catalog.identifier_rules.quote_literal(name)}: only single quotes make text."]
    lines += _suggest_other_tables_with_column(database, catalog, sources, name)
    for source in searched_sources[:MAX_LISTED_TABLES]:
        if source.table:
            lines.append(_format_table_columns(catalog, source.table, name))
        elif names := _list_exact_case_column_names(scopes, source):
            lines.append(f"{source.alias} has: {format_name_list(catalog.identifier_rules, names)}")
    return list(dict.fromkeys(lines))


def _suggest_enum_labels(scopes: ScopeResolver, tree: exp.Expr, message: str) -> list[str]:
    """Return the labels of the enum if `message` reports a string literal that is not one of them."""
    for comparison in iter_string_comparisons(tree):
        origin = scopes.resolve_column_origin(comparison.column) if f'"{comparison.text}"' in message else None
        if origin and origin.column.enum_labels and comparison.text not in origin.column.enum_labels:
            labels = map(scopes.catalog.identifier_rules.quote_literal, origin.column.enum_labels[:MAX_LISTED_NAMES])
            return [f"{origin.column.name} takes: {', '.join(labels)}"]
    return []


def _suggest_other_tables_with_column(
    database: Database, catalog: Catalog, sources: list[FromItem], name: str
) -> list[str]:
    """Return lines that name other tables with the column `name`, with a JOIN if a key connects them."""
    tables = [table for table in catalog.tables.values() if table.get_column(name)]
    if tables and (joins := suggest_joins(database, catalog, sources, tables)):
        return [f"{join.table_sql} has {name}{join.marker}: {join.sql}" for join in joins[:MAX_SUGGESTED_JOINS]]
    table_names = [catalog.format_table_name(table.name) for table in tables]
    return [f"{name} is in: {', '.join(table_names)}"] if 0 < len(table_names) <= MAX_LISTED_TABLES else []


def _does_column_exist(scopes: ScopeResolver, column: exp.Column) -> bool:
    source = scopes.find_column_source(column)
    return source is not None and any(
        scopes.catalog.identifier_rules.matches_name(column.this, name)
        for name in _list_exact_case_column_names(scopes, source)
    )


def _list_exact_case_column_names(scopes: ScopeResolver, source: FromItem) -> list[str]:
    """Return the column names of `source` in the letter case that a query must use."""
    outputs = source.query.selects if isinstance(source.query, exp.Query) else []
    quoted_aliases = {
        item.alias.lower(): item.alias for item in outputs if item.alias and item.args["alias"].args.get("quoted")
    }
    return [quoted_aliases.get(name, name) for name in scopes.list_column_names(source) if name]


def _format_column_alternatives(
    scopes: ScopeResolver, sources: list[FromItem], name: str, qualified: bool = True
) -> str:
    alternatives = []
    for source in sources[:MAX_LISTED_TABLES]:
        column_names = _list_exact_case_column_names(scopes, source)
        exact_name = next((column_name for column_name in column_names if column_name.lower() == name.lower()), name)
        prefix = f"{source.identifier.sql(scopes.catalog.identifier_rules.sqlglot_dialect)}." if qualified else ""
        alternatives.append(
            prefix + (exact_name if exact_name == "*" else scopes.catalog.identifier_rules.quote_name(exact_name))
        )
    return " or ".join(dict.fromkeys(alternatives))


def _format_table_columns(catalog: Catalog, table: Table, requested_name: str) -> str:
    names = [column.name for column in table.columns]
    if len(names) > MAX_LISTED_NAMES and requested_name:
        names = sort_similar_names_first(requested_name, names)
    return f"{catalog.format_table_name(table.name)} has: {format_name_list(catalog.identifier_rules, names)}"


def _is_double_quoted_value(column: exp.Column) -> bool:
    """Return whether `column` is quoted and in the position of a value, as in `first_name = "Ann"`."""
    is_value = isinstance(column.parent, exp.Predicate) and column.arg_key != "this"
    return bool(column.this.args.get("quoted")) and is_value


def _get_lowercase_qualified_name(column: exp.Column) -> str:
    return ".".join(part.name for part in column.parts).lower()
