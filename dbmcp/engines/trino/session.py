"""Executes statements over one HTTP session. Every call in this module blocks."""

import codecs
import math
import re
import socket
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from trino import constants
from trino.auth import BasicAuthentication, JWTAuthentication
from trino.client import ClientSession, TrinoRequest
from trino.transaction import NO_TRANSACTION
from urllib3 import Retry
from urllib3.exceptions import InsecureRequestWarning

from dbmcp.engines.common.access import LoginAttempt
from dbmcp.engines.trino import errors
from dbmcp.engines.trino.connection_config import VALID_HEADER_VALUE, ConnectionConfig
from dbmcp.engines.trino.protocol import ResponseParser, send_with_retries
from dbmcp.engines.trino.values import build_value_decoder, get_type_category
from dbmcp.errors import CallTimeoutError, DbmcpError, RequestError
from dbmcp.model.rows import ResultColumn, Row, RowSink
lazy from dbmcp.engines.common.connection_errors import PasswordCommandError
lazy from dbmcp.engines.trino.driver import TunnelAdapter

CONNECT_TIMEOUT_SECONDS = 4
VERSION_TIMEOUT_SECONDS = 1
READ_TIMEOUT_SECONDS = 20  # a coordinator answers each poll within about 1 s, however long the query takes
GRACE_SECONDS = 1  # the call times out first; the cluster's timeout applies if this process has exited
MAX_IDLE_SECONDS = 30  # a firewall may silently drop the packets of a connection that is idle for longer
MIN_SERVER_VERSION = 434
TIMEOUT_PROPERTY = "query_max_run_time"
# Retry once on a pooled connection that the server has closed. `send_with_retries` handles HTTP statuses.
_RETRY = Retry(1, connect=0, other=0, allowed_methods=None, respect_retry_after_header=False)

# Verification is off only if the URL says so, and `dbmcp check` reports it.
warnings.filterwarnings("ignore", category=InsecureRequestWarning)


