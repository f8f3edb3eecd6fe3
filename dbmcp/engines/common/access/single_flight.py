"""A lock under which concurrent callers share one failure."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from dbmcp.errors import DbmcpError


class SingleFlightLock:
    """Callers that were waiting while the holder failed get its error, instead of each repeating a slow attempt."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_error: DbmcpError | None = None
        self._failed_at = 0.0

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Run the block under the lock, or raise the DbmcpError that another block raised during the wait."""
        requested_at = time.monotonic()
        with self._lock:
            if self._last_error and self._failed_at > requested_at:
                raise copy(self._last_error)
            try:
                yield
            except DbmcpError as error:
                self._last_error = copy(error)  # without the traceback, whose frames may hold a secret
                self._failed_at = time.monotonic()
                raise
