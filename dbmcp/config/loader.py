"""Loads the databases and settings of the TOML config file."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dbmcp.config.model import Config, DatabaseConfig, list_files_databases
from dbmcp.config.saved_queries import parse_saved_queries
from dbmcp.config.settings import (
    SERVER_WIDE_SETTINGS,
    Settings,
    merge_settings,
)
from dbmcp.config.table_settings import parse_settings, parse_target
from dbmcp.config.toml_file import TomlTable, read_toml
from dbmcp.errors import ConfigurationError
lazy from dbmcp.config.roles import parse_roles

_SETTING_FIELDS = Settings.model_fields
_DATABASE_KEYS = ("url", "description", *(name for name in _SETTING_FIELDS if name not in SERVER_WIDE_SETTINGS))
_DATABASE_EXAMPLE = '[databases.NAME], and under it url = "…".'

_READ_ONLY_ADVICE = dict.fromkeys(
    ("readonly", "read_only"), "Remove it: a database is read-only unless allow_writes is set."
)
_TOP_LEVEL_KEY_ADVICE = _READ_ONLY_ADVICE | dict.fromkeys(("url", "description"), f"Write {_DATABASE_EXAMPLE}")
_DATABASE_KEY_ADVICE = {
    **_READ_ONLY_ADVICE,
    **dict.fromkeys(SERVER_WIDE_SETTINGS, "It is for the whole server: move it above the first [table]."),
    **dict.fromkeys(("dsn", "uri", "path", "file"), "Did you mean url?"),
    **dict.fromkeys(
        ("host", "port", "user", "password", "database"),
        "The database's address and login go in url. The server's own host and port go above the first [table].",
    ),
}


def load_config_file(path: Path, variables: Settings, flags: Settings) -> Config:
    """Return the configuration in the file `path`. Raise ConfigurationError if it is invalid."""
    return parse_config_table(read_toml(path), variables, flags)


def parse_config_table(root_table: TomlTable, variables: Settings, flags: Settings) -> Config:
    """Return the configuration in a config file's `root_table`. Raise ConfigurationError if it is invalid.

    In rising precedence: the file's top-level settings, `variables`, `flags`, and a database's own settings.
    """
    base_directory = root_table.base_directory
    root_table.reject_unknown_keys(("databases", "queries", "roles", *_SETTING_FIELDS), _TOP_LEVEL_KEY_ADVICE)
    settings = merge_settings(parse_settings(root_table, base_directory), variables, flags)
    databases: dict[str, DatabaseConfig] = {}
    for name, table in root_table.iter_subtables("databases", _DATABASE_EXAMPLE):
        _check_database_name(name, table, databases)
        table.reject_unknown_keys(_DATABASE_KEYS, _DATABASE_KEY_ADVICE)
        database_settings = merge_settings(settings, parse_settings(table, base_directory))
        databases[name.lower()] = DatabaseConfig(
            name,
            parse_target(table, "url", base_directory),
            database_settings,
            table.get_expanded_string("description", ""),
        )
    for database in list_files_databases(settings, databases):
        databases[database.name] = database
    if not databases:
        raise ConfigurationError(f"{root_table.file_name} names no database. Add {_DATABASE_EXAMPLE}")
    variable_names = frozenset(name for name, _ in root_table.iter_variable_references())
    queries = tuple(parse_saved_queries(root_table, databases))
    config = Config(settings, tuple(databases.values()), queries, variable_names)
    if "roles" not in root_table.values:
        return config
    return replace(config, roles=parse_roles(root_table, config, base_directory))


def parse_env_file_setting(root_table: TomlTable) -> Path | None:
    """Return the `env_file` of `root_table`, without expanding the variables of any other key."""
    values = {key: value for key, value in root_table.values.items() if key == "env_file"}
    return parse_settings(replace(root_table, values=values), root_table.base_directory).env_file


def _check_database_name(name: str, table: TomlTable, existing_names: Collection[str]) -> None:
    # The name is a part of resource URIs, and one word of a prompt's arguments.
    if not re.fullmatch(r"[\w-]{1,64}", name):
        raise ConfigurationError(f"{table.file_name}: databases: write each name with letters, digits, _ and - only.")
    if name.lower() in existing_names:
        raise table.build_error(None, "another database has this name in another letter case. Rename one.")
