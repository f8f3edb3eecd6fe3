"""A private certificate authority, for tests of TLS."""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM
DAY = timedelta(days=1)


@dataclass(frozen=True)
class Identity:
    """The paths of a PEM certificate and its private key.

    A server runs as another user, so give it copies: `server.write_file("tls.key", key.read_text())`.
    """

    certificate: Path
    key: Path


class CertificateAuthority:
    """A certificate authority that writes into `directory`. `certificate` is the path of its root certificate."""

    def __init__(self, directory, name="test-ca"):
        self._directory = Path(directory)
        self._name = name
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._file_count = 0
        usage = x509.KeyUsage(
            digital_signature=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        builder = self._create_builder(name, self._key).add_extension(x509.BasicConstraints(True, None), critical=True)
        signed = builder.add_extension(usage, critical=True).sign(self._key, hashes.SHA256())
        self.certificate = self._write_file("crt", signed.public_bytes(PEM))

    def issue_server_certificate(self, *hosts, expired=False):
        """Return a server Identity for the names or addresses in `hosts`; by default, localhost and 127.0.0.1."""
        hosts = hosts or ("localhost", "127.0.0.1")
        names = x509.SubjectAlternativeName([_build_alternative_name(host) for host in hosts])
        return self._issue_identity(
            hosts[0], [names, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])], expired
        )

    def issue_client_certificate(self, user, key_password=None):
        """Return a client Identity whose common name is `user`."""
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue_identity(user, [usage], key_password=key_password)

    def write_revocation_list(self, *identities):
        """Write a certificate revocation list of `identities`, and return its path."""
        now = datetime.now(UTC)
        builder = x509.CertificateRevocationListBuilder(_build_subject(self._name), now - DAY, now + DAY)
        for identity in identities:
            serial = x509.load_pem_x509_certificate(identity.certificate.read_bytes()).serial_number
            builder = builder.add_revoked_certificate(x509.RevokedCertificateBuilder(serial, now - DAY).build())
        return self._write_file("crl", builder.sign(self._key, hashes.SHA256()).public_bytes(PEM))

    def _issue_identity(self, name, extensions, expired=False, key_password=None):
        key = ec.generate_private_key(ec.SECP256R1())
        builder = self._create_builder(name, key, expired)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        encryption = serialization.NoEncryption()
        if key_password:
            encryption = serialization.BestAvailableEncryption(key_password.encode())
        return Identity(
            self._write_file("crt", builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)),
            self._write_file("key", key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)),
        )

    def _create_builder(self, name, key, expired=False):
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(_build_subject(name))
            .issuer_name(_build_subject(self._name))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - 2 * DAY)
            .not_valid_after(now - DAY if expired else now + DAY)
            # Python 3.13 and later require these two extensions.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _write_file(self, suffix, content):
        self._file_count += 1
        path = self._directory / f"{self._name}-{self._file_count}.{suffix}"
        path.write_bytes(content)
        path.chmod(0o600)
        return path


def _build_subject(name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _build_alternative_name(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
