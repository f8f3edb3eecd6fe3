"""Parses the settings and the target in one table of the config file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from dbmcp.config.settings import (
    Settings,
    expand_home_directory,
    get_first_validation_error,
    has_credentials,
    split_paths,
)
from dbmcp.config.toml_file import TomlTable
from dbmcp.engines.relative_paths import resolve_relative_paths
from dbmcp.errors import ConfigurationError

_SETTING_FIELDS = Settings.model_fields
_PATH_SETTINGS = frozenset({"memory", "export_dir", "audit_log", "files", "env_file", "ssh_config"})


def parse_target(table: TomlTable, key: str, base_directory: Path) -> str:
    """Return the URL or path at `key`, with relative paths resolved against `base_directory`."""
    if not (target := table.get_path_or_url(key)):
        raise table.build_error(key, "is empty. Give a database URL, or the path of a file or directory.")
    try:
        target = resolve_relative_paths(target, base_directory)
    except ConfigurationError as error:
        raise table.build_error(key, str(error)) from None
    if Path(target).is_absolute():
        _check_path_separators(table, key, target)
    return target


def parse_settings(table: TomlTable, base_directory: Path) -> Settings:
    """Return the settings that `table` sets, with relative paths resolved against `base_directory`."""
    values: dict[str, object] = {}
    for key in table.values:
        if key not in _SETTING_FIELDS:
            continue
        if key == "notes":
            values[key] = _parse_path_list(table, key, base_directory)
            continue
        value = table.get_path_or_url(key) if key in _PATH_SETTINGS else table.get_expanded_value(key)
        if value == "" and _SETTING_FIELDS[key].default is None:
            value = None
        elif isinstance(value, str) and key in _PATH_SETTINGS:
            value = _resolve_path(table, key, value, base_directory)
        elif isinstance(value, bool) and _SETTING_FIELDS[key].annotation is not bool:
            # Pydantic would convert a boolean to 1 or 0.
            raise table.build_error(key, f"cannot be true or false. {_format_setting_description(key)}")
        values[key] = value
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        key, reason = get_first_validation_error(error)
        reason = reason.removeprefix("Input ").split(", unable to")[0].replace("a valid boolean", "true or false")
        reason = reason.replace("a valid tuple", 'a list such as ["a", "b"]')
        raise table.build_error(key, f"{reason}. {_format_setting_description(key)}") from None
    if command := settings.password_command:
        return settings.model_copy(update={"password_command": replace(command, working_directory=base_directory)})
    return settings


def _parse_path_list(table: TomlTable, key: str, base_directory: Path) -> list[Path | str]:
    if isinstance(items := table.values[key], list):
        paths = [replace(table, values={key: item}).get_path_or_url(key) for item in items]
    else:
        text = table.get_path_or_url(key)
        paths = [text] if has_credentials(text) else cast(list[str], split_paths(text, base_directory=base_directory))
    return [_resolve_path(table, key, path, base_directory) for path in paths if path]


def _resolve_path(table: TomlTable, key: str, path: str, base_directory: Path) -> Path | str:
    if has_credentials(path):
        return path  # for Settings to reject
    _check_path_separators(table, key, path)
    return base_directory / expand_home_directory(path)


def _format_setting_description(key: str) -> str:
    return f"({_SETTING_FIELDS[key].description})"


def _check_path_separators(table: TomlTable, key: str, path: str) -> None:
    if "\\" in path and os.sep != "\\" and not os.path.exists(path):  # noqa: PTH110 (Path.exists can raise)
        raise table.build_error(
            key, "a backslash separates directories only on Windows. Write the path with forward slashes."
        )
