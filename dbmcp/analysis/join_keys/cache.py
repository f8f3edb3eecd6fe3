"""Holds the candidates and statuses of one Database, and selects the keys to report."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from dbmcp.analysis.join_keys.candidates import Candidate, Confidence
from dbmcp.analysis.join_keys.containment import KeyStatus
from dbmcp.analysis.join_keys.name_rules import NameRules
from dbmcp.analysis.join_keys.sql_joins import list_sql_candidates, may_have_join
from dbmcp.analysis.table_samples import TableSample
from dbmcp.model.catalog import Catalog, Table, TableName
from dbmcp.model.join_keys import JoinKey, JoinKeys

VIEW_CHARACTERS_PER_CALL = 20_000  # about 30 ms of parsing; later calls parse the other views


class CheckResult(NamedTuple):
    """The status of a key, and the samples of both tables at the time of the check."""

    status: KeyStatus
    confidence: Confidence
    range_coverage: float | None
    samples: tuple[TableSample, TableSample]
    checked_at: float


class JoinKeyCache:
    """What is known about the join keys of one catalog, and of any later one with the same definitions."""

    def __init__(self, catalog: Catalog, previous: JoinKeyCache | None) -> None:
        self.catalog = catalog
        self.name_rules = NameRules(catalog)
        self.results: dict[JoinKey, CheckResult] = {}
        self.unfinished_checks: Counter[JoinKey] = Counter()
        self.statements_read_at = -math.inf
        # By referencing table. The samples are those from which the candidates were derived.
        self.value_candidates: dict[TableName, tuple[Sequence[TableSample], list[Candidate]]] = {}
        self._documented_keys: Sequence[JoinKey] = ()
        self._definitions = _get_definitions(catalog)
        self._sql_candidates: dict[TableName, list[Candidate]] = defaultdict(list)
        self._name_candidates: dict[TableName, list[Candidate]] = defaultdict(list)
        for candidate in self.name_rules.iter_likely_candidates():
            self._name_candidates[candidate.key.table].append(candidate)
        self._weak_name_candidates: dict[TableName, list[Candidate]] = {}  # only of tables that were checked
        self._pending_views = [table.definition for table in catalog.tables.values() if may_have_join(table.definition)]
        self._pending_views.reverse()
        if previous:
            self._copy_unaffected_results(previous)
        self.keys = JoinKeys()
        self._has_changes = True
        self.parse_pending_views()
        self.update_keys()

    def accept_catalog(self, catalog: Catalog) -> bool:
        """Adopt `catalog` and return True if its definitions are those of the cached one. Row estimates may differ."""
        if catalog is not self.catalog and _get_definitions(catalog) != self._definitions:
            return False
        self.catalog = catalog
        return True

    def parse_pending_views(self) -> None:
        """Add the candidates in the next VIEW_CHARACTERS_PER_CALL of the view definitions not yet parsed."""
        character_count = 0
        while self._pending_views and character_count < VIEW_CHARACTERS_PER_CALL:
            sql = self._pending_views.pop()
            character_count += len(sql)
            self.add_sql_candidates(list_sql_candidates(self.catalog, sql, Confidence.STRONG))

    def add_sql_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Add candidates from views or statements. They precede those from names that have the same confidence."""
        for candidate in candidates:
            if candidate not in self._sql_candidates[candidate.key.table]:
                self._sql_candidates[candidate.key.table].append(candidate)
                self._has_changes = True

    def set_value_candidates(
        self, table: TableName, samples: Sequence[TableSample], candidates: list[Candidate]
    ) -> None:
        """Replace the candidates of `table` that were derived from `samples`."""
        self.value_candidates[table] = (samples, candidates)
        self._has_changes = True

    def set_documented_keys(self, keys: Sequence[JoinKey]) -> None:
        """Replace the keys that the notes state. They need no check, and replace what is inferred for their columns."""
        if keys != self._documented_keys:
            self._documented_keys = keys
            self._has_changes = True
            self.update_keys()

    def store_result(self, key: JoinKey, result: CheckResult) -> None:
        """Record the finished check of `key`."""
        self.results[key] = result
        del self.unfinished_checks[key]
        self._has_changes = True

    def discard_results(self, table: TableName) -> None:
        """Remove what was derived from the rows of `table`."""
        self.value_candidates.pop(table, None)
        for key in [key for key in self.results if key.table == table]:
            del self.results[key]
            self._has_changes = True

    def add_weak_name_candidates(self, table: TableName) -> None:
        """Add the candidates of `table` that its names suggest and only its values can confirm."""
        if table not in self._weak_name_candidates:
            self._weak_name_candidates[table] = list(self.name_rules.iter_weak_candidates(table))
            self._has_changes = True

    def list_candidates(self, table: Table) -> list[Candidate]:
        """Return the candidates of `table` that no declared key covers, most confident first, without duplicates."""
        candidates = chain(
            self._sql_candidates.get(table.name, ()),
            self._name_candidates.get(table.name, ()),
            self._weak_name_candidates.get(table.name, ()),
            self.value_candidates.get(table.name, ((), ()))[1],
        )
        declared_columns = {name for key in table.foreign_keys for name in key.columns}
        candidates_by_key: dict[JoinKey, Candidate] = {}
        for candidate in sorted(candidates, key=lambda candidate: candidate.confidence):
            if not declared_columns.issuperset(candidate.key.columns) and not self._is_circular(candidate):
                candidates_by_key.setdefault(candidate.key, candidate)
        return list(candidates_by_key.values())

    def get_status(self, key: JoinKey) -> KeyStatus | None:
        """Return the latest status of `key`, or None if it was not checked."""
        result = self.results.get(key)
        return result.status if result else None

    def update_keys(self) -> None:
        """Set `keys` to the declared, documented and best inferred keys. It is replaced only if a key changed."""
        if not self._has_changes:
            return
        self._has_changes = False
        tables = self.catalog.tables.values()
        keys = [
            JoinKey(table.name, key.columns, key.target, key.target_columns, is_declared=True, caveat=key.caveat)
            for table in tables
            for key in table.foreign_keys
        ]
        references = {key[:4] for key in keys}
        keys += [key for key in self._documented_keys if key[:4] not in references]
        references.update(key[:4] for key in self._documented_keys)
        documented_columns = {key[:2] for key in self._documented_keys}
        for key in chain.from_iterable(map(self._iter_inferred_keys, tables)):
            if key[:2] in documented_columns:
                continue
            # The values of a one-to-one relationship confirm both directions.
            if (key.target, key.target_columns, key.table, key.columns) not in references:
                references.add(key[:4])
                keys.append(key)
        if keys != self.keys.keys:
            self.keys = JoinKeys(keys)

    def _iter_inferred_keys(self, table: Table) -> Iterator[JoinKey]:
        """Yield the best accepted candidate for each column or column list, or all those of a polymorphic column."""
        accepted: dict[tuple[str, ...], list[Candidate]] = defaultdict(list)
        for candidate in self.list_candidates(table):
            status = self.get_status(candidate.key)
            is_presumed = candidate.confidence is Confidence.STRONG and status is not KeyStatus.REJECTED
            if is_presumed or status is KeyStatus.CONFIRMED:
                accepted[candidate.key.columns].append(candidate)
        for candidates in accepted.values():
            polymorphic_candidates = [candidate for candidate in candidates if candidate.key.condition]
            for key, _ in polymorphic_candidates or [min(candidates, key=self._get_rank)]:
                yield key._replace(is_confirmed=True) if self.get_status(key) is KeyStatus.CONFIRMED else key

    def _is_circular(self, candidate: Candidate) -> bool:
        """A materialized view contains the values of a table that it reads, so they cannot confirm a key."""
        definition = self.catalog.tables[candidate.key.target].definition
        if not definition or candidate.confidence is Confidence.STRONG:
            return False
        return bool(re.search(rf"(?<!\w){re.escape(candidate.key.table.name)}(?!\w)", definition, re.IGNORECASE))

    def _get_rank(self, candidate: Candidate) -> tuple[int, float]:
        """Of several sequences that contain a weak key's values, the one that they fill best is the target."""
        coverage = self.results[candidate.key].range_coverage if candidate.confidence >= Confidence.WEAK else None
        return candidate.confidence, -(1.0 if coverage is None else coverage)

    def _copy_unaffected_results(self, previous: JoinKeyCache) -> None:
        unchanged_tables = {
            name for name, definition in self._definitions.items() if previous._definitions.get(name) == definition
        }
        for key, result in list(previous.results.items()):
            if key.table in unchanged_tables and key.target in unchanged_tables:
                self.results[key] = result


def _get_definitions(catalog: Catalog) -> dict[TableName, tuple[object, ...]]:
    """Return what the candidates depend on."""
    return {
        name: (table.kind, table.columns, table.primary_key, table.foreign_keys, table.indexes, table.definition)
        for name, table in catalog.tables.items()
    }
