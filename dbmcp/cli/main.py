"""The `dbmcp` command."""

import argparse

from dbmcp.cli.lifecycle import run_command_and_exit
from dbmcp.cli.options import TARGET_HELP, RedactingArgumentParser, add_setting_flags, build_config, create_parser
lazy from dbmcp.cli.call import run_call_command
lazy from dbmcp.cli.check import run_check_command
lazy from dbmcp.cli.demo import run_demo_command
lazy from dbmcp.cli.host_config import print_host_entry
lazy from dbmcp.cli.serve import run_serve_command

HOST_NAMES = ("reasonix", "claude", "iris", "cursor", "vscode", "codex")


def main() -> None:
    """Run the subcommand in `sys.argv`, and exit with its status."""
    run_command_and_exit(lambda: _dispatch_command(_build_parser().parse_args()))


def _build_parser() -> RedactingArgumentParser:
    parser = create_parser("dbmcp", "Lets an AI agent work safely with SQL databases, over MCP.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    serve_parser = add_command("serve", "Serve one database, or all those in a config file.")
    check_parser = add_command("check", "Try the connection, and report what the account can do.")
    call_parser = add_command("call", "Run one tool from a shell.")
    call_parser.add_argument("target", metavar="TARGET", help=f"{TARGET_HELP}; or a .toml config file")
    call_parser.add_argument("tool", metavar="TOOL")
    call_parser.add_argument("arguments", nargs="*", metavar="NAME=VALUE", help="a list is comma-separated, or JSON")
    config_parser = add_command("config", "Print the entry for a host's configuration.")
    config_parser.add_argument("mcp_host", choices=HOST_NAMES, metavar="HOST", help=", ".join(HOST_NAMES))
    for subparser in (serve_parser, check_parser, config_parser):
        subparser.add_argument("target", nargs="?", metavar="TARGET", help=f"{TARGET_HELP}; default: DATABASE_URL")
        subparser.add_argument("--config", metavar="FILE", help="a TOML file of databases, settings and saved queries")
    for subparser in (serve_parser, check_parser, call_parser, config_parser):
        add_setting_flags(subparser)
    add_command("demo", "Build a sample database, and ask the server about its sign-ups.")
    return parser


def _dispatch_command(options: argparse.Namespace) -> int | None:
    match options.command:
        case "serve":
            run_serve_command(build_config(options))
        case "call":
            return run_call_command(build_config(options), options.tool, options.arguments)
        case "check":
            return run_check_command(options)
        case "config":
            print_host_entry(options)
        case "demo":
            run_demo_command()
    return None
