"""The `dbmcp-postgres` command."""

from dbmcp.cli.lifecycle import run_command_and_exit
from dbmcp.cli.options import add_setting_flags, build_config, create_parser
from dbmcp.cli.serve import run_serve_command


def main() -> None:
    """Serve the PostgreSQL database that the command line names, then exit."""
    parser = create_parser("dbmcp-postgres", "Serves PostgreSQL to an AI agent, over MCP.")
    parser.add_argument("target", nargs="?", metavar="URL", help="default: DATABASE_URL, then what psql would use")
    add_setting_flags(parser)
    run_command_and_exit(lambda: run_serve_command(build_config(parser.parse_args(), "postgres")))
