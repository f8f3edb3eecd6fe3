"""Compare dbmcp with DBHub and MCP Toolbox, on the same databases, over stdio.

Run: python benchmarks/peers.py [ENGINE ...] [--only WORD ...]
"""

import argparse
import itertools
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from peer_servers import SERVER_CLASSES, count_tokens, install_peers
from support import find_data_directory, load_large_tables, load_sample, open_temporary_database
from support.large_databases import load_many_tables

SAKILA_QUERIES = (
    "SELECT customer_id, first_name, last_name, email FROM customer ORDER BY 1 LIMIT 40",
    "SELECT film_id, title, rental_rate, length, rating FROM film ORDER BY 1 LIMIT 40",
    "SELECT payment_id, customer_id, amount, payment_date FROM payment ORDER BY 1 LIMIT 20",
)

unique_numbers = itertools.count(1)  # so that no two timed statements have the same text


def measure_milliseconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - started) * 1000


@contextmanager
def start_all_servers(db, lift_max_bytes=False):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(server_class.start(db, lift_max_bytes))
            for name, server_class in SERVER_CLASSES.items()
        }


def measure_warm_medians(db, sql, round_count, max_rows=None):
    """Return each server's median milliseconds, after a warm-up. Calls are interleaved, so load affects all alike."""
    with start_all_servers(db, lift_max_bytes=True) as servers:
        times = {name: [] for name in servers}
        for _, (name, server) in itertools.product(range(round_count), servers.items()):
            times[name].append(measure_milliseconds(server.run_query, sql.format(n=next(unique_numbers)), max_rows))
    return {name: statistics.median(durations[round_count // 4 :]) for name, durations in times.items()}


def measure_whole_table(db):
    times, memory = {}, {}
    for name, server_class in SERVER_CLASSES.items():
        with server_class.start(db) as server:
            server.run_query("SELECT 1")
            times[name] = measure_milliseconds(
                server.run_query, f"SELECT * FROM orders WHERE id > -{next(unique_numbers)}"
            )
            memory[name] = server.client.get_memory_mb()
    yield "`SELECT *` on 1M rows, ms", times
    yield "peak memory for it, MB", memory


def measure_rows(db):
    for count, label in ((1, "one row"), (100, "100 rows"), (1000, "1,000 rows of 7 columns")):
        sql = "SELECT * FROM orders WHERE id " + ("= {n}" if count == 1 else f"> {{n}} ORDER BY id LIMIT {count}")
        yield f"{label}, ms", measure_warm_medians(db, sql, 400, count)


def measure_aggregate(db):
    sql = "SELECT status, count(*), sum(amount) FROM orders WHERE quantity > -{n} GROUP BY status"
    yield "an aggregate over 1M rows, ms", measure_warm_medians(db, sql, 8)
    sql = (
        "SELECT u.country, sum(o.amount) FROM orders o JOIN users u ON u.id = o.user_id "
        "WHERE o.quantity > -{n} GROUP BY u.country"
    )
    yield "the same with a join, ms", measure_warm_medians(db, sql, 4)


def measure_startup(db):
    times = {name: [] for name in SERVER_CLASSES}
    for _, (name, server_class) in itertools.product(range(9), SERVER_CLASSES.items()):
        started = time.perf_counter()
        with server_class.start(db) as server:
            server.run_query(f"SELECT * FROM orders WHERE id = {next(unique_numbers)}")
            times[name].append((time.perf_counter() - started) * 1000)
    yield "start to first answer, ms", {name: statistics.median(durations) for name, durations in times.items()}


def measure_schema(db):
    def measure_first_schema(server_class, lift_max_bytes=False):
        with server_class.start(db, lift_max_bytes) as server:
            server.run_query("SELECT 1")
            return measure_milliseconds(server.fetch_schema)

    times = {
        name: statistics.median(measure_first_schema(server_class) for _ in range(3))
        for name, server_class in SERVER_CLASSES.items()
    }
    yield "first schema of 1,000 tables, ms", times
    unlimited_ms = statistics.median(
        measure_first_schema(SERVER_CLASSES["dbmcp"], lift_max_bytes=True) for _ in range(3)
    )
    yield "the same with `max_bytes` lifted, ms", times | {"dbmcp": unlimited_ms}


def measure_tokens(db):
    with start_all_servers(db) as servers:
        for label, fetch_text in (
            ("the same Sakila rows", lambda server: "\n".join(map(server.run_query, SAKILA_QUERIES))),
            ("Sakila's schema", lambda server: server.fetch_schema()),
            ("the tool list", lambda server: server.fetch_tool_list()),
        ):
            token_counts = count_tokens([fetch_text(server) for server in servers.values()])
            yield f"tokens for {label}", dict(zip(servers, token_counts, strict=True))


# Each entry is a function that loads a database, and the measurements on it by their name for --only.
WORKLOADS = [
    (
        load_large_tables,
        {
            "whole_table": measure_whole_table,
            "rows": measure_rows,
            "aggregate": measure_aggregate,
            "start": measure_startup,
        },
    ),
    (lambda db: load_many_tables(db, 1000), {"schema": measure_schema}),
    (lambda db: load_sample(db, "sakila"), {"tokens": measure_tokens} if find_data_directory() else {}),
]


def print_row(label, engine, values_by_server):
    dbmcp_value, *peer_values = values_by_server.values()
    cells = (f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values_by_server.values())
    print(f"| {label} | {engine} | {' | '.join(cells)} | {dbmcp_value / min(peer_values):.3g} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="*", default=["sqlite", "postgres", "mysql"])
    parser.add_argument("--only", nargs="+", choices=[name for _, measurements in WORKLOADS for name in measurements])
    options = parser.parse_args()
    install_peers()
    print(f"| work | engine | {' | '.join(SERVER_CLASSES)} | dbmcp ÷ better peer |\n|---|---|--:|--:|--:|--:|")
    for (load_database, measurements), engine in itertools.product(WORKLOADS, options.engines):
        selected = [measure for name, measure in measurements.items() if not options.only or name in options.only]
        if not selected:
            continue
        with open_temporary_database(engine) as db:
            load_database(db)
            for measure in selected:
                for label, values_by_server in measure(db):
                    print_row(label, engine, values_by_server)


if __name__ == "__main__":
    main()
