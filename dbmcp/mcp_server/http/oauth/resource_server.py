"""The MCP specification's resource server: protected-resource metadata, challenges, and a Caller for each token."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from mcp.server.auth.handlers.metadata import ProtectedResourceMetadataHandler
from mcp.server.auth.routes import build_resource_metadata_url, cors_middleware
from mcp.shared.auth import ProtectedResourceMetadata
from pydantic import AnyHttpUrl
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from dbmcp.caller import Caller
from dbmcp.config.model import Role
from dbmcp.config.settings import Settings
from dbmcp.mcp_server.http.oauth.discovery import IssuerUnavailableError
from dbmcp.mcp_server.http.oauth.key_cache import FETCH_INTERVAL_SECONDS, KeyCache
from dbmcp.mcp_server.http.oauth.role_claims import find_matching_role, lacks_only_scopes, list_role_scopes
from dbmcp.mcp_server.http.oauth.token_verifier import InvalidTokenError, TokenVerifier
from dbmcp.mcp_server.http.oauth.urls import parse_url_setting
from dbmcp.mcp_server.http.rejection import RequestRejectedError
from dbmcp.mcp_server.http.transports import ENDPOINT_PATHS

METADATA_PATH = "/.well-known/oauth-protected-resource"


class ResourceServer:
    """Accepts the access tokens of `settings.oauth_issuer`. The constructor raises ConfigurationError."""

    def __init__(self, settings: Settings, roles: Sequence[Role]) -> None:
        self._issuer = parse_url_setting("oauth_issuer", settings.oauth_issuer, "https://login.example.com")
        self.audience = parse_url_setting("oauth_audience", settings.oauth_audience, "https://mcp.example.com/mcp")
        self._roles = roles
        self._scopes = list_role_scopes(roles)
        self._key_cache = KeyCache(self._issuer)
        audience_url = AnyHttpUrl(self.audience)
        # Clients normalize the URL that they request a token for, and differ on its trailing slash.
        spellings = {url.removesuffix("/") for url in (self.audience, str(audience_url))}
        audiences = [url + suffix for url in spellings for suffix in ("", "/")]
        self._verifier = TokenVerifier(self._key_cache, audiences, self._create_caller)
        self._metadata_url = build_resource_metadata_url(audience_url)
        self._endpoint_path = ENDPOINT_PATHS.get(settings.transport, "")

    async def authenticate_token(self, token: bytes) -> Caller:
        """Return the Caller of the bearer `token`, which may be empty. Raise RequestRejectedError if there is none."""
        if not token:
            message = "No token. Log in with OAuth, or send the header Authorization: Bearer TOKEN."
            raise RequestRejectedError(401, message, self._build_challenge())
        try:
            return await self._verifier.verify_token(token)
        except InvalidTokenError as error:
            message = f"The token was rejected: {error}."
            challenge = self._build_challenge(error="invalid_token", error_description=message)
            raise RequestRejectedError(401, message, challenge) from None
        except IssuerUnavailableError as error:
            # Not 401, which would make the client discard a token that may be valid.
            message = f"{error} No token can be verified until that is fixed. Retry later, or tell the administrator."
            raise RequestRejectedError(503, message, {"Retry-After": str(FETCH_INTERVAL_SECONDS)}) from None

    def build_metadata_routes(self) -> Mapping[str, ASGIApp]:
        """Return the ASGI app for each path at which clients look for the protected-resource metadata."""
        methods = ["GET", "OPTIONS"]
        route = Route(METADATA_PATH, cors_middleware(self._serve_metadata, methods), methods=methods)
        paths = (METADATA_PATH, METADATA_PATH + self._endpoint_path, unquote(self._metadata_url.path or ""))
        return {path.rstrip("/"): route.handle for path in paths}

    async def check_issuer(self) -> str:
        """Return a summary of the issuer's keys for `dbmcp check`. Raise IssuerUnavailableError if there are none."""
        key_set = await self._key_cache.get_key_set()
        algorithms = ", ".join(key.algorithm_name for key in key_set.keys)
        return f"issuer {key_set.issuer}, signing keys: {algorithms}"

    def _create_caller(self, claims: Mapping[str, Any]) -> Caller:
        role = find_matching_role(self._roles, claims)
        if self._roles and not role:
            message = "The token is valid, but its claims match no role of this server. Ask the administrator for one."
            # This challenge starts a new login, which can change the scopes but no other claim.
            headers = (
                self._build_challenge(error="insufficient_scope") if lacks_only_scopes(self._roles, claims) else {}
            )
            raise RequestRejectedError(403, message, headers)
        # No fallback to `client_id`, which several people can share: the name decides whose notes and exports are used.
        return Caller(claims.get("sub") or None, role.name if role else None, claims)

    async def _serve_metadata(self, request: Request) -> Response:
        issuer = self._issuer
        # Clients compare this with the issuer's own spelling, including a trailing slash.
        with suppress(IssuerUnavailableError):
            issuer = (await self._key_cache.get_key_set()).issuer
        metadata = ProtectedResourceMetadata.model_validate(
            {"resource": self.audience, "authorization_servers": [issuer], "scopes_supported": self._scopes or None}
        )
        return await ProtectedResourceMetadataHandler(metadata).handle(request)

    def _build_challenge(self, **parameters: str) -> dict[str, str]:
        parameters["resource_metadata"] = str(self._metadata_url)
        if self._scopes:
            parameters["scope"] = " ".join(self._scopes)
        return {"WWW-Authenticate": "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())}
