"""Measure each step of a small query, in median microseconds.

    python benchmarks/query_steps.py [ENGINE ...]

The steps are timed in this process. The whole call is timed over stdio, and so is a call of an unknown tool, which
measures the SDK and the pipes alone.
"""

import asyncio
import gc
import itertools
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.render.rows import render_results
from dbmcp.shared_engine import SharedEngine
from support import load_large_tables, open_temporary_database
from support.client import get_command_path
from support.jsonrpc_client import JsonRpcClient

ROUND_COUNT = 1000
MAX_BYTES = 10_000_000

unique_numbers = itertools.count(1)


async def iter_step_timestamps(database, client, row_count):
    """Run the steps of one query, and yield the time before the first step and after each."""
    sql = f"SELECT * FROM orders WHERE id > {next(unique_numbers)} ORDER BY id LIMIT {row_count}"
    yield time.perf_counter()
    client.call("no_such_tool")
    yield time.perf_counter()
    (statement,) = await database.validate_sql(sql)
    yield time.perf_counter()
    result = await database.run_statement(statement, row_count, MAX_BYTES)
    yield time.perf_counter()
    render_results([result], MAX_BYTES)
    yield time.perf_counter()
    client.call_for_text("query", sql=sql, max_rows=row_count)
    yield time.perf_counter()


async def measure_steps(db):
    database = Database("", SharedEngine(create_engine(db.url, Settings())), Settings())
    gc.freeze()  # as the server does
    with JsonRpcClient([get_command_path("dbmcp"), "serve", db.url, "--max-bytes", MAX_BYTES]) as client:
        for row_count in (1, 1000):
            durations_by_round = []
            for _ in range(ROUND_COUNT):
                timestamps = [timestamp async for timestamp in iter_step_timestamps(database, client, row_count)]
                durations_by_round.append([end - start for start, end in itertools.pairwise(timestamps)])
            durations_by_step = zip(*durations_by_round, strict=True)
            cells = " | ".join(f"{statistics.median(durations) * 1e6:,.0f}" for durations in durations_by_step)
            print(f"| {db.engine} | {row_count:,} | {cells} |", flush=True)
    await database.close()


def main():
    print("| engine | rows | SDK and pipes | guard | database and decoding | CSV | whole call |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for engine in sys.argv[1:] or ["sqlite", "postgres", "mysql"]:
        with open_temporary_database(engine) as db:
            load_large_tables(db, 10_000, 100_000)
            asyncio.run(measure_steps(db))


if __name__ == "__main__":
    main()
