"""Changes that a statement does not name are counted toward max_affected_rows, or the call is refused."""

import asyncio
import re
from contextlib import closing

import pytest

from dbmcp.analysis.execute import WriteRequest
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.errors import PolicyError
from dbmcp.shared_engine import SharedEngine
from support import open_temporary_database
from support.client import serve

pytestmark = pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb")
MAX_AFFECTED_ROWS = 10


@pytest.fixture
def shop(db):
    """Customer 1 has 50 orders, and customer 2 has two."""
    db.run(
        "CREATE TABLE customer (id int PRIMARY KEY, name varchar(9) UNIQUE, visits int)",
        "INSERT INTO customer VALUES (1, 'z', 0), (2, 'b', 0), (3, 'a', 0)",
        """CREATE TABLE orders (id int PRIMARY KEY, customer_id int,
            FOREIGN KEY (customer_id) REFERENCES customer (id) ON DELETE CASCADE ON UPDATE CASCADE)""",
        f"INSERT INTO orders SELECT n, CASE WHEN n <= 50 THEN 1 ELSE 2 END FROM {db.build_series_sql(52)}",
        "CREATE TABLE event (id int)",
    )
    return db


@pytest.fixture
def create_account(db):
    """Return a function that creates a user with `grant`, in which {db} is the database, and returns its URL."""

    def create(grant):
        db.run(f"CREATE USER {db.name} {db.select_for_engine(mysql='IDENTIFIED BY', postgres='PASSWORD')} 'pw'")
        db.run(f"GRANT {grant.format(db=db.name)} TO {db.name}")
        return f"{db.url.partition(':')[0]}://{db.name}:pw@{db.url.rpartition('@')[2]}"

    yield create
    db.run(db.select_for_engine(postgres=f"DROP OWNED BY {db.name}", default="DO 0"), f"DROP USER {db.name}")


async def call_execute(target, sql, dry_run=False, **settings):
    settings = {"allow_writes": True, "allow_ddl": True, "max_affected_rows": MAX_AFFECTED_ROWS} | settings
    async with serve(target, **settings) as agent:
        return (await agent.call_for_result("execute", sql=sql, dry_run=dry_run)).content[0].text


async def assert_refused(db, sql, expected_reason, target=None, **arguments):
    reply = await call_execute(target or db, sql, **arguments)
    assert reply.startswith("Refused:") and expected_reason in reply, reply
    assert db.fetch_rows("SELECT count(*) FROM orders WHERE customer_id = 1") == [(50,)]


def create_trigger(db, event, body):
    header = f"CREATE TRIGGER on_change {event} FOR EACH ROW"
    function = f"CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN NEW; END$$"
    db.run(
        db.select_for_engine(
            postgres=f"{function}; {header} EXECUTE FUNCTION on_change()", default=f"{header} BEGIN {body}; END"
        )
    )


def create_function(db, body):
    header = "CREATE FUNCTION purge_rows() RETURNS int"
    postgres = f"{header} LANGUAGE plpgsql AS $$BEGIN {body}; RETURN 1; END$$"
    db.run(db.select_for_engine(postgres=postgres, mysql=f"{header} DETERMINISTIC BEGIN {body}; RETURN 1; END"))


async def test_cascade_from_trigger_is_counted(shop):
    create_trigger(shop, "AFTER INSERT ON event", "DELETE FROM customer WHERE id = NEW.id")
    await assert_refused(shop, "INSERT INTO event VALUES (1)", "52 rows (1 directly, 51 through")
    assert "\n4 rows affected" in await call_execute(shop, "INSERT INTO event VALUES (2)")


async def test_row_updated_by_own_trigger_is_counted_once(shop):
    if shop.engine == "sqlite":
        create_trigger(shop, "AFTER UPDATE ON customer", "UPDATE customer SET visits = 1 WHERE id = NEW.id")
    else:
        create_trigger(
            shop, "BEFORE UPDATE ON customer", shop.select_for_engine(mysql="SET ", default="") + "NEW.visits = 1"
        )
    assert await call_execute(shop, "UPDATE customer SET name = 'y' WHERE id = 1") == "Committed.\n1 row affected"


