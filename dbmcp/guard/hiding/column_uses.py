"""Finds references to restricted columns in SQL whose tables cannot be replaced: writes and view definitions.

The check is conservative and does not resolve names. Every token that spells a restricted column of a table in the
statement is a reference, unless its position excludes that. A construct that sqlglot misparses therefore counts too.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.table_resolution import ResolvedTable
from dbmcp.guard.parsed_statement import ParsedStatement, StatementKind
from dbmcp.guard.table_references import index_nodes_by_position
from dbmcp.guard.tokenizer import is_identifier_or_keyword
from dbmcp.model.catalog import Table
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import TypeCategory

_SCOPE_NODE_TYPES = (exp.Select, exp.Insert, exp.Update, exp.Delete, exp.Merge)
# These use columns by pattern or by position, or use all of them.
_UNNAMED_COLUMN_NODE_TYPES = (exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Summarize)
# The names that engines have for the row that a write is changing.
_CHANGED_ROW_ALIASES = ("excluded", "old", "new")


class HiddenReference(NamedTuple):
    """A part of a statement that could read restricted data of `table`."""

    description: str
    table: Table
    node: exp.Expr | None = None
    is_masked: bool = False  # the reference is to one column, which is masked in every table that it could belong to


def iter_hidden_references(
    statement: ParsedStatement,
    tables: Sequence[ResolvedTable],
    hidden: HiddenObjects,
    parameter_indexes: Collection[int] = (),
) -> Iterator[HiddenReference]:
    """Yield each part of `statement` that could reach a restricted column of one of `tables`.

    `parameter_indexes` has the index of each token that names a bound parameter.
    """
    if restricted := [resolved for resolved in tables if hidden.is_restricted(resolved.table.name)]:
        yield from _iter_implicit_references(statement, restricted)
        yield from _NamedReferenceFinder(statement, restricted, hidden).iter_references(parameter_indexes)


def _iter_implicit_references(
    statement: ParsedStatement, restricted: Sequence[ResolvedTable]
) -> Iterator[HiddenReference]:
    """Yield the constructs that use a table's columns without naming them."""
    tables_by_scope: dict[int, Table] = {}
    for reference, table, name in restricted:
        scope = reference.find_ancestor(*_SCOPE_NODE_TYPES)
        tables_by_scope[id(scope)] = table
        # FROM users u (a, b, c)
        if scope is None or reference.alias_column_names or _is_in_aliased_join(reference):
            yield HiddenReference(f"the columns of {name.name} cannot be renamed as a list or a group", table)
        has_table_clause = any(map(reference.args.get, ("pivots", "version", "partition")))
        if has_table_clause or "MATCH_RECOGNIZE" in statement.words or statement.tree.find(*_UNNAMED_COLUMN_NODE_TYPES):
            yield HiddenReference(f"this clause could reach any column of {name.name}", table)
        # INSERT INTO users VALUES (…)
        if isinstance(scope, exp.Insert) and scope.this is reference:
            yield HiddenReference(f"INSERT INTO {name.name} needs a list of columns", table)
    for node in statement.tree.find_all(exp.Star, exp.Join, exp.Insert):
        scope = node.find_ancestor(*_SCOPE_NODE_TYPES)
        if scope is None or (source := tables_by_scope.get(id(scope))) is None:
            continue
        if isinstance(node, exp.Star) and _expands_to_column_values(node, scope):
            yield HiddenReference(f"* would take every column of {source.name.name}", source)
        elif isinstance(node, exp.Join) and node.method:  # NATURAL JOIN
            yield HiddenReference(
                f"a {node.method} join could compare any column of {source.name.name}. Use ON", source
            )
        elif isinstance(node, exp.Insert) and not isinstance(node.this, exp.Tuple):  # MERGE … THEN INSERT VALUES
            for reference, table, name in restricted:
                if reference is scope.this:
                    yield HiddenReference(f"INSERT INTO {name.name} needs a list of columns", table)


