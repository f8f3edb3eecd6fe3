"""The `hide` setting. Every hidden value contains MARKER, and no reply may contain it or depend on it."""

import pytest

from support.binaries import uses_oldest_servers
from support.client import serve
from support.hide_generator import compare_databases

MARKER = "zq7marker"
HIDE_PATTERNS = ["users.pin_code", "AUDIT_*"]


def create_tables(db):
    generated_column = db.select_for_engine(
        trino="",
        duckdb="pin_hint varchar(40) GENERATED ALWAYS AS (lower(pin_code)),",
        default="pin_hint varchar(40) GENERATED ALWAYS AS (lower(pin_code)) STORED,",
    )
    db.run(
        f"""CREATE TABLE users (id int PRIMARY KEY, name varchar(40), pin_code varchar(40) NOT NULL DEFAULT '',
            {generated_column} CHECK (pin_code <> 'x'), CHECK (name <> 'bad'))""",
        "CREATE UNIQUE INDEX by_pin ON users (pin_code)",
        "CREATE TABLE doors (id int PRIMARY KEY, user_id int REFERENCES users (id), pin_code varchar(40))",
        "CREATE TABLE audit_trail (id int PRIMARY KEY, entry varchar(40))",
        "CREATE VIEW everyone AS SELECT * FROM users",
        "CREATE VIEW logins AS SELECT id, name, upper(pin_code) AS code FROM users",
        "CREATE VIEW second_hand AS SELECT id, code FROM logins",
        "CREATE VIEW picked AS SELECT id FROM users WHERE pin_code LIKE '%a'",
        "CREATE VIEW trail AS SELECT entry FROM audit_trail",
        "CREATE VIEW plain AS SELECT id, name FROM users",
        f"INSERT INTO users (id, name, pin_code) VALUES (1, 'Ada', '{MARKER}a'), (2, 'Bo', '{MARKER}b')",
        "INSERT INTO doors VALUES (1, 1, 'open'), (2, 1, 'ajar')",
        f"INSERT INTO audit_trail VALUES (1, '{MARKER}a')",
    )
    db.analyze()
    return db


@pytest.fixture(scope="module")
def database(module_db):
    return create_tables(module_db)


