"""Resolves a statement's table references under `hide` or `mask`. A name that is not certain to be safe is refused."""

from typing import NamedTuple

from sqlglot import exp

from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.guard.table_references import find_cte, index_nodes_by_position, refuse_ambiguous_table_names
from dbmcp.model.catalog import Table, TableKind, TableName
from dbmcp.model.identifiers import IdentifierRules


class ResolvedTable(NamedTuple):
    """A table reference, with the catalog table that it reads."""

    reference: exp.Table
    table: Table
    name: TableName  # of the table, or of its partition that the reference names


class UnavailableTableError(PolicyError):
    """The table is hidden or unknown. The two cases are not distinguished, so that a guess confirms nothing."""

    def __init__(self, name: str, advice: str = "") -> None:
        super().__init__(f"{name} is not among the tables that may be used, which the schema tool lists.{advice}")
        self.name = name


def resolve_tables(statement: ParsedStatement, hidden: HiddenObjects) -> list[ResolvedTable]:
    """Return the catalog tables that `statement` names. Raise PolicyError for an unknown or hidden table."""
    _refuse_unparsed_tables(statement, hidden)
    _refuse_revealing_relations(statement, hidden)
    resolved = [table for reference in statement.tables if (table := _resolve_table(reference, hidden))]
    refuse_ambiguous_table_names(statement, hidden.rules, lambda name: bool(hidden.find_restricted_tables(name)))
    return resolved


def _resolve_table(reference: exp.Table, hidden: HiddenObjects) -> ResolvedTable | None:
    """Return the table that `reference` reads, or None for a CTE, a function, a new table or a dummy table.

    Raise PolicyError if the table is hidden or unknown.
    """
    catalog = hidden.catalog
    rules = hidden.rules
    name = reference.name
    # sqlglot also makes a Table of the index in INDEXED BY, and of the alias in DELETE alias FROM.
    if reference.arg_key in ("indexed", "tables"):
        return None
    if not isinstance(reference.this, exp.Identifier):
        if reference.this and not isinstance(reference.this, exp.Func | exp.UDTF):
            raise _build_unparsed_table_error()
        return None
    if find_cte(reference, lambda cte_name, table_name: _is_same_name(cte_name, table_name, catalog.identifier_rules)):
        return None
    if isinstance(reference.parent, exp.Create) and not hidden.find_restricted_tables(name):
        return None
    table = catalog.resolve_table(reference)
    is_system_name = normalize_identifier(name) in rules.system_relations
    # Whether a CTE's name is case-sensitive depends on the engine, which is harmless if no table has that name.
    may_ignore_case = table is None and not is_system_name and not catalog.identifier_rules.folds_to_lowercase
    if may_ignore_case and find_cte(reference, lambda cte_name, _: cte_name.name.lower() == name.lower()):
        return None
    if table is None and normalize_identifier(name) in rules.dummy_tables:
        return None
    # Without a schema, a system relation takes precedence over an ordinary table of the same name.
    if table is not None and table.name not in hidden.tables and (reference.db or not is_system_name):
        resolved_name = catalog.resolve_table_name(reference) if table.partitions else table.name
        if resolved_name and (resolved_name == table.name or not hidden.has_restricted_partition_key(table)):
            return ResolvedTable(reference, table, resolved_name)
    raise UnavailableTableError(".".join(part.name for part in reference.parts))


def _is_same_name(first: exp.Identifier, second: exp.Identifier, identifier_rules: IdentifierRules) -> bool:
    if not identifier_rules.folds_to_lowercase:
        return first.name == second.name
    # bytes.lower() converts only ASCII letters, as the database does.
    first_name = first.name if first.quoted else first.name.encode().lower().decode()
    return identifier_rules.matches_name(second, first_name)


def _refuse_revealing_relations(statement: ParsedStatement, hidden: HiddenObjects) -> None:
    """Raise PolicyError if any token names a system view, so that the check does not depend on the tree."""
    for token in statement.tokens:
        if token.text.lower() in hidden.rules.revealing_relations:
            raise UnavailableTableError(token.text)


def _refuse_unparsed_tables(statement: ParsedStatement, hidden: HiddenObjects) -> None:
    """Raise PolicyError for the ways to name a table that leave no Table node in the tree."""
    for node in statement.tree.find_all(exp.CTE, exp.In, exp.DataType):
        # Engines differ on where a CTE is visible, so its name could also mean the table.
        if isinstance(node, exp.CTE) and hidden.find_restricted_tables(node.alias):
            raise PolicyError(f"the CTE name {node.alias} is reserved while data is hidden or masked. Rename the CTE.")
        # x IN table_name
        if isinstance(node, exp.In) and node.args.get("field"):
            raise _build_unparsed_table_error()
        # (NULL::users).*
        type_name = node.args.get("kind") if isinstance(node, exp.DataType) else None
        identifiers = type_name.find_all(exp.Identifier) if isinstance(type_name, exp.Expr) else ()
        if any(hidden.find_restricted_tables(identifier.name) for identifier in identifiers):
            raise PolicyError("while data is hidden, a table's row type cannot be used. Cast to plain types.")
    # FROM search_table('term')
    for call in statement.calls:
        if any(table.kind is TableKind.VIRTUAL for table in hidden.find_restricted_tables(call.original_name)):
            raise UnavailableTableError(call.original_name)
        # FROM ONLY (users), parsed as a call
        if call.name == "only" and any(table.name.upper() == "ONLY" or not table.name for table in statement.tables):
            raise _build_unparsed_table_error()
    if "TABLE" in statement.words or statement.words.count("SELECT") > 1 or statement.words[0] != "SELECT":
        _refuse_dropped_subqueries(statement)


def _refuse_dropped_subqueries(statement: ParsedStatement) -> None:
    """Raise PolicyError for a subquery that is missing from the tree, as in `f(a, (SELECT b FROM t))`.

    sqlglot drops the arguments that it does not expect a function to have, subqueries included.
    """
    parsed_positions = index_nodes_by_position(statement.tree)
    parsed_marker = "parsed"  # Words are in upper case, so this differs from all of them.
    # For each open parenthesis: the words in it, and `parsed_marker` if any of its tokens is in the tree.
    groups: list[set[str]] = [set()]
    for token, word in zip(statement.tokens, statement.words, strict=True):
        if word == "(":
            groups.append(set())
        elif word == ")" and len(groups) > 1:
            group = groups.pop()
            if parsed_marker in group:
                groups[-1].add(parsed_marker)
            elif "TABLE" in group or {"SELECT", "FROM"} <= group:
                raise PolicyError("a subquery cannot be checked as an argument of this function. Move it into WITH.")
        else:
            groups[-1].add(word)
            if token.start in parsed_positions:
                groups[-1].add(parsed_marker)


def _build_unparsed_table_error() -> PolicyError:
    return PolicyError("while data is hidden, this way of naming a table cannot be checked. Write SELECT … FROM table.")
