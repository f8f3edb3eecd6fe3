"""Converts Trino's types and values. A scalar keeps Trino's own text; an array, a map or a row becomes JSON."""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import partial
from typing import Any

from dbmcp.engines.trino.dialect import IDENTIFIER_RULES
from dbmcp.guard import ParameterValue
from dbmcp.model.rows import NUMERIC_CATEGORIES, Cell, TypeCategory

TypeSignature = Mapping[str, Any]

_TYPE_CATEGORIES = {
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint"), TypeCategory.INTEGER),
    **dict.fromkeys(("decimal", "number"), TypeCategory.DECIMAL),
    **dict.fromkeys(("real", "double"), TypeCategory.FLOAT),
    **dict.fromkeys(("varchar", "char"), TypeCategory.TEXT),
    "boolean": TypeCategory.BOOLEAN,
    "date": TypeCategory.DATE,
    "timestamp": TypeCategory.TIMESTAMP,
    "timestamp with time zone": TypeCategory.TIMESTAMP_TZ,
    "varbinary": TypeCategory.BYTES,
    "json": TypeCategory.JSON,
    **dict.fromkeys(("array", "map", "row"), TypeCategory.NESTED),
}

_format_json_string = partial(json.dumps, ensure_ascii=False)


def get_type_category(type_name: str) -> TypeCategory:
    """Return the category of a type name such as `decimal(10, 2)`, or OTHER if it is unknown."""
    return _TYPE_CATEGORIES.get(re.sub(r"\([\d, ]*\)", "", type_name), TypeCategory.OTHER)


def build_value_decoder(signature: TypeSignature) -> Callable[[Any], Cell]:
    """Return a function that converts a non-NULL JSON value of the type `signature` to a cell."""
    if signature["rawType"] == "varbinary":
        return b64decode
    return lambda value: value if isinstance(value, str) else _format_as_json(value, signature)


def format_sql_literal(value: ParameterValue) -> str:
    """Return `value` as a Trino literal, such as `NULL`, `3`, `DOUBLE '0.1'` or `'text'`."""
    if value is None:
        return "NULL"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float):
        return f"DOUBLE '{json.dumps(value)}'"
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, date):
        return f"DATE '{value}'"
    return IDENTIFIER_RULES.quote_literal(value)


def _format_json_object(keys: Iterable[str | None], json_values: Iterable[str]) -> str:
    members = (f"{_format_json_string(key)}:{value}" for key, value in zip(keys, json_values, strict=True))
    return "{" + ",".join(members) + "}"


def _format_as_json(value: Any, signature: TypeSignature) -> str:
    type_name = signature["rawType"]
    arguments = [argument["value"] for argument in signature["arguments"]]
    if value is None:
        return "null"
    if type_name == "array":
        return f"[{','.join(_format_as_json(item, arguments[0]) for item in value)}]"
    if type_name == "map":
        keys = (_convert_base64_to_hex(key) if arguments[0]["rawType"] == "varbinary" else key for key in value)
        items = (_format_as_json(item, arguments[1]) for item in value.values())
        return _format_json_object(keys, items)
    if type_name == "row":
        fields = [_format_as_json(item, field["typeSignature"]) for item, field in zip(value, arguments, strict=True)]
        field_names = [(field.get("fieldName") or {}).get("name") for field in arguments]
        if not all(field_names):  # an anonymous row, such as ROW(1, 2)
            return f"[{','.join(fields)}]"
        return _format_json_object(field_names, fields)
    # NaN and Infinity do not end in a digit, and become JSON strings.
    if type_name == "json" or (get_type_category(type_name) in NUMERIC_CATEGORIES and value[-1].isdigit()):
        return str(value)
    return _format_json_string(_convert_base64_to_hex(value) if type_name == "varbinary" else value)


def _convert_base64_to_hex(encoded: str) -> str:
    return "0x" + b64decode(encoded).hex()
