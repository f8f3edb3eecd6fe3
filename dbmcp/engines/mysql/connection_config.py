"""Parses the server address and credentials from a URL, ~/.my.cnf and the MYSQL_* variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from dbmcp.config.settings import Settings
from dbmcp.engines.common.access import ServerAccess
from dbmcp.engines.common.urls import parse_url
from dbmcp.engines.mysql import option_files, tls
from dbmcp.engines.mysql.tls import TlsConfig, normalize_option_text
from dbmcp.errors import ConfigurationError

DEFAULT_CONNECT_TIMEOUT_SECONDS = 4

_OPTION_ALIASES = {
    **dict.fromkeys(("unixsocket", "socketpath", "localsocket"), "socket"),
    **dict.fromkeys(("db", "dbname"), "database"),
    **dict.fromkeys(("sslrootcert", "serversslcert"), "sslca"),
    **dict.fromkeys(("tlsversions", "enabledtlsprotocols", "enabledsslprotocolsuites"), "tlsversion"),
    "username": "user",
    "passwd": "password",
    "sslpassword": "sslkeypassword",
    "connectioncollation": "collation",
}
_SUPPORTED_OPTIONS = tls.OPTIONS | {
    "host",
    "port",
    "socket",
    "user",
    "password",
    "database",
    "connecttimeout",
    "collation",
}
# These options configure another driver's pool, caches or conversions, or behaviour that is fixed in dbmcp.
_IGNORED_OPTIONS = re.compile(
    """charset|encoding|characterencoding|charactersetresults|useunicode|binaryprefix|parsetime|loc|timezone
    |servertimezone|connectiontimezone|uselegacydatetimecode|usejdbccomplianttimezoneshift|zerodatetimebehavior
    |datestrings|supportbignumbers|bignumberstrings|decimalnumbers|tinyint1isbit|yearisdatetype|nullcatalogmeanscurrent
    |useinformationschema|(auto)?reconnect|maxreconnects|failoverreadonly|pool.*|m(ax|in)poolsize|connectionlimit
    |queuelimit|waitforconnections|maxidle.*|(socket|read|write|idle)?timeout|tcpkeepalive|enablekeepalive
    |(use)?compress(ion)?|autocommit|allowpublickeyretrieval|getserverpublickey|allow(native|cleartext)passwords
    |authplugin|allowmultiqueries|multi(ple)?statements|localinfile|allow(load)?localinfile|maxallowedpacket
    |interpolateparams|rewritebatchedstatements|usecursorfetch|defaultfetchsize|.*prepstmt.*|statementcachesize
    |createdatabaseifnotexist|permitmysqlscheme|(program|application)name|connectionattributes|serverversion""",
    re.VERBOSE,
)
_DEFAULT_SOCKET_PATHS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock")
_MAX_CONNECT_TIMEOUT = 86_400_000  # one day in milliseconds
_MIN_MILLISECOND_TIMEOUT = 500  # A smaller timeout is interpreted as seconds.


@dataclass(frozen=True)
class ConnectionConfig:
    """The address, credentials and options of a connection."""

    host: str
    port: int
    socket: str  # Unix socket path; if set, `host` and `port` are ignored
    user: str
    password: str = field(repr=False)
    database: str
    tls: TlsConfig
    collation: str
    connect_timeout: float
    has_mariadb_scheme: bool
    access: ServerAccess = field(compare=False)

    @property
    def address(self) -> str:
        return self.socket or f"{self.host}:{self.port}"

    def format_unreachable_message(self, reason: str) -> str:
        """Return the error message for a failure to reach `address` because of `reason`."""
        return f"Cannot reach the database at {self.address}: {reason}. Check the address, and that the server is up."


def parse_connection_config(target: str, settings: Settings | None = None) -> ConnectionConfig:
    """Return the configuration for the URL `target`. If it has no password, the client defaults complete it.

    `target` may be empty. Raise ConfigurationError if an option is invalid or unsupported, or if none is set.
    """
    settings = settings or Settings()
    options = _parse_url_options(target) if target else {}
    has_own_password = bool(options.get("password"))
    has_own_socket = "socket" in options
    if "password" not in options:
        options = _apply_client_defaults(options)
    if not options:
        raise ConfigurationError(
            "No database is specified. Pass a URL such as mysql://user:password@host/database, "
            "or set DATABASE_URL, the MYSQL_* variables or ~/.my.cnf."
        )
    host, socket = options.get("host", ""), options.get("socket", "")
    if settings.ssh and not has_own_socket:
        socket = ""  # The client's default socket is on this machine, and not on the bastion.
    if host.startswith("/"):
        host, socket = "", host
    if "," in host:
        raise ConfigurationError("The URL lists several hosts. Specify only one.")
    if not (host or socket or "port" in options or settings.ssh):
        socket = next((path for path in _DEFAULT_SOCKET_PATHS if Path(path).is_socket()), "")
    collation = options.get("collation", "")
    return ConnectionConfig(
        host=host or "localhost",
        port=_parse_integer_option(options, "port", 3306, maximum=65_535),
        socket=socket.strip("()"),  # Prisma encloses the path in parentheses.
        user=options.get("user", ""),
        password=options.get("password", ""),
        database=options.get("database", ""),
        tls=tls.parse_tls_config(options),
        collation=collation if re.fullmatch(r"utf8mb4_\w+", collation) else "",
        connect_timeout=_convert_timeout_to_seconds(
            _parse_integer_option(options, "connecttimeout", 0, maximum=_MAX_CONNECT_TIMEOUT)
        ),
        has_mariadb_scheme=bool(re.match("(jdbc:)?mariadb", target, re.IGNORECASE)),
        access=ServerAccess(settings, has_own_password=has_own_password),
    )


def _parse_url_options(target: str) -> dict[str, str]:
    if "://" not in target:
        raise ConfigurationError("The target should be a URL, such as mysql://user:password@host/database.")
    # `parse_url` would drop a parameter without a value, such as ssl-verify-server-cert.
    target = re.sub(r"[?&][\w-]+(?=(&[^@]*)?$)", r"\g<0>=true", target)
    url = parse_url(re.sub(r"@tcp\(([^()@]*)\)(?=/|$)", r"@\1", target))  # Go's DSN format: `@tcp(host:port)`
    parts = {"host": unquote(url.host or ""), "port": url.port, "user": url.username, "database": url.database}
    options = {name: str(value) for name, value in parts.items() if value}
    if url.password is not None:
        options["password"] = url.password
    parameters: dict[str, str] = {}
    for raw_name, values in url.normalized_query.items():
        if (name := _resolve_option_name(raw_name)) in _SUPPORTED_OPTIONS:
            if {parameters.setdefault(name, values[0])} != set(values):
                raise ConfigurationError(f"The URL sets {raw_name} twice, with different values. Remove one.")
        elif not _IGNORED_OPTIONS.fullmatch(name):
            if "@" in values[0] and url.password is None:  # It may be the rest of a password.
                raise ConfigurationError("The URL cannot be parsed. In a password, write / as %2F and ? as %3F.")
            raise ConfigurationError(f"The URL parameter {raw_name} is not supported. Remove it; see docs/mysql.md.")
    return options | parameters


def _apply_client_defaults(url_options: dict[str, str]) -> dict[str, str]:
    options = url_options
    environment_options = _filter_supported_options(option_files.read_environment_options())
    file_options = _filter_supported_options(option_files.read_user_option_file())
    for defaults in (environment_options, file_options):  # in decreasing precedence
        if url_options:
            defaults.pop("database", None)  # A URL without a database selects all databases.
        options = _merge_options(defaults, options)
    return options


def _merge_options(defaults: dict[str, str], overrides: dict[str, str]) -> dict[str, str]:
    # Credentials that are stored for one host or user must not be sent for another.
    conflicting_names = {name for name in defaults.keys() & overrides.keys() if defaults[name] != overrides[name]}
    if "host" in conflicting_names:
        return overrides
    if "user" in conflicting_names:
        defaults.pop("password", None)
    if overrides.get("host", "localhost") != "localhost" or "port" in overrides:
        defaults.pop("socket", None)
    return defaults | overrides


def _filter_supported_options(raw_options: Mapping[str, str]) -> dict[str, str]:
    """Return the supported options by canonical name, and ignore others such as `prompt`.

    Raise ConfigurationError for an unsupported TLS option, since ignoring it could weaken security.
    """
    options = {_resolve_option_name(name): value for name, value in raw_options.items()}
    for raw_name in raw_options:
        name = _resolve_option_name(raw_name)
        if name.startswith(("ssl", "tls")) and name not in _SUPPORTED_OPTIONS:
            raise ConfigurationError(
                f"{raw_name}, in ~/.my.cnf or a MYSQL_* variable, is not supported. Pass a full URL."
            )
    # The mysql client uses the socket only for localhost.
    if options.get("host", "localhost") != "localhost" or options.get("protocol", "").lower() == "tcp":
        options.pop("socket", None)
        options.setdefault("host", "localhost")
    return {name: value for name, value in options.items() if name in _SUPPORTED_OPTIONS}


def _resolve_option_name(raw_name: str) -> str:
    return _OPTION_ALIASES.get(normalize_option_text(raw_name), normalize_option_text(raw_name))


def _parse_integer_option(options: Mapping[str, str], name: str, default: int, maximum: int) -> int:
    value = options.get(name) or str(default)
    if not re.fullmatch("[0-9]{1,9}", value) or int(value) > maximum:
        raise ConfigurationError(f"Connection parameter {name} must be an integer from 0 to {maximum}.")
    return int(value)


def _convert_timeout_to_seconds(timeout: int) -> float:
    """Infer the unit of `timeout`: Java and Node.js drivers use milliseconds, and other drivers use seconds."""
    if timeout >= _MIN_MILLISECOND_TIMEOUT:
        return timeout / 1000
    return timeout or DEFAULT_CONNECT_TIMEOUT_SECONDS
