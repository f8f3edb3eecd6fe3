"""The whole server: owns the engines, and gives each caller the CallerService of its role."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Self

from dbmcp.audit import AuditLog
from dbmcp.caller import Caller
from dbmcp.config.model import Config, Role, SavedQuery
from dbmcp.engines.protocols import SupportsPreload
from dbmcp.errors import PolicyError
from dbmcp.service.caller_service import CallerService
from dbmcp.service.databases import (
    DatabasesByName,
    create_personal_databases,
    create_role_databases,
    create_server_databases,
)
from dbmcp.tools import TOOLS, remember
from dbmcp.tools.saved_query import build_saved_query_tool
from dbmcp.tools.tool import Tool
lazy from dbmcp.service.saved_query_visibility import has_hidden_reference

MAX_PERSONAL_SERVICES = 256  # an evicted one loses only its caches


class Service(CallerService):
    """The CallerService that no role narrows, which is that of a local user. The constructor opens no connection."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            create_server_databases(config),
            [*TOOLS, *map(build_saved_query_tool, config.queries)],
            AuditLog(config.settings.audit_log),
            config.settings.max_bytes,
            server_has_multiple_databases=len(config.databases) > 1,
        )
        self.settings = config.settings
        self.roles = config.roles
        self._role_services = {role.name: self._create_role_service(role, config.queries) for role in config.roles}
        # By scope and claims, least recently used first.
        self._personal_services: OrderedDict[tuple[str, str], CallerService] = OrderedDict()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        services = [self, *self._role_services.values()]
        engines = {database.shared_engine for service in services for database in service.databases.values()}
        await asyncio.gather(*(shared_engine.engine.close() for shared_engine in engines))

    def start_preload(self) -> None:
        """Start loading the data of the server's only database. One of several may never be used."""
        engine, *other_engines = (database.shared_engine.engine for database in self.databases.values())
        if not other_engines and isinstance(engine, SupportsPreload):
            engine.start_preload()

    def get_service_for_caller(self, caller: Caller) -> CallerService:
        """Return the service that has only what `caller` may use. Raise PolicyError if it needs a role and has none.

        Where claims reach a database, each person has their own, because row policies give each different rows.
        """
        if not caller.is_identified:
            return self
        role_service = self._role_services.get(caller.role or "") if self.roles or caller.role else self
        if role_service is None:
            raise PolicyError("the caller has no role on this server. Ask the administrator for one.")
        if caller.claims is not None and any(database.receives_claims for database in role_service.databases.values()):
            return self._get_personal_service(caller, role_service)
        return role_service

    def _get_personal_service(self, caller: Caller, role_service: CallerService) -> CallerService:
        key = (caller.personal_scope, caller.stable_claims_json)
        if key not in self._personal_services:
            databases = create_personal_databases(role_service.databases, caller.personal_scope)
            self._personal_services[key] = self._create_service(databases, role_service.tools.values())
            if len(self._personal_services) > MAX_PERSONAL_SERVICES:
                self._personal_services.popitem(last=False)
        self._personal_services.move_to_end(key)
        return self._personal_services[key]

    def _create_role_service(self, role: Role, queries: Iterable[SavedQuery]) -> CallerService:
        databases = create_role_databases(role, self.databases)
        query_names = {
            query.name
            for query in queries
            if query.name in role.query_names and not has_hidden_reference(query.sql, databases[query.database])
        }
        # From `self.tools`, so that leaving out a saved query does not restore the built-in tool that it replaces.
        tools = [tool for tool in self.tools.values() if not tool.database_name or tool.name in query_names]
        if not role.allows_memory:
            tools = [tool for tool in tools if tool is not remember.TOOL]
        return self._create_service(databases, tools)

    def _create_service(self, databases: DatabasesByName, tools: Iterable[Tool[Any]]) -> CallerService:
        max_bytes = min(self.max_bytes, max(database.settings.max_bytes for database in databases.values()))
        return CallerService(databases, tools, self._audit_log, max_bytes, self.has_multiple_databases)
