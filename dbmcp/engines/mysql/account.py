"""Reports the connected account's user name, encryption and write privileges."""

import re
from collections.abc import Sequence

from dbmcp.engines.mysql.catalog import resolve_schemas
from dbmcp.engines.mysql.dialect import IDENTIFIER_RULES
from dbmcp.engines.mysql.server_info import ServerInfo
from dbmcp.engines.mysql.session import Session
from dbmcp.engines.mysql.tls import TlsMode
from dbmcp.errors import RequestError
from dbmcp.model.health import Account

# Matches `GRANT SELECT, UPDATE (a) ON shop.* TO ...`, but not the grant of a role, whose name is quoted.
_GRANT_PATTERN = re.compile(r"GRANT (?![`'])(.+?) ON (.+?) TO ")
_READ_ONLY_PRIVILEGE = re.compile(r"USAGE|SELECT|PROCESS|REFERENCES|REPLICATION CLIENT|\w+ MONITOR|SHOW[ _].*")
_VERIFICATION_DESCRIPTIONS = {
    TlsMode.VERIFY_CA: "certificate verified, name not",
    TlsMode.VERIFY_IDENTITY: "certificate and name verified",
}
_MAX_LISTED_PRIVILEGES = 4


def read_account(session: Session, configured_schemas: Sequence[str]) -> Account:
    """Return the account of `session`, with SQL that creates a read-only account for the exposed schemas."""
    ((user,),) = session.fetch_text_rows("SELECT CURRENT_USER()")
    try:
        write_access = _describe_write_privileges([row[0] for row in session.fetch_text_rows("SHOW GRANTS")])
    except RequestError as error:
        write_access = f"presumably, since SHOW GRANTS failed: {error}"
    _, schemas = resolve_schemas(session, configured_schemas)
    return Account(
        user,
        _describe_encryption(session),
        write_access,
        _build_read_only_account_sql(session, schemas),
        _list_server_warnings(session.server),
    )


def _list_server_warnings(server: ServerInfo) -> tuple[str, ...]:
    warnings = [server.version_warning] if server.version_warning else []
    if not server.enforces_read_only:
        warnings.append(
            f"read-only sessions do nothing on {server.variant or 'this server'}, so only dbmcp's own check of the SQL "
            "stops a write; use an account that can only read"
        )
    return tuple(warnings)


def _describe_encryption(session: Session) -> str:
    if version := session.client.tls_version:
        return f"{version}, {_VERIFICATION_DESCRIPTIONS.get(session.config.tls.mode, 'certificate not verified')}"
    return "none (Unix socket)" if session.config.socket else "none"


def _describe_write_privileges(grants: Sequence[str]) -> str:
    """Describe the first grant that allows writing, or return "" if there is none.

    The result is never a complete line of `grants`, which on MariaDB can contain the password hash.
    """
    for grant in filter(None, map(_GRANT_PATTERN.match, grants)):
        privileges = re.sub(r" \(.*?\)", "", grant[1]).split(",")  # without column lists
        write_privileges = [name for name in map(str.strip, privileges) if not _READ_ONLY_PRIVILEGE.fullmatch(name)]
        if write_privileges:
            suffix = " and more" if len(write_privileges) > _MAX_LISTED_PRIVILEGES else ""
            return f"{', '.join(write_privileges[:_MAX_LISTED_PRIVILEGES])}{suffix} on {grant[2]}"
    return ""


def _build_read_only_account_sql(session: Session, schemas: Sequence[str]) -> str:
    if session.server.variables.get("partial_revokes") != "ON":
        # In the schema name of a GRANT, `_` and `%` are wildcards.
        schemas = [re.sub(r"[_%\\]", r"\\\g<0>", schema) for schema in schemas]
    lines = ["CREATE USER dbmcp_reader IDENTIFIED BY 'choose-a-password';"]
    lines += [
        f"GRANT SELECT, SHOW VIEW ON {IDENTIFIER_RULES.quote_name(schema)}.* TO dbmcp_reader;" for schema in schemas
    ]
    return "\n".join(lines)
