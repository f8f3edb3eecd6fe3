"""Counts, ranges and common values of a table's columns."""

from dbmcp.analysis.profile.build import build_profile

__all__ = ["build_profile"]
