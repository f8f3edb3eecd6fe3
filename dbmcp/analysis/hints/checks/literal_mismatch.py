"""Check for a string literal that differs from the stored values, in an IN list or in a query with an empty result."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import islice

from sqlglot import exp

from dbmcp.analysis.clauses import split_conjuncts
from dbmcp.analysis.column_semantics.sensitivity import is_sensitive_column
from dbmcp.analysis.hints.context import HintContext, is_cheap_to_search, is_small_table
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.hints.string_comparisons import MAX_STRING_LENGTH, StringComparison, iter_string_comparisons
from dbmcp.analysis.sampling import HINT_FULL_SCAN_ROWS, HINT_SAMPLE_ROWS, build_sample_sql
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.rows import TypeCategory

MAX_CHECKED_LITERALS = 5
MAX_NOTES = 2
MAX_SUGGESTED_VALUES = 3
MIN_SIMILARITY = 0.8  # difflib's ratio
MAX_CODE_LENGTH = 3  # of an uppercase abbreviation, such as F for Female
PRIVACY_SAMPLE_SIZE = 30
_CASE_FUNCTIONS = {"lower": str.lower, "upper": str.upper}
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_NON_DIGITS = re.compile(r"\D+")
_LIKE_AS_GLOB = str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"})


def check_literal_mismatch(context: HintContext) -> list[Note]:
    """Return notes for predicates such as `status = 'canceled'` where the stored value is 'cancelled'."""
    comparisons = iter_string_comparisons(context.tree)
    has_rows = not is_empty_or_zero_result(context.result)
    if has_rows:  # One literal of an IN list may be misspelled while the others match.
        result_values = {cell for row in context.result.rows for cell in row}
        comparisons = (
            comparison
            for comparison in comparisons
            if len(comparison.predicate.expressions) > 1 and comparison.text not in result_values
        )
    notes = []
    reported_ids = set()
    for comparison in islice(comparisons, MAX_CHECKED_LITERALS):
        origin = context.get_scopes().resolve_column_origin(comparison.column)
        if not origin or (has_rows and not is_small_table(origin.table)):
            continue
        if note := _build_mismatch_note(context, comparison, origin):
            # Only the first note on an IN list has the cause, so that it does not suppress the second.
            predicate_id = id(comparison.predicate)
            notes.append(Note(note, () if predicate_id in reported_ids else (predicate_id,)))
            reported_ids.add(predicate_id)
    return notes[:MAX_NOTES]


def _build_mismatch_note(context: HintContext, comparison: StringComparison, origin: ColumnOrigin) -> str | None:
    """Return a note if the literal matches no row but a similar value is stored, otherwise None."""
    if origin.column.is_masked or (origin.column.category is not TypeCategory.TEXT and origin.column.type):
        return None
    table, column = context.quote_table_and_column(origin)
    quote_literal = context.identifier_rules.quote_literal
    operator = "LIKE" if comparison.is_like_pattern else "="
    is_bare_column = comparison.operand is comparison.column
    operand_sql = column if is_bare_column else f"{comparison.operand.key.upper()}({column})"
    exact_condition = f"{operand_sql} {operator} {quote_literal(comparison.text)}"
    lenient_condition = f"LOWER(TRIM({column})) {operator} {quote_literal(comparison.text.strip().lower())}"
    can_show_values = context.database.settings.sample_values and not is_sensitive_column(origin.table, origin.column)

    values, is_sample_complete = _sample_stored_values(context, origin) if can_show_values else ((), False)
    if comparison.text in values and is_bare_column:
        return None
    find_matches = find_case_insensitive_like_matches if comparison.is_like_pattern else find_similar_values
    similar_values = find_matches(comparison.text, values) if values else []
    if not similar_values and not is_sample_complete:
        sample_size = HINT_FULL_SCAN_ROWS if is_small_table(origin.table) else HINT_SAMPLE_ROWS
        sample_sql = build_sample_sql(column, table, sample_size)
        rows = context.try_read_rows(f"SELECT {column} FROM ({sample_sql}) AS head WHERE {lenient_condition} LIMIT 1")
        similar_values = [str(value) for (value,) in rows or ()]
    if not similar_values:
        return None
    if not is_bare_column and comparison.text in map(_CASE_FUNCTIONS[comparison.operand.key], similar_values):
        return None

    if (set(similar_values) - {comparison.text}).intersection(comparison.in_list_strings):
        return None  # The IN list deliberately has several spellings.

    has_match: bool | None = None
    if _does_result_prove_no_match(context, comparison):
        has_match = False
    elif is_cheap_to_search(origin):
        has_match = context.has_matching_row(table, exact_condition)
    if has_match or (has_match is None and comparison.text in similar_values):
        return None
    finding = (
        f"no {table} row has {exact_condition}"
        if has_match is False
        else f"no sampled {table} row has {exact_condition}"
    )
    if can_show_values and comparison.text not in similar_values:
        if is_sensitive_column(origin.table, origin.column, [*similar_values, *values[:PRIVACY_SAMPLE_SIZE]]):
            is_lenient_match = comparison.text.strip().lower() in (value.strip().lower() for value in similar_values)
            return f"{finding}, but {lenient_condition} matches" if is_lenient_match else None
        return f"{finding}; stored values include {', '.join(map(quote_literal, similar_values))}"
    return f"{finding}, but {lenient_condition} matches"


def _sample_stored_values(context: HintContext, origin: ColumnOrigin) -> tuple[Sequence[str], bool]:
    """Return a sample of the column's distinct values, and whether it probably has nearly all of them."""
    if origin.column.enum_labels:
        return origin.column.enum_labels, True
    table, column = context.quote_table_and_column(origin)
    sample_sql = build_sample_sql(f"SUBSTR({column}, 1, {MAX_STRING_LENGTH + 1}) AS head", table, HINT_SAMPLE_ROWS)
    rows = context.try_read_rows(f"SELECT head, COUNT(*) FROM ({sample_sql}) AS heads GROUP BY head")
    if rows is None:
        statistics = context.get_column_statistics(origin.table, origin.column)
        return [value for value, _ in statistics.most_common_values], False
    values = [value for value, _ in rows if isinstance(value, str) and len(value) <= MAX_STRING_LENGTH]
    is_entire_table = sum(int(count or 0) for _, count in rows) < HINT_SAMPLE_ROWS
    has_low_cardinality = len(rows) < HINT_SAMPLE_ROWS / 100
    return values, is_entire_table or has_low_cardinality


