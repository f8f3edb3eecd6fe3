"""Check for a time series that has missing periods, or whose last period is incomplete."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from sqlglot import exp

from dbmcp.analysis.clauses import (
    has_aggregate,
    list_columns_outside_subqueries,
    list_group_by_terms,
    resolve_ordinal_or_alias,
    split_conjuncts,
)
from dbmcp.analysis.hints.context import HintContext
from dbmcp.analysis.scopes import find_referenced_cte
from dbmcp.model import periods
from dbmcp.model.periods import Period, TimeInterval
lazy from dbmcp.analysis.column_semantics.times import infer_time_format, parse_stored_time

MAX_LISTED_GAPS = 3
MIN_SERIES_DENSITY = 0.1  # With a lower fraction of its periods present, a result is a list of dates, not a series.

MIN_SERIES_LENGTH = 3
MIN_HOURLY_SERIES_LENGTH = 6  # for a plain timestamp column, whose values may fall on the hour by chance

# 2024, 2024.0, 2024-03, 2024-03-31 or 2024-03-31 10:00:00+02
_PERIOD_LABEL = re.compile(
    r"(?P<year>[12]\d{3})(?:\.0+)?(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d)"
    r"(?:[ T](?P<hour>\d\d)(?::00)*(?:\.0+)?(?P<zone> ?[-+A-Z].*)?)?)?)?"
)
# strftime('%w', d), EXTRACT(dow FROM d), dayofweek(d), to_char(d, 'IW'), to_char(d, 'YYYY-Q')
_WEEK_OR_CYCLIC_UNIT = re.compile(r"%[wuvxj]|\b(?:iso)?dow\b|week_?day|day_?of|dayname|[-']i?ww?'|-q'")
_MONTH_NUMBER = re.compile(r"month\b(?!')|'%m'|_part\('month")  # month(d), strftime('%m', d), date_part('month', d)
_MONTH_OR_HOUR_NUMBER = re.compile(r"(?:month|hour)(?:\(| from)|'%[mh]'")  # hour(d), EXTRACT(month FROM d)
_YEAR_DIGITS = 4
_ONE_HOUR = timedelta(hours=1)
_UTC_OFFSET_HOURS = range(-12, 15)


def check_missing_periods(context: HintContext) -> list[str]:
    """Return notes for gaps and for an incomplete last period in `SELECT date(d), count(*) ... GROUP BY 1`."""
    select = context.tree
    if not isinstance(select, exp.Select) or _is_truncated_by_limit(select, len(context.result.rows)):
        return []
    for index in range(min(len(select.expressions), len(context.result.columns))):
        grouping = _find_grouping_for_output(select, index)
        if not grouping:
            continue
        grouped_select, term = grouping
        series = _parse_period_series(context, select, index, term)
        if not series:
            continue
        period, starts = series
        notes = [_build_partial_period_note(context, period, starts[-1])]
        if _should_include_every_period(context, select, index, grouped_select, term):
            notes.insert(0, _build_missing_periods_note(period, starts))
        return [note for note in notes if note]
    return []


def _is_truncated_by_limit(select: exp.Select, row_count: int | None = None) -> bool:
    """Return whether OFFSET or LIMIT may have removed rows. LIMIT has not if `row_count` is below it."""
    limit = select.args.get("limit")
    limit_value = limit and (limit.expression or limit.args.get("count"))
    is_below_limit = row_count is not None and limit_value and limit_value.is_int and row_count < int(limit_value.name)
    return bool(select.args.get("offset") or (limit and not is_below_limit))


def _find_grouping_for_output(select: exp.Select, index: int) -> tuple[exp.Select, exp.Expr] | None:
    """Return the aggregating SELECT that groups by the output at `index`, and the grouping expression, or None.

    This follows `SELECT * FROM (SELECT d, count(*) FROM t GROUP BY d) q` into the subquery or CTE.
    """
    output = select.expressions[index].unalias()
    while not select.args.get("group"):
        if not select.args.get("from_"):
            return None
        source = select.args["from_"].this
        cte = find_referenced_cte(source) if isinstance(source, exp.Table) else None
        inner_select = cte.this if cte else source.unnest()
        if (
            not isinstance(inner_select, exp.Select)
            or _is_truncated_by_limit(inner_select)
            or select.args.get("where")
            or select.args.get("joins")
        ):
            return None
        matching_outputs = [
            item for item in inner_select.expressions if item.alias_or_name.lower() == output.name.lower()
        ]
        if output.is_star and len(select.expressions) == 1:
            matching_outputs = inner_select.expressions[index : index + 1]
        if not matching_outputs or not isinstance(output, exp.Column | exp.Star):
            return None
        select, output = inner_select, matching_outputs[0].unalias()
    has_measure = any(map(has_aggregate, select.expressions))
    if has_measure and list_columns_outside_subqueries(output) and not has_aggregate(output):
        return select, output
    return None


def _parse_period_series(
    context: HintContext, select: exp.Select, index: int, term: exp.Expr
) -> tuple[Period, list[datetime]] | None:
    """Return the period and the sorted period starts of the result column at `index`, or None if it is no series."""
    term_sql = context.generate_sql(term).lower()
    label_texts = _collect_period_labels(context, select, index)
    label_texts = _convert_to_iso_labels(context, term, label_texts)
    labels = [label for text in label_texts if (label := _PERIOD_LABEL.fullmatch(text))]
    if len(labels) < max(2, len(label_texts)):
        return None
    has_months = bool(labels[0]["month"])
    has_days = bool(labels[0]["day"])
    if not has_days and _WEEK_OR_CYCLIC_UNIT.search(term_sql):
        return None
    try:
        starts = sorted({_parse_period_start(label) for label in labels})
    except ValueError:
        return None
    if not has_months:
        is_year_of_date = not isinstance(term, exp.Column) and re.search(r"year|%y|yyyy", term_sql)
        # `year(d) / 10` and `year(d) - year(born)` are not calendar years.
        return ("year", starts) if is_year_of_date and not term.find(exp.Div, exp.Sub, exp.IntDiv) else None
    period = _infer_period(starts, term_sql, has_days=has_days)
    # A daylight saving transition skips an hour's label, although no time is missing.
    if period == "hour" and len({label["zone"] for label in labels}) > 1:
        return None
    if isinstance(term, exp.Column) and period == "hour" and len(starts) < MIN_HOURLY_SERIES_LENGTH:
        return None
    if period == "week":  # Not truncated, because the query decides on which weekday a week starts.
        return period, starts
    return period, sorted({periods.truncate_to_period(start, period) for start in starts})


def _collect_period_labels(context: HintContext, select: exp.Select, index: int) -> set[str]:
    """Return the distinct values of the result column at `index`.

    For `SELECT year(d), month(d), ...`, the two columns are combined into labels such as 2024-3.
    """
    rows = [row for row in context.result.rows if row[index] is not None]
    labels = {str(row[index]) for row in rows}
    next_grouping = _find_grouping_for_output(select, index + 1) if index + 1 < len(select.expressions) else None
    if not next_grouping or not _MONTH_NUMBER.search(context.generate_sql(next_grouping[1]).lower()):
        return labels
    if not all(len(label.partition(".")[0]) == _YEAR_DIGITS for label in labels):
        return labels
    return {
        f"{str(row[index])[:_YEAR_DIGITS]}-{str(row[index + 1]).partition('.')[0]}" for row in rows if row[index + 1]
    }


def _convert_to_iso_labels(context: HintContext, term: exp.Expr, labels: set[str]) -> set[str]:
    """Return `labels` as ISO 8601 text if they are a column's times in another format, such as 3/14/2018."""
    if all(map(_PERIOD_LABEL.fullmatch, labels)) or not (origin := context.get_scopes().resolve_column_origin(term)):
        return labels
    time_format = infer_time_format(origin.column, sorted(labels))
    if not time_format or time_format.is_ambiguous:
        return labels
    return {str(time) for label in labels if (time := parse_stored_time(label, time_format))}


