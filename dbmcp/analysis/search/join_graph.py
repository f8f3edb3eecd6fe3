"""The graph of the join keys between tables: finds the tables that connect two others, and formats paths."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence

from dbmcp.analysis.search.index import SearchIndex, TableScores
from dbmcp.model.catalog import Catalog, TableName
from dbmcp.model.join_keys import JoinKey, JoinKeys

MAX_INTERMEDIATE_TABLES = 4
# Two tables that only reference the same parent, such as a country table, are seldom joined through it.
SHARED_PARENT_COST = 2.5
MAX_VISITED_NODES = 1_000


class JoinGraph:
    """The tables that each table joins. A table is identified by its index in `SearchIndex.tables`."""

    def __init__(self, index: SearchIndex, join_keys: JoinKeys) -> None:
        self.neighbors: list[set[int]] = [set() for _ in index.tables]
        self.parents: list[set[int]] = [set() for _ in index.tables]
        for key in join_keys.keys:
            child, parent = index.table_indexes.get(key.table), index.table_indexes.get(key.target)
            if child is not None and parent is not None and child != parent:
                self.parents[child].add(parent)
                self.neighbors[child].add(parent)
                self.neighbors[parent].add(child)

    def find_path(self, start: int, ends: Collection[int], scores: TableScores) -> tuple[int, ...]:
        """Return the tables between `start` and the nearest of `ends`. Of equal paths, the higher `scores` win."""
        max_score = max(scores.values())
        queue: list[tuple[float, tuple[int, ...]]] = [(0, (start,))] if ends else []
        visited: set[tuple[int, bool]] = set()
        while queue and len(visited) < MAX_VISITED_NODES:
            cost, path = heapq.heappop(queue)
            current = path[-1]
            if current in ends:
                return path[1:-1]
            entered_from_child = len(path) > 1 and current in self.parents[path[-2]]
            if (current, entered_from_child) in visited or len(path) > MAX_INTERMEDIATE_TABLES + 1:
                continue
            visited.add((current, entered_from_child))
            for neighbor in self.neighbors[current].difference(path):
                is_sibling = entered_from_child and neighbor not in self.parents[current]
                step_cost = 1 + (SHARED_PARENT_COST if is_sibling else 0) - scores.get(neighbor, 0) / max_score / 2
                heapq.heappush(queue, (cost + step_cost, (*path, neighbor)))
        return ()


def format_join_paths(catalog: Catalog, keys: Sequence[JoinKey]) -> list[str]:
    """Return paths such as `a -> b <~ c` that together cover `keys`. The tables' own lines name the columns."""
    arrows: dict[TableName, dict[TableName, str]] = defaultdict(dict)
    for key in keys:
        if key.table != key.target and (key.is_declared or key.target not in arrows[key.table]):
            arrows[key.table][key.target] = "->" if key.is_declared else "~>"
            arrows[key.target][key.table] = "<-" if key.is_declared else "<~"
    paths = []
    while start_nodes := [name for name in arrows if arrows[name]]:
        # Starting at a node of odd degree gives the fewest paths.
        current = min(start_nodes, key=lambda name: (len(arrows[name]) % 2 == 0, len(arrows[name])))
        path_parts = [catalog.format_table_name(current)]
        while arrows[current]:
            neighbor = next(iter(arrows[current]))
            path_parts += [arrows[current].pop(neighbor), catalog.format_table_name(neighbor)]
            del arrows[neighbor][current]
            current = neighbor
        paths.append(" ".join(path_parts))
    return paths
