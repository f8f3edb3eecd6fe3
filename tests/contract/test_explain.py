"""`explain` reports each plan problem with an index or rewrite that fixes it, and nothing for an efficient plan."""

import re

import pytest

from support import async_wait_until, load_large_tables
from support.client import serve
from support.markers import NEEDS_EXPLAIN_ANALYZE, NEEDS_WITH

ORDER_COUNT = 40_000


@pytest.fixture(scope="module")
def shop(module_db):
    load_large_tables(module_db, users=12_000, orders=ORDER_COUNT)
    module_db.run(
        "CREATE TABLE countries (code CHAR(2), name VARCHAR(40))",
        "INSERT INTO countries VALUES ('JP', 'Japan'), ('US', 'United States')",
        "CREATE VIEW open_orders AS SELECT id, amount AS total, note FROM orders WHERE status = 'pending'",
    )
    module_db.analyze()
    return module_db


@pytest.fixture
async def agent(shop):
    async with serve(shop) as agent:
        yield agent


def extract_index_ddl(reply):
    return re.findall(r"^CREATE INDEX .*;$", reply, re.MULTILINE)


def extract_proposed_indexes(reply):
    return [ddl.split(" ON ")[1].removesuffix(";") for ddl in extract_index_ddl(reply)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        "SELECT * FROM orders WHERE id = 7",
        "SELECT * FROM orders WHERE user_id = 7 AND status = 'paid' ORDER BY created_at",
        "SELECT * FROM orders LIMIT 5",
        "SELECT * FROM orders WHERE status = 'delivered' LIMIT 5",
        "SELECT * FROM (SELECT id, note FROM orders) o LIMIT 5",
        "SELECT * FROM orders ORDER BY id DESC LIMIT 5",
        "SELECT max(id) FROM orders",
        "SELECT min(user_id) FROM orders",
        "SELECT * FROM countries WHERE lower(name) = 'japan' ORDER BY code",
        "SELECT * FROM users u JOIN orders o ON o.user_id = u.id WHERE u.id IN (1, 2, 3)",
        "SELECT u.id, (SELECT count(*) FROM orders o WHERE o.user_id = u.id) FROM users u ORDER BY u.id LIMIT 5",
    ],
)
@pytest.mark.parametrize("analyze", [False, pytest.param(True, marks=NEEDS_EXPLAIN_ANALYZE)])
@pytest.mark.requires("indexes")
async def test_efficient_plan_has_no_findings(agent, sql, analyze):
    reply = await agent.call("explain", sql=sql, analyze=analyze)
    assert reply.endswith("\nno costly step"), reply


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT * FROM orders WHERE amount = 12.34", ["orders (amount)"]),
        ("SELECT * FROM orders WHERE 2 > amount", ["orders (amount)"]),
        ("SELECT * FROM orders WHERE created_at >= '2025-12-01' AND status = 'paid'", ["orders (status, created_at)"]),
        ("SELECT * FROM orders WHERE quantity = 2 ORDER BY amount DESC LIMIT 5", ["orders (quantity, amount)"]),
        ("SELECT amount AS a, note FROM orders ORDER BY a DESC, 1 LIMIT 5", ["orders (amount)"]),
        ("SELECT * FROM orders ORDER BY quantity DESC, amount LIMIT 5", ["orders (quantity DESC, amount)"]),
        ("SELECT max(amount) FROM orders", ["orders (amount)"]),
        ("SELECT sum(amount) FROM orders WHERE status = 'refunded'", ["orders (status, amount)"]),
        ("SELECT * FROM orders WHERE amount = 1.5 OR note = 'x'", ["orders (amount)", "orders (note)"]),
        ("SELECT * FROM users u JOIN orders o ON o.note = u.name WHERE u.id = 5", ["orders (note)"]),
        ("SELECT * FROM orders a JOIN orders b ON b.note = a.note WHERE a.id = 8", ["orders (note)"]),
        ("SELECT * FROM users u JOIN orders o USING (created_at) WHERE u.id < 5", ["orders (created_at)"]),
        ("SELECT * FROM users u LEFT JOIN orders o ON o.user_id = u.id WHERE u.email = 'x'", ["users (email)"]),
        ("SELECT (SELECT count(*) FROM orders o WHERE o.note = u.name) FROM users u WHERE id < 9", ["orders (note)"]),
        pytest.param(
            "WITH o AS (SELECT amount AS a, note FROM orders) SELECT * FROM o WHERE a = 5",
            ["orders (amount)"],
            marks=NEEDS_WITH,
        ),
        ("SELECT * FROM open_orders WHERE total < 3", ["orders (status, amount)"]),
        (
            "SELECT id FROM orders WHERE amount = 1 UNION ALL SELECT id FROM orders WHERE amount = 2",
            ["orders (amount)"],
        ),
    ],
)
@pytest.mark.requires("indexes")
async def test_full_scan_gets_index_proposal(agent, sql, expected):
    reply = await agent.call("explain", sql=sql)
    assert "- full scan of " in reply, reply
    assert extract_proposed_indexes(reply) == expected, reply


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM orders WHERE status = 'delivered'",
        # Matches none of the first rows and most of the others.
        "SELECT * FROM orders WHERE created_at > '2024-06-01'",
        "SELECT * FROM orders WHERE amount <> 5",
        "SELECT * FROM orders WHERE note NOT LIKE 'Leave%'",
        "SELECT * FROM orders ORDER BY amount",
        "SELECT * FROM orders WHERE note LIKE '%nowhere%' ORDER BY amount LIMIT 5",
        "SELECT * FROM orders o LEFT JOIN countries c ON c.name = o.note AND o.amount = 5",
        "SELECT * FROM (SELECT * FROM orders LIMIT 30000) o WHERE amount = 5",
        "SELECT status, sum(amount) FROM orders GROUP BY status",
    ],
)
@pytest.mark.requires("indexes")
async def test_no_index_is_proposed_where_none_would_help(agent, sql):
    reply = await agent.call("explain", sql=sql)
    assert "scan of " in reply, reply
    assert not extract_index_ddl(reply), reply


