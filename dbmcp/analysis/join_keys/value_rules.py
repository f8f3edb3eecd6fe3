"""Suggests the join keys that sampled values show: polymorphic pairs, and columns with no matching name."""

import re
from collections.abc import Iterator, Sequence

from dbmcp.analysis.join_keys.candidates import Candidate, Confidence, are_comparable, build_candidate, has_key_type
from dbmcp.analysis.join_keys.naming import parse_words
from dbmcp.analysis.join_keys.sampled_values import SampledValues
from dbmcp.analysis.join_keys.table_index import IndexedTable, TableIndex
from dbmcp.model.catalog import Column
from dbmcp.model.join_keys import JoinKey, TypeCondition
from dbmcp.model.rows import TypeCategory

MAX_POLYMORPHIC_TYPES = 20
MAX_SIMILAR_NAMES = 3  # for each column
MIN_ABBREVIATION_LENGTH = 3
MIN_DISTINCT_VALUES = 3  # fewer values match by accident
MIN_NUMERIC_CODE_LENGTH = 5  # and so do shorter numbers
MAX_KEY_LENGTH = 64
MAX_VALUE_CANDIDATES = 3  # for each column

# `User`, `Spree::Order` or `App\Models\User`
_CLASS_NAME = re.compile(r"[A-Za-z][\w:\\.]{0,80}")
_CHARACTER_CLASSES = tuple(map(re.compile, ("[0-9]", "[a-z]", "[A-Z]", r"\s", r"[^\w\s]")))


def list_polymorphic_candidates(
    index: TableIndex, child: IndexedTable, column: Column, values: SampledValues
) -> list[Candidate]:
    """Return a key for each table that the type column of `column` names, or [] if its values name few tables."""
    type_column = child.find_type_column(column)
    type_names = set(values.list_values(child.table.name, type_column.name)) if type_column else set()
    if not type_column or len(type_names) > MAX_POLYMORPHIC_TYPES:
        return []
    candidates = []
    for type_name in sorted(type_names):
        target = _find_table_for_class(index, child, type_name)
        target_column = target and target.find_own_key()
        if target and target_column and are_comparable(column, target_column):
            condition = TypeCondition(type_column.name, type_name)
            key = JoinKey(child.table.name, (column.name,), target.table.name, (target_column.name,))
            candidates.append(Candidate(key._replace(condition=condition), Confidence.PROBABLE))
    # Beside a table `accounts`, an `account_type` of 'user' or 'company' describes the account.
    if index.list_by_name_near(child, "".join(child.column_names[column.name].stem)):
        return candidates if len(candidates) == len(type_names) > 1 else []
    return candidates if 2 * len(candidates) >= len(type_names) else []


def list_similar_name_candidates(index: TableIndex, child: IndexedTable, column: Column) -> list[Candidate]:
    """Return keys to the tables that `column` abbreviates: `dept_id` for `department`, `shop_id` for `workshop`."""
    name = child.column_names[column.name]
    if not (name.suffix and name.stem) or len(name.stem[-1]) < MIN_ABBREVIATION_LENGTH or column is child.key_column:
        return []
    if index.has_other_named_table(child, "".join(name.stem)):
        return []
    word = name.stem[-1]
    abbreviation = re.compile(".*?".join(map(re.escape, word))) if len(word) <= 2 * MIN_ABBREVIATION_LENGTH else None
    candidates = []
    for target in index.tables.values():
        last_word = target.words[-1] if target.words else ""
        is_similar = last_word.endswith(word) or (abbreviation and abbreviation.match(last_word))
        target_column = target.find_own_key() if is_similar and last_word != word else None
        if target_column and target is not child and are_comparable(column, target_column):
            candidates.append(build_candidate(child.table, column, target.table, target_column, Confidence.WEAK))
    return candidates if len(candidates) <= MAX_SIMILAR_NAMES else []


def list_text_key_columns(target: IndexedTable) -> list[Column]:
    """Return the text columns of `target` that may be its key."""
    return [column for column in target.list_possible_key_columns() if _is_text(column)]


def iter_text_candidates(
    child: IndexedTable, column: Column, targets: Sequence[IndexedTable], values: SampledValues
) -> Iterator[Candidate]:
    """Yield keys to the unique text columns whose values resemble those of `column`, as `faa` does for `origin`."""
    references = set(values.list_values(child.table.name, column.name)) if _is_text(column) else set()
    if not _are_distinctive(references):
        return
    for target in targets:
        for target_column in list_text_key_columns(target):
            if target is child and _is_copy(child, column, target_column, values):
                continue
            target_values = values.list_values(target.table.name, target_column.name)
            keys = set(target_values)
            if not keys or len(keys) < len(target_values):
                continue
            if values.samples[target.table.name].has_all_rows:
                is_similar = 2 * len(references & keys) > len(references)
            else:
                is_similar = target is not child and _have_same_shape(references, keys)
            if is_similar:
                yield build_candidate(child.table, column, target.table, target_column, Confidence.VALUES_ONLY)


def _find_table_for_class(index: TableIndex, child: IndexedTable, class_name: str) -> IndexedTable | None:
    """Return the table named for the class, with as much of its namespace as matches."""
    if not _CLASS_NAME.fullmatch(class_name):
        return None
    parts = re.split(r"[:\\.]+", class_name)
    for start in range(len(parts)):
        if tables := index.list_by_name_near(child, "".join(parse_words(" ".join(parts[start:])))):
            return tables[-1]
    return None


def _is_copy(child: IndexedTable, column: Column, other_column: Column, values: SampledValues) -> bool:
    """Return whether the two columns are equal in most rows, as a `display_name` that defaults to `login` is."""
    rows = values.list_rows(child.table.name, (column.name, other_column.name)) or ()
    return 2 * sum(first == second for first, second in rows) > len(rows)


def _is_text(column: Column) -> bool:
    return (column.category is TypeCategory.TEXT or column.type == "uuid") and has_key_type(column)


def _are_distinctive(values: set[str]) -> bool:
    if len(values) < MIN_DISTINCT_VALUES:
        return False
    max_length = max(map(len, values))
    min_length = MIN_NUMERIC_CODE_LENGTH if sum(map(str.isdigit, values)) * 2 > len(values) else 2
    return min_length <= max_length <= MAX_KEY_LENGTH


def _have_same_shape(references: set[str], keys: set[str]) -> bool:
    """Return whether `references` have the typical length, and only the character classes, of `keys`."""
    lengths = sorted(map(len, references))
    if not min(map(len, keys)) <= lengths[len(lengths) // 2] <= max(map(len, keys)):
        return False
    reference_text, key_text = "".join(references), "".join(keys)
    return all(pattern.search(key_text) for pattern in _CHARACTER_CLASSES if pattern.search(reference_text))
