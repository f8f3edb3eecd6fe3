"""Join keys that stored values confirm, reject or suggest."""

from contextlib import asynccontextmanager

import pytest

from dbmcp.analysis import join_keys
from dbmcp.analysis.join_keys import checker, containment, get_cached_join_keys, infer_join_keys
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.errors import CallTimeoutError
from dbmcp.service.service import Service

needs_rows = pytest.mark.requires("cheap_reads")


@pytest.fixture(autouse=True)
def long_check_timeout(monkeypatch):
    monkeypatch.setattr(join_keys, "CHECK_TIMEOUT_SECONDS", 30)


@asynccontextmanager
async def open_database(db, **settings):
    async with Service(Config.for_single_database(db.url, Settings(**settings))) as service:
        yield next(iter(service.databases.values()))


def format_key(key):
    """Return `posts.user_id users.id`, followed by any condition, and by `?` if values did not confirm it."""
    text = f"{key.table.name}.{','.join(key.columns)} {key.target.name}.{','.join(key.target_columns)}"
    if key.condition:
        text += f" {key.condition.column}={key.condition.value}"
    return text if key.is_confirmed else f"{text}?"


async def check_keys(database):
    catalog = await database.get_catalog()
    return sorted(map(format_key, (await infer_join_keys(database, list(catalog.tables.values()))).keys))


async def infer_keys(db, **settings):
    async with open_database(db, **settings) as database:
        return await check_keys(database)


def create_table(db, definition, rows):
    db.run(f"CREATE TABLE {definition}")
    db.insert(definition.split()[0], rows)


def create_users_and_posts(db, user_ids, user_count=1000):
    create_table(db, "users (id int PRIMARY KEY)", [(n,) for n in range(1, user_count + 1)])
    create_table(db, "posts (id int PRIMARY KEY, user_id int)", enumerate(user_ids))


def create_airlines_and_flights(db):
    create_table(db, "airlines (carrier varchar(2), name text)", [("UA", "United"), ("AA", "American"), ("DL", "D")])
    create_table(db, "flights (id int, carrier varchar(2))", enumerate(["UA", "AA", "DL"] * 20))


async def test_names_suggest_key_on_every_engine(db):
    db.run("CREATE TABLE users (id int)", "CREATE TABLE posts (id int, user_id int)")
    assert await infer_keys(db) == ["posts.user_id users.id?"]


@needs_rows
@pytest.mark.parametrize(
    ("user_ids", "expected"),
    [
        ([1, 500, 777], ["posts.user_id users.id"]),
        ([0, -1, None, 450], ["posts.user_id users.id"]),
        ([1, 2, 5001, 5002], ["posts.user_id users.id?"]),
        ([None, None], ["posts.user_id users.id?"]),
        ([5001, 5002, 5003], []),
    ],
)
async def test_containment_confirms_or_rejects_name(db, user_ids, expected):
    create_users_and_posts(db, user_ids)
    assert await infer_keys(db) == expected


@needs_rows
async def test_orphans_in_oldest_rows_do_not_reject_key(db, monkeypatch):
    monkeypatch.setattr(containment, "MAX_SCANNED_ROWS", 10)
    create_users_and_posts(db, [*range(5001, 5011), *range(401, 451)])
    assert await infer_keys(db) == ["posts.user_id users.id?"]


@needs_rows
async def test_target_without_declared_key(db):
    create_airlines_and_flights(db)
    assert await infer_keys(db) == ["flights.carrier airlines.carrier"]


@needs_rows
async def test_shared_column_that_is_unique_nowhere_is_no_key(db):
    create_table(db, "sales (region varchar(9))", [("north",), ("south",), ("west",)] * 5)
    create_table(db, "costs (region varchar(9))", [("north",), ("south",), ("west",)] * 2)
    assert await infer_keys(db) == []


@needs_rows
async def test_text_values_suggest_key_without_matching_name(db):
    create_table(db, "airports (faa varchar(5))", [(f"A{n:03}",) for n in range(900)])
    rows = [(n, f"A{400 + n % 3}", f"B{n % 7:03}") for n in range(50)]
    create_table(db, "flights (id int, origin varchar(5), gate varchar(5))", rows)
    assert await infer_keys(db) == ["flights.origin airports.faa"]


@needs_rows
async def test_small_integers_do_not_confirm_weak_name(db):
    create_table(db, "department (id int PRIMARY KEY)", [(n,) for n in range(1, 41)])
    create_table(db, "desks (id int PRIMARY KEY, dept_id int)", [(n, n) for n in range(1, 39)])
    create_table(db, "parcels (id int PRIMARY KEY, dept_id int, floor_id int)", [(n, n % 3, n) for n in range(30)])
    assert await infer_keys(db) == ["desks.dept_id department.id"]


