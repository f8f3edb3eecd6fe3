"""The one use of a private name of urllib3, to route requests through the SSH tunnel.

It secures the login: with only the socket replaced (`_new_conn`, as in urllib3's own SOCKS support), TLS still verifies
the coordinator's name. tests/engines/trino/test_access.py covers it.
"""

import socket
from collections.abc import Callable
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool, Retry
from urllib3.connection import HTTPConnection, HTTPSConnection


class TunnelAdapter(HTTPAdapter):
    """An adapter whose connections use the sockets that `open_socket` returns."""

    def __init__(self, open_socket: Callable[[], socket.socket], max_retries: Retry) -> None:
        super().__init__(max_retries=max_retries)

        def create_pool_class(pool_class: type[Any], connection_class: type[Any]) -> type[Any]:
            tunnel_class = type(connection_class.__name__, (connection_class,), {"_new_conn": lambda _: open_socket()})
            return type(pool_class.__name__, (pool_class,), {"ConnectionCls": tunnel_class})

        self.poolmanager.pool_classes_by_scheme = {
            "http": create_pool_class(HTTPConnectionPool, HTTPConnection),
            "https": create_pool_class(HTTPSConnectionPool, HTTPSConnection),
        }
