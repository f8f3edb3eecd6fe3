"""The long differential test of `hide`: python benchmarks/hide_leaks.py [--schemas N] [--statements N] [ENGINE ...]"""

import argparse
import asyncio
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.hide_generator import compare_databases

FIRST_SEED = 1000  # The test suite uses lower ones.
MAX_PRINTED_LEAKS = 5


async def count_leaks(engine, schema_count, statement_count):
    seeds = range(FIRST_SEED, FIRST_SEED + schema_count)
    comparisons = [await compare_databases(engine, seed, statement_count) for seed in seeds]
    leaks = [leak for comparison in comparisons for leak in comparison.leaks]
    call_count = sum(comparison.statement_count for comparison in comparisons)
    success_count = sum(comparison.success_count for comparison in comparisons)
    print(f"{engine}: {call_count} calls, {success_count} without an error, {len(leaks)} leaks", flush=True)
    for _, arguments, first, second in leaks[:MAX_PRINTED_LEAKS]:
        print(f"  {arguments}\n    {first}\n    {second}")
    return len(leaks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=["sqlite", "postgres", "mysql", "mariadb"])
    parser.add_argument("--schemas", type=int, default=12)
    parser.add_argument("--statements", type=int, default=500)
    options = parser.parse_args()
    leak_counts = [asyncio.run(count_leaks(engine, options.schemas, options.statements)) for engine in options.engines]
    return int(any(leak_counts))


if __name__ == "__main__":
    sys.exit(main())
