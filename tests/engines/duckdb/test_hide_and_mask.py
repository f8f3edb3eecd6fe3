"""`hide` and `mask` hold against DuckDB's own syntax: no reply depends on a hidden value or shows a masked one."""

import json

import pytest

from dbmcp.model.pseudonyms import MASK_KEY, compute_pseudonym
from support import open_temporary_database
from support.client import serve

SETTINGS = {"hide": ["users.pin_code", "audit_trail"], "mask": ["users.email"]}
HIDDEN_TEXTS = ("pin_code", "audit_trail", "zq7", MASK_KEY)
# Each of these returns or uses every column of the table {t}.
WHOLE_TABLE_READS = [
    "FROM {t}",
    "FROM '{t}'",
    'FROM "{T}"',
    "FROM main.{t} SELECT {t}",
    "FROM u: {t} SELECT to_json(u)",
    "FROM doors d, u: main.{t} SELECT u.*",
    "FROM (TABLE {t})",
    "SUMMARIZE {t}",
    "SUMMARIZE TABLE {t}",
    "SUMMARIZE FROM {t}",
    "DESCRIBE {t}",
    "DESC main.{t}",
    "SHOW {t}",
    "FROM (DESCRIBE {t})",
    "FROM (SHOW {t})",
    "WITH s AS (SUMMARIZE {t}) FROM s",
    "PIVOT {t} ON id USING count(*) ORDER BY ALL",
    "PIVOT_WIDER {t} u ON id IN (1) USING count(*) ORDER BY ALL",
    "UNPIVOT {t} ON COLUMNS(* EXCLUDE (id)) INTO NAME n VALUE v",
    "FROM {t} UNPIVOT (v FOR n IN (COLUMNS(* EXCLUDE (id)))) p",
    "FROM {t} PIVOT (count(*) FOR id IN (1)) ORDER BY ALL",
    "SELECT max(COLUMNS(*)) FROM {t}",
    "SELECT COLUMNS(lambda c: c <> 'id') FROM {t}",
    "SELECT concat(*COLUMNS(*)) FROM {t}",
    "SELECT * EXCLUDE (id) FROM {t}",
    "SELECT * REPLACE (0 AS id) FROM {t}",
    "SELECT * LIKE '%e%' FROM {t}",
    "SELECT #2 FROM {t}",
    "SELECT unnest(u) FROM {t} u",
    "SELECT typeof(u), u::text FROM {t} u",
    "SELECT [x FOR x IN [u]] FROM {t} u",
    "SELECT *, count(*) FROM {t} GROUP BY ALL ORDER BY ALL",
    "FROM {t} QUALIFY row_number() OVER (ORDER BY id) = 1",
    "FROM doors ASOF JOIN {t} USING (id) ORDER BY id",
    "FROM {t} SEMI JOIN doors USING (id) ORDER BY id",
    "FROM {t} POSITIONAL JOIN doors",
    "FROM doors UNION ALL BY NAME FROM {t}",
    "FROM {t} USING SAMPLE 100% (bernoulli)",
    "FROM {t} TABLESAMPLE 100%",
    "FROM {t} u TABLESAMPLE bernoulli(100%) REPEATABLE (1)",
    "SELECT ARRAY(FROM {t} u SELECT u)",
    "SELECT (SELECT max(u) FROM {t} u)",
]
REFUSED_READS = [
    "SHOW TABLES",
    "SHOW ALL TABLES",
    "DESCRIBE",
    'DESCRIBE "tables"',
    "FROM (SHOW tables)",
    "SUMMARIZE SHOW TABLES",
    "FROM duckdb_columns",
    "FROM 'duckdb_tables'",
    "FROM duckdb_views()",
    "FROM information_schema.columns",
    "FROM pg_attribute",
    "FROM sqlite_master",
    "FROM pragma_table_info('users')",
    "FROM pragma_storage_info('users')",
    "SELECT lower('a', (FROM duckdb_columns SELECT list(column_name)))",
    "SELECT stats(email) FROM users",
    "SELECT pg_get_viewdef(1), pg_get_constraintdef(1)",
    "FROM histogram(users, email)",
    "FROM query_table(users)",
    "FROM duckdb_table_sample('users')",
    "WITH use AS (SELECT 1) FROM 'use'\n'rs'",
    "SUMMARIZE 'users'",
    "FROM temp.main.users",
    "FROM outer_schema.main.doors",
    "SELECT getvariable('dbmcp_mask_key') FROM users",
    "SELECT 'dbmcp_mask_key'.getvariable() FROM users",
    "SELECT $dbmcp_mask_key FROM users",
    "FROM users, duckdb_variables()",
    "EXPLAIN FROM users",
]
LEAKING_VIEWS = [
    "FROM users",
    "SELECT u FROM users u",
    "SELECT to_json(users) AS j FROM users",
    "SELECT #3 AS c FROM users",
    "SELECT COLUMNS('pin.*') AS c FROM users",
    "SELECT concat(*COLUMNS('pin.*|id')) AS c FROM users",
    "SELECT pin_code.upper() AS c FROM users",
    "SELECT email.upper() AS c FROM users",
    "SELECT max FROM (SUMMARIZE users)",
    "SELECT column_name FROM (DESCRIBE users)",
    "SELECT v FROM (UNPIVOT users ON COLUMNS('pin.*') INTO NAME n VALUE v)",
    "SELECT bin FROM histogram(users, pin_code)",
    "FROM query_table('users')",
    "SELECT column_name FROM duckdb_columns()",
    "FROM every_user()",
]


