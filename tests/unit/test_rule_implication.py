"""The test of whether a query's condition implies a rule's."""

import random
import sqlite3
from contextlib import closing

import pytest
import sqlglot

from dbmcp.analysis.hints.checks.rules.implication import Implication, compare_conditions
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.rows import TypeCategory

TABLE = Table(
    TableName("", "", "t"),
    columns=[
        Column("kind", "text", TypeCategory.TEXT),
        Column("state", "enum", TypeCategory.TEXT, enum_labels=("a", "b", "c")),
        Column("is_test", "int", TypeCategory.INTEGER),
        Column("n", "int", TypeCategory.INTEGER),
        Column("x", "real", TypeCategory.FLOAT),
        Column("d", "date", TypeCategory.DATE),
    ],
)
IMPLIED, CONTRADICTED, OMITTED = Implication


@pytest.mark.parametrize(
    ("rule", "implication", "conditions"),
    [
        (
            "kind <> 'test'",
            IMPLIED,
            "'test' != kind; kind NOT IN ('x', 'test'); NOT (kind = 'test' OR n = 1); kind = 'web'; kind LIKE 'w%'; "
            "kind IS DISTINCT FROM 'test'; coalesce(kind, '') <> 'test'; lower(kind) <> 'test'; "
            "kind NOT LIKE '%test%'; (kind = 'a' AND n = 1) OR kind = 'b'; kind::text <> ALL (ARRAY['test'::text])",
        ),
        (
            "kind <> 'test'",
            OMITTED,
            "n = 1; kind <> 'web'; kind <> 'TEST'; kind <> 'test' OR n = 1; NOT (kind = 'test' AND n = 1); "
            "kind IS NOT NULL; kind = other.kind; other.kind <> 'test'",
        ),
        ("kind <> 'test'", CONTRADICTED, "kind = 'test'; NOT kind <> 'test'; kind = ANY (ARRAY['test'])"),
        ("NOT is_test", IMPLIED, "is_test = 0; is_test IS FALSE; is_test <> 1; is_test IS NOT TRUE; is_test = 'f'"),
        ("is_test = 0", IMPLIED, "NOT is_test; is_test = FALSE; is_test <> 1; NOT coalesce(is_test, FALSE)"),
        ("is_test = 0", CONTRADICTED, "is_test; is_test = 1"),
        ("n = 0", OMITTED, "n <> 1; n >= 0"),
        ("n >= 1", IMPLIED, "n > 0; 5 < n; n BETWEEN 1 AND 9; NOT n < 1; n IN (2, 3)"),
        ("x >= 1", OMITTED, "x > 0; x > -5; x <> 0"),
        ("d >= '2024-01-01'", IMPLIED, "d > '2023-12-31'; d >= DATE '2024-06-01'; extract(year FROM d) = 2025"),
        ("d >= '2024-01-01'", OMITTED, "d > '2023-12-30'; d < '2025-01-01'"),
        ("d IS NULL", IMPLIED, "NOT (d IS NOT NULL); d ISNULL"),
        ("d IS NULL", CONTRADICTED, "d IS NOT NULL; d > '2024-01-01'"),
        ("state IN ('a', 'b')", IMPLIED, "state <> 'c'; state = 'a' OR state = 'b'"),
        ("n = 1 OR x > n", IMPLIED, "n < x; NOT (n <> 1 AND x <= n)"),
        ("kind NOT LIKE 'qa_%'", OMITTED, "n = 1; kind <> 'x'"),
        ("d > current_date", IMPLIED, "current_date < d"),
        ("length(kind) > 2", OMITTED, "length(kind) > 1; n = 1"),
        ("kind ~ '^a'", IMPLIED, "kind ~ '^a' AND n = 1"),
        ("kind ~ '^a'", OMITTED, "kind ~ '^a' OR n = 1"),
    ],
)
def test_conditions_have_expected_implication(rule, implication, conditions):
    for condition in conditions.split("; "):
        trees = [sqlglot.parse_one(sql, "postgres") for sql in (condition, rule)]
        assert compare_conditions(trees[:1], trees[1], TABLE, ignores_case=False) is implication, condition


def generate_condition(generator, depth):
    if depth and generator.random() < 0.7:
        template = generator.choice(["({} AND {})", "({} OR {})", "NOT ({} AND {})", "NOT ({} OR {})"])
        return template.format(generate_condition(generator, depth - 1), generate_condition(generator, depth - 1))
    column, constants = generator.choice([("n", ["2", "3", "6"]), ("kind", ["'b'", "'d'", "'f'"])])
    template = generator.choice(
        ["{} = {}", "{1} <> {0}", "{} < {}", "{} >= {}", "{} NOT IN ({}, {})", "{} BETWEEN {} AND {}", "{} IS NULL"]
    )
    return template.format(column, *generator.sample(constants, 2))


def test_implication_agrees_with_sqlite_on_random_conditions():
    generator = random.Random(1)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE t (n int, kind text)")
        rows = [(number, kind) for number in (None, *range(9)) for kind in (None, *"abcdefg")]
        connection.executemany("INSERT INTO t VALUES (?, ?)", rows)
        for _ in range(150):
            condition, rule = generate_condition(generator, 2), generate_condition(generator, 1)
            trees = [sqlglot.parse_one(sql, "sqlite") for sql in (condition, rule)]
            is_implied = compare_conditions(trees[:1], trees[1], TABLE, ignores_case=False) is IMPLIED
            has_violation = connection.execute(f"SELECT 1 FROM t WHERE {condition} AND NOT ({rule})").fetchone()
            # Columns that the rule lacks are not searched, so a contradiction among them is not found.
            has_same_columns = set(trees[0].find_all(sqlglot.exp.Column)) <= set(trees[1].find_all(sqlglot.exp.Column))
            if is_implied or has_same_columns:
                assert is_implied != bool(has_violation), (condition, rule)
