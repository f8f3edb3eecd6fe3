"""`mask` lets a model count, group and join on a column without seeing its values."""

import asyncio
import json
import re

import pytest

from dbmcp.config.model import Config, QueryParameter, SavedQuery
from dbmcp.config.settings import Settings
from dbmcp.model.pseudonyms import MASK_KEY, compute_pseudonym
from support import async_wait_until
from support.client import serve

MASK_PATTERNS = ["*.email", "users.salary"]
ANN_EMAIL = "ann.müller@example.com"
BOB_EMAIL = "bob@example.com"
WRITABLE_ENGINES = ("sqlite", "postgres", "mysql", "mariadb")


def get_pseudonym(value):
    return compute_pseudonym(str(value).encode())


def create_tables(db):
    date_prefix = db.select_for_engine(sqlite="", default="DATE")
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, email varchar(40) UNIQUE, salary int, joined date)",
        "CREATE TABLE orders (id int PRIMARY KEY, email varchar(60), total int)",
        f"""INSERT INTO users VALUES (1, '{ANN_EMAIL}', 98761, {date_prefix} '2025-01-01'),
            (2, '{BOB_EMAIL}', 98762, {date_prefix} '2025-01-02'), (3, NULL, NULL, NULL)""",
        f"INSERT INTO orders VALUES (1, '{ANN_EMAIL}', 10), (2, '{ANN_EMAIL}', 20), (3, '{BOB_EMAIL}', 5)",
        "CREATE VIEW contacts AS SELECT id, email AS address, upper(email) AS loud FROM users",
        "CREATE VIEW well_paid AS SELECT id FROM users WHERE salary > 98761",
    )
    db.analyze()
    return db


@pytest.fixture(scope="module")
def database(module_db):
    return create_tables(module_db)


def assert_no_leak(text):
    assert not re.search(f"(?i)example|9876|{MASK_KEY[:12]}", text), text


async def test_every_engine_computes_the_same_pseudonyms(database):
    async with serve(database, mask=MASK_PATTERNS) as client:
        assert await client.query_value("SELECT email, salary FROM users ORDER BY id") == "\n".join(
            [
                f"{get_pseudonym(ANN_EMAIL)},{get_pseudonym(98761)}",
                f"{get_pseudonym(BOB_EMAIL)},{get_pseudonym(98762)}",
                "NULL,NULL",
            ]
        )
        assert await client.query_value("SELECT address FROM contacts WHERE id = 1") == get_pseudonym(ANN_EMAIL)


async def test_counts_groups_and_joins_on_masked_column_are_correct_without_note(database):
    expected_values = {
        "SELECT count(email), count(DISTINCT email) FROM orders": "3,2",
        "SELECT count(*) FROM users WHERE email IS NULL": "1",
        "SELECT sum(total) FROM orders GROUP BY email ORDER BY 1": "5\n30",
        "SELECT u.id, sum(total) FROM users u JOIN orders o ON o.email = u.email GROUP BY u.id ORDER BY 1": "1,30\n2,5",
        "SELECT count(*) FROM users JOIN orders USING (email)": "3",
        "SELECT id FROM users WHERE email IN (SELECT email FROM orders WHERE total = 5)": "2",
        f"SELECT id FROM users WHERE email = '{get_pseudonym(BOB_EMAIL)}'": "2",
    }
    async with serve(database, mask=MASK_PATTERNS) as client:
        for sql, expected in expected_values.items():
            assert await client.query_value(sql) == expected, sql
            assert "masked" not in await client.query(sql), sql


async def test_comparison_of_masked_column_with_plaintext_adds_note(database):
    async with serve(database, mask=MASK_PATTERNS) as client:
        for condition in (
            f"email = '{BOB_EMAIL}'",
            "lower(email) LIKE '%.com'",
            f"email IN ('{BOB_EMAIL}')",
            "salary = '98761'",
        ):
            reply = await client.query(f"SELECT count(*) FROM (SELECT * FROM users) u WHERE {condition}")
            assert reply.split("\n")[1] == "0" and "is masked, so this comparison tests" in reply, reply
        for sql in ("SELECT sum(salary) FROM users", "SELECT id FROM users WHERE salary > 5"):
            assert "users.salary is masked" in (await client.call_for_result("query", sql=sql)).content[0].text, sql


