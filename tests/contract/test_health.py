"""The health checks of the engines that give index advice. Tests create a problem, find it, and apply the fix."""

import pytest

from dbmcp.analysis.health import build_health_report
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.shared_engine import SharedEngine
from support.client import serve
from support.health import (
    LARGE_ROW_COUNT,
    HealthReport,
    create_large_table,
    find_and_fix,
    get_health_report,
    wait_for_finding,
    wait_for_health_report,
)

pytestmark = pytest.mark.requires("health_checks", "indexes")

SERVER_ENGINES = pytest.mark.engines("postgres", "mysql", "mariadb")
WITHOUT_AUTOMATIC_INDEXES = pytest.mark.engines("sqlite", "postgres")
CREATE_PARENT_SQL = "CREATE TABLE parent (id int PRIMARY KEY)"
PARENT_FOREIGN_KEY_SQL = "FOREIGN KEY (a) REFERENCES parent (id)"


async def test_healthy_database_has_no_findings(db):
    db.run(
        CREATE_PARENT_SQL,
        f"INSERT INTO parent SELECT n FROM {db.build_series_sql(LARGE_ROW_COUNT)}",
        *db.select_for_engine(sqlite=["PRAGMA journal_mode = WAL"], default=[]),
    )
    create_large_table(db, "child", f"id int PRIMARY KEY, a int, b int UNIQUE, {PARENT_FOREIGN_KEY_SQL}")
    db.run("CREATE INDEX child_a ON child (a)", "CREATE TABLE small (x int)", "CREATE VIEW v AS SELECT * FROM child")
    db.analyze()
    report = await get_health_report(db)
    assert not report.findings
    assert report.text.splitlines()[0].endswith("no problems found.")
    assert "largest tables: child " in report.text
    assert {"redundant indexes", "unindexed foreign keys", "missing primary keys", "statistics"} < set(
        report.passed_topics
    )


async def test_empty_database_has_no_findings(db):
    report = await get_health_report(db)
    assert not report.findings
    assert set(report.skip_reasons) <= {"slow statements"}
    topics = {"redundant indexes", "unindexed foreign keys", "missing primary keys", "statistics", "key overflow"}
    assert topics <= report.not_applicable_reasons.keys()


async def test_check_without_subjects_is_reported_as_unexamined(db):
    db.run(CREATE_PARENT_SQL, "CREATE TABLE child (parent_id int)", "INSERT INTO child VALUES (7)")
    report = await get_health_report(db)
    assert report.not_applicable_reasons["unindexed foreign keys"].startswith("no foreign key is declared")
    assert "missing primary keys" in report.not_applicable_reasons
    assert "redundant indexes" in report.passed_topics


async def test_duplicate_and_prefix_indexes_are_dropped_except_one(db):
    indexes = {"on_a": "a", "on_a_too": "a", "on_ab": "a, b", "on_ab_too": "a, b", "on_id": "id", "on_b": "b"}
    db.run("CREATE TABLE t (id integer PRIMARY KEY, a int, b int)")
    db.run(*(f"CREATE INDEX {name} ON t ({columns})" for name, columns in indexes.items()))
    section = await find_and_fix(db, "redundant indexes")
    assert "is the start of on_ab" in section
    assert "duplicates the primary key" in section
    assert {fix.split(" ON ")[0].split()[-1].strip(";") for fix in section.splitlines() if "DROP" in fix} == {
        "on_a", "on_a_too", "on_ab_too", "on_id",
    }  # fmt: skip


