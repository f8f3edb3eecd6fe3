"""Hidden values stay hidden through views, partitions, constraints, locks and schema changes."""

from contextlib import closing

import pytest

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.errors import RequestError
from dbmcp.shared_engine import SharedEngine
from support.binaries import uses_oldest_servers
from support.client import serve

SECRET = "zq7secret"
WRITABLE_ENGINES = ("sqlite", "postgres", "mysql", "mariadb")


def create_users(db, extra_columns=""):
    db.run(
        f"CREATE TABLE users (id int PRIMARY KEY, name varchar(20), ssn varchar(20), salary int{extra_columns})",
        f"INSERT INTO users (id, name, ssn, salary) VALUES (1, 'Ada', '{SECRET}', 3), (2, 'Bo', '{SECRET}2', 5)",
    )
    return db


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_hiding_applies_to_next_query_after_schema_change(db):
    create_users(db).run("CREATE TABLE notes (id int, body text)", "INSERT INTO notes VALUES (1, 'x')")
    async with serve(db, hide=["*.ssn"]) as client:
        for _ in range(2):  # The second round uses the cached catalog.
            assert await client.query_value("SELECT * FROM notes") == "1,x"
        db.run(f"ALTER TABLE notes ADD COLUMN ssn varchar(20) DEFAULT '{SECRET}'")
        assert await client.query_value("SELECT * FROM notes") == "1,x"
        db.run("DROP TABLE notes", "CREATE VIEW notes AS SELECT id, ssn AS body FROM users WHERE id = 1")
        assert await client.query_value("SELECT * FROM notes") == "1"


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_point_query_on_restricted_table_uses_index(db):
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, code int, email varchar(20), ssn varchar(20))",
        f"INSERT INTO users SELECT n, n, 'e', 's' FROM {db.build_series_sql(3000)}",
        "CREATE INDEX by_code ON users (code)",
    )
    db.analyze()
    async with serve(db, hide=["users.ssn"], mask=["users.email"]) as client:
        plan = await client.call("explain", sql="SELECT * FROM users u WHERE code = 7")
    assert "search" in plan and "by_code" in plan and "scan" not in plan


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_different_hide_policies_share_one_engine(db):
    shared_engine = SharedEngine(create_engine(str(create_users(db).url), Settings(pool_size=1)))
    unrestricted, restricted = (
        Database("db", shared_engine, Settings()),
        Database("db", shared_engine, Settings(hide=["users.ssn"])),
    )
    failing_sql = db.select_for_engine(
        sqlite="SELECT json_extract('{}', name) FROM users WHERE id = 1",
        postgres="SELECT name::int FROM users WHERE id = 1",
        mysql="SELECT name + 0 FROM users WHERE id = 1",
    )

    async def get_diagnostic(database):
        try:
            return str((await database.run_internal_query(failing_sql)).notes)
        except RequestError as error:
            return str(error)

    try:
        for _ in range(2):
            assert (await unrestricted.run_internal_query("SELECT * FROM users ORDER BY id")).rows[0][2] == SECRET
            assert len((await restricted.run_internal_query("SELECT * FROM users ORDER BY id")).rows[0]) == 3
            assert "Ada" in await get_diagnostic(unrestricted)
            assert "Ada" not in await get_diagnostic(restricted)
    finally:
        await unrestricted.close()


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_update_of_column_sharing_constraint_with_hidden_column_is_refused(db):
    create_users(db, ", bonus int, badge int, CHECK (bonus <= salary), UNIQUE (badge, ssn)")
    db.run("CREATE VIEW pay AS SELECT id, bonus AS extra FROM users")
    async with serve(db, hide=["users.salary", "users.ssn"], allow_writes=True) as client:
        statements = ["UPDATE users SET badge = 4 WHERE id = 1", "UPDATE pay SET extra = 4 WHERE id = 1"]
        if not (db.engine == "mysql" and uses_oldest_servers()):  # MySQL 5.7 discards CHECK constraints.
            statements.append("UPDATE users SET name = 'A', bonus = 4 WHERE id = 1")
        for sql in statements:
            assert "shares a constraint" in await client.call_for_error("execute", sql=sql, dry_run=True), sql
        assert "1 row affected" in await client.call("execute", sql="UPDATE users SET name = 'A' WHERE id = 1")


async def test_group_by_primary_key_error_suggests_listing_all_columns(postgres_db):
    async with serve(create_users(postgres_db), hide=["users.ssn"]) as client:
        assert "GROUP BY id, name" in await client.call_for_error("query", sql="SELECT name FROM users GROUP BY id")


