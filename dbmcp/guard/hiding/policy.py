"""One set of `hide` and `mask` patterns, applied to one version of a catalog."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property

from sqlglot import exp

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import DatabaseUnavailableError, PolicyError
from dbmcp.guard.hiding import reads, schema_changes, writes
from dbmcp.guard.hiding.catalog_filter import build_name_matcher, filter_catalog, find_hidden_indexes
from dbmcp.guard.hiding.column_uses import HiddenReference, iter_hidden_references
from dbmcp.guard.hiding.hidden_objects import HiddenObjects
from dbmcp.guard.hiding.patterns import HidePattern, match_pattern
from dbmcp.guard.hiding.propagation import propagate_hidden_objects
from dbmcp.guard.hiding.side_channels import refuse_side_channels
from dbmcp.guard.hiding.table_resolution import ResolvedTable, UnavailableTableError, resolve_tables
from dbmcp.guard.parsed_statement import FunctionCall, ParsedStatement, StatementKind, compile_pattern
from dbmcp.guard.parser import ParsedSql
from dbmcp.guard.parser_limits import build_nesting_limit_error
from dbmcp.guard.statement import Substitution
from dbmcp.guard.table_references import ViewDefinitions
from dbmcp.model.catalog import Catalog, Column, TableName
lazy from dbmcp.guard.hiding.hidden_names import HiddenNameFinder

_MAX_LISTED_COLUMNS = 100
_NAMESPACE_LISTING_WORDS = frozenset({"DATABASES", "SCHEMAS", "CATALOGS"})  # after SHOW


class HidePolicy:
    """Filters a catalog, and checks and rewrites statements, so that hidden and masked data cannot be read."""

    def __init__(
        self,
        patterns: Sequence[HidePattern],
        catalog: Catalog,
        rules: GuardRules,
        allowed_tables: Collection[TableName] | None = None,
    ) -> None:
        """Raise DatabaseUnavailableError if `catalog` is too incomplete to determine what derives from hidden data.

        With `allowed_tables`, every other table is hidden too, but the views that read it are not.
        """
        if catalog.lacks_foreign_keys:
            raise DatabaseUnavailableError(
                "Foreign keys could not be read, and hide and mask depend on them. Run dbmcp check."
            )
        self.matches = [match_pattern(pattern, catalog) for pattern in patterns]
        self._hidden = HiddenObjects(catalog, rules)
        for match in self.matches:
            self._hidden.add_match(match)
        self._views = ViewDefinitions(catalog)
        propagate_hidden_objects(self._hidden, self._views.definitions)
        self._is_confined = allowed_tables is not None
        if allowed_tables is not None:
            self._hidden.tables.update(catalog.tables.keys() - allowed_tables)
        self._mask_patterns = [pattern for pattern in patterns if pattern.setting == "mask"]
        indexes = find_hidden_indexes(self._hidden)
        self._index_names = set(map(normalize_identifier, indexes))
        self._name_matcher = build_name_matcher(self._hidden, indexes)
        self.visible_catalog = filter_catalog(self._hidden, self._name_matcher, self._is_confined)

    def has_restricted_name(self, text: str) -> bool:
        """Return whether free text, such as a step of a plan, names a restricted object or computes a pseudonym."""
        return self._name_matcher.has_match_in(text)

    @cached_property
    def hidden_names(self) -> HiddenNameFinder:
        """Finds hidden names in text that people wrote. Unlike `has_restricted_name`, it accepts masked columns."""
        return HiddenNameFinder(self._hidden)

    def redact_names(self, message: str) -> str:
        """Return `message` without restricted names. A write's error can name any table that the write affected."""
        tables = self._hidden.catalog.tables.values()
        if any(map(self._hidden.has_restricted_partition_key, tables)):
            # The name of a partition's own constraint would reveal which partition holds a row.
            message = re.sub(
                r'"([^"]*)"', lambda name: name[0] if self._is_visible_name(name[1]) else '"(hidden)"', message
            )
        return self._name_matcher.redact_names(message)

    def is_column_readable(self, table_name: str, column_name: str) -> bool:
        """Return False for a hidden table or column. This is for an engine with one schema and an authorizer."""
        tables = self._hidden.find_restricted_tables(table_name)
        return not any(self._hidden.is_hidden_column(table, column_name) for table in tables)

    def get_view_function_names(self, parsed: ParsedSql) -> frozenset[str]:
        """Return the names that are called by the views that `parsed` reads, for the catalog to classify."""
        return frozenset(call.name for statement in parsed.statements for _, call in self.iter_view_calls(statement))

    def iter_view_calls(self, statement: ParsedStatement) -> Iterator[tuple[str, FunctionCall]]:
        """Yield each call in the visible views that `statement` reads, with the name of the view that makes it."""
        tables = filter(None, map(self.visible_catalog.resolve_table, statement.tables))
        for table in self._views.iter_referenced_tables(tables):
            if definition := self._views.definitions.get(table.name):
                yield from ((table.name.name, call) for call in definition.calls)

    def find_unambiguous_columns(self, statement: ParsedStatement) -> set[tuple[str, str]]:
        """Return the (alias, name) pairs for which `alias.name` is certain to be a column, and not a function call."""
        cte_names = {normalize_identifier(cte.alias) for cte in statement.tree.find_all(exp.CTE)}
        sources = [node.parent for node in statement.tree.find_all(exp.TableAlias)]
        sources += [table for table in statement.tables if not table.alias]
        columns_by_alias: dict[str, list[set[str]]] = defaultdict(list)
        for source in filter(None, sources):
            table = None
            if (
                isinstance(source, exp.Table)
                and normalize_identifier(source.name) not in cte_names
                and not source.alias_column_names
            ):
                table = self.visible_catalog.resolve_table(source)
            names = {column.name for column in table.columns} if table else set()
            columns_by_alias[normalize_identifier(source.alias_or_name)].append(names)
        pairs: set[tuple[str, str]] = set()
        for alias, column_sets in columns_by_alias.items():
            # An alias can occur in several scopes, so the name must be a column in all of them.
            pairs.update((alias, name) for name in set.intersection(*column_sets))
        return pairs

    def check_and_build_substitutions(
        self, statement: ParsedStatement, parameter_indexes: Collection[int]
    ) -> tuple[Substitution, ...]:
        """Return the substitutions under which `statement` may run, or raise PolicyError.

        `parameter_indexes` has the index of each token that names a bound parameter.
        """
        if statement.kind is StatementKind.INSPECTION:
            is_safe = compile_pattern(self._hidden.rules.safe_inspection_pattern).fullmatch(statement.normalized_text)
            if not is_safe or (self._is_confined and _NAMESPACE_LISTING_WORDS.intersection(statement.words)):
                raise PolicyError(f"{statement.words[0]} could reveal data that is hidden. Use the schema tool.")
            return ()
        refuse_side_channels(statement, self._hidden, self._index_names)
        if statement.kind is StatementKind.SCHEMA_CHANGE:
            schema_changes.refuse_new_masked_columns(statement, self._mask_patterns)
            if not schema_changes.is_create_as_select(statement):
                schema_changes.check_schema_change(statement, self._hidden, self._views)
                return ()
        try:
            tables = resolve_tables(statement, self._hidden)
            if statement.kind in (StatementKind.QUERY, StatementKind.EXPLAIN):
                return self._check_read(statement, tables)
            self._check_write(statement, tables, parameter_indexes)
        except UnavailableTableError as error:
            raise self._add_name_suggestions(error) from None
        except RecursionError:
            raise build_nesting_limit_error() from None
        return ()

    def _check_read(self, statement: ParsedStatement, tables: Sequence[ResolvedTable]) -> tuple[Substitution, ...]:
        if hidden_reference := reads.find_hidden_column_reference(statement, tables, self._hidden):
            raise self._build_restricted_column_error(
                hidden_reference, self._hidden.get_visible_columns(hidden_reference.table)
            )
        if statement.kind is StatementKind.EXPLAIN:
            for _, table, _ in tables:
                if self._hidden.is_restricted(table.name) or table.name in self._views.definitions:
                    raise PolicyError("this plan could reveal data that is hidden. Use the explain tool.")
        return reads.build_derived_table_substitutions(statement, tables, self._hidden)

    def _check_write(
        self, statement: ParsedStatement, tables: Sequence[ResolvedTable], parameter_indexes: Collection[int]
    ) -> None:
        for hidden_reference in iter_hidden_references(statement, tables, self._hidden, parameter_indexes):
            table = hidden_reference.table
            columns = [column for column in table.columns if not self._hidden.is_restricted_column(table, column.name)]
            if hidden_reference.is_masked:
                hidden_reference = hidden_reference._replace(description="a write may not use a masked column")
            raise self._build_restricted_column_error(hidden_reference, columns)
        targets = [table for reference, table, _ in tables if not reference.find_ancestor(exp.Select)]
        writes.check_assignments(statement, targets, self._hidden, self._views)

    def _is_visible_name(self, name: str) -> bool:
        tables = self.visible_catalog.tables.values()
        return any(table.name.name == name or table.get_column(name) for table in tables)

    def _build_restricted_column_error(
        self, hidden_reference: HiddenReference, columns: Sequence[Column]
    ) -> PolicyError:
        catalog = self.visible_catalog
        names = [catalog.identifier_rules.quote_name(column.name) for column in columns[:_MAX_LISTED_COLUMNS]]
        ellipsis = " …" if len(columns) > _MAX_LISTED_COLUMNS else ""
        table_name = catalog.format_table_name(hidden_reference.table.name)
        return PolicyError(
            f"{hidden_reference.description}. Of {table_name}, name only these: {', '.join(names)}{ellipsis}."
        )

    def _add_name_suggestions(self, error: UnavailableTableError) -> UnavailableTableError:
        catalog = self.visible_catalog
        similar_names = get_close_matches(error.name, [catalog.format_table_name(name) for name in catalog.tables])
        if not similar_names:
            return error
        return UnavailableTableError(error.name, f" Did you mean {' or '.join(similar_names)}?")
