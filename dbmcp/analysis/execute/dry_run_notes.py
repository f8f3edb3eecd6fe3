"""Runs the checks of `hints` on the rows that the writes of a dry run select."""

from collections.abc import Sequence

from sqlglot import exp

from dbmcp.analysis import hints
from dbmcp.analysis.execute.source_query import build_source_query
from dbmcp.database import Database
from dbmcp.errors import PolicyError
from dbmcp.guard import Statement, StatementEffect
from dbmcp.model.rows import QueryResult, ResultColumn


async def check_dry_run(
    database: Database, statements: Sequence[Statement], row_counts: Sequence[int | None]
) -> list[list[str]]:
    """Return the notes on each statement. Call this after the rollback.

    A statement is not checked if an earlier one changed a table that it reads, because those changes are gone.
    """
    notes: list[list[str]] = []
    changed_names: set[str] = set()
    for statement, row_count in zip(statements, row_counts, strict=True):
        query = build_source_query(statement.tree)
        if query and changed_names.isdisjoint(_list_table_names(query)):
            notes.append(await _check_source_query(database, statement, query, bool(row_count)))
        else:
            notes.append([])
        if statement.effect is not StatementEffect.READ:
            changed_names |= _list_table_names(statement.tree.args.get("this") or statement.tree)
    return notes


async def _check_source_query(database: Database, statement: Statement, query: exp.Query, has_rows: bool) -> list[str]:
    sql = database.dialect.generate_sql(query)
    try:
        (parsed,) = (await database.parse_sql(sql)).statements
    except PolicyError:
        return []
    # Only the number of rows is known, so the result has one row of empty text that stands for all.
    columns = [ResultColumn(output.output_name) for output in query.selects]
    result = QueryResult(columns, [[""] * len(columns)] if has_rows else [], is_truncated=has_rows)
    is_insert = isinstance(statement.tree, exp.Insert)
    return await hints.check_query(database, sql, parsed.tree, result, selects_write_targets=not is_insert)


def _list_table_names(node: exp.Expr) -> set[str]:
    return {table.name.lower() for table in node.find_all(exp.Table)}
