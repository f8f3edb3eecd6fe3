"""Measure one HTTP server under concurrent loopback clients. Each keeps one connection, and checks every reply.

python benchmarks/http_clients.py [--engine postgres] [--clients 200] [--calls 20]
"""

import argparse
import asyncio
import itertools
import os
import re
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import open_temporary_database
from support.http_server import (
    LEGACY_PROTOCOL_VERSION,
    MODERN_PROTOCOL_VERSION,
    HttpServer,
    build_tool_request,
    parse_reply_text,
)

ROW_COUNT = 900


async def read_body(reader):
    """Return the body of the next response. An HTTP library would cost the client more time than the server takes."""
    head = await reader.readuntil(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200"), head
    if length := re.search(rb"content-length: (\d+)", head):
        return await reader.readexactly(int(length[1]))
    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body


async def run_client(port, version, call_indexes, extra_headers):
    """Make one call for each of `call_indexes` on one connection, and return the duration of each in seconds."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    durations = []
    for call_index in call_indexes:
        key = call_index % ROW_COUNT + 1
        headers, body = build_tool_request("query", {"sql": f"SELECT twice FROM t WHERE id = {key}"}, version)
        headers |= {"Host": "127.0.0.1", "Content-Length": len(body), **extra_headers}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        started = time.perf_counter()
        writer.write(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body)
        reply = await read_body(reader)
        durations.append(time.perf_counter() - started)
        assert parse_reply_text(reply.decode()) == f"twice\n{2 * key}\n\n1 row", reply
    writer.close()
    return durations


def read_cpu_seconds(server):
    """Return the server's CPU time, which unlike wall time hardly depends on the machine's load. Linux only."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


class LoadResult(NamedTuple):
    calls_per_second: float
    median_ms: float
    p99_ms: float
    cpu_ms_per_call: float


async def measure_load(server, version, client_headers, calls_per_client):
    """Run one client for each item of `client_headers`, all concurrently, and return a LoadResult."""
    call_count = len(client_headers) * calls_per_client
    clients = [
        run_client(server.port, version, range(index * calls_per_client, (index + 1) * calls_per_client), headers)
        for index, headers in enumerate(client_headers)
    ]
    initial_cpu_seconds = read_cpu_seconds(server)
    started = time.perf_counter()
    async with asyncio.timeout(120):
        durations = await asyncio.gather(*clients)
    rate = call_count / (time.perf_counter() - started)
    cpu_ms = 1000 * (read_cpu_seconds(server) - initial_cpu_seconds) / call_count
    percentiles = statistics.quantiles([1000 * seconds for seconds in itertools.chain(*durations)], n=100)
    return LoadResult(rate, percentiles[49], percentiles[98], cpu_ms)


def create_table(db):
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY, twice INT)",
        f"INSERT INTO t SELECT n, 2 * n FROM {db.build_series_sql(ROW_COUNT)}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", default="postgres")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--calls", type=int, default=20, help="for each client")
    options = parser.parse_args()
    with open_temporary_database(options.engine) as db:
        create_table(db)
        with HttpServer(db.url) as server:
            asyncio.run(measure_load(server, MODERN_PROTOCOL_VERSION, [{}] * 8, 10))  # opens the pool
            print("| protocol | clients | calls | calls/s | median ms | p99 ms | server CPU ms/call |")
            print("|---" * 7 + "|")
            for version in (MODERN_PROTOCOL_VERSION, LEGACY_PROTOCOL_VERSION):
                for client_count, calls_per_client in ((1, 500), (options.clients, options.calls)):
                    result = asyncio.run(measure_load(server, version, [{}] * client_count, calls_per_client))
                    print(
                        f"| {version} | {client_count} | {client_count * calls_per_client} "
                        f"| {result.calls_per_second:.0f} | {result.median_ms:.1f} | {result.p99_ms:.1f} "
                        f"| {result.cpu_ms_per_call:.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
