"""Traces each result column of a query to all the catalog columns that its values may derive from."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.scopes import FromItem, ScopeResolver, find_referenced_cte
from dbmcp.database import Database
from dbmcp.errors import DbmcpError
from dbmcp.guard import Statement
from dbmcp.guard.table_references import ViewDefinitions
from dbmcp.model.catalog import Catalog, Column, Table, TableKind, TableName
from dbmcp.model.rows import ResultColumn
from dbmcp.worker import run_in_worker

MAX_CATALOG_AGE_SECONDS = 5


class ColumnLineage(NamedTuple):
    """The origins of one result column."""

    origins: frozenset[tuple[TableName, Column]]
    is_copy: bool = False  # the values are those of its origin, unchanged


type _Outputs = list[tuple[str, ColumnLineage]]  # by position, with lowercase names


class _UnresolvedError(Exception):
    """A name or a position cannot be traced."""


def trace_result_columns(catalog: Catalog, query: exp.Expr, result_names: Sequence[str]) -> list[ColumnLineage]:
    """Return the lineage of each of `result_names`, which are the columns that the database reports for `query`.

    A column that cannot be traced gets every column of every table in `query` as its origins.
    """
    tracer = _LineageTracer(catalog, query)
    outputs: _Outputs = []
    with suppress(_UnresolvedError, RecursionError):
        outputs = tracer.list_query_outputs(query)
    if len(outputs) == len(result_names):
        return [lineage for _, lineage in outputs]
    return [tracer.find_output(outputs, name) for name in result_names]


async def find_declared_columns(
    database: Database, statement: Statement, columns: Sequence[ResultColumn]
) -> list[Column | None]:
    """Return the catalog column that each of the result's `columns` copies, or None. The catalog is optional."""
    try:
        catalog = await database.get_catalog_with_short_timeout(MAX_CATALOG_AGE_SECONDS)
    except DbmcpError:
        return [None] * len(columns)
    names = [column.name for column in columns]
    lineages = await run_in_worker(lambda: trace_result_columns(catalog, statement.tree, names))
    return [next(iter(lineage.origins))[1] if lineage.is_copy else None for lineage in lineages]


async def trace_through_views(
    database: Database, catalog: Catalog, lineages: Sequence[ColumnLineage]
) -> list[tuple[list[tuple[Table, Column]], bool]]:
    """Return the origins and `is_copy` of each of `lineages`, traced through views. `catalog` is the visible one."""
    # The visible catalog omits the definition of a view that has a hidden or masked column.
    unfiltered = (await database.catalog_view.get_snapshot()).unfiltered
    tables = {**unfiltered.tables, **catalog.tables}
    return [
        ([(tables[name], column) for name, column in lineage.origins], lineage.is_copy)
        for lineage in await run_in_worker(lambda: _expand_view_origins(unfiltered, lineages))
    ]


def _expand_view_origins(catalog: Catalog, lineages: Sequence[ColumnLineage]) -> list[ColumnLineage]:
    """Return each of `lineages` with the origins of its view columns added, through any number of views.

    `is_copy` then means that each origin is a copy of the next. A view with no readable definition adds nothing.
    """
    definitions = ViewDefinitions(catalog)

    @cache
    def trace_view_columns(name: TableName) -> dict[str, ColumnLineage]:
        view = catalog.tables.get(name)
        if view is None or view.kind not in (TableKind.VIEW, TableKind.MATERIALIZED_VIEW):
            return {}
        definition = definitions.get_definition(name)
        if definition is None:
            return {}
        names = [column.name for column in view.columns]
        return dict(zip(names, trace_result_columns(catalog, definition.tree, names), strict=True))

    def expand_lineage(lineage: ColumnLineage) -> ColumnLineage:
        origins, is_copy = set(lineage.origins), lineage.is_copy
        pending = list(origins)
        while pending:
            table_name, column = pending.pop()
            if inner := trace_view_columns(table_name).get(column.name):
                is_copy &= inner.is_copy
                pending += inner.origins - origins
                origins |= inner.origins
        return ColumnLineage(frozenset(origins), is_copy)

    return list(map(expand_lineage, lineages))


