"""Scores tables for a question. Most questions span joined tables, so a score includes the neighbors' matches."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from dbmcp.analysis.search.index import SearchIndex, TableScores, TermMatch
from dbmcp.analysis.search.join_graph import JoinGraph

SMALL_SCHEMA_TABLES = 10
NEIGHBOR_WEIGHT = 1.0  # for a term that matches a joined table
SAME_SCHEMA_WEIGHT = 1.0  # for a term that matches a table in the same schema
FULL_NAME_BONUS = 0.25  # the bonus when the question has every word of a table's name
EMPTY_TABLE_WEIGHT = 0.7  # Applications create many tables that they never use. The estimate may be stale.
CENTRALITY_BONUS = 0.05  # the bonus for a table that many others join


def compute_table_scores(index: SearchIndex, graph: JoinGraph, matches: Sequence[TermMatch]) -> TableScores:
    """Return the score of each table that matches a term, joins one that does, or shares a small schema with one."""
    matched_terms = {term for match in matches for term in match.indexed_terms}
    own_scores: TableScores = defaultdict(float)
    neighborhood_scores: TableScores = defaultdict(float)
    schema_scores: dict[tuple[str, str], float] = defaultdict(float)
    table_schemas = [table.name[:2] for table in index.tables]
    for _, term_scores, _ in matches:
        best_in_neighborhood = dict(term_scores)
        best_in_schema: dict[tuple[str, str], float] = {}
        for table_index, score in term_scores.items():
            own_scores[table_index] += score
            best_in_schema[table_schemas[table_index]] = max(score, best_in_schema.get(table_schemas[table_index], 0))
            for neighbor in graph.neighbors[table_index]:
                if score > best_in_neighborhood.get(neighbor, 0):
                    best_in_neighborhood[neighbor] = score
        for table_index, score in best_in_neighborhood.items():
            neighborhood_scores[table_index] += score
        for schema, score in best_in_schema.items():
            schema_scores[schema] += score

    # A schema with most of the tables also contains most terms, so a match in it gets a low weight.
    table_counts = Counter(table_schemas)
    schema_weights = {
        schema: math.log(len(table_schemas) / table_counts[schema]) / math.log(len(table_schemas) + 1)
        for schema in schema_scores
    }
    scores = {}
    for table_index, schema in enumerate(table_schemas):
        is_in_small_matching_schema = (
            schema in schema_scores and table_counts[schema] <= SMALL_SCHEMA_TABLES and len(table_counts) > 1
        )
        if table_index in neighborhood_scores or is_in_small_matching_schema:
            name_terms = index.name_terms[table_index]
            matched_fraction = len(name_terms & matched_terms) / len(name_terms) if name_terms else 0
            score = (
                own_scores[table_index] * (1 + FULL_NAME_BONUS * matched_fraction**2)
                + NEIGHBOR_WEIGHT * neighborhood_scores[table_index]
            )
            score *= 1 + CENTRALITY_BONUS * math.log1p(len(graph.neighbors[table_index]))
            if index.tables[table_index].row_estimate == 0:
                score *= EMPTY_TABLE_WEIGHT
            scores[table_index] = score + SAME_SCHEMA_WEIGHT * schema_scores.get(schema, 0) * schema_weights.get(
                schema, 0
            )
    return scores
