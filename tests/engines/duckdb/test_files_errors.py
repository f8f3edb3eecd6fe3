"""The error of a query on a column that stayed text."""

import pytest

from support.client import serve


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT day, sum(n) FROM t GROUP BY day", "n is text, since ',' may be a decimal or a thousands separator"),
        ("SELECT n, day::DATE FROM t", "day is text, since day and month are ambiguous: ask, then use strptime"),
    ],
)
async def test_type_error_names_the_cause_and_the_conversion(tmp_path, sql, cause):
    (tmp_path / "t.csv").write_text('day,n\n01/02/2024,"1,234"\n03/04/2024,12\n')
    async with serve(tmp_path) as agent:
        error = await agent.call_for_error("query", sql=sql)
    assert cause in error
    assert error.count("is text, since") == 1
