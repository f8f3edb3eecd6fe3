from contextlib import closing

import pytest

from dbmcp.errors import RequestError
from dbmcp.model.catalog import Column, ForeignKey, Index, TableKind, TableName
from dbmcp.model.rows import TypeCategory
from dbmcp.model.statistics import ColumnStatistics
from support import wait_until
from support.binaries import uses_oldest_servers

SHOP_SCHEMA_SQL = """
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE DOMAIN code AS varchar(3) NOT NULL DEFAULT 'abc' CHECK (VALUE <> 'VALUE');
CREATE DOMAIN country AS code;
CREATE SCHEMA "Sales";
CREATE TABLE users (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, dropped int, email varchar(45) UNIQUE, mood mood DEFAULT 'ok',
    country country, seen timestamptz(3)[], twice bigint GENERATED ALWAYS AS (id * 2) STORED, CHECK (id > 0));
ALTER TABLE users DROP dropped;
CREATE TABLE "Sales".orders (id serial, user_id bigint REFERENCES users, note text, PRIMARY KEY (user_id, id));
CREATE INDEX by_note ON "Sales".orders (user_id, lower(note)) INCLUDE (id) WHERE id > 0;
CREATE INDEX hashed ON "Sales".orders USING hash (note);
CREATE VIEW emails AS SELECT email FROM users;
CREATE MATERIALIZED VIEW one AS SELECT 1 AS n;
COMMENT ON TABLE users IS 'People';
COMMENT ON COLUMN users.email IS 'Lower case';
"""
USERS, ORDERS = TableName("", "public", "users"), TableName("", "Sales", "orders")


async def get_tables_by_name(database):
    return {name.name: table for name, table in (await database.get_catalog()).tables.items()}


async def test_catalog_reads_columns_keys_indexes_checks_and_views(postgres_db, connect):
    postgres_db.run(SHOP_SCHEMA_SQL)
    tables = await get_tables_by_name(connect(postgres_db))
    assert set(tables) == {"users", "orders", "emails", "one"}
    users, orders = tables["users"], tables["orders"]
    assert users.columns == [
        Column("id", "bigint", TypeCategory.INTEGER, False, "auto"),
        Column("email", "varchar(45)", TypeCategory.TEXT, comment="Lower case", max_length=45),
        Column("mood", "mood", TypeCategory.TEXT, default="'ok'", enum_labels=("sad", "ok")),
        Column("country", "varchar(3)", TypeCategory.TEXT, False, "'abc'", max_length=3),
        Column("seen", "timestamptz(3)[]", TypeCategory.OTHER),
        Column("twice", "bigint", TypeCategory.INTEGER, generation_expression="id * 2"),
    ]
    assert (users.comment, users.checks) == ("People", ["country::text <> 'VALUE'::text", "id > 0"])
    assert users.indexes == [Index("users_email_key", ("email",), is_unique=True)]
    assert (orders.name, orders.primary_key, orders.columns[0].default) == (ORDERS, ("user_id", "id"), "auto")
    assert orders.foreign_keys == [ForeignKey(("user_id",), USERS, ("id",))]
    assert orders.indexes == [
        Index("by_note", ("user_id", "lower(note)"), predicate="id > 0"),
        Index("hashed", ("note",), method="hash"),
    ]
    assert (tables["emails"].kind, tables["one"].kind) == (TableKind.VIEW, TableKind.MATERIALIZED_VIEW)
    assert tables["one"].definition == "SELECT 1 AS n"


