"""JSON, workbooks, Parquet and archives."""

import datetime
import gzip
import io
import zipfile

import duckdb
import pytest
import xlsxwriter

from dbmcp.engines.duckdb.files import limits
from support.data_files import load_file, load_files


def build_zip(contents_by_name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_workbook(rows_by_sheet, edit_workbook=lambda workbook: None):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yyyy hh:mm"}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        edit_workbook(workbook)
    return buffer.getvalue()


@pytest.fixture
def build_parquet(tmp_path):
    def build(query):
        duckdb.connect().sql(query).write_parquet(str(tmp_path / "built.parquet"))
        return (tmp_path / "built.parquet").read_bytes()

    return build


def test_json_numbers_are_exact(tmp_path):
    table = load_file(
        tmp_path,
        '[{"a": 10.10, "b": 1234567890123456789, "c": 12345678901234567.89, "d": "x: 1234567890123456.78 \\" 5"},'
        ' {"a": 0.25, "b": -1, "c": 1.234, "d": "01037"}]',
        "t.json",
    )
    assert list(table.types.values()) == ["DECIMAL(18,2)", "BIGINT", "DECIMAL(38,3)", "VARCHAR"]
    assert table.rows == [
        ("10.10", "1234567890123456789", "12345678901234567.890", 'x: 1234567890123456.78 " 5'),
        ("0.25", "-1", "1.234", "01037"),
    ]


def test_json_key_and_type_that_appear_late_are_read(tmp_path):
    table = load_file(tmp_path, '{"a": 1}\n' * 25_000 + '{"a": "n/a", "b": "2024-01-05"}\n{"a": 1.5}', "t.jsonl")
    assert table.types == {"a": "DECIMAL(18,1)", "b": "DATE"}
    assert table.rows[-3:] == [("1.0", None), (None, "2024-01-05"), ("1.5", None)]


def test_nested_json_becomes_structs_and_lists(tmp_path):
    content = '{"user": {"id": 1, "it\'s": [[1]]}, "items": [{"price": 10.15}], "odd": {"a": 1, "A": 2}}\n{"items": []}'
    table = load_file(tmp_path, content, "t.jsonl")
    assert table.types == {
        "user": 'STRUCT(id BIGINT, "it\'s" BIGINT[][])',
        "items": "STRUCT(price DECIMAL(18,2))[]",
        "odd": "JSON",
    }
    assert [row[1:] for row in table.rows] == [("[{'price': 10.15}]", '{"a":1,"A":2}'), ("[]", None)]
    assert table.get_column("user")[1] is None


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"count": 2, "data": {"rows": [{"a": 1}, {"a": 2}]}}', {"t": [("1",), ("2",)]}),
        ('{"users": [{"a": 1}], "pets": [{"b": 2}]}', {"t_users": [("1",)], "t_pets": [("2",)]}),
        ('{"a": 1, "b": "x"}', {"t": [("1", "x")]}),
        ('[{"a": [{"b": 1}]}]', {"t": [("[{'b': 1}]",)]}),
        ('{"a": 1}\n{"a": 2}', {"t": [("1",), ("2",)]}),
        ('[{"a/b": 1, "": 2, "0": 3, "A/B": 4, "*": 5}]', {"t": [("1", "2", "3", "4", "5")]}),
        ("[1, 2]", {"t": [("1",), ("2",)]}),
        ("[[1, 2], [3]]", {"t": [("[1, 2]",), ("[3]",)]}),
        ('[{"a": "é"}]'.encode("utf-16"), {"t": [("é",)]}),
        ('[{"a": "NA", "b": ""}, {"a": " x", "b": "2024-01-05"}]', {"t": [("NA", None), (" x", "2024-01-05")]}),
    ],
)
def test_json_layouts(tmp_path, content, expected):
    assert {name: table.rows for name, table in load_files(tmp_path, {"t.json": content}).items()} == expected


def test_invalid_json_names_the_line(tmp_path):
    read_error = load_file(tmp_path, '{"a": 1}\n{"a": secret}\n{"a": 3}\n', "t.jsonl").read_error
    assert read_error == "t.jsonl: it is not valid JSON near line 2. Correct it."


