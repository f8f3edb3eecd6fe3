"""Proposes indexes, and verifies them with the planner on engines that support hypothetical indexes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dbmcp import number_format
from dbmcp.analysis.explain.estimates import RowEstimator
from dbmcp.analysis.explain.index_candidates import IndexCandidate, IndexSelector
from dbmcp.analysis.explain.table_access import TableAccess
from dbmcp.database import Database
from dbmcp.dialect.index_capabilities import IndexCapabilities, ProposedIndex
from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.model.catalog import Catalog, Index
from dbmcp.model.plans import Plan, PlanOperation
from dbmcp.render.plan import describe_plan_step
from dbmcp.worker import run_in_worker

MAX_PROPOSALS = 4
MAX_COST_RATIO = 0.8  # of the new cost to the old; a smaller improvement is within the planner's error


@dataclass(slots=True)
class IndexAdvice:
    """The reply's lines and notes on proposed indexes, and the index status of each costly access."""

    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    improved_accesses: list[TableAccess] = field(default_factory=list)
    # The name of an existing index that fits the access, but that the planner did not choose.
    unused_indexes: dict[TableAccess, str] = field(default_factory=dict)
    # Indexes that fit the access, but that the planner is not allowed to use.
    invisible_indexes: dict[TableAccess, list[Index]] = field(default_factory=dict)


async def build_index_advice(
    database: Database, catalog: Catalog, statement: Statement, plan: Plan, estimator: RowEstimator
) -> IndexAdvice:
    """Return the indexes that would improve `plan`, without those that the planner would gain little from."""
    advice = IndexAdvice()
    if not (capabilities := database.dialect.index_capabilities):
        return advice
    proposals: dict[ProposedIndex, IndexCandidate] = {}
    for candidate in await run_in_worker(lambda: _collect_index_candidates(estimator, capabilities, advice)):
        used_names = [index.name for index in proposals]
        proposals[capabilities.propose_index(catalog, candidate.access.table, candidate.keys, used_names)] = candidate
    if not proposals:
        return advice
    rewritten = await _apply_predicate_rewrites(
        database, statement, [candidate.access for candidate in proposals.values()]
    )
    new_plan = await database.explain_with_indexes(rewritten, list(proposals)) if rewritten else None
    if new_plan:
        used_indexes = {step.index for step in new_plan.steps}
        is_cheaper = not (plan.cost and new_plan.cost and new_plan.cost > plan.cost * MAX_COST_RATIO)
        proposals = {
            index: candidate for index, candidate in proposals.items() if index.name in used_indexes and is_cheaper
        }
    if not proposals:
        tool = capabilities.hypothetical_index_tool
        advice.notes.append(f"an index was tried on {tool}, and the planner would gain little or nothing")
        return advice
    advice.improved_accesses = [candidate.access for candidate in proposals.values()]
    advice.lines = ["would help:" if rewritten is statement else "would help, with the rewrite:"]
    advice.lines += [f"{index.ddl};" for index in proposals]
    if new_plan:
        plan_change = _describe_plan_change(plan, new_plan, proposals)
        advice.lines.append(f"checked with {capabilities.hypothetical_index_tool}: {plan_change}")
    else:
        reason = capabilities.unverified_reason if rewritten else "the rewritten query could not be tried"
        advice.lines.append(f"unchecked: {reason}")
    build_impacts = {capabilities.describe_index_build_impact(access.table) for access in advice.improved_accesses}
    advice.notes += [f"this {impact}" for impact in build_impacts if impact]
    for index, candidate in proposals.items():
        if candidate.is_covering and capabilities.index_only_scan_condition and not new_plan:
            condition = capabilities.index_only_scan_condition.format(catalog.format_table_name(index.table))
            advice.notes.append(f"this helps only if {condition}")
    if any(
        access.filters and not estimator.selectivities[access].counts_by_predicates
        for access in advice.improved_accesses
    ):
        advice.notes.append("the table could not be sampled, so how many rows the conditions keep is a guess")
    return advice


def _collect_index_candidates(
    estimator: RowEstimator, capabilities: IndexCapabilities, advice: IndexAdvice
) -> list[IndexCandidate]:
    """Return the candidates for new indexes, and record the existing indexes that fit in `advice`."""
    new_candidates: list[IndexCandidate] = []
    for access in estimator.list_costly_accesses():
        if not access.table.is_stored:
            continue
        selector = IndexSelector(access, estimator, capabilities)
        existing_by_candidate = {
            candidate: selector.find_existing_index(candidate) for candidate in selector.select_index_candidates()
        }
        new_candidates += [candidate for candidate, index in existing_by_candidate.items() if not index]
        existing_indexes = [index for index in existing_by_candidate.values() if index]
        if invisible_indexes := [index for index in existing_indexes if index.is_invisible]:
            advice.invisible_indexes[access] = invisible_indexes
        elif len(existing_by_candidate) == len(existing_indexes) == 1:
            advice.unused_indexes[access] = existing_indexes[0].name
    widest_first = sorted(new_candidates, key=lambda candidate: -len(candidate.keys))
    # A candidate whose keys are a prefix of another candidate's is redundant.
    distinct_candidates = [
        candidate
        for index, candidate in enumerate(widest_first)
        if not any(_has_key_prefix(wider, candidate) for wider in widest_first[:index])
    ]
    return distinct_candidates[:MAX_PROPOSALS]


def _has_key_prefix(wider: IndexCandidate, narrower: IndexCandidate) -> bool:
    return wider.access.table is narrower.access.table and wider.keys[: len(narrower.keys)] == narrower.keys


async def _apply_predicate_rewrites(
    database: Database, statement: Statement, accesses: Sequence[TableAccess]
) -> Statement | None:
    """Return `statement` with the sargable rewrites of `accesses` applied, or None if they cannot be applied."""
    sql = statement.text
    for non_sargable in {predicate.non_sargable for access in accesses for predicate in access.filters}:
        if non_sargable and non_sargable.rewrite:
            if non_sargable.original_sql not in statement.text:
                return None
            sql = sql.replace(non_sargable.original_sql, f"({non_sargable.rewrite})")
    with suppress(RequestError, PolicyError):
        return statement if sql == statement.text else await database.validate_single_statement(sql)
    return None


def _has_sort_step(plan: Plan) -> bool:
    return any(step.operation is PlanOperation.SORT for step in plan.steps)


def _describe_plan_change(old_plan: Plan, new_plan: Plan, proposals: dict[ProposedIndex, IndexCandidate]) -> str:
    changes = []
    if old_plan.cost and new_plan.cost:
        old_cost = number_format.format_compact_count(old_plan.cost)
        new_cost = number_format.format_compact_count(new_plan.cost)
        changes.append(f"cost {old_cost} -> {new_cost}")
    for index, candidate in proposals.items():
        step = next(step for step in new_plan.steps if step.index == index.name)
        changes.append(f"{describe_plan_step(candidate.access.steps[0])} -> {describe_plan_step(step)}")
    if _has_sort_step(old_plan) and not _has_sort_step(new_plan):
        changes.append("no sort")
    return "; ".join(changes)
