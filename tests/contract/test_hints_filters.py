"""Notes on conditions that remove every row, the rows with a NULL, or the unmatched rows of an outer join."""

import pytest

from support.client import serve
from support.hint_notes import fetch_notes

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

USERS_LEFT_JOIN_ORDERS = "FROM users u LEFT JOIN orders o ON o.user_id = u.id"
EXPECTED_NOTES = {
    "SELECT id FROM orders WHERE status = 'paid' AND paid_on > '2021-01-01'": (
        "paid_on > '2021-01-01' matches 0 of 5 rows; paid_on ranges from 2019-08-20 to 2019-09-04"
    ),
    "SELECT COUNT(*) FROM orders WHERE status = 'void' AND 35 < total": (
        "35 < total matches 0 of 1 row with status = 'void'; total is always 30"
    ),
    "SELECT id FROM orders WHERE status = 'shipped'": (
        "status = 'shipped' matches 0 of 5 rows; status has only 'paid', 'void'"
    ),
    "SELECT id FROM orders WHERE status = 'paidd' AND total > 0": (
        "no orders row has status = 'paidd'; stored values include 'paid'"
    ),
    "SELECT id FROM orders WHERE status = 'shipped' OR status = 'lost'": (
        "status = 'shipped' OR status = 'lost' matches 0 of 5 rows; status has only 'paid', 'void'"
    ),
    "SELECT COUNT(*) * 100.0 / 7 FROM orders WHERE total > 99": (
        "total > 99 matches 0 of 5 rows; total ranges from 10 to 50"
    ),
    "SELECT (SELECT COUNT(*) FROM users) - (SELECT COUNT(*) FROM orders WHERE total > 99)": (
        "total > 99 matches 0 of 5 rows; total ranges from 10 to 50"
    ),
    "SELECT user_id, COUNT(CASE WHEN status = 'shipped' THEN 1 END) FROM orders GROUP BY 1": (
        "status = 'shipped' matches 0 of 5 rows; status has only 'paid', 'void'"
    ),
    "SELECT id FROM orders WHERE total = (SELECT MAX(total) FROM orders) AND status = 'void'": (
        "the subquery computes MAX(total) over other rows than the 1 row left by the outer query's joins and "
        "conditions, so none has that value. Repeat those in the subquery."
    ),
    "SELECT id FROM users WHERE country = 'Oslo'": (
        "country = 'Oslo' matches 0 of 3 rows; country has only 'Norway', 'Peru'; 'Oslo' is in city (1 row)"
    ),
    "SELECT SUM(total) FROM (SELECT total FROM orders WHERE total > 99) q": (
        "total > 99 matches 0 of 5 rows; total ranges from 10 to 50"
    ),
    "SELECT id FROM users WHERE id IN (SELECT user_id FROM orders WHERE total > 99)": (
        "total > 99 matches 0 of 5 rows; total ranges from 10 to 50"
    ),
    "SELECT * FROM (SELECT user_id, SUM(total) AS spent FROM orders GROUP BY 1) q WHERE 1 = 1 AND spent > 500": (
        "spent > 500 matches 0 of 2 rows; spent ranges from 30 to 120"
    ),
    "SELECT u.id FROM users u, orders o WHERE o.user_id = u.id AND u.id = 3": (
        "u.id = 3 matches 0 of 5 rows; u.id ranges from 1 to 2"
    ),
    "SELECT u.id FROM users u JOIN orders o ON o.user_id = u.id AND o.total > 99": (
        "the join to orders removes all 3 rows: none has a match with o.user_id = u.id AND o.total > 99"
    ),
    "SELECT o.id FROM refunds r JOIN orders o ON o.id = r.order_id": "refunds has no rows",
    "SELECT user_id FROM orders GROUP BY user_id HAVING COUNT(*) > 5": (
        "HAVING COUNT(*) > 5 matches 0 of 2 groups; COUNT(*) ranges from 2 to 3"
    ),
    "SELECT id FROM users WHERE country = 'Peru' AND email = 'zed@y.com'": ("email = 'zed@y.com' matches 0 of 3 rows"),
    "SELECT COUNT(*) FROM orders WHERE status <> 'void'": (
        "status <> 'void' also drops 2 of 5 rows because status is NULL. "
        "To keep them, use (status <> 'void' OR status IS NULL)."
    ),
    "SELECT id FROM orders WHERE status NOT IN ('void', 'lost') AND total < 45": (
        "status NOT IN ('void', 'lost') also drops 1 of 4 rows because status is NULL. "
        "To keep them, use (status NOT IN ('void', 'lost') OR status IS NULL)."
    ),
    "SELECT id FROM orders o WHERE o.status NOT LIKE 'v%' AND 'lost' != o.status": (
        "o.status NOT LIKE 'v%' also drops 2 of 5 rows because o.status is NULL. "
        "To keep them, use (o.status NOT LIKE 'v%' AND 'lost' <> o.status OR o.status IS NULL)."
    ),
    f"SELECT u.id, COUNT(o.id) {USERS_LEFT_JOIN_ORDERS} WHERE o.status = 'paid' GROUP BY u.id": (
        "WHERE o.status = 'paid' undoes the LEFT JOIN: it drops 1 row with no match in orders. "
        "To keep them, move it to that join's ON clause."
    ),
    f"SELECT u.id, COUNT(*) {USERS_LEFT_JOIN_ORDERS} GROUP BY u.id": (
        "COUNT(*) counts the unmatched rows of the LEFT JOIN, so it is not 0 for 1 group with no match in orders. "
        "Use COUNT(o.user_id)."
    ),
    "SELECT id FROM users WHERE id > 0 AND LOWER(city) > 'z'": "LOWER(city) > 'z' matches 0 of 3 rows",
    "SELECT id FROM users WHERE id IN (SELECT user_id FROM orders WHERE country = 'Peru')": (
        "country is not a column of orders, so the subquery reads the outer users.country. "
        "orders has: id, user_id, status, total, paid_on"
    ),
}
CORRECT_QUERIES = [
    "SELECT id FROM orders WHERE 1 = 0",
    f"SELECT u.id, COUNT(o.id) {USERS_LEFT_JOIN_ORDERS} GROUP BY u.id",
    "SELECT COUNT(*), COUNT(CASE WHEN status = 'void' THEN 1 END) FROM orders WHERE total < 25",
    "SELECT id FROM orders WHERE total > 5 LIMIT 0",
    "SELECT id FROM orders WHERE total IS NULL AND user_id = 1",
    "SELECT id FROM orders o WHERE NOT EXISTS (SELECT 1 FROM users u WHERE u.id = o.user_id)",
    "SELECT id FROM orders GROUP BY id HAVING COUNT(*) > 1",
    "SELECT MIN(total) - 10 FROM orders WHERE user_id = 1",
    "SELECT id FROM orders WHERE status <> 'void' AND total < 35",
    "SELECT id FROM orders WHERE status <> 'void' AND status IS NOT NULL",
    "SELECT id FROM orders WHERE status <> 'void' OR status IS NULL",
    "SELECT id FROM orders WHERE status <> ''",
    f"SELECT u.id {USERS_LEFT_JOIN_ORDERS} WHERE o.id IS NULL",
    f"SELECT u.id {USERS_LEFT_JOIN_ORDERS} WHERE o.total > 5 OR o.id IS NULL",
    f"SELECT u.id {USERS_LEFT_JOIN_ORDERS} WHERE COALESCE(o.total, 0) < 45",
    f"SELECT u.id {USERS_LEFT_JOIN_ORDERS} WHERE o.total > 5 AND u.id < 3",
    f"SELECT u.id {USERS_LEFT_JOIN_ORDERS} AND o.total > 5 WHERE u.country = 'Peru'",
]


