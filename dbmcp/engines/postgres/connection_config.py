"""Resolves a target (a URL, libpq key=value pairs, or "") with service files and PG* variables, as psql does."""

import getpass
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from dbmcp.config.settings import Settings
from dbmcp.engines.common.access import ServerAccess
from dbmcp.engines.common.urls import parse_url
from dbmcp.engines.postgres import libpq_files
from dbmcp.errors import ConfigurationError

# The supported parameters, each mapped to the environment variable that supplies its default.
SUPPORTED_PARAMETERS = {
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "port": "PGPORT",
    "dbname": "PGDATABASE",
    "user": "PGUSER",
    "password": "PGPASSWORD",
    "passfile": "PGPASSFILE",
    "service": "PGSERVICE",
    "options": "PGOPTIONS",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
    "load_balance_hosts": "PGLOADBALANCEHOSTS",
    "channel_binding": "PGCHANNELBINDING",
    "sslmode": "PGSSLMODE",
    "sslnegotiation": "PGSSLNEGOTIATION",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcrl": "PGSSLCRL",
    "sslcert": "PGSSLCERT",
    "sslkey": "PGSSLKEY",
    "sslpassword": "",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
    "gssencmode": "PGGSSENCMODE",
    "krbsrvname": "PGKRBSRVNAME",
    "gsslib": "PGGSSLIB",
    # These are the server's settings, which other drivers take in a URL.
    "search_path": "",
    "timezone": "PGTZ",
    "datestyle": "PGDATESTYLE",
    "statement_timeout": "",
    "lock_timeout": "",
    # `schema` is from Prisma, and `ssl` is from JDBC and node-postgres.
    "schema": "",
    "ssl": "",
}
SERVER_SETTINGS = ("search_path", "timezone", "datestyle", "statement_timeout", "lock_timeout")

# Other drivers' names, in lower case.
PARAMETER_ALIASES = {
    "database": "dbname",
    "username": "user",
    "ssl-mode": "sslmode",
    "ssl_mode": "sslmode",
    "channelbinding": "channel_binding",
    "currentschema": "search_path",
    "applicationname": "application_name",
    "connecttimeout": "connect_timeout",
    "logintimeout": "connect_timeout",
}

# Pool sizes, caches, encodings and similar parameters, which do not affect the server chosen, security or results.
IGNORED_PARAMETERS = frozenset(
    """
    client_encoding charset encoding characterencoding useunicode fallback_application_name sslcompression sslsni
    keepalives keepalives_idle keepalives_interval keepalives_count tcpkeepalive tcp_user_timeout
    pgbouncer supa workaround uselibpqcompat connection_limit pool pool_timeout pool_mode pool_max_conns pool_min_conns
    socket_timeout sockettimeout max_idle_connection_lifetime statement_cache_size prepared_statement_cache_size
    prepared_statements preparethreshold default_query_exec_mode binary_parameters rewritebatchedinserts stringtype
    defaultrowfetchsize serverversion gssdelegation
    """.split()
)

# Security requirements that are not implemented. Ignoring one would give less security than was requested.
UNSUPPORTED_ENVIRONMENT_VARIABLES = ("PGREQUIREAUTH", "PGREQUIREPEER", "PGSSLCRLDIR", "PGSSLCERTMODE")

PARAMETER_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer"),
    "gsslib": ("gssapi", "sspi"),
    "load_balance_hosts": ("disable", "random"),
    "target_session_attrs": ("any", "read-write", "read-only", "primary", "standby", "prefer-standby"),
    "ssl_min_protocol_version": ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"),
    "ssl_max_protocol_version": ("TLSv1.2", "TLSv1.3"),
}

# Other drivers' values for `ssl` or `sslmode`. JDBC and node-postgres both verify the server for `ssl=true`.
SSL_MODE_ALIASES = {
    "true": "verify-full",
    "1": "verify-full",
    "false": "disable",
    "0": "disable",
    "no-verify": "require",
    "required": "require",
    "preferred": "prefer",
    "disabled": "disable",
    "verify_ca": "verify-ca",
    "verify_full": "verify-full",
    "verify_identity": "verify-full",
}

DEFAULT_CONNECT_TIMEOUT_SECONDS = 5
_SOCKET_DIRECTORIES = ("/var/run/postgresql", "/run/postgresql", "/tmp")

