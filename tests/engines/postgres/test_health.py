from contextlib import ExitStack, closing

import psycopg
import pytest

from dbmcp.engines.postgres.health import server as server_checks
from support import LocalPostgres, open_temporary_database, wait_until
from support.binaries import uses_oldest_servers
from support.health import (
    LARGE_ROW_COUNT,
    create_large_table,
    find_and_fix,
    get_health_report,
    wait_for_finding,
    wait_for_health_report,
)


async def test_invalid_index_is_reported_and_fixed(postgres_db):
    postgres_db.run("CREATE TABLE t (a int); INSERT INTO t VALUES (1), (1)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        postgres_db.run("CREATE UNIQUE INDEX CONCURRENTLY broken ON t (a)")
    postgres_db.run("DELETE FROM t")
    assert "broken on t" in await find_and_fix(postgres_db, "invalid indexes")


async def test_table_analyzed_in_loading_transaction_is_not_stale(postgres_db):
    postgres_db.run(
        "CREATE TABLE t WITH (autovacuum_enabled = off)"
        f" AS SELECT n FROM {postgres_db.build_series_sql(LARGE_ROW_COUNT)}; ANALYZE t"
    )
    wait_until(lambda: postgres_db.fetch_rows("SELECT n_tup_ins FROM pg_stat_user_tables") == [(LARGE_ROW_COUNT,)])
    assert "statistics" in (await get_health_report(postgres_db)).passed_topics


async def test_dead_rows_are_reported_and_fixed(postgres_db):
    create_large_table(postgres_db, "t", options="WITH (autovacuum_enabled = off)")
    postgres_db.run("DELETE FROM t WHERE id > 1000")
    assert "14k dead, 1k live" in await find_and_fix(postgres_db, "dead rows")


async def test_key_overflow_covers_identity_default_serial_and_descending_sequences(postgres_db):
    postgres_db.run(
        "CREATE TABLE a (id smallint GENERATED ALWAYS AS IDENTITY (START 30000)); INSERT INTO a DEFAULT VALUES",
        "CREATE SEQUENCE loose; CREATE TABLE b (id int DEFAULT nextval('loose')); SELECT setval('loose', 2000000000)",
        "CREATE TABLE c (id serial); ALTER TABLE c ALTER id TYPE bigint; SELECT setval('c_id_seq', 2000000000)",
        "CREATE SEQUENCE down AS int INCREMENT -1 START -2000000000; CREATE TABLE d (id int DEFAULT nextval('down'))",
        "CREATE SEQUENCE ring MAXVALUE 9 START 9 CYCLE; CREATE TABLE e (id int DEFAULT nextval('ring'))",
        "INSERT INTO d DEFAULT VALUES; INSERT INTO e DEFAULT VALUES",
    )
    section = await find_and_fix(postgres_db, "key overflow")
    assert sorted(line[2] for line in section.splitlines() if line.startswith("- ")) == list("abcd")


async def test_key_overflow_covers_standalone_sequence(postgres_db):
    postgres_db.run("CREATE SEQUENCE invoice_no AS int START 2100000000; SELECT nextval('invoice_no')")
    assert "invoice_no" not in (await get_health_report(postgres_db, schemas=["other"])).text
    assert "sequence invoice_no is at 2.1B of 2.1B" in await find_and_fix(postgres_db, "key overflow")


@pytest.mark.parametrize("version", ["1.7", "1.8"])
async def test_slow_statements_support_old_extension_versions(postgres_db, monkeypatch, version):
    if uses_oldest_servers() and version == "1.8":
        pytest.skip("PostgreSQL 12 has pg_stat_statements 1.7.")
    monkeypatch.setattr("dbmcp.engines.common.health.statements.MIN_TOTAL_SECONDS", 0)
    postgres_db.enable_statement_statistics(version)
    postgres_db.run("CREATE TABLE t (n int)", "SELECT max(n) FROM t")
    assert "SELECT max(n) FROM t" in (await get_health_report(postgres_db)).text


async def test_index_checks_handle_partitioned_tables(postgres_db):
    postgres_db.run(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "CREATE TABLE t (id int PRIMARY KEY, a int REFERENCES parent, b int) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (100); CREATE TABLE high PARTITION OF t DEFAULT",
        f"INSERT INTO t SELECT n, NULL, n FROM {postgres_db.build_series_sql(LARGE_ROW_COUNT)}",
        "CREATE INDEX whole ON t (b); CREATE INDEX part ON high (b); ANALYZE; SELECT * FROM high WHERE b = 500",
    )
    assert "blocks writes" in await find_and_fix(postgres_db, "unindexed foreign keys")
    assert "- part on high" in await find_and_fix(postgres_db, "redundant indexes")
    postgres_db.run("SELECT * FROM high WHERE b = 500")
    await wait_for_health_report(postgres_db, lambda report: "unused indexes" in report.passed_topics)


async def test_unprivileged_role_gets_skip_reasons(postgres_db, unprivileged_role):
    name, url = unprivileged_role
    postgres_db.enable_statement_statistics()
    postgres_db.run("CREATE TABLE t (id serial)", f"GRANT SELECT ON t TO {name}")
    with closing(postgres_db.connect()):
        report = await get_health_report(url)
        assert report.skip_reasons.keys() == {"long transactions", "slow statements", "key overflow"}
        assert not report.skip_reasons.keys() & report.passed_topics
        postgres_db.run(f"GRANT pg_monitor TO {name}; GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO {name}")
        assert not (await get_health_report(url)).skip_reasons


async def test_exclusive_table_lock_does_not_block_checks(postgres_db):
    postgres_db.run("CREATE TABLE t (id serial PRIMARY KEY, a text); CREATE INDEX ON t (lower(a)) WHERE id > 0")
    create_large_table(postgres_db, "big")
    with closing(postgres_db.connect()) as lock_holder:
        lock_holder.execute("TRUNCATE t, big")
        assert (await get_health_report(postgres_db)).skip_reasons.keys() == {"slow statements"}


@pytest.mark.parametrize("version", [15, 18])
async def test_connection_cache_and_autovacuum_problems_are_reported_and_fixed(version):
    settings = {"max_connections": 13, "shared_buffers": "1MB", "autovacuum": "off"}
    with LocalPostgres(version, settings) as server, open_temporary_database("postgres", server=server.url) as db:
        db.run("CREATE EXTENSION pg_stat_statements")
        db.run(f"CREATE TABLE t AS SELECT n, repeat('x', 900) AS pad FROM {db.build_series_sql(5000)}")
        db.run(*["SELECT count(*) FROM t"] * 30)
        with ExitStack() as stack:
            for _ in range(7):
                stack.enter_context(closing(db.connect()))
            report = await wait_for_finding(db, "cache hit rate")
        assert not report.skip_reasons
        assert "8 of 10 in use" in report.findings["connections"]
        assert "autovacuum is off" in report.findings["dead rows"]
        db.run(*(fix for topic in ("connections", "cache hit rate", "dead rows") for fix in report.list_fixes(topic)))
        for name in settings:
            del server.settings[name]
        server.restart()
        report_after_fix = await get_health_report(db)
        assert {"connections", "cache hit rate"} < set(report_after_fix.passed_topics)
        assert "dead rows" not in report_after_fix.findings


async def test_wraparound_is_reported_and_fixed():
    with LocalPostgres(settings={"autovacuum_freeze_max_age": 2_000_000_000, "autovacuum": "off"}) as server:
        server.stop()
        segment = 1200  # Each pg_xact segment holds 2**20 transactions.
        server._run_program(server.find_program("pg_resetwal"), "-x", str(segment * 2**20), "-D", server.data_directory)
        server.start()
        report = await get_health_report(server.url)
        assert "this database has used 1.3B of 2.1B" in report.findings["wraparound"]
        with closing(psycopg.connect(server.url, autocommit=True)) as connection:
            connection.execute(*report.list_fixes("wraparound"))
        section_after_fix = (await get_health_report(server.url)).findings["wraparound"]
        assert "this database" not in section_after_fix
        assert "another database" in section_after_fix


async def test_replication_lag_and_inactive_slot_are_reported_and_fixed(run_admin_sql, monkeypatch):
    with LocalPostgres() as primary, LocalPostgres(standby_of=primary) as standby:
        report = await wait_for_health_report(standby.url, lambda report: "replication lag" in report.passed_topics)
        assert {"unused indexes", "dead rows", "statistics"} < report.skip_reasons.keys()
        run_admin_sql(standby, "SELECT pg_wal_replay_pause()")
        run_admin_sql(primary, "SELECT pg_create_physical_replication_slot('left_over', true)")
        run_admin_sql(primary, *["SELECT pg_logical_emit_message(true, '', '')", "SELECT pg_switch_wal()"] * 3)
        assert "MB behind" in (await wait_for_finding(primary.url, "replication lag")).text
        run_admin_sql(standby, *(await wait_for_finding(standby.url, "replication lag")).list_fixes("replication lag"))
        for server in (primary, standby):
            await wait_for_health_report(server.url, lambda report: "replication lag" in report.passed_topics)

        monkeypatch.setattr(server_checks, "MAX_SLOT_WAL_BYTES", 2**25)
        run_admin_sql(primary, *(await wait_for_finding(primary.url, "replication lag")).list_fixes("replication lag"))
        assert run_admin_sql(primary, "SELECT count(*) FROM pg_replication_slots") == 0


async def test_skip_reason_names_only_missing_pg_stat_statements_setup_steps(postgres_db, unprivileged_role):
    for url in (postgres_db.url, unprivileged_role[1]):
        report = await get_health_report(url)
        assert report.skip_reasons["slow statements"] == "takes CREATE EXTENSION pg_stat_statements)"
    preload_reason = "takes pg_stat_statements in shared_preload_libraries and a restart"
    settings = {"shared_preload_libraries": "", "pg_stat_statements.max": 1000}
    with LocalPostgres(settings=settings) as server, open_temporary_database("postgres", server=server.url) as db:
        report = await get_health_report(db)
        assert report.skip_reasons["slow statements"].startswith(f"{preload_reason}, then CREATE EXTENSION")
        db.run("CREATE EXTENSION pg_stat_statements")
        assert (await get_health_report(db)).skip_reasons["slow statements"] == f"{preload_reason})"


async def test_partial_index_supports_foreign_key_only_if_it_covers_all_values(postgres_db):
    postgres_db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int REFERENCES t, b int REFERENCES t)",
        "CREATE INDEX ON t (a) WHERE a IS NOT NULL; CREATE INDEX ON t (b) WHERE a IS NOT NULL",
    )
    (fix,) = (await get_health_report(postgres_db)).list_fixes("unindexed foreign keys")
    assert fix.endswith("ON t (b)")


async def test_unused_index_finding_states_counter_start_time(postgres_db, monkeypatch):
    monkeypatch.setattr("dbmcp.engines.common.health.indexes.MIN_WINDOW_SECONDS", 0)
    create_large_table(postgres_db, "t")
    postgres_db.run("CREATE INDEX ON t (a); ANALYZE; SELECT pg_stat_reset()")
    assert "s ago)" in (await wait_for_finding(postgres_db, "unused indexes")).findings["unused indexes"]
