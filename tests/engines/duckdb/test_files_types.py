"""The type and the values that a column of text gets."""

import pytest

from dbmcp.engines.duckdb.files.column_types import SAMPLE_ROW_COUNT
from support.data_files import load_file


def load_column(tmp_path, values, separator=","):
    lines = [f"id{separator}x", *(f'{index}{separator}"{value}"' for index, value in enumerate(values))]
    return load_file(tmp_path, "\n".join(lines))


@pytest.mark.parametrize(
    ("values", "sql_type", "expected"),
    [
        (["10.10", "0.2", "-3"], "DECIMAL(18,2)", ["10.10", "0.20", "-3.00"]),
        (["1234567890123456789", "1"], "BIGINT", None),
        (["9999999999999999999", "1"], "DECIMAL(38,0)", None),
        (["1" * 39, "1"], "VARCHAR", None),
        (["12345678901234567.89", "0.01"], "DECIMAL(38,2)", None),
        (["1.123456789012345678", "2.000000000000000001"], "DECIMAL(38,18)", None),
        (["10.357019999999999", "0.5"], "DOUBLE", None),
        (["1.01E+01", "2e-02", "3"], "DECIMAL(18,2)", ["10.10", "0.02", "3.00"]),
        (["6.02e23", "1e-30", "-inf"], "DOUBLE", ["6.02e+23", "1e-30", "-inf"]),
        (["1.23457E+18", "1234567890123456789"], "VARCHAR", None),
        ([".5", "+1.5"], "DECIMAL(18,1)", ["0.5", "1.5"]),
        (["01037", "10115"], "VARCHAR", None),
        (["+4915112345678", "+14155550123"], "VARCHAR", None),
        (["192.168.100.200", "10.100.200.123"], "VARCHAR", None),
        (["12E3", "45E1"], "VARCHAR", None),
        (["0x10", "1_000"], "VARCHAR", None),
        (["1,234.50", "12"], "DECIMAL(18,2)", ["1234.50", "12.00"]),
        (["1.234,50", "-0,2"], "DECIMAL(18,2)", ["1234.50", "-0.20"]),
        (["1\u202f234,5", "7"], "DECIMAL(18,1)", ["1234.5", "7.0"]),
        (["1'234.5", "12,34,567"], "DECIMAL(18,1)", ["1234.5", "1234567.0"]),
        (["$1,234", "($5)", "-$6"], "BIGINT", ["1234", "-5", "-6"]),
        (["10,10 €", "5,00-", "\u22121"], "DECIMAL(18,2)", ["10.10", "-5.00", "-1.00"]),
        ([" $1,234.50 ", " $-   ", " $(5.00)"], "DECIMAL(18,2)", ["1234.50", "0.00", "-5.00"]),
        (["1,50 €", "-   €"], "DECIMAL(18,2)", ["1.50", "0.00"]),
        (['=""01037""', '=""90210""'], "VARCHAR", ["01037", "90210"]),
        (["$5", "€5"], "VARCHAR", None),
        (["12.5%", "3 %"], "DECIMAL(18,1)", ["12.5", "3.0"]),
        (["12.5%", "0.3"], "VARCHAR", None),
        (["1.234", "5.678"], "DECIMAL(18,3)", None),
        (["1,200", *"123456789"], "BIGINT", ["1200", *"123456789"]),
        (["1.5", "2,5"], "VARCHAR", None),
        ([" 1", "NA", "n/a", "-", "", "2 "], "BIGINT", ["1", None, None, None, None, "2"]),
        (["TRUE", "false"], "BOOLEAN", ["true", "false"]),
        (["2024-01-05", "2024-2-3", "0000-00-00"], "DATE", ["2024-01-05", "2024-02-03", None]),
        (["13/01/2024", "01/02/2024"], "DATE", ["2024-01-13", "2024-02-01"]),
        (["1/13/2024", "1/2/2024"], "DATE", ["2024-01-13", "2024-01-02"]),
        (["5 Jan 2024", "06-FEB-2024", "March 7, 2024"], "DATE", ["2024-01-05", "2024-02-06", "2024-03-07"]),
        (["2024/01/05", "2024年2月3日"], "DATE", ["2024-01-05", "2024-02-03"]),
        (["1/13/2024 1:05 PM", "1/14/2024"], "TIMESTAMP", ["2024-01-13 13:05:00", "2024-01-14 00:00:00"]),
        (["2024-01-05T10:00", "2024-01-05 9:00:01.5"], "TIMESTAMP", ["2024-01-05 10:00:00", "2024-01-05 09:00:01.5"]),
        (
            ["2024-01-05T10:00:00+02:00", "2024-01-05T10:00:00Z", "2024-01-05 10:00:00 -0130"],
            "TIMESTAMP WITH TIME ZONE",
            ["2024-01-05 08:00:00+00", "2024-01-05 10:00:00+00", "2024-01-05 11:30:00+00"],
        ),
        (["2024-01-05T10:00:00.1234567Z"], "TIMESTAMP WITH TIME ZONE", ["2024-01-05 10:00:00.123456+00"]),
        (["9:05:00", "23:59:59"], "TIME", ["09:05:00", "23:59:59"]),
    ],
)
def test_values_are_converted_exactly(tmp_path, values, sql_type, expected):
    table = load_column(tmp_path, values)
    assert (table.types["x"], table.get_column("x")) == (sql_type, expected or values)


