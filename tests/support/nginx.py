"""Run a real nginx on a loopback port, with the configuration from a page of the docs."""

import re
import subprocess
from contextlib import contextmanager

from support.binaries import find_binary
from support.http_server import accepts_connections
from support.local_server import SERVER_USER, chown_to_server_user, create_server_directory
from support.polling import wait_until


@contextmanager
def run_nginx(page_path, port, replicas, identity=None):
    """Run the `nginx` block of `page_path` on `port`, in front of `replicas`. `identity` is its TLS certificate."""
    directory = create_server_directory()
    (site_config,) = re.findall(r"```nginx\n(.*?)```", page_path.read_text(encoding="utf-8"), re.DOTALL)
    site_config = re.sub(r"listen \d+", f"listen 127.0.0.1:{port}", site_config)
    ports = (replica.port for replica in replicas)
    site_config = re.sub(r"(?<=server 127\.0\.0\.1:)\d+", lambda _: str(next(ports)), site_config)
    if identity:
        for directive, path in (("ssl_certificate", identity.certificate), ("ssl_certificate_key", identity.key)):
            path.copy_into(directory)
            site_config = re.sub(f"{directive} .*", f"{directive} {path.name};", site_config)
    temp_path_directives = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(
        f"daemon off; pid pid; events {{}} http {{ access_log off; {temp_path_directives} {site_config} }}"
    )
    chown_to_server_user(directory)
    argv = [find_binary("nginx"), "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(argv, user=SERVER_USER) as process:
        try:
            wait_until(lambda: accepts_connections(port), description="nginx to listen")
            yield
        finally:
            process.terminate()
