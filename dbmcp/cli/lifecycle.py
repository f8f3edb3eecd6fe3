"""Process start-up and exit for every command: logging, garbage collection, signals and the exit status."""

import gc
import io
import logging
import os
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import Any, NoReturn
lazy import asyncio
lazy import signal

from pydantic import BaseModel

from dbmcp.config.model import Config
from dbmcp.errors import DbmcpError
lazy from dbmcp.deadline import set_exit_deadline
lazy from dbmcp.service.service import Service

type Command = Callable[[Service], Awaitable[int]]

MAX_LOG_RECORDS = 20  # from one logger in one interval
LOG_INTERVAL_SECONDS = 60


def run_command_and_exit(command: Callable[[], int | None]) -> NoReturn:
    """Set up logging and UTF-8 output, run `command`, and exit with its status, or with 1 after a DbmcpError.

    Garbage collection is disabled until `command` calls `resume_garbage_collection`.
    """
    handler = logging.StreamHandler()
    handler.addFilter(RateLimitFilter())
    logging.basicConfig(level=logging.WARNING, format="dbmcp: %(message)s", handlers=[handler])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Imports make no garbage, and collections during them take a fifth of the start-up time.
    gc.disable()
    # The SDK defines hundreds of models and we use a few. Building each on first use shortens its import.
    BaseModel.model_config["defer_build"] = True
    try:
        status = command()
        sys.stdout.flush()
    except DbmcpError as error:
        print(f"dbmcp: {error}", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        status = 130  # 128 + SIGINT
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141  # 128 + SIGPIPE
    gc.freeze()  # skips the garbage collection at interpreter exit
    sys.exit(status)


def resume_garbage_collection() -> None:
    """Enable garbage collection after start-up, excluding the objects that exist so far."""
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def run_with_service(config: Config, command: Command, signal_status: int | None = None) -> int:
    """Run `command` on a Service and return its exit status. No worker thread can delay the exit.

    A signal cancels `command`. The status is then `signal_status`, or 128 plus the signal number if that is None.
    """
    return asyncio.run(_run_until_done_or_signal(config, command, signal_status))


async def _run_until_done_or_signal(config: Config, command: Command, signal_status: int | None) -> int:
    status = 1
    async with Service(config) as service:
        task = asyncio.ensure_future(command(service))

        # Not loop.add_signal_handler, which Windows lacks and which does not run while the event loop is blocked.
        def handle_signal(signal_number: int, frame: FrameType | None) -> None:
            nonlocal status
            if not task.done():
                status = 128 + signal_number if signal_status is None else signal_status
                set_exit_deadline(status)
                task.get_loop().call_soon_threadsafe(task.cancel)

        _install_signal_handler(handle_signal)
        try:
            await asyncio.wait([task])
            if not task.cancelled():
                status = task.result()
        finally:
            set_exit_deadline(status)
    return status


def _install_signal_handler(handler: Callable[[int, FrameType | None], Any]) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, handler)


class RateLimitFilter(logging.Filter):
    """Limits the log rate, since any HTTP client can cause a warning with each request."""

    def __init__(self) -> None:
        super().__init__()
        self._interval_start = time.monotonic()
        self._record_counts: Counter[str] = Counter()

    def filter(self, record: logging.LogRecord) -> bool | logging.LogRecord:
        if time.monotonic() - self._interval_start > LOG_INTERVAL_SECONDS:
            self._interval_start = time.monotonic()
            self._record_counts.clear()
        self._record_counts[record.name] += 1
        if self._record_counts[record.name] == MAX_LOG_RECORDS + 1:
            return logging.makeLogRecord(
                {"msg": f"dropping messages from {record.name} for up to {LOG_INTERVAL_SECONDS} s"}
            )
        return self._record_counts[record.name] <= MAX_LOG_RECORDS
