"""dbt projects as notes. `dbt_manifest.json` is what dbt 1.12 wrote for `dbt_project/`, without unread properties."""

import os
import shutil
from pathlib import Path

import pytest

from dbmcp.analysis.knowledge.lookup import get_knowledge
from dbmcp.config.model import Config
from dbmcp.config.settings import Settings
from dbmcp.service.service import Service
from support.client import serve

MANIFEST = Path(__file__).with_name("dbt_manifest.json")
TABLES = """
CREATE TABLE orders (id int, status text, buyer_id int, plan_id int, total int, created_at date);
CREATE TABLE raw_orders (buyer int);
CREATE TABLE customers (id int, email text);
CREATE TABLE customer_history (id int);
CREATE TABLE countries (code text);
CREATE TABLE plans (id int);
CREATE TABLE plans_v1 (id int);
CREATE TABLE retired (id int);
CREATE TABLE days (date_day date);
"""
EXPECTED_SECTIONS = {
    "orders": ["One row for each checkout."],
    "orders.id": ["Unique."],
    "orders.status": ["Where the order is in {{ fulfilment }}.\nOne of 'paid', 'won''t pay'."],
    "orders.buyer_id": ["joins: customers.id"],
    "orders.plan_id": ["joins: plans_v1.id"],
    "raw_orders": ["As the checkout writes them."],
    "raw_orders.buyer": ["joins: customers.id"],
    "customers": ["People who have ordered."],
    "customers.email": ["Unique where deleted_at is null."],
    "customer_history": ["Every past state of a customer."],
    "countries": ["ISO 3166 codes."],
    "plans": ["Price plans."],
    "plans_v1": ["Price plans."],
    "buyers": ["Distinct customers.", "table: orders", "value: count(DISTINCT buyer_id)", "time_column: created_at"],
    "net_revenue": [
        "Settled orders of known customers.",
        "table: orders",
        "value: sum(total)",
        "filter: ((status = 'paid' or status = 'refunded')) AND (buyer_id is not null)",
        "time_column: created_at",
    ],
}


@pytest.fixture
def project(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("dbt_project"), tmp_path / "repository" / "dbt"))


@pytest.fixture
def shop(sqlite_db):
    sqlite_db.run(TABLES)
    return sqlite_db


async def load_sections(database, path, **settings):
    """Return the text and rules of each section by subject, and the problems."""
    async with Service(Config.for_single_database(str(database.url), Settings(notes=[path], **settings))) as service:
        knowledge = await get_knowledge(service.databases["default"])
    sections = {
        section.subject: [*filter(None, [section.text]), *(f"{rule.key}: {rule.value}" for rule in section.rules)]
        for section in knowledge.sections
    }
    return sections, knowledge.problems


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


@pytest.mark.parametrize("form", ["yaml", "parent directory", "windows", "manifest", "target-path", "target"])
async def test_every_form_gives_the_same_sections(shop, project, form):
    for name in ("README.md", "profiles.yml", "models/profiles.yml", "dbt_packages/p/models/p.yml"):
        write_file(project / name, "# orders\n: not to be read [")
    path = {"parent directory": project.parent, "manifest": MANIFEST}.get(form, project)
    if form == "windows":
        for file in project.rglob("*.*"):
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    if form == "target-path":
        shutil.rmtree(project / "models")
        write_file(project / "dbt_project.yml", "name: shop\ntarget-path: build")
        write_file(project / "build/manifest.json", MANIFEST.read_text())
    if form == "target":
        path = project / "target"
        write_file(path / "manifest.json", MANIFEST.read_text())
    sections, problems = await load_sections(shop, path)
    assert sections == EXPECTED_SECTIONS
    assert {(problem.message, problem.is_error) for problem in problems} == {
        ("skipped app.customers: the name customers is ambiguous between schemas or dbt objects", False),
        ("skipped the metric revenue_per_buyer: its type is ratio, and only simple metrics are translated", False),
    }


