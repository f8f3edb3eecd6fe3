"""The thread on which one connection of a blocking driver runs its calls, for the event loop to await."""

import asyncio
import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from dbmcp.errors import ConnectionLostError


class _Job(NamedTuple):
    function: Callable[[], Any]
    future: asyncio.Future[Any]
    skip_if_cancelled: bool


class ConnectionThread:
    """Runs jobs one at a time, in order. It starts on construction and cannot be restarted.

    Cancelling a caller does not interrupt its running job: the engine must do that through its driver.
    """

    def __init__(
        self,
        name: str,
        *,
        after_job: Callable[[], None] | None = None,
        on_stop: Callable[[], None] | None = None,
        join_at_exit: bool = False,
    ) -> None:
        """Start the thread. Both callbacks run on it, and must not raise.

        `after_job` runs after each job's result was sent, so the caller does not wait for it. `on_stop` runs last.
        Without `join_at_exit`, the process may exit during a job, so a blocked driver call cannot delay the exit.
        """
        self._after_job = after_job
        self._on_stop = on_stop
        self._is_stopped = False
        self._jobs = SimpleQueue[_Job | None]()  # None ends the thread
        self._thread = threading.Thread(target=self._process_jobs, name=name, daemon=True)
        if join_at_exit:
            _threads_to_join.add(self)
        self._thread.start()

    async def run_job[T](self, function: Callable[[], T], *, skip_if_cancelled: bool = True) -> T:
        """Return the result of `function`, or raise its exception. Raise ConnectionLostError after `stop`.

        With `skip_if_cancelled`, `function` is not called if the caller is cancelled while the job is queued.
        """
        if self._is_stopped:
            raise ConnectionLostError("The connection to the database was closed. Try again.")
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(_Job(function, future, skip_if_cancelled))
        return await future

    async def wait_until_idle(self) -> None:
        """Wait for earlier jobs to end, even those of cancelled callers. Raise ConnectionLostError after `stop`."""
        await self.run_job(lambda: None)

    def stop(self) -> None:
        """End the thread after the jobs that are already queued. Does not block."""
        self._is_stopped = True
        self._jobs.put(None)

    def stop_and_join(self) -> None:
        """Like `stop`, but block until the thread has ended."""
        self.stop()
        self._thread.join()

    def _process_jobs(self) -> None:
        try:
            while job := self._jobs.get():
                _execute_job(job)
                del job  # Otherwise its result stays in memory until the next job.
                if self._after_job:
                    self._after_job()
            if self._on_stop:
                self._on_stop()
        finally:
            _threads_to_join.discard(self)


def _execute_job(job: _Job) -> None:
    future = job.future
    if job.skip_if_cancelled and future.cancelled():
        return
    try:
        resolve_future = partial(future.set_result, job.function())
    except BaseException as error:
        resolve_future = partial(future.set_exception, error)
    with suppress(RuntimeError):  # The event loop is closed.
        future.get_loop().call_soon_threadsafe(lambda: None if future.done() else resolve_future())


# These are daemon threads too: the interpreter would wait forever for an idle non-daemon thread that was not stopped.
_threads_to_join: set[ConnectionThread] = set()


@atexit.register
def _join_threads() -> None:
    for thread in list(_threads_to_join):
        thread.stop_and_join()
