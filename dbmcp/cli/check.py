"""`dbmcp check`: tests every database, role, path and saved query, and reports each account's privileges."""

import argparse
import asyncio
import os
import tempfile
import textwrap
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from dbmcp.caller import Caller
from dbmcp.cli.check_patterns import format_hide_policy
from dbmcp.cli.env_file import EnvFile, EnvFileError
from dbmcp.cli.lifecycle import resume_garbage_collection, run_with_service
from dbmcp.cli.options import ConfigSources
from dbmcp.config.model import Config, SavedQuery
from dbmcp.database import Database
from dbmcp.engines.common.access import HasServerAccess
from dbmcp.engines.common.connection_errors import ConnectionStepError
from dbmcp.engines.registry import get_engine_entry, strip_target_quotes
from dbmcp.errors import CallTimeoutError, ConfigurationError, DbmcpError
from dbmcp.escaping import escape_control_characters
from dbmcp.guard import ParameterValue
from dbmcp.model.catalog import Catalog
from dbmcp.render.text import format_count, format_notes
from dbmcp.service.caller_service import CallerService
from dbmcp.service.service import Service
from dbmcp.tools.query import run_sql_with_hints
lazy from dbmcp.cli.check_notes import check_notes
lazy from dbmcp.mcp_server.http.access_control import AccessControl

# Values for parameters without a default. No string is valid as both a date and a UUID, but NULL is.
# Numbers are not NULL, because LIMIT needs a number.
PLACEHOLDER_VALUES: dict[str, ParameterValue] = {
    "string": None,
    "integer": 1,
    "number": 1.0,
    "boolean": False,
    "date": None,
}


@dataclass
class CheckReport:
    """The output lines and the failure count for one database, or for the HTTP settings."""

    title: str
    lines: list[str] = field(default_factory=list)
    failure_count: int = 0

    def add_failure(self, subject: str, problem: object) -> None:
        """Append a FAILED line for `subject`, and count it."""
        self.lines.append(f"{subject}: FAILED: {problem}")
        self.failure_count += 1


def run_check_command(options: argparse.Namespace) -> int:
    """Run all checks and print their reports. Return the exit status: 1 if any check failed, else 0."""
    report = CheckReport("environment")
    try:
        sources = ConfigSources(options)
    except EnvFileError as error:
        report.add_failure("env file", error.problem)
        return _print_reports([report])
    if sources.env_file:
        report.lines += _describe_env_file(sources.env_file)
    config = sources.build_config()
    return run_with_service(config, partial(_run_checks_and_print_reports, config, [report] if report.lines else []))


def _describe_env_file(env_file: EnvFile) -> list[str]:
    lines = [f"env file: {env_file.path}, {format_count(len(env_file.variables), 'variable')}"]
    if names := env_file.list_overridden_names():
        lines += format_notes([f"the environment overrides its {', '.join(names)}"])
    return lines


async def _run_checks_and_print_reports(config: Config, reports: list[CheckReport], service: Service) -> int:
    resume_garbage_collection()
    checks = (_check_database(config, service, database) for database in service.databases.values())
    for database_reports in await asyncio.gather(*checks):
        reports += database_reports
    if config.settings.transport != "stdio":
        reports.append(await _check_http_settings(config))
    return _print_reports(reports)


def _print_reports(reports: Sequence[CheckReport]) -> int:
    for report in reports:
        print(report.title, textwrap.indent("\n".join(report.lines), "  "), "", sep="\n")
    failure_count = sum(report.failure_count for report in reports)
    print(f"{format_count(failure_count, 'check')} failed." if failure_count else "All checks passed.", flush=True)
    return int(failure_count > 0)


class DatabaseCheck:
    """Runs the checks of one database, as one CallerService sees it, and adds their results to `report`."""

    def __init__(self, service: CallerService, database: Database, title: str) -> None:
        self.report = CheckReport(title)
        self.is_connected = False
        self._service = service
        self._database = database
        self._catalog: Catalog | None = None  # set by `check_login`

    async def check_login(self) -> None:
        """Connect, and report the server, the tables and the account."""
        if await self._run_step("connection", self._describe_server):
            self.is_connected = True
            await self._run_step("account", partial(_describe_account, self._database))

    def check_data_files(self, target: str) -> None:
        """Fail for each data file that cannot be read. A database's own unreadable table is not a failure."""
        if not (self._catalog and get_engine_entry(strip_target_quotes(target)).serves_data_files):
            return
        for table in self._catalog.tables.values():
            if table.read_error and table.is_stored:
                subject = escape_control_characters(f"table {self._catalog.format_table_name(table.name)}")
                self.report.add_failure(subject, escape_control_characters(table.read_error))

    async def check_patterns(self) -> None:
        """Report the tables of a role that shares a login which was already checked."""
        self.is_connected = await self._run_step("patterns", partial(_describe_tables, self._database))

    async def check_saved_queries(self, queries: Sequence[SavedQuery]) -> None:
        """Run those of `queries` that belong to this database."""
        for query in queries:
            if query.database != self._database.name:
                continue
            if query.name not in self._service.tools:
                self.report.lines.append(f"query {query.name}: not offered, because it names something hidden")
            elif self.is_connected:
                await self._run_step(f"query {query.name}", partial(_check_saved_query, self._database, query))
            else:
                self.report.lines.append(f"query {query.name}: not tried")

    async def check_notes_and_export_directory(self) -> None:
        """Validate the notes, and test that `export_dir` is writable."""
        settings = self._database.settings
        if settings.has_notes:
            notes_report = await check_notes(self._service, self._database)
            self.report.lines += notes_report.lines
            self.report.failure_count += notes_report.failure_count
        if settings.export_dir:
            try:
                _check_directory_is_writable(settings.export_dir)
                self.report.lines.append(f"export_dir: {settings.export_dir}")
            except ConfigurationError as error:
                self.report.add_failure("export_dir", error)

    async def _describe_server(self) -> list[str]:
        self._catalog = catalog = await self._database.get_catalog()
        lines = [*_describe_access(self._database), f"version: {catalog.server_version}"]
        return [*lines, *await _describe_tables(self._database), *format_notes(list(catalog.notes))]

    async def _run_step(self, subject: str, step: Callable[[], Awaitable[list[str]]]) -> bool:
        """Add the lines that `step` returns, or its failure. Return whether it succeeded."""
        try:
            async with self._service.open_request_context("check", self._database):
                self.report.lines.extend(await step())
        except CallTimeoutError:
            self.report.add_failure(subject, f"no answer within the timeout of {self._database.settings.timeout:g} s.")
        except ConnectionStepError as error:
            self.report.add_failure(subject, f"{error.step} step: {self._service.format_error(error)}")
        except DbmcpError as error:
            self.report.add_failure(subject, self._service.format_error(error))
        else:
            return True
        return False


