"""Retries and the version in errors, against a scripted HTTP server that implements Trino's protocol."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.client import serve

pytestmark = pytest.mark.trino

COLUMNS = [{"name": "n", "typeSignature": {"rawType": "integer", "arguments": []}}]


class ScriptedHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if sql.startswith("SELECT 42"):
            self.send_scripted_reply({"id": "q", "nextUri": "/page"})
        elif sql.startswith("SELECT"):
            self.send_reply(200, {}, {"id": "q", "error": {"errorName": "NOT_SUPPORTED", "message": "Not supported"}})
        else:
            self.send_reply(200, {"X-Trino-Started-Transaction-Id": "t"}, {"id": "q"})

    def do_GET(self):
        if self.path == "/v1/info":
            self.send_reply(200, {}, {"nodeVersion": {"version": self.server.version}})
        else:
            self.send_scripted_reply({"id": "q", "columns": COLUMNS, "data": [[42]]})

    def do_DELETE(self):
        self.send_reply(204, {})

    def send_scripted_reply(self, body):
        faults = self.server.faults.get(self.command)
        if faults:
            self.send_reply(*faults.pop(0))
        else:
            self.send_reply(200, {}, body)

    def send_reply(self, status, headers, body=None):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def coordinator():
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.url = f"trino://ann@127.0.0.1:{server.server_port}"
        server.faults = {}
        server.version = "434"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("method", ["POST", "GET"])
async def test_empty_or_overloaded_response_is_retried(coordinator, method):
    coordinator.faults[method] = [(200, {}), (503, {"Retry-After": "invalid"}), (429, {"Retry-After": "1"})]
    async with serve(coordinator.url) as agent:
        assert await agent.query_value("SELECT 42 AS n") == "42"
    assert coordinator.faults[method] == []


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([(200, {})] * 6, "an empty body"),
        ([(429, {"Retry-After": "600"})], "Try again in 600 s"),
        ([(503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"})], "HTTP 503"),
    ],
)
async def test_error_after_retries_names_cause(coordinator, faults, expected):
    coordinator.faults["GET"] = list(faults)
    async with serve(coordinator.url) as agent:
        error = await agent.call_for_error("query", sql="SELECT 42 AS n")
    assert expected in error and "SSL" not in error


@pytest.mark.parametrize(("version", "mention_count"), [("400", 1), ("413-e.2", 1), ("434", 0), ("dev", 0)])
async def test_error_on_unsupported_server_names_minimum_version(coordinator, version, mention_count):
    coordinator.version = version
    async with serve(coordinator.url) as agent:
        error = await agent.call_for_error("query", sql="SELECT 1")
    assert error.startswith("Not supported") and error.count("needs Trino 434 or later") == mention_count
