"""Error help and the fan-out note on a database that declares no keys."""

import pytest

from dbmcp.analysis import join_keys
from dbmcp.analysis.hints.checks.fan_out import aggregates
from support.client import serve

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

CUSTOMERS_JOIN_ORDERS = "FROM customers c JOIN orders o ON o.customer_id = c.id"


@pytest.fixture(scope="module")
def keyless_db(module_db):
    db = module_db
    db.run(
        "CREATE TABLE customers (id int, city varchar(9), credit int)",
        "CREATE TABLE products (id int, weight int, color varchar(9))",
        "CREATE TABLE orders (id int, customer_id int, product_id int, total int)",
        "CREATE TABLE comments (id int, subject_type varchar(9), subject_id int, stars int)",
    )
    db.insert("customers", [(index, f"city{index % 3}", 10 * index) for index in range(1, 21)])
    # Product 1 is stored twice, so the inferred key's target is not unique.
    db.insert("products", [(index, index, "red") for index in (1, *range(1, 41))])
    db.insert("orders", [(index, index % 20 + 1, index % 40 + 1, index) for index in range(1, 61)])
    db.insert("comments", [(index, ("Customer", "Order")[index % 2], index % 20 + 1, 3) for index in range(1, 41)])
    db.analyze()
    return db


@pytest.mark.parametrize(
    ("sql", "prefix", "expected_join"),
    [
        ("SELECT city FROM orders o", "customers has city", "JOIN customers ON customers.id = o.customer_id"),
        ("SELECT total FROM customers c", "orders has total", "JOIN orders ON orders.customer_id = c.id"),
        (
            "SELECT customers.city FROM orders o",
            "customers is not in FROM. Add it",
            "JOIN customers ON customers.id = o.customer_id",
        ),
        (
            "SELECT stars FROM customers c",
            "comments has stars",
            "JOIN comments ON comments.subject_id = c.id AND comments.subject_type = 'Customer'",
        ),
    ],
)
async def test_error_help_suggests_join_on_inferred_key(keyless_db, monkeypatch, sql, prefix, expected_join):
    monkeypatch.setattr(join_keys, "CHECK_TIMEOUT_SECONDS", 5)
    async with serve(keyless_db) as agent:
        message = await agent.call_for_error("query", sql=sql)
    assert f"{prefix} (inferred key): {expected_join}" in message.splitlines()
    assert keyless_db.fetch_rows(f"{sql} {expected_join}")


@pytest.mark.parametrize("hidden", ["orders.customer_id", "customers.id", "customers"])
async def test_error_help_suggests_no_join_on_hidden_key(keyless_db, hidden):
    async with serve(keyless_db, hide=[hidden]) as agent:
        assert "JOIN" not in await agent.call_for_error("query", sql="SELECT city FROM orders")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (f"SELECT c.id, COUNT(c.id) {CUSTOMERS_JOIN_ORDERS} GROUP BY c.id", None),
        (f"SELECT c.id, AVG(c.credit) {CUSTOMERS_JOIN_ORDERS} GROUP BY c.id", None),
        ("SELECT COUNT(c.id) FROM orders o JOIN customers c ON o.customer_id = c.id", None),
        (f"SELECT SUM(o.total) {CUSTOMERS_JOIN_ORDERS}", None),
        (f"SELECT SUM(c.credit) {CUSTOMERS_JOIN_ORDERS}", "is inflated: each customers row"),
        (f"SELECT COUNT(c.id) {CUSTOMERS_JOIN_ORDERS}", "is inflated: each customers row"),
        ("SELECT SUM(o.total) FROM orders o JOIN products p ON p.id = o.product_id", "is inflated: each orders row"),
        ("SELECT COUNT(o.id) FROM orders o JOIN products p ON p.id = o.product_id", "is inflated: each orders row"),
    ],
)
async def test_fan_out_note_follows_measured_uniqueness(keyless_db, sql, expected):
    async with serve(keyless_db) as agent:
        await agent.call("schema")
        reply = await agent.query(sql)
    assert expected in reply if expected else "note:" not in reply


async def test_unmeasured_join_to_large_key_target_is_reported_as_unchecked(keyless_db, monkeypatch):
    def time_out(context, *arguments, **keywords):
        context.skip_reasons.append("timed out")

    keyless_db.run("CREATE TABLE refunds (order_id int, amount int)", "INSERT INTO refunds VALUES (1, 5), (2, 6)")
    keyless_db.analyze()
    monkeypatch.setattr(aggregates, "HINT_FULL_SCAN_ROWS", 10)
    monkeypatch.setattr(aggregates, "measure_fan_out_factor", time_out)
    async with serve(keyless_db) as agent:
        reply = await agent.query("SELECT SUM(amount) FROM refunds r JOIN orders o ON o.id = r.order_id")
    assert reply.endswith("note: not checked for totals that a join repeats (timed out)")