@pytest.mark.parametrize(
    ("values", "separator", "cause"),
    [
        (["01/02/2024", "03/04/2024"], ",", "day and month are ambiguous"),
        (["01.02.2024 10:00"], ";", "strptime(x, '%d.%m.%Y %H:%M')"),
        (["13/01/2024", "01/13/2024"], ",", "mixes date formats"),
        (["13/01/24", "14/01/24"], ",", "two-digit years"),
        (["2024-01-05 10:00:00Z", "2024-01-05 10:00:00"], ",", "UTC offset"),
        (["2024-02-30", "2024-01-01"], ",", "invalid"),
        (["1,234", "12"], ",", "decimal or a thousands separator"),
        (["1.234", "12"], ";", "decimal or a thousands separator"),
        (["1", "2", "3", "about 4"], ",", "some values are not numbers"),
    ],
)
def test_ambiguous_column_stays_text_and_names_the_cause(tmp_path, values, separator, cause):
    table = load_column(tmp_path, values, separator)
    assert (table.types["x"], table.get_column("x")) == ("VARCHAR", values)
    assert cause in table.column_notes["x"]


@pytest.mark.parametrize(
    ("early_value", "late_value", "sql_type", "expected"),
    [
        ("1", "n/a", "BIGINT", ["1", None]),
        ("1", "2.5", "DECIMAL(18,1)", ["1.0", "2.5"]),
        ("1.5", "2.555", "DECIMAL(18,3)", ["1.500", "2.555"]),
        ("1", "01037", "VARCHAR", None),
        ("1", "9999999999999999999", "DECIMAL(38,0)", None),
        ("1", "1_000", "VARCHAR", None),
        ("1", "0x10", "VARCHAR", None),
        ("1", "12e2", "VARCHAR", None),
        ("1", "unknown", "VARCHAR", None),
        ("$1", "€1", "VARCHAR", None),
        (
            "0.3333333333333333",
            "0.12345678901234567891",
            "DECIMAL(38,20)",
            ["0.33333333333333330000", "0.12345678901234567891"],
        ),
        ("", "7", "BIGINT", [None, "7"]),
        ("NA", "7", "BIGINT", [None, "7"]),
        ("1.234", "1.234,5", "DECIMAL(18,1)", ["1234.0", "1234.5"]),
        ("1,234", "1,5", "DECIMAL(18,3)", ["1.234", "1.500"]),
        ("01/02/2024", "13/02/2024", "DATE", ["2024-02-01", "2024-02-13"]),
        ("01/02/2024", "01/13/2024", "DATE", ["2024-01-02", "2024-01-13"]),
        ("13/02/2024", "02/13/2024", "VARCHAR", None),
        ("2024-01-01", "2024-01-01 10:30", "TIMESTAMP", ["2024-01-01 00:00:00", "2024-01-01 10:30:00"]),
        ("2024-01-01", "2024-02-30", "VARCHAR", None),
        ("true", "maybe", "VARCHAR", None),
        ("a", " b ", "VARCHAR", ["a", "b"]),
    ],
)
def test_value_after_the_sample_decides_the_type(tmp_path, early_value, late_value, sql_type, expected):
    table = load_column(tmp_path, [early_value] * (SAMPLE_ROW_COUNT + 10) + [late_value])
    values = table.get_column("x")
    assert len(values) == SAMPLE_ROW_COUNT + 11
    assert (table.types["x"], [values[0], values[-1]]) == (sql_type, expected or [early_value, late_value])


def test_another_column_resolves_the_decimal_separator(tmp_path):
    table = load_file(tmp_path, "price;count\n10,5;1.234\n")
    assert table.rows == [("10.5", "1234")]


def test_na_is_null_in_text_but_not_among_country_codes(tmp_path):
    table = load_file(tmp_path, "country,city,amount\nNA,Windhoek,NA\nDE,NA,5\n")
    assert table.rows == [("NA", "Windhoek", None), ("DE", None, "5")]
    assert "kept as text" in table.column_notes["country"]


def test_na_in_several_text_columns_is_null(tmp_path):
    table = load_file(tmp_path, "firm,fax,region\nAcme,NA,NA\nNA,12-34,EMEA\nBolt,NA,APAC\nCog,NA,LatAm\n")
    assert table.rows[:2] == [("Acme", None, "NA"), (None, "12-34", "EMEA")]


def test_quotes_tell_the_text_na_from_a_missing_value_of_r(tmp_path):
    table = load_file(tmp_path, '"id","country"\n1,"NA"\n2,NA\n3,"DE"\n4,""\n\n,\nNA,NA\n')
    assert table.get_column("country") == ["NA", None, "DE", None, None]


def test_postal_codes_get_no_advice_to_cast(tmp_path):
    assert load_column(tmp_path, ["0171", "70174", "T6G 2C7"]).column_notes == {}


def test_clean_file_has_no_notes(tmp_path):
    table = load_file(tmp_path, "id,zip,amount,day,name\n1,01037,10.10,2024-01-05,None\n2,10115,,2024-01-06,-\n")
    assert (table.note, table.column_notes, table.get_column("name")) == ("", {}, ["None", "-"])
