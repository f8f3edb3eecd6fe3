"""Times `combine` on all rows of a PostgreSQL table, over stdio, beside `psql`'s `\\copy` of the same rows.

Usage: combine_time.py [--rows N,N] [--rounds N]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import find_binary, load_large_tables, open_temporary_database
from support.client import get_command_path
from support.jsonrpc_client import JsonRpcClient

INPUT_SQL = "SELECT * FROM orders"
COMBINING_SQL = "SELECT label, count(*), sum(amount) FROM o JOIN statuses s ON s.status = o.status GROUP BY 1"


def measure_combine(url: str, row_count: int, round_count: int, directory: Path) -> str:
    """Return the median durations of alternating runs, and the server's peak memory."""
    copy_command = [find_binary("psql"), url, "-qc", f"\\copy ({INPUT_SQL}) TO '{directory / 'copy.txt'}' CSV"]
    inputs = [{"name": "o", "database": "default", "sql": INPUT_SQL}]
    copy_seconds, combine_seconds = [], []
    with JsonRpcClient([get_command_path("dbmcp"), "serve", url, "--files", directory / "statuses.csv"]) as client:
        for _ in range(round_count):
            start = time.perf_counter()
            subprocess.run(copy_command, check=True)
            copy_seconds.append(time.perf_counter() - start)
            start = time.perf_counter()
            client.call_for_text("combine", sql=COMBINING_SQL, inputs=inputs)
            combine_seconds.append(time.perf_counter() - start)
        memory_mb = client.get_memory_mb()
    copy_median, combine_median = map(statistics.median, (copy_seconds, combine_seconds))
    return (
        f"{row_count:,} rows: \\copy {copy_median:.2f} s, combine {combine_median:.2f} s "
        f"(first {combine_seconds[0]:.2f} s), ratio {combine_median / copy_median:.1f}, peak {memory_mb:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="100000,1000000,4000000")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    for row_count in map(int, arguments.rows.split(",")):
        with open_temporary_database("postgres") as db, tempfile.TemporaryDirectory() as directory:
            load_large_tables(db, users=1000, orders=row_count)
            statuses = [status for (status,) in db.fetch_rows("SELECT DISTINCT status FROM orders")]
            lines = ["status,label", *(f"{status},{status.title()}" for status in statuses)]
            Path(directory, "statuses.csv").write_text("\n".join(lines))
            print(measure_combine(db.url, row_count, arguments.rounds, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
