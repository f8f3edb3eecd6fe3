"""The sums of a value for each combination of dimension values, in the baseline and in the current rows. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dbmcp.model.rows import Cell

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]

BASELINE, CURRENT = 0, 1
# Each row has a numerator n and a denominator d. These index the sums of 1, n, d, |n|, n * n, n * d and d * d.
ROWS, NUMERATOR, DENOMINATOR, MAGNITUDE, NUMERATOR_SQUARES, PRODUCTS, DENOMINATOR_SQUARES = range(7)
SUM_COUNT = 7
_MAX_COMBINED_CODE = 2**40  # Combined with one more dimension, it still fits in 64 bits.


class Condition(NamedTuple):
    """`dimension = value`, as indexes into `Cube.values`."""

    dimension: int
    code: int


type Segment = tuple[Condition, ...]  # a conjunction, sorted by dimension


@dataclass(frozen=True, slots=True)
class Cube:
    """One cell for each group that the database returned."""

    values: Sequence[Sequence[Cell]]  # the distinct values of each dimension
    codes: NDArray[np.intp]  # by dimension and cell: an index into `values`, or len(values) for all other values
    sums: Floats  # by sum, side and cell
    is_ratio: bool  # the value is sum(n) / sum(d), and otherwise sum(n)
    baseline_scale: float = 1.0  # multiplies the baseline of a sum, so that periods of unequal length are comparable
    dispersion: float = 1.0  # multiplies the variances that independent rows would have

    @property
    def totals(self) -> Floats:
        """The sums over all cells, by sum and side."""
        return self.sum_cells(np.ones(self.sums.shape[-1], dtype=bool))

    def sum_cells(self, mask: Mask) -> Floats:
        """Return the sums over the cells in `mask`, by sum and side."""
        return np.asarray(self.sums.compress(mask, axis=-1).sum(axis=-1))

    def match_cells(self, *segments: Segment) -> Mask:
        """Return the mask of the cells that are in any of `segments`."""
        mask = np.zeros(self.sums.shape[-1], dtype=bool)
        for segment in segments:
            mask |= np.logical_and.reduce([self.codes[dimension] == code for dimension, code in segment])
        return mask

    def select_cells(self, mask: Mask) -> Self:
        """Return the cube of the cells in `mask`."""
        return replace(self, codes=self.codes.compress(mask, axis=-1), sums=self.sums.compress(mask, axis=-1))

    def select_dimensions(self, dimensions: Sequence[int]) -> Self:
        """Return the cube with only `dimensions`, in which cells that differed only in the others are merged."""
        codes = self.codes[list(dimensions)]
        cell_indexes = np.zeros(codes.shape[1], dtype=np.intp)
        for dimension_codes in codes:
            if cell_indexes.max(initial=0) > _MAX_COMBINED_CODE:
                _, cell_indexes = np.unique(cell_indexes, return_inverse=True)
            cell_indexes = cell_indexes * (dimension_codes.max(initial=0) + 1) + dimension_codes
        _, first_cells, cell_indexes = np.unique(cell_indexes, return_index=True, return_inverse=True)
        return replace(
            self,
            values=[self.values[dimension] for dimension in dimensions],
            codes=codes[:, first_cells],
            sums=sum_by_index(self.sums, cell_indexes, len(first_cells)),
        )

    def sum_by_value(self, dimension: int) -> Floats:
        """Return the sums by sum, side and code of `dimension`. The last code stands for the unlisted values."""
        return sum_by_index(self.sums, self.codes[dimension], len(self.values[dimension]) + 1)


def encode_values(cells: Sequence[Cell]) -> tuple[list[Cell], NDArray[np.intp]]:
    """Return the distinct values of `cells`, and the index of each cell among them."""
    # Sorted, so that ties between segments do not depend on the order in which the database returns the groups.
    values = sorted(dict.fromkeys(cells), key=str)
    codes_by_value = {value: code for code, value in enumerate(values)}
    return values, np.fromiter(map(codes_by_value.__getitem__, cells), np.intp, len(cells))


def sum_by_index(sums: Floats, indexes: NDArray[np.intp], index_count: int) -> Floats:
    """Return `sums`, whose last axis is by cell, added up by the cells' `indexes`."""
    rows = sums.reshape(2 * len(sums), len(indexes))
    grouped = [np.bincount(indexes, weights=row, minlength=index_count) for row in rows]
    return np.array(grouped, dtype=float).reshape(len(sums), 2, index_count)
