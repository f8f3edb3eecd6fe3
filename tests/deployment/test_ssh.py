"""The `ssh` setting, through a real sshd on loopback. tests/engines/trino/test_access.py covers Trino."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from dbmcp.caller import Caller
from dbmcp.config.settings import Settings, parse_environment_and_flags
from dbmcp.errors import ConfigurationError
from dbmcp.service.service import Service
from support import (
    LocalMySQL,
    LocalPostgres,
    async_wait_until,
    find_binary,
    find_free_port,
    open_temporary_database,
    wait_until,
)
from support.certificates import CertificateAuthority
from support.client import get_command_path, serve
from support.jsonrpc_client import JsonRpcClient
from support.local_sshd import LocalSshd, generate_ssh_key, list_descendants, list_processes
from support.platforms import posix_only

pytestmark = posix_only
on_each_driver = pytest.mark.engines("postgres", "mysql")


@pytest.fixture(scope="module")
def sshd():
    with LocalSshd("LogLevel DEBUG1") as server:
        yield server


@pytest.fixture
def settings(sshd, tmp_path):
    return sshd.write_client_config(tmp_path)


def list_tunnel_processes():
    return [command for command in list_descendants(os.getpid()).values() if "dbmcp-ssh-" in command]


async def get_error(database, **settings):
    async with serve(database, **settings) as agent:
        message = await agent.call_for_error("query", sql="SELECT 1")
    assert list_tunnel_processes() == []
    return message


@on_each_driver
async def test_tunnel_opens_lazily_is_shared_and_closes(db, sshd, settings):
    login_count = sshd.count_logins()
    async with serve(db, **settings) as agent:
        await agent.client.list_tools()
        assert list_tunnel_processes() == []
        async with serve(db, **settings) as other_agent:
            queries = [each.query_value("SELECT 7") for each in (agent, other_agent) for _ in range(4)]
            assert await asyncio.gather(*queries) == ["7"] * 8
        assert await agent.query_value("SELECT 8") == "8"
        assert sshd.count_logins() == login_count + 1
        directory = Path(re.search(r"\S*dbmcp-ssh-\w+", list_tunnel_processes()[0])[0])
        assert directory.stat().st_mode & 0o777 == 0o700
    assert list_tunnel_processes() == [] and not directory.exists()


@on_each_driver
async def test_cancellation_goes_through_tunnel(db, sshd, settings):
    series = ", ".join(db.build_series_sql(1000, alias) for alias in "abcd")
    async with serve(db, **settings) as agent:
        call = asyncio.create_task(agent.query(f"SELECT sum(a.n + b.n + c.n + d.n) AS slow_sum FROM {series}"))
        await async_wait_until(lambda: db.count_running_statements("slow_sum"))
        await asyncio.sleep(0.5)  # for the watchdog's connection, which is also a channel
        channel_count = sshd.log_path.read_text().count("server_request_direct_tcpip")
        call.cancel()
        await async_wait_until(lambda: not db.count_running_statements("slow_sum"), timeout=10)
        assert sshd.log_path.read_text().count("server_request_direct_tcpip") > channel_count
        assert await agent.query_value("SELECT 1") == "1"


@on_each_driver
async def test_tunnel_reconnects_after_bastion_restart(db, tmp_path):
    with LocalSshd() as sshd:
        async with serve(db, **sshd.write_client_config(tmp_path)) as agent:
            await agent.query("SELECT 1")
            sshd.stop()
            sshd.start()
            assert await agent.query_value("SELECT 2") == "2"
            sshd.stop()
            message = await agent.call_for_error("query", sql="SELECT 3")
            assert re.search("ssh to bastion failed: .*Connection refused", message)
            sshd.start()
            assert await agent.query_value("SELECT 4") == "4"


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_proxy_jump_leaves_no_process_port_or_directory(postgres_db, sshd, tmp_path, signal_name):
    unrelated_port = find_free_port()
    options = [f"LocalForward 127.0.0.1:{unrelated_port} 127.0.0.1:{sshd.port}", "ForkAfterAuthentication yes"]
    options += ["ControlMaster auto", f"ControlPath {sshd.directory}/%n", "ControlPersist 60"]
    text = sshd.format_host_block("bastion", "ProxyJump hop", *options) + sshd.format_host_block("hop", *options)
    config_path = sshd.write_client_config(tmp_path, text)["ssh_config"]
    login_count = sshd.count_logins()
    argv = [get_command_path("dbmcp-postgres"), postgres_db.url, "--ssh", "bastion", "--ssh-config", config_path]
    with JsonRpcClient(argv) as client:
        assert "42" in client.call_for_text("query", sql="SELECT 42")
        assert sshd.count_logins() == login_count + 2
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", unrelated_port)) != 0
        [directory] = set(re.findall(r"\S*dbmcp-ssh-\w+", " ".join(list_descendants(client.process.pid).values())))
        client.process.send_signal(getattr(signal, signal_name))
    wait_until(lambda: not any(directory in command for _, command in list_processes().values()), timeout=10)
    assert not Path(directory).exists()


@pytest.mark.parametrize("is_changed", [False, True], ids=["unknown", "changed"])
@pytest.mark.parametrize("untrusted_host", ["bastion", "hop"])
async def test_untrusted_host_key_is_refused_whatever_config_says(
    postgres_db, sshd, tmp_path, untrusted_host, is_changed
):
    options = {"bastion": ["ProxyJump hop"], "hop": []}
    options[untrusted_host] += ["HostKeyAlias untrusted", "StrictHostKeyChecking no", "LogLevel QUIET"]
    text = "".join(sshd.format_host_block(name, *lines) for name, lines in options.items())
    known_hosts = sshd.known_hosts_line + (f"untrusted {generate_ssh_key(tmp_path / 'old')}" if is_changed else "")
    message = await get_error(postgres_db, **sshd.write_client_config(tmp_path, text, known_hosts))
    if is_changed:
        assert "host key has changed" in message and f"ssh-keygen -R untrusted -f {tmp_path}/known_hosts" in message
    else:
        assert "host key is unknown" in message and f"`ssh -F '{tmp_path}/ssh config' bastion`" in message
    assert (tmp_path / "known_hosts").read_text() == known_hosts


async def test_key_with_passphrase_needs_agent(postgres_db, tmp_path, monkeypatch):
    key_path = tmp_path / "key"
    public_key = generate_ssh_key(key_path)
    with LocalSshd() as sshd:
        sshd.authorized_keys.write_text(public_key)
        agent_path = sshd.directory / "agent"
        monkeypatch.setenv("SSH_AUTH_SOCK", str(agent_path))
        text = sshd.format_host_block("bastion", f"IdentityFile {key_path}", "IdentityAgent SSH_AUTH_SOCK")
        settings = sshd.write_client_config(tmp_path, text)
        plain_key = shutil.copy(key_path, tmp_path / "plain_key")
        subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-N", "passphrase", "-f", key_path], check=True)
        assert re.search("Permission denied.*ssh-add", await get_error(postgres_db, **settings))
        with subprocess.Popen([find_binary("ssh-agent", "openssh"), "-D", "-a", agent_path]) as ssh_agent:
            try:
                await async_wait_until(lambda: subprocess.run(["ssh-add", "-q", plain_key]).returncode == 0)
                async with serve(postgres_db, **settings) as agent:
                    assert await agent.query_value("SELECT 1") == "1"
            finally:
                ssh_agent.terminate()


async def test_keepalive_does_not_depend_on_config(postgres_db, sshd, tmp_path):
    text = sshd.format_host_block("bastion", "ServerAliveInterval 600", "ServerAliveCountMax 100")
    async with serve(postgres_db, **sshd.write_client_config(tmp_path, text)) as agent:
        await agent.query("SELECT 1")
        [config_path] = re.findall(r"ssh -F (\S+)", " ".join(list_tunnel_processes()))
        options = subprocess.check_output(["ssh", "-G", "-F", config_path, "bastion"], text=True).splitlines()
    assert {"serveraliveinterval 3", "serveralivecountmax 3"} <= set(options)


async def test_login_failure_names_config_option_to_fix(postgres_db, sshd, tmp_path):
    text = sshd.format_host_block("bastion", "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null")
    message = await get_error(postgres_db, **sshd.write_client_config(tmp_path, text))
    assert "UserKnownHostsFile cannot be /dev/null" in message
    text = sshd.format_host_block().replace(str(sshd.client_key), f"{tmp_path}/absent")
    message = await get_error(postgres_db, **sshd.write_client_config(tmp_path, text))
    assert f"IdentityFile {tmp_path}/absent does not exist" in message


async def test_destination_gives_user_and_port(postgres_db, sshd, tmp_path):
    settings = sshd.write_client_config(tmp_path, f"IdentityFile {sshd.client_key}\nPort 1\nUser other\n")
    settings["ssh_config"].chmod(0o666)  # accepted by -F, but not by Include
    async with serve(postgres_db, **settings | {"ssh": f"{sshd.user}@127.0.0.1:{sshd.port}"}) as agent:
        assert await agent.query_value("SELECT 1") == "1"


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
async def test_forwarding_failure_names_cause(scheme, settings, tmp_path):
    address = f"127.0.0.1:{find_free_port()}"
    url = f"{scheme}://app@{address}/shop"
    assert f"{address} is unreachable from the ssh bastion bastion (Connection refused)" in await get_error(
        url, **settings
    )
    with LocalSshd("AllowTcpForwarding no") as sshd:
        assert f"forbids forwarding to {address}" in await get_error(url, **sshd.write_client_config(tmp_path))


async def test_ssh_startup_failure_names_cause(postgres_db, sshd, settings, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        destination = f"bastion:{silent_server.getsockname()[1]}"
        message = await get_error(postgres_db, **settings | {"ssh": destination, "timeout": 2.5})
    assert "did not log in within 2 s" in message
    assert "cannot read" in await get_error(postgres_db, ssh="bastion", ssh_config=tmp_path / "absent")
    message = await get_error(postgres_db, **sshd.write_client_config(tmp_path, "\nHostnme x\n"))
    assert f"{settings['ssh_config']}: line 2: Bad configuration option: hostnme" in message
    monkeypatch.setenv("PATH", str(tmp_path))
    async with serve(postgres_db, **settings) as agent:
        assert "Install the OpenSSH client" in await agent.call_for_error("query", sql="SELECT 1")


async def test_postgres_tls_verifies_own_name_and_socket_is_forwarded(settings, tmp_path):
    authority = CertificateAuthority(tmp_path)
    identity = authority.issue_server_certificate("localhost")
    server = LocalPostgres(version=18)
    files = {"ssl_cert_file": identity.certificate, "ssl_key_file": identity.key}
    server.settings |= {"ssl": "on"} | {name: server.write_file(name, path.read_text()) for name, path in files.items()}
    url = f"{server.url}?sslmode=verify-full&sslrootcert={authority.certificate}"
    named_url = url.replace("127.0.0.1", "localhost")
    with server:
        for parameters in ("", "&sslnegotiation=direct", "&channel_binding=require"):
            async with serve(named_url + parameters, **settings) as agent:
                assert await agent.query_value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == "t"
        async with serve(url, **settings) as agent:
            assert "not valid for '127.0.0.1'" in await agent.call_for_error("query", sql="SELECT 1")
        server.directory.chmod(0o711)
        target = f"host={server.directory} port={server.port} user=postgres password={server.password}"
        async with serve(target, **settings) as agent:
            assert await agent.query_value("SELECT inet_server_port()") == "NULL"


async def test_mysql_tls_verifies_own_name(settings, tmp_path):
    authority = CertificateAuthority(tmp_path)
    identity = authority.issue_server_certificate("localhost")
    server = LocalMySQL("mariadb", ["--require-secure-transport=ON"])
    for option, path in {"cert": identity.certificate, "key": identity.key}.items():
        server.options.append(f"--ssl-{option}={server.write_file(option, path.read_text())}")
    url = f"{server.url}?ssl-mode=VERIFY_IDENTITY&ssl-ca={authority.certificate}"
    with server:
        async with serve(url.replace("127.0.0.1", "localhost"), **settings) as agent:
            assert await agent.query_value("SELECT 1") == "1"
        async with serve(url, **settings) as agent:
            assert "not valid for '127.0.0.1'" in await agent.call_for_error("query", sql="SELECT 1")


async def test_mysql_first_login_through_forwarded_unix_socket(settings):
    """Until it has cached a login, caching_sha2_password expects the password itself on a Unix socket."""
    with LocalMySQL("mysql") as server:
        server.directory.chmod(0o711)
        with open_temporary_database("mysql", server=server.url) as db:
            db.run("CREATE USER app@localhost IDENTIFIED BY 'pw'")
        async with serve(f"mysql://app:pw@localhost?socket={server.socket}", **settings) as agent:
            assert await agent.query_value("SELECT current_user()") == "app@localhost"


async def test_role_login_uses_same_tunnel_and_own_password(postgres_db, sshd, settings, load_config_text):
    config = load_config_text(f"""
        ssh = "bastion"
        ssh_config = "{settings["ssh_config"]}"
        password_command = "false"
        databases.shop.url = "{postgres_db.url}"
        roles.analyst = {{ token = "{"a" * 32}", urls.shop = "{postgres_db.url}?application_name=analyst" }}
    """)
    login_count = sshd.count_logins()
    arguments = {"sql": "SHOW application_name"}
    async with Service(config) as service:
        role_service = service.get_service_for_caller(Caller(role="analyst"))
        assert "analyst" in (await role_service.call_tool("query", arguments)).text
        assert sshd.count_logins() == login_count + 1
        assert "dbmcp" in (await service.call_tool("query", arguments)).text
        assert sshd.count_logins() == login_count + 1
    assert list_tunnel_processes() == []


async def test_local_file_ignores_ssh_and_password_command(sqlite_db, settings):
    async with serve(sqlite_db, password_command="false", **settings) as agent:
        assert await agent.query_value("SELECT 1") == "1"
        assert list_tunnel_processes() == []


@pytest.mark.parametrize(
    ("text", "expected_arguments"),
    [
        ("bastion", ("bastion",)),
        (" ssh://ann@corp.example@db-1.example:2222\n", ("-p", "2222", "ann@corp.example@db-1.example")),
        ("ann@2001:db8::1:22", ("ann@2001:db8::1:22",)),
        ("ann@[::1]:22", ("-p", "22", "ann@::1")),
    ],
)
def test_destination_is_parsed(text, expected_arguments):
    assert Settings(ssh=text).ssh.ssh_arguments == expected_arguments


@pytest.mark.parametrize("text", ["-oMARKER=1", "ann@-MARKER", "ann:MARKER@host", "host -i MARKER", "MARKER:99999"])
def test_invalid_destination_is_refused_without_quoting_it(text):
    with pytest.raises(ConfigurationError, match=r"--ssh: should be \[user@\]host") as error:
        parse_environment_and_flags({"ssh": text})
    assert "MARKER" not in str(error.value)
