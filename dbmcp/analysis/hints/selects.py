"""Resolves each SELECT of a statement into its sources, joins and conjuncts, once for all checks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import split_conjuncts
from dbmcp.analysis.hints.variants import expand_aliases
from dbmcp.analysis.scopes import FromItem, ScopeResolver, find_referenced_cte

MAX_SELECTS = 30


class Conjunct(NamedTuple):
    """One operand of AND in a WHERE or ON clause."""

    node: exp.Expr
    sources: frozenset[FromItem]  # the FROM items of its SELECT that it reads, also from within a subquery

    @property
    def joins_sources(self) -> bool:
        """Whether it is like `a.id = b.a_id`, without which a comma join is a cross product."""
        return isinstance(self.node, exp.EQ) and len(self.sources) > 1 and not self.node.find(exp.Query)


class JoinColumns(NamedTuple):
    """An equality between a column of a joined FROM item and a column of an earlier one, with case-folded names."""

    earlier_source: FromItem
    earlier_name: str
    joined_name: str


class ResolvedJoin(NamedTuple):
    """How a FROM item is joined to those before it."""

    source: FromItem
    side: str  # LEFT, RIGHT, FULL, or empty for an inner, cross or comma join
    conjuncts: list[Conjunct]  # of its ON clause
    column_pairs: list[JoinColumns]  # from ON, USING and NATURAL; for an inner join also from WHERE


@dataclass(eq=False, slots=True)
class ResolvedSelect:
    """A SELECT with a FROM clause: the statement itself, a branch of a UNION, a CTE or a subquery."""

    node: exp.Select
    sources: list[FromItem]
    joins: list[ResolvedJoin]
    conjuncts: list[Conjunct]  # of its WHERE clause
    is_correlated: bool  # it reads a column of an outer statement, so it cannot run alone


def resolve_selects(scopes: ScopeResolver, tree: exp.Expr) -> list[ResolvedSelect]:
    """Return the first MAX_SELECTS SELECTs of `tree`, outermost first, except those of unused and recursive CTEs."""
    references = [(table, cte) for table in tree.find_all(exp.Table) if (cte := find_referenced_cte(table))]
    recursive_ids = {id(cte) for table, cte in references if is_descendant(table, cte)}
    analyzed_ids = {id(cte) for _, cte in references} - recursive_ids
    nodes = tree.walk(prune=lambda node: isinstance(node, exp.CTE) and id(node) not in analyzed_ids)
    selects = [node for node in nodes if isinstance(node, exp.Select) and node.args.get("from_")]
    return [_resolve_select(scopes, select) for select in selects[:MAX_SELECTS]]


def is_descendant(node: exp.Expr, ancestor: exp.Expr) -> bool:
    """Return whether `node` is inside `ancestor`."""
    parent = node.parent
    while parent is not None and parent is not ancestor:
        parent = parent.parent
    return parent is ancestor


def _resolve_select(scopes: ScopeResolver, select: exp.Select) -> ResolvedSelect:
    sources = scopes.get_from_items(select)

    def resolve_conjuncts(condition: exp.Expr | None) -> list[Conjunct]:
        return [
            Conjunct(node, frozenset(sources).intersection(map(scopes.find_column_source, node.find_all(exp.Column))))
            for node in (expand_aliases(scopes, written, select) for written in split_conjuncts(condition))
        ]

    where_conjuncts = resolve_conjuncts(select.args.get("where"))
    joins = []
    for index, source in enumerate(sources):
        if join := source.join:
            on_conjuncts = resolve_conjuncts(join.args.get("on"))
            join_conjuncts = on_conjuncts if join.side else on_conjuncts + where_conjuncts
            column_pairs = [
                *_iter_using_columns(scopes, source, join, sources[:index]),
                *_iter_equated_columns(scopes, source, join_conjuncts, sources[:index]),
            ]
            joins.append(ResolvedJoin(source, join.side, on_conjuncts, column_pairs))
    column_sources = {scopes.find_column_source(column) for column in select.find_all(exp.Column)}
    is_correlated = any(source and not is_descendant(source.node, select) for source in column_sources)
    return ResolvedSelect(select, sources, joins, where_conjuncts, is_correlated)


def _iter_using_columns(
    scopes: ScopeResolver, source: FromItem, join: exp.Join, earlier_sources: list[FromItem]
) -> Iterator[JoinColumns]:
    using_names = [_fold_column_name(scopes, node) for node in join.args.get("using") or ()]
    for name in scopes.list_column_names(source) if join.method == "NATURAL" else using_names:
        if earlier := next((earlier for earlier in earlier_sources if scopes.has_column(earlier, name)), None):
            yield JoinColumns(earlier, name, name)


def _iter_equated_columns(
    scopes: ScopeResolver, source: FromItem, conjuncts: list[Conjunct], earlier_sources: list[FromItem]
) -> Iterator[JoinColumns]:
    for node, _ in conjuncts:
        if not isinstance(node, exp.EQ):
            continue
        left, right = node.this.unnest(), node.expression.unnest()
        if isinstance(left, exp.Column) and isinstance(right, exp.Column):
            for joined, other in ((left, right), (right, left)):
                earlier = scopes.find_column_source(other)
                if earlier in earlier_sources and scopes.find_column_source(joined) is source:
                    yield JoinColumns(earlier, _fold_column_name(scopes, other), _fold_column_name(scopes, joined))


def _fold_column_name(scopes: ScopeResolver, node: exp.Expr) -> str:
    identifier = node.this if isinstance(node, exp.Column) else node
    return (
        scopes.catalog.identifier_rules.fold_name(identifier) if isinstance(identifier, exp.Identifier) else node.name
    )
