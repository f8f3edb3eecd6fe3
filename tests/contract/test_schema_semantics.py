import asyncio
import re

import pytest

from dbmcp.analysis.schema import probes, table_summary
from support.client import serve

pytestmark = pytest.mark.requires("cheap_reads")


@pytest.fixture(autouse=True)
def extend_summary_timeout(monkeypatch):
    monkeypatch.setattr(table_summary, "SUMMARY_TIMEOUT_SECONDS", 10)


async def call_schema(db, **settings):
    async with serve(db, **settings) as agent:
        return await agent.call("schema")


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize(
    ("column_type", "values", "expected_text"),
    [
        ("varchar(20)", ["01/02/2024", "12/31/2023", "N/A"], "MM/DD/YYYY 2023-12-31..2024-01-02 (placeholder 'N/A')"),
        ("varchar(20)", ["02.01.2024", "31.12.2023"], "DD.MM.YYYY 2023-12-31..2024-01-02"),
        ("int", [20240102, 20231231, 0], "YYYYMMDD 2023-12-31..2024-01-02 (placeholder '0')"),
        ("bigint", [1704196800000, 1704024000000], "epoch ms 2023-12-31..2024-01-02"),
    ],
)
async def test_stored_time_shows_format_range_and_working_conversion(
    db, column_type, values, expected_text, is_indexed
):
    db.run(f"CREATE TABLE t (paid_at {column_type} NOT NULL)")
    db.insert("t", [(value,) for value in values])
    if is_indexed:
        db.run("CREATE INDEX by_time ON t (paid_at)")
    async with serve(db) as agent:
        description, conversion_sql = (await agent.call("schema")).split(" via ")
        assert description.endswith(db.adapt_type_names(f"paid_at {column_type} {expected_text}"))
        assert "2023-12-31" in await agent.call("query", sql=f"SELECT min({conversion_sql}) FROM t")


async def test_ambiguous_day_and_month_show_no_range_or_conversion(db):
    db.run("CREATE TABLE t (paid_on varchar(20))")
    db.insert("t", [("01/02/2024",), ("03/04/2024",)])
    assert (await call_schema(db)).endswith("MM/DD/YYYY or DD/MM/YYYY (order unknown: the sampled values fit both)")


async def test_same_conversion_is_shown_once(db):
    db.run("CREATE TABLE t (paid_at int, sent_at int)", "INSERT INTO t VALUES (1704024000, 1704196800)")
    text = await call_schema(db)
    assert text.count(" via ") == 1
    assert text.endswith("sent_at int? epoch seconds 2024-01-02")


@pytest.mark.parametrize("is_indexed", [False, True])
@pytest.mark.parametrize("placeholder", ["0001-01-01", "1900-01-01", "9999-12-31"])
async def test_placeholder_date_is_named_and_excluded_from_range(db, placeholder, is_indexed):
    db.run("CREATE TABLE t (due date)")
    db.insert("t", [(placeholder,), ("2025-03-01",), ("2025-04-09",)])
    if is_indexed:
        db.run("CREATE INDEX by_due ON t (due)")
    assert (await call_schema(db)).endswith(f"due date? 2025-03-01..2025-04-09 (placeholder '{placeholder}')")


@pytest.mark.parametrize("index_sql", ["", ", KEY (seen)"])
@pytest.mark.parametrize("column_type", ["datetime", "timestamp"])
async def test_zero_date_outside_sample_is_excluded_from_range(mysql_db, column_type, index_sql):
    mysql_db.run(
        f"CREATE TABLE t (id int PRIMARY KEY, seen {column_type} NULL{index_sql})",
        f"INSERT INTO t SELECT n, '2025-03-01 12:00:00' FROM {mysql_db.build_series_sql(1000)}",
        "SET sql_mode = ''; UPDATE t SET seen = '0000-00-00' WHERE id = 200",
    )
    assert (await call_schema(mysql_db)).endswith("? 2025-03-01 (placeholder '0000-00-00 00:00:00')")


async def test_range_is_approximate_if_unsampled_value_has_another_format(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, paid_on varchar(20))")
    db.insert("t", [(n, "2030-01-01" if n == 200 else "12/31/2023") for n in range(1000)])
    assert "MM/DD/YYYY ~2023-12-31 or wider" in await call_schema(db)


async def test_time_column_without_sampled_values_is_detected(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, refunded_at int)")
    db.insert("t", [(n, 1704024000 if n == 200 else None) for n in range(1000)])
    assert "refunded_at int? epoch seconds 2023-12-31 via " in await call_schema(db)


@pytest.mark.engines("sqlite")
async def test_large_table_without_key_shows_range_and_values_from_all_parts(db):
    db.run("CREATE TABLE t (origin varchar(9), due date)")
    db.insert("t", [("EWR", "2024-01-01")] * 15_000 + [("JFK", "2024-12-31")] * 15_000)
    assert (await call_schema(db)).endswith("~{EWR, JFK, …}, due date? ~2024-01-01..2024-12-31 or wider")


