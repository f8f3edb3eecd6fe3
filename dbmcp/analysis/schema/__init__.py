"""Builds the reply of the `schema` tool."""

from dbmcp.analysis.schema.description import describe_schema

__all__ = ["describe_schema"]
