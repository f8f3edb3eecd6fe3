"""Redaction of hidden names in an engine's error message."""

import pytest

from dbmcp.guard.hiding.text_matching import NameMatcher


@pytest.mark.parametrize("name", ["pay_plan", "pay plan", "pay-plan", "pay$plan", "pay (2026)", "薪资 计划"])
def test_name_with_special_characters_is_redacted(name):
    message = f'table "{name}" violates constraint "fk_{name.upper()}_check"'
    assert NameMatcher([name]).redact_names(message) == 'table "(hidden)" violates constraint "(hidden)"'


def test_two_names_in_one_word_are_redacted_once():
    assert NameMatcher(["pay", "bonus"]).redact_names("index pay_bonus_key failed") == "index (hidden) failed"


def test_allowed_name_containing_hidden_name_is_not_redacted():
    assert NameMatcher(["pay"], {"pay_date"}).redact_names("pay_date, payment, pay") == "pay_date, payment, (hidden)"