COMMON_ALLOWED_QUERIES = {
    "SELECT name FROM users ORDER BY id": "Ada\nBo",
    "SELECT count(*) AS users FROM users ORDER BY users": "2",
    "SELECT pin_code FROM doors WHERE id = 1": "open",
    "SELECT * FROM doors WHERE id = 1": "1,1,open",
    "SELECT d.*, u.name FROM doors d JOIN users u ON u.id = d.user_id WHERE d.pin_code = 'ajar'": "2,1,ajar,Ada",
    "SELECT pin_code FROM doors WHERE id = 1 AND user_id IN (SELECT id FROM users)": "open",
    "SELECT name FROM users WHERE id IN (SELECT user_id FROM doors WHERE pin_code = 'open')": "Ada",
    "SELECT id FROM doors WHERE EXISTS (SELECT * FROM users WHERE users.id = doors.id + 1)": "1",
    "WITH named AS (SELECT id, name FROM users) SELECT * FROM named WHERE id = 2": "2,Bo",
    "WITH d AS (SELECT * FROM doors WHERE id IN (SELECT id FROM users)) SELECT min(pin_code) FROM d": "ajar",
    "SELECT x.* FROM (SELECT name FROM users) x ORDER BY 1": "Ada\nBo",
    "SELECT name FROM users JOIN doors USING (id) WHERE id = 2": "Bo",
    "SELECT name FROM users UNION SELECT 'pin_code' ORDER BY name LIMIT 1": "Ada",
    "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT max(i) FROM n": "3",
    "SELECT * FROM plain WHERE id = 1": "1,Ada",
    "SELECT name FROM logins WHERE id = 1": "Ada",
    "SELECT * FROM logins WHERE id = 1": "1,Ada",
    "SELECT * FROM users WHERE id = 1": "1,Ada",
    "SELECT u.* FROM users u WHERE id = 2": "2,Bo",
    "SELECT name, 0 AS pin_code FROM users ORDER BY pin_code, name DESC": "Bo,0\nAda,0",
}
COMMON_REFUSED_QUERIES = [
    "SELECT PIN_CODE AS name FROM Users",
    "SELECT id FROM users WHERE pin_code LIKE 'z%'",
    "SELECT id FROM users ORDER BY pin_code",
    "(SELECT id FROM users) ORDER BY pin_code",
    "WITH users AS (SELECT * FROM users) SELECT * FROM users",
    "WITH c AS (SELECT pin_code) SELECT (SELECT * FROM c) FROM users",
    "SELECT count(*) FROM audit_trail",
    "SELECT code FROM logins",
    "SELECT code FROM second_hand",
    "SELECT id FROM picked",
    "SELECT * FROM trail",
    "SELECT * FROM information_schema.columns",
    "EXPLAIN SELECT id FROM users",
]
# These reach the database, which cannot find the hidden column.
COMMON_UNRESOLVABLE_QUERIES = [
    "SELECT length(pin_code -> 'a') FROM users",
    "SELECT c FROM users AS u (a, b, c)",
    "SELECT users.id FROM users JOIN doors USING (pin_code)",
    "WITH c (a, b, d, e) AS (SELECT * FROM users) SELECT d FROM c",
    "SELECT (SELECT u.pin_code FROM plain u LIMIT 1) FROM users u",
]
# On DuckDB, every subquery in FROM is lateral, so this reads doors.pin_code.
OUTER_COLUMN_QUERY = "SELECT (SELECT x.p FROM doors, (SELECT pin_code AS p) x LIMIT 1) FROM users"
UNRESOLVABLE_QUERIES_BY_DIALECT = {
    "trino": [
        'SELECT "$path" FROM users',
        "SELECT u.* AS (a, b, c) FROM users u",
        "SELECT c FROM (TABLE users) u (a, b, c)",
        "SELECT c FROM users MATCH_RECOGNIZE (ALL ROWS PER MATCH PATTERN (x) DEFINE x AS true) u (a, b, c)",
    ],
    "sqlite": ["SELECT u.'pin_code' FROM users u", "SELECT 1 FROM users JOIN doors USING ('pin_code')"],
    "postgres": ["SELECT (u).pin_code FROM users u"],
    "mysql": [],
    "duckdb": ["SELECT #3 FROM users", "SELECT u['pin_code'] FROM users u", "SELECT COLUMNS('pin.*') FROM users"],
}
# tests/engines/duckdb/test_hide_and_mask.py covers DuckDB's own syntax.
ALLOWED_QUERIES_BY_DIALECT = {
    "duckdb": {"FROM users ORDER BY id LIMIT 1": "1,Ada", "SELECT rowid, name FROM users WHERE id = 2": "1,Bo"},
    "trino": {
        "TABLE users ORDER BY id LIMIT 1": "1,Ada",
        "SELECT count(*) FROM users TABLESAMPLE BERNOULLI (100)": "2",
    },
    "sqlite": {
        "SELECT 'u'.* FROM users u WHERE id = 1": "1,Ada",
        "SELECT rowid, u.oid, name FROM main.users AS u NOT INDEXED WHERE id = 2": "2,2,Bo",
        "SELECT main.users.name FROM users INDEXED BY sqlite_autoindex_users_1 WHERE id = 2": "Bo",
    },
    "postgres": {
        "TABLE users ORDER BY id LIMIT 1": "1,Ada",
        "SELECT u FROM users u WHERE id = 1": '"(1,Ada)"',
        "SELECT u.to_jsonb ? 'pin_code' FROM users u WHERE id = 1": "f",
        "SELECT j ->> 'pin_code' IS NULL FROM users u, to_jsonb(u) j, (SELECT 1 AS u) x LIMIT 1": "t",
        "SELECT public.users.* FROM ONLY public.users WHERE public.users.id = 1": "1,Ada",
        "SELECT b FROM users AS u (a, b) TABLESAMPLE SYSTEM (100) REPEATABLE (1) WHERE a = 1": "Ada",
        "SELECT ctid, tableoid::regclass FROM users WHERE id = 1": '"(0,1)",users',
        "SELECT pg_relation_size('doors') > 0": "t",
        "SELECT * FROM everyone WHERE id = 1": "1,Ada",
    },
    "mysql": {
        "SELECT _rowid, name FROM users u FORCE INDEX (PRIMARY) IGNORE KEY FOR ORDER BY (PRIMARY) WHERE id = 2": "2,Bo",
        "SELECT * FROM everyone WHERE id = 1": "1,Ada",
        "SELECT id, name FROM (users) GROUP BY id ORDER BY id LIMIT 1": "1,Ada",
    },
}
REFUSED_QUERIES_BY_DIALECT = {
    "duckdb": ["FROM everyone", "SUMMARIZE audit_trail", "FROM duckdb_columns()", "SHOW TABLES"],
    "trino": [
        "DESCRIBE users",
        'SELECT * FROM "users$partitions"',
        "SELECT query FROM system.runtime.queries",
        "SELECT * FROM system.jdbc.columns",
        "SELECT * FROM everyone",
        "SHOW STATS FOR users",
        "SELECT name FROM users FOR VERSION AS OF 1",
        "SELECT * FROM TABLE(exclude_columns(input => TABLE(users), columns => DESCRIPTOR(id)))",
        "SELECT transform(ARRAY[1], x -> pin_code) FROM users",
    ],
    "sqlite": [
        "SELECT * FROM everyone",
        "DESCRIBE users",
        "SELECT sql FROM sqlite_master",
        "SELECT * FROM sqlite_stat1",
        "SELECT * FROM dbstat('main')",
        "PRAGMA table_info(users)",
        "SELECT * FROM pragma_table_info('users')",
        "SELECT (1, 'a') IN audit_trail",
        "SELECT (1, 'a') IN 'audit_trail'",
        "SELECT * FROM 'audit_trail'",
        "SELECT [pin_code] FROM main.users",
        "SELECT id FROM users INDEXED BY by_pin",
    ],
    "postgres": [
        "DESCRIBE users",
        "SELECT x FROM users u, LATERAL (SELECT u.pin_code) l (x)",
        "SELECT * FROM ONLY (audit_trail)",
        "SELECT ARRAY(TABLE trail)",
        "SELECT (NULL::users).*",
        "SELECT json_objectagg(name :pin_code) FROM users",
        "SELECT (ARRAY[1])[1::int:length(pin_code)] FROM users",
        "SELECT histogram_bounds FROM pg_stats WHERE tablename = 'users'",
        "WITH pg_stat_activity AS (SELECT * FROM pg_stat_activity) SELECT * FROM pg_stat_activity",
        "SELECT query FROM pg_stat_get_activity(NULL)",
        "SELECT table_to_xml('users', true, true, '')",
        "SELECT pg_get_viewdef('logins')",
        "SELECT pg_relation_size('audit_trail')",
        "SELECT pg_total_relation_size(tableoid) FROM users",
        "SELECT n::regclass FROM generate_series(16384, 20000) n",
    ],
    "mysql": [
        "DESCRIBE users",
        "SHOW CREATE TABLE users",
        "SHOW FULL PROCESSLIST",
        "SELECT * FROM information_schema.column_statistics",
        "SELECT * FROM performance_schema.events_statements_history",
        "SELECT `pín_code` FROM users",
        "SELECT SQL_NO_CACHE pin_code FROM users",
        "SELECT id FROM users FORCE INDEX (by_pin)",
        "WITH Audit_trail AS (SELECT 1) SELECT * FROM audit_trail",
    ],
}


