"""Appends suggested fixes to an error message. The user's SQL is never changed."""

import re

from sqlglot import exp

from dbmcp.analysis.hints.catalog_cache import read_catalog_for_error_help
from dbmcp.analysis.hints.checks.access_policies import check_masked_columns
from dbmcp.analysis.hints.error_help import dialect_suggestions, name_suggestions, other_databases, text_columns
from dbmcp.analysis.hints.sql_text import strip_quoted_text_and_comments
from dbmcp.analysis.scopes import ScopeResolver
from dbmcp.database import Database
from dbmcp.errors import DbmcpError, PolicyError, RequestError, SqlErrorKind
from dbmcp.escaping import escape_control_characters
from dbmcp.guard.parser_limits import MAX_SQL_CHARACTERS
from dbmcp.model.catalog import Catalog
from dbmcp.worker import run_in_worker

_SERVER_HINT_LINE = re.compile(r"\nhint: .*")


async def build_error_with_suggestions(
    database: Database, sql: str, tree: exp.Expr | None, error: DbmcpError
) -> DbmcpError:
    """Return an error of the same category with suggested fixes appended, or `error` itself if there are none.

    `tree` is None if the guard refused `sql`. A PolicyError gets suggestions only if `sql` cannot be parsed.
    """
    if isinstance(error, RequestError):
        request_error = error
    elif isinstance(error, PolicyError) and len(sql) <= MAX_SQL_CHARACTERS and not await _can_parse_sql(database, sql):
        request_error = RequestError(str(error), SqlErrorKind.SYNTAX)
    else:
        return error
    try:
        catalog = await read_catalog_for_error_help(database)
    except DbmcpError:
        catalog = None
    lines = await run_in_worker(lambda: _build_suggestion_lines(database, catalog, sql, tree, request_error))
    if not lines:
        return error
    message = error.args[0]
    if dialect_suggestions.has_replacement_for_unknown_function(database.dialect.differences, lines, request_error):
        # The server's generic hint, such as to add casts, would conflict with the replacement.
        message = _SERVER_HINT_LINE.sub("", message)
    message = "\n".join([message, *map(escape_control_characters, lines)])
    if isinstance(error, RequestError):
        return RequestError(message, error.kind, error.object_name)
    return PolicyError(message)


async def _can_parse_sql(database: Database, sql: str) -> bool:
    try:
        await database.parse_sql(sql)
    except PolicyError:
        return False
    return True


def _build_suggestion_lines(
    database: Database, catalog: Catalog | None, sql: str, tree: exp.Expr | None, error: RequestError
) -> list[str]:
    if catalog and tree and (lines := other_databases.explain_database_qualifier(database, catalog, tree, error)):
        return lines
    # A pseudonym is text, so arithmetic on a masked number fails with a misleading type error.
    is_type_error = error.kind in (SqlErrorKind.OTHER, SqlErrorKind.UNKNOWN_FUNCTION) and database.settings.mask
    if catalog and tree and is_type_error and (lines := check_masked_columns(ScopeResolver(catalog), tree)):
        return lines
    stripped_sql = strip_quoted_text_and_comments(sql)
    differences = database.dialect.differences.get_for_server_version(catalog.server_version if catalog else "")
    replacements = dialect_suggestions.list_dialect_replacements(differences, sql, stripped_sql, error)
    lines = dialect_suggestions.format_replacements(database.dialect.display_name, replacements)
    is_explained = bool(lines)
    if catalog and error.kind in (SqlErrorKind.SYNTAX, SqlErrorKind.UNKNOWN_COLUMN, SqlErrorKind.UNKNOWN_TABLE):
        quoting_lines = dialect_suggestions.suggest_identifier_quoting(catalog, sql, stripped_sql, error)
        unqualified_name = error.object_name.rpartition(".")[2].lower()
        is_explained |= any(unqualified_name in line.partition(":")[2].lower() for line in quoting_lines)
        lines += quoting_lines
    if catalog and tree and not is_explained:
        other_database_lines = other_databases.suggest_databases_with_table(database, catalog, tree, error)
        lines += other_database_lines or name_suggestions.suggest_names(database, ScopeResolver(catalog), tree, error)
    if catalog and tree:
        lines += text_columns.explain_text_columns(ScopeResolver(catalog), tree, error)
    return lines
