from contextlib import closing

import pytest

from support.client import serve

TABLES = ("users", "posts", "`the likes`", "photos")
SCHEMA = """
    CREATE TABLE users (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES users (id) ON DELETE CASCADE);
    CREATE TABLE posts (author int, n int, PRIMARY KEY (author, n),
        FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE);
    CREATE TABLE `the likes` (id int PRIMARY KEY, fan int, author int, n int,
        FOREIGN KEY (fan) REFERENCES users (id) ON DELETE CASCADE,
        FOREIGN KEY (author, n) REFERENCES posts (author, n) ON DELETE CASCADE);
    CREATE TABLE photos (owner int, FOREIGN KEY (owner) REFERENCES users (id) ON DELETE SET NULL);
    INSERT INTO users VALUES (1, NULL), (2, 1), (3, 2), (4, NULL), (5, NULL);
    INSERT INTO posts VALUES (1, 1), (1, 2), (3, 1), (4, 1);
    INSERT INTO `the likes` VALUES (1, 1, 1, 1), (2, 4, 3, 1), (3, 2, 4, 1), (4, 4, 4, 1);
    INSERT INTO photos VALUES (3), (3), (4)"""
DELETE_STATEMENTS = (
    "DELETE FROM users WHERE id = 1",
    "DELETE FROM users WHERE id = 5",
    "/* DELETE FROM x */ delete from `users` where id < 5 and 'from %' <> '' order by id desc limit 2 -- why",
    "DELETE u FROM users AS u JOIN posts AS p ON p.author = u.id WHERE p.author = 4",
    "DELETE FROM posts USING posts JOIN users ON users.id = posts.author WHERE users.boss IS NULL",
    "DELETE FROM users WHERE id IN (SELECT author FROM (SELECT 3 AS author) AS chosen)",
)


def count_changed_rows(db, sql):
    with closing(db.connect()) as connection, connection.cursor() as cursor:

        def count_rows():
            sources = [*TABLES[:-1], "photos WHERE owner IS NOT NULL"]
            cursor.execute("SELECT " + " + ".join(f"(SELECT count(*) FROM {source})" for source in sources))
            return cursor.fetchone()[0]

        initial_count = count_rows()
        cursor.execute(sql)
        changed_count = initial_count - count_rows()
        connection.rollback()
    return changed_count


async def test_dry_run_count_includes_cascaded_rows(mysql_db):
    mysql_db.run(SCHEMA)
    engine_specific_sql = mysql_db.select_for_engine(
        mysql="WITH chosen AS (SELECT 2 AS id) DELETE FROM users WHERE id IN (SELECT id FROM chosen)",
        mariadb="DELETE FROM users WHERE id = 2 RETURNING id, abs(boss)",
    )
    async with serve(mysql_db, allow_writes=True) as agent:
        for sql in (*DELETE_STATEMENTS, engine_specific_sql):
            reply = await agent.call("execute", sql=sql, dry_run=True)
            assert f"\n{count_changed_rows(mysql_db, sql)} row" in reply, sql


@pytest.mark.parametrize("condition", ["nmae = 1", "id = 1 LIMIT 1, 1"])
async def test_invalid_delete_reports_error_of_original_statement(mysql_db, condition):
    mysql_db.run(SCHEMA)
    async with serve(mysql_db, allow_writes=True) as agent:
        error = await agent.call_for_error("execute", sql=f"DELETE FROM users WHERE {condition}")
    assert "deleted" not in error and error.endswith("Nothing was changed.")


@pytest.mark.engines("mariadb")
async def test_delete_works_on_table_without_savepoint_support(mysql_db):
    mysql_db.run("CREATE TABLE t (id int) ENGINE = Aria; INSERT INTO t VALUES (1), (2)")
    async with serve(mysql_db, allow_writes=True) as agent:
        assert await agent.call("execute", sql="DELETE FROM t WHERE id = 1") == "Committed.\n1 row affected"
