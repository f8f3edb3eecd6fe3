"""HTTP access control: the bind address, the Host and Origin headers, and authentication."""

import socket
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request

from dbmcp.config.model import Role
from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError
from dbmcp.mcp_server.http.authentication import Authenticator
from dbmcp.mcp_server.http.rejection import RequestRejectedError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class AccessControl:
    """Checks each request's headers. The constructor raises ConfigurationError if `settings` are unsafe to serve."""

    def __init__(self, settings: Settings, roles: Sequence[Role] = ()) -> None:
        self.authenticator = Authenticator(settings, roles)
        self.family, self.address = _resolve_host(settings.host)
        address = ip_address(self.address)
        if not (self.authenticator.is_enabled or address.is_loopback):
            raise ConfigurationError(
                f"host: other machines can reach {self.address}, so HTTP needs a token there. "
                "Set DBMCP_TOKEN to a long random string, set up roles or OAuth, or listen on 127.0.0.1."
            )
        names = list(LOOPBACK_NAMES)
        if not address.is_unspecified:
            names.append(settings.host)
        names += map(_parse_allowed_host, settings.allowed_hosts)
        if resource_server := self.authenticator.resource_server:
            names.append(_parse_allowed_host(resource_server.audience))
        hosts = [format_host_for_url(name) + port for name in names for port in ("", ":*")]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        self._host_validator = TransportSecurityMiddleware(
            TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
        )

    async def validate_host_and_origin(self, request: Request) -> None:
        """Raise RequestRejectedError if the Host or Origin header of `request` is not allowed."""
        if rejection := await self._host_validator.validate_request(request):
            advice = "The administrator can add the name to the allowed_hosts setting."
            raise RequestRejectedError(rejection.status_code, f"{bytes(rejection.body).decode()}. {advice}")


def format_host_for_url(host: str) -> str:
    """Return `host`, in brackets if it is an IPv6 address."""
    return f"[{host}]" if ":" in host else host


def _resolve_host(host: str) -> tuple[socket.AddressFamily, str]:
    """Return the address family and IP address of `host`, preferring IPv4."""
    try:
        address_infos = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise ConfigurationError(
            "host: not an address of this machine. Give one such as 127.0.0.1 or 0.0.0.0, with no scheme or port."
        ) from None
    family, *_, address = min(address_infos, key=lambda info: info[0] != socket.AF_INET)
    return family, str(address[0])


def _parse_allowed_host(entry: str) -> str:
    """Return the host name or IP address in `entry`, which may be a complete URL."""
    try:
        return str(ip_address(entry))
    except ValueError:
        pass
    try:
        name = urlsplit(entry if "//" in entry else f"//{entry}").hostname
    except ValueError:
        name = None
    if not name or "*" in name:
        raise ConfigurationError("allowed_hosts: list each name in full, such as mcp.example.com, with no wildcard.")
    return name
