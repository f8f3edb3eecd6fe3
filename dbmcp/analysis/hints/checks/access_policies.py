"""Checks for a result that an access policy changed without an error: row-level security and masked columns."""

from sqlglot import exp

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.scopes import ScopeResolver
from dbmcp.model.pseudonyms import PSEUDONYM_PATTERN

MAX_NAMED_TABLES = 5
# Under these parents, a pseudonym is equivalent to its value: SELECT email, count(email), email IS NULL.
_EQUIVALENT_PARENTS = (exp.Select, exp.Alias, exp.Count, exp.Distinct, exp.Group, exp.Is, exp.Window, exp.Join)
_EQUALITY_PREDICATES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.In)


def check_row_security(context: HintContext) -> list[str]:
    """Return a note that names the tables of the query whose rows are filtered by row-level security."""
    catalog = context.get_scopes().catalog
    tables = (table for table in context.resolve_query_tables(catalog) if table and table.has_row_security)
    names = list(dict.fromkeys(catalog.format_table_name(table.name) for table in tables))
    if not names:
        return []
    table_list = ", ".join(names[:MAX_NAMED_TABLES]) + (", …" if len(names) > MAX_NAMED_TABLES else "")
    return [f"row-level security filters {table_list}: this account sees only the rows that a policy allows"]


def check_masked_values(context: HintContext) -> list[str]:
    """Return a note for each masked column whose pseudonyms the query compares, sorts or computes with."""
    return check_masked_columns(context.get_scopes(), context.tree)


def check_masked_columns(scopes: ScopeResolver, tree: exp.Expr) -> list[str]:
    """Return a note for each masked column that `tree` uses for more than counting, grouping or joining."""
    notes_by_name: dict[str, str] = {}
    for column in tree.find_all(exp.Column):
        origin = scopes.resolve_column_origin(column)
        if not origin or not origin.column.is_masked or _is_unaffected_by_masking(column, scopes):
            continue
        table_name = scopes.catalog.format_table_name(origin.table.name)
        name = f"{table_name}.{scopes.catalog.identifier_rules.quote_name(origin.column.name)}"
        is_compared = isinstance(column.find_ancestor(exp.Predicate, exp.Select), exp.Predicate)
        effect = "this comparison tests" if is_compared else "this query computes or sorts with"
        notes_by_name.setdefault(
            name,
            f"{name} is masked, so {effect} its pseudonyms, not its values. It can be counted, grouped and joined.",
        )
    return list(notes_by_name.values())


def _is_unaffected_by_masking(column: exp.Expr, scopes: ScopeResolver) -> bool:
    while isinstance(column.parent, exp.Paren | exp.Tuple):
        column = column.parent
    parent = column.parent
    if isinstance(parent, _EQUALITY_PREDICATES):
        return all(_is_pseudonym(operand, scopes) for operand in parent.iter_expressions() if operand is not column)
    if isinstance(parent, exp.Ordered):  # ORDER BY changes which rows are returned only with a LIMIT.
        query = parent.parent.parent if parent.parent else None
        return isinstance(query, exp.Query) and not query.args.get("limit")
    return isinstance(parent, _EQUIVALENT_PARENTS)


def _is_pseudonym(operand: exp.Expr, scopes: ScopeResolver) -> bool:
    """Return whether `operand` is a pseudonym. An unresolved column counts as one, to avoid a false note."""
    operand = operand.unnest()
    if isinstance(operand, exp.Select) and len(operand.expressions) == 1:
        operand = operand.expressions[0].unalias()
    if operand.is_string:
        return bool(PSEUDONYM_PATTERN.fullmatch(operand.name))
    if origin := scopes.resolve_column_origin(operand):
        return origin.column.is_masked
    return bool(operand.find(exp.Column))
