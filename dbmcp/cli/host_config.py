"""`dbmcp config`: prints a host's config entry to stdout, and instructions to stderr. Neither contains a secret."""

import argparse
import asyncio
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dbmcp.cli.host_config_formats import HOST_FORMATS, EnvironmentVariable, HostEntry, HostFormat
from dbmcp.cli.options import ConfigSources
from dbmcp.config.model import FILES_DATABASE_NAME, Config
from dbmcp.config.settings import (
    CommandLine,
    Settings,
    format_flag_name,
    format_variable_name,
    merge_settings,
    parse_environment_and_flags,
)
from dbmcp.engines.registry import create_engine, get_engine_entry, is_engine_variable, strip_target_quotes
from dbmcp.engines.relative_paths import resolve_relative_paths
from dbmcp.errors import ConfigurationError
from dbmcp.service.service import Service
lazy from dbmcp.config.toml_file import TomlTable
lazy from dbmcp.mcp_server.http.access_control import LOOPBACK_NAMES, format_host_for_url
lazy from dbmcp.mcp_server.http.transports import ENDPOINT_PATHS
lazy from dbmcp.tools.query import TOOL as QUERY_TOOL

TIMEOUT_MARGIN_SECONDS = 5
DEFAULT_ENTRY_NAME = "db"

_SECRET = re.compile(r":.*@|(passw(or)?d|pwd|secret|token|credentials?)\s*=", re.IGNORECASE | re.DOTALL)
_URL_PREFIX_WITHOUT_PASSWORD = re.compile(r"^[\w:+]+://[^:@]*@(?=[^@]*$)")
_WHOLE_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-[^}]*)?\}|\$([A-Za-z_]\w*)")
# A secret among a command's arguments: `token=…`, `--password …`, `Bearer …`, `user:password@`, or `echo …`.
_SECRET_IN_COMMAND = re.compile(
    r"(pass(w(or)?d|phrase)?|pwd|secret|token|credentials?|key|session)(=|: )|://[^/\s]*:\S*@|bearer\s"
    r"|\s--?([\w-]+-)?(password|passphrase|secret|token|key|session|u|user)\s|(^|[\s/'])(echo|printf)\s",
    re.IGNORECASE,
)


@dataclass
class ServeInvocation:
    """The arguments and environment with which a host starts `dbmcp serve`."""

    name: str
    settings: list[Settings]  # the server-wide settings, then each database's
    arguments: list[str] = field(default_factory=list)
    env: dict[str, EnvironmentVariable] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    is_local_file: bool = False
    has_roles: bool = False


def print_host_entry(options: argparse.Namespace) -> None:
    """Print the entry for `options.mcp_host`. Raise ConfigurationError if the target or a flag is invalid."""
    host_format = HOST_FORMATS[options.mcp_host]
    sources = ConfigSources(options)
    file_settings, flags = parse_environment_and_flags(sources.flag_values, sources.file_variables)
    if sources.env_file and os.environ.get(format_variable_name("env_file")):
        flags = flags.model_copy(update={"env_file": sources.env_file.path})
    if "transport" in file_settings.model_fields_set:
        flags = flags.model_copy(update={"transport": flags.transport})  # the entry's transport overrides the file's
    if sources.root_table:
        invocation = _build_invocation_for_config_file(sources, sources.root_table, flags)
    else:
        invocation = _build_invocation_for_target(sources, merge_settings(file_settings, flags), host_format)
    if flags.password_command:
        _add_password_command(invocation, flags.password_command)
    arguments = ["serve", *invocation.arguments, *_format_settings_as_flags(flags)]
    if any("${" in argument for argument in arguments):
        raise ConfigurationError(
            "A host would expand ${…} in a path, URL or flag as a variable. Write the value itself, "
            "or put the whole URL in an env file."
        )
    timeout_seconds = (
        math.ceil(max(settings.max_call_seconds for settings in invocation.settings)) + TIMEOUT_MARGIN_SECONDS
    )
    if flags.transport == "stdio":
        entry = HostEntry(
            invocation.name, timeout_seconds, argv=[*_get_dbmcp_command(), *arguments], env=invocation.env
        )
        advice = [*invocation.advice, *_warn_about_omitted_variables(invocation, sources)]
        if any(settings.ssh for settings in invocation.settings) and os.environ.get("SSH_AUTH_SOCK"):
            advice.append(
                "If ssh needs your agent and the host omits SSH_AUTH_SOCK, set IdentityAgent in ssh's config."
            )
    else:
        entry = _build_http_entry(invocation, timeout_seconds)
        advice = ["The host will not start this server: run `dbmcp serve` with the same target and flags."]
        if entry.token and not invocation.has_roles:
            advice.append("Give the server the same token.")
    print(host_format.format_entry(entry), flush=True)
    secret_instructions = [
        host_format.secret_instruction.format(name=variable.name, meaning=variable.description)
        for variable in entry.required_variables
    ]
    print(
        f"Add this to {host_format.config_location.format(name=entry.name)}.",
        *secret_instructions,
        *advice,
        sep="\n",
        file=sys.stderr,
    )


