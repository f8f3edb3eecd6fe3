import re

import pytest

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout
from dbmcp.engines.registry import create_engine
from dbmcp.shared_engine import SharedEngine
from support.client import serve

SHOP_DDL = (
    "CREATE TABLE users (id int PRIMARY KEY, email varchar(80) NOT NULL UNIQUE, city varchar(30))",
    """CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL, quantity int NOT NULL DEFAULT 1,
        CHECK (quantity > 0), FOREIGN KEY (user_id) REFERENCES users (id))""",
    "CREATE INDEX by_quantity ON orders (quantity, id)",
    "CREATE TABLE avatars (user_id int NOT NULL PRIMARY KEY, FOREIGN KEY (user_id) REFERENCES users (id))",
    "CREATE VIEW bulk AS SELECT id FROM orders WHERE quantity > 99",
)


def get_table_line(text, name):
    (line,) = (line for line in text.splitlines() if line.startswith(f"{name} "))
    return line


@pytest.mark.requires("keys")
async def test_schema_lists_each_table_on_one_line_with_types_nullability_and_keys(db):
    db.run(*SHOP_DDL)
    async with serve(db) as agent:
        text = await agent.call("schema")
        assert await agent.read_resource("schema") == text
    heading, *lines = text.splitlines()
    assert re.match(r"(SQLite|PostgreSQL|MySQL|MariaDB|DuckDB) \d.*, 3 tables, 1 view", heading)
    assert lines == [
        "avatars 0 rows: user_id int pk -> users.id 1:1",
        "orders 0 rows: id int pk, user_id int -> users.id, quantity int",
        db.adapt_type_names("users 0 rows: id int pk, email varchar(80) unique, city varchar(30)?"),
        "bulk view: id int",
    ]


@pytest.mark.requires("keys", "indexes")
async def test_named_tables_include_defaults_indexes_checks_and_references(db):
    db.run(*SHOP_DDL)
    async with serve(db) as agent:
        text = await agent.call("schema", tables=["ORDERS", "users", "bulk"])
    assert "quantity int default 1" in text
    assert "by_quantity (quantity, id)" in text
    assert re.search(r"\n  checks: .*quantity`? > 0", text) or text.startswith("MySQL 5.7")  # 5.7 ignores CHECK
    assert "\n  referenced by: avatars.user_id; orders.user_id" in text
    assert re.search(r"\n  definition: (?i:select) .*> 99", text)
    assert "\navatars" not in text


async def test_unknown_table_name_adds_note_and_known_tables_are_returned(db):
    db.run(*SHOP_DDL)
    async with serve(db) as agent:
        text = await agent.call("schema", tables=["usres", *(f"nothing{n}" for n in range(9)), "orders"])
        assert "No table usres. Nearest: users." in await agent.call_for_error("schema", tables=["usres"])
    assert get_table_line(text, "orders")
    assert "note: No table usres. Nearest: users." in text


@pytest.mark.requires("alter_table")
async def test_schema_reflects_ddl_changes_immediately(db):
    db.run("CREATE TABLE first_one (id int)")
    async with serve(db) as agent:
        assert "colour" not in await agent.call("schema") + await agent.call("schema", search="colour")
        db.run("ALTER TABLE first_one ADD COLUMN colour varchar(9)", "CREATE TABLE second_one (id int)")
        assert db.adapt_type_names("colour varchar(9)?") in await agent.call("schema", search="colour")
        db.run("DROP TABLE first_one", "INSERT INTO second_one VALUES (1)")
        assert (await agent.call("schema")).splitlines()[1:] == ["second_one 1 row: id int?"]


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_catalog_is_read_once_per_call(db):
    database = Database("test", SharedEngine(create_engine(db.url, Settings())), Settings())
    async with enforce_timeout(20):
        first_catalog = await database.get_catalog()
        db.run("CREATE TABLE late (id int)")
        assert await database.get_catalog() is first_catalog
    async with enforce_timeout(20):
        assert (await database.get_catalog()).find_tables_by_name("late")
    await database.close()


@pytest.mark.fails_on("trino", reason="Trino rejects unquoted non-ASCII names, and folds names to lower case")
async def test_displayed_identifiers_are_valid_in_sql(db):
    sql = 'CREATE TABLE "Order Items" ("select" int, "Unit-Price" int, "MixedCase" int, 数量 int)'
    db.run(sql.replace('"', db.select_for_engine(mysql="`", mariadb="`", default='"')))
    async with serve(db) as agent:
        table, columns = (await agent.call("schema")).splitlines()[1].split(" 0 rows: ")
        reply = await agent.query(f"SELECT {columns.replace(' int?', '')} FROM {table}")
        assert table in await agent.call("schema", tables=[table])
    assert reply.startswith("select,Unit-Price,MixedCase,数量\n")


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_line_breaks_in_comments_and_enum_labels_are_escaped(db):
    labels, comment = "('a, b', 'two\nlines', 'ok')", "'Cents */\nfake 9 rows: x'"
    postgres_sql = (
        f"CREATE TYPE mood AS ENUM {labels}; CREATE TABLE t (m mood);"
        f"COMMENT ON COLUMN t.m IS {comment}; COMMENT ON TABLE t IS '心情'"
    )
    db.run(
        db.select_for_engine(
            postgres=postgres_sql, default=f"CREATE TABLE t (m enum{labels} COMMENT {comment}) COMMENT '心情'"
        )
    )
    async with serve(db) as agent:
        _, line = (await agent.call("schema")).splitlines()
    assert line.startswith("t 0 rows /* 心情 */: m ")
    assert line.endswith(r"? {'a, b', 'two\nlines', ok} /* Cents * / fake 9 rows: x */")


