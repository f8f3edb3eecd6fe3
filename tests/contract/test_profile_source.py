"""The `where` argument of `profile`, and a SELECT as its `table`, on every engine."""

import re

import pytest

from dbmcp.analysis import sampling
from support.client import serve
from support.profile import call_profile


@pytest.fixture
def accounts(db):
    db.run("CREATE TABLE accounts (id INT, password VARCHAR(20), tier VARCHAR(9), salary INT)")
    db.insert("accounts", [(n, "sunshine", "gold" if n < 4 else "free", 77_000 + n) for n in range(10)])
    return db


async def test_where_restricts_every_figure(accounts):
    lines = await call_profile(accounts, "accounts", where="id < 2 OR id > 8 -- the ends")
    assert lines["heading"] == "accounts: 3 matching rows"
    assert lines["tier"] == "0 NULL, 2 distinct; top 'gold' ×2, 'free' ×1"
    assert (await call_profile(accounts, "accounts", where="id < 0"))["heading"] == "accounts: 0 matching rows"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": "1 = 1) OR (1 = 1"}, "one SQL expression"),
        ({"where": "1 = 1; DELETE FROM accounts"}, "one SQL expression"),
        ({"where": "teir = 'gold'"}, "tier"),
        ({"where": "salary > 0"}, "salary"),
        ({"table": "SELECT salary AS s FROM accounts"}, "salary"),
        ({"table": "WITH a AS (SELECT 1) DELETE FROM accounts"}, ""),
    ],
)
async def test_invalid_or_hidden_sql_is_refused(accounts, arguments, message):
    async with serve(accounts, hide=["accounts.salary"]) as agent:
        assert message in await agent.call_for_error("profile", **{"table": "accounts"} | arguments)


async def test_select_is_profiled_with_its_filter(accounts):
    select = "SELECT id AS x, tier AS label, id * 2 AS doubled FROM accounts;"
    lines = await call_profile(accounts, select, where="x > 0")
    assert lines["heading"] == "the SELECT: 9 matching rows"
    assert lines["x"] == "0 NULL, 9 distinct, 1..9"
    assert lines["label"] == "0 NULL, 2 distinct; top 'free' ×6, 'gold' ×3"
    assert lines["doubled"] == "0 NULL, 9 distinct, 2..18, mean 10, quartiles 6 | 10 | 14"


async def test_count_of_a_secret_column_is_shown(accounts):
    lines = await call_profile(accounts, "SELECT count(password) AS n FROM accounts")
    assert lines["n"] == "0 NULL, 1 distinct; top 10 ×1"


@pytest.mark.parametrize(
    "select",
    [
        "SELECT password AS p, salary AS s FROM accounts",
        "SELECT lower(password) AS p, salary + 0 AS s FROM accounts",
        "SELECT lower(password), salary + 0 FROM accounts",
        "SELECT * FROM (SELECT a.password AS p, a.salary AS s FROM accounts a) q",
        "SELECT tier AS p, id AS s FROM accounts UNION ALL SELECT password, salary FROM accounts",
        "SELECT p FROM (SELECT tier AS p FROM accounts UNION ALL SELECT password FROM accounts) q",
        "SELECT (SELECT max(password) FROM accounts) AS p FROM accounts",
        "SELECT * FROM (SELECT id, password AS p FROM accounts) a JOIN (SELECT id FROM accounts) b USING (id)",
    ],
)
async def test_alias_does_not_reveal_sensitive_values(accounts, select):
    async with serve(accounts) as agent:
        reply = await agent.call("profile", table=select)
    assert "distinct" in reply
    assert not re.search("sunshine|7700|length", reply)


@pytest.mark.engines("postgres")
@pytest.mark.parametrize(
    "select",
    [
        "WITH q(a, tier) AS (SELECT id, password FROM accounts) SELECT tier FROM q",
        "SELECT tier FROM accounts AS q(a, tier, b)",
        "SELECT substr(a::text, 3, 10) AS p FROM accounts a",
        "SELECT p FROM accounts, unnest(ARRAY[password]) AS p",
        "SELECT p FROM accounts, LATERAL (SELECT password AS p) q",
        "SELECT password AS p FROM accounts AS accounts(id)",
        "WITH RECURSIVE r(p, q) AS (SELECT NULL, password::text FROM accounts UNION SELECT q, p FROM r) "
        "SELECT p FROM r",
        "WITH a AS (TABLE accounts) SELECT password AS p FROM a",
    ],
)
async def test_renamed_or_untraceable_column_does_not_reveal_a_secret(accounts, select):
    async with serve(accounts) as agent:
        assert "sunshine" not in await agent.call("profile", table=select)


async def test_masked_column_stays_masked_under_an_alias(accounts):
    lines = await call_profile(accounts, "SELECT salary AS s FROM accounts", {"mask": ["accounts.salary"]})
    assert lines["s"] == "0 NULL, 10 distinct"


@pytest.mark.requires("repeatable_samples")
async def test_where_on_large_table_is_exact_if_few_rows_match_and_else_sampled(db, monkeypatch):
    monkeypatch.setattr(sampling, "PROFILE_MAX_FULL_SCAN_ROWS", 4000)
    db.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, x INT)",
        f"INSERT INTO t SELECT n, n FROM {db.build_series_sql(20_000)}",
    )
    db.analyze()
    lines = await call_profile(db, where="x > 19000")
    assert lines["heading"] == "t: 1000 matching rows"
    assert "19001..20000, mean 19500.5," in lines["x"]

    lines = await call_profile(db, where="x > 15000 OR x < 0")
    estimate = re.fullmatch(r"t: a sample of \d+ matching rows from all over, of about (\d+)", lines["heading"])[1]
    assert int(estimate) == pytest.approx(5000, rel=0.2)
    minimum, mean = re.search(r"(\d+)\.\.\d+, mean ~([\d.]+), quartiles ~", lines["x"]).groups()
    assert int(minimum) > 15_000
    assert float(mean) == pytest.approx(17_500, rel=0.02)

    lines = await call_profile(db, "SELECT x FROM t")
    assert lines["heading"] == "the SELECT: only the first 4001 rows as a sample"
