"""Creates the Database objects of the whole server, of a role, and of one person."""

from collections.abc import Iterable, Mapping

from dbmcp.catalog_view import get_hide_and_mask_patterns
from dbmcp.config.model import Config, DatabaseConfig, Role
from dbmcp.config.settings import Settings
from dbmcp.database import Database, RestrictedPeer
from dbmcp.engines.registry import create_engine
from dbmcp.errors import ConfigurationError
from dbmcp.shared_engine import SharedEngine

type DatabasesByName = Mapping[str, Database]


def create_server_databases(config: Config) -> DatabasesByName:
    """Return the databases of `config`, which no role narrows. Raise ConfigurationError for an invalid target."""
    databases = []
    for database_config in config.databases:
        key = f"databases.{database_config.name}" if len(config.databases) > 1 else ""
        shared_engine = _create_shared_engine(database_config, key)
        databases.append(
            Database(database_config.name, shared_engine, database_config.settings, database_config.description)
        )
    for database in databases:
        database.catalog_view.allow_pattern_matches_in_other_views(
            get_hide_and_mask_patterns(config.settings), [other.catalog_view for other in databases]
        )
    databases_by_name = _link_databases(databases)
    _set_restricted_peers(databases_by_name, databases_by_name)
    return databases_by_name


def create_role_databases(role: Role, server_databases: DatabasesByName) -> DatabasesByName:
    """Return the databases of `role`. Each shares the engine of the server's, unless the role has its own login."""
    databases = []
    for name, settings in role.database_settings.items():
        server_database = server_databases[name]
        shared_engine = server_database.shared_engine
        if login := role.logins.get(name):
            shared_engine = _create_shared_engine(login, f"roles.{role.name}.urls.{name}")
        is_confined = _needs_confinement(role, server_database, server_databases)
        database = Database(name, shared_engine, settings, server_database.description, is_confined)
        if login and database.catalog_view.patterns:
            database.catalog_view.inherit_restrictions(server_database.shared_engine)
        databases.append(database.copy_for_scope(role.name))
    # A role's login may lack the privilege to see what a pattern names, so the server's catalogs count too.
    views = [
        view for database in databases for view in (database.catalog_view, server_databases[database.name].catalog_view)
    ]
    for database in databases:
        database.catalog_view.allow_pattern_matches_in_other_views(database.catalog_view.patterns, views)
        database.catalog_view.inherit_pattern_scopes(server_databases[database.name].catalog_view)
    databases_by_name = _link_databases(databases)
    _set_restricted_peers(databases_by_name, server_databases)
    return databases_by_name


def create_personal_databases(databases: DatabasesByName, scope: str) -> DatabasesByName:
    """Return copies of `databases` that share their engines and catalogs, and nothing that is derived from rows."""
    return _link_databases(database.copy_for_scope(scope, is_per_caller=True) for database in databases.values())


def _needs_confinement(role: Role, database: Database, server_databases: DatabasesByName) -> bool:
    """Return whether the login that `role` uses for `database` may be able to read tables that the role lacks."""
    if role.sets_schemas:
        return True
    if database.name in role.logins:
        return False
    # Two databases of one engine may be on one server, where only `schemas` or the URL's path separates them.
    has_restricted_sibling = any(
        type(other.shared_engine.engine) is type(database.shared_engine.engine)
        for name, other in server_databases.items()
        if name in role.logins or name not in role.database_settings
    )
    can_name_unlisted_tables = bool(database.settings.schemas) or database.dialect.guard_rules.can_name_other_databases
    return has_restricted_sibling and can_name_unlisted_tables


def _set_restricted_peers(caller_databases: DatabasesByName, server_databases: DatabasesByName) -> None:
    for database in caller_databases.values():
        peers = [RestrictedPeer(other, caller_databases.get(name)) for name, other in server_databases.items()]
        database.restricted_peers = [
            peer
            for peer in peers
            if _has_further_restrictions(peer, database)
            and _have_common_notes(database.settings, peer.server_database.settings)
        ]


def _has_further_restrictions(peer: RestrictedPeer, database: Database) -> bool:
    """Return whether the caller may lack a table or column of `peer` that the policy of `database` does not know."""
    server_database, caller_database = peer
    if not caller_database or caller_database.shared_engine is not server_database.shared_engine:
        return True
    is_restricted = bool(caller_database.settings.hide) or caller_database.catalog_view.is_confined
    return is_restricted and caller_database is not database


def _have_common_notes(first: Settings, second: Settings) -> bool:
    first_paths, second_paths = (
        [path.resolve() for path in (*settings.notes, settings.memory) if path] for settings in (first, second)
    )
    return any(
        first_path.is_relative_to(second_path) or second_path.is_relative_to(first_path)
        for first_path in first_paths
        for second_path in second_paths
    )


def _link_databases(databases: Iterable[Database]) -> DatabasesByName:
    databases_by_name = {database.name: database for database in databases}
    for database in databases_by_name.values():
        database.other_databases = [other for other in databases_by_name.values() if other is not database]
    return databases_by_name


def _create_shared_engine(database_config: DatabaseConfig, config_key: str) -> SharedEngine:
    try:
        engine = create_engine(database_config.target, database_config.settings, database_config.engine_name)
    except ConfigurationError as error:
        raise ConfigurationError(f"{config_key}: {error}" if config_key else str(error)) from None
    return SharedEngine(engine)
