"""Reads the foreign keys with referential actions, in every schema that the account can see."""

from collections.abc import Collection
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from pymysql import MySQLError
from pymysql.constants import ER

from dbmcp.engines.mysql.dialect.guard_rules import SYSTEM_SCHEMAS
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.effects import TableId, TableWrite
from dbmcp.engines.mysql.writes.syntax import quote_qualified_name

_USER_SCHEMA_FILTER = f"NOT IN {SYSTEM_SCHEMAS!r}"
_KEY_COLUMNS_SQL = f"""SELECT table_schema, table_name, constraint_name, referenced_table_schema, referenced_table_name,
        column_name, referenced_column_name, ordinal_position
    FROM information_schema.key_column_usage
    WHERE table_schema {_USER_SCHEMA_FILTER} AND referenced_table_name IS NOT NULL"""
_REFERENTIAL_RULES_SQL = """SELECT constraint_schema, table_name, constraint_name, delete_rule, update_rule
    FROM information_schema.referential_constraints WHERE constraint_schema = %s"""
_COLUMNS_SQL = """SELECT column_name, data_type, column_key = 'PRI', extra, column_type FROM information_schema.columns
    WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position"""
_NO_ACTION = ("RESTRICT", "NO ACTION")
_NONEXISTENT_NAME = "dbmcp privilege check"


class ReferentialConstraint(NamedTuple):
    """A foreign key from `child` to `parent`, with its ON DELETE and ON UPDATE rules."""

    child: TableId
    columns: tuple[str, ...]  # in lower case
    parent: TableId
    parent_columns: tuple[str, ...]
    on_delete: str  # empty where the account cannot read the rule
    on_update: str

    def is_triggered_by(self, deletes: bool, updated_columns: Collection[str] | None) -> bool:
        """Return whether a change to a parent row triggers an action. `updated_columns` is None if unknown."""
        if deletes and self.on_delete not in _NO_ACTION:
            return True
        changes_key = updated_columns is None or any(column in updated_columns for column in self.parent_columns)
        return changes_key and self.on_update not in _NO_ACTION


class ColumnMetadata(NamedTuple):
    """The attributes of a column that the write analysis needs."""

    name: str  # in lower case
    data_type: str
    is_primary_key: bool
    extra: str  # in lower case, such as `auto_increment` or `stored generated`
    is_unsigned: bool


class ForeignKeyGraph:
    """Foreign keys and column metadata, cached for the duration of one transaction."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._columns: dict[TableId, list[ColumnMetadata]] = {}

    @cached_property
    def keys_with_actions(self) -> list[ReferentialConstraint]:
        """The foreign keys that have a CASCADE or SET action, or whose rules the account cannot read."""
        # The first five columns identify a foreign key, and row[7] is the position of a column in it.
        rows = sorted(self._session.fetch_text_rows(_KEY_COLUMNS_SQL), key=lambda row: (row[:5], int(row[7])))
        schemas = {row[0] for row in rows}
        # MariaDB shows the rules only to an account with more than SELECT on the child table.
        rules = {}
        for schema in schemas:
            for row in self._session.fetch_text_rows(_REFERENTIAL_RULES_SQL, schema):
                rules[row[:3]] = row[3:]
        keys = []
        for (schema, table, name, parent_schema, parent_table), key_rows in groupby(rows, lambda row: row[:5]):
            columns, parent_columns = zip(*((row[5].lower(), row[6].lower()) for row in key_rows), strict=True)
            child = TableId(schema, table)
            parent = TableId(parent_schema, parent_table)
            on_delete, on_update = rules.get((schema, table, name), ("", ""))
            keys.append(ReferentialConstraint(child, columns, parent, parent_columns, on_delete, on_update))
        return [key for key in keys if key.is_triggered_by(deletes=True, updated_columns=None)]

    def find_triggered_keys(
        self, table: TableId, deletes: bool, updated_columns: Collection[str] | None
    ) -> list[ReferentialConstraint]:
        """Return the foreign keys whose actions a change to `table` triggers.

        `deletes` is whether rows are deleted. `updated_columns` is None if any column may be updated.
        """
        if not deletes and updated_columns is not None and not updated_columns:
            return []
        keys = [
            key
            for key in self.keys_with_actions
            if self._normalize_table_id(key.parent) == self._normalize_table_id(table)
        ]
        if keys and updated_columns:
            # The server updates generated and ON UPDATE columns whenever another column changes.
            auto_updated_columns = (
                column
                for column in self.get_columns(table)
                if "generated" in column.extra.split() or "on update" in column.extra
            )
            updated_columns = {*updated_columns, *(column.name for column in auto_updated_columns)}
        return [key for key in keys if key.is_triggered_by(deletes, updated_columns)]

    def find_keys_triggered_by_write(self, write: TableWrite) -> list[ReferentialConstraint]:
        """Return the foreign keys whose actions `write` triggers directly."""
        return self.find_triggered_keys(write.table.id, write.deletes_rows, write.updated_columns)

    def get_columns(self, table: TableId) -> list[ColumnMetadata]:
        """Return the columns of `table` that the account can see, in definition order."""
        if table not in self._columns:
            self._columns[table] = [
                ColumnMetadata(name.lower(), data_type.lower(), is_key == "1", extra.lower(), "unsigned" in column_type)
                for name, data_type, is_key, extra, column_type in self._session.fetch_text_rows(_COLUMNS_SQL, *table)
            ]
        return self._columns[table]

    def can_read_all_schemas(self) -> bool:
        """Return whether the account has SELECT ON *.*, directly or through a role.

        A read from a nonexistent schema then fails with "does not exist" instead of "access denied".
        """
        try:
            self._session.client.send_query(
                f"DO (SELECT 1 FROM {quote_qualified_name(_NONEXISTENT_NAME, _NONEXISTENT_NAME)})"
            )
        except MySQLError as error:
            return error.args[0] in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR)
        return True

    def _normalize_table_id(self, table: TableId) -> tuple[str, str]:
        is_case_sensitive = self._session.server.variables.get("lower_case_table_names", "0") == "0"
        return table if is_case_sensitive else (table.schema.lower(), table.name.lower())
