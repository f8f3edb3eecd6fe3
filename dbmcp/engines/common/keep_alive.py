"""TCP keepalive. Firewalls drop idle connections silently, and the next call would wait for its whole timeout."""

import socket

_KEEPALIVE_IDLE_SECONDS = 60  # shorter than the idle timeout of load balancers


def enable_tcp_keepalive(connection: socket.socket) -> None:
    """Make the operating system send keepalive probes on `connection` while it is idle."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # On macOS, TCP_KEEPIDLE is named TCP_KEEPALIVE.
    if idle_option := getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None):
        connection.setsockopt(socket.IPPROTO_TCP, idle_option, _KEEPALIVE_IDLE_SECONDS)
