"""Check for ORDER BY, MIN and MAX on numbers or times that are stored as text, which sort by their characters."""

from collections.abc import Iterator
from itertools import islice

from sqlglot import exp

from dbmcp.analysis.clauses import is_windowed, resolve_ordinal_or_alias
from dbmcp.analysis.column_semantics.placeholders import is_placeholder_candidate
from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import MAX_CORRECTIONS, get_column_cause
from dbmcp.analysis.hints.comparisons import rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.row_samples import find_measured_rows
from dbmcp.analysis.sampling import HINT_SAMPLE_ROWS
from dbmcp.analysis.scopes import ColumnOrigin


def check_text_sorting(context: HintContext) -> list[Note]:
    """Return notes for `ORDER BY amount` or `MAX(sold_on)`, where '99' sorts after '1200'."""
    notes = []
    for node, column, origin in islice(iter_sorted_columns(context), MAX_CORRECTIONS):
        if note := _build_note(context, node, column, origin):
            notes.append(note)
    return notes


def iter_sorted_columns(context: HintContext) -> Iterator[tuple[exp.Expr, exp.Column, ColumnOrigin]]:
    """Yield each ORDER BY term, MIN and MAX on a column that may hold text, with that column and its origin."""
    for node in context.tree.find_all(exp.Ordered, exp.Min, exp.Max):
        key = node.this.unnest()
        select = node.parent_select
        if select and node.parent is select.args.get("order"):
            key = resolve_ordinal_or_alias(key, select)
        earlier_terms = node.parent.expressions[: node.index] if isinstance(node, exp.Ordered) and node.parent else []
        if any(key in term.walk() for term in earlier_terms):  # `ORDER BY LENGTH(code), code` is deliberate.
            continue
        if not isinstance(key, exp.Column) or node.expressions or _has_words_in_result(context, node, key):
            continue
        origin = context.get_scopes().resolve_column_origin(key)
        if origin and stored_formats.may_store_text(context, origin) and not origin.column.enum_labels:
            yield node, key, origin


def _has_words_in_result(context: HintContext, node: exp.Expr, key: exp.Column) -> bool:
    """Return whether the result shows that `key` holds neither numbers nor times, which saves a read."""
    outputs = [output.unalias() for output in context.tree.expressions]
    if key not in outputs or node.parent_select is not context.tree or any(output.is_star for output in outputs):
        return False
    texts = {str(row[outputs.index(key)] or "") for row in context.result.rows}
    texts = {text for text in texts if not is_placeholder_candidate(text)}
    return bool(texts) and not any(character.isdigit() for text in texts for character in text)


def _build_note(context: HintContext, node: exp.Expr, column: exp.Column, origin: ColumnOrigin) -> Note | None:
    semantics = stored_formats.read_semantics(context, origin)
    time_format = stored_formats.get_non_iso_format(semantics)
    if not (semantics.number_format or (time_format and time_format.is_text)):
        return None
    name = context.generate_sql(column)
    finding = stored_formats.describe_format(name, semantics)
    subject = f"ORDER BY {name}" if isinstance(node, exp.Ordered) else context.generate_sql(node)
    causes = (get_column_cause(origin),)
    if not (conversion_sql := stored_formats.build_conversion_sql(context, origin, name)):
        return Note(f"{finding}, so {subject} compares characters. Convert it first.", causes)
    if not (rows := find_measured_rows(context, [column])):
        return None
    head = rows.source.derive_source(f"{name} AS stored_text", f"LIMIT {HINT_SAMPLE_ROWS}")
    texts = head.derive_source("stored_text, COUNT(*) AS row_count", "GROUP BY stored_text")
    sql = texts.build_select_sql(  # Without the LIMIT, an engine may ignore the ORDER BY of a derived table.
        f"{stored_formats.build_conversion_sql(context, origin, 'stored_text')} AS converted, row_count",
        f"WHERE stored_text IS NOT NULL ORDER BY stored_text LIMIT {HINT_SAMPLE_ROWS}",
    )
    if not (groups := context.try_read_rows(sql, may_be_slow=head.is_large)):
        return None
    parse_value = float if semantics.number_format else str
    values = [None if value is None else parse_value(value) for value, _ in groups]  # in the order of their text
    readable_values = [value for value in values if value is not None]
    sorted_values = sorted(readable_values)
    misplaced_count = sum(actual != expected for actual, expected in zip(readable_values, sorted_values, strict=True))
    is_sample = rows.is_sample or sum(int(row_count or 0) for _, row_count in groups) >= HINT_SAMPLE_ROWS
    extreme_index = -1 if isinstance(node, exp.Max) or node.args.get("desc") else 0
    if readable_values:
        if values[extreme_index] is None:  # a placeholder such as `N/A`
            misplaced_count += len(values) - len(readable_values)
        elif values[extreme_index] == sorted_values[extreme_index] and _is_single_extreme(node) and not is_sample:
            return None
    if not misplaced_count:
        return None
    fix_sql = rewrite_sql(context, node, [(node.this, conversion_sql)])
    if isinstance(node, exp.Ordered):
        term = node.copy()
        if None in values:  # Unreadable text converts to NULL, which must not lead the ranking.
            term.set("nulls_first", False)
        fix_sql = f"ORDER BY {rewrite_sql(context, term, [(term.this, conversion_sql)])}"
    return Note(
        f"{finding}, so {subject} compares characters, which puts {misplaced_count:,} of {len(values):,} "
        f"{'sampled ' if is_sample else ''}distinct values out of order. Use {fix_sql}.",
        causes,
    )


def _is_single_extreme(node: exp.Expr) -> bool:
    """Return whether `node` is a MIN or MAX over all rows, so that the order of the other values has no effect."""
    select = node.parent_select
    return not (isinstance(node, exp.Ordered) or is_windowed(node) or (select and select.args.get("group")))
