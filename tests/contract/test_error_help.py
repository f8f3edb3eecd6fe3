"""An error message suggests the correct name, quoting or syntax."""

from dataclasses import replace

import pytest

from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from support.client import serve
from support.markers import mark_ctes


def quote_identifier(db, name):
    return db.select_for_engine(mysql=f"`{name}`", mariadb=f"`{name}`", default=f'"{name}"')


@pytest.fixture(scope="module")
def shop(module_db):
    db = module_db
    timestamp = db.select_for_engine(postgres="timestamp", default="datetime")
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, first_name text, password_hash text)",
        "CREATE TABLE payments (id int PRIMARY KEY, user_id int, amount int,"
        " FOREIGN KEY (user_id) REFERENCES users (id))",
        f"CREATE TABLE {quote_identifier(db, 'order')}"
        f" ({quote_identifier(db, 'Unit Price')} int, {quote_identifier(db, 'group')} int)",
        f"CREATE TABLE {quote_identifier(db, 'Album')} ({quote_identifier(db, 'AlbumId')} int)",
        f"CREATE TABLE t (d {timestamp}, d2 {timestamp}, s varchar(20), n int, m int, x double precision)",
    )
    db.insert("t", [("2025-01-31 10:00:00", "2025-02-07 10:00:00", "2025-01-31", n, 2, n / 2) for n in (1, 2, 9)])
    return db


async def fetch_error_message(db, sql, **settings):
    async with serve(db, **settings) as agent:
        return await agent.call_for_error("query", sql=sql)


FROM_USERS_JOIN_PAYMENTS = "FROM users u JOIN payments p ON p.user_id = u.id"
EXPECTED_FOREIGN_KEY_SUGGESTIONS = {
    "SELECT first_name FROM payments p": ["JOIN users ON users.id = p.user_id"],
}
EXPECTED_SUGGESTIONS = {
    "SELECT * FROM payment": ["Nearest: payments", "payments has: id, user_id, amount"],
    "SELECT * FROM invoices": ["Tables: ", "users"],
    "WITH totals AS (SELECT 1) SELECT * FROM total": ["Nearest: totals"],
    "SELECT firstname FROM users": ["Nearest: first_name", "users has: id, first_name"],
    f"SELECT u.amount {FROM_USERS_JOIN_PAYMENTS}": ["Write p.amount."],
    f"SELECT users.first_name {FROM_USERS_JOIN_PAYMENTS}": ["Write u.first_name."],
    f"SELECT id {FROM_USERS_JOIN_PAYMENTS}": ["Write u.id or p.id."],
    "SELECT amount FROM (SELECT id, user_id AS buyer FROM payments) q": ["q has: id, buyer"],
    "SELECT id FROM users WHERE id IN (SELECT usr_id FROM payments)": ["Nearest: user_id"],
    "```sql\nSELECT 1\n```": ["without the ``` fence"],
}


@pytest.mark.parametrize(
    "sql",
    [*mark_ctes(EXPECTED_SUGGESTIONS), *mark_ctes(EXPECTED_FOREIGN_KEY_SUGGESTIONS, pytest.mark.requires("keys"))],
)
async def test_unknown_or_ambiguous_name_gets_suggestions(shop, sql):
    message = await fetch_error_message(shop, sql)
    assert all(expected in message for expected in (EXPECTED_SUGGESTIONS | EXPECTED_FOREIGN_KEY_SUGGESTIONS)[sql]), (
        message
    )


@pytest.mark.parametrize(
    ("sql", "name"),
    [
        ("SELECT * FROM order", "order"),
        ("SELECT Unit Price FROM {}", "Unit Price"),
        ("SELECT SUM(Unit Price) FROM {}", "Unit Price"),
        ("SELECT unit_price FROM {}", "Unit Price"),
        ("SELECT group FROM {}", "group"),
    ],
)
async def test_name_that_needs_quoting_is_suggested_quoted(shop, sql, name):
    message = await fetch_error_message(shop, sql.format(quote_identifier(shop, "order")))
    assert (
        quote_identifier(shop, shop.select_for_engine(trino=name.lower(), default=name)) in message.partition("\n")[2]
    ), message


