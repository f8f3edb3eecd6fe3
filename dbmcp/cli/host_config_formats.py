"""The config file format of each MCP host, including its syntax for passing a secret."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dbmcp.errors import ConfigurationError

MIN_HOST_TIMEOUT_SECONDS = 30  # no host has a shorter default timeout


class EnvironmentVariable(NamedTuple):
    """A variable in the host's environment."""

    name: str
    description: str
    is_optional: bool = False


@dataclass(frozen=True)
class HostEntry:
    """A host-independent server entry: `argv` and `env` for stdio, or `url` and `token` for HTTP."""

    name: str
    timeout_seconds: int  # how long a host should wait
    transport: str = "stdio"
    argv: Sequence[str] = ()
    env: Mapping[str, EnvironmentVariable] = field(default_factory=dict)  # by the name that the server reads
    url: str = ""
    token: EnvironmentVariable | None = None

    @property
    def required_variables(self) -> list[EnvironmentVariable]:
        return [variable for variable in (*self.env.values(), self.token) if variable and not variable.is_optional]


class HostFormat(NamedTuple):
    """One host's entry formatter, and the instructions that are printed with the entry."""

    format_entry: Callable[[HostEntry], str]
    config_location: str  # `{name}` is replaced with the entry's name
    secret_instruction: str = "Set {name} to {meaning}, in the environment that the host starts in."
    can_rename_variables: bool = True


def _format_reasonix_entry(entry: HostEntry) -> str:
    type_field = {"type": entry.transport} if entry.url else {}
    return _format_toml_table(
        "[[plugins]]", {"name": entry.name, **type_field, **_build_common_fields(entry, _format_shell_variable)}
    )


def _format_claude_entry(entry: HostEntry) -> str:
    return _format_json(
        {"mcpServers": {entry.name: {"type": entry.transport, **_build_common_fields(entry, _format_shell_variable)}}}
    )


def _format_iris_entry(entry: HostEntry) -> str:
    fields = {
        "type": entry.transport,
        **_build_common_fields(entry, _format_shell_variable),
        **_build_timeout_field(entry),
    }
    return _format_json({"mcpServers": {entry.name: fields}})


def _format_cursor_entry(entry: HostEntry) -> str:
    type_field = {} if entry.url else {"type": entry.transport}
    return _format_json(
        {
            "mcpServers": {
                entry.name: {**type_field, **_build_common_fields(entry, lambda variable: f"${{env:{variable.name}}}")}
            }
        }
    )


def _format_vscode_variable(variable: EnvironmentVariable) -> str:
    source = "env" if variable.is_optional else "input"
    return f"${{{source}:{variable.name}}}"


def _format_vscode_entry(entry: HostEntry) -> str:
    fields = _build_common_fields(entry, _format_vscode_variable)
    inputs = [
        {"type": "promptString", "id": variable.name, "description": f"dbmcp: {variable.description}", "password": True}
        for variable in entry.required_variables
    ]
    return _format_json(
        {"servers": {entry.name: {"type": entry.transport, **fields}}} | ({"inputs": inputs} if inputs else {})
    )


def _format_codex_entry(entry: HostEntry) -> str:
    """Return a Codex entry. Codex expands no variable references, but forwards variables by name."""
    if entry.transport == "sse":
        raise ConfigurationError("Codex does not support the sse transport. Use --transport http.")
    secret_fields = {"env_vars": list(entry.env), "bearer_token_env_var": entry.token and entry.token.name}
    return _format_toml_table(
        f"[mcp_servers.{entry.name}]",
        _drop_empty_fields(_build_url_or_command_fields(entry) | secret_fields | _build_timeout_field(entry)),
    )


HOST_FORMATS = {
    "reasonix": HostFormat(
        _format_reasonix_entry, "reasonix.toml in your project, or to config.toml in Reasonix's home directory"
    ),
    "claude": HostFormat(_format_claude_entry, ".mcp.json in your project"),
    "iris": HostFormat(
        _format_iris_entry,
        "the mcp.json that mcp.path names in agent.yaml. "
        "In agent.yaml, also set mcp.overrides.{name}.trust_annotations to true, so that reads count as reads",
    ),
    "cursor": HostFormat(_format_cursor_entry, ".cursor/mcp.json in your project, or to ~/.cursor/mcp.json"),
    "vscode": HostFormat(
        _format_vscode_entry, ".vscode/mcp.json in your project", "VS Code will ask for {meaning}, and keep it."
    ),
    "codex": HostFormat(_format_codex_entry, "~/.codex/config.toml", can_rename_variables=False),
}


def _build_url_or_command_fields(entry: HostEntry) -> dict[str, Any]:
    return {"url": entry.url} if entry.url else {"command": entry.argv[0], "args": list(entry.argv[1:])}


def _build_common_fields(entry: HostEntry, format_variable: Callable[[EnvironmentVariable], str]) -> dict[str, Any]:
    env = {name: format_variable(variable) for name, variable in entry.env.items()}
    headers = entry.token and {"Authorization": f"Bearer {format_variable(entry.token)}"}
    return _drop_empty_fields(_build_url_or_command_fields(entry) | {"env": env, "headers": headers})


def _format_shell_variable(variable: EnvironmentVariable) -> str:
    return f"${{{variable.name}{':-' if variable.is_optional else ''}}}"


def _build_timeout_field(entry: HostEntry) -> dict[str, Any]:
    return {"tool_timeout_sec": entry.timeout_seconds} if entry.timeout_seconds > MIN_HOST_TIMEOUT_SECONDS else {}


def _drop_empty_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _format_json(document: object) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False)


def _format_toml_table(heading: str, fields: Mapping[str, Any]) -> str:
    return "\n".join([heading, *(f"{key} = {_format_toml_value(value)}" for key, value in fields.items())])


def _format_toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_format_toml_value(item)}" for key, item in value.items()) + " }"
    # JSON strings, numbers and arrays are valid TOML, except that TOML requires U+007F to be escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
