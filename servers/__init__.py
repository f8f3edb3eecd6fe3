"""One command for each engine."""
