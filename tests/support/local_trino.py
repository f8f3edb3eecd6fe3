"""A Trino server from the tools directory, with a minimal configuration."""

import base64
import hashlib
import json
from contextlib import closing
from functools import cache

from support.binaries import PrerequisiteMissingError, find_binary, get_tools_directory
from support.certificates import CertificateAuthority
from support.local_server import PASSWORD, LocalServer, find_free_port

PLUGINS = ("tpch", "memory", "postgresql", "password-authenticators")
JVM_OPTIONS = (
    "-Xmx1500m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Xss2m",
    "-Djdk.attach.allowAttachSelf=true",
)
# Each user sees only the catalogs that its tests are about.
CATALOG_ACCESS = [
    {"user": "admin", "allow": "all"},
    {"user": "test_writer", "catalog": "memory", "allow": "all"},
    {"user": "analyst", "catalog": "tpch|memory", "allow": "all"},
    {"user": "reader", "catalog": "tpch|memory", "allow": "read-only"},
    {"user": "federated", "catalog": "tpch|remote", "allow": "all"},
]
ACCESS_RULES = {
    "catalogs": CATALOG_ACCESS,
    "functions": [{"privileges": ["EXECUTE"]}],
    "system_session_properties": [{"user": "reader", "allow": False}, {"allow": True}],
}


class LocalTrino(LocalServer):
    """A Trino server. HTTP on `port` accepts any user; HTTPS on `tls_port` needs `password` or a `jwt_secret` JWT.

    The catalog `remote` is the PostgreSQL server that a test starts on `remote_port`. With `worker_of`, this is a
    worker of that coordinator. A coordinator with `schedules_on_coordinator=False` schedules no tasks on itself.
    """

    start_timeout = 240
    jwt_secret = b"a secret of at least thirty-two bytes, for tests"

    def __init__(self, schedules_on_coordinator=True, worker_of=None):
        self.home = get_tools_directory() / "trino/opt/trino-server"
        if not self.home.is_dir():
            raise PrerequisiteMissingError(f"Found no Trino in {self.home}; see docs/testing.md.")
        super().__init__(find_binary("java", "trino"))
        self.schedules_on_coordinator = schedules_on_coordinator
        self.coordinator = worker_of or self
        self.tls_port = find_free_port()
        self.remote_port = worker_of.remote_port if worker_of else find_free_port()
        self.authority = CertificateAuthority(self.directory)
        self.url = self.build_url("test_writer")

    def build_url(self, user, path=""):
        return f"trino://{user}@127.0.0.1:{self.port}{path}"

    def connect(self, user="admin", **options):
        import trino

        return trino.dbapi.connect("127.0.0.1", self.port, user, timezone="UTC", source="tests", **options)

    def fetch_rows(self, sql, **options):
        with closing(self.connect(**options)) as connection:
            return [tuple(row) for row in connection.cursor().execute(sql).fetchall()]

    def list_queries(self):
        """Return the server's log of recent queries, oldest first."""
        return sorted(self.fetch_json("/v1/query"), key=lambda query: query["queryId"])

    def count_running_statements(self, marker):
        unfinished = [query for query in self.list_queries() if query["state"] not in ("FINISHED", "FAILED")]
        return sum(marker in query["query"] for query in unfinished)

    def fetch_json(self, path):
        import requests

        return requests.get(f"http://127.0.0.1:{self.port}{path}", headers={"X-Trino-User": "admin"}, timeout=30).json()

    def stop(self):
        self.kill()  # A clean shutdown takes seconds, and the server has no persistent data.

    def _create_data_directory(self):
        self._initialize(self.data_directory)  # No template is copied: the configuration contains this server's ports.

    def _initialize(self, data):
        for directory in (data, self.directory / "plugin", self.directory / "etc/catalog"):
            directory.mkdir(parents=True)
        for plugin in PLUGINS:
            (self.directory / "plugin" / plugin).symlink_to(self.home / "plugin" / plugin)
        self._write_properties("catalog/tpch", {"connector.name": "tpch", "tpch.splits-per-node": 2})
        self._write_properties("catalog/memory", {"connector.name": "memory", "memory.splits-per-node": 1})
        self._write_properties(
            "catalog/remote",
            {
                "connector.name": "postgresql",
                "connection-url": f"jdbc:postgresql://127.0.0.1:{self.remote_port}/postgres?sslmode=disable",
                "connection-user": "postgres",
                "connection-password": PASSWORD,
            },
        )
        rules = self.write_file("rules.json", json.dumps(ACCESS_RULES))
        self._write_properties("access-control", {"access-control.name": "file", "security.config-file": rules})
        self._write_properties(
            "config",
            {
                "coordinator": str(self.coordinator is self).lower(),
                "node.environment": "tests",
                "node.bind-ip": "127.0.0.1",
                "node.internal-address": "127.0.0.1",
                "http-server.http.port": self.port,
                "http-server.log.enabled": "false",
                "discovery.uri": f"http://127.0.0.1:{self.coordinator.port}",
                "internal-communication.shared-secret": PASSWORD,
                "task.concurrency": 1,
                "task.info.max-age": "30s",
                **(self._configure_coordinator() if self.coordinator is self else {}),
            },
        )

    def _configure_coordinator(self):
        identity = self.authority.issue_server_certificate()
        passwords = self.write_file("passwords", f"analyst:{_hash_password(PASSWORD)}\n")
        self._write_properties(
            "password-authenticator", {"password-authenticator.name": "file", "file.password-file": passwords}
        )
        return {
            "node-scheduler.include-coordinator": str(self.schedules_on_coordinator).lower(),
            "query.max-history": 150,
            "query.min-expire-age": "10s",
            "http-server.https.enabled": "true",
            "http-server.https.port": self.tls_port,
            "http-server.https.keystore.path": self.write_file(
                "tls.pem", identity.key.read_text() + identity.certificate.read_text()
            ),
            "http-server.authentication.type": "PASSWORD,JWT",
            "http-server.authentication.allow-insecure-over-http": "true",
            "http-server.authentication.jwt.key-file": self.write_file(
                "jwt.key", base64.b64encode(self.jwt_secret).decode()
            ),
        }

    def _write_properties(self, name, values):
        self.write_file(f"etc/{name}.properties", "".join(f"{key}={value}\n" for key, value in values.items()))

    def _build_command(self):
        options = (*JVM_OPTIONS, "-Dconfig=etc/config.properties", "-Dfile.encoding=UTF-8")
        return [self.program, *options, "-cp", f"{self.home}/lib/*", "io.trino.server.TrinoServer"]

    def _is_ready(self):
        if "SERVER STARTED" not in self.log_path.read_text(errors="replace"):
            return False
        if self.coordinator is self and not self.schedules_on_coordinator:
            return True
        import trino

        try:  # It has no nodes for a moment after it has started.
            return bool(self.coordinator.fetch_rows("SELECT count(*) FROM tpch.tiny.region"))
        except trino.exceptions.TrinoQueryError:
            return False


@cache
def get_shared_trino():
    server = LocalTrino()
    server.start()
    return server


def _hash_password(password):
    salt = b"not random"
    return f"1000:{salt.hex()}:{hashlib.pbkdf2_hmac('sha1', password.encode(), salt, 1000).hex()}"
