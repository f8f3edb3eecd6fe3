"""Checks on what a SUM, AVG or COUNT includes: soft-deleted rows, several currencies, and repeated rows or entities.

`aggregated_rows` finds the tables that each aggregate reads, and builds the probe source for its rows.
"""
