"""The execute tool: writes and schema changes, committed only if their affected rows are within the limit."""

from dbmcp.analysis.execute.change import WriteRequest

__all__ = ["WriteRequest"]
