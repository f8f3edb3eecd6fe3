"""A result that the server truncates with only a warning is neither exported nor combined."""

import pytest

from support.client import serve

RECURSIVE_SQL = "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE {}) SELECT n FROM r"


@pytest.fixture
def serve_with_files(mysql_db, tmp_path):
    (tmp_path / "sheet.csv").write_text("id\n1\n")
    return lambda: serve(mysql_db, files=tmp_path / "sheet.csv", export_dir=tmp_path / "out")


@pytest.mark.engines("mariadb")
@pytest.mark.parametrize(
    ("sql", "expected_error"),
    [
        (RECURSIVE_SQL.format("n < 200000"), "max_recursive_iterations"),
        (RECURSIVE_SQL.format("n < 200000 AND n / (n - n) IS NULL"), "may have truncated the result"),
        ("SELECT seq FROM seq_1_to_5000 LIMIT ROWS EXAMINED 100", "LIMIT ROWS EXAMINED"),
    ],
)
async def test_missing_rows_fail_combine_and_export(mysql_db, serve_with_files, tmp_path, sql, expected_error):
    async with serve_with_files() as agent:
        inputs = [{"name": "a", "sql": sql}]
        assert expected_error in await agent.call_for_error("combine", sql="SELECT count(*) FROM a", inputs=inputs)
        assert expected_error in await agent.call_for_error("export", sql=sql, file="a.csv")
    assert not list(tmp_path.glob("out/*"))


async def test_truncated_value_fails_an_input_and_another_warning_does_not(mysql_db, serve_with_files):
    truncated_sql = f"SELECT length(group_concat(repeat('x', 1000000))) AS n FROM {mysql_db.build_series_sql(20)}"
    async with serve_with_files() as agent:
        error = await agent.call_for_error("combine", sql="FROM a", inputs=[{"name": "a", "sql": truncated_sql}])
        reply = await agent.call("combine", sql="FROM a", inputs=[{"name": "a", "sql": "SELECT 1 / 0 AS n"}])
    assert "group_concat_max_len" in error
    assert "note: input a: the database warned: Division by 0" in reply
