"""A query that violates a rule of the notes gets a note with the fix, and one that obeys it gets none."""

import pytest

from support.client import serve
from support.markers import ONLY_SQLITE

NOTES = """\
## orders
- filter: `kind <> 'test' AND deleted_at IS NULL`

## orders.buyer_id
- joins: `users.id`

## users
- filter: `NOT is_staff`

## payments.amount
- per: `currency`

## balances.balance
- per: `day`

## orders_old
- instead: `orders`
"""
OBEYED = "kind <> 'test' AND deleted_at IS NULL"
QUOTED_FILTER = f"the notes on orders say `filter: {OBEYED}`"


@pytest.fixture(scope="module")
def shop_db(module_db):
    primary_key = module_db.select_for_engine(trino="", default="PRIMARY KEY")
    module_db.run(
        f"CREATE TABLE orders (id int {primary_key}, buyer_id int, clerk_id int, kind varchar(9), total int, "
        "deleted_at date)",
        "CREATE TABLE orders_old (id int)",
        "CREATE VIEW purchases AS SELECT buyer_id AS buyer FROM orders",
        "CREATE TABLE users (id int, legacy_id int, is_staff boolean)",
        "CREATE TABLE customers (id int)",
        "CREATE TABLE reviews (id int, user_id int)",
        "CREATE TABLE payments (id int, currency varchar(3), amount int)",
        "CREATE TABLE rates (currency varchar(3), factor int)",
        "CREATE TABLE balances (account int, day date, balance int)",
        "CREATE VIEW live_orders AS SELECT total FROM orders WHERE kind NOT IN ('test', 'x') AND deleted_at IS NULL",
        "CREATE VIEW all_orders AS SELECT total, kind AS category, deleted_at FROM orders",
        "CREATE VIEW totals AS SELECT total FROM orders",
        "CREATE VIEW buyers AS SELECT id FROM users WHERE is_staff = FALSE",
        "INSERT INTO orders VALUES (1, 1, 1, 'web', 10, NULL), (2, 1, 1, 'test', 5, NULL)",
    )
    return module_db


@pytest.fixture
def notes_path(tmp_path):
    path = tmp_path / "notes.md"
    path.write_text(NOTES, encoding="utf-8")
    return path


def list_rule_notes(reply):
    assert "not checked for the rules" not in reply, reply
    return [line for line in reply.splitlines() if "the notes on" in line]


async def assert_fixes(db, notes_path, fixes_by_sql):
    """Assert that each query has one rule note that ends with its fix, or none if the fix is None."""
    async with serve(db, notes=notes_path) as agent:
        notes_by_sql = {sql: list_rule_notes(await agent.query(sql)) for sql in fixes_by_sql}
    mismatches = {
        sql: notes
        for sql, notes in notes_by_sql.items()
        if [note.endswith(fixes_by_sql[sql] or "\n") for note in notes] != [True] * bool(fixes_by_sql[sql])
    }
    assert not mismatches, "\n".join(map(str, mismatches.items()))


async def test_each_rule_is_checked_on_every_engine_and_through_views(shop_db, notes_path):
    await assert_fixes(
        shop_db,
        notes_path,
        {
            "SELECT sum(total) FROM orders": f"{QUOTED_FILTER}, and this query omits it. Add it to WHERE",
            f"SELECT sum(total) FROM orders WHERE {OBEYED}": None,
            "SELECT sum(total) FROM live_orders": None,
            "SELECT count(*) FROM buyers": None,
            "SELECT sum(total) FROM all_orders WHERE category = 'web' AND deleted_at IS NULL": None,
            "SELECT sum(total) FROM all_orders a WHERE deleted_at IS NULL": "Add to WHERE: a.category <> 'test'",
            "SELECT sum(total) FROM totals": "does not apply it. Query the table itself, with that filter",
            "SELECT sum(p.amount) FROM payments p": "GROUP BY p.currency, or filter to one currency",
            "SELECT count(*) FROM orders_old o": "say `instead: orders`. Use orders o in its place",
            f"SELECT 1 FROM orders o JOIN customers c ON c.id = o.buyer_id WHERE {OBEYED}": "o.buyer_id = users.id",
        },
    )


