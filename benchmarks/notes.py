"""Measure what 1 MB of generated notes adds to a schema search of 300 tables: CPU time, bytes, and the table found.

Each search is for a word that only one table's section has. The notes are read from one file, and from 300.

    python benchmarks/notes.py
"""

import asyncio
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.service.service import Service

TABLE_COUNT = 300
COLUMN_COUNT = 10
SEARCH_COUNT = 20


def write_database_and_notes(directory):
    """Write `bench.db`, `notes.md` and `notes/`, and return the word that identifies each table."""
    generator = random.Random(1)
    words = ["".join(generator.choices("abcdefghiklmnoprstu", k=8)) for _ in range(TABLE_COUNT + 3_000)]
    table_words, filler_words = words[:TABLE_COUNT], words[TABLE_COUNT:]
    (directory / "notes").mkdir()
    texts = []
    with closing(sqlite3.connect(directory / "bench.db")) as connection:
        for index, word in enumerate(table_words):
            table = f"t{index}"
            columns = [f"{generator.choice(filler_words)}_{number}" for number in range(COLUMN_COUNT)]
            connection.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, {' int, '.join(columns)} int)")
            text = f"## {table}\nThe {word} records.\n- filter: `id > 0`\n"
            for column in columns:
                text += f"## {table}.{column}\n{' '.join(generator.choices(filler_words, k=15))}\n"
                text += f"## {' '.join(generator.choices(filler_words, k=2))}\n"
                text += f"{' '.join(generator.choices(filler_words, k=16))} in {table}.\n"
            (directory / "notes" / f"{table}.md").write_text(text)
            texts.append(text)
    (directory / "notes.md").write_text("".join(texts))
    return table_words


async def measure_searches(path, settings, searches):
    """Return the CPU seconds of each search, and the replies."""
    seconds, replies = [], []
    async with Service(Config.for_single_database(str(path), settings)) as service:
        for search in searches:
            start = time.process_time()
            replies.append((await service.call_tool("schema", {"search": search})).text)
            seconds.append(time.process_time() - start)
    return seconds, replies


async def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        words = write_database_and_notes(directory)[:SEARCH_COUNT]
        path = directory / "bench.db"
        await asyncio.sleep(2)  # newer files are hashed on each call
        baseline, _ = await measure_searches(path, Settings(), [f"t{index}" for index in range(SEARCH_COUNT)])
        print(f"{(directory / 'notes.md').stat().st_size:,} bytes of notes")
        print(f"no notes: first {baseline[0]:.2f} s, median {statistics.median(baseline) * 1000:.0f} ms")
        for notes in ("notes.md", "notes"):
            seconds, replies = await measure_searches(path, Settings(notes=directory / notes), words)
            found_count = sum(reply.splitlines()[1].startswith(f"t{index} ") for index, reply in enumerate(replies))
            print(
                f"{notes}: first {seconds[0]:.2f} s, median {statistics.median(seconds) * 1000:.0f} ms "
                f"({statistics.median(seconds) / statistics.median(baseline):.1f}x), "
                f"median reply {statistics.median(map(len, replies)):,.0f} bytes, found {found_count}/{len(words)}"
            )


if __name__ == "__main__":
    asyncio.run(main())
