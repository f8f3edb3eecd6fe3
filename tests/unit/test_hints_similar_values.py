"""Fuzzy matching of a string literal against a column's stored values."""

import pytest

from dbmcp.analysis.hints.checks.literal_mismatch import find_similar_values

STORED_VALUES = [
    "United States",
    "United Kingdom",
    "São Paulo",
    "Sci-Fi",
    "Female",
    "cancelled",
    "INV-1002",
    "北京市",
    "",
]


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("USA", ["United States"]),
        ("UK", ["United Kingdom"]),
        ("sao paulo", ["São Paulo"]),
        ("SciFi", ["Sci-Fi"]),
        ("F", ["Female"]),
        ("canceled", ["cancelled"]),
        ("inv1002", ["INV-1002"]),
        ("北京", ["北京市"]),
        ("INV-1003", []),
        ("refunded", []),
        ("上海市", []),
    ],
)
def test_find_similar_values_matches_case_accents_typos_and_abbreviations(literal, expected):
    assert find_similar_values(literal, STORED_VALUES) == expected
