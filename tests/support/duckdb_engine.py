"""Runs SQL on the DuckDB engine without the guard."""

from contextlib import asynccontextmanager

from sqlglot import exp

from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.guard import Statement
from dbmcp.model.rows import MAX_VALUE_BYTES
from dbmcp.result_collector import ResultCollector
from support.client import get_target


@asynccontextmanager
async def open_engine(target, **settings):
    engine = create_engine(get_target(target), Settings(**settings))
    try:
        yield engine
    finally:
        await engine.close()


async def fetch_unvalidated_rows(engine, sql, *bound_values):
    """Return the first 100 rows of `sql`. Each NUL character in it marks one of `bound_values`."""
    collector = ResultCollector(100, MAX_VALUE_BYTES)
    await engine.stream_query(Statement(sql, exp.Null(), bound_values=bound_values), collector, 101)
    return [tuple(row) for row in collector.result.rows]
