"""Evaluates the values that a statement assigns to key columns, before it runs."""

import re
from collections.abc import Sequence
from contextlib import suppress

from dbmcp.engines.mysql.catalog import INTEGER_BITS, get_max_integer
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.writes.effects import TableWrite, WriteEffects, find_view_columns
from dbmcp.engines.mysql.writes.foreign_keys import ColumnMetadata, ForeignKeyGraph
from dbmcp.engines.mysql.writes.syntax import WriteStatement, quote_qualified_name, split_assignments, split_at_commas
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.model.changes import UnsafeChangeError

# A dry run may advance an AUTO_INCREMENT counter by this much, and by at most a tenth of its remaining range.
MAX_AUTO_INCREMENT_GAP = 100_000

_NEXT_AUTO_INCREMENT_SQL = (
    "SELECT auto_increment FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
)
_UNIQUE_KEYS_SQL = """SELECT index_name, LOWER(column_name) FROM information_schema.statistics
    WHERE table_schema = %s AND table_name = %s AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', seq_in_index"""
# Values that cannot advance the counter far: NULL, DEFAULT, a number below 100, or `OLD.id` in an archiving trigger.
_KNOWN_VALUE = re.compile(r"NULL|DEFAULT|\d{1,2}|OLD\s*\.\s*[\w`]+", re.IGNORECASE)


def get_unique_keys(session: Session, target: TableWrite) -> list[list[str]]:
    """Return the column names of each unique key of the `target` table, with the primary key first."""
    keys: dict[str, list[str]] = {}
    for index, column in session.fetch_text_rows(_UNIQUE_KEYS_SQL, *target.table.id):
        keys.setdefault(index, []).append(column)
    return list(keys.values())


def count_replaced_rows(session: Session, effects: WriteEffects, foreign_keys: ForeignKeyGraph) -> int | None:
    """Return how many rows a REPLACE will overwrite under the same primary key, or 0 if that cannot be evaluated.

    Return None if the table has at most one unique key, since every deleted row is then overwritten.
    """
    if not effects.targets:
        return None
    target = effects.targets[0]
    keys = get_unique_keys(session, target)
    if len(keys) < 2:
        return None
    columns = _get_inserted_columns(target.write, foreign_keys.get_columns(target.table.id))
    if not (effects.is_deterministic and target.alias and set(keys[0]) <= set(columns)):
        return 0
    indexes = [columns.index(column) for column in keys[0]]
    with suppress(RequestError, IndexError):  # The statement itself then reports the error.
        if (rows := target.write.value_rows) is None:
            values = _build_column_query(target.write, len(columns), indexes)
        else:
            values = ", ".join(f"({', '.join(target.write.get_text(row[index]) for index in indexes)})" for row in rows)
        key_sql = ", ".join(map(quote_qualified_name, keys[0]))
        sql = f"SELECT count(*) FROM {quote_qualified_name(*target.table.id)} WHERE ({key_sql}) IN ({values})"
        return int(session.fetch_text_rows(sql)[0][0])
    return 0


