"""Notes are served where they apply, are searched, give join keys, and name nothing that is hidden."""

import pytest

from dbmcp.analysis.knowledge import sources
from dbmcp.config.model import Config, DatabaseConfig
from dbmcp.config.settings import Settings
from support.client import get_target, serve

DDL = (
    "CREATE TABLE users (id int PRIMARY KEY, name varchar(20), tax_id varchar(20))",
    "CREATE TABLE orders (id int PRIMARY KEY, who int, kind varchar(9), total_cents int, currency varchar(3))",
    "CREATE TABLE products (id int PRIMARY KEY, name varchar(20))",
    "CREATE TABLE t_ar (id int PRIMARY KEY, amt int)",
    "CREATE TABLE salaries (id int PRIMARY KEY, base_pay int)",
)
NOTES = """All times are UTC.

## Conventions
Weeks start on Monday.

## "ORDERS"
Staff place trial purchases.
- filter: `kind <> 'test'`

### total_cents
- per: currency

## orders.who
- joins: `users.id`

## The t_ar table
应收账款明细。Задолженность клиентов.

## net takings
- table: `orders`
- value: `sum(total_cents)`

## churn
Ninety days without a visit.
"""


@pytest.fixture
def shop(sqlite_db):
    sqlite_db.run(*DDL)
    return sqlite_db


