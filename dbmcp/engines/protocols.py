"""The interface between the core and an engine. docs/adding-an-engine.md shows how to implement it.

Every engine implements `Engine`. The other protocols are optional, and the core detects them with `isinstance`.

Every coroutine here follows the same rules:

- It raises only subclasses of `DbmcpError`, whose messages hold no credential. Besides those that it documents, it may
  raise `DatabaseUnavailableError` if the database cannot be reached, `CallTimeoutError` if the database stops a query
  at the call's deadline, and `RequestError` if the database rejects a query.
- It is cancelled at the call's deadline, and then stops its work on the database.
- It may be called while other calls are in progress, except for the methods of one `Transaction`.
"""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Protocol, runtime_checkable

lazy from dbmcp.config.settings import Settings
lazy from dbmcp.dialect import Dialect
lazy from dbmcp.dialect.index_capabilities import ProposedIndex
lazy from dbmcp.guard import FunctionTrust, Statement
lazy from dbmcp.model.catalog import Catalog, Table, TableName
lazy from dbmcp.model.changes import IrreversibleChange, RowChanges
lazy from dbmcp.model.combination import LoadedTable, SourceTypes
lazy from dbmcp.model.health import Account, HealthCheckResult
lazy from dbmcp.model.plans import Plan
lazy from dbmcp.model.rows import ResultColumn, RowSink
lazy from dbmcp.model.statistics import ColumnStatistics


class Engine(Protocol):
    """The required part of an engine: read-only access to one database."""

    @property
    def dialect(self) -> Dialect:
        """The engine's SQL dialect. It is available without a connection."""

    async def stream_query(self, statement: Statement, sink: RowSink, limit: int | None) -> list[str]:
        """Execute `statement` read-only, and stream its rows into `sink` until `sink.add_rows` returns False.

        Args:
            statement: Validated SQL. Execute its `build_sql_fragments(limit)` with its `bound_values`. If it
                `needs_redaction`, keep column values out of errors and warnings.
            sink: Receives the result's columns, then its rows.
            limit: The maximum number of rows that `sink` will take, or None for an export of all rows.

        Returns:
            The database's warnings.

        Raises:
            PolicyError: The database stopped a write. It must do so even if the guard did not validate the statement.
            RequestError: The database rejected the statement, or a value is larger than MAX_VALUE_BYTES.
        """

    async def read_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        """Return the current definition of every readable table, including those that a policy hides.

        Args:
            previous_catalog: The previous result, or None. Return this same object if nothing has changed, because
                the core caches derived data by the catalog's identity.

        A table that cannot be read is not an error: report it in `Table.read_error` or `Catalog.notes`.
        """

    async def explain_query(self, statement: Statement, analyze: bool) -> Plan:
        """Return the query plan of `statement`.

        Args:
            statement: A validated query. If it `needs_redaction`, a step may hold a column's value only next to that
                column's name, because the core redacts plans by name.
            analyze: Whether to also execute the query, read-only, and report measured row counts and times.

        Raises:
            RequestError: The database rejected the statement.
        """

    async def get_account(self) -> Account:
        """Return the connected user, the connection's encryption and the user's write access, for `dbmcp check`."""

    async def close(self) -> None:
        """Wait for cancelled queries to stop, and close every connection."""


@runtime_checkable
class SupportsFunctionLookup(Protocol):
    """For a database to which users or extensions can add functions."""

    async def classify_functions(
        self, names: frozenset[str], include_user_defined: bool
    ) -> Mapping[str, FunctionTrust]:
        """Classify the functions that a statement may call, so that the guard can refuse unsafe ones.

        Args:
            names: The function names to look up.
            include_user_defined: If False, the result may omit user-defined functions.

        Returns:
            The trust level of each name that is volatile or user-defined. Other names have no entry.
        """


@runtime_checkable
class SupportsExhaustiveCatalog(Protocol):
    """For an engine whose catalog may omit schemas or reuse old listings, which `hide` and `mask` cannot accept."""

    async def read_exhaustive_catalog(self, previous_catalog: Catalog | None) -> Catalog:
        """Return a current catalog of all schemas, ignoring the `schemas` setting.

        Args:
            previous_catalog: This method's previous result, or None. Return this same object if nothing has changed.
        """


@runtime_checkable
class SupportsTableVersions(Protocol):
    """For an engine that cannot tell cheaply whether its whole catalog has changed."""

    async def read_table_version(self, name: TableName) -> Hashable:
        """Return a value that changes with the definition of the base table `name`, or None if it is unreadable."""


@runtime_checkable
class SupportsStatistics(Protocol):
    """For a database whose planner keeps column statistics."""

    async def read_column_statistics(
        self, tables: Sequence[Table]
    ) -> Mapping[TableName, Mapping[str, ColumnStatistics]]:
        """Return the planner's statistics for `tables`, by table name and column name, without reading their rows.

        A table or column without statistics may have no entry.
        """


@runtime_checkable
class SupportsStatementStatistics(Protocol):
    """For a database that records the statements that its clients run."""

    async def read_frequent_joins(self) -> Sequence[str]:
        """Return the most frequent queries of this database that may join tables, as valid SQL without literals.

        The result is empty, or RequestError is raised, if the statistics are disabled or the account cannot read them.
        """


