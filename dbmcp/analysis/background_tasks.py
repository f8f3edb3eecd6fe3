"""Runs independent reads concurrently."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager


@asynccontextmanager
async def run_in_background[T](coroutine: Coroutine[object, object, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Yield a task that runs `coroutine`, and cancel it when the block exits.

    Unlike in a TaskGroup, the task's exception is raised only where the task is awaited.
    """
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
