"""The `metric` argument runs a definition of the notes, together with its table's rules."""

import pytest

from support.client import serve
from support.markers import ONLY_SQLITE

NOTES = """\
## orders
- filter: `kind <> 'test'`

## orders.total
- per: `currency`

## net revenue
- table: `orders`
- value: `sum(total - refunded)`
- filter: `status = 'paid' OR status = 'sent'`
- time_column: `orders.paid_on`
"""


@pytest.fixture(scope="module")
def orders_db(module_db):
    module_db.run(
        "CREATE TABLE orders (kind varchar(9), status varchar(9), currency varchar(3), total int, refunded int, "
        "created_on date, paid_on date)"
    )
    rows = [
        ("web", "paid", "EUR", 100, 10, "2024-01"),
        ("web", "sent", "USD", 20, 0, "2024-01"),
        ("test", "paid", "EUR", 4000, 0, "2024-01"),
        ("web", "open", "EUR", 50000, 0, "2024-01"),
        ("app", "paid", "EUR", 7, 0, "2024-02"),
    ]
    date_prefix = module_db.select_for_engine(sqlite="", default="DATE ")
    values = (f"({str(row[:5])[1:-1]}, {date_prefix}'2020-01-01', {date_prefix}'{row[5]}-01')" for row in rows)
    module_db.run(f"INSERT INTO orders VALUES {', '.join(values)}")
    return module_db


@pytest.fixture
def notes_path(tmp_path):
    path = tmp_path / "notes.md"
    path.write_text(NOTES, encoding="utf-8")
    return path


async def test_trend_applies_metric_table_rules_and_where(orders_db, notes_path):
    async with serve(orders_db, notes=notes_path) as agent:
        reply = await agent.call("trend", metric="Net_Revenue", period="month")
        assert reply.splitlines()[1].endswith(",110")
        assert "kind <> 'test'" in reply.partition("SQL: ")[2] and "`per: currency`" in reply and "omits" not in reply
        where = "currency = 'EUR' AND (kind = 'web' OR kind = 'test')"
        reply = await agent.call("trend", metric="net revenue", period="month", where=where)
        assert reply.splitlines()[1].endswith(",90") and "the notes on" not in reply


@ONLY_SQLITE
async def test_compare_applies_the_filters_to_both_groups(orders_db, notes_path):
    async with serve(orders_db, notes=notes_path) as agent:
        arguments = {"metric": "net revenue", "against_where": "currency = 'USD'"}
        reply = await agent.call("compare", where="currency = 'EUR'", **arguments)
        assert "97 against 20" in reply and "kind <> 'test'" in reply and "the notes on" not in reply
        assert "needs where" in await agent.call_for_error("compare", **arguments)


@ONLY_SQLITE
async def test_metric_is_listed_only_where_the_notes_define_one(orders_db, notes_path):
    async def get_input_schemas(**settings):
        async with serve(orders_db, **settings) as agent:
            return {tool.name: tool.input_schema for tool in (await agent.client.list_tools()).tools}

    schemas = await get_input_schemas(notes=notes_path)
    for name in ("trend", "compare"):
        assert "metric" in schemas[name]["properties"] and "required" not in schemas[name]
    notes_path.write_text("## orders\n- filter: total > 0")
    assert await get_input_schemas(notes=notes_path) == await get_input_schemas()


@ONLY_SQLITE
async def test_invalid_metric_arguments_are_errors(orders_db, notes_path):
    async with serve(orders_db, notes=notes_path) as agent:
        for arguments, expected in (
            ({"metric": "net revnue"}, "Nearest: net revenue"),
            ({}, "table: is required"),
            ({"metric": "net revenue", "table": "users"}, "reads orders"),
            ({"metric": "net revenue", "value": "sum(total)"}, "Omit value"),
            ({"metric": "net revenue", "where": "1) OR (1"}, "one SQL expression"),
        ):
            assert expected in await agent.call_for_error("trend", **arguments)
        reply = await agent.call("trend", metric="net revenue", table="ORDERS", value="count(*)", by="currency")
        assert "the notes on" not in reply


@ONLY_SQLITE
async def test_metric_never_runs_silently_without_a_filter(orders_db, notes_path):
    warning = "note: do not report these values as net revenue"
    async with serve(orders_db, notes=notes_path) as agent:
        notes_path.write_text(NOTES.replace("status =", "state ="))
        assert "filter rule at notes.md:10 is stale" in await agent.call_for_error("trend", metric="net revenue")
        notes_path.write_text(NOTES.replace("filter: `status", "filtr: `status"))
        assert "notes.md:10" in await agent.call_for_error("trend", metric="net revenue")
        notes_path.write_text(NOTES.replace("kind <>", "sort <>"))
        reply = await agent.call("trend", metric="net revenue")
        assert reply.startswith(warning) and reply.count("skipped the stale filter rule at notes.md:2") == 1
        notes_path.write_text(NOTES.replace("filter: `kind", "filtr: `kind"))
        reply = await agent.call("trend", metric="net revenue")
        assert reply.startswith(warning) and "notes.md:2" in reply
    notes_path.write_text(NOTES)
    async with serve(orders_db, notes=notes_path, hide=["orders.kind"]) as agent:
        reply = await agent.call("trend", metric="net revenue")
        assert reply.startswith(warning) and "kind" not in reply
    async with serve(orders_db, notes=notes_path, hide=["orders.status"]) as agent:
        assert "status" not in await agent.call_for_error("trend", metric="net revenue")
    async with serve(orders_db, notes=notes_path, mask=["orders.status"]) as agent:
        assert "status is masked" in await agent.call_for_error("trend", metric="net revenue")
