"""Suggests join keys from the equalities in view definitions and in the statements that clients run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlglot import exp

from dbmcp.analysis.join_keys.candidates import Candidate, Confidence, are_comparable, has_key_type
from dbmcp.analysis.scopes import ColumnOrigin, FromItem, ScopeResolver
from dbmcp.guard.parser import parse_view_definition
from dbmcp.model.catalog import Catalog
from dbmcp.model.join_keys import JoinKey

MAX_SQL_CHARACTERS = 20_000  # longer SQL is skipped, because parsing it takes tens of milliseconds
MAX_STATEMENT_CHARACTERS = 40_000  # of all statements together

type _Equality = tuple[ColumnOrigin, ColumnOrigin]


def may_have_join(sql: str) -> bool:
    """Return whether `sql` is worth parsing for joins."""
    return len(sql) <= MAX_SQL_CHARACTERS and ("=" in sql or "using" in sql.lower())


def list_sql_candidates(catalog: Catalog, sql: str, confidence: Confidence) -> list[Candidate]:
    """Return a candidate for each join in the query `sql` between tables of `catalog`.

    It has `confidence` if only its target is declared unique. Otherwise there is one for each possible direction, and
    values must decide. SQL that cannot be parsed has no candidates.
    """
    equalities_by_sources: dict[tuple[FromItem, FromItem], list[_Equality]] = defaultdict(list)
    try:
        statement = parse_view_definition(sql, catalog.identifier_rules.sqlglot_dialect)
        for left, right in _iter_equalities(ScopeResolver(catalog), statement.tree) if statement else ():
            if left.source is not right.source and _can_be_key(left, right):
                equalities_by_sources[left.source, right.source].append((left, right))
                equalities_by_sources[right.source, left.source].append((right, left))
    except RecursionError:
        return []
    candidates = (_build_candidate(equalities, confidence) for equalities in equalities_by_sources.values())
    return [candidate for candidate in candidates if candidate]


def list_statement_candidates(catalog: Catalog, statements: Sequence[str]) -> list[Candidate]:
    """Return the candidates in the first MAX_STATEMENT_CHARACTERS of `statements`. Any client may have run these."""
    candidates = []
    character_count = 0
    for sql in filter(may_have_join, statements):
        character_count += len(sql)
        if character_count > MAX_STATEMENT_CHARACTERS:
            break
        candidates += list_sql_candidates(catalog, sql, Confidence.PROBABLE)
    return candidates


def _iter_equalities(scopes: ScopeResolver, tree: exp.Expr) -> Iterator[_Equality]:
    """Yield the columns of each `a.x = b.y`, and of each `a JOIN b USING (x)`."""
    for equality in tree.find_all(exp.EQ):
        # An equality in a select list or under OR or NOT compares values, and joins nothing.
        parent = equality.parent
        while isinstance(parent, exp.And | exp.Paren):
            parent = parent.parent
        if isinstance(parent, exp.Join | exp.Where):
            left, right = (scopes.resolve_column_origin(_remove_cast(side)) for side in (equality.left, equality.right))
            if left and right:
                yield left, right
    for select in tree.find_all(exp.Select):
        sources = scopes.get_from_items(select)
        for index, source in enumerate(sources):
            for identifier in (source.join and source.join.args.get("using")) or ():
                origins = (scopes.resolve_origin_in_source(other, identifier.name) for other in sources[:index])
                left = next(filter(None, origins), None)
                right = scopes.resolve_origin_in_source(source, identifier.name)
                if left and right:
                    yield left, right


def _remove_cast(node: exp.Expr) -> exp.Expr:
    """PostgreSQL prints a comparison of varchar columns as `(a.x)::text = (b.y)::text`."""
    node = node.unnest()
    return node.this if isinstance(node, exp.Cast) else node


def _can_be_key(left: ColumnOrigin, right: ColumnOrigin) -> bool:
    is_same_column = left.table is right.table and left.column is right.column
    return not is_same_column and has_key_type(left.column) and are_comparable(left.column, right.column)


def _build_candidate(equalities: list[_Equality], confidence: Confidence) -> Candidate | None:
    """Return the key from the left to the right side of `equalities`, or None if it has the other direction."""
    table, target = (origin.table for origin in equalities[0])
    if any(left.table is not table or right.table is not target for left, right in equalities):
        return None  # a subquery that returns columns of several tables
    columns_by_target = {right.column.name: left.column.name for left, right in equalities}
    target_key = next((key for key in target.unique_keys if columns_by_target.keys() >= set(key)), None)
    is_table_unique = table.has_unique_key_within(list(columns_by_target.values()))
    if target_key is None and is_table_unique:
        return None
    if target_key is None or is_table_unique:
        confidence = Confidence.WEAK
    target_columns = target_key or tuple(columns_by_target)
    columns = tuple(columns_by_target[name] for name in target_columns)
    return Candidate(JoinKey(table.name, columns, target.name, target_columns), confidence)