async def test_queries_on_visible_data_return_expected_values(database):
    async with serve(database, hide=HIDE_PATTERNS) as client:
        for sql, expected in (COMMON_ALLOWED_QUERIES | ALLOWED_QUERIES_BY_DIALECT[database.dialect]).items():
            if sql.startswith("WITH") and database.engine == "mysql" and uses_oldest_servers():
                continue
            assert await client.query_value(sql) == expected, sql


async def test_queries_on_hidden_data_are_refused(database):
    async with serve(database, hide=HIDE_PATTERNS) as client:
        generated_column_queries = database.select_for_engine(trino=[], default=["SELECT pin_hint FROM users"])
        for sql in COMMON_REFUSED_QUERIES + generated_column_queries + REFUSED_QUERIES_BY_DIALECT[database.dialect]:
            reply = await client.call_for_error("query", sql=sql)
            assert reply.startswith("Refused:") and MARKER not in reply.lower(), (sql, reply)
        unresolvable_queries = COMMON_UNRESOLVABLE_QUERIES + UNRESOLVABLE_QUERIES_BY_DIALECT[database.dialect]
        for sql in unresolvable_queries + database.select_for_engine(duckdb=[], default=[OUTER_COLUMN_QUERY]):
            assert MARKER not in await client.call_for_error("query", sql=sql), sql
        assert "id, name." in await client.call_for_error("query", sql="SELECT pin_code FROM users")


