"""Identifies the caller of an HTTP request by its bearer token."""

import hashlib
import hmac
from collections.abc import Sequence

from starlette.datastructures import Headers

from dbmcp.caller import Caller
from dbmcp.config.model import Role
from dbmcp.config.settings import SHELL_VARIABLE, Settings
from dbmcp.errors import ConfigurationError
from dbmcp.mcp_server.http.rejection import RequestRejectedError
lazy from dbmcp.mcp_server.http.oauth.resource_server import ResourceServer


class Authenticator:
    """Accepts the server-wide `token`, role tokens and OAuth tokens. The constructor raises ConfigurationError."""

    def __init__(self, settings: Settings, roles: Sequence[Role]) -> None:
        self._callers_by_digest: dict[bytes, Caller] = {}
        self._add_static_token("token", settings.token.get_secret_value() if settings.token else None, Caller())
        for role in roles:
            self._add_static_token(f"roles.{role.name}.token", role.token, Caller(role=role.name))
        uses_oauth = settings.oauth_issuer or settings.oauth_audience
        self.resource_server = ResourceServer(settings, roles) if uses_oauth else None
        self.is_enabled = bool(self._callers_by_digest or self.resource_server or roles)

    async def authenticate_request(self, headers: Headers) -> Caller | None:
        """Return the caller, or None if authentication is not enabled. Raise RequestRejectedError if it fails."""
        if not self.is_enabled:
            return None
        token = _parse_bearer_token(headers)
        # Digests have one length, so the time of a comparison does not depend on the token's length either.
        request_digest = hashlib.sha256(token).digest()
        for digest, caller in self._callers_by_digest.items():
            if hmac.compare_digest(request_digest, digest):
                return caller
        if self.resource_server:
            return await self.resource_server.authenticate_token(token)
        message = "Missing or wrong token. Send the header Authorization: Bearer TOKEN."
        raise RequestRejectedError(401, message, {"WWW-Authenticate": "Bearer"})

    def _add_static_token(self, key: str, token: str | None, caller: Caller) -> None:
        # A token that was read from a file often ends in a line break, which no header can carry.
        if not (token := (token or "").strip()):
            return
        # An env file or a host entry may pass a variable reference unexpanded, which anyone could guess.
        if token.startswith(("${", "$(")) or SHELL_VARIABLE.fullmatch(token):
            raise ConfigurationError(f"{key}: it is still the name of a variable. Set that variable.")
        self._callers_by_digest[hashlib.sha256(token.encode()).digest()] = caller


def _parse_bearer_token(headers: Headers) -> bytes:
    """Return the token in the Authorization header, or empty bytes if there is no bearer token."""
    scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""