def test_workbook_cells_are_converted_exactly(tmp_path):
    def add_formulas(workbook):
        sheet = workbook.worksheets()[0]
        sheet.write_formula("F4", "=1+1", None, 2)
        sheet.write_formula("F5", "=1/0", None, "#DIV/0!")

    rows = [
        ["Report"],
        [],
        ["zip", "amount", "weight", "text_price", "day", "formula", "paid"],
        ["01037", 10.10, 1.234, "1,5", datetime.date(2024, 2, 1), None, True],
        [10115, 0.1 + 0.2, 2, "2,5", datetime.datetime(2024, 2, 3, 10, 30), None, False],
    ]
    table = load_file(tmp_path, build_workbook({"Sheet1": rows}, add_formulas), "t.xlsx")
    assert table.rows == [
        ("01037", "10.1", "1.234", "1.5", "2024-02-01 00:00:00", "2", "true"),
        ("10115", "0.3", "2.000", "2.5", "2024-02-03 10:30:00", None, "false"),
    ]
    assert table.note == "title rows skipped: 1; error cells are read as NULL"


def test_each_visible_sheet_with_data_is_a_table(tmp_path):
    sheets = {"Q1 Sales": [["a"], [1]], "Costs": [["b"], [2]], "Empty": [], "Secret": [["c"], [3]]}
    content = build_workbook(sheets, lambda workbook: workbook.worksheets()[3].hide())
    tables = load_files(tmp_path, {"book.xlsx": content})
    assert {name: table.rows for name, table in tables.items()} == {"book_q1_sales": [("1",)], "book_costs": [("2",)]}
    assert tables["book_costs"].note == "hidden sheets skipped: 1"


def test_merged_labels_are_repeated_and_merged_numbers_are_not(tmp_path):
    def write_cells(workbook):
        sheet = workbook.worksheets()[0]
        sheet.write_row("C3", ["region", "budget", "shop"])
        sheet.merge_range("C4:C5", "North", None)
        sheet.merge_range("D4:D5", 100, None)
        sheet.write_column("E4", ["a", "b", "c"])

    table = load_file(tmp_path, build_workbook({"s": []}, write_cells), "t.xlsx")
    assert table.rows == [("North", "100", "a"), ("North", None, "b"), (None, None, "c")]


def test_digits_that_a_workbook_does_not_store_are_reported(tmp_path):
    content = build_workbook({"s": [["id"], [1234567890123456789]]})
    assert "rounds numbers of over 15 digits" in load_file(tmp_path, content, "t.xlsx").note


def test_default_json_of_pandas_has_a_row_for_each_index(tmp_path):
    content = '{"name":{"0":"a","1":null},"amount":{"0":10.1,"1":12345678901234.567},"zip":{"0":"01037","1":"5"}}'
    table = load_file(tmp_path, content, "t.json")
    assert table.types == {"name": "VARCHAR", "amount": "DECIMAL(18,3)", "zip": "VARCHAR"}
    assert table.rows == [("a", "10.100", "01037"), (None, "12345678901234.567", "5")]


def test_number_format_with_leading_zeros_is_applied(tmp_path):
    def write_zip_codes(workbook):
        sheet = workbook.worksheets()[1]
        sheet.write_row("Z3", ["count", "zip", "zip4"])
        sheet.write_column("Z4", [1037, 5])
        sheet.write_column("AA4", [1037, 902101], workbook.add_format({"num_format": "00000"}))
        sheet.write_column("AB4", [10371234, None], workbook.add_format({"num_format": r"00000\-0000"}))

    tables = load_files(tmp_path, {"t.xlsx": build_workbook({"a": [["n"], [1]], "b": []}, write_zip_codes)})
    assert tables["t_a"].rows == [("1",)]
    assert tables["t_b"].rows == [("1037", "01037", "01037-1234"), ("5", "902101", None)]


