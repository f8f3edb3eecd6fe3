"""Checks for a comparison, sort or aggregate that does not mean what it says, because of how a column is stored.

Each check proposes a corrected expression. `corrections` and `sorting` measure whether it gives another result.
"""
