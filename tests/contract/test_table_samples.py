from contextlib import asynccontextmanager

import pytest

from dbmcp.analysis.table_samples import get_cached_sample, read_table_samples
from dbmcp.analysis.table_samples.sample import MAX_JSON_LENGTH, MAX_TEXT_LENGTH
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.shared_engine import SharedEngine

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

TIMEOUT_SECONDS = 60


@asynccontextmanager
async def open_database(db, **options):
    settings = Settings(**options)
    database = Database("test", SharedEngine(create_engine(db.url, settings)), settings)
    try:
        yield database
    finally:
        await database.close()


async def read_samples(database, timeout_seconds=TIMEOUT_SECONDS):
    catalog = await database.get_catalog()
    samples = await read_table_samples(database, list(catalog.tables.values()), timeout_seconds)
    return {name.name: sample for name, sample in samples.items()}


async def test_small_tables_are_read_in_full_with_long_values_truncated(db):
    db.run(
        "CREATE TABLE pages (id int, body text, due date)",
        f"INSERT INTO pages VALUES (1, '{'x' * 3000}', DATE('2025-01-02')), (2, '[{'1' * 3000}]', NULL)",
        "CREATE TABLE tags (label varchar(9))",
        "INSERT INTO tags VALUES ('red')",
        "CREATE VIEW labels AS SELECT label FROM tags",
    )
    async with open_database(db) as database:
        samples = await read_samples(database)
    assert samples.keys() == {"pages", "tags"}
    assert samples["tags"].decode_columns() == {"label": ["red"]}
    assert samples["pages"].has_all_rows
    columns = samples["pages"].decode_columns()
    assert list(map(len, columns["body"])) == [MAX_TEXT_LENGTH, MAX_JSON_LENGTH]
    assert columns["due"] == ["2025-01-02", None]


@pytest.mark.parametrize("key_sql", ["PRIMARY KEY", ""])
@pytest.mark.parametrize("row_count", [301, 30_000])
async def test_sample_of_larger_table_includes_late_rows_and_no_duplicates(db, key_sql, row_count):
    db.run(
        f"CREATE TABLE events (id int {key_sql})", f"INSERT INTO events SELECT n FROM {db.build_series_sql(row_count)}"
    )
    async with open_database(db) as database:
        sample = (await read_samples(database))["events"]
    ids = list(map(int, sample.decode_columns()["id"]))
    assert not sample.has_all_rows
    assert 100 <= len(ids) == len(set(ids)) <= 300
    assert max(ids) > row_count / 2


async def test_sample_is_reused_until_rows_or_definition_change(db):
    db.run("CREATE TABLE tags (label varchar(9))", "CREATE TABLE other (id int)")
    async with open_database(db) as database:
        assert (await read_samples(database))["tags"].decode_columns() == {"label": []}
        db.run("INSERT INTO tags VALUES ('red')")
        sample = (await read_samples(database))["tags"]
        assert sample.decode_columns() == {"label": ["red"]}
        db.run("ALTER TABLE other ADD COLUMN size int")
        assert (await read_samples(database))["tags"] is sample
        db.run("ALTER TABLE tags ADD COLUMN size int")
        [table] = (await database.get_catalog()).find_tables_by_name("tags")
        assert get_cached_sample(database, table) is None
        assert (await read_samples(database))["tags"].decode_columns() == {"label": ["red"], "size": [None]}


async def test_hide_mask_and_sample_values_apply(db):
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, email varchar(20), pin varchar(9), city varchar(9))",
        f"INSERT INTO users SELECT n, 'a@b.c', '1234', 'Oslo' FROM {db.build_series_sql(400)}",
    )
    async with open_database(db, hide=("users.pin",), mask=("users.email", "users.id")) as database:
        assert (await read_samples(database))["users"].decode_columns() == {"city": ["Oslo"] * 300}
    async with open_database(db, sample_values=False) as database:
        assert await read_samples(database) == {}


async def test_later_call_reads_tables_that_timed_out(db):
    db.run("CREATE TABLE tags (label varchar(9))", "INSERT INTO tags VALUES ('red')")
    async with open_database(db) as database:
        assert await read_samples(database, timeout_seconds=0) == {}
        assert (await read_samples(database))["tags"].row_count == 1


async def test_unreadable_column_is_omitted(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE documents (id int, body text)",
        "INSERT INTO documents VALUES (1, 'not JSON')",
        "ALTER TABLE documents ADD COLUMN title text AS (json_extract(body, '$.title'))",
        "CREATE TABLE tags AS SELECT 'red' AS label",
    )
    async with open_database(sqlite_db) as database:
        samples = await read_samples(database)
    assert samples["documents"].decode_columns() == {"id": [1], "body": ["not JSON"]}
    assert samples["tags"].decode_columns() == {"label": ["red"]}
