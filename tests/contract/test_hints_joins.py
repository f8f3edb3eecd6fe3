"""Notes on a join that loses rows, repeats them through a duplicate key, or is not on the key."""

import re

import pytest

from dbmcp.analysis.hints.checks.fan_out import aggregates
from support.client import serve
from support.hint_notes import assert_notes, fetch_notes
from support.markers import NEEDS_WITH

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

SALES_BY_CITY = "SELECT city, SUM(total) FROM sale s JOIN zip z ON z.code = s.{} GROUP BY city"


@pytest.fixture(scope="module")
def tables(module_db):
    db = module_db
    text = db.select_for_engine(
        mysql="varchar(9) COLLATE utf8mb4_bin", mariadb="varchar(9) COLLATE utf8mb4_bin", default="varchar(9)"
    )
    db.run(
        f"CREATE TABLE zip (code {text} PRIMARY KEY, city {text})",
        f"CREATE TABLE sale (code {text}, upper_code {text}, padded_code {text}, old_code {text}, total int)",
        "CREATE TABLE airlines (carrier varchar(2), name varchar(9))",
        "CREATE TABLE flights (number int, carrier varchar(2), plane_id int)",
        "CREATE TABLE planes (id int, model varchar(9), is_current int)",
        "CREATE TABLE users (id int PRIMARY KEY, city varchar(9))",
        "CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL, checked int, total int, "
        "FOREIGN KEY (user_id) REFERENCES users (id))",
        "CREATE TABLE items (order_id int, line int, price int, PRIMARY KEY (order_id, line), "
        "FOREIGN KEY (order_id) REFERENCES orders (id))",
        "CREATE TABLE returns (id int PRIMARY KEY, order_id int NOT NULL, line int NOT NULL, "
        "FOREIGN KEY (order_id, line) REFERENCES items (order_id, line))",
        "CREATE TABLE tags (order_id int, tag varchar(9), PRIMARY KEY (order_id, tag))",
    )
    db.insert("zip", [("01a", "Alby"), ("02b", "Bray"), ("30c", "Cork")])
    db.insert(
        "sale", [("1a", "01A", " 01a", None, 5), ("2b", "02B", " 02b", "99z", 6), ("30c", "30c", "30c", "30c", 7)]
    )
    db.insert("airlines", [("UA", "United"), ("UA", "United"), ("AA", "American"), ("DL", "Delta")])
    db.insert("flights", [(number, ("UA", "AA", "DL")[number % 3], number % 2 + 1) for number in range(12)])
    db.insert("planes", [(1, "A320", 0), (1, "A321", 1), (2, "B737", 1)])
    db.insert("users", [(1, "Alby"), (2, "Bray"), (3, "Cork"), (4, "Cork")])
    db.insert("orders", [(1, 2, 1, 10), (2, 2, 3, 20), (3, 3, 1, 30)])
    db.insert("items", [(1, 1, 5), (1, 2, 9), (2, 1, 9), (3, 1, 2)])
    db.insert("returns", [(1, 1, 2)])
    db.insert("tags", [(1, "gift"), (1, "rush"), (2, "gift")])
    db.analyze()
    return db


@pytest.mark.parametrize(
    ("column", "difference"), [("code", "leading zeros"), ("upper_code", "letter case"), ("padded_code", "padding")]
)
async def test_mismatched_keys_get_a_join_condition_that_matches_all_rows(tables, column, difference):
    async with serve(tables) as agent:
        (note,) = await fetch_notes(agent, SALES_BY_CITY.format(column))
    assert note.startswith(f"the join to zip misses 2 of 3 sale rows, whose keys differ only in {difference}.")
    condition_sql = re.search(r"Join (ON .*)\.$", note)[1]
    assert tables.fetch_rows(f"SELECT SUM(total) FROM sale s JOIN zip z {condition_sql}") == [(18,)]


async def test_rows_that_seem_unmatched_get_the_same_note(tables):
    expected = "the join to zip misses 2 of 3 sale rows, whose keys differ only in leading zeros."
    text_type = tables.select_for_engine(mysql="char", default="text")
    await assert_notes(
        tables,
        {
            "SELECT total FROM sale s LEFT JOIN zip z ON z.code = s.code WHERE z.code IS NULL": expected,
            "SELECT total FROM sale WHERE code NOT IN (SELECT code FROM zip)": expected,
            "SELECT total FROM sale s WHERE NOT EXISTS (SELECT 1 FROM zip z WHERE s.code = z.code)": expected,
            f"SELECT total FROM sale s JOIN zip z ON CAST(s.code AS {text_type}) = z.code": expected,
            "SELECT total FROM sale s LEFT JOIN zip z ON z.code = s.old_code WHERE z.code IS NULL": None,
            "SELECT id FROM users WHERE id NOT IN (SELECT user_id FROM orders)": None,
        },
    )


