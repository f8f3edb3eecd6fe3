"""The cell types, formats and sheets of an xlsx export."""

from datetime import datetime, time

import openpyxl
import pytest

from dbmcp.analysis.export.xlsx import build_sheet_names
from dbmcp.analysis.export.xlsx_cells import convert_time
from support.client import serve


async def export_workbook(db, directory, sql):
    async with serve(db, export_dir=directory) as agent:
        reply = await agent.call("export", sql=sql, file="t.xlsx")
    return reply, openpyxl.load_workbook(directory / "t.xlsx")


async def test_dates_and_decimals_keep_their_type_and_format(db, tmp_path):
    timestamp_type = db.select_for_engine(mysql="datetime(6)", mariadb="datetime(6)", default="timestamp(6)")
    db.run(f"CREATE TABLE t (id int, d date, seen {timestamp_type}, price decimal(10, 2), label varchar(20))")
    date, stamp = db.select_for_engine(sqlite=("", ""), default=("DATE", "TIMESTAMP"))
    db.run(
        f"INSERT INTO t VALUES (1, {date} '2024-02-29', {stamp} '2024-02-29 23:59:59.250000', 1234.5, 'x'),"
        f" (2, {date} '1899-12-31', {stamp} '2024-03-01 00:00:00.000001', 0.1, '2024-01-05')"
    )
    reply, workbook = await export_workbook(db, tmp_path, "SELECT d, seen, price, label FROM t ORDER BY id")
    _, first_row, second_row = workbook.active.iter_rows()
    expected_time = datetime(2024, 2, 29, 23, 59, 59, 250_000)
    assert [cell.value for cell in first_row] == [datetime(2024, 2, 29), expected_time, 1234.5, "x"]
    assert [cell.value for cell in second_row] == ["1899-12-31", "2024-03-01 00:00:00.000001", 0.1, "2024-01-05"]
    assert [cell.number_format for cell in first_row[:3]] == ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss.000", "#,##0.00"]
    assert "note: 2 times saved as text" in reply


async def test_each_statement_gets_sheet_with_frozen_header_and_fitted_columns(sqlite_db, tmp_path):
    sqlite_db.run("CREATE TABLE orders (n int, city text)", "INSERT INTO orders VALUES (1, '乌鲁木齐市'), (2, 'Oslo')")
    sql = "SELECT * FROM orders; SELECT n FROM orders WHERE n > 1; SELECT '09:30:00' AS opens"
    reply, workbook = await export_workbook(sqlite_db, tmp_path, sql)
    assert {sheet.title: list(sheet.values) for sheet in workbook} == {
        "orders": [("n", "city"), (1, "乌鲁木齐市"), (2, "Oslo")],
        "orders 2": [("n",), (2,)],
        "Sheet3": [("opens",), (time(9, 30),)],
    }
    assert all(sheet.freeze_panes == "A2" and sheet["A1"].font.bold for sheet in workbook)
    assert [int(workbook["orders"].column_dimensions[letter].width) for letter in "AB"] == [3, 12]
    assert reply.startswith("Saved 4 rows")
    assert "Sheet orders 2: 1 row\nIt begins:\nn\n2" in reply


async def test_sqlite_decimal_format_follows_declared_scale_and_hides_no_digit(sqlite_db, tmp_path):
    sqlite_db.run("CREATE TABLE t (price NUMERIC(10,2))", "INSERT INTO t VALUES (12), (1.005), (NULL), (12), ('n/a')")
    _, workbook = await export_workbook(sqlite_db, tmp_path, "SELECT price AS p, price / 1000.0 FROM t")
    assert [(cell.value, cell.number_format) for cell in workbook.active["A"][1:]] == [
        (12, "#,##0.00"),
        (1.005, "#,##0.000"),
        (None, "General"),
        (12, "#,##0.00"),
        ("n/a", "General"),
    ]
    assert (workbook.active["B2"].value, workbook.active["B2"].number_format) == (0.012, "General")


async def test_several_statements_fail_together_and_need_xlsx(sqlite_db, tmp_path):
    async with serve(sqlite_db, export_dir=tmp_path / "out") as agent:
        assert "use .xlsx" in await agent.call_for_error("export", sql="SELECT 1; SELECT 2", file="t.csv")
        error = await agent.call_for_error("export", sql="SELECT 1; SELECT missing", file="t.xlsx")
    assert error.startswith("Statement 2: no such column")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1900-03-01", (61, "yyyy-mm-dd")),
        ("2024-01-01T12:00:00Z", (45292.5, 'yyyy-mm-dd hh:mm:ss "UTC"')),
        ("2024-01-01 12:00:00+00", (45292.5, 'yyyy-mm-dd hh:mm:ss "UTC"')),
        ("06:00:00", (0.25, "hh:mm:ss")),
        *(
            (text, (text, ""))
            for text in ("1900-02-28", "2024-01-01 12:00:00+01", "0000-00-00", "24:00:00", "infinity", "")
        ),
    ],
)
def test_time_is_converted_only_if_exact(text, expected):
    assert convert_time(text) == expected


def test_sheet_names_are_valid_and_unique():
    names = build_sheet_names(["a/b", "A:B", "History", "x" * 40, ""])
    assert names == ["a_b", "A_B 2", "History 3", "x" * 28, "Sheet5"]
