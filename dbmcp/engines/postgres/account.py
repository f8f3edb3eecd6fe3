"""Reads the connected role's name and write privileges, and builds the SQL that creates a read-only role."""

from dbmcp.engines.postgres.connection import Connection, Query
from dbmcp.engines.postgres.dialect import IDENTIFIER_RULES
from dbmcp.engines.postgres.transaction_settings import TEMP_FILE_LIMIT
from dbmcp.engines.postgres.values import FIRST_USER_OID
from dbmcp.model.health import Account

READER_ROLE_NAME = "dbmcp_reader"

_IS_USER_SCHEMA_SQL = "n.nspname !~ '^(pg_|information_schema$)'"
_PRIVILEGES_SQL = f"""
SELECT current_user, current_database(), rolsuper, rolcreaterole, rolcreatedb,
    has_database_privilege(current_database(), 'CREATE'),
    pg_has_role('pg_write_server_files', 'MEMBER') OR pg_has_role('pg_execute_server_program', 'MEMBER'),
    (SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.oid >= {FIRST_USER_OID} AND c.relkind IN ('r', 'p', 'v', 'f') AND {_IS_USER_SCHEMA_SQL}
        AND has_schema_privilege(n.oid, 'USAGE')
        AND (pg_has_role(c.relowner, 'MEMBER') OR has_table_privilege(c.oid, 'DELETE, TRUNCATE')
            OR has_any_column_privilege(c.oid, 'INSERT, UPDATE')))
FROM pg_roles WHERE rolname = current_user
"""
_SCHEMAS_SQL = f"""
SELECT nspname, has_schema_privilege(oid, 'CREATE') FROM pg_namespace n
WHERE {_IS_USER_SCHEMA_SQL} AND has_schema_privilege(oid, 'USAGE') ORDER BY nspname
"""


async def fetch_account(connection: Connection) -> Account:
    """Return the current role, its write privileges, and SQL that creates a read-only role."""
    connection.require_supported_version()
    [privileges], schema_rows = await connection.fetch_batch([Query(_PRIVILEGES_SQL), Query(_SCHEMAS_SQL)])
    (
        user,
        database,
        is_superuser,
        may_create_roles,
        may_create_databases,
        may_create_schemas,
        has_server_access,
        writable_table_count,
    ) = privileges
    writable_schemas = [schema for schema, may_create in schema_rows if may_create == "t"]
    table_noun = "table" if writable_table_count == "1" else "tables"
    is_granted_by_description = {
        f"may change {writable_table_count} {table_noun}": writable_table_count != "0",
        f"may create tables in {', '.join(writable_schemas)}": bool(writable_schemas),
        "may create schemas": may_create_schemas == "t",
        "may create databases": may_create_databases == "t",
        "may create roles": may_create_roles == "t",
        "may write files or run programs on the server": has_server_access == "t",
    }
    if is_superuser == "t":
        write_access = "superuser"
    else:
        write_access = "; ".join(text for text, is_granted in is_granted_by_description.items() if is_granted)
    schemas = [schema for schema, _ in schema_rows]
    reader_role_sql = _build_reader_role_sql(database, schemas, connection.session_info.should_limit_temp_files)
    return Account(user, connection.encryption, write_access, reader_role_sql)


def _build_reader_role_sql(database: str, schemas: list[str], should_limit_temp_files: bool) -> str:
    """Return a script that creates a role that can read only `schemas` in `database`.

    It avoids pg_read_all_data, which also exposes every other database and the stored password hashes.
    """
    statements = [
        f"CREATE ROLE {READER_ROLE_NAME} LOGIN PASSWORD 'choose-a-password'",
        f"ALTER ROLE {READER_ROLE_NAME} SET default_transaction_read_only = on",
        f"GRANT CONNECT ON DATABASE {IDENTIFIER_RULES.quote_name(database)} TO {READER_ROLE_NAME}",
    ]
    if should_limit_temp_files:  # The new role may not set this by itself.
        statements.append(f"ALTER ROLE {READER_ROLE_NAME} SET temp_file_limit = '{TEMP_FILE_LIMIT}'")
    if schema_list := ", ".join(map(IDENTIFIER_RULES.quote_name, schemas)):
        statements += [
            f"GRANT USAGE ON SCHEMA {schema_list} TO {READER_ROLE_NAME}",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema_list} TO {READER_ROLE_NAME}",
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schema_list} GRANT SELECT ON TABLES TO {READER_ROLE_NAME}",
        ]
    return "\n".join(f"{statement};" for statement in statements)
