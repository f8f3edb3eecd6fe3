"""SQL that is generated from a syntax tree, as in the probes of hints, means what the user's text meant."""

import pytest

from support.client import serve

pytestmark = pytest.mark.requires("cheap_reads")


async def test_probe_repeats_engine_specific_condition(db):
    db.run("CREATE TABLE t (name varchar(9), day varchar(10), score int)")
    db.insert("t", [("ab", "2024-03-05", 1), ("ac", "2024-03-06", 1), ("b", "2024-03-07", 1)])
    condition = db.select_for_engine(
        sqlite="name GLOB 'a*' AND CAST(day AS date) = 2024",
        postgres="name ~ '^a'",
        duckdb="name ~ 'a.*' AND name GLOB 'a*'",
        default="name REGEXP '^a'",
    )
    async with serve(db) as agent:
        reply = await agent.call("query", sql=f"SELECT name FROM t WHERE {condition} ORDER BY score LIMIT 1")
    assert "LIMIT cuts a tie: 2 rows" in reply
