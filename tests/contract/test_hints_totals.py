"""Notes on a total that includes soft-deleted rows, several currencies, or repeated rows or entities."""

import pytest

from support.client import serve
from support.hint_notes import assert_notes
from support.markers import NEEDS_WITH

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

USERS_JOIN_ORDERS = "FROM users u JOIN orders o ON o.user_id = u.id"


@pytest.fixture(scope="module")
def tables(module_db):
    db = module_db
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, city varchar(9), deleted_at date)",
        "CREATE TABLE posts (id int PRIMARY KEY, views int, is_deleted boolean NOT NULL)",
        "CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL, region varchar(9), total int, total_usd int, "
        "quantity int, fx_rate int, currency char(3), day date, FOREIGN KEY (user_id) REFERENCES users (id))",
        "CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL, price int, "
        "FOREIGN KEY (order_id) REFERENCES orders (id))",
        "CREATE TABLE invoices (id int PRIMARY KEY, deleted_at date)",
        "CREATE TABLE payments (payment_id int, amount int)",
        "CREATE TABLE shops (shop_id int, version int, PRIMARY KEY (shop_id, version))",
        "CREATE TABLE user_roles (user_id int, role_id int)",
        "CREATE TABLE clicks (user_id int, day date, cost int)",
        "CREATE TABLE visits (user_id int, day date, cost int)",
    )
    db.insert("users", [(1, "Alby", None), (2, "Alby", None), (3, "Bray", "2025-01-01"), (4, "Bray", None)])
    db.insert("posts", [(1, 5, False), (2, 6, True)])
    orders = [(1, 1, "west", "USD"), (2, 1, "west", "USD"), (3, 2, "east", "JPY")]
    db.insert("orders", [(*order[:3], 10, 10, 1, 1, order[3], "2025-01-01") for order in orders])
    db.insert("items", [(1, 1, 5), (2, 3, 900)])
    db.insert("invoices", [(1, None), (3, "2025-01-01")])
    db.insert("payments", [(1, 5), (2, 6), (3, 7), (3, 7)])
    db.insert("shops", [(1, 1), (1, 2), (2, 1)])
    db.insert("user_roles", [(1, 1), (2, 1), (2, 2)])
    clicks = [(user_id, "2025-01-01", 1) for user_id in range(6)]
    db.insert("clicks", clicks * 2)
    db.insert("visits", clicks + clicks[:1])
    db.analyze()
    return db


async def test_soft_deleted_rows_are_noted_unless_query_mentions_the_column(tables):
    await assert_notes(
        tables,
        {
            "SELECT COUNT(*) FROM users": "soft-deleted users rows: 1 of its 4 rows. Filter on deleted_at IS NULL.",
            "SELECT SUM(views) FROM posts p": "1 of its 2 rows. Filter on is_deleted = ",
            "SELECT COUNT(*) FROM (SELECT city FROM users) u WHERE city = 'Bray'": "1 of its 2 rows",
            "SELECT COUNT(*) FROM (SELECT city FROM users) u WHERE city = 'Alby'": None,
            "SELECT COUNT(*) FROM (SELECT * FROM users) u WHERE deleted_at IS NOT NULL": None,
            "SELECT is_deleted, SUM(views) FROM posts GROUP BY 1": None,
            "SELECT SUM(price) FROM items i JOIN invoices v ON v.id = i.order_id": "Filter on v.deleted_at IS NULL",
            "SELECT id FROM users": None,
        },
    )


