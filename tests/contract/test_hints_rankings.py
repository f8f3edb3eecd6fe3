"""Notes on rankings, grouping and placeholder values, and the rules that all notes follow."""

import json

import pytest

from dbmcp.analysis.hints import context
from support.client import serve
from support.hint_notes import assert_notes, fetch_notes
from support.markers import NEEDS_WITH

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")


@pytest.fixture(scope="module")
def scores_db(module_db):
    series_sql = module_db.build_series_sql(20)
    module_db.run(
        "CREATE TABLE score (id int PRIMARY KEY, name varchar(9), team varchar(9), points int, penalty int)",
        "INSERT INTO score VALUES (1, 'ann', 'a', 9, 1), (2, 'bob', 'b', 9, NULL), (3, 'cy', 'a', 4, 2), "
        "(4, 'di', 'b', 4, NULL), (5, 'ed', 'c', 4, 3), (6, 'ann', 'd', 1, 4)",
        "CREATE TABLE goal (id int PRIMARY KEY, score_id int NOT NULL, FOREIGN KEY (score_id) REFERENCES score (id))",
        "INSERT INTO goal VALUES (1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6)",
        "CREATE TABLE body (height_cm int, weight int, tip int, fat_pct decimal(4, 2), water_pct decimal(4, 2))",
        "INSERT INTO body SELECT CASE WHEN n > 4 THEN 160 + n ELSE 0 END, n * n - 1, "
        f"CASE WHEN n > 4 THEN 5 ELSE 0 END, n * 0.01, n FROM {series_sql}",
        "CREATE VIEW results AS SELECT name, points FROM score",
    )
    module_db.analyze()
    return module_db


async def test_limit_that_cuts_a_tie_is_noted(scores_db):
    ranking_sql = "SELECT name FROM score ORDER BY points DESC"
    expected_by_sql = {
        f"{ranking_sql} LIMIT 1": "LIMIT cuts a tie: 2 rows have the same points, and it keeps an arbitrary 1.",
        f"{ranking_sql} LIMIT 2": None,
        f"{ranking_sql} LIMIT 4": "3 rows have the same points, and it keeps an arbitrary 2.",
        f"{ranking_sql} LIMIT 1 OFFSET 1": "2 rows have the same points",
        f"{ranking_sql} LIMIT 9 OFFSET 3": "3 rows have the same points, and it keeps an arbitrary 2.",
        f"{ranking_sql} LIMIT 3 OFFSET 2": None,
        f"{ranking_sql}, name LIMIT 1": None,
        "SELECT * FROM score ORDER BY points DESC LIMIT 1": "2 rows have the same points",
        "SELECT name, name, points FROM score ORDER BY 3 DESC LIMIT 1": "2 rows have the same points",
        "SELECT name FROM results ORDER BY points DESC LIMIT 1": "2 rows have the same points",
        "SELECT points + 1 FROM score ORDER BY points DESC LIMIT 1": None,
        "SELECT team FROM score GROUP BY team ORDER BY COUNT(*) DESC LIMIT 1": "2 rows have the same COUNT(*)",
        "SELECT team, SUM(points) AS points FROM score GROUP BY 1 ORDER BY points DESC LIMIT 1": "the same points",
        "SELECT id FROM goal WHERE score_id = (SELECT id FROM score ORDER BY points DESC LIMIT 1)": "subquery's",
        "SELECT id FROM score WHERE points = (SELECT points FROM score ORDER BY points DESC LIMIT 1)": None,
    }
    await assert_notes(scores_db, expected_by_sql)


def get_nulls_first_note(db):
    # DuckDB sorts NULLs last in both directions.
    return db.select_for_engine(duckdb=None, default="penalty is NULL in 2 rows")


@NEEDS_WITH
async def test_rankings_in_ctes_and_windows_are_checked(scores_db):
    numbered_sql = (
        "SELECT name FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY points + 1 ORDER BY points) AS rn FROM score) q"
    )
    direction = "DESC" if scores_db.engine == "postgres" else "ASC"
    expected_by_sql = {
        "WITH s AS (SELECT * FROM score), best AS (SELECT name FROM s ORDER BY points DESC LIMIT 1) "
        "SELECT * FROM best": "2 rows have the same points",
        f"{numbered_sql} WHERE rn = 1": "rn = 1 cuts a tie on points in 2 of 3 partitions",
        f"{numbered_sql} WHERE rn < 3": "in 1 of 3 partitions",
        f"{numbered_sql} WHERE rn <= 3": None,
        "WITH unused AS (SELECT name FROM score ORDER BY points DESC LIMIT 1) SELECT 1": None,
        f"SELECT name, RANK() OVER (ORDER BY penalty {direction}) FROM score": get_nulls_first_note(scores_db),
    }
    await assert_notes(scores_db, expected_by_sql)


