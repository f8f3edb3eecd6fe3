"""Connects to the server and authenticates, and formats the error message if either step fails."""

import asyncio
import os
import random
import socket
import ssl
from collections.abc import Sequence
from functools import partial
from typing import Literal

import asyncpg

from dbmcp import deadline
from dbmcp.engines.common.access import LoginAttempt
from dbmcp.engines.common.keep_alive import enable_tcp_keepalive
from dbmcp.engines.postgres import driver, tls
from dbmcp.engines.postgres.connection_config import Address, ConnectionConfig
from dbmcp.engines.postgres.libpq_files import read_pgpass_password
from dbmcp.errors import ConfigurationError, DatabaseUnavailableError
lazy from dbmcp.engines.common.connection_errors import LoginError, PasswordCommandError, SshError, TlsError
lazy from dbmcp.engines.postgres import channel_binding
lazy from dbmcp.engines.postgres.tunnel import TunnelEventLoop

_CONNECT_ERRORS = (OSError, UnicodeError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_MIN_ATTEMPT_SECONDS = 2  # as in libpq
# An attempt times out before the call does, so that the error reports a connection failure and not a slow query.
_MAX_DEADLINE_FRACTION = 0.9


async def connect_to_first_available(
    config: ConnectionConfig, addresses: Sequence[Address]
) -> tuple[asyncpg.Connection, Address, str]:
    """Try each of `addresses`, and return the connection, its address and a description of its encryption.

    Raise DatabaseUnavailableError, with the error for each address, if none accepts the connection.
    """
    target_session_attrs = config.parameters.get("target_session_attrs", "any")
    if config.parameters.get("load_balance_hosts") == "random":
        addresses = random.sample(addresses, len(addresses))
    errors_by_address = {}
    roles = ("standby", "any") if target_session_attrs == "prefer-standby" else (target_session_attrs,)
    for role in roles:
        for address in addresses:
            remote_address = (
                str(address) if address.is_unix_socket else (address.ip_address or address.host, address.port)
            )
            try:
                connection = await config.access.run_async_login(
                    remote_address, partial(_connect_to_address, config, address, role)
                )
            except DatabaseUnavailableError as error:
                if isinstance(error, SshError | PasswordCommandError):  # the same for every address
                    raise
                errors_by_address[address] = error
                continue
            transport = driver.get_transport(connection)
            if not (address.is_unix_socket or config.access.tunnel):
                enable_tcp_keepalive(transport.get_extra_info("socket"))
            encryption = tls.describe_encryption(transport.get_extra_info("ssl_object"))
            if address.is_unix_socket:
                encryption += " (Unix socket)"
            if config.requires_channel_binding:
                encryption += ", login bound to the channel"
            return connection, address, encryption
    errors = list(errors_by_address.values())
    raise type(errors[-1])("\n".join(map(str, errors)))


async def _connect_to_address(
    config: ConnectionConfig, address: Address, role: str, attempt: LoginAttempt
) -> asyncpg.Connection:
    parameters = config.parameters
    password = attempt.password.text if attempt.password else parameters.get("password", "")
    loop = TunnelEventLoop(attempt.forwarded_socket.path) if attempt.forwarded_socket else asyncio.get_running_loop()
    missing_password_advice = ""
    if not password:
        password, missing_password_advice = read_pgpass_password(
            parameters.get("passfile", ""), address.host, address.port, config.database, config.user
        )
    seconds_per_address = max(
        config.connect_timeout_seconds / len(config.addresses),
        min(config.connect_timeout_seconds, _MIN_ATTEMPT_SECONDS),
    )
    timeout_seconds = min(seconds_per_address, deadline.get_remaining_seconds() * _MAX_DEADLINE_FRACTION)
    errors: list[Exception] = []
    tls_attempts = await _list_tls_attempts(config, address)
    connect = channel_binding.connect_with_channel_binding if config.requires_channel_binding else asyncpg.connect
    try:
        async with asyncio.timeout(timeout_seconds):
            for ssl_context in tls_attempts:
                try:
                    return await connect(
                        host=address.ip_address or address.host,
                        port=address.port,
                        user=config.user,
                        password=password,
                        database=config.database,
                        ssl=ssl_context,
                        direct_tls=bool(ssl_context) and parameters.get("sslnegotiation") == "direct",
                        server_settings=config.startup_parameters,
                        target_session_attrs=role,
                        krbsrvname=parameters.get("krbsrvname"),
                        gsslib=parameters.get("gsslib"),
                        timeout=None,
                        loop=loop,
                    )
                except _CONNECT_ERRORS as error:
                    errors.append(error)
                    if not _is_tls_related_error(error):
                        break
    except TimeoutError:
        errors.append(TimeoutError(f"no response in {timeout_seconds:.2g} s"))
    raise _translate_connect_error(errors[-1], config, address, missing_password_advice)


async def _list_tls_attempts(config: ConnectionConfig, address: Address) -> list[ssl.SSLContext | Literal[False]]:
    """Return the `ssl` arguments that sslmode allows, in order of preference. False means no TLS."""
    if address.is_unix_socket and config.requires_channel_binding:
        raise ConfigurationError("channel_binding=require needs TLS, which a Unix socket does not have. Remove it.")
    if address.is_unix_socket or (mode := tls.resolve_ssl_mode(config.parameters)) == "disable":
        return [False]
    context = await asyncio.to_thread(tls.create_ssl_context, config.parameters)
    if context.check_hostname and address.ip_address not in ("", address.host):
        raise ConfigurationError("hostaddr is not supported where the server's name is verified. Give host alone.")
    if mode == "allow":
        return [False, context]
    return [context, False] if mode == "prefer" else [context]


def _is_tls_related_error(error: Exception) -> bool:
    is_hba_rejection = getattr(error, "sqlstate", "") == "28000" and "pg_hba.conf" in str(error)
    return is_hba_rejection or isinstance(error, ssl.SSLError) or "SSL" in str(error)


def _translate_connect_error(
    error: Exception, config: ConnectionConfig, address: Address, missing_password_advice: str
) -> DatabaseUnavailableError:
    server = f"PostgreSQL at {address}"
    message = str(error).partition("\n")[0]
    sqlstate = getattr(error, "sqlstate", "")
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "Check the host name, and give the certificate of the server's authority as sslrootcert=FILE."
        return TlsError(
            f"TLS: the certificate of {server} was not accepted ({error.verify_message.rstrip('.')}). {advice}"
        )
    if isinstance(error, ssl.SSLError):
        return TlsError(f"TLS with {server} failed ({error.reason or message}). Check sslmode, sslcert and sslkey.")
    if "rejected SSL upgrade" in message:
        return TlsError(
            f"TLS is required by this connection's parameters, but {server} does not offer it. Check the port."
        )
    if isinstance(error, OSError | UnicodeError):
        if isinstance(error, socket.gaierror | UnicodeError):
            message = "no such host"
        elif isinstance(error, OSError) and error.errno and os.name == "posix":
            message = os.strerror(error.errno)
        reason = message or "connection closed"
        return DatabaseUnavailableError(
            f"{server} is unreachable ({reason}). Check the host and port, and that it is running."
        )
    # 3D000 is invalid_catalog_name, and class 28 is invalid authorization. PgBouncer uses one SQLSTATE for all errors,
    # so the message is matched too.
    if sqlstate == "3D000" or message.startswith("no such database"):
        return DatabaseUnavailableError(f'{server} has no such database: "{config.database}". Check its name.')
    if sqlstate.startswith("28") or "authentication failed" in message:
        advice = "Check the user and password."
        if "authentication failed" not in message:
            advice = "Check the user, sslmode and the server's pg_hba.conf."
        elif missing_password_advice:
            advice = f"No password was given; {missing_password_advice}."
        return LoginError(f"Login to {server} failed: {message}. {advice}")
    if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
        return DatabaseUnavailableError(f"{server} does not match target_session_attrs.")
    if isinstance(error, asyncpg.ConnectionDoesNotExistError):
        advice = "Check that it is PostgreSQL and not restarting, and any client certificate."
        return DatabaseUnavailableError(f"{server} closed the connection during login. {advice}")
    return DatabaseUnavailableError(f"{server} rejected the connection: {message}.")
