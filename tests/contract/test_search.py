import re

import pytest

from support.client import serve


def list_table_names(text):
    return [
        line.split()[0].rstrip(":")
        for line in text.splitlines()[1:]
        if not line.startswith(("joins:", "values:", "note:"))
    ]


async def test_search_returns_matching_and_intermediate_tables(sakila):
    async with serve(sakila) as agent:
        text = await agent.call("schema", search="Which film categories bring in the most payments?")
    assert {"payment", "rental", "inventory", "film", "film_category", "category"} <= set(list_table_names(text))
    assert len(list_table_names(text)) <= 10
    joins_line = text.splitlines()[-1]
    assert "rental -> inventory" in joins_line or "inventory <- rental" in joins_line


async def test_search_splits_names_at_case_changes_and_underscores(chinook):
    async with serve(chinook) as agent:
        text = await agent.call("schema", search="media types")
    assert list_table_names(text)[0] in ("MediaType", "media_type")


@pytest.mark.fails_on("trino", reason="Trino rejects unquoted non-ASCII names")
async def test_search_matches_chinese_table_names(db):
    db.run("CREATE TABLE 订单明细 (数量 int)", "CREATE TABLE 员工 (部门 int)")
    async with serve(db) as agent:
        assert list_table_names(await agent.call("schema", search="上个月有多少订单？")) == ["订单明细"]


@pytest.mark.engines("postgres", "mysql", "mariadb")
async def test_search_matches_column_comments(db):
    postgres_sql = "CREATE TABLE t1 (a int); COMMENT ON COLUMN t1.a IS '退款金额'"
    db.run(
        db.select_for_engine(postgres=postgres_sql, default="CREATE TABLE t1 (a int COMMENT '退款金额')"),
        "CREATE TABLE t2 (a int)",
    )
    async with serve(db) as agent:
        assert list_table_names(await agent.call("schema", search="退款了多少")) == ["t1"]


async def test_search_without_match_adds_note_and_lists_all_tables(db):
    db.run("CREATE TABLE users (id int)")
    async with serve(db) as agent:
        text = await agent.call("schema", search="火山")
        assert "2000" in (await agent.call_for_error("schema", search="word " * 1000)).replace(",", "")
    assert "No name or comment matches" in text
    assert "\nusers " in text


def create_airlines(db):
    db.run("CREATE TABLE airlines (carrier varchar(2), name varchar(40))", "CREATE TABLE runways (id int)")
    db.insert("airlines", [("UA", "United"), ("AA", "American"), ("DL", "Delta Air Lines Inc.")])


@pytest.mark.requires("cheap_reads")
async def test_search_finds_label_of_lookup_table_and_sees_new_rows(db):
    create_airlines(db)
    async with serve(db) as agent:
        text = await agent.call("schema", search="delta or lufthansa")
        assert list_table_names(text) == ["airlines"]
        assert re.search(r"\nvalues: airlines.`?name`? has 'Delta Air Lines Inc.'\nnote: .*: lufthansa$", text)
        db.insert("airlines", [("LH", "Lufthansa")])
        assert (await agent.call("schema", search="lufthansa")).endswith("has 'Lufthansa'")


@pytest.mark.requires("cheap_reads")
async def test_search_finds_recurring_value_and_prefers_complete_match(db):
    db.run("CREATE TABLE tickets (id int, stage varchar(20))", "CREATE TABLE runways (id int)")
    db.insert("tickets", [(n, ("escalated", "escalated twice", "open")[n % 3]) for n in range(600)])
    async with serve(db) as agent:
        assert (await agent.call("schema", search="escalated")).endswith("\nvalues: tickets.stage has 'escalated'")


@pytest.mark.parametrize(
    "settings", [{"hide": ["airlines.name"]}, {"mask": ["airlines.name"]}, {"sample_values": False}]
)
async def test_search_does_not_find_restricted_values(db, settings):
    create_airlines(db)
    async with serve(db, **settings) as agent:
        text = await agent.call("schema", search="delta runways")
    assert list_table_names(text) == ["runways"]
    assert text.endswith("matches: delta")


async def test_search_does_not_find_sensitive_values(db):
    db.run(
        "CREATE TABLE customers (id int, name varchar(40), diagnosis varchar(40))",
        "CREATE TABLE vaults (id int, password varchar(40), remark varchar(40))",
        "CREATE TABLE runways (id int)",
    )
    db.insert("customers", [(n, "Thandiwe Mbeki", "asthma") for n in range(10)])
    db.insert("vaults", [(n, "swordfish", f"tangerine {'x' * n}") for n in range(10)])
    async with serve(db) as agent:
        text = await agent.call("schema", search="runways mbeki asthma swordfish tangerine")
    assert list_table_names(text) == ["runways"]
    assert text.endswith("matches: mbeki, asthma, swordfish, tangerine")


