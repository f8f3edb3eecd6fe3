"""Parses the `[roles.NAME]` tables of the config file, and narrows each database's settings by them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dbmcp.config.model import Config, DatabaseConfig, Role
from dbmcp.config.settings import CommandLine, Settings, has_credentials
from dbmcp.config.table_settings import parse_settings, parse_target
from dbmcp.config.toml_file import TomlTable, suggest_closest_choice
from dbmcp.engines.registry import get_engine_entry
from dbmcp.errors import ConfigurationError

_LIMIT_SETTINGS = ("max_rows", "max_bytes", "timeout", "export_timeout", "max_affected_rows")
_PERMISSION_SETTINGS = ("sample_values", "allow_writes", "allow_ddl")
_ROLE_SETTINGS = (
    *_LIMIT_SETTINGS,
    *_PERMISSION_SETTINGS,
    *("hide", "mask", "schemas", "allow_functions", "password_command"),
)
_ROLE_KEYS = ("token", "claims", "databases", "queries", "urls", "export_dir", "memory", *_ROLE_SETTINGS)
_ROLE_KEY_ADVICE = {
    **dict.fromkeys(
        Settings.model_fields, "A role cannot set it: move it above the first [table], or under [databases.NAME]."
    ),
    **dict.fromkeys(("readonly", "read_only"), "Write allow_writes = false and allow_ddl = false."),
    **dict.fromkeys(("url", "user", "password"), 'A login of its own is written urls.DATABASE = "…".'),
}
_CLAIMS_EXAMPLE = 'claims = { groups = "analysts" }.'
# Matches `://user@`, `://user:password@`, a `user=` parameter, or a Trino access token, which identifies a user.
# In `://host:5432/db?password=p@ss`, the text before the colon is not a user.
_EXPLICIT_USER = re.compile(
    r"://[^:/?@]+(?::(?!\d+[/?,]).*)?@|(?:^|[\s?&])(?:user(?:name)?|access_?token)\s*=\s*(?!''|&|$)", re.IGNORECASE
)


def parse_roles(root_table: TomlTable, config: Config, base_directory: Path) -> tuple[Role, ...]:
    """Return the roles in `root_table`, which narrow `config`. Raise ConfigurationError for an invalid one."""
    roles: list[Role] = []
    for name, table in root_table.iter_subtables("roles", "[roles.NAME], and under it a token or claims."):
        # The name is also that of the role's export directory, on a file system that may ignore letter case.
        if not re.fullmatch(r"[\w-]{1,64}", name):
            raise root_table.build_error("roles", "write each name with letters, digits, _ and - only.")
        if any(role.name.lower() == name.lower() for role in roles):
            raise table.build_error(None, "another role has this name in another letter case. Rename one.")
        table.reject_unknown_keys(_ROLE_KEYS, _ROLE_KEY_ADVICE)
        roles.append(_parse_role(name, table, config, base_directory, roles))
    if roles:
        _check_written_paths_are_private(root_table, config.databases)
    return tuple(roles)


def _parse_role(name: str, table: TomlTable, config: Config, base_directory: Path, other_roles: Sequence[Role]) -> Role:
    token = _parse_token(table, config.settings, other_roles)
    claims = _parse_claims(table, config.settings)
    if token is None and claims is None:
        raise table.build_error(None, f'no caller can have this role. Add token = "${{NAME}}", or {_CLAIMS_EXAMPLE}')
    setting_values = {key: value for key, value in table.values.items() if key in _ROLE_SETTINGS}
    settings = parse_settings(replace(table, values=setting_values), base_directory)
    database_names = _select_names(table, "databases", [database.name for database in config.databases])
    if not database_names:
        raise table.build_error("databases", "is empty. Name a database, or leave the key out to allow all.")
    databases = [database for database in config.databases if database.name in database_names]
    logins = _parse_logins(table, databases, settings.password_command, base_directory)
    if settings.password_command and not logins:
        raise table.build_error("password_command", 'is for the role\'s own logins. Add urls.DATABASE = "…".')
    return Role(
        name,
        token,
        claims,
        database_settings={database.name: _narrow_settings(table, settings, database) for database in databases},
        query_names=_parse_query_names(table, config, database_names),
        logins=logins,
        allows_memory=_parse_feature_switch(table, "memory"),
        sets_schemas=bool(settings.schemas),
    )


def _parse_token(table: TomlTable, server_settings: Settings, other_roles: Sequence[Role]) -> str | None:
    if "token" not in table.values:
        return None
    if not (token := table.get_expanded_string("token")):
        raise table.build_error("token", "is empty. Give a long random string, or remove the key.")
    if server_settings.token and token == server_settings.token.get_secret_value().strip():
        raise table.build_error("token", "equals the server's own token, which no role narrows. Give it another.")
    for role in other_roles:
        if role.token == token:
            raise table.build_error("token", f"equals that of roles.{role.name}. Give each role its own.")
    return token


def _parse_claims(table: TomlTable, server_settings: Settings) -> dict[str, object] | None:
    if "claims" not in table.values:
        return None
    claims = _parse_claim_values(_get_subtable(table, "claims", _CLAIMS_EXAMPLE))
    if not server_settings.oauth_issuer:
        raise table.build_error(
            "claims", "needs oauth_issuer and oauth_audience, above the first [table]. Set them, or use a token."
        )
    return claims


def _parse_claim_values(table: TomlTable) -> dict[str, object]:
    if not table.values:
        raise table.build_error(None, f"is empty. Write {_CLAIMS_EXAMPLE}")
    claims: dict[str, object] = {}
    for name, value in table.values.items():
        if isinstance(value, dict):
            claims[name] = _parse_claim_values(_get_subtable(table, name, _CLAIMS_EXAMPLE))
        elif not isinstance(value, str | int):
            raise table.build_error(name, "should be one string, integer or boolean. Write one role for each value.")
        elif (expanded_value := table.get_expanded_value(name)) == "":
            raise table.build_error(name, "is empty. Give the value that the claim must have.")
        else:
            claims[name] = expanded_value
    return claims


def _parse_query_names(table: TomlTable, config: Config, database_names: Collection[str]) -> frozenset[str]:
    names = _select_names(table, "queries", [query.name for query in config.queries])
    for query in config.queries:
        if query.name in names and query.database not in database_names:
            if "queries" in table.values:
                raise table.build_error(
                    "queries", f"{query.name} reads the database {query.database}. Add that to databases, or remove it."
                )
            names.remove(query.name)
    return frozenset(names)


def _parse_logins(
    role_table: TomlTable,
    databases: Sequence[DatabaseConfig],
    password_command: CommandLine | None,
    base_directory: Path,
) -> dict[str, DatabaseConfig]:
    """Return, by database name, the connection settings for each of the role's `urls`."""
    table = _get_subtable(role_table, "urls", 'urls.DATABASE = "…".')
    databases_by_name = {database.name: database for database in databases}
    logins = {}
    for key in table.values:
        database = databases_by_name[_resolve_name(role_table, "urls", key, databases_by_name)]
        target = parse_target(table, key, base_directory)
        try:
            engine = get_engine_entry(target)
        except ConfigurationError as error:
            raise table.build_error(key, str(error)) from None
        if engine is not get_engine_entry(database.target):
            raise table.build_error(key, f"is for another engine than databases.{database.name}. Correct the URL.")
        # A driver would take a missing user from its variables or files, which may hold the database's own login.
        if not engine.parse_path and not _EXPLICIT_USER.search(target):
            raise table.build_error(key, "names no user. Write scheme://user:password@host/database.")
        settings = database.settings.model_copy(update={"password_command": password_command})
        logins[database.name] = replace(database, target=target, settings=settings)
    return logins


