"""Trino's HTTP client protocol: the retries that it requires, and a streaming parser for its responses.

The client library would load a whole response, whose size Trino does not bound: it counts a repeated value only once
when it fills a page. The library would also convert numbers to floats, where this parser keeps Trino's own digits.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import Any

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from dbmcp.errors import CallTimeoutError, DatabaseUnavailableError
from dbmcp.model.rows import MAX_VALUE_BYTES, build_value_too_large_error

CHUNK_BYTES = 256_000
MAX_RETRIES = 5
INITIAL_BACKOFF_SECONDS = 0.05
_RETRY_STATUSES = (429, 502, 503, 504)

MAX_ROW_CHARACTERS = MAX_VALUE_BYTES * 4 // 3 + 1000  # Base64 encodes 3 bytes as 4 characters
_MAX_CONSUMED_CHARACTERS = 1_000_000  # the parsed prefix of the buffer is discarded beyond this length

_decode_json_prefix = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode


def send_with_retries(
    send: Callable[[], requests.Response], origin: str, deadline: float, cancellation: threading.Event
) -> tuple[requests.Response, Iterator[bytes]]:
    """Return the response of `send` and its body, retrying after an empty body or a status in _RETRY_STATUSES.

    A POST is also safe to retry, because no query starts until its nextUri is fetched. Raise DatabaseUnavailableError
    after MAX_RETRIES or at `deadline`, and CallTimeoutError if `cancellation` is set.
    """
    for retry_count in count():
        response = send()
        if response.status_code == requests.codes.ok:
            chunks = response.iter_content(CHUNK_BYTES)
            if first_chunk := next(chunks, b""):
                return response, chain([first_chunk], chunks)
            problem = "an empty body"
        elif response.status_code in _RETRY_STATUSES:
            problem = f"HTTP {response.status_code}"
        else:
            break
        response.close()
        retry_after = _parse_retry_after(response)
        delay = max(retry_after, INITIAL_BACKOFF_SECONDS * 2**retry_count)
        if retry_count == MAX_RETRIES or time.monotonic() + delay >= deadline:
            advice = f"in {retry_after:.0f} s" if retry_after else "shortly"
            raise DatabaseUnavailableError(
                f"{origin} answered with {problem}: Trino or its proxy is overloaded or down. Try again {advice}."
            )
        if cancellation.wait(delay):
            raise CallTimeoutError("The call was cancelled.")
    return response, iter(())


def _parse_retry_after(response: requests.Response) -> float:
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0


class ResponseParser:
    """Parses one JSON response incrementally, so that only one row is in memory at a time."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.metadata: dict[str, Any] = {}  # every member except `data`; `nextUri` and `columns` precede `data`
        self._chunks = chunks
        self._buffer = ""
        self._position = 0

    def iter_rows(self) -> Iterator[list[Any]]:
        """Yield each row of `data`, and store the other members in `metadata`.

        Raise ValueError if the body is not a JSON object, and RequestError if a row exceeds MAX_ROW_CHARACTERS.
        """
        for _ in self._iter_container_members("{", "}"):
            name = self._parse_json_value()
            self._consume_delimiter(":")
            if name == "data" and self._peek_next_character() == "[":
                for _ in self._iter_container_members("[", "]"):
                    yield self._parse_json_value()
            else:
                self.metadata[name] = self._parse_json_value()
        next(self._chunks, None)  # Read the body to its end, so that the connection can be reused.

    def _iter_container_members(self, opening: str, closing: str) -> Iterator[None]:
        self._consume_delimiter(opening)
        if self._peek_next_character() == closing:
            self._consume_delimiter(closing)
            return
        yield
        while self._consume_delimiter("," + closing) == ",":
            yield

    def _parse_json_value(self) -> Any:
        self._peek_next_character()
        while True:
            try:
                value, end = _decode_json_prefix(self._buffer, self._position)
            except ValueError:
                end = len(self._buffer)
            if end < len(self._buffer):  # A number at the end of the buffer may continue in the next chunk.
                self._position = end
                if end > _MAX_CONSUMED_CHARACTERS:
                    self._buffer, self._position = self._buffer[end:], 0
                return value
            self._fill_buffer()

    def _consume_delimiter(self, delimiters: str) -> str:
        if (delimiter := self._peek_next_character()) not in delimiters:
            raise ValueError("not JSON")
        self._position += 1
        return delimiter

    def _peek_next_character(self) -> str:
        while self._position == len(self._buffer) or self._buffer[self._position].isspace():
            if self._position == len(self._buffer):
                self._fill_buffer()
            else:
                self._position += 1
        return self._buffer[self._position]

    def _fill_buffer(self) -> None:
        """Grow the unparsed text by at least half, so that a long row is not parsed again for every chunk."""
        parts = [self._buffer[self._position :]]
        self._buffer, self._position = "", 0
        buffered_length = len(parts[0])
        if buffered_length > MAX_ROW_CHARACTERS:
            raise build_value_too_large_error()
        remaining_length = min(buffered_length // 2, MAX_ROW_CHARACTERS - buffered_length)
        for chunk in self._chunks:
            parts.append(chunk)
            remaining_length -= len(chunk)
            if remaining_length < 0:
                break
        if len(parts) == 1:
            raise ValueError("truncated JSON")
        self._buffer = "".join(parts)
