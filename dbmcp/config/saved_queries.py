"""Parses and validates the `[queries.NAME]` tables of the config file."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from dbmcp.config.model import DatabaseConfig, QueryParameter, SavedQuery
from dbmcp.config.settings import Settings
from dbmcp.config.toml_file import TomlTable, suggest_closest_choice
from dbmcp.dialect.guard_rules import GuardRules
from dbmcp.engines.registry import create_engine
from dbmcp.errors import ConfigurationError, PolicyError
from dbmcp.guard.placeholders import iter_placeholder_indexes
from dbmcp.guard.tokenizer import tokenize_sql
from dbmcp.tools.saved_query import PARAMETER_TYPES

_QUERY_EXAMPLE = '[queries.NAME], and under it sql = "…".'
_PARAMETER_EXAMPLE = 'params.NAME = { type = "string" }.'
_QUERY_KEY_ADVICE = {
    **dict.fromkeys(Settings.model_fields, "Move a setting above the first [table], or under [databases.NAME]."),
    **dict.fromkeys(("query", "statement"), "Did you mean sql?"),
}


def parse_saved_queries(root_table: TomlTable, databases: Mapping[str, DatabaseConfig]) -> Iterator[SavedQuery]:
    """Yield each saved query. Raise ConfigurationError for an invalid one. `databases` is keyed by lower-case name."""
    rules_by_database: dict[str, GuardRules] = {}
    for name, table in root_table.iter_subtables("queries", _QUERY_EXAMPLE):
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise table.build_error(
                None, "a tool name must be 1 to 64 characters of A-Z, a-z, 0-9, _ and -. Rename it."
            )
        table.reject_unknown_keys(("database", "description", "sql", "params"), _QUERY_KEY_ADVICE)
        database = _find_query_database(table, databases)
        if database.name not in rules_by_database:
            rules_by_database[database.name] = _get_guard_rules(database, root_table)
        # Variables are not expanded in SQL, where `${x}` may be part of a string.
        if not (sql := table.get_raw_string("sql").strip()):
            raise table.build_error("sql", "is empty. Give a statement such as SELECT.")
        params = {
            key: _parse_query_parameter(subtable)
            for key, subtable in table.iter_subtables("params", _PARAMETER_EXAMPLE)
        }
        _check_placeholders_match_parameters(table, sql, params, rules_by_database[database.name])
        yield SavedQuery(
            name, database.name, table.get_expanded_string("description", "") or "A saved query.", sql, params
        )


def _find_query_database(table: TomlTable, databases: Mapping[str, DatabaseConfig]) -> DatabaseConfig:
    default_name = next(iter(databases)) if len(databases) == 1 else None
    name = table.get_expanded_string("database", default_name)
    if database := databases.get(name.lower()):
        return database
    raise table.build_error(
        "database",
        f"no such database. {suggest_closest_choice(name, [candidate.name for candidate in databases.values()])}",
    )


def _get_guard_rules(database: DatabaseConfig, root_table: TomlTable) -> GuardRules:
    try:
        return create_engine(database.target, database.settings).dialect.guard_rules
    except ConfigurationError as error:
        raise root_table.build_error(f"databases.{database.name}", str(error)) from None


def _parse_query_parameter(table: TomlTable) -> QueryParameter:
    table.reject_unknown_keys(
        ("type", "description", "default"), {"required": "Remove it: one without a default is required."}
    )
    if (type_name := table.get_expanded_string("type", "string")) not in PARAMETER_TYPES:
        raise table.build_error("type", f"no such type. {suggest_closest_choice(type_name, PARAMETER_TYPES)}")
    default = table.get_expanded_value("default") if "default" in table.values else None
    if default is not None:
        try:
            # A string is coerced to the type, because an environment variable always expands to a string.
            default = TypeAdapter(PARAMETER_TYPES[type_name]).validate_python(
                default, strict=not isinstance(default, str)
            )
        except ValidationError as error:
            if type_name == "date":
                raise table.build_error("default", f"{error.errors()[0]['ctx']['error']}.") from None
            raise table.build_error(
                "default", f"is not of the type {type_name}. Change one; put a string in quotes."
            ) from None
    return QueryParameter(cast(Any, type_name), table.get_expanded_string("description", ""), cast(Any, default))


def _check_placeholders_match_parameters(
    table: TomlTable, sql: str, declared: Collection[str], rules: GuardRules
) -> None:
    try:
        tokens = tokenize_sql(sql, rules)
    except PolicyError as error:
        raise table.build_error("sql", error.args[0]) from None
    used_names = [
        sql[tokens[index].start : tokens[index].end + 1] for index in iter_placeholder_indexes(tokens, declared)
    ]
    for name in used_names:
        if name not in declared:
            fix = _PARAMETER_EXAMPLE.replace("NAME", name)
            raise table.build_error("sql", f"uses :{name}, which is not declared. Correct the name, or add {fix}")
    for name in declared:
        if name not in used_names:
            raise table.build_error(
                f"params.{name}", f"is not used. Write :{name} in the SQL, outside quotes, or remove it."
            )
