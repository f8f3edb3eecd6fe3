"""A semaphore that divides its permits between callers."""

import asyncio
from collections import Counter, deque
from itertools import islice
from typing import NamedTuple

from dbmcp.caller import get_current_caller


class Holder(NamedTuple):
    """Who holds or waits for a permit: a person, or all the clients that share one static token."""

    role: str | None
    name: str | None
    is_identified: bool


def get_current_holder() -> Holder | None:
    """Return the holder for the current request, or None for a local user and for the server's own work."""
    caller = get_current_caller()
    return Holder(caller.role, caller.name, caller.is_identified) if caller else None


class FairSemaphore:
    """Gives a free permit to the waiting holder that has the fewest, and round-robin among equals.

    A permit cannot be revoked, so an identified holder never gets all of them, unless there is only one.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._free_count = size
        self._held_counts: Counter[Holder | None] = Counter()
        self._waiters: dict[Holder | None, deque[asyncio.Future[None]]] = {}  # least recently served first

    def try_acquire(self, holder: Holder | None) -> bool:
        """Take a permit and return True, or return False if `holder` would have to wait."""
        # While a permit is free, only holders that are at their limit wait, so this overtakes nobody.
        if not self._free_count or self.is_at_limit(holder):
            return False
        self._free_count -= 1
        self._held_counts[holder] += 1
        return True

    async def acquire(self, holder: Holder | None) -> None:
        """Wait for a permit. A cancelled call holds none."""
        if self.try_acquire(holder):
            return
        future = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(holder, deque()).append(future)
        try:
            await future
        except asyncio.CancelledError:
            if future.cancelled():
                self._remove_waiter(holder, future)
            else:  # The permit was granted just before the cancellation.
                self.release(holder)
            raise

    def release(self, holder: Holder | None) -> None:
        """Return a permit of `holder`, and grant it to the next waiter."""
        self._free_count += 1
        self._held_counts[holder] -= 1
        if not self._held_counts[holder]:
            del self._held_counts[holder]
        self._grant_free_permits()

    def is_at_limit(self, holder: Holder | None) -> bool:
        """Return whether `holder` has every permit but the one that is reserved for other holders."""
        return holder is not None and holder.is_identified and 0 < self._size - 1 <= self._held_counts[holder]

    def _grant_free_permits(self) -> None:
        while self._free_count:
            # At most `size` holders have a permit, so the minimum is among the first `size + 1`.
            candidates = [holder for holder in islice(self._waiters, self._size + 1) if not self.is_at_limit(holder)]
            if not candidates:
                return
            holder = min(candidates, key=self._held_counts.__getitem__)
            queue = self._waiters.pop(holder)
            future = queue.popleft()
            if queue:
                self._waiters[holder] = queue
            if not future.cancelled() and self.try_acquire(holder):
                future.set_result(None)

    def _remove_waiter(self, holder: Holder | None, future: asyncio.Future[None]) -> None:
        queue = self._waiters.get(holder)
        if queue and future in queue:
            queue.remove(future)
            if not queue:
                del self._waiters[holder]
