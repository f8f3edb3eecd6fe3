"""Run PgBouncer in transaction mode, in front of a LocalPostgres."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

from support import find_binary, find_free_port, wait_until
from support.local_server import SERVER_USER, chown_to_server_user, create_server_directory


@contextmanager
def run_pgbouncer(server, database, pool_size):
    """Yield a URL that reaches `database` through a pool of `connections` server connections."""
    program = find_binary("pgbouncer")
    directory = create_server_directory()
    port = find_free_port()
    (directory / "users").write_text(f'"{server.user}" "{server.password}"\n')
    (directory / "ini").write_text(
        f"[databases]\npooled = host=127.0.0.1 port={server.port} dbname={database}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n"
        f"default_pool_size = {pool_size}\nauth_type = scram-sha-256\nauth_file = {directory}/users\n"
    )
    chown_to_server_user(directory)
    with subprocess.Popen([program, "-q", directory / "ini"], user=SERVER_USER) as process:
        try:
            wait_until(lambda: _is_listening(port), description="PgBouncer to start")
            yield f"postgresql://{server.user}:{server.password}@127.0.0.1:{port}/pooled"
        finally:
            process.kill()
            shutil.rmtree(directory)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
