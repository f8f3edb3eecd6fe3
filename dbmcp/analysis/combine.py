"""Copies the inputs of `combine` into a scratch database, each under its own database's policy."""

from collections.abc import Collection, Iterable, Sequence

from sqlglot import exp

from dbmcp import guard
from dbmcp.analysis import hints
from dbmcp.analysis.column_lineage import find_declared_columns
from dbmcp.database import Database
from dbmcp.dialect import Dialect
from dbmcp.engines.protocols import ScratchTable
from dbmcp.errors import PolicyError, RequestError
from dbmcp.guard import Statement
from dbmcp.guard.table_references import find_cte
from dbmcp.model.combination import CombineInput, LoadedTable, SourceTypes
from dbmcp.model.rows import ResultColumn, TypeCategory
from dbmcp.render.text import truncate_to_length
from dbmcp.worker import run_in_worker
lazy from dbmcp.analysis.timeseries.clock import read_clock

MAX_NAME_CHARACTERS = 100  # of the names in one error or note


async def validate_combining_sql(sql: str, dialect: Dialect) -> list[exp.Table]:
    """Return the tables that `sql` reads. Raise PolicyError if the guard rejects it, before any input is read."""

    def is_same_name(name: exp.Identifier, other: exp.Identifier) -> bool:
        return dialect.identifier_rules.matches_name(name, other.name)

    def list_table_references() -> list[exp.Table]:
        parsed = guard.parse_sql(sql, dialect.guard_rules)
        guard.validate_statements(parsed, guard.Policy(engine_supports_writes=False))
        return [
            reference
            for statement in parsed.statements
            for reference in statement.tables
            if isinstance(reference.this, exp.Identifier) and not find_cte(reference, is_same_name)
        ]

    return await run_in_worker(list_table_references)


async def list_file_inputs(
    references: Iterable[exp.Table], input_names: Collection[str], files: Database | None
) -> list[CombineInput]:
    """Return an input for each table of `files` in `references`, unless one of `input_names` replaces it.

    Raise RequestError for a reference to any other table.
    """
    known_names = {name.lower() for name in input_names}
    inputs = []
    for reference in references:
        if reference.name.lower() in known_names and not reference.db:
            continue
        tables = (await files.get_catalog()).find_tables_by_name(reference.name) if files else ()
        if not files or reference.db or len(tables) != 1:
            raise RequestError(_describe_unknown_table(reference, input_names, files))
        quoted_name = ".".join(files.dialect.identifier_rules.quote_name(part) for part in tables[0].name if part)
        inputs.append(CombineInput(reference.name, files.name, f"SELECT * FROM {quoted_name}"))
        known_names.add(reference.name.lower())
    return inputs


async def load_input(database: Database, sql: str, table: ScratchTable) -> tuple[int, list[str]]:
    """Copy every row of `sql` into `table`, and return the row count and the notes on the input."""
    try:
        statement = await database.validate_single_statement(sql)
    except PolicyError as error:
        raise await hints.add_error_help(database, sql, None, error) from None
    try:
        (row_count, preview), warnings = await _copy_rows(database, statement, table)
    except RequestError as error:
        raise await hints.add_error_help(database, statement.text, statement, error) from None
    notes = [*warnings, *preview.notes, *await hints.check_result(database, statement, preview)]
    if masked_names := await _list_masked_column_names(database, statement, preview.columns):
        names = truncate_to_length(", ".join(masked_names), MAX_NAME_CHARACTERS)
        notes.append(f"these are masked, and match only other masked columns: {names}")
    if row_count > 1 and statement.limit_position and statement.limit_position.row_count == row_count:
        notes.append(f"its LIMIT {row_count} may have left out rows. An input needs no LIMIT")
    return row_count, notes


async def _copy_rows(database: Database, statement: Statement, table: ScratchTable) -> tuple[LoadedTable, list[str]]:
    if database.supports_arrow_streams:
        return await database.consume_arrow_stream(statement, table.load_arrow_stream), []
    warnings = await database.stream_rows(statement, table.row_sink)
    if not table.columns:
        raise RequestError("The result has no columns. Select at least one.")
    source_types = SourceTypes()
    if not database.dialect.expressions.has_static_types:
        declared_columns = await find_declared_columns(database, statement, table.columns)
        source_types = SourceTypes([column.category if column else TypeCategory.OTHER for column in declared_columns])
    elif any(column.category is TypeCategory.TIMESTAMP_TZ for column in table.columns):
        zone = (await read_clock(database, database.settings.timezone)).zone
        source_types = SourceTypes(timezone=zone.key if zone else None)
    return await table.load_rows(source_types), warnings


async def _list_masked_column_names(
    database: Database, statement: Statement, columns: Sequence[ResultColumn]
) -> list[str]:
    if not database.settings.mask:
        return []
    declared_columns = await find_declared_columns(database, statement, columns)
    return [
        column.name
        for column, declared_column in zip(columns, declared_columns, strict=True)
        if declared_column and declared_column.is_masked
    ]


def _describe_unknown_table(reference: exp.Table, input_names: Collection[str], files: Database | None) -> str:
    name = truncate_to_length(".".join(part.name for part in reference.parts), MAX_NAME_CHARACTERS)
    available = [*input_names, *([f"the tables of {files.name}"] if files else [])]
    choices = f" sql can read, with no prefix: {', '.join(available)}." if available else ""
    return f"{name} is not an input.{choices} Add its name, database and sql to inputs."