async def test_subquery_rows_are_not_counted_as_trigger_rows(shop):
    create_trigger(shop, "AFTER UPDATE ON customer", "INSERT INTO event VALUES (NEW.id)")
    subquery = "SELECT max(customer_id) AS top FROM orders GROUP BY id % 30"
    reply = await call_execute(shop, f"UPDATE customer SET visits = 1 WHERE id IN (SELECT top FROM ({subquery}) AS g)")
    assert reply == "Committed.\n4 rows affected\nnote: 2 directly, 2 through cascades, triggers or functions"


async def test_direct_and_indirect_counts_cover_whole_batch(shop):
    sql = "DELETE FROM customer WHERE id = 2; DELETE FROM customer WHERE id = 1"
    await assert_refused(shop, sql, "54 rows (2 directly, 52 through")


async def test_subquery_that_selects_outer_column_is_refused(shop):
    shop.run("CREATE TABLE refund (order_id int)", "INSERT INTO refund VALUES (1)")
    sql = "DELETE FROM orders WHERE id IN (SELECT {} FROM refund)"
    await assert_refused(shop, sql.format("id"), "id is not a column of refund", max_affected_rows=100)
    assert await call_execute(shop, sql.format("order_id")) == "Committed.\n1 row affected"


@pytest.mark.engines("postgres")
async def test_outer_column_is_refused_in_array_values_and_function_subqueries(shop):
    shop.run("CREATE TABLE refund (order_id int)", "INSERT INTO refund VALUES (1)")
    statements = {
        "order_id": "DELETE FROM orders WHERE id = ANY (ARRAY(SELECT {} FROM refund))",
        "x": "DELETE FROM orders WHERE id IN (SELECT {} FROM (VALUES (2)) v (x))",
        "g": "DELETE FROM orders WHERE id IN (SELECT {} FROM generate_series(3, 3) g)",
    }
    for sql in statements.values():
        await assert_refused(shop, sql.format("id"), "id is not a column of", max_affected_rows=100)
    for inner_column, sql in statements.items():
        assert await call_execute(shop, sql.format(inner_column)) == "Committed.\n1 row affected"


@pytest.mark.engines("sqlite", "postgres")
@pytest.mark.parametrize("definition", ["TABLE Refund (order_id int)", "VIEW refund AS SELECT 1 AS order_id"])
async def test_outer_column_check_sees_table_created_in_same_call(shop, definition):
    sql = f"CREATE {definition}; DELETE FROM orders WHERE id IN (SELECT id FROM refund)"
    await assert_refused(shop, sql, "id is not a column of refund", max_affected_rows=100)
    sql = """CREATE TABLE refund (order_id int); ALTER TABLE refund ADD COLUMN id int;
        INSERT INTO refund VALUES (1, 1); DELETE FROM orders WHERE id IN (SELECT id FROM refund)"""
    assert (await call_execute(shop, sql)).endswith("statement 4: 1 row affected")


@pytest.mark.engines("mysql", "mariadb")
async def test_insert_select_with_repeated_column_is_counted_on_myisam(shop):
    shop.run("CREATE TABLE archive (a int, b int, c int, d int) ENGINE = MyISAM")
    assert (
        await call_execute(shop, "INSERT INTO archive SELECT id, id, 0, 0 FROM customer")
        == "Committed.\n3 rows affected"
    )
    await assert_refused(shop, "INSERT INTO archive SELECT id, id, NULL, NULL FROM orders", "up to 52 rows")


@pytest.mark.engines("postgres")
async def test_drop_is_refused_when_event_trigger_truncates(shop):
    assert await call_execute(shop, "CREATE SCHEMA old; CREATE TABLE old.t (id int)") == "Committed."
    assert (await call_execute(shop, "DROP SCHEMA old CASCADE")).startswith("Committed.")
    shop.run(
        "CREATE FUNCTION on_drop() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN TRUNCATE orders; END$$",
        "CREATE EVENT TRIGGER on_drop ON sql_drop EXECUTE FUNCTION on_drop()",
    )
    await assert_refused(shop, "DROP TABLE event", "truncates, rewrites or drops orders")


