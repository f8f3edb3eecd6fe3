import json

import pytest

from dbmcp.analysis.column_semantics.inference import infer_column_semantics
from dbmcp.analysis.column_semantics.json_paths import MAX_JSON_PATHS
from dbmcp.analysis.column_semantics.numbers import build_number_conversion_sql
from dbmcp.engines.sqlite.dialect import DIALECT
from dbmcp.model.catalog import Column, Index, Table, TableName
from dbmcp.model.rows import TypeCategory
from dbmcp.model.semantics import BooleanFormat, ColumnRole, JsonPath, NumberFormat, SemanticType, Sensitivity
from dbmcp.model.statistics import ColumnStatistics


def infer_semantics(values, name="x", category=TypeCategory.TEXT, statistics=None, **table_fields):
    column = Column(name, category.name.lower(), category)
    table = Table(TableName("", "", "t"), columns=[column], **table_fields)
    return infer_column_semantics(table, column, values, statistics)


def list_paths(documents, name="x"):
    semantics = infer_semantics([json.dumps(document) for document in documents], name)
    return [".".join(key or "[]" for key in path.keys) for path in semantics.json_paths]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["99.5", "1200", "N/A", "450"], NumberFormat()),
        (["12000", "45000", "99000"], NumberFormat()),
        (["1,200.50", "3"], NumberFormat(".", ",")),
        (["1,200", "1,200,000"], NumberFormat(".", ",")),
        (["1,200", "0,125"], NumberFormat(",", "")),
        (["1,200", "3,5"], NumberFormat(",", "")),
        (["1.200", "0.125"], NumberFormat()),
        (["1.200,50 €", "7 €"], NumberFormat(",", ".", suffix="€")),
        (["1 200,5", "12"], NumberFormat(",", " ")),
        (["$1,200", "$950"], NumberFormat(".", ",", "$")),
        (["$5.00", "($2.50)"], NumberFormat(".", ",", "$", has_parentheses=True)),
        (["USD 5.5", "USD 7"], NumberFormat(prefix="USD")),
        (["12.5%", "-3%"], NumberFormat(suffix="%")),
        (["1e+05", "3"], NumberFormat(has_exponent=True)),
        ([f"{number:,}" for number in range(100, 3000, 150)], NumberFormat(".", ",")),
    ],
)
def test_number_format_is_inferred_from_values(values, expected):
    semantics = infer_semantics(values)
    assert (semantics.number_format, semantics.role) == (expected, ColumnRole.MEASURE)


@pytest.mark.parametrize("values", [["1,200"], ["1,200", "950", "3,400"], ["1.200", "3.450"], ["€1,799", "€1,659"]])
def test_ambiguous_separator_is_not_converted(values):
    semantics = infer_semantics(values, "amount")
    assert semantics.number_format.is_ambiguous
    with pytest.raises(ValueError, match="ambiguous"):
        build_number_conversion_sql(DIALECT, "amount", semantics)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", ["01037", "90210", "7"]),
        ("amount", ["01037", "90210"]),
        ("x", ["90210", "10001", "60614"]),
        ("x", ["+4930123456", "+15551234567"]),
        ("x", ["555 123 456", "555 987 654"]),
        ("x", ["4111111111111111", "12"]),
        ("customer_id", ["1", "25"]),
        ("version", ["1.10", "1.2"]),
        ("x", ["123e4567-e89b-12d3-a456-426614174000"]),
    ],
)
def test_digit_codes_are_identifiers(name, values):
    semantics = infer_semantics(values, name)
    assert (semantics.number_format, semantics.role) == (None, ColumnRole.IDENTIFIER)


@pytest.mark.parametrize(
    "values", [["$5", "€7"], ["1,5", "2.5"], ["5 kg", "7 lb"], ["10.0.0.1"], ["1", "a", "b"], ["12E3", "7"], ["１２"]]
)
def test_mixed_or_other_text_is_not_a_number(values):
    assert infer_semantics(values).number_format is None


