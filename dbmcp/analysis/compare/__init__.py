"""Explains the difference of a value between two periods or groups by the segments of rows in which it lies."""
