"""The undocumented parts of asyncpg that driver.py uses. test_tls.py covers connect_with_input_filter."""

import asyncio
import gc
import logging
import struct

import asyncpg
import pytest

from dbmcp.engines.postgres import driver
from support import async_wait_until


def build_data_row(*cells):
    body = b"".join(b"\xff" * 4 if cell is None else struct.pack("!i", len(cell)) + cell for cell in cells)
    return b"D" + struct.pack("!ih", len(body) + 6, len(cells)) + body


async def test_row_decoder_works_without_server():
    decoder = driver.RowDecoder()
    for _ in range(2):
        assert decoder.decode_rows(build_data_row("é".encode(), None) + build_data_row(b"", b"2"), 2) == [
            ("é", None),
            ("", "2"),
        ]
        assert decoder.decode_rows(build_data_row(b"1"), 1) == [("1",)]


async def test_transport_is_accessible_and_cancel_request_stops_query(shared_db):
    connection = await asyncpg.connect(shared_db.url)
    assert isinstance(driver.get_transport(connection), asyncio.Transport)
    sleep_task = asyncio.create_task(connection.execute(f"SELECT pg_sleep(60) AS {shared_db.name}"))
    await async_wait_until(lambda: shared_db.count_running_statements(shared_db.name))
    await driver.send_cancel_request(connection)
    with pytest.raises(asyncpg.QueryCanceledError):
        await sleep_task
    await connection.close()


async def test_login_cancelled_at_any_step_logs_nothing(shared_db, caplog):
    loop = asyncio.get_running_loop()
    handler = loop.get_exception_handler()
    loop.set_exception_handler(None)  # The default handler logs, as in production.
    for step_count in range(1, 12):
        connect_task = asyncio.create_task(asyncpg.connect(shared_db.url, ssl="prefer"))
        for _ in range(step_count):
            await asyncio.sleep(0)
        connect_task.cancel()
        await asyncio.wait([connect_task])
    await asyncio.sleep(0)
    gc.collect()
    loop.set_exception_handler(handler)
    assert caplog.records == []


def test_other_asyncio_errors_are_logged(caplog):
    error = ConnectionError("reset by peer")
    logging.getLogger("asyncio").error("Future exception was never retrieved", exc_info=error)
    assert [record.exc_info[1] for record in caplog.records] == [error]
