"""Parses the TLS options of all common MySQL drivers, and builds the SSLContext."""

import json
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from pathlib import Path

lazy import truststore

from dbmcp.errors import ConfigurationError


class TlsMode(IntEnum):
    """The values of MySQL's ssl-mode, in increasing strictness."""

    DISABLED = auto()
    PREFERRED = auto()
    REQUIRED = auto()
    VERIFY_CA = auto()
    VERIFY_IDENTITY = auto()


def _build_boolean_mode_map(true_mode: TlsMode | None, false_mode: TlsMode | None = None) -> dict[str, TlsMode | None]:
    return {
        **dict.fromkeys(("true", "1", "yes", "on", ""), true_mode),
        **dict.fromkeys(("false", "0", "no", "off"), false_mode),
    }


# Names and values are normalized by `normalize_option_text`. None means that the value requests no mode.
_MODES_BY_OPTION: Mapping[str, Mapping[str, TlsMode | None]] = {
    "sslmode": {
        **dict.fromkeys(("disabled", "disable", "none"), TlsMode.DISABLED),
        **dict.fromkeys(("preferred", "prefer"), TlsMode.PREFERRED),
        **dict.fromkeys(("required", "require", "trust"), TlsMode.REQUIRED),
        "verifyca": TlsMode.VERIFY_CA,
        **dict.fromkeys(("verifyidentity", "verifyfull"), TlsMode.VERIFY_IDENTITY),
    },
    "ssl": _build_boolean_mode_map(TlsMode.REQUIRED, TlsMode.DISABLED),
    "usessl": _build_boolean_mode_map(TlsMode.REQUIRED, TlsMode.DISABLED),
    "requiressl": _build_boolean_mode_map(TlsMode.REQUIRED),
    "skipssl": _build_boolean_mode_map(TlsMode.DISABLED),
    "disablessl": _build_boolean_mode_map(TlsMode.DISABLED),
    "ssldisabled": _build_boolean_mode_map(TlsMode.DISABLED),
    "tls": _build_boolean_mode_map(TlsMode.VERIFY_IDENTITY, TlsMode.DISABLED)
    | {"skipverify": TlsMode.REQUIRED, "preferred": TlsMode.PREFERRED},
    "sslaccept": {"strict": TlsMode.VERIFY_IDENTITY, "acceptinvalidcerts": TlsMode.REQUIRED},
    "rejectunauthorized": _build_boolean_mode_map(TlsMode.VERIFY_IDENTITY, TlsMode.REQUIRED),
    "verifyservercertificate": _build_boolean_mode_map(TlsMode.VERIFY_CA),
    "trustservercertificate": _build_boolean_mode_map(None, TlsMode.VERIFY_IDENTITY),
    "sslverifycert": _build_boolean_mode_map(TlsMode.VERIFY_CA),
    "sslverifyidentity": _build_boolean_mode_map(TlsMode.VERIFY_IDENTITY),
    "sslverifyservercert": _build_boolean_mode_map(TlsMode.VERIFY_IDENTITY),
    "sslcheckhostname": _build_boolean_mode_map(TlsMode.VERIFY_IDENTITY),
}
_VERSIONS = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}
_LEGACY_VERSION = re.compile(r"tlsv1(\.[01])?(?![.\d])", re.IGNORECASE)
# Python's default has only ciphers with forward secrecy, and some servers have none of those.
_CIPHERS = "HIGH:!aNULL:!PSK:!SRP:@SECLEVEL=2"
_LEGACY_CIPHERS = "HIGH:!aNULL:!PSK:!SRP:@SECLEVEL=0"  # OpenSSL allows TLS before 1.2 only at this level
OPTIONS = frozenset(
    {*_MODES_BY_OPTION, "sslca", "sslcapath", "sslcert", "sslkey", "sslkeypassword", "sslcipher", "tlsversion"}
)


def normalize_option_text(text: str) -> str:
    """Return an option's name or value in lower case, without `-`, `_` or surrounding whitespace."""
    return re.sub("[-_]", "", text.strip().lower())


