"""Runs health checks so that one that fails or times out is reported as skipped, and the others still run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.errors import CallTimeoutError, DbmcpError
from dbmcp.model.health import HealthCheckResult

MAX_PROBE_SECONDS = 8  # limits the load that a health check puts on the database
_MAX_REASON_LENGTH = 200


class Probe(NamedTuple):
    """One database operation that produces the results for one or more `topics`."""

    topics: Sequence[str]
    run: Callable[[], Awaitable[list[HealthCheckResult]]]


async def run_probes(probes: Sequence[Probe]) -> list[HealthCheckResult]:
    """Return the results of `probes`, with a skipped result for each topic of a probe that fails.

    Probes run one at a time, because an overloaded server has no spare connections. List the slowest last.
    """
    results = []
    for probe in probes:
        timeout_seconds = min(MAX_PROBE_SECONDS, get_remaining_seconds() / 2)
        try:
            async with enforce_timeout(timeout_seconds):
                results += await probe.run()
        except DbmcpError as error:
            if isinstance(error, CallTimeoutError):
                skip_reason = f"not done in {timeout_seconds:.2g} s"
            else:
                skip_reason = format_skip_reason(error)
            results += [HealthCheckResult(topic, skip_reason=skip_reason) for topic in probe.topics]
    return results


def format_skip_reason(error: Exception) -> str:
    """Return the first line of the message of `error`, truncated to _MAX_REASON_LENGTH."""
    return str(error).partition("\n")[0][:_MAX_REASON_LENGTH]