@ONLY_SQLITE
async def test_obeyed_or_deliberately_ignored_filter_gets_no_note(shop_db, notes_path):
    statements = [
        f"SELECT 1 FROM customers c LEFT JOIN orders o ON o.id = c.id AND {OBEYED}",
        f"SELECT 1 FROM orders o, customers c WHERE c.id = o.id AND {OBEYED}",
        f"WITH o AS (SELECT * FROM orders WHERE {OBEYED}) SELECT sum(total) FROM o",
        f"WITH o AS (SELECT * FROM orders) SELECT sum(total) FROM o WHERE {OBEYED}",
        "WITH o (k, t) AS (SELECT kind, total FROM orders WHERE deleted_at IS NULL) SELECT t FROM o WHERE k = 'web'",
        f"SELECT count(*) FROM (SELECT * FROM orders UNION ALL SELECT * FROM orders) u WHERE {OBEYED}",
        "SELECT count(*) FROM orders WHERE deleted_at IS NULL GROUP BY kind HAVING kind != 'test'",
        f"SELECT count(*) FILTER (WHERE {OBEYED}) FROM orders",
        f"SELECT sum(CASE WHEN {OBEYED} THEN total ELSE 0 END), sum({OBEYED}) FROM orders",
        "SELECT sum(CASE kind WHEN 'test' THEN 0 ELSE total END) FROM orders WHERE deleted_at IS NULL",
        "SELECT count(*) FROM orders WHERE kind = 'test'",
        "SELECT count(*) FROM orders WHERE deleted_at IS NOT NULL",
        f"SELECT count(*) FROM orders WHERE NOT ({OBEYED})",
        "SELECT count(*) FROM orders WHERE kind LIKE '%test%'",
        'SELECT count(*) FROM orders WHERE kind <> "test" AND deleted_at IS NULL',
        f"SELECT count(*) FROM orders WHERE id IN (SELECT id FROM orders WHERE {OBEYED})",
        f"WITH v AS (SELECT id FROM orders WHERE {OBEYED}) SELECT count(*) FROM orders JOIN v USING (id)",
        "SELECT 1 FROM orders o WHERE deleted_at IS NULL "
        "AND NOT EXISTS (SELECT 1 FROM orders t WHERE t.id = o.id AND t.kind = 'test')",
        "SELECT count(*) FROM orders WHERE kind IN ('web', 'test') AND deleted_at IS NULL",
        "SELECT count(*), sum(is_staff) FROM users",
        "SELECT count(*), count(deleted_at) FROM orders",
        "SELECT count(*), sum(kind = 'test') FROM orders",
        "SELECT DISTINCT kind FROM orders WHERE deleted_at IS NULL",
        "SELECT kind, count(*) FROM orders WHERE deleted_at IS NULL GROUP BY 1",
        "SELECT id, kind, deleted_at FROM orders",
        "SELECT * FROM (SELECT kind, deleted_at IS NULL, count(*) FROM orders GROUP BY 1, 2) q",
        "WITH orders AS (SELECT 1 AS id) SELECT * FROM orders",
        "WITH unused AS (SELECT * FROM orders) SELECT 1",
    ]
    await assert_fixes(shop_db, notes_path, dict.fromkeys(statements))