async def test_dry_run_reports_rows_discarded_by_schema_change(shop):
    shop.run("UPDATE customer SET visits = NULL WHERE id = 1")
    expected = {
        "DROP TABLE IF EXISTS orders": "note: orders would lose 52 rows",
        "ALTER TABLE customer DROP COLUMN visits": "note: customer.visits would lose its value in 2 rows",
    }
    if shop.engine != "sqlite":
        expected["TRUNCATE orders"] = "note: orders would lose 52 rows"
    assert {sql: (await call_execute(shop, sql, dry_run=True)).splitlines()[-1] for sql in expected} == expected
    assert shop.fetch_rows("SELECT count(*), count(visits) FROM orders, customer") == [(156, 104)]


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_rows_changed_by_function_are_counted_in_any_statement(shop):
    create_function(shop, "DELETE FROM customer WHERE id = 1")
    shop.run("CREATE VIEW purging AS SELECT purge_rows() AS n")
    await assert_refused(shop, "INSERT INTO event VALUES (1); SELECT purge_rows()", "52 rows")
    await assert_refused(shop, "INSERT INTO event SELECT n FROM purging", "52 rows")
    expected_reason = shop.select_for_engine(mysql="function", default="51 rows")
    await assert_refused(shop, "CREATE TABLE copied AS SELECT * FROM purging", expected_reason)


@pytest.mark.engines("postgres", "mariadb")
async def test_dry_run_that_may_call_setval_is_refused(shop):
    shop.run("CREATE SEQUENCE ticket")
    body = shop.select_for_engine(postgres="PERFORM setval('ticket', 900)", mysql="DO setval(ticket, 900)")
    create_trigger(shop, "AFTER DELETE ON customer", body)
    await assert_refused(shop, "DELETE FROM customer WHERE id = 3", "setval()", dry_run=True)
    assert "1 row affected" in await call_execute(shop, "INSERT INTO event VALUES (1)", dry_run=True)
    assert shop.fetch_rows(
        shop.select_for_engine(postgres="SELECT nextval('ticket')", mysql="SELECT nextval(ticket)")
    ) == [(1,)]


@pytest.mark.engines("sqlite", "postgres")
async def test_dry_run_checks_deferred_foreign_keys(shop):
    shop.run("CREATE TABLE note (customer_id int REFERENCES customer (id) DEFERRABLE INITIALLY DEFERRED)")
    shop.run(shop.select_for_engine(sqlite="INSERT INTO note VALUES (77), (3)", postgres="INSERT INTO note VALUES (3)"))
    for sql in ("INSERT INTO note VALUES (99)", "DELETE FROM customer WHERE id = 3"):
        assert "foreign key" in (await call_execute(shop, sql, dry_run=True)).lower()
    sql = "INSERT INTO note VALUES (99); INSERT INTO customer (id) VALUES (99)"
    assert (await call_execute(shop, sql, dry_run=True)).startswith("Dry run")


@pytest.mark.engines("sqlite")
async def test_rows_replaced_by_conflict_clause_are_counted(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE ON CONFLICT REPLACE) WITHOUT ROWID")
    db.run(f"INSERT INTO t SELECT n, n FROM {db.build_series_sql(20)}")
    assert "12 rows" in await call_execute(db, "INSERT INTO t SELECT id + 100, code FROM t WHERE id <= 6")
    assert "\n2 rows affected" in await call_execute(db, "UPDATE t SET code = 2 WHERE id = 1")


