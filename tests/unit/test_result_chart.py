"""How a result's columns become a chart, and that each kind of chart can be drawn."""

import base64
import io
import json
import math
from datetime import datetime

import pytest
from PIL import Image

from dbmcp.analysis.result_chart import build_result_chart
from dbmcp.errors import RequestError
from dbmcp.model.chart import Waterfall, WaterfallBar
from dbmcp.model.rows import QueryResult, ResultColumn, TypeCategory
from dbmcp.render.chart import render_chart
from dbmcp.render.chart.bars import format_waterfall_values
from dbmcp.render.chart.style import format_number, wrap_label
from dbmcp.render.chart_labels import format_name
from support.client import serve


def build_chart(kind, names, rows):
    return build_result_chart(kind, QueryResult([ResultColumn(name) for name in names.split()], rows), None)


def get_points(chart):
    return {series.name: [(x, None if math.isnan(y) else y) for x, y in series.points] for series in chart.series}


@pytest.mark.parametrize(
    ("kind", "names", "rows", "expected"),
    [
        ("bar", "n city", [(2, "b"), (None, None)], {"n": [("b", 2), ("NULL", None)]}),
        ("bar", "user_id name n", [(7, "a", 1), (8, "b", 2)], {"n": [("a", 1), ("b", 2)]}),
        (
            "bar",
            "city plan n",
            [("a", "x", 1), ("a", "y", 2), ("b", "x", 3)],
            {"x": [("a", 1), ("b", 3)], "y": [("a", 2), ("b", None)]},
        ),
        ("bar", "first last n", [("a", "x", 1), ("b", "y", 2)], {"n": [("a x", 1), ("b y", 2)]}),
        ("bar", "paid free", [(3, 4)], {"value": [("paid", 3), ("free", 4)]}),
        ("bar", "city n n", [("a", 1, 2)], {"n": [("a", 1)], "n (2)": [("a", 2)]}),
        (
            "line",
            "year month n",
            [(2023, 1, 5), (2023, 2, 6), (2023, 3, 7), (2024, 1, 8)],
            {"2023": [(1, 5), (2, 6), (3, 7)], "2024": [(1, 8)]},
        ),
        ("line", "month n", [("2024-02", 1), (None, 2)], {"n": [(datetime(2024, 2, 1), 1)]}),
        (
            "line",
            "week plan n",
            [("W10", "x", 1), ("W9", "y", 2), ("W10", "y", 3)],
            {"x": [("W9", None), ("W10", 1)], "y": [("W9", 2), ("W10", 3)]},
        ),
        (
            "bar",
            "month n",
            [("2024-01-01 00:00:00+00", 1), ("2024-02-01 00:00:00+00", 2)],
            {"n": [("2024-01", 1), ("2024-02", 2)]},
        ),
        ("scatter", "id x y", [(1, 2, 3), (2, None, 4)], {"y": [(2, 3)]}),
    ],
)
def test_columns_become_expected_series(kind, names, rows, expected):
    chart = build_chart(kind, names, rows)
    assert get_points(chart) == expected
    assert render_chart(chart)[0].startswith(b"\x89PNG")


def test_numeric_type_decides_whether_text_is_number():
    columns = [ResultColumn("zip", TypeCategory.TEXT), ResultColumn("net_revenue", TypeCategory.DECIMAL)]
    chart = build_result_chart("bar", QueryResult(columns, [("01037", "10.50"), ("02", "NaN")]), None)
    assert get_points(chart) == {"net revenue": [("01037", 10.5), ("02", None)]}
    assert chart.title == "Net revenue by zip"


def test_heatmap_orders_numbers_and_leaves_missing_cells_empty():
    chart = build_chart("heatmap", "cohort age n", [("2024-02", 10, 1), ("2024-01", 2, -2), ("2024-01", 10, 3)])
    assert (chart.row_labels, chart.column_labels) == (["2024-01", "2024-02"], ["2", "10"])
    assert str(chart.values) == "[[-2.0, 3.0], [nan, 1.0]]"
    assert render_chart(chart)[0].startswith(b"\x89PNG")


