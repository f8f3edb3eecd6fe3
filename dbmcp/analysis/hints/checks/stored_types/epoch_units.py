"""Check for epoch times in different units, such as a column of milliseconds against a number of seconds."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import chain

from sqlglot import exp

from dbmcp.analysis.clauses import get_string_literal, list_columns_outside_subqueries
from dbmcp.analysis.column_semantics.time_names import has_time_word, is_identifier_name, is_quantity_name
from dbmcp.analysis.column_semantics.time_numbers import UNIX_EPOCHS
from dbmcp.analysis.hints.checks import stored_formats
from dbmcp.analysis.hints.checks.stored_types.corrections import Correction, build_correction_notes
from dbmcp.analysis.hints.comparisons import Comparison, iter_row_comparisons, parse_number_literal, rewrite_sql
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.hints.notes import Note
from dbmcp.analysis.hints.probes import Probing
from dbmcp.analysis.scopes import ColumnOrigin
from dbmcp.model.time_format import Epoch

_EPOCH_FUNCTION_NAMES = ("unix_timestamp", "unixepoch")
_EPOCHS_BY_SCALE = {Decimal(epoch.units_per_second): epoch for epoch in UNIX_EPOCHS}


def check_epoch_units(context: HintContext) -> Probing[list[Note]]:
    """Return notes for `ts >= 1741650000` or `to_timestamp(ts)`, where `ts` holds milliseconds."""
    comparisons = (_correct_comparison(context, comparison) for comparison in iter_row_comparisons(context.tree))
    return build_correction_notes(context, chain(filter(None, comparisons), _iter_conversion_corrections(context)))


def _correct_comparison(context: HintContext, comparison: Comparison) -> Correction | None:
    """`ts >= 1741650000` becomes `ts >= 1741650000000`."""
    predicate, operand, values = comparison
    value_scales = {_infer_scale(context, value) for value in values} - {None}
    if len(value_scales) != 1 or not (value_scale := value_scales.pop()):
        return None
    if not (stored := _find_epoch_column(context, operand, comparison.is_range)):
        return None
    scale = _infer_scale(context, operand)
    if not scale or scale == value_scale or value_scale not in _EPOCHS_BY_SCALE:
        return None
    replacements = [(value, _multiply_sql(context, value, scale / value_scale)) for value in values]
    finding = f"{stored[1]}, but is compared with {_EPOCHS_BY_SCALE[value_scale].name}"
    return Correction(predicate, stored[0], finding, rewrite_sql(context, predicate, replacements), is_certain=True)


def _iter_conversion_corrections(context: HintContext) -> Iterator[Correction]:
    """Yield a correction for each function that expects seconds: `to_timestamp(ts)`, `date(ts, 'unixepoch')`."""
    for call in context.tree.find_all(exp.Func):
        arguments = list(call.iter_expressions())
        modifiers = [get_string_literal(argument) for argument in arguments]
        if "unixepoch" in modifiers[1:]:
            argument = arguments[modifiers.index("unixepoch", 1) - 1]
        elif isinstance(call, exp.UnixToTime) and not call.args.get("scale"):
            argument = call.this
        else:
            continue
        stored = _find_epoch_column(context, argument, is_expected=True)
        if stored and (scale := _infer_scale(context, argument)) and scale != 1:
            fix_sql = rewrite_sql(context, call, [(argument, _multiply_sql(context, argument, 1 / scale))])
            is_present_sql = f"{context.generate_sql(argument)} <> 0"
            finding = f"{stored[1]}, and the function expects seconds"
            yield Correction(call, stored[0], finding, fix_sql, is_present_sql, is_certain=True)


def _find_epoch_column(context: HintContext, node: exp.Expr, is_expected: bool) -> tuple[ColumnOrigin, str] | None:
    """Return the only column of `node` and the finding about it, if it holds Unix times."""
    columns = list_columns_outside_subqueries(node)
    origin = context.get_scopes().resolve_column_origin(columns[0]) if len(columns) == 1 else None
    if not origin or not (is_expected or has_time_word(origin.column.name)):
        return None
    epoch = _read_epoch(context, origin)
    return (origin, f"{context.generate_sql(columns[0])} is stored as {epoch.name}") if epoch else None


def _read_epoch(context: HintContext, origin: ColumnOrigin) -> Epoch | None:
    name = origin.column.name
    if is_identifier_name(name) or is_quantity_name(name) or stored_formats.has_native_times(context, origin):
        return None
    time_format = stored_formats.read_semantics(context, origin).time_format
    if not time_format or time_format.alternatives or time_format.epoch not in UNIX_EPOCHS:
        return None
    return time_format.epoch


def _infer_scale(context: HintContext, node: exp.Expr) -> Decimal | None:
    """Return the units per second of the Unix time in `node`: 1000 for `unix_timestamp() * 1000`. None is unknown."""
    node = node.unnest()
    if (number := parse_number_literal(node)) is not None:
        if str(number).strip("09") in ("", "1"):  # 10000000000 and 9999999999 are bounds, not times.
            return None
        epochs = (epoch for epoch in UNIX_EPOCHS if epoch.valid_range[0] <= number <= epoch.valid_range[1])
        return next((Decimal(epoch.units_per_second) for epoch in epochs), None)
    if _returns_epoch_seconds(node):
        return Decimal(1)
    if origin := context.get_scopes().resolve_column_origin(node):
        epoch = _read_epoch(context, origin)
        return Decimal(epoch.units_per_second) if epoch else None
    if isinstance(node, exp.Cast | exp.Floor | exp.Round):
        return _infer_scale(context, node.this)
    if isinstance(node, exp.Add | exp.Sub):  # The difference of two times is a duration.
        return None if _infer_scale(context, node.expression) else _infer_scale(context, node.this)
    if isinstance(node, exp.Mul | exp.Div | exp.IntDiv):
        factor = parse_number_literal(node.expression)
        if factor and (scale := _infer_scale(context, node.this)):
            scale = scale * factor if isinstance(node, exp.Mul) else scale / factor
            return scale if factor in _EPOCHS_BY_SCALE else None
    return None


def _returns_epoch_seconds(node: exp.Expr) -> bool:
    if isinstance(node, exp.Anonymous):
        is_strftime = node.name.lower() == "strftime" and get_string_literal(node.expressions[0]) == "%s"
        return is_strftime or node.name.lower() in _EPOCH_FUNCTION_NAMES
    if isinstance(node, exp.Extract):  # The epoch of an interval is a duration.
        return node.name.lower() == "epoch" and not isinstance(node.expression.unnest(), exp.Interval)
    return isinstance(node, exp.TimeToUnix) or (isinstance(node, exp.TimeToStr) and node.text("format") == "%s")


def _multiply_sql(context: HintContext, node: exp.Expr, factor: Decimal) -> str:
    if (number := parse_number_literal(node)) is not None:
        product = f"{(number * factor).normalize():f}"
        return f"'{product}'" if node.is_string else product
    sql = f"({context.generate_sql(node)})" if isinstance(node, exp.Binary) else context.generate_sql(node)
    # The decimal point prevents integer division and overflow.
    return f"{sql} * {factor:.1f}" if factor > 1 else f"{sql} / {1 / factor:.1f}"
