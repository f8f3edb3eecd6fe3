"""Matches a token's verified claims against the `claims` of roles."""

from collections.abc import Iterable, Mapping, Sequence

from dbmcp.config.model import Role

_SCOPE_CLAIMS = ("scope", "scp")  # their value is a space-separated list


def find_matching_role(roles: Iterable[Role], claims: Mapping[str, object]) -> Role | None:
    """Return the first of `roles` all of whose `claims` match, or None."""
    return next((role for role in roles if role.claims and _matches_claims(claims, role.claims)), None)


def list_role_scopes(roles: Iterable[Role]) -> list[str]:
    """Return the scopes that `roles` match on, which a client must therefore request."""
    values = [role.claims[name] for role in roles if role.claims for name in _SCOPE_CLAIMS if name in role.claims]
    return list(dict.fromkeys(scope for value in values for scope in str(value).split()))


def lacks_only_scopes(roles: Sequence[Role], claims: Mapping[str, object]) -> bool:
    """Return whether `claims`, which match none of `roles`, would match one if the token had more scopes."""
    return find_matching_role(roles, {**claims, **dict.fromkeys(_SCOPE_CLAIMS, list_role_scopes(roles))}) is not None


def _matches_claims(claims: object, expected_claims: Mapping[str, object]) -> bool:
    if not (isinstance(claims, Mapping) and expected_claims):
        return False
    return all(_matches_claim(name, _get_claim(claims, name), expected) for name, expected in expected_claims.items())


def _get_claim(claims: Mapping[str, object], name: str) -> object:
    """Return the claim `name`, which may be a URL. If there is none, read `name` as a dotted path."""
    if name in claims:
        return claims[name]
    parent_name, separator, child_name = name.partition(".")
    parent = claims.get(parent_name)
    return _get_claim(parent, child_name) if separator and isinstance(parent, Mapping) else None


def _matches_claim(name: str, value: object, expected: object) -> bool:
    if isinstance(expected, Mapping):
        return _matches_claims(value, expected)
    expected_items = [expected]
    items = value if isinstance(value, list) else [value]
    if name in _SCOPE_CLAIMS and isinstance(expected, str):
        expected_items = [*expected.split(" ")]
        items = value.split(" ") if isinstance(value, str) else items
    return all(any(_is_same_json_value(item, expected_item) for item in items) for expected_item in expected_items)


def _is_same_json_value(left: object, right: object) -> bool:
    return left == right and isinstance(left, bool) == isinstance(right, bool)  # in Python, True == 1
