"""Reads dbt projects as notes, without dbt. `loader.py` reads a project, and `sections.py` applies it to a catalog."""
