"""Inference of a time format from a column's values."""

import re
from datetime import date, timedelta

import pytest

from dbmcp.analysis.column_semantics.times import infer_time_format
from dbmcp.dialect.time_regex import build_time_regex
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TypeCategory
from dbmcp.model.time_format import TimeEncoding, TimeFormat

EPOCHS = [1_741_608_013, 1_741_694_477, 1_742_000_321]


def infer_format_name(name, values):
    category = TypeCategory.TEXT if isinstance(values[0], str) else TypeCategory.DECIMAL
    time_format = infer_time_format(Column(name, "", category), values)
    return time_format and time_format.name


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("c1", EPOCHS, "epoch seconds"),
        ("sale_time", EPOCHS[:1], "epoch seconds"),
        ("timemodified", [0, 0, -1, *EPOCHS], "epoch seconds"),
        ("timestamp", [881_250_949, 891_717_742], "epoch seconds"),
        ("ZSTARTDATE", [763_300_800], "seconds since 2001"),
        ("visit_time", [763_300_800.25], "seconds since 2001"),
        ("date_key", [20240229, 99991231], "YYYYMMDD"),
        ("c1", ["9/19/2017", "N/A", "00/00/0000"], "MM/DD/YYYY"),
        ("c1", ["01/02/2018"], "MM/DD/YYYY or DD/MM/YYYY"),
        ("c1", ["13/02/2018", "02/13/2018"], "MM/DD/YYYY or DD/MM/YYYY"),
        ("c1", ["May 1, 2024", "June 2, 2024"], "Month DD, YYYY"),
    ],
)
def test_format_is_inferred_from_values(name, values, expected):
    assert infer_format_name(name, values) == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, EPOCHS) for name in ("id", "created_by", "phone", "amount", "market_cap", "duration_ns", "lap_time")),
        ("c1", [1_700_000_001, 1_700_000_002, 1_700_000_003]),
        ("c1", [1_700_000_000, 1_200_000_000, 1_550_000_000]),
        ("c1", [1_741_608_013, 4_155_550_123, 52_000]),
        ("start", [120_000_017, 155_000_301, 230_400_500]),
        ("dep_time", [517, 533, 2012]),
        ("time", ["1:27.452", "01:30:00"]),
        ("release", ["1.2.10", "1.3.11"]),
        ("invoice_no", ["2024-01", "2024-02"]),
        ("order_id", [20240101, 20240102, 20240103]),
        ("deleted_at", [0]),
    ],
)
def test_other_values_are_not_times(name, values):
    assert infer_format_name(name, values) is None


def test_regex_matches_exactly_the_dates_that_exist():
    regex = re.compile(build_time_regex(TimeFormat(TimeEncoding.TEXT, date_pattern="%m/%d/%Y")))
    days = (date(1896, 1, 1) + timedelta(days) for days in range((date(2105, 1, 1) - date(1896, 1, 1)).days))
    texts = (f"{month}/{day}/{year}" for year in range(1896, 2105) for month in range(14) for day in range(33))
    assert set(filter(regex.match, texts)) == {f"{day.month}/{day.day}/{day.year}" for day in days}
