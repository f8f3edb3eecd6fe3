import asyncio

import pytest

from dbmcp.deadline import enforce_timeout, get_remaining_seconds
from dbmcp.engines.common.pool import Pool
from dbmcp.errors import DatabaseUnavailableError


class FirstLoginFails:
    """A connection whose first login fails, either at once or just before the deadline, as the drivers' logins do."""

    def __init__(self, waits_for_deadline):
        self.is_open = False
        self.attempt_count = 0
        self._waits_for_deadline = waits_for_deadline

    async def open(self):
        self.attempt_count += 1
        if self.attempt_count == 1:
            await asyncio.sleep(get_remaining_seconds() * 0.6 if self._waits_for_deadline else 0)
            raise DatabaseUnavailableError("unreachable")
        self.is_open = True

    async def stop_query(self):
        self.close()

    def close(self):
        self.is_open = False


@pytest.mark.parametrize(("waits_for_deadline", "first_timeout"), [(True, 0.5), (False, 30)])
async def test_queued_call_gets_login_failure_unless_shorter_deadline_caused_it(waits_for_deadline, first_timeout):
    connection = FirstLoginFails(waits_for_deadline)
    pool = Pool(lambda: connection, 1)

    async def run_call(timeout):
        async with enforce_timeout(timeout):
            return await pool.run_with_connection(lambda _: asyncio.sleep(0, "done"))

    _, result = await asyncio.gather(run_call(first_timeout), run_call(60), return_exceptions=True)
    assert str(result) == ("done" if waits_for_deadline else "unreachable")