def check_dry_run_auto_increment(session: Session, effects: WriteEffects, foreign_keys: ForeignKeyGraph) -> None:
    """Raise UnsafeChangeError if a dry run could advance an AUTO_INCREMENT counter far, which no rollback undoes."""
    for target in effects.table_writes:
        columns = foreign_keys.get_columns(target.table.id)
        counter_column = next((column for column in columns if "auto_increment" in column.extra), None)
        if not counter_column or target.write.verb == "DELETE":
            continue
        if target.is_nested:
            if _assigns_unknown_value(target.write, columns, counter_column.name):
                raise UnsafeChangeError(
                    "a rollback does not reset the AUTO_INCREMENT counter of {table}, and a trigger or routine gives "
                    "that column a value, which could move it far ahead. Send it without dry_run.",
                    target.table.id.name,
                )
            continue
        queries = _build_max_value_queries(session, target, effects, columns, counter_column.name)
        if not queries:
            continue
        next_value = int(session.fetch_text_rows(_NEXT_AUTO_INCREMENT_SQL, *target.table.id)[0][0] or 1)
        type_maximum = get_max_integer(INTEGER_BITS.get(counter_column.data_type, 64), counter_column.is_unsigned)
        max_allowed_value = next_value + min(MAX_AUTO_INCREMENT_GAP, (type_maximum - next_value) // 10)
        try:
            is_safe = effects.is_deterministic and all(
                float(session.fetch_text_rows(sql)[0][0] or 0) <= max_allowed_value for sql in queries
            )
        except RequestError as error:
            if error.kind is not SqlErrorKind.OTHER and target.write.verb == "UPDATE":
                raise
            is_safe = False
        if not is_safe:
            raise UnsafeChangeError(
                "a rollback does not reset the AUTO_INCREMENT counter of {table}, and this dry run could move it far "
                "ahead. Leave that column out, or give it a constant near its current values.",
                target.table.id.name,
            )


def _assigns_unknown_value(write: WriteStatement, columns: Sequence[ColumnMetadata], counter: str) -> bool:
    """Return whether `write` may assign an arbitrary value to the column `counter`.

    `write` is in a trigger or routine, so its values cannot be evaluated in advance.
    """
    inserted_columns = _get_inserted_columns(write, columns) if write.is_insert else []
    if counter not in inserted_columns:
        return counter in write.updated_columns
    if write.value_rows is None:
        return True
    index = inserted_columns.index(counter)
    return not all(_KNOWN_VALUE.fullmatch(write.get_text(row[index])) for row in write.value_rows if index < len(row))


def _build_max_value_queries(
    session: Session, target: TableWrite, effects: WriteEffects, columns: list[ColumnMetadata], counter: str
) -> list[str]:
    """Return a query for each clause that assigns to the column `counter`. It selects the largest value assigned."""
    write = target.write
    queries = []
    counter_names = _find_view_aliases(effects, counter)
    for column, value in write.assignments:
        value_sql = write.get_text(value)
        # VALUES(id) is an inserted value, which is checked below.
        is_inserted = [token.keyword for token in value] in (["VALUES", "("], ["VALUE", "("])
        if column[-1].name.lower() in counter_names & write.updated_columns and not is_inserted:
            filter_sql = ""
            if write.verb == "UPDATE":
                where_index = write.find_keyword_index("WHERE")
                filter_sql = write.get_text(write.tokens[where_index : write.find_keyword_index("ORDER", "LIMIT")])
            prefix = write.sql[: write.start]  # any WITH clause
            queries.append(
                f"{prefix} SELECT MAX(({value_sql}) + 0) FROM {write.get_text(write.table_tokens)} {filter_sql}"
            )
    if not write.is_insert:
        return queries
    if not target.alias:  # Without a column list, the values are in the order of the view's columns.
        view_columns = session.fetch_text_rows(f"SHOW COLUMNS FROM {write.get_text(write.table_tokens)}")
        columns = [ColumnMetadata(row[0].lower(), "", False, "", False) for row in view_columns]
    inserted_columns = _get_inserted_columns(write, columns)
    for index, name in enumerate(inserted_columns):
        if name not in counter_names:
            continue
        if (rows := write.value_rows) is None:
            queries.append(
                f"SELECT MAX(c{index} + 0) FROM ({_build_column_query(write, len(inserted_columns), [index])}) AS ids"
            )
            continue
        cells = {write.get_text(row[index]) for row in rows if index < len(row)}
        if values := [f"IFNULL(({cell}) + 0, 0)" for cell in cells if cell.upper() not in ("NULL", "DEFAULT")]:
            queries.append(f"SELECT GREATEST(0, {', '.join(values)})")
    return queries


def _find_view_aliases(effects: WriteEffects, column: str) -> set[str]:
    """Return `column` and all its aliases in the written views."""
    names = {column}
    for definition in reversed(effects.view_definitions):
        names |= {alias for name, alias in find_view_columns(definition) if name in names}
    return names


def _get_inserted_columns(write: WriteStatement, table_columns: Sequence[ColumnMetadata]) -> list[str]:
    """Return the columns of `INSERT INTO t SET a = 1` or `INSERT INTO t (a) ...`, or else all visible columns."""
    if write.find_keyword_index("SET") < write.find_keyword_index("VALUES", "VALUE", "SELECT"):
        assignments = split_assignments(write.tokens[write.find_keyword_index("SET") + 1 : write.upsert_index])
        return [column[-1].name.lower() for column, _ in assignments]
    remaining_tokens = write.tokens[_get_column_list_index(write) :]
    if remaining_tokens and remaining_tokens[0].children and not remaining_tokens[0].is_query:
        return [item[-1].name.lower() for item in split_at_commas(remaining_tokens[0].children)]
    return [column.name for column in table_columns if "invisible" not in column.extra]


def _get_column_list_index(write: WriteStatement) -> int:
    """Return the index of the token after `t` or `t PARTITION (p0)`, where an insert's column list would be."""
    index = len(write.table_tokens)
    return index + 2 if write.find_keyword_index("PARTITION") == index else index


def _build_column_query(write: WriteStatement, column_count: int, indexes: Sequence[int]) -> str:
    """Return a query for the columns at `indexes` of the source of `INSERT ... SELECT`, named c0, c1 and so on."""
    tokens = write.tokens[
        _get_column_list_index(write) : min(write.upsert_index, write.find_keyword_index("RETURNING"))
    ]
    if tokens and tokens[0].keyword == "(" and not tokens[0].is_query:
        tokens = tokens[1:]
    source = f"({write.get_text(tokens)})"
    if any(token.keyword in ("UNION", "WITH") for token in tokens):
        source = f"SELECT * FROM {source} AS source"
    column_names_sql = ", ".join(f"NULL AS c{index}" for index in range(column_count))
    select_list = ", ".join(f"c{index}" for index in indexes)
    return f"SELECT {select_list} FROM (SELECT {column_names_sql} FROM DUAL WHERE 0 UNION ALL {source}) AS inserted"
