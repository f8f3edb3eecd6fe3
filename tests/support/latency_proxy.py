"""A loopback TCP proxy for a database server, which counts round trips, delays them, or drops packets."""

import asyncio
import math
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class LatencyProxy:
    """Its `url` attribute reaches the same database, `delay` seconds later. Pipelined requests are one round trip."""

    def __init__(self, url, delay=0.0):
        self.round_trips = 0
        self._connection_count = 0
        self._dropped_count = 0
        self._server = urlsplit(url)
        self._delay = delay

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listening),), daemon=True)
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def drop_packets(self, new_connections=False):
        """Discard all traffic of the open connections without closing them, as a firewall does."""
        self._dropped_count = math.inf if new_connections else self._connection_count

    def intercept(self, request, to_client):
        """Return True if `request` must not reach the server. Subclasses override this."""
        return False

    def rewrite_request(self, request):
        """Return the packet to send to the server in place of `request`. Subclasses override this."""
        return request

    async def _serve(self, listening):
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        listener = await asyncio.start_server(self._forward_connection, "127.0.0.1", 0)
        credentials = self._server.netloc.rpartition("@")[0]
        self.url = self._server._replace(
            netloc=f"{credentials}@127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        ).geturl()
        listening.set()
        await self._closing.wait()
        listener.close()

    async def _forward_connection(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(self._server.hostname, self._server.port)
        has_response = True
        connection_index = self._connection_count
        self._connection_count += 1

        async def forward_requests():
            nonlocal has_response
            while data := await from_client.read(1 << 20):
                if connection_index < self._dropped_count or self.intercept(data, to_client):
                    continue
                if has_response:
                    self.round_trips += 1
                has_response = False
                self._loop.call_later(self._delay, to_server.write, self.rewrite_request(data))

        async def forward_responses():
            nonlocal has_response
            while data := await from_server.read(1 << 20):
                if connection_index < self._dropped_count:
                    continue
                has_response = True
                to_client.write(data)
                await to_client.drain()

        tasks = [asyncio.create_task(forward_requests()), asyncio.create_task(forward_responses())]
        with suppress(asyncio.CancelledError):
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        to_client.close()
        to_server.close()
        await asyncio.gather(*tasks, return_exceptions=True)
