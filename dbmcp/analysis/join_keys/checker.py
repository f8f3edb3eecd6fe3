"""Checks the candidate keys of some tables against their rows."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from itertools import islice

from dbmcp.analysis.failure_isolation import BisectingReader, iter_shrinking_batches
from dbmcp.analysis.join_keys import value_rules
from dbmcp.analysis.join_keys.cache import CheckResult, JoinKeyCache
from dbmcp.analysis.join_keys.candidates import Candidate, Confidence, has_key_type
from dbmcp.analysis.join_keys.containment import (
    UNMEASURED,
    Containment,
    KeyStatus,
    classify_containment,
    measure_in_samples,
    query_containments,
)
from dbmcp.analysis.join_keys.sampled_values import SampledValues
from dbmcp.analysis.join_keys.table_index import IndexedTable, TableIndex
from dbmcp.analysis.table_samples import read_table_samples
from dbmcp.database import Database
from dbmcp.deadline import get_remaining_seconds
from dbmcp.model.catalog import Table, TableName

CHECKS_PER_STATEMENT = 16
MAX_UNFINISHED_CHECKS = 5  # a check that has timed out this often is inconclusive
MAX_RESULT_AGE_SECONDS = 600.0  # an UPDATE outside the sampled rows changes no sample
MAX_TEXT_KEY_TABLES = 20  # in each schema, the tables that a column is compared with by values alone


class KeyChecker:
    """Stores each status in the cache as soon as it is known, so that a timeout loses only one statement."""

    def __init__(self, database: Database, cache: JoinKeyCache) -> None:
        self._database = database
        self._cache = cache
        self._catalog = cache.catalog
        self._values = SampledValues({})

    async def check_tables(self, tables: Sequence[Table]) -> None:
        """Check the keys that names and SQL suggest for `tables`, then those that their values suggest."""
        for table in tables:
            self._cache.add_weak_name_candidates(table.name)
        await self._check_candidates(tables)
        await self._read_samples(table.name for table in tables if self._may_have_value_candidates(table))
        tables = [table for table in tables if self._values.may_have_rows(table.name)]
        for schema in dict.fromkeys(table.name[:2] for table in tables):
            await self._add_value_candidates([table for table in tables if table.name[:2] == schema])
        await self._check_candidates(tables)

    async def _read_samples(self, names: Iterable[TableName]) -> None:
        tables = [self._catalog.tables[name] for name in dict.fromkeys(names) if name not in self._values.samples]
        if tables:
            self._values.samples |= await read_table_samples(self._database, tables, get_remaining_seconds())

    async def _check_candidates(self, tables: Sequence[Table]) -> None:
        candidates = [candidate for table in tables for candidate in self._cache.list_candidates(table)]
        await self._read_samples(candidate.key.table for candidate in candidates)
        for table in tables:
            if table.name in self._values.samples and not self._values.may_have_rows(table.name):
                self._cache.discard_results(table.name)
        candidates = [candidate for candidate in candidates if self._values.may_have_rows(candidate.key.table)]
        # An alternative matters only if the strong candidate for its column fails.
        await self._check_batch([candidate for candidate in candidates if candidate.confidence is Confidence.STRONG])
        accepted_columns = {(key.table, key.columns) for key, _ in filter(self._is_accepted, candidates)}
        await self._check_batch(
            [
                Candidate(key, confidence)
                for key, confidence in candidates
                if key.condition or (key.table, key.columns) not in accepted_columns
            ]
        )

    def _is_accepted(self, candidate: Candidate) -> bool:
        """Return whether `candidate` is reported in preference to any that values could suggest."""
        status = self._cache.get_status(candidate.key)
        return status is not KeyStatus.REJECTED and candidate.confidence is Confidence.STRONG

    async def _check_batch(self, candidates: Sequence[Candidate]) -> None:
        await self._read_samples(candidate.key.target for candidate in candidates)
        unfinished_checks = self._cache.unfinished_checks
        pending = []
        for candidate in filter(self._needs_check, candidates):
            if unfinished_checks[candidate.key] >= MAX_UNFINISHED_CHECKS:
                self._store_result(candidate, UNMEASURED)
            elif containment := measure_in_samples(candidate, self._values):
                self._store_result(candidate, containment)
            else:
                pending.append(candidate)
            await asyncio.sleep(0)  # lets the timeout and other calls run

        def get_failure_count(candidate: Candidate) -> int:
            return unfinished_checks[candidate.key]

        # After a timeout, a statement is divided and run last, so that one slow check does not block the others.
        reader = BisectingReader(self._run_checks, lambda candidate, _: self._store_result(candidate, UNMEASURED))
        pending.sort(key=get_failure_count)
        # A list, because the loop changes the counts.
        for batch in list(iter_shrinking_batches(pending, get_failure_count, CHECKS_PER_STATEMENT)):
            unfinished_checks.update(candidate.key for candidate in batch)
            await reader.read_batch(batch)

    def _needs_check(self, candidate: Candidate) -> bool:
        key = candidate.key
        if key.target not in self._values.samples:
            return False
        result = self._cache.results.get(key)
        samples = (self._values.samples[key.table], self._values.samples[key.target])
        if result is None or (result.samples, result.confidence) != (samples, candidate.confidence):
            return True
        return time.monotonic() - result.checked_at > MAX_RESULT_AGE_SECONDS

    async def _run_checks(self, candidates: Sequence[Candidate]) -> None:
        containments = await query_containments(self._database, self._catalog, [key for key, _ in candidates])
        for candidate, containment in zip(candidates, containments, strict=True):
            self._store_result(candidate, containment)

    def _store_result(self, candidate: Candidate, containment: Containment) -> None:
        key = candidate.key
        coverage = self._values.get_range_coverage(key) if candidate.confidence >= Confidence.WEAK else None
        samples = (self._values.samples[key.table], self._values.samples[key.target])
        status = classify_containment(candidate, containment, coverage)
        self._cache.store_result(key, CheckResult(status, candidate.confidence, coverage, samples, time.monotonic()))

    def _may_have_value_candidates(self, table: Table) -> bool:
        """A table that declares foreign keys has undeclared ones only where a constraint is impossible."""
        entry = self._cache.name_rules.get_index(table.name).tables[table.name]
        return not table.foreign_keys or any(map(entry.find_type_column, table.columns))

    async def _add_value_candidates(self, tables: Sequence[Table]) -> None:
        """Derive candidates from the samples of `tables`, which are in one schema."""
        index = self._cache.name_rules.get_index(tables[0].name)
        targets = _list_text_key_tables(index, tables) if any(not table.foreign_keys for table in tables) else []
        await self._read_samples(target.table.name for target in targets)
        targets = [target for target in targets if target.table.name in self._values.samples]
        for table in filter(self._may_have_value_candidates, tables):
            samples = [self._values.samples[name] for name in (table.name, *(target.table.name for target in targets))]
            previous_samples, _ = self._cache.value_candidates.get(table.name, ([], []))
            if samples != previous_samples:
                candidates = self._list_value_candidates(index, index.tables[table.name], targets)
                self._cache.set_value_candidates(table.name, samples, candidates)
                await asyncio.sleep(0)

    def _list_value_candidates(
        self, index: TableIndex, child: IndexedTable, targets: Sequence[IndexedTable]
    ) -> list[Candidate]:
        accepted_columns = {
            key.columns for key, _ in filter(self._is_accepted, self._cache.list_candidates(child.table))
        }
        candidates = []
        for column in filter(has_key_type, child.table.columns):
            candidates += value_rules.list_polymorphic_candidates(index, child, column, self._values)
            if child.table.foreign_keys or (column.name,) in accepted_columns or child.find_type_column(column):
                continue
            candidates += value_rules.list_similar_name_candidates(index, child, column)
            text_candidates = value_rules.iter_text_candidates(child, column, targets, self._values)
            candidates += islice(text_candidates, value_rules.MAX_VALUE_CANDIDATES)
        return candidates


def _list_text_key_tables(index: TableIndex, requested_tables: Sequence[Table]) -> list[IndexedTable]:
    """Return at most MAX_TEXT_KEY_TABLES stored tables that may have a text key. Of more, only requested ones."""
    entries = [
        entry for entry in index.tables.values() if entry.table.is_stored and value_rules.list_text_key_columns(entry)
    ]
    if len(entries) > MAX_TEXT_KEY_TABLES:
        requested_names = {table.name for table in requested_tables}
        entries = [entry for entry in entries if entry.table.name in requested_names]
    return entries[:MAX_TEXT_KEY_TABLES]
