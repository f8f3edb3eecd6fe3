"""Explains a type error on a column of a data file that stayed text, for example because its dates are ambiguous."""

import re

from sqlglot import exp

from dbmcp.analysis.scopes import ScopeResolver
from dbmcp.errors import RequestError, SqlErrorKind

MAX_EXPLAINED_COLUMNS = 3
_TEXT_CAUSE = re.compile(r"\btext, since .*")  # in the column's comment


def explain_text_columns(scopes: ScopeResolver, tree: exp.Expr, error: RequestError) -> list[str]:
    """Return the cause and the conversion for each such column that `tree` does more with than select or group."""
    if error.kind not in (SqlErrorKind.OTHER, SqlErrorKind.UNKNOWN_FUNCTION):
        return []
    lines = []
    for column in tree.find_all(exp.Column):
        if isinstance(column.parent, exp.Select | exp.Alias | exp.Group | exp.Ordered):
            continue
        origin = scopes.resolve_column_origin(column)
        if origin and (cause := _TEXT_CAUSE.search(origin.column.comment)):
            lines.append(f"{scopes.catalog.identifier_rules.quote_name(origin.column.name)} is {cause[0]}")
    return list(dict.fromkeys(lines))[:MAX_EXPLAINED_COLUMNS]
