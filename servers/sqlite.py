"""The `dbmcp-sqlite` command."""

import argparse
import os

from dbmcp.cli.lifecycle import run_command_and_exit
from dbmcp.cli.options import add_setting_flags, build_config, create_parser
from dbmcp.cli.serve import run_serve_command
lazy from dbmcp.cli.demo_database import create_temporary_demo_database


def main() -> None:
    """Serve the SQLite file that the command line names, or the demo database, then exit."""
    parser = create_parser("dbmcp-sqlite", "Serves a SQLite file to an AI agent, over MCP.")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("target", nargs="?", metavar="PATH", help="the file, or a sqlite:/// URL")
    source.add_argument("--db-path", metavar="PATH", help="the same")
    source.add_argument("--demo", action="store_true", help="serve a generated shop database")
    add_setting_flags(parser)
    run_command_and_exit(lambda: _serve_file_or_demo(parser.parse_args()))


def _serve_file_or_demo(options: argparse.Namespace) -> None:
    if not options.demo:
        options.target = options.target or options.db_path
        return run_serve_command(build_config(options, "sqlite"))
    with create_temporary_demo_database() as (path, notes_path):
        options.target = str(path)
        if not os.environ.get("DBMCP_NOTES"):
            options.notes = options.notes or [str(notes_path)]
        return run_serve_command(build_config(options, "sqlite"))