@pytest.mark.engines("duckdb")
async def test_keys_are_checked_in_duckdb_joins_and_across_types(tables):
    tables.run("CREATE TABLE stops AS SELECT n::text AS plane, n AS planes FROM range(1, 5) r (n)")
    await assert_notes(
        tables,
        {
            "SELECT total FROM sale ANTI JOIN zip USING (code)": "misses 2 of 3 sale rows",
            "SELECT total, city FROM sale FULL JOIN zip USING (code)": "misses 2 of 3 sale rows",
            "SELECT sum(s.planes) FROM stops s JOIN (FROM orders) o ON o.id = s.plane": "drops 1 of 4 stops rows",
        },
    )


async def test_lost_rows_are_counted_after_filters(tables):
    await assert_notes(
        tables,
        {
            SALES_BY_CITY.format("old_code"): "drops 2 of 3 sale rows: s.old_code is NULL in 1 and is not in zip for 1",
            "SELECT city, total FROM sale JOIN zip USING (code) WHERE code <> '1a'": "misses 1 of 2 sale rows",
            "SELECT SUM(Total) FROM sale JOIN zip USING (Code)": "misses 2 of 3 sale rows",
            "SELECT SUM(total) FROM (SELECT code AS Zip, total FROM sale) S JOIN zip ON Code = S.Zip": "misses 2 of 3",
            "SELECT total FROM zip z JOIN sale s ON z.code = s.old_code": None,
            "SELECT SUM(total) FROM zip, sale WHERE zip.code = sale.code": "misses 2 of 3 sale rows",
            "SELECT total, city FROM sale LEFT JOIN zip USING (code)": "misses 2 of 3 sale rows",
            "SELECT SUM(total) FROM sale JOIN zip USING (code) WHERE total > 6": None,
            "SELECT SUM(total) FROM sale JOIN zip USING (code) WHERE city = 'Cork'": None,
            "SELECT SUM(total) FROM sale s LEFT JOIN zip z ON z.code = s.old_code": None,
            "SELECT city, SUM(total) FROM users u JOIN orders o ON o.user_id = u.id GROUP BY city": None,
        },
    )


async def test_duplicate_key_is_noted_if_it_repeats_rows_after_filters(tables):
    from_planes = "FROM flights f JOIN planes p ON p.id = f.plane_id"
    await assert_notes(
        tables,
        {
            "SELECT name, COUNT(*) FROM flights JOIN airlines USING (carrier) GROUP BY name": (
                "repeats 4 of 12 flights rows, because airlines has several rows for 1 value of carrier. "
                "Join (SELECT DISTINCT carrier, name FROM airlines) instead."
            ),
            "SELECT number, name FROM airlines a, flights f WHERE a.carrier = f.carrier": "repeats 4 of 12",
            f"SELECT number, model {from_planes}": "repeats 6 of 12 flights rows",
            f"SELECT number, model {from_planes} AND p.is_current = 1": None,
            f"SELECT number, model {from_planes} WHERE plane_id = 2": None,
            f"SELECT DISTINCT model {from_planes}": None,
        },
    )


async def test_join_without_any_key_is_checked_in_both_directions(tables):
    tables.run(
        "CREATE TABLE regions (code varchar(2), title varchar(9))",
        "CREATE TABLE visits (area varchar(2), minutes int)",
        "CREATE TABLE tariffs (zone varchar(2), factor int)",
        "CREATE TABLE calls (area varchar(2), minutes int)",
    )
    tables.insert("regions", [(code, code) for code in "abcdef"])
    tables.insert("visits", [("a", 1), ("x", 2), ("y", 3)])
    tables.insert("tariffs", [("a", 1), ("b", 2), ("c", 3)] * 2)
    tables.insert("calls", [("a", 1), ("a", 2), ("b", 3)])
    tables.analyze()
    await assert_notes(
        tables,
        {
            "SELECT SUM(minutes) FROM visits JOIN regions ON code = area": "drops 2 of 3 visits rows",
            "SELECT title FROM visits JOIN regions ON code = area": None,
            "SELECT minutes * factor FROM calls JOIN tariffs ON zone = area": "repeats 3 of 3 calls rows",
            "SELECT SUM(minutes) FROM regions JOIN calls ON code = area": None,
        },
    )


@pytest.mark.requires("writes")
async def test_lost_rows_are_noted_in_truncated_list_and_dry_run_of_insert(tables):
    select_sql = "SELECT total FROM sale s JOIN zip z ON z.code = s.old_code"
    join_sql = "JOIN zip z ON z.code = s.old_code"
    update_sql = tables.select_for_engine(
        mysql=f"UPDATE sale s {join_sql} SET total = 0 WHERE total > 0",
        mariadb=f"UPDATE sale s {join_sql} SET total = 0 WHERE total > 0",
        default="UPDATE sale AS s SET total = 0 FROM zip z WHERE z.code = s.old_code",
    )
    async with serve(tables, allow_writes=True) as agent:
        insert_reply = await agent.call("execute", sql=f"INSERT INTO flights (number) {select_sql}", dry_run=True)
        assert "drops 2 of 3 sale rows" in insert_reply
        assert "drops" not in await agent.call("execute", sql=update_sql, dry_run=True)
        truncated_reply = await agent.query(f"{select_sql}, users", max_rows=1)
        assert "drops 2 of 3 sale rows" in truncated_reply


