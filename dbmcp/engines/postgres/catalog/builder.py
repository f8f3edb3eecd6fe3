"""Builds Table objects from the rows of the catalog queries in sql.py."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp.engines.postgres.catalog import sql
from dbmcp.engines.postgres.connection import Query, TextRows
from dbmcp.engines.postgres.dialect import IDENTIFIER_RULES
from dbmcp.engines.postgres.values import FIRST_USER_OID, abbreviate_type_name, get_type_category
from dbmcp.model.catalog import Column, ForeignKey, Index, Table, TableKind, TableName
from dbmcp.model.rows import TypeCategory

_TABLE_KINDS = {"v": TableKind.VIEW, "m": TableKind.MATERIALIZED_VIEW, "f": TableKind.FOREIGN}
_CHAR_LENGTH_PATTERN = re.compile(r"(?:var)?char\((\d+)\)")  # varchar(45)
_CAST_LITERAL = re.compile(r"""('(?:[^']|'')*')::[\w ."]+(?:\[\])?""")  # 'abc'::character varying
# The keyword in `CHECK (VALUE <> 'VALUE')`. Group 1 matches a string literal, so that it is left unchanged.
_DOMAIN_VALUE = re.compile(r"('(?:[^']|'')*')|\bVALUE\b")

_COLUMN_IN_NODE_TREE = re.compile(r":varattno (\d+)")
_UNREADABLE_EXPRESSION = "…"

_REQUIRED_QUERIES = (
    sql.RELATIONS,
    sql.INHERITANCE_PARENTS,
    sql.PARTITION_KEYS,
    sql.COLUMNS,
    sql.GRANTED_COLUMNS,
    sql.DOMAINS,
    sql.TEXT_TYPES,
)
# Queries whose failure is tolerated, each mapped to the metadata that is then missing.
OPTIONAL_QUERIES = {
    sql.COMMENTS: "comments",
    sql.ENUM_LABELS: "enum labels",
    sql.FOREIGN_KEYS: "foreign keys",
    sql.INDEXES: "primary keys and indexes",
    sql.ROW_SECURITY_RELATIONS: "row-level security marks",
    sql.DEFAULTS: "defaults",
    sql.UNVALIDATED_NOT_NULLS: "checks",
    sql.DOMAIN_CHECKS: "checks",
    sql.CHECKS: "checks",
    sql.GENERATED_EXPRESSIONS: "generation expressions",
    sql.INDEX_EXPRESSIONS: "index expressions",
    sql.VIEW_DEFINITIONS: "view definitions",
    sql.SET_RETURNING_FUNCTIONS: "functions",
}
_LOCKING_QUERIES = (sql.CHECKS, sql.GENERATED_EXPRESSIONS, sql.INDEX_EXPRESSIONS, sql.VIEW_DEFINITIONS)
EXPRESSION_QUERIES = (sql.CHECKS, sql.GENERATED_EXPRESSIONS, sql.INDEX_EXPRESSIONS, sql.INDEXES, sql.DEFAULTS)

type RowsBySql = Mapping[str, TextRows]


def build_catalog_queries(locked_oids: Sequence[str] | None) -> list[Query]:
    """Return the catalog queries. They skip the expressions of `locked_oids`, or of all relations if it is None."""
    queries = [Query(text) for text in (*_REQUIRED_QUERIES, *OPTIONAL_QUERIES) if text not in _LOCKING_QUERIES]
    if locked_oids is not None:
        queries += [Query(text, [locked_oids]) for text in _LOCKING_QUERIES]
    return queries


@dataclass(slots=True)
class _Relation:
    table: Table
    is_visible: bool
    has_table_privilege: bool
    column_count: int = 0
    column_names_by_number: dict[str, str] = field(default_factory=dict)  # readable columns only

    def get_readable_column_names(self, column_numbers: Iterable[str]) -> tuple[str, ...]:
        """Return the names for `column_numbers`, or an empty tuple if any of the columns is unreadable."""
        try:
            return tuple([self.column_names_by_number[number] for number in column_numbers])
        except KeyError:
            return ()


