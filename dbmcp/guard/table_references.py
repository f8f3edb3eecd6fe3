"""The tables that a statement references, directly or through views.

Where the parser and the engine could disagree on which names are tables, the statement is refused.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.errors import PolicyError
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.guard.parser import parse_view_definition
from dbmcp.guard.tokenizer import is_identifier_or_keyword
from dbmcp.model.catalog import Catalog, Table, TableKind, TableName

# Only after one of these words can a name be a table. After the first set it is one, except within a function call.
_TABLE_KEYWORDS = frozenset({"FROM", "JOIN", "STRAIGHT_JOIN", "TABLE", "ONLY", "IN", "LATERAL", "USING", "OJ"})
_TABLE_PUNCTUATION = frozenset({",", "(", ".", ":"})


def index_nodes_by_position(tree: exp.Expr) -> dict[int, exp.Expr]:
    """Return the nodes of `tree` that were made from one token, by the start position of that token."""
    return {start: node for node in tree.walk() if (start := node.meta.get("start")) is not None}


def refuse_ambiguous_table_names(
    statement: ParsedStatement, rules: GuardRules, is_protected: Callable[[str], bool]
) -> None:
    """Raise PolicyError if the engine could read a protected table where `statement.tables` has no reference to it.

    For example, sqlglot parses `users` in `(1, 'a') IN users` as a column.
    """
    nodes: dict[int, exp.Expr] | None = None
    words = ["", "", *statement.words, ""]
    for index, token in enumerate(statement.tokens):
        second_previous_word, previous_word, _, next_word = words[index : index + 4]
        is_in_parentheses = previous_word == "(" and second_previous_word in ("ONLY", "TABLE")  # FROM ONLY (t)
        follows_keyword = previous_word in _TABLE_KEYWORDS or previous_word in rules.query_keywords or is_in_parentheses
        if not (follows_keyword or previous_word in _TABLE_PUNCTUATION) or next_word == ".":
            continue
        # SQLite accepts a string as a table name.
        is_string = token.token_type is TokenType.STRING
        if not (is_string or is_identifier_or_keyword(token)) or not is_protected(token.text):
            continue
        nodes = nodes or index_nodes_by_position(statement.tree)
        node = nodes.get(token.start)
        if node is None:
            is_unambiguous = not follows_keyword and (next_word == "(" or is_string)
        else:
            is_unambiguous = _is_parsed_reliably(node, follows_keyword)
        if not is_unambiguous:
            raise PolicyError(
                f"cannot tell whether {token.text} is a table here. "
                f"Write a plain FROM {token.text} for a table, or alias.{token.text} for a column."
            )


def find_cte(reference: exp.Table, is_same_name: Callable[[exp.Identifier, exp.Identifier], bool]) -> exp.CTE | None:
    """Return the CTE that `reference` names on every engine, or None if some engine could look for a table."""
    if reference.db or not isinstance(reference.this, exp.Identifier) or _is_write_target(reference):
        return None
    child: exp.Expr = reference
    enclosing_cte = None
    while parent := child.parent:
        if isinstance(child, exp.CTE):
            enclosing_cte = child
        if clause := parent.args.get("with_"):
            ctes: list[exp.CTE] = clause.expressions
            if clause is child and enclosing_cte:
                # Within `WITH a AS (…), b AS (…)`, a CTE sees the earlier ones, and itself only under RECURSIVE.
                visible_count = enclosing_cte.index or 0
                if clause.args.get("recursive"):
                    visible_count += 1
                ctes = ctes[:visible_count]
            for cte in ctes:
                name = cte.args["alias"].this
                if isinstance(name, exp.Identifier) and is_same_name(name, reference.this):
                    return cte
        child = parent
    return None


def _is_parsed_reliably(node: exp.Expr, follows_keyword: bool) -> bool:
    parent = node.parent
    if isinstance(parent, exp.Table):
        return True
    value = parent if isinstance(parent, exp.Column) else node
    if isinstance(value.parent, exp.In) and value.arg_key == "field":  # x IN name
        return False
    if not follows_keyword:
        return True
    # EXTRACT(year FROM name), POSITION('a' IN name), a IS DISTINCT FROM name
    is_special_call = isinstance(value.parent, exp.Func) and not isinstance(value.parent, exp.Anonymous)
    return is_special_call or isinstance(value.parent, exp.NullSafeEQ | exp.NullSafeNEQ)


def _is_write_target(reference: exp.Table) -> bool:
    """Return whether `reference` is the `t` of `INSERT INTO t (a)`, `UPDATE t` or `CREATE TABLE t`."""
    node = reference.parent if isinstance(reference.parent, exp.Schema) else reference
    return node.arg_key == "this" and isinstance(node.parent, exp.DML | exp.Create)


class ViewDefinitions:
    """The definitions of a catalog's views, each parsed on first use."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._definitions: dict[TableName, ParsedStatement | None] = {}

    def get_definition(self, name: TableName) -> ParsedStatement | None:
        """Return the query of the view `name`, or None if it is not a view or its query cannot be read or parsed."""
        if name not in self._definitions:
            sql = self._catalog.tables[name].definition
            dialect = self._catalog.identifier_rules.sqlglot_dialect
            self._definitions[name] = parse_view_definition(sql, dialect) if sql else None
        return self._definitions[name]

    @cached_property
    def definitions(self) -> dict[TableName, ParsedStatement | None]:
        """The result of `get_definition` for every view in the catalog."""
        return {
            name: self.get_definition(name)
            for name, table in self._catalog.tables.items()
            if table.kind in (TableKind.VIEW, TableKind.MATERIALIZED_VIEW)
        }

    def iter_referenced_tables(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Yield each of `tables`, and each table that the views among them read at any depth, once."""
        pending = list(tables)
        visited = set()
        while pending:
            table = pending.pop()
            if table.name in visited:
                continue
            visited.add(table.name)
            yield table
            if definition := self.get_definition(table.name):
                pending.extend(filter(None, map(self._catalog.resolve_table, definition.tables)))