def _narrow_settings(table: TomlTable, role_settings: Settings, database: DatabaseConfig) -> Settings:
    """Return the settings of `database`, with each that the role sets replaced by the stricter of the two values."""
    settings = database.settings
    values: dict[str, object] = {
        name: min(getattr(settings, name), getattr(role_settings, name))  # False is less than True
        for name in role_settings.model_fields_set.intersection((*_LIMIT_SETTINGS, *_PERMISSION_SETTINGS))
    }
    values["hide"] = tuple(dict.fromkeys((*settings.hide, *role_settings.hide)))
    values["mask"] = tuple(dict.fromkeys((*settings.mask, *role_settings.mask)))
    if "allow_functions" in role_settings.model_fields_set:
        role_functions = {name.lower() for name in role_settings.allow_functions}
        values["allow_functions"] = tuple(name for name in settings.allow_functions if name.lower() in role_functions)
    if role_settings.schemas:
        values["schemas"] = _intersect_schemas(role_settings.schemas, settings.schemas)
        if not values["schemas"]:  # An empty list would mean all schemas.
            raise table.build_error(
                "schemas", f"has none of the schemas of databases.{database.name}. Add one, or leave that database out."
            )
    if not _parse_feature_switch(table, "export_dir"):
        values["export_dir"] = None
    return settings.model_copy(update=values)