async def test_nulls_at_the_top_of_a_ranking_are_noted_instead_of_their_tie(scores_db):
    nulls_first, nulls_last = ("DESC", "ASC") if scores_db.engine == "postgres" else ("ASC", "DESC")
    expected_by_sql = {
        f"SELECT name FROM score ORDER BY penalty {nulls_first} LIMIT 1": get_nulls_first_note(scores_db),
        f"SELECT name, penalty FROM score ORDER BY 2 {nulls_first} LIMIT 3": get_nulls_first_note(scores_db),
        f"SELECT name FROM score ORDER BY penalty {nulls_last} LIMIT 1": None,
        f"SELECT name FROM score WHERE penalty IS NOT NULL ORDER BY penalty {nulls_first} LIMIT 1": None,
        "SELECT name FROM score ORDER BY penalty": None,
    }
    await assert_notes(scores_db, expected_by_sql)


@pytest.mark.engines("sqlite", "mariadb")
async def test_ungrouped_column_is_noted_if_it_differs_within_a_group(scores_db):
    expected_by_sql = {
        "SELECT team, name, COUNT(*) FROM score GROUP BY team": "name is neither grouped nor aggregated and differs "
        "in 2 of 4 groups",
        "SELECT name, COUNT(*) FROM score": "differs in its group",
        "SELECT team FROM score GROUP BY team ORDER BY points": "points is neither grouped",
        "SELECT * FROM score GROUP BY team": "score.id is neither grouped",
        "SELECT team FROM score WHERE id > 4 OR team = 'a' GROUP BY team ORDER BY points LIMIT 1": "points is neither",
        "SELECT name, MAX(points) FROM score": "2 rows tie" if scores_db.engine == "sqlite" else "name is neither",
        "SELECT team, name FROM score WHERE id > 2 GROUP BY team": None,
        "SELECT name, COUNT(*) FROM score s JOIN goal g ON s.id = g.score_id GROUP BY g.score_id": None,
        "SELECT name, MIN(points) FROM score": None if scores_db.engine == "sqlite" else "name is neither grouped",
    }
    await assert_notes(scores_db, expected_by_sql)


async def test_other_causes_are_noted_only_if_the_rows_show_them(scores_db):
    join_sql = "FROM score s JOIN goal g ON g.score_id = s.id"
    expected_by_sql = {
        "SELECT AVG(height_cm) FROM body": "height_cm is 0 in 4 of 20 rows",
        "SELECT MIN(height_cm), AVG(height_cm) FROM body WHERE height_cm > 0": None,
        "SELECT AVG(weight), AVG(tip), MAX(height_cm) FROM body": None,
        "SELECT COUNT(*) FROM body WHERE fat_pct < 15": "fat_pct is between 0 and 1 in all 20 rows",
        "SELECT fat_pct * 100, water_pct FROM body": None,
        "SELECT water_pct FROM body": None,
        "SELECT fat_pct FROM body": None,  # Values up to 0.2 may be small percentages.
        "SELECT COUNT(*) FROM body WHERE fat_pct < 0.15": None,
        "SELECT id FROM score WHERE team = 'a' AND points = 9 OR points = 4": "2 of the 4 rows that WHERE keeps",
        "SELECT id FROM score WHERE team = 'a' AND (points = 9 OR points = 4)": None,
        "SELECT id FROM score WHERE team = 'a' AND points = 9 OR team = 'b' AND points = 4": None,
        f"SELECT name, COUNT(*) {join_sql} GROUP BY name": "merges different score rows that share it, in 1 of 5",
        f"SELECT name, COUNT(*) {join_sql} GROUP BY s.id, name": None,
        "SELECT id FROM goal WHERE score_id = (SELECT id FROM score WHERE name = 'ann' LIMIT 1)": "2 different values",
        "SELECT id FROM goal WHERE score_id = (SELECT id FROM score WHERE name = 'bob' LIMIT 1)": None,
    }
    await assert_notes(scores_db, expected_by_sql)


