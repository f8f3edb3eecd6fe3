"""Derives a join's cardinalities from keys: given one row of a source, which other sources match at most one row."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import (
    iter_nodes_outside_subqueries,
    list_columns_outside_subqueries,
    list_group_by_terms,
    split_conjuncts,
)
from dbmcp.analysis.column_semantics.identifiers import has_natural_key_name
from dbmcp.analysis.scopes import FromItem, ScopeResolver
from dbmcp.model.catalog import TableName
from dbmcp.worker import raise_if_cancelled

MAX_SOURCES = 30

# Sets of lowercase column names that are not declared unique, but have no duplicates in the entire table.
type MeasuredKeys = Mapping[TableName, Collection[frozenset[str]]]


class SourceColumn(NamedTuple):
    """A column of one FROM item."""

    source: FromItem
    column: str  # in lower case

    @property
    def stored_name(self) -> str:
        """The name in its original letter case, which separates the words of a camelCase name."""
        column = self.source.table and self.source.table.get_column(self.column)
        return column.name if column else self.column


class JoinTooComplexError(Exception):
    """The join has too many sources, or reads one CTE twice."""


class JoinGraph:
    """The FROM items of a SELECT and the functional dependencies that its equality conditions create.

    A subquery that only filters and joins is inlined, so its tables count as sources of the SELECT. The constructor
    raises JoinTooComplexError if the join cannot be analyzed.
    """

    def __init__(self, scopes: ScopeResolver, select: exp.Select, measured_keys: MeasuredKeys) -> None:
        self._scopes = scopes
        self._measured_keys = measured_keys
        self.sources: list[FromItem] = []
        # Sources with a filter that might leave only one of the matching rows.
        self.filtered_sources: set[FromItem] = set()
        self.inlined_subqueries: list[FromItem] = []
        self.enclosing_subqueries: dict[FromItem, FromItem] = {}  # maps a source to its inlined subquery
        self._single_match_sources: set[FromItem] = set()  # assumed to match at most one row
        # In each pair, the values of the first columns determine the value of the second.
        self._functional_dependencies: list[tuple[frozenset[SourceColumn], SourceColumn]] = []
        self._add_select(select)

    def get_source_columns(self, node: exp.Expr) -> set[SourceColumn]:
        """Return the source columns that `node` reads. Columns of an outer query are constants and are omitted."""
        source_columns = set()
        for column in list_columns_outside_subqueries(node):
            if source := self._scopes.find_column_source(column):
                source_columns |= self._resolve_source_columns(source, column.name.lower())
        return source_columns

    def get_value_columns(self, call: exp.Expr) -> set[SourceColumn]:
        """Return the source columns whose values `call` aggregates, without those that it only tests."""
        references = (column for column in list_columns_outside_subqueries(call) if _is_aggregated_value(column, call))
        return {column for reference in references for column in self.get_source_columns(reference)}

    def compute_dependency_closure(
        self, sources: Iterable[FromItem], known_columns: Collection[SourceColumn] = ()
    ) -> tuple[set[FromItem], set[SourceColumn]]:
        """Return the sources and columns that one row of each of `sources` and the `known_columns` determine.

        A determined source has at most one matching row, and a determined column has one value.
        """
        determined_sources = set(sources)
        determined_columns = set(known_columns)
        while True:
            raise_if_cancelled()
            previous_size = len(determined_sources) + len(determined_columns)
            determined_columns |= {
                dependent
                for determinants, dependent in self._functional_dependencies
                if all(column.source in determined_sources or column in determined_columns for column in determinants)
            }
            for source in set(self.sources) - determined_sources:
                column_names = {column.column for column in determined_columns if column.source is source}
                if self._is_unique_key(source, column_names) or (
                    source in self._single_match_sources and self.get_equijoined_sources(source) & determined_sources
                ):
                    determined_sources.add(source)
            if previous_size == len(determined_sources) + len(determined_columns):
                return determined_sources, determined_columns

    def get_equijoined_sources(self, source: FromItem, column: str | None = None) -> set[FromItem]:
        """Return the sources that an equality joins to `source`, on `column` if that is given."""
        joined_sources: set[FromItem] = set()
        for determinants, dependent in self._functional_dependencies:
            if dependent.source is source and column in (None, dependent.column):
                joined_sources.update(determinant.source for determinant in determinants)
        return joined_sources - {source}

    def list_join_column_sets(self, source: FromItem) -> list[frozenset[str]]:
        """Return, for each source that equalities join to `source`, the columns of `source` that they use."""
        columns_by_source: dict[FromItem, set[str]] = {}
        for determinants, dependent in self._functional_dependencies:
            for determinant in determinants:
                if dependent.source is source and determinant.source is not source:
                    columns_by_source.setdefault(determinant.source, set()).add(dependent.column)
        return list(map(frozenset, columns_by_source.values()))

    def _resolve_source_columns(self, source: FromItem, name: str) -> set[SourceColumn]:
        if source not in self.inlined_subqueries:
            return {SourceColumn(source, name)} if source in self.sources else set()
        output = self._scopes.get_subquery_outputs(source).get(name)
        if output is None:
            return set()
        if isinstance(output, FromItem):
            return self._resolve_source_columns(output, name)
        return self.get_source_columns(output)

    def _add_select(self, select: exp.Select) -> None:
        sources = self._scopes.get_from_items(select)
        for source in sources:
            if source in self.sources or source in self.inlined_subqueries or len(self.sources) > MAX_SOURCES:
                raise JoinTooComplexError  # Two references to one CTE would be treated as the same rows.
            if isinstance(source.query, exp.Select) and _can_inline_subquery(source.query):
                self.inlined_subqueries.append(source)
                self.enclosing_subqueries |= dict.fromkeys(self._scopes.get_from_items(source.query), source)
                self._add_select(source.query)
            else:
                self.sources.append(source)
        for index, source in enumerate(sources):
            if source.join:
                self._add_using_columns(source, source.join, sources[:index])
                for condition in split_conjuncts(source.join.args.get("on")):
                    self._add_condition(condition)
        for condition in split_conjuncts(select.args.get("where")):
            self._add_condition(condition)

    def _add_using_columns(self, source: FromItem, join: exp.Join, preceding_sources: list[FromItem]) -> None:
        names = [name.name for name in join.args.get("using") or ()]
        if join.method == "NATURAL":
            names = self._scopes.list_column_names(source)
        for name in map(str.lower, names):
            if other := next((other for other in preceding_sources if self._scopes.has_column(other, name)), None):
                self._add_equality(
                    self._resolve_source_columns(source, name), self._resolve_source_columns(other, name)
                )

    def _add_condition(self, condition: exp.Expr) -> None:
        """Record the dependencies and filters of one conjunct of ON or WHERE."""
        sources = {column.source for column in self.get_source_columns(condition)}
        if isinstance(condition, exp.EQ | exp.NullSafeEQ):
            left, right = self.get_source_columns(condition.this), self.get_source_columns(condition.expression)
            self._add_equality(left, right)
            if condition.find(exp.Select):  # o.at = (SELECT max(at) FROM orders WHERE ...)
                self._single_match_sources |= sources
            if left and right:
                return
        elif isinstance(condition, exp.Is) and not condition.args.get("negate"):
            # An anti-join: LEFT JOIN items i ... WHERE i.id IS NULL
            self._single_match_sources |= {source for source in sources if source.join and source.join.side}
        elif isinstance(condition, exp.In) and isinstance(condition.this, exp.Tuple) and condition.args.get("query"):
            # (user_id, at) IN (SELECT user_id, max(at) FROM ...)
            self._single_match_sources |= sources
        self.filtered_sources |= sources

    def _add_equality(self, left: set[SourceColumn], right: set[SourceColumn]) -> None:
        for determinants, dependents in ((left, right), (right, left)):
            if len(dependents) == 1:
                self._functional_dependencies.append((frozenset(determinants), next(iter(dependents))))

    def _is_unique_key(self, source: FromItem, column_names: set[str]) -> bool:
        """Return whether the values of `column_names` identify at most one row of `source`."""
        if table := source.table:
            if any({name.lower() for name in key} <= column_names for key in table.unique_keys):
                return True
            if any(key <= column_names for key in self._measured_keys.get(table.name, ())):
                return True
            return any(
                has_natural_key_name(SourceColumn(source, column).stored_name)
                and not self.get_equijoined_sources(source, column)
                for column in column_names
            )
        query = source.query
        if not isinstance(query, exp.Select) or query.args.get("limit") or not query.args.get("group"):
            return True  # It has one row, or its cardinality is unknown and no note should be based on it.
        outputs = self._scopes.get_subquery_outputs(source)
        fixed_outputs = [output for name in column_names if isinstance(output := outputs.get(name), exp.Expr)]
        inner_graph = JoinGraph(self._scopes, query, self._measured_keys)
        fixed_columns = {column for output in fixed_outputs for column in inner_graph.get_source_columns(output)}
        determined_sources, determined_columns = inner_graph.compute_dependency_closure((), fixed_columns)
        if any(map(_has_aggregate_or_window, fixed_outputs)):
            return True
        # The subquery has one row for each group, so the columns are a key if they determine every GROUP BY term.
        grouped_columns = (
            column for term in list_group_by_terms(query) for column in inner_graph.get_source_columns(term)
        )
        return all(column.source in determined_sources or column in determined_columns for column in grouped_columns)


def _is_aggregated_value(column: exp.Expr, call: exp.Expr) -> bool:
    """Return whether `column` is aggregated, not tested: `b` but not `a` in `SUM(CASE WHEN a > 1 THEN b END)`."""
    node = column
    while node is not call and node.parent is not None:
        if isinstance(node.parent, exp.Predicate) or (
            isinstance(node.parent, exp.If | exp.Case) and node.arg_key == "this"
        ):
            return False
        node = node.parent
    return True


def _has_aggregate_or_window(output: exp.Expr) -> bool:
    """Return whether `output` is computed from several rows, like `sum(x)` or `rank() OVER (...)`."""
    return any(isinstance(node, exp.AggFunc | exp.Window) for node in iter_nodes_outside_subqueries(output))


def _can_inline_subquery(select: exp.Select) -> bool:
    if any(select.args.get(clause) for clause in ("group", "distinct", "limit", "having")):
        return False
    return not any(map(_has_aggregate_or_window, select.expressions))
