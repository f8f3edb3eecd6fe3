"""Join keys from names and view definitions, on catalogs without rows."""

import pytest

from dbmcp.analysis.join_keys import cache as cache_module
from dbmcp.analysis.join_keys.cache import JoinKeyCache
from dbmcp.model.catalog import Catalog, Column, ForeignKey, Table, TableKind, TableName
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import TypeCategory


def build_table(description):
    """Parse `orders: id* user_id note:text`. A star marks the primary key, and the default type is int."""
    name, _, column_list = description.partition(": ")
    table = Table(TableName("", "public", name))
    for item in column_list.split():
        column, _, column_type = item.replace("*", "").partition(":")
        category = TypeCategory.TEXT if column_type == "text" else TypeCategory.INTEGER
        table.columns.append(Column(column, column_type or "int", category))
        if "*" in item:
            table.primary_key += (column,)
    return table


def build_catalog(schema, *views):
    tables = [build_table(description) for description in schema.split("; ")]
    for index, sql in enumerate(views):
        tables.append(Table(TableName("", "public", f"view{index}"), TableKind.VIEW, definition=sql))
    rules = IdentifierRules("postgres", frozenset())
    return Catalog(rules, {table.name: table for table in tables}, [("", "public")], "")


def format_keys(cache):
    return [
        f"{key.table.name}.{','.join(key.columns)} {key.target.name}.{','.join(key.target_columns)}"
        for key in cache.keys.keys
    ]


def infer_keys(schema, *views):
    return format_keys(JoinKeyCache(build_catalog(schema, *views), None))


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ("users: id*; posts: id* user_id", "posts.user_id users.id"),
        ("categories: id*; posts: id* CategoryID", "posts.CategoryID categories.id"),
        ("addresses: id*; bills: day* home_address_id*", "bills.home_address_id addresses.id"),
        ("users: id*; employees: id*; shops: id* manager_id", "shops.manager_id employees.id"),
        ("dim_item: item_key* item_id; fact_sale: total item_id", "fact_sale.item_id dim_item.item_id"),
        ("statuses: id*; orders: id* status_id", "orders.status_id statuses.id"),
        ("people: id*; visits: id* person_id", "visits.person_id people.id"),
        ("cliente: id*; pedido: id* id_cliente", "pedido.id_cliente cliente.id"),
        ("app_course: id*; app_log: id* courseid", "app_log.courseid app_course.id"),
        ("app_line_items: id*; app_tax: id* lineitemid", "app_tax.lineitemid app_line_items.id"),
        ("dim_store: store_sk*; fact_sale: total store_key", "fact_sale.store_key dim_store.store_sk"),
        ("pages: id*; book_pages: id*; book_notes: id* page_id", "book_notes.page_id book_pages.id"),
        ("artist: id*; album: id* artist", "album.artist artist.id"),
        ("series: id*; episode: id* series", "episode.series series.id"),
        ("folders: id* parent_id", "folders.parent_id folders.id"),
        ("employee: EmployeeId* ReportsTo", "employee.ReportsTo employee.EmployeeId"),
        ("employee: employee_id manager_id", "employee.manager_id employee.employee_id"),
        ("users: id*; posts: id* created_by_id", "posts.created_by_id users.id"),
        ("users: id*; posts: id* createdby", "posts.createdby users.id"),
        ("student: StuID*; visits: day StuID", "visits.StuID student.StuID"),
        ("servers: id* uuid:text; disks: id* server_uuid:text", "disks.server_uuid servers.uuid"),
        ("HR_SITE: HR_SITE_KEY:text; HR_ROOM: area HR_SITE_KEY:text", "HR_ROOM.HR_SITE_KEY HR_SITE.HR_SITE_KEY"),
        ("customer: c_custkey* c_tier; orders: o_orderkey* o_custkey", "orders.o_custkey customer.c_custkey"),
        ("users: id*; profiles: user_id*", "profiles.user_id users.id"),
    ],
)
def test_name_suggests_key(schema, expected):
    assert infer_keys(schema) == [expected]


@pytest.mark.parametrize(
    "schema",
    [
        "users: id*; posts: id* user_id:text",
        "users: id*; logins: id* external_user_id",
        "users: id*; teams: id* users max_users user_ids user_count",
        "country: code:text*; shops: id* country:text",
        "notification: id*; settings: id* notification:tinyint",
        "users: id*; comments: id* owner_id owner_type:text",
        "users: id*; audits: id* owner_id owner_kind:text",
        "addresses: id*; orders: id* billing_address_id",
        "work_orders: id*; items: id* order_id",
        "chat_users: id* user_id; chat_messages: id* user_id",
        "employees: id*; books: id* editor_id",
        "config: id*; configuration: id*; config_items: id* configuration",
        "orders: id* sort_order",
        "orders: id* order_id",
        "blog_tags: id*; shop_tags: id*; links: id* tag_id",
        "airlines: carrier:text; flights: id carrier:text",
        "_: id*; 表: id* _ 名",
    ],
)
def test_name_alone_is_insufficient(schema):
    assert infer_keys(schema) == []


def test_junction_table_is_not_mistaken_for_target():
    keys = infer_keys("users: id*; chat_users: id* user_id; chat_messages: id* user_id")
    assert keys == ["chat_users.user_id users.id", "chat_messages.user_id users.id"]


def test_bare_table_name_is_no_key_where_references_have_suffix():
    assert infer_keys("users: id*; ratings: id*; posts: id* user_id rating") == ["posts.user_id users.id"]


def test_declared_key_takes_precedence_over_name():
    catalog = build_catalog("users: id*; admins: id*; posts: id* user_id")
    _, admins, posts = catalog.tables.values()
    posts.foreign_keys.append(ForeignKey(("user_id",), admins.name, ("id",)))
    assert format_keys(JoinKeyCache(catalog, None)) == ["posts.user_id admins.id"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1 FROM a JOIN b ON b.id = a.x", ["a.x b.id"]),
        ("SELECT 1 FROM a, b WHERE (a.x)::text = (b.id)::text AND a.y = 1", ["a.x b.id"]),
        ("WITH s AS (SELECT x AS z FROM a) SELECT 1 FROM s JOIN b ON z = b.id", ["a.x b.id"]),
        ("SELECT 1 FROM a JOIN c USING (x, y)", ["a.x,y c.x,y"]),
        ("SELECT 1 FROM a JOIN b ON b.id = a.id", []),
        ("SELECT a.x = b.id FROM a, b WHERE NOT a.y = b.id", []),
        ("SELECT 1 FROM a JOIN absent ON absent.id = a.x", []),
        ("SELECT = FROM (", []),
    ],
)
def test_view_definition_suggests_key(sql, expected):
    assert infer_keys("a: id* x y; b: id*; c: x* y*", sql) == expected


def test_view_takes_precedence_over_name():
    view = "SELECT 1 FROM posts JOIN admins ON admins.id = user_id"
    assert infer_keys("users: id*; admins: id*; posts: id* user_id", view) == ["posts.user_id admins.id"]


def test_views_beyond_limit_are_parsed_later(monkeypatch):
    monkeypatch.setattr(cache_module, "VIEW_CHARACTERS_PER_CALL", 1)
    views = [f"SELECT 1 FROM a JOIN b ON b.id = a.{column}" for column in "xy"]
    cache = JoinKeyCache(build_catalog("a: x y; b: id*", *views), None)
    assert format_keys(cache) == ["a.x b.id"]
    cache.parse_pending_views()
    cache.update_keys()
    assert format_keys(cache) == ["a.x b.id", "a.y b.id"]
