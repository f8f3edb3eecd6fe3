import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.analysis.schema import describe_schema
from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.engines.registry import create_engine
from dbmcp.model.catalog import Catalog, Column, ForeignKey, Index, Table, TableKind, TableName
from dbmcp.model.identifiers import IdentifierRules
from dbmcp.model.rows import TypeCategory
from dbmcp.render.schema_table import TableRenderer, TableStyle
from dbmcp.shared_engine import SharedEngine


def build_catalog(*tables):
    return Catalog(
        IdentifierRules("postgres", frozenset(), True), {table.name: table for table in tables}, [("", "s0")], "Test 1"
    )


def render_schema(catalog, max_bytes, **arguments):
    class FixedCatalogDatabase(Database):
        """Never connects, because `sample_values` is off."""

        last_catalog = catalog

        async def get_catalog(self, max_age=0):
            return catalog

    no_samples = Settings(sample_values=False)
    database = FixedCatalogDatabase("test", SharedEngine(create_engine("unused.sqlite", no_samples)), no_samples)
    return asyncio.run(describe_schema(database, max_bytes, **arguments))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    table_count=st.sampled_from([1, 7, 150, 2000]),
    schema_count=st.sampled_from([1, 3, 500]),
    column_count=st.sampled_from([1, 12, 1000]),
    max_bytes=st.integers(400, 30_000),
    arguments=st.sampled_from([{}, {"tables": ["表0"]}, {"tables": ["表*"]}, {"search": "表"}, {"search": "zzz"}]),
)
def test_schema_of_any_size_fits_byte_limit_without_truncation(
    table_count, schema_count, column_count, max_bytes, arguments
):
    columns = [
        Column(f"列{n}", "text", TypeCategory.TEXT, comment="说明" * 50)
        for n in range(column_count if table_count < 10 else 3)
    ]
    catalog = build_catalog(
        *(Table(TableName("", f"s{n % schema_count}", f"表{n}"), columns=columns) for n in range(table_count))
    )
    text = render_schema(catalog, max_bytes, **arguments)
    assert len(text.encode()) <= max_bytes
    assert "[cut" not in text
    assert "表" in text or " table" in text.splitlines()[2]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("a \n\r\x0b\x1c\x85\u2028*/'\"-"), min_size=1))
def test_catalog_text_cannot_add_lines(text):
    column = Column(text, "text", TypeCategory.TEXT, default=text, comment=text, enum_labels=(text,))
    table = Table(TableName("", text, text), columns=[column], comment=text, checks=[text], definition=text)
    assert len(TableRenderer(build_catalog(table)).render_table(table, TableStyle(has_details=True)).splitlines()) == 3


def test_view_definition_on_one_line_preserves_strings_and_comments():
    view = Table(TableName("", "s0", "v"), TableKind.VIEW, definition="SELECT 'a  --b' -- it's why\n  FROM t")
    assert render_schema(build_catalog(view), 999, tables=["v"]).endswith("SELECT 'a  --b' /* it's why */ FROM t")


def test_unenforced_keys_invisible_indexes_and_row_security_are_marked():
    name = TableName("", "s0", "t")
    table = Table(
        name,
        columns=[Column("a", "int", TypeCategory.INTEGER, is_nullable=False)],
        foreign_keys=[ForeignKey(("a",), name, ("a",), "not enforced")],
        indexes=[Index("by_a", ("a",), is_invisible=True)],
        has_row_security=True,
    )
    assert render_schema(build_catalog(table), 999, tables=["t"]).splitlines()[1:] == [
        "t (row security): a int -> t.a (not enforced)",
        "  indexes: by_a (a) invisible",
        "  referenced by: t.a (not enforced)",
    ]


def test_table_named_note_is_quoted_to_differ_from_note_line():
    table = Table(TableName("", "s0", "note"), columns=[Column("a", "int", TypeCategory.INTEGER)])
    assert render_schema(build_catalog(table), 999).splitlines()[1] == '"note": a int?'