@dataclass(frozen=True, repr=False)
class TlsConfig:
    """The TLS mode, and the TLS options by normalized name."""

    mode: TlsMode
    options: Mapping[str, str]

    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        """The SSLContext, built on first use because loading the system's CAs is slow.

        Raises ConfigurationError if a certificate, key or cipher list cannot be loaded.
        """
        get_option = self.options.get
        current_option = "ssl-ca"  # for the error message
        has_custom_ca = bool(get_option("sslca") or get_option("sslcapath"))
        uses_system_cas = self.mode >= TlsMode.VERIFY_CA and not has_custom_ca
        context_class = truststore.SSLContext if uses_system_cas else ssl.SSLContext
        context = context_class(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = self.mode is TlsMode.VERIFY_IDENTITY
        versions = _parse_tls_versions(get_option("tlsversion", ""))
        # PREFERRED also accepts an unencrypted connection, so allowing an old protocol version does not weaken it.
        allows_legacy = not versions and (self.mode is TlsMode.PREFERRED or bool(get_option("tlsversion")))
        try:
            if self.mode < TlsMode.VERIFY_CA:
                context.verify_mode = ssl.CERT_NONE
            elif has_custom_ca:
                context.load_verify_locations(get_option("sslca"), get_option("sslcapath"))
            current_option = "ssl-cert or ssl-key"
            if certificate := get_option("sslcert"):
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(certificate, get_option("sslkey"), get_option("sslkeypassword", ""))
            current_option = "ssl-cipher"
            default_ciphers = _LEGACY_CIPHERS if allows_legacy else _CIPHERS
            context.set_ciphers(default_ciphers)  # also sets the security level, which ssl-cipher then keeps
            if ciphers := get_option("sslcipher"):
                context.set_ciphers(ciphers)
        except OSError as error:
            raise ConfigurationError(
                f"TLS cannot use {current_option} ({error}). Files must be in PEM format."
            ) from None
        if allows_legacy:
            context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
            context.options |= ssl.OP_LEGACY_SERVER_CONNECT  # MySQL 5.7's yaSSL lacks the renegotiation extension.
        elif versions:
            context.minimum_version, context.maximum_version = min(versions), max(versions)
        return context


def parse_tls_config(connection_options: Mapping[str, str]) -> TlsConfig:
    """Return the TLS configuration in `connection_options`. If options conflict, the strictest mode applies.

    Raise ConfigurationError for an unknown value or a missing file.
    """
    options = {name: value for name, value in connection_options.items() if name in OPTIONS}
    if options.get("ssl", "").startswith("{"):
        options |= _parse_node_ssl_json(options.pop("ssl"))
    uses_system_cas = options.get("sslca") == "system"
    if uses_system_cas:
        del options["sslca"]
    for name in ("sslca", "sslcapath", "sslcert", "sslkey"):
        if options.get(name) == "":
            del options[name]
        elif name in options:
            if not (path := Path(options[name]).expanduser().absolute()).exists():
                raise ConfigurationError(f"TLS: ssl-{name[3:]} names {path}, which does not exist.")
            options[name] = str(path)
    if (
        "sslcert" in options
        and not {"sslkey", "sslca"} & set(options)
        and not _contains_private_key(options["sslcert"])
    ):
        options["sslca"] = options.pop("sslcert")  # In Prisma's URLs, sslcert is the CA certificate.
    version_list = options.get("tlsversion")
    if version_list and not (_parse_tls_versions(version_list) or _LEGACY_VERSION.search(version_list)):
        raise ConfigurationError("tls-version must include TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3.")
    requested_modes = [_parse_tls_mode(name, value) for name, value in options.items() if name in _MODES_BY_OPTION]
    mode = max(filter(None, requested_modes), default=TlsMode.PREFERRED)
    if mode is not TlsMode.DISABLED:
        if {"sslca", "sslcapath"} & set(options):
            mode = max(mode, TlsMode.VERIFY_CA)
        elif uses_system_cas or mode is TlsMode.VERIFY_CA:
            # Anyone can get a certificate from a public CA, so the host name must be verified too.
            mode = TlsMode.VERIFY_IDENTITY
        elif "sslcert" in options:
            mode = max(mode, TlsMode.REQUIRED)
    return TlsConfig(mode, options)


def _parse_tls_mode(name: str, value: str) -> TlsMode | None:
    if normalize_option_text(value) not in _MODES_BY_OPTION[name]:
        choices = ", ".join(mode.name for mode in TlsMode)
        raise ConfigurationError(f"The value of {name} is invalid. Use ssl-mode with one of {choices}.")
    return _MODES_BY_OPTION[name][normalize_option_text(value)]


def _parse_node_ssl_json(text: str) -> dict[str, str]:
    try:
        ssl_object = dict(json.loads(text))
    except ValueError:
        raise ConfigurationError("The ssl parameter is not valid JSON. Use ssl-mode=VERIFY_IDENTITY.") from None
    options = {"rejectunauthorized": str(ssl_object.pop("rejectUnauthorized", True))}
    if ssl_object.pop("minVersion", None) == "TLSv1.3":
        options["tlsversion"] = "TLSv1.3"
    if ssl_object:
        raise ConfigurationError(f"ssl={{…}} cannot take {', '.join(ssl_object)}. Use ssl-ca, ssl-cert and ssl-key.")
    return options


def _contains_private_key(path: str) -> bool:
    try:
        return b"PRIVATE KEY" in Path(path).read_bytes()
    except OSError as error:
        raise ConfigurationError(f"TLS cannot read ssl-cert, {path}: {error.strerror}.") from None


def _parse_tls_versions(version_list: str) -> list[ssl.TLSVersion]:
    return [version for name, version in _VERSIONS.items() if name in version_list.lower()]