def _parse_period_start(label: re.Match[str]) -> datetime:
    return datetime(int(label["year"]), int(label["month"] or 1), int(label["day"] or 1), int(label["hour"] or 0))


def _infer_period(starts: Sequence[datetime], term_sql: str, has_days: bool) -> Period:
    """Return the period that fits both the values in `starts` and the lowercase SQL of the grouping term."""
    if len({start.hour for start in starts}) > 1 or re.search(r"'hour'|%h|hh24", term_sql):
        return "hour"
    if all(start.day == 1 for start in starts) and (
        len(starts) > 2 or not has_days or re.search("month|year|quarter|-01", term_sql)
    ):
        if "quarter" in term_sql and all(start.month % 3 == 1 for start in starts):
            return "quarter"
        if "month" in term_sql or "%m" in term_sql or any(start.month % 3 != 1 for start in starts) or not has_days:
            return "month"
        return "year" if all(start.month == 1 for start in starts) else "quarter"
    # Every label is the last day of its month, as from last_day(d).
    if len(starts) > 2 and all((start + timedelta(1)).day == 1 for start in starts):
        return "month"
    if len({start.weekday() for start in starts}) == 1 and (len(starts) > 3 or "week" in term_sql):
        return "week"
    return "day"


def _should_include_every_period(
    context: HintContext, outer_select: exp.Select, index: int, select: exp.Select, term: exp.Expr
) -> bool:
    """Return False if the query selects specific periods, ranks them, or lists entities that each have a date."""
    if select.args.get("having") or (isinstance(term, exp.Column) and len(list_group_by_terms(select)) > 2):
        return False
    if order := outer_select.args.get("order"):
        sort_key = resolve_ordinal_or_alias(order.expressions[0].this, outer_select)
        for output_index, item in enumerate(outer_select.expressions):
            is_other_sort_key = item.unalias() == sort_key and output_index != index
            if is_other_sort_key and not _find_grouping_for_output(outer_select, output_index):
                return False
        # `ORDER BY sum(total)` is a ranking, but `ORDER BY min(d)` is chronological.
        if has_aggregate(sort_key) and not sort_key.find(exp.Min):
            return False
    time_column_names = {column.name.lower() for column in list_columns_outside_subqueries(term)}
    for condition in split_conjuncts(select.args.get("where")):
        if time_column_names.isdisjoint(column.name.lower() for column in list_columns_outside_subqueries(condition)):
            continue
        condition_sql = context.generate_sql(condition).lower()
        is_negation = isinstance(condition, exp.Not) and "null" not in condition_sql
        if condition.find(exp.Or, exp.In, exp.NEQ) or is_negation:
            return False
        if _WEEK_OR_CYCLIC_UNIT.search(condition_sql) or _MONTH_OR_HOUR_NUMBER.search(condition_sql):
            return False
    return True


