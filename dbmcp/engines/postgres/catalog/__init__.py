"""Reads PostgreSQL's system catalogs into a Catalog. The entry point is in cache.py."""
