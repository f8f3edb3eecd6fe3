"""The rewriting of `value` as sums over rows."""

import pytest

from dbmcp.analysis.compare.decomposition import Decomposition, Term, decompose_value
from dbmcp.analysis.timeseries.sql_arguments import parse_aggregate
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES

ROW_COUNT = Term("count", "1")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("count(*)", Decomposition([ROW_COUNT])),
        ("round(coalesce(sum(a * (1 - b)), 0) / 100, 2)", Decomposition([Term("sum", "a * (1 - b)")], (), 0.01)),
        ("sum(a) - 2 * count(b)", Decomposition([Term("sum", "a"), Term("count", "b", -2)])),
        ("-avg(a -- note\n)", Decomposition([Term("sum", "a")], [Term("count", "a")], -1)),
        ("sum(a)::numeric / count(DISTINCT b)", Decomposition([Term("sum", "a")], [Term("distinct", "b")])),
        (
            "100.0 * count(*) FILTER (WHERE a = ')') / nullif(count(*), 0)",
            Decomposition([Term("count", "CASE WHEN a = ')' THEN 1 END")], [ROW_COUNT], 100),
        ),
        ("1 - sum(a) / count(*)", Decomposition([Term("sum", "a"), Term("count", "1", -1)], [ROW_COUNT], -1)),
        ("max(a)", None),
        ("sum(DISTINCT a)", None),
        ("sum(a) * sum(b)", None),
        ("sum(a) + 1", None),
        ("avg(a) - avg(b)", None),
        ("sum(a) / 0", None),
        ("coalesce(sum(a), 5)", None),
        ("percentile_cont(0.5) WITHIN GROUP (ORDER BY a)", None),
    ],
)
def test_value_is_decomposed(value, expected):
    assert decompose_value(parse_aggregate(value, GUARD_RULES).fragment, GUARD_RULES) == expected
