"""Handles arguments as hosts send them: with host-specific keys, and with empty values for omitted arguments."""

import json
import re
from collections.abc import Collection, Mapping
lazy from difflib import get_close_matches

from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard.parser_limits import MAX_SQL_CHARACTERS as MAX_SQL_CHARACTERS

MAX_ARGUMENT_COUNT = 200
MAX_REPORTED_PROBLEMS = 5
MAX_NAME_CHARACTERS = 50  # an unknown name is truncated to this before it is compared or quoted
MAX_TEXT_CHARACTERS = 2_000
MAX_EXPRESSION_CHARACTERS = 50_000

_MAX_CHARACTERS = {
    **dict.fromkeys(("sql", "inputs"), MAX_SQL_CHARACTERS),
    **dict.fromkeys(("table", "value", "where", "by", "tables", "columns"), MAX_EXPRESSION_CHARACTERS),
}
_EMPTY_VALUES_AS_TEXT = frozenset({"null", "None", "undefined", "[]", "{}"})
# Matched against the name in lower case, without separators.
_HOST_KEY = re.compile(
    r"(mcp)?(tool(call|use)?|call|session|request|trace|span|correlation|conversation|thread|chat|message|run"
    r"|execution|workflow|agent)id"
    r"|tool(name|action|summary)?|chatinput|meta(data)?|progresstoken|traceparent|waitforprevious|taskprogress"
    r"|randomstring|reason(ing)?|explanation|intent|thought"
)
# A name that contains one of these words would change the result, so it must not be ignored.
_RESULT_CHANGING_WORDS = frozenset(
    "where filter filters condition conditions predicate criteria having limit offset page top rows order sort group "
    "by from to since until start end date dry dryrun database db catalog schema table tables column columns fields "
    "preview simulate rollback commit query sql statement params parameters args bindings values search "
    "pattern format".split()
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def check_argument_sizes(values: Mapping[str, object], declared: Collection[str], default_limit: int) -> None:
    """Raise PolicyError if `values` has too many arguments, or if the value of a `declared` one is too long.

    The value of an undeclared name is never read, so it needs no limit.
    """
    if len(values) > MAX_ARGUMENT_COUNT:
        raise PolicyError(f"the call has {len(values):,} arguments; the limit is {MAX_ARGUMENT_COUNT}. Send less.")
    for name in declared:
        value = values.get(name, "")
        length = len(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        limit = max(_MAX_CHARACTERS.get(name, 0), default_limit)
        if length > limit:
            raise PolicyError(f"{name} has {length:,} characters; the limit is {limit:,}. Send less.")


def is_empty(value: object) -> bool:
    """Return whether `value` is None, "", {}, or a list of only None and ""."""
    if isinstance(value, list):
        return all(item in (None, "") for item in value)
    return value in (None, "", {})


def is_blank(value: object) -> bool:
    """Return whether `value` is empty, is white space, or is an empty value that the host serialized as text."""
    return is_empty(value) or (isinstance(value, str) and (value.isspace() or value in _EMPTY_VALUES_AS_TEXT))


def find_ignorable_argument_names(
    values: Mapping[str, object], declared: Collection[str], is_strict: bool
) -> list[str]:
    """Return the undeclared names to report as ignored, except host-specific keys and keys with empty values.

    Raises RequestError for a name that may be meant as a real argument; with `is_strict`, for every unknown name.
    """
    omitted = {_normalize_name(name) for name in declared if is_empty(values.get(name))}
    ignorable, rejected = [], []
    for full_name, value in values.items():
        if full_name in declared or is_empty(value):
            continue
        name = full_name[:MAX_NAME_CHARACTERS]
        normalized = _normalize_name(name)
        if normalized not in omitted and _HOST_KEY.fullmatch(normalized):
            continue
        if (name, value) == ("action", "sendMessage"):  # sent by n8n; another action could request a dry run
            continue
        is_private = name.startswith("_")  # by convention, a host-specific key
        if _resembles_argument(name, declared) or (is_strict and not is_private):
            rejected.append(name)
        elif not is_private:
            ignorable.append(name)
    if rejected:
        raise RequestError("; ".join(f"{name}: no such argument" for name in rejected[:MAX_REPORTED_PROBLEMS]))
    return ignorable


def _resembles_argument(name: str, declared: Collection[str]) -> bool:
    if any(word.lower() in _RESULT_CHANGING_WORDS for word in _WORD.findall(name)):
        return True
    normalized = _normalize_name(name)
    candidates = [*map(_normalize_name, declared), "where", "dryrun", "database"]
    # The similarity ratio is low for transposed letters in a short name, as in `ned` for `end`.
    is_anagram = any(sorted(normalized) == sorted(candidate) for candidate in candidates)
    return is_anagram or bool(get_close_matches(normalized, candidates, n=1, cutoff=0.66))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
