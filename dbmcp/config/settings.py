"""The Settings model, from which the flags, environment variables and config file keys are all generated."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo
lazy import shlex

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import core_schema

from dbmcp.errors import ConfigurationError

# Matches `user:password@`, even in a malformed URL, but not after a drive letter; Oracle's `user/password@host:1521`;
# or a libpq or ODBC keyword such as `password=`.
_CREDENTIALS = re.compile(
    r"://[^/:]*:.*@|:(?![/\\]).*@|/.*@[\w.-]+:\d|(?:passw(?:or)?d|pwd|secret|token)\s*=", re.IGNORECASE | re.DOTALL
)
# No part starts with `-`, and none has a character that a shell or ssh's config would interpret.
# An IPv6 address needs brackets only before a port.
_SSH_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@+\\-]*)@)?"
    r"(?:(?P<host>\w[\w.+-]*|(?:[0-9A-Fa-f]*:){2}[\w:.%]*)|\[(?P<bracketed_host>[\w:.%]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?"
)


@dataclass(frozen=True)
class SshDestination:
    """The value of `ssh`. OpenSSH's config supplies a user or port that is left out."""

    text: str
    ssh_arguments: tuple[str, ...]

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class CommandLine:
    """The value of `password_command`: a program and its arguments, any of which may be a secret."""

    arguments: tuple[str, ...] = field(repr=False)
    working_directory: Path | None = None


def has_credentials(text: str) -> bool:
    """Return whether `text` looks like a connection string with a password, which no message may quote."""
    return bool(_CREDENTIALS.search(text))


def split_at_commas(value: object) -> object:
    """Return the non-empty, stripped items of a comma-separated string. Return any other `value` unchanged."""
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def split_paths(value: object, *, base_directory: Path = Path()) -> object:
    """Return a comma-separated string as a list, unless it is the name of one existing file. A Path is one item."""
    if isinstance(value, str) and value and not os.path.exists(base_directory / expand_home_directory(value)):  # noqa: PTH110 (Path.exists can raise)
        return split_at_commas(value)
    return [value] if isinstance(value, str | Path) else value


def validate_timezone_name(name: str) -> str:
    """Return the IANA key of the time zone `name`. Raise ValueError if it is unknown."""
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone; use a name such as UTC or Asia/Shanghai") from None