@ONLY_SQLITE
async def test_filter_note_names_the_missing_part_with_the_alias(shop_db, notes_path):
    qualified = "b.kind <> 'test' AND b.deleted_at IS NULL"
    obeying_a = "a.kind <> 'test' AND a.deleted_at IS NULL"
    await assert_fixes(
        shop_db,
        notes_path,
        {
            "SELECT * FROM orders": "Add it to WHERE",
            "SELECT total FROM orders o WHERE kind = 'web'": "omits part of it. Add to WHERE: o.deleted_at IS NULL",
            "SELECT kind, sum(total) FROM orders GROUP BY kind": "WHERE: deleted_at IS NULL",
            f"SELECT total FROM orders WHERE {OBEYED} OR total > 5": "Add it to WHERE",
            f"SELECT 1 FROM orders a JOIN orders b ON a.id < b.id WHERE {obeying_a}": f"WHERE: {qualified}",
            "SELECT 1 FROM customers c LEFT JOIN orders b ON b.id = c.id": f"ON: {qualified}",
            f"SELECT 1 FROM orders b LEFT JOIN customers c ON b.id = c.id AND {OBEYED}": f"WHERE: {qualified}",
            "WITH o AS (SELECT kind, deleted_at, total FROM orders) SELECT sum(total) FROM o": "WHERE in o",
            f"WITH o AS (SELECT * FROM orders) SELECT 1 FROM o a, o b WHERE {obeying_a}": "WHERE in o",
            f"SELECT id FROM orders WHERE {OBEYED} UNION SELECT id FROM orders": "WHERE in SELECT 2",
            "SELECT 1 FROM customers WHERE id IN (SELECT id FROM orders)": "WHERE in the subquery",
            f"SELECT sum(total), count(*) FILTER (WHERE {OBEYED}) FROM orders": "Add it to WHERE",
            f"SELECT 1 FROM orders WHERE buyer_id IN (SELECT buyer_id FROM orders WHERE {OBEYED})": "Add it to WHERE",
            "SELECT count(*) FROM users u": "WHERE: NOT u.is_staff",
        },
    )


@ONLY_SQLITE
async def test_sum_across_per_column(shop_db, notes_path):
    fix = "or filter to one currency"
    await assert_fixes(
        shop_db,
        notes_path,
        {
            "SELECT sum(amount) / 100.0 FROM payments WHERE currency IN ('EUR', 'USD')": fix,
            "SELECT sum(amount) FROM payments WHERE currency = 'EUR' OR id = 1": fix,
            "SELECT sum(balance) FROM balances WHERE day BETWEEN '2024-01-01' AND '2024-01-02'": "one day",
            "SELECT sum(amount) OVER () FROM payments": f"PARTITION BY currency, {fix}",
            "SELECT sum(s) FROM (SELECT currency AS c, sum(amount) AS s FROM payments GROUP BY 1) q": f"q.c, {fix}",
            "SELECT sum(amount) FROM payments p JOIN rates r ON r.currency = p.currency": fix,
            "SELECT sum(balance) FROM balances GROUP BY strftime('%Y-%m', day)": "or filter to one day",
            "SELECT sum(balance) FROM balances WHERE strftime('%Y-%m', day) = '2024-01'": "or filter to one day",
            "SELECT sum(CASE WHEN day >= '2024-01-01' THEN balance END) FROM balances": "or filter to one day",
            "SELECT sum(amount) FILTER (WHERE currency IN ('EUR', 'USD')) FROM payments": fix,
            "SELECT sum(amount * c.id) FROM payments, customers c WHERE currency <> 'EUR'": fix,
            "SELECT sum(amount) FROM (SELECT amount FROM payments) q": f"currency (which q must select), {fix}",
            "SELECT sum(a) FROM (SELECT avg(balance) AS a FROM balances GROUP BY account) q": None,
            "SELECT sum(amount) FROM payments WHERE currency LIKE 'EUR'": None,
            "SELECT sum(amount) FROM payments WHERE currency = 'EUR' AND id = 1 OR currency = 'EUR' AND id = 2": None,
            "SELECT sum(balance) FROM balances GROUP BY strftime('%Y-%m-%d', day)": None,
            "SELECT sum(balance) FROM balances WHERE day >= '2024-01-31' AND day < '2024-02-01'": None,
            "SELECT sum(balance) / count(DISTINCT day) FROM balances": None,
            "SELECT currency, sum(amount) FROM payments GROUP BY 1": None,
            "SELECT sum(amount) FROM payments GROUP BY upper(currency)": None,
            "SELECT sum(amount) FROM payments WHERE 'EUR' = currency": None,
            "SELECT sum(amount) FROM (SELECT amount FROM payments WHERE currency IN ('EUR')) q": None,
            "SELECT sum(amount) FILTER (WHERE currency = 'EUR') FROM payments": None,
            "SELECT sum(CASE currency WHEN 'EUR' THEN amount * 2 ELSE amount END) FROM payments": None,
            "SELECT sum(amount * factor) FROM payments JOIN rates USING (currency)": None,
            "SELECT sum(amount) OVER (PARTITION BY currency) FROM payments": None,
            "SELECT sum(amount > 5), max(amount), sum(id) FROM payments": None,
            "SELECT sum(balance) FROM balances WHERE day = (SELECT max(day) FROM balances)": None,
            "SELECT sum(balance) FROM balances b JOIN (SELECT account, max(day) AS d FROM balances GROUP BY 1) m "
            "ON m.account = b.account AND m.d = b.day": None,
            "SELECT sum(balance) FROM (SELECT balance, row_number() OVER (PARTITION BY account ORDER BY day DESC) "
            "AS n FROM balances) q WHERE n = 1": None,
        },
    )


