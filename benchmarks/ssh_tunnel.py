"""Times a first call, a query, a new connection and a cancellation, directly and through `ssh` on loopback.

Run: python benchmarks/ssh_tunnel.py [ENGINE ...]
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.service.service import Service
from support import async_wait_until, open_temporary_database
from support.local_sshd import LocalSshd

REPEAT_COUNT = 15


async def time_query(service, sql="SELECT 1"):
    started_at = time.perf_counter()
    await service.call_tool("query", {"sql": sql})
    return time.perf_counter() - started_at


async def time_first_query(config):
    async with Service(config) as service:
        return await time_query(service)


async def time_cancellation(service, db):
    series = db.build_series_sql(1000, "a"), db.build_series_sql(1000, "b"), db.build_series_sql(1000, "c")
    task = asyncio.create_task(time_query(service, f"SELECT sum(a.n + b.n + c.n) AS slow_sum FROM {', '.join(series)}"))
    await async_wait_until(lambda: db.count_running_statements("slow_sum"))
    started_at = time.perf_counter()
    task.cancel()
    await async_wait_until(lambda: not db.count_running_statements("slow_sum"))
    return time.perf_counter() - started_at


async def measure_medians(db, settings):
    config = Config.for_single_database(db.url, Settings(**settings))
    samples = {"first call": [await time_first_query(config) for _ in range(5)]}
    async with Service(config) as service:
        await time_query(service)
        samples["query"] = [await time_query(service) for _ in range(10 * REPEAT_COUNT)]
        # Each further Service has its own pool, and shares the tunnel of `service`.
        samples["new connection"] = [await time_first_query(config) for _ in range(REPEAT_COUNT)]
        samples["cancellation"] = [await time_cancellation(service, db) for _ in range(5)]
    return {name: statistics.median(seconds) * 1000 for name, seconds in samples.items()}


async def main():
    with LocalSshd() as sshd, tempfile.TemporaryDirectory() as directory:
        for engine in sys.argv[1:] or ["postgres", "mysql"]:
            with open_temporary_database(engine) as db:
                direct = await measure_medians(db, {})
                tunneled = await measure_medians(db, sshd.write_client_config(Path(directory)))
            for name in direct:
                print(f"{engine:9} {name:15} direct {direct[name]:7.1f} ms   ssh {tunneled[name]:7.1f} ms")


if __name__ == "__main__":
    asyncio.run(main())