async def test_partitions_and_chunks_are_merged_into_parent(postgres_db, connect):
    postgres_db.run(
        """
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE events (n int PRIMARY KEY, user_id int, rare int) PARTITION BY RANGE (n);
        CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (n);
        CREATE TABLE earliest PARTITION OF early DEFAULT;
        CREATE TABLE late PARTITION OF events FOR VALUES FROM (10) TO (100);
        ALTER TABLE early ADD FOREIGN KEY (user_id) REFERENCES users;
        ALTER TABLE late ADD FOREIGN KEY (user_id) REFERENCES users;
        CREATE UNIQUE INDEX ON earliest (user_id);
        CREATE UNIQUE INDEX ON late (user_id);
        CREATE TABLE latest PARTITION OF events DEFAULT;
        ALTER TABLE latest ADD FOREIGN KEY (rare) REFERENCES users;
        INSERT INTO events SELECT generate_series(1, 30);
        CREATE TABLE notes (event int REFERENCES events);
        CREATE TABLE metrics (n int);
        CREATE SCHEMA _timescaledb_internal;
        CREATE TABLE _timescaledb_internal.chunk () INHERITS (metrics);
        INSERT INTO _timescaledb_internal.chunk VALUES (1), (2);
        CREATE TABLE special (extra int) INHERITS (metrics);
        ANALYZE;
        """
    )
    database = connect(postgres_db)
    tables = await get_tables_by_name(database)
    assert set(tables) == {"users", "events", "notes", "metrics", "special"}
    events = tables["events"]
    assert {name.name for name in events.partitions} == {"early", "earliest", "late", "latest"}
    assert (events.row_estimate, tables["metrics"].row_estimate) == (30, 2)
    assert events.foreign_keys == [ForeignKey(("user_id",), USERS, ("id",))]
    assert [(index.columns, index.is_unique) for index in events.indexes] == [(("user_id",), False)]
    assert tables["notes"].foreign_keys == [ForeignKey(("event",), events.name, ("n",))]
    statistics = (await database.get_statistics([events]))[events.name]["n"]
    assert (statistics.distinct_count, statistics.min_value, statistics.max_value) == (30, "1", "30")


async def test_catalog_lists_only_objects_that_role_can_read(postgres_db, connect, unprivileged_role):
    name, url = unprivileged_role
    postgres_db.run(SHOP_SCHEMA_SQL, f'GRANT SELECT ON "Sales".orders TO {name}')
    database = connect(url)
    assert await get_tables_by_name(database) == {}
    postgres_db.run(f'GRANT USAGE ON SCHEMA "Sales" TO {name}')
    assert (await get_tables_by_name(database))["orders"].foreign_keys == []
    postgres_db.run(f"GRANT SELECT (id, mood) ON users TO {name}")
    tables = await get_tables_by_name(database)
    users = tables["users"]
    with pytest.raises(RequestError, match="If only some columns are granted"):
        await database.run_internal_query("SELECT * FROM users")
    assert ([column.name for column in users.columns], users.indexes) == (["id", "mood"], [])
    assert (users.primary_key, users.comment, users.checks) == (("id",), "People", ["id > 0"])
    assert tables["orders"].foreign_keys == [ForeignKey(("user_id",), USERS, ("id",))]
    postgres_db.run(f"GRANT postgres TO {name}")
    assert len(await get_tables_by_name(database)) == 4


SCHEMA_CHANGES = [
    "ALTER TABLE users RENAME email TO mail",
    "ALTER TABLE users ALTER mood SET DEFAULT 'sad'",
    "ALTER TABLE users ALTER mood SET NOT NULL",
    "ALTER TABLE users DROP CONSTRAINT users_id_check",
    "ALTER TYPE mood ADD VALUE 'glad'",
    "ALTER TYPE mood RENAME VALUE 'glad' TO 'happy'",
    "ALTER TYPE mood RENAME TO feeling",
    "ALTER DOMAIN code DROP NOT NULL",
    "COMMENT ON COLUMN users.id IS 'a'",
    "COMMENT ON COLUMN users.id IS 'b'",
    "COMMENT ON COLUMN users.id IS NULL",
    'ALTER SCHEMA "Sales" RENAME TO sales',
    "DROP INDEX sales.hashed",
    "ALTER TABLE sales.orders DISABLE TRIGGER ALL",
    "CREATE OR REPLACE VIEW emails AS SELECT mail AS email FROM users WHERE id > 1",
    "CREATE TABLE child (LIKE sales.orders)",
    "ALTER TABLE child INHERIT sales.orders",
    "INSERT INTO users (mail) VALUES ('a'); ANALYZE users",
]


