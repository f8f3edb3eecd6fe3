"""Names tables so that they need no quotes, and makes column names unique."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from dbmcp.engines.duckdb.dialect import IDENTIFIER_RULES
from dbmcp.engines.duckdb.files.formats import get_format_suffix

_MAX_NAME_LENGTH = 120
# DuckDB accepts the listed words as table names, but the guard's parser does not.
_RESERVED_WORDS = IDENTIFIER_RULES.reserved_words.union(
    "alter between drop force grant insert install regexp revoke rlike rollback uncache values xor".split()
)


@dataclass(frozen=True, slots=True)
class TableKey:
    """Identifies a table for as long as its file exists."""

    source_path: PurePosixPath
    inner_path: tuple[str, ...] = ()  # the archive member, then the sheet or the JSON key


def assign_table_names(labels: Mapping[TableKey, str], previous_names: Mapping[TableKey, str]) -> dict[TableKey, str]:
    """Return a unique name for each key of `labels`. A table that has a previous name keeps it.

    If new tables compete for a name, none gets it. A `hide` pattern that was written for one of them then matches
    nothing, which is an error, instead of silently applying to the other.
    """
    names = {key: previous_names[key] for key in labels if key in previous_names}
    for build_suffix in (lambda _: "", _build_format_suffix, _build_digest_suffix):
        candidates = {
            key: _normalize_name(label) + build_suffix(key) for key, label in labels.items() if key not in names
        }
        counts = Counter([*candidates.values(), *names.values()])
        names |= {key: name for key, name in candidates.items() if counts[name] == 1}
    return names


def assign_column_names(headers: Sequence[str]) -> list[str]:
    """Return `headers` with `column3` for an empty one, and `amount_2` for a repeated one."""
    cleaned_headers = [" ".join(re.sub("[\0\ufeff\u200b]", "", header).split()) for header in headers]
    reserved_names = {header.lower() for header in cleaned_headers}
    names: dict[str, str] = {}
    for number, header in enumerate(cleaned_headers, 1):
        name = base_name = header or f"column{number}"
        repetition = 1
        while name.lower() in names or (name != header and name.lower() in reserved_names):
            repetition += 1
            name = f"{base_name}_{repetition}"
        names[name.lower()] = name
    return list(names.values())


def _normalize_name(label: str) -> str:
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", label).lower()).strip("_")[:_MAX_NAME_LENGTH]
    needs_prefix = not name or name[0].isdigit() or name in _RESERVED_WORDS
    return f"t_{name}".rstrip("_") if needs_prefix else name


def _build_format_suffix(key: TableKey) -> str:
    suffixes = get_format_suffix(key.source_path) + (".gz" if key.source_path.suffix == ".gz" else "")
    return re.sub(r"\W", "_", suffixes)


def _build_digest_suffix(key: TableKey) -> str:
    identity = ascii((str(key.source_path), key.inner_path))
    return "_" + hashlib.sha256(identity.encode()).hexdigest()[:8]
