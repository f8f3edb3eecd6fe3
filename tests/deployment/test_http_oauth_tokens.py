"""Token verification, discovery, key rotation and claim matching, in process against a real authorization server."""

import asyncio
import base64
import json
import ssl
import threading
import time
from types import SimpleNamespace

import pytest

from dbmcp.config.model import Role
from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError
from dbmcp.mcp_server.http.access_control import AccessControl
from dbmcp.mcp_server.http.oauth import discovery, key_cache, token_verifier
from dbmcp.mcp_server.http.oauth.resource_server import ResourceServer
from dbmcp.mcp_server.http.oauth.role_claims import find_matching_role
from dbmcp.mcp_server.http.rejection import RequestRejectedError
from support.authorization_server import JWKS_PATH, AuthorizationServer, generate_key
from support.certificates import CertificateAuthority

# The signing library warns about EdDSA and about the short key, both of which issuers use.
pytestmark = pytest.mark.filterwarnings("ignore::joserfc.errors.SecurityWarning")

AUDIENCE = "https://mcp.example.com/mcp"
METADATA_PATH = "/.well-known/oauth-authorization-server"


@pytest.fixture
def clock(monkeypatch):
    """The key cache's clock, which advances only when a test changes `clock.seconds`."""
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(key_cache, "monotonic", lambda: clock.seconds)
    return clock


def create_resource_server(issuer_url, *roles):
    return ResourceServer(Settings(oauth_issuer=issuer_url, oauth_audience=AUDIENCE), roles)


async def get_rejection(resource_server, token):
    """Return the RequestRejectedError for `token`, or None if it is accepted."""
    try:
        await resource_server.authenticate_token(token.encode())
    except RequestRejectedError as error:
        assert token not in f"{error} {error.headers}"
        return error
    return None


async def get_status(resource_server, token):
    rejection = await get_rejection(resource_server, token)
    return rejection.status_code if rejection else 200


