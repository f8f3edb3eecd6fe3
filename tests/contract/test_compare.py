"""`compare` on tables with known causes. Every listed segment is run as it stands, and must give the listed figures."""

import json
import random
from itertools import count, product

import pytest

from dbmcp.analysis.compare import cube_reader
from dbmcp.model.comparison import Comparison, Explanation, Figures
from dbmcp.render.compare import build_waterfall
from support.client import serve
from support.comparisons import call_compare
from support.markers import ONLY_SQLITE

CHEAP_READS = pytest.mark.requires("cheap_reads")
WEEK = {"start": "2024-01-08", "end": "2024-01-14"}
WINDOW_SQL = {"baseline": "created_on < date('2024-01-08')", "current": "created_on >= date('2024-01-08')"}
CHANNELS = ["web", "ios", "android"]
COUNTRIES = ["DE", "FR", "Côte d'Ivoire", None]


def create_events(db, name, get_row_count, get_amount=lambda *cell: 10):
    """Create `name` with `get_row_count(is_current, channel, country)` rows in each of two weeks."""
    date_type = db.select_for_engine(trino="varchar", default="date")
    db.run(
        f"CREATE TABLE {name} (id int, created_on {date_type}, channel varchar(20), country varchar(20), amount int)"
    )
    ids = count(1)
    generator = random.Random(1)
    rows = [
        (
            next(ids),
            f"2024-01-{1 + 7 * is_current + index % 7:02}",
            channel,
            country,
            get_amount(is_current, channel, country) + generator.randint(-3, 3),
        )
        for is_current, channel, country in product([0, 1], CHANNELS, COUNTRIES)
        for index in range(get_row_count(is_current, channel, country))
    ]
    db.insert(name, rows)


def drop_rows_of(channel, country):
    return lambda is_current, *cell: 14 if is_current and cell == (channel, country) else 70


def assert_figures_match(db, reply, table, value):
    for row, (side, window_sql) in product(reply.rows, WINDOW_SQL.items()):
        window_sql = window_sql.replace(
            "created_on", db.select_for_engine(trino="date(created_on)", default="created_on")
        )
        ((number, row_count),) = db.fetch_rows(
            f"SELECT {value}, count(*) FROM {table} WHERE {window_sql} AND {row['segment']}"
        )
        assert int(row[f"{side}_rows"]) == row_count
        assert float(row[side]) == pytest.approx(float(number or 0), rel=1e-4)


async def test_planted_segment_is_named_with_exact_figures(db):
    create_events(db, "events", drop_rows_of("android", "Côte d'Ivoire"))
    async with serve(db) as agent:
        for value in ("count(*)", "sum(amount) / 100.0", "count(DISTINCT id)"):
            reply = await call_compare(agent, table="events", value=value, by=["channel", "country"], **WEEK)
            assert reply.segments == ["channel = 'android' AND country = 'Côte d''Ivoire'"]
            assert_figures_match(db, reply, "events", value.replace("100.0", "1e2"))
            assert "association" in reply.text and ("do not add up" in reply.text) == ("DISTINCT" in value)


@pytest.mark.engines("trino")
async def test_dimensions_are_required_where_reads_are_expensive(db):
    async with serve(db) as agent:
        assert "Set by" in await agent.call_for_error("compare", table="events", **WEEK)


@CHEAP_READS
async def test_rate_change_in_null_segment_is_split_into_mix_and_rate(db):
    create_events(
        db, "events", lambda *cell: 35, lambda is_current, _, country: 30 if is_current and not country else 10
    )
    async with serve(db) as agent:
        for value in ("avg(amount)", "1e0 * sum(amount) / nullif(count(amount), 0)", "round(100 * avg(amount), 3)"):
            reply = await call_compare(agent, table="events", value=value, **WEEK)
            assert reply.segments == ["country IS NULL"] and reply.rows[0]["mix"] == "0"
            assert_figures_match(db, reply, "events", value)
            assert reply.text.endswith("searched channel, country")


