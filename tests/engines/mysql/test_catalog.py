import pytest

from dbmcp.model.catalog import ForeignKey, Index, TableKind, TableName
from dbmcp.model.rows import TypeCategory
from support import open_temporary_database
from support.client import serve

SHOP_SCHEMA = r"""
CREATE TABLE users (id int unsigned PRIMARY KEY AUTO_INCREMENT, region char(2) NOT NULL, UNIQUE pair (region, id))
    COMMENT 'People';
CREATE TABLE `order` (
    line smallint, user_id int unsigned, region char(2), note varchar(12) DEFAULT 'it''s' COMMENT '备注',
    word varchar(5) DEFAULT 'NULL', status enum('new', 'it''s, a\\b'), total decimal(9,2) DEFAULT 0, paid bool,
    twice int AS (line * 2), details json, at timestamp NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (user_id, line), FULLTEXT words (note), CHECK (note <> 'x'),
    CONSTRAINT buyer FOREIGN KEY (region, user_id) REFERENCES users (region, id));
CREATE VIEW regions AS SELECT DISTINCT region FROM users;
CREATE TABLE gone (a int); CREATE VIEW broken AS SELECT a FROM gone; DROP TABLE gone
"""


def get_table_names(catalog):
    return {(name.schema, name.name) for name in catalog.tables}


async def test_select_only_account_reads_complete_catalog(mysql_db, connect, create_account):
    mysql_db.run(SHOP_SCHEMA)
    catalog = await connect(create_account("SELECT")).get_catalog()
    (order,), (users,), (broken,) = map(catalog.find_tables_by_name, ("order", "users", "broken"))
    assert catalog.format_table_name(order.name) == "`order`"
    assert catalog.server_version.startswith(mysql_db.select_for_engine(mysql="MySQL ", mariadb="MariaDB "))
    assert [(column.type, column.default.lower().removesuffix("()")) for column in order.columns] == [
        ("smallint", ""),
        ("int unsigned", ""),
        ("char(2)", ""),
        ("varchar(12)", "'it''s'"),
        ("varchar(5)", "'null'"),
        ("enum", ""),
        ("decimal(9,2)", "0.00"),
        ("tinyint(1)", ""),
        ("int", ""),
        ("json", ""),
        ("timestamp", "current_timestamp"),
    ]
    assert (order.get_column("note").comment, order.get_column("note").max_length) == ("备注", 12)
    assert order.get_column("status").enum_labels == ("new", "it's, a\\b")
    assert order.get_column("twice").generation_expression.strip("()") == "`line` * 2"
    assert order.get_column("at").category is TypeCategory.TIMESTAMP_TZ
    assert order.primary_key == ("user_id", "line")
    assert order.foreign_keys == [ForeignKey(("region", "user_id"), users.name, ("region", "id"))]
    assert Index("words", ("note",), method="fulltext") in order.indexes
    expected_checks = (
        [] if catalog.server_version.startswith("MySQL 5.7") else ["`note` <> 'x'"]
    )  # 5.7 discards a CHECK.
    assert [check.strip("()") for check in order.checks] == expected_checks
    assert (users.comment, users.columns[0].default, users.columns[1].is_nullable) == ("People", "auto", False)
    assert users.indexes == [Index("pair", ("region", "id"), is_unique=True)]
    assert (broken.kind, broken.columns, broken.comment) == (TableKind.VIEW, [], "")
    assert broken.read_error


async def test_catalog_is_cached_until_schema_changes(mysql_db, connect):
    mysql_db.run(SHOP_SCHEMA)
    database = connect(mysql_db.url)
    first_catalog = await database.get_catalog()
    assert "distinct" in first_catalog.find_tables_by_name("regions")[0].definition
    assert await database.get_catalog() is first_catalog
    mysql_db.run("ALTER TABLE users ADD area char(2)")
    assert (await database.get_catalog()).find_tables_by_name("users")[0].get_column("area")


