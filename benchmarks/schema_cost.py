"""Compare the cost of `schema` with another installation: tokens for Sakila, and the first call on 1,000 tables.

Run: python benchmarks/schema_cost.py OTHER_DBMCP_COMMAND [ENGINE ...]
"""

import asyncio
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from mcp import Client, StdioServerParameters

from peer_servers import count_tokens
from support import open_temporary_database
from support.client import get_command_path
from support.large_databases import load_many_tables
from support.samples import load_sample

RUN_COUNT = 7


async def call_schema(command, db, call_count):
    """Return the text and the seconds of the last of `call_count` calls to a new server."""
    async with Client(StdioServerParameters(command=command, args=["serve", db.url])) as client:
        await client.call_tool("query", {"sql": "SELECT 1"})
        for _ in range(call_count):
            start_time = time.perf_counter()
            result = await client.call_tool("schema", {})
            seconds = time.perf_counter() - start_time
    return result.content[0].text, seconds


async def compare_commands(commands, engine):
    with open_temporary_database(engine) as db:
        load_sample(db, "sakila")
        # The third call has whatever the first two did not read in time.
        texts, seconds = zip(*[await call_schema(command, db, 3) for command in commands], strict=True)
        print(engine, "Sakila tokens:", count_tokens(texts), "third call, ms:", [round(1000 * s) for s in seconds])
    with open_temporary_database(engine) as db:
        load_many_tables(db, 1_000)
        runs = [[(await call_schema(command, db, 1))[1] for command in commands] for _ in range(RUN_COUNT)]
        medians = [round(1000 * statistics.median(times)) for times in zip(*runs, strict=True)]
        print(engine, "first call on 1,000 tables, ms:", medians)


if __name__ == "__main__":
    other_command, *engines = sys.argv[1:]
    print("Each pair is [other, this].")
    for engine in engines or ("sqlite", "postgres", "mysql"):
        asyncio.run(compare_commands([other_command, str(get_command_path("dbmcp"))], engine))
