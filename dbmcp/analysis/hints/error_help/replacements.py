"""Selects the native equivalent of a call in another dialect, and fills in the user's fraction or time format."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from dbmcp.dialect.differences import DialectDifferences
from dbmcp.dialect.function_equivalents import AMBIGUOUS_FUNCTION_ALIASES, CALLS_BY_OPERATION

DEFAULT_FRACTION = "0.9"
_TOKEN = re.compile(r"'[^']*'|\w+")
_STRING = re.compile(r"'([^']*)'")
_FRACTION = re.compile(r"(?:^|,)\s*(0?\.\d+|[01](?:\.0*)?)\s*\)")  # the last argument of percentile_cont(0.95)
_EXAMPLE_COLUMNS = frozenset("t d d2 s n m x".split())
_WITHIN_GROUP = re.compile(r"\s*within\s+group\s*\(", re.IGNORECASE)

# Each row is one field, in the notations of strftime, date_format and to_char.
_FORMAT_FIELDS = (
    ("%Y", "%Y", "YYYY"),
    ("%m", "%m", "MM"),
    ("%d", "%d", "DD"),
    ("%j", "%j", "DDD"),
    ("%H", "%H", "HH24"),
    ("%M", "%i", "MI"),
    ("%S", "%s", "SS"),
    ("%S", "%S", "SS"),
)
_NOTATION_INDEXES = {"strftime": 0, "format_date": 0, "date_format": 1, "to_char": 2}
_FORMAT_TOKEN = re.compile(r"%.|YYYY|DDD|HH24|MM|DD|MI|SS|.", re.DOTALL)
_FORMAT_SEPARATORS = frozenset("-/.:, 0")
FORMAT_FUNCTIONS = frozenset(_NOTATION_INDEXES)


class Replacement(NamedTuple):
    """An example in another dialect (`foreign`), and the SQL that returns the same value in this one (`native`)."""

    foreign: str
    native: str


def build_call_replacement(differences: DialectDifferences, function_name: str, following_text: str) -> Replacement:
    """Return the replacement for a call of `function_name`, which is one of `differences.missing_functions`.

    `following_text` is the SQL after the call's opening parenthesis.
    """
    call_pattern = re.compile(rf"\b{AMBIGUOUS_FUNCTION_ALIASES.get(function_name, function_name)}\(", re.IGNORECASE)
    candidates = []
    for operation, native in differences.operation_replacements.items():
        candidates += [
            Replacement(foreign, native) for foreign in CALLS_BY_OPERATION[operation] if call_pattern.search(foreign)
        ]
    arguments = _truncate_at_closing_parenthesis(following_text)
    if function_name in FORMAT_FUNCTIONS:
        replacement = _build_format_call_replacement(differences, function_name, arguments, candidates)
        if replacement:
            return replacement
    closest = select_closest_replacement(candidates, f"{function_name}({arguments}")

    fraction_match = _FRACTION.search(arguments)
    # The fraction always has a decimal point, because subtracting an integer from an unsigned rank can overflow.
    fraction = f"{Decimal(fraction_match[1]) + Decimal('0.0'):f}" if fraction_match else DEFAULT_FRACTION
    within_group = _WITHIN_GROUP.match(following_text, len(arguments))
    order_by_sql = _truncate_at_closing_parenthesis(following_text[within_group.end() :]) if within_group else ""
    is_descending = "{direction}" in closest.foreign and "desc" in _TOKEN.findall(order_by_sql.lower())
    direction = " DESC" if is_descending else ""
    foreign, native = (text.replace("{fraction}", fraction).replace("{direction}", direction) for text in closest)
    return Replacement(foreign, native)


def _build_format_call_replacement(
    differences: DialectDifferences, function_name: str, arguments: str, candidates: Sequence[Replacement]
) -> Replacement | None:
    """Return the `format_day` example, with the user's format if all its fields can be translated, or None."""
    native_day_format = differences.operation_replacements.get("format_day")
    example = next((candidate for candidate in candidates if candidate.native == native_day_format), None)
    strings = _STRING.findall(arguments)
    if example is None or not strings:
        return None
    # The format is first in strftime('%Y', d), and last in date_format(d, '%Y').
    time_format = strings[0 if example.foreign.startswith(f"{function_name}('") else -1]
    # Letter case matters: %W is the week, and %w is the weekday.
    if identical := [candidate for candidate in candidates if f"'{time_format}'" in candidate.foreign]:
        return identical[0]
    native_function = example.native.partition("(")[0].lower()
    if native_function not in FORMAT_FUNCTIONS:
        return example
    translated = translate_time_format(time_format, function_name, native_function)
    if not translated:
        return example
    return Replacement(_STRING.sub(f"'{time_format}'", example.foreign), _STRING.sub(f"'{translated}'", example.native))


def select_closest_replacement(candidates: Sequence[Replacement], user_sql: str) -> Replacement:
    """Return the candidate whose `foreign` example shares the most tokens with `user_sql`, then the shortest."""
    user_tokens = _extract_tokens(user_sql)

    def score_candidate(candidate: Replacement) -> tuple[int, int]:
        tokens = _extract_tokens(candidate.foreign)
        shared_count = len(tokens & user_tokens)
        return shared_count, -len(tokens) if shared_count > 1 else 0

    return max(candidates, key=score_candidate)


def _extract_tokens(sql: str) -> set[str]:
    """Return the words and strings of `sql`. Strings are also included unquoted, so that 'day' partly matches DAY."""
    tokens = set(_TOKEN.findall(sql.lower()))
    return (tokens | {token.strip("'") for token in tokens}) - _EXAMPLE_COLUMNS


def _truncate_at_closing_parenthesis(text: str) -> str:
    """Return `text` up to and including the parenthesis that closes one opened before `text`."""
    depth = 1
    for index, character in enumerate(text):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        if not depth:
            return text[: index + 1]
    return text


def translate_time_format(time_format: str, source_function: str, target_function: str) -> str | None:
    """Return `time_format` in the notation of `target_function`, or None if a field has no translation.

    For example, `%H:%i` for date_format is `HH24:MI` for to_char.
    """
    source, target = _NOTATION_INDEXES[source_function], _NOTATION_INDEXES[target_function]
    translations = {field[source]: field[target] for field in reversed(_FORMAT_FIELDS)}
    tokens = _FORMAT_TOKEN.findall(time_format.upper() if source_function == "to_char" else time_format)
    if translations.keys().isdisjoint(tokens) or not _FORMAT_SEPARATORS.issuperset(set(tokens) - translations.keys()):
        return None
    return "".join(translations.get(token, token) for token in tokens)
