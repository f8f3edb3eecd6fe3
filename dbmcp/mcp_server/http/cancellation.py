"""`notifications/cancelled` on stateless Streamable HTTP, where it arrives in an HTTP request of its own.

Request IDs are unique only within one client. So each client gets a random session ID, which it sends back with every
request. Nothing is stored for a session, and any replica accepts any ID.
"""

import asyncio
import secrets
from typing import Any

from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbmcp.mcp_server.http.caller_scope import format_session_owner

REQUEST_CANCELLED = -32800
EARLY_CANCELLATION_SECONDS = 2  # a notification can overtake its request, which uses another connection


def add_session_ids(app: ASGIApp) -> ASGIApp:
    """Return `app` wrapped so that each response to `initialize` has a random session ID."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        headers, body = Headers(scope=scope), bytearray()
        # A client of a modern version has no handshake, and cancels by disconnecting.
        if MCP_SESSION_ID_HEADER in headers or headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS:
            return await app(scope, receive, send)

        async def receive_and_record() -> Message:
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        async def send_with_session_id(message: Message) -> None:
            if message["type"] == "http.response.start" and b'"initialize"' in body:
                MutableHeaders(scope=message)[MCP_SESSION_ID_HEADER] = secrets.token_hex(16)
            await send(message)

        return await app(scope, receive_and_record, send_with_session_id)

    return handle_request


class CancellationMiddleware:
    """Cancels the running request that a `notifications/cancelled` message of the same caller and session names."""

    def __init__(self) -> None:
        # Both are keyed by a hash of the caller, the session ID and the request ID, because those may be large.
        self._running: dict[int, asyncio.Timeout] = {}
        self._cancelled_early: set[int] = set()

    async def __call__(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        if ctx.request and (session_id := ctx.request.headers.get(MCP_SESSION_ID_HEADER)):
            session = (format_session_owner(ctx.request.scope), session_id)
            if ctx.request_id is not None:
                return await self._run_request(hash((session, str(ctx.request_id))), ctx, call_next)
            if ctx.method == "notifications/cancelled" and ctx.params:
                self._cancel_request(hash((session, str(ctx.params.get("requestId")))))
        return await call_next(ctx)

    async def _run_request(self, key: int, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        if key not in self._cancelled_early:
            try:
                async with asyncio.timeout(None) as self._running[key]:
                    return await call_next(ctx)
            except TimeoutError:
                pass
            finally:
                self._running.pop(key, None)
        raise MCPError(REQUEST_CANCELLED, "The client cancelled the request.")  # a response ends the HTTP stream

    def _cancel_request(self, key: int) -> None:
        loop = asyncio.get_running_loop()
        if timeout := self._running.pop(key, None):
            timeout.reschedule(loop.time())
        else:
            self._cancelled_early.add(key)
            loop.call_later(EARLY_CANCELLATION_SECONDS, self._cancelled_early.discard, key)