@pytest.mark.engines("postgres")
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT * FROM Album", 'Write "Album".'),
        ('SELECT AlbumId FROM "Album"', 'write "AlbumId".'),
        ('SELECT id FROM users WHERE first_name = "Ann"', "write 'Ann'"),
        ("SELECT amount * 2 AS twice FROM payments WHERE twice > 2", "Repeat its expression"),
    ],
)
async def test_postgres_quoting_case_and_alias_errors_get_suggestions(shop, sql, expected):
    assert expected in await fetch_error_message(shop, sql)


@pytest.mark.engines("postgres")
async def test_server_cast_hint_is_removed_only_if_function_has_replacement(shop):
    for call in ("year(d)", "round(x, 2)", "max(n, m)", "extract(year FROM s)"):
        message = await fetch_error_message(shop, f"SELECT {call} FROM t")
        assert " write " in message and "type casts" not in message, message
    message = await fetch_error_message(shop, "SELECT lower(n), year(d) FROM t")
    assert "type casts" in message and "instead of year(d)" in message


async def test_invalid_enum_literal_error_lists_labels(postgres_db):
    postgres_db.run("CREATE TYPE mood AS ENUM ('glad', 'sad')", "CREATE TABLE days (mood mood)")
    assert "mood takes: 'glad', 'sad'" in await fetch_error_message(
        postgres_db, "SELECT * FROM days WHERE mood = 'Glad'"
    )


async def test_error_help_omits_hidden_names(shop):
    for sql in ("SELECT password_has FROM users", "SELECT id FROM payment", "SELECT amount FROM users"):
        message = await fetch_error_message(shop, sql, hide=["users.password_hash", "payments"])
        assert "password_hash" not in message and "payments" not in message


async def test_policy_refusal_gets_no_syntax_suggestion(shop):
    assert "\n" not in await fetch_error_message(shop, "DELETE FROM t WHERE datepart(d) = 1")


@pytest.mark.engines("mysql")
@pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no CAST to REAL")
async def test_supported_cast_gets_no_replacement(shop):
    message = await fetch_error_message(shop, "SELECT CAST(IIF(n > 1, 1, 0) AS REAL) FROM t")
    assert "instead of iif(" in message
    assert "0e0" not in message


@pytest.mark.engines("sqlite", "mysql", "mariadb")  # PostgreSQL accepts any keyword after AS.
async def test_reserved_word_alias_is_suggested_quoted(shop):
    alias = "index"
    message = await fetch_error_message(shop, f"SELECT count(*) AS {alias} FROM {quote_identifier(shop, 'order')}")
    assert f"These names need their quotes: {quote_identifier(shop, alias)}" in message


@pytest.mark.engines("sqlite", "postgres", "mysql", "mariadb", "duckdb")
async def test_table_in_another_database_suggests_database_argument(shop, sqlite_db):
    sqlite_db.run("CREATE TABLE users (id int)", "CREATE TABLE imports (id int)")
    database_configs = [Config.for_single_database(db.url, Settings()).databases[0] for db in (shop, sqlite_db)]
    named_configs = [replace(config, name=name) for config, name in zip(database_configs, ("app", "stg"), strict=True)]
    async with serve(replace(Config.for_single_database(shop.url, Settings()), databases=named_configs)) as agent:
        for sql in (
            "SELECT id FROM users UNION SELECT id FROM stg.users",
            "SELECT * FROM stg.imports",
            "SELECT * FROM imports",
            *shop.select_for_engine(postgres=["SELECT * FROM stg.public.users"], default=[]),
        ):
            message = await agent.call_for_error("query", database="app", sql=sql)
            assert "another database" in message and 'database="stg"' in message and "Write" not in message, message


async def test_unknown_schema_is_not_replaced_by_another(shop):
    assert "Write users" not in await fetch_error_message(
        shop, "SELECT id FROM users UNION SELECT id FROM archive.users"
    )
