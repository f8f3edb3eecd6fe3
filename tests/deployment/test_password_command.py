"""The `password_command` setting. tests/engines/trino/test_access.py covers Trino."""

import asyncio
import secrets
import shlex
import socket
import ssl
import sys
import threading
from pathlib import Path

import pytest

from dbmcp.config.settings import Settings, parse_environment_and_flags
from dbmcp.engines.common.access import password_command
from dbmcp.errors import ConfigurationError
from support import async_wait_until, wait_until
from support.certificates import CertificateAuthority
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient
from support.local_sshd import list_processes
from support.platforms import posix_only

on_each_driver = pytest.mark.engines("postgres", "mysql")


def build_python_command(code):
    return [sys.executable, "-I", "-S", "-c", code]


class Account:
    """A database user, and a command that prints its password from a file and counts its runs."""

    def __init__(self, db, directory):
        self._db = db
        self.name = db.name
        self.url = f"{db.url.partition('://')[0]}://{self.name}@{db.url.rpartition('@')[2]}"
        self.password_path = directory / "password"
        self._runs_path = directory / "runs"
        self._runs_path.touch()
        self.command = build_python_command(
            f"import sys; open({str(self._runs_path)!r}, 'a').write('.');"
            f"sys.stdout.buffer.write(open({str(self.password_path)!r}, 'rb').read())"
        )

    @property
    def run_count(self):
        return len(self._runs_path.read_text())

    def set_password(self, password):
        keyword = self._db.select_for_engine(postgres="PASSWORD", mysql="IDENTIFIED BY")
        self._db.run(f"ALTER USER {self.name} {keyword} '{password}'")
        self.password_path.write_bytes(f"{password}\r\nusername: other\r\n".encode())

    def drop_connections(self):
        if self._db.engine == "postgres":
            self._db.run(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{self.name}'")
        else:
            sql = f"SELECT id FROM information_schema.processlist WHERE user = '{self.name}'"
            self._db.run(*(f"KILL {connection_id}" for (connection_id,) in self._db.fetch_rows(sql)))


@pytest.fixture
def account(db, tmp_path):
    account = Account(db, tmp_path)
    db.run(
        f"CREATE USER {db.name}",
        db.select_for_engine(postgres="SELECT 1", mysql=f"GRANT SELECT ON {db.name}.* TO {db.name}"),
    )
    account.set_password(' pä$s "#1" ')
    yield account
    db.run(f"DROP USER {db.name}")


@on_each_driver
async def test_command_runs_lazily_once_and_again_after_rejection(account, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "stale")
    monkeypatch.setenv("MYSQL_PWD", "stale")
    async with serve(account.url, password_command=account.command) as agent:
        assert account.run_count == 0
        assert await asyncio.gather(*(agent.query_value("SELECT 1") for _ in range(4))) == ["1"] * 4
        assert account.run_count == 1
        account.set_password("rotated")
        account.drop_connections()
        assert await asyncio.gather(*(agent.query_value("SELECT 2") for _ in range(4))) == ["2"] * 4
        assert account.run_count == 2


@on_each_driver
async def test_command_runs_again_when_password_is_old(account, monkeypatch):
    monkeypatch.setattr(password_command, "MAX_PASSWORD_AGE_SECONDS", 0)
    async with serve(account.url, password_command=account.command) as agent:
        await agent.query("SELECT 1")
        run_count = account.run_count
        account.drop_connections()
        await agent.query("SELECT 1")
        assert account.run_count > run_count


@on_each_driver
async def test_wrong_password_is_not_quoted_and_url_password_takes_precedence(db, account):
    account.password_path.write_text("MARKER")
    async with serve(account.url, password_command=account.command) as agent:
        message = await agent.call_for_error("query", sql="SELECT 1")
    assert "Login" in message and "password_command" in message and "MARKER" not in message
    assert account.run_count == 2
    async with serve(db, password_command=account.command) as agent:
        assert await agent.query_value("SELECT 1") == "1"
    assert account.run_count == 2


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (build_python_command("print('MARKER'); raise SystemExit('MARKER')"), "exited with status 1"),
        (build_python_command("input('MARKER')"), "exited with status 1"),
        (build_python_command("'MARKER'"), "printed no password"),
        (build_python_command("import os; os.write(1, 'MARKER'.encode('utf-16'))"), "printed no password"),
        (build_python_command("print('MARKER' * 100_000)"), "printed more than 65536 bytes"),
        ("TOKEN=MARKER program", "write `env` before NAME=value"),
        ("absent-MARKER", "could not be started"),
        ("absent $HOME/MARKER", "without a shell"),
        ("absent-MARKER | head -1", "without a shell"),
    ],
)
async def test_failure_quotes_no_command_or_output(postgres_db, command, expected, capfd, caplog):
    async with serve(f"postgresql://app@{postgres_db.url.rpartition('@')[2]}", password_command=command) as agent:
        message = await agent.call_for_error("query", sql="SELECT 1")
    assert expected in message
    assert "MARKER" not in message + "".join(capfd.readouterr()) + caplog.text


def count_processes(marker):
    return sum(marker in command for _, command in list_processes().values())


