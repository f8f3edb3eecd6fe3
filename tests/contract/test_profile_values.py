"""The distributions, converted values and duplicate rows that `profile` reports, on every engine."""

import json

import pytest

from support.client import serve
from support.profile import call_profile


async def test_mean_and_quartiles_are_interpolated_and_skip_identifiers(db):
    db.run("CREATE TABLE t (user_id INT, x INT, price DECIMAL(8, 2), ratio DOUBLE PRECISION)")
    db.insert("t", [(n, n * n, f"{n}.10", n / 10) for n in range(1, 11)] + [(11, None, None, None)])
    lines = await call_profile(db)
    assert lines["user_id"] == "0 NULL, 11 distinct, 1..11"
    assert lines["x"] == "1 NULL, 10 distinct, 1..100, mean 38.5, quartiles 10.75 | 30.5 | 60.25"
    assert lines["price"].endswith("mean 5.6, quartiles 3.35 | 5.6 | 7.85")
    assert lines["ratio"].endswith("mean 0.55, quartiles 0.325 | 0.55 | 0.775")


async def test_repeated_values_are_weighted_by_their_rows(db):
    db.run("CREATE TABLE t (x INT)")
    db.insert("t", [(-5,)] * 7 + [(2,)] * 2 + [(100,)])
    assert "mean 6.9, quartiles -5 | -5 | 0.25;" in (await call_profile(db))["x"]


async def test_big_integers_are_not_rounded(db):
    base = 9_000_000_000_000_000_000
    db.run("CREATE TABLE t (amount BIGINT)")
    db.insert("t", [(base + n,) for n in (1, 2, 3, 4, 5, 6)])
    line = (await call_profile(db, columns=["amount"]))["amount"]
    assert line.endswith(f"mean {base + 3}.5, quartiles {base + 2}.25 | {base + 3}.5 | {base + 4}.75")


@pytest.mark.engines("postgres")
async def test_non_finite_numbers_are_excluded_and_counted(db):
    db.run("CREATE TABLE t (x float8)", "INSERT INTO t VALUES (1), (2), (3), (4), (5), ('NaN'), ('-Infinity')")
    line = (await call_profile(db))["x"]
    assert line == "0 NULL, 1 'NaN', 7 distinct, 1..5, mean 3, quartiles 2 | 3 | 4, 1 not a number"


async def test_numbers_and_dates_stored_as_text_have_true_ranges(db):
    db.run("CREATE TABLE t (sold_on VARCHAR(20), amount VARCHAR(20))")
    db.insert("t", [("9/19/2017", "99.5"), ("1/22/2018", "1200"), ("10/25/2018", "N/A"), ("N/A", "450")])
    lines = await call_profile(db)
    assert lines["amount"].startswith(
        "0 NULL, 1 'N/A', 4 distinct, as numbers 99.5..1200, mean 583.17, quartiles 274.75 | 450 | 825"
    )
    assert lines["sold_on"].startswith(
        "0 NULL, 1 'N/A', 4 distinct, as MM/DD/YYYY 2017-09-19..2018-10-25, mean 2018-03-13, "
        "quartiles 2017-11-20 | 2018-01-22 | 2018-06-09"
    )


async def test_epoch_range_excludes_zero(db):
    db.run("CREATE TABLE t (created_at BIGINT)")
    db.insert("t", [(1_700_000_000_000 + n * 864_000_000,) for n in range(9)] + [(0,)])
    assert (await call_profile(db))["created_at"] == (
        "0 NULL, 1 '0', 10 distinct, as epoch ms 2023-11-14 22:13:20..2024-02-02 22:13:20 UTC, mean 2023-12-24, "
        "quartiles 2023-12-04 | 2023-12-24 | 2024-01-13"
    )


async def test_ambiguous_dates_have_no_range_unless_other_rows_settle_the_order(db):
    db.run("CREATE TABLE t (n INT, sold_on VARCHAR(20))")
    db.insert("t", [(n, f"0{n}/0{10 - n}/2020") for n in range(1, 10)])
    line = (await call_profile(db))["sold_on"]
    assert "ambiguous" in line
    assert ".." not in line
    if db.engine != "trino":  # Trino has no sample of the whole table.
        db.insert("t", [(10, "25/12/2020")])
        assert "as DD/MM/YYYY 2020-01-09..2020-09-01" in (await call_profile(db, where="n < 10"))["sold_on"]


async def test_format_is_found_outside_the_sampled_rows(db):
    db.run("CREATE TABLE t (n INT, sold_on VARCHAR(20), fee VARCHAR(9))")
    rare_rows = {500: ("25/12/2020", "9.5"), 501: ("26/12/2020", "100")}
    db.insert("t", [(n, *rare_rows.get(n, ("01/02/2020", None))) for n in range(2000)])
    lines = await call_profile(db)
    assert "as DD/MM/YYYY 2020-02-01..2020-12-26" in lines["sold_on"]
    assert "as numbers 9.5..100" in lines["fee"]


