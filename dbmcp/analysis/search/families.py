"""Groups near-identical tables, such as monthly shards, history copies and one table for each tenant."""

from collections import defaultdict
from collections.abc import Sequence

from dbmcp.identifier_tokens import split_identifier
from dbmcp.model.catalog import Table

MIN_SHARED_COLUMN_FRACTION = 0.8
# Unrelated tables often share a few columns, such as (id, name), so an affix counts only with more than those.
MIN_COLUMNS_FOR_AFFIX = 5
MIN_TENANT_TABLES = 5  # Fewer tables with the same columns are likely to be different entities.
MAX_COMPARISONS = 20  # for each table and name


def assign_families(tables: Sequence[Table]) -> list[int]:
    """Return, for each of `tables`, the index of the table that identifies its family; often its own.

    The tables of a family have nearly the same columns. Their names differ only in digits, in the schema, or by one
    added word at either end, as `orders_archive` and `shadow_orders` do from `orders`, or by a tenant's name.
    """
    name_words = [tuple(word for word in split_identifier(table.name.name) if not word.isdigit()) for table in tables]
    column_names = [frozenset(column.name for column in table.columns) for table in tables]
    targets = [{key.target.name for key in table.foreign_keys} - {table.name.name} for table in tables]
    families = list(range(len(tables)))
    roots_by_words: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for table_index in sorted(families, key=lambda table_index: len(name_words[table_index])):
        words, columns = name_words[table_index], column_names[table_index]
        candidates = roots_by_words[words][:MAX_COMPARISONS]
        if len(words) > 1 and len(columns) >= MIN_COLUMNS_FOR_AFFIX:
            candidates += roots_by_words[words[1:]][:MAX_COMPARISONS] + roots_by_words[words[:-1]][:MAX_COMPARISONS]
        for root in candidates:
            shared_fraction = len(columns & column_names[root]) / (len(columns | column_names[root]) or 1)
            if shared_fraction >= MIN_SHARED_COLUMN_FRACTION and targets[table_index] <= targets[root]:
                families[table_index] = root
                break
        else:
            roots_by_words[words].append(table_index)
    merged_roots = _merge_tenant_families(tables, name_words, sorted(set(families)))
    return [merged_roots.get(root, root) for root in families]


def _merge_tenant_families(
    tables: Sequence[Table], name_words: Sequence[tuple[str, ...]], roots: Sequence[int]
) -> dict[int, int]:
    """Return a common root for `roots` that have the same columns and names that differ in the first or last word."""
    groups = defaultdict(list)
    for root in roots:
        table, words = tables[root], name_words[root]
        if len(words) > 1 and len(table.columns) >= MIN_COLUMNS_FOR_AFFIX:
            columns = frozenset((column.name, column.type) for column in table.columns)
            for tenant, pattern in ((words[0], ("*", *words[1:])), (words[-1], (*words[:-1], "*"))):
                # `acme_invoices` references `acme_customers` as `globex_invoices` does `globex_customers`.
                targets = frozenset(key.target.name.lower().replace(tenant, "*") for key in table.foreign_keys)
                groups[pattern, columns, targets].append(root)
    return {root: group[0] for group in groups.values() if len(group) >= MIN_TENANT_TABLES for root in group}
