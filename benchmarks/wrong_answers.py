"""Count, for each check, the wrong answers, right answers and gold queries of BIRD that get its note.

    python benchmarks/wrong_answers.py [--only SUBJECT ...] [--notes] [--missed] [--held-out]

A model's answer is right if it has the same set of rows as the gold query. The checks were developed on
bird/predicted.jsonl. `--held-out` uses the older models' queries in queries/bird-llm.sqlite.jsonl instead.
"""

import argparse
import asyncio
import hashlib
import json
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import Prefilter
from dbmcp.analysis.hints.registry import select_hints
from dbmcp.analysis.hints.runner import CheckRunner
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.deadline import enforce_timeout
from dbmcp.errors import DbmcpError
from dbmcp.service.service import Service
from dbmcp.worker import run_in_worker
from support import find_data_directory
from support.samples import read_json_lines

QUERY_TIMEOUT_SECONDS = 5
DIGEST_CACHE_PATH = Path(tempfile.gettempdir()) / "dbmcp-bird-result-digests.json"
LABELS = ("wrong", "right", "gold")
ANY_NOTE = "any note"


def get_database_path(name):
    return find_data_directory() / "bird" / f"{name}.sqlite"


def compute_result_digest(query):
    """Return a hash of the set of rows of `query`, with numbers rounded, or None if it fails or times out."""
    deadline = time.monotonic() + QUERY_TIMEOUT_SECONDS
    with closing(sqlite3.connect(f"file:{get_database_path(query['db'])}?immutable=1", uri=True)) as connection:
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        try:
            rows = {
                repr([f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row])
                for row in connection.execute(query["sql"])
            }
        except sqlite3.Error:
            return None
    return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()


def load_queries(is_held_out):
    """Return the gold and the models' queries that run, each with its `label` and `gold_sql`."""
    directory = find_data_directory()
    digests = json.loads(DIGEST_CACHE_PATH.read_text()) if DIGEST_CACHE_PATH.exists() else {}

    def get_digest(query):
        if query["sql"] not in digests:
            digests[query["sql"]] = compute_result_digest(query)
        return digests[query["sql"]]

    gold_queries = [query for query in read_json_lines(directory / "bird/gold.jsonl") if get_digest(query)]
    # Only predicted.jsonl has the gold queries' ids. A question that was corrected no longer matches by its text.
    key = "question" if is_held_out else "id"
    gold_by_key = {query[key]: query for query in gold_queries}
    queries = [query | {"label": "gold", "gold_sql": query["sql"]} for query in gold_queries]
    path = directory / ("queries/bird-llm.sqlite.jsonl" if is_held_out else "bird/predicted.jsonl")
    for query in read_json_lines(path):
        if (gold := gold_by_key.get(query[key])) and get_digest(query):
            label = "right" if get_digest(query) == get_digest(gold) else "wrong"
            queries.append(query | {"label": label, "gold_sql": gold["sql"]})
    DIGEST_CACHE_PATH.write_text(json.dumps(digests))
    return queries


async def collect_notes(database, sql, subjects):
    """Return the notes that a reply to `sql` shows, as pairs of the check's subject and the text."""
    async with enforce_timeout(4 * QUERY_TIMEOUT_SECONDS):
        statement = await database.validate_single_statement(sql)
        result = await database.run_statement(statement, 200)
        hints = select_hints(Prefilter(database, statement.text, statement.tree, result))
        hints = [hint for hint in hints if not subjects or any(subject in hint.subject for subject in subjects)]
        runner = CheckRunner(HintContext(database, statement.text, statement.tree, result), hints)
        await run_in_worker(runner.run_checks)
    subject_by_text = {
        note.text if isinstance(note, Note) else note: hint.subject
        for hint, notes in runner.notes_by_hint.items()
        for note in notes
    }
    return [(subject_by_text.get(text), text) for text in runner.list_notes()]


def print_query(query, notes):
    print(f"[{query['label']}] {query['id']} {query['question']}\n    {' '.join(query['sql'].split())}")
    if query["label"] == "wrong":
        print(f"    gold: {' '.join(query['gold_sql'].split())}")
    for _, text in notes:
        print(f"    note: {text}")


async def main(options):
    queries_by_database = defaultdict(list)
    for query in load_queries(options.held_out):
        queries_by_database[query["db"]].append(query)
    totals = Counter()
    counts = defaultdict(Counter)
    for name, queries in queries_by_database.items():
        async with Service(Config.for_single_database(str(get_database_path(name)), Settings())) as service:
            for query in queries:
                try:
                    notes = await collect_notes(service.get_database(None), query["sql"], options.only)
                except DbmcpError:
                    continue
                totals[query["label"]] += 1
                subjects = {subject for subject, _ in notes}
                has_finding = any(subjects)
                for subject in subjects | ({ANY_NOTE} if has_finding else set()):
                    counts[subject or "(not checked)"][query["label"]] += 1
                if (options.notes and notes) or (options.missed and query["label"] == "wrong" and not has_finding):
                    print_query(query, notes)
    print(f"{'':45}" + "".join(f"{f'{label} ({totals[label]})':>14}" for label in LABELS))
    for subject, count in sorted(counts.items(), key=lambda item: (item[0] == ANY_NOTE, -item[1]["wrong"])):
        cells = (f"{count[label]} {count[label] / totals[label]:6.1%}" for label in LABELS)
        print(f"{subject:45}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", metavar="SUBJECT", help="run only checks whose subject has this text")
    parser.add_argument("--notes", action="store_true", help="print each query that gets a note")
    parser.add_argument("--missed", action="store_true", help="print each wrong answer that gets no note")
    parser.add_argument("--held-out", action="store_true", help="use the queries that no check was developed on")
    asyncio.run(main(parser.parse_args()))