@pytest.mark.parametrize("uses_manifest", [False, True])
async def test_source_and_model_of_one_name_get_their_own_tables(postgres_db, project, uses_manifest):
    postgres_db.run(
        "CREATE SCHEMA raw; CREATE SCHEMA prod; CREATE TABLE raw.customers (id int); CREATE TABLE customers (id int);"
        f"SET search_path = prod; {TABLES}"
    )
    path = MANIFEST if uses_manifest else project  # the manifest was built for the schema `dev`
    sections, _ = await load_sections(postgres_db, path)
    assert sections["raw.customers"] == ["The source of the model with the same name."]
    assert sections["prod.customers"] == ["People who have ordered."]
    assert sections["prod.orders.buyer_id"] == ["joins: prod.customers.id"]
    assert "customers" not in sections
    sections, _ = await load_sections(postgres_db, path, hide="prod.customers")
    assert "People who have ordered." not in str(sections)


async def test_hidden_names_and_masked_values_are_omitted(shop, project):
    sections, problems = await load_sections(shop, project, hide="customers,orders.total", mask="orders.status")
    assert sections["orders.status"] == ["Where the order is in {{ fulfilment }}."]
    assert not any(word in f"{sections}{[problem.message for problem in problems]}" for word in ("customers", "total"))


BAD_FILES = {
    "syntax": ("models:\n  - name: [x\n  - y: z", "invalid YAML"),
    "python tag": ("models: !!python/object/apply:os.getcwd []", "invalid YAML"),
    "scalar": ("a: !!bool maybe", "invalid YAML"),
    "list": ("- a", "not a mapping"),
    "deep": ("- " * 100_000, "nested deeper"),
    "recursive": ("a: &a [*a]", "expands to"),
    "aliases": ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "expands to"),
    "large": ("#" * 4_000_001, "larger than"),
}


async def test_bad_files_fail_alone(shop, project):
    for name, (text, _) in BAD_FILES.items():
        write_file(project / f"models/{name}.yml", text)
    write_file(project / "models/shapes.yml", "models: [7, {name: [], columns: 3, tests: [{}, [], 1]}]\nsources: x")
    write_file(project / "target/manifest.json", '{"nodes": {')
    sections, problems = await load_sections(shop, project)
    assert sections == EXPECTED_SECTIONS
    errors = {problem.location.path.stem: problem.message for problem in problems if problem.is_error}
    assert errors.pop("manifest") == "the file is not read: invalid JSON."
    assert errors.keys() == BAD_FILES.keys()
    assert [name for name, (_, reason) in BAD_FILES.items() if reason not in errors[name]] == []


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("{{doc('shop', \"order_status\")}} {# hidden #}", "Where the order is in {{ fulfilment }}."),
        ("Kept for {{ env_var('HOME') }} days, {{ 6 * 7 }}.", "Kept for … days, …."),
        ("## Codes", "Codes"),
        ("{% if a %}Net{% else %}Gross{% endif %}", None),
        ("{{ doc('missing') }}", None),
    ],
)
async def test_templates_are_not_executed(shop, project, description, expected):
    write_file(project / "seeds/seeds.yml", f"seeds:\n- name: countries\n  description: |\n    {description}")
    sections, problems = await load_sections(shop, project)
    assert sections.get("countries") == (expected and [expected])
    assert any(str(problem.location) == "seeds.yml:2" for problem in problems) == (expected is None)


