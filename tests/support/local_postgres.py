"""PostgreSQL from local binaries."""

import re
import signal
import sys

from support.binaries import find_binary, uses_oldest_servers
from support.local_server import LocalServer

OLDEST_VERSION = 12
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "shared_preload_libraries": "pg_stat_statements",
    "shared_buffers": "32MB",
    "fsync": "off",
    "full_page_writes": "off",
    "synchronous_commit": "off",
}
PASSWORD_HBA = """\
local all all scram-sha-256
host all all 127.0.0.1/32 scram-sha-256
host replication all 127.0.0.1/32 scram-sha-256
"""


class LocalPostgres(LocalServer):
    """A PostgreSQL server, optionally a standby of the running server `standby_of`.

    `settings` and `hba` (the text of pg_hba.conf) are read at each start.
    """

    user = "postgres"
    # The "fast" shutdown. SIGTERM would wait for clients to disconnect.
    stop_signal = signal.SIGINT

    def __init__(self, version=None, settings=None, hba=PASSWORD_HBA, standby_of=None):
        version = version or (OLDEST_VERSION if uses_oldest_servers() else None)
        prefix = "postgres-oldest" if version == OLDEST_VERSION else "postgres"
        super().__init__(find_binary("postgres", prefix, re.compile(rf"\) {version}\b") if version else None))
        self.settings = SETTINGS | (settings or {})
        self.hba = hba
        self.standby_of = standby_of
        self.socket = self.directory / f".s.PGSQL.{self.port}"
        self.url = f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/postgres"

    def _create_data_directory(self):
        if self.standby_of:
            source = f"--dbname={self.standby_of.url}"
            self._run_program(
                self.find_program("pg_basebackup"),
                source,
                "-D",
                self.data_directory,
                "-R",
                "--checkpoint=fast",
                "--no-sync",
            )
        else:
            super()._create_data_directory()

    def _initialize(self, data):
        self._run_program(
            self.find_program("initdb"),
            f"--pgdata={data}",
            f"--username={self.user}",
            f"--pwfile={self.write_file('password', self.password)}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            f"--locale={'C.UTF-8' if sys.platform == 'linux' else 'en_US.UTF-8'}",
            "--no-sync",
        )

    def _build_command(self):
        instance_settings = {
            "port": self.port,
            "unix_socket_directories": self.directory,
            "hba_file": self.write_file("pg_hba.conf", self.hba),
        }
        options = [f"--{name}={value}" for name, value in (instance_settings | self.settings).items()]
        return [self.program, "-D", self.data_directory, *options]

    def _is_ready(self):
        # Read the status from postmaster.pid, as pg_ctl does, because a test's `hba` may reject every login.
        try:
            lines = (self.data_directory / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self.process.pid)] and lines[-1].strip() == "ready"

    def _get_crash_signal(self):
        # The "immediate" shutdown. SIGKILL would leave the backends running.
        return signal.SIGQUIT