@pytest.fixture(scope="module")
def shop(module_db):
    module_db.run(
        "CREATE TABLE users (id int PRIMARY KEY, email varchar(30), country varchar(9), city varchar(9))",
        "CREATE TABLE refunds (order_id int)",
        "CREATE TABLE orders (id int PRIMARY KEY, user_id int, status varchar(9), total int, paid_on date)",
    )
    users = [(1, "ann@x.org", "Norway", "Oslo"), (2, "bob@x.org", "Peru", "Lima"), (3, "cy@x.org", "Norway", "Bergen")]
    module_db.insert("users", users)
    orders = [
        (1, 1, "paid", 10, "2019-08-20"),
        (2, 1, "paid", 20, "2019-09-01"),
        (3, 2, "void", 30, "2019-09-02"),
        (4, 2, None, 40, "2019-09-03"),
        (5, 2, None, 50, "2019-09-04"),
    ]
    module_db.insert("orders", orders)
    module_db.analyze()
    return module_db


async def test_misleading_filter_gets_exactly_one_note(shop, subtests):
    async with serve(shop) as agent:
        for sql, expected in EXPECTED_NOTES.items():
            with subtests.test(sql):
                assert await fetch_notes(agent, sql) == [expected]


async def test_deliberate_filter_gets_no_note(shop, subtests):
    async with serve(shop) as agent:
        for sql in CORRECT_QUERIES:
            with subtests.test(sql):
                assert await fetch_notes(agent, sql) == []


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("settings", [{"sample_values": False}, {"hide": "users.city"}, {"mask": "users.city"}])
async def test_empty_result_note_shows_nothing_that_settings_withhold(shop, settings):
    async with serve(shop, **settings) as agent:
        (note,) = await fetch_notes(agent, "SELECT id FROM users WHERE id > 0 AND country = 'Oslo'")
    assert note.startswith("country = 'Oslo' matches 0 of 3 rows")
    assert ("Norway" if "sample_values" in settings else "city") not in note