def test_numeric_column_that_stores_text_gets_a_number_format():
    assert infer_semantics([5, "N/A", 12], category=TypeCategory.INTEGER).number_format == NumberFormat()
    assert infer_semantics([5, 12], category=TypeCategory.INTEGER).number_format is None


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("x", ["Y", "N", "n", ""], BooleanFormat(("Y",), ("N", "n"))),
        ("x", ["false"], BooleanFormat((), ("false",))),
        ("is_paid", ["1", "0"], BooleanFormat(("1",), ("0",))),
        ("x", ["1", "0"], None),
        ("sex", ["F", "F"], None),
        ("country", ["NO"], None),
        ("x", ["yes", "no", "maybe"], None),
    ],
)
def test_boolean_format_is_inferred_from_values(name, values, expected):
    assert infer_semantics(values, name).boolean_format == expected


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("x", ["5", "NA", "NA", "-", "", "null", "unknown"], ("NA", "-", "", "null", "unknown")),
        ("x", ["2025-03-01", "0000-00-00"], ("0000-00-00",)),
        ("x", ["N14228", "N24211", "NA"], ("NA",)),
        ("x", ["DE", "US", "NA", "N/A"], ("N/A",)),
        ("x", ["EMEA", "APAC", "NA"], ()),
        ("x", ["NA"], ()),
        ("x", ["+", "-"], ()),
        ("x", ["gzip", "none", "unknown"], ()),
    ],
)
def test_placeholders_depend_on_the_other_values(name, values, expected):
    assert infer_semantics(values, name).placeholders == expected


def test_json_paths_are_leaves_with_their_types():
    document = json.dumps({"channel": "web", "utm": {"source": "ad"}, "items": [{"qty": 1}], "tags": ["a"]})
    assert infer_semantics([document] * 5).json_paths == (
        JsonPath(("channel",), "string"),
        JsonPath(("utm", "source"), "string"),
        JsonPath(("items", None, "qty"), "number"),
        JsonPath(("tags",), "array"),
    )


@pytest.mark.parametrize(
    "key", ["1042", "ann@example.com", "user_1042", "2025-03-01", "10.0.0.1", "SKU-17", "alice", "John Smith"]
)
def test_json_keys_that_are_data_are_omitted(key):
    assert list_paths([{"scores": {key: {"total": 1}}}]) == ["scores"]


def test_json_keys_that_never_recur_are_omitted():
    assert list_paths([{"votes": {key: 1}} for key in ("zorblax", "quux", "wibble", "fnord")]) == ["votes"]


def test_json_keys_of_a_confidential_column_are_omitted():
    assert list_paths([{"peanuts": True}], "allergies") == []


def test_json_paths_are_bounded():
    semantics = infer_semantics([json.dumps({f"field_{letter}": 1 for letter in "abcdefghijklmnopqrstuvwxyz"})])
    assert len(semantics.json_paths) == MAX_JSON_PATHS
    assert semantics.has_more_json_paths
    assert infer_semantics(["[" * 100_000], category=TypeCategory.JSON).json_paths == ()


def test_truncated_json_gives_the_paths_of_its_complete_members():
    assert infer_semantics(['{"a": {"b": "x,}", "c": "cut']).json_paths == (JsonPath(("a", "b"), "string"),)


@pytest.mark.parametrize("value", ["[INFO] started, then stopped", "{a,b}", "{{name}}, hello"])
def test_bracketed_text_is_not_json(value):
    assert infer_semantics([value]).semantic_type is SemanticType.TEXT


@pytest.mark.parametrize(
    ("name", "category", "values", "expected"),
    [
        ("deleted_at", TypeCategory.TIMESTAMP, [None, "2025-03-01 10:00:00"], (None,)),
        ("deleted_at", TypeCategory.TIMESTAMP, [], (None,)),
        ("deleted_at", TypeCategory.TIMESTAMP, ["2025-03-01 10:00:00"], ()),
        ("timedeleted", TypeCategory.INTEGER, [0, 1741608000], ("0",)),
        ("is_deleted", TypeCategory.INTEGER, [0, 1, None], ("0", None)),
        ("del_flag", TypeCategory.TEXT, ["0", "2"], ("0",)),
        ("deleted", TypeCategory.TEXT, ["N", "Y"], ("N",)),
        ("deleted_by", TypeCategory.INTEGER, [None, 7], ()),
        ("can_delete", TypeCategory.INTEGER, [0, 1], ()),
        ("lines_deleted", TypeCategory.INTEGER, [0, 40], ()),
    ],
)
def test_soft_delete_column_gives_the_values_of_undeleted_rows(name, category, values, expected):
    semantics = infer_semantics(values, name, category)
    assert semantics.not_deleted_values == expected
    assert (semantics.role is ColumnRole.SOFT_DELETE) == bool(expected)


