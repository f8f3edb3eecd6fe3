"""Builds the statements that aggregate the compared rows. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dbmcp.analysis.compare.decomposition import Decomposition, Term
from dbmcp.analysis.compare.dimension import Dimension
from dbmcp.analysis.timeseries.source import FilteredSource
from dbmcp.dialect.expressions import build_hash_sample_sql

# A row's membership. A row can be in both groups, as when one country is set against all.
IN_BASELINE, IN_CURRENT = 1, 2


class Sides(NamedTuple):
    """The conditions for the two sets of rows. Each is safe to combine with AND."""

    baseline_sql: str
    current_sql: str
    either_sql: str
    may_overlap: bool

    @property
    def membership_sql(self) -> str:
        if not self.may_overlap:
            return f"CASE WHEN {self.current_sql} THEN {IN_CURRENT} ELSE {IN_BASELINE} END"
        in_baseline_sql = f"CASE WHEN {self.baseline_sql} THEN {IN_BASELINE} ELSE 0 END"
        return f"{in_baseline_sql} + CASE WHEN {self.current_sql} THEN {IN_CURRENT} ELSE 0 END"

    @property
    def conditions_by_membership(self) -> dict[int, str]:
        return {IN_BASELINE: self.baseline_sql, IN_CURRENT: self.current_sql}


class Sample(NamedTuple):
    """A pseudo-random subset of the compared rows."""

    fraction: float
    condition_sql: str | None  # on the source; if None, the rows are selected by their row number


@dataclass(frozen=True, slots=True)
class QueryBuilder:
    """Builds the statements for one value on two sets of rows."""

    source: FilteredSource
    sides: Sides
    value: Decomposition

    def list_summed_sqls(self) -> list[str]:
        """Return what a row adds to each of `Cube.sums`. Equal ones, as all are for count(*), are read once."""
        numerator, denominator = self.value.numerator, self.value.denominator
        n_sql, d_sql = self._build_row_sql(numerator), self._build_row_sql(denominator) or "1"
        n_squared, d_squared = _build_square_sql(numerator, n_sql), _build_square_sql(denominator, d_sql)
        magnitude = n_sql if _is_count(numerator) else f"abs({n_sql})"
        is_average = [term._replace(function="count") for term in numerator] == list(denominator)
        product = n_sql if d_sql == "1" or is_average else f"{n_sql} * {d_sql}"
        return ["1", n_sql, d_sql, magnitude, n_squared, product, d_squared]

    def build_cube_sql(
        self, dimensions: Sequence[Dimension], key_sqls: Mapping[int, str], sample: Sample | None
    ) -> str:
        """Return the statement whose rows have the membership, each of `dimensions`, and the distinct sums.

        `key_sqls` replaces the column of a dimension, by index, with an expression on `get_key_column`. A sample
        is not grouped, since few of its rows would merge.
        """
        groups_by_sorting = self.source.database.dialect.expressions.groups_by_sorting
        if self.value.has_distinct_count or (groups_by_sorting and not sample):
            parts = [(str(flag), sql) for flag, sql in self.sides.conditions_by_membership.items()]
        else:
            parts = [(self.sides.membership_sql, self.sides.either_sql)]
        keys = [key_sqls.get(index, get_key_column(index)) for index in range(len(dimensions))]
        sums = list(dict.fromkeys(self.list_summed_sqls()))
        trailing_sql = ""
        if not sample:
            sums = ["count(*)" if sql == "1" else f"sum({sql})" for sql in sums]
            positions = [*range(2, len(keys) + 2), 1]  # A sort is faster if the first key differs more often.
            trailing_sql = f" GROUP BY {', '.join(map(str, positions))}"
        columns_sql = ", ".join(["r.dbmcp_side", *keys, *sums])
        return " UNION ALL ".join(
            f"SELECT {columns_sql} FROM {self._build_from_sql(dimensions, *part, sample)}{trailing_sql}"
            for part in parts
        )

    def build_subset_totals_sql(self, conditions: Sequence[str]) -> str:
        """Return the statement with a row for each side: its membership, then three columns for each of `conditions`.

        These are the row count, the numerator and the denominator, with true distinct counts.
        """
        columns = [
            self._build_total_sql(terms, condition)
            for condition in conditions
            for terms in ([Term("count", "1")], self.value.numerator, self.value.denominator)
        ]
        return self.build_side_aggregates_sql(", ".join(columns))

    def build_side_aggregates_sql(self, aggregates_sql: str) -> str:
        """Return the statement with a row for each side: its membership, then `aggregates_sql`."""
        return " UNION ALL ".join(
            self.source.build_select_sql(f"{flag}, {aggregates_sql}", sql)
            for flag, sql in self.sides.conditions_by_membership.items()
        )

    def _build_from_sql(
        self, dimensions: Sequence[Dimension], membership_sql: str, condition: str, sample: Sample | None
    ) -> str:
        """Return `(SELECT … FROM orders WHERE …) r LEFT JOIN (SELECT id, country FROM users) j0 ON …`.

        In derived tables, the caller's SQL cannot become ambiguous.
        """
        columns = [f"{membership_sql} AS dbmcp_side"]
        columns += [f"{sql} AS dbmcp_v{index}" for index, sql in enumerate(self._list_row_sqls())]
        columns_by_join = {dimension.join: list[str]() for dimension in dimensions if dimension.join}
        for index, dimension in enumerate(dimensions):
            target = columns_by_join[dimension.join] if dimension.join else columns
            target.append(f"{dimension.sql} AS {get_key_column(index)}")
        joins = []
        for index, (join, join_columns) in enumerate(columns_by_join.items()):
            columns.append(f"{join.key_sql} AS dbmcp_f{index}")
            select_sql = f"SELECT {join.target_key_sql} AS dbmcp_id, {', '.join(join_columns)} FROM {join.table_sql}"
            joins.append(f"LEFT JOIN ({select_sql}) j{index} ON j{index}.dbmcp_id = r.dbmcp_f{index}")
        for index, sql in enumerate(self._list_row_sqls()):
            if any(term.function == "distinct" and term.row_sql == sql for term in self.value.terms):
                counts_sql = self.source.build_select_sql(f"{sql} AS dbmcp_id, count(*) AS n", condition, "GROUP BY 1")
                joins.append(f"LEFT JOIN ({counts_sql}) e{index} ON e{index}.dbmcp_id = r.dbmcp_v{index}")
        if sample and sample.condition_sql:
            condition = f"{sample.condition_sql} AND {condition}"
        elif sample:
            columns.append("row_number() OVER () AS dbmcp_row")
            joins.append(f"WHERE {build_hash_sample_sql('r.dbmcp_row', sample.fraction)}")
        return " ".join([f"({self.source.build_select_sql(', '.join(columns), condition)}) r", *joins])

    def _list_row_sqls(self) -> list[str]:
        return list(dict.fromkeys(term.row_sql for term in self.value.terms))

    def _cast_to_float(self, sql: str) -> str:
        return self.source.database.dialect.expressions.float_cast_template.format(sql)

    def _build_row_sql(self, terms: Sequence[Term]) -> str:
        """Return what one row adds to `terms`. The n rows of one distinct value add 1/n each, so that cells add up."""
        parts = []
        for term in terms:
            index = self._list_row_sqls().index(term.row_sql)
            if term.function == "sum":
                parts.append(f"coalesce({self._cast_to_float(f'r.dbmcp_v{index}')}, 0)")
            elif term.function == "distinct":
                parts.append(f"coalesce(1 / {self._cast_to_float(f'e{index}.n')}, 0)")
            else:
                parts.append("1" if term.row_sql == "1" else f"CASE WHEN r.dbmcp_v{index} IS NULL THEN 0 ELSE 1 END")
        return _build_weighted_sum_sql(terms, parts)

    def _build_total_sql(self, terms: Sequence[Term], condition: str) -> str:
        parts = []
        for term in terms:
            sql = f"CASE WHEN {condition} THEN {term.row_sql} END"
            if term.function == "sum":
                parts.append(f"coalesce(sum({self._cast_to_float(sql)}), 0)")
            else:
                parts.append(f"count(DISTINCT {sql})" if term.function == "distinct" else f"count({sql})")
        return _build_weighted_sum_sql(terms, parts) or "0"


def get_key_column(index: int) -> str:
    """Return the name that `build_cube_sql` gives to the dimension at `index`."""
    return f"dbmcp_k{index}"


def _build_weighted_sum_sql(terms: Sequence[Term], parts: Sequence[str]) -> str:
    products = [
        sql if term.coefficient == 1 else f"{term.coefficient:.17e} * {sql}"
        for term, sql in zip(terms, parts, strict=True)
    ]
    return f"({' + '.join(products)})" if len(products) > 1 else "".join(products)


def _is_count(terms: Sequence[Term]) -> bool:
    return len(terms) <= 1 and all(term.function != "sum" for term in terms)


def _build_square_sql(terms: Sequence[Term], row_sql: str) -> str:
    # A counted row or distinct value is one unit, whose square is itself.
    return row_sql if _is_count(terms) else f"{row_sql} * {row_sql}"
