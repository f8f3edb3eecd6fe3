"""Measures a corrected expression against the query's own, and builds the note if they differ."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.clauses import split_conjuncts
from dbmcp.analysis.hints.comparisons import format_condition
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing, read_counts, run_together
from dbmcp.analysis.hints.row_samples import find_measured_rows
from dbmcp.analysis.scopes import ColumnOrigin

MAX_CORRECTIONS = 8


class Correction(NamedTuple):
    """An expression that may misread a column, and the SQL that reads it correctly."""

    node: exp.Expr
    origin: ColumnOrigin
    finding: str  # such as `amount stores numbers as text`
    fix_sql: str  # replaces `node`; empty if the stored format is ambiguous
    # For a node that is not a condition: the condition for the rows in which its value is wrong.
    wrong_row_sql: str = ""
    is_certain: bool = False  # it gets a note even if no sampled row shows the difference


def build_correction_notes(context: HintContext, corrections: Iterable[Correction]) -> Probing[list[Note]]:
    """Return a note for each column whose correction changes the value of its expression in some row.

    The WHERE conditions on one column, such as `day >= a AND day < b`, are measured and corrected together.
    """
    groups: dict[object, list[Correction]] = {}
    for correction in islice(corrections, MAX_CORRECTIONS):
        where = correction.node.find_ancestor(exp.Where)
        is_conjunct = any(node is correction.node for node in split_conjuncts(where))
        group = groups.setdefault((id(where), correction.finding) if is_conjunct else id(correction.node), [])
        group.append(correction)
    return (yield from run_together(_build_note(context, group) for group in groups.values()))


def get_column_cause(origin: ColumnOrigin) -> tuple[object, ...]:
    """Return the cause that all notes on the stored format of one column share."""
    return "stored format", origin.table.name, origin.column.name


def _build_note(context: HintContext, group: list[Correction]) -> Probing[Note | None]:
    first = group[0]
    nodes = [correction.node for correction in group]
    fix_sql = " AND ".join(correction.fix_sql for correction in group) if first.fix_sql else ""
    extent = ""
    if fix_sql and (rows := find_measured_rows(context, nodes)):
        original_sql = " AND ".join(map(context.generate_sql, nodes))
        wrong_row_sql = first.wrong_row_sql or (
            f"CASE WHEN {original_sql} THEN 1 ELSE 0 END <> CASE WHEN {fix_sql} THEN 1 ELSE 0 END"
        )
        if counts := (yield from read_counts(rows.source.count_rows(wrong_row_sql), rows.source.count_rows())):
            wrong_count, row_count = counts
            if wrong_count:
                extent = f" for {rows.describe_share(wrong_count, row_count)}"
            elif not rows.is_sample:
                return None
    if not (extent or first.is_certain):
        return None
    excerpt = " AND ".join(format_condition(context, node) for node in nodes)
    effect = f"is wrong{extent}" if extent else "can be wrong"
    fix = f"Use {fix_sql}." if fix_sql else "Convert it first."
    return Note(f"{first.finding}, so {excerpt} {effect}. {fix}", (get_column_cause(first.origin), *map(id, nodes)))
