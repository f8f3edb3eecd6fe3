"""Parses a Trino URL in JDBC or SQLAlchemy form into connection settings. No message quotes a credential."""

import getpass
import json
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dbmcp.config.settings import Settings, validate_timezone_name
from dbmcp.engines.common.access import ServerAccess
from dbmcp.engines.common.urls import parse_url
from dbmcp.errors import ConfigurationError

_PARAMETER_ALIASES = {
    **dict.fromkeys(("ssltruststorepath", "sslrootcert"), "sslca"),
    "httpscheme": "ssl",
    "sslverification": "verify",
    "username": "user",
}
_SUPPORTED_PARAMETERS = (
    "user password accesstoken ssl verify sslca catalog schema timezone source clienttags sessionproperties"
)
# These tune another driver, or only label its queries.
_IGNORED_PARAMETERS = re.compile(
    "applicationnameprefix|clientinfo|tracetoken|legacy.*|explicitprepare|encoding|disablecompression|assume.*"
    "|sslusesystemtruststore|(request)?timeout|maxattempts|validateconnection"
)
_BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "1", "https", "full"), True),
    **dict.fromkeys(("false", "0", "http", "none"), False),
}
VALID_HEADER_VALUE = re.compile(r"(?! )[ -~\xa0-\xff]*")


@dataclass(frozen=True)
class ConnectionConfig:
    """The address, credentials and session settings of a Trino connection."""

    host: str
    port: int
    uses_https: bool
    tls_verification: bool | str  # or the path of a PEM file with the trusted certificate authorities
    user: str  # empty if the token identifies the user
    password: str = field(repr=False)
    token: str = field(repr=False)
    catalog: str
    schema: str
    timezone: str
    source: str
    client_tags: list[str]
    session_properties: Mapping[str, str]
    access: ServerAccess = field(compare=False)

    @property
    def scheme(self) -> str:
        return "https" if self.uses_https else "http"

    @property
    def base_url(self) -> str:
        return f"{self.scheme}://{self.host}:{self.port}"


def parse_connection_config(target: str, settings: Settings | None = None) -> ConnectionConfig:
    """Return the settings in the URL `target`. Raise ConfigurationError if it is invalid or unsupported."""
    url = parse_url(target)
    catalog, _, schema = (url.database or "").strip("/").partition("/")
    if not url.host or "/" in schema or not 0 < (url.port or 1) < 65_536:
        raise ConfigurationError("The URL should be trino://user@host:port/catalog/schema; the last two are optional.")
    parameters = {"user": url.username or "", "password": url.password or "", "catalog": catalog, "schema": schema}
    for original_name, values in url.normalized_query.items():
        name = re.sub("[-_]", "", original_name.lower())
        name = _PARAMETER_ALIASES.get(name, name)
        if name in _SUPPORTED_PARAMETERS.split():
            parameters[name] = values[-1]
        elif not _IGNORED_PARAMETERS.fullmatch(name):
            raise ConfigurationError(
                f"The URL parameter {original_name[:40]} is not supported. Remove it. There are: user, password, "
                "accessToken, SSL, SSLVerification, SSLTrustStorePath, timezone, source, clientTags, sessionProperties."
            )
    for name in ("user", "password", "accesstoken", "catalog", "schema", "source", "clienttags"):
        if not VALID_HEADER_VALUE.fullmatch(parameters.get(name, "")):
            raise ConfigurationError(f"The {name} in the URL has a character that Trino's HTTP headers cannot carry.")
    password = parameters["password"]
    token = parameters.get("accesstoken", "")
    if password and (token or not parameters["user"]):
        raise ConfigurationError("Give a user with a password, or an accessToken, in the URL.")
    if parameters["schema"] and not parameters["catalog"]:
        raise ConfigurationError("The URL names a schema but no catalog. End it with /catalog/schema.")
    access = ServerAccess(settings or Settings(), has_own_password=bool(password or token))
    has_secret = bool(password or token or access.password_source)
    implies_https = bool(has_secret or url.port == 443 or parameters.keys() & {"verify", "sslca"})
    uses_https = _parse_boolean_parameter("SSL", parameters["ssl"]) if "ssl" in parameters else implies_https
    if has_secret and not uses_https:
        raise ConfigurationError("A password or token is never sent over plain HTTP. Use HTTPS, or leave it out.")
    try:
        timezone = validate_timezone_name(parameters["timezone"]) if "timezone" in parameters else ""
    except ValueError as error:
        raise ConfigurationError(f"timezone in the URL: {error}.") from None
    return ConnectionConfig(
        host=f"[{url.host}]" if ":" in url.host else url.host,
        port=url.port or (443 if uses_https else 8080),
        uses_https=uses_https,
        tls_verification=_parse_tls_verification(parameters),
        user=parameters["user"] or ("" if has_secret else getpass.getuser()),
        password=password,
        token=token,
        catalog=parameters["catalog"].lower(),
        schema=parameters["schema"].lower(),
        timezone=timezone,
        source=parameters.get("source", "dbmcp"),
        client_tags=re.findall(r'[^\s,"\[\]]+', parameters.get("clienttags", "")),
        session_properties=_parse_session_properties(parameters.get("sessionproperties", "")),
        access=access,
    )


def _parse_boolean_parameter(name: str, value: str) -> bool:
    if value.lower() not in _BOOLEAN_VALUES:
        raise ConfigurationError(f"{name} in the URL should be true or false.")
    return _BOOLEAN_VALUES[value.lower()]


def _parse_tls_verification(parameters: Mapping[str, str]) -> bool | str:
    """Return whether to verify certificates, or the path of the PEM file to verify them with.

    SQLAlchemy's `verify` parameter is a JSON boolean or a JSON string with a path.
    """
    verify = parameters.get("verify", "true").strip('"')
    if verify.lower() == "ca":
        raise ConfigurationError("SSLVerification=CA is not supported. Use FULL, with the name on the certificate.")
    if not _BOOLEAN_VALUES.get(verify.lower(), True):
        return False
    certificate_file = parameters.get("sslca") if verify.lower() in _BOOLEAN_VALUES else verify
    if not certificate_file:
        return ssl.get_default_verify_paths().cafile or True
    path = Path(certificate_file).expanduser().absolute()
    try:
        ssl.create_default_context(cafile=path)
    except OSError:
        raise ConfigurationError(f"Cannot read certificates from {path}. Give a PEM file, not a keystore.") from None
    return str(path)


def _parse_session_properties(text: str) -> dict[str, str]:
    try:
        if text.startswith("{"):
            properties = json.loads(text)
        else:
            properties = dict(entry.split(":", 1) for entry in text.split(";") if entry)
    except ValueError:
        properties = None
    if properties is None or not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in properties):
        raise ConfigurationError("sessionProperties in the URL should be name:value;name:value, or a JSON object.")
    return {name: str(value) for name, value in properties.items()}