@pytest.fixture
def write_notes(tmp_path):
    def write_file(text, name="notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_file


def get_first_table_name(text):
    return text.splitlines()[1].split()[0].rstrip(":")


async def test_section_is_served_with_its_table_and_joins_rule_is_a_key(db, write_notes):
    db.run(*DDL[:3])
    async with serve(db, notes=write_notes(NOTES)) as agent:
        orders = await agent.call("schema", tables=["orders"])
        products = await agent.call("schema", tables=["products"])
    assert "~> users.id" in orders
    for expected in ("trial purchases", "kind <> 'test'", "## orders.total_cents\n- per: `currency`", "net takings"):
        assert expected in orders
    assert "churn" not in orders
    assert products.endswith("notes:\nAll times are UTC.\n\n## Conventions\nWeeks start on Monday.")


async def test_notes_are_in_listing_resource_prompt_and_profile(shop, write_notes):
    async with serve(shop, notes=write_notes(NOTES)) as agent:
        assert "Ninety days" in await agent.call("schema")
        assert "trial purchases" in await agent.read_resource("schema/orders")
        assert "trial purchases" in await agent.get_prompt("explore")
        profile = await agent.call("profile", table="orders")
    assert "trial purchases" in profile
    assert "UTC" not in profile


async def test_search_finds_table_by_words_of_notes(shop, write_notes):
    expected_tables = {"上月的应收账款": "t_ar", "сумма задолженности": "t_ar", "takings": "orders", "trials": "orders"}
    async with serve(shop, notes=write_notes(NOTES)) as agent:
        for search, expected_table in expected_tables.items():
            text = await agent.call("schema", search=search)
            assert (get_first_table_name(text), "products" in text) == (expected_table, False)
        assert "Ninety days" in await agent.call("schema", search="who has churned?")
        assert "joins: orders ~> users" in (await agent.call("schema", search="orders users")).replace(
            "users <~ orders", "orders ~> users"
        )


async def test_search_ranks_databases_and_tables_by_description(shop):
    descriptions = {"first": "Weather", "second": "Billing. Receivables are in t_ar"}
    databases = tuple(DatabaseConfig(name, get_target(shop), Settings(), text) for name, text in descriptions.items())
    async with serve(Config(Settings(), databases)) as agent:
        second, first = (await agent.call("schema", search="billing")).split("\n\n")
        text = await agent.call("schema", database="second", search="receivable")
    assert "## database second" in second and "orders" in second
    assert "orders" not in first
    assert get_first_table_name(text) == "t_ar"


async def test_file_without_rules_is_served_unchanged(shop, write_notes):
    text = "# Shop\n\nRevenue\n-------\nExcludes refunds of orders.\n- Owner: finance\n\n```sql\nSELECT 1\n```\nEnd."
    async with serve(shop, notes=write_notes(text)) as agent:
        for arguments in ({}, {"tables": ["products"]}, {"search": "users"}):
            assert (await agent.call("schema", **arguments)).endswith(f"The administrator's notes:\n{text}")


@pytest.mark.parametrize(
    "text",
    [
        "## Money\nIn cents.\n## Hints\n- Joins: orders.who = users.id",
        "## Hints\n```sql\nWHERE kind <> 'test'\n```\n```sql\nSELECT * FROM <table>\n```",
    ],
)
async def test_prose_that_resembles_rule_or_example_is_served_unchanged(shop, write_notes, text):
    async with serve(shop, notes=write_notes(text)) as agent:
        reply = await agent.call("schema", tables=["products"])
    assert text in reply
    assert reply.count("stale") == 1


async def test_outer_heading_and_term_that_names_common_column_are_served(sqlite_db, write_notes):
    sqlite_db.run(*(f"CREATE TABLE t{index} (id int, made_at text)" for index in range(4)), "CREATE TABLE u (id int)")
    notes = "# Allgemeines\nIn Euro.\n# Daten\n## t0\n- filter: id > 0\n## Zeitzonen\nmade_at ist UTC."
    async with serve(sqlite_db, notes=write_notes(notes)) as agent:
        assert (await agent.call("schema", tables=["u"])).endswith("# Allgemeines\nIn Euro.")
        assert "ist UTC" in await agent.call("schema", tables=["t1"])


async def test_search_matches_inflections_and_compounds_and_discounts_function_words(shop, write_notes):
    notes = (
        "## t_ar\nKundenforderungen. Счета.\n## orders\nUmsatz, Rücksendungen.\n"
        "## users\nDas ist die Liste aller Personen."
    )
    expected_tables = {
        "Forderung": "t_ar",
        "счетов": "t_ar",
        "Ruecksendungen": "orders",
        "Wie hoch ist die Summe, das heißt der Jahresumsatz?": "orders",
    }
    async with serve(shop, notes=write_notes(notes)) as agent:
        for search, expected_table in expected_tables.items():
            assert get_first_table_name(await agent.call("schema", search=search)) == expected_table


async def test_term_is_served_with_its_subsections(shop, write_notes):
    notes = "## Glossary\n### whale\nA big spender.\n#### Example\nSee orders.\n## Product\nArtikel.\n- per: id"
    notes += "\n## users\n- filter: id > 0"
    async with serve(shop, notes=write_notes(notes)) as agent:
        text = await agent.call("schema", search="whales")
        assert get_first_table_name(await agent.call("schema", search="artikel")) == "products"
    assert get_first_table_name(text) == "orders"
    assert text.endswith("notes:\n## whale\nA big spender.\n#### Example\nSee orders.")


async def test_stale_rule_is_replaced_by_note(shop, write_notes):
    async with serve(shop, notes=write_notes("## orders\n- filter: `gone = 1`\n- fliter: `id > 0`")) as agent:
        text = await agent.call("schema")
    assert "stale filter rule at notes.md:2" in text
    assert "notes.md:3: unknown rule key 'fliter'" in text
    assert "gone = 1" not in text


async def test_directory_changes_show_on_next_call_and_bad_file_fails_alone(shop, write_notes, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 100)
    path = write_notes("## orders\nfirst", "docs/a.md")
    async with serve(shop, notes=path.parent) as agent:
        assert "first" in await agent.call("schema")
        write_notes("## orders\nlater", "docs/a.md")
        write_notes("## users\nadded", "docs/b.MD")
        write_notes("x" * 101, "docs/large.md")
        (path.parent / "wide.md").write_text("x", encoding="utf-16")
        text = await agent.call("schema")
        for expected in ("later", "added", "large.md is not read", "wide.md is not UTF-8"):
            assert expected in text
        path.unlink()
        assert "later" not in await agent.call("schema")


async def test_memory_in_notes_directory_is_unreviewed_and_has_no_rules(shop, write_notes):
    memory_path = write_notes("## orders.who\n- joins: `products.id`", "docs/memory.md")
    async with serve(shop, notes=memory_path.parent, memory=memory_path) as agent:
        text = await agent.call("schema", tables=["orders"])
    assert "## orders.who (unreviewed)" in text
    assert "~> products" not in text


@pytest.mark.parametrize("max_bytes", [1_000, 30_000])
async def test_large_notes_add_only_relevant_sections(shop, write_notes, max_bytes):
    filler = "".join(f"## term{index}\n{'Some words about a topic. ' * 8}\n" for index in range(1_000))
    async with serve(shop, notes=write_notes(f"{filler}\n## Other\n{NOTES}"), max_bytes=max_bytes) as agent:
        listing = await agent.call("schema")
        text = await agent.call("schema", search="net takings")
    assert "Left out" in listing and len(listing.encode()) <= min(max_bytes, 11_000)
    assert "sum(total_cents)" in text and "topic" not in text and len(text.encode()) <= max_bytes


@pytest.mark.parametrize(
    ("start", "separator"),
    [("", "\n\n"), ("", " "), ("# Glossary\n", "\n- "), ("# Conventions\n", "\n## x\n"), ("# Our users\n", "\n## x\n")],
)
async def test_long_notes_without_rules_add_only_start_and_relevant_parts(shop, write_notes, start, separator):
    notes = start + separator.join(["Times are UTC.", *["Filler text. " * 5] * 600, "Dunning letters are in t_ar."])
    async with serve(shop, notes=write_notes(notes)) as agent:
        search_reply = await agent.call("schema", search="dunning")
        assert "Dunning letters" in await agent.call("schema", tables=["t_ar"])
        unrelated_reply = await agent.call("schema", tables=["users"])
    assert get_first_table_name(search_reply) == "t_ar"
    assert "Dunning letters" in search_reply
    assert "Times are UTC" in unrelated_reply and "Dunning" not in unrelated_reply
    assert max(len(search_reply), len(unrelated_reply)) < 3_000


async def test_truncated_table_section_keeps_paragraph_that_search_matches(shop, write_notes):
    async with serve(shop, notes=write_notes("## t_ar\n" + "Filler text.\n\n" * 5_000 + "Dunning letters.")) as agent:
        assert "Dunning letters" in await agent.call("schema", search="dunning")


async def test_general_memory_entries_do_not_displace_notes(shop, write_notes):
    notes = "## Money\n" + "In cents. " * 300 + "\n## Time\nIn UTC."
    memory_path = write_notes("## Notes\nA fact.\n" * 3_000, "memory.md")
    async with serve(shop, notes=write_notes(notes), memory=memory_path) as agent:
        text = await agent.call("schema", tables=["users"])
    assert notes in text
    assert len(text) < 8_000


async def test_search_ignores_date_and_caller_of_memory_entry(shop, write_notes):
    memory_path = write_notes('## t_ar\nRemembered on 2027-01-08 by "claude-code": In cents.')
    async with serve(shop, memory=memory_path) as agent:
        assert "t_ar" not in await agent.call("schema", search="products code 2027")


HIDDEN_NOTES = """Visible intro. The TAX\\_ID is LEAK. It is LEAK too.

工资在salaries表中LEAK。

## salaries
LEAK
### details
LEAK
## users
Visible prose.
- The name is LEAK
- Visible item
- filter: `tax_id <> 'LEAK'`
```sql
SELECT u.name AS leak FROM users u
```
### name
LEAK
## users.tax_id
LEAK
## products
Visible name.
## payroll
LEAK is the sum of base_pay.
## named users
LEAK
- table: users
- value: count(*)
- filter: name <> ''
## orders.who
- joins: salaries.id
- fliter: tax id = 'LEAK'
"""


async def test_nothing_names_hidden_objects(shop, write_notes):
    write_notes("LEAK\n## orders\nVisible order.\n- filter: gone = 1", "docs/salaries.md")
    path = write_notes(HIDDEN_NOTES, "docs/a.md")
    async with serve(shop, notes=path.parent, hide=["salaries", "users.tax_id", "users.name"]) as agent:
        listing = await agent.call("schema")
        replies = [listing, await agent.call("profile", table="users"), await agent.call("schema", search="users")]
        assert "No name or comment matches" in await agent.call("schema", search="leak")
    for word in ("leak", "salaries", "tax", "base_pay"):
        assert word not in "".join(replies).lower()
    for word in ("intro", "prose", "item", "name", "order"):
        assert f"Visible {word}" in listing


@pytest.mark.parametrize("name", ["tax_code2", "TaxCode2", "taxcode2", '"Tax Code 2"'])
@pytest.mark.parametrize(
    ("ddl", "pattern"), [("CREATE TABLE staff (id int, {} text)", "staff.tax*"), ("CREATE TABLE {} (id int)", "tax*")]
)
async def test_hidden_name_matches_with_any_word_separator(sqlite_db, write_notes, name, ddl, pattern):
    sqlite_db.run(ddl.format(name), "CREATE TABLE shops (id int)")
    spellings = ["tax_code_2", "taxCode2", "TAXCODE2", "tax code2", "Tax-Code\u20112"]
    notes = "".join(f"- The {spelling} is LEAK\n" for spelling in spellings) + "- The tax code is visible"
    async with serve(sqlite_db, notes=write_notes(notes), hide=[pattern]) as agent:
        assert (await agent.call("schema")).endswith("notes:\n- The tax code is visible")


async def test_respelling_withholds_hidden_names_and_keeps_visible_text(sqlite_db, write_notes):
    sqlite_db.run(
        "CREATE TABLE StaffMember (id int, TaxCode text, PostalCode text, Email text)",
        "CREATE TABLE shops (id int, tax_code text, BillingPostalCode text, EmailSent int)",
        "CREATE TABLE audit (DateTime text, check_out text, HireDate text, IsActive int)",
    )
    withheld = ["The staff member tax code", "The postal code", "Email sent to us", "HireDate"]
    served = ["The tax code", "The billing postal code", "datetime(x) at checkout", "What is active"]
    notes = "".join(f"## shops\n{text} is {'LEAK' if text in withheld else 'visible'}.\n" for text in withheld + served)
    hide = ["audit", "StaffMember.TaxCode", "StaffMember.PostalCode", "StaffMember.Email"]
    async with serve(sqlite_db, notes=write_notes(notes + "## StaffMember\nThe tax code is LEAK."), hide=hide) as agent:
        reply = await agent.call("schema")
    assert "LEAK" not in reply
    assert [text for text in served if f"{text} is visible" not in reply] == []


async def test_notes_on_masked_column_are_served(shop, write_notes):
    async with serve(shop, notes=write_notes("## users.tax_id\nNine digits."), mask=["users.tax_id"]) as agent:
        assert "Nine digits." in await agent.call("schema")
