"""`expect_rows`, which commits only if the reported count matches."""

import re

import pytest

from support.client import serve

pytestmark = pytest.mark.requires("writes")


@pytest.fixture
async def agent(db):
    db.run(
        "CREATE TABLE items (id int PRIMARY KEY, price int)",
        "INSERT INTO items VALUES (1, 10), (2, 10), (3, 20)",
        "CREATE TABLE sales (item_id int, FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE)",
        "INSERT INTO sales VALUES (1), (1)",
    )
    async with serve(db, allow_writes=True, allow_ddl=True) as agent:
        yield agent


async def test_mismatch_changes_nothing_and_gives_both_counts(db, agent):
    for expected_count in (0, "0", 1, 4):
        error = await agent.call_for_error("execute", sql="DELETE FROM items WHERE id = 1", expect_rows=expected_count)
        assert error.startswith("Refused: this changes 3 rows (1 directly, 2 through")
        assert f"expect_rows is {expected_count}. Nothing was changed." in error
    assert "expect_rows" in await agent.call_for_error("execute", sql="DELETE FROM items WHERE id = 1", expect_rows=-1)
    assert db.fetch_rows("SELECT count(*) FROM sales") == [(2,)]
    assert "0 rows" in await agent.call("execute", sql="DELETE FROM items WHERE id = 9", expect_rows=0)
    assert "3 rows" in await agent.call("execute", sql="DELETE FROM items WHERE id = 1", expect_rows="")


async def test_count_of_dry_run_commits_the_batch(db, agent):
    conflict = db.select_for_engine(mysql="ON DUPLICATE KEY UPDATE", default="ON CONFLICT (id) DO UPDATE SET")
    sql = f"""UPDATE items SET price = 20 WHERE id >= 2; DELETE FROM items WHERE id = 1;
        INSERT INTO items VALUES (3, 0) {conflict} price = 5"""
    (row_count,) = re.findall(r"expect_rows=(\d+)", await agent.call("execute", sql=sql, dry_run=True))
    assert int(row_count) == db.select_for_engine(mysql=5, default=6)  # MySQL does not count the unchanged row.
    assert (await agent.call("execute", sql=sql, expect_rows=int(row_count))).startswith("Committed.")
    assert db.fetch_rows("SELECT * FROM items ORDER BY id") == [(2, 20), (3, 5)]


async def test_discarded_data_is_refused(db, agent):
    assert "cannot count" in await agent.call_for_error("execute", sql="DROP TABLE sales", expect_rows=0)
    assert db.fetch_rows("SELECT count(*) FROM sales") == [(2,)]


@pytest.mark.engines("sqlite", "postgres")
async def test_schema_change_counts_no_rows(agent):
    sql = "CREATE TABLE tag (id int); INSERT INTO tag VALUES (1)"
    assert "expect_rows" not in await agent.call("execute", sql=f"{sql}; DROP TABLE sales", dry_run=True)
    assert "changes 1 row," in await agent.call_for_error("execute", sql=sql, expect_rows=2)
    assert (await agent.call("execute", sql=sql, expect_rows=1)).startswith("Committed.")


@pytest.mark.engines("mysql", "mariadb")
async def test_statement_without_rollback_is_refused_before_it_runs(db, agent):
    db.run("CREATE TABLE log (n int) ENGINE = MyISAM")
    for sql in ("INSERT INTO log VALUES (1)", "CREATE TABLE tag (id int)"):
        assert "expect_rows needs a rollback" in await agent.call_for_error("execute", sql=sql, expect_rows=1)
    assert db.fetch_rows("SELECT count(*) FROM log") == [(0,)]
    assert db.fetch_rows("SHOW TABLES LIKE 'tag'") == []
