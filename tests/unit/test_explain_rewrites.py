"""Parts of `explain`: sargable rewrites, quoting of the original SQL, and plan redaction."""

import pytest
import sqlglot

from dbmcp.analysis.explain.rewrites import rewrite_as_sargable
from dbmcp.analysis.explain.source_text import SourceText
from dbmcp.dialect.index_capabilities import IndexCapabilities
from dbmcp.engines.postgres.dialect.guard_rules import GUARD_RULES
from dbmcp.guard.hiding.report_filter import redact_plan
from dbmcp.model.catalog import Column
from dbmcp.model.plans import Plan, PlanOperation, PlanStep
from dbmcp.model.rows import TypeCategory

OPERATORS = {"eq": "=", "gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


@pytest.mark.parametrize(
    ("condition", "category", "expected"),
    [
        ("c::date = '2024-12-31'", TypeCategory.TIMESTAMP, ">= '2024-12-31' < '2025-01-01'"),
        ("date(c) > DATE '2024-02-28'", TypeCategory.TIMESTAMP, ">= '2024-02-29'"),
        ("date(c) <= '2024-02-29'", TypeCategory.TIMESTAMP, "< '2024-03-01'"),
        ("extract(year FROM c) = 2024", TypeCategory.DATE, ">= '2024-01-01' < '2025-01-01'"),
        ("to_char(c, 'YYYY-MM') < '2024-12'", TypeCategory.DATE, "< '2024-12-01'"),
        ("c - 2 >= 5", TypeCategory.INTEGER, ">= 5 + 2"),
        ("c::text = '12'", TypeCategory.INTEGER, "= 12"),
        ("c::text = '012'", TypeCategory.INTEGER, None),
        ("c::text > '12'", TypeCategory.INTEGER, None),
        ("c + 1 = 10.6::int", TypeCategory.INTEGER, None),
        ("c::text = '123'::varchar(2)", TypeCategory.INTEGER, None),
        ("2 - c = 5", TypeCategory.INTEGER, None),
        ("c + 0.1 = 0.3", TypeCategory.FLOAT, None),
        ("date(c) = '2024-02-30'", TypeCategory.TIMESTAMP, None),
        ("to_char(c, 'YYYY-MM-DD') = '2024-W11-4'", TypeCategory.DATE, None),
        ("date(c) = '9999-12-31'", TypeCategory.TIMESTAMP, None),
        ("date(c) = '2024-02-03 10:00:00'", TypeCategory.TIMESTAMP, None),
        ("date(c AT TIME ZONE 'UTC') = '2024-02-03'", TypeCategory.TIMESTAMP_TZ, None),
        ("date_trunc('month', c) = '2024-02-15'", TypeCategory.TIMESTAMP, None),
        ("extract(month FROM c) = 2", TypeCategory.DATE, None),
        ("lower(c) = 'a'", TypeCategory.TEXT, None),
    ],
)
def test_rewrite_as_sargable_returns_only_equivalent_rewrites(condition, category, expected):
    node = sqlglot.parse_one(condition, "postgres")
    comparisons = rewrite_as_sargable(
        node.this, [(OPERATORS[node.key], node.expression)], Column("c", "", category), IndexCapabilities()
    )
    assert (comparisons and " ".join(map(" ".join, comparisons))) == expected


def test_get_original_sql_preserves_spelling_and_spacing():
    sql = "SELECT 1 FROM t WHERE x AND substr( t.name,1,2 )::text='ab' ORDER BY 1"
    condition = sqlglot.parse_one(sql, "postgres").args["where"].this.expression
    assert SourceText(sql, GUARD_RULES).get_original_sql(condition) == "substr( t.name,1,2 )::text='ab'"
    assert SourceText(sql, GUARD_RULES).get_original_sql(condition.this, qualified=False) == "substr( name,1,2 )::text"


def test_get_original_sql_keeps_closing_parenthesis():
    sql = "SELECT 1 FROM t WHERE 'a' = cast(n AS char(10))"
    condition = sqlglot.parse_one(sql, "postgres").args["where"].this
    assert SourceText(sql, GUARD_RULES).get_original_sql(condition) == "'a' = cast(n AS char(10))"


def test_redact_plan_removes_hidden_tables_and_filters():
    plan = Plan(
        [
            PlanStep(
                0, PlanOperation.SCAN, "scan", table="secrets", alias="s", filter="x = 'marker'", estimated_rows=5
            ),
            PlanStep(
                0,
                PlanOperation.SEARCH,
                "search",
                table="people",
                index="by_id",
                filter="secret = 'marker'",
                estimated_rows=5,
            ),
        ]
    )
    plan = redact_plan(plan, lambda plan_text: "secret" in plan_text)
    assert plan.steps == [
        PlanStep(0, PlanOperation.OTHER, "hidden"),
        PlanStep(0, PlanOperation.SEARCH, "search", table="people", index="by_id", filter="(hidden)"),
    ]
