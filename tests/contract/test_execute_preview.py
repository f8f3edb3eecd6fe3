"""The sample of changed rows in the reply of a dry run."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from dbmcp.analysis.execute import preview
from dbmcp.analysis.execute.preview_plan import plan_preview
from support import async_wait_until
from support.client import serve

pytestmark = pytest.mark.requires("writes")

ITEMS = [(1, "a", 10), (2, "b", 20), (3, "c", 30), (4, "d", 40), (5, None, 50)]


@pytest.fixture
def shop(db):
    db.run("CREATE TABLE items (id int PRIMARY KEY, name varchar(20), price int)")
    db.insert("items", ITEMS)
    return db


async def run_dry(database, sql, **settings):
    async with serve(database, allow_writes=True, **settings) as agent:
        return await agent.call("execute", sql=sql, dry_run=True)


def parse_previews(reply):
    """Return the CSV lines of each preview in `reply`, joined by spaces."""
    blocks = [block.splitlines() for block in reply.split("\n\n")]
    return [" ".join(lines[1:]) for lines in blocks if "sample of " in lines[0]]


async def assert_previews(database, expected_by_sql, **settings):
    """Assert the previews of each dry run, joined by ` | `."""
    async with serve(database, allow_writes=True, **settings) as agent:
        replies = {sql: await agent.call("execute", sql=sql, dry_run=True) for sql in expected_by_sql}
    assert {sql: " | ".join(parse_previews(reply)) for sql, reply in replies.items()} == expected_by_sql


async def test_update_shows_key_and_changed_columns_of_three_rows(shop):
    assert await run_dry(shop, "UPDATE items SET price = price + 1 WHERE id <= 4") == (
        "Dry run, rolled back. To commit, pass expect_rows=4.\n4 rows affected\n\nsample of items:\nrow,id,price\n"
        "before,1,10\nafter,1,11\nbefore,2,20\nafter,2,21\nbefore,3,30\nafter,3,31"
    )
    assert shop.fetch_rows("SELECT * FROM items ORDER BY id") == ITEMS


async def test_rows_with_null_in_a_unique_key_are_shown(db):
    db.run("CREATE TABLE t (code varchar(9) UNIQUE, name varchar(9), price int)")
    db.insert("t", [(None, "a", 1), (None, "b", 2), ("x", "c", 3)])
    expected = {
        "UPDATE t SET price = 9 WHERE name = 'b'": "row,code,name,price before,NULL,b,2 after,NULL,b,9",
        "DELETE FROM t WHERE price = 1": "row,code,name,price before,NULL,a,1",
        "DELETE FROM t WHERE price = 3": "row,code,name,price before,x,c,3",
    }
    await assert_previews(db, expected)


async def test_long_texts_are_shown_where_they_differ(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, body text)")
    db.insert("t", [(1, "a" * 500 + "old"), (2, "a" * 500 + "old" + "z" * 500)])
    context = "…" + "a" * 25
    suffix = "z" * 72 + "…[clipped; 1003 chars]"
    update_sql = "UPDATE t SET body = replace(body, 'old', 'new') WHERE id = "
    expected = {
        f"{update_sql}1": f"row,id,body before,1,{context}old after,1,{context}new",
        f"{update_sql}2": f"row,id,body before,2,{context}old{suffix} after,2,{context}new{suffix}",
    }
    await assert_previews(db, expected)


async def test_common_statements_show_stored_values(shop):
    expected = {
        "DELETE FROM items WHERE id >= 4": "row,id,name,price before,4,d,40 before,5,NULL,50",
        "INSERT INTO items VALUES (7, 'x,y', '007')": 'row,id,name,price after,7,"x,y",7',
        "INSERT INTO items (price, id) SELECT 1, id + 10 FROM items WHERE id = 2": "row,id,name,price after,12,NULL,1",
        "UPDATE items SET price = '08', name = name WHERE id = 1": "row,id,price before,1,10 after,1,8",
        "UPDATE items SET id = id + 100 WHERE id >= 4": "row,id before,4 after,104 before,5 after,105",
        "UPDATE items SET price = 40 WHERE id >= 4": "row,id,price before,5,50 after,5,40",
        "UPDATE items SET price = price WHERE id = 1": "",
        "DELETE FROM items WHERE id = 99": "",
    }
    await assert_previews(shop, expected, pool_size=1)


async def test_each_statement_of_a_batch_sees_the_earlier_ones(shop):
    sql = "UPDATE items SET price = 1 WHERE id = 2; SELECT 7 AS n; DELETE FROM items WHERE price = 1"
    reply = await run_dry(shop, sql)
    assert parse_previews(reply) == ["row,id,price before,2,20 after,2,1", "row,id,name,price before,2,b,1"]
    assert "statement 3: sample of items:" in reply and reply.endswith("n\n7\n\n1 row")


async def test_upsert_shows_updated_and_inserted_rows(shop):
    conflict = shop.select_for_engine(
        mysql="ON DUPLICATE KEY UPDATE price = price + 1",
        default="ON CONFLICT (id) DO UPDATE SET price = items.price + 1",
    )
    sql = f"INSERT INTO items VALUES (1, 'z', 0), (8, 'z', 0) {conflict}"
    await assert_previews(shop, {sql: "row,id,name,price before,1,a,10 after,1,a,11 after,8,z,0"})


async def test_generated_key_and_defaults_are_shown(db):
    key = db.select_for_engine(sqlite="integer", postgres="serial", mysql="int AUTO_INCREMENT")
    db.run(f"CREATE TABLE tag (id {key} PRIMARY KEY, name varchar(9), n int DEFAULT 5)")
    db.run("INSERT INTO tag (name) VALUES ('a')")
    await assert_previews(db, {"INSERT INTO tag (name) VALUES ('a'), ('b')": "row,id,name,n after,2,a,5 after,3,b,5"})


async def test_join_previews_the_changed_table(shop):
    shop.run("CREATE TABLE sale (id int PRIMARY KEY, item_id int); INSERT INTO sale VALUES (1, 3), (2, 3)")
    updated, deleted = "row,id,price before,3,30 after,3,0", "row,id,name,price before,3,c,30"
    update_from = "UPDATE items AS i SET price = 0 FROM sale s WHERE s.item_id = i.id"
    with_cte = "WITH s AS (SELECT item_id FROM sale) DELETE FROM items WHERE id IN (SELECT item_id FROM s)"
    expected = shop.select_for_engine(
        sqlite={update_from: updated, with_cte: deleted},
        postgres={
            update_from: updated,
            with_cte: deleted,
            "DELETE FROM items USING sale WHERE item_id = items.id": deleted,
        },
        mysql={
            "UPDATE sale s JOIN items i ON s.item_id = i.id SET i.price = 0 WHERE s.id > 0": updated,
            "UPDATE sale, items SET price = 0 WHERE item_id = items.id": updated,
            "DELETE i FROM sale s JOIN items i ON s.item_id = i.id WHERE s.id > 0": deleted,
            "DELETE FROM i USING sale s JOIN items i ON s.item_id = i.id WHERE s.id > 0": deleted,
            "DELETE FROM items WHERE id < 4 ORDER BY price DESC LIMIT 1": deleted,
            "REPLACE INTO items VALUES (3, 'c', 0)": updated,
            "UPDATE items SET id = id + 1 WHERE id >= 4 ORDER BY id DESC": "row,id before,4 after,5 before,5 after,6",
        },
    )
    await assert_previews(shop, expected)


async def test_table_without_key(db):
    db.run("CREATE TABLE log (name varchar(9), n int)")
    db.insert("log", [("a", 1), ("a", 2), ("a", 3), (None, 7), ("b", 1), ("b", 1)])
    expected = {
        "UPDATE log SET n = 9 WHERE n = 7": "row,name,n before,NULL,7 after,NULL,9",
        "UPDATE log SET n = 8, name = 'z' WHERE n = 2": "row,name,n before,a,2 after,z,8",
        "UPDATE log SET n = n + 1 WHERE name = 'a'": "",  # The net difference is from 1 to 4, which no row made.
        "DELETE FROM log WHERE name = 'b'": "row,name,n before,b,1 before,b,1",
        "INSERT INTO log VALUES ('b', 1)": "row,name,n after,b,1",
    }
    await assert_previews(db, expected)


async def test_binary_and_composite_keys(db):
    binary_type = db.select_for_engine(postgres="bytea", default="varbinary(4)")
    db.run(f"CREATE TABLE part (a {binary_type}, {db.select_for_engine(mysql='`B c`', default='"B c"')} int, n int)")
    db.run(f"CREATE UNIQUE INDEX part_key ON part (a, {db.select_for_engine(mysql='`B c`', default='"B c"')})")
    db.insert("part", [(b"\xff'\0", 1, 1), (b"\xff'\0", 2, 2)])
    await assert_previews(
        db, {"UPDATE part SET n = 5 WHERE n = 2": "row,a,B c,n before,0xff2700,2,2 after,0xff2700,2,5"}
    )


async def test_columns_that_a_trigger_changes_are_shown(shop):
    shop.run(
        *shop.select_for_engine(
            sqlite=[
                "CREATE TRIGGER t AFTER UPDATE OF price ON items "
                "BEGIN UPDATE items SET name = 'T' WHERE id = NEW.id; END"
            ],
            mysql=["CREATE TRIGGER t BEFORE UPDATE ON items FOR EACH ROW SET NEW.name = 'T'"],
            postgres=[
                "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
                "$$BEGIN UPDATE items SET name = 'T' WHERE id = NEW.id; RETURN NULL; END$$",
                "CREATE CONSTRAINT TRIGGER t AFTER UPDATE OF price ON items INITIALLY DEFERRED "
                "FOR EACH ROW EXECUTE FUNCTION f()",
            ],
        )
    )
    await assert_previews(
        shop, {"UPDATE items SET price = 0 WHERE id = 1": "row,id,name,price before,1,a,10 after,1,T,0"}
    )


async def test_hidden_and_masked_values_stay_out_of_preview_and_audit_log(db, tmp_path):
    db.run("CREATE TABLE person (login varchar(20) PRIMARY KEY, email varchar(20), salary int, age int)")
    db.insert("person", [("stored_login", "stored_email", 987654, 30)])
    log_path = tmp_path / "audit.jsonl"
    settings = {"hide": ["person.salary"], "mask": ["person.email"], "audit_log": log_path, "pool_size": 1}
    reply = await run_dry(db, "DELETE FROM person WHERE age = 30", **settings)
    assert "row,login,email,age\nbefore,stored_login,m_" in reply
    assert not any(text in reply for text in ("stored_email", "salary", "987654"))
    assert "stored_" not in log_path.read_text()


async def test_wide_rows_are_bounded(db):
    db.run(f"CREATE TABLE wide (id int PRIMARY KEY, {', '.join(f'c{index} text' for index in range(60))})")
    db.insert("wide", [(index, *["x" * 120] * 60) for index in range(5)])
    reply = await run_dry(db, "DELETE FROM wide WHERE id >= 0")
    assert "sample of wide, without " in reply and "clipped; 120 chars" in reply and len(reply.encode()) < 1_600


async def test_row_too_large_to_read_does_not_fail_dry_run(db):
    value = db.select_for_engine(sqlite="hex(zeroblob(8100000))", default="repeat('x', 16200000)")
    if db.dialect == "mysql" and db.fetch_rows("SELECT @@max_allowed_packet < 16200000") == [(1,)]:
        pytest.skip("The server cannot store such a value.")
    db.run(
        f"CREATE TABLE doc (id int PRIMARY KEY, n int, body {db.select_for_engine(mysql='longtext', default='text')})"
    )
    db.run(f"INSERT INTO doc VALUES (1, 1, {value})")
    assert (await run_dry(db, "UPDATE doc SET n = 2 WHERE id = 1")).endswith("\n1 row affected")
    assert db.fetch_rows("SELECT n FROM doc") == [(1,)]


async def test_timed_out_preview_does_not_fail_or_commit_dry_run(shop, monkeypatch):
    # The candidate query of the DELETE never ends, unlike the statement itself.
    def plan_slow_preview(tree, *arguments):
        joins = ", ".join(f"items t{index}" for index in range(16))
        sql = f"SELECT sum({' + '.join(f't{index}.price' for index in range(16))}) FROM {joins}"
        plan = plan_preview(tree, *arguments)
        return replace(plan, candidate_sql=sql) if tree.key == "delete" else plan

    monkeypatch.setattr(preview, "plan_preview", plan_slow_preview)
    monkeypatch.setattr(preview, "MAX_PREVIEW_SECONDS", 0.5)
    sql = "UPDATE items SET price = 0 WHERE id = 1; DELETE FROM items WHERE price = 0"
    assert (await run_dry(shop, sql)).endswith("statement 1: 1 row affected\nstatement 2: 1 row affected")
    assert shop.fetch_rows("SELECT * FROM items ORDER BY id") == ITEMS


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_preview_does_not_call_a_function_that_writes(shop):
    body = "BEGIN INSERT INTO calls VALUES (1); RETURN 1; END"
    shop.run(
        "CREATE TABLE calls (n int)",
        shop.select_for_engine(
            postgres=f"CREATE FUNCTION record_call() RETURNS int LANGUAGE plpgsql AS '{body}'",
            mysql=f"CREATE FUNCTION record_call() RETURNS int DETERMINISTIC {body}",
        ),
    )
    sql = "INSERT INTO items VALUES (record_call() + 10, 'x', 1); SELECT count(*) AS n FROM calls"
    reply = await run_dry(shop, sql)
    assert "expect_rows=2." in reply and reply.endswith("n\n1\n\n1 row")


@pytest.mark.engines("postgres")
async def test_change_of_another_session_is_not_shown(shop):
    with closing(shop.connect()) as other_session:
        other_session.cursor().execute("UPDATE items SET name = 'other' WHERE id = 1")
        call = asyncio.create_task(run_dry(shop, "UPDATE items SET price = 0 WHERE id <= 2"))
        await async_wait_until(lambda: shop.fetch_rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
        other_session.commit()
    assert parse_previews(await call) == ["row,id,price before,2,20 after,2,0"]
