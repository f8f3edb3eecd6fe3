"""Run Reasonix with a scripted model, in a network namespace that has only a loopback interface."""

import json
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import scripted_model
from support.binaries import PrerequisiteMissingError, find_binary, get_tools_directory
from support.polling import wait_until

PORT = 18080  # free, since the namespace is new
TIMEOUT_SECONDS = 90
CONFIG = f"""
default_model = "scripted"
[telemetry]
cli_metrics = "off"
[desktop]
check_updates = false
[[providers]]
name = "scripted"
kind = "openai"
base_url = "http://127.0.0.1:{PORT}/v1"
model = "scripted"
api_key_env = "SCRIPTED_KEY"
context_window = 1000000
"""


class Reasonix:
    """A Reasonix installation whose home and project directories are in `directory`."""

    def __init__(self, directory):
        self.home = directory / "home"
        self.project = directory / "project"
        self._script_path = directory / "script.json"
        self._requests_path = directory / "requests.jsonl"
        self.home.mkdir()
        self.project.mkdir()
        (self.home / "config.toml").write_text(CONFIG)
        (self.home / ".env").write_text("SCRIPTED_KEY=x\n")
        self.env = {
            "HOME": str(self.home),
            "REASONIX_HOME": str(self.home),
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "REASONIX_TELEMETRY": "0",
        }

    def run(self, script, permission_mode, server_argv=()):
        """Return the result of each tool call in `script`. `server_argv` starts a server in the namespace."""
        argv = self._build_argv(script, ["run", "--permission-mode", permission_mode, "Go on."], server_argv)
        process = subprocess.run(
            argv, cwd=self.project, env=self.env, input=b"", capture_output=True, timeout=TIMEOUT_SECONDS
        )
        assert process.returncode == 0, process.stderr
        return [text for text in self.list_messages("tool") if scripted_model.RETRY_MARKER not in text]

    @contextmanager
    def open_terminal(self):
        """Start an interactive session in tmux, and yield its Terminal."""
        with tempfile.TemporaryDirectory() as directory:  # for a socket, whose path must be short
            terminal = Terminal(self, Path(directory, "tmux"))
            terminal.run_tmux("new-session", "-d", "-x", "200", "-y", "60", shlex.join(self._build_argv([], [])))
            try:
                terminal.wait_for_text("Ctrl-D to quit")
                yield terminal
            except (TimeoutError, AssertionError) as error:
                error.add_note(terminal.capture_screen())
                raise
            finally:
                terminal.run_tmux("kill-server")

    def list_messages(self, role):
        """Return the contents of the messages with `role` in the model's latest conversation."""
        requests = map(json.loads, self._requests_path.read_bytes().split(b"\n")[:-1])
        conversations = [request["messages"] for request in requests if request.get("tools")] or [[]]
        return [message["content"] for message in conversations[-1] if message["role"] == role]

    def _build_argv(self, script, arguments, server_argv=()):
        program = next(get_tools_directory().glob("npm/node_modules/@reasonix/cli-*/bin/reasonix"), None)
        if not program:
            raise PrerequisiteMissingError(f"Found no Reasonix in {get_tools_directory()}; see docs/testing.md.")
        # A PID namespace ensures that no process outlives the test.
        unshare = [find_binary("unshare"), "--map-root-user", "--net", "--pid", "--kill-child"]
        if (probe := subprocess.run([*unshare, "true"], capture_output=True, text=True)).returncode:
            raise PrerequisiteMissingError(f"Cannot create a network namespace for Reasonix: {probe.stderr}")
        self._script_path.write_text(json.dumps(script))
        self._requests_path.write_bytes(b"")
        commands = [shlex.join([str(find_binary("ip")), "link", "set", "lo", "up"])]
        if server_argv:  # Wait for its first line on stderr, which says that it is listening.
            commands.append(f"{{ {shlex.join(map(str, server_argv))} 2>&1 & }} | head -n 1")
        model_argv = [sys.executable, scripted_model.__file__, PORT, self._script_path, self._requests_path]
        return list(
            map(str, [*unshare, "sh", "-ec", "\n".join([*commands, '"$@"']), "-", *model_argv, program, *arguments])
        )


class Terminal:
    """An interactive Reasonix session. Resource mentions and slash prompts work only interactively."""

    def __init__(self, reasonix, socket):
        self._reasonix = reasonix
        self._tmux_argv = [find_binary("tmux"), "-u", "-f", "/dev/null", "-S", socket]

    def run_tmux(self, *arguments):
        options = {"cwd": self._reasonix.project, "env": self._reasonix.env}
        return subprocess.run([*self._tmux_argv, *arguments], **options, capture_output=True, encoding="utf-8").stdout

    def capture_screen(self):
        return self.run_tmux("capture-pane", "-p")

    def wait_for_text(self, text):
        wait_until(lambda: text in self.capture_screen(), TIMEOUT_SECONDS, repr(text))

    def submit_line(self, line):
        # The trailing space closes any completion menu, which would consume the Enter key.
        self.run_tmux("send-keys", "-l", line + " ")
        self.wait_for_text(f"❯ {line}")
        self.run_tmux("send-keys", "Enter")

    def wait_until_connected(self):
        self.submit_line("/mcp")
        self.wait_for_text("Manage MCP servers")

        def is_connected():
            self.run_tmux("send-keys", "r")  # refresh
            return "✓ connected" in self.capture_screen()

        wait_until(is_connected, TIMEOUT_SECONDS, "the server to be connected")
        self.run_tmux("send-keys", "Escape")
        wait_until(lambda: "Manage MCP servers" not in self.capture_screen(), TIMEOUT_SECONDS, "the list to close")

    def send_message(self, line):
        """Submit `line`, wait for the model's reply, and return the user message that the model received."""
        reply_count = self.capture_screen().count(scripted_model.FINAL_MESSAGE)
        self.submit_line(line)

        def has_replied():
            screen = self.capture_screen()
            return screen.count(scripted_model.FINAL_MESSAGE) > reply_count and "· ready" in screen

        wait_until(has_replied, TIMEOUT_SECONDS, "the model's answer")
        return self._reasonix.list_messages("user")[-1]
