"""Scores `compare` on the real incidents of the sample data: is the published cause among its first three segments?

Usage: incidents.py [--verbose] [--only odd|even]. The search was developed on the odd-numbered incidents.
"""

import argparse
import asyncio
import csv
import json
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support import find_data_directory, open_temporary_database
from support.client import serve
from support.comparisons import call_compare

INTEGER_COLUMNS = {"min", "cdn", "bitrate", "p2p", "value", "cnt"}


def format_minute(epoch_seconds: int) -> str:
    return datetime.fromtimestamp(epoch_seconds, UTC).strftime("%Y-%m-%d %H:%M")


async def rank_causes(path: Path, label: dict, is_verbose: bool) -> list[int | None]:
    """Return the index of each published cause among the segments, which match if they select the same rows."""
    header, *rows = csv.reader(path.read_text("utf-8").splitlines())
    minute = label["min"]
    with open_temporary_database("sqlite") as db:
        columns = ", ".join(f"{name} {'integer' if name in INTEGER_COLUMNS else 'text'}" for name in header)
        db.run(f"CREATE TABLE incident ({columns})")
        db.insert("incident", rows)
        async with serve(db) as agent:
            reply = await call_compare(
                agent,
                table="incident",
                value="1.0 * sum(value) / sum(cnt)",
                time_column="min",
                start=format_minute(minute),
                end=format_minute(minute),
                against=f"{format_minute(minute - 240)}..{format_minute(minute - 60)}",
            )
        if is_verbose:
            print(f"{path.name} {label['causes']}\n{reply.text}\n")

        def select_rows(condition: str) -> list:
            return db.fetch_rows(
                f"SELECT rowid FROM incident WHERE {condition} AND min BETWEEN {minute - 240} AND {minute}"
            )

        found = list(map(select_rows, reply.segments))
        expected = [
            select_rows(" AND ".join(f"{name} = '{value}'" for name, value in cause.items()))
            for cause in label["causes"]
        ]
    return [found.index(rows) if rows in found else None for rows in expected]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--only", choices=["odd", "even"])
    arguments = parser.parse_args()
    data_directory = find_data_directory()
    if data_directory is None:
        raise SystemExit("The sample data is missing. Set DBMCP_TEST_DATA.")
    directory = data_directory / "incidents"
    ranks: dict[str, Counter[int | None]] = {"odd": Counter(), "even": Counter()}
    for label in map(json.loads, (directory / "labels.jsonl").read_text("utf-8").splitlines()):
        half = "odd" if int(Path(label["file"]).stem) % 2 else "even"
        if arguments.only in (None, half):
            ranks[half].update(asyncio.run(rank_causes(directory / label["file"], label, arguments.verbose)))
    for half, counts in ranks.items():
        top_count = counts[0] + counts[1] + counts[2]
        print(f"{half}: of {counts.total()} causes, {counts[0]} first, {top_count} in the first three")


if __name__ == "__main__":
    main()
