"""MySQL or MariaDB from local binaries."""

import re
import socket

from support.binaries import find_binary, uses_oldest_servers
from support.local_server import LocalServer

OPTIONS = [
    "--bind-address=127.0.0.1",
    "--character-set-server=utf8mb4",
    "--performance-schema=ON",
    # Unrestricted, so that a test of file access observes dbmcp's refusal and not the server's.
    "--secure-file-priv=",
    "--skip-log-bin",
    "--innodb-buffer-pool-size=64M",
    "--innodb-doublewrite=0",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
]
FLAVOR_OPTIONS = {
    "mysql": ["--mysqlx=OFF", "--innodb-redo-log-capacity=32M"],
    "mysql-oldest": ["--innodb-log-file-size=32M"],
    "mariadb": ["--innodb-log-file-size=32M", "--debug-no-sync"],
}


class LocalMySQL(LocalServer):
    """A MySQL or MariaDB server. `options` are its command-line options, read at each start; `system_zone` its TZ."""

    user = "root"

    def __init__(self, flavor="mysql", options=(), system_zone="UTC"):
        if flavor == "mysql" and uses_oldest_servers():
            flavor = "mysql-oldest"
        if flavor == "mariadb":
            super().__init__(find_binary("mariadbd"))
        elif flavor == "mysql-oldest":
            super().__init__(find_binary("mysqld", flavor, re.compile(r"Ver 5\.7\.")))
        else:
            # Debian's mysqld is MariaDB.
            super().__init__(find_binary("mysqld", "mysql", re.compile(r"Ver (?!.*MariaDB)")))
        self.flavor = flavor
        self.engine = flavor.removesuffix("-oldest")
        self.options = list(options)
        self.system_zone = system_zone
        if flavor == "mysql-oldest":
            # conda-forge's build looks in the wrong directories, and every error message is then empty.
            prefix = self.program.parent.parent
            self.options += [f"--lc-messages-dir={prefix}/share/mysql", f"--plugin-dir={prefix}/lib/plugin"]
        self.socket = self.directory / "mysql.sock"
        self.url = f"mysql://{self.user}:{self.password}@127.0.0.1:{self.port}"

    def _initialize(self, data):
        options = ["--no-defaults", f"--datadir={data}", f"--tmpdir={self.directory}", *FLAVOR_OPTIONS[self.flavor]]
        set_password = f"ALTER USER root@localhost IDENTIFIED BY '{self.password}';\n"
        if self.flavor == "mariadb":
            # The installer also makes root accounts for other host names, without a password.
            only_localhost = "DELETE FROM mysql.global_priv WHERE host <> 'localhost';\nFLUSH PRIVILEGES;\n"
            self._run_program(
                self.find_program("mariadb-install-db"),
                *options,
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                f"--extra-file={self.write_file('init.sql', only_localhost + set_password)}",
            )
        else:
            init_file = f"--init-file={self.write_file('init.sql', set_password)}"
            self._run_program(self.program, *options, *OPTIONS, "--initialize-insecure", init_file)

    def _build_command(self):
        return [
            "env",
            f"TZ={self.system_zone}",
            self.program,
            "--no-defaults",
            f"--datadir={self.data_directory}",
            f"--tmpdir={self.directory}",
            f"--socket={self.socket}",
            f"--port={self.port}",
            *OPTIONS,
            *FLAVOR_OPTIONS[self.flavor],
            *self.options,
        ]

    def _is_ready(self):
        # Wait for the greeting only: a login would fill the caching_sha2_password cache, which tests need empty.
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as probe:
                return bool(probe.recv(1))
        except OSError:
            return False
