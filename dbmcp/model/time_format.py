"""How a column stores times, as `analysis/column_semantics` infers it."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from dbmcp.model.periods import Period

# A number counts as a time from 1973 to 2283. The ranges of the Unix units are then disjoint, and exclude 0.
MIN_EPOCH_SECONDS = 100_000_000
MAX_EPOCH_SECONDS = 9_900_000_000
ISO_DATE_PATTERN = "%Y-%m-%d"


class Epoch(NamedTuple):
    """A count of equal units since an origin."""

    name: str
    units_per_second: float
    origin_seconds: int = 0  # the origin, in seconds since 1970
    min_seconds: int = MIN_EPOCH_SECONDS  # the earliest valid time

    def convert_to_seconds(self, value: float) -> float:
        """Return the seconds since 1970 of the stored `value`."""
        return value / self.units_per_second + self.origin_seconds

    def convert_from_seconds(self, seconds: float) -> float:
        """Return the stored value for `seconds` since 1970. It is an exact int unless the unit exceeds a second."""
        return (seconds - self.origin_seconds) * self.units_per_second

    @property
    def valid_range(self) -> tuple[int, int]:
        """The lowest and the highest stored value that count as a time."""
        if self.units_per_second < 1:
            return 2_400_000, 2_500_000
        return int(self.convert_from_seconds(self.min_seconds)), int(self.convert_from_seconds(MAX_EPOCH_SECONDS))


UNIX_SECONDS = Epoch("epoch seconds", 1)
UNIX_MILLISECONDS = Epoch("epoch ms", 10**3)
UNIX_MICROSECONDS = Epoch("epoch µs", 10**6)
UNIX_NANOSECONDS = Epoch("epoch ns", 10**9)
JULIAN_DAYS = Epoch("Julian day", 1 / 86_400, -210_866_760_000)
DOTNET_TICKS = Epoch(".NET ticks", 10**7, -62_135_596_800)
CHROME_MICROSECONDS = Epoch("µs since 1601", 10**6, -11_644_473_600)
WINDOWS_FILETIME = Epoch("Windows FILETIME", 10**7, -11_644_473_600)
APPLE_SECONDS = Epoch("seconds since 2001", 1, 978_307_200, 1_078_307_200)
APPLE_NANOSECONDS = Epoch("ns since 2001", 10**9, 978_307_200, 1_078_307_200)


class TimeEncoding(Enum):
    """The family of a TimeFormat."""

    NATIVE = auto()  # a date or timestamp type
    ISO = auto()  # ISO 8601 text. Without a zone, each value may have a time of day or not.
    TEXT = auto()  # any other text
    DIGITS = auto()  # calendar fields without separators: 20260314
    EPOCH = auto()


class ZoneStyle(Enum):
    """How text ends in its UTC offset. Each value is its label."""

    NONE = ""
    ZULU = "Z"
    UTC = " UTC"  # also ` GMT`
    HOURS = "±hh"
    COLON = "±hh:mm"
    COMPACT = "±hhmm"
    NAMED = " ±hhmm zone"  # as Go prints it: ` +0100 CET`


@dataclass(frozen=True, slots=True)
class TimeFormat:
    """The storage format of a time column. The patterns use the directives of `strftime`."""

    encoding: TimeEncoding
    epoch: Epoch | None = None
    date_pattern: str = ""  # `%m/%d/%Y`
    clock_pattern: str = ""  # with the separator before it: ` %I:%M %p`
    zone_style: ZoneStyle = ZoneStyle.NONE
    has_fraction: bool = False  # the seconds may have decimal places
    is_padded: bool = True  # days and months always have two digits
    is_text: bool = True  # False if the values are stored as numbers
    needs_trim: bool = False
    is_ambiguous: bool = False  # the values fit `swap_day_and_month()` as well, so they must not be converted
    # The sampled values that are not times, such as 0 and `N/A`; None unless they are a few common placeholders.
    unreadable_values: tuple[str, ...] | None = ()
    sentinels: tuple[str, ...] = ()  # valid times that stand for a missing value, such as 1/1/1900
    alternatives: tuple[TimeFormat, ...] = ()  # the other formats of a column that mixes several

    @property
    def variants(self) -> list[TimeFormat]:
        """Each single format of the column, most common first."""
        return [replace(self, alternatives=()), *self.alternatives]

    @property
    def is_instant(self) -> bool:
        """Whether the values are absolute times, as opposed to local times in an unknown zone."""
        return self.encoding is TimeEncoding.EPOCH or self.zone_style is not ZoneStyle.NONE

    @property
    def has_offset(self) -> bool:
        """Whether the text ends in a UTC offset that may differ from zero."""
        return self.zone_style not in (ZoneStyle.NONE, ZoneStyle.ZULU, ZoneStyle.UTC)

    @property
    def resolution(self) -> Period:
        """The shortest period that the values distinguish."""
        if self.clock_pattern or not self.date_pattern:
            return "hour"
        if "%d" in self.date_pattern:
            return "day"
        return "year" if self.date_pattern == "%Y" else "month"

    @property
    def name(self) -> str:
        """A label that contains no stored value, such as `epoch ms` or `MM/DD/YYYY`; empty for NATIVE."""
        variants = self.variants + (self.swap_day_and_month().variants if self.is_ambiguous else [])
        return " or ".join(dict.fromkeys(variant._variant_name for variant in variants))

    @property
    def _variant_name(self) -> str:
        if self.epoch:
            return self.epoch.name
        return translate_pattern(self.date_pattern + self.clock_pattern, _DIRECTIVE_LABELS) + self.zone_style.value

    def swap_day_and_month(self) -> TimeFormat:
        """Return the format with the other order of day and month, in each variant that ends in the year."""
        date_pattern = self.date_pattern
        if date_pattern[:2] in ("%d", "%m") and date_pattern[3:5] in ("%d", "%m"):
            date_pattern = date_pattern[3:5] + date_pattern[2] + date_pattern[:2] + date_pattern[5:]
        alternatives = tuple(alternative.swap_day_and_month() for alternative in self.alternatives)
        return replace(self, date_pattern=date_pattern, alternatives=alternatives)


_DIRECTIVE_LABELS = {
    "%Y": "YYYY", "%y": "YY", "%m": "MM", "%b": "Mon", "%B": "Month", "%d": "DD", "%a": "Dy",
    "%H": "hh", "%I": "hh", "%M": "mm", "%S": "ss", "%p": "AM",
}  # fmt: skip


def split_pattern(pattern: str) -> list[str]:
    """Return the directives and the literal characters of `pattern`: `%m/%d` gives `%m`, `/`, `%d`."""
    characters = iter(pattern)
    return [character + next(characters) if character == "%" else character for character in characters]


def translate_pattern(pattern: str, replacements: dict[str, str]) -> str:
    """Return `pattern` with each directive or character that is in `replacements` replaced."""
    return "".join(replacements.get(token, token) for token in split_pattern(pattern))
