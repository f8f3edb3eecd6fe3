"""Time every tool, resource, prompt and completion: at ten times the usual size, by transport, and with latency.

Run: python benchmarks/scale.py [ENGINE ...] [--parts PART ...] [--only WORDS]

Times are in milliseconds. "First" is the first such call to a server that has only connected; "again" is the median of
the next few, and is omitted where a call takes seconds. No SQL text is sent twice.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx2

import scale_work
from support import open_temporary_database
from support.client import get_command_path
from support.http_server import LEGACY_PROTOCOL_VERSION, HttpServer
from support.jsonrpc_client import JsonRpcClient
from support.latency_proxy import LatencyProxy

MAX_REPEATS = 7
MAX_REPEAT_SECONDS = 1.5
DELAY_SECONDS = 0.02
CONNECT_REQUEST = scale_work.build_tool_call("connect", "query", sql="SELECT {n}")


class GrowthPart(NamedTuple):
    """Requests that are timed at scale 1 and at scale 10."""

    build_requests: Callable
    title: str
    dataset: str  # a key of scale_work.DATASET_LOADERS
    scales_dataset: bool  # False if only the requests grow


GROWTH_PARTS = {
    "tables": GrowthPart(scale_work.build_table_requests, "1,000 and 10,000 tables", "tables", True),
    "columns": GrowthPart(scale_work.build_column_requests, "100 and 1,000 columns", "columns", True),
    "rows": GrowthPart(scale_work.build_row_requests, "1M and 10M rows", "rows", True),
    "statements": GrowthPart(scale_work.build_statement_requests, "statements of 20 KB and 200 KB", "rows", False),
    "exports": GrowthPart(scale_work.build_export_requests, "exports of 100,000 and 1M rows", "rows", False),
}

unique_numbers = itertools.count(1)


class UnexpectedReplyError(Exception):
    """A request timed out or failed unexpectedly. The message is printed in the table in place of a time."""


def measure_milliseconds(send, request):
    """Send `request` once and return its duration, or raise UnexpectedReplyError."""
    params = json.loads(json.dumps(request.params).replace("{n}", str(next(unique_numbers))))
    started = time.perf_counter()
    reply = send(request.method, params)
    elapsed_ms = (time.perf_counter() - started) * 1000
    result = reply.get("result", {"isError": True})
    text = json.dumps(reply.get("error") or result.get("content") or result)
    if "Timed out" in text:
        raise UnexpectedReplyError("timed out")
    expects_error = any(word in request.label for word in ("misspelt", "error"))
    if result.get("isError") and not expects_error:
        raise UnexpectedReplyError(text[:200])
    return elapsed_ms


def measure_cold_and_warm(send, request):
    """Return the milliseconds of the first call, and the median of the next few (None if the first was too slow)."""
    cold_ms = measure_milliseconds(send, request)
    warm_durations = []
    while len(warm_durations) < MAX_REPEATS and (sum(warm_durations) or cold_ms) < MAX_REPEAT_SECONDS * 1000:
        warm_durations.append(measure_milliseconds(send, request))
    return cold_ms, statistics.median(warm_durations) if warm_durations else None


def measure_warm(send, request):
    """Return the median milliseconds of repeated calls, or those of the first call if it is too slow to repeat."""
    cold_ms, warm_ms = measure_cold_and_warm(send, request)
    return warm_ms or cold_ms


@contextmanager
def enable_all_tools():
    """Yield the flags that enable `execute` and `export`. The last is the temporary export directory."""
    with tempfile.TemporaryDirectory() as directory:
        yield ["--allow-writes", "--export-dir", directory]


@contextmanager
def open_stdio_sender(url, flags=()):
    """Start a stdio server, and yield a function `send(method, params)` that returns the JSON-RPC response."""
    with (
        enable_all_tools() as tool_flags,
        JsonRpcClient([get_command_path("dbmcp"), "serve", url, *tool_flags, *flags]) as client,
    ):

        def send(method, params):
            request_id = client.send(method, params)
            return next(message for message in iter(client.receive, None) if message.get("id") == request_id)

        yield send


@contextmanager
def open_http_sender(url):
    """Like open_stdio_sender, over HTTP."""
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": LEGACY_PROTOCOL_VERSION}
    with (
        enable_all_tools() as tool_flags,
        HttpServer(url, *tool_flags) as server,
        httpx2.Client(headers=headers, trust_env=False, timeout=60) as client,
    ):

        def send(method, params):
            body = client.post(server.url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).text
            return json.loads(body if body.startswith("{") else body.rpartition("\ndata: ")[2])

        yield send


@contextmanager
def open_cli_sender(url):
    """Like open_stdio_sender, but each tool call runs `dbmcp call`."""

    def send(method, params):
        arguments = (
            f"{name}={','.join(value) if isinstance(value, list) else value}"
            for name, value in params["arguments"].items()
        )
        argv = [get_command_path("dbmcp"), "call", *tool_flags, url, params["name"], *arguments]
        # A chart goes to a temporary file, which should not outlive the run.
        process = subprocess.run(argv, capture_output=True, text=True, env={**os.environ, "TMPDIR": tool_flags[-1]})
        return {"result": {"content": process.stdout or process.stderr, "isError": bool(process.returncode)}}

    with enable_all_tools() as tool_flags:
        yield send


def measure_on_new_server(url, request):
    """Return the cold and warm milliseconds of `request`, or an error message and None."""
    with open_stdio_sender(url, request.flags) as send:
        if "--hide" not in request.flags:  # With --hide, any query reads the catalog, which is the cost to measure.
            measure_milliseconds(send, CONNECT_REQUEST)
        try:
            return measure_cold_and_warm(send, request)
        except UnexpectedReplyError as error:
            return str(error), None


def iter_growth_rows(part, get_database, filter_requests):
    """Yield the header and the rows of a table that compares scale 1 with scale 10."""
    urls = [get_database(part.dataset, scale if part.scales_dataset else 1).url for scale in (1, 10)]
    yield part.title, ("first", "× 10", "ratio", "again", "× 10", "ratio")
    for pair in zip(filter_requests(part.build_requests(1)), filter_requests(part.build_requests(10)), strict=True):
        cold, warm = zip(*map(measure_on_new_server, urls, pair, strict=True), strict=True)
        yield pair[0].label, (*cold, compute_ratio(*cold), *warm, compute_ratio(*warm))


def iter_transport_rows(get_database, filter_requests):
    """Yield the header and the rows of a table that compares stdio, HTTP and `dbmcp call`."""
    url = get_database("rows", 1).url
    yield "by transport, again", ("stdio", "HTTP", "`dbmcp call`")
    with open_stdio_sender(url) as send_stdio, open_http_sender(url) as send_http, open_cli_sender(url) as send_cli:
        for request in filter_requests(scale_work.build_light_requests()):
            stdio_ms = measure_warm(send_stdio, request)
            http_ms = measure_warm(send_http, request)
            cli_ms = measure_warm(send_cli, request) if request.method == "tools/call" else None
            yield request.label, (stdio_ms, http_ms, cli_ms)


def iter_latency_rows(get_database, filter_requests):
    """Yield the header and the rows of a table that compares a local database with one behind a latency proxy."""
    db = get_database("rows", 1)
    if db.engine == "sqlite":
        return
    yield "20 ms away, again", ("near", "away", "round trips", "away with `hide`", "round trips")
    with (
        LatencyProxy(db.url, DELAY_SECONDS) as proxy,
        open_stdio_sender(db.url) as send_local,
        open_stdio_sender(proxy.url) as send_remote,
        open_stdio_sender(proxy.url, ["--hide", "users.email"]) as send_remote_with_hide,
    ):
        for request in filter_requests(scale_work.build_light_requests()):
            local_ms = measure_warm(send_local, request)
            remote = measure_round_trips(send_remote, request, proxy)
            remote_with_hide = measure_round_trips(send_remote_with_hide, request, proxy)
            yield request.label, (local_ms, *remote, *remote_with_hide)


def measure_round_trips(send, request, proxy):
    """Return the milliseconds and round trips of the faster of two warm calls.

    The count includes concurrent round trips, and those that reset a session after the reply is sent.
    """
    runs = []
    for _ in range(3):
        initial_round_trips = proxy.round_trips
        elapsed_ms = measure_milliseconds(send, request)
        time.sleep(5 * DELAY_SECONDS)
        runs.append((elapsed_ms, proxy.round_trips - initial_round_trips))
    return min(runs[1:])


def compute_ratio(base_ms, scaled_ms):
    """Return `scaled_ms / base_ms`, or None if either is missing or an error message."""
    return scaled_ms / base_ms if isinstance(base_ms, float) and isinstance(scaled_ms, float) else None


def format_cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"
    return "" if value is None else str(value)


def print_table(engine, rows):
    """Print `rows`, of which the first is the title and the column names, as a Markdown table."""
    for index, (label, values) in enumerate(rows):
        if index == 0:
            print(f"\n### {engine}: {label} (load average {os.getloadavg()[0]:.1f})\n")
            print(f"| work | {' | '.join(values)} |\n|---|{'--:|' * len(values)}")
        else:
            print(f"| {label} | {' | '.join(map(format_cell, values))} |", flush=True)


@contextmanager
def open_database_cache(engine):
    """Yield a function `get_database(dataset, scale)` that loads each database on first use."""
    databases = {}
    with ExitStack() as stack:

        def get_database(dataset, scale):
            if (dataset, scale) not in databases:
                databases[dataset, scale] = stack.enter_context(open_temporary_database(engine))
                scale_work.DATASET_LOADERS[dataset](databases[dataset, scale], scale)
            return databases[dataset, scale]

        yield get_database


PARTS = {name: partial(iter_growth_rows, part) for name, part in GROWTH_PARTS.items()}
PARTS |= {"distance": iter_latency_rows, "transports": iter_transport_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engines", nargs="*", default=["sqlite", "postgres", "mysql"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="transports: first engine only")
    parser.add_argument("--only", default="", metavar="WORDS", help="only the lines whose label has these words")
    options = parser.parse_args()

    def filter_requests(requests):
        return [request for request in requests if options.only in request.label]

    for engine in options.engines:
        with open_database_cache(engine) as get_database:
            for part in options.parts:
                if part != "transports" or engine == options.engines[0]:
                    print_table(engine, PARTS[part](get_database, filter_requests))


if __name__ == "__main__":
    main()
