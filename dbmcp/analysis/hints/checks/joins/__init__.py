"""Checks on one equijoin: whether it is on the key, loses rows, or repeats them through a duplicate key.

`lookups` finds the direction of a join, and the rows on each side of it after the query's filters.
"""