async def test_join_on_other_columns_than_the_key_gets_the_key(tables):
    await assert_notes(
        tables,
        {
            "SELECT city, total FROM orders o JOIN users u ON u.id = o.id": (
                "o.id = u.id is not the key between orders and users: 1 of its 3 pairs of rows are not linked by that "
                "key. Join ON o.user_id = u.id."
            ),
            "SELECT city, total FROM orders JOIN users USING (id)": "Join ON orders.user_id = users.id.",
            "SELECT model FROM planes p, flights f WHERE p.id = f.number AND is_current = 1": None,
            "SELECT price FROM returns r JOIN items i ON i.order_id = r.order_id": "AND r.line = i.line.",
            "SELECT price FROM users u JOIN items i ON i.order_id = u.id": (
                "Join orders ON orders.user_id = u.id, then ON i.order_id = orders.id."
            ),
            "SELECT city FROM orders o JOIN users u ON u.id = o.checked": None,
            "SELECT price FROM returns r JOIN items i ON i.order_id = r.order_id AND i.line = r.line": None,
            "SELECT price, tag FROM items JOIN tags USING (order_id)": None,
            "SELECT a.id FROM users a JOIN users b ON a.city = b.city": None,
        },
    )


async def test_undeclared_key_is_inferred_without_a_call_of_schema(tables):
    tables.run(
        "CREATE TABLE shop (shop_id int, town varchar(9))",
        "CREATE TABLE receipt (receipt_id int, shop_id int)",
        "CREATE TABLE prices (sku varchar(3), season int, price int, PRIMARY KEY (sku, season))",
        "CREATE TABLE sold (sku varchar(3), season int, quantity int)",
    )
    tables.insert("shop", [(1, "Alby"), (2, "Bray"), (3, "Cork")])
    tables.insert("receipt", [(1, 2), (2, 3), (3, 3), (4, 1)])
    tables.insert("prices", [("a", 1, 1), ("a", 2, 2), ("b", 1, 3), ("b", 2, 4)])
    tables.insert("sold", [("a", 1, 1), ("a", 1, 2), ("b", 2, 3), ("b", 1, 4), ("a", 2, 4)])
    tables.analyze()
    await assert_notes(
        tables,
        {
            "SELECT town FROM receipt r JOIN shop s ON s.shop_id = r.receipt_id": "Join ON r.shop_id = s.shop_id.",
            "SELECT SUM(quantity * price) FROM sold JOIN prices USING (sku)": "AND sold.season = prices.season.",
            "SELECT SUM(quantity * price) FROM sold JOIN prices USING (sku, season)": None,
        },
    )


async def test_fan_out_note_names_only_the_join_that_repeats_rows_after_filters(tables):
    sql = "SELECT SUM(total) FROM orders o JOIN items i ON i.order_id = o.id JOIN tags t ON t.order_id = o.id"
    await assert_notes(
        tables,
        {
            sql: "for every items × tags row",
            f"{sql} WHERE price > 5": "for every tags row",
            f"{sql} WHERE tag LIKE 'g%'": "for every items row",
        },
    )


async def test_second_load_is_found_beyond_the_sample(tables, monkeypatch):
    monkeypatch.setattr(aggregates, "HINT_FULL_SCAN_ROWS", 2)
    tables.run("CREATE TABLE receipts (id int PRIMARY KEY, order_id int)")
    tables.insert("receipts", [(1, 1), (2, 2), (3, 1), (4, 2)])
    tables.analyze()
    await assert_notes(tables, {"SELECT SUM(total) FROM orders o JOIN receipts r ON r.order_id = o.id": "2.0 times"})


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_large_table_is_sampled_beyond_its_first_rows(tables):
    series_sql = f"(SELECT n FROM {tables.build_series_sql(350)})"
    tables.run(
        "CREATE TABLE events (id int PRIMARY KEY, order_id int)",
        f"INSERT INTO events SELECT a.n * 350 + b.n, CASE WHEN a.n < 175 THEN 1 END FROM "
        f"{series_sql} a, {series_sql} b",
    )
    tables.analyze()
    sql = "SELECT COUNT(*) FROM events e JOIN orders o ON o.id = e.order_id"
    await assert_notes(tables, {sql: "sampled events rows: e.order_id is NULL in"})


@NEEDS_WITH
async def test_joins_are_checked_through_ctes(tables):
    await assert_notes(
        tables,
        {
            "WITH s AS (SELECT code AS k, total FROM sale) SELECT SUM(total) FROM s JOIN zip ON code = k": "2 of 3",
            "WITH a AS (SELECT * FROM airlines) SELECT name FROM flights JOIN a USING (carrier)": "repeats 4 of 12",
            "WITH a AS (SELECT DISTINCT * FROM airlines) SELECT name FROM flights JOIN a USING (carrier)": None,
            "WITH o AS (SELECT id AS k FROM orders) SELECT city FROM o JOIN users u ON u.id = k": "is not the key",
        },
    )