@pytest.mark.engines("sqlite")
async def test_full_text_writes_are_counted_and_shadow_tables_are_protected(shop):
    shop.run(
        "CREATE VIRTUAL TABLE search USING fts5(customer_id, content=orders, content_rowid=id)",
        "INSERT INTO search (search) VALUES ('rebuild')",
        "CREATE VIRTUAL TABLE bare USING fts5(body, content='', columnsize=0)",
    )
    create_trigger(shop, "AFTER INSERT ON orders", "INSERT INTO search (rowid, customer_id) VALUES (NEW.id, 2)")
    assert "\n2 rows affected" in await call_execute(shop, "INSERT INTO orders VALUES (53, 2)")
    await assert_refused(shop, "INSERT INTO search (search) VALUES ('delete-all')", "delete-all")
    await assert_refused(shop, "INSERT INTO bare (bare) SELECT 'delete' || '-all'", "delete-all")
    await assert_refused(shop, "INSERT INTO search (search) VALUES ('rebuild')", "53 rows")
    for sql in ("DELETE FROM search_data WHERE id = 10", "DROP TABLE search_idx"):
        await assert_refused(shop, sql, "is internal")
    assert (await call_execute(shop, "INSERT INTO search (search) VALUES ('optimize')")).startswith("Committed")
    assert shop.fetch_rows("SELECT count(*) FROM search('1')") == [(50,)]
    assert await call_execute(shop, "DROP TABLE bare") == "Committed."


@pytest.mark.engines("postgres")
async def test_deferred_trigger_rows_are_counted(shop):
    shop.run(
        """CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN DELETE FROM orders WHERE customer_id = NEW.id; RETURN NULL; END'""",
        "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON event INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()",
    )
    await assert_refused(shop, "INSERT INTO event VALUES (1)", "51 rows")
    assert "\n3 rows affected" in await call_execute(shop, "INSERT INTO event VALUES (2)")


@pytest.mark.engines("postgres")
async def test_indirect_truncate_or_drop_is_refused(shop):
    create_function(shop, "TRUNCATE orders")
    await assert_refused(shop, "INSERT INTO event VALUES (1); SELECT purge_rows()", "drops orders")
    await assert_refused(shop, "ALTER TABLE orders ALTER id TYPE bigint; SELECT purge_rows()", "drops orders")
    await assert_refused(shop, "CREATE TABLE copied AS SELECT purge_rows()", "drops orders")
    create_trigger(shop, "AFTER INSERT ON event", "ALTER TABLE customer DROP COLUMN visits")
    await assert_refused(shop, "INSERT INTO event VALUES (1)", "drops customer or a column")
    await assert_refused(shop, "TRUNCATE customer CASCADE", "52 rows")
    assert await call_execute(shop, 'TRUNCATE TABLE public."customer", ONLY orders CASCADE') == "Committed."


@pytest.mark.engines("postgres")
async def test_rule_rows_are_counted_and_partition_moves_count_once(shop):
    shop.run(
        "CREATE RULE purge AS ON INSERT TO event DO INSTEAD DELETE FROM orders WHERE customer_id = NEW.id",
        "CREATE TABLE reading (n int) PARTITION BY RANGE (n)",
        "CREATE TABLE low PARTITION OF reading FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE high PARTITION OF reading DEFAULT",
        "INSERT INTO reading VALUES (1), (8), (9)",
    )
    await assert_refused(shop, "INSERT INTO event VALUES (1)", "50 rows")
    assert await call_execute(shop, "UPDATE reading SET n = n + 5 WHERE n > 0") == "Committed.\n3 rows affected"
    assert await call_execute(shop, "ALTER TABLE reading ADD COLUMN r float DEFAULT random()") == "Committed."


@pytest.mark.engines("postgres")
async def test_write_through_foreign_table_or_dblink_is_refused(shop):
    shop.run(
        "CREATE FOREIGN DATA WRAPPER wrapper; CREATE SERVER remote FOREIGN DATA WRAPPER wrapper",
        "CREATE FOREIGN TABLE far (id int) SERVER remote",
    )
    await assert_refused(shop, "DELETE FROM far WHERE id = 1", "far, a foreign table")
    create_function(shop, "PERFORM dblink_exec('connection', 'DELETE FROM orders')")
    create_trigger(shop, "AFTER DELETE ON orders", "PERFORM purge_rows()")
    await assert_refused(shop, "DELETE FROM customer WHERE id = 2", "dblink_exec()")