@pytest.fixture(scope="module")
def database():
    with open_temporary_database("duckdb") as db:
        db.run(
            """CREATE TABLE users (id int, email text, pin_code text);
            INSERT INTO users VALUES (1, 'zq7@a.example', 'zq7a'), (2, 'zq7@b.example', 'zq7b');
            CREATE TABLE audit_trail AS FROM users;
            CREATE TABLE doors AS SELECT id FROM users;
            CREATE TABLE tables (n int);
            CREATE SCHEMA outer_schema; CREATE SCHEMA outer_schema.main;
            CREATE TABLE outer_schema.main.doors AS FROM users;
            CREATE MACRO every_user() AS TABLE FROM users""",
            *(f"CREATE VIEW v{index} AS {sql}" for index, sql in enumerate(LEAKING_VIEWS)),
        )
        yield db


async def test_reads_of_whole_table_equal_those_of_its_visible_part(database, duckdb_db):
    duckdb_db.run("CREATE TABLE users (id int, email text); CREATE TABLE doors AS FROM (VALUES (1), (2)) v (id)")
    duckdb_db.insert("users", [(1, compute_pseudonym(b"zq7@a.example")), (2, compute_pseudonym(b"zq7@b.example"))])
    async with serve(database, **SETTINGS) as agent, serve(duckdb_db) as reference_agent:
        for template in WHOLE_TABLE_READS:
            sql = template.format(t="users", T="USERS")
            reply = await agent.query(sql)
            assert not any(text in reply for text in HIDDEN_TEXTS), sql
            expected = await reference_agent.query(sql)
            assert reply.split("\n\n")[0].splitlines()[1:] == expected.split("\n\n")[0].splitlines()[1:], sql


async def test_hidden_table_and_side_channels_are_refused(database):
    statements = [template.format(t="audit_trail", T="AUDIT_TRAIL") for template in WHOLE_TABLE_READS]
    async with serve(database, **SETTINGS) as agent:
        for sql in statements + REFUSED_READS:
            assert (await agent.call_for_error("query", sql=sql)).startswith("Refused:"), sql


async def test_views_do_not_reveal_restricted_columns(database):
    async with serve(database, **SETTINGS) as agent, serve(database) as unrestricted_agent:
        for index, definition in enumerate(LEAKING_VIEWS):
            unrestricted_reply = (await unrestricted_agent.query(f"FROM v{index}")).lower()
            assert any(text in unrestricted_reply for text in HIDDEN_TEXTS), definition
            assert (await agent.call_for_error("query", sql=f"FROM v{index}")).startswith("Refused:"), definition


async def test_errors_and_plans_omit_hidden_names_values_and_key(database):
    async with serve(database, **SETTINGS) as agent:
        replies = [await agent.call("schema")]
        for sql in ("SELECT pin FROM users", "SELECT u.pin FROM users u", "FROM audit", "SELECT email::int FROM users"):
            replies.append(await agent.call_for_error("query", sql=sql))
        for sql in ("FROM users WHERE email = 'a' ORDER BY email", "FROM users JOIN users u USING (email)"):
            replies += [await agent.call("explain", sql=sql, analyze=analyze) for analyze in (False, True)]
    assert [text for text in HIDDEN_TEXTS if text in "\n".join(replies)] == []


async def test_data_files_are_hidden_and_masked(tmp_path):
    (tmp_path / "users.csv").write_text("id,email,pin_code\n1,zq7@a.example,zq7a\n")
    (tmp_path / "audit_trail.csv").write_text("entry\nzq7\n")
    async with serve(tmp_path, **SETTINGS) as agent:
        assert await agent.query_value("FROM users") == f"1,{compute_pseudonym(b'zq7@a.example')}"
        schema = await agent.call("schema")
        assert "Refused" in await agent.call_for_error("query", sql="SUMMARIZE audit_trail")
    assert not any(text in schema for text in HIDDEN_TEXTS)


@pytest.mark.parametrize("setting", ["hide", "mask"])
async def test_pattern_matches_nested_field_and_repeated_header(tmp_path, setting):
    (tmp_path / "repeated.csv").write_text("id,ssn,SSN,ssn_9\n1,zq7a,zq7b,visible\n")
    record = {"id": 1, "owner": {"ssn": "zq7c"}, "staff": [{"id": 2, "card": {"Tax No": "zq7d"}}], "size": {"cm": 3}}
    (tmp_path / "nested.jsonl").write_text(json.dumps(record))
    async with serve(tmp_path, **{setting: ["*.ssn", "nested.tax?no"]}) as agent:
        reply = await agent.query("FROM repeated; FROM nested")
        assert await agent.query_value("SELECT size.cm FROM nested") == "3"
    assert "zq7" not in reply
    assert "visible" in reply
    assert reply.count(",m_") == (4 if setting == "mask" else 0)