async def test_unique_index_is_never_dropped(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int)",
        "CREATE UNIQUE INDEX one ON t (a)",
        "CREATE UNIQUE INDEX two ON t (a)",
        "CREATE INDEX wide ON t (a, b)",
    )
    report = await get_health_report(db)
    assert "two on t (a)" in report.findings["redundant indexes"]
    assert "DROP" not in report.text


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no invisible or descending indexes")
async def test_similar_but_distinct_indexes_are_not_redundant(db):
    mysql_variants = ["(name(3))", "(a DESC, name)"]
    variants = db.select_for_engine(
        sqlite=["(name COLLATE NOCASE)", "(name) WHERE a > 0", "(lower(name))", "(upper(name))", "(a DESC, name)"],
        postgres=["(name text_pattern_ops)", "(name) WHERE a > 0", "(lower(name))", "(upper(name))", "USING hash (a)",
                  '(name COLLATE "C")', "(a) INCLUDE (id)"],
        mysql=[*mysql_variants, "(name, a) INVISIBLE"],
        mariadb=[*mysql_variants, "(name, a) IGNORED"],
    )  # fmt: skip
    db.run("CREATE TABLE t (id int PRIMARY KEY, a int, name varchar(20))")
    db.run(*(f"CREATE INDEX i{n} ON t {definition}" for n, definition in enumerate(["(name)", "(a, name)", *variants])))
    assert "redundant indexes" in (await get_health_report(db)).passed_topics


@WITHOUT_AUTOMATIC_INDEXES
async def test_unindexed_foreign_key_is_reported_and_fixed(db):
    db.run(
        CREATE_PARENT_SQL,
        'CREATE TABLE "Order" (id int PRIMARY KEY, "select" int REFERENCES parent (id), b int)',
        'CREATE INDEX order_select_idx ON "Order" (b, "select")',
        "CREATE TABLE served (id integer PRIMARY KEY REFERENCES parent (id), a int REFERENCES parent (id))",
        "CREATE INDEX not_null ON served (a) WHERE a IS NOT NULL",
    )
    section = await find_and_fix(db, "unindexed foreign keys")
    assert section.count("\n- ") == 1
    assert 'order_select_idx2 ON "Order" ("select")' in section


async def test_large_table_without_primary_key_is_reported_and_fixed(db):
    create_large_table(db, "t", "id int, a int, b int")
    create_large_table(db, "keyed", "id int NOT NULL UNIQUE, a int, b int")
    if db.engine != "sqlite":
        create_large_table(db, "log", "x int, a int, b int")
    db.analyze()
    section = await find_and_fix(db, "missing primary keys")
    assert "- t, ~1" in section
    assert "keyed" not in section


async def test_missing_and_stale_statistics_are_reported_and_fixed(db):
    table_options = db.select_for_engine(
        sqlite="", postgres="WITH (autovacuum_enabled = off)", mysql="STATS_AUTO_RECALC = 0"
    )
    create_large_table(db, "t", options=table_options)
    assert "never analyzed" in await find_and_fix(db, "statistics")
    db.run(f"INSERT INTO t SELECT n + {LARGE_ROW_COUNT}, n, n FROM {db.build_series_sql(2 * LARGE_ROW_COUNT)}")
    assert "never" not in await find_and_fix(db, "statistics")


async def test_key_near_overflow_is_reported_and_fixed(db):
    db.run(
        db.select_for_engine(
            sqlite="CREATE TABLE t (id integer PRIMARY KEY AUTOINCREMENT);"
            "INSERT INTO t VALUES (1), (9000000000000000000); DELETE FROM t WHERE id > 1",
            postgres="CREATE TABLE t (id serial PRIMARY KEY); SELECT setval('t_id_seq', 2100000000)",
            mysql="CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY); INSERT INTO t VALUES (2100000000)",
        )
    )
    section = await find_and_fix(db, "key overflow")
    assert section.startswith("HIGH")
    assert "t.id is at" in section
    assert "(98%)" in section


@SERVER_ENGINES
async def test_unused_index_check_excludes_constraints_foreign_keys_and_duplicates(db, monkeypatch):
    monkeypatch.setattr("dbmcp.engines.common.health.indexes.MIN_WINDOW_SECONDS", 0)
    db.run(CREATE_PARENT_SQL, f"INSERT INTO parent SELECT n FROM {db.build_series_sql(LARGE_ROW_COUNT)}")
    create_large_table(db, "t", f"id int PRIMARY KEY, a int, b int UNIQUE, {PARENT_FOREIGN_KEY_SQL}")
    create_large_table(db, "u")
    create_large_table(db, "w")
    indexes = ["for_key ON t (a)", "idle ON u (a)", "busy ON u (b)", "twin1 ON w (a)", "twin2 ON w (a)"]
    db.run(*(f"CREATE INDEX {index}" for index in indexes))
    db.analyze()
    db.run("SELECT * FROM u WHERE b = 7", "SELECT * FROM t WHERE id = 1", "SELECT * FROM w WHERE id = 1")
    report = await wait_for_health_report(
        db, lambda report: "unused indexes" in report.findings and "busy" not in report.text
    )
    section = report.findings["unused indexes"]
    db.run(*report.list_fixes("unused indexes"))
    assert "unused indexes" not in (await get_health_report(db)).findings  # DROP INDEX also resets MySQL's counters.
    assert section.count("\n- ") == 1
    assert "- idle on u (a)" in section
    assert " since " in section


