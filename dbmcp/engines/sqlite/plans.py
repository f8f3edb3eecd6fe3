"""Converts EXPLAIN QUERY PLAN output to a Plan, and plans with hypothetical indexes on a copy of the schema."""

import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import aiosqlite

from dbmcp.dialect.index_capabilities import ProposedIndex
from dbmcp.engines.sqlite.double_quotes import check_double_quoted_strings
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.guard import Statement
from dbmcp.model.plans import Plan, PlanOperation, PlanStep

# Matches a plan line such as `SCAN t` or `SEARCH t USING COVERING INDEX i (a=?)`.
_TABLE_ACCESS_PATTERN = re.compile(
    r"(?:SCAN|SEARCH) (?!CONSTANT ROW|\d+ CONSTANT ROWS)(?:TABLE (?P<table>.+?) AS |TABLE )?(?:main\.)?(?P<alias>.+?)"
    r"(?: USING (?P<automatic>AUTOMATIC )?(?:PARTIAL )?(?:COVERING )?"
    r"(?:INDEX(?: (?!\()(?P<index>.+?))??|(?P<primary>(?:INTEGER )?PRIMARY KEY))(?: \((?P<key>.*)\))?"
    r"| VIRTUAL TABLE INDEX (?P<virtual>.*?))?(?: LEFT-JOIN)?",
    re.DOTALL,
)
_CREATE_STATEMENTS_SQL = """SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND type <> 'trigger'
    ORDER BY type = 'index', rootpage > 0"""  # virtual tables first, because they create their shadow tables


class SchemaSnapshot(NamedTuple):
    """The DDL and the statistics of a database, which are the planner's only inputs."""

    create_statements: list[str]
    statistics_rows: list[Any] | None  # None if there is no sqlite_stat1 table


def explain_query(driver: RestrictedConnection, statement: Statement, analyze: bool) -> Plan:
    """Return the plan of `statement`. With `analyze`, also execute it to measure its row count and duration."""
    notes = check_double_quoted_strings(driver, statement)
    plan_rows = driver.execute(_build_explain_sql(statement), statement.bound_values).fetchall()
    plan = Plan(list(_iter_plan_steps(plan_rows)), notes=notes)
    if not analyze:
        return plan
    original_text_factory = driver.text_factory
    driver.text_factory = len  # The rows are only counted, so skip decoding.
    try:
        started_at = time.perf_counter()
        with closing(driver.execute("?".join(statement.build_sql_fragments()), statement.bound_values)) as cursor:
            row_count = sum(1 for _ in cursor)
        return replace(plan, row_count=row_count, duration_ms=(time.perf_counter() - started_at) * 1000)
    finally:
        driver.text_factory = original_text_factory


def read_schema_snapshot(driver: RestrictedConnection) -> SchemaSnapshot:
    """Return the CREATE statements, except those of triggers, and the rows of sqlite_stat1."""
    create_statements = [sql for (sql,) in driver.execute(_CREATE_STATEMENTS_SQL)]
    if not driver.has_table("sqlite_stat1"):
        return SchemaSnapshot(create_statements, None)
    return SchemaSnapshot(create_statements, driver.execute("SELECT tbl, idx, stat FROM sqlite_stat1").fetchall())


async def explain_with_indexes(
    schema: SchemaSnapshot, statement: Statement, indexes: Sequence[ProposedIndex]
) -> Plan | None:
    """Return the plan of `statement` in an in-memory database that has `schema` and `indexes`, and no rows.

    Return None if that needs a module, function or collation that is missing. Other sqlite3 errors propagate.
    """
    async with aiosqlite.Connection(lambda: _create_schema_copy(schema), iter_chunk_size=64) as schema_copy:
        try:
            for index in indexes:
                await schema_copy.execute_fetchall(index.ddl)
            plan_rows = await schema_copy.execute_fetchall(_build_explain_sql(statement), statement.bound_values)
        except sqlite3.OperationalError:
            return None
    return Plan(list(_iter_plan_steps(plan_rows)))


def _create_schema_copy(schema: SchemaSnapshot) -> RestrictedConnection:
    """Return an in-memory database with `schema`. It is one call, as a thread switch per table doubles the time."""
    schema_copy = RestrictedConnection(":memory:", isolation_level=None)
    try:
        for sql in schema.create_statements:
            with suppress(sqlite3.Error):  # If the query needs this object, its EXPLAIN fails.
                schema_copy.execute(sql)
        # Match the real file after CREATE INDEX: the existing statistics, and none for the new indexes.
        if schema.statistics_rows is not None:
            schema_copy.execute("ANALYZE sqlite_master")
            schema_copy.executemany("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", schema.statistics_rows)
            schema_copy.execute("ANALYZE sqlite_master")  # reloads the statistics
    except BaseException:
        schema_copy.close()
        raise
    return schema_copy


def _build_explain_sql(statement: Statement) -> str:
    return "EXPLAIN QUERY PLAN " + "?".join(statement.build_sql_fragments())


def _iter_plan_steps(rows: Iterable[Any]) -> Iterator[PlanStep]:
    depth_by_id = {0: -1}
    looping_step_ids = set[int]()  # steps whose later children run once per outer row
    for step_id, parent_id, _, detail in rows:
        depth_by_id[step_id] = depth = depth_by_id.get(parent_id, -1) + 1
        step = _parse_plan_step(depth, detail)
        if detail.startswith("CORRELATED"):
            looping_step_ids.add(step_id)
        if step.alias:
            step = replace(
                step, is_repeated=parent_id in looping_step_ids and step.label != "scan into a temporary index"
            )
            if step.key != "rowid=?":
                looping_step_ids.add(parent_id)
        yield step


def _parse_table_access_step(depth: int, access: re.Match[str]) -> PlanStep:
    detail = access[0]
    if access["automatic"]:
        operation, label = PlanOperation.SCAN, "scan into a temporary index"
    elif access["virtual"] is not None:
        operation, label = PlanOperation.OTHER, "read virtual table"
    elif detail.startswith("SCAN"):
        operation, label = PlanOperation.SCAN, "scan"
    elif access["index"] or access["primary"]:
        operation, label = PlanOperation.SEARCH, "search"
    else:  # A SEARCH without an index is min() or max(), which reads every row unless its argument is the rowid.
        operation, label = PlanOperation.SCAN, "min or max of"
    index = "primary key" if access["primary"] else access["index"] or ""
    return PlanStep(depth, operation, label, "", access["table"] or "", access["alias"], index, access["key"] or "")


def _parse_plan_step(depth: int, detail: str) -> PlanStep:
    if access := _TABLE_ACCESS_PATTERN.fullmatch(detail):
        return _parse_table_access_step(depth, access)
    if purpose := re.fullmatch("USE TEMP B-TREE FOR (.*)", detail):
        if purpose[1] == "ORDER BY":
            return PlanStep(depth, PlanOperation.SORT, "sort")
        if purpose[1].endswith("OF ORDER BY"):
            return PlanStep(depth, PlanOperation.OTHER, "sort within groups")
        return PlanStep(depth, PlanOperation.TEMPORARY, f"temporary table for {purpose[1]}")
    if detail.endswith(" USING TEMP B-TREE"):
        return PlanStep(depth, PlanOperation.TEMPORARY, f"temporary table for {detail.split()[0]}")
    return PlanStep(depth, PlanOperation.OTHER, re.sub(r"^[A-Z -]+\b", lambda words: words[0].lower(), detail))