@pytest.mark.engines("postgres")
async def test_cascade_with_track_counts_off_is_counted_or_refused(shop, create_account):
    url = create_account("ALL ON ALL TABLES IN SCHEMA public")
    shop.run(f"ALTER DATABASE {shop.name} SET track_counts = off")
    await assert_refused(shop, "DELETE FROM customer WHERE id = 1", "51 rows")
    await assert_refused(shop, "DELETE FROM customer WHERE id = 1", "track_counts is off", url)
    assert await call_execute(url, "INSERT INTO orders VALUES (53, 2)") == "Committed.\n1 row affected"


@pytest.mark.engines("postgres")
async def test_concurrent_index_statement_must_be_sent_alone(shop):
    shop.run("CREATE SCHEMA app; CREATE TABLE app.item AS SELECT 1 AS n FROM generate_series(1, 2)")
    sql = "CREATE INDEX CONCURRENTLY item_n ON item (n)"
    async with serve(f"{shop.url}?options=-csearch_path%3Dapp", allow_ddl=True, pool_size=1) as agent:
        assert "Send it alone" in await agent.call_for_error("execute", sql=sql, dry_run=True)
        assert "Send it alone" in await agent.call_for_error("execute", sql=f"{sql}; SELECT 1")
        assert await agent.call("execute", sql=sql) == "Committed."
        assert shop.fetch_rows("SELECT indisvalid FROM pg_index WHERE indexrelid = 'app.item_n'::regclass") == [(True,)]
        assert await agent.call("execute", sql="DROP INDEX CONCURRENTLY item_n") == "Committed."
        assert "invalid index" in await agent.call_for_error("execute", sql=sql.replace("INDEX", "UNIQUE INDEX"))
        assert await agent.query_value("SELECT count(*) FROM item") == "2"


@pytest.mark.engines("mysql", "mariadb")
async def test_cascade_into_another_database_is_counted_or_refused(shop, create_account):
    url = create_account("ALL ON {db}.*")
    with open_temporary_database(shop.engine) as other:
        other.run(
            f"CREATE TABLE note (id int, FOREIGN KEY (id) REFERENCES {shop.name}.customer (id) ON DELETE CASCADE)",
            f"INSERT INTO note SELECT 3 FROM {other.build_series_sql(20)}",
        )
        await assert_refused(shop, "DELETE FROM customer WHERE id = 3", "21 rows")
        await assert_refused(shop, "DELETE FROM customer WHERE id = 3", "this account cannot see", url)
        assert other.fetch_rows("SELECT count(*) FROM note") == [(20,)]


@pytest.mark.engines("mysql", "mariadb")
async def test_rows_are_counted_when_account_cannot_read_trigger_or_view(shop, create_account):
    url = create_account("SELECT, INSERT, UPDATE, DELETE ON {db}.*")
    create_trigger(shop, "AFTER INSERT ON event", "DELETE FROM customer WHERE id = NEW.id")
    shop.run("CREATE VIEW client AS SELECT * FROM customer")
    await assert_refused(shop, "INSERT INTO event VALUES (1)", "52 rows", url)
    await assert_refused(shop, "DELETE FROM client WHERE id = 1", "51 rows", url)
    # The limit is high because MySQL's upper bound includes rows that other sessions change.
    assert "\n4 rows affected" in await call_execute(url, "INSERT INTO event VALUES (2)", max_affected_rows=100_000)
    assert shop.fetch_rows("SELECT * FROM event") == [(2,)]


@pytest.mark.engines("mysql", "mariadb")
async def test_cascade_into_inaccessible_table_is_refused_or_noted(shop, create_account):
    url = create_account("ALL ON {db}.customer")
    await assert_refused(shop, "DELETE FROM customer WHERE id = 1", "this account cannot see", url)
    reply = await call_execute(url, "UPDATE customer SET visits = 1 WHERE id = 1", max_affected_rows=100_000)
    assert "1 row" in reply
    reply = await call_execute(url, "DELETE FROM customer WHERE id = 2", max_affected_rows=100_000)
    assert "leaves out any cascade into a table that this account cannot see" in reply


