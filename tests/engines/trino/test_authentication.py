"""Authentication with passwords and tokens over HTTPS, on a real coordinator."""

import subprocess
import time

import jwt
import pytest

from support.client import get_command_path, serve

pytestmark = pytest.mark.trino


def build_https_url(trino, credentials="", parameters="", is_trusted=True):
    trust_store_parameter = f"SSLTrustStorePath={trino.authority.certificate}&" if is_trusted else ""
    return f"trino://{credentials}127.0.0.1:{trino.tls_port}/tpch/tiny?{trust_store_parameter}{parameters}"


def create_token(trino, lifetime_seconds=600):
    return jwt.encode({"sub": "analyst", "exp": time.time() + lifetime_seconds}, trino.jwt_secret)


async def test_password_or_token_authenticates(trino):
    for url in (
        build_https_url(trino, f"analyst:{trino.password}@"),
        build_https_url(trino, f"analyst:{trino.password}@", "SSLVerification=NONE", is_trusted=False),
        "jdbc:" + build_https_url(trino, parameters=f"accessToken={create_token(trino)}"),
    ):
        async with serve(url) as agent:
            assert (
                await agent.query_value("SELECT current_user, name FROM region WHERE regionkey = 2") == "analyst,ASIA"
            )


async def test_authentication_error_names_cause_and_omits_credentials(trino):
    expired_token = create_token(trino, -600)
    for url, expected_message in {
        build_https_url(trino, "analyst:hunter2@"): "rejected the password of analyst",
        build_https_url(trino, parameters=f"accessToken={expired_token}"): "may have expired",
        build_https_url(trino, "analyst@"): "It requires authentication",
        build_https_url(trino, "analyst:hunter2@", is_trusted=False): "SSLTrustStorePath",
        f"trino://analyst:hunter2@127.0.0.1:{trino.port}": "does not support TLS",
        f"trino://analyst@127.0.0.1:{trino.tls_port}": "SSL=true",
        trino.build_url("analyst", "?sessionProperties=nonsense:1"): "nonsense",
    }.items():
        async with serve(url) as agent:
            text = await agent.call_for_error("query", sql="SELECT 1")
        assert expected_message in text and "hunter2" not in text and expired_token not in text


async def test_url_parameters_are_sent_to_cluster(trino, list_sent_queries):
    url = trino.build_url("analyst", "?clientTags=bi&timezone=Asia/Tokyo&sessionProperties=query_priority:2")
    async with serve(url) as agent:
        assert await agent.query_value("SELECT current_timezone(), current_catalog") == "Asia/Tokyo,NULL"
    session = list_sent_queries()[-1]["session"]
    assert session["clientTags"] == ["bi"]
    assert session["systemProperties"]["query_priority"] == "2"
    assert session["systemProperties"]["query_max_run_time"] in [f"{seconds}s" for seconds in range(1, 27)]


async def test_user_without_session_property_privilege_can_read(trino):
    async with serve(trino.build_url("reader")) as agent:
        assert await agent.query_value("SELECT count(*) FROM tpch.tiny.region") == "5"


def test_check_command_reports_connection_and_omits_password(trino):
    url = build_https_url(trino, f"analyst:{trino.password}@")
    process = subprocess.run([get_command_path("dbmcp"), "check", url], capture_output=True, text=True, check=True)
    for line in ("version: Trino 4", "TLS: HTTPS, certificate and name verified", "user: analyst", '"read-only"'):
        assert line in process.stdout
    assert trino.password not in process.stdout + process.stderr