def _does_result_prove_no_match(context: HintContext, comparison: StringComparison) -> bool:
    """Return whether the result proves that no row matches, so that the table need not be searched again.

    That holds if `SELECT ... FROM t WHERE <comparison>` returned no rows, or a COUNT(*) of 0.
    """
    select = context.tree
    rows = context.result.rows
    if any(select.args.get(clause) for clause in ("joins", "having", "offset", "with_")):
        return False
    if (limit := select.args.get("limit")) and not limit.text("expression").strip("0"):  # LIMIT 0
        return False
    if [id(conjunct) for conjunct in split_conjuncts(select.args.get("where"))] != [id(comparison.predicate)]:
        return False
    if select.args["from_"].this.key != "table" or select.args["from_"].this.args.get("sample"):
        return False
    outputs = (item.unalias() for item in select.expressions)
    return not rows or any(
        isinstance(output, exp.Count) and isinstance(output.this, exp.Star) and cell in (0, "0")
        for output, cell in zip(outputs, rows[0], strict=False)
    )


def find_similar_values(text: str, values: Sequence[str]) -> list[str]:
    """Return the `values` that equal `text` apart from case, accents and punctuation.

    If there are none, return those that differ by a typo, or are a prefix, abbreviation or expansion of `text`.
    """
    key = _normalize_for_matching(text)
    normalized_values = [(_normalize_for_matching(value), value) for value in values]
    if equal_values := [value for value_key, value in normalized_values if value_key == key]:
        return equal_values[:MAX_SUGGESTED_VALUES]
    # Values with different digits identify different things, such as the orders.
    digits = _NON_DIGITS.sub("", key)
    values_by_key = {
        value_key: value
        for value_key, value in normalized_values
        if value_key and _NON_DIGITS.sub("", value_key) == digits
    }
    similar_keys = get_close_matches(key, values_by_key, MAX_SUGGESTED_VALUES, MIN_SIMILARITY)
    if not similar_keys:
        similar_keys = [
            value_key
            for value_key, value in values_by_key.items()
            if _is_abbreviation(text, value) or _is_abbreviation(value, text)
        ]
    if len(similar_keys) > MAX_SUGGESTED_VALUES:
        return []
    return [values_by_key[value_key] for value_key in similar_keys]


def find_case_insensitive_like_matches(pattern: str, values: Sequence[str]) -> list[str]:
    """Return the `values` that match `pattern` only if case is ignored, or none if any matches it exactly."""
    glob = pattern.translate(_LIKE_AS_GLOB)
    if any(fnmatchcase(value, glob) for value in values):
        return []
    return list(islice((value for value in values if fnmatchcase(value.lower(), glob.lower())), MAX_SUGGESTED_VALUES))


def _is_abbreviation(short: str, long: str) -> bool:
    """Return whether `short` is the initials of `long` (USA for United States) or a long enough prefix of it."""
    key = _normalize_for_matching(short)
    words = _NON_ALPHANUMERIC.sub(" ", long.casefold()).split()
    initials = "".join(word[0] for word in words)
    if not key or not words:
        return False
    if len(initials) > 1 and short.isupper() and key.startswith(initials) and len(key) <= len(initials) + 1:
        return True
    is_code = len(words) == 1 and len(key) <= MAX_CODE_LENGTH and short.isupper()
    min_prefix_length = max(2, len(long) // 3)
    return (is_code or len(key) >= min_prefix_length) and "".join(words).startswith(key)


def _normalize_for_matching(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold()) if not text.isascii() else text.lower()
    return _NON_ALPHANUMERIC.sub("", letters)