class _NamedReferenceFinder:
    """Finds the tokens of one statement that name a restricted column, or a whole row of a restricted table."""

    def __init__(self, statement: ParsedStatement, restricted: Sequence[ResolvedTable], hidden: HiddenObjects) -> None:
        self._statement = statement
        self._hidden = hidden
        self._nodes = index_nodes_by_position(statement.tree)
        self._has_restricted_target = any(not resolved.reference.find_ancestor(exp.Select) for resolved in restricted)
        self._tables_by_alias: dict[str, dict[int, Table]] = {}
        for reference, table, name in restricted:
            changed_row_aliases = () if reference.find_ancestor(exp.Select) else _CHANGED_ROW_ALIASES
            aliases = (normalize_identifier(reference.alias_or_name), normalize_identifier(name.name))
            for alias in (*aliases, *changed_row_aliases):
                self._tables_by_alias.setdefault(alias, {})[id(table)] = table
        self._tables = list({resolved.table.name: resolved.table for resolved in restricted}.values())
        self._column_names = {
            table.name: {normalize_identifier(column.name): column for column in table.columns}
            for table in self._tables
        }

    def iter_references(self, parameter_indexes: Collection[int]) -> Iterator[HiddenReference]:
        """Yield each reference. The tokens at `parameter_indexes` name bound parameters, and are skipped."""
        tokens = self._statement.tokens
        words = ["", *self._statement.words, ""]
        for index, token in enumerate(tokens):
            previous_word, next_word = words[index], words[index + 2]
            node = self._nodes.get(token.start)
            hidden_reference = None
            if previous_word == "." and index > 1 and token.token_type is not TokenType.NUMBER:
                hidden_reference = self._check_qualified_name(tokens[index - 2].text, token.text, node)
            elif token.token_type is TokenType.STRING:
                # Where only a name is valid, SQLite accepts a string: JOIN doors USING ('pin').
                is_in_join = node is not None and isinstance(node.parent, exp.Join)
                if self._statement.kind is not StatementKind.QUERY or is_in_join:
                    hidden_reference = self._check_column_name(token.text, self._tables, None)
            elif (
                not is_identifier_or_keyword(token)
                or index in parameter_indexes
                or next_word == "("
                or previous_word in ("AS", "::")
            ):
                continue
            elif next_word == ".":
                hidden_reference = self._check_field_access(token.text, node)
            elif not self._is_excluded_by_position(node):
                hidden_reference = self._check_column_name(token.text, self._tables, node)
                if not hidden_reference:
                    hidden_reference = self._check_whole_row(token.text, node)
            if hidden_reference:
                yield hidden_reference

    def _check_qualified_name(self, qualifier: str, name: str, node: exp.Expr | None) -> HiddenReference | None:
        """Return the reference that `u.ssn`, `u.*` or PostgreSQL's `u.to_jsonb` makes, or None if it is safe."""
        parent = node.parent if node else None
        if isinstance(parent, exp.Table):
            return None
        tables = list(self._tables_by_alias.get(normalize_identifier(qualifier), {}).values())
        description = f"{qualifier}.{name} is not available"
        for table in tables:
            # With a column "Max", PostgreSQL reads u.max as max(u).
            is_column = normalize_identifier(name) in self._column_names[table.name] and (
                not self._hidden.rules.has_field_call_syntax
                or _is_exact_column_name(node, table, self._hidden.catalog.identifier_rules)
            )
            if not is_column and not self._hidden.is_safe_system_column(table, normalize_identifier(name)):
                return HiddenReference(description, table, parent)
        hidden_reference = self._check_column_name(
            name, tables if isinstance(parent, exp.Column) else self._tables, node
        )
        return hidden_reference._replace(description=description) if hidden_reference else None

    def _check_column_name(self, name: str, tables: Sequence[Table], node: exp.Expr | None) -> HiddenReference | None:
        matching_tables = [table for table in tables if self._is_restricted_name(table, normalize_identifier(name))]
        if not matching_tables:
            return None
        is_masked = all(self._hidden.is_masked_column(table, name) for table in matching_tables)
        description = f"{name} is not available (if it is another table's, write alias.{name})"
        return HiddenReference(description, matching_tables[0], node.parent if node else None, is_masked)

    def _check_field_access(self, name: str, node: exp.Expr | None) -> HiddenReference | None:
        """Return the reference in `address.city` if `address` is a restricted column of a row type, else None."""
        for table in self._tables:
            column = self._column_names[table.name].get(normalize_identifier(name))
            if column is None or not self._hidden.is_restricted_column(table, name):
                continue
            if column.category is TypeCategory.OTHER or self._hidden.rules.has_row_and_method_syntax:
                return HiddenReference(f"{name} is not available", table, node)
        return None

    def _check_whole_row(self, name: str, node: exp.Expr | None) -> HiddenReference | None:
        """Return the reference in `to_jsonb(u)` if `u` is a restricted table's alias and not its column, else None."""
        if not (self._hidden.rules.has_field_call_syntax or self._hidden.rules.has_row_and_method_syntax):
            return None
        for table in self._tables_by_alias.get(normalize_identifier(name), {}).values():
            if not _is_exact_column_name(node, table, self._hidden.catalog.identifier_rules):
                return HiddenReference(f"{name} would stand for a whole row", table, node)
        return None

    def _is_restricted_name(self, table: Table, name: str) -> bool:
        if name in self._column_names[table.name]:
            return self._hidden.is_restricted_column(table, name)
        return self._hidden.is_revealing_system_column(table, name)

    def _is_excluded_by_position(self, node: exp.Expr | None) -> bool:
        """Return whether the position of `node` shows that it is not a restricted column, as in `FROM ssn`."""
        if node is None or (parent := node.parent) is None:
            return False
        if isinstance(parent, exp.Table | exp.TableAlias) or (node.arg_key == "alias" and _is_output_alias(node)):
            return True
        if self._has_restricted_target:
            return False
        # Restricted tables occur only in subqueries. Their columns are not in scope in the outer clauses of UPDATE and
        # DELETE, or in the column list of `INSERT INTO t (ssn)`.
        if isinstance(self._statement.tree, exp.Update | exp.Delete) and not node.find_ancestor(exp.Query):
            return True
        return isinstance(parent, exp.Schema) and isinstance(parent.parent, exp.Insert)