@pytest.mark.engines("mysql", "mariadb")
async def test_invisible_cascade_is_checked_against_lower_limit_of_role(shop, create_account):
    engine = create_engine(
        create_account("ALL ON {db}.customer"), Settings(allow_writes=True, max_affected_rows=100_000)
    )
    role_database = Database("shop", SharedEngine(engine), Settings(allow_writes=True, max_affected_rows=5))
    try:
        with pytest.raises(PolicyError, match="cascades that cannot be counted"):
            await WriteRequest(role_database, "DELETE FROM customer WHERE id = 1", dry_run=False).execute_statements()
    finally:
        await engine.close()
    assert shop.fetch_rows("SELECT count(*) FROM orders") == [(52,)]


@pytest.mark.engines("mysql")
async def test_rows_changed_by_another_session_do_not_cause_refusal(shop, create_account):
    url = create_account("SELECT, DELETE ON {db}.*")
    shop.run(f"INSERT INTO event SELECT n FROM {shop.build_series_sql(900)}")
    # The trigger holds the first attempt open while the other session updates.
    create_trigger(shop, "BEFORE DELETE ON orders", "DO GET_LOCK(DATABASE(), 10)")
    sql = "DELETE FROM orders WHERE id = 52"
    with closing(shop.connect(autocommit=True)) as other:
        other.cursor().execute("DO GET_LOCK(DATABASE(), 10)")
        call = asyncio.create_task(call_execute(url, sql, max_affected_rows=800))
        lock_wait_sql = "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND state = 'User lock'"
        while not call.done() and not shop.fetch_rows(lock_wait_sql):
            await asyncio.sleep(0.05)
        other.cursor().execute("UPDATE event SET id = -id")
    assert (await call).startswith("Committed.\n1 row affected")
    assert shop.fetch_rows("SELECT count(*) FROM orders") == [(51,)]


@pytest.mark.engines("mysql", "mariadb")
async def test_unreadable_routine_that_may_write_myisam_table_is_refused(shop, create_account):
    url = create_account("SELECT, INSERT, UPDATE, DELETE, EXECUTE ON {db}.*")
    shop.run(
        "CREATE TABLE archive ENGINE = MyISAM AS SELECT id FROM orders",
        "CREATE TABLE review (customer_id int, FOREIGN KEY (customer_id) REFERENCES customer (id))",
        "CREATE VIEW archived AS SELECT * FROM archive",
        "CREATE VIEW buyer AS SELECT name FROM customer JOIN orders ON customer_id = customer.id",
        "CREATE TRIGGER clearing AFTER UPDATE ON archive FOR EACH ROW DELETE FROM orders",
        "CREATE TRIGGER resetting BEFORE UPDATE ON customer FOR EACH ROW SET NEW.visits = 0",
        "CREATE FUNCTION get_seven() RETURNS int DETERMINISTIC RETURN 7",
    )
    create_trigger(shop, "AFTER INSERT ON event", "DELETE FROM archive")
    create_function(shop, "DELETE FROM archive")
    for sql in [
        "INSERT INTO event VALUES (1)",
        "DELETE FROM archived WHERE id > 0",
        "UPDATE customer SET visits = purge_rows() WHERE id = 1",
        "UPDATE archive SET id = 0 WHERE id = 1",
    ]:
        await assert_refused(shop, sql, "cannot read. It may change archive", url)
        assert shop.fetch_rows("SELECT count(*) FROM archive") == [(52,)]
    for sql, row_count in {
        "UPDATE customer SET name = get_seven() WHERE id = 1": 1,
        "INSERT INTO orders SELECT 100 + count(*), 3 FROM buyer": 1,
        "DELETE o FROM orders o JOIN customer c ON c.id = o.customer_id WHERE c.id = 3": 1,
        "DELETE FROM customer WHERE id = 2": 3,
        "DELETE FROM archive WHERE id <= 2": 2,
    }.items():
        assert f"Committed.\n{row_count} row" in await call_execute(url, sql, max_affected_rows=100_000), sql


