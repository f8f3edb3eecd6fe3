"""The keys on which tables join: the declared foreign keys, and the inferred ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dbmcp.model.catalog import ForeignKey, TableName


class TypeCondition(NamedTuple):
    """The rows to which a polymorphic key applies: those where `column = value`, as in `owner_type = 'User'`."""

    column: str
    value: str  # a stored value, to be quoted


class JoinKey(NamedTuple):
    """A reference from `columns` of `table` to `target_columns` of `target`."""

    table: TableName
    columns: tuple[str, ...]
    target: TableName
    target_columns: tuple[str, ...]
    is_declared: bool = False
    is_confirmed: bool = False  # of an inferred key: a sample of its values was found in the target
    condition: TypeCondition | None = None
    caveat: str = ""  # of a declared key: `ForeignKey.caveat`
    is_documented: bool = False  # it is not declared, but a `joins` rule of the notes states it

    @property
    def foreign_key(self) -> ForeignKey:
        """The same reference as a ForeignKey, without `condition`."""
        return ForeignKey(self.columns, self.target, self.target_columns, self.caveat)


class JoinKeys:
    """The join keys of one catalog. It is never modified, so derived data may be cached by its identity.

    An inferred key is no constraint: its target need not be unique, and a row need not have a match.
    """

    def __init__(self, keys: Iterable[JoinKey] = ()) -> None:
        self.keys: Sequence[JoinKey] = list(keys)
        self._outgoing: dict[TableName, list[JoinKey]] = defaultdict(list)
        self._incoming: dict[TableName, list[JoinKey]] = defaultdict(list)
        for key in self.keys:
            self._outgoing[key.table].append(key)
            self._incoming[key.target].append(key)

    def get_outgoing(self, table: TableName) -> Sequence[JoinKey]:
        """Return the keys by which `table` references a table, which may be itself. Declared keys come first."""
        return self._outgoing.get(table, ())

    def get_incoming(self, table: TableName) -> Sequence[JoinKey]:
        """Return the keys that reference `table`. Declared keys come first."""
        return self._incoming.get(table, ())
