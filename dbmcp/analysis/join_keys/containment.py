"""Measures how many of a key's values are in its target, and decides whether that confirms the key."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from dbmcp.analysis.join_keys.candidates import Candidate, Confidence
from dbmcp.analysis.join_keys.sampled_values import SampledValues
from dbmcp.analysis.sampling import build_sample_subquery
from dbmcp.analysis.table_samples.queries import build_table_sql, has_sortable_key
from dbmcp.database import Database
from dbmcp.dialect import Dialect
from dbmcp.model.catalog import Catalog, Column, Table
from dbmcp.model.health import SAMPLE_ALIAS
from dbmcp.model.join_keys import JoinKey
from dbmcp.model.rows import NUMERIC_CATEGORIES, TypeCategory

# At each end of the referencing table.
MAX_SCANNED_ROWS = 5_000
MAX_CHECKED_VALUES = 100
MAX_TARGET_ROWS = 50_000  # of a target without a unique index on the key

# Without a constraint, deleted parents leave rows that match nothing.
MIN_MATCH_FRACTIONS = {
    Confidence.STRONG: 0.7,
    Confidence.PROBABLE: 0.7,
    Confidence.WEAK: 0.7,
    Confidence.VALUES_ONLY: 0.9,
}
MAX_REJECTED_MATCH_FRACTION = 0.3
MAX_DUPLICATED_FRACTION = 0.05
# Of a weak key into a sequence 1, 2, 3, …
MIN_SEQUENCE_MATCH_FRACTION = 0.95
MIN_SEQUENCE_COVERAGES = {Confidence.WEAK: 0.5, Confidence.VALUES_ONLY: 0.9}


class Containment(NamedTuple):
    """Counts of the distinct values that a sample of a key's rows has."""

    value_count: int
    matched_count: int  # those in the target
    duplicated_count: int  # those in several rows of the target
    is_target_complete: bool = True  # False if only some rows of the target were searched


class KeyStatus(Enum):
    """What values show about a candidate."""

    CONFIRMED = auto()
    REJECTED = auto()
    INCONCLUSIVE = auto()


UNMEASURED = Containment(0, 0, 0)


def classify_containment(candidate: Candidate, containment: Containment, range_coverage: float | None) -> KeyStatus:
    """Return the status of `candidate`. `range_coverage` is from `SampledValues.get_range_coverage`."""
    if not containment.value_count:
        return KeyStatus.INCONCLUSIVE
    match_fraction = containment.matched_count / containment.value_count
    if match_fraction < MAX_REJECTED_MATCH_FRACTION and containment.is_target_complete:
        return KeyStatus.REJECTED
    if match_fraction < MIN_MATCH_FRACTIONS[candidate.confidence]:
        return KeyStatus.INCONCLUSIVE
    if containment.duplicated_count > MAX_DUPLICATED_FRACTION * containment.matched_count:
        return KeyStatus.INCONCLUSIVE
    if candidate.confidence >= Confidence.WEAK and range_coverage is not None:
        min_coverage = MIN_SEQUENCE_COVERAGES[candidate.confidence]
        fills_sequence = match_fraction >= MIN_SEQUENCE_MATCH_FRACTION and range_coverage >= min_coverage
        return KeyStatus.CONFIRMED if fills_sequence else KeyStatus.INCONCLUSIVE
    return KeyStatus.CONFIRMED


def measure_in_samples(candidate: Candidate, values: SampledValues) -> Containment | None:
    """Return the containment if the samples determine it, or None if it takes a query."""
    key = candidate.key
    target_sample = values.samples[key.target]
    if candidate.confidence is not Confidence.STRONG and not values.may_have_rows(key.target):
        return UNMEASURED
    references = values.get_references(key)
    target_counts = Counter(values.list_rows(key.target, key.target_columns) or ())
    if references is not None and not references and values.samples[key.table].has_all_rows:
        return UNMEASURED
    if candidate.confidence >= Confidence.WEAK and len(target_counts) < target_counts.total() / 2:
        return UNMEASURED  # The target is far from unique.
    # A value that differs here may be equal under the column's collation, so only a full match is final.
    if references and target_sample.has_all_rows and references <= target_counts.keys():
        return Containment(len(references), len(references), sum(target_counts[value] > 1 for value in references))
    return None


