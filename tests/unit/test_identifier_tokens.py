"""Matching of terms against the whole words of an identifier."""

from dbmcp.identifier_tokens import ends_with_word, has_word


def test_has_word_matches_only_whole_words():
    names = ["fee", "lateFees", "FEE_2", "coffee", "feed", "UnitPrice", "unitprice", "unit_id_price"]
    assert [name for name in names if has_word(name, "fee", "unit price")] == [*names[:3], "UnitPrice", "unitprice"]


def test_ends_with_word_matches_only_last_word():
    names = ["hourlyRate", "rate_code", "corporate"]
    assert [name for name in names if ends_with_word(name, "rate")] == ["hourlyRate"]
