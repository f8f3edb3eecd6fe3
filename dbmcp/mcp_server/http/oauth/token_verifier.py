"""Verifies JWT access tokens."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from time import time
from typing import Any, NamedTuple

import jwt

from dbmcp.caller import Caller
from dbmcp.errors import DbmcpError
from dbmcp.mcp_server.http.oauth.discovery import SIGNATURE_ALGORITHMS, KeySet
from dbmcp.mcp_server.http.oauth.key_cache import KeyCache

CLOCK_SKEW_SECONDS = 30  # for `nbf` and `iat` only: a client can replace a token that expires early
MAX_CACHED_TOKENS = 4096

# PyJWT's own messages can quote parts of the token.
_REASONS_BY_ERROR_CLASS: Mapping[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet (nbf or iat)",
    jwt.InvalidAudienceError: "its aud claim does not include this server's oauth_audience",
    jwt.InvalidIssuerError: "its iss claim is not this server's oauth_issuer",
    jwt.MissingRequiredClaimError: "it lacks one of the claims iss, aud and exp",
    jwt.InvalidKeyError: "its signing key is too short or invalid",
}


class InvalidTokenError(DbmcpError):
    """The token is not acceptable. The message is the reason, and quotes nothing of the token."""


class _VerifiedToken(NamedTuple):
    caller: Caller
    expiry_time: int
    key_id: str | None
    key_set: KeySet


class TokenVerifier:
    """Checks a token's signature, algorithm, issuer, audience, expiry and not-before time.

    `create_caller` gets the verified claims. Its result is cached with the token.
    """

    def __init__(
        self, key_cache: KeyCache, audiences: Collection[str], create_caller: Callable[[Mapping[str, Any]], Caller]
    ) -> None:
        self._create_caller = create_caller
        self._key_cache = key_cache
        self._audiences = list(audiences)
        self._verified_tokens: dict[bytes, _VerifiedToken] = {}  # keyed by SHA-256 digest, oldest first

    async def verify_token(self, token: bytes) -> Caller:
        """Return the Caller of `token`. Raise InvalidTokenError, or IssuerUnavailableError if there are no keys."""
        digest = hashlib.sha256(token).digest()
        verified = self._verified_tokens.get(digest)
        key_id = verified.key_id if verified else _parse_key_id(token)
        key_set = await self._key_cache.get_key_set(key_id)
        # After each fetch, a token is verified again, because its key may have been removed.
        if not verified or verified.key_set is not key_set:
            claims = self._decode_token(token, key_id, key_set)
            verified = _VerifiedToken(self._create_caller(claims), int(claims["exp"]), key_id, key_set)
            self._verified_tokens[digest] = verified
            if len(self._verified_tokens) > MAX_CACHED_TOKENS:
                del self._verified_tokens[next(iter(self._verified_tokens))]
        if verified.expiry_time <= time():
            raise InvalidTokenError(_REASONS_BY_ERROR_CLASS[jwt.ExpiredSignatureError])
        return verified.caller

    def _decode_token(self, token: bytes, key_id: str | None, key_set: KeySet) -> Mapping[str, Any]:
        for key in key_set.find_keys(key_id):
            try:
                # Given a PyJWK, PyJWT also requires the token's algorithm to match the key.
                return jwt.decode(
                    token,
                    key,
                    algorithms=SIGNATURE_ALGORITHMS,
                    audience=self._audiences,
                    issuer=key_set.issuer,
                    leeway=CLOCK_SKEW_SECONDS,
                    options={"require": ["iss", "aud", "exp"], "enforce_minimum_key_length": True},
                )
            except jwt.InvalidSignatureError, jwt.InvalidAlgorithmError:
                continue
            except jwt.PyJWTError as error:
                raise InvalidTokenError(_REASONS_BY_ERROR_CLASS.get(type(error), "it is malformed")) from None
        raise InvalidTokenError("it is not signed by a current key of this server's oauth_issuer")


def _parse_key_id(token: bytes) -> str | None:
    """Return the `kid` header of `token`. Raise InvalidTokenError if no key could make the token valid."""
    try:
        header = jwt.get_unverified_header(token)
    except jwt.PyJWTError:
        raise InvalidTokenError("it is neither a token of this server nor a signed JWT") from None
    if header.get("alg") not in SIGNATURE_ALGORITHMS:
        raise InvalidTokenError(f"its algorithm is not one of {', '.join(SIGNATURE_ALGORITHMS)}")
    return header.get("kid")
