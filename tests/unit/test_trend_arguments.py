"""Parsing of the `start`, `end` and `value` arguments of `trend`, and the choice of the default time column."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from dbmcp.analysis.column_semantics.time_columns import select_default_time_columns
from dbmcp.analysis.timeseries.clock import Clock
from dbmcp.analysis.timeseries.date_parsing import parse_date_argument
from dbmcp.analysis.timeseries.sql_arguments import parse_aggregate
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import TypeCategory

CLOCK = Clock(datetime(2026, 3, 14, 9), "Asia/Tokyo", ZoneInfo("Asia/Tokyo"), is_session_zone=False)


@pytest.mark.parametrize(
    ("texts", "start", "end"),
    [
        (["2026", "2026年"], "2026-01-01", "2027-01-01"),
        (["14 days ago", "2 weeks ago"], "2026-02-28", "2026-03-01"),
        (["last 7 days"], "2026-03-07", "2026-03-15"),
        (["2026-Q4", "2026q4"], "2026-10-01", "2027-01-01"),
        (["2026-03", "2026/3", "2026年3月", "March 2026", "mar 2026"], "2026-03-01", "2026-04-01"),
        (
            ["2026-03-14", "20260314", "2026年3月14日", "14 Mar 2026", "March 14, 2026", "today"],
            "2026-03-14",
            "2026-03-15",
        ),
        (["2026-03-14 9:30", "2026-03-14T00:30Z", "2026-03-14 08:30+08:00"], "2026-03-14 09:30", "2026-03-14 09:31"),
        (["2026-03-14 23:59:59", "2026-03-14T23:59:59.999"], "2026-03-14 23:59:59", "2026-03-15"),
        (
            ["2026-03-14 24:00", "2026-03-14T24:00:00", "2026-03-14 24", "2026-03-14 24:00+09:00"],
            "2026-03-15",
            "2026-03-15",
        ),
    ],
)
def test_date_argument_parses_to_interval_of_its_precision(texts, start, end):
    for text in texts:
        assert parse_date_argument("start", text, CLOCK) == (
            datetime.fromisoformat(start),
            datetime.fromisoformat(end),
        ), text


@pytest.mark.parametrize(
    "text", ["03/04/2026", "26-03-14", "2026-02-30", "2026-13", "2026-03-14 24:30", "last spring", "9999", "1773446400"]
)
def test_invalid_date_argument_error_lists_accepted_formats(text):
    with pytest.raises(RequestError, match="2026-03-14 09:30"):
        parse_date_argument("start", text, CLOCK)


@pytest.mark.parametrize(
    ("value", "is_additive", "is_zero_when_empty"),
    [
        ("sum(a * b) / 100.0", True, True),
        ("count(*) FILTER (WHERE a) - coalesce(sum(b), 0)", True, True),
        ("sum(a) / 100", False, True),
        ("round(sum(a), 1)", False, True),
        ("sum(DISTINCT a)", False, True),
        ("sum(a) / count(*)", False, False),
        ("count(*) + 1", False, False),
        ("percentile_cont(0.5) WITHIN GROUP (ORDER BY a)", False, False),
    ],
)
def test_only_sums_and_counts_are_additive(value, is_additive, is_zero_when_empty):
    assert parse_aggregate(value, GUARD_RULES)[1:] == (is_additive, is_zero_when_empty)


def select_column_names(*names):
    table = Table(TableName("", "", "items"), columns=[Column(name, "date", TypeCategory.DATE) for name in names])
    return [column.name for column in select_default_time_columns(table, table.columns)]


@pytest.mark.parametrize(
    "names",
    [
        ("credited_at", "updated_at"),
        ("exchange_date", "LastModified"),
        ("expedited_on", "date_of_birth"),
        ("timecreated", "timemodified", "timestart"),
        ("signed_up_at", "recreation_date"),
        ("createdAt", "due_on", "expires_at"),
        ("创建时间", "更新时间", "支付时间"),
    ],
)
def test_default_time_column_is_chosen_by_whole_words(names):
    assert select_column_names(*names) == [names[0]]


@pytest.mark.parametrize("name", ["credited_at", "exchange_date", "recreation_date", "adjoined_on", "editorial_date"])
def test_substring_match_does_not_choose_default_time_column(name):
    assert select_column_names(name, "due_on") == [name, "due_on"]
