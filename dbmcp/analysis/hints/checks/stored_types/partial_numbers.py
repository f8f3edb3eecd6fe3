"""Check for text that only starts with a number, such as '1:27.452' or '12 kg', and is summed, cast or sorted."""

import re
from collections.abc import Iterator
from itertools import islice

from sqlglot import exp

from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import MAX_CORRECTIONS, get_column_cause
from dbmcp.analysis.hints.checks.stored_types.sorting import iter_sorted_columns
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.scopes import ColumnOrigin

_CLOCK_TIME = re.compile(r"\d+(:\d\d){0,2}(\.\d+)?")  # 9:30, 1:27.452, 59.1
_TRUNCATED_NUMBER = re.compile(r"[-+]?[\d.]+[:/h' ]+\d")  # 1:27.452, 3/4, 1h 30m: the cast ignores the later digits


def check_partial_numbers(context: HintContext) -> list[Note]:
    """Return notes for `AVG(lap_time)`, which reads '1:27.452' as 1, and for '10:05' sorted before '9:30'."""
    notes = [_check_order(context, *entry) for entry in islice(iter_sorted_columns(context), MAX_CORRECTIONS)]
    notes += [_check_conversion(context, *entry) for entry in islice(_iter_conversions(context), MAX_CORRECTIONS)]
    return [note for note in notes if note]


def _iter_conversions(context: HintContext) -> Iterator[tuple[exp.Expr, ColumnOrigin]]:
    if not context.differences.converts_text_implicitly:
        return
    for node in context.tree.find_all(exp.Sum, exp.Avg, exp.Cast):
        # A cast to an integer may be meant to extract the leading number, such as the hour.
        if isinstance(node, exp.Cast) and not node.to.is_type(*exp.DataType.REAL_TYPES):
            continue
        origin = context.get_scopes().resolve_column_origin(node.this)
        if origin and stored_formats.may_store_text(context, origin):
            yield node, origin


def _read_unformatted_texts(context: HintContext, origin: ColumnOrigin) -> list[str]:
    """Return sampled distinct values, or [] if the column has a format that the other checks convert."""
    semantics = stored_formats.read_semantics(context, origin)
    if semantics.number_format or semantics.time_format:
        return []
    return [value for value in stored_formats.read_distinct_values(context, origin) if isinstance(value, str) and value]


def _check_conversion(context: HintContext, node: exp.Expr, origin: ColumnOrigin) -> Note | None:
    texts = _read_unformatted_texts(context, origin)
    truncated_texts = list(filter(_TRUNCATED_NUMBER.match, texts))
    if 2 * len(truncated_texts) <= len(texts):
        return None
    example = truncated_texts[0]
    can_show_example = _CLOCK_TIME.fullmatch(example) and stored_formats.can_show_values(context, origin, texts)
    return Note(
        f"{context.format_sql_excerpt(node)} reads only the leading number of {len(truncated_texts):,} of "
        f"{len(texts):,} sampled distinct values{f", such as '{example}'" if can_show_example else ''}. "
        "Split the text with substr() and convert each part.",
        (get_column_cause(origin),),
    )


def _check_order(context: HintContext, _: exp.Expr, column: exp.Column, origin: ColumnOrigin) -> Note | None:
    texts = sorted(_read_unformatted_texts(context, origin))
    if not all(map(_CLOCK_TIME.fullmatch, texts)) or not any(":" in text for text in texts):
        return None
    sorted_texts = sorted(texts, key=_parse_clock_time)
    misplaced_count = sum(actual != expected for actual, expected in zip(texts, sorted_texts, strict=True))
    if not misplaced_count:
        return None
    name = context.generate_sql(column)
    fix = f"Sort by LENGTH({name}), then {name}." if sorted(texts, key=len) == sorted_texts else "Convert it first."
    return Note(
        f"{name} stores times as text of varying width, so sorting compares characters, which puts "
        f"{misplaced_count:,} of {len(texts):,} sampled distinct values out of order. {fix}",
        (get_column_cause(origin),),
    )


def _parse_clock_time(text: str) -> float:
    """Return the value of `text` in the unit of its last field."""
    return sum(float(field) * 60.0**index for index, field in enumerate(reversed(text.split(":"))))
