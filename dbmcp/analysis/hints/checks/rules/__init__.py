"""Checks a query against the `filter`, `per`, `joins` and `instead` rules of the notes."""
