"""Counts the rows or values that a schema change would discard, for the reply of a dry run.

This module matches tokens, because sqlglot parses only a part of each dialect's DDL.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbmcp.database import Database
from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError, PolicyError, RequestError
from dbmcp.guard import StatementEffect
from dbmcp.guard.parsed_statement import ParsedStatement
from dbmcp.render.text import format_count

MAX_TABLES = 20

# These patterns match `normalized_text`, in which tokens are separated by single spaces.
_NAME = r"\S+(?: \. \S+)*"
# DROP TABLE a , s . b
_TABLE_LIST = re.compile(
    r"(?:DROP (?:TABLE|MATERIALIZED VIEW)(?: IF EXISTS)?|TRUNCATE(?: TABLE)?|CREATE OR REPLACE TABLE|DROP SCHEMA"
    rf"(?: IF EXISTS)?) (?P<names>(?:ONLY )?{_NAME}(?: \*)?(?: , (?:ONLY )?{_NAME}(?: \*)?)*)"
)
_LIST_ITEM = re.compile(rf"(?:, )?(?P<source>(?:ONLY )?(?P<name>{_NAME}))(?: \*)?")
_ALTER_TABLE = re.compile(rf"ALTER (?:\w+ )*?TABLE (?:IF EXISTS )?(?:ONLY )?(?P<name>{_NAME})")
# DROP PARTITION p1 , p2 or DROP COLUMN c, within an ALTER TABLE
_DROPPED_PART = re.compile(
    r" (?:DROP|TRUNCATE) PARTITION (?:IF EXISTS )?(?P<partitions>\S+(?: , \S+)*)"
    r"| DROP (?!(?:CONSTRAINT|INDEX|KEY|PRIMARY|FOREIGN|CHECK|DEFAULT|NOT|IDENTITY|EXPRESSION|SYSTEM|PERIOD)\b)"
    r"(?:COLUMN )?(?:IF EXISTS )?(?P<column>\S+)"
)


class _DroppedObject(NamedTuple):
    label: str
    from_sql: str  # what follows FROM
    column: str = ""


async def describe_data_loss(database: Database, statements: Sequence[ParsedStatement]) -> list[str]:
    """Return a note for each table, partition or column that `statements` drop, with its count before they run."""
    targets: list[_DroppedObject] = []
    for statement in statements:
        if statement.effect is StatementEffect.DDL and statement.normalized_text.startswith("DROP SCHEMA "):
            targets += await _find_schema_tables(database, statement)
        elif statement.effect is StatementEffect.DDL:
            targets += _iter_dropped_objects(statement)
    notes = [await _describe_dropped_object(database, target) for target in targets[:MAX_TABLES]]
    if len(targets) > MAX_TABLES:
        notes.append(f"the rows of {len(targets) - MAX_TABLES} more tables or columns were not counted")
    return [note for note in notes if note]


def discards_data(statement: ParsedStatement) -> bool:
    """Return whether `statement` drops or truncates a table, a partition, a column or a schema."""
    return statement.effect is StatementEffect.DDL and any(_iter_dropped_objects(statement))


def _iter_dropped_objects(statement: ParsedStatement) -> Iterator[_DroppedObject]:
    if table_list := _TABLE_LIST.match(statement.normalized_text):
        for item in _LIST_ITEM.finditer(statement.normalized_text, *table_list.span("names")):
            yield _DroppedObject(
                _get_original_text(statement, item, "name"), _get_original_text(statement, item, "source")
            )
    elif alter_table := _ALTER_TABLE.match(statement.normalized_text):
        table = _get_original_text(statement, alter_table, "name")
        for dropped_part in _DROPPED_PART.finditer(statement.normalized_text, alter_table.end()):
            if dropped_part["column"]:
                column = _get_original_text(statement, dropped_part, "column")
                yield _DroppedObject(f"{table}.{column}", table, column)
            else:
                partitions = (
                    ""
                    if dropped_part["partitions"] == "ALL"
                    else _get_original_text(statement, dropped_part, "partitions")
                )
                from_sql = f"{table} PARTITION ({partitions})" if partitions else table
                yield _DroppedObject(from_sql, from_sql)


async def _find_schema_tables(database: Database, statement: ParsedStatement) -> list[_DroppedObject]:
    schemas = {target.label.strip('"').lower() for target in _iter_dropped_objects(statement)}
    quote = database.dialect.identifier_rules.quote_name
    tables = (await database.get_catalog()).tables.values()
    names = [table.name for table in tables if table.name.schema.lower() in schemas and table.is_stored]
    return [_DroppedObject(f"{name.schema}.{name.name}", f"{quote(name.schema)}.{quote(name.name)}") for name in names]


def _get_original_text(statement: ParsedStatement, match: re.Match[str], group: str) -> str:
    """Return the original SQL of the tokens that `group` matched in `statement.normalized_text`."""
    start, end = match.span(group)
    tokens = []
    offset = 0
    for word, token in zip(statement.words, statement.tokens, strict=True):
        if start <= offset < end:
            tokens.append(token)
        offset += len(word) + 1
    return statement.text[tokens[0].start - statement.offset : tokens[-1].end + 1 - statement.offset]


async def _describe_dropped_object(database: Database, target: _DroppedObject) -> str | None:
    try:
        # Leave most of the timeout for the statements themselves.
        async with enforce_timeout(get_remaining_seconds() / 4):
            result = await database.run_internal_query(f"SELECT count({target.column or '*'}) FROM {target.from_sql}")
    except CallTimeoutError:
        return f"{target.label} would lose all its data, which took too long to count"
    except RequestError, PolicyError:
        return f"the rows of {target.label} could not be counted before the call"
    row_count = format_count(int(result.rows[0][0] or 0), "row")
    if target.column:
        return f"{target.label} would lose its value in {row_count}"
    return f"{target.label} would lose {row_count}"
