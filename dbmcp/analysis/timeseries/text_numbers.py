"""Converts the numbers that are stored as text within the `value` argument, since `sum('1,200')` fails or gives 1."""

from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.column_semantics.inference import infer_column_semantics
from dbmcp.analysis.column_semantics.numbers import build_number_conversion_sql
from dbmcp.analysis.row_source import RowSource
from dbmcp.analysis.timeseries.source import FilteredSource
from dbmcp.analysis.timeseries.sql_arguments import EXPRESSION_PREFIX, AggregateValue, parse_aggregate
from dbmcp.analysis.timeseries.time_selection import is_small_table, read_sample_values
from dbmcp.errors import RequestError
from dbmcp.model.catalog import Column
from dbmcp.model.rows import TypeCategory
from dbmcp.model.semantics import ColumnSemantics
from dbmcp.render.text import format_count
from dbmcp.worker import run_in_worker

_ARITHMETIC_NODES = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Abs, exp.Round)
_NUMERIC_AGGREGATES = (
    exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median, exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance,
)  # fmt: skip


class ConvertedValue(NamedTuple):
    """The `value` argument with its conversions."""

    value: AggregateValue
    conversions: dict[str, str]  # by the SQL of the column


async def convert_text_numbers(source: FilteredSource, value: AggregateValue) -> ConvertedValue:
    """Return `value` with a conversion around each column of text that it uses as a number.

    Raises RequestError if the values do not show which character is the decimal separator.
    """
    dialect = source.database.dialect
    nodes_by_column: dict[Column, list[exp.Column]] = {}
    for node in value.fragment.tree.find_all(exp.Column):
        column = source.table.get_column(node.name)
        is_own_column = node.parent_select is value.fragment.tree.parent_select
        may_be_text = column and (column.category is TypeCategory.TEXT or not dialect.expressions.has_static_types)
        if column and may_be_text and is_own_column and _is_used_as_number(node):
            nodes_by_column.setdefault(column, []).append(node)

    conversions = {}
    replacements = []
    for column, nodes in nodes_by_column.items():
        sql = dialect.identifier_rules.quote_name(column.name)
        semantics = await _read_semantics(source, column, sql)
        if semantics.number_format is None:
            continue
        if semantics.number_format.is_ambiguous:
            raise RequestError(
                f"{sql} holds numbers as text, with a separator that may mark thousands or decimals. In value, remove "
                f"the thousands separator and cast, as in sum(CAST(replace({sql}, ',', '') AS decimal(20, 4)))."
            )
        conversions[sql] = build_number_conversion_sql(dialect, sql, semantics)
        replacements += [(node.parts[0].meta["start"], node.this.meta["end"] + 1, conversions[sql]) for node in nodes]
    if not replacements:
        return ConvertedValue(value, {})
    text = EXPRESSION_PREFIX + value.fragment.text
    for start, end, conversion_sql in sorted(replacements, reverse=True):
        text = f"{text[:start]}({conversion_sql}){text[end:]}"
    converted = await run_in_worker(lambda: parse_aggregate(text.removeprefix(EXPRESSION_PREFIX), dialect.guard_rules))
    return ConvertedValue(converted, conversions)


async def list_conversion_notes(source: FilteredSource, conversions: dict[str, str], window_sql: str) -> list[str]:
    """Return a note for each converted column, which counts its values within `window_sql` that are not numbers."""
    notes = []
    for sql, conversion_sql in conversions.items():
        count_sql = source.build_select_sql(f"count({sql}) - count({conversion_sql})", window_sql)
        skipped_count = int(str((await source.run_query(count_sql)).rows[0][0]))
        skipped = f"; left out {format_count(skipped_count, 'value')} that cannot be read" if skipped_count else ""
        notes.append(f"{sql} is converted from text to numbers{skipped}")
    return notes


def _is_used_as_number(node: exp.Expr) -> bool:
    """Return whether `node` is an operand of arithmetic or of an aggregate such as sum(), or is cast to a number."""
    parent = node.parent
    is_branch = isinstance(parent, exp.If | exp.Case) and node.arg_key in ("true", "false", "default")
    if parent and (is_branch or isinstance(parent, exp.Paren | exp.Distinct) or node.arg_key == "ifs"):
        return _is_used_as_number(parent)
    if isinstance(parent, exp.Coalesce):
        return all(item is node or item.is_number for item in parent.iter_expressions()) and _is_used_as_number(parent)
    if isinstance(parent, exp.Cast):
        return parent.to.is_type(*exp.DataType.NUMERIC_TYPES)
    is_total = isinstance(parent, exp.Anonymous) and parent.name.lower() == "total"  # SQLite's sum
    return is_total or isinstance(parent, _ARITHMETIC_NODES + _NUMERIC_AGGREGATES)


async def _read_semantics(source: FilteredSource, column: Column, sql: str) -> ColumnSemantics:
    """Return the semantics of `column` from its first values and, in a small table, from the others that differ."""
    database = source.database
    has_static_types = database.dialect.expressions.has_static_types
    values = await read_sample_values(database, sql, f"{source.from_sql} WHERE {sql} IS NOT NULL")

    def infer_semantics() -> ColumnSemantics:
        return infer_column_semantics(source.table, column, values, has_static_types=has_static_types)

    semantics = await run_in_worker(infer_semantics)
    if not await is_small_table(database, RowSource(source.label, source.from_sql, source.table)):
        return semantics
    if semantics.number_format and not semantics.number_format.is_ambiguous:
        condition = f"{sql} IS NOT NULL AND {build_number_conversion_sql(database.dialect, sql, semantics)} IS NULL"
    elif not has_static_types:
        condition = f"{sql} >= ''"  # Text sorts after all numbers.
    else:
        return semantics
    values += await read_sample_values(database, f"DISTINCT {sql}", f"{source.from_sql} WHERE {condition}")
    refined = await run_in_worker(infer_semantics)
    return refined if refined.number_format else semantics
