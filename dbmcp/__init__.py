"""MCP servers that let an AI agent work safely with SQL databases."""

__version__ = "0.1.0"
