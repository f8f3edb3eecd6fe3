"""Carries the authenticated caller from an HTTP request to the MCP handlers, in the request's ASGI scope."""

from typing import Any

from mcp.server import ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.context import CallNext, HandlerResult
from starlette.types import Scope

from dbmcp.caller import Caller, set_current_caller

_CALLER_KEY = "dbmcp.caller"


def set_scope_caller(scope: Scope, caller: Caller) -> None:
    """Record that `caller` sent the request of `scope`."""
    scope[_CALLER_KEY] = caller


def format_session_owner(scope: Scope) -> str:
    """Return a string that identifies the caller of `scope`, and stays the same when its token is refreshed."""
    caller: Caller | None = scope.get(_CALLER_KEY)
    return repr((caller.role, caller.name or caller.stable_claims_json)) if caller else ""


def add_sdk_user(scope: Scope) -> Scope:
    """Return `scope` with a `user`. The SDK's SSE transport accepts a message only from its session's user."""
    access_token = AccessToken(token="", client_id=format_session_owner(scope), scopes=[])
    return {**scope, "user": AuthenticatedUser(access_token)}


async def run_as_request_caller(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    """MCP middleware that makes the caller of the HTTP request the current caller."""
    caller = ctx.request.scope.get(_CALLER_KEY) if ctx.request else None
    if caller is None:
        return await call_next(ctx)  # the handlers refuse the request
    with set_current_caller(caller):
        return await call_next(ctx)