def test_sheet_with_a_distant_cell_fails_alone(tmp_path):
    sheets = {"good": [["a"], [1]], "bad": [["a"]]}
    content = build_workbook(sheets, lambda workbook: workbook.worksheets()[1].write(1_000_000, 16_000, 1))
    tables = load_files(tmp_path, {"t.xlsx": content})
    assert tables["t_good"].rows == [("1",)]
    assert "stray cells" in tables["t_bad"].read_error


def test_partitioned_parquet_is_one_table(tmp_path, build_parquet):
    parts = {
        "sales/year=2023/zip=01037/a.parquet": build_parquet("SELECT 1.10 AS amount"),
        "sales/year=2024/zip=__HIVE_DEFAULT_PARTITION__/a.parquet": build_parquet("SELECT 2.20 AS amount, 'x' AS tag"),
    }
    part = build_parquet("SELECT 1 AS id")
    others = {"log/part-00000-a.snappy.parquet": part, "log/part-00001-a.snappy.parquet": part, "log/_SUCCESS": ""}
    tables = load_files(
        tmp_path, parts | others | {"zipped.zip": build_zip(parts), "a.parquet": part, "b.parquet": part}
    )
    assert list(tables) == ["a", "b", "log", "sales", "zipped"]
    assert tables["sales"].types == {"amount": "DECIMAL(3,2)", "tag": "VARCHAR", "year": "BIGINT", "zip": "VARCHAR"}
    expected = {("1.10", None, "2023", "01037"), ("2.20", "x", "2024", None)}
    assert set(tables["sales"].rows) == set(tables["zipped"].rows) == expected
    assert tables["log"].rows == [("1",), ("1",)]


def test_damaged_files_fail_alone(tmp_path, build_parquet):
    part = build_parquet("SELECT 1 AS id")
    damaged = {
        "parts/part-0.parquet": part,
        "parts/part-1.parquet": part[:-9],
        "cut.csv.gz": gzip.compress(b"a\n1\n" * 99)[:-9],
        **dict.fromkeys(["p.parquet", "x.xlsx", "z.zip", "j.json"], "text"),
    }
    tables = load_files(tmp_path, damaged | {"good.csv": "a\n1\n"})
    assert tables.pop("good").rows == [("1",)]
    assert [name for name, table in tables.items() if table.read_error] == ["cut", "j", "p", "parts", "x", "z"]
    assert "part-1.parquet is incomplete" in tables["parts"].read_error


def test_compressed_files_are_read(tmp_path, build_parquet):
    members = {
        "top/a.csv": "a\n1\n",
        "top/b.json": "{",
        "top/README.txt": "Read me.",
        "__MACOSX/top/._a.csv": b"\0\5",
    }
    tables = load_files(
        tmp_path,
        {
            "c.csv.gz": gzip.compress(b"a\n1\n"),
            "p.parquet.gz": gzip.compress(build_parquet("SELECT 1")),
            "x.xlsx.zip": build_zip({"x.xlsx": build_workbook({"s": [["a"], [1]]})}),
            "many.zip": build_zip(members),
        },
    )
    assert "many.zip/top/b.json: it is not valid JSON" in tables.pop("many_b").read_error
    assert {name: table.rows for name, table in tables.items()} == {
        name: [("1",)] for name in ("c", "many_a", "p", "x")
    }


def test_archive_member_name_creates_no_file(tmp_path):
    tables = load_files(tmp_path, {"t.zip": build_zip({"../../up.csv": "a\n1\n", f"{tmp_path}/abs.csv": "a\n2\n"})})
    assert sorted(table.rows for table in tables.values()) == [[("1",)], [("2",)]]
    assert [path.name for path in tmp_path.rglob("*")] == ["data", "t.zip"]


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip", "t.xlsx"])
def test_extreme_compression_ratio_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MIN_RATIO_CHECK_BYTES", 2**20)
    data = b"0" * 2**22
    content = gzip.compress(data) if name.endswith(".gz") else build_zip({"t.csv": data})
    assert "500 times its size" in load_file(tmp_path, content, name).read_error