async def test_generated_column_stays_hidden_while_its_table_is_locked(postgres_db):
    create_users(postgres_db, ", hint text GENERATED ALWAYS AS (upper(ssn)) STORED")
    postgres_db.run("CREATE MATERIALIZED VIEW names AS SELECT name FROM users")
    for locking_sql in ("REFRESH MATERIALIZED VIEW names", "LOCK users"):
        with closing(postgres_db.connect()) as locking_connection:
            locking_connection.execute(locking_sql)
            async with serve(postgres_db, hide=["users.ssn"], timeout=10) as client:
                assert (await client.call_for_error("query", sql="SELECT hint FROM users")).startswith("Refused:")


async def test_changed_search_path_does_not_expose_hidden_column(postgres_db):
    create_users(postgres_db).run(
        "CREATE SCHEMA open; CREATE TABLE open.users AS SELECT 1 AS id, 'public' AS ssn",
        f"ALTER DATABASE {postgres_db.name} SET search_path = open, public",
    )
    async with serve(postgres_db, hide=["public.users.ssn"]) as client:
        assert await client.query_value("SELECT ssn FROM users") == "public"
        postgres_db.run(
            f"ALTER DATABASE {postgres_db.name} SET search_path = public",
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()",
        )
        assert SECRET not in (await client.call_for_result("query", sql="SELECT * FROM users")).content[0].text


async def test_partition_does_not_reveal_its_hidden_key(postgres_db):
    postgres_db.run(
        "CREATE TABLE patients (name text, dx text) PARTITION BY LIST (dx)",
        "CREATE TABLE patients_flu PARTITION OF patients FOR VALUES IN ('flu')",
        "INSERT INTO patients VALUES ('Ada', 'flu')",
        "CREATE VIEW ward AS SELECT name FROM patients_flu",
    )
    async with serve(postgres_db, hide=["patients.dx"]) as client:
        assert await client.query_value("SELECT * FROM patients") == "Ada"
        for sql in ("SELECT tableoid::regclass FROM patients", "SELECT * FROM patients_flu", "SELECT * FROM ward"):
            await client.call_for_error("query", sql=sql)
        assert "flu" not in await client.call("schema", tables=["patients"])
        assert "flu" not in await client.call("explain", sql="SELECT * FROM patients", analyze=True)


async def test_view_with_set_returning_function_on_hidden_column_is_hidden(postgres_db):
    create_users(postgres_db).run("CREATE VIEW steps AS SELECT id, generate_series(1, salary) AS n FROM users")
    async with serve(postgres_db, hide=["users.salary"]) as client:
        assert (await client.call_for_error("query", sql="SELECT count(*) FROM steps")).startswith("Refused:")


async def test_schema_omits_statistics_of_refused_view(postgres_db):
    create_users(postgres_db).run(
        "CREATE FUNCTION get_band(i int) RETURNS text LANGUAGE sql STABLE"
        " AS 'SELECT CASE WHEN salary > 4 THEN ''rich'' ELSE ''poor'' END FROM public.users WHERE id = i'",
        "CREATE MATERIALIZED VIEW bands AS SELECT get_band(1 + n % 2) AS status FROM generate_series(1, 6000) n",
        "ANALYZE",
    )
    async with serve(postgres_db, hide=["users.salary"]) as client:
        assert "rich" not in await client.call("schema")
    async with serve(postgres_db, hide=["users.salary"], allow_functions=["get_band"]) as client:
        assert "rich" in await client.call("schema")


async def test_truncate_cascade_to_hidden_table_is_refused(postgres_db):
    postgres_db.run(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE vault (id int REFERENCES parent)",
        "CREATE TABLE spare (id int); INSERT INTO parent VALUES (1); INSERT INTO vault VALUES (1)",
    )
    async with serve(postgres_db, hide=["vault"], allow_ddl=True) as client:
        assert (await client.call_for_error("execute", sql="TRUNCATE parent CASCADE")).startswith("Refused: CASCADE")
        await client.call("execute", sql="TRUNCATE spare CASCADE")
    assert postgres_db.fetch_rows("SELECT count(*) FROM vault") == [(1,)]


async def test_full_text_tables_over_hidden_content_are_hidden(sqlite_db):
    create_users(sqlite_db).run(
        'CREATE VIRTUAL TABLE everything USING fts4(content="users")',
        "CREATE VIRTUAL TABLE ddl USING fts5(sql, content=sqlite_master)",
        "CREATE VIRTUAL TABLE commented USING fts5(ssn, /* external */ content=users)",
        "CREATE VIRTUAL TABLE abbreviated USING fts5(name, c=pragma_table_list)",
        "CREATE VIRTUAL TABLE names USING fts5(name, content='users')",
    )
    async with serve(sqlite_db, hide=["users.ssn"], allow_ddl=True) as client:
        for table in ("everything", "ddl", "commented", "abbreviated"):
            assert (await client.call_for_error("query", sql=f"SELECT * FROM {table}")).startswith("Refused:")
        assert await client.query_value("SELECT * FROM names") == "Ada\nBo"
        create_sql = "CREATE VIRTUAL TABLE copy USING fts5(sql, content='sqlite_master')"
        assert (await client.call_for_error("execute", sql=create_sql)).startswith("Refused:")


