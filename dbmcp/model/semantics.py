"""What a column holds and is used for, as `analysis/column_semantics` infers it."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from dbmcp.model.time_format import TimeFormat


class SemanticType(Enum):
    """What the values of a column represent, whatever its declared type."""

    TIME = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    JSON = auto()
    TEXT = auto()
    UNKNOWN = auto()


class ColumnRole(Enum):
    """How queries use a column."""

    IDENTIFIER = auto()  # a key or a code, on which arithmetic has no meaning
    MEASURE = auto()  # a quantity
    CATEGORY = auto()  # a few recurring values
    SOFT_DELETE = auto()  # marks rows as deleted
    CURRENCY = auto()  # the currency of the amounts in its row
    TENANT = auto()  # the customer account that owns the row
    UNKNOWN = auto()


class Sensitivity(Enum):
    """How confidential the values of a column are."""

    PUBLIC = auto()
    PRIVATE = auto()  # personal data, or text with no evidence that it is harmless
    SECRET = auto()  # a password, a key or a token


class NumberFormat(NamedTuple):
    """The notation of numbers that are stored as text."""

    decimal_separator: str = "."
    group_separator: str = ""  # between thousands
    prefix: str = ""  # such as `$`
    suffix: str = ""  # such as `%` or `€`; `12%` converts to 12
    has_parentheses: bool = False  # `(5)` is -5
    has_exponent: bool = False
    is_ambiguous: bool = False  # every separator is like that of `1,200`, so the values must not be converted


class BooleanFormat(NamedTuple):
    """The stored spellings of booleans that are stored as text."""

    true_values: tuple[str, ...]
    false_values: tuple[str, ...]


class JsonPath(NamedTuple):
    """The path from the root of a JSON document to a value."""

    keys: tuple[str | None, ...]  # None stands for the elements of an array
    value_type: str  # string, number, boolean, array, object, null or mixed


@dataclass(frozen=True, slots=True)
class ColumnSemantics:
    """The inferred meaning of a column. The guard, `hide` and `mask` never depend on it."""

    semantic_type: SemanticType = SemanticType.UNKNOWN
    role: ColumnRole = ColumnRole.UNKNOWN
    sensitivity: Sensitivity = Sensitivity.PUBLIC  # of the sampled values only; check any other value before showing it
    time_format: TimeFormat | None = None  # set for SemanticType.TIME
    number_format: NumberFormat | None = None  # set only for numbers stored as text
    boolean_format: BooleanFormat | None = None  # set only for booleans stored as text
    placeholders: tuple[str, ...] = ()  # stored values that stand for a missing value, most common first
    json_paths: tuple[JsonPath, ...] = ()  # most common first
    has_more_json_paths: bool = False
    not_deleted_values: tuple[str | None, ...] = ()  # for SOFT_DELETE, the values of undeleted rows; None is NULL
