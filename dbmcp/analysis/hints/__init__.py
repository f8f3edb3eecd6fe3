"""The two entry points for hints: help for a statement that failed, and notes on a result that may be wrong.

- `error_help/` appends a suggested fix to an error message.
- `checks/` has the checks on a result. `registry` lists them, `prefilter` selects those that may apply, and `runner`
  runs them. `context` gives them the query, its `selects`, the catalog, and `probes` and other bounded reads.
- `catalog_cache`, `sql_text` and `string_comparisons` serve both.

This module runs after every query, so it imports a check only when the pre-filter selects it.
"""

from contextlib import suppress
from functools import partial

from sqlglot import exp

from dbmcp.analysis.hints.prefilter import Prefilter
from dbmcp.analysis.hints.registry import Hint, log_hint_failure, select_hints
from dbmcp.database import LONG_SQL_CHARACTERS, Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError, DbmcpError, PolicyError
from dbmcp.guard import Statement
from dbmcp.model.rows import QueryResult
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.hints.context import HintContext, ToolGrouping
lazy from dbmcp.analysis.hints.error_help import build_error_with_suggestions
lazy from dbmcp.analysis.hints.runner import CheckRunner
lazy from dbmcp.analysis.hints.standard_syntax import convert_to_standard_syntax

ANALYSIS_TIMEOUT_SECONDS = 10.0
_TIMEOUT_MARGIN_SECONDS = 0.02


async def check_result(
    database: Database, statement: Statement, result: QueryResult, grouping: ToolGrouping | None = None
) -> list[str]:
    """Return notes on likely mistakes in `statement`, and a note that names the checks that did not complete."""
    if not statement.is_query:
        return []
    sql, tree = await _inline_parameters(database, statement)
    standard_tree = convert_to_standard_syntax(tree) if database.dialect.differences.has_extended_syntax else tree
    return await check_query(database, sql, standard_tree or tree, result, grouping, is_standard=bool(standard_tree))


async def check_query(
    database: Database,
    sql: str,
    tree: exp.Expr,
    result: QueryResult,
    grouping: ToolGrouping | None = None,
    selects_write_targets: bool = False,
    is_standard: bool = True,
) -> list[str]:
    """Like `check_result`, for the SQL and syntax tree of a query without parameters.

    `selects_write_targets` marks a query that stands for an UPDATE or a DELETE. Unless `is_standard`, only the
    checks that accept any syntax run.
    """
    runner = None
    with suppress(CallTimeoutError):
        async with enforce_timeout(get_analysis_timeout()):
            run_prefilter = partial(_select_hints, database, sql, tree, result)
            hints = await run_in_worker(run_prefilter) if len(sql) > LONG_SQL_CHARACTERS else run_prefilter()
            hints = [hint for hint in hints if is_standard or not hint.needs_standard_syntax]
            if not hints:
                return []
            context = HintContext(database, sql, tree, result)
            context.grouping = grouping
            context.selects_write_targets = selects_write_targets
            runner = CheckRunner(context, hints)
            await run_in_worker(runner.run_checks)
    return runner.list_notes() if runner else ["not checked for common mistakes (timed out)"]


async def add_error_help(database: Database, sql: str, statement: Statement | None, error: DbmcpError) -> DbmcpError:
    """Return `error` with suggested fixes appended, or unchanged if there are none or the analysis fails.

    `statement` is None if the guard refused `sql`.
    """
    try:
        async with enforce_timeout(get_analysis_timeout()):
            tree = None
            if statement:
                _, tree = await _inline_parameters(database, statement)
            return await build_error_with_suggestions(database, sql, tree, error)
    except Exception as failure:
        log_hint_failure("error help", failure)
        return error


def get_analysis_timeout() -> float:
    """Return a timeout in seconds below half of the call's remaining time, so that the call cannot time out."""
    return min(ANALYSIS_TIMEOUT_SECONDS, get_remaining_seconds() / 2 - _TIMEOUT_MARGIN_SECONDS)


async def _inline_parameters(database: Database, statement: Statement) -> tuple[str, exp.Expr]:
    """Return the SQL and its tree with bound values written as literals, because the checks handle only literals."""
    statement = statement.strip_substitutions()
    if statement.bound_values:
        dialect = database.dialect.identifier_rules.sqlglot_dialect
        # The spaces keep a minus before a negative value from starting a comment.
        sql = statement.build_sql_with_literals(
            [f" {exp.convert(value).sql(dialect)} " for value in statement.bound_values]
        )
        with suppress(PolicyError):
            (parsed,) = (await database.parse_sql(sql)).statements
            return sql, parsed.tree
    return statement.text, statement.tree


def _select_hints(database: Database, sql: str, tree: exp.Expr, result: QueryResult) -> list[Hint]:
    return select_hints(Prefilter(database, sql, tree, result))
