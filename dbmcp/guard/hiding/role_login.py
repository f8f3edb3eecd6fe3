"""The hide policy of a role that has its own login, whose catalog lacks what that login cannot read.

Such a login may be granted a view and not its table. Its catalog would not show that the view has a hidden column.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.guard.hiding.patterns import HidePattern
from dbmcp.guard.hiding.policy import HidePolicy
from dbmcp.model.catalog import Catalog, Column, Table, TableName

# These have a meaning in a pattern, so `?` stands for each.
_SPECIAL_CHARACTER = re.compile(r'[.\s"`\[*]')


def build_role_login_policy(
    patterns: Sequence[HidePattern],
    role_catalog: Catalog,
    server_catalog: Catalog,
    rules: GuardRules,
    allowed_tables: Collection[TableName] | None,
) -> HidePolicy:
    """Return a policy for `role_catalog` that also restricts all that `patterns` restrict in `server_catalog`.

    It knows the tables that only `server_catalog` has, to redact their names from notes and plans, but lists none.
    """
    visible_tables = HidePolicy(patterns, server_catalog, rules).visible_catalog.tables
    tables = dict(role_catalog.tables)
    derived_patterns: list[HidePattern] = []
    for name, server_table in server_catalog.tables.items():
        visible_table = visible_tables.get(name)
        if role_table := tables.get(name):
            derived_patterns += _iter_exact_patterns(server_table, visible_table)
            hidden_columns = _list_hidden_columns(server_table, visible_table)
            if missing_columns := [column for column in hidden_columns if not role_table.get_column(column.name)]:
                tables[name] = replace(role_table, columns=[*role_table.columns, *missing_columns])
        elif not role_catalog.find_tables_by_name(name.name):  # A second table would change how the name resolves.
            tables[name] = server_table
    policy = HidePolicy([*patterns, *derived_patterns], replace(role_catalog, tables=tables), rules, allowed_tables)
    del policy.matches[len(patterns) :]  # Only the configured patterns are reported.
    own_tables = {name: table for name, table in policy.visible_catalog.tables.items() if name in role_catalog.tables}
    policy.visible_catalog = replace(policy.visible_catalog, tables=own_tables)
    return policy


def _iter_exact_patterns(table: Table, visible_table: Table | None) -> Iterator[HidePattern]:
    """Yield patterns that reduce `table` to `visible_table`, which is None if the table is hidden."""
    table_glob = ".".join(_escape_name(part) for part in table.name if part)
    if visible_table is None:
        yield HidePattern("hide", table_glob)
        return
    for column in _list_hidden_columns(table, visible_table):
        yield HidePattern("hide", f"{table_glob}.{_escape_name(column.name)}")
    for column in visible_table.columns:
        if column.is_masked:
            yield HidePattern("mask", f"{table_glob}.{_escape_name(column.name)}")


def _list_hidden_columns(table: Table, visible_table: Table | None) -> list[Column]:
    visible_names = {column.name for column in visible_table.columns} if visible_table else set()
    return [column for column in table.columns if column.name not in visible_names]


def _escape_name(name: str) -> str:
    return _SPECIAL_CHARACTER.sub("?", name)