class Session:
    """An HTTP client for Trino. It ignores session updates such as SET SESSION, so no state outlasts a call."""

    def __init__(self, config: ConnectionConfig, timezone: str | None) -> None:
        self.deadline = 0.0  # a time.monotonic() value
        self.cancellation = threading.Event()
        self._last_used_at = time.monotonic()
        self._config = config
        self._timezone = timezone or config.timezone
        self._can_set_timeout = True
        self._transaction_id = NO_TRANSACTION
        self._next_page_url = ""  # empty unless a query is unfinished
        self._page_metadata: dict[str, Any] = {}
        self._http = requests.Session()
        self._http.trust_env = False  # Otherwise a password in ~/.netrc would be sent, even over plain HTTP.
        self._http.verify = config.tls_verification
        self._http.stream = True
        self._http.max_redirects = 0
        self._login_attempt = LoginAttempt()  # that of the latest request
        if config.access.tunnel:
            self._http.mount(f"{config.scheme}://", TunnelAdapter(self._open_tunnel_socket, _RETRY))
        else:
            self._http.mount(config.base_url, HTTPAdapter(max_retries=_RETRY))

    def stream_query(self, sql: str, sink: RowSink) -> list[str]:
        """Stream the rows of a user's `sql` into `sink` in a read-only transaction, and return Trino's warnings."""
        return self._run_with_version_advice(lambda: self._stream_in_transaction(sql, sink))

    def fetch_rows(self, sql: str) -> list[list[str]]:
        """Return all rows of the engine's own `sql`, with "" for NULL."""
        return self._run_with_version_advice(
            lambda: [[cell or "" for cell in row] for row in self._iter_query_rows(sql)]
        )

    def cancel(self) -> None:
        """Cancel the running query on the cluster. This may be called from any thread."""
        self.cancellation.set()
        self._cancel_unfinished_query()

    def close(self) -> None:
        """Close the HTTP connections."""
        self._http.close()

    def _run_with_version_advice[T](self, work: Callable[[], T]) -> T:
        if time.monotonic() - self._last_used_at > MAX_IDLE_SECONDS:
            self._http.close()  # the next request reconnects
        self._last_used_at = time.monotonic()
        try:
            return self._run_with_timeout_if_allowed(work)
        except RequestError as error:
            version = self._server_version
            if not version or version >= MIN_SERVER_VERSION:
                raise
            advice = f"The server is Trino {version}, and dbmcp needs Trino {MIN_SERVER_VERSION} or later."
            raise RequestError(
                f"{str(error).removesuffix(f'\n{advice}')}\n{advice}", error.kind, error.object_name
            ) from None

    @cached_property
    def _server_version(self) -> int | None:
        """Read only after an error, so that a query costs no extra request. None if the server does not report it."""
        with (
            suppress(requests.RequestException, KeyError, TypeError),
            self._http.get(f"{self._config.base_url}/v1/info", timeout=VERSION_TIMEOUT_SECONDS) as response,
        ):
            if match := re.match(r"\d{3}\b", response.json()["nodeVersion"]["version"]):
                return int(match[0])
        return None

    def _run_with_timeout_if_allowed[T](self, work: Callable[[], T]) -> T:
        """Run `work`, and run it again without TIMEOUT_PROPERTY if access control forbids setting that property."""
        try:
            return work()
        except RequestError as error:
            if str(error) != f"Access Denied: Cannot set system session property {TIMEOUT_PROPERTY}":
                raise
        self._can_set_timeout = False
        return work()

    @contextmanager
    def _open_read_only_transaction(self) -> Iterator[None]:
        try:
            self.fetch_rows("START TRANSACTION READ ONLY")
            if self._transaction_id == NO_TRANSACTION:
                raise RequestError(
                    f"{self._config.base_url} started no read-only transaction, so nothing ran. Check any proxy."
                )
            yield
        finally:
            if self._transaction_id != NO_TRANSACTION:
                self.cancellation.clear()
                with suppress(DbmcpError):  # Trino ends an idle transaction by itself.
                    self.fetch_rows("ROLLBACK")
            self._transaction_id = NO_TRANSACTION

    def _stream_in_transaction(self, sql: str, sink: RowSink) -> list[str]:
        with self._open_read_only_transaction(), closing(self._iter_query_rows(sql)) as rows:
            first_rows = list(islice(rows, 1))  # The column metadata arrives with or before the first row.
            column_types = [
                (column["name"], column["typeSignature"]) for column in self._page_metadata.get("columns", ())
            ]
            sink.start_result(
                [ResultColumn(name, get_type_category(signature["rawType"])) for name, signature in column_types]
            )
            decoders = [build_value_decoder(signature) for _, signature in column_types]

            def decode_row(row: list[Any]) -> Row:
                return [None if cell is None else decode(cell) for decode, cell in zip(decoders, row, strict=True)]

            # A row may be large, so none is kept while the next is read.
            if first_rows and sink.add_rows([decode_row(first_rows.pop())]):
                sink.add_rows(map(decode_row, rows))
        return list(dict.fromkeys(warning["message"] for warning in self._page_metadata.get("warnings", ())))

    def _iter_query_rows(self, sql: str) -> Generator[list[Any]]:
        """Yield the rows of `sql`. If iteration ends early for any reason, cancel the query on the cluster."""
        request = self._build_request()
        address = (self._config.host.strip("[]"), self._config.port)
        try:
            # None removes a header. Without an encoding, rows arrive in the responses instead of through object
            # storage. Without a time zone, the server's applies.
            header_overrides = {constants.HEADER_ENCODING: None, constants.HEADER_TIMEZONE: self._timezone or None}
            send = partial(request.post, sql, header_overrides)
            while True:
                response, chunks = self._config.access.run_login(address, partial(self._send_request, send))
                yield from self._iter_page_rows(response, chunks)
                if "error" in self._page_metadata:
                    raise errors.translate_query_error(self._page_metadata["error"], sql)
                if not self._next_page_url:
                    return
                send = partial(request.get, self._next_page_url)
        except (requests.RequestException, ValueError) as error:
            raise errors.translate_connection_error(error, self._config) from None
        finally:
            self._cancel_unfinished_query()

    def _send_request(
        self, send: Callable[[], requests.Response], attempt: LoginAttempt
    ) -> tuple[requests.Response, Iterator[bytes]]:
        """Return the successful response of `send` and its body. Every request is a login, with its own credentials."""
        self._login_attempt = attempt
        self._set_credentials(attempt)
        try:
            response, chunks = send_with_retries(send, self._config.base_url, self.deadline, self.cancellation)
        except requests.RequestException as error:
            raise errors.translate_connection_error(error, self._config) from None
        if response.status_code != requests.codes.ok:
            response.close()
            raise errors.translate_http_status(response, self._config)
        return response, chunks

    def _set_credentials(self, attempt: LoginAttempt) -> None:
        user, password, token = self._config.user, self._config.password, self._config.token
        if attempt.password:
            if not VALID_HEADER_VALUE.fullmatch(attempt.password.text):
                raise PasswordCommandError("password_command printed a character that HTTP headers cannot carry.")
            password, token = (attempt.password.text, "") if user else ("", attempt.password.text)
        if token:
            JWTAuthentication(token).set_http_session(self._http)
        elif password:
            BasicAuthentication(user, password).set_http_session(self._http)

    def _open_tunnel_socket(self) -> socket.socket:
        assert self._login_attempt.forwarded_socket, "a query's first request precedes every other request"
        return self._login_attempt.forwarded_socket.open_socket(CONNECT_TIMEOUT_SECONDS)

    def _iter_page_rows(self, response: requests.Response, chunks: Iterator[bytes]) -> Iterator[list[Any]]:
        with response:
            self._transaction_id = response.headers.get(constants.HEADER_STARTED_TRANSACTION, self._transaction_id)
            page = ResponseParser(codecs.iterdecode(chunks, "utf-8"))
            self._page_metadata = page.metadata
            yield from page.iter_rows()
        if "id" not in page.metadata:
            raise ValueError("the response has no query id")
        # Use only the path of nextUri. Behind a proxy it may name another host or plain HTTP, which would then receive
        # the password.
        next_uri = page.metadata.get("nextUri")
        self._next_page_url = self._config.base_url + urlsplit(next_uri).path if next_uri else ""
        if self.cancellation.is_set():
            raise CallTimeoutError("The call was cancelled.")

    def _cancel_unfinished_query(self) -> None:
        if page_url := self._next_page_url:
            send = partial(self._http.delete, page_url, timeout=CONNECT_TIMEOUT_SECONDS)
            deadline = time.monotonic() + GRACE_SECONDS
            with suppress(requests.RequestException, DbmcpError):
                send_with_retries(send, self._config.base_url, deadline, threading.Event())[0].close()
            if self._next_page_url == page_url:
                self._next_page_url = ""

    def _build_request(self) -> TrinoRequest:
        config = self._config
        remaining_seconds = max(1, math.ceil(self.deadline - time.monotonic()))
        timeout_properties = {}
        if self._can_set_timeout:
            timeout_properties[TIMEOUT_PROPERTY] = f"{remaining_seconds + GRACE_SECONDS}s"
        session = ClientSession(
            user=config.user or None,
            catalog=config.catalog or None,
            schema=config.schema or None,
            source=config.source,
            properties={**timeout_properties, **config.session_properties},
            transaction_id=self._transaction_id,
            client_tags=config.client_tags,
            timezone=self._timezone or "UTC",
        )
        return TrinoRequest(
            config.host,
            config.port,
            session,
            self._http,
            http_scheme=config.scheme,
            max_attempts=1,  # The library's retries would load each response into memory.
            request_timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
        )