async def test_schema_and_errors_omit_hidden_names_and_values(database):
    async with serve(database, hide=[*HIDE_PATTERNS, "doors.pin_code"]) as client:
        replies = [
            await client.call("schema"),
            await client.call("schema", tables=["users", "doors", "logins", "plain"]),
            await client.call_for_error("query", sql="SELECT pin_cod FROM users"),
            await client.call_for_error("query", sql="SELECT 1 FROM audi_trail"),
        ]
    assert "users" in replies[0] and "name" in replies[1]
    for hidden_text in (MARKER, "pin_code", "pin_hint", "by_pin", "audit_trail", "picked"):
        assert hidden_text not in "\n".join(replies).lower()


async def test_unmatched_hide_pattern_makes_database_unavailable(database):
    async with serve(database, hide=["users.pincode"]) as client:
        assert "users.pincode" in await client.call_for_error("query", sql="SELECT 1")


@pytest.mark.parametrize("seed", [1, 4])
async def test_replies_to_generated_statements_are_independent_of_hidden_values(db, seed):
    comparison = await compare_databases(db.engine, seed, statement_count=db.select_for_engine(trino=25, default=120))
    assert comparison.leaks == []
    assert comparison.success_count > comparison.statement_count / 10


async def test_database_enforces_hiding_with_guard_column_check_disabled(database, monkeypatch):
    monkeypatch.setattr("dbmcp.guard.hiding.reads.find_hidden_column_reference", lambda *_: None)
    async with serve(database, hide=HIDE_PATTERNS) as client:
        for sql in ("SELECT pin_code FROM users", "SELECT u.id FROM users u WHERE u.pin_code LIKE 'z%'"):
            reply = await client.call_for_error("query", sql=sql)
            assert "pin_code" in reply and not reply.startswith("Refused:"), reply


async def test_sqlite_authorizer_denies_hidden_reads_with_guard_disabled(sqlite_db, monkeypatch):
    monkeypatch.setattr("dbmcp.guard.hiding.HidePolicy.check_and_build_substitutions", lambda *_: ())
    async with serve(create_tables(sqlite_db), hide=HIDE_PATTERNS) as client:
        assert await client.query_value("SELECT name FROM users WHERE id = 1") == "Ada"
        for sql in ("SELECT * FROM users", "SELECT count(*) FROM audit_trail", "SELECT code FROM logins"):
            assert "SQLite may not run this" in await client.call_for_error("query", sql=sql), sql
        assert await client.query_value("WITH c AS (SELECT pin_code FROM users) SELECT count(pin_code) FROM c") == "0"


@pytest.mark.requires("writes")
async def test_writes_neither_return_nor_copy_hidden_data(db):
    create_tables(db)
    async with serve(db, hide=HIDE_PATTERNS, allow_writes=True, allow_ddl=True) as client:
        for sql in (
            "DELETE FROM users WHERE id = 2 RETURNING *",
            "DELETE FROM users WHERE id = 2 RETURNING pin_code",
            "UPDATE users SET name = pin_code WHERE id = 1",
            "UPDATE users SET pin_code = 'known' WHERE id = 1",
            "INSERT INTO users VALUES (3, 'Cy', 'guess')",
            "INSERT INTO doors (id, pin_code) SELECT id + 5, pin_code FROM users",
            "INSERT INTO users (id) VALUES (1) "
            + db.select_for_engine(mysql="ON DUPLICATE KEY UPDATE", default="ON CONFLICT (id) DO UPDATE SET")
            + " name = users.pin_code",
            "WITH audit_trail AS (SELECT 1) DELETE FROM audit_trail WHERE id = 1",
            "CREATE TABLE copy AS SELECT * FROM users",
            "CREATE VIEW peek AS SELECT entry FROM audit_trail",
            "CREATE TABLE copy (LIKE users)",
            "ALTER TABLE users RENAME TO people",
            "ALTER TABLE users RENAME COLUMN pin_code TO shown",
            "ALTER TABLE audit_trail RENAME TO shown",
            "ALTER TABLE users ADD CHECK (pin_code LIKE 'z%')",
            "CREATE TABLE guesses (g varchar(40) REFERENCES users (pin_code))",
            "ALTER TABLE doors DROP COLUMN pin_code; SELECT (SELECT pin_code FROM doors LIMIT 1) FROM users",
            "DROP TABLE audit_trail",
        ):
            reply = await client.call_for_error("execute", sql=sql)
            assert reply.startswith("Refused:"), (sql, reply)
        # MySQL 5.7 discards CHECK constraints.
        assignment = "id = 2" if db.engine == "mysql" and uses_oldest_servers() else "name = 'bad'"
        assert MARKER not in await client.call_for_error("execute", sql=f"UPDATE users SET {assignment} WHERE id = 1")
        for sql in (
            "INSERT INTO users (id, name) VALUES (3, 'Cy')",
            "UPDATE users SET name = 'Di' WHERE id = 3",
            "INSERT INTO doors (id, pin_code) SELECT id + 5, name FROM users WHERE id = 3",
            "CREATE TABLE names AS SELECT name FROM users",
            "CREATE INDEX by_name ON users (name)",
            "ALTER TABLE users ADD COLUMN age int",
        ):
            await client.call("execute", sql=sql)
    assert db.fetch_rows("SELECT pin_code FROM doors WHERE id = 8") == [("Di",)]


