"""Resolves the two sets of rows that are compared: two periods, or two groups."""

from typing import NamedTuple

from sqlglot import exp

from dbmcp.analysis.compare.queries import Sides
from dbmcp.analysis.row_source import resolve_row_source
from dbmcp.analysis.timeseries.clock import read_clock
from dbmcp.analysis.timeseries.source import FilteredSource, resolve_source
from dbmcp.analysis.timeseries.sql_arguments import SqlFragment, parse_where_argument
from dbmcp.analysis.timeseries.window_pair import resolve_window, resolve_window_pair
from dbmcp.database import Database
from dbmcp.errors import PolicyError, RequestError
from dbmcp.model.periods import format_time_window
from dbmcp.worker import run_in_worker


class CompareRequest(NamedTuple):
    """The arguments of the `compare` tool."""

    table: str
    value: str
    where: str | None
    start: str | None
    end: str | None
    against: str | None
    against_where: str | None
    time_column: str | None
    timezone: str | None
    by: list[str]


class Scope(NamedTuple):
    """The compared rows."""

    source: FilteredSource
    sides: Sides
    baseline_label: str
    current_label: str
    description: str  # of the time column, and of the window that two groups share
    restriction: str  # what both sides are limited to; may be empty
    length_ratio: float = 1.0
    groups: tuple[SqlFragment, ...] = ()  # `where` and `against_where`; empty for periods

    @property
    def group_column_names(self) -> set[str]:
        """The columns, in lower case, that define the groups. A condition that both groups have defines neither."""
        conjuncts = [
            set(group.tree.flatten() if isinstance(group.tree, exp.And) else [group.tree]) for group in self.groups
        ]
        differing = conjuncts[0] ^ conjuncts[1] if conjuncts else ()
        return {column.name.lower() for node in differing for column in node.find_all(exp.Column)}


async def resolve_scope(database: Database, request: CompareRequest) -> Scope:
    """Return the rows that `request` compares. Raises RequestError or PolicyError if an argument is invalid."""
    if request.against_where:
        return await _resolve_groups(database, request, request.against_where)
    clock = await read_clock(database, request.timezone or database.settings.timezone)
    source = await resolve_source(database, request.table, request.time_column, clock)
    source.where = await _parse_condition(source, "where", request.where) if request.where else None
    clock = await source.refine_time_format(clock)
    pair = await resolve_window_pair(source, clock, request.start, request.end, request.against)
    source.notes += [pair.note] if pair.note else []
    return Scope(
        source,
        Sides(pair.baseline_sql, pair.current_sql, pair.either_sql, may_overlap=False),
        format_time_window(pair.baseline),
        format_time_window(pair.current),
        f"by {source.time_sql}, {pair.timezone_label}",
        f"where {source.where.text}" if source.where else "",
        pair.length_ratio,
    )


async def _resolve_groups(database: Database, request: CompareRequest, against_where: str) -> Scope:
    if not request.where:
        raise RequestError("against_where needs where: the rows of where are set against those of against_where.")
    if request.against and request.against != "previous":
        raise RequestError("Give against for two periods, or against_where for two groups, but not both.")
    source: FilteredSource
    window_sql = description = restriction = ""
    if request.start or request.end:
        clock = await read_clock(database, request.timezone or database.settings.timezone)
        source = await resolve_source(database, request.table, request.time_column, clock)
        clock = await source.refine_time_format(clock)
        window = (await resolve_window(source, clock, request.start, request.end)).interval
        time_column = await source.build_time_column(clock, window)
        window_sql = f"{time_column.build_range_condition_sql(window)} AND "
        zone_label = clock.format_zone_label(time_column.is_instant)
        restriction = f"in {format_time_window(window)}"
        description = f"{restriction} by {source.time_sql}, {zone_label}"
    else:
        source = FilteredSource(
            database, *await resolve_row_source(database, await database.get_catalog(), request.table)
        )
    current = await _parse_condition(source, "where", request.where)
    baseline = await _parse_condition(source, "against_where", against_where)
    conditions = (baseline.sql, current.sql, f"({baseline.sql} OR {current.sql})")
    baseline_sql, current_sql, either_sql = (window_sql + sql for sql in conditions)
    sides = Sides(baseline_sql, current_sql, either_sql, may_overlap=True)
    return Scope(source, sides, baseline.text, current.text, description, restriction, groups=(current, baseline))


async def _parse_condition(source: FilteredSource, argument_name: str, text: str) -> SqlFragment:
    dialect = source.database.dialect
    try:
        return await run_in_worker(
            lambda: parse_where_argument(text, source.table, dialect.identifier_rules, dialect.guard_rules)
        )
    except PolicyError as error:
        raise PolicyError(error.args[0].replace("where", argument_name, 1)) from None
