"""The scratch database's files and lifetime. One instance writes them, and the usual locked engine then reads them."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from dbmcp.config.settings import Settings
from dbmcp.engines.duckdb.dialect import DIALECT
from dbmcp.engines.duckdb.engine import DuckDBEngine
from dbmcp.engines.duckdb.limits import connect_with_limits
from dbmcp.engines.duckdb.private_directory import create_private_directory
from dbmcp.engines.duckdb.scratch.table import ScratchTable
from dbmcp.errors import RequestError
from dbmcp.model.combination import TRINO_ADVICE
from dbmcp.worker import run_in_worker

MAX_SCRATCH_BYTES = 5_000_000_000
SIZE_CHECK_INTERVAL_SECONDS = 0.2
INTERRUPT_INTERVAL_SECONDS = 0.01


class ScratchDatabase:
    """Implements the ScratchDatabase protocol."""

    dialect = DIALECT

    def __init__(self) -> None:
        self._directory = create_private_directory("combine")
        self._path = self._directory.path / "dbmcp_inputs.duckdb"
        self._tables: list[ScratchTable] = []
        self._engine: DuckDBEngine | None = None
        self._loader: duckdb.DuckDBPyConnection | None = None
        self._loader_lock = threading.Lock()  # one table loads at a time, so that each has all of the memory limit
        self._is_closed = False

    def create_table(self, name: str) -> ScratchTable:
        self._tables.append(ScratchTable(name, self._path.with_name(f"{len(self._tables)}.jsonl"), self._use_loader))
        return self._tables[-1]

    async def enforce_size_limit(self) -> None:
        while True:
            await asyncio.sleep(SIZE_CHECK_INTERVAL_SECONDS)
            with suppress(OSError):  # a file was deleted meanwhile
                if sum(path.stat().st_size for path in self._path.parent.iterdir()) > MAX_SCRATCH_BYTES:
                    limit = f"{MAX_SCRATCH_BYTES / 10**9:g} GB"
                    raise RequestError(f"The inputs need more than {limit} of temporary disk space. {TRINO_ADVICE}")

    async def open_engine(self, settings: Settings) -> DuckDBEngine:
        await run_in_worker(self._finish_loading)
        self._engine = DuckDBEngine(self._path, settings)
        return self._engine

    async def aclose(self) -> None:
        self._is_closed = True
        await asyncio.shield(self._release_resources())

    async def _release_resources(self) -> None:
        try:
            for table in self._tables:
                table.row_sink.close()
            await run_in_worker(self._close_loader)
            if self._engine:
                await self._engine.close()
        finally:
            self._directory.remove()

    @contextmanager
    def _use_loader(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._loader_lock:
            if self._is_closed:
                raise RequestError("The call was cancelled.")
            try:
                if self._loader is None:
                    self._loader = connect_with_limits(self._path.with_name("spill"), str(self._path))
                    self._loader.execute("SET force_compression = 'uncompressed'")  # the data is read once or twice
                yield self._loader
            # Their messages name private files. A commit that runs out of memory raises TransactionException.
            except duckdb.OutOfMemoryException, duckdb.TransactionException, duckdb.IOException:
                raise RequestError(f"The rows do not fit in memory or temporary disk space. {TRINO_ADVICE}") from None

    def _finish_loading(self) -> None:
        with self._use_loader() as loader:  # It creates the file if there is no input.
            loader.close()
            self._loader = None

    def _close_loader(self) -> None:
        """Interrupt any load, and close the loader, which otherwise keeps its threads, memory and disk space."""
        # DuckDB forgets an interrupt that arrives between two statements, so it is repeated.
        while not self._loader_lock.acquire(timeout=INTERRUPT_INTERVAL_SECONDS):
            if loader := self._loader:
                with suppress(duckdb.Error):  # another thread has closed it meanwhile
                    loader.interrupt()
        try:
            if self._loader:
                self._loader.close()
                self._loader = None
        finally:
            self._loader_lock.release()
