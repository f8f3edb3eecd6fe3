import csv
import gc
import io
import json

import openpyxl
import pytest

from dbmcp.analysis.export.output_directory import Workspace
from dbmcp.analysis.export.spool import ExportTable
from dbmcp.analysis.export.writers import format_json_lines
from dbmcp.analysis.export.xlsx import write_xlsx
from dbmcp.model.rows import ResultColumn, TypeCategory
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient

SPECIAL_STRINGS = [
    "=1+1",
    "+x",
    "-2+3",
    "@a",
    "a;=b",
    "<r>x</r>",
    "007",
    "",
    None,
    'a,"b"\nc',
    "みかん",
    "-5",
    "_x0041_",
    " =1",
]


@pytest.fixture(scope="module")
def strings_db(module_db):
    module_db.run("CREATE TABLE t (id int, big bigint, body varchar(20))")
    module_db.insert("t", [(-n, 4611686018427387905, text) for n, text in enumerate(SPECIAL_STRINGS)])
    return module_db


async def call_export(db, directory, file, sql="SELECT * FROM t ORDER BY id DESC"):
    async with serve(db, export_dir=directory) as agent:
        return await agent.call("export", sql=sql, file=file)


async def test_csv_export_prefixes_only_formula_like_cells(strings_db, tmp_path):
    reply = await call_export(strings_db, tmp_path, "t.csv")
    text = (tmp_path / "t.csv").read_bytes().decode()
    header, *rows = csv.reader(text.splitlines(keepends=True))
    assert header == ["id", "big", "body"]
    assert rows[1][:2] == ["-1", "4611686018427387905"]
    assert [row[2] for row in rows] == [
        "'=1+1",
        "'+x",
        "'-2+3",
        "'@a",
        *(value or "" for value in SPECIAL_STRINGS[4:-1]),
        "' =1",
    ]
    assert ',""\r\n-8,4611686018427387905,\r\n' in text and '"a;=b"' in text
    assert f"Saved 14 rows to {tmp_path / 't.csv'}\nnote: 5 cells" in reply and "id,big,body\n0," in reply


async def test_jsonl_export_preserves_values_and_renames_duplicate_column(strings_db, tmp_path):
    reply = await call_export(strings_db, tmp_path, "t.jsonl", "SELECT id, big, body, id FROM t ORDER BY 1 DESC")
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text("utf-8").splitlines()]
    assert [row["body"] for row in rows] == SPECIAL_STRINGS
    assert rows[1] == {"id": -1, "big": "4611686018427387905", "body": "+x", "id_2": -1}
    assert "id_2" in reply


async def test_xlsx_export_writes_no_formula_and_preserves_digits(strings_db, tmp_path):
    await call_export(strings_db, tmp_path, "报表.XLSX")
    _, *rows = openpyxl.load_workbook(tmp_path / "报表.XLSX").active.iter_rows()
    assert [openpyxl.utils.escape.unescape(row[2].value or "") for row in rows] == [
        text or "" for text in SPECIAL_STRINGS
    ]
    assert (rows[1][0].value, rows[1][1].value) == (-1, "4611686018427387905")
    assert not [cell for row in rows for cell in row if cell.data_type == "f"]


@pytest.mark.parametrize(
    "file",
    [
        "../t.csv",
        "link/t.csv",
        "old.csv",
        "dangling.csv",
        "t.txt",
        "nul.csv",
        "a:b.csv",
        "\0.csv",
        "a\nb/t.csv",
        "con/t.csv",
        "a /t.csv",
        ".dbmcp-a/t.csv",
    ],
)
async def test_export_rejects_invalid_existing_or_outside_path(sqlite_db, tmp_path, file):
    outside = tmp_path / "outside"
    directory = outside / "exports"
    directory.mkdir(parents=True)
    (directory / "old.csv").write_text("mine")
    (directory / "link").symlink_to(outside)
    (directory / "dangling.csv").symlink_to(outside / "t.csv")
    before = sorted(outside.rglob("*"))
    async with serve(sqlite_db, export_dir=directory) as agent:
        assert "bug" not in await agent.call_for_error("export", sql="SELECT 1", file=file)
    assert sorted(outside.rglob("*")) == before and (directory / "old.csv").read_text() == "mine"


async def test_failed_export_leaves_no_file(db, tmp_path):
    long_text = db.select_for_engine(sqlite="hex(zeroblob(20000))", default="lpad('', 40000, 'x')")
    async with serve(db, export_dir=tmp_path / "out") as agent:
        assert (await agent.call_for_error("export", sql="DROP TABLE t", file="a.csv")).startswith("Refused:")
        assert "32767" in await agent.call_for_error("export", sql=f"SELECT {long_text}", file="new/a.xlsx")
    async with serve(db, export_dir=tmp_path / "out", export_timeout=0.5) as agent:
        slow_sql = f"SELECT a.n FROM {db.build_series_sql(10_000, 'a')}, {db.build_series_sql(10_000, 'b')}"
        assert "Timed out" in await agent.call_for_error("export", sql=slow_sql, file="a.csv")
    assert not list((tmp_path / "out").iterdir())


