"""Infers the semantic type of a column for all tools, with one module for each semantic type."""

lazy from dbmcp.analysis.column_semantics.lookup import (
    get_cached_semantics,
    get_column_semantics,
    read_expression_semantics,
)

__all__ = ["get_cached_semantics", "get_column_semantics", "read_expression_semantics"]
