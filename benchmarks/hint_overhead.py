"""Measure the time that the checks add to aggregates over a million rows, as a fraction of the query's own time.

python benchmarks/hint_overhead.py [ENGINE ...]
"""

import asyncio
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from dbmcp.analysis import hints
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.deadline import enforce_timeout
from dbmcp.service.service import Service
from support import open_temporary_database

RUN_COUNT = 3
JOIN_SQL = "FROM orders o JOIN customers c ON c.id = o.customer_id"
QUERIES = [
    "SELECT count(*) FROM orders",
    "SELECT status, count(*), sum(amount) FROM orders GROUP BY status",
    "SELECT sum(amount), avg(weight) FROM orders WHERE status <> 'void' AND amount > 5",
    "SELECT sum(amount) / count(*) FROM orders WHERE status IN ('paid', 'void')",
    "SELECT customer_id, sum(amount) FROM orders GROUP BY customer_id ORDER BY 2 DESC LIMIT 5",
    f"SELECT c.name, sum(o.amount) {JOIN_SQL} GROUP BY c.name ORDER BY 2 DESC LIMIT 5",
    f"SELECT count(*) {JOIN_SQL} WHERE c.name NOT LIKE '%7'",
]


def create_tables(db):
    thousand_sql = f"(SELECT n FROM {db.build_series_sql(1000)})"
    db.run(
        "CREATE TABLE customers (id int PRIMARY KEY, name varchar(9))",
        f"INSERT INTO customers SELECT n, n FROM {db.build_series_sql(1000)}",
        "CREATE TABLE orders (id int PRIMARY KEY, customer_id int, status varchar(9), amount int, weight int, "
        "currency char(3), is_deleted int)",
        "INSERT INTO orders SELECT a.n * 1000 + b.n, b.n, CASE WHEN a.n % 9 = 0 THEN 'void' ELSE 'paid' END, "
        "a.n * b.n % 997, 1 + b.n % 50, CASE WHEN a.n > 900 THEN 'EUR' ELSE 'USD' END, "
        f"CASE WHEN b.n % 7 = 0 THEN 1 ELSE 0 END FROM {thousand_sql} a, {thousand_sql} b ORDER BY 1",
    )
    db.analyze()


async def measure_query(database, sql):
    """Return the seconds that `sql` took, the seconds that its checks took, and their notes."""
    async with enforce_timeout(60):
        statement = await database.validate_single_statement(sql)
        result = await database.run_statement(statement, 200)
        start_time = time.monotonic()
        notes = await hints.check_result(database, statement, result)
        return result.duration_seconds, time.monotonic() - start_time, notes


async def main(engines):
    for engine in engines:
        with open_temporary_database(engine) as db:
            create_tables(db)
            async with Service(Config.for_single_database(db.url, Settings())) as service:
                for sql in QUERIES:
                    runs = [await measure_query(service.get_database(None), sql) for _ in range(RUN_COUNT)]
                    query_seconds, check_seconds, notes = zip(*runs, strict=True)
                    overhead = statistics.median(check_seconds) / statistics.median(query_seconds)
                    print(f"{engine:9}{overhead:7.1%}  {sql}", *notes[-1], sep="\n    note: ")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ["sqlite", "postgres", "mysql"]))
