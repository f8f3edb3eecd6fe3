import pytest

from dbmcp.analysis.column_semantics import get_column_semantics
from dbmcp.analysis.column_semantics.soft_deletes import build_not_deleted_condition_sql
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.service.service import Service

pytestmark = pytest.mark.requires("cheap_reads")


@pytest.mark.parametrize(
    ("column_sql", "not_deleted_sql", "deleted_sql"),
    [
        ("deleted_at date", "NULL", "'2025-03-01'"),
        ("is_deleted boolean", "FALSE", "TRUE"),
        ("is_deleted boolean", "NULL", "TRUE"),
        ("deleted char(1)", "'N'", "'Y'"),
        ("del_flag char(1)", "'0'", "'2'"),
        ("timedeleted bigint", "0", "1741608000"),
        pytest.param("deleted boolean", "'f'", "'t'", marks=pytest.mark.engines("sqlite", "postgres")),
        pytest.param("deleted bit(1)", "0", "1", marks=pytest.mark.engines("mysql", "mariadb")),
        pytest.param("deleted_at datetime", "0", "'2025-03-01'", marks=pytest.mark.engines("mysql", "mariadb")),
    ],
)
async def test_condition_selects_the_rows_that_are_not_deleted(db, column_sql, not_deleted_sql, deleted_sql):
    db.run(
        db.select_for_engine(mysql="SET sql_mode = ''", default="SELECT 1"),
        f"CREATE TABLE t (id int, {column_sql})",
        f"INSERT INTO t VALUES (1, {not_deleted_sql}), (2, {deleted_sql}), (3, {not_deleted_sql})",
    )
    async with Service(Config.for_single_database(db.url, Settings())) as service:
        database = service.get_database(None)
        (table,) = (await database.get_catalog()).tables.values()
        column = table.columns[1]
        semantics = (await get_column_semantics(database, [table], timeout_seconds=10))[table.name][column.name]
        condition_sql = build_not_deleted_condition_sql(database.dialect, column.name, column, semantics)
        result = await database.run_internal_query(f"SELECT id FROM t WHERE {condition_sql} ORDER BY id")
    assert [int(row[0]) for row in result.rows] == [1, 3]
