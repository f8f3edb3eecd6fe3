"""A script for the 1.x SDK's interpreter: calls every feature of a server, and prints the replies as JSON."""

import asyncio
import json
import sys
from importlib.metadata import version

from mcp import ClientSession, StdioServerParameters, types
from mcp.client.stdio import stdio_client


async def main(program, *arguments):
    server = StdioServerParameters(command=program, args=list(arguments))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        (resource,) = (await session.list_resources()).resources
        (template,) = (await session.list_resource_templates()).resourceTemplates
        reference = types.ResourceTemplateReference(type="ref/resource", uri=template.uriTemplate)
        (table,) = (await session.complete(reference, {"name": "table", "value": "用"})).completion.values
        refused = await session.call_tool("query", {"sql": "DELETE FROM users"})
        return {
            "version": version("mcp"),
            "tools": [tool.name for tool in (await session.list_tools()).tools],
            "prompts": [prompt.name for prompt in (await session.list_prompts()).prompts],
            "rows": (await session.call_tool("query", {"sql": f"SELECT * FROM {table}"})).content[0].text,
            "refusal": refused.isError and refused.content[0].text,
            "schema": (await session.read_resource(resource.uri)).contents[0].text,
            "table": (await session.read_resource(template.uriTemplate.format(table=table))).contents[0].text,
            "analyze": (await session.get_prompt("analyze")).messages[0].content.text,
        }


print(json.dumps(asyncio.run(main(*sys.argv[1:]))))
