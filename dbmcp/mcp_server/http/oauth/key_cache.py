"""Caches an issuer's signing keys, and follows their rotation."""

import asyncio
import logging
import math
from time import monotonic

from dbmcp.mcp_server.http.oauth.discovery import IssuerUnavailableError, KeySet, fetch_key_set

log = logging.getLogger(__name__)

KEY_REFRESH_SECONDS = 300  # older keys are still used, while they are fetched again in the background
KEY_EXPIRY_SECONDS = 900  # older keys are never used, even if the issuer is down
FETCH_INTERVAL_SECONDS = 5  # after a fetch that failed, and on average between those that find no new key
# So many may find no new key in a row, so that one token with a removed key does not delay the next rotation.
MAX_FETCH_BURST = 3


class KeyCache:
    """The latest KeySet of `issuer`. Concurrent requests share one fetch."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._key_set = KeySet(issuer, ())
        self._fetch_time = -math.inf
        self._next_fetch_time = -math.inf
        self._fetch_task: asyncio.Task[None] | None = None
        self._failure_message: str | None = None  # of the latest fetch

    async def get_key_set(self, key_id: str | None = None) -> KeySet:
        """Return the current keys, fetched again if they have expired or lack `key_id`. They may still lack it.

        Raises IssuerUnavailableError if that fetch fails.
        """
        age = monotonic() - self._fetch_time
        is_usable = age < KEY_EXPIRY_SECONDS and bool(self._key_set.find_keys(key_id))
        if not is_usable or age >= KEY_REFRESH_SECONDS:
            self._start_fetch_if_allowed()
        if not is_usable:
            if self._fetch_task:
                await asyncio.shield(self._fetch_task)  # other requests wait for it too
            if self._failure_message:
                raise IssuerUnavailableError(self._failure_message)
        return self._key_set

    def _start_fetch_if_allowed(self) -> None:
        if not self._fetch_task and monotonic() >= self._next_fetch_time:
            self._fetch_task = asyncio.create_task(self._fetch_keys())

    async def _fetch_keys(self) -> None:
        try:
            key_set = await fetch_key_set(self._issuer)
        except Exception as error:  # whatever the cause, requests must not go on with expired keys
            cause = error if isinstance(error, IssuerUnavailableError) else f"unexpected {type(error).__name__}"
            self._failure_message = f"Cannot get the signing keys of the OAuth issuer {self._issuer}: {cause}."
            log.warning("%s", self._failure_message)
            self._next_fetch_time = monotonic() + FETCH_INTERVAL_SECONDS
        else:
            known_ids = [key.key_id for key in self._key_set.keys]
            # Anyone can send an unknown key ID, but only the issuer can publish a new key.
            if all(key.key_id in known_ids for key in key_set.keys):
                burst_start_time = monotonic() - (MAX_FETCH_BURST - 1) * FETCH_INTERVAL_SECONDS
                self._next_fetch_time = max(self._next_fetch_time, burst_start_time) + FETCH_INTERVAL_SECONDS
            self._key_set, self._fetch_time, self._failure_message = key_set, monotonic(), None
        self._fetch_task = None