@pytest.mark.engines("mysql", "mariadb")
async def test_dry_run_is_refused_when_trigger_may_exhaust_auto_increment(shop):
    shop.run("CREATE TABLE history (id int AUTO_INCREMENT PRIMARY KEY, note int)")
    create_trigger(shop, "AFTER INSERT ON event", "INSERT INTO history VALUES (NEW.id, 1)")
    shop.run(
        """CREATE TRIGGER archiving AFTER DELETE ON orders FOR EACH ROW
            INSERT INTO history VALUES (OLD.id, 1), (NULL, 2)"""
    )
    await assert_refused(shop, "INSERT INTO event VALUES (2147483647)", "counter of history", dry_run=True)
    assert "\n3 rows affected" in await call_execute(shop, "DELETE FROM orders WHERE id = 52", dry_run=True)


@pytest.mark.engines("postgres")
async def test_function_that_disables_track_counts_is_refused(shop):
    create_function(shop, "DELETE FROM orders")
    shop.run("ALTER FUNCTION purge_rows() SET track_counts = off")
    await assert_refused(shop, "INSERT INTO event VALUES (purge_rows())", "may turn track_counts off")


@pytest.mark.engines("sqlite")
async def test_rows_are_counted_when_column_shadows_rowid(shop):
    shop.run("CREATE TABLE copy AS SELECT id, 7 AS _ROWID_ FROM orders")
    create_trigger(shop, "AFTER INSERT ON event", "DELETE FROM copy")
    await assert_refused(shop, "INSERT INTO event VALUES (1)", "53 rows")


@pytest.mark.engines("postgres")
async def test_schema_change_times_out_waiting_for_lock(shop):
    with closing(shop.connect()) as application:
        application.cursor().execute("SELECT * FROM orders")
        reply = await call_execute(shop, "TRUNCATE customer CASCADE", timeout=20, max_affected_rows=100)
        assert "Another session holds a lock" in reply and reply.endswith("Nothing was changed.")


@pytest.mark.engines("mysql", "mariadb")
async def test_non_deterministic_delete_is_counted_or_refused(shop):
    await assert_refused(shop, "DELETE FROM customer WHERE id = 1 AND rand() < 2", "51 rows")
    await assert_refused(shop, "DELETE FROM customer WHERE true LIMIT 1", "51 rows")
    shop.run("ALTER TABLE event ENGINE = MyISAM")
    await assert_refused(shop, "DELETE FROM event WHERE rand() < 0.5", "non-deterministic")


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_cascade_is_counted_through_views_that_rename_columns(shop):
    shop.run("CREATE VIEW client AS SELECT id AS n, visits FROM customer")
    shop.run("CREATE VIEW buyer AS SELECT n AS buyer_number, visits AS id FROM client")
    await assert_refused(shop, "UPDATE buyer SET buyer_number = 9 WHERE buyer_number = 1", "51 rows")
    assert await call_execute(shop, "UPDATE buyer SET id = 9 WHERE buyer_number = 1") == "Committed.\n1 row affected"


@pytest.mark.engines("mysql", "mariadb")
async def test_oversized_child_table_uses_upper_bound_of_row_count(shop, monkeypatch):
    monkeypatch.setattr("dbmcp.engines.mysql.writes.cascades.MAX_EXTRA_ROWS", -99_990)
    reply = await call_execute(shop, "REPLACE INTO customer VALUES (2, 'b', 1)", max_affected_rows=100_000)
    assert int(re.fullmatch(r"Committed.\n1 row affected\nnote: .* up to (\d+) more rows", reply)[1]) >= 2
    monkeypatch.setattr("dbmcp.engines.mysql.writes.cascades.MAX_EXTRA_ROWS", 0)
    await assert_refused(shop, "DELETE FROM customer WHERE id = 1", "including those of orders")
    await assert_refused(shop, "REPLACE INTO customer VALUES (1, 'z', 1)", "the server's counters")


