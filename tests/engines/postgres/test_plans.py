"""PostgreSQL-specific query plans and index proposals."""

import asyncio
import re

import psycopg
import pytest

from support import LocalPostgres, PrerequisiteMissingError, load_large_tables, open_temporary_database
from support.binaries import uses_oldest_servers
from support.client import serve
from support.pgbouncer import run_pgbouncer

FULL_SCAN_SQL = "SELECT * FROM orders WHERE amount = 12.34"


@pytest.fixture(scope="module")
def hypopg_database():
    """Yield a server and a database that has HypoPG outside the search path."""
    with LocalPostgres(version=15) as server, open_temporary_database("postgres", server=server.url) as db:
        if not db.fetch_rows("SELECT 1 FROM pg_available_extensions WHERE name = 'hypopg'"):
            raise PrerequisiteMissingError("PostgreSQL 15 lacks HypoPG: install postgresql-15-hypopg")
        db.run('CREATE SCHEMA "Tools"', 'CREATE EXTENSION hypopg SCHEMA "Tools"')
        load_large_tables(db, users=1_000, orders=30_000)
        yield server, db


async def call_explain(db, sql, **arguments):
    async with serve(db) as agent:
        return await agent.call("explain", sql=sql, **arguments)


async def apply_proposed_index(db, sql):
    """Create the proposed index, assert that no costly step remains, and return the first reply."""
    reply = await call_explain(db, sql)
    (ddl,) = re.findall(r"^CREATE INDEX .*", reply, re.MULTILINE)
    db.run(ddl, "ANALYZE")
    assert (await call_explain(db, sql)).endswith("no costly step")
    return reply


async def test_hypopg_reports_cost_before_and_after(hypopg_database):
    reply = await call_explain(hypopg_database[1], FULL_SCAN_SQL)
    pattern = r"checked with HypoPG: cost (\d+) -> ([\d.]+); scan orders -> search orders using orders_amount_idx$"
    cost_before, cost_after = map(float, re.search(pattern, reply).groups())
    assert cost_after < cost_before / 10


async def test_hypopg_checks_rewritten_query(hypopg_database):
    reply = await call_explain(hypopg_database[1], "SELECT * FROM orders WHERE created_at::date = '2025-01-01'")
    assert "with the rewrite:\nCREATE INDEX CONCURRENTLY orders_created_at_idx" in reply
    assert "checked with HypoPG" in reply


async def test_proposal_unused_by_planner_is_dropped(hypopg_database):
    reply = await call_explain(
        hypopg_database[1], "SELECT * FROM orders WHERE quantity = sqrt(2)"
    )  # compared as a float
    assert "CREATE INDEX" not in reply
    assert "tried on HypoPG" in reply


async def test_integer_compared_with_decimal_literal_is_rewritten(hypopg_database):
    assert (await call_explain(hypopg_database[1], "SELECT * FROM orders WHERE user_id = 5.0")).endswith(
        "write user_id = 5"
    )


async def test_hypothetical_indexes_are_reset_behind_pooler(hypopg_database):
    server, db = hypopg_database
    with run_pgbouncer(server, db.name, pool_size=1) as url:
        async with serve(url) as agent:
            replies = await asyncio.gather(*(agent.call("explain", sql=FULL_SCAN_SQL) for _ in range(6)))
        assert all(reply.startswith("scan orders") and "checked with HypoPG" in reply for reply in replies)
        with psycopg.connect(url, autocommit=True) as connection:
            assert connection.execute('SELECT count(*) FROM "Tools".hypopg()').fetchone() == (0,)


async def test_proposal_is_unchecked_if_role_cannot_use_hypopg(hypopg_database):
    server, db = hypopg_database
    db.run("CREATE ROLE reader LOGIN PASSWORD 'x'", "GRANT SELECT ON orders TO reader")
    assert "\nunchecked: " in await call_explain(
        f"postgresql://reader:x@127.0.0.1:{server.port}/{db.name}", FULL_SCAN_SQL
    )


async def test_index_is_proposed_on_partitioned_parent(postgres_db):
    postgres_db.run(
        "CREATE SCHEMA app",
        "CREATE TABLE app.events (id int, code int) PARTITION BY HASH (id)",
        *(
            f"CREATE TABLE app.part{n} PARTITION OF app.events FOR VALUES WITH (MODULUS 8, REMAINDER {n})"
            for n in range(8)
        ),
        f"INSERT INTO app.events SELECT n, n FROM {postgres_db.build_series_sql(40_000)}",
        "ANALYZE",
    )
    reply = await apply_proposed_index(postgres_db, "SELECT * FROM app.events WHERE code = 5")
    if not uses_oldest_servers():  # PostgreSQL 12 gives partitions no common alias.
        assert "… 5 more like it" in reply
    assert "- full scan of app.events (~40k rows)" in reply
    assert "CREATE INDEX events_code_idx ON app.events (code);" in reply
    assert "blocks writes" in reply


@pytest.mark.parametrize(
    ("clause", "definition"),
    [
        ("WHERE lower(d.name) = '5x'", "((lower(name)))"),
        ("WHERE (facts ->> 'n')::int = 5", "(((facts ->> 'n')::int))"),
        ("WHERE name LIKE '1234%'", "(name text_pattern_ops)"),
        ("WHERE body = 'x'", "USING hash (body)"),
        ("WHERE flagged", "(flagged)"),
        ("WHERE score = ANY (ARRAY[1, 2])", "(score)"),
        ("ORDER BY score DESC NULLS LAST LIMIT 5", "(score DESC NULLS LAST)"),
    ],
)
async def test_proposed_index_key_is_used_by_planner(postgres_db, clause, definition):
    postgres_db.run(
        f"""CREATE TABLE docs AS SELECT n || 'X' AS name, n AS score, n % 1000 = 0 AS flagged,
            jsonb_build_object('n', n) AS facts,
            CASE WHEN n % 500 = 0 THEN (SELECT string_agg(md5(i::text), '') FROM generate_series(n, n + 200) i)
                ELSE n::text END AS body
        FROM {postgres_db.build_series_sql(15_000)}""",
        "ANALYZE",
    )
    assert f" ON docs {definition};" in await apply_proposed_index(postgres_db, f"SELECT * FROM docs d {clause}")


async def test_unanalyzed_large_table_gets_index_proposal(postgres_db):
    postgres_db.run(f"CREATE TABLE fresh AS SELECT n, n AS m FROM {postgres_db.build_series_sql(15_000)}")
    assert "ON fresh (n);" in await call_explain(postgres_db, "SELECT * FROM fresh WHERE n = 5")


async def test_disk_sort_is_reported(postgres_db):
    postgres_db.run(f"ALTER DATABASE {postgres_db.name} SET work_mem = '64kB'")
    reply = await call_explain(
        postgres_db, "SELECT n FROM generate_series(1, 9000) n ORDER BY md5(n::text)", analyze=True
    )
    assert "- sort of ~9k rows, which spills to disk" in reply


async def test_index_only_scan_proposal_recommends_vacuum(postgres_db):
    load_large_tables(postgres_db, users=1_000, orders=30_000)
    reply = await call_explain(postgres_db, "SELECT sum(amount) FROM orders WHERE status = 'refunded'")
    assert "(status, amount)" in reply and "run VACUUM orders" in reply
    assert "VACUUM" not in await call_explain(postgres_db, FULL_SCAN_SQL)