@CHEAP_READS
async def test_json_keys_and_referenced_tables_are_searched(db):
    json_type = db.select_for_engine(postgres="jsonb", duckdb="json", mysql="json", default="text")
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, email varchar(40), tier varchar(10))",
        f"CREATE TABLE orders (id int PRIMARY KEY, created_on date, user_id int, details {json_type}, "
        "FOREIGN KEY (user_id) REFERENCES users (id))",
    )
    tiers = ["free", "pro", None]
    db.insert("users", [(index, f"user{index}@example.com", tiers[index % 3]) for index in range(60)])
    rows = []
    for index, is_current in product(range(1260), [0, 1]):
        user_id, system = (index % 60 if index % 10 else None), ["ios", "android"][index // 60 % 2]
        if not (is_current and system == "ios" and (user_id is None or user_id % 3 == 2)):
            details = json.dumps({"device": {"os": system}, "contact": f"user{index % 2}@example.com"})
            rows.append((len(rows), f"2024-01-{1 + 7 * is_current + index % 7:02}", user_id, details))
    db.insert("orders", rows)
    async with serve(db) as agent:
        reply = await call_compare(agent, table="orders", **WEEK)
        for by in (["details.device.os", "users.tier"], ["details.device.os", "tier"]):
            assert (await call_compare(agent, table="orders", by=by, **WEEK)).text == reply.text
        assert "users.tier" in await agent.call("compare", table="orders", value="count(DISTINCT user_id)", **WEEK)
    assert [(row["current"], row["share"]) for row in reply.rows] == [("0", "100%")]
    assert_figures_match(db, reply, "orders", "count(*)")
    assert reply.text.endswith("searched details.device.os, users.tier")
    async with serve(db, hide=["users.tier"]) as agent:
        assert "tier" not in await agent.call("compare", table="orders", **WEEK)
        await agent.call_for_error("compare", table="orders", by=["users.tier"], **WEEK)


@CHEAP_READS
@pytest.mark.parametrize("is_analyzed", [False, True])
async def test_sample_selects_dimensions_and_figures_stay_exact(db, monkeypatch, is_analyzed):
    monkeypatch.setattr(cube_reader, "MAX_UNSAMPLED_ROWS", 100)
    monkeypatch.setattr(cube_reader, "SAMPLE_ROWS", 1500)
    create_events(db, "events", lambda is_current, *cell: 350 if is_current and cell == ("ios", None) else 70)
    if is_analyzed:
        db.analyze()
    async with serve(db) as agent:
        reply = await call_compare(
            agent, table="events", value="sum(amount)", by=["id", "channel", "country", "id % 5"], **WEEK
        )
    assert reply.segments == ["channel = 'ios' AND country IS NULL"]
    assert_figures_match(db, reply, "events", "sum(amount)")


@CHEAP_READS
async def test_sample_is_repeatable(db, monkeypatch):
    monkeypatch.setattr(cube_reader, "MAX_UNSAMPLED_ROWS", 100)
    monkeypatch.setattr(cube_reader, "SAMPLE_ROWS", 400)
    sampled_ids = []

    def record_sample(cube, fraction):
        sampled_ids.append(cube.values[0])
        return {}

    monkeypatch.setattr(cube_reader, "select_shortlist", record_sample)
    create_events(db, "events", lambda *cell: 70)
    async with serve(db) as agent:
        for table in ("events", "SELECT * FROM events"):
            for _ in range(2):
                await agent.call("compare", table=table, by=["id"], **WEEK)
            assert sampled_ids[-1] == sampled_ids[-2] and 300 < len(sampled_ids[-1]) < 500


@ONLY_SQLITE
async def test_column_with_more_values_than_the_table_sample_has_rows(db):
    generator = random.Random(1)
    db.run("CREATE TABLE events (created_on date, route text, caption text)")
    rows = [(f"2024-01-{1 + index % 14:02}", f"Line {generator.randrange(400)}", f"a {index}") for index in range(2800)]
    db.insert("events", rows + [("2024-01-10", "Line 7", "")] * 200)
    async with serve(db) as agent:
        reply = await call_compare(agent, table="events", **WEEK)
    assert reply.segments == ["route = 'Line 7'"] and reply.text.endswith("searched route")


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_values_that_the_collation_equates_are_one_segment(db):
    collation = db.select_for_engine(sqlite="NOCASE", default="utf8mb4_general_ci")
    create_events(db, "staged", lambda is_current, channel, _: 7 if is_current and channel == "ios" else 35)
    db.run(
        f"CREATE TABLE events (created_on date, channel varchar(20) COLLATE {collation}, country varchar(20))",
        "INSERT INTO events "
        "SELECT created_on, CASE WHEN country = 'DE' THEN upper(channel) ELSE channel END, country FROM staged",
    )
    async with serve(db) as agent:
        reply = await call_compare(agent, table="events", **WEEK)
    assert [segment.lower() for segment in reply.segments] == ["channel = 'ios'"]
    assert_figures_match(db, reply, "events", "count(*)")


@ONLY_SQLITE
@pytest.mark.parametrize(
    ("get_row_count", "expected_segments", "expected_text"),
    [
        (lambda *cell: 70, [], "no clear cause: the change is within noise"),
        (lambda is_current, *cell: 49 if is_current else 70, [], "no clear cause: the change is spread evenly"),
        (lambda is_current, channel, _: 70 * (is_current or channel != "ios"), ["channel = 'ios'"], "share 0%"),
        (lambda is_current, _, country: 70 * (not is_current or country != "FR"), ["country = 'FR'"], "share 0%"),
        (
            lambda is_current, _, country: 70 + is_current * {"DE": -56, "FR": 56}.get(country, 0),
            ["country = 'DE'", "country = 'FR'"],
            "840 against 840",
        ),
        (lambda is_current, channel, _: 21 - 7 * (is_current and channel == "ios"), ["channel = 'ios'"], "share 0%"),
        (
            lambda is_current, channel, _: 35 if is_current and channel != "web" else 70,
            ["channel = 'android'", "channel = 'ios'"],
            "share 0%",
        ),
    ],
    ids=["unchanged", "even", "appeared", "vanished", "offsetting", "few rows without noise", "majority"],
)
async def test_kinds_of_change(db, get_row_count, expected_segments, expected_text):
    create_events(db, "events", get_row_count)
    async with serve(db) as agent:
        reply = await call_compare(agent, table="events", **WEEK)
    assert reply.segments == expected_segments and expected_text in reply.text


@ONLY_SQLITE
async def test_simpsons_paradox_is_named(db):
    create_events(
        db,
        "events",
        lambda is_current, channel, _: 140 if is_current and channel == "web" else 35,
        lambda is_current, channel, _: (10 if channel == "web" else 50) + 2 * is_current,
    )
    async with serve(db) as agent:
        reply = await call_compare(agent, table="events", value="avg(amount)", **WEEK)
    assert reply.segments == ["channel = 'web'"]
    assert "Simpson's paradox: the value is higher within each channel" in reply.text


def test_waterfall_adds_up_and_names_the_filter():
    explanation = Explanation(Figures(100, 150, 100, 150), exclusive_contributions={"a = 1": -20, "a = 1 AND b = 2": 0})
    comparison = Comparison(
        "count(*)", "users", "May", "June", "", explanation, [], restriction="where c", baseline_scale=2
    )
    waterfall = build_waterfall(comparison, None)
    assert waterfall.title == "Change in count of users where c"
    assert waterfall.changes == [("length of the period", 100), ("a = 1", -20), ("all other rows", -30)]


@ONLY_SQLITE
async def test_outlier_and_tiny_segment_are_not_causes(db):
    create_events(db, "events", lambda is_current, *cell: 560 if is_current else 700)
    db.run("UPDATE events SET channel = 'kiosk' WHERE id <= 49", "UPDATE events SET amount = 1e6 WHERE id = 9000")
    async with serve(db) as agent:
        for value in ("count(*)", "sum(amount)", "avg(amount)"):
            assert (await call_compare(agent, table="events", value=value, **WEEK)).segments == []


@ONLY_SQLITE
async def test_tiny_segment_follows_the_larger_cause(db):
    create_events(db, "events", lambda is_current, channel, _: 490 if is_current and channel == "ios" else 595)
    db.insert("events", [(0, "2024-01-10", "kiosk", "DE", 10)] * 49)
    async with serve(db) as agent:
        assert (await call_compare(agent, table="events", **WEEK)).segments[0] == "channel = 'ios'"


@ONLY_SQLITE
async def test_rows_that_are_daily_totals(db):
    create_events(db, "totals", lambda *cell: 7, lambda *cell: 120 if cell == (1, "ios", "DE") else 200)
    create_events(db, "steady", lambda *cell: 7, lambda *cell: 200)
    async with serve(db) as agent:
        for table, expected in (("totals", ["channel = 'ios' AND country = 'DE'"]), ("steady", [])):
            assert (await call_compare(agent, table=table, value="sum(amount)", **WEEK)).segments == expected


@ONLY_SQLITE
async def test_sum_is_scaled_to_periods_of_equal_length(db):
    create_events(db, "events", drop_rows_of("web", "FR"))
    async with serve(db) as agent:
        reply = await call_compare(agent, table="events", against="2024-01-01..2024-01-05", chart=True, **WEEK)
    assert [list(row.values())[1:5] for row in reply.rows] == [["50", "14", "-56", "100%"]]
    assert "784 against 600: +184 (+30.7%), scaled -56 (-6.7%)" in reply.text


@CHEAP_READS
async def test_groups_may_overlap_and_their_column_is_no_cause(db):
    create_events(db, "events", lambda *cell: 35, lambda _, *cell: 40 if cell == ("ios", "DE") else 10)
    arguments = {
        "table": "SELECT channel, country, amount FROM events",
        "value": "avg(amount)",
        "where": "country = 'DE'",
    }
    async with serve(db) as agent:
        for against_where, row_count in (("country = 'FR'", 70), ("1 = 1", 280)):
            reply = await call_compare(agent, against_where=against_where, **arguments)
            assert [(row["segment"], int(row["baseline_rows"])) for row in reply.rows] == [
                ("channel = 'ios'", row_count)
            ]
            assert reply.text.endswith("searched channel")


@ONLY_SQLITE
async def test_private_and_derived_columns_are_not_searched(db):
    create_events(db, "events", drop_rows_of("web", "FR"))
    db.run(
        "CREATE TABLE visits AS SELECT created_on, channel, country AS religion, channel || '@example.com' AS contact, "
        "id % 3 AS shop_id, substr(created_on, 9) % 7 AS day, "
        "iif(created_on < '2024-01-08', 'a', 'b') AS phase FROM events",
        "CREATE VIEW renamed AS SELECT created_on, channel, religion AS kind FROM visits",
    )
    async with serve(db) as agent:
        for table in ("visits", "renamed", "SELECT created_on, channel, religion AS kind FROM visits"):
            assert (await agent.call("compare", table=table, **WEEK)).endswith("searched channel")
    async with serve(db, mask=["events.country"]) as agent:
        assert "country" not in await agent.call("compare", table="events", **WEEK)
        reply = await call_compare(agent, table="events", by=["channel", "country"], **WEEK)
        assert "'m_" in reply.segments[0] and "FR" not in reply.text
        assert await agent.query_value(f"SELECT count(*) FROM events WHERE {reply.segments[0]}") == "84"
    async with serve(db, sample_values=False) as agent:
        assert "Set by" in await agent.call_for_error("compare", table="events", **WEEK)


@ONLY_SQLITE
async def test_values_and_arguments_that_cannot_be_split(db):
    create_events(db, "events", lambda *cell: 7)
    async with serve(db) as agent:
        reply = await agent.call("compare", table="events", value="max(amount)", **WEEK)
        assert "total: 13 against 13" in reply and "not split" in reply
        assert "no rows to compare" in await agent.call("compare", table="events", where="amount > 99", **WEEK)
        for arguments, expected in [
            ({"against_where": "amount > 1"}, "against_where needs where"),
            ({"where": "amount > 1", "against_where": "a) OR (b"}, "against_where must be one SQL expression"),
            ({"where": "1 = 1", "against_where": "1 = 1", "against": "last year"}, "but not both"),
            ({"by": ["chanel"]}, "channel"),
            ({"value": "amount"}, "must be an aggregate"),
        ]:
            assert expected in await agent.call_for_error("compare", table="events", **WEEK, **arguments)


@pytest.mark.engines("postgres")
async def test_durations_booleans_and_malformed_documents(db):
    create_events(db, "staged", drop_rows_of("web", "FR"))
    db.run(
        "CREATE TABLE events AS SELECT created_on, channel = 'web' AS is_web, country, "
        "amount * interval '1 minute' AS wait, "
        """CASE WHEN id = 200 THEN '{' ELSE '{"plan": "' || channel || '"}' END AS details FROM staged"""
    )
    async with serve(db) as agent:
        reply = await call_compare(agent, table="events", value="sum(wait)", **WEEK)
    assert reply.segments == ["is_web = TRUE AND country = 'FR'"]
    assert_figures_match(db, reply, "events", "extract(epoch FROM sum(wait))")
    assert "converted to seconds" in reply.text and "JSON keys and joined tables were not searched" in reply.text
