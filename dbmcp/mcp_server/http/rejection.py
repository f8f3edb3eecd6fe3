"""The error that ends an HTTP request before it reaches MCP."""

from collections.abc import Mapping

import mcp_types as types
from starlette.responses import JSONResponse, Response


class RequestRejectedError(Exception):
    """A request failed access control. `message` is sent to the client, so it must not quote a token."""

    def __init__(self, status_code: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = headers

    def build_response(self) -> Response:
        """Return the response, with the message as a JSON-RPC error. The SDK's client shows no other kind of body."""
        error = {
            "code": types.INVALID_REQUEST if self.status_code < 500 else types.INTERNAL_ERROR,
            "message": str(self),
        }
        return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, self.status_code, self.headers)
