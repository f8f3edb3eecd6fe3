"""Fetches an issuer's metadata and signing keys."""

import asyncio
import json
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt

from dbmcp.errors import DbmcpError
from dbmcp.mcp_server.http.oauth.urls import is_loopback_url

# Asymmetric only: with HMAC, anyone could sign a token with the public key as the secret.
SIGNATURE_ALGORITHMS = "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA".split()
FETCH_TIMEOUT_SECONDS = 5  # for the metadata and the keys together
MAX_DOCUMENT_BYTES = 1024 * 1024


class IssuerUnavailableError(DbmcpError):
    """The issuer's metadata or keys could not be fetched, or are unusable."""

    outcome = "unavailable"


@dataclass(frozen=True, slots=True, eq=False)
class KeySet:
    """The signing keys that an issuer published at one time."""

    issuer: str  # as the metadata spells it, which may differ from the setting by a trailing slash
    keys: tuple[jwt.PyJWK, ...]

    def find_keys(self, key_id: str | None) -> list[jwt.PyJWK]:
        """Return the keys with the ID `key_id`, or all keys if it is None."""
        return [key for key in self.keys if key_id in (None, key.key_id)]


async def fetch_key_set(issuer: str) -> KeySet:
    """Discover `issuer` and return its signing keys. Raise IssuerUnavailableError with the cause of any failure."""
    # The default context uses the system trust store. Loading that reads files, so it runs in a thread.
    ssl_context = await asyncio.to_thread(httpx2.create_ssl_context)
    try:
        async with (
            asyncio.timeout(FETCH_TIMEOUT_SECONDS),
            httpx2.AsyncClient(verify=ssl_context, timeout=None, trust_env=not is_loopback_url(issuer)) as client,
        ):
            metadata = await _fetch_metadata(client, issuer)
            jwks = await _fetch_json_object(client, _get_jwks_url(metadata, issuer))
    except TimeoutError:
        raise IssuerUnavailableError(f"it did not answer within {FETCH_TIMEOUT_SECONDS} seconds") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise IssuerUnavailableError(f"the request to it failed ({str(error) or type(error).__name__})") from None
    return KeySet(metadata["issuer"], _parse_signing_keys(jwks))


def _list_metadata_urls(issuer: str) -> list[str]:
    """Return the RFC 8414 and OpenID Connect metadata URLs of `issuer`, in the MCP specification's order."""
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    return list(dict.fromkeys(urls))


async def _fetch_metadata(client: httpx2.AsyncClient, issuer: str) -> dict[str, Any]:
    """Return the first metadata document that names `issuer` and has a `jwks_uri`."""
    failures = []
    for url in _list_metadata_urls(issuer):
        try:
            metadata = await _fetch_json_object(client, url)
        except IssuerUnavailableError as error:
            failures.append(str(error))
            continue
        named_issuer = metadata.get("issuer")
        if not isinstance(named_issuer, str) or named_issuer.removesuffix("/") != issuer.removesuffix("/"):
            failures.append(f"{url} names the issuer {named_issuer!r:.200}, which differs from oauth_issuer")
        elif not isinstance(metadata.get("jwks_uri"), str):
            failures.append(f"{url} has no jwks_uri")
        else:
            return metadata
    raise IssuerUnavailableError(f"discovery failed: {'; '.join(failures)}")


def _get_jwks_url(metadata: dict[str, Any], issuer: str) -> str:
    url: str = metadata["jwks_uri"]
    if not (url.startswith("https://") or (is_loopback_url(url) and is_loopback_url(issuer))):
        raise IssuerUnavailableError("the jwks_uri in its metadata is not an https URL")
    return url


async def _fetch_json_object(client: httpx2.AsyncClient, url: str) -> dict[str, Any]:
    body = bytearray()
    # No compression, so that MAX_DOCUMENT_BYTES bounds the memory used.
    headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
    async with client.stream("GET", url, headers=headers) as response:
        if response.status_code != HTTPStatus.OK:
            raise IssuerUnavailableError(f"{url} returned status {response.status_code}")
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_DOCUMENT_BYTES:
                raise IssuerUnavailableError(f"{url} returned more than {MAX_DOCUMENT_BYTES} bytes")
    try:
        document = json.loads(body)
    except ValueError, RecursionError:
        document = None
    if not isinstance(document, dict):
        raise IssuerUnavailableError(f"{url} did not return a JSON object")
    return document


def _parse_signing_keys(jwks: dict[str, Any]) -> tuple[jwt.PyJWK, ...]:
    try:
        keys = jwt.PyJWKSet.from_dict(jwks).keys
    except jwt.PyJWTError:
        keys = []
    signing_keys = tuple(
        key for key in keys if key.algorithm_name in SIGNATURE_ALGORITHMS and key.public_key_use in (None, "sig")
    )
    if not signing_keys:
        raise IssuerUnavailableError("its jwks_uri has no RSA, EC or Ed25519 signing key")
    return signing_keys