def build_tables(results: RowsBySql) -> tuple[dict[TableName, Table], dict[str, TableName]]:
    """Return the tables, without row estimates, and a map from each relation's OID to its root table's name."""
    relations = {}
    for oid, schema, name, relkind, has_table_privilege, is_visible in results[sql.RELATIONS]:
        table = Table(TableName("", schema, name), _TABLE_KINDS.get(relkind, TableKind.TABLE))
        relations[oid] = _Relation(table, is_visible == "t", has_table_privilege == "t")
    _add_columns(relations, results)
    all_parents = _group_values_by_key(results[sql.INHERITANCE_PARENTS])
    single_parents = {oid: parent_oids[0] for oid, parent_oids in all_parents.items() if len(parent_oids) == 1}
    roots = _find_partition_roots(relations, single_parents)
    _add_foreign_keys(relations, roots, results[sql.FOREIGN_KEYS])
    _add_indexes(relations, results)
    _add_partition_columns(relations, roots, results[sql.PARTITION_KEYS])
    for (oid,) in results[sql.ROW_SECURITY_RELATIONS]:
        if oid in relations:
            relations[oid].table.has_row_security = True
    for oid, column_numbers, condition in results.get(sql.CHECKS, ()):
        relation = relations[oid]
        # The condition is NULL if the table was dropped meanwhile.
        if condition and (
            relation.has_table_privilege or relation.get_readable_column_names((column_numbers or "").split())
        ):
            relation.table.checks.append(condition)
    for oid, definition in results.get(sql.VIEW_DEFINITIONS, ()):
        relations[oid].table.definition = (definition or "").strip().removesuffix(";")

    leaf_tables_by_root = defaultdict(list)
    non_leaf_oids = set(single_parents.values())
    for oid, root in roots.items():
        if oid != root:
            relations[root].table.partitions.append(relations[oid].table.name)
            if oid not in non_leaf_oids:
                leaf_tables_by_root[root].append(relations[oid].table)
        for parent_oid in all_parents.get(oid, ()):
            parent_root = roots.get(parent_oid, root)
            if parent_root != root:
                relations[root].table.parents.append(relations[parent_root].table.name)
    for root, partitions in leaf_tables_by_root.items():
        _copy_majority_keys_to_parent(relations[root].table, partitions)
    tables = {relations[oid].table.name: relations[oid].table for oid, root in roots.items() if oid == root}
    return tables, {oid: relations[root].table.name for oid, root in roots.items()}


class _ColumnType(NamedTuple):
    name: str
    category: TypeCategory
    enum_labels: tuple[str, ...] = ()
    max_length: int | None = None
    is_nullable: bool = True
    default: str = ""
    checks: tuple[str, ...] = ()


class _ColumnTypeCache(dict[tuple[str, str], _ColumnType]):
    """Column types by (OID, format_type() name). A domain resolves to its base type plus its own constraints."""

    def __init__(self, results: RowsBySql) -> None:
        self._domains = {oid: properties for oid, *properties in results[sql.DOMAINS]}
        self._text_type_oids = {oid for (oid,) in results[sql.TEXT_TYPES]}
        self._enum_labels = _group_values_by_key(results[sql.ENUM_LABELS])
        self._domain_checks = _group_values_by_key(results[sql.DOMAIN_CHECKS])

    def __missing__(self, key: tuple[str, str]) -> _ColumnType:
        oid, formatted_name = key
        if oid in self._domains:
            base_oid, base_formatted_name, not_null, default = self._domains[oid]
            base = self[base_oid, base_formatted_name]
            self[key] = base._replace(
                is_nullable=base.is_nullable and not_null == "f",
                default=_simplify_default_expression(default) if default else base.default,
                checks=(*base.checks, *self._domain_checks[oid]),
            )
        else:
            name = abbreviate_type_name(formatted_name)
            if int(oid) < FIRST_USER_OID or oid in self._text_type_oids:
                category = get_type_category(int(oid))
            else:
                category = TypeCategory.OTHER
            length_match = _CHAR_LENGTH_PATTERN.fullmatch(name)
            max_length = int(length_match[1]) if length_match else None
            self[key] = _ColumnType(name, category, tuple(self._enum_labels[oid]), max_length)
        return self[key]