@pytest.mark.engines("postgres", "mysql", "mariadb", "duckdb")
async def test_user_defined_function_requires_allow_functions(db):
    create_tables(db).run(
        db.select_for_engine(
            postgres="CREATE FUNCTION peek(int) RETURNS text STABLE LANGUAGE sql AS 'SELECT min(pin_code) FROM users'",
            duckdb="CREATE MACRO peek(n) AS (SELECT min(pin_code) FROM users)",
            mysql="CREATE FUNCTION peek(n int) RETURNS text READS SQL DATA RETURN (SELECT min(pin_code) FROM users)",
        ),
        "CREATE TABLE holes (peek int)",
        "CREATE VIEW lens AS SELECT peek(1) AS seen",
    )
    async with serve(db, hide=HIDE_PATTERNS) as client:
        assert "allow_functions" in await client.call_for_error("query", sql="SELECT peek(1)")
        assert "allow_functions" in await client.call_for_error("query", sql="SELECT seen FROM lens")
        assert await client.query_value("SELECT count(h.peek) FROM holes h") == "0"
    async with serve(db, hide=HIDE_PATTERNS, allow_functions=["peek"]) as client:
        assert MARKER in await client.query_value("SELECT peek(1)")


async def test_full_text_tables_and_rowid_do_not_expose_hidden_columns(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE notes (ssn INTEGER PRIMARY KEY, title text, body text)",
        f"INSERT INTO notes VALUES (123, 'a', '{MARKER}')",
        "CREATE VIRTUAL TABLE finder USING fts5(body, content='notes')",
        "CREATE VIRTUAL TABLE terms USING fts5vocab(finder, row)",
        "CREATE VIEW numbered AS SELECT rowid AS n FROM notes",
        "INSERT INTO finder (finder) VALUES ('rebuild')",
    )
    async with serve(sqlite_db, hide=["notes.body", "notes.ssn"]) as client:
        assert await client.query_value("SELECT title FROM notes") == "a"
        for source in (
            "finder",
            "finder('z*')",
            "'finder'('z*')",
            "terms",
            "finder_data",
            "numbered",
        ):
            assert (await client.call_for_error("query", sql=f"SELECT * FROM {source}")).startswith("Refused:"), source
        assert "123" not in await client.call_for_error("query", sql="SELECT rowid FROM notes")


async def test_hiding_propagates_through_inheritance(postgres_db):
    postgres_db.run(
        "CREATE TABLE people (id int, ssn text); CREATE TABLE dated (day date)",
        "CREATE TABLE staff (desk int) INHERITS (people, dated)",
        f"INSERT INTO staff (id, ssn) VALUES (1, '{MARKER}')",
    )
    for pattern, related_table in (("people.ssn", "staff"), ("staff.ssn", "people"), ("staff", "people")):
        async with serve(postgres_db, hide=[pattern]) as client:
            assert (await client.call_for_error("query", sql=f"SELECT ssn FROM {related_table}")).startswith(
                "Refused:"
            ), pattern


async def test_hiding_propagates_to_partitions_and_materialized_views(postgres_db):
    postgres_db.run(
        "CREATE TABLE cards (id int, number text) PARTITION BY RANGE (id)",
        "CREATE TABLE cards_1 PARTITION OF cards DEFAULT",
        f"INSERT INTO cards VALUES (1, '{MARKER}')",
        "CREATE MATERIALIZED VIEW kept AS SELECT id, number AS n FROM cards_1",
    )
    for pattern in ("cards.number", "public.cards_1.number"):
        async with serve(postgres_db, hide=[pattern]) as client:
            assert await client.query_value("SELECT cards_1.id FROM cards_1 JOIN kept USING (id)") == "1"
            for sql in ("SELECT number FROM cards_1", "SELECT n FROM kept"):
                assert (await client.call_for_error("query", sql=sql)).startswith("Refused:"), sql
