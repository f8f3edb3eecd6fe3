"""The guard accepts all SELECT syntax, and all keywords used as names, that each engine's server accepts."""

from contextlib import closing
from pathlib import Path

import pytest

from dbmcp import guard
from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from support.client import serve

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")

TABLES = {"t", "u", "ids", "history", "parts"}
KEYWORDS = """alter anti any asof between charset connect_by_root cross cube describe drop fetch for full glob grant if
    ilike insert interval lateral like lock offset overlaps qualify regexp returning revoke rlike rollback rollup semi
    tablesample values window with xor""".split()


@pytest.fixture(scope="module")
def database(module_db):
    for table in ("t", "u"):
        module_db.run(f"CREATE TABLE {table} (id int PRIMARY KEY, s varchar(9)); INSERT INTO {table} VALUES (1, 'abc')")
    module_db.run("CREATE TABLE ids (id int)")
    if module_db.dialect == "mysql":
        module_db.run(
            "CREATE FULLTEXT INDEX words ON t (s)",
            "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 1",
        )
    if module_db.engine == "mariadb":
        module_db.run("CREATE TABLE history (id int) WITH SYSTEM VERSIONING")
    return module_db


def select_valid_statements(database, statements):
    """Return the statements that this server accepts. The files cover the syntax of every supported version."""
    valid_statements = []
    with closing(database.connect(autocommit=True)) as connection:
        for sql in statements:
            try:
                with closing(connection.cursor()) as cursor:
                    cursor.execute(sql)
            except connection.Error:
                continue
            valid_statements.append(sql)
    return valid_statements


def read_statements(database):
    return (Path(__file__).with_name("valid_reads") / f"{database.dialect}.sql").read_text().splitlines()


async def test_documented_syntax_runs(database):
    statements = read_statements(database)
    valid_statements = select_valid_statements(database, statements)
    assert len(valid_statements) > len(statements) / 3
    async with serve(database) as client:
        results = {sql: await client.call_for_result("query", sql=sql) for sql in valid_statements}
    assert {sql: result.content[0].text for sql, result in results.items() if result.is_error} == {}


def test_tree_contains_every_table_reference_with_its_position(database):
    rules = create_engine(database.url, Settings()).dialect.guard_rules
    for sql in read_statements(database):
        (statement,) = guard.parse_sql(sql, rules).statements
        expected = {
            token.start
            for token in statement.tokens
            if token.text in TABLES and not sql.startswith((".", ")."), token.end + 1)
        }
        assert {table.this.meta["start"] for table in statement.tables if table.name in TABLES} == expected, sql


async def test_keywords_used_as_names_return_expected_values(database):
    quote = database.select_for_engine(mysql="`", default='"')
    statements = {}
    for name in KEYWORDS:
        quoted_name = f"{quote}{name}{quote}"
        source = f"(SELECT 120 AS {quoted_name}) q"
        statements |= {
            f"SELECT {name} % 59 AS remainder FROM {source} WHERE {name} > 1 ORDER BY {name} DESC": "2",
            f"SELECT {name} - 1 AS n, q.{name} FROM {source}": "119,120",
            f"SELECT {name}.id FROM t {name} WHERE {name}.id = 1": "1",
            f"WITH {name} AS (SELECT 7 AS n) SELECT x.n FROM {name} x": "7",
        }
    valid_statements = select_valid_statements(database, statements)
    assert len(valid_statements) > len(KEYWORDS)
    async with serve(database) as client:
        for sql in valid_statements:
            assert await client.query_value(sql) == statements[sql], sql
