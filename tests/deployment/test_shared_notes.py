"""Notes that several databases or logins share name nothing that the caller lacks in any of them."""

import re
import sqlite3
from contextlib import closing

import pytest

from dbmcp.service.service import Service
from support.callers import CallerClient

SCRIPTS_BY_DATABASE = {
    "shop": """
        CREATE TABLE orders (id INTEGER PRIMARY KEY, kind TEXT, total INT, placed_on DATE);
        INSERT INTO orders VALUES (1, 'sale', 5, '2026-01-01'), (2, 'trial', 700, '2026-01-01');
        CREATE TABLE users (id INTEGER PRIMARY KEY, rating INT)""",
    "people": """
        CREATE TABLE salaries (id INTEGER PRIMARY KEY, base_pay INT);
        CREATE TABLE reviews (id INTEGER PRIMARY KEY, rating INT);
        CREATE TABLE trial (id INT)""",
}
NOTES = """Amounts are in euros, marker_general.

The people database is confidential, marker_database.

## orders
One for each checkout, marker_orders. Commissions go to salaries, marker_sentence.
- filter: `kind <> 'trial'`

## salaries
The highest is 90210, marker_salaries.

### Bands
There are four, marker_subsection.

## reviews
Yearly, marker_reviews.

### rating
From 1 to 5, marker_rating.

## trial adjusted revenue
- table: `orders`
- value: `sum(total)`

## wage bill
In thousands, marker_metric.
- table: `salaries`
- value: `sum(base_pay)`
"""
ALL_MARKERS = set(re.findall(r"marker_(\w+)", NOTES))
CONFIG = """
    notes = "notes.md"
    memory = "memory.md"
    databases.shop.url = "shop.db"
    roles.owner.token = "owner-token"
    [databases.people]
    url = "people.db"
    {people}
    [roles.analyst]
    token = "analyst-token"
    {analyst}
"""


@pytest.fixture
def create_service(tmp_path, load_config_text):
    (tmp_path / "notes.md").write_text(NOTES)
    for name, script in SCRIPTS_BY_DATABASE.items():
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.executescript(script)
    return lambda analyst="", people="": Service(load_config_text(CONFIG.format(analyst=analyst, people=people)))


async def read_markers(client):
    database_argument = {"database": "shop"} if client.service.has_multiple_databases else {}
    replies = [
        await client.call("schema", **database_argument, **arguments)
        for arguments in ({"search": "salaries bands rating wage"}, {}, {"tables": ["orders"]})
    ]
    return set(re.findall(r"marker_(\w+)", "".join(replies)))


async def test_role_gets_no_note_about_excluded_database(create_service):
    async with create_service('databases = ["shop"]') as service:
        analyst = CallerClient(service, "analyst")
        assert await read_markers(analyst) == {"general", "orders"}
        assert await read_markers(CallerClient(service, "owner")) == ALL_MARKERS
        assert await read_markers(analyst) == {"general", "orders"}
        assert "wage" not in await analyst.call_for_error("trend", metric="bill")


@pytest.mark.parametrize("role", ["analyst", None])
async def test_hide_of_one_database_applies_to_notes_served_with_another(create_service, role):
    async with create_service(people='hide = ["salaries", "reviews.rating"]') as service:
        assert await read_markers(CallerClient(service, role)) == {"general", "database", "orders", "reviews"}


@pytest.mark.parametrize("is_peer_readable", [True, False])
async def test_rules_and_metrics_of_own_tables_still_apply(create_service, tmp_path, is_peer_readable):
    if not is_peer_readable:
        (tmp_path / "people.db").write_text("not a database")
    async with create_service('databases = ["shop"]') as service:
        analyst = CallerClient(service, "analyst")
        assert "filter: kind <> 'trial'" in await analyst.call("query", sql="SELECT sum(total) FROM orders")
        reply = await analyst.call("trend", metric="trial adjusted revenue", start="2026-01-01", end="2026-01-01")
        assert "2026-01-01,5" in reply


async def test_text_is_withheld_until_excluded_database_can_be_read(create_service, tmp_path):
    (tmp_path / "people.db").rename(tmp_path / "moved.db")
    async with create_service('databases = ["shop"]') as service:
        analyst = CallerClient(service, "analyst")
        assert await read_markers(analyst) == set()
        assert "only the rules are served" in await analyst.call("schema")
        (tmp_path / "moved.db").rename(tmp_path / "people.db")
        assert await read_markers(analyst) == {"general", "orders"}


async def test_separate_notes_do_not_depend_on_excluded_database(create_service, tmp_path):
    (tmp_path / "people.db").unlink()
    async with create_service('databases = ["shop"]', 'notes = "other.md"\nmemory = "other_memory.md"') as service:
        assert await read_markers(CallerClient(service, "analyst")) == ALL_MARKERS


async def test_own_memory_entry_is_served_whole(create_service):
    async with create_service('databases = ["shop"]') as service:
        analyst = CallerClient(service, "analyst")
        await analyst.call("remember", about="orders", note="Good reviews raise them, marker_memory.")
        assert "memory" in await read_markers(analyst)


async def test_own_login_gets_no_note_about_table_that_it_cannot_read(
    postgres_db, login_prefix, load_config_text, tmp_path
):
    (tmp_path / "notes.md").write_text(NOTES)
    login = f"{login_prefix}analyst"
    postgres_db.run(
        *SCRIPTS_BY_DATABASE.values(), f"CREATE ROLE {login} LOGIN PASSWORD 'pw'; GRANT SELECT ON orders TO {login}"
    )
    config = load_config_text(
        f"""notes = "notes.md"
        databases.shop.url = "{postgres_db.url}"
        [roles.analyst]
        token = "analyst-token"
        urls.shop = "postgresql://{login}:pw@{postgres_db.url.rpartition("@")[2]}" """
    )
    async with Service(config) as service:
        assert await read_markers(CallerClient(service, "analyst")) == {"general", "database", "orders"}