def _build_missing_periods_note(period: Period, starts: Sequence[datetime]) -> str | None:
    expected_count = periods.count_periods(TimeInterval(starts[0], starts[-1] + timedelta.resolution), period)
    missing_count = expected_count - len(starts)
    if not missing_count or len(starts) < max(MIN_SERIES_LENGTH, MIN_SERIES_DENSITY * expected_count):
        return None

    def format_label(start: datetime) -> str:
        return periods.format_period_label(start, period)

    gaps = []
    for previous_start, next_start in pairwise(starts):
        first = periods.add_periods(previous_start, period)
        last = periods.add_periods(next_start, period, -1)
        if first <= last:
            gaps.append((first, last))
    gap_labels = [
        format_label(first) if first == last else f"{format_label(first)}..{format_label(last)}"
        for first, last in gaps[:MAX_LISTED_GAPS]
    ]
    if len(gaps) > MAX_LISTED_GAPS:
        gap_labels.append("…")
    verb_phrase = "has no row and is" if missing_count == 1 else "have no rows and are"
    return (
        f"{missing_count} of the {expected_count} {period}s from {format_label(starts[0])} "
        f"to {format_label(starts[-1])} {verb_phrase} missing: {', '.join(gap_labels)}"
    )


def _build_partial_period_note(context: HintContext, period: Period, last_start: datetime) -> str | None:
    timezone = context.database.settings.timezone
    now = datetime.now(ZoneInfo(timezone) if timezone else UTC).replace(tzinfo=None)
    end = periods.add_periods(last_start, period)
    if not timezone and len({last_start <= now + hours * _ONE_HOUR < end for hours in _UTC_OFFSET_HOURS}) > 1:
        # Near a period boundary, the current period depends on the database's time zone.
        rows = context.try_read_rows("SELECT CURRENT_TIMESTAMP")
        now = datetime.fromisoformat(str(rows[0][0])[:19]) if rows else now
    if not last_start <= now < end:
        return None
    label = periods.format_period_label(last_start, period)
    return f"the last {period}, {label}, is not over yet, so its figures are partial"
