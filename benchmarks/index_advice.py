"""Do the indexes that `explain` proposes make slow queries fast?

For each query: time it, ask `explain`, apply the DDL and any rewrite as given, time it again, and drop the index.
Fails unless 8 in 10 become five times faster and none slower.

    python benchmarks/index_advice.py [ENGINE ...] [--orders 1000000] [--show]
"""

import argparse
import asyncio
import re
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import load_large_tables, open_temporary_database
from support.client import serve

ENGINES = ("sqlite", "postgres", "mysql", "mariadb")
TARGET_SPEEDUP = 5
MIN_SHARE_AT_TARGET = 0.8
SLOWDOWN_THRESHOLD = 0.9  # two timings of the same plan can differ by this ratio
RUN_COUNT = 3

QUERIES = {
    "equality": "SELECT * FROM orders WHERE amount = 123.45",
    "text equality": "SELECT * FROM orders WHERE note = 'Leave at door 412'",
    "three equalities": "SELECT * FROM orders WHERE status = 'refunded' AND quantity = 3 AND note = 'Leave at door 8'",
    "range": "SELECT * FROM orders WHERE created_at >= '2025-03-01' AND created_at < '2025-03-02'",
    "between": "SELECT id, status FROM orders WHERE amount BETWEEN 100 AND 100.20",
    "equality and range": "SELECT * FROM orders WHERE created_at >= '2025-12-01' AND status = 'cancelled'",
    "list": "SELECT * FROM orders WHERE amount IN (10.10, 20.20, 30.30)",
    "list and range": "SELECT * FROM orders WHERE status IN ('refunded', 'cancelled') AND created_at >= '2025-12-25'",
    "or": "SELECT * FROM orders WHERE amount = 77.70 OR note = 'Leave at door 12'",
    "prefix": "SELECT * FROM orders WHERE note LIKE 'Leave at door 996%'",
    "null and range": "SELECT count(*) FROM orders WHERE note IS NULL AND amount < 2",
    "latest": "SELECT * FROM orders ORDER BY created_at DESC LIMIT 20",
    "latest of a kind": "SELECT * FROM orders WHERE status = 'delivered' ORDER BY created_at DESC LIMIT 20",
    "mixed directions": "SELECT quantity, amount FROM orders ORDER BY quantity DESC, amount LIMIT 10",
    "next page": "SELECT * FROM orders WHERE created_at > '2024-09-01' ORDER BY created_at LIMIT 50",
    "maximum": "SELECT max(amount) FROM orders",
    "minimum of a kind": "SELECT min(created_at) FROM orders WHERE status = 'shipped'",
    "sum of a rare kind": "SELECT round(sum(amount), 2) FROM orders WHERE status = 'refunded'",
    "groups in a range": "SELECT status, count(*) FROM orders WHERE created_at >= '2025-12-24' GROUP BY status",
    "function on a date": "SELECT * FROM orders WHERE date(created_at) = '2025-06-15'",
    "function on text": "SELECT * FROM orders WHERE lower(note) = 'leave at door 44'",
    "arithmetic": "SELECT * FROM orders WHERE amount + 5 > 504.75",
    "join, filter on the big side": (
        "SELECT u.email, o.amount FROM users u JOIN orders o ON o.user_id = u.id WHERE o.amount > 499.80"
    ),
    "join, filter on the small side": (
        "SELECT o.* FROM users u JOIN orders o ON o.user_id = u.id WHERE u.email = 'user4242@example.com'"
    ),
    "join without an index": (
        "SELECT u.name, o.id FROM users u JOIN orders o ON o.created_at = u.created_at WHERE u.id < 9"
    ),
    "join, latest": (
        "SELECT o.id, u.name FROM orders o JOIN users u ON u.id = o.user_id "
        "WHERE u.country = 'US' ORDER BY o.created_at DESC LIMIT 10"
    ),
    "correlated subquery": (
        "SELECT u.id, (SELECT count(*) FROM orders o WHERE o.created_at = u.created_at) FROM users u WHERE u.id < 6"
    ),
    "in a subquery": "SELECT name FROM users WHERE id IN (SELECT user_id FROM orders WHERE amount = 250.50)",
    "with": "WITH d AS (SELECT * FROM orders WHERE amount > 499.50) SELECT status, count(*) FROM d GROUP BY status",
    "union": (
        "SELECT id FROM orders WHERE amount = 5.55 UNION SELECT id FROM orders WHERE created_at < '2024-01-01 06:00:00'"
    ),
}