@pytest.mark.engines("sqlite")
async def test_condition_on_an_output_alias_is_explained(shop):
    async with serve(shop) as agent:
        notes = await fetch_notes(agent, "SELECT total * 2 AS doubled FROM orders WHERE doubled > 500")
    assert notes == ["(total * 2) > 500 matches 0 of 5 rows; total * 2 ranges from 20 to 100"]


async def test_range_of_a_birth_date_that_a_view_renames_is_withheld(db):
    db.run(
        "CREATE TABLE patients (id int, birth_date date)",
        "INSERT INTO patients VALUES (1, '1977-07-01')",
        "CREATE VIEW cohort AS SELECT id, birth_date AS since FROM patients",
    )
    async with serve(db) as agent:
        notes = await fetch_notes(agent, "SELECT id FROM cohort WHERE id > 0 AND since > '2020-01-01'")
    assert notes == ["since > '2020-01-01' matches 0 of 1 row"]


@pytest.mark.engines("sqlite")
async def test_large_table_is_measured_on_a_sample(db):
    db.run(
        "CREATE TABLE events (id integer PRIMARY KEY, kind text, amount text)",
        f"INSERT INTO events SELECT n, NULLIF(n % 2, 0), n % 200 FROM {db.build_series_sql(510_000)}",
    )
    db.analyze()
    async with serve(db) as agent:
        (note,) = await fetch_notes(agent, "SELECT COUNT(*) FROM events e WHERE e.kind <> 'x'")
        assert "5,000 of 10,000 sampled rows" in note
        (note,) = await fetch_notes(agent, "SELECT COUNT(*) FROM events WHERE amount > 150")
        assert "of 10,000 sampled rows" in note
        assert await fetch_notes(agent, "SELECT COUNT(*) FROM events WHERE id < 9 AND id > 20") == [
            "id > 20 matches no row with id < 9; id ranges from 1 to 8"
        ]
