"""Runs CPU-bound code on a thread, so that it blocks neither the event loop, nor a timeout, nor the process's exit."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass


@dataclass(slots=True)
class _Job:
    loop: asyncio.AbstractEventLoop
    is_cancelled: bool = False
    request_task: asyncio.Task[object] | None = None  # of the latest `call_on_event_loop`


_current_job: ContextVar[_Job | None] = ContextVar("job", default=None)


async def run_in_worker[T](function: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but on a daemon thread, which after cancellation stops at `raise_if_cancelled`."""
    job = _Job(asyncio.get_running_loop())
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_job() -> None:
        _current_job.set(job)
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_job, name="dbmcp-worker", daemon=True, context=copy_context()).start()
    try:
        return await asyncio.wrap_future(future)
    finally:
        job.is_cancelled = True
        if job.request_task:
            job.request_task.cancel()


def raise_if_cancelled() -> None:
    """Raise CancelledError in a worker whose caller no longer waits. Do nothing outside `run_in_worker`."""
    job = _current_job.get()
    if job and job.is_cancelled:
        raise asyncio.CancelledError


def call_on_event_loop[T](request: Callable[[], Awaitable[T]]) -> T:
    """From a worker, return the result of `request()`, awaited on the caller's event loop.

    The caller's deadline and cancellation apply. Raises RuntimeError outside `run_in_worker`.
    """
    job = _current_job.get()
    if job is None:
        raise RuntimeError("call_on_event_loop was called outside run_in_worker")

    async def run_request() -> T:
        raise_if_cancelled()
        job.request_task = asyncio.current_task()
        return await request()

    raise_if_cancelled()
    try:
        return asyncio.run_coroutine_threadsafe(run_request(), job.loop).result()
    except CancelledError:  # Unlike asyncio.CancelledError, this class would be caught by `except Exception`.
        raise asyncio.CancelledError from None