async def test_derived_columns_and_views_are_masked_or_hidden(database):
    async with serve(database, mask=MASK_PATTERNS) as client:
        schema = await client.call("schema")
        assert re.search(r"email text\?? masked", schema) and "address text masked" in schema
        assert "loud" not in schema and "well_paid" not in schema


async def test_no_tool_reveals_masked_value_or_mask_key(database, tmp_path):
    join_sql = "SELECT o.total FROM users u JOIN orders o ON o.email > u.email WHERE u.id = 1 ORDER BY u.email"
    calls = [
        ("schema", {"tables": ["users", "orders"]}),
        ("profile", {"table": "users", "columns": ["email", "salary"]}),
        ("trend", {"table": "users", "by": "email"}),
        ("explain", {"sql": join_sql}),
        ("explain", {"sql": join_sql, "analyze": True}),
        ("export", {"sql": "SELECT * FROM users", "file": "users.csv"}),
        ("query", {"sql": "SELECT (SELECT max(email) FROM users), (SELECT max(salary) FROM users)"}),
    ]
    failing_statements = [
        "SELECT CAST(email AS integer) + nope FROM users",
        "SELECT id FROM FROM users",
        "EXPLAIN SELECT email FROM users",
        database.select_for_engine(
            postgres="SELECT $1 FROM users",
            mysql="SELECT @dbmcp_secret, email FROM users",
            sqlite="SELECT dbmcp_pseudonym(1, NULL)",
            trino="SELECT ? FROM users",
        ),
    ]
    async with serve(database, mask=MASK_PATTERNS, export_dir=tmp_path, audit_log=tmp_path / "audit.jsonl") as client:
        for tool, arguments in calls:
            assert_no_leak(await client.call(tool, **arguments))
        for sql in failing_statements:
            assert_no_leak(await client.call_for_error("query", sql=sql))
    assert get_pseudonym(ANN_EMAIL) in (tmp_path / "users.csv").read_text(encoding="utf-8")
    assert_no_leak(str([json.loads(line).get("sql") for line in (tmp_path / "audit.jsonl").open(encoding="utf-8")]))


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_activity_view_does_not_reveal_mask_key_to_unmasked_client(database):
    sleep_call, activity_sql = database.select_for_engine(
        postgres=("pg_sleep(20)", "SELECT query FROM pg_stat_activity"),
        mysql=("SLEEP(20)", "SELECT info FROM information_schema.processlist"),
    )
    async with serve(database, mask=MASK_PATTERNS) as masked_client, serve(database) as client:
        query_task = asyncio.create_task(
            masked_client.call_for_result("query", sql=f"SELECT {sleep_call}, email FROM users")
        )
        await async_wait_until(
            lambda: database.count_running_statements(sleep_call), description="the statement to start"
        )
        reply = await client.query(activity_sql)
        query_task.cancel()
        if database.dialect == "mysql":
            variables_reply = await client.call_for_error(
                "query", sql="SELECT * FROM performance_schema.user_variables_by_thread"
            )
            assert variables_reply.startswith("Refused:")
    assert sleep_call in reply and MASK_KEY[:12] not in reply


@pytest.mark.engines("trino")
async def test_trino_query_history_omits_the_key(database):
    async with serve(database, mask=MASK_PATTERNS) as client:
        await client.query("SELECT email FROM users")
    async with serve(database) as client:
        reply = await client.query("SELECT query FROM system.runtime.queries WHERE query LIKE '%secret%'")
    assert "/* secret */ '***'" in reply and MASK_KEY[:12] not in reply


