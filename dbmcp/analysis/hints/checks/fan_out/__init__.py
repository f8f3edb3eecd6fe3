"""Checks for join fan-out: a SUM, AVG or COUNT over rows that a join repeats.

`aggregates` checks the query, and `views` checks the views that it reads. `join_graph` derives cardinalities from keys,
`undeclared_keys` finds the keys that a schema omits, and `repetition` measures the fan-out in the database.
"""
