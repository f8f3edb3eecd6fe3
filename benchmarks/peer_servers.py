"""A common interface to dbmcp and its peers, each run as a child process over stdio."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from support import find_binary, get_tools_directory
from support.client import get_command_path
from support.jsonrpc_client import JsonRpcClient

PEERS_DIRECTORY = get_tools_directory() / "peers"


def install_peers():
    """Install the peers and the tokenizer in the test tools directory, unless they are already there."""
    node_directory = Path(find_binary("node", "node")).parent
    if not (PEERS_DIRECTORY / "node_modules/gpt-tokenizer").exists():
        PEERS_DIRECTORY.mkdir(parents=True, exist_ok=True)
        env = os.environ | {"PATH": f"{node_directory}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(
            ["npm", "install", "--prefix", PEERS_DIRECTORY, "@bytebase/dbhub@2.1", "gpt-tokenizer"], env=env, check=True
        )
    if not (PEERS_DIRECTORY / "toolbox/bin/toolbox-server").exists():
        subprocess.run(["python3", "-m", "venv", PEERS_DIRECTORY / "toolbox"], check=True)
        subprocess.run([PEERS_DIRECTORY / "toolbox/bin/pip", "install", "-q", "toolbox-server==1.15.*"], check=True)


def count_tokens(texts):
    """Return the number of o200k tokens in each of `texts`."""
    script = (
        "const {countTokens} = require('gpt-tokenizer/encoding/o200k_base');"
        "console.log(JSON.stringify(JSON.parse(require('fs').readFileSync(0, 'utf8')).map(t => countTokens(t))))"
    )
    argv = [find_binary("node", "node"), "-e", script]
    return json.loads(subprocess.check_output(argv, input=json.dumps(texts), text=True, cwd=PEERS_DIRECTORY))


class BenchmarkedServer:
    """A running MCP server. Subclasses implement `start`, `run_query` and `fetch_schema`."""

    def __init__(self, client):
        self.client = client

    def fetch_tool_list(self):
        return json.dumps(self.client.request("tools/list")["tools"], separators=(",", ":"))


class Dbmcp(BenchmarkedServer):
    @classmethod
    @contextmanager
    def start(cls, db, lift_max_bytes=False):
        """`lift_max_bytes` raises the reply size limit, so that dbmcp returns as much as a peer does."""
        flags = ["--max-bytes", "100000000"] if lift_max_bytes else []
        with JsonRpcClient([get_command_path("dbmcp"), "serve", db.url, *flags]) as client:
            yield cls(client)

    def run_query(self, sql, max_rows=None):
        return self.client.call_for_text("query", sql=sql, max_rows=max_rows)

    def fetch_schema(self):
        return self.client.call_for_text("schema")


class DBHub(BenchmarkedServer):
    @classmethod
    @contextmanager
    def start(cls, db, lift_max_bytes=False):
        dsn = db.select_for_engine(sqlite=f"sqlite:///{db.url}", default=db.url.replace("postgresql:", "postgres:"))
        with tempfile.TemporaryDirectory() as directory:
            config = Path(directory, "dbhub.toml")
            config.write_text(
                f'[[sources]]\nid = "d"\ndsn = "{dsn}"\n'
                '[[tools]]\nname = "execute_sql"\nsource = "d"\nreadonly = true\n'
                '[[tools]]\nname = "search_objects"\nsource = "d"\n'
            )
            argv = [find_binary("node", "node"), PEERS_DIRECTORY / "node_modules/.bin/dbhub", "--config", config]
            with _run_until_killed(argv) as client:
                yield cls(client)

    def run_query(self, sql, max_rows=None):
        return self.client.call_for_text("execute_sql", sql=sql)

    def fetch_schema(self):
        return self.client.call_for_text("search_objects", object_type="table", detail_level="full", limit=1000)


class Toolbox(BenchmarkedServer):
    @classmethod
    @contextmanager
    def start(cls, db, lift_max_bytes=False):
        engine = db.select_for_engine(sqlite="sqlite", postgres="postgres", mysql="mysql")
        url = urlsplit(db.url)
        login = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "PASSWORD": unquote(url.password or "")}
        variables = login | {"DATABASE": db.select_for_engine(sqlite=db.url, default=db.name)}
        env = os.environ | {f"{engine.upper()}_{name}": str(value) for name, value in variables.items()}
        # Run the binary directly, so that the Python launcher's time and memory are not measured.
        (binary,) = PEERS_DIRECTORY.glob("toolbox/lib/*/site-packages/toolbox_server/bin/toolbox")
        binary.chmod(0o755)
        with _run_until_killed([binary, "--prebuilt", engine, "--stdio", "--disable-version-check"], env) as client:
            yield cls(client)

    def run_query(self, sql, max_rows=None):
        return self.client.call_for_text("execute_sql", sql=sql)

    def fetch_schema(self):
        return self.client.call_for_text("list_tables")


@contextmanager
def _run_until_killed(argv, env=None):
    with JsonRpcClient(argv, env=env, stderr=subprocess.DEVNULL) as client:
        try:
            yield client
        finally:
            client.process.kill()


SERVER_CLASSES = {"dbmcp": Dbmcp, "DBHub": DBHub, "Toolbox": Toolbox}
