"""Groups the equalities of a SELECT's joins by pair of FROM items, and compares them with join keys."""

from typing import NamedTuple

from dbmcp.analysis.hints.selects import ResolvedJoin, ResolvedSelect
from dbmcp.analysis.scopes import ColumnOrigin, FromItem, ScopeResolver
from dbmcp.model.catalog import Table
from dbmcp.model.join_keys import JoinKey


class JoinSide(NamedTuple):
    """The columns of one FROM item in an equijoin."""

    source: FromItem
    names: tuple[str, ...]  # as the query names them
    origins: tuple[ColumnOrigin, ...]  # the catalog columns behind `names`, also through subqueries

    @property
    def table(self) -> Table:
        """The table of the first join column."""
        return self.origins[0].table

    @property
    def column_names(self) -> list[str]:
        """The names of the join columns in the catalog."""
        return [origin.column.name for origin in self.origins]

    @property
    def is_unique(self) -> bool:
        """Whether the join columns include a declared unique key of `table`."""
        return self.table.has_unique_key_within(self.column_names)


class Equijoin(NamedTuple):
    """The equalities between two FROM items: `earlier.names[i] = joined.names[i]`."""

    join: ResolvedJoin
    earlier: JoinSide
    joined: JoinSide

    def find_referencing_side(self, key: JoinKey) -> JoinSide | None:
        """Return the side that has `key.columns`, or None if the equalities do not include all of `key`."""
        key_pairs = {
            (key.table, name.lower(), key.target, target_name.lower())
            for name, target_name in zip(key.columns, key.target_columns, strict=False)
        }
        for side, target_side in ((self.earlier, self.joined), (self.joined, self.earlier)):
            pairs = {
                (origin.table.name, origin.column.name.lower(), target.table.name, target.column.name.lower())
                for origin, target in zip(side.origins, target_side.origins, strict=True)
            }
            if key_pairs and key_pairs <= pairs:
                return side
        return None

    def get_other_side(self, side: JoinSide) -> JoinSide:
        """Return the side that `side` is joined to."""
        return self.joined if side is self.earlier else self.earlier


def list_equijoins(scopes: ScopeResolver, select: ResolvedSelect) -> list[Equijoin]:
    """Return the equijoins of `select`, from ON, USING, NATURAL and WHERE, except those on a computed column."""
    equijoins = []
    for join in select.joins:
        for earlier_source in dict.fromkeys(pair.earlier_source for pair in join.column_pairs):
            pairs = dict.fromkeys(pair for pair in join.column_pairs if pair.earlier_source is earlier_source)
            earlier = _resolve_side(scopes, earlier_source, tuple(pair.earlier_name for pair in pairs))
            joined = _resolve_side(scopes, join.source, tuple(pair.joined_name for pair in pairs))
            if earlier and joined:
                equijoins.append(Equijoin(join, earlier, joined))
    return equijoins


def _resolve_side(scopes: ScopeResolver, source: FromItem, names: tuple[str, ...]) -> JoinSide | None:
    origins = tuple(filter(None, (scopes.resolve_origin_in_source(source, name) for name in names)))
    return JoinSide(source, names, origins) if len(origins) == len(names) else None
