"""Formats a Comparison as text, and as the data of a waterfall chart."""

import math
from decimal import Decimal

from dbmcp.escaping import escape_control_characters
from dbmcp.model.chart import Waterfall, WaterfallBar
from dbmcp.model.comparison import Comparison, Figures
from dbmcp.model.rows import ResultColumn, TypeCategory
from dbmcp.render.chart_labels import format_name
from dbmcp.render.formats import CsvFormat
from dbmcp.render.text import collapse_whitespace, format_notes, truncate_to_length

SUM_DIGITS = 12  # significant digits; further digits of a float sum are rounding error
RATIO_DIGITS = 5
MAX_LABEL_LENGTH = 120
MIN_MIX_SHARE = 0.1  # of the change; a smaller mix effect is not reported


def render_comparison(comparison: Comparison) -> str:
    """Return the totals, the CSV block of the segments if there are any, and the conclusions."""
    explanation = comparison.explanation
    windows = f"{_format_label(comparison.current_label)} against {_format_label(comparison.baseline_label)}"
    lines = [
        f"{_format_label(comparison.value_text)} of {comparison.source_label}, {windows} {comparison.scope}".rstrip(),
        f"total: {_format_figures(comparison, explanation.total)}",
    ]
    if explanation.segments and explanation.remainder:
        lines += ["", *_build_segment_table(comparison), ""]
        share = _format_share(comparison, explanation.remainder)
        lines.append(f"remainder: {_format_figures(comparison, explanation.remainder)}; share {share or 'undefined'}")
    lines += map(escape_control_characters, _list_conclusions(comparison))
    return "\n".join([*lines, *format_notes(comparison.notes)])


def build_waterfall(comparison: Comparison, title: str | None) -> Waterfall | None:
    """Return the steps from the baseline to the current value, or None if either has no value."""
    explanation = comparison.explanation
    baseline, current = explanation.total.baseline, explanation.total.current
    if baseline is None or current is None:
        return None
    steps = dict(explanation.exclusive_contributions)
    rest_label = "all other rows" if steps else "no clear cause" if comparison.is_split else "change"
    if (split := explanation.mix_and_rate) and not steps:
        steps, rest_label = {f"mix of {split.dimension}": split.mix}, f"rate within each {split.dimension}"
    if comparison.baseline_scale != 1:
        steps = {"length of the period": baseline * (comparison.baseline_scale - 1), **steps}
    steps[rest_label] = current - baseline - sum(steps.values())
    changes = [WaterfallBar(label, step) for label, step in steps.items() if _format_change(comparison, step) != "0"]
    value_label = format_name(comparison.value_text, comparison.source_label)
    noun = "Difference" if comparison.has_groups else "Change"
    return Waterfall(
        title=title or f"{noun} in {value_label} {comparison.restriction}".rstrip(),
        value_label=value_label,
        caption=_get_chart_caption(comparison),
        start=WaterfallBar(comparison.baseline_label, baseline),
        changes=changes,
        end=WaterfallBar(comparison.current_label, current),
    )


def _get_chart_caption(comparison: Comparison) -> str:
    if comparison.has_distinct_count:
        return "A value that occurs in several segments is divided among them"
    return "Each segment excludes the rows of those before it" if comparison.explanation.has_overlap else ""


def _build_segment_table(comparison: Comparison) -> list[str]:
    rows = []
    for segment, figures in comparison.explanation.segments.items():
        row = {
            "segment": segment,
            "baseline": _format_number(comparison, figures.baseline),
            "current": _format_number(comparison, figures.current),
        }
        if comparison.is_ratio:
            row["mix"] = _format_change(comparison, figures.mix)
            row["rate"] = _format_change(comparison, figures.contribution - figures.mix)
        else:
            row["change" if comparison.baseline_scale == 1 else "scaled_change"] = _format_change(
                comparison, figures.contribution
            )
        row["share"] = _format_share(comparison, figures)
        row["baseline_rows"], row["current_rows"] = str(figures.baseline_row_count), str(figures.current_row_count)
        rows.append(row)
    columns = [ResultColumn(name, TypeCategory.TEXT) for name in rows[0]]
    csv = CsvFormat()
    return [*csv.format_header(columns), *csv.format_rows(columns, [list(row.values()) for row in rows])]