async def test_large_sort_is_reported(agent):
    assert re.search(r"- sort of ~\d\dk rows", await agent.call("explain", sql="SELECT * FROM orders ORDER BY note"))


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_large_temporary_table_is_reported(agent):
    reply = await agent.call("explain", sql="SELECT note, count(*) FROM orders GROUP BY note")
    assert re.search(r"- temporary table over ~\d\dk rows", reply), reply


@pytest.mark.requires("indexes")
async def test_sargable_rewrite_returns_same_rows(agent, shop):
    month_condition = shop.select_for_engine(
        sqlite="strftime('%Y-%m', o.created_at) = '2024-12'",
        postgres="date_trunc('month', o.created_at) = '2024-12-01'",
        mysql="date_format(o.created_at, '%Y-%m') = '2024-12'",
    )
    cast_condition = shop.select_for_engine(mysql="CAST(o.id AS char) = '77'", default="CAST(o.id AS text) = '77'")
    for condition in ("date( o.created_at )='2024-02-29'", "o.user_id + 1 = 8", month_condition, cast_condition):
        reply = await agent.call("explain", sql=f"SELECT id FROM orders o WHERE {condition}")
        rewrite = re.search(rf"- {re.escape(condition)} defeats an index on \w+: write (.*)", reply)
        assert rewrite, reply
        original_rows, rewritten_rows = (
            shop.fetch_rows(f"SELECT id FROM orders o WHERE {predicate} ORDER BY id")
            for predicate in (condition, rewrite[1])
        )
        assert original_rows == rewritten_rows != []


@pytest.mark.requires("indexes")
async def test_index_is_not_proposed_if_rewrite_can_use_existing_index(agent):
    reply = await agent.call("explain", sql="SELECT * FROM orders WHERE user_id + 1 = 8")
    assert "write user_id = 8 - 1" in reply
    assert not extract_index_ddl(reply)


@pytest.mark.requires("indexes")
async def test_leading_wildcard_is_reported(agent):
    reply = await agent.call("explain", sql="SELECT * FROM orders WHERE note LIKE '%door 12'")
    assert "note LIKE '%door 12' defeats an index on note" in reply
    assert not extract_index_ddl(reply)


@pytest.mark.requires("indexes")
async def test_index_proposal_states_whether_it_was_checked(agent, shop):
    reply = await agent.call("explain", sql="SELECT * FROM orders WHERE amount = 12.34")
    assert (
        shop.select_for_engine(
            sqlite="\nchecked with a copy of the schema: scan orders -> search", default="\nunchecked: "
        )
        in reply
    )


@pytest.mark.requires("indexes")
async def test_proposed_ddl_runs_and_removes_full_scan(db):
    quote = db.select_for_engine(mysql="`{}`", default='"{}"').format
    table, group, title = quote("Order Lines " + "x" * 50), quote("group"), quote("Tïtle")
    db.run(
        f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {group} INTEGER, {title} TEXT, other INTEGER)",
        f"INSERT INTO {table} SELECT n, n % 5000, n, n FROM {db.build_series_sql(20_000)}",
    )
    db.analyze()
    async with serve(db) as agent:
        # The index names are truncated to the same prefix, so each needs a numeric suffix.
        for condition in (f"{group} = 7", f"{title} = '71'", "other < 9"):
            sql = f"SELECT * FROM {table} WHERE {condition}"
            (ddl,) = extract_index_ddl(await agent.call("explain", sql=sql))
            db.run(ddl)
            assert (await agent.call("explain", sql=sql)).endswith("no costly step")