def _build_invocation_for_target(sources: ConfigSources, settings: Settings, host: HostFormat) -> ServeInvocation:
    def build_invocation_with_url_variable(name: str, variable: str) -> ServeInvocation:
        variable = variable if host.can_rename_variables else "DATABASE_URL"
        return ServeInvocation(
            name, [settings], env={"DATABASE_URL": EnvironmentVariable(variable, "the database's whole URL")}
        )

    reference = _WHOLE_VARIABLE.fullmatch(sources.target)
    target_variable = (reference[1] or reference[2]) if reference else "DATABASE_URL"
    if reference and target_variable not in sources.file_variables:
        return build_invocation_with_url_variable(DEFAULT_ENTRY_NAME, target_variable)
    if settings.transport != "stdio" and not sources.target:
        return ServeInvocation(DEFAULT_ENTRY_NAME, [settings])
    database = sources.build_config().databases[0]
    if database.name == FILES_DATABASE_NAME:  # there is no target
        return ServeInvocation(database.name, [settings], is_local_file=True)
    original_target = strip_target_quotes(database.target)
    create_engine(original_target, settings)  # validates the URL without connecting
    engine = get_engine_entry(original_target)
    name = engine.name
    is_local_file = engine.parse_path is not None
    target = (
        resolve_relative_paths(original_target, Path.cwd())
        if "://" in original_target or is_local_file
        else original_target
    )
    path_advice = ["In that URL, give each file's absolute path: the server may start in another directory."]
    if target == original_target:
        path_advice = []
    if (reference or not sources.target) and target_variable in sources.file_variables:
        arguments = [] if target_variable == "DATABASE_URL" else [f"${target_variable}"]
        return ServeInvocation(name, [settings], arguments, advice=path_advice, is_local_file=is_local_file)
    if "${" in sources.target:  # Expanded, it could put a secret in the entry.
        return ServeInvocation(name, [settings], [sources.target])
    is_path = Path(target).is_absolute()
    if is_path and os.path.exists(target):  # noqa: PTH110 (Path.exists can raise)
        if settings.transport == "stdio":
            asyncio.run(_check_database_file(target))
        return ServeInvocation(name, [settings], [target], is_local_file=is_local_file)
    if is_path or not _SECRET.search(_URL_PREFIX_WITHOUT_PASSWORD.sub("", unquote(original_target))):
        advice = [f"There is no file at {target} yet."] if is_path else []
        return ServeInvocation(name, [settings], [target], advice=advice, is_local_file=is_local_file)
    invocation = build_invocation_with_url_variable(
        name, f"DBMCP_{name.upper()}_URL" if sources.target else "DATABASE_URL"
    )
    invocation.advice += path_advice
    return invocation


async def _check_database_file(path: str) -> None:
    """Raise the engine's error for a file that it cannot read, such as one that is not a database."""
    async with Service(Config.for_single_database(path, Settings())) as service:
        await service.call_builtin_tool(QUERY_TOOL, {"sql": "SELECT 1"})


def _build_invocation_for_config_file(
    sources: ConfigSources, root_table: TomlTable, flags: Settings
) -> ServeInvocation:
    path = Path(root_table.file_name).absolute()
    invocation = ServeInvocation(
        DEFAULT_ENTRY_NAME, [flags], ["--config", str(path)], has_roles="roles" in root_table.values
    )
    # References without a default come last, because one of them makes the variable required.
    for name, has_default in sorted(root_table.iter_variable_references(), key=lambda reference: not reference[1]):
        if name in sources.file_variables:
            continue
        invocation.env[name] = EnvironmentVariable(name, f"the {name} that {path.name} uses", is_optional=has_default)
    # The host's environment may have variables that this process lacks. Without them, the file cannot be validated.
    has_all_variables = all(variable.is_optional or os.environ.get(name) for name, variable in invocation.env.items())
    if has_all_variables or flags.transport != "stdio":
        config = sources.build_config()
        invocation.settings = [config.settings, *(database.settings for database in config.databases)]
    if "transport" in root_table.values and "transport" not in flags.model_fields_set:
        invocation.arguments += [format_flag_name("transport"), flags.transport]
    return invocation