@needs_rows
async def test_junction_table_may_end_in_abbreviated_name(db):
    create_table(db, "department (id int PRIMARY KEY)", [(1,), (2,)])
    create_table(db, "site_dept (id int PRIMARY KEY, dept_id int)", [(11, 1), (12, 2), (13, 2)])
    assert await infer_keys(db) == ["site_dept.dept_id department.id"]


@pytest.mark.engines("postgres")
async def test_materialized_view_does_not_confirm_key_of_its_source(db):
    create_table(db, "sales (region varchar(9))", [("north",), ("south",), ("west",)] * 5)
    db.run("CREATE MATERIALIZED VIEW regions AS SELECT DISTINCT region FROM sales")
    assert await infer_keys(db) == []


@needs_rows
async def test_bare_table_name_must_fill_sequence(db):
    create_users_and_posts(db, [1, 2], user_count=2)
    create_table(db, "positions (id int PRIMARY KEY)", [(n,) for n in range(1, 41)])
    create_table(db, "racks (id int PRIMARY KEY)", [(n,) for n in range(1, 31)])
    rows = [(n, 1, 1, n, n) for n in range(1, 31)]
    create_table(db, "boxes (id int, user_id int, post_id int, position int, rack int)", rows)
    assert [key for key in await infer_keys(db) if "_id" not in key] == ["boxes.rack racks.id"]


@needs_rows
async def test_values_confirm_role_prefix_and_prefixed_table(db):
    create_table(db, "addresses (id int PRIMARY KEY)", [(n,) for n in range(1, 41)])
    create_table(db, "auth_user (id int PRIMARY KEY)", [(1,), (2,), (3,)])
    create_table(db, "orders (id int PRIMARY KEY, billing_address_id int, user_id int)", [(1, 2, 1), (2, 3, 3)])
    assert await infer_keys(db) == ["orders.billing_address_id addresses.id", "orders.user_id auth_user.id"]


@needs_rows
async def test_owner_with_shortened_name_precedes_named_table(db):
    for name in ("app_config", "app_configuration"):
        create_table(db, f"{name} (id int PRIMARY KEY)", [(1,), (2,)])
    create_table(db, "app_config_items (id int PRIMARY KEY, configuration int)", [(1, 1), (2, 2)])
    assert await infer_keys(db) == ["app_config_items.configuration app_config.id"]


@needs_rows
async def test_copy_of_unique_column_is_no_key(db):
    rows = [(n, f"user{n}", f"user{n}", f"user{n // 3}") for n in range(12)]
    create_table(db, "logins (id int PRIMARY KEY, login varchar(9), label varchar(9), mentor varchar(9))", rows)
    assert await infer_keys(db) == ["logins.mentor logins.login"]


@needs_rows
async def test_empty_target_rejects_key(db):
    db.run("CREATE TABLE users (id int PRIMARY KEY)")
    create_table(db, "posts (id int PRIMARY KEY, user_id int)", [(1, 1), (2, 2)])
    assert await infer_keys(db) == []


@needs_rows
async def test_key_statuses_are_discarded_when_table_is_emptied(db):
    create_airlines_and_flights(db)
    async with open_database(db) as database:
        assert await check_keys(database) == ["flights.carrier airlines.carrier"]
        db.run("DELETE FROM flights")
        assert await check_keys(database) == []


@needs_rows
async def test_key_status_is_renewed_after_change_outside_sample(db, monkeypatch):
    create_users_and_posts(db, [500, 501])
    async with open_database(db) as database:
        assert await check_keys(database) == ["posts.user_id users.id"]
        db.run("DELETE FROM users WHERE id IN (500, 501)")
        assert await check_keys(database) == []
        db.run("UPDATE users SET id = id - 2 WHERE id = 502", "UPDATE users SET id = id - 2 WHERE id = 503")
        monkeypatch.setattr(checker, "MAX_RESULT_AGE_SECONDS", 0)
        assert await check_keys(database) == ["posts.user_id users.id"]


@needs_rows
@pytest.mark.parametrize("settings", [{"hide": ("users.id",)}, {"mask": ("users.id",)}])
async def test_restricted_target_is_not_replaced_by_similar_table(db, settings):
    for name in ("users", "chat_users", "employees"):
        create_table(db, f"{name} (id int PRIMARY KEY, age int)", [(1, 30), (2, 30)])
    create_table(db, "posts (id int PRIMARY KEY, user_id int, created_by int)", [(1, 1, 1), (2, 2, 2)])
    assert await infer_keys(db, **settings) == []


