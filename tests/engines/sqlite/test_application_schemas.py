"""Schemas that use application-defined collations and functions, or names that are not valid UTF-8."""

import sqlite3
from contextlib import closing

import pytest

from support.client import serve
from support.health import get_health_report

WORDS = ["apple", "Apple", "banana", "Cherry", "éclair", "fig", "grape", "Kiwi", "lemon", "mango"]


def compare_reversed(left, right):
    return (left < right) - (left > right)


def compare_ignoring_case(left, right):
    return compare_reversed(right.lower(), left.lower())


def run_as_application(db, script, collation=compare_reversed):
    with closing(db.connect(autocommit=True)) as connection:
        connection.create_collation("app", collation)
        connection.create_function("app_sort", 1, str.upper, deterministic=True)
        connection.executescript(script)
        return connection.execute("PRAGMA integrity_check").fetchall()


def format_values(words):
    return ", ".join(f"('{word}', {index})" for index, word in enumerate(words))


def misencode_name(db, name):
    """Replace each `e` in `name` with the Latin-1 byte for `é`."""
    encoded = f"CAST(x'{name.replace('e', 'é').encode('latin-1').hex()}' AS text)"
    assignments = (f"{column} = replace({column}, '{name}', {encoded})" for column in ("name", "tbl_name", "sql"))
    db.run(f"PRAGMA writable_schema = ON; UPDATE sqlite_master SET {', '.join(assignments)}")


@pytest.mark.parametrize(
    "index_sql", ["INDEX i ON t (word)", "UNIQUE INDEX i ON t (word, n)", "INDEX i ON t (word) WHERE n >= 0"]
)
async def test_index_with_unknown_collation_is_not_used_for_lookups_or_order(sqlite_db, index_sql):
    run_as_application(
        sqlite_db,
        f"CREATE TABLE t (word text COLLATE app, n int); CREATE {index_sql}; "
        f"INSERT INTO t VALUES {format_values(WORDS)}",
    )
    async with serve(sqlite_db) as agent:
        assert await agent.query("SELECT count(*) AS c FROM t") == "c\n10\n\n1 row"
        for index, word in enumerate(WORDS):
            reply = await agent.query(f"SELECT n FROM t WHERE word = '{word}' AND n >= 0")
            assert reply.startswith(f"n\n{index}\n\n") and "collation app" in reply
        assert await agent.query_value("SELECT word FROM t ORDER BY word LIMIT 3") == "Apple\napple\nbanana"
        assert "10 distinct" in await agent.call("profile", table="t")
        assert "t 10 rows" in await agent.call("schema")
        assert "scan" in await agent.call("explain", sql="SELECT word FROM t WHERE word = 'fig'")


async def test_in_subquery_on_collated_index_fails_and_suggests_collate_binary(sqlite_db):
    run_as_application(
        sqlite_db,
        f"CREATE TABLE t (word text COLLATE app UNIQUE, n int); INSERT INTO t VALUES {format_values(WORDS)}",
    )
    sql = "SELECT sum(word {0} IN (SELECT word {0} FROM t)) FROM t"
    async with serve(sqlite_db) as agent:
        assert "COLLATE BINARY" in await agent.call_for_error("query", sql=sql.format(""))
        assert await agent.query_value(sql.format("COLLATE BINARY")) == "10"


@pytest.mark.parametrize("options", ["", "WITHOUT ROWID"])
async def test_unique_index_is_searched_only_if_stored_in_fallback_order(sqlite_db, options):
    script = "CREATE TABLE {0} (word text COLLATE app UNIQUE, n int PRIMARY KEY) {1}; INSERT INTO {0} VALUES {2}"
    rows = format_values(WORDS[1:])
    run_as_application(sqlite_db, script.format("reversed", options, rows))
    run_as_application(sqlite_db, script.format("ordered", options, rows), compare_ignoring_case)
    async with serve(sqlite_db) as agent:
        assert await agent.query_value("SELECT n FROM ordered WHERE word = 'mango'") == "8"
        assert "could miss rows" in await agent.call_for_error(
            "query", sql="SELECT n FROM reversed WHERE word = 'mango'"
        )
        assert await agent.query_value("SELECT n FROM reversed WHERE word = 'mango' COLLATE BINARY") == "8"


