"""The further rules for a role or an OAuth caller, who shares a login and its connections with other callers."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from dbmcp.dialect.claims import ClaimsGuardRules
from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.errors import PolicyError

_OTHER_CALLERS_REFUSAL = "this could show other callers' SQL or values, so it is not available on a shared server."


@cache
def build_isolating_rules(rules: GuardRules) -> GuardRules:
    """Return `rules`, changed so that no statement can read another caller's SQL or what it left on a connection."""
    # A variable can hold the mask key of a statement that ran on the same connection.
    patterns = [rules.connection_state_pattern, rules.variable_pattern]
    session_sql = rules.session_sql
    if session_sql:
        patterns.append(f"^(?:{session_sql.inspection_pattern})")
        # The CASE is NULL, with the type of the column.
        session_sql = replace(session_sql, build_redaction_sql=lambda column: f"CASE WHEN 1 = 0 THEN {column} END")
    refused_patterns = {**rules.refused_patterns, **dict.fromkeys(patterns, _OTHER_CALLERS_REFUSAL)}
    return replace(rules, refused_patterns=refused_patterns, session_sql=session_sql)


def refuse_claim_setting_functions(function_names: Collection[str], rules: ClaimsGuardRules) -> None:
    """Raise PolicyError if one of `function_names` can replace the caller's claims, whatever `allow_functions` has."""
    for name in sorted(function_names):
        if name in rules.claim_setting_functions:
            raise PolicyError(f"{name}() could change who the database takes the caller to be. Remove it.")
