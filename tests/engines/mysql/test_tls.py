import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from dbmcp.errors import ConfigurationError, DatabaseUnavailableError
from support import LocalMySQL, open_temporary_database
from support.certificates import CertificateAuthority


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module", params=["mysql", "mariadb"])
def server(request, ca):
    """Yield a server whose certificate names 127.0.0.1, and not localhost."""
    server, identity = (
        LocalMySQL(request.param, ["--require-secure-transport=ON"]),
        ca.issue_server_certificate("127.0.0.1"),
    )
    if server.flavor == "mysql-oldest":
        pytest.skip("MySQL 5.7 cannot read the authority's elliptic-curve keys")
    for option, file in {"ca": ca.certificate, "cert": identity.certificate, "key": identity.key}.items():
        server.options.append(f"--ssl-{option}={server.write_file(f'{option}.pem', file.read_text())}")
    with server:
        yield server


@pytest.fixture
def get_encryption(connect):
    async def get_encryption(url):
        return (await connect(url).get_account()).encryption

    return get_encryption


async def test_each_tls_mode_reports_its_encryption_or_fails(server, ca, get_encryption):
    localhost_url = server.url.replace("127.0.0.1", "localhost")
    verify_identity_query = f"ssl-mode=VERIFY_IDENTITY&ssl-ca={ca.certificate}"
    assert await get_encryption(server.url) == "TLSv1.3, certificate not verified"
    assert (
        await get_encryption(f"{server.url}?ssl-mode=REQUIRED&tls-version=TLSv1.2")
        == "TLSv1.2, certificate not verified"
    )
    assert await get_encryption(f"{localhost_url}?ssl-ca={ca.certificate}") == "TLSv1.3, certificate verified, name not"
    assert await get_encryption(f"{server.url}?{verify_identity_query}") == "TLSv1.3, certificate and name verified"
    with pytest.raises(DatabaseUnavailableError, match=r"TLS.*mismatch"):
        await get_encryption(f"{localhost_url}?{verify_identity_query}")
    with pytest.raises(DatabaseUnavailableError, match="TLS"):
        await get_encryption(f"{server.url}?ssl-mode=DISABLED")


async def test_verifying_modes_reject_untrusted_certificate(server, get_encryption, tmp_path):
    untrusted_ca = CertificateAuthority(tmp_path, "stranger").certificate
    for query in [
        f"ssl-ca={untrusted_ca}",
        "ssl-mode=VERIFY_CA",
        "sslaccept=strict",
        'ssl={"rejectUnauthorized":true}',
    ]:
        with pytest.raises(DatabaseUnavailableError, match=r"TLS.*certificate was not accepted.*ssl-ca"):
            await get_encryption(f"{server.url}?{query}")


async def test_system_ca_store_verifies_certificate(server, ca, get_encryption, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca.certificate))
    assert await get_encryption(f"{server.url}?sslaccept=strict") == "TLSv1.3, certificate and name verified"


async def test_client_certificate_authenticates_account(server, ca, get_encryption, tmp_path):
    with open_temporary_database(server.engine, server=server.url) as db:
        db.run("CREATE USER app IDENTIFIED BY 'pw' REQUIRE X509")
    url = f"mysql://app:pw@127.0.0.1:{server.port}"

    def build_certificate_url(identity):
        return f"{url}?ssl-cert={identity.certificate}&ssl-key={identity.key}"

    encrypted_key_url = build_certificate_url(ca.issue_client_certificate("app", key_password="open"))
    assert "TLSv1.3" in await get_encryption(build_certificate_url(ca.issue_client_certificate("app")))
    assert "TLSv1.3" in await get_encryption(f"{encrypted_key_url}&ssl-key-password=open")
    with pytest.raises(ConfigurationError, match="ssl-key"):
        await get_encryption(encrypted_key_url)
    with pytest.raises(DatabaseUnavailableError, match="client certificate"):
        await get_encryption(url)
    with pytest.raises(DatabaseUnavailableError, match="TLS"):
        await get_encryption(
            build_certificate_url(CertificateAuthority(tmp_path, "stranger").issue_client_certificate("app"))
        )


async def test_clear_text_password_request_is_refused_without_tls(dedicated_server, get_encryption):
    """A proxy answers the login with a request to switch to the mysql_clear_password plugin."""
    received_packets = []

    def intercept(listener):
        with listener.accept()[0] as client, socket.create_connection(("127.0.0.1", dedicated_server.port)) as upstream:
            client.sendall(upstream.recv(4096))
            received_packets.append(client.recv(4096))
            request = b"\xfemysql_clear_password\0"
            client.sendall(bytes([len(request), 0, 0, 2]) + request)
            received_packets.append(client.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=intercept, args=[listener], daemon=True)
        thread.start()
        with pytest.raises(DatabaseUnavailableError, match=r"in clear text.*VERIFY_IDENTITY"):
            await get_encryption(f"mysql://app:MARKER@127.0.0.1:{listener.getsockname()[1]}")
        thread.join()
    assert b"MARKER" not in b"".join(received_packets)


def add_rsa_certificate(server):
    """MySQL 5.7 reads only RSA keys, and only in the traditional format."""
    key = rsa.generate_private_key(65537, 2048)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, key_format = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    files = {
        "cert": certificate.sign(key, hashes.SHA256()).public_bytes(pem),
        "key": key.private_bytes(pem, key_format, serialization.NoEncryption()),
    }
    for option, content in files.items():
        server.options.append(f"--ssl-{option}={server.write_file(f'{option}.pem', content.decode())}")


async def test_connects_to_server_with_only_rsa_ciphers(get_encryption):
    server = LocalMySQL("mariadb", ["--tls-version=TLSv1.2", "--ssl-cipher=AES256-SHA"])
    add_rsa_certificate(server)
    with server:
        for query in ("", "?ssl-mode=REQUIRED"):
            assert await get_encryption(server.url + query) == "TLSv1.2, certificate not verified"


async def test_connects_to_mysql_5_7_with_only_tls_1_1(get_encryption):
    server = LocalMySQL("mysql-oldest", ["--tls-version=TLSv1.1"])
    add_rsa_certificate(server)
    with server:
        for query in ("", "?ssl-mode=REQUIRED&tls-version=TLSv1.1"):
            assert await get_encryption(server.url + query) == "TLSv1.1, certificate not verified"
        with pytest.raises(DatabaseUnavailableError, match=r"needs tls-version=TLSv1\.1"):
            await get_encryption(f"{server.url}?ssl-mode=REQUIRED")
        with pytest.raises(DatabaseUnavailableError, match="ssl-mode=DISABLED"):
            await get_encryption(f"{server.url}?tls-version=TLSv1.3")
