"""Check for a single-precision column that is compared with a decimal which it cannot store exactly."""

import struct
from collections.abc import Iterator

from sqlglot import exp

from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import iter_row_comparisons, parse_number_literal, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.prefilter import is_empty_or_zero_result
from dbmcp.analysis.hints.probes import Probing


def check_single_precision(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `price = 9.99`, where `price` holds 9.989999771118164 and is displayed as 9.99."""
    return build_correction_notes(context, _iter_corrections(context))


def _iter_corrections(context: HintContext) -> Iterator[Correction]:
    for predicate, operand, values in iter_row_comparisons(context.tree):
        origin = context.get_scopes().resolve_column_origin(operand)
        if not origin or not origin.column.type.startswith(context.differences.single_precision_types):
            continue
        replacements = []
        for value in values:
            number = parse_number_literal(value)
            if number is not None and (stored := _round_to_single_precision(float(number))) != float(number):
                replacements.append((value, repr(stored)))
        if replacements:
            value, stored_sql = replacements[0]
            name = context.generate_sql(operand)
            finding = f"{name} has single precision and stores {context.generate_sql(value)} as {stored_sql}"
            is_certain = isinstance(predicate, exp.EQ) and is_empty_or_zero_result(context.result)
            yield Correction(predicate, origin, finding, rewrite_sql(context, predicate, replacements), "", is_certain)


def _round_to_single_precision(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])