_URL_SCHEME = re.compile(r"[\w:+]+://")
_LIBPQ_URL = re.compile(r"postgres(?:ql)?://", re.IGNORECASE)
_KEY_VALUE_PAIR = re.compile(r"\s*([\w-]+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|((?!')(?:\\.|[^\\\s])*))\s*", re.DOTALL)
_HOST_LIST = re.compile(r"(?:(?<=@)|(?<=://))[\w.:%\[\]-]+(?:,[\w.:%\[\]-]+)+(?=$|[/?][^@]*$)")
_HOST = r"(?:\[[\w:]+\]|[\w.%-]*)(?::\d+)?"
_URL_BEFORE_QUERY_STRING = re.compile(rf"(?:://|@){_HOST}(?:,{_HOST})*(?:/[^?@]*)?(?=\?[\w-]+=)")
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d+))?")  # db:5432, [::1]:5432
# As in `-c+search_path=a+-c+work_mem=64MB`, which URL builders write and where + can only be a space.
_FORM_ENCODED_SEPARATOR = re.compile(r"(?<=-c)\+|\+(?=-[c-])")
# `-c work_mem=64MB` or `--work-mem=64MB`
_SETTING_OPTION = re.compile(r"(?:^|\s)(?:-c\s*|--(?!cluster=))([\w.-]+)=((?:\\.|[^\\\s])*)")


@dataclass(frozen=True, slots=True)
class Address:
    """A TCP or Unix socket address of a server."""

    host: str  # a host name, or the directory of a Unix socket
    port: int
    ip_address: str = ""  # libpq's hostaddr

    @property
    def is_unix_socket(self) -> bool:
        return self.host.startswith("/") and not self.ip_address

    def __str__(self) -> str:
        if self.is_unix_socket:
            return f"{self.host}/.s.PGSQL.{self.port}"
        return f"{self.ip_address or self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class ConnectionConfig:
    """The resolved connection parameters."""

    addresses: list[Address]
    user: str
    database: str
    connect_timeout_seconds: float
    transaction_settings: dict[str, str]  # set in each transaction, because poolers reject them at startup
    startup_parameters: dict[str, str]
    parameters: Mapping[str, str] = field(repr=False)  # by libpq's names; holds the passwords
    access: ServerAccess = field(compare=False)

    @property
    def requires_channel_binding(self) -> bool:
        return self.parameters.get("channel_binding") == "require"


def resolve_connection_config(target: str, settings: Settings | None = None) -> ConnectionConfig:
    """Return the configuration for `target`. Raise ConfigurationError if a parameter is invalid or unsupported.

    `target` overrides the service file, which overrides the PG* environment variables.
    """
    settings = settings or Settings()
    target_parameters = _normalize_parameters(
        _parse_url_parameters(target) if _URL_SCHEME.match(target) else _parse_keyword_parameters(target)
    )
    for variable in UNSUPPORTED_ENVIRONMENT_VARIABLES:
        if os.environ.get(variable):
            raise ConfigurationError(f"{variable} is not supported. Unset it, and use sslmode=verify-full.")
    defaults = _normalize_parameters(
        (name, os.environ.get(variable, "")) for name, variable in SUPPORTED_PARAMETERS.items()
    )
    if service := target_parameters.get("service") or defaults.get("service"):
        defaults |= _normalize_parameters(libpq_files.read_service_parameters(service).items())
    parameters = defaults | target_parameters
    for name, choices in PARAMETER_CHOICES.items():
        if parameters.get(name, choices[0]) not in choices:
            raise ConfigurationError(f"{name} must be one of {', '.join(choices)}.")

    options = _FORM_ENCODED_SEPARATOR.sub(" ", parameters.get("options", ""))
    server_settings = {
        name.lower().replace("-", "_"): _remove_backslash_escapes(value)
        for name, value in _SETTING_OPTION.findall(options)
    }
    server_settings |= {name: parameters[name] for name in SERVER_SETTINGS if name in parameters}
    server_settings.pop("client_encoding", None)
    startup_parameters = {"application_name": parameters.get("application_name", "dbmcp")}
    # Any remaining options, such as `endpoint=…`, are for a provider's proxy.
    if proxy_options := _SETTING_OPTION.sub("", options).strip():
        startup_parameters["options"] = proxy_options
    user = parameters.get("user") or _get_os_user_name()
    timeout_seconds = (
        _parse_integer_parameter("connect_timeout", parameters.get("connect_timeout", "0"))
        or DEFAULT_CONNECT_TIMEOUT_SECONDS
    )
    return ConnectionConfig(
        _parse_addresses(parameters, is_tunneled=bool(settings.ssh)),
        user,
        parameters.get("dbname", user),
        timeout_seconds,
        server_settings,
        startup_parameters,
        parameters,
        ServerAccess(settings, has_own_password="password" in target_parameters),
    )


