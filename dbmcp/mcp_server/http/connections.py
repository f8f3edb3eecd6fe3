"""Limits on connections that send no request: a timeout for headers, and eviction near the file descriptor limit."""

import asyncio
import math
import sys

from uvicorn.protocols.http.h11_impl import H11Protocol

if sys.platform != "win32":
    import resource

HEADER_TIMEOUT_SECONDS = 10
MAX_DESCRIPTOR_FRACTION = 0.8  # of the file descriptors; the rest are for databases, exports and imports


def create_limited_protocol_class() -> type[asyncio.Protocol]:
    """Return a subclass of uvicorn's HTTP protocol with these limits. Its instances share one connection limit."""
    max_connections = _get_descriptor_limit() * MAX_DESCRIPTOR_FRACTION
    idle_connections: dict[H11Protocol, None] = {}  # those without a complete request, oldest first

    class LimitedProtocol(H11Protocol):
        _header_timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            if len(self.connections) > max_connections and idle_connections:
                oldest = next(iter(idle_connections))
                del idle_connections[oldest]
                oldest.transport.close()
            idle_connections[self] = None
            self._start_header_timer()

        def data_received(self, data: bytes) -> None:
            self._start_header_timer()
            super().data_received(data)
            self._update_state()

        def on_response_complete(self) -> None:
            idle_connections[self] = None
            super().on_response_complete()
            self._update_state()  # a pipelined request may have started

        def connection_lost(self, exc: Exception | None) -> None:
            idle_connections.pop(self, None)
            self._cancel_header_timer()
            super().connection_lost(exc)

        def _update_state(self) -> None:
            if self.cycle and not self.cycle.response_complete:
                self._cancel_header_timer()
                if not self.cycle.more_body:
                    idle_connections.pop(self, None)

        def _start_header_timer(self) -> None:
            if not self._header_timer:
                self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self.transport.close)

        def _cancel_header_timer(self) -> None:
            if self._header_timer:
                self._header_timer.cancel()
                self._header_timer = None

    return LimitedProtocol


def _get_descriptor_limit() -> float:
    if sys.platform == "win32":
        return math.inf
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return math.inf if soft_limit == resource.RLIM_INFINITY else soft_limit
