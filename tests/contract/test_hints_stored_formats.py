"""Notes on times and numbers that are stored as text or epochs. Each suggested conversion is run."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.client import serve

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")

TIMES = [datetime(2024, 3, 1, 10, 30, tzinfo=UTC) + timedelta(days) for days in range(40)]


@pytest.fixture(scope="module")
def events(module_db):
    module_db.run(
        "CREATE TABLE events (id int, created_at varchar(30), due_date varchar(12), seen_at bigint, start_date int,"
        " end_date int, paid_date varchar(12), units varchar(9), amount varchar(12))"
    )
    rows = [
        (
            index,
            f"{time:%m/%d/%Y %H:%M}",
            f"{time:%d.%m.%Y}",
            int(time.timestamp()),
            int(f"{time:%Y%m%d}"),
            int(f"{time + timedelta(20):%Y%m%d}"),
            f"0{index % 9 + 1}/0{index % 7 + 1}/2024",
            str(index + 1),
            f"{1_201 + index:,}.50",
        )
        for index, time in enumerate(TIMES)
    ]
    module_db.insert("events", rows)
    module_db.analyze()
    return module_db


async def fetch_notes(db, sql):
    async with serve(db) as agent:
        notes = json.loads(await agent.query(sql, format="json"))["notes"]
    return [note for note in notes if not note.startswith("the database warned")]


@pytest.mark.parametrize("column", ["created_at", "due_date", "seen_at", "start_date"])
@pytest.mark.parametrize(
    ("comparison", "expected_count"),
    [("<= '2024-03-31'", 31), ("BETWEEN '2024-03-10' AND '2024-03-31'", 22), ("= '2024-03-31'", 1)],
)
async def test_date_bound_on_non_iso_column_gets_working_conversion(events, column, comparison, expected_count):
    if column in ("seen_at", "start_date") and events.select_for_engine(postgres=True, default=False):
        async with serve(events) as agent:  # PostgreSQL refuses the comparison itself.
            assert await agent.call_for_error("query", sql=f"SELECT 1 FROM events WHERE {column} {comparison}")
        return
    (note,) = await fetch_notes(events, f"SELECT COUNT(*) FROM events WHERE {column} {comparison}")
    assert note.startswith(f"{column} is stored as ")
    corrected_sql = f"SELECT COUNT(*) FROM events WHERE {note.partition(' Use ')[2].removesuffix('.')}"
    async with serve(events) as agent:
        reply = await agent.query(corrected_sql)
    assert f"\n{expected_count}\n" in reply and "note:" not in reply


async def test_ambiguous_day_and_month_get_no_conversion(events):
    (note,) = await fetch_notes(events, "SELECT COUNT(*) FROM events WHERE paid_date <= '2024-03-31'")
    assert "MM/DD/YYYY or DD/MM/YYYY" in note and note.endswith("Convert it first.")


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_arithmetic_on_text_date_gets_working_conversion(events):
    (note,) = await fetch_notes(events, "SELECT due_date + 30 FROM events")
    assert "takes a time for a plain number" in note and "due_date is stored as DD.MM.YYYY" in note
    conversion_sql = note.partition("convert it with ")[2].removesuffix(".")
    async with serve(events) as agent:
        assert "\n2024-03-02\n" in await agent.query(f"SELECT {conversion_sql} AS d FROM events WHERE id = 1")


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("end_date - start_date", "is stored as YYYYMMDD"),
        ("CAST(seen_at AS date)", "convert it with datetime(seen_at, 'unixepoch')."),
        ("MAX(seen_at) - MIN(seen_at)", None),
        ("seen_at + 3600", None),
        ("start_date - 10000", None),
        ("(end_date - start_date) / 10000", None),
        ("SUM(units) / COUNT(created_at)", "Put 1.0 * before it."),
        ("1.0 * SUM(units) / COUNT(*)", None),
    ],
)
async def test_arithmetic_note_depends_on_stored_format(events, expression, expected):
    notes = await fetch_notes(events, f"SELECT {expression} FROM events")
    assert [expected in note for note in notes] == ([True] if expected else [])


@pytest.mark.engines("sqlite")
async def test_division_of_formatted_number_gets_working_conversion(events):
    (note,) = await fetch_notes(events, "SELECT amount / units FROM events WHERE id = 1")
    conversion_sql = note.partition("convert it with ")[2].removesuffix(".")
    assert events.fetch_rows(f"SELECT 1.0 * {conversion_sql} / units FROM events WHERE id = 1") == [(601.25,)]
