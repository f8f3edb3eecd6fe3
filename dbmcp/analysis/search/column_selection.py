"""Selects the columns of a search reply: each table's keys and time column, and what the question matched."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from dbmcp.analysis.search.index import SearchIndex, TermMatch
from dbmcp.analysis.search.table_selection import SelectedTables
from dbmcp.model.catalog import Column, Table, TableName
from dbmcp.model.join_keys import JoinKey

MAX_COMPLETE_COLUMNS = 100  # A reply with up to this many columns shows all of them.
COLUMNS_PER_TABLE = 8  # the mean in a longer reply
MIN_SCORED_COLUMNS_PER_TABLE = 3
RANK_DECAY = 0.15  # The columns of the table at rank r have the weight 1 / (1 + RANK_DECAY * r).
TABLE_NAME_TERM_WEIGHT = 0.3  # `order_total` and `order_status` say no more about "orders" than their table does
REPEATED_TERM_WEIGHT = 0.5  # for each better column of the table that has the same term
COMMENT_TERM_WEIGHT = 0.4
# A question seldom names every column that it needs, so the other columns have a score too.
BASE_SCORE = 0.05
REQUIRED_TABLE_BASE_SCORE = 0.15
POSITION_DECAY = 0.1  # A table's main columns tend to come first.
SHARED_IDENTIFIER_SCORE = 0.1  # for an identifier that another table has too, and so may be a join key


def select_columns(
    index: SearchIndex,
    selected: SelectedTables,
    matches: Sequence[TermMatch],
    keys: Sequence[JoinKey],
    value_columns: Collection[tuple[TableName, str]],
) -> dict[TableName, list[Column]]:
    """Return the columns to show for each table, in table order, or {} if the reply is small enough for all.

    `keys` are the join keys between the tables. `value_columns` have a value that the question names.
    """
    tables = [index.tables[table_index] for table_index in selected.ranked]
    if sum(len(table.columns) for table in tables) <= MAX_COMPLETE_COLUMNS:
        return {}
    chosen = {*value_columns, *_iter_key_columns(tables, keys)}
    term_weights: dict[str, float] = defaultdict(float)
    for match in matches:
        for term, weight in match.indexed_terms.items():
            term_weights[term] = max(term_weights[term], weight)

    identifier_counts = Counter(
        name.lower() for table_index in selected.ranked for name in index.get_main_columns(table_index).identifiers
    )
    scores = {}
    for rank, (table_index, table) in enumerate(zip(selected.ranked, tables, strict=True)):
        main_columns = index.get_main_columns(table_index)
        chosen.update((table.name, name) for name in main_columns.essential)
        match_scores = _score_columns(index, table_index, term_weights)
        is_required = table_index in selected.required
        base_score = REQUIRED_TABLE_BASE_SCORE if is_required else BASE_SCORE
        table_weight = 1 / (1 + RANK_DECAY * (rank / 2 if is_required else rank))
        for position, column in enumerate(table.columns):
            score = match_scores.get(column.name, 0) + base_score / (1 + POSITION_DECAY * position)
            if column.name in main_columns.identifiers and identifier_counts[column.name.lower()] > 1:
                score += SHARED_IDENTIFIER_SCORE
            if (table.name, column.name) not in chosen:
                scores[table.name, column.name] = score * table_weight
    # Keys may use up the mean, so each table also adds MIN_SCORED_COLUMNS_PER_TABLE.
    column_limit = max(MAX_COMPLETE_COLUMNS, COLUMNS_PER_TABLE * len(tables))
    scored_count = max(column_limit - len(chosen), MIN_SCORED_COLUMNS_PER_TABLE * len(tables))
    chosen.update(heapq.nlargest(scored_count, scores, key=scores.__getitem__))
    return {table.name: _list_chosen_columns(table, chosen) for table in tables}


def _list_chosen_columns(table: Table, chosen: Collection[tuple[TableName, str]]) -> list[Column]:
    columns = [column for column in table.columns if (table.name, column.name) in chosen] or table.columns[:1]
    # One more column costs no more than the count that would replace it.
    return table.columns if len(columns) + 1 == len(table.columns) else columns


def _iter_key_columns(tables: Sequence[Table], keys: Sequence[JoinKey]) -> Iterator[tuple[TableName, str]]:
    for table in tables:
        yield from ((table.name, name) for name in table.primary_key)
    for key in keys:
        yield from ((key.table, name) for name in key.columns)
        yield from ((key.target, name) for name in key.target_columns)
        if key.condition:
            yield key.table, key.condition.column


def _score_columns(index: SearchIndex, table_index: int, term_weights: Mapping[str, float]) -> dict[str, float]:
    """Return a score for each column that has a term of `term_weights`. 1 is a name that the question has in full."""
    table_terms = index.name_terms[table_index]
    candidates = []
    table = index.tables[table_index]
    for column in table.columns:
        terms, parts = index.split_text(column.name)
        weights = {term: term_weights[term] for term in terms if term in term_weights}
        matched_fraction = min(1, len(weights) / (len(parts) or 1))
        for text in (column.comment, *column.enum_labels):
            for term in index.split_text(text)[0] & term_weights.keys():
                weights.setdefault(term, COMMENT_TERM_WEIGHT * term_weights[term])
        for term in index.column_note_terms.get((table.name, column.name), set()) & term_weights.keys():
            weights.setdefault(term, COMMENT_TERM_WEIGHT * term_weights[term])
        for term in table_terms & weights.keys():
            weights[term] *= TABLE_NAME_TERM_WEIGHT
        if weights:
            candidates.append((0.4 + 0.6 * matched_fraction, weights, column.name))
    scores = {}
    use_counts: Counter[str] = Counter()
    for factor, weights, name in sorted(candidates, key=lambda item: -item[0] * sum(item[1].values())):
        scores[name] = factor * sum(
            weight * REPEATED_TERM_WEIGHT ** use_counts[term] for term, weight in weights.items()
        )
        use_counts.update(weights.keys())
    return scores
