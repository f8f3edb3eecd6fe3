"""Times `profile` over stdio: the first call and the median of the later ones.

Usage: profile_time.py TARGET TABLE [TABLE ...] [--command PATH], where PATH is another build's `dbmcp`.
"""

import argparse
import asyncio
import statistics
import time

from mcp import Client, StdioServerParameters

CALL_COUNT = 4


async def measure_profile_seconds(command: str, target: str, table: str) -> list[float]:
    """Return the duration of each call to one new server."""
    durations = []
    async with Client(StdioServerParameters(command=command, args=["serve", target])) as client:
        for _ in range(CALL_COUNT):
            start = time.perf_counter()
            result = await client.call_tool("profile", {"table": table})
            durations.append(time.perf_counter() - start)
            if result.is_error:
                raise SystemExit(str(result.content))
    return durations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--command", default="dbmcp")
    arguments = parser.parse_args()
    for table in arguments.tables:
        first, *later = asyncio.run(measure_profile_seconds(arguments.command, arguments.target, table))
        print(f"{table}: first {first * 1000:.0f} ms, then {statistics.median(later) * 1000:.0f} ms")


if __name__ == "__main__":
    main()