def _add_columns(relations: Mapping[str, _Relation], results: RowsBySql) -> None:
    types = _ColumnTypeCache(results)
    granted_columns = set(results[sql.GRANTED_COLUMNS])
    comments = {(oid, column_number): text for oid, column_number, text in results[sql.COMMENTS]}
    defaults = {(oid, column_number): text for oid, column_number, text in results[sql.DEFAULTS]}
    expressions = {
        (oid, column_number): text for oid, column_number, text in results.get(sql.GENERATED_EXPRESSIONS, ())
    }
    unvalidated_not_nulls = set(results[sql.UNVALIDATED_NOT_NULLS])
    for oid, relation in relations.items():
        relation.table.comment = comments.get((oid, "0"), "")
    for oid, column_number, name, type_oid, formatted_type, not_null, identity, is_generated in results[sql.COLUMNS]:
        relation = relations[oid]
        key = (oid, column_number)
        relation.column_count += 1
        if relation.is_visible and not relation.has_table_privilege and key not in granted_columns:
            continue
        relation.column_names_by_number[column_number] = name
        type_name, category, enum_labels, max_length, is_nullable, default, checks = types[type_oid, formatted_type]
        generation_expression = ""
        if identity:
            default = "auto"
        elif is_generated:
            default = ""
            generation_expression = expressions.get(key) or _UNREADABLE_EXPRESSION
        elif key in defaults:
            default = _simplify_default_expression(defaults[key])
        is_nullable = is_nullable and (not_null == "f" or key in unvalidated_not_nulls)
        relation.table.columns.append(
            Column(
                name,
                type_name,
                category,
                is_nullable,
                default,
                comments.get(key, ""),
                enum_labels,
                max_length,
                generation_expression,
            )
        )
        if checks and relation.table.kind is TableKind.TABLE:
            relation.table.checks += (_substitute_column_in_domain_check(name, check) for check in checks)


def _find_partition_roots(relations: Mapping[str, _Relation], parents: Mapping[str, str]) -> dict[str, str]:
    """Map each relation's OID to that of its topmost visible ancestor, which may be the relation itself.

    Relations with no visible ancestor are omitted. A child that adds columns is treated as a separate table.
    """
    roots = {}
    for oid, relation in relations.items():
        ancestor = oid
        while ancestor in relations and relations[ancestor].column_count == relation.column_count:
            if relations[ancestor].is_visible:
                roots[oid] = ancestor
            ancestor = parents.get(ancestor, "")
    return roots


def _add_foreign_keys(relations: Mapping[str, _Relation], roots: Mapping[str, str], rows: TextRows) -> None:
    for oid, column_numbers, target_oid, target_column_numbers, qualifier in rows:
        if oid in roots and target_oid in roots:
            columns = relations[oid].get_readable_column_names(column_numbers.split())
            target_columns = relations[target_oid].get_readable_column_names(target_column_numbers.split())
            if columns and target_columns:
                foreign_key = ForeignKey(columns, relations[roots[target_oid]].table.name, target_columns, qualifier)
                # A foreign key that references a partitioned table has a copy for each partition.
                foreign_keys = relations[oid].table.foreign_keys
                if foreign_key not in foreign_keys:
                    foreign_keys.append(foreign_key)