def expand_home_directory(path: str | Path) -> Path:
    """Return `path` with a leading `~` expanded. An unknown `~user` is left unchanged."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on `~name.md`)


def parse_ssh_destination(value: object) -> SshDestination | None:
    """Return `[user@]host[:port]` parsed, or None for "". Raise ValueError, without quoting `value`, if invalid."""
    if value is None or isinstance(value, SshDestination):
        return value
    if value == "":
        return None
    match = _SSH_DESTINATION.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or not 0 < int(match["port"] or 22) < 65_536:
        raise ValueError("should be [user@]host[:port] or a Host of OpenSSH's config. Put other options in that config")
    host = match["host"] or match["bracketed_host"]
    port_arguments = ("-p", match["port"]) if match["port"] else ()
    return SshDestination(match[0], (*port_arguments, f"{match['user']}@{host}" if match["user"] else host))


def parse_command_line(value: object) -> CommandLine | None:
    """Return a list of arguments, or a string split as a shell would, as a CommandLine. Return None for ""."""
    if value is None or isinstance(value, CommandLine):
        return value
    if value == "":
        return None
    if isinstance(value, str):
        lexer = shlex.shlex(value.replace("\\\n", ""), posix=True)  # a backslash at the end of a line continues it
        lexer.whitespace_split = True
        lexer.commenters = ""
        if os.sep == "\\":
            lexer.escape = ""
        try:
            value = list(lexer)
        except ValueError:
            raise ValueError("has an unclosed quote or a trailing backslash") from None
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) and "\0" not in item for item in value):
        raise ValueError("should be a string, or a list of strings")
    if not value or not value[0] or "://" in value[0]:  # a flag whose value is missing consumes the URL after it
        raise ValueError("should start with a program")
    return CommandLine(tuple(os.path.expanduser(item) if item.startswith("~/") else item for item in value))  # noqa: PTH111 (keeps the rest as it is)


def _reject_empty_path(path: object) -> object:
    if path == "":  # Path("") would be the current directory
        raise ValueError("is empty. Give a path, or leave the setting out")
    return path


def _build_plain_validator(parse: Callable[[object], object]) -> GetPydanticSchema:
    # Not PlainValidator, which imports pydantic.dataclasses at start-up to build a serializer that nothing uses.
    return GetPydanticSchema(lambda _type, _handler: core_schema.no_info_plain_validator_function(parse))


CommaSeparatedNames = Annotated[tuple[str, ...], BeforeValidator(split_at_commas)]
TimezoneName = Annotated[str, AfterValidator(validate_timezone_name)]
UserPath = Annotated[
    Path, BeforeValidator(_reject_empty_path), AfterValidator(lambda path: expand_home_directory(path).absolute())
]
UserPaths = Annotated[tuple[UserPath, ...], BeforeValidator(split_paths)]
HostAddress = Annotated[str, AfterValidator(lambda host: host.strip("[]"))]  # URLs put IPv6 in brackets


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    max_rows: int = Field(1000, ge=1, description="The most rows in a result.")
    max_bytes: int = Field(30_000, ge=500, description="The most UTF-8 bytes in any reply.")
    timeout: float = Field(25, gt=0, le=86_400, description="Seconds for one whole call.")
    pool_size: int = Field(4, ge=1, description="The most connections that run queries on one database.")
    ssh: Annotated[SshDestination | None, _build_plain_validator(parse_ssh_destination)] = Field(
        None, description="A bastion: [user@]host[:port], or a Host of OpenSSH's config."
    )
    ssh_config: UserPath | None = Field(None, description="OpenSSH's config file, if not the user's own.")
    password_command: Annotated[CommandLine | None, _build_plain_validator(parse_command_line)] = Field(
        None, description="A command, run without a shell, whose output is the database's password."
    )
    schemas: CommaSeparatedNames = Field((), description="The schemas to show and search; all readable ones if none.")
    timezone: TimezoneName | None = Field(None, description='The zone for "today" and for times that carry a zone.')
    sample_values: bool = Field(True, description="Category values and date ranges in the schema and in hints.")
    allow_functions: CommaSeparatedNames = Field(
        (), description="Functions to allow although the guard would refuse them."
    )
    notes: UserPaths = Field((), description="Your definitions and rules: Markdown files, directories, dbt projects.")
    memory: UserPath | None = Field(None, description="Adds the remember tool, which writes to this Markdown file.")
    export_dir: UserPath | None = Field(None, description="Adds the export tool, which writes only in this directory.")
    export_timeout: float = Field(120, gt=0, le=86_400, description="Seconds for one export.")
    allow_writes: bool = Field(False, description="Adds the execute tool, for row changes.")
    allow_ddl: bool = Field(False, description="Adds the execute tool, for schema changes.")
    max_affected_rows: int = Field(1000, ge=0, description="A write that changes more rows is rolled back.")
    hide: CommaSeparatedNames = Field(
        (), description="Globs for [schema.]table[.column] that the model may not see or use."
    )
    mask: CommaSeparatedNames = Field(
        (), description="Globs for [schema.]table.column whose values the model sees as pseudonyms."
    )
    files: UserPath | None = Field(None, description="A data file or directory, served as the database named files.")
    env_file: UserPath | None = Field(None, description="A .env file to take variables from.")
    transport: Literal["stdio", "http", "sse"] = Field("stdio", description="How hosts reach the server.")
    host: HostAddress = Field("127.0.0.1", description="The address that HTTP listens on.")
    port: int = Field(8000, ge=0, le=65_535, description="The port that HTTP listens on.")
    allowed_hosts: CommaSeparatedNames = Field(
        (), description="The Host and Origin names that HTTP accepts, besides loopback."
    )
    token: SecretStr | None = Field(None, description="The bearer token for HTTP.")
    oauth_issuer: str | None = Field(None, description="The OAuth issuer whose access tokens HTTP accepts.")
    oauth_audience: str | None = Field(None, description="This server's URL, which a token must have as its audience.")
    audit_log: UserPath | None = Field(None, description="A JSON Lines file with one record a call.")

    @field_validator("*", mode="before")
    @classmethod
    def _reject_credentials(cls, value: object, info: ValidationInfo) -> object:
        # A flag whose value is missing consumes the URL after it, and later messages quote setting values.
        # No message quotes the token or the command, and `ssh` has a stricter check of its own.
        strings = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
        if info.field_name not in ("token", "ssh", "password_command") and any(map(has_credentials, strings)):
            raise ValueError("its value looks like a connection string. Give that as the target")
        return value

    @property
    def has_notes(self) -> bool:
        """Whether `notes` or `memory` is set."""
        return bool(self.notes or self.memory)

    @property
    def max_call_seconds(self) -> float:
        """The longest timeout of any tool."""
        return max(self.timeout, self.export_timeout if self.export_dir else 0)


# These belong to the process, so a `[databases.NAME]` table cannot set them.
SERVER_WIDE_SETTINGS = frozenset(
    "files env_file transport host port allowed_hosts token oauth_issuer oauth_audience audit_log".split()
)
# These have no flag, because `ps` would show the value.
SETTINGS_WITHOUT_FLAG = frozenset({"token"})
# An environment variable reference that nothing has expanded: `$NAME`, `$env:NAME` or `%NAME%`.
SHELL_VARIABLE = re.compile(r"\$(?:env:)?[A-Z_][A-Z0-9_]+|%[A-Z_][A-Z0-9_]+%")
# `${NAME}` or `${NAME:-default}`. It also matches a malformed `${`, with no name.
VARIABLE_REFERENCE = re.compile(r"\$\{(?:([A-Za-z_]\w*)(?::-((?:(?!\$\{)[^}])*))?\})?")


def expand_variable_references(text: str, variables: Mapping[str, str]) -> str:
    """Return `text` with each `${NAME}` replaced by its value or default. A reference that has neither remains."""

    def get_value(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        return variables.get(name or "") or (reference[0] if default is None else default)

    return VARIABLE_REFERENCE.sub(get_value, text)


def list_referenced_names(text: str) -> list[str]:
    """Return the NAME of each `${NAME}` in `text`."""
    return [name for name, _ in VARIABLE_REFERENCE.findall(text) if name]


def format_flag_name(setting: str) -> str:
    """Return the flag for `setting`, such as `--max-rows`."""
    return "--" + setting.replace("_", "-")


def format_variable_name(setting: str) -> str:
    """Return the environment variable for `setting`, such as `DBMCP_MAX_ROWS`."""
    return "DBMCP_" + setting.upper()


def parse_environment_and_flags(
    flags: Mapping[str, Any], environment: Mapping[str, str] = os.environ
) -> tuple[Settings, Settings]:
    """Return the Settings from the DBMCP_* variables of `environment`, and those from `flags`.

    Raise ConfigurationError for an invalid value.
    """
    variables = {}
    for name in Settings.model_fields:
        if value := environment.get(format_variable_name(name)):
            variables[name] = value
    if variables.get("port", "").startswith(("tcp://", "udp://", "sctp://")):
        del variables["port"]  # Kubernetes sets it in every pod if a Service is named dbmcp
    layers = []
    for values, format_name in ((variables, format_variable_name), (flags, format_flag_name)):
        try:
            layers.append(Settings.model_validate(values))
        except ValidationError as error:
            setting, reason = get_first_validation_error(error)
            raise ConfigurationError(f"{format_name(setting)}: {reason}.") from None
    return layers[0], layers[1]


def get_first_validation_error(error: ValidationError) -> tuple[str, str]:
    """Return the name of the first invalid setting, and the reason."""
    problem = error.errors()[0]
    return str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")


def merge_settings(*layers: Settings) -> Settings:
    """Return `layers` merged. A later layer overrides the settings that it sets, but `hide` and `mask` accumulate."""
    values = {}
    for layer in layers:
        for name in layer.model_fields_set:
            values[name] = getattr(layer, name)
    for name in ("hide", "mask"):
        values[name] = tuple(dict.fromkeys(pattern for layer in layers for pattern in getattr(layer, name)))
    return Settings(**values)