async def test_saved_query_binds_parameters_before_and_after_mask_key(database):
    sql = "SELECT :low AS low, email FROM users WHERE id = :id"
    query = SavedQuery("find", "default", "", sql, {"low": QueryParameter("integer"), "id": QueryParameter("integer")})
    config = Config.for_single_database(str(database.url), Settings(mask=MASK_PATTERNS))
    async with serve(Config(config.settings, config.databases, (query,))) as client:
        assert f"7,{get_pseudonym(BOB_EMAIL)}\n" in await client.call("find", low=7, id=2)


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_equal_values_of_different_types_have_equal_pseudonyms(db):
    blob_type, blob = db.select_for_engine(postgres=("bytea", r"'\xff00'"), default=("blob", "x'ff00'"))
    db.run(
        f"CREATE TABLE a (x bigint, y decimal(8, 1), z {blob_type}); INSERT INTO a VALUES (100, 1.5, {blob})",
        f"CREATE TABLE b (x decimal(8, 2), y decimal(8, 3), z {blob_type}); INSERT INTO b VALUES (100, 1.5, {blob})",
    )
    expected = ",".join([get_pseudonym(100), get_pseudonym(1.5), compute_pseudonym(b"\xff\0")])
    async with serve(db, mask=["a.*", "b.*"]) as client:
        assert await client.query_value("SELECT * FROM a UNION SELECT * FROM b") == expected


async def test_sqlite_utf16_text_has_the_same_pseudonym(sqlite_db):
    sqlite_db.run(
        f"VACUUM; PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (email text); INSERT INTO t VALUES ('{ANN_EMAIL}')"
    )
    async with serve(sqlite_db, mask=["t.email"]) as client:
        assert await client.query_value("SELECT email FROM t") == get_pseudonym(ANN_EMAIL)


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_write_cannot_read_masked_column_or_compute_pseudonym_of_chosen_value(db):
    async with serve(create_tables(db), mask=MASK_PATTERNS, allow_writes=True, allow_ddl=True) as client:
        for sql in (
            "UPDATE orders SET total = length(email) WHERE id = 1",
            "DELETE FROM users WHERE email LIKE 'a%'",
            "INSERT INTO orders (id, total) SELECT id + 9, salary FROM users",
            "INSERT INTO orders (id, email) VALUES (9, 'guess')",
            "CREATE TABLE copy AS SELECT * FROM users",
            "CREATE VIEW guesses AS SELECT 'guess' AS email",
            "CREATE VIEW guesses AS SELECT 'guess' AS " + db.select_for_engine(mysql="` email`", default='" email"'),
            "CREATE TABLE guesses AS SELECT trim('guess' /* email */)",
        ):
            assert (await client.call_for_error("execute", sql=sql)).startswith("Refused:"), sql
        await client.call("execute", sql="CREATE TABLE totals AS SELECT id, total + 1 AS more FROM orders")
        reply = await client.call("execute", sql="UPDATE orders SET total = 1 WHERE id = 3; SELECT * FROM orders")
        assert f"3,{get_pseudonym(BOB_EMAIL)},1" in reply
        assert_no_leak(reply)


async def test_foreign_key_to_masked_column_is_masked_and_joinable(postgres_db):
    postgres_db.run(
        "CREATE TABLE users (code text PRIMARY KEY); CREATE TABLE visits (visitor text REFERENCES users)",
        "INSERT INTO users VALUES ('a1'); INSERT INTO visits VALUES ('a1')",
    )
    async with serve(postgres_db, mask=["users.code"]) as client:
        assert await client.query_value("SELECT visitor FROM visits JOIN users ON code = visitor") == get_pseudonym(
            "a1"
        )
        assert "visitor text? masked -> users" in await client.call("schema")


async def test_unmatched_mask_pattern_makes_database_unavailable(sqlite_db):
    async with serve(create_tables(sqlite_db), mask=["users"]) as client:
        assert "mask pattern 'users' matches no column" in await client.call_for_error("query", sql="SELECT 1")