def _list_conclusions(comparison: Comparison) -> list[str]:
    explanation = comparison.explanation
    total = explanation.total
    if not (total.baseline_row_count and total.current_row_count):
        label = comparison.baseline_label if total.current_row_count else comparison.current_label
        return [f"no clear cause: there are no rows to compare for {_format_label(label)}"]
    if not comparison.is_split:
        return ["not split: only counts, sums, averages and their ratios are. Compare avg(x), or avg of a 0/1 CASE"]
    lines = []
    if comparison.baseline_scale != 1:
        lines.append(f"changes are against the baseline times {comparison.baseline_scale:.4g}, for equal length")
    if split := explanation.mix_and_rate:
        parts = f"mix {_format_change(comparison, split.mix)}, rate {_format_change(comparison, split.rate)}"
        if split.is_paradox:
            direction = "higher" if split.rate > 0 else "lower"
            lines.append(f"Simpson's paradox: the value is {direction} within each {split.dimension} ({parts})")
        elif not explanation.segments and abs(split.mix) >= MIN_MIX_SHARE * abs(total.contribution):
            lines.append(f"largest mix effect: {split.dimension} ({parts})")
    if comparison.has_distinct_count:
        lines.append("distinct counts do not add up: one value can count in several segments")
    elif explanation.has_overlap:
        lines.append("the segments overlap, so their shares do not add up")
    searched = ", ".join(map(_format_label, comparison.dimensions))
    if explanation.segments:
        return [*lines, f"association, not proof of cause; searched {searched}"]
    if not searched:
        reason = "the change is within noise, and " if explanation.is_noise else ""
        return [*lines, f"no clear cause: {reason}no category column was found. Name dimensions in by"]
    reason = "is within noise" if explanation.is_noise else "is spread evenly, or no segment stands out from noise"
    return [*lines, f"no clear cause: the change {reason}; searched {searched}"]


def _format_figures(comparison: Comparison, figures: Figures) -> str:
    """Return `80 against 100: -20 (-20.0%)`, with the row counts unless those are the values."""
    baseline, current = figures.baseline, figures.current
    text = f"{_format_number(comparison, current) or 'NULL'} against {_format_number(comparison, baseline) or 'NULL'}"
    if baseline is not None and current is not None:
        text += f": {_format_difference(comparison, current, baseline)}"
        if comparison.baseline_scale != 1:
            text += f", scaled {_format_difference(comparison, current, baseline * comparison.baseline_scale)}"
    if (baseline, current) != (figures.baseline_row_count, figures.current_row_count):
        text += f"; {figures.current_row_count} against {figures.baseline_row_count} rows"
    return text


def _format_difference(comparison: Comparison, current: float, baseline: float) -> str:
    percentage = f" ({(current - baseline) / abs(baseline):+.1%})" if baseline else ""
    return _format_change(comparison, current - baseline) + percentage


def _format_share(comparison: Comparison, figures: Figures) -> str | None:
    change = comparison.explanation.total.contribution
    if _format_change(comparison, change) == "0":
        return None
    return f"{round(100 * figures.contribution / change)}%"


def _format_number(comparison: Comparison, number: float | None) -> str | None:
    if number is None:
        return None
    return _format_rounded(number, number, RATIO_DIGITS if comparison.is_ratio else SUM_DIGITS)


def _format_change(comparison: Comparison, change: float) -> str:
    """Return `change` with its sign, and with no more decimal places than the totals have."""
    total = comparison.explanation.total
    is_exact = not comparison.is_ratio and (comparison.baseline_scale == 1 or change.is_integer())
    magnitude = max(abs(total.baseline or 0), abs(total.current or 0), abs(change))
    text = _format_rounded(change, magnitude, SUM_DIGITS if is_exact else RATIO_DIGITS)
    return text if text == "0" or change < 0 else f"+{text}"


def _format_rounded(number: float, magnitude: float, digits: int) -> str:
    """Return `number` to the decimal place at which `magnitude` has `digits` significant digits, or at least two."""
    decimal_places = max(2, digits - 1 - math.floor(math.log10(abs(magnitude) or 1)))
    return f"{Decimal(repr(round(number, decimal_places) + 0.0)).normalize():f}"


def _format_label(text: str) -> str:
    return truncate_to_length(collapse_whitespace(text), MAX_LABEL_LENGTH)