async def _check_database(config: Config, service: Service, database: Database) -> list[CheckReport]:
    """Return the report of `database`, and then one for each role that may use it."""
    title = f"database {database.name}" if service.has_multiple_databases else "database"
    check = DatabaseCheck(service, database, title)
    await check.check_login()
    check.check_data_files(next(entry.target for entry in config.databases if entry.name == database.name))
    await check.check_saved_queries(config.queries)
    await check.check_notes_and_export_directory()
    reports = [check.report]
    for role in config.roles:
        role_service = service.get_service_for_caller(Caller(role=role.name))
        if database.name not in role_service.databases:
            continue
        role_check = DatabaseCheck(role_service, role_service.databases[database.name], f"{title}, role {role.name}")
        if database.name in role.logins:
            await role_check.check_login()
        elif check.is_connected:
            await role_check.check_patterns()
        else:
            role_check.report.lines.append("patterns: not tried")
        await role_check.check_saved_queries([query for query in config.queries if query.name in role.query_names])
        reports.append(role_check.report)
    return reports


def _describe_access(database: Database) -> Iterator[str]:
    """Yield how `ssh` and `password_command` were used by a login that succeeded."""
    engine = database.shared_engine.engine
    if not isinstance(engine, HasServerAccess):
        return
    if engine.access.tunnel:
        yield f"ssh: through {database.settings.ssh}"
    if engine.access.password_source:
        yield "password command: ok"
    elif database.settings.password_command:
        yield "password command: not run, since the URL has a password"


async def _describe_account(database: Database) -> list[str]:
    account = await database.get_account()
    lines = [f"TLS: {account.encryption}"]
    if account.user:
        lines.append(f"user: {account.user}")
    lines += format_notes(list(account.notes))
    allows_writes = database.settings.allow_writes or database.settings.allow_ddl
    if not account.write_access:
        return [*lines, "could write: no" + (", so the execute tool will fail" if allows_writes else "")]
    lines.append(f"could write: yes ({account.write_access})")
    if allows_writes:
        lines.append("The execute tool is on. To have the database itself keep a server read-only:")
    else:
        lines.append("dbmcp will only read. To have the database itself enforce that too:")
    return [*lines, textwrap.indent(account.read_only_instructions, "  ")]


async def _describe_tables(database: Database) -> list[str]:
    catalog = await database.get_catalog()
    return [f"tables visible: {len(catalog.tables)}", *format_hide_policy(await database.catalog_view.get_snapshot())]


async def _check_saved_query(database: Database, query: SavedQuery) -> list[str]:
    values = {
        name: PLACEHOLDER_VALUES[parameter.type] if parameter.default is None else parameter.default
        for name, parameter in query.params.items()
    }
    await run_sql_with_hints(database, query.sql, 1, values)
    return [f"query {query.name}: ok"]


def _check_directory_is_writable(path: Path) -> None:
    # The first export creates a missing directory, so test its nearest existing ancestor.
    existing_path = next(filter(os.path.lexists, (path, *path.parents)), path)
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise ConfigurationError(
            f"cannot write in {path}: {error.strerror}. Give a directory that this user can write to."
        ) from None


async def _check_http_settings(config: Config) -> CheckReport:
    report = CheckReport("HTTP")
    try:
        access_control = AccessControl(config.settings, config.roles)
    except ConfigurationError as error:
        report.add_failure("settings", error)
        return report
    report.lines.append(f"address: {access_control.address}, port {config.settings.port}")
    if resource_server := access_control.authenticator.resource_server:
        try:
            report.lines.append(f"OAuth: {await resource_server.check_issuer()}")
        except DbmcpError as error:
            report.add_failure("oauth_issuer", error)
    return report