def _add_indexes(relations: Mapping[str, _Relation], results: RowsBySql) -> None:
    expressions = {(oid, int(position)): text for oid, position, text in results.get(sql.INDEX_EXPRESSIONS, ())}
    for row in results[sql.INDEXES]:
        oid, table_oid, name, is_primary, is_unique, is_exclusion, method, column_numbers, key_count, is_partial = row
        relation = relations.get(table_oid)
        key_numbers = column_numbers.split()[: int(key_count)]
        has_expression = "0" in key_numbers or is_partial == "t"  # Column number 0 marks an expression.
        if not relation or (has_expression and not relation.has_table_privilege):
            continue
        columns = tuple(
            relation.column_names_by_number.get(column_number) or expressions.get((oid, position)) or ""
            for position, column_number in enumerate(key_numbers, 1)
        )
        if not all(columns):
            continue
        predicate = ""
        if is_partial == "t":
            predicate = expressions.get((oid, 0)) or _UNREADABLE_EXPRESSION
        is_temporal_key = is_unique == is_exclusion == "t"
        if is_primary == "t":
            relation.table.primary_key = columns
        if is_primary == "f" or is_temporal_key:
            method = f"{method} without overlaps" if is_temporal_key else method or ""
            relation.table.indexes.append(
                Index(name, columns, is_unique == "t", predicate, method, is_exclusion=is_exclusion == "t")
            )


def _add_partition_columns(relations: Mapping[str, _Relation], roots: Mapping[str, str], rows: TextRows) -> None:
    for oid, key_numbers, node_tree in rows:
        if oid in roots:
            expression_column_numbers = _COLUMN_IN_NODE_TREE.findall(node_tree or "")
            column_numbers = {*key_numbers.split(), *expression_column_numbers}
            uses_whole_row = "0" in expression_column_numbers
            names = [
                name
                for number, name in relations[oid].column_names_by_number.items()
                if number in column_numbers or uses_whole_row
            ]
            table = relations[roots[oid]].table
            partition_column_names = {*table.partition_columns, *names}
            table.partition_columns = tuple(
                column.name for column in table.columns if column.name in partition_column_names
            )


def _copy_majority_keys_to_parent(parent: Table, partitions: Sequence[Table]) -> None:
    """Add to `parent` the foreign keys and indexes that more than half of `partitions` have.

    They are often declared on each partition and missing from the newest, so a majority is sufficient.
    """
    readable_columns = {column.name for column in parent.columns}
    foreign_key_counts = Counter(key for partition in partitions for key in partition.foreign_keys)
    for key, count in foreign_key_counts.items():
        if 2 * count > len(partitions) and key not in parent.foreign_keys and readable_columns.issuperset(key.columns):
            parent.foreign_keys.append(key)
    # An index that is unique within each partition need not be unique across the parent table.
    names_by_index = defaultdict(list)
    for partition in partitions:
        for index in partition.indexes:
            names_by_index[index._replace(name="", is_unique=False)].append(index.name)
    indexed_columns = {parent.primary_key, *(index.columns for index in parent.indexes)}
    for index, names in names_by_index.items():
        if (
            2 * len(names) > len(partitions)
            and index.columns not in indexed_columns
            and readable_columns.issuperset(index.columns)
        ):
            parent.indexes.append(index._replace(name=names[0]))


def _simplify_default_expression(expression: str) -> str:
    """Return `auto` for `nextval(...)`, `'a'` for `'a'::text`, and any other `expression` unchanged."""
    if expression.startswith("nextval("):
        return "auto"
    literal_match = _CAST_LITERAL.fullmatch(expression)
    return literal_match[1] if literal_match else expression


def _substitute_column_in_domain_check(column: str, domain_check: str) -> str:
    """Return `domain_check` with `column` in place of VALUE: `VALUE > 0` becomes `price > 0`."""
    return _DOMAIN_VALUE.sub(lambda match: match[1] or IDENTIFIER_RULES.quote_name(column), domain_check)


def _group_values_by_key(pairs: TextRows) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
