"""`dbmcp demo`, as a new user runs it."""

import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from dbmcp.cli.demo_database import CAMPAIGN_DAYS_AGO, build_demo_database
from support.client import get_command_path, serve

CAUSE_ROW = re.compile(r"^segment,.*\n(?=.*country = 'DE')(?=.*platform = 'android')", re.MULTILINE)


def test_demo_prints_consistent_sign_up_trend(tmp_path):
    start_time = datetime.now(UTC)
    output = subprocess.run(
        [get_command_path("dbmcp"), "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    output, _, revenue_output = output.partition("And how is revenue?")
    assert "status <> 'test'" in revenue_output
    daily_counts = [int(count) for count in re.findall(r"^\d{4}-\d\d-\d\d,(\d+)$", output, re.MULTILINE)]
    campaign_days = {str((now - timedelta(CAMPAIGN_DAYS_AGO)).date()) for now in (start_time, datetime.now(UTC))}
    assert len(daily_counts) >= 30
    assert f"daily average: {round(sum(daily_counts) / len(daily_counts), 2):g};" in output
    assert re.search(rf"peak: {max(daily_counts)} \((\S+)", output)[1] in campaign_days
    weekend_average, weekday_average = map(float, re.search(r"weekends (\S+) against weekdays (\S+)", output).groups())
    assert weekend_average < weekday_average
    assert CAUSE_ROW.search(output)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("now", ["2025-03-01 00:00:05", "2024-02-29 23:59:00", "2025-09-01 12:00:00"])
async def test_suggested_compare_call_finds_planted_cause_on_any_date(tmp_path, now):
    now = datetime.fromisoformat(now)
    build_demo_database(tmp_path / "shop.db", now)
    async with serve(tmp_path / "shop.db") as agent:
        window = {"start": str(now.date() - timedelta(30)), "end": str(now.date() - timedelta(1))}
        trend = await agent.call("trend", table="users", **window)
        arguments = dict(pair.split("=") for pair in re.search(r": compare (.+)", trend)[1].split())
        assert CAUSE_ROW.search(await agent.call("compare", **arguments))