def time_query(db, sql):
    """Return the shortest duration of `sql` in seconds, and its rows as a multiset."""
    with closing(db.connect(autocommit=True)) as connection:
        cursor = connection.cursor()
        durations = []
        for _ in range(RUN_COUNT):
            started = time.perf_counter()
            cursor.execute(sql)
            rows = cursor.fetchall()
            durations.append(time.perf_counter() - started)
    return min(durations), Counter(map(tuple, rows))


def measure_advice(db, sql, reply):
    """Return the seconds that `sql` takes before and after the advice in `reply`, and a description of the advice."""
    indexes = re.findall(r"^(CREATE INDEX (?:CONCURRENTLY )?(\S+) ON (\S+) .*);$", reply, re.MULTILINE)
    rewritten = sql
    for old, new in re.findall(r"^- (.*) defeats an index on \w+: write (.*)$", reply, re.MULTILINE):
        rewritten = rewritten.replace(old, new)
    before, expected = time_query(db, sql)
    if not indexes and rewritten == sql:
        return before, before, "nothing proposed"
    for ddl, _, _ in indexes:
        db.run(ddl)
    after, rows = time_query(db, rewritten)
    for _, name, table in indexes:
        db.run(db.select_for_engine(mysql=f"DROP INDEX {name} ON {table}", default=f"DROP INDEX {name}"))
    if rows != expected:
        raise SystemExit(f"The advice changed the result of {sql}")
    description = " ".join(ddl.split(" ON ")[1] for ddl, _, _ in indexes)
    if rewritten != sql:
        description += " + rewrite"
    return before, after, description


async def measure_engine(engine, orders, print_replies):
    """Print the speedup of each query on `engine`, and return whether the target is met."""
    speedups = []
    with open_temporary_database(engine) as db:
        load_large_tables(db, users=orders // 10, orders=orders)
        if db.dialect == "postgres":
            # Set the visibility map, as autovacuum would. VACUUM marks no page until the commits are flushed.
            db.run("CHECKPOINT", "VACUUM")
        async with serve(db) as agent:
            for label, sql in QUERIES.items():
                reply = await agent.call("explain", sql=sql)
                before, after, advice = measure_advice(db, sql, reply)
                speedups.append(before / after)
                print(f"{engine:9}{label:31}{before * 1e3:8.1f} ->{after * 1e3:7.2f} ms{speedups[-1]:8.1f}x  {advice}")
                if print_replies:
                    print(f"{sql}\n{reply}\n")
    target_count = sum(speedup >= TARGET_SPEEDUP for speedup in speedups)
    slower_count = sum(speedup < SLOWDOWN_THRESHOLD for speedup in speedups)
    median = sorted(speedups)[len(speedups) // 2]
    print(
        f"{engine}: {target_count} of {len(speedups)} at least {TARGET_SPEEDUP}x faster, "
        f"median {median:.0f}x, {slower_count} slower\n"
    )
    return target_count >= MIN_SHARE_AT_TARGET * len(speedups) and not slower_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engines", nargs="*", default=ENGINES, metavar="ENGINE", help=", ".join(ENGINES))
    parser.add_argument("--orders", type=int, default=1_000_000, help="rows in the big table")
    parser.add_argument("--show", action="store_true", help="print each reply")
    options = parser.parse_args()
    passed = [asyncio.run(measure_engine(engine, options.orders, options.show)) for engine in options.engines]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