def encode_segment(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def test_valid_tokens_are_accepted(issuer):
    rsa_key = issuer.keys[0]
    issuer.keys += [generate_key("EC", "P-256"), generate_key("OKP", "Ed25519")]
    resource_server = create_resource_server(issuer.issuer)
    tokens = [
        *(issuer.create_token(AUDIENCE, key) for key in issuer.keys),
        issuer.create_token(AUDIENCE, rsa_key, {"alg": "PS384"}),
        issuer.create_token(AUDIENCE, header={"kid": None}),
        issuer.create_token(["account", AUDIENCE]),
        issuer.create_token(AUDIENCE + "/"),
        issuer.create_token(AUDIENCE, nbf=int(time.time()) + 10, iat=int(time.time()) + 10),
    ]
    for token in tokens:
        caller = await resource_server.authenticate_token(token.encode())
        assert (caller.name, caller.role, caller.claims["iss"]) == ("user-1", None, issuer.issuer)
    service_token = issuer.create_token(AUDIENCE, sub=None, client_id="reports")
    assert (await resource_server.authenticate_token(service_token.encode())).name is None
    assert issuer.request_paths == [METADATA_PATH, JWKS_PATH]


async def test_invalid_tokens_are_rejected_with_the_reason(issuer):
    rsa_key = issuer.keys[0]
    short_key, encryption_key = generate_key("RSA", 1024), generate_key()
    published_keys = [
        rsa_key.as_dict(private=False) | {"alg": "RS256"},
        short_key.as_dict(private=False),
        encryption_key.as_dict(private=False) | {"use": "enc"},
        (symmetric_key := generate_key("oct", 256)).as_dict(),
    ]
    issuer.responses[JWKS_PATH] = {"keys": published_keys}
    now = int(time.time())
    header, payload, signature = issuer.create_token(AUDIENCE).split(".")
    other_payload = issuer.create_token(AUDIENCE, sub="user-2").split(".")[1]
    cases = [
        (issuer.create_token(AUDIENCE, exp=now - 1), "expired"),
        (issuer.create_token(AUDIENCE, exp=now - 3600), "expired"),
        (issuer.create_token(AUDIENCE, exp="never"), "malformed"),
        (issuer.create_token(AUDIENCE, exp=None), "lacks"),
        (issuer.create_token(AUDIENCE, nbf=now + 600), "not valid yet"),
        (issuer.create_token(AUDIENCE, iss=issuer.issuer + "/other"), "iss claim"),
        (issuer.create_token(AUDIENCE, iss=None), "lacks"),
        (issuer.create_token(None), "lacks"),
        (issuer.create_token([]), "lacks"),
        (issuer.create_token(AUDIENCE + "2"), "aud claim"),
        (issuer.create_token("https://mcp.example.com"), "aud claim"),
        (f"{header}.{other_payload}.{signature}", "not signed"),
        (f"{header}.{payload}.", "not signed"),
        (issuer.create_token(AUDIENCE, generate_key("RSA", 2048), {"kid": rsa_key.kid}), "not signed"),
        (issuer.create_token(AUDIENCE, generate_key(), {"kid": rsa_key.kid}), "not signed"),
        (issuer.create_token(AUDIENCE, header={"alg": "RS512"}), "not signed"),
        (issuer.create_token(AUDIENCE, encryption_key), "not signed"),
        (issuer.create_token(AUDIENCE, short_key), "too short"),
        (issuer.create_token(AUDIENCE, symmetric_key), "algorithm"),
        (issuer.create_token(AUDIENCE, symmetric_key, {"kid": rsa_key.kid}), "algorithm"),
        (f"{encode_segment({'alg': 'none'})}.{payload}.", "algorithm"),
        (f"{encode_segment({'alg': ['RS256']})}.{payload}.{signature}", "algorithm"),
        (f"{encode_segment({'alg': 'RS256', 'kid': [1]})}.{payload}.{signature}", "signed JWT"),
        (f"{encode_segment([])}.{payload}.{signature}", "signed JWT"),
        ("opaque-t0ken", "signed JWT"),
        ("é.é.é", "signed JWT"),
    ]
    resource_server = create_resource_server(issuer.issuer)
    for index, (token, expected_reason) in enumerate(cases):
        rejection = await get_rejection(resource_server, token)
        assert rejection and rejection.status_code == 401 and expected_reason in str(rejection), index
    assert await get_status(resource_server, f"{header}.{payload}.{signature}") == 200


async def test_cached_token_expires(issuer, monkeypatch):
    resource_server, token = create_resource_server(issuer.issuer), issuer.create_token(AUDIENCE)
    assert await get_status(resource_server, token) == 200
    monkeypatch.setattr(token_verifier, "time", lambda: time.time() + 3601)
    assert "expired" in str(await get_rejection(resource_server, token))


@pytest.mark.parametrize(
    ("issuer_path", "metadata_path"),
    [
        ("/", "/.well-known/openid-configuration"),
        ("/realms/team", "/.well-known/oauth-authorization-server/realms/team"),
        ("/realms/team", "/.well-known/openid-configuration/realms/team"),
        ("/realms/team/", "/realms/team/.well-known/openid-configuration"),
    ],
)
async def test_discovery_finds_each_metadata_location(issuer_path, metadata_path):
    with AuthorizationServer(issuer_path, metadata_path) as issuer:
        for issuer_url in (issuer.issuer.rstrip("/"), issuer.issuer.rstrip("/") + "/"):
            assert await get_status(create_resource_server(issuer_url), issuer.create_token(AUDIENCE)) == 200


async def test_https_issuer_needs_a_trusted_certificate(tmp_path, monkeypatch):
    authority = CertificateAuthority(tmp_path)
    identity = authority.issue_server_certificate()
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(identity.certificate, identity.key)
    with AuthorizationServer(ssl_context=ssl_context) as issuer:
        token = issuer.create_token(AUDIENCE)
        rejection = await get_rejection(create_resource_server(issuer.issuer), token)
        assert rejection.status_code == 503 and "certificate" in str(rejection)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
        assert await get_status(create_resource_server(issuer.issuer), token) == 200


async def test_new_key_works_at_once_and_removed_key_stops_working(issuer, clock):
    resource_server, old_token = create_resource_server(issuer.issuer), issuer.create_token(AUDIENCE)
    assert await get_status(resource_server, old_token) == 200
    issuer.keys = [generate_key()]
    assert await get_status(resource_server, issuer.create_token(AUDIENCE)) == 200
    assert await get_status(resource_server, old_token) == 401
    issuer.keys = [generate_key()]  # just after the fetch that `old_token` caused
    assert await get_status(resource_server, issuer.create_token(AUDIENCE)) == 200


async def test_removed_key_stops_working_after_background_refresh(issuer, clock):
    resource_server, token = create_resource_server(issuer.issuer), issuer.create_token(AUDIENCE)
    assert await get_status(resource_server, token) == 200
    issuer.keys = [generate_key()]
    clock.seconds = key_cache.KEY_REFRESH_SECONDS
    async with asyncio.timeout(20):
        while await get_status(resource_server, token) == 200:
            await asyncio.sleep(0.01)
    assert await get_status(resource_server, token) == 401


async def test_fetches_are_shared_and_rate_limited(issuer, clock):
    resource_server = create_resource_server(issuer.issuer)
    token = issuer.create_token(AUDIENCE)
    assert set(await asyncio.gather(*(get_status(resource_server, token) for _ in range(20)))) == {200}
    assert issuer.request_paths.count(JWKS_PATH) == 1
    unpublished_keys = [generate_key() for _ in range(20)]
    for key in unpublished_keys:
        assert await get_status(resource_server, issuer.create_token(AUDIENCE, key)) == 401
    assert issuer.request_paths.count(JWKS_PATH) == 1 + key_cache.MAX_FETCH_BURST
    issuer.keys.append(unpublished_keys[0])
    clock.seconds = key_cache.FETCH_INTERVAL_SECONDS
    assert await get_status(resource_server, issuer.create_token(AUDIENCE)) == 200


async def test_outage_uses_cached_keys_until_they_expire_and_then_recovers(issuer, clock):
    resource_server, token = create_resource_server(issuer.issuer), issuer.create_token(AUDIENCE)
    assert await get_status(resource_server, token) == 200
    issuer.responses[JWKS_PATH] = ("", 502)
    clock.seconds = key_cache.KEY_EXPIRY_SECONDS - 1
    assert await get_status(resource_server, issuer.create_token(AUDIENCE, generate_key())) == 503
    assert await get_status(resource_server, token) == 200
    clock.seconds += 1
    assert await get_status(resource_server, token) == 503
    issuer.responses.clear()
    clock.seconds += key_cache.FETCH_INTERVAL_SECONDS
    assert await get_status(resource_server, token) == 200


async def test_unusable_issuer_response_gives_503_with_the_cause(issuer):
    token = issuer.create_token(AUDIENCE)
    cases = [
        (METADATA_PATH, "<html>", "did not return a JSON object"),
        (METADATA_PATH, ("", 302, {"Location": "/login"}), "status 302"),
        (METADATA_PATH, issuer.metadata | {"issuer": "https://other.example.com"}, "differs from oauth_issuer"),
        (METADATA_PATH, {"issuer": issuer.issuer}, "no jwks_uri"),
        (METADATA_PATH, issuer.metadata | {"jwks_uri": "keys.json"}, "not an https URL"),
        (JWKS_PATH, {"keys": []}, "no RSA, EC or Ed25519 signing key"),
        (JWKS_PATH, {"keys": [1, {"kty": "RSA"}]}, "no RSA, EC or Ed25519 signing key"),
        (JWKS_PATH, " " * (discovery.MAX_DOCUMENT_BYTES + 1), "more than"),
    ]
    for path, response, expected_cause in cases:
        issuer.responses = {path: response}
        rejection = await get_rejection(create_resource_server(issuer.issuer), token)
        assert rejection.status_code == 503 and expected_cause in str(rejection)


async def test_unresponsive_issuer_times_out(issuer, monkeypatch):
    monkeypatch.setattr(discovery, "FETCH_TIMEOUT_SECONDS", 0.2)
    release_event = threading.Event()
    issuer.responses[METADATA_PATH] = lambda: str(release_event.wait(20))
    rejection = await get_rejection(create_resource_server(issuer.issuer), issuer.create_token(AUDIENCE))
    release_event.set()
    assert rejection.status_code == 503 and "did not answer" in str(rejection)


@pytest.mark.parametrize(
    ("role_claims", "token_claims", "expected"),
    [
        ({"groups": "a"}, {"groups": "a"}, True),
        ({"groups": "a"}, {"groups": ["b", "a"]}, True),
        ({"groups": "a"}, {"groups": "ab"}, False),
        ({"groups": "a"}, {"groups": "A"}, False),
        ({"groups": "admins"}, {"groups": "former admins"}, False),
        ({"groups": "a"}, {"groups": {"a": True}}, False),
        ({"groups": "a"}, {}, False),
        ({"groups": "a", "team": "x"}, {"groups": "a", "team": "x"}, True),
        ({"groups": "a", "team": "x"}, {"groups": "a"}, False),
        ({"scope": "db:read"}, {"scope": "openid db:read"}, True),
        ({"scope": "db:read"}, {"scope": "db:readwrite"}, False),
        ({"scope": "a b"}, {"scope": "b c a"}, True),
        ({"scope": "a b"}, {"scope": "a"}, False),
        ({"scope": ""}, {"scope": "a"}, False),
        ({"scp": "a"}, {"scp": ["a", "b"]}, True),
        ({"realm_access": {"roles": "a"}}, {"realm_access": {"roles": ["a"]}}, True),
        ({"realm_access.roles": "a"}, {"realm_access": {"roles": ["a"]}}, True),
        ({"realm_access": {"roles": "a"}}, {"realm_access": "a"}, False),
        ({"https://example.com/roles": "a"}, {"https://example.com/roles": ["a"]}, True),
        ({"verified": True}, {"verified": True}, True),
        ({"verified": True}, {"verified": 1}, False),
        ({"verified": True}, {"verified": "true"}, False),
        ({"verified": False}, {}, False),
        ({"level": 1}, {"level": [True]}, False),
        ({"level": 1}, {"level": 1}, True),
        ({}, {"groups": "a"}, False),
        (None, {"groups": "a"}, False),
    ],
)
def test_claim_matching(role_claims, token_claims, expected):
    assert bool(find_matching_role([Role("role", claims=role_claims)], token_claims)) is expected


async def test_first_matching_role_is_used_and_no_match_is_forbidden(issuer):
    roles = [Role("first", claims={"groups": "a"}), Role("second", claims={"groups": "b"})]
    resource_server = create_resource_server(issuer.issuer, *roles)
    for groups, expected_role in ((["b", "a"], "first"), (["b"], "second")):
        token = issuer.create_token(AUDIENCE, groups=groups)
        assert (await resource_server.authenticate_token(token.encode())).role == expected_role
    token = issuer.create_token(AUDIENCE, groups=["c"])
    rejection = await get_rejection(resource_server, token)
    assert (rejection.status_code, rejection.headers) == (403, {})
    assert await get_status(create_resource_server(issuer.issuer, Role("static", token="t0ken")), token) == 403


async def test_challenges_name_the_scopes_of_roles(issuer):
    resource_server = create_resource_server(issuer.issuer, Role("reader", claims={"scope": "db:read", "groups": "a"}))
    assert (await get_rejection(resource_server, issuer.create_token(AUDIENCE, groups="b"))).headers == {}
    for token, expected_error in (
        ("t0ken", "invalid_token"),
        (issuer.create_token(AUDIENCE, groups="a"), "insufficient_scope"),
    ):
        challenge = (await get_rejection(resource_server, token)).headers["WWW-Authenticate"]
        assert f'error="{expected_error}"' in challenge and 'scope="db:read"' in challenge


@pytest.mark.parametrize(
    ("issuer_url", "audience", "expected"),
    [
        ("https://login.example.com", None, "oauth_audience: OAuth needs both"),
        (None, AUDIENCE, "oauth_issuer: OAuth needs both"),
        ("http://login.example.com", AUDIENCE, "oauth_issuer: plain http"),
        ("http://localhost.example.com", AUDIENCE, "oauth_issuer: plain http"),
        ("https://login.example.com", "http://mcp.example.com", "oauth_audience: plain http"),
        ("login.example.com", AUDIENCE, "oauth_issuer: not an https URL"),
        ("https://login.example.com", "my-api", "oauth_audience: not an https URL"),
        ("https://login.example.com", AUDIENCE + "#s3cret", "oauth_audience: remove"),
        ("https://login.example.com?key=s3cret", AUDIENCE, "oauth_issuer: remove"),
        ("https://login.example.com/.well-known/openid-configuration", AUDIENCE, "metadata document"),
    ],
)
def test_invalid_settings_are_refused(issuer_url, audience, expected):
    with pytest.raises(ConfigurationError, match=expected) as exception_info:
        AccessControl(Settings(oauth_issuer=issuer_url, oauth_audience=audience))
    assert "s3cret" not in str(exception_info.value)
