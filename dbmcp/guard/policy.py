"""The policy of one call, and the check of a statement's function calls against it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.dialect.name_matching import normalize_identifier
from dbmcp.errors import PolicyError
from dbmcp.guard.hiding import HidePolicy
from dbmcp.guard.parsed_statement import FunctionCall, ParsedStatement
from dbmcp.guard.session_sql import SessionSqlColumns
from dbmcp.guard.statement import StatementEffect


class FunctionTrust(Enum):
    """The catalog's classification of a function that may be unsafe. A safe function has none."""

    VOLATILE = auto()  # built in or from an extension, and may have an effect: refused unless known to be harmless
    USER_DEFINED = auto()  # allowed, except under `hide` or `mask`


@dataclass(frozen=True, slots=True)
class Policy:
    """What the statements of one call may do."""

    allowed_effects: frozenset[StatementEffect] = frozenset({StatementEffect.READ})
    function_trust: Mapping[str, FunctionTrust] = field(default_factory=dict)  # by unqualified name, in lower case
    allow_functions: tuple[str, ...] = ()
    hide_policy: HidePolicy | None = None
    engine_supports_writes: bool = True  # if not, a refusal must not advise a setting
    session_sql_columns: Mapping[str, SessionSqlColumns] = field(default_factory=dict)  # by relation


def check_function_calls(statement: ParsedStatement, policy: Policy, rules: GuardRules) -> None:
    """Raise PolicyError if `statement`, or under `hide` a view that it reads, calls a forbidden function."""
    unambiguous_columns = None
    for call in statement.calls:
        if not (policy.function_trust or policy.hide_policy or _is_restricted_function(call.name, rules)):
            continue
        reason = _find_refusal_reason(call, statement, policy, rules)
        if not reason:
            continue
        if call.is_field_access and policy.hide_policy:
            unambiguous_columns = unambiguous_columns or policy.hide_policy.find_unambiguous_columns(statement)
            if (call.qualifier, call.original_name) in unambiguous_columns:
                continue
        column_advice = ""
        if call.is_field_access:
            column_advice = f"If you mean a column, write {call.original_name} without a prefix. "
        raise PolicyError(
            f"{call.original_name}() {reason}. {column_advice}"
            "Remove it, or ask the administrator to add it to allow_functions."
        )
    if not policy.hide_policy:
        return
    for view, call in policy.hide_policy.iter_view_calls(statement):
        if reason := _find_refusal_reason(call, statement, policy, rules):
            raise PolicyError(
                f"the view {view} calls {call.original_name}(), which {reason}. "
                "Read its tables instead, or ask the administrator to add the function to allow_functions."
            )


@lru_cache(maxsize=4096)
def _is_restricted_function(name: str, rules: GuardRules) -> bool:
    return any(name in names for names in (rules.write_functions, *rules.unsafe_functions.values()))


def _find_refusal_reason(
    call: FunctionCall, statement: ParsedStatement, policy: Policy, rules: GuardRules
) -> str | None:
    if _is_allowlisted(call, policy):
        return None
    name = call.name
    if name in rules.write_functions:
        if statement.effect is StatementEffect.READ:
            return "belongs in a write, since it changes a sequence or depends on the connection"
        return None
    for reason, names in rules.unsafe_functions.items():
        if name in names:
            return reason
    trust = policy.function_trust.get(name) or policy.function_trust.get(call.original_name.lower())
    if trust is FunctionTrust.VOLATILE and name not in rules.safe_volatile_functions:
        return "may have an effect beyond its result"
    if policy.hide_policy and (trust is FunctionTrust.USER_DEFINED or name in rules.revealing_functions):
        return "could read data that is hidden"
    return None


def _is_allowlisted(call: FunctionCall, policy: Policy) -> bool:
    for entry in policy.allow_functions:
        *qualifiers, name = (normalize_identifier(part.strip('"` ')) for part in entry.removesuffix("()").split("."))
        if name != call.name:
            continue
        if call.is_field_access or not qualifiers or call.qualifier in ("", qualifiers[-1]):
            return True
    return False
