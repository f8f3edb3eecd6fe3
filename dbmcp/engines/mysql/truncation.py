"""Detects a result that the server truncated with only a warning, for the reads that need every row and value."""

import re

from dbmcp.engines.mysql.session import Session
from dbmcp.errors import RequestError

_CAUSES_BY_WARNING_CODE = {
    1260: "GROUP_CONCAT() or JSON_ARRAYAGG() reached group_concat_max_len. Select the rows without concatenating them",
    1931: "it reached max_recursive_iterations or LIMIT ROWS EXAMINED. Use fewer iterations, or remove that limit",
}
_MAY_STOP_EARLY = re.compile(r"\b(RECURSIVE|EXAMINED)\b", re.IGNORECASE)


def raise_if_truncated(session: Session, sql: str, warning_count: int) -> None:
    """Raise RequestError if the result of `sql`, the session's last statement, is or may be incomplete."""
    if not warning_count:
        return
    warnings = session.fetch_text_rows("SHOW WARNINGS")
    for _, code, _ in warnings:
        if cause := _CAUSES_BY_WARNING_CODE.get(int(code)):
            raise RequestError(f"The server truncated the result: {cause}.")
    # The server keeps only the first max_error_count warnings.
    if warning_count > len(warnings) and session.server.is_mariadb and _MAY_STOP_EARLY.search(sql):
        raise RequestError(
            f"The server may have truncated the result, and kept only {len(warnings)} of {warning_count} warnings. "
            "Run the statement with query, and fix the cause of its warnings."
        )