@NEEDS_EXPLAIN_ANALYZE
async def test_analyze_reports_execution_time(agent, shop):
    reply = await agent.call("explain", sql="SELECT * FROM orders", analyze=True)
    assert re.search(
        r"\nran in [\d.]+ ms" + shop.select_for_engine(mariadb="\n", default=f", {ORDER_COUNT} rows\n"), reply
    ), reply


@pytest.mark.engines("postgres", "mysql", "mariadb")
@NEEDS_EXPLAIN_ANALYZE
async def test_inaccurate_row_estimate_is_reported(agent):
    reply = await agent.call("explain", sql="SELECT * FROM orders WHERE quantity * 0 = 0 AND id * 0 = 0", analyze=True)
    second_reply = await agent.call("explain", sql="SELECT * FROM orders WHERE quantity * id = -1", analyze=True)
    # PostgreSQL underestimates the first query, and the other engines overestimate the second.
    assert re.search(r"- estimate far off on orders: expected \S+ rows, got (40k|0);", reply + second_reply), (
        reply + second_reply
    )


@NEEDS_EXPLAIN_ANALYZE
async def test_explain_prefix_is_stripped(agent, shop):
    sql = "SELECT * FROM orders WHERE date(created_at) = date('2025-01-01')"
    prefix = shop.select_for_engine(
        sqlite="EXPLAIN QUERY PLAN",
        postgres="explain (analyze false)",
        mysql="EXPLAIN FORMAT=JSON",
        trino="EXPLAIN (TYPE IO)",
    )
    assert await agent.call("explain", sql=f" /* why? */ {prefix}\n{sql};") == await agent.call("explain", sql=sql)
    assert "\nran in " in await agent.call("explain", sql=f"EXPLAIN ANALYZE {sql}")


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM countries WHERE code = 'JP'",
        "EXPLAIN ANALYZE DELETE FROM countries WHERE code = 'JP'",
        "WITH gone AS (DELETE FROM countries RETURNING 1) SELECT * FROM gone",
        "SELECT 1; DELETE FROM countries WHERE code = 'JP'",
        "SELECT 1; SELECT 2",
        "DROP TABLE countries",
    ],
)
async def test_writes_and_multiple_statements_are_refused(agent, shop, sql):
    assert (await agent.call_for_error("explain", sql=sql, analyze=True)).startswith("Refused:")
    assert shop.fetch_rows("SELECT count(*) FROM countries") == [(2,)]


async def test_statement_without_plan_suggests_query_tool(agent, shop):
    sql = shop.select_for_engine(
        sqlite="PRAGMA table_info(orders)", postgres="SHOW timezone", duckdb="SHOW TABLES", default="DESCRIBE orders"
    )
    assert "query tool" in await agent.call_for_error("explain", sql=sql)


async def test_unbound_parameter_error_asks_for_value(agent, shop):
    sql = f"SELECT * FROM orders WHERE amount = {shop.select_for_engine(postgres='$1', default='?')}"
    assert "put a typical one in place of each parameter" in await agent.call_for_error("explain", sql=sql)


async def test_unknown_column_gets_error_help(agent):
    assert "amount" in await agent.call_for_error("explain", sql="SELECT amuont FROM orders")


@NEEDS_EXPLAIN_ANALYZE
async def test_analyze_timeout_stops_query_and_returns_estimated_plan(shop):
    sql = f"SELECT count(*) AS {shop.name} FROM orders a, orders b WHERE a.amount + b.quantity < b.amount - a.id"
    async with serve(shop, timeout=shop.select_for_engine(trino=20, default=3)) as agent:
        reply = await agent.call("explain", sql=sql, analyze=True)
        await async_wait_until(lambda: not shop.count_running_statements(f"AS {shop.name}"))
    assert "timed out" in reply
    assert "full scan of orders" in reply


@pytest.mark.requires("indexes")
async def test_long_plan_is_truncated_and_keeps_index_proposal(shop):
    sql = " UNION ALL ".join(f"SELECT id FROM orders AS branch{n}x WHERE amount = {n}" for n in range(40))
    async with serve(shop, max_bytes=1000) as agent:
        reply = await agent.call("explain", sql=sql)
    assert len(reply.encode()) <= 1000
    assert "more steps" in reply
    assert extract_proposed_indexes(reply) == ["orders (amount)"]


