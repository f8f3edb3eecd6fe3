"""Poll for a condition, where a fixed sleep would be slow or flaky."""

import time

import anyio

POLL_INTERVAL_SECONDS = 0.02


def wait_until(predicate, timeout=20, description="the condition"):
    """Return the first true value of `predicate`, or raise TimeoutError. In an async test, use async_wait_until."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {description}.")
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


async def async_wait_until(predicate, timeout=20, description="the condition"):
    """Poll a synchronous predicate from a thread, so that the test's other tasks keep running."""
    return await anyio.to_thread.run_sync(wait_until, predicate, timeout, description)
