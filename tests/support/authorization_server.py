"""An OAuth authorization server on loopback, built with Authlib. It has no login page: `user_claims` is the user."""

import logging
import threading
import time
from types import SimpleNamespace

import flask
from authlib.integrations import flask_oauth2
from authlib.integrations.sqla_oauth2 import OAuth2ClientMixin
from authlib.oauth2.rfc6749.grants import AuthorizationCodeGrant
from authlib.oauth2.rfc7591 import ClientRegistrationEndpoint
from authlib.oauth2.rfc7636 import CodeChallenge
from authlib.oauth2.rfc9068 import JWTBearerTokenGenerator
from joserfc import jwk, jwt
from werkzeug.serving import make_server

JWKS_PATH = "/keys"


def generate_key(key_type="EC", size_or_curve="P-256", **parameters):
    return jwk.generate_key(key_type, size_or_curve, parameters or None, auto_kid=True)


class AuthorizationServer:
    """`with` starts and stops it. The issuer is its origin plus `issuer_path`.

    Tests may change `keys` (the last one signs), `metadata`, `user_claims`, and `responses` (a Flask response, or a
    function that returns one, for a path). `request_paths` records every request.
    """

    def __init__(self, issuer_path="", metadata_path="/.well-known/oauth-authorization-server", ssl_context=None):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app = flask.Flask(__name__)
        self._server = make_server("127.0.0.1", 0, self._app, threaded=True, ssl_context=ssl_context)
        origin = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self._server.port}"
        self.issuer = origin + issuer_path
        self.keys = [generate_key("RSA", 2048)]
        self.user_claims = {"sub": "user-1"}
        self.responses = {}
        self.request_paths = []
        self.metadata = {
            "issuer": self.issuer,
            "jwks_uri": origin + JWKS_PATH,
            "authorization_endpoint": f"{origin}/authorize",
            "token_endpoint": f"{origin}/token",
            "registration_endpoint": f"{origin}/register",
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_methods_supported": ["none"],
            "code_challenge_methods_supported": ["S256"],
        }
        self._app.before_request(self._intercept_request)
        self._app.add_url_rule(metadata_path, "metadata", lambda: self.metadata)
        self._app.add_url_rule(JWKS_PATH, "keys", lambda: jwk.KeySet(self.keys).as_dict(private=False))
        _add_oauth_endpoints(self._app, self)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def create_token(self, audience, key=None, header=None, **claims):
        """Return a signed access token without a login. A claim or header parameter that is None is left out."""
        key = key or self.keys[-1]
        algorithm = {"RSA": "RS256", "EC": "ES256", "OKP": "EdDSA", "oct": "HS256"}[key.key_type]
        header = _drop_none_values({"alg": algorithm, "kid": key.kid, **(header or {})})
        claims = {"iss": self.issuer, "aud": audience, "sub": "user-1", "exp": int(time.time()) + 3600, **claims}
        return jwt.encode(header, _drop_none_values(claims), key, algorithms=[header["alg"]])

    def _intercept_request(self):
        self.request_paths.append(flask.request.path)
        response = self.responses.get(flask.request.path)
        return response() if callable(response) else response


def _drop_none_values(values):
    return {name: value for name, value in values.items() if value is not None}


def _add_oauth_endpoints(app, server):
    """Add dynamic client registration, and the authorization code grant with PKCE and resource indicators."""
    clients, codes = {}, {}

    class Registration(ClientRegistrationEndpoint):
        def authenticate_token(self, request):
            return True

        def get_server_metadata(self):
            return server.metadata

        def save_client(self, client_info, client_metadata, request):
            client = clients[client_info["client_id"]] = OAuth2ClientMixin()
            vars(client).update(client_info)
            client.set_client_metadata(client_metadata)
            return client

    class CodeGrant(AuthorizationCodeGrant):
        TOKEN_ENDPOINT_AUTH_METHODS = ("none",)

        def save_authorization_code(self, code, request):
            parameters = request.payload.data
            codes[code] = SimpleNamespace(
                code=code,
                user=request.user,
                code_challenge=parameters["code_challenge"],
                code_challenge_method=parameters["code_challenge_method"],
                get_redirect_uri=lambda: parameters["redirect_uri"],
                get_scope=lambda: parameters.get("scope", ""),
            )

        def query_authorization_code(self, code, client):
            return codes.get(code)

        def delete_authorization_code(self, authorization_code):
            del codes[authorization_code.code]

        def authenticate_user(self, authorization_code):
            return authorization_code.user

    class TokenGenerator(JWTBearerTokenGenerator):
        def resolve_jwks(self):
            return jwk.KeySet(server.keys[-1:])

        def get_audiences(self, client, user, scope, request):
            return request.payload.data["resource"]

        def get_extra_claims(self, client, grant_type, user, scope, request):
            return user.claims

    def authorize_user():
        claims = server.user_claims
        user = SimpleNamespace(claims=claims, get_user_id=lambda: claims["sub"])
        return oauth.create_authorization_response(grant_user=user, grant=oauth.get_consent_grant(end_user=user))

    oauth = flask_oauth2.AuthorizationServer(app, query_client=clients.get, save_token=lambda token, request: None)
    oauth.register_endpoint(Registration)
    oauth.register_grant(CodeGrant, [CodeChallenge()])
    oauth.register_token_generator("default", TokenGenerator(server.issuer))
    app.add_url_rule("/authorize", "authorize", authorize_user)
    app.add_url_rule("/token", "token", oauth.create_token_response, methods=["POST"])
    app.add_url_rule(
        "/register", "register", lambda: oauth.create_endpoint_response(Registration.ENDPOINT_NAME), methods=["POST"]
    )
