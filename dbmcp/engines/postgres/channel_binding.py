"""Implements channel_binding=require with SCRAM-SHA-256-PLUS, which asyncpg lacks.

Authentication is bound to the server's certificate, so it fails if a man in the middle relays it.
"""

import asyncio
from typing import Any

import asyncpg
from scramp import ScramClient, ScramException  # type: ignore[import-untyped]

from dbmcp.engines.postgres import driver, protocol

_MECHANISM = "SCRAM-SHA-256-PLUS"
_AUTH_SASL, _AUTH_SASL_CONTINUE, _AUTH_SASL_FINAL = 10, 11, 12  # Authentication message codes
_MAX_MESSAGE_BYTES = 30_000  # as in libpq


class ChannelBindingError(asyncpg.InterfaceError):  # type: ignore[misc]
    """The server did not complete SCRAM-SHA-256-PLUS authentication."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"channel_binding=require cannot be met, since {reason}")


async def connect_with_channel_binding(**arguments: Any) -> asyncpg.Connection:
    """Return a connection for the `asyncpg.connect` arguments. Raise ChannelBindingError if binding fails."""
    return await driver.connect_with_input_filter(
        lambda transport: _ScramExchange(transport, arguments["password"]).consume_auth_messages, **arguments
    )


class _ScramExchange:
    def __init__(self, transport: asyncio.Transport, password: str) -> None:
        self._transport = transport
        self._password = password
        self._buffer = b""
        self._expected_step = _AUTH_SASL

    def consume_auth_messages(self, data: bytes) -> bytes:
        """Answer the SASL messages in `data`, and return the bytes to pass on to asyncpg.

        Those are an ErrorResponse, or everything after the server's final SASL message. Raise ChannelBindingError for
        any other message.
        """
        data = self._buffer + data
        self._buffer = b""
        while self._expected_step <= _AUTH_SASL_FINAL:
            # A message is a type byte (R for Authentication, E for ErrorResponse), a 4-byte length, and the body.
            # The body of an Authentication message starts with a 4-byte code.
            message_end = 1 + int.from_bytes(data[1:5])
            if data[:1] not in b"RE" or message_end > _MAX_MESSAGE_BYTES:
                raise ChannelBindingError("it sent an unexpected message")
            if len(data) < max(5, message_end):
                self._buffer = data
                return b""
            if data.startswith(b"E"):
                return data[:message_end]
            if int.from_bytes(data[5:9]) != self._expected_step:
                raise ChannelBindingError("it does not request SCRAM authentication")
            try:
                self._handle_sasl_step(data[9:message_end].decode(errors="replace"))
            except ScramException:
                raise ChannelBindingError("the SCRAM exchange failed") from None
            data = data[message_end:]
            self._expected_step += 1
        return data

    def _handle_sasl_step(self, server_message: str) -> None:
        if self._expected_step == _AUTH_SASL:
            if _MECHANISM not in server_message.split("\0"):
                raise ChannelBindingError(f"it does not offer {_MECHANISM}")
            channel_binding = ("tls-server-end-point", self._transport.get_extra_info("ssl_object"))
            # The server takes the user's name from the start-up message.
            self._scram_client = ScramClient([_MECHANISM], "*", self._password, channel_binding)
            self._transport.write(protocol.build_sasl_message(self._scram_client.get_client_first(), _MECHANISM))
        elif self._expected_step == _AUTH_SASL_CONTINUE:
            self._scram_client.set_server_first(server_message)
            self._transport.write(protocol.build_sasl_message(self._scram_client.get_client_final()))
        else:
            self._scram_client.set_server_final(server_message)