@runtime_checkable
class SupportsHypotheticalIndexes(Protocol):
    """For an engine that can plan a query with indexes that do not exist."""

    async def explain_with_indexes(self, statement: Statement, indexes: Sequence[ProposedIndex]) -> Plan | None:
        """Return the plan that `statement` would have if `indexes` existed, without changing the database.

        Returns None if this server cannot plan with hypothetical indexes, for example for lack of an extension.
        """


@runtime_checkable
class SupportsHealthChecks(Protocol):
    """For an engine that offers the `health` tool."""

    async def check_health(self, catalog: Catalog) -> list[HealthCheckResult]:
        """Run the health checks, and return one result for each.

        Args:
            catalog: The visible tables. Findings must not name any other table.

        A check that fails or times out is not an error: its result gives the reason why it was skipped.
        """


@runtime_checkable
class SupportsPreload(Protocol):
    """For an engine that must load its data before the first answer."""

    def start_preload(self) -> None:
        """Start loading in the background, and return at once. A failure is left for the first call to report."""


@runtime_checkable
class SupportsArrowStreams(Protocol):
    """For an engine that can hand `combine` a result in Arrow's format, which skips the conversion to text."""

    async def consume_arrow_stream[T](self, statement: Statement, consume: Callable[[object], T]) -> T:
        """Execute `statement` as `stream_query` does, and return the result of `consume`, called on a worker thread.

        Args:
            statement: Validated SQL.
            consume: Takes the result as the PyCapsule of an Arrow C stream.
        """


@runtime_checkable
class SupportsWrites(Protocol):
    """For an engine that offers the `execute` tool."""

    async def run_in_transaction[T](self, work: Callable[[Transaction], Awaitable[T]], needs_redaction: bool) -> T:
        """Call `work` with a new transaction, and return its result.

        Args:
            work: Called once, and never retried. The transaction is rolled back unless `work` commits it.
            needs_redaction: Whether to keep column values out of errors and warnings.

        Raises:
            DbmcpError: Whatever `work` raises, after the rollback.
        """


class Transaction(Protocol):
    """One write transaction. The core calls these methods in the order of their definition, except `read_rows`.

    Any of them raises UnsafeChangeError for an effect that it cannot count or bound.
    """

    async def inspect_statement(self, statement: Statement, dry_run: bool) -> IrreversibleChange | None:
        """Inspect `statement` without changing anything. Called for every statement before the first is executed.

        Args:
            statement: A validated write or schema change.
            dry_run: Whether the transaction will be rolled back.

        Returns:
            Why a rollback would not undo the statement, or None if it would.
        """

    async def execute_statement(self, statement: Statement, sink: RowSink) -> RowChanges:
        """Execute the inspected `statement`, and stream the rows of its RETURNING clause into `sink`.

        Returns:
            The numbers of rows changed directly and indirectly. The rows that a schema change itself creates,
            rewrites or drops are not counted.

        Raises:
            RequestError: The database rejected the statement.
        """

    async def read_rows(self, statement: Statement, sink: RowSink, timeout_seconds: float) -> None:
        """Stream the rows of a query into `sink`, as this transaction sees them. Called before or after any statement.

        Args:
            statement: A validated query with its own LIMIT. It is not inspected, and nothing is counted.
            timeout_seconds: When the database must stop the query, including any wait for a lock.

        Raises:
            RequestError: The query failed or timed out. The transaction stays usable, with its changes intact.
            ConnectionLostError: The failure ended the transaction. The core repeats the dry run without a preview.
        """

    async def run_deferred_constraints(self, dry_run: bool) -> int:
        """Run the constraints and triggers that are deferred until the commit.

        Args:
            dry_run: Whether the transaction will be rolled back, so that no commit will check the constraints.

        Returns:
            The number of rows that the triggers changed.

        Raises:
            RequestError: A deferred constraint is violated.
        """

    async def commit(self) -> None:
        """Commit the transaction.

        Raises:
            RequestError: The database rejected the commit.
            DatabaseUnavailableError: The connection broke, so it is unknown whether the transaction was committed.
        """


class ScratchDatabase(Protocol):
    """A private, temporary database into which `combine` copies its inputs. `create_scratch_database` returns one."""

    @property
    def dialect(self) -> Dialect:
        """The dialect of the engine that `open_engine` returns."""

    def create_table(self, name: str) -> ScratchTable:
        """Return the loader of a new table."""

    async def enforce_size_limit(self) -> None:
        """Wait until the tables exceed the size limit, and then raise RequestError. Cancel it once they are loaded."""

    async def open_engine(self, settings: Settings) -> Engine:
        """End loading, and return a read-only engine on the tables."""

    async def aclose(self) -> None:
        """Stop any loading, close the engine and delete the data."""


class ScratchTable(Protocol):
    """Loads one table, either from `row_sink` or from an Arrow stream."""

    @property
    def row_sink(self) -> RowSink:
        """Buffers the rows for `load_rows`."""

    @property
    def columns(self) -> Sequence[ResultColumn]:
        """The columns that `row_sink` has received."""

    async def load_rows(self, source_types: SourceTypes) -> LoadedTable:
        """Create the table from the buffered rows. A column that no type can hold exactly stays text, with a note."""

    def load_arrow_stream(self, stream: object) -> LoadedTable:
        """Create the table from the PyCapsule of an Arrow C stream. It blocks."""
