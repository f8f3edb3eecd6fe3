"""The configuration of one process: its settings, databases and saved queries."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from dbmcp.config.settings import Settings
from dbmcp.errors import ConfigurationError

DEFAULT_DATABASE_NAME = "default"  # of a target, and of the database for a call that names none
FILES_DATABASE_NAME = "files"


@dataclass(frozen=True)
class DatabaseConfig:
    """One database's name, target (a URL or a path) and settings."""

    name: str
    target: str = field(repr=False)  # it may hold a password
    settings: Settings
    description: str = ""
    engine_name: str | None = None  # set by a command that serves one engine, such as dbmcp-sqlite


@dataclass(frozen=True)
class QueryParameter:
    """The declaration of one `:name` placeholder of a saved query."""

    type: Literal["string", "integer", "number", "boolean", "date"] = "string"
    description: str = ""
    default: str | int | float | bool | date | None = None  # None makes the parameter required


@dataclass(frozen=True)
class SavedQuery:
    """A `[queries.NAME]` table of the config file, which is served as a tool."""

    name: str
    database: str
    description: str
    sql: str
    params: Mapping[str, QueryParameter]


@dataclass(frozen=True)
class Role:
    """A `[roles.NAME]` table of the config file: who has the role, and what it may use."""

    name: str
    token: str | None = field(default=None, repr=False)
    # Each claim equals its value, or is a list that holds it. A nested table is for a nested claim.
    claims: Mapping[str, object] | None = None
    database_settings: Mapping[str, Settings] = field(default_factory=dict)  # narrowed, for each database it may use
    query_names: frozenset[str] = frozenset()  # the saved queries that it may call
    logins: Mapping[str, DatabaseConfig] = field(default_factory=dict)  # by database name, from `urls`
    allows_memory: bool = True  # False removes the remember tool
    sets_schemas: bool = False  # then its SQL can name no other schema


@dataclass(frozen=True)
class Config:
    """The server-wide settings, with all databases and saved queries."""

    settings: Settings
    databases: tuple[DatabaseConfig, ...]
    queries: tuple[SavedQuery, ...] = ()
    variable_names: frozenset[str] = frozenset()  # the environment variables that the config file refers to
    roles: tuple[Role, ...] = ()  # in the order of the config file

    @classmethod
    def for_single_database(cls, target: str, settings: Settings, engine_name: str | None = None) -> Config:
        """Return a Config with the database `target`, named "default", and any that `settings.files` adds."""
        default_database = DatabaseConfig(DEFAULT_DATABASE_NAME, target, settings, engine_name=engine_name)
        return cls(settings, (default_database, *list_files_databases(settings, ())))


def list_files_databases(settings: Settings, existing_names: Collection[str]) -> list[DatabaseConfig]:
    """Return the database that `settings.files` adds, if it is set. Raise ConfigurationError if its name is taken."""
    if not settings.files:
        return []
    if FILES_DATABASE_NAME in existing_names:
        raise ConfigurationError(f"files: it adds a database named {FILES_DATABASE_NAME}. Rename the other one.")
    files_settings = settings.model_copy(update={"schemas": ()})  # `schemas` names those of another database
    return [DatabaseConfig(FILES_DATABASE_NAME, str(settings.files), files_settings, engine_name="duckdb")]