async def test_partitions_are_collapsed_and_other_schemas_are_listed(postgres_db):
    postgres_db.run(
        """CREATE TABLE events (day date NOT NULL) PARTITION BY RANGE (day);
        CREATE TABLE events_a PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
        CREATE TABLE events_b PARTITION OF events FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
        INSERT INTO events VALUES ('2024-03-01'), ('2025-04-02');
        CREATE MATERIALIZED VIEW days AS SELECT day FROM events;
        CREATE MATERIALIZED VIEW unfilled AS SELECT day FROM events WITH NO DATA;
        CREATE SCHEMA "Sales"; CREATE TABLE "Sales".events (id int)"""
    )
    async with serve(postgres_db) as agent:
        text = await agent.call("schema")
        assert (await agent.call("schema", tables=["sales.*"])).splitlines()[1:] == ['"Sales".events 0 rows: id int?']
    assert get_table_line(text, "events") == "events 2 rows in 2 partitions: day date 2024-03-01..2025-04-02"
    assert get_table_line(text, "days").startswith("days materialized view 2 rows")
    assert re.search(r": day date, unreadable \(.*has not been populated", get_table_line(text, "unfilled"))
    assert "events_a" not in text
    assert get_table_line(text, '"Sales".events')


async def test_schemas_setting_restricts_listing_and_search(postgres_db):
    postgres_db.run("CREATE SCHEMA a; CREATE TABLE a.cats (id int); CREATE TABLE dogs (id int)")
    async with serve(postgres_db, schemas="a,typo") as agent:
        text = await agent.call("schema") + await agent.call("schema", search="dogs")
    assert "a.cats" in text
    assert "dogs" not in text
    assert "note: the schemas setting names typo" in text


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_broken_view_is_marked_unreadable(db):
    db.run("CREATE TABLE gone (id int)", "CREATE VIEW broken AS SELECT id FROM gone", "DROP TABLE gone")
    async with serve(db) as agent:
        assert "unreadable (" in get_table_line(await agent.call("schema"), "broken")


async def test_empty_database_reports_no_tables(db):
    async with serve(db) as agent:
        assert (await agent.call("schema")).endswith("no tables")
        assert (await agent.call("schema", search="users")).endswith("no tables")


async def test_large_schema_lists_names_only_and_glob_returns_columns(sqlite_db):
    sqlite_db.run(";".join(f"CREATE TABLE part_{n} (id int, weight_in_grams int)" for n in range(120)))
    async with serve(sqlite_db, max_bytes=1500) as agent:
        text = await agent.call("schema")
        glob_reply = await agent.call("schema", tables=["part_11*"])
    assert "Names only" in text
    assert len(re.findall(r"part_\d+", text)) == 120
    assert glob_reply.count("weight_in_grams int?") == 11


async def test_search_selects_displayed_columns_of_wide_table(sqlite_db):
    sqlite_db.run(f"CREATE TABLE wide ({', '.join(f'reading_{n} real' for n in range(999))}, humidity real)")
    async with serve(sqlite_db, max_bytes=2000) as agent:
        without_search = await agent.call("schema", tables=["wide"])
        with_search = await agent.call("schema", tables=["wide"], search="humidity")
    assert "more columns" in without_search
    assert "humidity" not in without_search
    assert "humidity real?" in with_search


async def test_notes_file_is_reread_on_each_call_and_truncated_before_schema(sqlite_db, tmp_path):
    sqlite_db.run(*SHOP_DDL)
    notes_path = tmp_path / "notes.md"
    async with serve(sqlite_db, notes=notes_path, max_bytes=2000) as agent:
        assert "notes.md cannot be read: No such file" in await agent.call("schema")
        notes_path.write_text("收入 excludes refunds.\r\n", encoding="utf-8-sig")
        assert (await agent.call("schema", search="orders")).endswith("notes:\n收入 excludes refunds.")
        notes_path.write_text("收入", encoding="utf-16")
        assert "notes.md is not UTF-8" in await agent.call("schema")
        notes_path.write_text("A long rule.\n" * 10_000)
        text = await agent.call("schema")
    assert get_table_line(text, "users").endswith("city varchar(30)?")
    assert text.endswith("[cut at the reply limit]")
    assert len(text.encode()) <= 2000


async def test_sakila_schema_is_complete_and_under_size_limit(sakila):
    async with serve(sakila) as agent:
        text = await agent.call("schema")
    assert "rental_id int pk" in get_table_line(text, "rental")
    # One o200k token is about 3.7 bytes here, so this is under a third of DBHub's 5,300.
    assert len(text.encode()) < 5_500


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
@pytest.mark.parametrize("name", ["[Work]/Inbox", 'a"b`c', "a.b", " a*", "a\nnote: b", "note"])
async def test_displayed_name_with_special_characters_is_accepted_as_argument(db, name):
    quote = db.select_for_engine(mysql="`", default='"')
    quoted = quote + name.replace(quote, quote * 2) + quote
    db.run(f"CREATE TABLE {quoted} ({quoted} int)", f"INSERT INTO {quoted} VALUES (7)")
    async with serve(db) as agent:
        _, line = (await agent.call("schema")).splitlines()
        displayed_name = line.partition(" 1 row: ")[0]
        assert (await agent.call("schema", tables=[displayed_name])).splitlines()[1] == line
        heading, column_line = (
            await agent.call("profile", table=displayed_name, columns=[displayed_name])
        ).splitlines()
    assert heading.endswith(": 1 row")
    assert not heading.startswith("note:")
    assert column_line == f"{displayed_name} int: 0 NULL, 1 distinct; top 7 ×1"
