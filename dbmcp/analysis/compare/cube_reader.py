"""Reads the cube with one statement, so that all its figures are from one snapshot.

If there are many rows, a repeatable sample first selects the few dimensions and values that this statement groups by.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dbmcp.analysis.compare.cube import ROWS, SUM_COUNT, Cube, encode_values
from dbmcp.analysis.compare.dimension import Dimension, build_equality_sql, format_literal
from dbmcp.analysis.compare.queries import IN_BASELINE, IN_CURRENT, QueryBuilder, Sample, get_key_column
from dbmcp.analysis.compare.screening import MAX_CATEGORY_VALUES, is_usable_dimension, select_shortlist
from dbmcp.analysis.row_source import run_with_error_help
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.rows import Cell, QueryResult, TypeCategory
from dbmcp.worker import run_in_worker

MAX_UNSAMPLED_ROWS = 50_000
SAMPLE_ROWS = 20_000
MAX_CELLS = 150_000
_MIN_ROWS_FOR_ESTIMATE = 50


class _TooManyCellsError(RequestError):
    """A statement returned more than MAX_CELLS rows, or too many bytes."""


class LabeledCube(NamedTuple):
    """A cube with the meaning of its axes."""

    cube: Cube
    dimensions: Sequence[Dimension]
    categories: Sequence[TypeCategory]  # of each dimension's values

    def select_dimensions(self, indexes: Sequence[int]) -> LabeledCube:
        """Return the cube with only the dimensions at `indexes`."""
        if len(indexes) == len(self.dimensions):
            return self
        dimensions = [self.dimensions[index] for index in indexes]
        return LabeledCube(self.cube.select_dimensions(indexes), dimensions, [self.categories[i] for i in indexes])

    def select_usable_dimensions(self) -> LabeledCube:
        """Return the cube without the dimensions that `is_usable_dimension` rejects."""
        return self.select_dimensions(
            [index for index, item in enumerate(self.dimensions) if is_usable_dimension(self.cube, index, item)]
        )


class CubeReader:
    """Reads cubes for one comparison."""

    def __init__(self, queries: QueryBuilder, baseline_scale: float) -> None:
        self._queries = queries
        self._baseline_scale = baseline_scale
        self._dialect = queries.source.database.dialect
        self.searched_dimensions: Sequence[Dimension] = ()

    async def read_cube(self, dimensions: Sequence[Dimension]) -> LabeledCube:
        """Return the exact cube of `dimensions`, or of the most promising. Raises RequestError if a query fails."""
        labeled, fraction = await self._read_all_or_sample(dimensions)
        labeled = await run_in_worker(labeled.select_usable_dimensions)
        self.searched_dimensions = labeled.dimensions
        kept_values: dict[int, Sequence[Cell]] = {}
        if fraction < 1:
            shortlist = await run_in_worker(partial(select_shortlist, labeled.cube, fraction))
            kept_values = {index: values for index, values in enumerate(shortlist.values()) if values}
            labeled = await self._read_reduced_cells(labeled.select_dimensions(list(shortlist)), kept_values)
        if any(_list_similar_values(values) for values in labeled.cube.values):
            labeled = await self._read_reduced_cells(labeled, kept_values)
        return labeled

    async def _read_all_or_sample(self, dimensions: Sequence[Dimension]) -> tuple[LabeledCube, float]:
        """Return the cube of all compared rows or, if they are many, of a sample, and the fraction that it holds."""
        source = self._queries.source
        row_count: float | None = None
        # In a large table, a first sample is usually enough, and otherwise gives the row count at the cost of a count.
        if dimensions and (table_row_count := source.table.row_estimate or 0) > MAX_UNSAMPLED_ROWS:
            with suppress(_TooManyCellsError):  # The estimate is stale.
                fraction = SAMPLE_ROWS / table_row_count
                sample = await self._read_sample(dimensions, fraction)
                sampled_row_count = float(sample.cube.totals[ROWS].sum())
                row_count = sampled_row_count / fraction if sampled_row_count >= _MIN_ROWS_FOR_ESTIMATE else None
                if row_count and row_count > MAX_UNSAMPLED_ROWS and 2 * sampled_row_count >= SAMPLE_ROWS:
                    return sample, fraction
        if row_count is None:
            result = await source.run_query(source.build_select_sql("count(*)", self._queries.sides.either_sql))
            row_count = int(str(result.rows[0][0]))
        if not dimensions or row_count <= MAX_UNSAMPLED_ROWS:
            return await self._read_cells(dimensions, {}), 1.0
        fraction = SAMPLE_ROWS / row_count
        return await self._read_sample(dimensions, fraction), fraction

    async def _read_sample(self, dimensions: Sequence[Dimension], fraction: float) -> LabeledCube:
        """Return the cube of `fraction` of the rows, which are the same in each call."""
        source = self._queries.source
        build_condition_sql = partial(self._dialect.expressions.build_sample_condition_sql, fraction)
        condition_sql = build_condition_sql(is_stored=not source.is_select and source.table.is_stored)
        try:
            await run_with_error_help(
                source.database, f"{source.build_select_sql('1', condition_sql or '')} LIMIT 0", 1
            )
        except RequestError, PolicyError:  # The table has no row identifier, or it equals a hidden or masked key.
            condition_sql = build_condition_sql(is_stored=False)
        return await self._read_cells(dimensions, {}, Sample(fraction, condition_sql))

    async def _read_reduced_cells(self, known: LabeledCube, kept_values: Mapping[int, Sequence[Cell]]) -> LabeledCube:
        """Read the dimensions of `known` again. Those in `kept_values` have all their other values merged.

        A collation may make `de` equal to `DE`, and each group then shows either. The database maps them to one:
        `CASE WHEN k = 'DE' THEN 'DE' WHEN k = 'de' THEN 'de' ELSE k END`.
        """
        key_sqls = {}
        for index, category in enumerate(known.categories):
            key = get_key_column(index)
            values = kept_values.get(index, _list_similar_values(known.cube.values[index]))
            literals = [format_literal(self._dialect, value, category) for value in values]
            results = range(len(literals)) if index in kept_values else literals
            branches = " ".join(
                f"WHEN {build_equality_sql(key, literal)} THEN {result}"
                for literal, result in zip(literals, results, strict=True)
            )
            if branches:
                key_sqls[index] = f"CASE {branches} ELSE {len(literals) if index in kept_values else key} END"
        labeled = await self._read_cells(known.dimensions, key_sqls)
        all_values, codes = list(labeled.cube.values), labeled.cube.codes
        for index, values in kept_values.items():
            codes[index] = np.array(all_values[index], dtype=np.intp)[codes[index]]
            all_values[index] = values
        return known._replace(cube=replace(labeled.cube, values=all_values))

    async def _read_cells(
        self, dimensions: Sequence[Dimension], key_sqls: Mapping[int, str], sample: Sample | None = None
    ) -> LabeledCube:
        sql = self._queries.build_cube_sql(dimensions, key_sqls, sample)
        result = await run_with_error_help(self._queries.source.database, sql, MAX_CELLS)
        if result.is_truncated:
            raise _TooManyCellsError(
                "The dimensions have too many or too long values. Set by to fewer or coarser ones."
            )
        self._queries.source.notes += result.notes
        cube = await run_in_worker(lambda: self._parse_cells(result, len(dimensions)))
        return LabeledCube(cube, dimensions, [column.category for column in result.columns[1 : len(dimensions) + 1]])

    def _parse_cells(self, result: QueryResult, dimension_count: int) -> Cube:
        membership, *columns = list(zip(*result.rows, strict=True)) or [()] * len(result.columns)
        encoded = [encode_values(column) for column in columns[:dimension_count]]
        summed_sqls = self._queries.list_summed_sqls()
        numbers = dict(zip(dict.fromkeys(summed_sqls), np.array(columns[dimension_count:], dtype=float), strict=True))
        sums = np.array([numbers[sql] for sql in summed_sqls]).reshape(SUM_COUNT, 1, len(membership))
        if not np.isfinite(sums).all():
            raise RequestError("value is NaN or infinite in some rows. Exclude them with where.")
        flags = np.array(membership, dtype=np.intp)
        cube = Cube(
            values=[values for values, _ in encoded],
            codes=np.array([codes for _, codes in encoded], dtype=np.intp).reshape(dimension_count, len(membership)),
            sums=sums * np.array([flags & IN_BASELINE > 0, flags & IN_CURRENT > 0]),
            is_ratio=bool(self._queries.value.denominator),
            baseline_scale=self._baseline_scale,
        )
        return cube.select_dimensions(range(dimension_count))


def _list_similar_values(values: Sequence[Cell]) -> list[Cell]:
    """Return the values that differ from another only in case, accents, or trailing spaces or decimal zeros."""
    groups: dict[str, list[Cell]] = defaultdict(list)
    for value in values:
        if isinstance(value, str):
            text = unicodedata.normalize("NFKD", value.casefold().rstrip())
            text = text.rstrip("0").rstrip(".") if "." in text else text
            groups["".join(character for character in text if not unicodedata.combining(character))].append(value)
    return [value for group in groups.values() if len(group) > 1 for value in group][:MAX_CATEGORY_VALUES]
