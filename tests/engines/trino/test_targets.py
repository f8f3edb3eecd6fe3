"""URL parsing, response parsing and other behavior that needs no cluster."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.config.settings import Settings
from dbmcp.engines.registry import create_engine
from dbmcp.engines.trino.connection_config import parse_connection_config
from dbmcp.engines.trino.protocol import ResponseParser
from dbmcp.errors import ConfigurationError
from support import find_free_port
from support.client import serve


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("trino://ann@h", {"base_url": "http://h:8080", "user": "ann", "catalog": "", "schema": ""}),
        ("trino://ann@corp.org@h:81/Hive/", {"base_url": "http://h:81", "user": "ann@corp.org", "catalog": "hive"}),
        ("trino://ann:p@/?s@h/hive/web", {"base_url": "https://h:443", "password": "p@/?s", "schema": "web"}),
        ("trino://ann@h:8443/a/b?password=p@ss", {"base_url": "https://h:8443", "password": "p@ss"}),
        ("trino://ann@[::1]:443", {"base_url": "https://[::1]:443"}),
        (
            "jdbc:trino://h:8443/hive?user=ann&SSL=true&SSLVerification=NONE",
            {"uses_https": True, "tls_verification": False},
        ),
        ("jdbc:trino://h?accessToken=abc&applicationNamePrefix=x", {"uses_https": True, "token": "abc", "user": ""}),
        (
            "jdbc:trino://h?sessionProperties=a:1;hive.b:x&clientTags=p,q",
            {"session_properties": {"a": "1", "hive.b": "x"}},
        ),
        (
            'trino://h?session_properties={"a":1}&client_tags=["p","q"]',
            {"session_properties": {"a": "1"}, "client_tags": ["p", "q"]},
        ),
    ],
)
def test_url_is_parsed_into_connection_config(url, expected):
    config = parse_connection_config(url)
    assert {name: getattr(config, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("trino://ann:hunter2@h?SSL=false", "never sent over plain HTTP"),
        ("trino://h?access_token=hunter2&http_scheme=http", "never sent over plain HTTP"),
        ("trino://ann:hunter2@h?KerberosRemoteServiceName=x", "KerberosRemoteServiceName is not supported"),
        ("trino://ann:hunter2@h?SSLTrustStorePath=/nowhere.jks", "PEM"),
        ("trino://ann:hunter2@h?SSLVerification=CA", "FULL"),
        ("trino://ann:hunter2@h?SSL=maybe", "true or false"),
        ("trino://ann:hunter2@h?sessionProperties=a", "name:value"),
        ("trino://ann:hunter2@h?timezone=Mars", "not a time zone"),
        ("trino://ann:hunter2@h/a/b/c", "catalog/schema"),
        ("trino://ann:hunter2密@h", "cannot carry"),
        ("trino://h?accessToken=hunter2%0Ax", "cannot carry"),
    ],
)
def test_invalid_url_error_names_cause_and_omits_credentials(url, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message) as error:
        parse_connection_config(url)
    assert "hunter2" not in str(error.value)


def test_missing_client_library_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "trino", None)
    with pytest.raises(ConfigurationError, match=r'checkout, run `uv tool install .*"\.\[chart,trino\]"'):
        create_engine("trino://ann@127.0.0.1", Settings())


@pytest.mark.trino
async def test_unreachable_cluster_reports_connection_refused():
    async with serve(f"trino://ann@127.0.0.1:{find_free_port()}") as agent:
        assert "Connection refused" in await agent.call_for_error("query", sql="SELECT 1")


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.none() | st.text() | st.integers())), st.integers(1, 50), st.sampled_from([None, 1]))
def test_response_parser_result_is_independent_of_chunk_size(rows, chunk_size, indent):
    text = json.dumps({"id": "q", "data": rows, "updateCount": 1234}, indent=indent)
    parser = ResponseParser(text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    assert list(parser.iter_rows()) == json.loads(json.dumps(rows), parse_int=str)
    assert parser.metadata == {"id": "q", "updateCount": "1234"}
    with pytest.raises(ValueError):
        list(ResponseParser(iter([text[:-1]])).iter_rows())