async def test_row_estimate_bypasses_server_statistics_cache(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (n int) ENGINE = MyISAM")
    mysql_db.fetch_rows("SHOW TABLE STATUS")  # MySQL now caches the estimate of 0 for a day.
    mysql_db.run(f"INSERT INTO t SELECT n FROM {mysql_db.build_series_sql(70)}")
    assert (await connect(mysql_db.url).get_catalog()).find_tables_by_name("t")[0].row_estimate == 70


async def test_url_and_schemas_setting_select_databases(dedicated_db, dedicated_server, connect):
    with open_temporary_database(dedicated_db.engine, server=dedicated_server.url) as other_db:
        dedicated_db.run("CREATE TABLE a (n int)")
        other_db.run("CREATE TABLE b (n int)")
        table_a, table_b = (dedicated_db.name, "a"), (other_db.name, "b")
        assert get_table_names(await connect(dedicated_db.url).get_catalog()) == {table_a}
        assert get_table_names(
            await connect(dedicated_db.url, schemas=[dedicated_db.name, other_db.name.upper()]).get_catalog()
        ) == {table_a, table_b}
        server_catalog = await connect(dedicated_server.url).get_catalog()
        assert get_table_names(server_catalog) == {table_a, table_b}
        assert server_catalog.format_table_name(TableName("", *table_b)) == f"{other_db.name}.b"


@pytest.mark.engines("mysql")
@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no functional indexes")
async def test_functional_index_lists_its_expression(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (a varchar(9), INDEX lowered ((concat(a, 'x')), a))")
    assert (await connect(mysql_db.url).get_catalog()).find_tables_by_name("t")[0].indexes[0].columns == (
        "concat(`a`,'x')",
        "a",
    )


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no information_schema.keywords")
async def test_quote_name_makes_every_keyword_valid_identifier(mysql_db, connect):
    database = connect(mysql_db.url)
    for (word,) in mysql_db.fetch_rows("SELECT lower(word) FROM information_schema.keywords WHERE word RLIKE '^[A-Z]'"):
        identifier = database.dialect.identifier_rules.quote_name(word)
        assert (
            await database.run_without_guard(f"SELECT {identifier} FROM (SELECT 7 AS `{word}`) {identifier}")
        ).rows == [["7"]]


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no histograms")
async def test_statistics_come_from_index_cardinality_and_histograms(mysql_db, connect, create_account):
    mysql_db.run(
        "CREATE TABLE t (id int PRIMARY KEY, size enum('s', 'l'), city varchar(9), price decimal(6,2), day date)",
        f"""INSERT INTO t SELECT n, IF(n <= 150, 'l', 's'), IF(n <= 50, NULL, 'Tromsø'), n / 2,
            '2024-01-01' + INTERVAL n % 2 DAY FROM {mysql_db.build_series_sql(200)}; ANALYZE TABLE t""",
    )

    async def read_statistics(database):
        (table,) = (await database.get_catalog()).tables.values()
        return (await database.get_statistics([table]))[table.name]

    statistics = await read_statistics(connect(create_account("SELECT")))
    assert {name: column.distinct_count for name, column in statistics.items()} == {"id": 200}
    analyze_clause = mysql_db.select_for_engine(
        mysql="UPDATE HISTOGRAM ON size, city, price, day", mariadb="PERSISTENT FOR ALL"
    )
    mysql_db.run(f"ANALYZE TABLE t {analyze_clause}")
    statistics = await read_statistics(connect(mysql_db.url))
    assert (statistics["city"].distinct_count, statistics["city"].null_fraction) == (1, 0.25)
    assert (statistics["price"].distinct_count, statistics["price"].min_value, statistics["price"].max_value) == (
        200,
        "0.50",
        "100.00",
    )
    assert (statistics["day"].min_value, statistics["day"].max_value) == ("2024-01-01", "2024-01-02")
    if mysql_db.engine == "mysql":
        assert statistics["size"].most_common_values == (("l", 0.75), ("s", 0.25))
        assert statistics["city"].most_common_values == (("Tromsø", 0.75),)


async def test_columns_without_select_privilege_are_omitted(mysql_db, connect, create_account):
    url = create_account("SHOW VIEW")
    mysql_db.run(
        "CREATE TABLE staff (id int PRIMARY KEY, grade int, remark text, KEY by_grade (grade))",
        "INSERT INTO staff VALUES (1, 3, 'x'), (2, 4, 'y'); CREATE TABLE inbox (message text)",
        f"GRANT SELECT (grade), UPDATE (id, remark) ON staff TO {mysql_db.name}",
        f"GRANT INSERT ON inbox TO {mysql_db.name}",
    )
    catalog = await connect(url).get_catalog()
    (staff,), (inbox,) = map(catalog.find_tables_by_name, ("staff", "inbox"))
    assert [column.name for column in staff.columns] == ["grade"]
    assert (staff.primary_key, staff.indexes) == ((), [Index("by_grade", ("grade",))])
    assert (inbox.columns, inbox.read_error) == ([], "this account has no SELECT privilege on it")
    async with serve(url) as agent:
        assert "2 distinct" in await agent.call("profile", table="staff")


async def test_emoji_enum_labels_are_read_from_rows(mysql_db):
    mysql_db.run(
        "CREATE TABLE vote (mood enum('😀 good', 'bad') DEFAULT '😀 good', answer enum('why?', 'no') CHARSET latin1)",
        f"INSERT INTO vote (answer) SELECT 'no' FROM {mysql_db.build_series_sql(30)}",
    )
    async with serve(mysql_db) as agent:
        schema = await agent.call("schema")
    assert "😀 good" in schema
    assert "? good" not in schema
    assert "why?" in schema


async def test_generation_expression_preserves_non_ascii_text(mysql_db, connect):
    mysql_db.run("CREATE TABLE t (`größe` varchar(9), label varchar(20) AS (concat(`größe`, '已付é')))")
    (table,) = (await connect(mysql_db.url).get_catalog()).find_tables_by_name("t")
    assert table.get_column("label").generation_expression == "concat(`größe`,'已付é')"


@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no invisible indexes")
async def test_invisible_index_is_flagged(mysql_db, connect):
    keyword = mysql_db.select_for_engine(mysql="INVISIBLE", mariadb="IGNORED")
    mysql_db.run(f"CREATE TABLE t (a int, b int, KEY by_a (a) {keyword}, KEY by_b (b))")
    (table,) = (await connect(mysql_db.url).get_catalog()).find_tables_by_name("t")
    assert table.indexes == [Index("by_a", ("a",), is_invisible=True), Index("by_b", ("b",))]
