"""The SDK's two HTTP transports as ASGI apps that support graceful shutdown."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from mcp.server import Server
from mcp.server.sse import SseServerTransport
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dbmcp.mcp_server.http.caller_scope import add_sdk_user
from dbmcp.mcp_server.http.cancellation import CancellationMiddleware, add_session_ids

ENDPOINT_PATHS = {"http": "/mcp", "sse": "/sse"}  # keyed by the `transport` setting
MAX_BODY_BYTES = 4 * 1024 * 1024
DRAIN_POLL_SECONDS = 0.1


class HttpTransport(NamedTuple):
    """The ASGI app for each URL path, and an optional shutdown callback."""

    routes: Mapping[str, ASGIApp]
    end_streams: Callable[[], Awaitable[None]] | None = None  # for streams that outlive their calls


@asynccontextmanager
async def open_streamable_http_transport(server: Server[Any]) -> AsyncIterator[HttpTransport]:
    """Yield a stateless Streamable HTTP transport for `server`."""
    # `json_response` is not used: it drops progress notifications and misses an older client's disconnect.
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=MAX_BODY_BYTES)
    server.middleware.append(CancellationMiddleware())
    async with manager.run():
        yield HttpTransport({ENDPOINT_PATHS["http"]: add_session_ids(manager.handle_request)})


@asynccontextmanager
async def open_sse_transport(server: Server[Any]) -> AsyncIterator[HttpTransport]:
    """Yield an SSE transport for `server`. Its `end_streams` waits for active calls, then closes the event streams."""
    transport = SseServerTransport("/messages", max_request_body_size=MAX_BODY_BYTES)
    active_call_count = 0

    async def count_active_calls(context: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        nonlocal active_call_count
        active_call_count += 1
        try:
            return await call_next(context)
        finally:
            active_call_count -= 1

    async def serve_event_stream(scope: Scope, receive: Receive, send: Send) -> None:
        # A host that tries Streamable HTTP first falls back to SSE on status 405.
        if scope["method"] != "GET":
            return await Response(status_code=405, headers={"Allow": "GET"})(scope, receive, send)
        async with transport.connect_sse(add_sdk_user(scope), receive, send) as (read_stream, write_stream):
            return await server.run(read_stream, write_stream, server.create_initialization_options())

    async def receive_message(scope: Scope, receive: Receive, send: Send) -> None:
        await transport.handle_post_message(add_sdk_user(scope), receive, send)

    async def end_streams() -> None:
        while active_call_count:
            await asyncio.sleep(DRAIN_POLL_SECONDS)
        await asyncio.sleep(DRAIN_POLL_SECONDS)  # for the last reply to be written
        AppStatus.should_exit = True

    server.middleware.append(count_active_calls)  # type: ignore[arg-type]
    yield HttpTransport({ENDPOINT_PATHS["sse"]: serve_event_stream, "/messages": receive_message}, end_streams)
