"""Run `dbmcp serve` over HTTP on a loopback port, and connect clients to it."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from support.client import Agent, get_command_path
from support.polling import wait_until

MODERN_PROTOCOL_VERSION, LEGACY_PROTOCOL_VERSION = "2026-07-28", "2025-11-25"


class HttpServer:
    """A `dbmcp serve` child process, which `with` starts and kills. `descriptor_limit` is its `ulimit -n`."""

    def __init__(self, *arguments, transport="http", port=0, env=None, descriptor_limit=None):
        argv = [get_command_path("dbmcp"), "serve", *arguments, "--transport", transport, "--port", port]
        if descriptor_limit:
            argv = ["sh", "-c", f'ulimit -n {descriptor_limit} && exec "$@"', "sh", *argv]
        self._argv = list(map(str, argv))
        self._env = {**os.environ, **(env or {})}

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._directory.name, "stderr")
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(self._argv, env=self._env, stdin=subprocess.DEVNULL, stderr=log)
        try:
            self.url = wait_until(self._read_logged_url, 60, "the server to listen")
        except BaseException:
            self.__exit__()
            raise
        self.port = httpx2.URL(self.url).port
        self.base_url = self.url.rsplit("/", 1)[0]
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        self._directory.cleanup()

    @property
    def stderr(self):
        return self._log_path.read_text()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    def is_listening(self):
        return accepts_connections(self.port)

    def _read_logged_url(self):
        assert self.process.poll() is None, self.stderr
        match = re.search(r"listening on (\S+)\n", self.stderr)
        return match[1] if match else None


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def create_http_client(**options):
    return httpx2.AsyncClient(trust_env=False, timeout=60, **options)


@asynccontextmanager
async def connect(url, mode="auto", headers=None, auth=None, verify=True):
    """Yield an Agent connected to `url`: over SSE if the path ends in /sse, else over Streamable HTTP."""
    async with create_http_client(headers=headers, auth=auth, verify=verify) as http_client:
        if url.endswith("/sse"):
            transport, mode = sse_client(url, headers=headers, auth=auth), "legacy"
        else:
            transport = streamable_http_client(url, http_client=http_client)
        async with Client(transport, mode=mode, cache=None) as client:
            yield Agent(client)


def create_browser_auth(task_group, verify=True):
    """Return the SDK's OAuth client, with an HTTP client that follows redirects in place of the browser."""

    async def follow_redirects(url):
        async with create_http_client(follow_redirects=True) as browser:
            (await browser.get(url)).raise_for_status()

    async def open_url(url):
        task_group.create_task(follow_redirects(url))

    return BrowserAuth("test", open_url=open_url, http_client_factory=lambda: create_http_client(verify=verify))


def build_auth_headers(token):
    return {"Authorization": f"Bearer {token}"}


def build_request(method, params, version=MODERN_PROTOCOL_VERSION):
    """Return the headers and the body of one MCP request, which needs no handshake."""
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": version,
    }
    if version == MODERN_PROTOCOL_VERSION:
        headers["Mcp-Method"] = method
        if name := params.get("name") or params.get("uri"):
            headers["Mcp-Name"] = name
        meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
        params = {**params, "_meta": meta}
    return headers, json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


def build_tool_request(tool, arguments, version=MODERN_PROTOCOL_VERSION):
    return build_request("tools/call", {"name": tool, "arguments": arguments}, version)


async def post_query(http_client, url, sql, version=MODERN_PROTOCOL_VERSION, headers=None):
    """POST a call of the query tool to `url`, and return the HTTP response."""
    default_headers, body = build_tool_request("query", {"sql": sql}, version)
    return await http_client.post(url, content=body, headers=default_headers | (headers or {}))


def parse_message(body):
    """Return the JSON-RPC message in a JSON `body`, or in the last event of an SSE `body`."""
    return json.loads(body if body.startswith("{") else re.findall(r"^data: (.*)", body, re.MULTILINE)[-1])


def parse_reply_text(body):
    return parse_message(body)["result"]["content"][0]["text"]
