"""The flags that all commands share, generated from the Settings model, and the Config that they select."""

import argparse
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from dbmcp import __version__
from dbmcp.cli.unknown_variables import check_variable_names
from dbmcp.config.model import Config, list_files_databases
from dbmcp.config.settings import (
    SETTINGS_WITHOUT_FLAG,
    Settings,
    expand_home_directory,
    expand_variable_references,
    format_flag_name,
    format_variable_name,
    list_referenced_names,
    merge_settings,
    parse_environment_and_flags,
)
from dbmcp.errors import ConfigurationError
lazy from dbmcp.cli.env_file import EnvFile, read_env_file
lazy from dbmcp.config.loader import parse_config_table, parse_env_file_setting
lazy from dbmcp.config.toml_file import TomlTable, read_toml

TARGET_HELP = "a database URL, a SQLite or DuckDB file, a data file or a directory of them"


class RedactingArgumentParser(argparse.ArgumentParser):
    """Omits values from usage errors: hosts show stderr to the model, and a misplaced argument may be a password."""

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            flag = re.match(r"unrecognized arguments: (--[a-z_-]+)(?:[= ]|$)", message)
            message = f"unknown flag {flag[1]}" if flag else "too many arguments (quote one that has spaces)"
        elif invalid_choice := re.match(r"argument \S+ invalid choice", message):
            message = f"{invalid_choice[0]} {message[message.rindex('(choose from') :]}"
        else:
            message = re.split(r" ['\"]", message)[0]  # argparse puts a value last, in quotes
        self.exit(2, f"{self.prog}: {message}. See --help.\n")


def create_parser(command: str, description: str) -> RedactingArgumentParser:
    """Return a parser for `command` that has `--version` and accepts no abbreviated flags."""
    parser = RedactingArgumentParser(command, description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"dbmcp {__version__}")
    return parser


def add_setting_flags(parser: argparse.ArgumentParser) -> None:
    """Add a flag to `parser` for each setting, except those in SETTINGS_WITHOUT_FLAG."""
    group = parser.add_argument_group(
        "settings", f"Each is also a variable, such as {format_variable_name('max_rows')}."
    )
    for name, field in Settings.model_fields.items():
        if name in SETTINGS_WITHOUT_FLAG:
            continue
        help_text = f"{field.description} Default: {field.default}." if field.default else field.description
        if field.annotation is bool:
            group.add_argument(format_flag_name(name), action=argparse.BooleanOptionalAction, help=help_text)
        elif field.default == ():
            group.add_argument(format_flag_name(name), action="append", metavar="A,B", help=help_text)
        else:
            group.add_argument(format_flag_name(name), metavar="VALUE", help=help_text)


def get_setting_flags(options: argparse.Namespace) -> dict[str, str | bool]:
    """Return the setting flags that were given, by setting name. The values of a repeated flag are joined by commas."""
    flag_values = {name: getattr(options, name, None) for name in Settings.model_fields}
    return {
        name: ",".join(value) if isinstance(value, list) else value
        for name, value in flag_values.items()
        if value is not None
    }


def _get_config_path(options: argparse.Namespace) -> Path | None:
    """Return the path from `--config` or a `.toml` target, or None. Raise ConfigurationError if both are given."""
    target = options.target or ""
    config_file = getattr(options, "config", None)
    if target and config_file:
        raise ConfigurationError("Give a target or --config, not both. Add the target to the file as a database.")
    if config_file:
        return expand_home_directory(config_file)
    if target.lower().endswith(".toml") and "://" not in target:
        return expand_home_directory(target)
    return None


class ConfigSources:
    """The command line, the config file and the env file. Each file is read once, since it may be a pipe."""

    def __init__(self, options: argparse.Namespace) -> None:
        """Read both files, and add the env file's variables to the environment. Raise ConfigurationError if invalid."""
        self.target: str = options.target or ""
        self.flag_values = get_setting_flags(options)
        env_path = merge_settings(*parse_environment_and_flags(self.flag_values)).env_file
        self.root_table: TomlTable | None = None
        if config_path := _get_config_path(options):
            self.root_table = read_toml(config_path)
            env_path = env_path or parse_env_file_setting(self.root_table)
        self.env_file: EnvFile | None = None
        if env_path:
            self.env_file = read_env_file(env_path)
            self.env_file.apply_to_environment()

    @property
    def file_variables(self) -> Mapping[str, str]:
        """The variables of the env file, if there is one."""
        return self.env_file.variables if self.env_file else {}

    @property
    def file_referenced_names(self) -> frozenset[str]:
        """The variables that the env file's values refer to."""
        return self.env_file.referenced_names if self.env_file else frozenset()

    def build_config(self, engine_name: str | None = None) -> Config:
        """Return the Config from all sources and the environment. Raise ConfigurationError if it is invalid."""
        variables, flags = parse_environment_and_flags(self.flag_values)
        if self.root_table:
            config = parse_config_table(self.root_table, variables, flags)
        else:
            config = _build_config_for_target(self.target, merge_settings(variables, flags), engine_name)
        check_variable_names(config.variable_names | self.file_referenced_names)
        return config


def build_config(options: argparse.Namespace, engine_name: str | None = None) -> Config:
    """Return the Config that `options` select. Raise ConfigurationError if it is invalid."""
    return ConfigSources(options).build_config(engine_name)


def _build_config_for_target(target: str, settings: Settings, engine_name: str | None) -> Config:
    # `$NAME` is for a host's entry, in which the host would expand `${NAME}` itself.
    target = re.sub(r"^\$(\w+)$", r"${\1}", target or os.environ.get("DATABASE_URL", ""))
    if target or engine_name:
        # `create_engine` reports a reference that remains.
        config = Config.for_single_database(expand_variable_references(target, os.environ), settings, engine_name)
        return replace(config, variable_names=frozenset(list_referenced_names(target)))
    if settings.files:
        return Config(settings, tuple(list_files_databases(settings, ())))
    location = f" in {settings.env_file}" if settings.env_file else ""
    raise ConfigurationError(f"Give {TARGET_HELP}; or set DATABASE_URL{location}; or use --config FILE.")
