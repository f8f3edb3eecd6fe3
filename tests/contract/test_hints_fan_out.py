"""The fan-out note appears if and only if the join changes the aggregate's value."""

import random

import pytest

from support.client import serve

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")


@pytest.fixture(scope="module")
def tables(module_db):
    module_db.run(
        "CREATE TABLE a (k int, v int); INSERT INTO a VALUES (1, 10), (1, 20), (1, 20)",
        "CREATE TABLE b (k int); INSERT INTO b VALUES (1), (2), (2)",
        "CREATE TABLE twice (k int); INSERT INTO twice VALUES (1), (1)",
        "CREATE TABLE coded (code int UNIQUE, k int, v int); INSERT INTO coded VALUES (NULL, 1, 5), (NULL, 1, 6)",
        "CREATE TABLE planes (tailnum int, seats int, speed int); INSERT INTO planes VALUES (1, 90, 500), (2, 50, 400)",
        "CREATE TABLE flights (tailnum int, departed date, origin int, dest int)",
        "INSERT INTO flights VALUES (1, '2025-01-01', 1, 2), (1, '2025-01-02', 2, 1), (2, '2025-01-01', 1, 2)",
        "CREATE TABLE memberships (id int PRIMARY KEY, price int); INSERT INTO memberships VALUES (1, 30)",
        "CREATE TABLE person (id int PRIMARY KEY, coffee int, corporate int); INSERT INTO person VALUES (1, 3, 4)",
        "CREATE TABLE teams (id int PRIMARY KEY, budget int); INSERT INTO teams VALUES (1, 100)",
        "CREATE TABLE visit (id int PRIMARY KEY, other_id int); INSERT INTO visit VALUES (1, 1), (2, 1)",
    )
    module_db.analyze()
    return module_db


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT avg(v) FROM a JOIN b USING (k)", None),
        ("SELECT sum(v), count(v), count(*) FROM a JOIN b USING (k)", None),
        ("SELECT sum(v) FROM (SELECT * FROM a JOIN b USING (k)) j", None),
        ("SELECT sum(v) FROM (SELECT k, max(v) AS v FROM a GROUP BY k) g JOIN b USING (k)", None),
        ("SELECT sum(v) FROM coded JOIN b USING (k)", None),
        ("SELECT avg(v) FROM a JOIN twice USING (k)", None),
        ("SELECT sum(CASE WHEN v > 99 THEN v ELSE 0 END) FROM a JOIN twice USING (k)", None),
        ("SELECT sum(v) FROM a JOIN twice USING (k)", "(2.0 times on average)"),
        ("SELECT sum(v) FROM (SELECT * FROM a JOIN twice USING (k)) j", "(2.0 times on average)"),
        ("SELECT sum(seats) FROM flights JOIN planes USING (tailnum)", None),
        ("SELECT sum(seats) FROM planes JOIN flights USING (tailnum)", None),
        ("SELECT origin, avg(speed), sum(speed) FROM flights JOIN planes USING (tailnum) GROUP BY origin", None),
        ("SELECT sum(speed) FROM planes JOIN flights USING (tailnum)", "is inflated"),
        ("SELECT sum(price) FROM visit JOIN memberships m ON m.id = other_id", None),
        ("SELECT sum(coffee) FROM person p JOIN visit ON p.id = other_id", "is inflated"),
        ("SELECT sum(corporate) FROM visit JOIN person p ON p.id = other_id", "is inflated"),
        ("SELECT sum(budget) FROM visit JOIN teams t ON t.id = other_id", "is inflated"),
    ],
)
async def test_fan_out_is_noted_only_if_join_changes_aggregate(tables, sql, expected):
    async with serve(tables) as agent:
        reply = await agent.query(sql)
    if expected:
        assert expected in reply
    else:
        assert "note:" not in reply


async def test_sum_is_noted_if_and_only_if_it_differs_from_semi_join_sum(db):
    generator = random.Random(11)
    trials = range(25)
    db.run("CREATE TABLE parent (trial int, k int, amount int)", "CREATE TABLE child (trial int, k int, flag int)")
    for table, values in (("parent", [None, 0, 3, 3, 7]), ("child", [0, 1])):
        keys = [None, 1, 2, 3]
        rows = [(trial, generator.choice(keys), generator.choice(values)) for trial in trials for _ in range(4)]
        db.insert(table, rows)
    db.analyze()
    outcomes = set()
    async with serve(db) as agent:
        for trial in trials:
            condition = f"c.trial = p.trial AND c.k = p.k AND c.flag >= {trial % 2}"
            select, where = "SELECT sum(p.amount) FROM parent p", f"WHERE p.trial = {trial}"
            join_sql = f"{select} JOIN child c ON {condition} {where}"
            semi_join_sql = f"{select} {where} AND EXISTS (SELECT 1 FROM child c WHERE {condition})"
            is_inflated = db.fetch_rows(join_sql) != db.fetch_rows(semi_join_sql)
            assert ("inflated" in await agent.query(join_sql)) == is_inflated, join_sql
            outcomes.add(is_inflated)
    assert outcomes == {True, False}
