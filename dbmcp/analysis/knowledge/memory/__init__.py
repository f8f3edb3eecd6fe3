"""The `memory` file: the format of an entry, appending one safely, and the `remember` tool's validation."""
