"""The MCP resources: `schema`, `schema/TABLE`, and with several databases `schema/DATABASE[/TABLE]`."""

import re
from itertools import islice
from urllib.parse import quote, unquote

from dbmcp.config.model import DEFAULT_DATABASE_NAME
from dbmcp.errors import RequestError
from dbmcp.service.caller_service import CallerService
from dbmcp.tools.host_arguments import MAX_TEXT_CHARACTERS
from dbmcp.tools.schema import TOOL as SCHEMA_TOOL

ROOT_URI = "schema"
MAX_URI_PREFIXES = 4

_SCHEME = re.compile(r"^(?:[a-z][a-z0-9+.-]*:)?/+", re.IGNORECASE)
# A host ends an @-mention only at a space, so the URI may include punctuation. A dot may also be part of a name.
_PUNCTUATION = re.compile(r"""[,;:!?()'"，。；：！？、（）】」』”’…]|\.(?!\w)|/$""")
# Chinese and Japanese put no space after a word.
_SCRIPT_CHANGES = re.compile(r"(?<=[A-Za-z0-9])[\u3040-\u9fff]")


def list_resources(service: CallerService) -> dict[str, str]:
    """Return each resource's description by URI. No database is queried, because hosts call this at start-up."""
    uris = {ROOT_URI: "Tables, columns and keys"}
    if service.has_multiple_databases:
        uris |= {
            f"{ROOT_URI}/{quote(name)}": database.description or uris[ROOT_URI]
            for name, database in service.databases.items()
        }
    return uris


def get_uri_template(service: CallerService) -> str:
    """Return the URI template of the resource for one table."""
    return ROOT_URI + ("/{database}/{table}" if service.has_multiple_databases else "/{table}")


async def read_resource(service: CallerService, uri: str) -> str:
    """Return the text of the resource that the longest valid prefix of `uri` names. Raise RequestError if none does."""
    if len(uri) > MAX_TEXT_CHARACTERS:
        raise RequestError(f"The URI has {len(uri):,} characters; the limit is {MAX_TEXT_CHARACTERS:,}. Send less.")
    path = unquote(_SCHEME.sub("", uri))
    end_offsets = [match.start() for match in islice(_PUNCTUATION.finditer(path), MAX_URI_PREFIXES)] + [len(path)]
    script_offsets = [
        match.start() for match in islice(_SCRIPT_CHANGES.finditer(path, 0, end_offsets[0]), MAX_URI_PREFIXES)
    ]
    errors_by_offset = {}
    for end in reversed(script_offsets + end_offsets):
        try:
            return await _read_resource_at_path(service, path[:end])
        except RequestError as error:
            errors_by_offset[end] = error
    raise errors_by_offset[end_offsets[0]]


async def _read_resource_at_path(service: CallerService, path: str) -> str:
    root, _, table = path.partition("/")
    if root != ROOT_URI:
        raise RequestError(f"No resource {path[:100]}. There are {ROOT_URI} and {get_uri_template(service)}.")
    arguments: dict[str, object] = {}
    database_name, _, qualified_table = table.partition("/")
    # `schema/TABLE` stays valid when `files` is added beside a target.
    is_in_default = DEFAULT_DATABASE_NAME in service.databases and database_name.lower() not in map(
        str.lower, service.databases
    )
    if service.has_multiple_databases and not is_in_default:
        arguments["database"], table = database_name, qualified_table
    return (await service.call_builtin_tool(SCHEMA_TOOL, arguments | {"tables": [table] if table else []})).text
