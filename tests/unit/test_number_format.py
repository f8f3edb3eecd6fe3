import pytest

from dbmcp import number_format


@pytest.mark.parametrize(
    ("number", "expected"), [(0, "0"), (1.74, "1.7"), (999, "999"), (1234, "1.2k"), (123_456, "123k"), (999_999, "1M")]
)
def test_format_compact_count_rounds_and_adds_suffix(number, expected):
    assert number_format.format_compact_count(number) == expected