def test_caption_names_omitted_categories_and_series():
    assert build_chart("bar", "c n", [(f"c{n}", n) for n in range(50)]).caption == "first 40 of 50 values of c"
    heatmap = build_chart("heatmap", "c x n", [(f"c{n}", 1, n) for n in range(50)])
    assert (heatmap.caption, len(heatmap.values)) == ("first 40 of 50 values of c", 40)
    chart = build_chart("line", "x c n", [(x, f"c{n}", n) for n in range(10) for x in range(2)])
    assert (chart.caption, chart.series[0].name) == ("the 8 largest of 10 series", "c9")


@pytest.mark.parametrize(
    ("kind", "names", "rows", "expected"),
    [
        ("bar", "a", [], "no rows"),
        ("bar", "a b", [("x", None)], "no column is numeric"),
        ("line", "a", [(1,), (2,)], "one column"),
        ("scatter", "a b", [("x", 1)], "two numeric columns"),
        ("heatmap", "a b", [("x", 1)], "three columns"),
        ("heatmap", "a b n", [("x", "y", 1), ("x", "y", 2)], "GROUP BY both"),
    ],
)
def test_unsuitable_result_is_rejected_with_next_step(kind, names, rows, expected):
    with pytest.raises(RequestError, match=expected):
        build_chart(kind, names, rows)


def test_numbers_have_thousands_separators():
    values = [-1234567.8, 999.96, 12.345, 0.0123456, -0.0]
    assert list(map(format_number, values)) == ["-1,234,568", "1,000", "12.35", "0.0123", "0"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("BillingCountry", "billing country"),
        ("ROUND(AVG(f.dep_delay), 2)", "average dep delay"),
        ('count(DISTINCT "user_id")', "count of distinct user id"),
        ("COUNT(*)", "count"),
        *((name, name) for name in ("iPhone", "GMV", "sum(1.5)", "sum(a_b) / sum(c)", "Revenue (EUR)")),
    ],
)
def test_name_becomes_words(name, expected):
    assert format_name(name) == expected


def test_truncated_label_keeps_its_end():
    assert wrap_label("Extended warranty plan for appliances, region 12", 21) == "Extended warra…gion 12"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((0.9991, -0.0004, -1e-17, 0.9987), ["0.999100", "-0.000400", "+0.000000", "0.998700"]),
        ((1500, 12, 1512), ["1,500", "+12", "1,512"]),
        ((2.5, 4e-16, 2.5), ["2.50", "+0.00", "2.50"]),
    ],
)
def test_waterfall_values_share_precision_that_shows_change(values, expected):
    start, *changes, end = (WaterfallBar("", value) for value in values)
    assert (
        format_waterfall_values(Waterfall(title="", value_label="", start=start, changes=changes, end=end)) == expected
    )


def test_undrawable_label_is_numbered_in_note():
    bars = {"start": WaterfallBar("$a_{", 4.2), "changes": [WaterfallBar("\U0010fffd", -0.1)]}
    _, notes = render_chart(Waterfall(title="t", value_label="v", end=WaterfallBar("b", 4.1), **bars))
    assert notes == ["no installed font can draw some labels, so the chart numbers them: #1 \U0010fffd"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
async def test_query_returns_rows_if_range_cannot_be_drawn(sqlite_db):
    async with serve(sqlite_db) as agent:
        reply = await agent.call("query", sql="SELECT 1 AS x, 1e308 AS y UNION ALL SELECT 2, -1e308", chart="scatter")
    assert "2 rows\nnote: no chart, since the range" in reply


async def test_query_returns_and_saves_chart_of_truncated_result(sqlite_db, tmp_path):
    arguments = {"sql": "SELECT 'a' AS c, 1 AS n UNION ALL SELECT 'b', 2", "max_rows": 1, "format": "json"}
    async with serve(sqlite_db, export_dir=tmp_path / "out") as agent:
        text, image = (await agent.call_for_result("query", chart="bar", title="../Q1", **arguments)).content
        unsuitable_reply = await agent.call("query", sql="SELECT 'a' AS c", chart="line")
    (path,) = (tmp_path / "out").iterdir()
    assert path.read_bytes() == base64.b64decode(image.data)
    caption = "first 1 row only; more exist"
    assert json.loads(text.text)["notes"][1:] == [f"the chart is partial: {caption}", f"chart saved to {path}"]
    png = Image.open(io.BytesIO(path.read_bytes()))
    assert (png.size, png.text["Title"], png.text["Description"]) == ((1920, 1080), "../Q1", caption)
    assert unsuitable_reply.startswith("c\na\n\n1 row\nnote: no chart: no column is numeric")
