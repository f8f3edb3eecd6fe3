"""`profile` keeps a column as private as its origin, through views, filters and JSON keys."""

import json
import re

import pytest

from support.client import serve
from support.profile import call_profile


@pytest.mark.parametrize("settings", [{}, {"sample_values": False}, {"hide": ["staff.grade"]}])
async def test_view_does_not_reveal_renamed_columns(db, settings):
    db.run("CREATE TABLE staff (grade INT, pin INT, salary INT, diagnosis VARCHAR(9), tier VARCHAR(9))")
    db.insert("staff", [(n, 4000 + n % 4, 77_000 + n, "asthma", "gold") for n in range(12)])
    db.run("CREATE VIEW v1 AS SELECT grade, pin AS a, salary + 1 AS b, diagnosis AS c, tier AS d FROM staff")
    db.run("CREATE VIEW v2 AS SELECT a AS e, b AS f, c AS g, d AS h FROM v1")
    async with serve(db, **settings) as agent:
        for table in ("v1", "v2", "SELECT e, f, g, h FROM v2"):
            reply = await agent.call("profile", table=table)
            assert "'gold' ×12" in reply
            assert not re.search("400|7700|asthma", reply)
        reply = await agent.call("profile", table="v2", columns=["e", "f"])
    assert "77001..77012" in reply
    assert "400" not in reply


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_filter_does_not_reveal_a_column_that_is_private_by_its_values(db):
    db.run("CREATE TABLE t (id INT, x VARCHAR(30))")
    db.insert("t", [(n, "zorblat" if n < 3 else f"user{n}@example.com") for n in range(12)])
    async with serve(db) as agent:
        assert "zorblat" not in await agent.call("profile", table="t", where="id < 3")
        assert "zorblat" not in await agent.call("profile", table="SELECT x FROM t WHERE id < 3")


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_json_keys_that_are_data_stay_withheld(db):
    db.run("CREATE TABLE t (id INT, allergies JSON, votes JSON)")
    votes = [json.dumps({"total": 1, f"zorblat{letter}": 1}) for letter in "abcdef"]
    db.insert("t", [(n, '{"peanut": 1}', document) for n, document in enumerate(votes)])
    assert "peanut" not in (await call_profile(db, "SELECT allergies AS a FROM t"))["a"]
    line = (await call_profile(db, where="id = 3"))["votes"]
    assert "$.total" in line
    assert "zorblat" not in line