@pytest.mark.parametrize(
    ("name", "category", "values", "expected"),
    [
        ("unit", TypeCategory.TEXT, ["usd", "eur"], ColumnRole.CURRENCY),
        ("currency_id", TypeCategory.INTEGER, [1, 2], ColumnRole.CURRENCY),
        ("currency_code", TypeCategory.TEXT, [], ColumnRole.CURRENCY),
        ("amount_in_currency", TypeCategory.TEXT, ["5.5"], ColumnRole.MEASURE),
        ("language", TypeCategory.TEXT, ["PHP"] * 5, ColumnRole.CATEGORY),
        ("tenant_id", TypeCategory.INTEGER, [1, 2], ColumnRole.TENANT),
        ("account_id", TypeCategory.INTEGER, [1, 2], ColumnRole.IDENTIFIER),
        ("status", TypeCategory.INTEGER, [1, 2] * 5, ColumnRole.CATEGORY),
        ("quantity", TypeCategory.INTEGER, [1, 2] * 5, ColumnRole.MEASURE),
        ("year", TypeCategory.INTEGER, [2013], ColumnRole.UNKNOWN),
    ],
)
def test_role(name, category, values, expected):
    assert infer_semantics(values, name, category).role is expected


def test_keys_decide_whether_a_column_is_a_tenant():
    indexes = [Index("a", ("account_id", "name")), Index("b", ("account_id", "created_at"))]
    assert infer_semantics([], "account_id", indexes=indexes).role is ColumnRole.TENANT
    assert infer_semantics([], "tenant_id", primary_key=("tenant_id",)).role is ColumnRole.IDENTIFIER


def test_statistics_replace_a_missing_sample():
    assert infer_semantics([], statistics=ColumnStatistics(3, table_row_count=900)).role is ColumnRole.CATEGORY
    complete = ColumnStatistics(most_common_values=(("yes", 0.6), ("no", 0.4)))
    assert infer_semantics([], statistics=complete).semantic_type is SemanticType.BOOLEAN
    partial = ColumnStatistics(most_common_values=(("yes", 0.1), ("no", 0.1)))
    assert infer_semantics([], statistics=partial).semantic_type is SemanticType.TEXT


def test_sensitivity_is_part_of_the_semantics():
    assert infer_semantics(["ann@example.com"]).sensitivity is Sensitivity.PRIVATE
    assert infer_semantics([], "password").sensitivity is Sensitivity.SECRET


def test_keys_below_a_confidential_key_are_omitted():
    document = {"ui": {"theme": "dark"}, "diagnosis": {"asthma": True}, "passwords": [{"swordfish": 1}]}
    assert list_paths([document]) == ["ui.theme", "diagnosis", "passwords"]


@pytest.mark.parametrize(("name", "prefix"), [("pin", "2014051"), ("user_password", "2014-05-1")])
def test_password_that_looks_like_a_date_is_a_secret(name, prefix):
    semantics = infer_semantics([f"{prefix}{day}" for day in range(9)], name)
    assert semantics.sensitivity is Sensitivity.SECRET
    assert semantics.time_format is None


def test_time_of_a_password_change_is_public():
    semantics = infer_semantics(["2014-05-11", "2014-05-12"], "password_changed")
    assert semantics.sensitivity is Sensitivity.PUBLIC
    assert semantics.time_format


@pytest.mark.parametrize(
    ("table_name", "expected"), [("diagnoses", Sensitivity.PRIVATE), ("products", Sensitivity.PUBLIC)]
)
def test_label_column_has_the_topic_of_its_table(table_name, expected):
    column = Column("name", "text", TypeCategory.TEXT)
    table = Table(TableName("", "", table_name), columns=[column])
    assert infer_column_semantics(table, column, ["asthma"] * 5).sensitivity is expected


def test_postal_code_is_not_a_measure():
    assert infer_semantics([90210, 10001, 60614], "postal", TypeCategory.INTEGER).role is ColumnRole.IDENTIFIER
