"""Detects JSON documents, and lists the key paths that they share."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from dbmcp.analysis.column_semantics.sensitivity import is_confidential_json_key, person_names, value_shapes
from dbmcp.model.semantics import JsonPath

MAX_JSON_PATHS = 20
MAX_DEPTH = 4
MAX_DOCUMENTS = 200
MAX_DOCUMENT_LENGTH = 10_000
MAX_TOTAL_LENGTH = 200_000
MAX_ARRAY_ELEMENTS = 5
MIN_DOCUMENT_FRACTION = 0.9  # of a text column's values

# Among this many objects, a key that occurs once is more likely data than a field name.
MIN_OBJECTS_FOR_FREQUENCY = 3
_MAX_OPTIONAL_KEYS = 30  # with more distinct keys, only those in half of the objects are field names
_STRUCTURE_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{},]')
_FIELD_NAME = re.compile(r"[$@#]?[^\W\d][\w :./-]{0,39}")
# `user_1042`, `SKU-17`, `cus_9fKq2`, `example.com`; but not `line2` or `sha256`.
_IDENTIFIER_KEY = re.compile(r"\d{4}|[-_: ]\d{2}|\d[A-Za-z]+\d|^[A-Z]+-?\d|\.(com|org|net|io)$")
_TYPE_NAMES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


def parse_documents(values: Iterable[str], is_declared_json: bool) -> list[object]:
    """Return the first objects and arrays in `values`, or none if a text column has too many other values."""
    documents = []
    value_count = total_length = 0
    for value in values:
        text = value[:MAX_DOCUMENT_LENGTH].strip()
        if text.startswith(("{", "[")) and (document := _parse_document(text)) is not None:
            documents.append(document)
        value_count += 1
        total_length += len(text)
        if value_count == MAX_DOCUMENTS or total_length > MAX_TOTAL_LENGTH:
            break
    return documents if is_declared_json or len(documents) >= MIN_DOCUMENT_FRACTION * value_count else []


def list_json_paths(documents: list[object]) -> tuple[tuple[JsonPath, ...], bool]:
    """Return the most common paths to the leaves of `documents`, and whether any path was omitted."""
    leaves = sorted(_iter_leaves((), documents), key=lambda leaf: -leaf[1])
    paths = [path for path, _ in leaves if path and any(path.keys)]
    has_omitted_keys = any(path is None for path, _ in leaves)
    return tuple(paths[:MAX_JSON_PATHS]), has_omitted_keys or len(paths) > MAX_JSON_PATHS


def _parse_document(text: str) -> object:
    """Return the document in `text`, or None. A sample truncates long values, so the last member may be dropped."""
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            return json.loads(_close_truncated_document(text))
    except ValueError, RecursionError:
        return None


def _close_truncated_document(text: str) -> str:
    """`{"a": [1, 2], "b": "x` becomes `{"a": [1, 2]}`. A document whose brackets are balanced becomes empty."""
    closers = closers_at_end = ""
    end = 0
    for token in _STRUCTURE_TOKEN.finditer(text):
        if token[0] in ("{", "["):
            closers = ("}" if token[0] == "{" else "]") + closers
        elif token[0] in ("}", "]"):
            closers = closers[1:]
        elif token[0] == ",":
            end, closers_at_end = token.start(), closers
    return text[:end] + closers_at_end if closers else ""


def _iter_leaves(keys: tuple[str | None, ...], values: list[object]) -> Iterator[tuple[JsonPath | None, int]]:
    """Yield each leaf at or below `keys` with its number of occurrences. None stands for omitted keys."""
    children: dict[str | None, list[object]] = {}
    is_confidential = any(key and is_confidential_json_key(key) for key in keys)
    if len(keys) < MAX_DEPTH and not is_confidential:
        objects = [value for value in values if isinstance(value, dict)]
        members = defaultdict(list)
        for member_values in objects:
            for key, value in member_values.items():
                members[key].append(value)
        children = {key: members[key] for key in _select_field_names(members, len(objects))}
        if len(children) < len(members):
            yield None, 0
        elements = [element for value in values if isinstance(value, list) for element in value[:MAX_ARRAY_ELEMENTS]]
        if any(isinstance(element, dict) for element in elements):
            children[None] = elements
    for key, child_values in children.items():
        for path, count in _iter_leaves((*keys, key), child_values):
            yield path, min(count, len(values))
    if not children:
        type_names = {_TYPE_NAMES[type(value)] for value in values if value is not None} or {"null"}
        yield JsonPath(keys, type_names.pop() if len(type_names) == 1 else "mixed"), len(values)


def _select_field_names(members: dict[str, list[object]], object_count: int) -> list[str]:
    """Return the keys of `members` that name fields. The others are data, such as ids, emails or user names."""
    names = [key for key in members if not _is_data_key(key)]
    if 2 * len(names) < len(members) or person_names.are_likely_person_names(names):
        return []
    if object_count < MIN_OBJECTS_FOR_FREQUENCY:
        return names
    if len(members) > _MAX_OPTIONAL_KEYS:
        return [name for name in names if 2 * len(members[name]) >= object_count]
    return [name for name in names if len(members[name]) > 1]


def _is_data_key(key: str) -> bool:
    if not _FIELD_NAME.fullmatch(key) or _IDENTIFIER_KEY.search(key):
        return True
    return value_shapes.is_secret(key, is_identifier=False) or value_shapes.is_personal(key, is_identifier=False)
