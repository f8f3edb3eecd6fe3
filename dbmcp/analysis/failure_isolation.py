"""Reads items in batches, so that one item that fails or is slow does not affect the others."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby

from dbmcp.errors import PolicyError, RequestError

MAX_CONCURRENT_READERS = 2  # leaves connections for other calls, yet one locked table does not block the rest


@dataclass(frozen=True, slots=True)
class BisectingReader[T]:
    """Calls `record_failure` for each item on which `read` raises RequestError or PolicyError.

    Other errors propagate.
    """

    read: Callable[[Sequence[T]], Awaitable[None]]
    record_failure: Callable[[T, RequestError | PolicyError], None]
    should_read: Callable[[T], bool] = lambda _: True  # evaluated before each read, so a failure may exclude items

    async def read_batch(self, batch: Sequence[T]) -> None:
        """Read the items of `batch` that pass `should_read`, and bisect the batch if the read fails."""
        batch = [item for item in batch if self.should_read(item)]
        if not batch:
            return
        try:
            await self.read(batch)
        except (RequestError, PolicyError) as error:
            if len(batch) == 1:
                self.record_failure(batch[0], error)
            else:
                await self.read_halves(batch)

    async def read_halves(self, batch: Sequence[T]) -> None:
        """Read each half of a `batch` that has already failed in a single read."""
        middle = len(batch) // 2
        await self.read_batch(batch[:middle])
        await self.read_batch(batch[middle:])


def iter_shrinking_batches[T](
    items: Iterable[T], get_timeout_count: Callable[[T], int], max_size: int
) -> Iterator[Sequence[T]]:
    """Yield `items` in order, in batches with one timeout count each. Every timeout divides the batch size by 4.

    One slow item then soon has a batch of its own, and stops blocking the others.
    """
    for timeout_count, group in groupby(items, get_timeout_count):
        yield from batched(group, max(1, max_size // 4**timeout_count), strict=False)


async def run_concurrent_readers(read_batches: Callable[[], Coroutine[None, None, None]], pool_size: int) -> None:
    """Run up to MAX_CONCURRENT_READERS calls of `read_batches`, which must share one iterator of batches."""
    async with asyncio.TaskGroup() as readers:
        for _ in range(min(MAX_CONCURRENT_READERS, pool_size)):
            readers.create_task(read_batches())