@pytest.mark.requires("indexes")
async def test_hidden_column_is_omitted_from_plan(db):
    db.run(
        "CREATE TABLE people (id INTEGER PRIMARY KEY, team INTEGER, salary INTEGER, floor INTEGER)",
        f"INSERT INTO people SELECT n, n % 1000, n, n FROM {db.build_series_sql(12_000)}",
        "CREATE INDEX people_team_salary ON people (team, salary)",
    )
    db.analyze()
    async with serve(db, hide=["people.salary"]) as agent:
        assert "salary" not in await agent.call("explain", sql="SELECT id FROM people WHERE team = 5")
        assert extract_proposed_indexes(await agent.call("explain", sql="SELECT id FROM people WHERE floor = 5")) == [
            "people (floor)"
        ]
        assert (await agent.call_for_error("explain", sql="SELECT id FROM people WHERE salary > 5")).startswith(
            "Refused:"
        )


@pytest.mark.requires("indexes")
async def test_comparison_with_random_value_is_reported_without_index_proposal(agent, shop):
    random_sql = shop.select_for_engine(
        sqlite="abs(random()) % 1000", postgres="random() * 1000", default="rand() * 1000"
    )
    reply = await agent.call("explain", sql=f"SELECT * FROM orders WHERE amount = {random_sql}")
    assert "drawn anew for each row" in reply and not extract_index_ddl(reply), reply


@pytest.mark.requires("indexes")
async def test_like_on_timestamp_is_reported_as_non_sargable(agent, shop):
    column = shop.select_for_engine(postgres="created_at::text", default="created_at")
    reply = await agent.call("explain", sql=f"SELECT * FROM orders WHERE {column} LIKE '2025-06-15%'")
    assert reply.endswith("defeats an index on created_at: compare the column with a range of dates"), reply


@pytest.mark.engines("mysql", "mariadb")
@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no invisible indexes")
async def test_invisible_index_is_reported_with_ddl_that_restores_it(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, m int)",
        f"INSERT INTO t SELECT n, n, n FROM {db.build_series_sql(20_000)}",
        f"CREATE INDEX by_n ON t (n) {db.select_for_engine(mysql='INVISIBLE', mariadb='IGNORED')}",
    )
    db.analyze()
    async with serve(db) as agent:
        reply = await agent.call("explain", sql="SELECT * FROM t WHERE n = 7")
        assert "collations" not in reply and not extract_index_ddl(reply)
        db.run(re.search(r"by_n fits but is (?:INVISIBLE|IGNORED): (.*)", reply)[1])
        assert (await agent.call("explain", sql="SELECT * FROM t WHERE n = 7")).endswith("no costly step")


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
async def test_rewrites_preserve_rows_with_outlier_values(db):
    timestamp = db.select_for_engine(postgres="timestamp", default="datetime")
    db.run(
        f"CREATE TABLE t (id int PRIMARY KEY, n int, price decimal(9, 2), code varchar(9), at {timestamp})",
        f"INSERT INTO t SELECT n, n, n / 10.0, n, '2024-01-01 10:00:00' FROM {db.build_series_sql(40_000)}",
        # Each UPDATE changes one row, which a sample is likely to miss.
        "UPDATE t SET code = '0555', at = '2020-05-05 23:30:00' WHERE id = 31234",
        "UPDATE t SET code = 'word', n = 16777217 WHERE id = 31235",
        *db.select_for_engine(sqlite=["UPDATE t SET at = '2020-05-06 01:00:00+02:00' WHERE id = 31236"], default=[]),
        *(f"CREATE INDEX by_{name} ON t ({name})" for name in ("n", "price", "code", "at")),
    )
    db.analyze()
    conditions = ["n - 2 >= 39000", "5 > n + 1", "price + 0.1 = 0.3", "date(at) <= '2020-05-05'"]
    conditions += db.select_for_engine(
        sqlite=["strftime('%Y', at) = 2020", "CAST(at AS date) = '2020-05-05'"],
        postgres=["CAST(n AS char) = '77'", "n::real = 16777216", "n = 7.0", "extract(year FROM at) < 2021"],
        mysql=["code = 555", "code = 0", "code = 7.0", "lower(code) = 'WORD'", "year(at) BETWEEN 2019 AND 2020"],
    )
    rewrite_count = 0
    async with serve(db) as agent:
        for condition in conditions:
            reply = await agent.call("explain", sql=f"SELECT * FROM t WHERE {condition}")
            if rewrite := re.search(r"defeats an index on \w+: write ([^(\n]*)$", reply, re.MULTILINE):
                original_rows, rewritten_rows = (
                    db.fetch_rows(f"SELECT id FROM t WHERE {predicate} ORDER BY id")
                    for predicate in (condition, rewrite[1])
                )
                assert original_rows == rewritten_rows, reply
                rewrite_count += 1
    assert rewrite_count >= 2
