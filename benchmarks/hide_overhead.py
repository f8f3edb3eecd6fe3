"""Measure the time of a point query over stdio with `hide` and `mask`, relative to the same query without them.

Run: python benchmarks/hide_overhead.py [ENGINE ...]
"""

import asyncio
import random
import statistics
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import open_temporary_database
from support.client import serve_over_stdio

ROW_COUNT = 100_000
OTHER_TABLE_COUNTS = (10, 300)
ROUND_COUNT = 400
FLAGS = {"plain": [], "hide": ["--hide", "users.ssn"], "mask": ["--mask", "users.email"]}


async def measure_median_seconds(db):
    rng = random.Random(1)
    durations = {name: [] for name in FLAGS}
    async with AsyncExitStack() as stack:
        agents = [
            (name, await stack.enter_async_context(serve_over_stdio("dbmcp", "serve", str(db.url), *flags)))
            for name, flags in FLAGS.items()
        ]
        for _ in range(ROUND_COUNT):
            sql = f"SELECT id, email FROM users WHERE id = {rng.randint(1, ROW_COUNT)}"
            for name, agent in rng.sample(agents, len(agents)):
                started = time.perf_counter()
                await agent.query(sql)
                durations[name].append(time.perf_counter() - started)
    return {name: statistics.median(values) for name, values in durations.items()}


def main():
    for engine in sys.argv[1:] or ("sqlite", "postgres", "mysql", "mariadb"):
        for table_count in OTHER_TABLE_COUNTS:
            with open_temporary_database(engine) as db:
                db.run(
                    "CREATE TABLE users (id int PRIMARY KEY, email varchar(40), ssn varchar(20))",
                    f"INSERT INTO users SELECT n, 'someone@example.com', '123' FROM {db.build_series_sql(ROW_COUNT)}",
                    *(f"CREATE TABLE t{index} (id int PRIMARY KEY, a int, b text)" for index in range(table_count)),
                )
                medians = asyncio.run(measure_median_seconds(db))
            ratios = ", ".join(f"{name} {medians[name] / medians['plain']:.2f}" for name in ("hide", "mask"))
            print(f"{engine}, {table_count + 1} tables: plain {medians['plain'] * 1000:.2f} ms; {ratios}", flush=True)


if __name__ == "__main__":
    main()
