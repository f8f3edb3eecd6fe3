"""The `combine` tool: `query`, on the results of reads from several databases."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, field_validator

from dbmcp.model.combination import CombineInput
from dbmcp.tools.host_arguments import is_blank
from dbmcp.tools.query import QueryArguments, run_query_tool
from dbmcp.tools.tool import Tool, ToolArguments

MAX_INPUT_COUNT = 10

_INPUT_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in CombineInput._fields},
    "required": list(CombineInput._fields),
}


class InputArguments(ToolArguments):
    name: str
    database: str | None = None
    sql: str

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if not re.fullmatch(r"(?!\d)\w{1,63}", name):
            raise ValueError("write it with up to 63 letters, digits and _, and no digit first")
        return name


def _coerce_to_input_list(value: object) -> object:
    # `dbmcp call` and some hosts send JSON text, and a model may send one object without a list.
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return [value] if isinstance(value, dict) else value


def _validate_input_names(inputs: list[InputArguments]) -> list[InputArguments]:
    if len({item.name.lower() for item in inputs}) < len(inputs):
        raise ValueError("two inputs have the same name. Rename one")
    return inputs


InputList = Annotated[
    list[InputArguments],
    Field(default_factory=list, max_length=MAX_INPUT_COUNT),
    BeforeValidator(_coerce_to_input_list),
    AfterValidator(_validate_input_names),
    WithJsonSchema({"type": "array", "items": _INPUT_SCHEMA}),  # inline, because some hosts fail on `$ref`
]


class CombineArguments(QueryArguments):
    # An empty list is valid, for SQL that reads only `files`, and is parsed as an omitted argument.
    model_config = ConfigDict(json_schema_extra={"required": ["sql", "inputs"]})

    inputs: InputList


def list_inputs(arguments: Any) -> Sequence[CombineInput]:
    """Return the inputs in `arguments`, whose model has an InputList named `inputs`."""
    return [
        CombineInput(item.name, None if is_blank(item.database) else item.database, item.sql)
        for item in arguments.inputs
    ]


TOOL = Tool(
    "combine",
    "Join across databases: each input's whole result becomes a table for sql, which is DuckDB's.",
    CombineArguments,
    run_query_tool,
    is_offered_on=lambda database: bool(database.other_databases),
    list_inputs=list_inputs,
    has_database_argument=False,
)
