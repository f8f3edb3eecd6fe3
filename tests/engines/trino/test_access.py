"""`ssh` and `password_command`, on a real coordinator and a real sshd."""

import asyncio
import time

import jwt
import pytest

from support import async_wait_until
from support.client import serve
from support.local_sshd import LocalSshd

pytestmark = pytest.mark.trino


def build_https_url(trino, user="", host="127.0.0.1"):
    return f"trino://{user}{host}:{trino.tls_port}/tpch/tiny?SSLTrustStorePath={trino.authority.certificate}"


async def test_pages_and_cancellation_use_tunnel_that_reconnects(trino, trino_db, tmp_path):
    series = ", ".join(trino_db.build_series_sql(3000, alias) for alias in "abc")
    slow_sql = f"SELECT max(a.n + b.n + c.n) AS slow_count FROM {series}"
    with LocalSshd() as sshd:
        async with serve(trino_db, **sshd.write_client_config(tmp_path)) as agent:
            call = asyncio.create_task(agent.query(slow_sql))
            await async_wait_until(lambda: trino_db.count_running_statements("slow_count"))
            assert not call.done()
            call.cancel()
            await async_wait_until(lambda: not trino_db.count_running_statements("slow_count"), timeout=10)
            sshd.stop()
            assert "ssh to bastion failed" in await agent.call_for_error("query", sql="SELECT 1")
            sshd.start()
            assert await agent.query_value("SELECT 5") == "5"
        assert sshd.count_logins() == 2


async def test_tls_through_tunnel_verifies_own_name(trino, tmp_path):
    credentials = f"analyst:{trino.password}@"
    with LocalSshd() as sshd:
        settings = sshd.write_client_config(tmp_path)
        async with serve(build_https_url(trino, credentials), **settings) as agent:
            assert await agent.query_value("SELECT current_user") == "analyst"
        # The same address, in a spelling that the certificate does not list.
        async with serve(build_https_url(trino, credentials, "127.1"), **settings) as agent:
            assert "was not accepted" in await agent.call_for_error("query", sql="SELECT 1")
        assert sshd.count_logins() == 2


@pytest.mark.parametrize("user", ["analyst@", ""], ids=["password", "token"])
async def test_command_prints_password_or_token_and_runs_again_after_rejection(trino, tmp_path, user):
    path = tmp_path / "secret"
    path.write_text("MARKER")
    async with serve(build_https_url(trino, user), password_command=["cat", str(path)]) as agent:
        message = await agent.call_for_error("query", sql="SELECT 1")
        assert "rejected the" in message and "password_command" in message and "MARKER" not in message
        token = jwt.encode({"sub": "analyst", "exp": time.time() + 600}, trino.jwt_secret)
        path.write_text(trino.password if user else token)
        assert await agent.query_value("SELECT current_user") == "analyst"
