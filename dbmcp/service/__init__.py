"""Tools, resources and prompts over a set of databases. Used by both the MCP server and the command line."""
