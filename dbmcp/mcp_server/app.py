"""Adapts a Service to the MCP SDK's request handlers."""

import base64
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from dbmcp import __version__
from dbmcp.caller import get_current_caller
from dbmcp.errors import DbmcpError, PolicyError, RequestError
from dbmcp.service import prompts, resources
from dbmcp.service.caller_service import CallerService
from dbmcp.service.completion import list_completions
from dbmcp.service.service import Service
from dbmcp.tools.host_arguments import is_blank

RequestContext = ServerRequestContext[Any]

MAX_COMPLETIONS = 100  # the protocol's limit
# Hosts with tool search show this in place of the tools. Every role gets it, so it says nothing about the config.
INSTRUCTIONS = (
    "Query and analyze the user's databases with SQL: tables, metrics, trends, slow queries. Call schema first."
)


def build_server(service: Service, *, requires_caller: bool = False) -> Server[Any]:
    """Return an MCP server for `service`, not yet attached to a transport.

    With `requires_caller`, it refuses any request for which the transport has not set the current caller.
    """
    handlers = RequestHandlers(service, requires_caller)
    server: Server[Any] = Server(
        "dbmcp",
        version=__version__,
        instructions=INSTRUCTIONS,
        get_tool_input_schema=lambda name: None,  # no argument is passed in an HTTP header
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_resources=handlers.list_resources,
        on_list_resource_templates=handlers.list_resource_templates,
        on_read_resource=handlers.read_resource,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
        on_completion=handlers.complete_argument,
    )
    server.middleware.clear()  # removes tracing, which slows every call and has no exporter
    server.middleware.append(_normalize_arguments)
    return server


