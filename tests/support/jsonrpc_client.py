"""A minimal JSON-RPC client over a child's stdio. Unlike the SDK's, it exposes timing, exit, memory and raw replies."""

import itertools
import json
import subprocess
from pathlib import Path


class JsonRpcClient:
    """Starts the server `argv` and completes the MCP handshake."""

    def __init__(self, argv, env=None, stderr=None, **popen_options):
        argv = list(map(str, argv))
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=env, **popen_options
        )
        self._ids = itertools.count(1)
        initialize_params = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "wire", "version": "1"},
        }
        self.initialize_result = self.request("initialize", initialize_params)
        self.notify("notifications/initialized", {})

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.stdin.close()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def notify(self, method, params, **members):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **members}
        self.process.stdin.write(json.dumps(message, ensure_ascii=False).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method, params):
        """Send a request without waiting for the response, and return its id."""
        request_id = next(self._ids)
        self.notify(method, params, id=request_id)
        return request_id

    def receive(self):
        """Return the next message from the server."""
        line = self.process.stdout.readline()
        assert line, "the server closed its output"
        return json.loads(line)

    def request(self, method, params=None):
        """Send a request, assert that it succeeded, and return its result. Other messages are discarded."""
        request_id = self.send(method, params or {})
        while (message := self.receive()).get("id") != request_id:
            pass
        assert "result" in message, message
        return message["result"]

    def call(self, tool, /, **arguments):
        """Call `tool` and return the result object, which may be an error."""
        return self.request("tools/call", {"name": tool, "arguments": arguments})

    def call_for_text(self, tool, /, **arguments):
        """Call `tool`, assert that it succeeded, and return the reply text."""
        result = self.call(tool, **arguments)
        assert not result.get("isError"), result
        return "".join(block.get("text", "") for block in result["content"])

    def get_memory_mb(self, field="VmHWM"):
        """Return the server's peak resident memory, or with "VmRSS" its current one. Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) / 1024