def _merge_lineages(lineages: Sequence[ColumnLineage]) -> ColumnLineage:
    origins = frozenset(origin for lineage in lineages for origin in lineage.origins)
    return ColumnLineage(origins, len(origins) == 1 and all(lineage.is_copy for lineage in lineages))


class _LineageTracer:
    def __init__(self, catalog: Catalog, query: exp.Expr) -> None:
        self._scopes = ScopeResolver(catalog)
        self._outputs_by_query: dict[int, _Outputs | None] = {}  # None while the query is being traced
        tables = filter(None, map(catalog.resolve_table, query.find_all(exp.Table)))
        self._unknown_lineage = ColumnLineage(
            frozenset((table.name, column) for table in tables for column in table.columns)
        )
        # With USING or NATURAL, `*` merges and reorders columns, differently on each engine.
        self._has_reliable_positions = not any(
            (join.args.get("using") or join.method) and join.parent and join.parent.is_star
            for join in query.find_all(exp.Join)
        )

    def find_output(self, outputs: _Outputs, name: str) -> ColumnLineage:
        """Return the merged lineage of all `outputs` called `name`, because engines resolve duplicates differently."""
        matches = [lineage for output_name, lineage in outputs if output_name == name.lower()]
        return _merge_lineages(matches) if matches else self._unknown_lineage

    def list_query_outputs(self, query: exp.Expr) -> _Outputs:
        """Return the result columns of `query`. Raises _UnresolvedError if they are unknown or `query` is recursive."""
        if id(query) not in self._outputs_by_query:
            self._outputs_by_query[id(query)] = None
            self._outputs_by_query[id(query)] = self._compute_query_outputs(query.unnest())
        outputs = self._outputs_by_query[id(query)]
        if outputs is None:
            raise _UnresolvedError
        return outputs

    def _compute_query_outputs(self, query: exp.Expr) -> _Outputs:
        if isinstance(query, exp.SetOperation):
            left, right = self.list_query_outputs(query.this), self.list_query_outputs(query.expression)
            if len(left) != len(right) or not self._has_reliable_positions:
                raise _UnresolvedError
            return [
                (name, _merge_lineages([first, second])) for (name, first), (_, second) in zip(left, right, strict=True)
            ]
        if not isinstance(query, exp.Select):
            raise _UnresolvedError
        outputs: _Outputs = []
        for item in query.expressions:
            if sources := self._scopes.list_star_sources(item, query):
                outputs += [output for source in sources for output in self._list_source_outputs(source)]
            else:
                outputs.append((item.alias_or_name.lower(), self._trace_expression(item.unalias())))
        return outputs

    def _list_source_outputs(self, source: FromItem) -> _Outputs:
        if source.table:
            return [
                (column.name.lower(), ColumnLineage(frozenset({(source.table.name, column)}), is_copy=True))
                for column in source.table.columns
            ]
        if source.query is None:
            raise _UnresolvedError
        outputs = list(self.list_query_outputs(source.query))
        cte = find_referenced_cte(source.node) if isinstance(source.node, exp.Table) else None
        # A column list renames by position: `WITH q(a, b) AS (...)`, then `q AS r(c)`.
        for aliases in (cte.alias_column_names if cte else [], source.node.alias_column_names):
            if len(aliases) > len(outputs) or (aliases and not self._has_reliable_positions):
                raise _UnresolvedError
            for index, alias in enumerate(aliases):
                outputs[index] = alias.lower(), outputs[index][1]
        return outputs

    def _trace_expression(self, expression: exp.Expr) -> ColumnLineage:
        lineages = []
        for node in expression.walk(prune=_is_row_count):
            if isinstance(node, exp.Star):
                return self._unknown_lineage
            if isinstance(node, exp.Column):
                lineages.append(self._trace_column(node))
        lineage = _merge_lineages(lineages)
        return lineage if isinstance(expression, exp.Column) else lineage._replace(is_copy=False)

    def _trace_column(self, column: exp.Column) -> ColumnLineage:
        with suppress(_UnresolvedError):
            if source := self._scopes.find_column_source(column):
                return self.find_output(self._list_source_outputs(source), column.name)
        return self._unknown_lineage


def _is_row_count(node: exp.Expr) -> bool:
    """`count(password)` contains nothing of a password."""
    return isinstance(node, exp.Count)
