import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.model.cells import to_json_value
from dbmcp.model.rows import QueryResult, ResultColumn, TypeCategory
from dbmcp.render.rows import render_results
from dbmcp.result_collector import ResultCollector

deterministic_settings = settings(derandomize=True, max_examples=100, deadline=None, database=None)

FRAGMENTS = ["note: x", "Refused: x", "1 row", "[escaped]", "\\n", "\u200b", *' ,"\n\r\v\x85\u2028\0|\\aみ🍊']
texts = st.one_of(st.sampled_from(["", "NULL"]), st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join))
cells = st.one_of(
    st.none(),
    texts,
    st.integers(),
    st.binary(max_size=3),
    st.builds(lambda text, count: text * count, texts, st.integers(0, 900)),
)


@st.composite
def query_results(draw, cell=cells, widths=(1, 2, 5, 150)):
    width = draw(st.sampled_from(widths))
    rows = draw(st.lists(st.lists(cell, min_size=5, max_size=5), max_size=6)) * draw(st.sampled_from([1, 10]))
    columns = [ResultColumn(draw(texts))] * width
    return QueryResult(
        columns, [(row * 30)[:width] for row in rows], notes=draw(st.lists(st.just("a warning " * 9), max_size=2))
    )


def parse_csv(text):
    rows = []
    row = []
    for quoted, bare, delimiter in re.findall(r'(?:("(?:[^"]|"")*")|([^,\n]*))([,\n])', text):
        if quoted:
            cell = quoted[1:-1].replace('""', '"')
        elif bare == "NULL":
            cell = None
        else:
            cell = bare
        if cell and cell.endswith("[escaped]"):
            cell = cell.removesuffix("[escaped]").encode("ascii", "backslashreplace").decode("unicode_escape")
        row.append(cell)
        if delimiter == "\n":
            rows.append(row)
            row = []
    return rows


@deterministic_settings
@given(query_results(st.one_of(st.none(), texts), (1, 2, 5)))
def test_csv_round_trips(result):
    table = render_results([result], 10**6).rpartition("\n\n")[0] + "\n"
    assert parse_csv(table) == [[column.name for column in result.columns], *result.rows]


@deterministic_settings
@given(query_results(texts, (1, 2)), st.sampled_from(["csv", "json", "markdown"]))
def test_no_cell_or_column_name_resembles_reply_line(result, format_name):
    lines = render_results([QueryResult(result.columns, result.rows)], 10**6, format_name).splitlines()
    if format_name == "json":
        assert len(lines) == 1
        assert json.loads(lines[0])["rows"] == result.rows
    else:
        assert "" not in lines[:-2]
        assert not [line for line in lines[:-2] if re.match(r"[\s\u200b]*(note:|Refused:|1 row\b)", line)]


def test_multiline_cell_is_standard_csv_unless_it_resembles_reply_line():
    result = QueryResult([ResultColumn("t")], [["a\nb"], ["note: a"], ["a\nnote: b\\"]])
    assert render_results([result], 1000) == 't\n"a\nb"\n"note: a"\n"a\\nnote: b\\\\[escaped]"\n\n3 rows'


def test_rows_without_columns_are_counted():
    assert render_results([QueryResult([], [(), ()])], 1000) == "2 rows"
    assert json.loads(render_results([QueryResult([], [(), ()])], 1000, "json"))["rows"] == [[], []]


def test_long_binary_cell_is_clipped_even_within_byte_limit():
    collector = ResultCollector(10, 20_000)
    collector.add_rows([[b"\xff" * 256], [b"\xff" * 5000], [b"\xff" * 50_000]])
    lines = render_results([QueryResult([ResultColumn("b")], collector.result.rows)], 20_000).splitlines()
    hex_prefix = "0x" + "ff" * 256
    assert lines[1:4] == [hex_prefix, f"{hex_prefix}…[clipped; 5000 bytes]", f"{hex_prefix}…[clipped; 50000 bytes]"]


@deterministic_settings
@given(
    st.lists(query_results(), min_size=1, max_size=3),
    st.integers(500, 6000),
    st.sampled_from(["csv", "json", "markdown"]),
)
def test_reply_fits_byte_limit_and_reports_omissions(results, max_bytes, format_name):
    text, full_text = (render_results(results, limit, format_name) for limit in (max_bytes, 10**9))
    assert len(text.encode()) <= max_bytes
    if len(full_text.encode()) <= max_bytes:
        assert text == full_text
    else:
        assert re.search("more exist|clipped|columns fit|no room|cut at", text)
    if format_name == "json":
        parsed = json.loads(text)
        for rendered, result in zip(parsed if len(results) > 1 else [parsed], results, strict=True):
            assert rendered["truncated"] or len(rendered["rows"]) == len(result.rows)


@deterministic_settings
@given(query_results(widths=(1, 2, 5)), st.integers(500, 6000))
def test_collector_retains_all_rows_that_fit_in_reply(result, max_bytes):
    collector = ResultCollector(1000, max_bytes)
    collector.start_result(result.columns)
    collector.add_rows(result.rows)
    full_text = render_results([QueryResult(result.columns, result.rows)], 10**9)
    if len(full_text.encode()) <= max_bytes:
        assert render_results([collector.result], max_bytes) == full_text
    assert collector.result.is_truncated == (len(collector.result.rows) < len(result.rows))


@deterministic_settings
@given(st.text('|\\\n"aN', max_size=4), st.text('|\\\n"aN', max_size=4))
def test_markdown_keeps_distinct_strings_distinct_and_on_one_line(first, second):
    lines = render_results([QueryResult([ResultColumn("t")], [[first], [second]])], 1000, "markdown").split("\n")
    assert len(lines) == 6 and (lines[2] == lines[3]) == (first == second)


def test_json_numbers_are_exact_or_text():
    texts = ["9007199254740992", "9007199254740993", "0.10", "0.12345678901234567891", "NaN", "1e400", "007"]
    assert [to_json_value(text, TypeCategory.DECIMAL) for text in texts] == [2**53, texts[1], 0.1, *texts[3:]]
    assert [to_json_value(text, TypeCategory.BOOLEAN) for text in "tf"] == [True, False]
    assert to_json_value("12", TypeCategory.TEXT) == "12"
