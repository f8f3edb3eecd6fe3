"""Suggests join keys from names, types and declared uniqueness."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from dbmcp.analysis.column_semantics.identifiers import SURROGATE_KEY_SUFFIXES
from dbmcp.analysis.join_keys.candidates import Candidate, Confidence, are_comparable, build_candidate, has_key_type
from dbmcp.analysis.join_keys.naming import ColumnName, parse_column_name, parse_word_set
from dbmcp.analysis.join_keys.table_index import IndexedTable, TableIndex
from dbmcp.model.catalog import Catalog, Column, TableName
from dbmcp.model.join_keys import JoinKey
from dbmcp.model.rows import TypeCategory

MAX_CANDIDATES_PER_COLUMN = 4  # each may cost a query
# A name without a key suffix (`artist int`) is evidence if more than this fraction of a schema's references are so.
MIN_UNSUFFIXED_FRACTION = 0.5
MIN_INDEXED_UNSUFFIXED_FRACTION = 0.1  # the same, for a column that has an index
MIN_SHORTENED_NAME_LENGTH = 4

# In a table of people, a column with one of these names references the same table.
_SUPERIOR_NAMES = parse_word_set("manager supervisor boss reportto reportsto")
# A column that ends in one of these words references a table of people.
_USER_ROLE_WORDS = parse_word_set(
    "author owner creator editor modifier updater assignee reviewer approver sender recipient"
)
_EMPLOYEE_ROLE_WORDS = parse_word_set("manager supervisor rep")
_EMPLOYEE_TABLE_NAMES = ("employee", "staff")
_PERSON_TABLE_NAMES = ("user", *_EMPLOYEE_TABLE_NAMES, "person")
# `external_user_id` is a key of another system, and `max_order` is no key.
_NON_ROLE_WORDS = parse_word_set(
    """external ext remote legacy facebook github google instagram paypal salesforce shopify slack stripe twitter
    max min num number total count amount cost is has"""
)
_QUANTITY_WORDS = parse_word_set("count version size length amount quantity")
# Unrelated tables share these column names.
_GENERIC_NAMES = parse_word_set(
    "id key code uuid guid name title type status date year value description number no index rowid version"
)


class _Match(NamedTuple):
    target: IndexedTable
    column: Column
    confidence: Confidence

    def limit_confidence(self, confidence: Confidence) -> _Match:
        """Return the match with a confidence no higher than `confidence`."""
        return self._replace(confidence=max(self.confidence, confidence))


class NameRules:
    """Finds the tables that the columns of a catalog are named for."""

    def __init__(self, catalog: Catalog) -> None:
        tables_by_schema = defaultdict(list)
        for table in catalog.tables.values():
            tables_by_schema[table.name[:2]].append(table)
        self._indexes = {schema: TableIndex(tables) for schema, tables in tables_by_schema.items()}
        self._tables_by_name: dict[str, list[IndexedTable]] = defaultdict(list)  # of all schemas
        for index in self._indexes.values():
            for entry in index.tables.values():
                self._tables_by_name["".join(entry.words)].append(entry)

    def get_index(self, table: TableName) -> TableIndex:
        """Return the index of the schema of `table`."""
        return self._indexes[table[:2]]

    def iter_likely_candidates(self) -> Iterator[Candidate]:
        """Yield the best key of each column that is in no declared foreign key, if it is strong or probable."""
        for index in self._indexes.values():
            has_known_name = cache(partial(_has_known_name, index))  # Most column names occur in many tables.
            candidates = []
            for child in index.tables.values():
                for column in child.table.columns:
                    if has_known_name(child.column_names[column.name]) and _can_reference(child, column):
                        match = next(self._iter_usable_matches(index, child, column), None)
                        if match and match.confidence < Confidence.WEAK and _is_plausible(child, column, match):
                            candidates.append(_build_candidate(child, column, match, match.confidence))
            yield from _remove_unconventional_names(index, candidates)

    def iter_weak_candidates(self, table: TableName) -> Iterator[Candidate]:
        """Yield all keys that the names in `table` suggest, as weak candidates, most likely first for each column."""
        index = self.get_index(table)
        child = index.tables[table]
        for column in child.table.columns:
            if _may_be_reference(child.column_names[column.name]) and _can_reference(child, column):
                matches = self._iter_usable_matches(index, child, column)
                candidates = dict.fromkeys(_build_weak_candidate(child, column, match) for match in matches)
                yield from islice(candidates, MAX_CANDIDATES_PER_COLUMN)
        for target in index.composite_key_tables:
            if target is not child and (key := _match_composite_key(child, target)):
                yield Candidate(key, Confidence.WEAK)

    def _iter_usable_matches(self, index: TableIndex, child: IndexedTable, column: Column) -> Iterator[_Match]:
        for match in self._iter_matches(index, child, column):
            if match.target is child and match.column is column:
                return  # It is the table's own key.
            if are_comparable(column, match.column):
                yield match

    def _iter_matches(self, index: TableIndex, child: IndexedTable, column: Column) -> Iterator[_Match]:
        """Yield the matches of each rule, from the most to the least reliable rule."""
        name = child.column_names[column.name]
        # `artist int` is a reference, but `country text` is usually a value.
        is_reference = bool(name.suffix) or column.category is TypeCategory.INTEGER

        # `user_id` references `users`, or `wp_users` from `wp_posts`.
        named_matches = list(_iter_named_table_matches(index, child, name))
        if named_matches and (owner_match := _match_shortened_owner(index, child, name)):
            named_matches = [owner_match, *(match.limit_confidence(Confidence.WEAK) for match in named_matches)]
        for match in named_matches:
            if match.target is not child or match.column is column:
                yield match if is_reference else match.limit_confidence(Confidence.WEAK)
        if child.find_type_column(column):
            return
        # If the key of `users` is hidden, masked or of another type, `user_id` still means no other table.
        has_named_table = index.has_other_named_table(child, "".join(name.stem))
        has_usable_key = any(are_comparable(column, match.column) for match in named_matches)
        is_target_unusable = has_named_table and not has_usable_key

        # `StuID` references the table whose primary key is `StuID`.
        yield from _iter_key_name_matches(index, name)

        may_have_role = column is not child.key_column and _NON_ROLE_WORDS.isdisjoint(name.stem[:-1])
        if is_reference and may_have_role and not is_target_unusable:
            yield from _iter_role_prefix_matches(index, child, column)
            yield from _iter_role_name_matches(index, child, name)
            if name.suffix:
                yield from self._iter_distant_table_matches(index, child, name)

        # `flights.carrier` references `airlines.carrier`, if values show that it is unique there.
        if name.compact not in _GENERIC_NAMES:
            for target in index.list_by_key_name(name.compact)[: 2 * MAX_CANDIDATES_PER_COLUMN]:
                if target is not child:
                    yield _Match(target, target.columns[name.compact], Confidence.WEAK)

    def _iter_distant_table_matches(self, index: TableIndex, child: IndexedTable, name: ColumnName) -> Iterator[_Match]:
        """`user_id` references `auth_user`, or `users` in another schema."""
        stem = "".join(name.stem)
        targets = list(index.list_by_last_words(stem)[:MAX_CANDIDATES_PER_COLUMN])
        if len(same_name_tables := self._tables_by_name.get(stem, ())) == 1:
            targets += same_name_tables
        for target in targets:
            if target is not child and (match := _match_key_column(target, name)):
                yield match.limit_confidence(Confidence.WEAK)


def _may_be_reference(name: ColumnName) -> bool:
    if not name.stem or name.is_plural:
        return False
    return bool(name.suffix) or name.stem[-1] not in _QUANTITY_WORDS


def _has_known_name(index: TableIndex, name: ColumnName) -> bool:
    """Return whether any rule could give a likely match for `name`. This spares most columns the rules."""
    if not _may_be_reference(name):
        return False
    if name.suffix or index.list_by_primary_key_name(name.compact):
        return True
    role = "".join(name.stem)
    if _is_person_role(name) or role in _SUPERIOR_NAMES or name.stem[-1] == "parent":
        return True
    endings = ("".join(name.stem[start:]) for start in range(len(name.stem)))
    return any(index.find_by_name(ending) or index.list_by_last_words(ending) for ending in endings)


def _can_reference(child: IndexedTable, column: Column) -> bool:
    return has_key_type(column) and not any(column.name in key.columns for key in child.table.foreign_keys)


def _build_candidate(child: IndexedTable, column: Column, match: _Match, confidence: Confidence) -> Candidate:
    return build_candidate(child.table, column, match.target.table, match.column, confidence)


def _build_weak_candidate(child: IndexedTable, column: Column, match: _Match) -> Candidate:
    is_bare_integer = column.category is TypeCategory.INTEGER and _is_bare_table_name(child, column.name, match.target)
    return _build_candidate(child, column, match, Confidence.VALUES_ONLY if is_bare_integer else Confidence.WEAK)


def _is_bare_table_name(child: IndexedTable, column_name: str, target: IndexedTable) -> bool:
    """Return whether the column is named for `target` without a key suffix, as a `rating` or a `position` may be."""
    name = child.column_names[column_name]
    return not name.suffix and name.stem[-1] in target.words


def _match_shortened_owner(index: TableIndex, child: IndexedTable, name: ColumnName) -> _Match | None:
    """Match the table whose name starts both that of `child` and `name`: `config` for `config_items.configuration`."""
    word = name.stem[0]
    table_name = child.name_prefixes[0]
    if len(name.stem) > 1 or word in table_name:
        return None
    for length in range(MIN_SHORTENED_NAME_LENGTH, len(word)):
        shortened_word = word[:length]
        if shortened_word not in table_name or not child.columns.keys().isdisjoint(
            (shortened_word, f"{shortened_word}id")
        ):
            continue
        for owner in index.list_by_name_near(child, shortened_word):
            is_owner = owner is not child and table_name.startswith(owner.name_prefixes[0])
            if is_owner and (match := _match_key_column(owner, name)):
                return match.limit_confidence(Confidence.PROBABLE)
    return None


def _iter_named_table_matches(index: TableIndex, child: IndexedTable, name: ColumnName) -> Iterator[_Match]:
    tables = index.list_by_name_near(child, "".join(name.stem))
    for target in tables:
        # `user_id` means `users` if `chat_users` has a `user_id` too, or if `child` has a `chat_user_id`.
        full_name = "".join(target.words) + name.suffix
        if target is not tables[-1] and (name.compact in target.columns or full_name in child.columns):
            continue
        if match := _match_key_column(target, name):
            yield match


def _is_plausible(child: IndexedTable, column: Column, match: _Match) -> bool:
    """Return False for the flag `notification tinyint`, and for `lessons.grade` if `grades` has a `lesson_id`."""
    if child.column_names[column.name].suffix:
        return True
    if column.type != match.column.type and column.type.lower().startswith(("tinyint", "smallint")):
        return False
    return match.target is child or "".join(child.words[-1:]) + "id" not in match.target.columns


def _match_key_column(target: IndexedTable, name: ColumnName) -> _Match | None:
    """Return the column of `target` that a column called `name` would reference, or None."""
    same_name_column = target.columns.get(name.compact)
    if same_name_column and same_name_column.name in target.unique_columns:
        return _Match(target, same_name_column, Confidence.STRONG)
    if same_name_column and name.suffix and target.key_column:
        # A dimension has the surrogate key `product_key` beside the source system's `product_id`.
        key_name = target.column_names[target.key_column.name]
        if key_name.stem and key_name.suffix not in ("", name.suffix):
            return _Match(target, same_name_column, Confidence.STRONG)
        # `group_users (id, user_id)` references users too, even if their table is hidden.
        if name.suffix == "id" and target.name_prefixes[0] != "".join(name.stem):
            return None
    if (column := target.columns.get(name.suffix)) and column.name in target.unique_columns:
        return _Match(target, column, Confidence.STRONG)
    if target.key_column and (name.suffix in SURROGATE_KEY_SUFFIXES or not name.suffix):
        return _Match(target, target.key_column, Confidence.STRONG)
    suffix = name.suffix or "id"
    own_name = "".join(target.words) + suffix
    if column := same_name_column or target.columns.get(suffix) or target.columns.get(own_name):
        may_be_unique = not target.table.primary_key or suffix in ("uuid", "guid")
        return _Match(target, column, Confidence.STRONG if name.suffix and may_be_unique else Confidence.WEAK)
    return _Match(target, target.key_column, Confidence.WEAK) if target.key_column else None


def _iter_key_name_matches(index: TableIndex, name: ColumnName) -> Iterator[_Match]:
    """Match the only table whose primary key is called `name`, or the only one of them that is named for it."""
    if name.compact in _GENERIC_NAMES:
        return
    owners = index.list_by_primary_key_name(name.compact)
    if len(owners) > 1:
        owners = [owner for owner in owners if name.stem[-1] in owner.words[-1:]]
    if len(owners) == 1:
        is_key_name = bool(name.suffix) or name.compact.endswith(("id", "no")) or name.compact in owners[0].words
        yield _Match(owners[0], owners[0].columns[name.compact], Confidence.STRONG if is_key_name else Confidence.WEAK)


def _iter_role_prefix_matches(index: TableIndex, child: IndexedTable, column: Column) -> Iterator[_Match]:
    """`billing_address_id` references what `address_id` would. Without an index, values must confirm that."""
    name = child.column_names[column.name]
    is_parent = name.stem[0] == "parent"
    confidence = Confidence.STRONG if is_parent or child.is_indexed(column.name) else Confidence.PROBABLE
    for start in range(1, len(name.stem)):
        stem = name.stem[start:]
        short_name = name._replace(stem=stem, compact="".join(stem) + name.suffix)
        for match in _iter_named_table_matches(index, child, short_name):
            # `parent_order` references its own table, but `sort_order` does not.
            is_coincidence = match.target is child and not name.suffix and not is_parent
            yield match.limit_confidence(Confidence.WEAK if is_coincidence else confidence)
        if name.suffix:
            yield from (match.limit_confidence(confidence) for match in _iter_key_name_matches(index, short_name))


def _iter_role_name_matches(index: TableIndex, child: IndexedTable, name: ColumnName) -> Iterator[_Match]:
    """`parent_id` references its own table, and `created_by` a table of people."""
    if name.suffix and name.suffix not in SURROGATE_KEY_SUFFIXES:
        return
    role = "".join(name.stem)
    is_superior = role in _SUPERIOR_NAMES and "".join(child.words[-1:]) in _PERSON_TABLE_NAMES
    is_parent = name.stem[-1] == "parent" and set(name.stem[:-1]) <= set(child.words)
    own_key = child.find_own_key()
    if own_key and (is_superior or is_parent):
        yield _Match(child, own_key, Confidence.STRONG)
    if _is_person_role(name):
        expected_names = (*_EMPLOYEE_TABLE_NAMES, "user") if name.stem[-1] in _EMPLOYEE_ROLE_WORDS else ("user",)
        # Only the first table that exists is a target, even if its key is hidden or masked.
        table_names = (*expected_names, *_PERSON_TABLE_NAMES)
        if table_name := next((word for word in table_names if index.list_by_name_near(child, word)), None):
            for match in _iter_named_table_matches(index, child, parse_column_name(f"{table_name}_id")):
                yield match if table_name in expected_names else match.limit_confidence(Confidence.WEAK)


def _is_person_role(name: ColumnName) -> bool:
    # `createdby` is normalized to `createdbi`. `order_by` and `group_by` name no person.
    is_role_word = name.stem[-1] in _USER_ROLE_WORDS or name.stem[-1] in _EMPLOYEE_ROLE_WORDS
    return is_role_word or "".join(name.stem).endswith(("edbi", "edby"))


def _remove_unconventional_names(index: TableIndex, candidates: list[Candidate]) -> list[Candidate]:
    """Where references have a key suffix, `progress int` needs values to show that it references `progresses`."""
    bare_keys = {
        key
        for key, _ in candidates
        if _is_bare_table_name(index.tables[key.table], key.columns[0], index.tables[key.target])
    }
    reference_count = len(candidates) + sum(len(entry.table.foreign_keys) for entry in index.tables.values())

    def is_conventional(key: JoinKey) -> bool:
        is_indexed = index.tables[key.table].is_indexed(key.columns[0])
        min_fraction = MIN_INDEXED_UNSUFFIXED_FRACTION if is_indexed else MIN_UNSUFFIXED_FRACTION
        return len(bare_keys) > min_fraction * reference_count

    return [candidate for candidate in candidates if candidate.key not in bare_keys or is_conventional(candidate.key)]


def _match_composite_key(child: IndexedTable, target: IndexedTable) -> JoinKey | None:
    """`shipments (order_id, line_no)` references the table whose primary key has those columns."""
    names = [target.column_names[name].compact for name in target.table.primary_key]
    if not all(name in child.columns and are_comparable(child.columns[name], target.columns[name]) for name in names):
        return None
    columns = tuple(child.columns[name].name for name in names)
    return JoinKey(child.table.name, columns, target.table.name, target.table.primary_key)
