"""Reads a dbt project's YAML and JSON files, within limits, as mappings that know their location."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from dbmcp.model.knowledge import Location

MAX_FILE_BYTES = 4_000_000
MAX_MANIFEST_BYTES = 200_000_000
MAX_YAML_DEPTH = 100  # libyaml's composer is recursive, and would overflow the C stack
MAX_EXPANDED_CHARACTERS = 4 * MAX_FILE_BYTES


class UnsupportedInputError(Exception):
    """A file or an object cannot be read exactly. The message gives the reason."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


class Properties(dict[str, Any]):
    """A mapping of dbt properties. Its getters treat a value of an unexpected type as absent."""

    __slots__ = ("location",)
    location: Location

    def with_values(self, values: dict[str, Any]) -> Properties:
        """Return a copy, with the same location, in which `values` override."""
        return build_properties(self | values, self.location)

    def get_text(self, *keys: str) -> str:
        """Return the first non-empty scalar among the values of `keys`, as text, or ""."""
        values = (self.get(key) for key in keys)
        return next(
            (str(value).strip() for value in values if value != "" and isinstance(value, str | float | int)), ""
        )

    def get_mapping(self, key: str) -> Properties:
        """Return the mapping at `key`, or an empty one."""
        value = self.get(key)
        return value if isinstance(value, Properties) else build_properties({}, self.location)

    def get_list(self, key: str) -> list[Any]:
        """Return the list at `key`, or an empty one."""
        value = self.get(key)
        return value if isinstance(value, list) else []

    def get_entries(self, key: str) -> list[Properties]:
        """Return the mappings in a list at `key`, as YAML has them, or in a mapping by id, as a manifest has them."""
        return [
            entry for entry in self.get_list(key) or self.get_mapping(key).values() if isinstance(entry, Properties)
        ]

    def get_config(self) -> Properties:
        """Return these properties overridden by their `config`. dbt accepts many settings in both positions."""
        return self.with_values({key: value for key, value in self.get_mapping("config").items() if value is not None})

    @property
    def is_enabled(self) -> bool:
        """False only for a literal `enabled: false`. A template is assumed to be true."""
        return self.get_config().get_text("enabled").lower() != "false"


def build_properties(values: dict[str, Any], location: Location) -> Properties:
    """Return `values` as Properties at `location`."""
    properties = Properties(values)
    properties.location = location
    return properties


def read_text_file(path: Path) -> str:
    """Return the text of `path`. Raise UnsupportedInputError if it is unreadable or too large."""
    return _read_bytes(path, MAX_FILE_BYTES).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def read_json_file(path: Path) -> Properties:
    """Return the JSON object in `path`. Raise UnsupportedInputError if it is unreadable, too large or invalid."""
    location = Location(path)
    content = _read_bytes(path, MAX_MANIFEST_BYTES)
    try:
        document = json.loads(content, object_hook=lambda values: build_properties(values, location))
    except (ValueError, RecursionError) as error:
        raise UnsupportedInputError("invalid JSON", getattr(error, "lineno", 0)) from None
    return _require_mapping(document)


def read_yaml_file(path: Path) -> Properties:
    """Return the YAML mapping in `path`. Raise UnsupportedInputError if it is unreadable, too large or invalid."""
    content = _read_bytes(path, MAX_FILE_BYTES)
    try:
        _check_yaml_limits(content)
        document = _PropertiesLoader(content, path).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise UnsupportedInputError(f"invalid YAML: {error.problem}", line) from None
    except yaml.reader.ReaderError:
        raise UnsupportedInputError("not UTF-8 text") from None
    except ValueError, LookupError, AttributeError, TypeError:  # PyYAML raises these for a scalar such as `!!bool x`
        raise UnsupportedInputError("invalid YAML: a value does not match its type") from None
    return build_properties({}, Location(path)) if document is None else _require_mapping(document)


class _PropertiesLoader(yaml.CSafeLoader):
    def __init__(self, content: bytes, path: Path) -> None:
        super().__init__(content)
        self._path = path

    def construct_properties(self, node: yaml.MappingNode) -> Iterator[Properties]:
        properties = build_properties({}, Location(self._path, node.start_mark.line + 1))
        yield properties
        properties.update((str(key), value) for key, value in self.construct_mapping(node).items())


_PropertiesLoader.add_constructor("tag:yaml.org,2002:map", _PropertiesLoader.construct_properties)
_PropertiesLoader.add_constructor("tag:yaml.org,2002:timestamp", yaml.CSafeLoader.construct_yaml_str)  # type: ignore[type-var]


def _check_yaml_limits(content: bytes) -> None:
    """Raise UnsupportedInputError if `content` is too deep, or too large with its aliases expanded."""
    size = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # the anchor, and `size` at the start
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = len(event.value) + 10
            size += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += anchor_sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            anchor_sizes[event.anchor] = MAX_EXPANDED_CHARACTERS  # an alias inside its own anchor expands forever
            open_collections.append((event.anchor, size))
            size += 10
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_size = open_collections.pop()
            anchor_sizes[anchor] = size - start_size
        if len(open_collections) > MAX_YAML_DEPTH:
            raise UnsupportedInputError(f"nested deeper than {MAX_YAML_DEPTH} levels")
        if size > MAX_EXPANDED_CHARACTERS:
            raise UnsupportedInputError(f"expands to more than {MAX_EXPANDED_CHARACTERS:,} characters")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.stat().st_size > max_bytes:
            raise UnsupportedInputError(f"larger than {max_bytes:,} bytes")
        if not path.is_file():  # opening a pipe would block
            raise UnsupportedInputError("not a regular file")
        return path.read_bytes()
    except OSError as error:
        raise UnsupportedInputError(str(error.strerror)) from None


def _require_mapping(document: object) -> Properties:
    if not isinstance(document, Properties):
        raise UnsupportedInputError("the top level is not a mapping")
    return document