def _intersect_schemas(role_schemas: tuple[str, ...], database_schemas: tuple[str, ...]) -> tuple[str, ...]:
    """Return the schemas in both lists. Of `sales` and `hive.sales`, that is the qualified one."""
    if not database_schemas:
        return role_schemas
    common_schemas = []
    for role_schema in role_schemas:
        for database_schema in database_schemas:
            shorter_name, longer_name = sorted((database_schema, role_schema), key=len)
            if f".{longer_name}".lower().endswith(f".{shorter_name}".lower()):
                common_schemas.append(longer_name)
    return tuple(common_schemas)


def _parse_feature_switch(table: TomlTable, key: str) -> bool:
    """Return False if `key`, which is a path in a database's settings, is false or empty in the role."""
    value = table.get_expanded_value(key) if key in table.values else True
    if value != "" and not isinstance(value, bool):
        raise table.build_error(
            key, "a role can only turn it off, with false. Give the path above the first [table], or to a database."
        )
    return bool(value)


def _select_names(table: TomlTable, key: str, choices: Collection[str]) -> set[str]:
    """Return the `choices` that the list at `key` names, or all of them if there is no such key."""
    if key not in table.values:
        return set(choices)
    names = table.get_expanded_value(key)
    if isinstance(names, str):
        names = [name for name in names.split(",") if name.strip()]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise table.build_error(key, 'should be a list of names, such as ["a", "b"].')
    return {_resolve_name(table, key, name.strip(), choices) for name in names}


def _resolve_name(table: TomlTable, key: str, name: str, choices: Collection[str]) -> str:
    if name in choices:
        return name
    for choice in choices:
        if choice.lower() == name.lower():
            return choice
    shown_name = "a name" if has_credentials(name) else name[:64]
    advice = suggest_closest_choice(name, choices) if choices else "Remove it."
    raise table.build_error(key, f"{shown_name} is not available to this role. {advice}")


def _get_subtable(table: TomlTable, key: str, example: str) -> TomlTable:
    values = table.values.get(key, {})
    if not isinstance(values, Mapping):
        raise table.build_error(key, f"should be a table. Write {example}")
    return TomlTable(table.file_name, (*table.key_path, key), values)


def _check_written_paths_are_private(root_table: TomlTable, databases: Sequence[DatabaseConfig]) -> None:
    """Raise ConfigurationError if a database would serve one role's exports or memory entries to every role."""
    for writer in databases:
        export_directory, memory_path = writer.settings.export_dir, writer.settings.memory
        for reader in databases:
            if export_directory and _is_inside(export_directory, Path(reader.target)):
                raise _build_shared_path_error(root_table, "export_dir", f"the database {reader.name}")
            is_foreign_memory = memory_path != reader.settings.memory
            if (
                memory_path
                and is_foreign_memory
                and any(_is_inside(memory_path, path) for path in reader.settings.notes)
            ):
                raise _build_shared_path_error(root_table, "memory", f"the notes of the database {reader.name}")


def _is_inside(path: Path, directory: Path) -> bool:
    return directory.is_absolute() and path.resolve().is_relative_to(directory.resolve())


def _build_shared_path_error(root_table: TomlTable, key: str, location: str) -> ConfigurationError:
    return root_table.build_error(key, f"is inside {location}, so roles could read each other's data. Move it out.")
