import pytest

from dbmcp.analysis.search import search_tables
from dbmcp.model.catalog import Catalog, Column, Table, TableName
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.join_keys import JoinKey, JoinKeys
from dbmcp.model.rows import TypeCategory


def build_search_result(question, **tables):
    """In `tables`, a column written `>other` is a foreign key to `other`, and `~other` is an inferred key."""
    tables_by_name = {}
    keys = []
    for name, columns in tables.items():
        table = Table(TableName("", "main", name), primary_key=("id",))
        for column in ["id", *columns.split()]:
            column_name = f"k{len(table.columns)}" if column[0] in ">~" else column
            table.columns.append(Column(column_name, "int", TypeCategory.INTEGER))
            if column[0] in ">~":
                target = TableName("", "main", column[1:])
                keys.append(JoinKey(table.name, (column_name,), target, ("id",), is_declared=column[0] == ">"))
        tables_by_name[table.name] = table
    catalog = Catalog(IdentifierRules("sqlite", frozenset()), tables_by_name, [("", "main")], "SQLite")
    return search_tables(catalog, JoinKeys(keys), question)


def run_search(question, **tables):
    """Return (table names, join paths)."""
    result = build_search_result(question, **tables)
    return [table.name.name for table in result.tables], result.join_paths


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("categories", "category"),
        ("an address", "addresses"),
        ("statuses", "status"),
        ("people", "person"),
        ("what was shipped", "shipping"),
        ("line items", "lineitem"),
        ("http logs", "HTTPLog"),
        ("customers", "cust"),
        ("departments", "dept"),
        ("amounts", "amt"),
        ("scores", "satscores"),
        ("cafe", "Cafés"),
        ("сколько заказов", "заказы"),
        ("주문을 보여줘", "주문"),
        ("ユーザーの数", "ユーザー"),
        ("书", "图书"),
        ("ग्राहक कितने हैं", "ग्राहक"),
        ("ＯＲＤＥＲＳ", "orders"),
        ("list", "list"),
    ],
)
def test_search_matches_word_variants(question, name):
    assert run_search(question, **{"zebra": "stripes", name: ""})[0] == [name]


def test_sort_phrase_does_not_match_orders_table():
    assert run_search("singers in descending order", orders="", singer="")[0] == ["singer"]


def test_join_path_prefers_junction_tables_over_shared_parent():
    tables, joins = run_search(
        "students and courses", student=">x", course=">x", x="", y=">student >z", z=">w", w=">course"
    )
    assert set(tables[:5]) == {"student", "course", "y", "z", "w"}
    assert "y -> z -> w" in joins[0] or "w <- z <- y" in joins[0]


def test_inferred_join_is_marked_as_inferred():
    assert run_search("orders", orders="~users", users="")[1] == ["orders ~> users"]


@pytest.mark.parametrize(("table_count", "expected_count"), [(30, 10), (60, 15), (500, 25)])
def test_table_limit_grows_with_the_catalog_and_exact_name_is_first(table_count, expected_count):
    parts = {f"artist_part{n}": f">artist c{n}" for n in range(table_count)}
    tables, _ = run_search("artists", **parts, artist="")
    assert (tables[0], len(tables)) == ("artist", expected_count)


def test_every_word_that_matches_a_table_is_represented():
    products = {f"product_price_rule{n}": f"c{n} >product" for n in range(40)}
    others = {f"other{n}": f"d{n} warehouse_code" for n in range(40)}
    tables, _ = run_search("product price rules by warehouse", **products, **others, product="", old_warehouse_site="")
    assert "old_warehouse_site" in tables


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("customers with overdue invoices in 2024", ["overdue", "invoices"]),
        ("list the total revenue of customers", []),
        ("line items of customer 85aafec6-1b2e-423a-b834-d4a526068dec", []),
    ],
)
def test_unmatched_words_exclude_request_words_literals_and_indirect_matches(question, expected):
    assert build_search_result(question, customer="", payment="", lineitem="").unmatched_words == expected


def test_lookup_tables_with_the_same_columns_are_not_a_family():
    result = build_search_result("status", status="name", order_status="name", user_status="name")
    assert (len(result.tables), result.similar_tables) == (3, [])


def test_revenue_matches_payment_table():
    tables, _ = run_search("revenue by genre", genre="", song=">genre", play=">song", payment=">play", staff="")
    assert set(tables) == {"genre", "song", "play", "payment"}
