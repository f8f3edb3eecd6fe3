"""What a column's name suggests about times. A name only breaks a tie that the values leave."""

import re

from dbmcp.analysis.column_semantics.identifiers import NATURAL_KEY_SUFFIXES, SURROGATE_KEY_SUFFIXES
from dbmcp.identifier_tokens import ends_with_word, has_word, split_identifier

_EVENT_WORDS = "created?|creation|inserted|updated?|modified|changed|edited|deleted|expires|expiry|added|joined"
# Matches one word of a name. Some schemas join words without a separator, as in `timecreated` and `ZSTARTDATE`.
_TIME_WORD = re.compile(
    "at|on|ts|dt|day|month|period|since|until|when|epoch|julian|jd|dob|birthday|ymd|yyyymm(dd)?|utc|start(ed)?|end(ed)?"
    f"|(last)?({_EVENT_WORDS}|login|seen|access|visit)(at|on)?"
    "|(date|time).*|.*(date|time|stamp)|.*(时间|日期).*"
)
_IDENTIFIER_WORDS = (*SURROGATE_KEY_SUFFIXES, *NATURAL_KEY_SUFFIXES, "by", "hash", "seq", "version", "ip")
_QUANTITY_WORDS = (
    "phone", "mobile", "tel", "telephone", "fax", "msisdn", "npi", "ssn", "isbn", "ean", "barcode", "sku", "zip",
    "amount", "total", "sum", "price", "cost", "revenue", "sale", "gross", "budget", "balance", "salary", "cent",
    "income", "profit", "cap", "gdp", "population", "count", "view", "size", "byte", "volume", "quantity", "score",
    "cpu", "duration", "elapsed", "latency", "lap", "uptime", "runtime", "timeout", "spent", "offset",
    "account", "caller", "callee", "follower", "subscriber", "pos", "position",
)  # fmt: skip
_CORE_DATA_NAME = re.compile("Z[A-Z0-9_]{3,}")


def _compile_event_pattern(words: str, ideographs: str) -> re.Pattern[str]:
    """Return a pattern for one of `words` in a snake-case name, alone or joined to a time word as in `timecreated`.

    `ideographs` matches anywhere, because Chinese has no word separator.
    """
    return re.compile(rf"(^|_)(last|date|time|dt|z)?({words})(at|on|date|day|time|datetime|ts|dt)?(_|$)|{ideographs}")


_SECONDARY_TIME_NAME = _compile_event_pattern(
    "last(login|seen|used|visit|access)?|updated?|modif(y|ied|ication)|changed?|edit(ed)?|delet(e|ed|ion)"
    "|expir(e|es|ed|y|ation)|(of)?birth|dob",
    "更新|修改",
)
_CREATION_TIME_NAME = _compile_event_pattern(
    "creat(e|ed|ion)|insert(ed|ion)?|sign(ed)?_?up|regist(er|ered|ration)|joined", "创建"
)


def is_secondary_time_name(name: str) -> bool:
    """Return whether `name` suggests a time other than that of the row's event, as `updated_at` does."""
    return _SECONDARY_TIME_NAME.search("_".join(split_identifier(name))) is not None


def is_creation_time_name(name: str) -> bool:
    """Return whether `name` suggests the time at which the row was created."""
    return _CREATION_TIME_NAME.search("_".join(split_identifier(name))) is not None


def has_time_word(name: str) -> bool:
    """Return whether a word of `name` suggests a time, as in `created_at` or `orderDate`."""
    return any(map(_TIME_WORD.fullmatch, split_identifier(name)))


def is_identifier_name(name: str) -> bool:
    """Return whether `name` suggests an identifier, as `created_by` and `date_key` do."""
    return ends_with_word(name, *_IDENTIFIER_WORDS)


def is_quantity_name(name: str) -> bool:
    """Return whether `name` suggests an amount, a duration or a phone number. `sale_time` does not."""
    if ends_with_word(name, "at", "on", "ts", "date", "timestamp", "epoch"):
        return False
    if has_time_word(name) and not has_word(name, "duration", "elapsed", "latency", "lap", "total", "cpu"):
        return ends_with_word(name, *_QUANTITY_WORDS)
    return has_word(name, *_QUANTITY_WORDS)


def has_subsecond_unit(name: str) -> bool:
    """Return whether `name` ends in a unit shorter than a second, as `time_ms` does."""
    return ends_with_word(name, "ms", "ns", "millis", "micros", "nanos", "millisecond", "microsecond", "nanosecond")


def is_core_data_name(name: str) -> bool:
    """Return whether `name` has the form that Apple's Core Data gives to an attribute, such as `ZSTARTDATE`."""
    return _CORE_DATA_NAME.fullmatch(name) is not None
