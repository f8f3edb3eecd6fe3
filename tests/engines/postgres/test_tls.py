import asyncio
import ssl
from contextlib import suppress

import pytest

from dbmcp.errors import ConfigurationError, DatabaseUnavailableError
from support import LocalPostgres, async_wait_until
from support.certificates import CertificateAuthority

HBA_RULES = """\
hostssl all postgres 127.0.0.1/32 scram-sha-256
hostssl all by_certificate 127.0.0.1/32 cert
hostssl all trusted 127.0.0.1/32 trust
hostssl all in_clear 127.0.0.1/32 password
hostnossl all without_tls 127.0.0.1/32 trust
"""


@pytest.fixture(scope="module")
def identity(authority):
    return authority.issue_server_certificate("localhost")


@pytest.fixture(scope="module")
def server(authority, identity, run_admin_sql):
    server = LocalPostgres(version=18, hba=HBA_RULES)
    files = {"ssl_cert_file": identity.certificate, "ssl_key_file": identity.key, "ssl_ca_file": authority.certificate}
    server.settings |= {"ssl": "on"} | {name: server.write_file(name, path.read_text()) for name, path in files.items()}
    with server:
        users = ("by_certificate", "trusted", "in_clear", "without_tls")
        run_admin_sql(server, *(f"CREATE ROLE {user} LOGIN PASSWORD '{server.password}'" for user in users))
        yield server


@pytest.fixture
def get_encryption(server, connect, authority, home_directory):
    untrusted_ca = CertificateAuthority(home_directory, "untrusted").certificate

    async def get_encryption(parameters, host="localhost", user="postgres", password=server.password, port=server.port):
        parameters = parameters.format(ca=authority.certificate, untrusted_ca=untrusted_ca)
        database = connect(f"postgresql://{user}:{password}@{host}:{port}/postgres?{parameters}")
        return (await database.get_account()).encryption

    return get_encryption


@pytest.mark.parametrize(
    ("parameters", "host", "expected"),
    [
        ("", "127.0.0.1", "TLSv1.3, certificate not verified"),
        ("sslmode=allow", "127.0.0.1", "TLSv1.3, certificate not verified"),
        ("ssl-mode=REQUIRED", "127.0.0.1", "TLSv1.3, certificate not verified"),
        ("sslmode=require&ssl_max_protocol_version=TLSv1.2", "127.0.0.1", "TLSv1.2, certificate not verified"),
        ("sslmode=require&sslnegotiation=direct", "127.0.0.1", "TLSv1.3, certificate not verified"),
        ("sslmode=require&sslrootcert={ca}", "127.0.0.1", "TLSv1.3, certificate verified"),
        ("sslmode=verify-ca&sslrootcert={ca}", "127.0.0.1", "TLSv1.3, certificate verified"),
        ("sslmode=verify-full&sslrootcert={ca}", "localhost", "TLSv1.3, certificate and name verified"),
        ("sslmode=require&channel_binding=require", "127.0.0.1", "not verified, login bound to the channel"),
        ("sslnegotiation=direct&channel_binding=require", "127.0.0.1", "login bound to the channel"),
    ],
)
async def test_each_sslmode_connects_with_expected_encryption(get_encryption, parameters, host, expected):
    assert (await get_encryption(parameters, host)).endswith(expected)


@pytest.mark.parametrize(
    ("parameters", "host"),
    [
        ("sslmode=verify-full&sslrootcert={ca}", "127.0.0.1"),
        ("sslmode=verify-full&sslrootcert={untrusted_ca}", "localhost"),
        ("sslmode=verify-ca&sslrootcert={untrusted_ca}", "localhost"),
        ("sslmode=require&sslrootcert={untrusted_ca}", "localhost"),
        ("sslmode=verify-full&channel_binding=require", "localhost"),
        ("sslmode=verify-ca", "localhost"),
        ("sslmode=require&sslrootcert=system", "localhost"),
        ("ssl=true", "localhost"),
    ],
)
async def test_untrusted_or_mismatched_certificate_is_rejected(get_encryption, parameters, host):
    with pytest.raises(DatabaseUnavailableError, match=r"TLS: the certificate .* was not accepted"):
        await get_encryption(parameters, host)


@pytest.mark.parametrize("parameters", ["sslrootcert=system", "sslmode=verify-full", "sslmode=verify-ca"])
async def test_system_roots_always_verify_host_name(get_encryption, authority, monkeypatch, parameters):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    assert "name verified" in await get_encryption(parameters)
    with pytest.raises(DatabaseUnavailableError, match="mismatch"):
        await get_encryption(parameters, "127.0.0.1")