async def query_containments(database: Database, catalog: Catalog, keys: Sequence[JoinKey]) -> list[Containment]:
    """Return the containment of each of `keys`, read in one statement. Raises as `run_internal_query` does."""
    selects = [
        f"SELECT {index}, {_build_containment_sql(database.dialect, catalog, key)}" for index, key in enumerate(keys)
    ]
    result = await database.run_internal_query(" UNION ALL ".join(selects))
    rows = sorted([int(cell or 0) for cell in row] for row in result.rows)
    containments = []
    for key, (_, value_count, matched_count, duplicated_count, target_row_count) in zip(keys, rows, strict=True):
        is_target_complete = target_row_count < MAX_TARGET_ROWS and not catalog.tables[key.target].has_row_security
        containments.append(Containment(value_count, matched_count, duplicated_count, is_target_complete))
    return containments


def _build_containment_sql(dialect: Dialect, catalog: Catalog, key: JoinKey) -> str:
    """Return the SQL after SELECT that gives the three counts of a Containment, and the searched rows of the target.

    It counts over `SELECT count(t.id) FROM (SELECT DISTINCT user_id …) v LEFT JOIN users t ON … GROUP BY v.user_id`.
    """
    quote = dialect.identifier_rules.quote_name
    table, target = catalog.tables[key.table], catalog.tables[key.target]
    names = list(map(quote, key.columns))
    target_names = list(map(quote, key.target_columns))
    target_sql = build_table_sql(dialect, target)
    if _can_use_unique_index(table, target, key):
        target_source, target_row_count = f"{target_sql} t", "0"
    else:
        target_source = build_sample_subquery(", ".join(target_names), target_sql, MAX_TARGET_ROWS, "t")
        target_row_count = f"(SELECT count(*) FROM {build_sample_subquery('1 AS one', target_sql, MAX_TARGET_ROWS)})"
    join_condition = " AND ".join(f"t.{right} = v.{left}" for left, right in zip(names, target_names, strict=True))
    match_counts = (
        f"SELECT count(t.{target_names[0]}) AS n FROM ({_build_references_sql(dialect, table, key)}) v "
        f"LEFT JOIN {target_source} ON {join_condition} GROUP BY {', '.join(f'v.{name}' for name in names)}"
    )
    return (
        f"count(*), count(CASE WHEN n > 0 THEN 1 END), count(CASE WHEN n > 1 THEN 1 END), {target_row_count} "
        f"FROM ({match_counts}) {SAMPLE_ALIAS}"
    )


def _build_references_sql(dialect: Dialect, table: Table, key: JoinKey) -> str:
    """Return a query for the distinct values of `key` in some rows of `table`, without NULL and sentinels."""
    rules = dialect.identifier_rules
    names = list(map(rules.quote_name, key.columns))
    conditions = [f"{name} IS NOT NULL" for name in names]
    first_column = _list_columns(table, key.columns)[0]
    if first_column.category in NUMERIC_CATEGORIES:
        conditions.append(f"{names[0]} NOT IN (0, -1)")
    elif first_column.category is TypeCategory.TEXT:
        conditions.append(f"{names[0]} <> ''")
    from_sql = build_table_sql(dialect, table)
    if key.condition:
        # The rows of one type may all be at the end of the table. The call's timeout bounds this scan.
        from_sql += f" WHERE {rules.quote_name(key.condition.column)} = {rules.quote_literal(key.condition.value)}"
    column_list = ", ".join(names)

    def build_distinct_sql(rows_sql: str) -> str:
        rows = build_sample_subquery(column_list, rows_sql, MAX_SCANNED_ROWS)
        return f"SELECT DISTINCT {column_list} FROM {rows} WHERE {' AND '.join(conditions)} LIMIT {MAX_CHECKED_VALUES}"

    if key.condition or not has_sortable_key(table):
        return build_distinct_sql(from_sql)
    # The oldest rows alone mislead: their parents may have been purged, or the column was added later.
    descending = ", ".join(f"{rules.quote_name(name)} DESC" for name in table.primary_key)
    parts = (build_distinct_sql(from_sql), build_distinct_sql(f"{from_sql} ORDER BY {descending}"))
    return " UNION ".join(f"SELECT {column_list} FROM ({part}) part" for part in parts)


def _can_use_unique_index(table: Table, target: Table, key: JoinKey) -> bool:
    """A pseudonym has no index, and a comparison with another type may not use one."""
    pairs = zip(_list_columns(table, key.columns), _list_columns(target, key.target_columns), strict=True)
    is_indexable = all(column.category is other.category and not other.is_masked for column, other in pairs)
    return is_indexable and target.has_unique_key_within(key.target_columns)


def _list_columns(table: Table, names: Sequence[str]) -> list[Column]:
    columns = {column.name: column for column in table.columns}
    return [columns[name] for name in names]