@ONLY_SQLITE
async def test_join_against_rule(shop_db, tmp_path):
    notes_path = tmp_path / "notes.md"
    notes_path.write_text("## orders.buyer_id\n- joins: users.id")
    fix = "Join on o.buyer_id = u.id"
    await assert_fixes(
        shop_db,
        notes_path,
        {
            "SELECT 1 FROM orders o JOIN users u ON o.buyer_id = u.legacy_id": fix,
            "SELECT 1 FROM users u, orders o WHERE u.id = o.id": fix,
            "SELECT 1 FROM users u, orders o WHERE u.id = o.clerk_id": None,
            "SELECT 1 FROM orders o JOIN users u ON CAST(o.buyer_id AS text) = u.legacy_id": fix,
            "SELECT 1 FROM users u WHERE EXISTS (SELECT 1 FROM orders o WHERE o.buyer_id = u.legacy_id)": fix,
            "SELECT 1 FROM customers WHERE id IN (SELECT buyer_id FROM orders)": "orders.buyer_id = users.id",
            "SELECT 1 FROM users WHERE id IN (SELECT buyer_id FROM orders)": None,
            "SELECT 1 FROM purchases p JOIN customers c ON c.id = p.buyer": "Join users on p.buyer = users.id",
            "SELECT 1 FROM orders o JOIN users u USING (id)": fix,
            "SELECT 1 FROM (SELECT id, buyer_id AS b FROM orders) o JOIN users u ON u.id = o.id": "on o.b = u.id",
            "SELECT 1 FROM users u JOIN orders o ON u.id = o.buyer_id AND u.legacy_id = o.id": None,
            "SELECT 1 FROM orders a JOIN orders b USING (buyer_id)": None,
            "SELECT 1 FROM orders o JOIN reviews r ON r.user_id = o.buyer_id": None,
            "SELECT 1 FROM orders o JOIN buyers b ON b.id = o.buyer_id": None,
            "SELECT 1 FROM orders o JOIN users u ON u.id = o.buyer_id JOIN users c ON c.id = o.clerk_id": None,
        },
    )


@ONLY_SQLITE
async def test_rules_apply_to_export_trend_and_dry_run(shop_db, notes_path, tmp_path):
    async with serve(shop_db, notes=notes_path, export_dir=tmp_path, allow_writes=True) as agent:
        assert QUOTED_FILTER in await agent.call("export", sql="SELECT total FROM orders", file="a.csv")
        assert QUOTED_FILTER in await agent.call("trend", table="orders", time_column="deleted_at")
        assert "SUM(balance) adds across it in any total" in await agent.call(
            "trend", table="balances", value="sum(balance)"
        )
        assert QUOTED_FILTER in await agent.call("execute", sql="DELETE FROM orders WHERE total > 1", dry_run=True)


@ONLY_SQLITE
async def test_stale_or_hidden_rule_fails_no_query(shop_db, notes_path):
    async with serve(shop_db, notes=notes_path, hide=["orders.kind"]) as agent:
        assert await agent.query("SELECT count(*) AS n FROM orders") == "n\n2\n\n1 row"
    async with serve(shop_db, notes=notes_path) as agent:
        for condition, reason in (("gone = 1", "orders has no column gone"), ("1) OR (1", "one SQL expression")):
            notes_path.write_text(f"## orders\n- filter: `{condition}`")
            reply = await agent.query("SELECT count(*) AS n FROM orders")
            assert reply.startswith("n\n2\n") and "stale filter rule at notes.md:2" in reply and reason in reply