async def test_clustered_key_is_searched_only_if_stored_in_fallback_order(sqlite_db):
    script = "CREATE TABLE {0} (word text PRIMARY KEY COLLATE app, n int) WITHOUT ROWID; INSERT INTO {0} VALUES {1}"
    run_as_application(sqlite_db, script.format("reversed", format_values(WORDS)))
    run_as_application(sqlite_db, script.format("ordered", format_values(WORDS[1:])), compare_ignoring_case)
    sqlite_db.run("CREATE VIEW words AS SELECT word FROM ordered")
    async with serve(sqlite_db) as agent:
        assert await agent.query_value("SELECT sum(n) FROM reversed") == "45"
        assert await agent.query_value("SELECT n FROM ordered WHERE word = 'mango'") == "8"
        assert "could miss rows" in await agent.call_for_error(
            "query", sql="SELECT n FROM reversed WHERE word = 'mango'"
        )
        assert await agent.query_value("SELECT n FROM reversed WHERE word = 'mango' COLLATE BINARY") == "9"
        schema = await agent.call("schema")
        assert "reversed 10 rows" in schema and "unreadable" not in schema
    report = await get_health_report(sqlite_db)
    assert "integrity" not in report.findings and "no such collation" in report.skip_reasons["integrity"]


async def test_write_needing_unknown_collation_fails_and_keeps_index_intact(sqlite_db):
    run_as_application(
        sqlite_db,
        f"CREATE TABLE t (word text COLLATE app UNIQUE, n int); INSERT INTO t VALUES {format_values(WORDS)}",
    )
    async with serve(sqlite_db, allow_writes=True) as agent:
        assert await agent.query_value("SELECT count(*) FROM t") == "10"
        assert "in that application" in await agent.call_for_error("execute", sql="INSERT INTO t VALUES ('date', 1)")
    assert run_as_application(sqlite_db, "") == [("ok",)]


async def test_generated_column_with_unknown_function_does_not_affect_other_columns(sqlite_db):
    run_as_application(sqlite_db, "CREATE TABLE t (a text, b AS (app_sort(a))); INSERT INTO t VALUES ('x')")
    async with serve(sqlite_db) as agent:
        assert await agent.query_value("SELECT a FROM t") == "x"
        assert "list the other columns" in await agent.call_for_error("query", sql="SELECT * FROM t")


async def test_misencoded_table_and_index_names_do_not_affect_other_tables(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE sale (total int); CREATE INDEX recent ON sale (total); INSERT INTO sale VALUES (5), (7)",
        "CREATE TABLE region (id int); INSERT INTO region VALUES (3); CREATE VIEW v AS SELECT id FROM region",
    )
    misencode_name(sqlite_db, "region")
    misencode_name(sqlite_db, "recent")
    async with serve(sqlite_db) as agent:
        schema = await agent.call("schema")
        assert "sale 2 rows" in schema and r"r\xe9gion" in schema and "not valid UTF-8" in schema
        assert await agent.query_value("SELECT id FROM v") == "3"
    assert "integrity" in (await get_health_report(sqlite_db)).passed_topics


async def test_misencoded_column_is_read_by_its_escaped_name(sqlite_db):
    sqlite_db.run("CREATE TABLE t (id int, annee int); INSERT INTO t VALUES (1, 2020), (2, 2021)")
    misencode_name(sqlite_db, "annee")
    async with serve(sqlite_db, pool_size=1) as agent:
        assert await agent.query("SELECT * FROM t LIMIT 1") == "id,ann\\xe9\\xe9\n1,2020\n\n1 row"
        assert await agent.query_value(r'SELECT id FROM t WHERE "ann\xe9\xe9" = 2021') == "2"
        assert "2020" in await agent.call("profile", table="t")
        assert await agent.query_value("SELECT max(rowid) FROM t") == "2"


async def test_unsupported_library_version_error_names_minimum_version(sqlite_db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 36, 0))
    async with serve(sqlite_db) as agent:
        assert "lowest supported version is 3.37" in await agent.call_for_error("schema")


async def test_corrupt_page_does_not_affect_other_tables(sqlite_db):
    sqlite_db.run("CREATE TABLE damaged (a); CREATE TABLE sale (total int); INSERT INTO sale VALUES (5), (7)")
    with sqlite_db.path.open("r+b") as file:
        file.seek(4096)  # the type of the first table's root page
        file.write(b"\xff")
    async with serve(sqlite_db) as agent:
        assert "2 rows: total" in await agent.call("schema")
        assert "is damaged" in await agent.call_for_error("query", sql="SELECT * FROM damaged")


async def test_invalid_utf8_under_fallback_collation_fails_instead_of_miscounting(sqlite_db):
    run_as_application(
        sqlite_db, "CREATE TABLE t (word COLLATE app); INSERT INTO t VALUES ('a'), (CAST(x'ff' AS text))"
    )
    async with serve(sqlite_db) as agent:
        assert "COLLATE BINARY" in await agent.call_for_error("query", sql="SELECT count(DISTINCT word) FROM t")
        assert await agent.query_value("SELECT count(DISTINCT word COLLATE BINARY) FROM t") == "2"
