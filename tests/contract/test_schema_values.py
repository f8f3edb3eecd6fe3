import re
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

import pytest

from dbmcp.analysis.schema import describe_schema, table_summary
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.service.service import Service
from support.client import serve

pytestmark = pytest.mark.requires("cheap_reads")


@pytest.fixture(autouse=True)
def extend_summary_timeout(monkeypatch):
    monkeypatch.setattr(table_summary, "SUMMARY_TIMEOUT_SECONDS", 10)


async def call_schema(db, **settings):
    async with serve(db, **settings) as agent:
        return await agent.call("schema")


def create_customers_table(db):
    db.run(
        """CREATE TABLE customers (id int PRIMARY KEY, plan varchar(20), name varchar(20), api_token varchar(20),
        misc varchar(30), city varchar(20), joined date, birth_date date)"""
    )
    plans = ["free"] * 30 + ["it's, pro"] * 10 + ["one-off"] + [None] * 9
    rows = [
        (n, plan, "Ann", "hunter2", "ann@example.com", f"city {n}", f"2024-03-{n % 28 + 1:02}", "1990-01-01")
        for n, plan in enumerate(plans)
    ]
    db.insert("customers", rows)


async def test_schema_shows_common_values_and_ranges_but_no_rare_or_private_values(db):
    create_customers_table(db)
    assert (await call_schema(db)).splitlines()[1] == db.adapt_type_names(
        "customers 50 rows: id int pk, plan varchar(20)? {free, 'it''s, pro', …}, name varchar(20)?, "
        "api_token varchar(20)?, misc varchar(30)?, city varchar(20)?, joined date? 2024-03-01..2024-03-28, "
        "birth_date date?"
    )


async def test_no_values_are_shown_when_sampling_is_disabled_or_column_is_hidden(db):
    create_customers_table(db)
    without_samples = await call_schema(db, sample_values=False)
    with_hidden_column = await call_schema(db, hide="customers.plan")
    assert "free" not in without_samples + with_hidden_column
    assert "2024" not in without_samples
    assert "2024-03-01..2024-03-28" in with_hidden_column


async def test_views_are_not_sampled(db):
    create_customers_table(db)
    db.run("CREATE VIEW plans AS SELECT plan, joined FROM customers")
    assert (await call_schema(db)).endswith(db.adapt_type_names("plans view: plan varchar(20), joined date"))