@needs_rows
async def test_polymorphic_pair_has_key_for_each_type(db):
    create_table(db, "posts (id int PRIMARY KEY)", [(1,), (2,)])
    create_table(db, "line_items (id int PRIMARY KEY)", [(n,) for n in range(100, 1000)])
    create_table(db, "videos (id int PRIMARY KEY)", [(1,)])
    rows = [(1, "Post", 2), (2, "App\\Models\\LineItem", 400), (3, "Video", 77), (4, "it's", 1)]
    create_table(db, "comments (id int PRIMARY KEY, subject_type varchar(30), subject_id int)", rows)
    assert await infer_keys(db) == [
        "comments.subject_id line_items.id subject_type=App\\Models\\LineItem",
        "comments.subject_id posts.id subject_type=Post",
    ]
    assert await infer_keys(db, mask=("comments.subject_type",)) == []


@needs_rows
async def test_composite_key(db):
    rows = [(n // 3, n % 3) for n in range(3, 900)]
    create_table(db, "slots (shelf int, slot int, PRIMARY KEY (shelf, slot))", rows)
    create_table(db, "boxes (id int PRIMARY KEY, slot int, shelf int)", [(1, 2, 100), (2, 1, 200)])
    assert await infer_keys(db) == ["boxes.shelf,slot slots.shelf,slot"]


@needs_rows
async def test_view_join_is_checked(db):
    create_table(db, "a (id int PRIMARY KEY, x int, y int)", [(1, 7, 99)])
    create_table(db, "b (id int PRIMARY KEY)", [(7,)])
    db.run("CREATE VIEW v AS SELECT a.id FROM a JOIN b ON a.x = b.id JOIN b other ON a.y = other.id")
    assert await infer_keys(db) == ["a.x b.id"]


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_frequent_statement_suggests_key_unless_hidden(db):
    if db.dialect == "postgres":
        db.enable_statement_statistics()
    else:
        # A full digest table records no new statement.
        db.run("TRUNCATE performance_schema.events_statements_summary_by_digest")
    create_table(db, "a (id int PRIMARY KEY, x int, y int)", [(1, 2, 3)])
    create_table(db, "b (id int PRIMARY KEY)", [(n,) for n in range(1, 50)])
    db.run(*["SELECT a.id FROM a JOIN b ON a.x = b.id WHERE a.id IN (1, 2, 3) AND b.id > 0 LIMIT 5"] * 3)
    db.run("SELECT a.id FROM a JOIN b ON a.y = b.id")
    assert await infer_keys(db) == ["a.x b.id"]
    assert await infer_keys(db, hide=("b",)) == []
    assert await infer_keys(db, hide=("a.x",)) == []


@needs_rows
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"hide": ("users",)}, []),
        ({"hide": ("posts.user_id",)}, []),
        ({"mask": ("posts.user_id",)}, []),
        ({"mask": ("posts.user_id", "users.id")}, ["posts.user_id users.id"]),
        ({"sample_values": False}, ["posts.user_id users.id?"]),
    ],
)
async def test_settings_restrict_inference(db, settings, expected):
    create_users_and_posts(db, [1, 2, 3], user_count=5)
    assert await infer_keys(db, **settings) == expected


@needs_rows
async def test_partly_searched_target_rejects_nothing(db, monkeypatch):
    monkeypatch.setattr(containment, "MAX_TARGET_ROWS", 10)
    create_table(db, "users (id int)", [(n,) for n in range(1, 1000)])
    create_table(db, "posts (id int, user_id int)", [(1, 450), (2, 451)])
    assert await infer_keys(db) == ["posts.user_id users.id?"]


@needs_rows
async def test_key_status_is_cached_until_rows_change(db, monkeypatch):
    create_users_and_posts(db, [5001, 5002])
    async with open_database(db) as database:
        assert await check_keys(database) == []
        keys = get_cached_join_keys(database, await database.get_catalog())
        with monkeypatch.context() as patch:
            patch.delattr(checker, "query_containments")
            assert await check_keys(database) == []
        assert get_cached_join_keys(database, await database.get_catalog()) is keys
        db.insert("users", [(5001,), (5002,)])
        assert await check_keys(database) == ["posts.user_id users.id"]


@needs_rows
async def test_timed_out_check_is_completed_later(db, monkeypatch):
    async def raise_timeout(*_):
        raise CallTimeoutError("timed out")

    create_users_and_posts(db, [5001, 5002])
    async with open_database(db) as database:
        with monkeypatch.context() as patch:
            patch.setattr(checker, "query_containments", raise_timeout)
            assert await check_keys(database) == ["posts.user_id users.id?"]
        assert await check_keys(database) == []


@pytest.mark.engines("mysql", "mariadb")
async def test_failing_check_does_not_affect_others(db):
    create_users_and_posts(db, [450])
    create_table(db, "shops (id varchar(9) CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci PRIMARY KEY)", [("a",)])
    create_table(db, "sales (shop_id varchar(9) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci)", [("b",)])
    assert await infer_keys(db) == ["posts.user_id users.id", "sales.shop_id shops.id?"]
