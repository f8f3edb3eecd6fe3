"""Send mixed calls over stdio, 16 at a time, while the database is restarted, crashed or replaced. Linux only.

python benchmarks/soak.py [ENGINE ...] [--calls 20000] [--seed 1]

It starts its own servers on loopback. Each round of calls has one disruption or one timeout, and ends with a check for
leaked queries and connections. Every reply must match the expected one. Only a call that overlaps a disruption may
fail, and its error must name the outage. The exit status is 1 on any fault.
"""

import argparse
import asyncio
import itertools
import json
import math
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from soak_databases import DAY_COUNT, ROW_COUNT, open_target
from support import async_wait_until
from support.client import get_command_path

ENGINES = ("sqlite", "postgres", "mysql", "mariadb")
CONCURRENCY = 16
POOL_SIZE = 4
CALLS_PER_ROUND = 500
TIMEOUT = 3
HANG_SECONDS = TIMEOUT + 7
SETTLE_SECONDS = TIMEOUT / 2  # shorter than the database's statement timeout, which would end a leaked query
MAX_RUN_SECONDS = 900
MAX_GROWTH_RATIO = 1.1
SLOW_SQL = "SELECT sum(a.id + b.id + c.id) FROM items a, items b, items c"


class Call(NamedTuple):
    method: str
    params: dict
    reply_pattern: str  # a regular expression for the whole reply
    expects_error: bool = False
    cancel_after: float | None = None


def build_tool_call(name, reply_pattern, expects_error=False, **arguments):
    return Call("tools/call", {"name": name, "arguments": arguments}, reply_pattern, expects_error)


def build_exact_query_call(sql, text, **arguments):
    return build_tool_call("query", re.escape(text), sql=sql, **arguments)


TIMEOUT_CALL = build_tool_call("query", "Timed out.*", True, sql=SLOW_SQL)
EDITION_CALL = build_tool_call("query", r"n\n(\d+)\n\n1 row", sql="SELECT n FROM edition")


def choose_call(rng):
    """Return a random Call. Most expected replies depend on `n`, so that a reply to another call is detected."""
    n = rng.randint(1, ROW_COUNT - 3)
    day = f"2024-01-{n % DAY_COUNT + 1:02}"
    schema_pattern = r".*\nitems( ~?\S+ rows)?: id int pk, twice int\?, label varchar\(20\)\?, day date\?.*"
    weighted_calls = [
        (
            50,
            build_exact_query_call(
                f"SELECT twice, label FROM items WHERE id = {n}", f"twice,label\n{2 * n},品{n}\n\n1 row"
            ),
        ),
        (
            10,
            build_exact_query_call(f"SELECT sum(twice) AS s FROM items WHERE id <= {n}", f"s\n{n * (n + 1)}\n\n1 row"),
        ),
        (6, build_exact_query_call(f"SELECT {n} AS a; SELECT {n + 1} AS b", f"a\n{n}\n\n1 row\n\nb\n{n + 1}\n\n1 row")),
        (
            8,
            build_tool_call(
                "query",
                rf"id\n{n}\n{n + 1}\n\nfirst 2 rows; more exist.*",
                sql=f"SELECT id FROM items WHERE id >= {n} ORDER BY id LIMIT 5000",
                max_rows=2,
            ),
        ),
        (8, EDITION_CALL),
        (3, build_tool_call("query", rf".*no_{n}\b.*", True, sql=f"SELECT no_{n} FROM items")),
        (3, build_tool_call("query", "Refused: .*", True, sql=f"DELETE FROM items WHERE id = {n}")),
        (2, build_tool_call("schema", schema_pattern)),
        (1, Call("resources/read", {"uri": "schema"}, schema_pattern)),
        (1, Call("prompts/get", {"name": "explore"}, schema_pattern)),
        (
            2,
            build_tool_call(
                "trend", rf"day,count\(\*\)\n{day},100\n\n.*", table="items", start=day, end=day, period="day"
            ),
        ),
        (
            1,
            build_tool_call(
                "profile", r".*twice int: 0 NULL, 2800 distinct, 2\.\.5600", table="items", columns=["twice"]
            ),
        ),
        (2, build_tool_call("explain", r".*no costly step.*", sql=f"SELECT * FROM items WHERE id = {n}")),
        # If one of these were committed, the sums above would change.
        (
            1,
            build_tool_call(
                "execute", r".*\b1 row\b.*", sql=f"UPDATE items SET twice = 0 WHERE id = {n}", dry_run=True
            ),
        ),
        (1, TIMEOUT_CALL._replace(cancel_after=rng.uniform(0, 0.08))),
    ]
    weights, calls = zip(*weighted_calls, strict=True)
    (call,) = rng.choices(calls, weights)
    return call._replace(cancel_after=rng.uniform(0, 0.02)) if rng.random() < 0.02 else call


