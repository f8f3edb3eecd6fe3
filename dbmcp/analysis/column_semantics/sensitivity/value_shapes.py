"""Classifies a value by its text alone, independently of its column's name."""

import re
from collections.abc import Sequence

_PLACEHOLDERS = frozenset({"", "-", "?", "n/a", "na", "none", "null", "unknown"})
_FLAGS = frozenset({"0", "1", "t", "f", "y", "n", "true", "false", "yes", "no"})
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?(e[-+]?\d+)?|inf(inity)?)|nan", re.IGNORECASE)
_TIME = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.](\d\d|\d{4})|-?\d+ (day|mon|year)s?|-?\d+:\d\d)"
    r"(?![-.\d])([T :][-+\d:. ]*(?:[A-Z]{1,4}|[a-z\d :]*(?:day|mon)s?[\d :]*)?|\+\d+)?"
)
_YEAR = re.compile(r"\b\d{4}\b")
_JSON_KEY = re.compile(r'[{,]\s*"([^"]+)"\s*:')
_CARD_NUMBER = re.compile(r"[3-6]\d{14,15}")

_CREDENTIAL = re.compile(
    r"""\b(?:[spr]k[_-](?:live|test|proj|ant)[_-]|gh[pousr]_\w|github_pat_|glpat-|xox[a-z]-|whsec_|AKIA[A-Z\d]{8}
    |AIza[\w-]{8}|eyJ[\w-]{8}|Bearer\ \S{12}|pbkdf2[_:]|SCRAM-SHA)
    |-----BEGIN|^\$[a-z\d-]+\$|://[^/\s:]*:[^/\s]+@
    |(?i:passw(?:or)?d|pwd|secret|token|api_?key)["']?\s*(?:=|:\s*["'])""",
    re.VERBOSE,
)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z\d]{16,}")
_CONTACT = re.compile(r"\S@\S+\.\S|\w@[a-z]{2}|\d+\.\d+\.\d+\.\d+|(?:[\da-f]{1,4}:){5}|://", re.IGNORECASE)
_SERIAL = re.compile(r"(\d[ ().-]{0,2}){9}|[\da-f]{8}(-[\da-f]{4}){3}", re.IGNORECASE)

_COMMON_PASSWORD = re.compile(
    r"(passw(or)?[dt]|p[a@]ssw0rd|qwert[yz]\w*|azerty|letmein|change_?(me|it)|iloveyou|trustno|s3cre?3?t|geheim)[\d\W]*"
    r"|(pass|secret|admin|welcome|hunter|abc)[\d!@#$]+|123456\d*",
    re.IGNORECASE,
)
# Frequent passwords that are also ordinary words, so a single occurrence is no evidence.
_DICTIONARY_PASSWORDS = frozenset(
    """dragon monkey sunshine princess shadow master superman batman starwars football baseball freedom whatever
    welcome secret hello charlie cookie flower cheese pepper ginger killer mustang""".split()
)
_COMPLEX_PASSWORD = re.compile(r"(?=.*[a-z])(?=.*\d)(?=.+[!@#$%^&*])[A-Za-z\d!@#$%^&*_-]{6,}")
_PASSWORD_SYMBOL = re.compile(r"[!@#$%^&*?~]")
_LETTERS_WITH_DIGITS = re.compile(r"(?=.*[a-z])(?=.*\d)[A-Za-z\d]{6,}")


def is_placeholder(value: str) -> bool:
    """Return whether `value` represents a missing value, such as `n/a`."""
    return value.strip().lower() in _PLACEHOLDERS


def is_flag(value: str) -> bool:
    """Return whether `value` spells a boolean, such as `1`, `t` or `yes`."""
    return value.lower() in _FLAGS


def is_number(value: str) -> bool:
    """Return whether `value` is a decimal or floating-point literal, including infinity and NaN."""
    return _NUMBER.fullmatch(value) is not None


def is_time(value: str) -> bool:
    """Return whether `value` is a date, a timestamp, a time of day or an interval."""
    return _TIME.fullmatch(value) is not None


def extract_year(timestamp_text: str) -> int | None:
    """Return the first four-digit number in `timestamp_text`, or None."""
    year = _YEAR.search(timestamp_text)
    return int(year[0]) if year else None


def list_json_keys(value: str) -> list[str]:
    """Return the object keys in `value`. It may be truncated, so it is searched instead of parsed."""
    return _JSON_KEY.findall(value)


def is_card_number(value: str) -> bool:
    """Return whether `value` has the first digit and the length of a payment card number."""
    return _CARD_NUMBER.fullmatch(value) is not None


def is_secret(value: str, is_identifier: bool) -> bool:
    """Return whether `value` contains a credential in a known format or, unless `is_identifier`, a random string."""
    if _CREDENTIAL.search(value):
        return True
    return not is_identifier and any(map(_is_random_string, _ALPHANUMERIC_RUN.findall(value)))


def is_personal(value: str, is_identifier: bool) -> bool:
    """Return whether `value` contains an email, IP or web address or, unless `is_identifier`, a long number or UUID."""
    return bool(_CONTACT.search(value) or (not is_identifier and _SERIAL.search(value)))


def is_complex_password(value: str) -> bool:
    """Return whether `value` has letters, a digit and a symbol, as password policies require.

    A color such as `#ff00aa` does not match.
    """
    return _COMPLEX_PASSWORD.fullmatch(value) is not None


def is_common_password(value: str) -> bool:
    """Return whether `value` is a well-known weak password, such as `qwerty` or `admin123`."""
    return _COMMON_PASSWORD.fullmatch(value) is not None


def are_likely_passwords(values: Sequence[str]) -> bool:
    """Return whether `values` include a common password, or enough of them resemble passwords."""
    if any(map(is_common_password, values)):
        return True
    dictionary_count = sum(value in _DICTIONARY_PASSWORDS for value in values)
    if dictionary_count > 1 and 2 * dictionary_count > len(values):
        return True
    candidates = [value for value in values if _has_password_shape(value)]
    # Labels such as `level1` and `level2` differ only in their number.
    stems = {value.rstrip("0123456789") for value in candidates}
    is_numbered_series = len(candidates) > len(stems) and all(stem.isalpha() for stem in stems)
    return bool(candidates) and not is_numbered_series and 3 * len(candidates) >= len(values)


def _has_password_shape(value: str) -> bool:
    if len(value) < 6 or " " in value or not any(map(str.isalpha, value)):
        return False
    return bool(_PASSWORD_SYMBOL.search(value)) or any(map(_LETTERS_WITH_DIGITS.fullmatch, re.split("[-_.]", value)))


def _is_random_string(text: str) -> bool:
    """Random text often alternates between digits, upper case and lower case; `PaymentIntentCreated2` seldom does."""
    if text.isdigit():
        return False
    segments = re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+", text)
    return len(text) < 4 * len(segments) or (len(text) >= 24 and not text.isalpha() and text.islower())
