"""The result of the profile tool."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from dbmcp.model.catalog import Column
from dbmcp.model.rows import Cell
from dbmcp.model.semantics import ColumnSemantics

MAX_COMMON_VALUES = 5
MAX_PROFILE_VALUE_CHARACTERS = 40  # a longer value is clipped
MIN_SUMMARY_VALUES = 3  # With fewer distinct values, a mean and quartiles add nothing to the top values.


class Distribution[T: (Decimal, datetime)](NamedTuple):
    """The range, mean and quartiles of numbers or times."""

    minimum: T
    maximum: T
    mean: T
    quartiles: tuple[T, ...]  # interpolated, as by `percentile_cont`


@dataclass(slots=True)
class ColumnProfile:
    """The profile tool's statistics for one column."""

    name: str  # as SQL, quoted if necessary
    column: Column
    semantics: ColumnSemantics = field(default_factory=ColumnSemantics)
    is_withheld: bool = False  # its values look private, and were removed
    is_secret: bool = False  # its values look like credentials, and were removed
    read_error: str = ""  # why it could not be read, or its values not compared
    non_null_count: int = 0
    null_count: int = 0
    empty_count: int = 0
    distinct_count: int = 0
    at_max_length_count: int = 0
    min_value: Cell = None
    max_value: Cell = None
    stored_types: list[str] = field(default_factory=list)
    most_common_values: list[tuple[Cell, int]] = field(default_factory=list)
    has_value_counts: bool = False  # every value was counted, which also gave `most_common_values`
    length_range: tuple[int, int] | None = None  # of the non-empty strings, in characters
    number_distribution: Distribution[Decimal] | None = None
    time_distribution: Distribution[datetime] | None = None  # absolute times are in UTC
    boolean_counts: Counter[bool] = field(default_factory=Counter)  # only for booleans stored as text
    placeholder_counts: Counter[str] = field(default_factory=Counter)  # without empty strings
    unconverted_count: int = 0  # values that are neither of the semantic type nor placeholders
    distribution_error: str = ""  # why the values could not be converted and counted


@dataclass(slots=True)
class TableProfile:
    """The result of the profile tool."""

    table: str
    is_filtered: bool  # by `where`
    row_count: int  # the number of rows read
    row_estimate: int | None  # the estimated total, if only a sample was read
    is_full_scan: bool
    is_uniform_sample: bool  # the sample is distributed over the whole table
    has_exact_distinct_count: bool
    duplicate_row_count: int  # 0 also if they were not counted
    may_have_hidden_columns: bool  # in which the duplicate rows may differ
    columns: list[ColumnProfile]
    skipped_columns: list[str]  # omitted because of the size limit or the timeout
    notes: list[str]
