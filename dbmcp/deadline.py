"""The deadline of the current call, held in a context variable, and the deadline for process exit."""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from dbmcp.errors import CallTimeoutError

EXIT_TIMEOUT_SECONDS = 3  # for cancelled queries to stop and connections to close

# The exit deadline skips `atexit`, and calls these instead, on another thread.
forced_exit_callbacks: set[Callable[[], object]] = set()

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
_call_start_time: ContextVar[float | None] = ContextVar("call_start_time", default=None)


def get_call_start_time() -> float:
    """Return the monotonic time at which the outermost `enforce_timeout` began, or the current time outside any."""
    return _call_start_time.get() or time.monotonic()


def get_remaining_seconds(max_seconds: float = 86_400) -> float:
    """Return the seconds until the deadline, from 0.001 to `max_seconds`.

    Engines pass this to the database server, so that a query ends even if this process is killed.
    """
    return min(max_seconds, max(0.001, _deadline.get() - time.monotonic()))


@asynccontextmanager
async def enforce_timeout(seconds: float) -> AsyncIterator[None]:
    """Cancel the block after `seconds` and raise CallTimeoutError. Of nested timeouts, the earliest applies."""
    deadline_token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    start_time_token = _call_start_time.set(get_call_start_time())
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise CallTimeoutError(
            f"Timed out after {seconds:g} s and stopped. Filter more or read less; see explain."
        ) from None
    finally:
        _deadline.reset(deadline_token)
        _call_start_time.reset(start_time_token)


def set_exit_deadline(exit_status: int = 0, seconds: float = EXIT_TIMEOUT_SECONDS) -> None:
    """End the process with `exit_status` if it still runs after `seconds`.

    A thread cannot be cancelled, and both asyncio and the interpreter join their threads on exit.
    """
    timer = threading.Timer(seconds, _force_exit, [exit_status])
    timer.daemon = True
    timer.start()


def _force_exit(exit_status: int) -> None:
    try:
        for callback in forced_exit_callbacks.copy():
            callback()
    finally:
        os._exit(exit_status)