def test_million_row_export_uses_bounded_memory_and_reports_progress(db, tmp_path):
    rows = f"{db.build_series_sql(1000, 'a')}, {db.build_series_sql(1000, 'b')}"
    arguments = {"sql": f"SELECT a.n, 'some text of a row' AS t FROM {rows}", "file": "big.csv"}
    with JsonRpcClient([get_command_path("dbmcp"), "serve", db.url, "--export-dir", tmp_path]) as client:
        client.send("tools/call", {"name": "export", "arguments": arguments, "_meta": {"progressToken": 1}})
        progress = []
        while "result" not in (message := client.receive()):
            progress.append(message["params"]["progress"])
        assert client.get_memory_mb() < db.select_for_engine(duckdb=200, default=150)  # DuckDB runs in the process.
    assert "Saved 1000000 rows" in message["result"]["content"][0]["text"]
    assert progress and progress == sorted(set(progress))
    assert (tmp_path / "big.csv").read_bytes().count(b"\n") == 1_000_001


async def test_xlsx_export_writes_float_as_number_and_large_integer_as_text(db, tmp_path):
    db.run("CREATE TABLE t (x double precision, big bigint)")
    db.insert("t", [(0.1 + 0.2, 4611686018427387905)])
    reply = await call_export(db, tmp_path, "t.xlsx", "SELECT x, big FROM t")
    _, row = openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows(values_only=True)
    assert row == (0.1 + 0.2, "4611686018427387905")
    assert "note: 1 number that Excel would round saved as text" in reply


async def test_single_column_csv_export_quotes_null_to_keep_row(strings_db, tmp_path):
    reply = await call_export(strings_db, tmp_path, "t.csv", "SELECT body FROM t")
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert len(list(csv.DictReader(file))) == len(SPECIAL_STRINGS)
    assert 'note: 1 NULL saved as ""' in reply


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
async def test_preview_matches_file_content(sqlite_db, tmp_path, name):
    reply = await call_export(sqlite_db, tmp_path, name, "SELECT '+4712345678' AS a, NULL AS b, 'x;y' AS c")
    assert reply.partition("It begins:\n")[2].splitlines() == (tmp_path / name).read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.xlsx"])
async def test_preview_row_cannot_imitate_note(sqlite_db, tmp_path, name):
    reply = await call_export(
        sqlite_db, tmp_path, name, "SELECT 'note: a' AS \"note: b\", 'x' || char(10) || 'note: c'"
    )
    assert "note: c" in reply
    assert "\nnote:" not in reply


@pytest.mark.parametrize("select", ["'{}'", '1 AS "{}"'], ids=["cell", "header"])
async def test_xlsx_cell_limit_counts_utf16_units_and_failure_closes_files(sqlite_db, tmp_path, select):
    gc.disable()  # The garbage collector would close a leaked file.
    try:
        async with serve(sqlite_db, export_dir=tmp_path / "out") as agent:
            assert "32767" in await agent.call_for_error(
                "export", sql="SELECT " + select.format("😀" * 16_384), file="t.xlsx"
            )
        open_files = [file for file in gc.get_objects() if type(file) is io.FileIO and not file.closed]
    finally:
        gc.enable()
    assert not [file for file in open_files if ".dbmcp-" in str(file.name)]
    assert not list((tmp_path / "out").iterdir())


async def test_xlsx_export_writes_out_of_range_float_as_text(sqlite_db, tmp_path):
    await call_export(sqlite_db, tmp_path, "t.xlsx", "SELECT 1.5e308, 1e300")
    _, row = openpyxl.load_workbook(tmp_path / "t.xlsx").active.iter_rows(values_only=True)
    assert row == ("1.5e+308", 1e300)


async def test_export_removes_only_abandoned_workspaces(sqlite_db, tmp_path):
    with Workspace(tmp_path, tmp_path) as running:
        running.temporary_output_path.write_text("partial")
        # The copy is not locked, as if its process had been killed.
        running.temporary_output_path.parent.copy(tmp_path / ".dbmcp-killed")
        (tmp_path / ".dbmcp-mine").mkdir()
        (tmp_path / ".dbmcp-mine" / "report.txt").write_text("mine")
        await call_export(sqlite_db, tmp_path, "new/t.csv", "SELECT 1")
        assert set(tmp_path.glob(".dbmcp-*")) == {running.temporary_output_path.parent, tmp_path / ".dbmcp-mine"}


def test_jsonl_writes_nested_value_as_json():
    columns = [ResultColumn("a", TypeCategory.NESTED), ResultColumn("b", TypeCategory.TEXT)]
    lines = format_json_lines(columns, [("[0.12345678901234567891]", "[1]"), (None, None)])
    assert lines == ['{"a":[0.12345678901234567891],"b":"[1]"}', '{"a":null,"b":null}']


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_xlsx_writer_closes_temporary_files_when_cancellation_removes_the_workspace(tmp_path):
    workspace = Workspace(tmp_path, tmp_path)

    def iter_batches():
        yield [(1,)]
        workspace.remove_directory()

    with pytest.raises(OSError):
        write_xlsx(workspace.temporary_output_path, [ExportTable("t", [ResultColumn("id")], iter_batches())])
    open_files = [file for file in gc.get_objects() if type(file) is io.FileIO and not file.closed]
    assert not [file for file in open_files if str(tmp_path) in str(file.name)]
