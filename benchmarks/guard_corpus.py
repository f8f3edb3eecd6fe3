"""Measure how often the guard refuses real read queries, and its cost relative to sqlglot's parser.

Run: python benchmarks/guard_corpus.py
"""

import asyncio
import json
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import sqlglot

from dbmcp import guard
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.errors import PolicyError, RequestError
from dbmcp.shared_engine import SharedEngine
from support import find_data_directory, open_temporary_database

DIALECTS = ("sqlite", "postgres", "mysql")
SYNTAX_ERRORS = ("syntax", "unterminated", "unrecognized token", "incomplete input")


def load_queries(data_directory, dialect):
    """Return the corpus queries for `dialect`, each a dict with `id` and `sql`."""
    files = sorted((data_directory / "queries").glob(f"*.{dialect}.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]


async def find_refusals(queries, db):
    """Return the reason for each refused valid query, by id, and the number of refused queries with syntax errors."""
    database = Database("corpus", SharedEngine(create_engine(db.url, Settings())), Settings())
    refused = {}
    invalid_count = 0
    try:
        for query in queries:
            try:
                await database.validate_sql(query["sql"])
            except RequestError:
                continue  # The guard passed it, and this server lacks a system view that it reads.
            except PolicyError as refusal:
                if query["id"].startswith("bird-") and is_syntax_error(db, query["sql"]):
                    invalid_count += 1
                else:
                    refused[query["id"]] = str(refusal)
    finally:
        await database.close()
    return refused, invalid_count


def is_syntax_error(db, sql):
    """Return whether the engine reports a syntax error for `sql` in the empty database `db`."""
    try:
        db.fetch_rows(sql)
    except Exception as error:
        return any(fragment in str(error).lower() for fragment in SYNTAX_ERRORS)
    return False


def measure_best_seconds(function, statements):
    """Return the CPU seconds that `function` takes for one statement, as the best of three runs."""

    def measure_run():
        started = time.process_time()
        for sql in statements:
            with suppress(PolicyError, sqlglot.errors.SqlglotError):
                function(sql)
        return time.process_time() - started

    return min(measure_run() for _ in range(3)) / len(statements)


def print_report(data_directory, dialect):
    queries = load_queries(data_directory, dialect)
    with open_temporary_database(dialect) as db:
        refused, invalid_count = asyncio.run(find_refusals(queries, db))
    rules = import_module(f"dbmcp.engines.{dialect}.dialect.guard_rules").GUARD_RULES
    statements = [query["sql"] for query in queries]
    guard_seconds = measure_best_seconds(
        lambda sql: guard.validate_statements(guard.parse_sql(sql, rules), guard.Policy()), statements
    )
    parse_seconds = measure_best_seconds(lambda sql: sqlglot.parse(sql, read=rules.sqlglot_dialect), statements)
    ratio = guard_seconds / parse_seconds
    valid_count = len(queries) - invalid_count
    print(
        f"{dialect}: {len(refused)} of {valid_count:,} refused ({invalid_count} syntax errors left out); "
        f"{guard_seconds * 1e6:.0f} µs a query, {ratio:.2f} times sqlglot's parse"
    )
    for name, reason in refused.items():
        print(f"  {name}: {reason}")


def main():
    data_directory = find_data_directory()
    if data_directory is None:
        sys.exit("Set DBMCP_TEST_DATA to the directory of the public sample data.")
    for dialect in DIALECTS:
        print_report(data_directory, dialect)


if __name__ == "__main__":
    main()
