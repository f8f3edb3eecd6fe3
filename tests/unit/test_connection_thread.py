"""The thread that the SQLite, MySQL and Trino connections share."""

import asyncio
import subprocess
import sys
import threading

import pytest

from dbmcp.engines.common.connection_thread import ConnectionThread
from dbmcp.errors import ConnectionLostError

EXIT_SCRIPT = """
import asyncio, time
from dbmcp.engines.common.connection_thread import ConnectionThread

async def main():
    thread = ConnectionThread("test", on_stop=lambda: print("stopped"), join_at_exit={join_at_exit})
    task = asyncio.create_task(thread.run_job(lambda: time.sleep({job_seconds}), skip_if_cancelled=False))
    await asyncio.sleep(0)

asyncio.run(main())
"""


async def test_callbacks_run_after_each_job_and_after_stop():
    events = []
    thread = ConnectionThread("test", after_job=lambda: events.append("job"), on_stop=lambda: events.append("stop"))
    assert await thread.run_job(lambda: 1) == 1
    with pytest.raises(ZeroDivisionError):
        await thread.run_job(lambda: 1 / 0)
    thread.stop_and_join()
    assert events == ["job", "job", "stop"]
    with pytest.raises(ConnectionLostError):
        await thread.run_job(lambda: 1)


@pytest.mark.parametrize(("skip_if_cancelled", "expected_calls"), [(True, []), (False, ["called"])])
async def test_queued_job_of_cancelled_caller_is_skipped_on_request(skip_if_cancelled, expected_calls):
    calls, release = [], threading.Event()
    thread = ConnectionThread("test")
    running = asyncio.create_task(thread.run_job(lambda: release.wait(10)))
    queued = asyncio.create_task(thread.run_job(lambda: calls.append("called"), skip_if_cancelled=skip_if_cancelled))
    await asyncio.sleep(0)
    queued.cancel()
    release.set()
    await thread.wait_until_idle()
    thread.stop()
    assert await running
    assert calls == expected_calls


@pytest.mark.parametrize(("join_at_exit", "job_seconds", "expected_output"), [(True, 0.3, "stopped"), (False, 60, "")])
def test_exit_waits_for_running_job_only_with_join_at_exit(join_at_exit, job_seconds, expected_output):
    script = EXIT_SCRIPT.format(join_at_exit=join_at_exit, job_seconds=job_seconds)
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=30, check=True)
    assert (process.stdout.strip(), process.stderr) == (expected_output, "")
