"""The wording of chart titles and labels. Unlike the `chart` package, it does not load matplotlib."""

import re
from collections.abc import Sequence
from datetime import datetime

_AGGREGATE_LABELS = {"count": "count of", "sum": "sum of", "avg": "average", "min": "lowest", "max": "highest"}
# round(avg(x), 2)
_ROUNDED_VALUE = re.compile(r"round\(([^,]+)(, *\d+)?\)", re.IGNORECASE)
# sum(total), count(DISTINCT o."user_id")
_AGGREGATE = re.compile(
    rf"({'|'.join(_AGGREGATE_LABELS)})\((distinct )?(?:[a-z_]\w*\.)?[\"`]?(\w+)[\"`]?\)", re.IGNORECASE
)
_CAMEL_CASE_WORD = re.compile(r"(?:(?<=[a-z]{2})|^)[A-Z](?=[a-z])")
_NUMBER_OR_TIME = re.compile(r"[-+\d][-+\d:./ eTWQZ]{0,31}|NULL")


def format_name(name: str, rows_label: str = "") -> str:
    """Return a column name or a simple aggregate as words, and any other SQL expression unchanged.

    `BillingCountry` becomes `billing country`, and `avg(net_total)` becomes `average net total`.
    `count(*)` becomes `count`, or `count of users` if `rows_label` is `users`.
    """
    rounded = _ROUNDED_VALUE.fullmatch(name)
    expression = rounded[1] if rounded else name
    if expression.lower() in ("count(*)", "count(1)"):
        return f"count of {rows_label}" if rows_label else "count"
    if aggregate := _AGGREGATE.fullmatch(expression):
        function_name, distinct, column_name = aggregate.groups()
        return f"{_AGGREGATE_LABELS[function_name.lower()]} {'distinct ' if distinct else ''}{format_name(column_name)}"
    if not name.isidentifier():
        return name
    return _CAMEL_CASE_WORD.sub(lambda initial: f" {initial[0].lower()}", name).replace("_", " ").strip()


def capitalize_first(text: str) -> str:
    """Return `text` with a capital first letter. Unlike str.capitalize, it keeps the case of the others."""
    return text[:1].upper() + text[1:]


def format_times(times: Sequence[datetime | None]) -> list[str]:
    """Return `times` without the trailing fields that none uses: date_trunc('month', ...) gives `2024-03`."""
    texts = [time.isoformat(" ", "microseconds") if time else None for time in times]
    origin = "0001-01-01 00:00:00.000000"
    # The lengths of a month, a date, a time with minutes, and one with seconds.
    lengths = (7, 10, 16, 19) if len(set(times) - {None}) > 1 else (10, 16, 19)
    length = next((n for n in lengths if all(text[n:] == origin[n:] for text in texts if text)), None)
    return [text[:length] if text else "NULL" for text in texts]


def is_sequence(labels: Sequence[str]) -> bool:
    """Return whether `labels` are numbers or times, so that a reader can infer an omitted one."""
    return all(_NUMBER_OR_TIME.fullmatch(label) for label in labels)