async def test_rowid_of_hidden_unique_key_is_unavailable(mysql_db):
    mysql_db.run("CREATE TABLE users (ssn bigint NOT NULL UNIQUE, name text)", "INSERT INTO users VALUES (987654, 'a')")
    async with serve(mysql_db, hide=["users.ssn"], allow_writes=True) as client:
        assert "987654" not in await client.call_for_error("query", sql="SELECT _rowid FROM users")
        copy_sql = "UPDATE users SET name = _rowid WHERE name = 'a'"
        assert (await client.call_for_error("execute", sql=copy_sql)).startswith("Refused:")


async def test_write_cannot_call_function_with_column_name(postgres_db):
    create_users(postgres_db, ', "Concat" int')
    async with serve(postgres_db, hide=["users.ssn"], allow_writes=True) as client:
        update_prefix = "UPDATE users u SET name = 'A' WHERE id = 1 RETURNING u."
        assert (await client.call_for_error("execute", sql=f"{update_prefix}concat")).startswith("Refused:")
        await client.call("execute", sql=f'{update_prefix}"Concat"')


async def test_write_error_omits_partition_name(postgres_db):
    postgres_db.run(
        "CREATE TABLE patients (id int, name text NOT NULL, dx text) PARTITION BY LIST (dx)",
        "CREATE TABLE ward_flu PARTITION OF patients FOR VALUES IN ('flu')",
        "ALTER TABLE ward_flu ADD CONSTRAINT flu_rule CHECK (name <> 'x'); INSERT INTO patients VALUES (1, 'a', 'flu')",
    )
    async with serve(postgres_db, hide=["patients.dx"], allow_writes=True, allow_ddl=True) as client:
        for value in ("NULL", "'x'"):
            reply = await client.call_for_error("execute", sql=f"UPDATE patients SET name = {value} WHERE id = 1")
            assert "violates" in reply and "flu" not in reply
        reply = await client.call_for_error("execute", sql="ALTER TABLE ward_flu ADD CHECK (id > 1)")
        assert reply.startswith("Refused:")


async def test_update_under_indirect_constraint_on_hidden_column_is_refused(postgres_db):
    postgres_db.run(
        "CREATE TABLE grades (id int PRIMARY KEY, label text)",
        "CREATE TABLE staff (grade int REFERENCES grades ON UPDATE CASCADE, desk int, salary int,"
        " CHECK (grade <= salary), EXCLUDE USING btree (desk WITH =, salary WITH =))",
        "CREATE TABLE bands (level int, salary int) PARTITION BY RANGE ((salary - level))",
    )
    async with serve(postgres_db, hide=["*.salary"], allow_writes=True) as client:
        for assignment in ("grades SET id", "staff SET desk", "bands SET level"):
            reply = await client.call_for_error("execute", sql=f"UPDATE {assignment} = 1 WHERE true")
            assert "shares a constraint" in reply
        await client.call("execute", sql="UPDATE grades SET label = 'a' WHERE id = 1")


@pytest.mark.engines(*WRITABLE_ENGINES)
async def test_column_generated_from_hidden_name_with_quotes_is_hidden(db):
    name, pattern = db.select_for_engine(mysql=("`a``b`", "t.a`b"), default=('"a""b"', 't.a"b'))
    db.run(
        f"CREATE TABLE t (id int, {name} int, g int GENERATED ALWAYS AS ({name} + 1) STORED)",
        f"INSERT INTO t (id, {name}) VALUES (1, 7777)",
    )
    async with serve(db, hide=[pattern]) as client:
        assert await client.query_value("SELECT * FROM t") == "1"


@pytest.mark.engines("sqlite", "mysql", "mariadb")
async def test_rowid_of_hidden_key_is_unavailable_to_writes(db):
    db.run("CREATE TABLE t (salary integer PRIMARY KEY, name text)")
    row_id, last_id = db.select_for_engine(sqlite=("rowid", "last_insert_rowid"), mysql=("_rowid", "last_insert_id"))
    async with serve(db, hide=["t.salary"], allow_writes=True, allow_ddl=True) as client:
        for sql in (
            f"ALTER TABLE t ADD COLUMN d int CHECK ({row_id} > 8000)",
            f"UPDATE t SET name = {last_id}() WHERE name = 'a'",
        ):
            assert (await client.call_for_error("execute", sql=sql)).startswith("Refused:"), sql


async def test_prefix_of_hidden_index_name_is_refused(mysql_db):
    create_users(mysql_db, ", KEY by_pay (salary), KEY `by` (name)")
    async with serve(mysql_db, hide=["users.salary"]) as client:
        reply = await client.call_for_error("query", sql="SELECT id FROM users FORCE INDEX (by_p)")
        assert reply.startswith("Refused:")
        assert await client.query_value("SELECT id FROM users FORCE INDEX (`by`) WHERE name = 'Bo'") == "2"
