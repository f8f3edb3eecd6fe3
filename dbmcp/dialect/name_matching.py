"""Normalizes and matches identifiers, so that an alternative spelling cannot bypass a check."""

import unicodedata

# Some engines truncate an identifier to this length, so names that differ only after it are equal.
_MAX_IDENTIFIER_BYTES = 63


def normalize_identifier(name: str) -> str:
    """Return `name` truncated, in lower case and without accents: one form for all equivalent spellings."""
    if name.isascii():
        return name[:_MAX_IDENTIFIER_BYTES].lower()
    prefix = truncate_identifier(name)
    letters = "".join(char for char in unicodedata.normalize("NFD", prefix) if not unicodedata.combining(char))
    return letters.replace("ß", "s").upper().lower()


def truncate_identifier(name: str) -> str:
    """Return the part of `name` that PostgreSQL compares."""
    return name.encode(errors="replace")[:_MAX_IDENTIFIER_BYTES].decode(errors="ignore")


class NameSet:
    """A set of lower-case names, given as a space-separated string. A name that ends in `*` matches as a prefix."""

    def __init__(self, space_separated_names: str = "") -> None:
        self._exact_names = frozenset(space_separated_names.split())
        self._prefixes = tuple(name[:-1] for name in self._exact_names if name.endswith("*"))
        self._unqualified_names = {name.removesuffix("*").rstrip(".").rpartition(".")[2] for name in self._exact_names}

    def __contains__(self, name: str) -> bool:
        return name in self._exact_names or name.startswith(self._prefixes)

    def may_occur_in(self, text: str) -> bool:
        """Return whether the lower-case `text` may contain a name. This pre-filter has no false negatives."""
        return any(name in text for name in self._unqualified_names)