@SERVER_ENGINES
async def test_unused_index_check_is_skipped_for_short_statistics_window(db):
    create_large_table(db, "t")
    db.run("CREATE INDEX tenant ON t (a)", "SELECT * FROM t WHERE id = 1")
    db.analyze()
    report = await get_health_report(db)
    assert "tenant" not in report.text
    assert "this takes 7 days" in report.skip_reasons["unused indexes"]


async def test_findings_are_sorted_by_severity_capped_and_within_max_bytes(db):
    create_large_table(db, "keyless", "id int, a int, b int")
    db.run("CREATE TABLE t (id int PRIMARY KEY, a int)", *(f"CREATE INDEX i{n} ON t (a)" for n in range(13)))
    db.analyze()
    report = await get_health_report(db)
    assert next(iter(report.findings)) == "missing primary keys"
    assert "(worst 5 of 12)" in report.findings["redundant indexes"]
    truncated_report = await get_health_report(db, max_bytes=1000)
    assert len(truncated_report.text.encode()) <= 1000
    assert (truncated_report.passed_topics, truncated_report.findings.keys()) == (
        report.passed_topics,
        report.findings.keys(),
    )


async def test_hiding_leaks_no_names_and_adds_no_findings(db):
    db.run(CREATE_PARENT_SQL, f"INSERT INTO parent SELECT n FROM {db.build_series_sql(LARGE_ROW_COUNT)}")
    create_large_table(db, "t", f"zzkey int PRIMARY KEY, a int, zzpin int, {PARENT_FOREIGN_KEY_SQL}")
    create_large_table(db, "zzvault", "x int, a int, b int")
    indexes = ["wide ON t (a, zzpin)", "one ON t (zzpin)", "two ON t (zzpin)", "v1 ON zzvault (a)", "v2 ON zzvault (a)"]
    db.run(*(f"CREATE INDEX {index}" for index in indexes))
    db.analyze()
    assert {"redundant indexes", "missing primary keys"} <= (await get_health_report(db)).findings.keys()
    report = await get_health_report(db, hide=["zzvault", "t.zz*"])
    assert "zz" not in report.text
    assert set(report.findings) <= {"journal mode"}


@pytest.mark.engines("postgres")
async def test_findings_are_limited_to_configured_schemas(db):
    db.run("CREATE SCHEMA other", "CREATE TABLE t (id int)")
    create_large_table(db, "other.keyless", "id int, a int, b int")
    assert "other.keyless" in (await wait_for_finding(db, "missing primary keys")).text
    assert "keyless" not in (await get_health_report(db, schemas=["public"])).text


async def test_report_can_be_limited_to_one_table(db):
    for name in ("first", "second"):
        db.run(
            f"CREATE TABLE {name}_t (id int PRIMARY KEY, a int)",
            *(f"CREATE INDEX {name}{n} ON {name}_t (a)" for n in (1, 2)),
        )
    database = Database("test", SharedEngine(create_engine(db.url, Settings(), None)), Settings())
    try:
        (table,) = (await database.get_catalog()).find_tables_by_name("second_t")
        text = await build_health_report(database, 5000, table)
    finally:
        await database.close()
    assert "second2 on second_t" in text
    assert "first_t" not in text


async def test_health_works_with_pool_size_one(db):
    db.run(CREATE_PARENT_SQL)
    async with serve(db, pool_size=1) as agent:
        assert "redundant indexes" in HealthReport(await agent.call("health")).passed_topics