def build_hanging_command():
    """Return a marker, and a command that has it in its own command line and in its child's."""
    marker = f"30.{secrets.randbelow(10**9)}"
    return marker, ["sh", "-c", f"sleep {marker} & wait"]


@posix_only
async def test_timeout_kills_process_group(postgres_db):
    marker, command = build_hanging_command()
    url = f"postgresql://app@{postgres_db.url.rpartition('@')[2]}"
    async with serve(url, password_command=command, timeout=2.5) as agent:
        messages = await asyncio.gather(*(agent.call_for_error("query", sql="SELECT 1") for _ in range(3)))
        assert all("did not finish in 2 s" in message for message in messages)
        await async_wait_until(lambda: not count_processes(marker), timeout=5)


@posix_only
def test_command_does_not_outlive_killed_server(postgres_db):
    marker, command = build_hanging_command()
    url = f"postgresql://app@{postgres_db.url.rpartition('@')[2]}"
    with JsonRpcClient([get_command_path("dbmcp"), "serve", url, "--password-command", shlex.join(command)]) as client:
        client.send("tools/call", {"name": "query", "arguments": {"sql": "SELECT 1"}})
        wait_until(lambda: count_processes(marker) == 3)  # the server, sh and sleep
        client.process.kill()
    wait_until(lambda: not count_processes(marker), timeout=10)


@pytest.mark.parametrize(
    ("query", "is_token_sent"),
    [("ssl-ca={ca}", True), ("ssl-mode=REQUIRED", True), ("ssl-mode=PREFERRED", False), ("", False)],
)
async def test_clear_text_plugin_sends_long_token_only_over_mandatory_tls(tmp_path, query, is_token_sent):
    """No installable server has an IAM plugin, so a stub greets as MySQL, and requests mysql_clear_password."""
    authority = CertificateAuthority(tmp_path)
    identity = authority.issue_server_certificate()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.certificate, identity.key)
    token = "db.example:3306/?Action=connect&X-Amz-Signature=" + "a%2F" * 1000
    received_passwords = []

    def exchange_packets(connection, sequence_number, payload):
        connection.sendall(len(payload).to_bytes(3, "little") + bytes([sequence_number]) + payload)
        return connection.recv(int.from_bytes(connection.recv(4)[:3], "little"))

    def answer_login(listener):
        capabilities = b"\x00\x8a\x2d\x02\x00\x08\x00"  # PROTOCOL_41, SSL, SECURE_CONNECTION; PLUGIN_AUTH
        greeting = b"\x0a8.4.0\0\1\0\0\0" + b"s" * 8 + b"\0" + capabilities + b"\x15" + bytes(10) + b"s" * 12 + b"\0"
        connection, _ = listener.accept()
        exchange_packets(connection, 0, greeting + b"mysql_native_password\0")
        with context.wrap_socket(connection, server_side=True) as connection:
            connection.recv(4096)
            received_passwords.append(exchange_packets(connection, 3, b"\xfemysql_clear_password\0"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=answer_login, args=[listener], daemon=True)
        thread.start()
        url = f"mysql://app@127.0.0.1:{listener.getsockname()[1]}?{query.format(ca=authority.certificate)}"
        async with serve(url, password_command=build_python_command(f"print({token!r})")) as agent:
            message = await agent.call_for_error("query", sql="SELECT 1")
        thread.join()
    assert received_passwords == [f"{token}\0".encode() if is_token_sent else b""]
    assert ("Add ssl-mode=VERIFY_IDENTITY" in message) != is_token_sent


@posix_only
@pytest.mark.parametrize(
    ("text", "expected_arguments"),
    [
        ("op read 'op://My Vault/db/password'", ("op", "read", "op://My Vault/db/password")),
        ("get token=a#b \\\n  $(id) ; x", ("get", "token=a#b", "$(id)", ";", "x")),
        ("~/get https://ann:pw@vault", (f"{Path.home()}/get", "https://ann:pw@vault")),
    ],
)
def test_string_is_split_without_expansion(text, expected_arguments):
    settings = Settings(password_command=text)
    assert settings.password_command.arguments == expected_arguments
    assert expected_arguments[1] not in repr(settings)


@pytest.mark.parametrize("text", ["get 'MARKER", "postgresql://app:MARKER@db/shop"])
def test_invalid_command_is_refused_without_quoting_it(text):
    with pytest.raises(ConfigurationError, match="--password-command: ") as error:
        parse_environment_and_flags({"password_command": text})
    assert "MARKER" not in str(error.value)


@posix_only
@pytest.mark.engines("postgres")
async def test_list_in_config_file_runs_in_its_directory(account, load_config_text, tmp_path):
    (tmp_path / "get password").write_text('#!/bin/sh\ncat "$1"\n')
    (tmp_path / "get password").chmod(0o700)
    config = load_config_text(f"""
        password_command = ["./get password", "password"]
        databases.shop.url = "{account.url}"
        databases.other = {{ url = "{account.url}", password_command = "" }}
    """)
    async with serve(config) as agent:
        assert account.name in await agent.query("SELECT current_user", database="shop")
        assert "No password was given" in await agent.call_for_error("query", sql="SELECT 1", database="other")