INLINE_METRIC = """
models:
  - name: orders
    semantic_model: {enabled: true}
    agg_time_dimension: ordered
    columns:
      - {name: id, entity: {type: primary, name: order}}
      - {name: buyer_id, entity: {type: foreign, name: customer}}
      - {name: status, dimension: categorical}
      - {name: created_at, granularity: day, dimension: {type: time, name: ordered}}
    derived_semantics:
      dimensions: [{name: is_large, type: categorical, expr: total > 9}]
    metrics:
      - {name: total, type: simple, %s}
"""
LEGACY_METRIC = """metrics: [{name: total, model: "ref('orders')", timestamp: created_at, %s}]"""
# The properties of a metric, and its value and filter. None if it must be skipped.
INLINE_CASES = {
    "agg: average": ["avg(total)"],
    "agg: sum, expr: 1": ["count(*)"],
    "agg: sum_boolean, expr: total > 5": ["sum(CASE WHEN total > 5 THEN 1 ELSE 0 END)"],
    "agg: sum, fill_nulls_with: 0": ["coalesce(sum(total), 0)"],
    """agg: max, filter: "not {{ Dimension('order__is_large') }}" """: ["max(total)", "not (total > 9)"],
    """agg: min, filter: ["{{ Dimension('order__status') }} = 'a  --b'"]""": ["min(total)", "status = 'a  --b'"],
    """agg: sum, filter: "{{ TimeDimension('metric_time', 'day') }} < '2026-01-01'" """: [
        "sum(total)",
        "created_at < '2026-01-01'",
    ],
    """agg: sum, filter: "{{ Dimension('order__ordered') }} <= '2026-01-01'" """: None,
    """agg: sum, filter: "{{ TimeDimension('metric_time', 'month') }} < '2026-01-15'" """: None,
    """agg: sum, filter: "{{ Dimension('customer__status') }} = 'new'" """: None,
    """agg: sum, filter: "{{ Metric('total', group_by=['order']) }} > 1" """: None,
    "agg: sum, filter: {status: paid}": None,
    """agg: sum, expr: "{{ var('column') }}" """: None,
    "agg: sum, non_additive_dimension: {name: ordered, window_agg: max}": None,
    "agg: average, fill_nulls_with: 0": None,
    "agg: median": None,
}
LEGACY_CASES = {
    "calculation_method: count_distinct, expression: buyer_id": ["count(DISTINCT buyer_id)"],
    """type: sum, sql: total, filters: [{field: status, operator: "=", value: "'paid'"}]""": [
        "sum(total)",
        "status = 'paid'",
    ],
    "calculation_method: sum, expression: total, window: {count: 7, period: day}": None,
    "calculation_method: sum, expression: total, filters: [status = 1]": None,
    """calculation_method: derived, expression: "{{ metric('a') }} / 2" """: None,
}


@pytest.mark.parametrize(("template", "cases"), [(INLINE_METRIC, INLINE_CASES), (LEGACY_METRIC, LEGACY_CASES)])
async def test_metric_is_translated_exactly_or_skipped(shop, tmp_path, template, cases):
    write_file(tmp_path / "dbt_project.yml", "name: shop")
    for properties, expected in cases.items():
        write_file(tmp_path / "models/orders.yml", template % properties)
        sections, problems = await load_sections(shop, tmp_path)
        if expected:
            rules = [f"{key}: {value}" for key, value in zip(("value", "filter"), expected, strict=False)]
            assert sections["total"] == ["table: orders", *rules, "time_column: created_at"], properties
        else:
            assert "total" not in sections, properties
            assert problems[0].message.startswith("skipped the metric total: "), properties


async def test_metric_runs(shop, project):
    rows = [("paid", 1, 10), ("new", 1, 200), ("refunded", 2, 5), ("paid", None, 3000)]
    shop.insert("orders (status, buyer_id, total, created_at)", [(*row, "2026-01-01") for row in rows])
    async with serve(shop, notes=[project]) as agent:
        assert "2026-01-01,15\n" in await agent.call("trend", metric="net revenue")


async def test_change_on_disk_shows_on_the_next_call(shop, project):
    async with serve(shop, notes=[project]) as agent:
        assert "ISO 3166" in await agent.call("schema", tables=["countries"])
        path = project / "seeds/seeds.yml"
        status = path.stat()
        path.write_text(path.read_text().replace("3166", "9999"))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert "ISO 9999" in await agent.call("schema", tables=["countries"])
        write_file(project / "target/manifest.json", MANIFEST.read_text())
        reply = await agent.call("schema", tables=["countries"])
        assert "ISO 3166" in reply
        assert "skipped" not in reply