def _is_exact_column_name(node: exp.Expr | None, table: Table, identifier_rules: IdentifierRules) -> bool:
    return isinstance(node, exp.Identifier) and any(
        identifier_rules.matches_name(node, column.name) for column in table.columns
    )


def _is_output_alias(alias: exp.Expr) -> bool:
    """Return whether `alias` is certain to be an output alias, as in `SELECT t.a ssn` or `SELECT f(a) ssn`.

    In `SELECT sql_cache ssn`, what sqlglot parses as a column and its alias is a keyword and a column.
    """
    value = alias.parent.this if alias.parent else None
    is_qualified_column = isinstance(value, exp.Column) and bool(value.table)
    return is_qualified_column or isinstance(value, exp.Func | exp.Subquery | exp.Window)


def _is_in_aliased_join(reference: exp.Expr) -> bool:
    """Return whether `reference` is in `(a JOIN b) AS both`, which gives its columns a new qualifier."""
    node = reference
    while (parent := node.parent) and not isinstance(parent, _SCOPE_NODE_TYPES):
        if isinstance(parent, exp.Subquery) and node.arg_key == "this" and parent.args.get("alias"):
            return True
        node = parent
    return False


def _expands_to_column_values(star: exp.Star, scope: exp.Expr) -> bool:
    """Return False for `count(*)`, a plain `EXISTS (SELECT * …)`, and `alias.*`, which is checked by its alias."""
    if isinstance(star.parent, exp.Count) or (isinstance(star.parent, exp.Column) and star.parent.table):
        return False
    is_plain = not any(scope.args.get(clause) for clause in ("distinct", "group", "having", "order"))
    return not (star.parent is scope and isinstance(scope.parent, exp.Exists) and is_plain)
