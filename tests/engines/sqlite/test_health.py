from contextlib import closing

from dbmcp.engines.common.health import runner
from dbmcp.engines.sqlite.health import integrity
from support.health import create_large_table, find_and_fix, get_health_report


def build_blob_table_sql(db, megabytes):
    return f"CREATE TABLE blobs AS SELECT zeroblob({2**20}) AS data FROM {db.build_series_sql(megabytes)}"


async def test_free_pages_are_reported_and_fixed(sqlite_db):
    sqlite_db.run(build_blob_table_sql(sqlite_db, 3), "DELETE FROM blobs")
    assert "3 MB of 3 MB is empty" in await find_and_fix(sqlite_db, "free pages")


async def test_large_wal_file_is_reported_and_fixed(sqlite_db):
    with closing(sqlite_db.connect(autocommit=True)) as application:
        application.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {build_blob_table_sql(sqlite_db, 41)}"
        )
        assert "41 MB" in await find_and_fix(sqlite_db, "WAL size")


async def test_rollback_journal_is_reported_and_fixed(sqlite_db):
    create_large_table(sqlite_db, "t")
    assert "rollback journal" in await find_and_fix(sqlite_db, "journal mode")


async def test_orphan_fix_nulls_nullable_key_and_otherwise_deletes_rows(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE parent (id integer PRIMARY KEY); INSERT INTO parent VALUES (1)",
        "CREATE TABLE loose (a int REFERENCES parent); INSERT INTO loose VALUES (1), (2), (3), (NULL)",
        "CREATE TABLE p (a int NOT NULL REFERENCES Parent (id)); INSERT INTO p VALUES (1), (2)",
    )
    assert "parent" not in (await get_health_report(sqlite_db, hide=["parent"])).text
    assert "loose (a): 2 not in parent" in await find_and_fix(sqlite_db, "orphan rows")
    assert sqlite_db.fetch_rows("SELECT count(*), count(a), (SELECT group_concat(a) FROM p) FROM loose") == [
        (4, 1, "1")
    ]


async def test_mismatched_foreign_key_skips_orphan_check(sqlite_db):
    sqlite_db.run("CREATE TABLE parent (code int); CREATE TABLE child (a int REFERENCES parent (code))")
    assert "mismatch" in (await get_health_report(sqlite_db)).skip_reasons["orphan rows"]


async def test_corrupt_file_fails_integrity_check(sqlite_db):
    sqlite_db.run("CREATE TABLE t (a int); INSERT INTO t VALUES (1); CREATE INDEX i ON t (a)")
    sqlite_db.run("CREATE TABLE filler (a); CREATE TABLE gone (a); DROP TABLE gone")
    with sqlite_db.path.open("r+b") as file:
        file.seek(36)  # the header's count of free pages
        file.write((7).to_bytes(4))
    assert "the file is damaged" in (await get_health_report(sqlite_db)).findings["integrity"]


async def test_constraint_violation_omits_hidden_column_name(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE t (a int)",
        "PRAGMA writable_schema = ON; INSERT INTO t VALUES (NULL); ALTER TABLE t ADD pin int",
        "UPDATE sqlite_master SET sql = 'CREATE TABLE t (a int, pin int NOT NULL)' WHERE name = 't'",
    )
    assert "NULL value in t.pin" in (await get_health_report(sqlite_db)).findings["integrity"]
    assert "pin" not in (await get_health_report(sqlite_db, hide=["t.pin"])).findings["integrity"]


async def test_timed_out_check_is_skipped_and_next_check_runs(sqlite_db, monkeypatch):
    endless_sql = "WITH RECURSIVE r(n) AS (SELECT ? UNION ALL SELECT n FROM r) SELECT 0, count(*) FROM r"
    sqlite_db.run("CREATE TABLE t (id int PRIMARY KEY, a int REFERENCES t)")
    monkeypatch.setattr(integrity, "_VIOLATION_COUNTS_SQL", endless_sql)
    monkeypatch.setattr(runner, "MAX_PROBE_SECONDS", 1)
    report = await get_health_report(sqlite_db, pool_size=1)
    assert report.skip_reasons == {"orphan rows": "not done in 1 s)"}
    assert "integrity" in report.passed_topics


async def test_foreign_key_to_missing_or_hidden_table_does_not_pass_orphan_check(sqlite_db):
    sqlite_db.run("CREATE TABLE child (id int, up int REFERENCES parent (id)); INSERT INTO child VALUES (1, 1)")
    report = await get_health_report(sqlite_db)
    assert report.findings["orphan rows"].endswith("child (up): 1 not in parent, which does not exist")
    sqlite_db.run("CREATE TABLE Parent (id integer PRIMARY KEY)")
    for hidden_name in ("parent", "child.up"):
        assert (await get_health_report(sqlite_db, hide=[hidden_name])).skip_reasons == {
            "orphan rows": "a key that is not shown is broken)"
        }


async def test_orphans_are_not_checked_without_foreign_keys(sqlite_db):
    sqlite_db.run("CREATE TABLE t (id int PRIMARY KEY)")
    report = await get_health_report(sqlite_db)
    assert "orphan rows" not in report.passed_topics and "no foreign key is declared" in report.text


async def test_index_named_by_indexed_by_is_not_dropped(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE t (a int, b int); CREATE INDEX t_a_b ON t (a, b)",
        'CREATE INDEX "For View" ON t (a); CREATE INDEX for_trigger ON t (a); CREATE INDEX spare ON t (a)',
        "CREATE VIEW v AS SELECT * FROM t indexed /* comment */ by [for view] WHERE a = 1",
        "CREATE TRIGGER g AFTER DELETE ON t BEGIN SELECT 1 FROM t INDEXED BY for_trigger WHERE a = 1; END",
    )
    text = (await get_health_report(sqlite_db)).text
    assert text.count("DROP INDEX") == 1 and "DROP INDEX spare" in text
