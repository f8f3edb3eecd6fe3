"""One server for each engine, shared by the whole process."""

import atexit
import os
import re
import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial

from support.binaries import PrerequisiteMissingError, uses_oldest_servers
from support.local_mysql import LocalMySQL
from support.local_postgres import LocalPostgres
from support.polling import wait_until


@dataclass(frozen=True)
class ServerSpec:
    """The two ways to start an engine's server: call `create_local`, or run the container in the other fields."""

    create_local: Callable
    image: str
    command: str
    password_variable: str
    port: int
    url: str
    # The images first start a temporary server without TCP, so this log line names the port.
    ready_pattern: str


SERVER_SPECS = {
    "postgres": ServerSpec(
        create_local=LocalPostgres,
        image="postgres:18.1",
        command="-c fsync=off -c shared_preload_libraries=pg_stat_statements",
        password_variable="POSTGRES_PASSWORD",
        port=5432,
        url="postgresql://postgres:{password}@{address}/postgres",
        ready_pattern=r'(?s)"0\.0\.0\.0", port 5432.*ready to accept connections',
    ),
    "mysql": ServerSpec(
        create_local=partial(LocalMySQL, "mysql"),
        image="mysql:9.6.0",
        command="--skip-log-bin --secure-file-priv=",
        password_variable="MYSQL_ROOT_PASSWORD",
        port=3306,
        url="mysql://root:{password}@{address}",
        ready_pattern=r"port: 3306\b",
    ),
    "mariadb": ServerSpec(
        create_local=partial(LocalMySQL, "mariadb"),
        image="mariadb:10.11.15",
        command="--performance-schema=ON",
        password_variable="MARIADB_ROOT_PASSWORD",
        port=3306,
        url="mysql://root:{password}@{address}",
        ready_pattern=r"port: 3306\b",
    ),
}


@cache
def get_server_url(engine):
    """Return a superuser URL: DBMCP_TEST_<ENGINE>_URL, else that of a new container, else of a new local server."""
    variable = f"DBMCP_TEST_{engine.upper()}_URL"
    if url := os.environ.get(variable):
        return url
    if not uses_oldest_servers() and _is_docker_available():
        return _start_container(SERVER_SPECS[engine])
    try:
        server = SERVER_SPECS[engine].create_local()
    except PrerequisiteMissingError as error:
        raise PrerequisiteMissingError(
            f"No {engine} server: {variable} is not set and Docker is not available. {error}"
        ) from None
    server.start()
    return server.url


@cache
def _is_docker_available():
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            # Docker on Windows may be set to run Windows containers only.
            return client.info()["OSType"] == "linux"
    except docker.errors.DockerException, OSError:
        return False


def _start_container(spec):
    from testcontainers.core.container import DockerContainer

    container = DockerContainer(spec.image, command=spec.command)
    password = secrets.token_hex(16)
    # Without an address, Docker publishes the superuser's port on every interface.
    container.ports[f"{spec.port}/tcp"] = ("127.0.0.1", None)
    container.with_env(spec.password_variable, password).start()
    atexit.register(container.stop)
    logs = container.get_wrapped_container().logs
    wait_until(
        lambda: re.search(spec.ready_pattern, logs().decode()), timeout=180, description=f"{spec.image} to start"
    )
    address = f"127.0.0.1:{container.get_exposed_port(spec.port)}"
    return spec.url.format(password=password, address=address)
