"""Makes hidden columns unreachable in a read: each restricted table is replaced by a derived table.

    SELECT * FROM users u
    SELECT * FROM (SELECT u.id, <pseudonym of u.email> AS email FROM public.users AS u) AS u

The database resolves the statement's column names itself, and finds only what the derived table has.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from sqlglot import exp

from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import UnsupportedFeatureError
from dbmcp.guard.derived_tables import TableReplacer
from dbmcp.guard.hiding.column_uses import HiddenReference
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.table_resolution import ResolvedTable
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.guard.statement import Substitution
from dbmcp.model.catalog import Table


def build_derived_table_substitutions(
    statement: ParsedStatement, tables: Sequence[ResolvedTable], hidden: HiddenObjects
) -> tuple[Substitution, ...]:
    """Return the substitutions that replace each restricted table in `tables`."""
    tables = [resolved for resolved in tables if hidden.find_restricted_tables(resolved.name.name)]
    if not tables:
        return ()
    replacer = TableReplacer(statement)
    system_columns = _find_system_columns(statement, hidden)
    join_columns = _find_join_columns(statement) if hidden.masked_columns else set()
    for reference, table, name in tables:
        # With its schema, the name means the same table whatever the session's search path is.
        missing_count = len(name) - len(reference.parts)
        missing_qualifiers = [part for part in name[:missing_count] if part]
        qualifier = "".join(f"{hidden.catalog.identifier_rules.quote_name(part)}." for part in missing_qualifiers)
        if hidden.is_restricted(table.name):
            scope = id(reference.parent_select)
            used_system_columns = system_columns[normalize_identifier(reference.alias_or_name)] | system_columns[scope]
            # An expression has no index, so a join on pseudonyms is quadratic unless they are materialized.
            is_joined_by_pseudonym = not join_columns.isdisjoint(hidden.masked_columns.get(table.name, ()))
            suffix = hidden.rules.materialization_clause if is_joined_by_pseudonym else ""
            build_select_list = partial(_build_select_list, table, used_system_columns, hidden)
            replacer.replace_table(reference, build_select_list, qualifier, suffix)
        elif not reference.db:
            replacer.qualify_table(reference, qualifier)
    return replacer.get_substitutions()


def find_hidden_column_reference(
    statement: ParsedStatement, tables: Sequence[ResolvedTable], hidden: HiddenObjects
) -> HiddenReference | None:
    """Return a column reference that can only mean a hidden column, so that the refusal can list the visible ones.

    Secrecy does not depend on this check: a reference that it misses fails in the database.
    """
    distinct_tables = {resolved.table.name: resolved.table for resolved in tables}.values()
    tables_by_hidden_column: dict[str, Table] = {}
    for distinct_table in distinct_tables:
        for name in hidden.hidden_columns.get(distinct_table.name, ()):
            tables_by_hidden_column[name] = distinct_table
    if not any(normalize_identifier(token.text) in tables_by_hidden_column for token in statement.tokens):
        return None
    columns = [
        column
        for column in statement.tree.find_all(exp.Column)
        if normalize_identifier(column.name) in tables_by_hidden_column
    ]
    tables_by_reference = {id(resolved.reference): resolved.table for resolved in tables}
    # The names that an unqualified reference could mean instead: visible columns and aliases.
    other_names = {
        normalize_identifier(column.name) for table in distinct_tables for column in hidden.get_visible_columns(table)
    }
    other_names.update(normalize_identifier(alias.alias) for alias in statement.tree.find_all(exp.Alias))
    sources_by_alias: dict[str, list[Table | None]] = defaultdict(list)
    has_table_function = False
    for source in statement.tree.find_all(exp.Table, exp.Subquery, exp.UDTF, exp.CTE):
        sources_by_alias[normalize_identifier(source.alias_or_name)].append(tables_by_reference.get(id(source)))
        other_names.update(map(normalize_identifier, source.alias_column_names))
        has_table_function |= isinstance(source, exp.UDTF) or isinstance(source.this, exp.Func)
    for column in columns:
        name = normalize_identifier(column.name)
        if column.table:  # u.ssn
            sources = sources_by_alias.get(normalize_identifier(column.table), [None])
            if all(table and hidden.is_hidden_column(table, name) for table in sources):
                return HiddenReference(
                    f"{column.table}.{column.name} is not available", sources[0] or tables_by_hidden_column[name]
                )
        elif name not in other_names and name not in sources_by_alias and not has_table_function:
            return HiddenReference(f"{column.name} is not available", tables_by_hidden_column[name])
    return None


def _build_select_list(table: Table, system_columns: set[str], hidden: HiddenObjects, alias: str) -> Iterator[str]:
    quote = hidden.catalog.identifier_rules.quote_name
    for column in hidden.get_visible_columns(table):
        value = f"{alias}.{quote(column.name)}"
        if hidden.is_masked_column(table, column.name):
            if hidden.rules.build_pseudonym_sql is None:
                raise UnsupportedFeatureError("This engine does not support mask. Use hide instead.")
            value = f"{hidden.rules.build_pseudonym_sql(value, column.category)} AS {quote(column.name)}"
        yield value
    for name in sorted(system_columns):
        if not table.get_column(name) and hidden.is_safe_system_column(table, name):
            yield f"{alias}.{name} AS {name}"


def _find_system_columns(statement: ParsedStatement, hidden: HiddenObjects) -> defaultdict[str | int, set[str]]:
    """Return the system columns, such as rowid, in `statement`: by qualifier, or else by the id of their SELECT."""
    rules = hidden.rules
    names: defaultdict[str | int, set[str]] = defaultdict(set)
    lowercase_text = statement.normalized_text.lower()
    name_sets = (rules.system_columns, rules.primary_key_aliases, rules.partition_identifiers)
    if any(name_set.may_occur_in(lowercase_text) for name_set in name_sets):
        for column in statement.tree.find_all(exp.Column):
            name = normalize_identifier(column.name)
            if any(name in name_set for name_set in name_sets):
                scope = normalize_identifier(column.table) or id(column.parent_select)
                names[scope].add(name)
    return names


def _find_join_columns(statement: ParsedStatement) -> set[str]:
    """Return the column names in `a = b`, `USING (a)` and `x IN (SELECT a …)`, traced back through aliases."""
    names: set[str] = set()
    sources_by_alias: dict[str, set[str]] = defaultdict(set)
    for node in statement.tree.find_all(exp.EQ, exp.Join, exp.In, exp.Alias):
        if isinstance(node, exp.Join):
            names.update(normalize_identifier(key.name) for key in node.args.get("using") or ())
        elif isinstance(node, exp.Alias):
            sources_by_alias[normalize_identifier(node.alias)].add(normalize_identifier(node.this.name))
        elif isinstance(node, exp.In):
            query = node.args.get("query")
            if isinstance(query, exp.Query):
                names.update(normalize_identifier(item.output_name) for item in query.selects)
        elif isinstance(node.this, exp.Column) and isinstance(node.expression, exp.Column):
            names.update((normalize_identifier(node.this.name), normalize_identifier(node.expression.name)))
    pending = list(names)
    while pending:
        sources = sources_by_alias[pending.pop()] - names
        names |= sources
        pending += sources
    return names
