"""Selects the tables of a search reply: the best match for each term, the tables that join those, then by score."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dbmcp.analysis.search.index import SearchIndex, TableScores, TermMatch
from dbmcp.analysis.search.join_graph import JoinGraph
from dbmcp.analysis.search.ranking import compute_table_scores

# The limit is one table for each TABLES_PER_RESULT of the catalog, within these bounds.
MIN_TABLE_LIMIT = 10
MAX_TABLE_LIMIT = 25
TABLES_PER_RESULT = 4
MIN_RELATIVE_SCORE = 0.25  # of the best score; tables below it would only cost tokens
LARGE_CATALOG_MIN_RELATIVE_SCORE = 0.15  # Where the limit is above its minimum, a missed table is harder to find.
MAX_PATH_SEARCHES = 10
# A table represents a term if it has this fraction of the term's best score, which a column has not against a name.
MIN_REPRESENTING_FRACTION = 0.6


class SelectedTables(NamedTuple):
    """The tables of a reply, as indexes in `SearchIndex.tables`."""

    ranked: list[int]  # best first, with one table for each family
    required: set[int]  # those that are the best match for a term, or that join such tables
    similar: dict[int, list[int]]  # for a ranked table, the other matching tables of its family


def select_tables(index: SearchIndex, graph: JoinGraph, matches: Sequence[TermMatch]) -> SelectedTables:
    """Return the best tables for the terms in `matches`."""
    scores = compute_table_scores(index, graph, matches)
    groups = _group_by_family(index, scores, matches)
    candidates = [members[0] for members in groups]
    limit = min(max(len(index.tables) // TABLES_PER_RESULT, MIN_TABLE_LIMIT), MAX_TABLE_LIMIT)
    relative_score = MIN_RELATIVE_SCORE if limit == MIN_TABLE_LIMIT else LARGE_CATALOG_MIN_RELATIVE_SCORE
    min_score = relative_score * max(scores.values(), default=0)
    best_tables = [table_index for table_index in candidates[:limit] if scores[table_index] >= min_score]

    leading_tables: list[int] = []
    for table_index in best_tables[:MIN_TABLE_LIMIT]:
        if any(_has_best_score(table_index, leading_tables, match.table_scores) for match in matches):
            leading_tables.append(table_index)
    named_tables = _list_named_tables(index, candidates, matches)
    leading_tables = list(dict.fromkeys(leading_tables + named_tables))
    leading_tables += _list_representing_tables(candidates, leading_tables, matches)
    required = _add_joining_tables(graph, leading_tables[:limit], scores, limit)

    selected = [*required, *(table_index for table_index in best_tables if table_index not in required)][:limit]
    sort_scores = scores | required
    selected.sort(key=lambda table_index: -sort_scores[table_index])
    similar = {
        members[0]: [member for member in members if member not in selected]
        for members in groups
        if members[0] in selected
    }
    return SelectedTables(selected, set(required), similar)


def _group_by_family(index: SearchIndex, scores: TableScores, matches: Sequence[TermMatch]) -> list[list[int]]:
    """Return the scored tables of each family, best family first. A family's first table is the one to show."""
    matched_terms = {term for match in matches for term in match.indexed_terms}
    question_words = {match.term.text for match in matches if match.term.weight == 1 and not match.term.text.isdigit()}
    members_by_family: dict[int, list[int]] = {}
    groups = []
    for table_index in sorted(scores, key=lambda table_index: (-scores[table_index], table_index)):
        members = members_by_family.setdefault(index.families[table_index], [])
        # A question that names two members, as in "acme and globex invoices", needs both.
        if members and (index.name_terms[table_index] - index.name_terms[members[0]]) & question_words:
            groups.append([table_index])
            continue
        if not members:
            groups.append(members)
        members.append(table_index)
        # `orders` is shown instead of `orders_archive`, unless the question says "archive".
        added_terms = index.name_terms[members[0]] - index.name_terms[table_index]
        if index.name_terms[table_index] < index.name_terms[members[0]] and not added_terms & matched_terms:
            scores[table_index] = scores[members[0]]
            members.insert(0, members.pop())
    return groups


def _list_named_tables(index: SearchIndex, candidates: Sequence[int], matches: Sequence[TermMatch]) -> list[int]:
    """Return, for each word of the question, the first of `candidates` whose entire name it is."""
    terms = {match.term.text for match in matches if match.term.weight == 1}
    tables_by_term: dict[str, int] = {}
    for table_index in candidates:
        name_terms = index.name_terms[table_index]
        if len(name_terms) == 1 and name_terms <= terms:
            tables_by_term.setdefault(min(name_terms), table_index)
    return list(tables_by_term.values())


def _has_best_score(table_index: int, other_tables: Collection[int], term_scores: TableScores) -> bool:
    return term_scores.get(table_index, 0) > max((term_scores.get(other, 0) for other in other_tables), default=0)


def _list_representing_tables(
    candidates: Sequence[int], selected: Sequence[int], matches: Sequence[TermMatch]
) -> list[int]:
    """Return the first of `candidates` that represents each term which no table in `selected` represents."""
    added: list[int] = []
    word_matches = [match for match in matches if match.term.weight == 1 and match.table_scores]
    for _, term_scores, _ in sorted(word_matches, key=lambda match: -max(match.table_scores.values())):
        min_score = MIN_REPRESENTING_FRACTION * max(term_scores.values())
        for table_index in (*selected, *added, *candidates):
            if term_scores.get(table_index, 0) >= min_score:
                if table_index not in (*selected, *added):
                    added.append(table_index)
                break
    return added


def _add_joining_tables(graph: JoinGraph, tables: Sequence[int], scores: TableScores, limit: int) -> TableScores:
    """Return `tables`, and the intermediate tables that connect each to an earlier one, up to `limit` in all.

    An intermediate table has the score of the table that it connects, so that they are listed together.
    """
    result = {table_index: scores[table_index] for table_index in tables}
    connected: set[int] = set()
    for table_index in tables[:MAX_PATH_SEARCHES]:
        path = graph.find_path(table_index, connected, scores)
        if len({*result, *path}) <= limit:
            result |= {step: max(scores[table_index], scores.get(step, 0)) for step in path if step not in result}
            connected.update(path)
        connected.add(table_index)
    return result