@pytest.mark.engines("sqlite")
async def test_statement_gets_at_most_three_notes_most_serious_first(scores_db):
    sql = (
        "SELECT name, points / 2, (SELECT AVG(height_cm) + AVG(fat_pct) FROM body) FROM score "
        "WHERE id = (SELECT id FROM score WHERE name = 'ann') OR id > 1 ORDER BY points DESC LIMIT 1"
    )
    async with serve(scores_db) as agent:
        notes = await fetch_notes(agent, sql)
    assert len(notes) == 3 and "cuts a tie" in notes[0] and "arbitrary one" in notes[1]


@pytest.mark.requires("writes")
async def test_dry_run_gets_notes_on_the_rows_that_it_selects(scores_db):
    expected_by_sql = {
        "UPDATE goal SET score_id = 1 WHERE score_id = NULL": "score_id = NULL is never true",
        "DELETE FROM body WHERE tip = 0 AND weight = 3 OR weight = 24": "AND binds before OR",
        "INSERT INTO body (weight) SELECT id FROM score ORDER BY points DESC LIMIT 1": "cuts a tie",
        "UPDATE score SET penalty = NULL WHERE id = 1": None,
        # After the rollback, the rows that the second statement read no longer exist.
        "UPDATE score SET points = 0 WHERE id = 2; "
        "INSERT INTO body (weight) SELECT id FROM score ORDER BY points DESC LIMIT 1": None,
    }
    async with serve(scores_db, allow_writes=True) as agent:
        for sql, expected in expected_by_sql.items():
            reply = await agent.call("execute", sql=sql, dry_run=True)
            assert expected in reply if expected else "note:" not in reply, reply


async def count_hint_queries(database, log_path, sql):
    """Return the notes on `sql`, and how many other queries its second call has in the audit log."""
    async with serve(database, audit_log=log_path) as agent:
        await agent.query(sql)  # reads the catalog and the cached samples
        notes = await fetch_notes(agent, sql)
    return notes, len(json.loads(log_path.read_text().splitlines()[-1]).get("further_sql", ()))


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("sql", "expected_count"),
    [
        ("SELECT name FROM score ORDER BY id DESC LIMIT 1", 0),
        ("SELECT name, points FROM score ORDER BY points LIMIT 99", 0),
        ("SELECT team, COUNT(*) FROM score GROUP BY team ORDER BY team LIMIT 9", 0),
        ("SELECT id, name, COUNT(*) FROM score GROUP BY id", 0),
        ("SELECT name FROM score ORDER BY penalty LIMIT 1", 1),  # for both ties and NULLs
        ("SELECT AVG(weight), AVG(height_cm) FROM body WHERE tip = 5 AND weight = 24 OR weight = 35", 1),
    ],
)
async def test_checks_share_their_queries_and_make_none_if_they_do_not_apply(scores_db, tmp_path, sql, expected_count):
    _, query_count = await count_hint_queries(scores_db, tmp_path / "audit.jsonl", sql)
    assert query_count == expected_count


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("sql", "expected_note", "expected_count"),
    [
        ("SELECT team, name FROM score GROUP BY team ORDER BY COUNT(*) DESC LIMIT 1", "LIMIT (large table)", 0),
        ("SELECT team, AVG(points) FROM score GROUP BY team ORDER BY 2 DESC LIMIT 1", "", 0),
        ("SELECT team, COUNT(*) FROM score GROUP BY team ORDER BY 2 DESC LIMIT 1", "cuts a tie", 1),
        ("SELECT * FROM score ORDER BY points DESC LIMIT 1", "cuts a tie", 1),
    ],
)
async def test_ranking_of_a_large_table_is_repeated_only_if_a_tie_is_likely(
    scores_db, tmp_path, monkeypatch, sql, expected_note, expected_count
):
    monkeypatch.setattr(context, "HINT_PROBE_ROWS", 1)
    monkeypatch.setattr(context, "INDEXED_QUERY_SECONDS", 0)
    notes, query_count = await count_hint_queries(scores_db, tmp_path / "audit.jsonl", sql)
    assert [expected_note in note for note in notes] == [True] * bool(expected_note)
    assert query_count == expected_count
