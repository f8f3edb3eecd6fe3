"""Query plans and index proposals that are specific to MySQL and MariaDB."""

import re
from contextlib import closing

import pytest

from dbmcp.engines.mysql.plans import mariadb_json, mysql_json
from dbmcp.model.plans import PlanOperation
from support import load_large_tables
from support.client import serve


@pytest.mark.parametrize("storage_engine", ["InnoDB", "MyISAM"])
async def test_index_proposal_uses_prefix_for_long_text(mysql_db, storage_engine):
    mysql_db.run(
        f"CREATE TABLE pages (id int PRIMARY KEY, body text, url varchar(2000), tag tinytext) ENGINE={storage_engine}",
        f"INSERT INTO pages SELECT n, n, n, n FROM {mysql_db.build_series_sql(15_000)}",
    )
    mysql_db.analyze()
    async with serve(mysql_db) as agent:
        assert "CREATE" not in await agent.call("explain", sql="SELECT * FROM pages ORDER BY body LIMIT 5")
        for column, length in (("body", 100), ("url", 100), ("tag", 63)):
            sql = f"SELECT * FROM pages WHERE {column} = '5'"
            ddl = re.search(rf"CREATE INDEX .* \({column}\({length}\)\);", await agent.call("explain", sql=sql))
            mysql_db.run(ddl[0])
            assert (await agent.call("explain", sql=sql)).endswith("no costly step")


async def test_index_proposal_fits_maximum_key_length(mysql_db):
    columns = ", ".join(f"{name} varchar(255)" for name in "abcd")
    mysql_db.run(
        f"CREATE TABLE wide (id int PRIMARY KEY, {columns}) CHARSET utf8mb4",
        f"INSERT INTO wide SELECT n, n % 7, n % 11, n % 13, n FROM {mysql_db.build_series_sql(15_000)}",
    )
    mysql_db.analyze()
    async with serve(mysql_db) as agent:
        reply = await agent.call("explain", sql="SELECT * FROM wide WHERE a = '1' AND b = '1' AND c = '1' AND d > '8'")
    mysql_db.run(re.search(r"CREATE INDEX .* \(c\(100\), b\(100\), a\(100\), d\(100\)\);", reply)[0])


async def test_non_sargable_conversions_get_rewrite_suggestions(mysql_db):
    mysql_db.run(
        "CREATE TABLE phones (id int PRIMARY KEY, number varchar(20), owner varchar(20), KEY (number), KEY (owner))",
        f"INSERT INTO phones SELECT n, n, concat('Ann', n) FROM {mysql_db.build_series_sql(15_000)}",
    )
    mysql_db.analyze()
    async with serve(mysql_db) as agent:
        for condition, expected_condition in (
            ("number = 555", "number = '555'"),
            ("lower(owner) = 'ann5'", "owner = 'ann5'"),
        ):
            reply = await agent.call("explain", sql=f"SELECT * FROM phones WHERE {condition}")
            assert reply.endswith(f"write {expected_condition}"), reply
        mysql_db.run("UPDATE phones SET number = concat('0', number)")
        reply = await agent.call("explain", sql="SELECT * FROM phones WHERE number = 555")
        assert reply.endswith("spelled as they are stored"), reply  # '555' would match no row
        mysql_db.run("ALTER TABLE phones MODIFY owner varchar(20) CHARSET utf8mb4 COLLATE utf8mb4_bin")
        reply = await agent.call("explain", sql="SELECT * FROM phones WHERE lower(owner) = 'ann5'")
    assert reply.endswith("defeats an index on owner: compare the bare column, or index a generated one")


async def test_order_by_index_is_proposed_only_with_straight_join(mysql_db):
    load_large_tables(mysql_db, users=2_000, orders=50_000)
    sql = "SELECT o.id FROM orders o {} users u ON u.id = o.user_id WHERE u.country = 'US' ORDER BY o.amount LIMIT 5"
    async with serve(mysql_db) as agent:
        reply = await agent.call("explain", sql=sql.format("JOIN"))
        assert reply.endswith("name orders first, use STRAIGHT_JOIN, and have an index on (amount)"), reply
        mysql_db.run(re.search("CREATE INDEX .*", await agent.call("explain", sql=sql.format("STRAIGHT_JOIN")))[0])
        assert (await agent.call("explain", sql=sql.format("STRAIGHT_JOIN"))).endswith("no costly step")


def test_mariadb_parser_accepts_duplicate_table_keys():
    plan = mariadb_json.parse_plan(
        """{"query_block": {"select_id": 1,
            "table": {"table_name": "u", "access_type": "ALL", "rows": 50},
            "table": {"table_name": "o", "access_type": "ALL", "rows": 90}}}"""
    )
    assert [(step.alias, step.is_repeated) for step in plan.steps] == [("u", False), ("o", True)]


@pytest.mark.engines("mysql")
def test_mysql_json_parser_reads_5_7_format(mysql_db):
    mysql_db.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int)",
        f"INSERT INTO t SELECT n, n, n FROM {mysql_db.build_series_sql(100)}",
    )
    with closing(mysql_db.connect()) as connection, connection.cursor() as cursor:
        if cursor.execute("SHOW VARIABLES LIKE 'explain_json_format_version'"):
            cursor.execute("SET explain_json_format_version = 1")
        cursor.execute(
            """EXPLAIN FORMAT=JSON SELECT (SELECT max(b) FROM t z WHERE z.a = x.b)
            FROM t x STRAIGHT_JOIN t y ON y.id = x.a WHERE x.b = 5 ORDER BY x.a"""
        )
        plan = mysql_json.parse_plan(cursor.fetchone()[0])
    table_steps = [step for step in plan.steps if step.alias]
    assert plan.steps[0].operation is PlanOperation.SORT
    assert [(step.operation, step.alias, step.key, step.is_repeated) for step in table_steps] == [
        (PlanOperation.SCAN, "x", "", False),
        (PlanOperation.SEARCH, "y", "id", True),
        (PlanOperation.SCAN, "z", "", True),
    ]
    assert "(x.b = 5)" in table_steps[0].filter
