"""Describes the costly steps of a plan."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from dbmcp.analysis.explain.estimates import RowEstimator
from dbmcp.analysis.explain.index_candidates import MAX_COVERED_FRACTION
from dbmcp.analysis.explain.index_proposals import IndexAdvice
from dbmcp.analysis.explain.selectivity import LARGE_ROW_COUNT
from dbmcp.analysis.explain.table_access import NonSargablePredicate, TableAccess
from dbmcp.dialect.index_capabilities import IndexCapabilities
from dbmcp.model.catalog import Catalog
from dbmcp.model.plans import Plan, PlanOperation, PlanStep
from dbmcp.number_format import format_compact_count

MAX_FINDINGS = 12
# An underestimate makes a planner choose very slow nested loops. An overestimate does less harm.
UNDERESTIMATE_FACTOR = 10
OVERESTIMATE_FACTOR = 100
MAX_QUOTED_SQL_LENGTH = 300
MIN_MISESTIMATED_ROWS = 1_000
MIN_MEASURABLE_SELECTIVITY = 0.02  # a sample cannot measure less if the matching rows are clustered


def describe_costly_steps(
    plan: Plan,
    estimator: RowEstimator,
    advice: IndexAdvice,
    catalog: Catalog,
    capabilities: IndexCapabilities | None,
    tree: exp.Expr,
) -> list[str]:
    """Return up to MAX_FINDINGS lines on scans, non-sargable predicates, unused indexes, sorts and bad estimates."""
    findings: list[str] = []
    build_refresh_sql = (capabilities or IndexCapabilities()).refresh_statistics_sql.format
    for access in estimator.list_costly_accesses():
        table_name = catalog.format_table_name(access.table.name)
        non_sargable_predicates = list(_iter_non_sargable_predicates(access, estimator)) if capabilities else []
        is_improvable = access in advice.improved_accesses or not capabilities
        findings += _describe_table_read(access, table_name, estimator, is_improvable)
        findings += map(_describe_non_sargable_predicate, non_sargable_predicates)
        if capabilities:
            findings += (
                capabilities.describe_invisible_index(catalog, access.table, index)
                for index in advice.invisible_indexes.get(access, ())
            )
        if access in advice.unused_indexes and not non_sargable_predicates and not access.join_predicates:
            findings.append(
                f"{advice.unused_indexes[access]} fits but is not used: "
                f"check types and collations, or {build_refresh_sql(table_name)}"
            )
    findings += _describe_sorts_and_temporary_tables(
        plan.steps, estimator, is_grouped=bool(tree.find(exp.Group, exp.Distinct))
    )
    has_limit = bool(tree.find(exp.Limit, exp.Fetch))
    for access in estimator.selectivities:
        if (
            capabilities
            and access.order
            and access.limit
            and not estimator.can_be_driving_table(access)
            and estimator.estimate_output_rows(access) >= LARGE_ROW_COUNT
        ):
            table_name = catalog.format_table_name(access.table.name)
            order_columns = ", ".join(key.column for key in access.order)
            findings.append(
                f"the join is sorted whole for a LIMIT: to stop early, name {table_name} first, "
                f"use {capabilities.fixed_order_join}, and have an index on ({order_columns})"
            )
        if access not in advice.improved_accesses and (step := _find_misestimated_step(access, has_limit)):
            table_name = catalog.format_table_name(access.table.name)
            findings.append(
                f"estimate far off on {table_name}: expected {format_compact_count(step.estimated_rows or 0)} rows, "
                f"got {format_compact_count(step.actual_rows or 0)}; "
                f"if the statistics are old, {build_refresh_sql(table_name)}"
            )
    return list(dict.fromkeys(findings))[:MAX_FINDINGS]


def _describe_table_read(
    access: TableAccess, table_name: str, estimator: RowEstimator, is_improvable: bool
) -> Iterator[str]:
    selectivity = estimator.selectivities[access]
    rows_read = estimator.estimate_current_rows_read(access)
    matching_fraction = selectivity.estimate_selectivity(access.filters)
    filter_suffix = ""
    if access.filters and selectivity.counts_by_predicates:
        if matching_fraction >= MIN_MEASURABLE_SELECTIVITY:
            filter_suffix = f", to keep about {matching_fraction:.0%}"
        else:
            filter_suffix = f", to keep under {MIN_MEASURABLE_SELECTIVITY:.0%}"
        if matching_fraction > MAX_COVERED_FRACTION and not is_improvable:
            filter_suffix += ": too many for an index to help"
    if scans := [step for step in access.steps if step.operation is PlanOperation.SCAN]:
        loop_count = estimator.estimate_loop_count(access, scans[0])
        loop_suffix = ", again for each outer row" if scans[0].is_repeated and loop_count > 1 else ""
        if len(scans) < len(access.table.partitions):
            partitions = f"{len(scans)} of the partitions of {table_name}"
            row_count = format_compact_count(rows_read / loop_count)
            yield f"full scan of {partitions} (~{row_count} rows){loop_suffix}{filter_suffix}"
        elif rows_read >= selectivity.row_count / 2:
            row_count = format_compact_count(selectivity.row_count)
            yield f"full scan of {table_name} (~{row_count} rows){loop_suffix}{filter_suffix}"
        else:
            yield f"scan of ~{format_compact_count(rows_read)} rows of {table_name}{filter_suffix}"
    elif is_improvable or rows_read > selectivity.row_count / 2:
        index_name = access.steps[0].index or "indexes"
        yield f"~{format_compact_count(rows_read)} rows of {table_name} fetched through {index_name}{filter_suffix}"


def _iter_non_sargable_predicates(access: TableAccess, estimator: RowEstimator) -> Iterator[NonSargablePredicate]:
    """Yield the non-sargable predicates that are selective, or whose column has an index that they could use."""
    for predicate in access.filters:
        if not (non_sargable := predicate.non_sargable):
            continue
        is_selective = estimator.selectivities[access].estimate_selectivity([predicate]) <= MAX_COVERED_FRACTION
        if is_selective or (non_sargable.rewrite and access.table.has_index_starting_with(non_sargable.column)):
            yield non_sargable
    for join in access.join_predicates:
        if join.non_sargable and access.table.has_index_starting_with(join.non_sargable.column):
            yield join.non_sargable


def _describe_non_sargable_predicate(predicate: NonSargablePredicate) -> str:
    fix = f"write {predicate.rewrite}" if predicate.rewrite else predicate.suggested_fix
    if predicate.rewrite and predicate.depends_on_data:
        fix += " (the same only if all values are stored in that form; not every row was checked)"
    return f"{predicate.original_sql[:MAX_QUOTED_SQL_LENGTH]} defeats an index on {predicate.column}: {fix}"


def _describe_sorts_and_temporary_tables(
    steps: Sequence[PlanStep], estimator: RowEstimator, is_grouped: bool
) -> Iterator[str]:
    """Yield a finding for each sort or temporary table that is large or spills to disk.

    A planner's row estimates for these steps are inaccurate or absent, so those of `estimator` are an upper bound.
    """
    output_rows = {
        access: min(estimator.estimate_output_rows(access), estimator.estimate_current_rows_read(access))
        for access in estimator.selectivities
    }
    max_output_rows = max(output_rows.values(), default=None)
    for index, step in enumerate(steps):
        if step.operation not in (PlanOperation.SORT, PlanOperation.TEMPORARY) and not step.is_on_disk:
            continue
        has_input_step = index + 1 < len(steps) and steps[index + 1].depth > step.depth
        input_step = steps[index + 1] if has_input_step else None
        planner_estimate = input_step.estimated_rows if input_step else None
        unjoined_inputs = [
            access for access in output_rows if input_step in access.steps and not access.join_predicates
        ]
        if input_step and input_step.actual_rows is not None:
            row_count = input_step.actual_rows * (input_step.loops or 1)
        elif unjoined_inputs:
            row_count = output_rows[unjoined_inputs[0]]
        elif step.operation is PlanOperation.SORT and is_grouped and planner_estimate is None:
            continue  # The step sorts the groups, which may be few.
        else:
            row_count = min((bound for bound in (max_output_rows, planner_estimate) if bound is not None), default=0)
        if row_count >= LARGE_ROW_COUNT or step.is_on_disk:
            prefix = "sort of" if step.operation is PlanOperation.SORT else f"{_get_step_label(step)} over"
            suffix = ", which spills to disk" if step.is_on_disk else ""
            yield f"{prefix} ~{format_compact_count(row_count)} rows{suffix}"


def _get_step_label(step: PlanStep) -> str:
    return "temporary table" if step.operation is PlanOperation.TEMPORARY else step.label


def _find_misestimated_step(access: TableAccess, has_limit: bool) -> PlanStep | None:
    for step in access.steps:
        if step.loops and step.estimated_rows is not None and step.actual_rows is not None:
            if step.actual_rows >= max(MIN_MISESTIMATED_ROWS, step.estimated_rows * UNDERESTIMATE_FACTOR):
                return step
            may_stop_early = has_limit or access.limit or access.join_predicates
            is_overestimated = step.estimated_rows >= max(LARGE_ROW_COUNT, step.actual_rows * OVERESTIMATE_FACTOR)
            if is_overestimated and not may_stop_early:
                return step
    return None
