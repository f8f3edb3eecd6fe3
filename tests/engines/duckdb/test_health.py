"""The health checks of a DuckDB database and of data files."""

from contextlib import closing

import duckdb

from support.health import LARGE_ROW_COUNT, find_and_fix, get_health_report


async def test_healthy_database_has_no_findings(duckdb_db):
    duckdb_db.run(f"CREATE TABLE t AS FROM range({LARGE_ROW_COUNT})", "CREATE VIEW v AS FROM t")
    report = await get_health_report(duckdb_db)
    assert not report.findings
    assert report.passed_topics == ["broken views", "WAL size", "free blocks"]
    assert "largest tables: t ~" in report.text


async def test_broken_view_is_reported_with_its_cause(duckdb_db):
    duckdb_db.run("CREATE TABLE t (n int)", "CREATE VIEW v AS FROM t", "DROP TABLE t")
    assert "- v: Table with name t does not exist" in (await get_health_report(duckdb_db)).findings["broken views"]


async def test_large_wal_is_read_reported_and_fixed(duckdb_db):
    with closing(duckdb.connect(duckdb_db.path)) as connection:
        connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        connection.execute("CREATE TABLE t AS SELECT md5(range::text) FROM range(50000)")
    files_before = {path: path.read_bytes() for path in duckdb_db.path.parent.iterdir()}
    assert "largest tables: t ~50k rows" in (await get_health_report(duckdb_db)).text
    assert {path: path.read_bytes() for path in duckdb_db.path.parent.iterdir()} == files_before
    assert "the .wal file is 1." in await find_and_fix(duckdb_db, "WAL size")


async def test_free_blocks_are_reported(duckdb_db):
    duckdb_db.run("CREATE TABLE dropped AS SELECT hash(range) FROM range(2000000)")
    duckdb_db.run("CREATE TABLE kept AS SELECT hash(range) FROM range(200000)")
    assert "free blocks" in (await get_health_report(duckdb_db)).passed_topics
    duckdb_db.run("DROP TABLE dropped")
    assert " MB is empty" in (await get_health_report(duckdb_db)).findings["free blocks"]


async def test_unreadable_file_and_unconverted_columns_are_reported(tmp_path):
    (tmp_path / "bad.parquet").write_text("not Parquet")
    rows = [f"{amount},01/02/2024,01037,name" for amount in (1, 2, 3, "unknown amount")]
    (tmp_path / "t.csv").write_text("\n".join(["amount,day,zip,label", *rows]))
    (tmp_path / "u.jsonl").write_text('{"price": "1.50"}')
    report = await get_health_report(tmp_path)
    assert "- bad: " in report.findings["unreadable files"]
    finding_lines = report.findings["column types"].splitlines()[1:]
    assert {line.partition(":")[0] for line in finding_lines} == {"- t.amount", "- t.day", "- u.price"}

    report = await get_health_report(tmp_path, hide=["*.amount"])
    assert "amount" not in report.text
    assert "bad" not in report.text
    assert "withholds a part" in report.skip_reasons["unreadable files"]