async def test_currencies_are_noted_only_if_a_group_mixes_them(tables):
    await assert_notes(
        tables,
        {
            "SELECT SUM(total) FROM orders": "mixes amounts in 2 currencies. Group by currency, or filter on it.",
            "SELECT quantity, AVG(total) FROM orders GROUP BY 1": "up to 2 currencies, in 1 of 1 groups",
            "SELECT SUM(price) FROM items i JOIN orders o ON o.id = i.order_id": "Group by o.currency",
            "SELECT SUM(total) FROM orders WHERE currency IN ('USD', 'JPY')": "2 currencies",
            "SELECT SUM(total) FROM orders WHERE currency <> 'JPY'": None,
            "SELECT SUM(CASE currency WHEN 'JPY' THEN total * 0.01 ELSE total END) FROM orders": None,
            "SELECT region, SUM(total) FROM orders GROUP BY region": None,
            "SELECT currency, SUM(total) FROM orders GROUP BY currency": None,
            "SELECT SUM(total) FROM orders WHERE id < 3": None,
            "SELECT SUM(quantity), SUM(total_usd), SUM(total * fx_rate) FROM orders": None,
        },
    )


async def test_count_of_repeated_entities_is_noted(tables):
    await assert_notes(
        tables,
        {
            "SELECT COUNT(user_id) FROM orders": (
                "counts 3 rows, which have only 2 distinct user_id values. "
                "To count each once, use COUNT(DISTINCT user_id)."
            ),
            "SELECT day, COUNT(*) AS active_users FROM orders GROUP BY day": "COUNT(DISTINCT user_id)",
            f"SELECT COUNT(*) {USERS_JOIN_ORDERS} WHERE total > 5": "COUNT(DISTINCT u.id)",
            f"SELECT COUNT(*) AS order_count {USERS_JOIN_ORDERS} WHERE total > 5": None,
            f"SELECT COUNT(*) {USERS_JOIN_ORDERS} WHERE city = 'Alby'": None,
            "SELECT COUNT(*) FROM shops": "COUNT(DISTINCT shop_id)",
            "SELECT COUNT(*) FROM shops WHERE version = 1": None,
            "SELECT COUNT(*) FROM user_roles": None,
            "SELECT COUNT(user_id) FROM orders WHERE region = 'west'": None,
            "SELECT COUNT(user_id), COUNT(DISTINCT user_id) FROM orders": None,
        },
    )


async def test_rows_that_are_stored_twice_are_noted(tables):
    await assert_notes(
        tables,
        {
            "SELECT SUM(amount) FROM payments": "1 of 4 payments rows are exact copies of another",
            "SELECT COUNT(*) FROM clicks": "6 of 12 clicks rows",
            "SELECT SUM(amount) FROM payments WHERE amount < 7": None,
            "SELECT SUM(amount) FROM (SELECT DISTINCT * FROM payments) p": None,
            "SELECT payment_id, COUNT(*) FROM payments GROUP BY payment_id": None,
            "SELECT SUM(cost) FROM visits": None,
        },
    )


@NEEDS_WITH
async def test_totals_are_checked_through_ctes(tables):
    await assert_notes(
        tables,
        {
            "WITH o (t) AS (SELECT total FROM orders) SELECT SUM(t) FROM o": "2 currencies",
            "WITH o AS (SELECT region, total FROM orders) SELECT SUM(total) FROM o GROUP BY region": None,
            "SELECT SUM(total) OVER (PARTITION BY region) FROM orders": None,
        },
    )


async def test_hidden_columns_get_no_note(tables):
    queries = ["SELECT COUNT(*) FROM users", "SELECT SUM(total) FROM orders"]
    await assert_notes(tables, dict.fromkeys(queries), hide=["users.deleted_at", "orders.currency"])


async def test_rows_that_differ_in_a_hidden_column_are_not_called_copies(tables):
    expected_by_sql = {"SELECT COUNT(*) FROM shops": "1 of 3 shops rows equal another in all visible columns"}
    await assert_notes(tables, expected_by_sql, hide=["shops.version"])


async def test_trend_notes_currencies_unless_it_splits_by_them(tables):
    async with serve(tables) as agent:
        arguments = {"table": "orders", "value": "sum(total)"}
        assert "mixes amounts in 2 currencies" in await agent.call("trend", **arguments)
        assert "mixes" not in await agent.call("trend", **arguments, by="currency")