@pytest.mark.engines("mysql", "mariadb")
async def test_trigger_write_to_myisam_table_is_counted_first_or_refused(shop):
    shop.run("ALTER TABLE event ENGINE = MyISAM")
    create_trigger(shop, "AFTER DELETE ON orders", "INSERT INTO event VALUES (OLD.id)")
    shop.run("CREATE TRIGGER clearing AFTER INSERT ON customer FOR EACH ROW DELETE FROM event")
    await assert_refused(shop, "DELETE FROM orders WHERE id <= 6", "up to 12 rows")
    await assert_refused(shop, "INSERT INTO customer (id) VALUES (4)", "cannot be counted first")
    assert "\n4 rows affected" in await call_execute(shop, "DELETE FROM orders WHERE id > 50")


@pytest.mark.engines("mysql", "mariadb")
async def test_cascade_is_counted_for_every_key_type(db):
    values = {
        "binary(2)": "X'ff27'",
        "varchar(9) CHARSET latin1": r"'é\\\''",
        "decimal(30, 5)": "1234567890123456789012.12345",
        "date": "'2024-02-29'",
        "bit(9)": "300",
        "float": "0.1",
    }
    columns = ", ".join(f"k{index} {key_type}" for index, key_type in enumerate(values))
    key = ", ".join(f"k{index}" for index in range(len(values)))
    row = ", ".join(values.values())
    db.run(
        f"CREATE TABLE parent ({columns}, PRIMARY KEY ({key})); INSERT INTO parent VALUES ({row})",
        f"CREATE TABLE child ({columns}, FOREIGN KEY ({key}) REFERENCES parent ({key}) ON DELETE CASCADE)",
        f"INSERT INTO child VALUES ({row}), ({row})",
    )
    assert "\n3 rows affected" in await call_execute(db, "DELETE FROM parent WHERE k4 = 300")


@pytest.mark.engines("mysql", "mariadb")
async def test_dry_run_that_may_exhaust_auto_increment_is_refused(db):
    db.run("CREATE TABLE t (name text, id int AUTO_INCREMENT PRIMARY KEY); INSERT INTO t (name) VALUES ('a')")
    db.run("CREATE VIEW v AS SELECT id AS number, name FROM t")
    refused_statements = [
        "INSERT INTO t (id) VALUES (5), (2147483647)",
        "INSERT INTO t VALUES ('b', pow(2, 31) - 1)",
        "INSERT INTO t SET id = '2147483647'",
        "REPLACE INTO t SELECT name, id + 2147483646 FROM t",
        "INSERT INTO t (id) VALUES (1) ON DUPLICATE KEY UPDATE id = 2147483647",
        "UPDATE t SET id = id + 2147483646 WHERE id = 1",
        "INSERT INTO v VALUES (2147483647, 'b')",
    ]
    allowed_statements = ["INSERT INTO t VALUES ('b', NULL), ('c', 7)", "INSERT INTO t SELECT name, id + 1 FROM t"]
    async with serve(db, allow_writes=True) as agent:
        for sql in refused_statements:
            assert "AUTO_INCREMENT" in await agent.call_for_error("execute", sql=sql, dry_run=True), sql
        for sql in allowed_statements:
            await agent.call("execute", sql=sql, dry_run=True)
    db.run("INSERT INTO t (name) VALUES ('d')")
    assert db.fetch_rows("SELECT max(id) < 20 FROM t") == [(1,)]


@pytest.mark.engines("mariadb")
async def test_alter_ignore_is_refused(shop):
    await assert_refused(shop, "ALTER IGNORE TABLE orders ADD UNIQUE (customer_id)", "ALTER IGNORE")


@pytest.mark.engines("sqlite")
async def test_refusal_does_not_name_hidden_table(shop):
    shop.run(
        "CREATE TABLE secret (id int REFERENCES event (id) ON DELETE CASCADE); CREATE UNIQUE INDEX i ON event (id)"
    )
    shop.run("INSERT INTO event VALUES (1); INSERT INTO secret VALUES (1)")
    await assert_refused(shop, "DROP TABLE event", "rows of secret")
    reply = await call_execute(shop, "DROP TABLE event", hide=["secret"])
    assert reply.startswith("Refused:") and "secret" not in reply
