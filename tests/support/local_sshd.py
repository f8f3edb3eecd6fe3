"""An OpenSSH server on loopback, with its own keys and a client config that uses nothing of the developer's."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from support.binaries import PrerequisiteMissingError, find_binary
from support.local_server import SERVER_USER, create_server_directory, find_free_port
from support.polling import wait_until

# As root, sshd runs as the account that .ci/install creates. It rejects logins to SERVER_USER, which is locked.
SSHD_USER = "dbmcp-sshd" if SERVER_USER else None


def generate_ssh_key(path):
    """Write a new private key to `path`, and return its public key."""
    command = [find_binary("ssh-keygen", "openssh"), "-q", "-t", "ed25519", "-N", "", "-f", path]
    subprocess.run(command, check=True)
    return Path(f"{path}.pub").read_text()


def list_processes():
    """Return the parent's ID and the command line of each process that is not a zombie, by process ID."""
    output = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,stat=,args="], text=True, errors="replace")
    rows = (line.split(None, 3) for line in output.splitlines())
    return {int(row[0]): (int(row[1]), row[3]) for row in rows if not row[2].startswith("Z")}


def list_descendants(process_id):
    """Return the command line of each descendant of `process_id`, by process ID."""
    processes = list_processes()
    descendants = {}
    parents = {process_id}
    while parents:
        parents = {child for child, (parent, _) in processes.items() if parent in parents}
        descendants |= {child: processes[child][1] for child in parents}
    return descendants


class LocalSshd:
    """A bastion that accepts `client_key`. `options` are further lines of sshd_config."""

    def __init__(self, *options):
        self._program = find_binary("sshd", "openssh")
        self.directory = create_server_directory()
        self.port = find_free_port()
        self.user = SSHD_USER or getpass.getuser()
        self.client_key = self.directory / "client_key"
        self.authorized_keys = self.directory / "authorized_keys"
        self.authorized_keys.write_text(generate_ssh_key(self.client_key))
        self.known_hosts_line = f"[127.0.0.1]:{self.port} {generate_ssh_key(self.directory / 'host_key')}"
        self.log_path = self.directory / "log"
        self._config_path = self.directory / "sshd_config"
        lines = [
            *options,
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.directory}/host_key",
            f"AuthorizedKeysFile {self.authorized_keys}",
            "StrictModes no",
            "PidFile none",
            "PerSourcePenalties no",
        ]
        self._config_path.write_text("\n".join(lines) + "\n")
        try:
            for path in (self.directory, *self.directory.iterdir()):
                shutil.chown(path, self.user)
        except LookupError:
            raise PrerequisiteMissingError(f"There is no user {self.user}; run .ci/install.") from None
        self._process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        with self.log_path.open("ab") as log:
            command = [self._program, "-D", "-e", "-f", self._config_path]
            self._process = subprocess.Popen(command, user=SSHD_USER, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_until(self._is_listening, description="sshd to start")

    def stop(self):
        """Stop the server and drop its sessions."""
        if self._process:
            for process_id in [*list_descendants(self._process.pid), self._process.pid]:
                with suppress(ProcessLookupError):
                    os.kill(process_id, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def count_logins(self):
        return self.log_path.read_text().count("Accepted publickey")

    def format_host_block(self, name="bastion", *options):
        """Return a `Host` block for this server. `options` take precedence."""
        defaults = ["HostName 127.0.0.1", f"Port {self.port}", f"User {self.user}", f"IdentityFile {self.client_key}"]
        return "\n  ".join([f"Host {name}", *options, *defaults]) + "\n"

    def write_client_config(self, directory, text=None, known_hosts=None):
        """Write `text` (default: the Host `bastion`) and a known_hosts file. Return the settings that use them."""
        (directory / "known_hosts").write_text(self.known_hosts_line if known_hosts is None else known_hosts)
        path = directory / "ssh config"
        path.write_text(
            f"{text or self.format_host_block()}Host *\n  UserKnownHostsFile {directory}/known_hosts\n"
            "  GlobalKnownHostsFile none\n  IdentityAgent none\n"
        )
        return {"ssh": "bastion", "ssh_config": path}

    def _is_listening(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"sshd exited:\n{self.log_path.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