async def test_catalog_is_cached_until_schema_or_estimate_changes(postgres_db, connect):
    postgres_db.run(SHOP_SCHEMA_SQL, "ANALYZE")
    database = connect(postgres_db)
    catalog = await database.get_catalog()
    postgres_db.run("SELECT txid_current()")
    assert await database.get_catalog() is catalog
    assert await database.get_catalog() is catalog
    for change in SCHEMA_CHANGES:
        postgres_db.run(change)
        previous_catalog, catalog = catalog, await database.get_catalog()
        assert catalog.tables != previous_catalog.tables, change
    assert catalog.tables[USERS].row_estimate == 1


async def test_unanalyzed_table_has_row_estimate(postgres_db, connect):
    postgres_db.run(
        "CREATE TABLE t (n int) WITH (autovacuum_enabled = off)",
        "INSERT INTO t SELECT generate_series(1, 500)",
    )
    wait_until(lambda: postgres_db.fetch_rows("SELECT pg_stat_get_live_tuples('t'::regclass)") == [(500,)])
    assert (await get_tables_by_name(connect(postgres_db)))["t"].row_estimate == 500


async def test_locked_table_yields_partial_catalog_without_blocking(postgres_db, connect):
    postgres_db.run(SHOP_SCHEMA_SQL, 'CREATE INDEX positive ON "Sales".orders (note) WHERE id > 0')
    database = connect(postgres_db)
    with closing(postgres_db.connect()) as migration:
        migration.execute('LOCK TABLE users, "Sales".orders')
        partial_catalog = await database.get_catalog()
    assert "locked" in partial_catalog.notes[0]
    assert [column.generation_expression for column in partial_catalog.tables[USERS].columns] == [
        "",
        "",
        "",
        "",
        "",
        "…",
    ]
    assert [index.predicate for index in partial_catalog.tables[ORDERS].indexes if index.name == "positive"] == ["…"]
    definitions = {name.name: table.definition for name, table in partial_catalog.tables.items()}
    assert (definitions["emails"], definitions["one"]) == ("", "SELECT 1 AS n")
    full_catalog = await database.get_catalog()
    assert not full_catalog.notes
    assert "id > 0" in full_catalog.tables[USERS].checks


async def test_partition_columns_cover_every_level_and_expression(postgres_db, connect):
    postgres_db.run(
        """
        CREATE TABLE events (dropped int, a int, b text, c int, d int, e int) PARTITION BY RANGE (a, lower(b));
        ALTER TABLE events DROP dropped;
        CREATE TABLE nested (e int, d int, c int, b text, a int) PARTITION BY LIST ((d % 2));
        ALTER TABLE events ATTACH PARTITION nested DEFAULT;
        """
    )
    with closing(postgres_db.connect()) as migration:
        migration.execute("LOCK TABLE events")
        assert (await get_tables_by_name(connect(postgres_db)))["events"].partition_columns == ("a", "b", "d")


async def test_unvalidated_constraints_are_marked(postgres_db, connect):
    postgres_db.run(
        """
        CREATE DOMAIN amount AS int;
        CREATE TABLE t (id int PRIMARY KEY, parent int, n amount);
        ALTER DOMAIN amount ADD CHECK (VALUE > 1) NOT VALID;
        ALTER TABLE t ADD CHECK (id > 0) NOT VALID, ADD FOREIGN KEY (parent) REFERENCES t NOT VALID;
        """
    )
    table = (await get_tables_by_name(connect(postgres_db)))["t"]
    assert table.checks == ["n > 1 NOT VALID", "id > 0 NOT VALID"]
    assert [key.caveat for key in table.foreign_keys] == ["not valid"]


@pytest.mark.skipif(uses_oldest_servers(), reason="These constraints are new in PostgreSQL 18.")
async def test_unenforced_and_temporal_constraints_are_marked(postgres_db, connect):
    postgres_db.run(
        """
        CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t NOT ENFORCED, CHECK (id > 0) NOT ENFORCED);
        ALTER TABLE t ADD NOT NULL parent NOT VALID;
        CREATE TABLE rate (id int4range, valid daterange, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
        CREATE TABLE fee (id int4range, valid daterange, FOREIGN KEY (id, PERIOD valid) REFERENCES rate);
        """
    )
    tables = await get_tables_by_name(connect(postgres_db))
    assert tables["t"].checks == ["id > 0 NOT ENFORCED"]
    assert [column.is_nullable for column in tables["t"].columns] == [False, True]
    assert [tables[name].foreign_keys[0].caveat for name in ("t", "fee")] == ["not enforced", "period"]
    assert tables["rate"].indexes == [
        Index("rate_pkey", ("id", "valid"), True, method="gist without overlaps", is_exclusion=True)
    ]


