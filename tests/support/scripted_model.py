"""An OpenAI-style chat endpoint on loopback that replays a script of tool calls and records the requests.

    python scripted_model.py PORT SCRIPT.json REQUESTS.jsonl COMMAND...

It serves for as long as COMMAND runs, so that both can share a network namespace. The script is a list of tool calls,
each `[name, arguments]`, one for each turn. After the last, the model replies with FINAL_MESSAGE.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FINAL_MESSAGE = "The script is over."
RETRY_MARKER = "is still initializing"  # Reasonix waits five seconds for a server, which a busy machine can exceed


def build_next_turn(script, request):
    """Return the next assistant message and its finish reason."""
    results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    completed_count = sum(RETRY_MARKER not in result for result in results)
    if completed_count >= len(script) or not request.get("tools"):
        return {"role": "assistant", "content": FINAL_MESSAGE}, "stop"
    name, arguments = script[completed_count]
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{len(results)}", "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call]}, "tool_calls"


def main(port, script_file, requests_file, *command):
    script = json.loads(Path(script_file).read_text(encoding="utf-8"))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with Path(requests_file).open("ab", buffering=0) as requests:
                requests.write(json.dumps(request).encode() + b"\n")
            delta, reason = build_next_turn(script, request)
            chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())

        def log_message(self, *message):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
