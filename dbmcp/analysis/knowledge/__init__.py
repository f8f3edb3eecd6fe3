"""The team's notes: parsed, resolved against the catalog, and looked up. `lookup.py` is the entry point."""
