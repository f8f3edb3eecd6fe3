"""Columns whose names are not valid UTF-8, which Python's sqlite3 can neither send nor receive.

The catalog shows such a byte as `\\xe9`. A temporary view with the table's name gives the columns those escaped names.
"""

import re
import sqlite3
from collections.abc import Callable
from contextlib import suppress

from dbmcp.engines.sqlite.dialect import IDENTIFIER_RULES
from dbmcp.engines.sqlite.driver import RestrictedConnection
from dbmcp.engines.sqlite.errors import is_single_object_error

ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")

_RELATIONS_SQL = "SELECT name FROM main.sqlite_master WHERE type IN ('table', 'view')"
_COLUMNS_SQL = "SELECT name FROM pragma_table_xinfo(?, 'main') WHERE hidden <> 1"


def run_with_escaped_column_names[T](
    driver: RestrictedConnection, sql: str, work: Callable[[RestrictedConnection], T]
) -> T:
    """Return the result of `work` for the query `sql`, creating the temporary views only if it needs them."""
    if not ESCAPED_BYTE.search(sql):
        with suppress(UnicodeDecodeError):
            return work(driver)
    driver.is_reusable = False
    # The file stays read-only through mode=ro and query_only.
    with driver.suspend_authorizer():
        _create_views_with_escaped_names(driver)
        return work(driver)


def _create_views_with_escaped_names(driver: RestrictedConnection) -> None:
    driver.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_FTS3_TOKENIZER, False)  # which the authorizer otherwise denies
    driver.execute("PRAGMA query_only = OFF")
    for (relation,) in driver.execute(_RELATIONS_SQL).fetchall():
        try:
            columns = [name for (name,) in driver.execute(_COLUMNS_SQL, [relation])]
        except UnicodeDecodeError:
            continue  # a broken view
        except sqlite3.DatabaseError as error:
            if not is_single_object_error(error):
                raise
            continue  # a broken view, or a missing module
        if any(map(ESCAPED_BYTE.search, columns)):
            name = IDENTIFIER_RULES.quote_name(relation)
            column_list = ", ".join(map(IDENTIFIER_RULES.quote_name, columns))
            driver.execute(f"CREATE TEMP VIEW {name} ({column_list}) AS SELECT * FROM main.{name}")
    driver.execute("PRAGMA query_only = ON")
