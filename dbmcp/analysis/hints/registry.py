"""The hints that can run after a successful query."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dbmcp.analysis.hints.prefilter import Prefilter
from dbmcp.errors import DbmcpError
lazy from dbmcp.analysis.hints.checks.access_policies import check_masked_values, check_row_security
lazy from dbmcp.analysis.hints.checks.arbitrary_rows import check_arbitrary_rows
lazy from dbmcp.analysis.hints.checks.column_names import check_outer_columns, check_quoted_names
lazy from dbmcp.analysis.hints.checks.dates import (
    check_date_arithmetic,
    check_date_upper_bound,
    check_formatted_date_comparison,
)
lazy from dbmcp.analysis.hints.checks.dropped_nulls import check_dropped_nulls
lazy from dbmcp.analysis.hints.checks.empty_result.conditional_aggregates import check_conditional_aggregates
lazy from dbmcp.analysis.hints.checks.empty_result.conditions import check_empty_result
lazy from dbmcp.analysis.hints.checks.fan_out.aggregates import check_fan_out
lazy from dbmcp.analysis.hints.checks.fan_out.views import check_view_fan_out
lazy from dbmcp.analysis.hints.checks.fractional_percentages import check_fractional_percentages
lazy from dbmcp.analysis.hints.checks.integer_division import check_integer_division
lazy from dbmcp.analysis.hints.checks.joins.duplicate_keys import check_duplicate_keys
lazy from dbmcp.analysis.hints.checks.joins.lost_rows import check_lost_rows
lazy from dbmcp.analysis.hints.checks.joins.unmatched_rows import check_unmatched_rows
lazy from dbmcp.analysis.hints.checks.joins.wrong_keys import check_wrong_keys
lazy from dbmcp.analysis.hints.checks.json_keys import check_json_keys
lazy from dbmcp.analysis.hints.checks.limit_ties import check_limit_ties
lazy from dbmcp.analysis.hints.checks.literal_mismatch import check_literal_mismatch
lazy from dbmcp.analysis.hints.checks.merged_groups import check_merged_groups
lazy from dbmcp.analysis.hints.checks.missing_periods import check_missing_periods
lazy from dbmcp.analysis.hints.checks.null_comparisons import check_not_in_nulls, check_null_comparison
lazy from dbmcp.analysis.hints.checks.nulls_first import check_nulls_first
lazy from dbmcp.analysis.hints.checks.operator_precedence import check_operator_precedence
lazy from dbmcp.analysis.hints.checks.outer_join_filters import check_outer_join_filters
lazy from dbmcp.analysis.hints.checks.placeholder_zeros import check_placeholder_zeros
lazy from dbmcp.analysis.hints.checks.row_number_ties import check_row_number_ties
lazy from dbmcp.analysis.hints.checks.rules.violations import check_rules
lazy from dbmcp.analysis.hints.checks.stored_types.enum_numbers import check_enum_numbers
lazy from dbmcp.analysis.hints.checks.stored_types.epoch_units import check_epoch_units
lazy from dbmcp.analysis.hints.checks.stored_types.partial_numbers import check_partial_numbers
lazy from dbmcp.analysis.hints.checks.stored_types.single_precision import check_single_precision
lazy from dbmcp.analysis.hints.checks.stored_types.sorting import check_text_sorting
lazy from dbmcp.analysis.hints.checks.stored_types.text_booleans import check_text_booleans
lazy from dbmcp.analysis.hints.checks.stored_types.text_numbers import check_text_numbers
lazy from dbmcp.analysis.hints.checks.stored_types.text_times import check_text_times
lazy from dbmcp.analysis.hints.checks.stored_types.time_literals import check_time_literals
lazy from dbmcp.analysis.hints.checks.totals.currencies import check_currencies
lazy from dbmcp.analysis.hints.checks.totals.duplicate_rows import check_duplicate_rows
lazy from dbmcp.analysis.hints.checks.totals.repeated_entities import check_repeated_entities
lazy from dbmcp.analysis.hints.checks.totals.soft_deletes import check_soft_deletes
lazy from dbmcp.analysis.hints.checks.ungrouped_columns import check_ungrouped_columns
lazy from dbmcp.analysis.hints.context import HintContext
lazy from dbmcp.analysis.hints.notes import Note
lazy from dbmcp.analysis.hints.probes import Probing

log = logging.getLogger(__name__)

# An alias, because `dataclass` evaluates the annotations of its fields, which would resolve the lazy import.
type CheckFunction = Callable[[HintContext], Sequence[Note | str] | Probing[Sequence[Note | str]]]


@dataclass(frozen=True, slots=True)
class Hint:
    """One check for a query that succeeds but returns a misleading result."""

    priority: int  # lower values run first and their notes come first; a timeout skips the highest
    subject: str  # completes "not checked for ..."
    may_apply: Callable[[Prefilter], bool]
    # A lambda, so that the lazy import resolves only when the check runs.
    check: CheckFunction
    needs_standard_syntax: bool = True  # see `convert_to_standard_syntax`


HINTS = (
    Hint(10, "row-level security", Prefilter.may_have_row_security, lambda context: check_row_security(context)),
    Hint(20, "uses of masked columns", Prefilter.may_use_masked_column, lambda context: check_masked_values(context)),
    Hint(25, "the rules of the notes", Prefilter.may_violate_rule, lambda context: check_rules(context)),
    Hint(
        30,
        "subqueries that read an outer column",
        Prefilter.may_have_subquery,
        lambda context: check_outer_columns(context),
    ),
    Hint(36, "joins that are not on the key", Prefilter.may_join, lambda context: check_wrong_keys(context)),
    Hint(40, "totals that a join repeats", Prefilter.may_fan_out, lambda context: check_fan_out(context)),
    Hint(41, "duplicate keys", Prefilter.may_join, lambda context: check_duplicate_keys(context)),
    Hint(
        41,
        "the order of numbers and times stored as text",
        Prefilter.may_sort_text,
        lambda context: check_text_sorting(context),
    ),
    Hint(
        42, "NULLs at the top of a ranking", Prefilter.may_rank_nulls_first, lambda context: check_nulls_first(context)
    ),
    Hint(44, "ties at a LIMIT", Prefilter.may_limit_ranking, lambda context: check_limit_ties(context)),
    Hint(45, "ties in ROW_NUMBER", Prefilter.may_filter_row_number, lambda context: check_row_number_ties(context)),
    Hint(
        46, "ungrouped columns", Prefilter.may_select_ungrouped_column, lambda context: check_ungrouped_columns(context)
    ),
    Hint(48, "rows that a join drops", Prefilter.may_join, lambda context: check_lost_rows(context)),
    Hint(
        49,
        "keys that differ only in format",
        Prefilter.may_select_unmatched_rows,
        lambda context: check_unmatched_rows(context),
        needs_standard_syntax=False,
    ),
    Hint(50, "totals in views", Prefilter.may_read_view, lambda context: check_view_fan_out(context)),
    Hint(52, "duplicate rows", Prefilter.may_aggregate_keyless_table, lambda context: check_duplicate_rows(context)),
    Hint(
        53,
        "counts of repeated entities",
        Prefilter.may_count_entities,
        lambda context: check_repeated_entities(context),
    ),
    Hint(54, "mixed currencies", Prefilter.may_mix_currencies, lambda context: check_currencies(context)),
    Hint(56, "soft-deleted rows", Prefilter.may_aggregate_deleted_rows, lambda context: check_soft_deletes(context)),
    Hint(60, "NOT IN over NULLs", Prefilter.may_use_not_in, lambda context: check_not_in_nulls(context)),
    Hint(
        62, "subqueries with several rows", Prefilter.may_have_subquery, lambda context: check_arbitrary_rows(context)
    ),
    Hint(64, "AND beside OR", Prefilter.may_mix_and_with_or, lambda context: check_operator_precedence(context)),
    Hint(65, "times stored in other formats", Prefilter.may_misread_times, lambda context: check_text_times(context)),
    Hint(65, "notations of times", Prefilter.may_have_year, lambda context: check_time_literals(context)),
    Hint(66, "units of epoch times", Prefilter.may_use_epoch, lambda context: check_epoch_units(context)),
    Hint(66, "enums used as numbers", Prefilter.may_use_enum, lambda context: check_enum_numbers(context)),
    Hint(67, "booleans stored as text", Prefilter.may_misread_booleans, lambda context: check_text_booleans(context)),
    Hint(67, "numbers stored as text", Prefilter.may_misread_numbers, lambda context: check_text_numbers(context)),
    Hint(
        68,
        "single-precision comparisons",
        Prefilter.may_compare_single_precision,
        lambda context: check_single_precision(context),
    ),
    Hint(
        68, "durations stored as text", Prefilter.may_misread_durations, lambda context: check_partial_numbers(context)
    ),
    Hint(69, "JSON keys", Prefilter.may_miss_json_key, lambda context: check_json_keys(context)),
    Hint(
        70, "misspelled values", Prefilter.may_have_mismatched_literal, lambda context: check_literal_mismatch(context)
    ),
    Hint(80, "names read as text", Prefilter.may_read_name_as_string, lambda context: check_quoted_names(context)),
    Hint(90, "integer division", Prefilter.may_divide_integers, lambda context: check_integer_division(context)),
    Hint(
        100,
        "dates compared with timestamps",
        Prefilter.may_compare_bare_date,
        lambda context: check_date_upper_bound(context),
    ),
    Hint(110, "= NULL", Prefilter.may_compare_with_null, lambda context: check_null_comparison(context)),
    Hint(120, "formatted times", Prefilter.may_format_date, lambda context: check_formatted_date_comparison(context)),
    Hint(
        122,
        "filters that undo an outer join",
        Prefilter.may_filter_outer_join,
        lambda context: check_outer_join_filters(context),
    ),
    Hint(
        124, "NULLs that a negation drops", Prefilter.may_negate_condition, lambda context: check_dropped_nulls(context)
    ),
    Hint(
        126,
        "the cause of the empty result",
        Prefilter.may_explain_empty_result,
        lambda context: check_empty_result(context),
    ),
    Hint(
        128,
        "conditions in aggregates",
        Prefilter.may_aggregate_conditionally,
        lambda context: check_conditional_aggregates(context),
    ),
    Hint(130, "arithmetic on times", Prefilter.may_use_date_arithmetic, lambda context: check_date_arithmetic(context)),
    Hint(
        132,
        "zeros that mean unknown",
        Prefilter.may_use_positive_measure,
        lambda context: check_placeholder_zeros(context),
    ),
    Hint(134, "groups that merge rows", Prefilter.may_group_join, lambda context: check_merged_groups(context)),
    Hint(
        136,
        "percentages stored as fractions",
        Prefilter.may_use_percentage,
        lambda context: check_fractional_percentages(context),
    ),
    Hint(140, "missing periods", Prefilter.may_group_by_period, lambda context: check_missing_periods(context)),
)


def select_hints(prefilter: Prefilter) -> list[Hint]:
    """Return the hints that may apply to a query, in priority order."""
    return sorted((hint for hint in HINTS if hint.may_apply(prefilter)), key=lambda hint: hint.priority)


def log_hint_failure(subject: str, error: Exception) -> None:
    """Log a hint's exception instead of failing the call. Its message is omitted, because it could quote a value."""
    if not isinstance(error, DbmcpError | RecursionError):
        log.warning("A hint failed with %s and was skipped: %s.", type(error).__name__, subject)