async def test_row_security_is_marked_only_where_it_filters_current_role(postgres_db, connect, unprivileged_role):
    name, url = unprivileged_role
    postgres_db.run(
        f"""
        CREATE TABLE t AS SELECT 1 AS n;
        CREATE VIEW of_superuser AS SELECT * FROM t;
        CREATE VIEW of_role AS SELECT * FROM t;
        ALTER VIEW of_role OWNER TO {name};
        CREATE VIEW nested AS SELECT * FROM of_role;
        CREATE TABLE own AS SELECT 1 AS n;
        ALTER TABLE own OWNER TO {name}, ENABLE ROW LEVEL SECURITY;
        """,
        *([] if uses_oldest_servers() else ["CREATE VIEW invoker WITH (security_invoker) AS SELECT * FROM t"]),
        f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name}",
    )
    database = connect(url)
    for change, is_any_filtered in [
        ("ALTER TABLE t DISABLE ROW LEVEL SECURITY", False),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", True),
        (f"ALTER ROLE {name} BYPASSRLS", False),
    ]:
        postgres_db.run(change)
        has_row_security_by_table = {
            name: table.has_row_security for name, table in (await get_tables_by_name(database)).items()
        }
        assert has_row_security_by_table == {
            name: not (await database.run_internal_query(f"SELECT * FROM {name}")).rows
            for name in has_row_security_by_table
        }
        assert any(has_row_security_by_table.values()) == is_any_filtered


async def test_extension_tables_are_excluded(postgres_db, connect):
    postgres_db.run("CREATE TABLE t (n int); CREATE TABLE member (n int); ALTER EXTENSION plpgsql ADD TABLE member")
    assert set(await get_tables_by_name(connect(postgres_db))) == {"t"}


async def test_column_statistics_are_read_from_pg_stats(postgres_db, connect):
    postgres_db.run(
        """CREATE TABLE t AS SELECT greatest(n, 9) AS n, CASE WHEN n % 4 > 0 THEN 'a, "b"' END AS label,
            date '2024-01-01' + n AS day, ARRAY[n % 2] AS list FROM generate_series(1, 100) n; ANALYZE"""
    )
    database = connect(postgres_db)
    table = (await get_tables_by_name(database))["t"]
    statistics = (await database.get_statistics([table]))[table.name]
    assert statistics["label"] == ColumnStatistics(1, 0.25, (('a, "b"', 0.75),))
    assert (statistics["n"].distinct_count, statistics["n"].min_value, statistics["n"].max_value) == (92, "9", "100")
    assert (statistics["day"].min_value, statistics["day"].max_value) == ("2024-01-02", "2024-04-10")
    assert dict(statistics["list"].most_common_values) == {"{0}": 0.5, "{1}": 0.5}


@pytest.mark.engines("postgres")
async def test_pagila_payment_inherits_foreign_keys_of_partitions(sakila, connect):
    payment = (await get_tables_by_name(connect(sakila)))["payment"]
    assert {key.target.name for key in payment.foreign_keys} == {"customer", "rental", "staff"}


async def test_reserved_words_include_server_keywords(shared_db, connect):
    words = shared_db.fetch_rows("SELECT word FROM pg_get_keywords() WHERE catcode IN ('R', 'T')")
    assert {word for (word,) in words} <= connect(shared_db).dialect.identifier_rules.reserved_words


async def test_catalog_is_readable_without_access_to_pg_proc(postgres_db, unprivileged_role, connect):
    _, url = unprivileged_role
    postgres_db.run("CREATE TABLE t (id int); GRANT SELECT ON t TO PUBLIC; REVOKE SELECT ON pg_proc FROM PUBLIC")
    catalog = await connect(url).get_catalog()
    assert [name.name for name in catalog.tables] == ["t"] and catalog.set_returning_functions is None
