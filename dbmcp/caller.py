"""The authenticated caller of the current request, held in a context variable."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
lazy import hashlib

# These differ between two tokens of one person, and grant nothing.
_PER_TOKEN_CLAIMS = frozenset({"exp", "iat", "nbf", "jti"})
_MAX_SCOPE_NAME_CHARACTERS = 40


@dataclass(frozen=True)
class Caller:
    """Who sent a request, as far as the server has verified it."""

    name: str | None = None  # the subject of an OAuth token; a static token has none
    role: str | None = None  # None only if the config defines no role, or for the server-wide `token`
    claims: Mapping[str, object] | None = None  # the verified claims of an OAuth token

    @property
    def is_identified(self) -> bool:
        """False for the holder of the server-wide `token`, who is treated like a local user."""
        return self.role is not None or self.claims is not None

    @cached_property
    def stable_claims_json(self) -> str:
        """The claims as JSON that stays the same when the token is refreshed."""
        claims = {name: value for name, value in (self.claims or {}).items() if name not in _PER_TOKEN_CLAIMS}
        return json.dumps(claims, sort_keys=True)

    @cached_property
    def personal_scope(self) -> str:
        """A name for this person in this role, such as `analyst.ann.3f2a…`. It is a valid directory name."""
        digest = hashlib.sha256(json.dumps(self.name or self.stable_claims_json).encode()).hexdigest()
        readable_name = re.sub(r"[^A-Za-z0-9_-]", "_", (self.name or "")[:_MAX_SCOPE_NAME_CHARACTERS])
        return f"{self.role or 'oauth'}.{readable_name}.{digest[:16]}"


_current_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def get_current_caller() -> Caller | None:
    """Return the caller of the current request, or None if the transport has no authentication."""
    return _current_caller.get()


@contextmanager
def set_current_caller(caller: Caller | None) -> Iterator[None]:
    """Make `caller` the result of `get_current_caller` within the block. None is for the server's own work."""
    token = _current_caller.set(caller)
    try:
        yield
    finally:
        _current_caller.reset(token)
