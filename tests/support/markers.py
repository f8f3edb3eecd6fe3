"""Markers for test parameters that do not apply to every engine or server version."""

import pytest

ONLY_SQLITE = pytest.mark.engines("sqlite")
NEEDS_WITH = pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no WITH")
NEEDS_EXPLAIN_ANALYZE = pytest.mark.fails_on_oldest("mysql", reason="MySQL 5.7 has no EXPLAIN ANALYZE")


def mark_ctes(statements, *marks):
    """Return `statements` as parameters with `marks`, plus NEEDS_WITH on those that start with WITH."""
    return [pytest.param(sql, marks=[*marks, NEEDS_WITH] if sql.startswith("WITH") else marks) for sql in statements]
