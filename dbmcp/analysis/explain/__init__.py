"""The explain tool: a query's plan, its costly steps, and the index or rewrite that would make it faster."""

import re
from contextlib import suppress

from sqlglot import exp

from dbmcp import deadline
from dbmcp.analysis import hints
from dbmcp.analysis.explain.estimates import RowEstimator
from dbmcp.analysis.explain.findings import describe_costly_steps
from dbmcp.analysis.explain.index_proposals import IndexAdvice, build_index_advice
from dbmcp.analysis.explain.selectivity import measure_selectivities
from dbmcp.analysis.explain.source_text import SourceText
from dbmcp.analysis.explain.table_access import assign_plan_steps
from dbmcp.analysis.explain.table_access_parser import parse_table_accesses
from dbmcp.database import Database
from dbmcp.errors import CallTimeoutError, DbmcpError, PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.guard.tokenizer import get_normalized_words, tokenize_sql
from dbmcp.model.plans import Plan
from dbmcp.render.plan import render_plan
from dbmcp.worker import run_in_worker

ANALYZE_TIMEOUT_FRACTION = 0.8  # of the call's time; the rest is for analyzing the plan if the query times out
ADVICE_TIMEOUT_FRACTION = 0.8  # of the time left after the plan; the rest is for returning the plan without advice

_WRITE_KEYWORD = re.compile(r"\s*(insert|replace|update|delete|merge)\b", re.IGNORECASE)


async def explain_query(database: Database, sql: str, analyze: bool) -> str:
    """Return the reply of the explain tool. With `analyze`, run the query to measure its plan.

    Raise PolicyError if `sql` is refused, and RequestError if it is not a query or the database rejects it.
    """
    statement, has_analyze_prefix = await _validate_and_strip_explain(database, sql)
    try:
        plan, notes = await _fetch_plan(database, statement, analyze or has_analyze_prefix)
    except RequestError as error:
        if statement.tree.find(exp.Placeholder, exp.Parameter):
            raise RequestError(f"{error}\nA plan needs values: put a typical one in place of each parameter.") from None
        raise await hints.add_error_help(database, statement.text, statement, error) from None
    findings: list[str] | None = None
    advice = IndexAdvice()
    try:
        async with deadline.enforce_timeout(deadline.get_remaining_seconds() * ADVICE_TIMEOUT_FRACTION):
            findings, advice = await _analyze_plan(database, statement, plan)
    except CallTimeoutError:
        notes.append("not checked for costly steps (timed out)")
    except RecursionError:
        notes.append("not checked for costly steps (the statement is too deeply nested)")
    except DbmcpError as error:
        notes.append(f"not checked for costly steps: {error}")
    return render_plan(plan, findings, advice.lines, notes + advice.notes, database.settings.max_bytes)


async def _analyze_plan(database: Database, statement: Statement, plan: Plan) -> tuple[list[str], IndexAdvice]:
    catalog = await database.get_catalog()
    capabilities = database.dialect.index_capabilities
    tree = statement.tree
    source_text = SourceText(statement.text, database.dialect.guard_rules)
    accesses = await run_in_worker(
        lambda: assign_plan_steps(plan, parse_table_accesses(tree, catalog, capabilities, source_text), catalog)
    )
    estimator = RowEstimator(await measure_selectivities(database, catalog, accesses), plan, capabilities)
    advice = await build_index_advice(database, catalog, statement, plan, estimator)
    findings = await run_in_worker(lambda: describe_costly_steps(plan, estimator, advice, catalog, capabilities, tree))
    return findings, advice


async def _validate_and_strip_explain(database: Database, sql: str) -> tuple[Statement, bool]:
    """Return the validated query without its EXPLAIN prefix, and whether that prefix requested ANALYZE."""
    if _WRITE_KEYWORD.match(sql):
        raise PolicyError("explain is only for reads. Explain a SELECT with the same FROM and WHERE.")
    try:
        statement = await database.validate_single_statement(sql)
    except PolicyError as error:
        raise await hints.add_error_help(database, sql, None, error) from None
    query_sql = statement.text
    explain_prefix = ""
    if not statement.is_query:
        rules = database.dialect.guard_rules
        tokens = await run_in_worker(lambda: tokenize_sql(query_sql, rules))
        prefix_match = re.match(f"(?:{rules.explain_pattern}) ", " ".join(get_normalized_words(tokens)))
        if not prefix_match or isinstance(statement.tree, exp.Command):
            raise RequestError("Only a query has a plan. Send a SELECT here, and this statement to the query tool.")
        explain_prefix = prefix_match[0]
        prefix_token_count = explain_prefix.count(" ")
        query_sql = query_sql[tokens[prefix_token_count].start :]
    if not sql.startswith(query_sql):  # Parse again, because the tree's offsets must be relative to `statement.text`.
        statement = await database.validate_single_statement(query_sql)
    return statement, bool(re.search(r"\bANALY[SZ]E (?!FALSE|OFF|0)", explain_prefix))


async def _fetch_plan(database: Database, statement: Statement, analyze: bool) -> tuple[Plan, list[str]]:
    if not analyze:
        return await database.explain_statement(statement), []
    timeout_seconds = deadline.get_remaining_seconds() * ANALYZE_TIMEOUT_FRACTION
    with suppress(CallTimeoutError):
        async with deadline.enforce_timeout(timeout_seconds):
            return await database.explain_statement(statement, analyze=True), []
    note = f"the run timed out ({timeout_seconds:.2g} s) and was stopped: estimates only"
    return await database.explain_statement(statement), [note]
