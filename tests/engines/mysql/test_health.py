from contextlib import ExitStack, closing

import pytest

from support import LocalMySQL, open_temporary_database
from support.health import find_and_fix, get_health_report


async def test_non_transactional_table_is_reported_and_fixed(mysql_db):
    mysql_db.run("CREATE TABLE `order` (id int PRIMARY KEY) ENGINE = MyISAM")
    assert "`order` is MyISAM" in await find_and_fix(mysql_db, "non-transactional tables")


async def test_fixes_keep_foreign_key_index_and_name_referencing_columns(mysql_db):
    mysql_db.run(
        "CREATE TABLE parent (id tinyint unsigned AUTO_INCREMENT PRIMARY KEY); INSERT INTO parent VALUES (200)",
        "CREATE TABLE child (a tinyint unsigned, b int, KEY short (a), KEY wide (a, b),"
        " FOREIGN KEY (a) REFERENCES parent (id))",
    )
    assert "DROP INDEX short" in await find_and_fix(mysql_db, "redundant indexes")
    section = (await get_health_report(mysql_db)).findings["key overflow"]
    assert "200 of 255 (78%); first drop the foreign keys of child.a" in section


async def test_skip_reasons_name_missing_grants(mysql_db):
    user = mysql_db.name[-20:]
    url = f"mysql://{user}:pw@{mysql_db.url.rpartition('@')[2]}"
    mysql_db.run("CREATE TABLE t (id int)", f"CREATE USER {user} IDENTIFIED BY 'pw'")
    try:
        mysql_db.run(f"GRANT SELECT ON {mysql_db.name}.* TO {user}")
        report = await get_health_report(url)
        assert report.skip_reasons.keys() == {
            "lock waits",
            "long transactions",
            "slow statements",
            "unused indexes",
            "statistics",
        }
        grants = {skip_reason.removeprefix("takes ").removesuffix(")") for skip_reason in report.skip_reasons.values()}
        mysql_db.run(*(f"{grant} TO {user}" for grant in grants))
        assert (await get_health_report(url)).skip_reasons.keys() <= {"slow statements"}
    finally:
        mysql_db.run(f"DROP USER {user}")


@pytest.mark.parametrize("flavor", ["mysql", "mariadb"])
async def test_connections_and_buffer_pool_are_checked_without_performance_schema(flavor):
    options = ["--performance-schema=OFF", "--max-connections=10", "--innodb-buffer-pool-size=6M"]
    options += ["--loose-innodb-buffer-pool-size-max=128M"]
    with LocalMySQL(flavor, options) as server, open_temporary_database(flavor, server=server.url) as db:
        db.run(
            "CREATE TABLE t (id int PRIMARY KEY, pad varchar(7000)) CHARSET latin1",
            f"INSERT INTO t SELECT n, repeat('x', 7000) FROM {db.build_series_sql(3000)}",
            f"SELECT sum((SELECT length(pad) FROM t WHERE id = n * 997 % 3000)) FROM {db.build_series_sql(9000)}",
        )
        db.analyze()
        assert (await get_health_report(db)).skip_reasons == dict.fromkeys(
            ["slow statements", "unused indexes"], "performance_schema is off)"
        )
        with ExitStack() as stack:
            for _ in range(7):
                stack.enter_context(closing(db.connect()))
            assert " of 10 in use" in await find_and_fix(db, "connections")
        assert "% hits since" in await find_and_fix(db, "buffer pool")