async def _normalize_arguments(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    """Convert what hosts send and the SDK rejects: `[]` or `""` for no arguments, and a prompt's non-string values."""
    if ctx.method in ("tools/call", "prompts/get") and (params := ctx.params):
        values = params.get("arguments")
        if not isinstance(values, dict) and is_blank(values):
            ctx = replace(ctx, params={**params, "arguments": {}})
        elif isinstance(values, dict) and ctx.method == "prompts/get":
            string_values = {name: str(value) for name, value in values.items() if not is_blank(value)}
            ctx = replace(ctx, params={**params, "arguments": string_values})
    return await call_next(ctx)


class RequestHandlers:
    """One method per MCP request. A DbmcpError becomes an error result for a tool, and MCPError otherwise."""

    def __init__(self, service: Service, requires_caller: bool) -> None:
        self._unrestricted_service = service
        self._requires_caller = requires_caller
        self._tool_definitions: WeakKeyDictionary[CallerService, list[types.Tool]] = WeakKeyDictionary()

    async def list_tools(self, context: RequestContext, params: object) -> types.ListToolsResult:
        """Handle `tools/list`."""
        service = self._get_caller_service()
        if service not in self._tool_definitions:
            self._tool_definitions[service] = _build_tool_definitions(service)
        return types.ListToolsResult(tools=self._tool_definitions[service])

    async def call_tool(self, context: RequestContext, params: types.CallToolRequestParams) -> types.CallToolResult:
        """Handle `tools/call`: return the tool's text and chart, or its error message with `is_error` set."""

        async def report_progress(done: float, message: str) -> None:
            await context.session.report_progress(done, message=message)

        service = self._get_caller_service()
        client = context.session.client_params
        client_name = client.client_info.name if client else ""
        try:
            result = await service.call_tool(params.name, params.arguments or {}, report_progress, client_name)
        except DbmcpError as error:
            return types.CallToolResult(content=[_build_text_content(service.format_error(error))], is_error=True)
        content: list[types.ContentBlock] = [_build_text_content(result.text)]
        if result.png:
            content.append(types.ImageContent(data=base64.b64encode(result.png).decode(), mime_type="image/png"))
        return types.CallToolResult(content=content)

    async def list_resources(self, context: RequestContext, params: object) -> types.ListResourcesResult:
        """Handle `resources/list`."""
        definitions = [
            types.Resource(
                uri=_format_uri_for_client(uri, context), name=uri, description=description, mime_type="text/plain"
            )
            for uri, description in resources.list_resources(self._get_caller_service()).items()
        ]
        return types.ListResourcesResult(resources=definitions)

    async def list_resource_templates(
        self, context: RequestContext, params: object
    ) -> types.ListResourceTemplatesResult:
        """Handle `resources/templates/list`."""
        template = types.ResourceTemplate(
            uri_template=_format_uri_for_client(resources.get_uri_template(self._get_caller_service()), context),
            name="table",
            description="One table in full",
            mime_type="text/plain",
        )
        return types.ListResourceTemplatesResult(resource_templates=[template])

    async def read_resource(
        self, context: RequestContext, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        """Handle `resources/read`. Raise MCPError if `params.uri` cannot be read."""
        service = self._get_caller_service()
        try:
            text = await resources.read_resource(service, params.uri)
        except DbmcpError as error:
            raise _build_protocol_error(service, error, {"uri": params.uri[:200]}) from None
        contents = types.TextResourceContents(uri=params.uri, text=text, mime_type="text/plain")
        return types.ReadResourceResult(contents=[contents])

    async def list_prompts(self, context: RequestContext, params: object) -> types.ListPromptsResult:
        """Handle `prompts/list`."""
        service = self._get_caller_service()
        definitions = [
            types.Prompt(
                name=name,
                description=prompt.description,
                arguments=[
                    types.PromptArgument(name=argument, description=description, required=False)
                    for argument, description in prompts.get_prompt_arguments(service, prompt).items()
                ],
            )
            for name, prompt in prompts.PROMPTS.items()
        ]
        return types.ListPromptsResult(prompts=definitions)

    async def get_prompt(self, context: RequestContext, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        """Handle `prompts/get`. Raise MCPError if the prompt cannot be built."""
        service = self._get_caller_service()
        try:
            text = await prompts.build_prompt_text(service, params.name, params.arguments or {})
        except DbmcpError as error:
            raise _build_protocol_error(service, error) from None
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=_build_text_content(text))])

    async def complete_argument(
        self, context: RequestContext, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        """Handle `completion/complete`: return at most MAX_COMPLETIONS names."""
        other_arguments = params.context.arguments if params.context else None
        names = await list_completions(
            self._get_caller_service(), params.argument.name, params.argument.value, other_arguments or {}
        )
        returned_names = names[:MAX_COMPLETIONS]
        return types.CompleteResult(
            completion=types.Completion(values=returned_names, total=len(names), has_more=returned_names != names)
        )

    def _get_caller_service(self) -> CallerService:
        """Return the service of the current caller. Raise MCPError if a caller is required and there is none."""
        if caller := get_current_caller():
            return self._unrestricted_service.get_service_for_caller(caller)
        if self._requires_caller:
            raise MCPError(types.INTERNAL_ERROR, "The request has no authenticated caller, so it was refused.")
        return self._unrestricted_service


def _build_tool_definitions(service: CallerService) -> list[types.Tool]:
    return [
        types.Tool(
            name=tool.name,
            description=description,
            input_schema=input_schema,
            annotations=types.ToolAnnotations(
                read_only_hint=tool.is_read_only,
                destructive_hint=None if tool.is_read_only else tool.is_destructive,
                open_world_hint=False,
            ),
        )
        for tool, description, input_schema in service.list_tools()
    ]


def _build_protocol_error(service: CallerService, error: DbmcpError, data: object = None) -> MCPError:
    code = types.INVALID_PARAMS if isinstance(error, RequestError | PolicyError) else types.INTERNAL_ERROR
    return MCPError(code, service.format_error(error), data)


def _build_text_content(text: str) -> types.TextContent:
    return types.TextContent(text=text)


def _format_uri_for_client(uri: str, context: RequestContext) -> str:
    """Return `uri` with a scheme for older clients, which reject a bare URI.

    Newer ones need it bare: `@sqlite:schema`.
    """
    return uri if context.protocol_version in MODERN_PROTOCOL_VERSIONS else f"dbmcp:///{uri}"
