"""The `hide` and `mask` settings: what they remove from a catalog, and how they rewrite or refuse statements."""

from dbmcp.guard.hiding.patterns import HidePattern, PatternMatch, match_pattern
from dbmcp.guard.hiding.policy import HidePolicy

__all__ = ["HidePattern", "HidePolicy", "PatternMatch", "match_pattern"]
