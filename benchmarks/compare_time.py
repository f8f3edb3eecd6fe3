"""Times `compare` on a million rows with ten dimensions, against plain GROUP BY statements through `query`.

Usage: compare_time.py ENGINE [--rows N]
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support import TemporaryDatabase, open_temporary_database
from support.client import serve
from support.comparisons import call_compare

CARDINALITIES = [2, 3, 4, 5, 6, 8, 10, 12, 20, 50]
DIMENSIONS = [f"kind_{letter}" for letter in "abcdefghij"]
CALL_COUNT = 3


def load_events(db: TemporaryDatabase, row_count: int) -> None:
    """Create two weeks of events. In the second, half of those with `kind_b = 'v1' AND kind_d = 'v2'` are missing."""

    def build_random_sql(index: int, cardinality: int) -> str:
        seed = f"(n * {48271 + 7919 * index} % 2147483647)"
        return f"{seed} * {seed} % {1000003 + 30 * index} % {cardinality}"

    template = db.select_for_engine(sqlite="'{}' || ({})", default="concat('{}', {})")
    columns = [
        f"{template.format('v', build_random_sql(index, cardinality))} AS {name}"
        for index, (name, cardinality) in enumerate(zip(DIMENSIONS, CARDINALITIES, strict=True))
    ]
    day_sql = f"date({template.format('2024-01-', '15 + ' + build_random_sql(10, 14))})"
    series_sql = (
        f"(SELECT (a.n - 1) * (1000 + 0 * 4294967296) + b.n AS n "
        f"FROM {db.build_series_sql(row_count // 1000, 'a')} CROSS JOIN {db.build_series_sql(1000, 'b')}) s"
    )
    db.run(
        f"CREATE TABLE events AS SELECT * FROM (SELECT n AS id, {day_sql} AS created_on, {', '.join(columns)}, "
        f"{build_random_sql(11, 100)} AS amount FROM {series_sql}) e "
        "WHERE NOT (created_on >= '2024-01-22' AND kind_b = 'v1' AND kind_d = 'v2' AND id % 2 = 0)"
    )
    db.analyze()


async def measure_seconds(call: Callable[[], Awaitable[object]]) -> float:
    """Return the shortest duration of CALL_COUNT calls."""
    durations = []
    for _ in range(CALL_COUNT):
        start = time.perf_counter()
        await call()
        durations.append(time.perf_counter() - start)
    return min(durations)


async def report_times(db: TemporaryDatabase) -> None:
    async with serve(db, timeout=120) as agent:
        for value in ("count(*)", "sum(amount)"):
            compare = partial(call_compare, agent, table="events", value=value, start="2024-01-22", end="2024-01-28")
            print(f"{value}: {(await compare()).segments}")
            seconds = await measure_seconds(compare)
            for dimensions in (DIMENSIONS[6:7], DIMENSIONS):
                keys = ", ".join(dimensions)
                sql = f"SELECT count(*), max(v) FROM (SELECT {keys}, {value} AS v FROM events GROUP BY {keys}) g"
                plain_seconds = await measure_seconds(partial(agent.query, sql))
                print(
                    f"  {seconds:.2f} s, {seconds / plain_seconds:.1f} times a GROUP BY of {len(dimensions)} column(s)"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with open_temporary_database(arguments.engine) as db:
        load_events(db, arguments.rows)
        asyncio.run(report_times(db))


if __name__ == "__main__":
    main()
