"""The `dbmcp-mysql` command."""

from dbmcp.cli.lifecycle import run_command_and_exit
from dbmcp.cli.options import add_setting_flags, build_config, create_parser
from dbmcp.cli.serve import run_serve_command


def main() -> None:
    """Serve the MySQL or MariaDB database that the command line names, then exit."""
    parser = create_parser("dbmcp-mysql", "Serves MySQL or MariaDB to an AI agent, over MCP.")
    parser.add_argument("target", nargs="?", metavar="URL", help="default: DATABASE_URL, then MYSQL_* and ~/.my.cnf")
    add_setting_flags(parser)
    run_command_and_exit(lambda: run_serve_command(build_config(parser.parse_args(), "mysql")))
