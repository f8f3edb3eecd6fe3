"""Detects double-quoted names that match no column.

SQLite reads such a name as a string literal, so a typo returns plausible rows instead of an error.
"""

import re
import sqlite3

from sqlglot import exp

from dbmcp.engines.sqlite.ddl import QUOTED_OR_COMMENT_PATTERN
from dbmcp.errors import RequestError, SqlErrorKind
from dbmcp.guard import Statement

_QUOTED_OR_COMMENT = re.compile(QUOTED_OR_COMMENT_PATTERN, re.DOTALL)
_UNKNOWN_COLUMN_PREFIX = "no such column: "
MAX_DOUBLE_QUOTED_STRINGS = 200  # each requires one more compilation of the statement
MAX_STRINGS_IN_NOTE = 5


def check_double_quoted_strings(driver: sqlite3.Connection, statement: Statement) -> list[str]:
    """Return a note if an unknown double-quoted name is used as a value, as in `WHERE status = "paid"`.

    Raise RequestError if one is used as a column, as in `SELECT "nmae" FROM t`.
    """
    if '"' not in statement.text:
        return []
    quoted_columns = [
        column for column in statement.tree.find_all(exp.Column) if not column.table and column.this.args.get("quoted")
    ]
    known_strings: list[str] = []
    while quoted_columns and (name := _find_first_unknown_column(driver, statement, known_strings)) is not None:
        references = [column for column in quoted_columns if column.name == name]
        if not references or name in known_strings:
            break  # an ordinary unknown column, which executing the statement will report
        known_strings.append(name)
        if len(known_strings) > MAX_DOUBLE_QUOTED_STRINGS:
            raise RequestError(
                f"More than {MAX_DOUBLE_QUOTED_STRINGS} strings are in double quotes, which are for names. "
                "Put text in 'single quotes'."
            )
        if not all(_is_used_as_string_literal(reference, known_strings) for reference in references):
            raise RequestError(
                f"{_UNKNOWN_COLUMN_PREFIX}{name} (if it is text, put it in 'single quotes')",
                SqlErrorKind.UNKNOWN_COLUMN,
                name,
            )
    if not known_strings:
        return []
    examples = ", ".join(f'"{text}"' for text in known_strings[:MAX_STRINGS_IN_NOTE])
    return [f"no column is named {examples}, so it was read as text; text takes 'single quotes'"]


def _find_first_unknown_column(
    driver: sqlite3.Connection, statement: Statement, known_strings: list[str]
) -> str | None:
    """Return the first unknown column that is not in `known_strings`, or None.

    This compiles, without executing, a copy that has names in backticks, which SQLite never reads as strings.
    """

    def convert_to_backticks(token: re.Match[str]) -> str:
        name = token[0][1:-1].replace('""', '"')
        if not token[0].startswith('"') or name in known_strings:
            return token[0]
        return "`" + name.replace("`", "``") + "`"

    try:
        driver.execute(
            "EXPLAIN " + _QUOTED_OR_COMMENT.sub(convert_to_backticks, "?".join(statement.build_sql_fragments())),
            statement.bound_values,
        ).close()
    except sqlite3.OperationalError as error:
        if str(error).startswith(_UNKNOWN_COLUMN_PREFIX):
            return str(error).removeprefix(_UNKNOWN_COLUMN_PREFIX)
    return None


def _is_used_as_string_literal(reference: exp.Column, known_strings: list[str]) -> bool:
    """Return whether the position of `reference` suggests a string value and not a misspelled column."""
    if "%" in reference.name or not any(map(str.isalpha, reference.name)):
        return True  # a pattern, format, separator or date
    parent = reference.parent
    if isinstance(parent, exp.Predicate):  # status = "paid", but not "paid" = 1 or status IS "paid"
        other_columns = (column for column in parent.find_all(exp.Column) if column.name not in known_strings)
        return any(other_columns) and not isinstance(parent, exp.Is)
    if isinstance(parent, exp.Tuple):  # VALUES ("paid")
        return isinstance(parent.parent, exp.Values)
    if isinstance(parent, exp.If | exp.Case):  # CASE status WHEN "paid" THEN "yes" ELSE "no" END
        return reference.arg_key != "this" or isinstance(parent.parent, exp.Case)
    # Any argument of a function but the first: coalesce(status, "none")
    is_later_argument = reference.arg_key != "this" and (reference.index != 0 or isinstance(parent, exp.Coalesce))
    return isinstance(parent, exp.Func) and not isinstance(parent, exp.Connector) and is_later_argument
