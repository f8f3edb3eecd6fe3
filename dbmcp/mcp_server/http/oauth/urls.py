"""Validation of the URLs that OAuth depends on."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import AnyHttpUrl, ValidationError

from dbmcp.errors import ConfigurationError


def parse_url_setting(name: str, value: str | None, example: str) -> str:
    """Return the URL in the setting `name`. Raise ConfigurationError, without quoting `value`, if it is unusable."""
    if not (text := (value or "").strip()):
        raise ConfigurationError(
            f"{name}: OAuth needs both oauth_issuer and oauth_audience. Set it to a URL such as {example}."
        )
    try:
        url = AnyHttpUrl(text)
    except ValidationError:
        raise ConfigurationError(f"{name}: not an https URL. Give one such as {example}.") from None
    if url.username or url.password or url.query is not None or url.fragment is not None:
        raise ConfigurationError(f"{name}: remove the URL's user name, query or fragment. Give one such as {example}.")
    if url.scheme != "https" and not is_loopback_url(text):
        raise ConfigurationError(f"{name}: plain http is allowed only on loopback. Give an https URL.")
    if "/.well-known/" in text:
        raise ConfigurationError(f"{name}: this is the URL of a metadata document. Remove the /.well-known/… part.")
    return text


def is_loopback_url(url: str) -> bool:
    """Return whether the host of `url` is `localhost` or a loopback IP address."""
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
