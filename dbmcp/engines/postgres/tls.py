"""Builds an SSL context from libpq's TLS parameters. Where it differs from libpq, its verification is stricter."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

lazy import truststore

from dbmcp.engines.postgres.connection_config import PARAMETER_CHOICES
from dbmcp.engines.postgres.libpq_files import get_user_file_path
from dbmcp.errors import ConfigurationError

_VERIFYING_MODES = ("verify-ca", "verify-full")
_PARAMETERS_REQUIRING_TLS = (
    ("channel_binding", "require", "require"),
    ("sslnegotiation", "direct", "require"),
    ("sslrootcert", "system", "verify-full"),
)


def resolve_ssl_mode(parameters: Mapping[str, str]) -> str:
    """Return sslmode, raised to the minimum that other parameters require. Raise ConfigurationError on a conflict."""
    mode = parameters.get("sslmode", "prefer")
    for name, value, minimum_mode in _PARAMETERS_REQUIRING_TLS:
        if parameters.get(name) == value:
            if mode == "disable":
                raise ConfigurationError(f"{name}={value} needs TLS, which sslmode=disable turns off. Remove one.")
            mode = max(mode, minimum_mode, key=PARAMETER_CHOICES["sslmode"].index)
    return mode


def create_ssl_context(parameters: Mapping[str, str]) -> ssl.SSLContext:
    """Return an SSL context for `parameters`. Raise ConfigurationError if a file is missing or invalid.

    The files are read on each call, so that the next connection uses a renewed certificate.
    """
    mode = resolve_ssl_mode(parameters)
    ca_path = None
    if parameters.get("sslrootcert") != "system":
        ca_path = _resolve_file_parameter(parameters, "sslrootcert", "root.crt")
    uses_system_roots = mode in _VERIFYING_MODES and not ca_path
    context_class = truststore.SSLContext if uses_system_roots else ssl.SSLContext
    context = context_class(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["postgresql"])
    # Anyone can get a certificate from a public CA, so the system roots always require a host name check.
    context.check_hostname = mode == "verify-full" or (mode == "verify-ca" and not ca_path)
    if ca_path and mode in ("require", *_VERIFYING_MODES):
        with _translate_pem_load_error("sslrootcert", ca_path):
            context.load_verify_locations(ca_path)
    elif not uses_system_roots:
        context.verify_mode = ssl.CERT_NONE
    if crl_path := _resolve_file_parameter(parameters, "sslcrl", "root.crl"):
        with _translate_pem_load_error("sslcrl", crl_path):
            context.load_verify_locations(crl_path)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if certificate_path := _resolve_file_parameter(parameters, "sslcert", "postgresql.crt"):
        key_path = _resolve_file_parameter(parameters, "sslkey", "postgresql.key")
        with _translate_pem_load_error("sslcert (with sslkey and sslpassword)", certificate_path):
            # Without a callback, OpenSSL would ask for a missing password on the terminal.
            context.load_cert_chain(certificate_path, key_path, lambda: parameters.get("sslpassword", ""))
    if min_version := parameters.get("ssl_min_protocol_version"):
        context.minimum_version = max(context.minimum_version, ssl.TLSVersion[min_version.replace(".", "_")])
    if max_version := parameters.get("ssl_max_protocol_version"):
        context.maximum_version = ssl.TLSVersion[max_version.replace(".", "_")]
    return context


def describe_encryption(ssl_object: ssl.SSLObject | None) -> str:
    """Return the TLS version and what was verified, or "none" without TLS."""
    if ssl_object is None:
        return "none"
    if ssl_object.context.verify_mode == ssl.CERT_NONE:
        return f"{ssl_object.version()}, certificate not verified"
    return f"{ssl_object.version()}, certificate {'and name ' if ssl_object.context.check_hostname else ''}verified"


def _resolve_file_parameter(parameters: Mapping[str, str], name: str, default_file_name: str) -> Path | None:
    if name not in parameters:
        path = get_user_file_path(default_file_name)
        return path if path.is_file() else None
    path = Path(parameters[name]).expanduser()
    if not path.is_file():
        raise ConfigurationError(f"{name}: there is no file {path.absolute()}. Give its absolute path.")
    return path


@contextmanager
def _translate_pem_load_error(name: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigurationError(f"{name}: cannot load {path} as PEM ({error.strerror}).") from None