async def test_large_table_range_is_not_inferred_from_first_rows_alone(db):
    db.run("CREATE TABLE log (id int PRIMARY KEY, status varchar(9), rising date, indexed date, peaked date)")
    days = [str(date(2020, 1, 1) + timedelta(n // 100)) for n in range(30_000)]
    peaks = ["2031-01-01" if 22_000 < n < 26_000 else "2020-01-01" for n in range(30_000)]
    db.insert("log", [(n, "old" if n < 28_000 else "new", day, day, peaks[n]) for n, day in enumerate(days)])
    db.run("CREATE INDEX by_day ON log (indexed)")
    db.analyze()
    text = await call_schema(db)
    assert db.adapt_type_names("status varchar(9)? ~{old, new, …}") in text
    assert "rising date? ~2020-01-01..2020-10-26 or wider" in text
    assert "indexed date? 2020-01-01..2020-10-26" in text
    assert text.endswith(("peaked date?", "peaked date? ~2020-01-01..2031-01-01 or wider"))


async def test_stale_row_estimate_does_not_make_sample_appear_exact(postgres_db):
    postgres_db.run(
        "CREATE TABLE log (day date, status text) WITH (autovacuum_enabled = off)",
        "INSERT INTO log VALUES ('2020-01-01', 'a')",
        "ANALYZE log",
        "INSERT INTO log SELECT date '2020-01-01' + n / 100, 'a' FROM generate_series(1, 30000) n",
    )
    assert (await call_schema(postgres_db)).endswith("log over 20k rows: day date?, status text? ~{a, …}")


async def test_rows_per_parent_counts_only_referenced_parents(db):
    db.run(
        "CREATE TABLE film (id int PRIMARY KEY)",
        """CREATE TABLE film_genre (film_id int NOT NULL, genre int NOT NULL, PRIMARY KEY (film_id, genre),
        FOREIGN KEY (film_id) REFERENCES film (id))""",
        "INSERT INTO film VALUES (1), (2), (3), (4)",
        "INSERT INTO film_genre VALUES (1, 1), (1, 2), (1, 3), (2, 1), (2, 2)",
    )
    assert "film_id int -> film.id (~2.5 rows per film), genre int, pk(film_id, genre)" in await call_schema(db)


@pytest.mark.parametrize(
    ("column", "min_value", "max_value", "expected_suffix"),
    [
        ("at int", 1704067200, 1709251200, " epoch seconds 2024-01-01..2024-03-01 via datetime(at, 'unixepoch')"),
        (
            "seen datetime",
            1704067200000,
            1709251200000,
            " epoch ms 2024-01-01..2024-03-01 via datetime(seen / 1000, 'unixepoch')",
        ),
        ("day real", 2460310.5, 2460370.5, " Julian day 2024-01-01..2024-03-01 via datetime(day)"),
        (
            "paid_at int",
            0,
            1709251200,
            " epoch seconds 2024-03-01 (placeholder '0') via datetime(nullif(paid_at, 0), 'unixepoch')",
        ),
        ("created_at text", "2024-01-01T08:00:00Z", "2024-03-01T09:00:00Z", " 2024-01-01..2024-03-01T09:00:00Z"),
        (
            "seen datetime",
            1704067200,
            "2024-03-01 00:00:00",
            " YYYY-MM-DD hh:mm:ss or epoch seconds 2024-01-01..2024-03-01 (tables=[…] gives the conversion)",
        ),
        ("response_time int", 3, 900, ""),
        ("flag boolean", "t", "f", " {f, t}"),
        ("flag boolean", 1, 0, ""),
    ],
)
async def test_sqlite_time_and_boolean_storage_formats_are_reported(
    sqlite_db, column, min_value, max_value, expected_suffix
):
    sqlite_db.run(f"CREATE TABLE t ({column} NOT NULL)")
    sqlite_db.insert("t", [(min_value,), (max_value,)] * 5)
    assert (await call_schema(sqlite_db)).endswith(f": {column}{expected_suffix}")


async def test_locked_table_is_listed_without_values(postgres_db, monkeypatch):
    monkeypatch.setattr(table_summary, "SUMMARY_TIMEOUT_SECONDS", 0.2)
    create_customers_table(postgres_db)
    with closing(postgres_db.connect()) as locking_connection:
        locking_connection.execute("LOCK customers")
        assert "plan varchar(20)?, " in await call_schema(postgres_db)


async def test_only_statistics_are_used_without_cheap_reads(postgres_db):
    create_customers_table(postgres_db)
    postgres_db.analyze()
    postgres_db.run("INSERT INTO customers (id, joined) VALUES (99, '2030-01-01')")
    async with Service(Config.for_single_database(postgres_db.url, Settings())) as service:
        database = service.get_database(None)
        database.dialect = replace(database.dialect, has_cheap_reads=False)
        text = await describe_schema(database, 2000)
    assert "~{free, 'it''s, pro', …}" in text
    assert "joined date? ~2024-03-01..2024-03-28" in text
    assert "Ann" not in text


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_secrets_and_person_names_are_withheld_regardless_of_column_name(db):
    db.run("CREATE TABLE visits (a varchar(40), b varchar(40), c varchar(40), born date, d varchar(9), raceId int)")
    db.insert("visits", [("hunter2", "Thandiwe Mbeki", "sk_live_51Hxx0000", "1990-01-01", "Drama", 701)] * 6)
    async with serve(db) as agent:
        schema, profile = await agent.call("schema"), await agent.call("profile", table="visits")
    assert not re.search("hunter|Mbeki|sk_live|1990", schema + profile)
    assert "Drama" in schema
    assert "'Drama' ×6" in profile
    assert "701 ×6" in profile


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_default_of_password_column_is_withheld(db):
    db.run("CREATE TABLE t (password varchar(9) DEFAULT 'zonnetje', plan varchar(9) DEFAULT 'free')")
    async with serve(db) as agent:
        text = await agent.call("schema", tables=["t"])
    assert "zonnetje" not in text
    assert "default 'free'" in text


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_sampled_value_list_is_marked_incomplete(db):
    db.run("CREATE TABLE t (status varchar(9))")
    db.insert("t", [("early",)] * 5_001 + [("late",)] * 10)
    assert re.search(r"~\{early(, late)?, …\}", await call_schema(db))


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_values_that_differ_only_in_case_are_both_listed(db):
    collation = db.select_for_engine(mysql="CHARSET utf8mb4 COLLATE utf8mb4_bin", default="")
    db.run(f"CREATE TABLE t (status varchar(9) {collation})")
    db.insert("t", [("paid",)] * 6 + [("PAID",)] * 5)
    assert (await call_schema(db)).endswith("{paid, PAID}")


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_boolean_column_with_other_integers_lists_all_values(db):
    db.run("CREATE TABLE t (outcome boolean, done boolean)")
    db.insert("t", [(1, 0)] * 6 + [(3, 1)] * 5)
    assert re.search(r"outcome \S+ \{1, 3\}, done \S+$", await call_schema(db))


async def test_unreadable_column_does_not_affect_other_columns(sqlite_db):
    sqlite_db.run("CREATE TABLE t (status text, raw text)")
    sqlite_db.insert("t", [("paid", "not json")] * 5)
    sqlite_db.run(
        "PRAGMA writable_schema = ON",
        "UPDATE sqlite_master SET sql = 'CREATE TABLE t (status text, raw text, kind text AS (json(raw)))'",
    )
    text = await call_schema(sqlite_db)
    assert "t 5 rows: status text? {paid}" in text
    assert "kind text? (values unreadable: malformed JSON" in text


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_text_column_after_login_column_is_withheld_as_possible_password(db):
    db.run(
        "CREATE TABLE a (username varchar(9), wagwoord varchar(9), habitat varchar(9))",
        "CREATE TABLE b (username varchar(9), standing varchar(9))",
        "CREATE TABLE c (username varchar(9), habitat varchar(9), password varchar(9))",
    )
    db.insert("a", [(f"u{n}", "sonskyn", "forest") for n in range(9)])
    db.insert("b", [(f"u{n}", "gold") for n in range(9)])
    db.insert("c", [(f"u{n}", "desert", "sonskyn") for n in range(9)])
    async with serve(db) as agent:
        schema = await agent.call("schema")
        assert "sonskyn" not in schema + await agent.call("profile", table="a")
    assert re.findall(r"\{(\w+)\}", schema) == ["forest", "gold", "desert"]


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_password_like_default_is_withheld_regardless_of_column_name(db):
    db.run(
        "CREATE TABLE t (a varchar(9) DEFAULT 'Mambo!23', b varchar(9) DEFAULT 'changeme',"
        " c varchar(9) DEFAULT 'sha256', auth_method varchar(9) DEFAULT 'password')"
    )
    async with serve(db) as agent:
        text = await agent.call("schema", tables=["t"])
    assert re.findall(r"default ['(](\w+)", text) == ["withheld", "withheld", "sha256", "password"]
