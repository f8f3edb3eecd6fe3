"""The definition of a tool, with argument parsing and its input schema. Independent of MCP."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from dbmcp.config.settings import Settings
from dbmcp.database import Database
from dbmcp.errors import RequestError
from dbmcp.model.combination import CombineInput
from dbmcp.render.text import truncate_to_length
from dbmcp.tools.host_arguments import (
    MAX_EXPRESSION_CHARACTERS,
    MAX_NAME_CHARACTERS,
    MAX_REPORTED_PROBLEMS,
    MAX_TEXT_CHARACTERS,
    check_argument_sizes,
    find_ignorable_argument_names,
    is_blank,
)

ProgressCallback = Callable[[float, str], Awaitable[None]]  # takes the progress so far and a message

_LIST_ITEM = re.compile(r'(?:"[^"]*"|`[^`]*`|[^,])+')  # a quoted name may contain a comma


async def ignore_progress(done: float, message: str) -> None:
    """Do nothing. This is the ProgressCallback of callers that cannot show progress."""
    pass


def _coerce_to_list(value: object) -> object:
    # Some hosts send a list as JSON text, and `dbmcp call` sends a comma-separated string.
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        value = [name.strip() for name in _LIST_ITEM.findall(value)]
    return [item for item in value if item not in (None, "")] if isinstance(value, list) else value


NameList = Annotated[list[str], BeforeValidator(_coerce_to_list)]


class ToolArguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False)


@dataclass(frozen=True, slots=True)
class ToolContext:
    """The database, the progress callback and the client of one tool call."""

    database: Database
    report_progress: ProgressCallback
    client_name: str = ""  # the name that the MCP client gave itself, which nothing verifies
    metric_arguments: ToolArguments | None = None  # of a call with `metric`, before its definition was filled in


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The reply of a tool: text, and optionally a chart."""

    text: str
    row_count: int | None = None  # for the audit log
    png: bytes | None = None


@dataclass(frozen=True)
class Tool[A: ToolArguments]:
    """A tool's name, argument model, implementation and availability."""

    name: str
    description: str  # `{dialect}` is replaced with the engine's display name
    arguments_model: type[A]
    run: Callable[[ToolContext, A], Awaitable[ToolResult]]
    is_offered_on: Callable[[Database], bool] = lambda database: True
    get_timeout_seconds: Callable[[Settings], float] = lambda settings: settings.timeout
    is_read_only: bool = True
    is_destructive: bool = False
    accepts_metric: bool = False  # where the notes define a metric, it can replace `table` and `value`
    database_name: str | None = None  # set only for a saved query, which belongs to one database
    has_database_argument: bool = True  # if there are several databases
    # A tool with inputs runs on a scratch database that holds them, unless it has `database` and a call gives none.
    list_inputs: Callable[[A], Sequence[CombineInput]] | None = None
    multiple_database_variant: Tool[Any] | None = None  # replaces this tool if there are several databases

    def parse_arguments(self, values: Mapping[str, Any], extra_names: Sequence[str] = ()) -> tuple[A, list[str]]:
        """Return the validated arguments and the unknown names that were ignored. Raise RequestError if invalid.

        `extra_names` are accepted but not parsed: the caller reads them from `values`.
        """
        declared = [*extra_names, *self._argument_fields]
        check_argument_sizes(values, declared, MAX_EXPRESSION_CHARACTERS if self.database_name else MAX_TEXT_CHARACTERS)
        provided_values = {
            name: values[name]
            for name in self._argument_fields
            if not self._is_argument_omitted(name, values.get(name))
        }
        # An unknown name could be `dry_run` or an omitted filter under another name.
        filter_names = self._argument_fields.keys() if self.database_name else self._argument_fields.keys() & {"where"}
        is_strict = not self.is_read_only or not filter_names <= provided_values.keys()
        problems: list[str] = []
        try:
            arguments = self.arguments_model.model_validate(provided_values)
        except ValidationError as error:
            problems += map(_format_validation_error, error.errors()[:MAX_REPORTED_PROBLEMS])
        try:
            ignored_names = find_ignorable_argument_names(values, declared, is_strict)
        except RequestError as error:
            problems.append(str(error))
        if problems:
            raise RequestError(f"{'; '.join(problems)}. {self.name} takes {', '.join(declared) or 'no arguments'}.")
        return arguments, ignored_names

    @cached_property
    def _argument_fields(self) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in self.arguments_model.model_fields.items()}

    def _is_argument_omitted(self, name: str, value: object) -> bool:
        field = self._argument_fields[name]
        if field.annotation is str and isinstance(value, str):
            if field.is_required():
                return False
            if self.database_name:  # in a saved query, a string such as "null" is data
                return not value
        return is_blank(value)

    def build_input_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the arguments, without keywords that only cost tokens.

        The schema is flat, because some hosts fail on unions and references.
        """
        generated = self.arguments_model.model_json_schema()
        properties = {}
        for name, property_schema in generated["properties"].items():
            # An optional argument has `anyOf: [its type, null]`. Keep only its type.
            flat_schema = property_schema.pop("anyOf", [{}])[0] | property_schema
            properties[name] = {
                key: value
                for key, value in flat_schema.items()
                # An empty default is omitted, except in a saved query, where 0 or "" was configured explicitly.
                if key in ("type", "items", "enum", "description")
                or (key == "default" and (value or self.database_name))
            }
        required = {"required": generated["required"]} if "required" in generated else {}
        return {"type": "object", "properties": properties, **required}


def _format_validation_error(problem: Mapping[str, Any]) -> str:
    reason = "is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    path = truncate_to_length(".".join(map(str, problem["loc"])), MAX_NAME_CHARACTERS)
    return f"{path or 'arguments'}: {reason}"
