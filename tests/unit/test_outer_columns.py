"""Which subquery columns are reported as resolving to the outer statement."""

import pytest
import sqlglot

from dbmcp.analysis.outer_columns import find_outer_column
from dbmcp.analysis.scopes import ScopeResolver
from dbmcp.engines.postgres.dialect import IDENTIFIER_RULES
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.rows import TypeCategory

COLUMN_NAMES = {"orders": ["id", "total"], "refund": ["order_id", "amount"], "audit": ["id"]}
TABLES = [
    Table(TableName("", "public", name), columns=[Column(column, "int", TypeCategory.INTEGER) for column in columns])
    for name, columns in COLUMN_NAMES.items()
]
CATALOG = Catalog(IDENTIFIER_RULES, {table.name: table for table in TABLES}, [("", "public")], "")


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT * FROM orders",
        "DELETE FROM orders",
        "UPDATE orders SET total = 0",
        "DELETE FROM orders USING (SELECT 1 AS one) q",
    ],
)
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("id IN (SELECT id FROM refund)", "id"),
        ("id NOT IN (SELECT DISTINCT id FROM refund WHERE amount > 1)", "id"),
        ("id = ANY (SELECT id FROM refund)", "id"),
        ("id = (SELECT id FROM refund LIMIT 1)", "id"),
        ("(id, total) IN (SELECT order_id, total FROM refund)", "total"),
        ("id IN (SELECT id FROM audit UNION SELECT id + 0 FROM refund)", "id"),
        ("id IN (SELECT orders.id FROM refund)", "id"),
        ("id IN (WITH r AS (SELECT order_id FROM refund) SELECT id FROM r)", "id"),
        ("id IN (SELECT id FROM (SELECT * FROM refund) r)", "id"),
        ("EXISTS (SELECT 1 FROM refund WHERE id = orders.id)", "id"),
        ("id IN (SELECT order_id FROM refund WHERE amount = total)", None),
        ("id IN (SELECT id FROM audit)", None),
        ("id IN (SELECT id FROM unknown_table)", None),
        ("id IN (SELECT id FROM (SELECT *, 1 AS one FROM unknown_table) u)", None),
        ("id IN (SELECT orders.id FROM refund WHERE order_id = orders.id)", None),
        ("total > (SELECT total - sum(amount) FROM refund)", None),
        ("total > (SELECT total / count(*) FROM refund)", None),
        ("EXISTS (SELECT id FROM refund WHERE order_id = id)", None),
    ],
)
def test_find_outer_column_reports_only_unintended_outer_references(statement, condition, expected):
    outer_column = find_outer_column(
        ScopeResolver(CATALOG), sqlglot.parse_one(f"{statement} WHERE {condition}", "postgres")
    )
    assert (outer_column and outer_column.column.name) == expected