async def test_long_reply_shows_keys_time_and_matching_columns(sqlite_db):
    filler = ", ".join(f"filler{n} int" for n in range(150))
    sqlite_db.run(
        f"CREATE TABLE shops ({filler}, id int PRIMARY KEY, region text)",
        f"CREATE TABLE visits ({filler}, shop_id int REFERENCES shops, seen_at timestamp, duration int NOT NULL)",
    )
    async with serve(sqlite_db) as agent:
        text = await agent.call("schema", search="duration of visits by region")
    assert re.search(r"\nshops .*, id pk, region\?, … \d+ more\n", text)
    assert re.search(r"\nvisits .*, shop_id\? -> shops.id, seen_at timestamp\?, duration int, … \d+ more\n", text)


async def test_search_folds_near_identical_tables(sqlite_db):
    columns = "id int, kind text, amount int, source text, target text"
    sqlite_db.run(
        *(f"CREATE TABLE events_{year} ({columns})" for year in range(2000, 2030)),
        f"CREATE TABLE transfers_archive ({columns}, reason text)",
        f"CREATE TABLE transfers ({columns})",
    )
    async with serve(sqlite_db) as agent:
        events = (await agent.call("schema", search="events in 2024")).splitlines()
        transfers = (await agent.call("schema", search="transfers")).splitlines()
        archive = await agent.call("schema", search="archived transfers")
    assert events[1].startswith("events_2024 ")
    assert events[2:] == ["events_2000: like events_2024; so are events_2001, … 26 more, events_2029"]
    assert transfers[2:] == ["transfers_archive: like transfers, plus reason"]
    assert archive.endswith("\ntransfers: like transfers_archive, without reason")


async def test_folded_tables_state_every_difference(sqlite_db):
    columns = ", ".join(f"field{n} int" for n in range(9))
    sqlite_db.run(
        f"CREATE TABLE sales_1 ({columns}, amount int)",
        f"CREATE TABLE sales_2 ({columns}, amount text)",
        "CREATE TABLE order_notes (id int)",
        *(f"CREATE TABLE logs_{n} ({columns}, extra{n} int)" for n in range(10, 24)),
    )
    async with serve(sqlite_db) as agent:
        sales = (await agent.call("schema", search="sales")).splitlines()
        logs = await agent.call("schema", search="logs")
    assert [line.lower() for line in sales[2:]] == ["sales_2: like sales_1, with amount text"]
    assert logs.endswith(
        "logs_18: like logs_10, with other differences; so are logs_19, logs_20, logs_21, logs_22, logs_23"
    )


async def test_search_folds_tenant_tables_except_those_in_the_question(sqlite_db):
    tenants = ("acme", "globex", "hooli", "initech", "stark", "wayne")
    columns = "id int, issued_on date, due_on date, amount int, state text"
    sqlite_db.run(*(f"CREATE TABLE {tenant}_invoices ({columns})" for tenant in tenants))
    async with serve(sqlite_db) as agent:
        text = await agent.call("schema", search="invoices of hooli and stark")
    assert list_table_names(text) == ["hooli_invoices", "stark_invoices", "acme_invoices"]
    assert text.endswith("like hooli_invoices; so are globex_invoices, initech_invoices, wayne_invoices")


async def test_search_finds_descriptions_and_categories_of_lookup_tables(sqlite_db):
    filler = ", ".join(f"filler{n} int" for n in range(12))
    sqlite_db.run(
        "CREATE TABLE promotions (id int PRIMARY KEY, description text)",
        f"CREATE TABLE attributes (attribute_code text, {filler})",
        "INSERT INTO promotions VALUES (1, 'Clearance')",
        "INSERT INTO attributes (attribute_code) VALUES ('color')",
    )
    async with serve(sqlite_db) as agent:
        text = await agent.call("schema", search="clearance by color")
    assert "promotions.description has 'Clearance'" in text
    assert "attributes.attribute_code has 'color'" in text


async def test_search_does_not_find_labels_of_records_about_people_or_credentials(sqlite_db):
    sqlite_db.run(
        "CREATE TABLE diagnoses (id int, name text)",
        "CREATE TABLE prescriptions (patient_id int, name text)",
        "CREATE TABLE secrets (id int, name text)",
        "CREATE TABLE runways (id int)",
    )
    sqlite_db.insert("diagnoses", [(n, "leukemia") for n in range(10)])
    sqlite_db.insert("prescriptions", [(1, "methadone")])
    sqlite_db.insert("secrets", [(1, "stripe")])
    async with serve(sqlite_db) as agent:
        text = await agent.call("schema", search="runways leukemia methadone stripe")
    assert text.endswith("matches: leukemia, methadone, stripe")


async def test_long_reply_is_repeatable_and_reflects_inserted_rows(sqlite_db):
    filler = ", ".join(f"filler{n} int" for n in range(110))
    sqlite_db.run(f"CREATE TABLE visits (seen_on date, {filler})", "INSERT INTO visits (seen_on) VALUES ('2024-01-05')")
    async with serve(sqlite_db) as agent:
        text = await agent.call("schema", search="visits")
        assert "2024-01-05" in text
        assert await agent.call("schema", search="visits") == text
        sqlite_db.run("INSERT INTO visits (seen_on) VALUES ('2025-03-09')")
        assert re.search(r"\nvisits 2 rows: .*2025-03-09", await agent.call("schema", search="visits"))