def parse_response(message):
    """Return whether the JSON-RPC response `message` is an error, and its text."""
    if "error" in message:
        return True, message["error"]["message"]
    result = message["result"]
    (block,) = (
        result.get("content")
        or result.get("contents")
        or [prompt_message["content"] for prompt_message in result["messages"]]
    )
    return bool(result.get("isError")), block["text"]


class SoakRun:
    """One soak run of the server `process` against the database `target`."""

    def __init__(self, target, process):
        self.target = target
        self.process = process
        self.counts = Counter()
        self.faults = Counter()
        self.resource_samples = []  # (megabytes, threads, file descriptors) after each round
        self.max_connections = 0
        self.max_call_seconds = 0
        self._ids = itertools.count(1)
        self._pending_replies = {}
        self._disruption_end = 0  # infinite while a disruption is in progress

    async def run(self, calls, rng):
        reader_task = asyncio.create_task(self._read_replies())
        initialize_params = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "soak", "version": "1"},
        }
        await self._send_request("initialize", initialize_params)[1]
        self._send("notifications/initialized", {})
        disruptions = itertools.cycle(self.target.list_disruptions())
        for round_index, sent_count in enumerate(range(0, calls, CALLS_PER_ROUND)):
            batch = [choose_call(rng) for _ in range(min(CALLS_PER_ROUND, calls - sent_count))]
            if round_index % 4 == 3:
                await self._run_round([TIMEOUT_CALL, *batch[1:]], None)
            else:
                await self._run_round(batch, next(disruptions))
            await self._check_for_leaks()
        self.process.stdin.close()
        if status := await asyncio.wait_for(self.process.wait(), HANG_SECONDS):
            self.faults[f"exit status {status}"] += 1
        await reader_task
        await self._wait_or_record_fault(
            lambda: not self.target.count_connections(self.process.pid), "a connection outlived the server"
        )

    async def _run_round(self, batch, disruption):
        remaining_calls = iter(enumerate(batch))
        round_started = asyncio.Event()

        async def run_calls():
            for index, call in remaining_calls:
                if index == len(batch) // 4:
                    round_started.set()
                await self._check_call(call)

        async def disrupt():
            await round_started.wait()
            self._disruption_end = math.inf
            await asyncio.to_thread(disruption)
            self._disruption_end = time.monotonic()
            self.counts[disruption.__name__.replace("_", " ")] += 1

        tasks = [run_calls() for _ in range(CONCURRENCY)]
        if disruption:
            tasks.append(disrupt())
        await asyncio.gather(*tasks)

    async def _check_call(self, call):
        sent_at = time.monotonic()
        oldest_edition = self.target.oldest_edition
        request_id, reply = self._send_request(call.method, call.params)
        await asyncio.wait([reply], timeout=HANG_SECONDS if call.cancel_after is None else call.cancel_after)
        self.max_call_seconds = max(self.max_call_seconds, time.monotonic() - sent_at)
        if not reply.done():
            if call.cancel_after is None:
                self.faults[f"no reply to {call.params}"] += 1
            self._send("notifications/cancelled", {"requestId": request_id})
            self.counts["cancelled"] += 1
            return
        failed, text = parse_response(reply.result())
        is_incomplete = failed or "note: not checked for" in text
        match = re.fullmatch(call.reply_pattern, text, re.DOTALL) if failed == call.expects_error else None
        if (
            match
            and call.reply_pattern == EDITION_CALL.reply_pattern
            and not oldest_edition <= int(match[1]) <= self.target.newest_edition
        ):
            self.faults["rows from a file that had been replaced"] += 1
        elif match:
            self.counts["timed out as meant" if call.reply_pattern == TIMEOUT_CALL.reply_pattern else "right"] += 1
        elif (
            is_incomplete
            and sent_at <= self._disruption_end
            and re.search(self.target.outage_pattern, text, re.IGNORECASE)
        ):
            self.counts["named the outage"] += 1
            await asyncio.sleep(0.2)  # Otherwise every call of the round would fail during the outage.
        else:
            self.faults[re.sub(r"\d+", "N", f"{call.params} gave {text[:300]!r}")] += 1
        if "s3cret" in text:
            self.faults["the password is in a reply"] += 1

    async def _check_for_leaks(self):
        target = self.target
        pid = self.process.pid
        await self._wait_or_record_fault(lambda: not target.find_open_work(), "a query or a transaction was left open")
        await self._wait_or_record_fault(
            lambda: target.count_connections(pid) <= POOL_SIZE, "more connections than the pool holds"
        )
        self.max_connections = max(self.max_connections, target.count_connections(pid))
        status = Path(f"/proc/{pid}/status").read_text()
        kilobytes, threads = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("VmRSS", "Threads"))
        descriptor_count = len(list(Path(f"/proc/{pid}/fd").iterdir()))
        self.resource_samples.append((kilobytes / 1024, threads, descriptor_count))

    async def _wait_or_record_fault(self, condition, fault):
        try:
            await async_wait_until(condition, SETTLE_SECONDS)
        except TimeoutError:
            self.faults[f"{fault}: {self.target.find_open_work()}"] += 1

    def _send_request(self, method, params):
        request_id = next(self._ids)
        self._pending_replies[request_id] = asyncio.get_running_loop().create_future()
        self._send(method, params, id=request_id)
        return request_id, self._pending_replies[request_id]

    def _send(self, method, params, **members):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **members}
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _read_replies(self):
        async for line in self.process.stdout:
            message = json.loads(line)
            if reply := self._pending_replies.pop(message.get("id"), None):
                reply.set_result(message)
            else:
                self.faults[f"a reply that nobody asked for: {line[:200]}"] += 1

    def iter_resource_growth(self):
        """Yield the growth of each resource, and record a fault if it is too high.

        The last quarter of the run is compared with the second, when the caches are already full.
        """
        quarter = max(1, len(self.resource_samples) // 4)
        early_samples = self.resource_samples[quarter : 2 * quarter] or self.resource_samples
        late_samples = self.resource_samples[-quarter:]
        for index, name in enumerate(("MB", "threads", "descriptors")):
            before = statistics.median(sample[index] for sample in early_samples)
            after = statistics.median(sample[index] for sample in late_samples)
            if after > max(before * MAX_GROWTH_RATIO, before + 2 * POOL_SIZE):
                self.faults[f"{name} grew"] += 1
            yield f"{before:.0f} -> {after:.0f} {name}"


async def run_soak(engine, target, calls, seed):
    """Run the soak test on one engine, print its report, and return the number of faults."""
    argv = ["serve", target.db.url, f"--timeout={TIMEOUT}", f"--pool-size={POOL_SIZE}", "--allow-writes"]
    pipe = asyncio.subprocess.PIPE
    started_at = time.monotonic()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        process = await asyncio.create_subprocess_exec(
            get_command_path("dbmcp"), *argv, stdin=pipe, stdout=pipe, stderr=log
        )
        run = SoakRun(target, process)
        try:
            await asyncio.wait_for(run.run(calls, random.Random(seed)), MAX_RUN_SECONDS)
        except TimeoutError:
            run.faults["the run, or the server's exit, did not end in time"] += 1
        finally:
            if process.returncode is None:
                process.kill()
        log.seek(0)
        if re.search(r'Traceback|File "|s3cret|never retrieved', logged := log.read()):
            run.faults[f"on stderr: {logged[:3000]}"] += 1
    elapsed = time.monotonic() - started_at
    print(f"{engine}: {calls} calls in {elapsed:.0f} s, the slowest {run.max_call_seconds:.1f} s")
    print("  " + ", ".join(f"{name}: {count}" for name, count in run.counts.most_common()))
    if run.resource_samples:
        print(f"  {', '.join(run.iter_resource_growth())}; at most {run.max_connections} connections at rest")
    for fault, count in run.faults.most_common(20):
        print(f"  FAULT ×{count}: {fault}")
    print(f"  {run.faults.total()} faults", flush=True)
    return run.faults.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engines", nargs="*", metavar="ENGINE", help=", ".join(ENGINES))
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not set(options.engines) <= set(ENGINES):
        parser.error(f"choose engines from {', '.join(ENGINES)}")
    faults = 0
    for engine in options.engines or ENGINES:
        with open_target(engine) as target:
            faults += asyncio.run(run_soak(engine, target, options.calls, options.seed))
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
