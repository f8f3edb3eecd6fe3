"""The command-line interface. Commands import their dependencies lazily, so that each starts quickly."""