async def test_default_root_certificate_and_pgsslmode_are_used(get_encryption, authority, home_directory, monkeypatch):
    (home_directory / ".postgresql").mkdir()
    (home_directory / ".postgresql/root.crt").write_text(authority.certificate.read_text())
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    assert "name verified" in await get_encryption("")


async def test_revoked_certificate_is_rejected(get_encryption, authority, identity):
    parameter_prefix = "sslmode=verify-full&sslrootcert={ca}&sslcrl="
    assert await get_encryption(parameter_prefix + str(authority.write_revocation_list()))
    with pytest.raises(DatabaseUnavailableError, match="revoked"):
        await get_encryption(parameter_prefix + str(authority.write_revocation_list(identity)))


async def test_client_certificate_authenticates(get_encryption, authority, home_directory):
    client = authority.issue_client_certificate("by_certificate", key_password="open sesame")
    files = f"sslcert={client.certificate}&sslkey={client.key}"
    assert await get_encryption(f"{files}&sslpassword=open sesame", user="by_certificate")
    with pytest.raises(ConfigurationError, match="sslpassword"):
        await get_encryption(files, user="by_certificate")
    with pytest.raises(DatabaseUnavailableError, match="requires a valid client certificate"):
        await get_encryption("", user="by_certificate")
    untrusted_client = CertificateAuthority(home_directory, "forger").issue_client_certificate("by_certificate")
    with pytest.raises(DatabaseUnavailableError, match=r"sslcert|client certificate"):
        await get_encryption(
            f"sslmode=require&sslcert={untrusted_client.certificate}&sslkey={untrusted_client.key}",
            user="by_certificate",
        )


async def test_only_permissive_sslmodes_fall_back_to_plaintext(get_encryption):
    assert await get_encryption("", user="without_tls") == "none"
    with pytest.raises(DatabaseUnavailableError, match=r"pg_hba\.conf"):
        await get_encryption("sslmode=require", user="without_tls")
    with pytest.raises(DatabaseUnavailableError, match="no encryption"):
        await get_encryption("sslmode=disable")
    with pytest.raises(DatabaseUnavailableError, match="password authentication failed"):
        await get_encryption("", password="wrong")
    with pytest.raises(ConfigurationError, match="no file"):
        await get_encryption("sslmode=require&sslrootcert=missing.crt")


@pytest.mark.parametrize(
    ("credentials", "expected_message"),
    [
        ({"user": "trusted"}, "channel_binding=require cannot be met"),
        ({"user": "in_clear"}, "channel_binding=require cannot be met"),
        ({"password": "wrong"}, "password authentication failed"),
    ],
)
async def test_channel_binding_rejects_other_authentication_methods(get_encryption, credentials, expected_message):
    with pytest.raises(DatabaseUnavailableError, match=expected_message):
        await get_encryption("channel_binding=require", **credentials)


async def test_channel_binding_detects_proxy_with_different_certificate(get_encryption, server, authority):
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client_context = ssl.create_default_context(cafile=authority.certificate)
    proxy_identity = authority.issue_server_certificate()
    server_context.load_cert_chain(proxy_identity.certificate, proxy_identity.key)
    client_context.set_alpn_protocols(["postgresql"])

    async def copy_stream(reader, writer):
        with suppress(OSError):
            while data := await reader.read(4096):
                writer.write(data)
        writer.close()

    async def forward_connection(reader, writer):
        from_server, to_server = await asyncio.open_connection("localhost", server.port, ssl=client_context)
        await asyncio.gather(copy_stream(reader, to_server), copy_stream(from_server, writer))

    async with await asyncio.start_server(forward_connection, "127.0.0.1", ssl=server_context) as listener:
        address = {"host": "127.0.0.1", "port": listener.sockets[0].getsockname()[1]}
        with pytest.raises(DatabaseUnavailableError, match="channel binding check failed"):
            await get_encryption("sslnegotiation=direct&channel_binding=require", **address)


@pytest.mark.parametrize("parameters", ["sslmode=require", "channel_binding=require", "sslnegotiation=direct"])
async def test_query_is_cancelled_over_tls(server, connect, fetch_value, parameters):
    database = connect(f"{server.url}?{parameters}", pool_size=1)
    backend_pid = await fetch_value(database, "SELECT pg_backend_pid()")
    initial_cancel_count = server.log_path.read_text().count("canceling statement")
    with suppress(TimeoutError):
        async with asyncio.timeout(0.2):
            await database.run_internal_query(
                "SELECT count(*) FROM (SELECT generate_series(1, 1e15::bigint)) AS endless"
            )
    assert await fetch_value(database, "SELECT pg_backend_pid()") == backend_pid
    await async_wait_until(lambda: server.log_path.read_text().count("canceling statement") > initial_cancel_count)
