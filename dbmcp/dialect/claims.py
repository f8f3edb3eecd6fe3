"""The guard rules of an engine that passes the caller's verified claims to the database."""

from dataclasses import dataclass

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import NameSet


@dataclass(frozen=True, eq=False, kw_only=True)
class ClaimsGuardRules(GuardRules):
    """GuardRules that also say how a statement could replace the claims, which `allow_functions` cannot permit."""

    claim_setting_functions: NameSet  # built in or from an extension
    # Returns, in one column, the lower-case names of the user-defined functions that could replace the claims.
    claim_setting_functions_sql: str