async def test_placeholder_is_not_a_bound_of_a_range(db):
    db.run("CREATE TABLE t (city VARCHAR(9), valid_to DATE)")
    db.insert(
        "t", [(f"{letter}ury", f"2024-01-0{n + 1}") for n, letter in enumerate("ABCDEF")] + [("N/A", "9999-12-31")]
    )
    lines = await call_profile(db)
    assert lines["city"].startswith("0 NULL, 1 'N/A', 7 distinct, 'Aury'..'Fury'")
    assert lines["valid_to"].startswith("0 NULL, 1 '9999-12-31', 7 distinct")
    assert "2024-01-01..2024-01-06" in lines["valid_to"]


async def test_text_has_lengths_placeholders_booleans_and_json_paths(db):
    db.run("CREATE TABLE t (city VARCHAR(20), active VARCHAR(9), payload VARCHAR(99), zip VARCHAR(9))")
    cities = ["Rome", "Oslo", "Lisbon", "東京", "Bern", "N/A", "N/A"]
    payload = json.dumps({"page": {"depth": 1}, "items": [{"sku": "a"}]})
    db.insert("t", [(city, "yes" if n < 5 else "no", payload, f"0103{n}") for n, city in enumerate(cities)])
    lines = await call_profile(db, columns=["city", "active", "payload", "zip"])
    assert lines["city"] == "0 NULL, 2 'N/A', 6 distinct, 'Bern'..'東京', length 2..6"
    assert lines["active"] == "0 NULL, 2 distinct, as booleans 5 true, 2 false; top 'yes' ×5, 'no' ×2"
    assert "keys $.page.depth number, $.items[*].sku string" in lines["payload"]
    assert lines["zip"] == "0 NULL, 7 distinct, '01030'..'01036', length 5"


async def test_private_numbers_have_no_distribution_and_secrets_no_length(db):
    db.run("CREATE TABLE t (salary INT, password VARCHAR(20), birth_date VARCHAR(20))")
    db.insert("t", [(1000 * n, "x" * n, f"{n + 12}/01/198{n}") for n in range(1, 8)])
    lines = await call_profile(db)
    assert lines["salary"] == lines["password"] == "0 NULL, 7 distinct"
    assert "198" not in lines["birth_date"]
    lines = await call_profile(db, columns=["salary", "password"])
    assert "mean 4000" in lines["salary"]
    assert lines["password"] == "0 NULL, 7 distinct"
    assert (await call_profile(db, settings={"mask": ["t.salary"]}))["salary"] == "0 NULL, 7 distinct"


async def test_duplicate_rows_are_counted_with_nulls_equal(db):
    db.run("CREATE TABLE t (a INT, b VARCHAR(9))")
    db.insert("t", [(1, "x")] * 3 + [(None, None)] * 2 + [(1, "y")])
    assert (await call_profile(db))["heading"] == "t: 6 rows; 3 duplicate rows"
    assert (await call_profile(db, where="a = 1"))["heading"] == "t: 4 matching rows; 2 duplicate rows"
    assert (await call_profile(db, columns=["a"]))["heading"] == "t: 6 rows"
    lines = await call_profile(db, settings={"hide": ["t.b"]})
    assert lines["heading"] == "t: 6 rows; 4 duplicate rows in these columns"


async def test_rows_that_only_collate_equally_are_not_duplicates(db):
    if db.engine == "postgres":
        db.run("CREATE EXTENSION citext")
    text_type = db.select_for_engine(
        sqlite="TEXT COLLATE NOCASE", postgres="citext", duckdb="TEXT COLLATE NOCASE", default="TEXT"
    )
    db.run(f"CREATE TABLE t (a {text_type})")
    db.insert("t", [(text,) for text in ("e", "E", "é", "e ", "x" * 5000 + "a", "x" * 5000 + "b", "z", "z")])
    assert (await call_profile(db))["heading"] == "t: 8 rows; 1 duplicate row"


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_unique_key_with_nulls_does_not_rule_out_duplicates(db):
    db.run("CREATE TABLE t (a INT UNIQUE)", "INSERT INTO t VALUES (1), (NULL), (NULL)")
    assert (await call_profile(db))["heading"] == "t: 3 rows; 1 duplicate row"


@pytest.mark.engines("sqlite", "postgres", "mysql")
async def test_format_follows_an_update_that_keeps_the_row_count(db):
    db.run("CREATE TABLE t (id INT, sold_on VARCHAR(12))")
    db.insert("t", [(1, "01/02/2024"), (2, "03/25/2024"), (3, "05/06/2024")])
    async with serve(db) as agent:
        assert "as MM/DD/YYYY" in await agent.call("profile", table="t")
        db.run("UPDATE t SET sold_on = '25/03/2024' WHERE id = 2")
        assert "as DD/MM/YYYY 2024-02-01..2024-06-05" in await agent.call("profile", table="t")