async def test_numeric_column_with_text_placeholder_is_not_described_as_text(sqlite_db):
    sqlite_db.run("CREATE TABLE t (delay int)", "INSERT INTO t VALUES (4), (17), ('NA')")
    assert (await call_schema(sqlite_db)).endswith("delay int? (placeholder 'NA')")


async def test_birth_date_shows_format_without_range(db):
    db.run("CREATE TABLE t (birth_date varchar(20))", "INSERT INTO t VALUES ('12/31/1983')")
    text = await call_schema(db)
    assert "MM/DD/YYYY via " in text
    assert "1983" not in text


def create_orders_table(db):
    json_type = db.select_for_engine(postgres="jsonb", duckdb="json", default="text")
    db.run(f"CREATE TABLE orders (price varchar(20), is_paid varchar(5), meta {json_type}, deleted_at date)")
    document = '{"channel": "web", "utm": {"source": "mail"}, "items": [{"sku": 1}]}'
    db.insert(
        "orders",
        [("$1,200.50", "yes", document, None), ("$7.25", "no", document, None), ("N/A", "no", document, "2025-03-01")],
    )


async def test_text_formats_json_keys_and_soft_delete_are_shown(db):
    create_orders_table(db)
    text = await call_schema(db)
    assert db.adapt_type_names("price varchar(20)? numbers like '$1,234.5' (placeholder 'N/A')") in text
    assert db.adapt_type_names("is_paid varchar(5)? boolean as 'yes'/'no'") in text
    assert set(re.search(r"keys\((.*?)\)", text)[1].split(", ")) == {"channel", "utm.source", "items[].sku"}
    assert text.endswith("deleted_at date? 2025-03-01 (soft delete: keep deleted_at IS NULL)")


@pytest.mark.parametrize("settings", [{"sample_values": False}, {"mask": "orders.*"}])
async def test_nothing_is_inferred_from_values_that_may_not_be_read(db, settings):
    create_orders_table(db)
    assert not re.search(r"numbers|yes|channel|2025|N/A|note:", await call_schema(db, **settings))


async def test_update_changes_range_at_once(db):
    db.run("CREATE TABLE t (paid_on varchar(20))")
    async with serve(db) as agent:
        assert (await agent.call("schema")).endswith(db.adapt_type_names("t 0 rows: paid_on varchar(20)?"))
        db.run("INSERT INTO t VALUES ('12/31/2023')")
        assert "MM/DD/YYYY 2023-12-31 via" in await agent.call("schema")
        db.run("UPDATE t SET paid_on = '01/30/2024'")
        assert "MM/DD/YYYY 2024-01-30 via" in await agent.call("schema")
        db.run("UPDATE t SET paid_on = '2024-02-20'")
        assert db.adapt_type_names("varchar(20)? 2024-02-20") in await agent.call("schema")


async def test_timeout_is_reported_and_later_call_completes_reply(db, monkeypatch):
    db.run("CREATE TABLE t (paid_on varchar(20))", "INSERT INTO t VALUES ('12/31/2023')")
    async with serve(db) as agent:
        with monkeypatch.context() as patch:
            patch.setattr(table_summary, "SUMMARY_TIMEOUT_SECONDS", 0)
            assert (await agent.call("schema")).endswith("note: Some values are still unread; a later call continues.")
        text = await agent.call("schema")
        assert "MM/DD/YYYY 2023-12-31 via" in text
        assert "note:" not in text
        # No probe runs, as after a timeout.
        monkeypatch.setattr(probes, "run_concurrent_readers", lambda *arguments: asyncio.sleep(0))
        assert "MM/DD/YYYY ~2023-12-31 or wider via" in await agent.call("schema")


async def test_inferred_key_is_marked_and_explained_in_legend(db):
    db.run("CREATE TABLE users (id int PRIMARY KEY)", "INSERT INTO users VALUES (1), (2), (3)")
    assert "~>" not in await call_schema(db)
    db.run("CREATE TABLE orders (user_id int NOT NULL)", "INSERT INTO orders VALUES (1), (2), (3)")
    async with serve(db) as agent:
        text = await agent.call("schema")
        assert "referenced by: ~orders.user_id" in await agent.call("schema", tables=["users"])
    assert "~> inferred key)" in text
    assert "orders 3 rows: user_id int ~> users.id\n" in text


async def test_comment_that_repeats_name_is_omitted(mysql_db):
    mysql_db.run(
        """CREATE TABLE sales_order (entity_id int COMMENT 'Entity ID', total int COMMENT 'In cents',
        discount int COMMENT 'Discount %') COMMENT 'Sales Order Table'"""
    )
    assert re.findall(r"/\* (.*?) \*/", await call_schema(mysql_db)) == ["In cents", "Discount %"]