def _parse_url_parameters(target: str) -> Iterable[tuple[str, str]]:
    # SQLAlchemy's parser takes one host, and libpq's a list.
    before_query = _URL_BEFORE_QUERY_STRING.search(target)
    host_list = _HOST_LIST.search(target[: before_query.end()] if before_query else target)
    single_host_url = target[: host_list.start()] + target[host_list.end() :] if host_list else target
    url = parse_url(single_host_url)
    hosts_and_ports = [(url.host or "", str(url.port or ""))]
    if host_list:
        matches = filter(None, map(_HOST_AND_PORT.fullmatch, host_list[0].split(",")))
        hosts_and_ports = [(match[1], match[2] or "") for match in matches]
    yield "host", ",".join(unquote(host) for host, _ in hosts_and_ports)
    yield "port", ",".join(port for _, port in hosts_and_ports)
    yield "user", url.username or ""
    yield "password", url.password or ""
    yield "dbname", url.database or ""
    # libpq reads + in a parameter as itself. JDBC and SQLAlchemy, whose schemes differ, read it as a space.
    if _LIBPQ_URL.match(target):
        url = parse_url(single_host_url.replace("+", "%2B"))
    for name, values in url.normalized_query.items():
        yield name, ",".join(values) if name in ("host", "port") else values[-1]


def _parse_keyword_parameters(target: str) -> Iterable[tuple[str, str]]:
    if re.fullmatch(r"[\w-]+", target):
        yield "dbname", target
        return
    position = 0
    previous_key = ""
    while position < len(target):
        pair = _KEY_VALUE_PAIR.match(target, position)
        # The text after a password may be part of it, so the error never quotes it.
        if not pair or (
            previous_key.endswith("password") and pair[1] not in {*SUPPORTED_PARAMETERS, *IGNORED_PARAMETERS}
        ):
            raise ConfigurationError(
                "The target should be postgresql://user:password@host:port/database, or key=value pairs"
                " with single quotes around a value that has a space."
            )
        yield pair[1], _remove_backslash_escapes(pair[2] or pair[3] or "")
        position = pair.end()
        previous_key = pair[1]


def _normalize_parameters(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    parameters = {}
    for original_name, value in pairs:
        name = PARAMETER_ALIASES.get(original_name.lower(), original_name.lower())
        if name not in SUPPORTED_PARAMETERS and name not in IGNORED_PARAMETERS:
            raise ConfigurationError(
                f"The connection parameter {original_name[:40]!r} is not supported. Remove it, or if it is a setting"
                " of the server, pass it as options=-c name=value."
            )
        if value:
            parameters[name] = value
    if mode := parameters.get("sslmode", parameters.get("ssl", "")).lower():
        parameters["sslmode"] = SSL_MODE_ALIASES.get(mode, mode)
    if schema := parameters.get("schema"):
        parameters["search_path"] = '"' + schema.replace('"', '""') + '"'
    return parameters


def _parse_addresses(parameters: Mapping[str, str], is_tunneled: bool) -> list[Address]:
    hosts, ip_addresses, ports = (parameters.get(name, "").split(",") for name in ("host", "hostaddr", "port"))
    address_count = max(len(hosts), len(ip_addresses))
    if any(len(values) not in (1, address_count) for values in (hosts, ip_addresses, ports)):
        raise ConfigurationError("Give one port, or one for each host; and likewise for hostaddr.")
    addresses = []
    for index in range(address_count):
        host, ip_address, port_text = (values[index % len(values)].strip() for values in (hosts, ip_addresses, ports))
        port = _parse_integer_parameter("port", port_text or "5432")
        if not 0 < port < 65_536:
            raise ConfigurationError("port must be between 1 and 65535.")
        if "=" in host and not host.startswith("/"):  # As in `host=db;password=…`, which an error would quote.
            raise ConfigurationError("Put spaces between key=value pairs, not semicolons; or give a postgresql:// URL.")
        if socket_match := re.fullmatch(r"(/.*)/\.s\.PGSQL\.(\d+)", host):
            host, port = socket_match[1], int(socket_match[2])
        host = host or ip_address or ("localhost" if is_tunneled else _find_default_host(port))
        addresses.append(Address(host, port, ip_address))
    return addresses


def _find_default_host(port: int) -> str:
    directories = () if sys.platform == "win32" else _SOCKET_DIRECTORIES
    return next((directory for directory in directories if Path(directory, f".s.PGSQL.{port}").exists()), "localhost")


def _get_os_user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError, ImportError:
        raise ConfigurationError("No user to log in as. Name one in the URL or in PGUSER.") from None


def _parse_integer_parameter(name: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        # `text` is not quoted, because a mis-split URL can put a password in it.
        raise ConfigurationError(f"Connection parameter {name} must be an integer from 0 to 999999999.")
    return int(text)


def _remove_backslash_escapes(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)