def _add_password_command(invocation: ServeInvocation, command: CommandLine) -> None:
    """Add `command` as a flag with absolute paths, or as a variable if it seems to hold a secret."""
    if _SECRET_IN_COMMAND.search(shlex.join(command.arguments)):
        variable = format_variable_name("password_command")
        invocation.env[variable] = EnvironmentVariable(variable, "the password command, which may hold a secret")
        return
    program, *arguments = command.arguments
    # Every host has the directories of os.defpath on its PATH.
    if (os.sep in program or not shutil.which(program, path=os.defpath)) and (program_path := shutil.which(program)):
        program = str(Path(program_path).absolute())
    arguments = [str(Path(argument).absolute()) if Path(argument).is_file() else argument for argument in arguments]
    invocation.arguments += [format_flag_name("password_command"), shlex.join([program, *arguments])]


def _format_settings_as_flags(flags: Settings) -> Iterable[str]:
    for name, value in flags:
        if name not in flags.model_fields_set or isinstance(value, CommandLine):
            continue
        if isinstance(value, bool):
            yield format_flag_name(name if value else f"no_{name}")
            continue
        if isinstance(value, tuple):
            text = ",".join(map(str, value))
        elif isinstance(value, float):
            text = f"{value:g}"
        else:
            text = "" if value is None else str(value)
        if text.startswith("-"):  # as a separate argument, it would be parsed as a flag
            yield f"{format_flag_name(name)}={text}"
        else:
            yield format_flag_name(name)
            yield text


def _get_dbmcp_command() -> list[str]:
    """Return the command that starts dbmcp, with an absolute path, because hosts seldom have the shell's PATH.

    Symbolic links are not resolved, because an upgrade may move their targets.
    """
    script_path = Path(sys.argv[0]).absolute()
    if script_path.stem == "dbmcp" and (script := shutil.which("dbmcp", path=script_path.parent)):
        return [str(Path(script).absolute())]
    return [sys.executable, "-P", "-m", "dbmcp"]  # without -P, modules in the working directory take precedence


def _warn_about_omitted_variables(invocation: ServeInvocation, sources: ConfigSources) -> list[str]:
    setting_variables = set(map(format_variable_name, Settings.model_fields)) - {format_variable_name("env_file")}
    needed_variables = setting_variables | sources.file_referenced_names
    names = [
        name
        for name in sorted(os.environ.keys() - invocation.env.keys() - sources.file_variables.keys())
        if name in needed_variables or (not invocation.is_local_file and is_engine_variable(name))
    ]
    return [f"Set here, but not in the entry: {', '.join(names)}. Add any that the server needs."] if names else []


def _build_http_entry(invocation: ServeInvocation, timeout_seconds: int) -> HostEntry:
    settings = invocation.settings[0]
    variable = format_variable_name("token")
    has_token = bool(settings.token or os.environ.get(variable))
    if settings.oauth_issuer and settings.oauth_audience and not has_token:
        # A host that is given an Authorization header never starts the OAuth login.
        return HostEntry(invocation.name, timeout_seconds, settings.transport, url=settings.oauth_audience)
    if not settings.port:
        raise ConfigurationError("--port: an entry needs a fixed port. Give one other than 0.")
    if settings.allowed_hosts:
        public_host = settings.allowed_hosts[0]
    elif settings.host in ("0.0.0.0", "::"):
        public_host = "127.0.0.1"
    else:
        public_host = settings.host
    if "://" in public_host:  # a proxy's URL
        origin = f"{urlsplit(public_host).scheme}://{urlsplit(public_host).netloc.rpartition('@')[2]}"
    elif re.fullmatch(r"[^:]+:\d+", public_host):
        origin = f"http://{public_host}"
    else:
        origin = f"http://{format_host_for_url(public_host)}:{settings.port}"
    needs_token = has_token or invocation.has_roles or settings.host not in LOOPBACK_NAMES
    description = "the token of your role" if invocation.has_roles else "the server's token"
    token = EnvironmentVariable(variable, description) if needs_token else None
    return HostEntry(
        invocation.name,
        timeout_seconds,
        settings.transport,
        url=origin + ENDPOINT_PATHS[settings.transport],
        token=token,
    )
