"""Serves MCP over HTTP with uvicorn, and shuts down without losing a call."""

import asyncio
import socket
import sys
from contextlib import suppress
from types import FrameType
from typing import Any, cast
from urllib.parse import urlsplit

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dbmcp.deadline import EXIT_TIMEOUT_SECONDS, set_exit_deadline
from dbmcp.errors import ConfigurationError
from dbmcp.mcp_server.app import build_server
from dbmcp.mcp_server.http.access_control import AccessControl, format_host_for_url
from dbmcp.mcp_server.http.caller_scope import run_as_request_caller, set_scope_caller
from dbmcp.mcp_server.http.connections import create_limited_protocol_class
from dbmcp.mcp_server.http.rejection import RequestRejectedError
from dbmcp.mcp_server.http.transports import (
    ENDPOINT_PATHS,
    HttpTransport,
    open_sse_transport,
    open_streamable_http_transport,
)
from dbmcp.service.service import Service

KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection, so that they are the ones to close it
CONNECTION_DRAIN_SECONDS = 1  # open connections are still served, and each reply tells its client to close
CONNECTION_SETUP_SECONDS = 0.05  # for asyncio to set up the connections that it has accepted
SHUTDOWN_MARGIN_SECONDS = 5
LISTEN_BACKLOG = 2048
ACCEPT_BATCH_SIZE = 8  # small, so that idle connections are evicted before the file descriptors run out
POLL_SECONDS = 0.05


async def serve_http(service: Service) -> None:
    """Serve `service` until SIGTERM or Ctrl+C, and return once the calls in flight have been answered."""
    settings = service.settings
    access_control = AccessControl(settings, service.roles)
    max_call_seconds = max(database.settings.max_call_seconds for database in service.databases.values())
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]  # it would drop those replies
    server = build_server(service, requires_caller=access_control.authenticator.is_enabled)
    if access_control.authenticator.is_enabled:
        server.middleware.append(run_as_request_caller)
    with _create_listening_socket(access_control, settings.port) as listener:
        open_transport = open_sse_transport if settings.transport == "sse" else open_streamable_http_transport
        async with open_transport(server) as transport:
            host = format_host_for_url(access_control.address)
            port = listener.getsockname()[1]
            url = f"http://{host}:{port}{ENDPOINT_PATHS[settings.transport]}"
            await WebServer(access_control, transport, max_call_seconds, url).serve([listener])


def _create_listening_socket(access_control: AccessControl, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (access_control.address, port), family=access_control.family, backlog=LISTEN_BACKLOG
        )
    except OSError as error:
        reason = str(error.strerror).partition(" (while ")[0]  # os.strerror lacks the socket errors of Windows
        host = format_host_for_url(access_control.address)
        raise ConfigurationError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --port or --host."
        ) from None
    # Connections inherit TCP_NODELAY. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class WebServer(uvicorn.Server):
    """A uvicorn server with access control, a `/healthz` endpoint and connection draining."""

    def __init__(
        self, access_control: AccessControl, transport: HttpTransport, max_call_seconds: float, url: str
    ) -> None:
        self._access_control = access_control
        self._transport = transport
        resource_server = access_control.authenticator.resource_server
        self._metadata_routes = resource_server.build_metadata_routes() if resource_server else {}
        self._url = url
        self._drain_seconds = round(max_call_seconds) + SHUTDOWN_MARGIN_SECONDS
        config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",
            lifespan="off",
            http=create_limited_protocol_class(),
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=ACCEPT_BATCH_SIZE,  # asyncio uses one number for both; `startup` restores the backlog
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_lame_duck=CONNECTION_DRAIN_SECONDS,
            timeout_graceful_shutdown=self._drain_seconds,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(LISTEN_BACKLOG)
        print(f"dbmcp: listening on {self._url}", file=sys.stderr, flush=True)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Uvicorn's handler re-raises the signal at the end, which would kill the process before the databases close.
        self.force_exit = self.should_exit  # true on the second signal
        self.should_exit = True
        drain_seconds = 0 if self.force_exit else CONNECTION_DRAIN_SECONDS + self._drain_seconds
        set_exit_deadline(seconds=drain_seconds + EXIT_TIMEOUT_SECONDS)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            await self._stop_listening(listener)
        end_streams_task = asyncio.create_task(self._end_streams())
        abort_task = asyncio.create_task(self._abort_connections_on_forced_exit())
        await super().shutdown(sockets)
        # After a second signal, calls are still running. Cancelling them stops their queries.
        remaining_tasks = [end_streams_task, abort_task, *self.server_state.tasks]
        for task in remaining_tasks:
            task.cancel()
        await asyncio.wait(remaining_tasks, timeout=SHUTDOWN_MARGIN_SECONDS)

    async def _abort_connections_on_forced_exit(self) -> None:
        """Abort all connections after a second signal. Uvicorn would still wait for each of them to close."""
        while not self.force_exit:
            await asyncio.sleep(POLL_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    async def _stop_listening(self, listener: socket.socket) -> None:
        """Close `listener`, after accepting every connection in its backlog.

        This precedes connection draining, because a proxy tries another replica when it cannot connect, but not when a
        request that it has sent is dropped.
        """
        loop = asyncio.get_running_loop()
        pending_connections = []
        with suppress(NotImplementedError):  # on Windows
            loop.remove_reader(listener)
        await asyncio.sleep(CONNECTION_SETUP_SECONDS)
        with suppress(OSError):
            while True:
                pending_connections.append(listener.accept()[0])
        for server in self.servers:
            server.close()
        protocol = cast(Any, self.config.http_protocol_class)
        for connection in pending_connections:
            await loop.connect_accepted_socket(lambda: protocol(self.config, self.server_state, {}), connection)

    async def _end_streams(self) -> None:
        if self._transport.end_streams:
            await asyncio.sleep(CONNECTION_DRAIN_SECONDS)
            await self._transport.end_streams()

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(asyncio.CancelledError):  # by a forced stop, which uvicorn would log as a crash
            try:
                app = await self._route_request(Request(scope))
            except RequestRejectedError as error:
                app = error.build_response()
            await app(scope, receive, send)

    async def _route_request(self, request: Request) -> ASGIApp:
        """Return the app that answers `request`. Raise RequestRejectedError if it fails access control."""
        path = request.scope["path"].rstrip("/")
        # A health probe has no token and may send any Host header.
        # It queries no database, because a database outage is not a failure of this replica.
        if path == "/healthz":
            return self._build_health_response()
        await self._access_control.validate_host_and_origin(request)
        if path in self._metadata_routes:
            return self._metadata_routes[path]
        if caller := await self._access_control.authenticator.authenticate_request(request.headers):
            set_scope_caller(request.scope, caller)
        return self._transport.routes.get(path) or self._build_not_found_response()

    def _build_health_response(self) -> Response:
        return PlainTextResponse("stopping\n", 503) if self.should_exit else PlainTextResponse("ok\n")

    def _build_not_found_response(self) -> Response:
        return PlainTextResponse(f"Not found. MCP is at {urlsplit(self._url).path}.\n", 404)
